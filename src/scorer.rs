//! Finds each row's policy and fade without parsing, folding or allocating again.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::{Rc, Weak};

use foldhash::HashMap;
use rank::curve::Fade;
use rank::name::fold;
use rank::policy::Policy;
use rank::{Result, memory};
use serde::{Deserialize, Serialize};

use crate::arguments::Source;
use crate::pg::session::View;
use crate::pg::value::Value;
use crate::pg::{Oid, catalog, error};

/// How many spellings of types one scorer remembers. Others are folded for each row.
const MAX_SPELLINGS: usize = 16_384;
/// How many types the policies of one call site may hold before it starts afresh.
const MAX_CACHED_TYPES: usize = 500_000;
/// A policy without types takes about as much memory as this many types do.
const TYPES_PER_POLICY: usize = 8;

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

    /// An error of `learn` aborts the statement. Returning it would slow down the usual case.
    #[inline(always)]
    pub fn get(&mut self, note_type: Value, learn: impl FnOnce(&str) -> Result<T>) -> T {
        let key = match self.column {
            TypeColumn::Text => note_type.short_bytes(),
            TypeColumn::Enum => Some(note_type.int32() as u128),
        };
        if let Some(known) = key.and_then(|key| self.short.get(&key)) {
            return *known;
        }
        error::or_raise(self.get_slowly(note_type, key, learn))
    }

    #[inline(never)]
    fn get_slowly(
        &mut self,
        note_type: Value,
        key: Option<u128>,
        learn: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let long = key.is_none().then(|| note_type.bytes());
        if let Some(known) = long.as_deref().and_then(|bytes| self.long.get(bytes)) {
            return Ok(*known);
        }
        memory::check()?;
        let meaning = learn(&if self.column == TypeColumn::Enum {
            note_type.label()
        } else {
            note_type.text()
        })?;
        if self.short.len() + self.long.len() < MAX_SPELLINGS {
            self.short.extend(key.map(|key| (key, meaning)));
            self.long.extend(
                long.filter(|bytes| bytes.len() <= 256).map(|bytes| (bytes.into(), meaning)),
            );
        }
        Ok(meaning)
    }
}

/// A type's fade, and whether the policy names the type.
type Meaning = (Fade, bool);
/// Policies by the stored bytes of the argument that gave them.
type ByArgument<T> = HashMap<Rc<[u8]>, T>;

thread_local! {
    /// The policies that some call site or scan holds.
    static IN_USE: RefCell<ByArgument<Vec<Weak<Shared>>>> = RefCell::default();
}

/// A loaded policy. Each partition has call sites and scans of its own, and all of them share this.
pub struct Shared {
    policy: Policy,
    argument: Rc<[u8]>,
    /// The same argument means the same policy only as long as these stay the same.
    context: (Source, View),
    texts: RefCell<Spellings<Meaning>>,
    labels: RefCell<Spellings<Meaning>>,
}

impl Shared {
    pub fn find_or_load(
        source: Source,
        argument: &[u8],
        load: impl FnOnce() -> Result<Policy>,
    ) -> Result<Rc<Self>> {
        let context = (source, View::current());
        let found = IN_USE.with_borrow(|in_use| {
            let mut alike = in_use.get(argument)?.iter().filter_map(Weak::upgrade);
            alike.find(|shared| shared.context == context)
        });
        if let Some(shared) = found {
            return Ok(shared);
        }
        let policy = load()?;
        memory::room_for(argument.len())?;
        let shared = Rc::new(Self {
            policy,
            argument: argument.into(),
            context,
            texts: Spellings::new(TypeColumn::Text).into(),
            labels: Spellings::new(TypeColumn::Enum).into(),
        });
        IN_USE.with_borrow_mut(|in_use| {
            in_use.try_reserve(1)?;
            in_use.entry(shared.argument.clone()).or_default().push(Rc::downgrade(&shared));
            Result::Ok(())
        })?;
        Ok(shared)
    }
}

impl Deref for Shared {
    type Target = Policy;

    #[inline(always)]
    fn deref(&self) -> &Policy {
        &self.policy
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A backend that exits drops its thread-local values before its memory contexts.
        _ = IN_USE.try_with(|in_use| {
            let mut in_use = in_use.borrow_mut();
            let Some(alike) = in_use.get_mut(&self.argument) else { return };
            alike.retain(|shared| shared.strong_count() > 0);
            if alike.is_empty() {
                in_use.remove(&self.argument);
            }
        });
    }
}

/// A policy, and what it says of each type as the rows of one column spell it.
pub struct Scorer {
    pub policy: Rc<Shared>,
    column: TypeColumn,
}

impl Scorer {
    pub fn new(policy: Rc<Shared>, column: TypeColumn) -> Self {
        Self { policy, column }
    }

    /// How the type fades, and whether the policy names it.
    #[inline(always)]
    pub fn look_up(&mut self, note_type: Option<Value>) -> Meaning {
        let policy = &*self.policy;
        let Some(note_type) = note_type else { return (policy.default, false) };
        let spellings = match self.column {
            TypeColumn::Text => &policy.texts,
            TypeColumn::Enum => &policy.labels,
        };
        spellings.borrow_mut().get(note_type, |name| {
            // No policy holds a name that is too long to fold.
            let configured = fold(name).ok().and_then(|folded| policy.configured(&folded));
            Ok((configured.unwrap_or(policy.default), configured.is_some()))
        })
    }

    pub fn fade(&mut self, note_type: Option<Value>) -> Fade {
        self.look_up(note_type).0
    }
}

/// The scorers of one call site, by the stored bytes of its `profile` or `policy` argument.
#[derive(Default)]
pub struct Scorers {
    /// The scorer of the previous row.
    pub last: Option<Scorer>,
    policies: ByArgument<Rc<Shared>>,
    types: usize,
}

impl Scorers {
    /// Makes the scorer for `key` the last one, loading it if it is new.
    pub fn select(
        &mut self,
        key: &[u8],
        column: TypeColumn,
        load: impl FnOnce() -> Result<Rc<Shared>>,
    ) -> Result<()> {
        if self.last.as_ref().is_some_and(|last| *last.policy.argument == *key) {
            return Ok(());
        }
        let policy = match self.policies.get(key) {
            Some(policy) => policy.clone(),
            None => {
                if self.types > MAX_CACHED_TYPES {
                    *self = Self::default();
                }
                let policy = load()?;
                self.types += policy.type_count() + TYPES_PER_POLICY;
                self.policies.try_reserve(1)?;
                self.policies.insert(policy.argument.clone(), policy.clone());
                policy
            }
        };
        self.last = Some(Scorer::new(policy, column));
        Ok(())
    }
}
