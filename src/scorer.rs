//! Finds each row's policy and fade without parsing, folding or allocating again.

use foldhash::HashMap;
use rank::Result;
use rank::curve::Fade;
use rank::name::fold_into;
use rank::policy::Policy;
use serde::{Deserialize, Serialize};

use crate::pg::value::Value;
use crate::pg::{Oid, catalog};

/// How many spellings of types one scorer remembers. Others are folded for each row.
const MAX_SPELLINGS: usize = 16_384;
/// How many types the policies of one call site may hold before it starts afresh.
const MAX_CACHED_TYPES: usize = 500_000;

/// What holds the type of a note.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TypeColumn {
    Text,
    Enum,
}

impl TypeColumn {
    pub fn of(sql_type: Oid) -> Self {
        if catalog::is_enum(sql_type) { Self::Enum } else { Self::Text }
    }
}

/// What each spelling of a type has been found to mean.
pub struct Spellings<T> {
    column: TypeColumn,
    /// Nearly all names are short, and as one number they hash and compare without a loop.
    short: HashMap<u128, T>,
    long: HashMap<Box<[u8]>, T>,
}

impl<T: Copy> Spellings<T> {
    pub fn new(column: TypeColumn) -> Self {
        Self { column, short: HashMap::default(), long: HashMap::default() }
    }

    #[inline(always)]
    pub fn get(&mut self, note_type: Value, learn: impl FnOnce(&str) -> T) -> T {
        let key = match self.column {
            TypeColumn::Text => note_type.short_bytes(),
            TypeColumn::Enum => Some(note_type.int32() as u128),
        };
        match key.and_then(|key| self.short.get(&key)) {
            Some(known) => *known,
            None => self.get_slowly(note_type, key, learn),
        }
    }

    #[inline(never)]
    fn get_slowly(
        &mut self,
        note_type: Value,
        key: Option<u128>,
        learn: impl FnOnce(&str) -> T,
    ) -> T {
        let long = key.is_none().then(|| note_type.bytes());
        if let Some(known) = long.as_deref().and_then(|bytes| self.long.get(bytes)) {
            return *known;
        }
        let meaning = learn(&if self.column == TypeColumn::Enum {
            note_type.label()
        } else {
            note_type.text()
        });
        if self.short.len() + self.long.len() < MAX_SPELLINGS {
            self.short.extend(key.map(|key| (key, meaning)));
            self.long.extend(
                long.filter(|bytes| bytes.len() <= 256).map(|bytes| (bytes.into(), meaning)),
            );
        }
        meaning
    }
}

/// A policy, and what it says of each type as the rows spell it.
pub struct Scorer {
    pub policy: Policy,
    spellings: Spellings<(Fade, bool)>,
    folded: String,
}

impl Scorer {
    pub fn new(policy: Policy, column: TypeColumn) -> Self {
        Self { policy, spellings: Spellings::new(column), folded: String::new() }
    }

    /// How the type fades, and whether the policy names it.
    #[inline(always)]
    pub fn look_up(&mut self, note_type: Option<Value>) -> (Fade, bool) {
        let Some(note_type) = note_type else { return (self.policy.default, false) };
        self.spellings.get(note_type, |name| {
            fold_into(name, &mut self.folded);
            let configured = self.policy.configured(&self.folded);
            (configured.unwrap_or(self.policy.default), configured.is_some())
        })
    }

    pub fn fade(&mut self, note_type: Option<Value>) -> Fade {
        self.look_up(note_type).0
    }
}

/// The scorers of one call site, by the stored bytes of its `profile` or `policy` argument.
#[derive(Default)]
pub struct Scorers {
    scorers: Vec<(Box<[u8]>, Scorer)>,
    positions: HashMap<Box<[u8]>, usize>,
    last: usize,
    types: usize,
}

impl Scorers {
    /// The scorer of the previous row.
    #[inline]
    pub fn last(&mut self) -> Option<&mut Scorer> {
        self.scorers.get_mut(self.last).map(|entry| &mut entry.1)
    }

    /// Makes the scorer for `key` the last one, loading it if it is new.
    pub fn select(&mut self, key: &[u8], load: impl FnOnce() -> Result<Scorer>) -> Result<()> {
        if self.scorers.get(self.last).is_some_and(|entry| *entry.0 == *key) {
            return Ok(());
        }
        if let Some(&position) = self.positions.get(key) {
            self.last = position;
            return Ok(());
        }
        if self.types > MAX_CACHED_TYPES {
            *self = Self::default();
        }
        let scorer = load()?;
        self.types += scorer.policy.types().count() + 8;
        self.last = self.scorers.len();
        self.positions.insert(key.into(), self.last);
        self.scorers.push((key.into(), scorer));
        Ok(())
    }
}
