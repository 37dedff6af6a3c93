//! Looks rows up in a tracked table, visiting as few of its partitions as their bounds allow.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use rank::error::Class;
use rank::{Error, Result};

use super::push;
use super::tracked::Tracked;
use crate::pg::Oid;
use crate::pg::trigger::{Bound, Lookup, Partitioning, Row, Table, ancestors};
use crate::pg::value::Value;

/// A table, or a partition with all that is under it.
pub struct Node {
    table: Oid,
    split: Option<(Split, Vec<Node>)>,
}

enum Split {
    /// By columns of the key, so that all the versions of a key are in one partition.
    Key,
    /// By ranges of the time. The default partition may hold any time.
    Time {
        default: Oid,
    },
    Other,
}

impl Node {
    pub fn root(tracked: &Tracked) -> Self {
        Self::of(tracked, tracked.root(), !tracked.definition.is_partitioned)
    }

    fn of(tracked: &Tracked, table: Oid, is_leaf: bool) -> Self {
        let split = (!is_leaf).then(|| {
            let Partitioning { is_by_range, columns, partitions, default } =
                Partitioning::of(table);
            let is =
                |name: &Option<String>, at: usize| name.as_ref() == Some(&tracked.column(at).name);
            let split = match &columns[..] {
                all if all.iter().all(|name| tracked.key.iter().any(|&at| is(name, at))) => {
                    Split::Key
                }
                [only] if is_by_range && is(only, tracked.ts) => Split::Time { default },
                _ => Split::Other,
            };
            (
                split,
                partitions
                    .into_iter()
                    .map(|(table, is_leaf)| Self::of(tracked, table, is_leaf))
                    .collect(),
            )
        });
        Self { table, split }
    }

    /// The tables that hold rows.
    pub fn leaves(&self) -> Vec<Oid> {
        self.split.as_ref().map_or_else(
            || vec![self.table],
            |(_, parts)| parts.iter().flat_map(Self::leaves).collect(),
        )
    }

    /// Calls `visit` with each leaf that `route` may need. It returns how many rows it found, as this does.
    fn walk(&self, route: &Route, visit: &mut impl FnMut(Oid) -> Result<usize>) -> Result<usize> {
        let Some((split, parts)) = &self.split else { return visit(self.table) };
        let home = parts.iter().position(|part| route.home.contains(&part.table));
        match (split, home, route.nearest) {
            (Split::Key, Some(home), _) => parts[home].walk(route, visit),
            (&Split::Time { default }, _, Some((is_forward, enough))) => {
                let home = home.filter(|&home| parts[home].table != default);
                let ranges: &mut dyn Iterator<Item = &Node> = match is_forward {
                    true => &mut parts[home.unwrap_or(0)..].iter(),
                    false => &mut parts[..home.map_or(parts.len(), |home| home + 1)].iter().rev(),
                };
                let mut found = 0;
                for part in ranges.filter(|part| part.table != default) {
                    found += part.walk(route, visit)?;
                    if found >= enough {
                        break;
                    }
                }
                // The default partition's rows may be far away, so they do not count towards enough.
                parts
                    .iter()
                    .filter(|part| part.table == default)
                    .try_for_each(|part| part.walk(route, visit).map(drop))?;
                Ok(found)
            }
            _ => parts.iter().map(|part| part.walk(route, visit)).sum(),
        }
    }
}

#[derive(Default)]
struct Route {
    /// The partition of a row whose key is looked up, and the partitions above it.
    home: Vec<Oid>,
    /// Whether later rows are wanted or earlier ones, and how many of the nearest.
    nearest: Option<(bool, usize)>,
}

/// A small statement keeps so few partitions open that their locks, one for the table and up to three
/// for its indexes, fit the 16 that a backend holds without shared memory.
const FEW_PARTITIONS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Before,
    /// Before, or at the same place.
    UpTo,
    After,
}

pub struct Reader<'a> {
    pub tracked: &'a Tracked,
    root: Node,
    open: RefCell<HashMap<Oid, Rc<Table<'a>>>>,
    most_open: usize,
}

