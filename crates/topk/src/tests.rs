//! The search against brute force, on a table in memory.

use std::cell::Cell;

use bound::{Binary, Input, Node, Reading, Tree, Unary, Utc};
use rand::prelude::*;

use crate::*;

struct Row {
    closeness: Option<f64>,
    weight: Option<f64>,
    /// The weight as an index would store it.
    stored: [u8; 8],
    group: u64,
    passes_filter: bool,
}

impl Columns for Row {
    fn get(&self, _: usize) -> Option<&[u8]> {
        self.weight.map(|_| &self.stored[..])
    }
}

struct NoLookups;

impl Lookups for NoLookups {
    fn columns(&self, _: usize) -> u32 {
        unreachable!("the formulas have no look-up")
    }

    fn look_up(&mut self, _: usize, _: Option<&dyn Columns>) -> (Option<u16>, &[Interval]) {
        unreachable!("the formulas have no look-up")
    }

    fn has_policy(&self) -> bool {
        false
    }

    fn is_hidden(&mut self, _: RowId, _: &dyn Columns) -> bool {
        false
    }

    fn work(&self) -> (usize, usize) {
        (0, 0)
    }
}

/// How far the index's closeness may be from the true one.
const ERROR: f64 = 0.05;
const BLOCK: usize = 64;

/// Offers the rows a block at a time, and uses every short cut that the screen allows.
struct Blocks<'a> {
    rows: &'a [Row],
    next: usize,
}

impl Source for Blocks<'_> {
    fn advance(&mut self, screen: &mut Screen) -> bool {
        let Some(block) = self.rows.chunks(BLOCK).nth(self.next / BLOCK) else { return false };
        let ids = self.next as u64..;
        self.next += BLOCK;
        let weights = block.iter().map(|row| row.weight.map_or(Interval::NULL, Interval::point));
        let columns = [Summary::Range(weights.fold(Interval::EMPTY, Interval::union))];
        let has_odd_vectors = block.iter().any(|row| row.closeness.is_none_or(f64::is_nan));
        let Some(band) = screen.enter(Region { columns: &columns, has_odd_vectors }) else {
            return true;
        };
        screen.entries_read += block.len();
        for (id, row) in ids.zip(block) {
            let closeness = match row.closeness {
                None => Closeness::Null,
                Some(closeness) if closeness.is_nan() => Closeness::NaN,
                Some(closeness) => {
                    let estimate = closeness + 0.9 * ERROR * (id as f64).sin();
                    let (low, high) = (estimate - ERROR, estimate + ERROR);
                    if band.holds(low, high) || screen.row_band(row).holds(low, high) {
                        continue;
                    }
                    Closeness::Between { low, high, estimate }
                }
            };
            screen.offer(RowId(id), 0, row, closeness);
        }
        true
    }

    fn frontier(&self) -> Option<Vec<Summary<'_>>> {
        None
    }
}

type Score = fn(f64, f64) -> f64;

struct Table<'a> {
    rows: &'a [Row],
    key: Key,
    score: Score,
    is_grouped: bool,
    has_bitmap: bool,
    fetches: &'a Cell<usize>,
    kept: Vec<(Rank, u64)>,
    current: u64,
}

impl Table<'_> {
    fn rank(&self, row: &Row) -> Rank {
        let mut rank = Rank::EVEN;
        self.key.set_float(
            &mut rank,
            0,
            row.closeness
                .zip(row.weight)
                .map(|(closeness, weight)| (self.score)(closeness, weight)),
        );
        rank
    }
}

impl Rows for Table<'_> {
    fn fetch(&mut self, id: RowId) -> Fetched {
        self.fetches.set(self.fetches.get() + 1);
        let row = &self.rows[id.0 as usize];
        self.current = if self.is_grouped { row.group } else { id.0 };
        if row.passes_filter {
            Fetched::Passed(self.rank(row), self.is_grouped.then_some(row.group))
        } else {
            Fetched::Rejected
        }
    }

    fn keep_if_wanted(
        &mut self,
        threshold: &mut Threshold,
        rank: Rank,
        group: Option<u64>,
    ) -> bool {
        let is_wanted = threshold.add(rank, group).unwrap();
        self.kept.extend(is_wanted.then_some((rank, self.current)));
        is_wanted
    }

    fn closeness(&mut self) -> f64 {
        unreachable!("the search is exact")
    }

    fn bitmap(&mut self) -> Option<RowSet> {
        let mut set = RowSet::new(1, 64).unwrap();
        (0..)
            .zip(self.rows)
            .filter(|row| row.1.passes_filter)
            .for_each(|(place, _)| set.insert(0, &[place]));
        self.has_bitmap.then_some(set)
    }
}

/// A formula of closeness and a weight, as a tree and as a function.
fn formula(random: &mut SmallRng) -> (Formula, Score) {
    let mut tree = Tree::default();
    let [closeness, weight] = [Input::Closeness, Input::Column(0, Reading::Float8)]
        .map(|input| tree.add(Node::Input(input)));
    let (operation, wrapper, score): (_, _, Score) = match random.random_range(0..4) {
        0 => (Binary::Add, Unary::Real, |closeness, weight| f64::from((closeness + weight) as f32)),
        1 => (Binary::Multiply, Unary::Negate, |closeness, weight| -(closeness * weight)),
        2 => (Binary::Multiply, Unary::Absolute, |closeness, weight| (closeness * weight).abs()),
        _ => (Binary::Subtract, Unary::Floor, |closeness, weight| (closeness - weight).floor()),
    };
    let node = tree.binary(operation, closeness, weight);
    let key = Key {
        node: tree.unary(wrapper, node),
        descending: random.random(),
        nulls_first: random.random_bool(0.2),
        is_integer: false,
        is_numeric: false,
    };
    (Formula { tree, keys: vec![key], filter: None }, score)
}

