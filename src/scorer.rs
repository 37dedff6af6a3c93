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

/// A policy, and what it says of each type as the rows spell it.
pub struct Scorer {
    pub policy: Policy,
    column: TypeColumn,
    spellings: HashMap<Box<[u8]>, Option<Fade>>,
    folded: String,
}

impl Scorer {
    pub fn new(policy: Policy, column: TypeColumn) -> Self {
        Self { policy, column, spellings: HashMap::default(), folded: String::new() }
    }

    /// How the type fades, if the policy names it.
    #[inline]
    pub fn configured(&mut self, note_type: Option<Value>) -> Option<Fade> {
        let note_type = note_type?;
        let oid = note_type.int32().to_ne_bytes();
        let spelling = match self.column {
            TypeColumn::Text => note_type.bytes(),
            TypeColumn::Enum => &oid,
        };
        match self.spellings.get(spelling) {
            Some(fade) => *fade,
            None => self.learn(note_type, spelling),
        }
    }

    #[inline]
    pub fn fade(&mut self, note_type: Option<Value>) -> Fade {
        self.configured(note_type).unwrap_or(self.policy.default)
    }

    #[cold]
    fn learn(&mut self, note_type: Value, spelling: &[u8]) -> Option<Fade> {
        let name = match self.column {
            TypeColumn::Text => note_type.text(),
            TypeColumn::Enum => note_type.label(),
        };
        fold_into(&name, &mut self.folded);
        let fade = self.policy.configured(&self.folded);
        if self.spellings.len() < MAX_SPELLINGS && spelling.len() <= 256 {
            self.spellings.insert(spelling.into(), fade);
        }
        fade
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
