//! Searches an index in memory with the real search, and by brute force.

use std::collections::BTreeMap;

use bound::{Binary, Input, Interval, Node, Reading, Tree, Utc};
use quant::code::Direction;
use quant::sketch::Metric;
use rank::{Error, Result};
use topk::{
    Budget, Columns, Fetched, Formula, Key, Lookups, Rank, RowId, Rows, Screen, Search, Source,
    Summary, Threshold,
};

use super::memory::{Caseless, Note, TENANT, Table, WEIGHT, text};
use crate::{KeyValues, Order, Scan};

/// `ORDER BY closeness + weight DESC NULLS LAST LIMIT wanted`, over the notes of `tenants`.
#[derive(Clone, Debug)]
pub struct Question {
    pub vector: Vec<f32>,
    pub metric: Metric,
    pub wanted: usize,
    pub tenants: Option<Vec<&'static str>>,
    /// Whether a policy hides the rows for which [`is_hidden`] holds.
    pub has_policy: bool,
}

pub fn is_hidden(id: RowId) -> bool {
    id.place().is_multiple_of(3)
}

impl Question {
    pub fn random(table: &Table) -> Self {
        let tenants = [&["small 7"][..], &["Large"], &["large", "none", "Small 9"], &[]];
        Self {
            vector: table.vector(),
            metric: [Metric::Cosine, Metric::Dot, Metric::L2][table.below(3)],
            wanted: [1, 10, 10, 200][table.below(4)],
            tenants: tenants.get(table.below(7)).map(|tenants| tenants.to_vec()),
            has_policy: table.below(4) == 0,
        }
    }

    /// `None` if the note is not wanted. One of other dimensions ranks as NULL.
    fn rank(&self, key: Key, id: RowId, note: &Note) -> Option<Rank> {
        let is_tenant = |wanted: &&str| {
            note.tenant.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(wanted))
        };
        if self.has_policy && is_hidden(id)
            || self.tenants.as_ref().is_some_and(|all| !all.iter().any(is_tenant))
        {
            return None;
        }
        let score = note.vector.as_ref().filter(|own| own.len() == self.vector.len()).map(|own| {
            let pairs =
                || own.iter().zip(&self.vector).map(|(&a, &b)| (f64::from(a), f64::from(b)));
            let sum = |term: fn(f64, f64) -> f64| pairs().map(|(a, b)| term(a, b)).sum::<f64>();
            let lengths = || (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt();
            note.weight
                + match self.metric {
                    Metric::Cosine => (sum(|a, b| a * b) / lengths()).clamp(-1.0, 1.0),
                    Metric::Dot => sum(|a, b| a * b),
                    Metric::L2 => -sum(|a, b| (a - b) * (a - b)).sqrt(),
                }
        });
        let mut rank = Rank::EVEN;
        key.set_float(&mut rank, 0, score);
        Some(rank)
    }

    /// The best ranks that the search finds, and the true ones. `meanwhile` runs whenever the
    /// source has returned.
    pub fn answer(&self, table: &Table, meanwhile: &dyn Fn()) -> Result<[Vec<Rank>; 2]> {
        let mut tree = Tree::default();
        let closeness = tree.add(Node::Input(Input::Closeness));
        let weight = tree.add(Node::Input(Input::Column(WEIGHT, Reading::Float8)));
        let node = tree.binary(Binary::Add, closeness, weight);
        let key = Key {
            node,
            descending: true,
            nulls_first: false,
            is_integer: false,
            is_numeric: false,
        };
        let formula = Formula { tree, keys: vec![key], filter: None };
        let ranked = |(&id, note): (&RowId, &Note)| Some((id, self.rank(key, id, note)?));
        let snapshot = table.notes.borrow().iter().filter_map(ranked).collect();
        let mut rows = Snapshot { ranks: snapshot, kept: Vec::new() };

        let keys: Vec<&dyn KeyValues> = self.tenants.iter().map(|all| all as _).collect();
        let query = (&Direction::new(&self.vector).unwrap(), self.metric);
        let scan = Scan::new(table.index(), query, &keys, 64 << 10, false)?;
        let mut source = Paused { scan, meanwhile, error: None };
        let possible = match self.metric {
            Metric::Cosine => Interval::new(-1.0, 1.0),
            _ => Interval::new(-1e9, 1e9),
        };
        let (mut policy, threshold) =
            (Policy(self.has_policy), Threshold::new(Some(self.wanted), false));
        let screen = Screen::new(&formula, &mut policy, &Utc, possible, threshold, false, 1 << 20);
        let budget = Budget {
            table_rows: 1e12,
            entries: 1.0,
            entry_cost: 0.0,
            filter_cost: 0.0,
            vector_cost: 0.0,
            ordinary_rows: None,
            bitmap_rows: None,
            starts_with_bitmap: false,
        };
        Search::new(screen, &mut source, &mut rows, budget).exact().unwrap();
        let best = |mut ranks: Vec<Rank>| {
            ranks.sort_by(|a, b| b.cmp(a));
            ranks.truncate(self.wanted);
            ranks
        };
        source.error.map_or(Ok([rows.kept, rows.ranks.into_values().collect()].map(best)), Err)
    }

    #[track_caller]
    pub fn check(&self, table: &Table, meanwhile: &dyn Fn()) {
        let [found, best] = self.answer(table, meanwhile).unwrap();
        assert!(found == best, "{self:?}");
    }
}

impl KeyValues for Vec<&str> {
    fn column(&self) -> usize {
        TENANT
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn compare(&self, stored: &[u8], value: usize) -> std::cmp::Ordering {
        Caseless.compare(TENANT, stored, &text(self[value]))
    }
}

struct Paused<'a> {
    scan: Scan<'a>,
    meanwhile: &'a dyn Fn(),
    error: Option<Error>,
}

impl Source for Paused<'_> {
    fn advance(&mut self, screen: &mut Screen) -> bool {
        (self.meanwhile)();
        self.scan.advance(screen).unwrap_or_else(|error| {
            self.error = Some(error);
            false
        })
    }

    fn frontier(&self) -> Option<Vec<Summary<'_>>> {
        self.scan.frontier()
    }
}

struct Snapshot {
    ranks: BTreeMap<RowId, Rank>,
    kept: Vec<Rank>,
}

impl Rows for Snapshot {
    fn fetch(&mut self, row: RowId) -> Fetched {
        // A row that comes twice is kept twice, which spoils the answer.
        self.ranks.get(&row).map_or(Fetched::Rejected, |&rank| Fetched::Passed(rank, None))
    }

    fn keep_if_wanted(
        &mut self,
        threshold: &mut Threshold,
        rank: Rank,
        group: Option<u64>,
    ) -> bool {
        let is_wanted = threshold.add(rank, group).unwrap();
        self.kept.extend(is_wanted.then_some(rank));
        is_wanted
    }

    fn closeness(&mut self) -> f64 {
        unreachable!("only an approximate search asks")
    }

    fn bitmap(&mut self) -> Option<topk::RowSet> {
        None
    }
}

struct Policy(bool);

impl Lookups for Policy {
    fn columns(&self, _: usize) -> u32 {
        unreachable!("the formula has no look-ups")
    }

    fn look_up(&mut self, _: usize, _: Option<&dyn Columns>) -> (Option<u16>, &[Interval]) {
        unreachable!("the formula has no look-ups")
    }

    fn has_policy(&self) -> bool {
        self.0
    }

    fn is_hidden(&mut self, id: RowId, _: &dyn Columns) -> bool {
        is_hidden(id)
    }

    fn work(&self) -> (usize, usize) {
        (0, 0)
    }
}