fn rows(random: &mut SmallRng) -> Vec<Row> {
    let (odd, passing) =
        (*[0.0, 0.002].choose(random).unwrap(), *[1.0, 0.5, 0.05].choose(random).unwrap());
    let row = |random: &mut SmallRng| {
        let mut unless_odd = |value: f64| {
            if random.random_bool(odd) {
                *[None, Some(f64::NAN)].choose(random).unwrap()
            } else {
                Some(value + random.random::<f64>() * value)
            }
        };
        let (closeness, weight) =
            (unless_odd(1.9).map(|closeness| closeness - 2.9), unless_odd(0.2));
        let weight =
            weight.map(|weight| if random.random_bool(0.01) { 4.0 * weight } else { weight });
        Row {
            closeness,
            weight,
            stored: weight.unwrap_or(0.0).to_le_bytes(),
            group: random.random_range(0..200),
            passes_filter: random.random_bool(passing),
        }
    };
    (0..random.random_range(0..3000)).map(|_| row(random)).collect()
}

/// Each id's best rank, best first.
fn best_of_each(mut rows: Vec<(Rank, u64)>) -> Vec<(Rank, u64)> {
    rows.sort_unstable_by(|a, b| b.cmp(a));
    let mut seen = foldhash::HashSet::default();
    rows.retain(|row| seen.insert(row.1));
    rows
}

#[test]
fn search_keeps_what_brute_force_finds_in_every_batch_and_fetches_a_fraction() {
    let (random, fetches, mut total_rows) = (&mut SmallRng::seed_from_u64(1), &Cell::new(0), 0);
    for _ in 0..::rank::test_repetitions() / 50 {
        let (rows, (formula, score)) = (rows(random), formula(random));
        let (is_grouped, wanted) = (random.random_bool(0.3), random.random_range(1..20));
        let mut table = Table {
            rows: &rows,
            key: formula.keys[0],
            score,
            is_grouped,
            has_bitmap: random.random(),
            fetches,
            kept: Vec::new(),
            current: 0,
        };
        let passing = (0..).zip(&rows).filter(|row| row.1.passes_filter);
        let mut expected = best_of_each(
            passing
                .map(|(id, row)| (table.rank(row), if is_grouped { row.group } else { id }))
                .collect(),
        );
        let budget = Budget {
            table_rows: 1e9,
            entries: rows.len() as f64,
            entry_cost: 0.0,
            filter_cost: 0.0,
            vector_cost: 0.0,
            ordinary_rows: None,
            bitmap_rows: None,
            starts_with_bitmap: random.random(),
        };
        let mut threshold = Some(Threshold::new(Some(wanted), true));
        for _ in 0..if is_grouped { 1 } else { 2 } {
            let Some(current) = threshold.take() else { break };
            let (lookups, source) = (&mut NoLookups, &mut Blocks { rows: &rows, next: 0 });
            let memory_bytes = *[4 << 10, 1 << 20].choose(random).unwrap();
            let screen = Screen::new(
                &formula,
                lookups,
                &Utc,
                Interval::new(-1.0, 1.0),
                current,
                false,
                memory_bytes,
            );
            let mut search = Search::new(screen, source, &mut table, budget);
            if search.exact().is_err() {
                // Only a bitmap can show the ordinary plan to be cheaper than a search of these few rows.
                assert!(search.end().budget.bitmap_rows.is_some());
                break;
            }
            let ended = search.end().threshold;
            let mut got = best_of_each(std::mem::take(&mut table.kept));
            got.retain(|row| Some(row.0) >= ended.last());
            let count = expected
                .get(wanted - 1)
                .map_or(expected.len(), |last| expected.partition_point(|row| row.0 >= last.0));
            assert_eq!(got, Vec::from_iter(expected.drain(..count)));
            (threshold, total_rows) = (ended.next_batch(Some(wanted)), total_rows + rows.len());
        }
    }
    assert!(fetches.get() < total_rows / 3, "{} fetches for {total_rows} rows", fetches.get());
}

#[test]
fn band_is_safe_and_nearly_as_wide_as_it_can_be_from_any_hint() {
    let random = &mut SmallRng::seed_from_u64(1);
    for _ in 0..::rank::test_repetitions() / 10 {
        let (low, high) = (-random.random_range(0.01..1.5), random.random_range(0.01..1.5));
        let hint =
            Band { low: random.random_range(-2.0..2.0), high: random.random_range(-2.0..2.0) };
        let band = Band::find(Interval::new(-1.0, 1.0), hint, |from, to| low <= from && to <= high);
        for (found, limit) in [(band.high, high), (-band.low, -low)] {
            assert!(
                if limit >= 1.0 {
                    found == f64::INFINITY
                } else {
                    found <= limit && found > 0.99 * limit
                },
                "{band:?} for {low} to {high}"
            );
        }
    }
}

#[test]
fn row_set_holds_every_row_that_was_put_in() {
    let random = &mut SmallRng::seed_from_u64(1);
    for memory_bytes in [0, 100, 1 << 20] {
        let (mut set, rows) = (
            RowSet::new(5000, memory_bytes).unwrap(),
            [(); 300]
                .map(|()| RowId::new(random.random_range(0..9000), random.random_range(1..290))),
        );
        rows.iter().for_each(|row| set.insert(row.page(), &[row.place()]));
        assert!(rows.iter().all(|&row| set.may_hold(row)));
        assert!(
            memory_bytes < 1000 || !set.may_hold(RowId::new(rows[0].page(), rows[0].place() + 1))
        );
    }
}
