//! The parts of a formula that PostgreSQL evaluates, and row security. Each is evaluated once for
//! each distinct value of the index columns that it reads.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use bound::{Interval, POLICY_PARTS, PolicyBounds};
use foldhash::HashMap;
use rank::curve::Curve;
use rank::name::Keyword;
use rank::similarity::Kind;
use topk::{Columns, RowId};

use crate::pg::executor::{Failed, Fetch, ScanState};
use crate::pg::owned::OwnedValue;
use crate::plan::{Lookup, OnColumns, Spec};
use crate::scorer::{Scorers, Shared, TypeColumn};

type Results = [Interval; POLICY_PARTS];

/// What has been found for each value of some columns, up to a limit on memory.
struct Memo<T> {
    columns: u32,
    positions: HashMap<Box<[u8]>, u16>,
    results: Vec<T>,
    /// The columns of the latest row, and the position of their result if it is kept.
    key: Vec<u8>,
    latest: Option<u16>,
    free_bytes: usize,
}

impl<T> Memo<T> {
    fn new(columns: u32, free_bytes: usize) -> Self {
        Self {
            columns,
            positions: HashMap::default(),
            results: Vec::new(),
            key: Vec::new(),
            latest: None,
            free_bytes,
        }
    }

    fn values<'r>(
        &self,
        row: &'r dyn Columns,
    ) -> impl Iterator<Item = Option<&'r [u8]>> + use<'r, T> {
        let rest =
            std::iter::successors(Some(self.columns), |rest| Some(rest & rest.wrapping_sub(1)));
        rest.take_while(|&rest| rest != 0).map(|rest| row.get(rest.trailing_zeros() as usize))
    }

    /// The position of the row's result. Values say where they end, so a key needs only mark NULLs.
    #[inline]
    fn find(&mut self, row: &dyn Columns) -> Option<u16> {
        let same = self.values(row).try_fold(self.key.as_slice(), |key, value| {
            match (key.split_first()?, value) {
                ((1, rest), Some(value)) => rest.strip_prefix(value),
                ((0, rest), None) => Some(rest),
                _ => None,
            }
        });
        if same.is_none() {
            self.key.clear();
            for value in self.values(row) {
                self.key.push(value.is_some().into());
                self.key.extend_from_slice(value.unwrap_or_default());
            }
            self.latest = self.positions.get(self.key.as_slice()).copied();
        }
        self.latest
    }

    /// Keeps the result for the latest row, if there is room.
    fn insert(&mut self, result: T) -> Option<u16> {
        // Both collections may have twice the room that they use.
        self.free_bytes = self
            .free_bytes
            .checked_sub(self.key.len() + 2 * (size_of::<T>() + size_of::<(Box<[u8]>, u16)>()))?;
        let position = u16::try_from(self.results.len()).ok()?;
        self.positions.try_reserve(1).ok().and(self.results.try_reserve(1).ok())?;
        self.positions.insert(self.key.as_slice().into(), position);
        self.results.push(result);
        self.latest = Some(position);
        self.latest
    }
}

struct State {
    memo: Memo<Results>,
    /// The results for any row, which for a look-up that reads no column are the only ones.
    for_any_row: Results,
    /// The results of the latest row that the memo had no room for.
    unkept: Results,
    scorers: Scorers,
}

pub struct Lookups<'a, 'q> {
    node: &'a ScanState<'q>,
    spec: &'a Spec,
    states: Vec<State>,
    /// Whether row security lets a row through, and whether finding that out can raise no error.
    visible: Memo<bool>,
    policies_are_leakproof: bool,
    evaluations: usize,
    fetches: usize,
}

impl<'a, 'q> Lookups<'a, 'q> {
    pub fn new(
        node: &'a ScanState<'q>,
        spec: &'a Spec,
        memory_bytes: usize,
    ) -> Result<Self, Failed> {
        if !spec.columns.is_empty() || !spec.policies.is_empty() {
            node.describe_entries(&spec.columns);
        }
        let mut this = Self {
            node,
            spec,
            states: Vec::with_capacity(spec.lookups.len()),
            visible: Memo::new(
                spec.policies.iter().fold(0, |columns, policy| columns | policy.columns),
                memory_bytes,
            ),
            policies_are_leakproof: spec
                .policies
                .iter()
                .all(|policy| node.is_leakproof(policy.expr)),
            evaluations: 0,
            fetches: 0,
        };
        for lookup in &spec.lookups {
            let columns = match lookup {
                Lookup::Value(value, _) | Lookup::Curve(value) | Lookup::Kind(value) => {
                    value.columns
                }
                Lookup::Settings { policy, note_type, .. } => {
                    policy.columns | note_type.map_or(0, |note_type| note_type.0.columns)
                }
            };
            let mut scorers = Scorers::default();
            let for_any_row = this.evaluate(lookup, &mut scorers, None)?;
            this.states.push(State {
                memo: Memo::new(columns, memory_bytes),
                for_any_row,
                unkept: for_any_row,
                scorers,
            });
        }
        Ok(this)
    }

    /// `None` if it depends on a row, and none is given.
    fn value(
        &self,
        on: OnColumns,
        row: Option<&dyn Columns>,
    ) -> Result<Option<Option<OwnedValue>>, Failed> {
        match row {
            _ if on.columns == 0 => self.node.fixed(on.expr).map(Some),
            Some(row) => self.node.eval_on_entry(on.expr, row, true).map(Some),
            None => Ok(None),
        }
    }

