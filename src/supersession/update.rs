//! Writes the right time into stale rows, with the writer's rights, and makes sure that they took it.
//!
//! A row is named by its `ctid`, which no constraint has to keep unique. The statements name each
//! operator and table in full, since they run under the writer's search path, as the user's triggers must.

use std::cell::Cell;

use rank::error::Class;
use rank::{Error, Result};

use super::commas;
use super::reader::Node;
use super::tracked::Tracked;
use crate::pg::spi::{self, Connection, Planning, Rows};
use crate::pg::trigger::Row;
use crate::pg::value::Value;
use crate::pg::{Oid, catalog, error, session};

/// How many rows one statement takes. Its start-up is then negligible, and its arrays stay under a megabyte each.
pub const CHUNK: usize = 16_384;

/// Planning one row's update costs about as much as opening this many partitions for a shared plan.
const PARTITIONS_PER_PLAN: usize = 4;

/// The columns of a stale row, as [`Writer::write`] asks for them. The primary key takes one for each of its own.
pub const DUE: usize = 0;
pub const CTID: usize = 1;
pub const PRIMARY_KEY: usize = 2;

thread_local! {
    /// The table of our running update, and the depth at which its triggers fire.
    static OWN_UPDATE: Cell<Option<(Oid, i32)>> = const { Cell::new(None) };
    /// How many statements have changed a tracked table, other than our updates.
    static OTHER_WRITES: Cell<u64> = const { Cell::new(0) };
}

/// Whether a trigger that runs at `depth` was fired by our update, and not by another trigger's statement.
pub fn is_own(tracked: &Tracked, depth: i32) -> bool {
    OWN_UPDATE.get() == Some((tracked.root(), depth))
}

pub fn note_other_write() {
    OTHER_WRITES.set(OTHER_WRITES.get() + 1);
}

fn as_own<T>(tracked: &Tracked, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<(Oid, i32)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OWN_UPDATE.set(self.0);
        }
    }
    let _restore =
        Restore(OWN_UPDATE.replace(Some((tracked.root(), session::trigger_depth() + 1))));
    work()
}

/// Checks a row of our own update. A trigger that stamps every update would make each retired row the newest, and lose its time.
pub fn check_own(tracked: &Tracked, rows: [Option<Row>; 2]) -> Result<()> {
    let [Some(old), Some(new)] = &rows else { return Ok(()) };
    let mut columns = tracked.definition.columns.iter().enumerate();
    let changed = columns.find(|&(at, column)| {
        at != tracked.superseded_at && column.differs(old.get(at), new.get(at))
    });
    changed.map_or(Ok(()), |(_, column)| {
        Err(Error::new(
            Class::WrongState,
            format!("a trigger changes {} whenever superseded_at is set", column.name),
            "Give that trigger WHEN (OLD.superseded_at IS NOT DISTINCT FROM NEW.superseded_at), or make it UPDATE OF other columns.",
        ))
    })
}

/// Runs `round`, which finds the stale rows and writes them, until nothing has come between the two.
/// Another transaction may have moved a row by updating it, or one of the user's triggers may have written.
pub fn until_settled(
    tracked: &Tracked,
    mut round: impl FnMut(&mut Writer) -> Result<()>,
) -> Result<()> {
    let mut stuck = None;
    loop {
        error::check_for_interrupts();
        let (mut writer, writes) =
            (Writer { tracked, first: None, written: 0, missed: 0 }, OTHER_WRITES.get());
        round(&mut writer)?;
        if writer.missed == 0 && writes == OTHER_WRITES.get() {
            return Ok(());
        }
        // A row that is missed twice in the same place was not moved. Something skips it.
        let first = writer.first.filter(|_| writer.written == 0);
        if let Some((table, ctid)) = first.as_ref().filter(|_| first == stuck) {
            return Err(why_stuck(tracked, *table, ctid));
        }
        stuck = first;
    }
}

fn why_stuck(tracked: &Tracked, table: Oid, ctid: &str) -> Error {
    let sql = format!(
        "SELECT FROM ONLY {} WHERE ctid OPERATOR(pg_catalog.=) '{ctid}'::pg_catalog.tid",
        catalog::qualified_name(table)
    );
    if session::has_one_snapshot()
        && session::as_owner_of(Some(table), || Connection::open().run_once(&sql)).count == 0
    {
        let message = "could not serialize access: a row that this change affects was written after the transaction began";
        return Error::new(Class::Retry, message, "Run the transaction again.");
    }
    not_taken(tracked)
}