impl<'a> Reader<'a> {
    /// With `keep_open`, each partition is opened once, and stays locked while this lives.
    pub fn new(tracked: &'a Tracked, keep_open: bool) -> Self {
        let most_open = if keep_open { usize::MAX } else { FEW_PARTITIONS };
        Self { tracked, root: Node::root(tracked), open: RefCell::default(), most_open }
    }

    fn table(&self, leaf: Oid) -> Rc<Table<'a>> {
        let mut open = self.open.borrow_mut();
        if open.len() >= self.most_open && !open.contains_key(&leaf) {
            open.clear();
        }
        open.entry(leaf)
            .or_insert_with(|| Rc::new(Table::open(leaf, &self.tracked.definition.columns)))
            .clone()
    }

    /// Calls `visit` with the rows of one leaf, in the order of the index, until it returns false.
    pub fn scan(
        &self,
        leaf: Oid,
        lookup: &Lookup,
        mut visit: impl FnMut(Row) -> Result<bool>,
    ) -> Result<()> {
        let mut outcome = Ok(true);
        let scanned = self.table(leaf).scan(lookup, |row| {
            outcome = visit(row);
            matches!(outcome, Ok(true))
        });
        scanned.ok_or_else(|| {
            let message = format!(
                "{} lacks an index on ({}) in some partition",
                self.tracked.name(),
                self.tracked.names(lookup.index)
            );
            Error::new(Class::WrongState, message, "Call decay_track_supersession again.")
        })?;
        outcome.map(drop)
    }

    /// Calls `visit` with each leaf, or with those that may hold the key of the row `near`.
    pub fn each_leaf(
        &self,
        near: Option<&Row>,
        mut visit: impl FnMut(Oid) -> Result<()>,
    ) -> Result<()> {
        let route = Route { home: near.map_or(Vec::new(), |row| self.home(row)), nearest: None };
        self.root.walk(&route, &mut |leaf| visit(leaf).map(|()| 0)).map(drop)
    }

    fn home(&self, row: &Row) -> Vec<Oid> {
        if self.root.split.is_some() { ancestors(row.address().0) } else { Vec::new() }
    }

    /// The rows whose columns `index` hold `equal`, in one leaf or in all.
    pub fn find(
        &self,
        leaf: Option<Oid>,
        index: &[usize],
        equal: &[Option<Value>],
    ) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        let mut read = |leaf| {
            self.scan(leaf, &Lookup { index, equal, bound: Bound::None }, |row| {
                push(&mut found, row).map(|()| true)
            })
        };
        match leaf {
            Some(leaf) => read(leaf)?,
            None => self.each_leaf(None, read)?,
        }
        Ok(found)
    }

    /// Up to `count` rows of the key of `row` on one side of it, nearest first. `index` starts with the key, then `order`.
    pub fn neighbours(
        &self,
        row: &Row,
        index: &[usize],
        order: &[usize],
        side: Side,
        count: usize,
    ) -> Result<Vec<Row>> {
        let (tracked, is_forward) = (self.tracked, side == Side::After);
        let (key, start) = (
            values(row, &tracked.key),
            order.iter().map_while(|&at| row.get(at)).collect::<Vec<_>>(),
        );
        let bound = match side {
            Side::Before => Bound::Before(&start),
            Side::UpTo => Bound::UpTo(&start),
            Side::After => Bound::After(&start),
        };
        let (lookup, mut found) = (Lookup { index, equal: &key, bound }, Vec::new());
        self.root.walk(
            &Route { home: self.home(row), nearest: Some((is_forward, count)) },
            &mut |leaf| {
                let before = found.len();
                self.scan(leaf, &lookup, |row| {
                    found.push(row);
                    Ok(found.len() - before < count)
                })?;
                Ok(found.len() - before)
            },
        )?;
        found.sort_by(|a, b| {
            if is_forward { tracked.compare(order, a, b) } else { tracked.compare(order, b, a) }
        });
        found.truncate(count);
        Ok(found)
    }
}

pub fn values<'a>(row: &'a Row, columns: &[usize]) -> Vec<Option<Value<'a>>> {
    columns.iter().map(|&at| row.get(at)).collect()
}