    fn choice<K: Keyword>(
        &self,
        name: OnColumns,
        row: Option<&dyn Columns>,
    ) -> Result<Interval, Failed> {
        let Some(name) = self.value(name, row)? else { return Ok(Interval::NUMBERS) };
        K::parse(&name.ok_or(Failed)?.get().text())
            .map(|choice| Interval::point(bound::position(choice)))
            .map_err(|_| Failed)
    }

    fn evaluate(
        &self,
        lookup: &Lookup,
        scorers: &mut Scorers,
        row: Option<&dyn Columns>,
    ) -> Result<Results, Failed> {
        let mut results = [Interval::ANY; POLICY_PARTS];
        match *lookup {
            Lookup::Value(value, ref readings) => {
                let value = self.value(value, row)?;
                for (result, reading) in results.iter_mut().zip(readings) {
                    *result = match &value {
                        None => reading.any(),
                        Some(None) => Interval::NULL,
                        Some(Some(value)) => {
                            value.get().with_stored_bytes(|bytes| reading.read(Some(bytes)))
                        }
                    };
                }
            }
            Lookup::Curve(name) => results[0] = self.choice::<Curve>(name, row)?,
            Lookup::Kind(name) => results[0] = self.choice::<Kind>(name, row)?,
            Lookup::Settings { source, schema, policy, note_type } => {
                if policy.columns != 0 || scorers.last.is_none() {
                    let Some(policy) = self.value(policy, row)? else {
                        return Ok(PolicyBounds::ANY.0);
                    };
                    let (policy, column) = (
                        policy.as_ref().map(OwnedValue::get),
                        note_type.map_or(TypeColumn::Text, |note_type| note_type.1),
                    );
                    let load = || source.load(schema.into(), policy);
                    scorers
                        .select(policy.map_or(&[], |policy| policy.stored()), column, load)
                        .map_err(|_| Failed)?;
                }
                let scorer = scorers.last.as_mut().expect("one is selected");
                let mix = scorer.policy.mix;
                results = match note_type
                    .map(|note_type| self.value(note_type.0, row))
                    .transpose()?
                    .flatten()
                {
                    Some(name) => {
                        PolicyBounds::new(
                            mix,
                            [scorer.fade(name.as_ref().map(OwnedValue::get))].into_iter(),
                        )
                        .0
                    }
                    None => for_any_type(&scorer.policy),
                };
            }
        }
        Ok(results)
    }
}

/// The settings of a row whose type is unknown. The partitions of a table share one policy, so the latest is kept.
fn for_any_type(policy: &Rc<Shared>) -> Results {
    thread_local! {
        static LATEST: RefCell<(Weak<Shared>, Results)> = const { RefCell::new((Weak::new(), PolicyBounds::ANY.0)) };
    }
    LATEST.with_borrow_mut(|latest| {
        if latest.0.as_ptr() != Rc::as_ptr(policy) {
            let fades = policy.types().map(|(_, fade)| fade).chain([policy.default]);
            *latest = (Rc::downgrade(policy), PolicyBounds::new(policy.mix, fades).0);
        }
        latest.1
    })
}

impl topk::Lookups for Lookups<'_, '_> {
    fn columns(&self, lookup: usize) -> u32 {
        self.states[lookup].memo.columns
    }

    #[inline]
    fn look_up(&mut self, lookup: usize, row: Option<&dyn Columns>) -> (Option<u16>, &[Interval]) {
        let Some(row) = row else { return (None, &self.states[lookup].for_any_row) };
        let position = self.states[lookup].memo.find(row).or_else(|| {
            self.evaluations += 1;
            let mut scorers = std::mem::take(&mut self.states[lookup].scorers);
            // The row may be dead or filtered out, so an error is left for its fetch to raise.
            let results = self.evaluate(&self.spec.lookups[lookup], &mut scorers, Some(row));
            let state = &mut self.states[lookup];
            (state.scorers, state.unkept) = (scorers, results.unwrap_or(state.for_any_row));
            state.memo.insert(state.unkept)
        });
        let state = &self.states[lookup];
        (
            position,
            position.map_or(&state.unkept, |position| &state.memo.results[usize::from(position)]),
        )
    }

    fn has_policy(&self) -> bool {
        !self.spec.policies.is_empty()
    }

    fn is_hidden(&mut self, id: RowId, row: &dyn Columns) -> bool {
        if let Some(position) = self.visible.find(row) {
            return !self.visible.results[usize::from(position)];
        }
        // A policy that can raise an error must not meet a row that the query cannot see.
        if !self.policies_are_leakproof {
            self.fetches += 1;
            if self.node.fetch(id) != Fetch::Visible {
                return true;
            }
        }
        self.evaluations += 1;
        let holds = |policy: &OnColumns| {
            self.node
                .eval_on_entry(policy.expr, row, false)
                .is_ok_and(|value| value.is_some_and(|value| value.get().boolean()))
        };
        let is_visible = self.spec.policies.iter().all(holds);
        self.visible.insert(is_visible);
        !is_visible
    }

    fn work(&self) -> (usize, usize) {
        (self.evaluations, self.fetches)
    }
}