fn not_taken(tracked: &Tracked) -> Error {
    Error::new(
        Class::NotPermitted,
        format!(
            "cannot update {} in a row of {} that this change affects",
            tracked.column(tracked.superseded_at).name,
            tracked.name()
        ),
        "A row security policy keeps this role from updating that row, or a BEFORE trigger skips or undoes the update. Let it pass when only that column changes.",
    )
}

pub struct Writer<'a> {
    tracked: &'a Tracked,
    /// The table and the `ctid` of the round's first stale row.
    first: Option<(Oid, String)>,
    written: usize,
    missed: usize,
}

impl Writer<'_> {
    /// Updates `count` rows, of which the first is in `table`. `cell` takes a row and a column.
    pub fn write<'v>(
        &mut self,
        count: usize,
        table: Oid,
        cell: impl Fn(usize, usize) -> Option<Value<'v>>,
    ) -> Result<()> {
        let (tracked, connection) = (self.tracked, Connection::open());
        self.first.get_or_insert_with(|| {
            (table, cell(0, CTID).expect("a row's ctid").label().into_owned())
        });
        // The primary key holds the partition key, and so leads to the partition.
        let is_partitioned = tracked.definition.is_partitioned;
        let routing = if is_partitioned { &tracked.primary_key[..] } else { &[] };
        let (due, routing) =
            (tracked.column(tracked.superseded_at), routing.iter().map(|&at| tracked.column(at)));
        let width = PRIMARY_KEY + routing.len();
        let statement = |source: String, value: &dyn Fn(usize) -> String| {
            let same_key = routing.clone().zip(PRIMARY_KEY..).map(|(column, at)| {
                format!(" AND {}", column.equals(&column.in_row("r"), &value(at), column.sql_type))
            });
            format!(
                "UPDATE {} r SET {} = {} {source} WHERE r.ctid OPERATOR(pg_catalog.=) {}{} RETURNING {}, {}",
                tracked.definition.table_sql(),
                due.name,
                value(DUE),
                value(CTID),
                same_key.collect::<String>(),
                due.in_row("r"),
                value(DUE)
            )
        };
        // A statement for many rows locks every partition. One for a single row locks its own, but is planned each time.
        let is_few = count == 1
            || is_partitioned && count <= Node::root(tracked).leaves().len() / PARTITIONS_PER_PLAN;
        let arrays = [due.array_type(), Some(spi::TID_ARRAY)]
            .into_iter()
            .chain(routing.clone().map(|column| column.array_type()));
        let written = match arrays.collect::<Option<Vec<_>>>().filter(|_| !is_few) {
            Some(types) => {
                let lists = commas(
                    (1..=width).map(|at| format!("pg_catalog.unnest(${at}) AS c{}", at - 1)),
                );
                let sql = statement(format!("FROM (SELECT {lists}) s"), &|at| format!("s.c{at}"));
                let statement = connection.prepare(sql, types, Planning::Generic);
                self.check(as_own(tracked, || {
                    connection.run_with_arrays(&statement, count, |column, row| cell(row, column))
                }))?
            }
            None => {
                let types = [due.sql_type.oid(), spi::TID]
                    .into_iter()
                    .chain(routing.clone().map(|column| column.sql_type.oid()));
                let planning = if is_partitioned { Planning::Custom } else { Planning::Generic };
                let statement = connection.prepare(
                    statement(String::new(), &|at| format!("${}", at + 1)),
                    types.collect(),
                    planning,
                );
                let one = |row| {
                    self.check(as_own(tracked, || {
                        connection.run(&statement, (0..width).map(|column| cell(row, column)))
                    }))
                };
                (0..count).map(one).sum::<Result<usize>>()?
            }
        };
        (self.written, self.missed) =
            (self.written + written, self.missed + count.saturating_sub(written));
        Ok(())
    }

    /// How many rows an update wrote. It fails if one of them holds another time than it was given.
    fn check(&self, rows: Rows) -> Result<usize> {
        let took = rows
            .records
            .iter()
            .all(|row| row.get(0).map(Value::int64) == row.get(1).map(Value::int64));
        if took { Ok(rows.count) } else { Err(not_taken(self.tracked)) }
    }
}
