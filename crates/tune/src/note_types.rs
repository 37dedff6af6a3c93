//! Numbers the note types that rows have. Spellings of one type get one number.

use foldhash::HashMap;
use rank::name::fold;
use rank::{Result, memory};

/// The number of rows whose type is NULL.
pub const UNTYPED: usize = 0;

pub struct NoteType {
    /// One of the rows' spellings.
    pub name: String,
    pub folded: String,
}

pub struct NoteTypes {
    /// By number.
    pub all: Vec<NoteType>,
    numbers: HashMap<String, usize>,
}

impl Default for NoteTypes {
    fn default() -> Self {
        let untyped = NoteType { name: String::new(), folded: String::new() };
        Self { all: vec![untyped], numbers: HashMap::default() }
    }
}

impl NoteTypes {
    pub fn number(&mut self, name: &str) -> Result<usize> {
        // No policy can name so long a type, so it fades as rows without one do.
        let Ok(folded) = fold(name) else { return Ok(UNTYPED) };
        let name = name.trim();
        if let Some(&number) = self.numbers.get(&folded) {
            // Which spelling names the type must not depend on the order of the rows.
            if name > self.all[number].name.as_str() {
                name.clone_into(&mut self.all[number].name);
            }
            return Ok(number);
        }
        self.numbers.try_reserve(1)?;
        self.numbers.insert(folded.clone(), self.all.len());
        memory::push(&mut self.all, NoteType { name: name.to_owned(), folded })?;
        Ok(self.all.len() - 1)
    }

    /// The numbers of the types that `rows` have, with their counts, commonest first.
    pub fn by_count(&self, rows: impl Iterator<Item = usize>) -> Result<Vec<(usize, usize)>> {
        let mut counts = memory::collect((0..self.all.len()).map(|number| (number, 0)))?;
        rows.for_each(|number| counts[number].1 += 1);
        counts.retain(|&(number, count)| number != UNTYPED && count > 0);
        counts.sort_unstable_by_key(|&(number, count)| {
            (std::cmp::Reverse(count), &self.all[number].folded)
        });
        Ok(counts)
    }
}
