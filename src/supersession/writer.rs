//! Gives rows their right time, under locks.
//!
//! A writer locks a key, and with links each row's id, by writing a row of `_decay_locks`. Row
//! locks take no shared memory. And writing the row makes a REPEATABLE READ transaction fail if
//! another has changed that key since its snapshot.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;

use foldhash::HashSet;
use rank::error::Class;
use rank::{Error, Result};

use super::sql::{Sql, Tracked, selected};
use crate::pg::spi::{Connection, Rows, Statement};
use crate::pg::trigger::{Column, Row};
use crate::pg::value::Value;
use crate::pg::{Oid, catalog, session, types};

thread_local! {
    /// How many of our own updates are running.
    static OWN_UPDATES: Cell<usize> = const { Cell::new(0) };
}

pub fn is_own_update() -> bool {
    OWN_UPDATES.get() > 0
}

pub fn as_own_update<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            OWN_UPDATES.set(OWN_UPDATES.get() - 1);
        }
    }
    OWN_UPDATES.set(OWN_UPDATES.get() + 1);
    let _leave = Leave;
    work()
}

#[derive(Clone, Copy)]
pub enum Query {
    Lock,
    VersionsUpTo,
    Gap,
    Row,
    Update,
    Target,
    NextLink,
    AnySource,
    Namesakes,
}

/// What the triggers of one table keep for one statement.
pub struct Tracker {
    pub(super) tracked: Tracked,
    locks: Oid,
    /// In the order of [`Query`]. Each is prepared when it is first needed.
    statements: [OnceCell<Statement>; 9],
    held: RefCell<HashSet<i64>>,
    /// The locks of the ids whose chains of links are known to end.
    pub(super) ending: RefCell<HashSet<i64>>,
    /// Spans of time in which a key has no version and whose edge is settled: from the key's hash
    /// and the start to the end. Without them, each deleted version would walk over all the others.
    gaps: RefCell<BTreeMap<(i64, i64), i64>>,
}

impl Tracker {
    pub fn new(table: Oid, schema: Oid) -> Result<Self> {
        let missing = || {
            Error::new(Class::WrongState, "table _decay_locks is missing", "Give it back its name.")
        };
        let (locks, tracked) = (
            catalog::relation_named(schema, c"_decay_locks").ok_or_else(missing)?,
            Tracked::of(table)?,
        );
        // Rows that were written before tracking began took no locks, so the snapshot must show them.
        if session::has_one_snapshot() {
            let connection = Connection::open();
            let sql = "SELECT FROM pg_catalog.pg_trigger WHERE tgrelid OPERATOR(pg_catalog.=) $1 AND tgname OPERATOR(pg_catalog.=) 'decay_supersession'";
            if connection
                .run(
                    connection.prepare(sql.into(), vec![types::OID]),
                    [Some(Value::integer(u32::from(tracked.root).into()))],
                )
                .count
                == 0
            {
                return Err(Error::new(
                    Class::Retry,
                    "could not serialize access: tracking began after this transaction did",
                    "Run the transaction again.",
                ));
            }
        }
        Ok(Self {
            tracked,
            locks,
            statements: Default::default(),
            held: RefCell::default(),
            ending: RefCell::default(),
            gaps: RefCell::default(),
        })
    }
}

pub fn values<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    row: Row,
) -> Vec<Option<Value<'static>>> {
    columns.into_iter().map(|column| column.of(row)).collect()
}

pub struct Settled {
    pub found: usize,
    pub any_superseded: bool,
}

pub struct Writer<'a> {
    pub tracker: &'a Tracker,
    connection: Connection,
    /// Whether the changed row's neighbours may be hidden, as when a foreign key deletes another role's row.
    may_be_blind: bool,
}

impl<'a> Writer<'a> {
    pub fn new(tracker: &'a Tracker, is_delete: bool) -> Self {
        Self {
            tracker,
            connection: Connection::open(),
            may_be_blind: is_delete && session::has_row_security(tracker.tracked.root),
        }
    }

    pub fn tracked(&self) -> &'a Tracked {
        &self.tracker.tracked
    }

    pub fn run<'v>(
        &self,
        query: Query,
        arguments: impl IntoIterator<Item = Option<Value<'v>>>,
    ) -> Rows {
        let statement = self.tracker.statements[query as usize].get_or_init(|| {
            let (sql, types) = self.sql(query);
            self.connection.prepare(sql, types)
        });
        self.connection.run(*statement, arguments)
    }

    fn sql(&self, query: Query) -> Sql {
        let tracked = self.tracked();
        let link = || tracked.link.as_ref().expect("only a table with links asks");
        match query {
            Query::Lock => {
                let sql = format!(
                    "INSERT INTO {} AS l VALUES ($1, $2, pg_catalog.pg_current_xact_id()) ON CONFLICT (tracked, hash)
                     DO UPDATE SET holder = excluded.holder WHERE l.holder OPERATOR(pg_catalog.<>) excluded.holder",
                    catalog::qualified_name(self.tracker.locks)
                );
                (sql, vec![types::OID, types::INT8])
            }
            Query::VersionsUpTo => tracked.versions_up_to(),
            Query::Gap => tracked.gap(),
            Query::Row => tracked.row(),
            Query::Update => tracked.update(),
            Query::Target => tracked.target(link()),
            Query::NextLink => tracked.next_link(link()),
            Query::AnySource => tracked.any_source(link()),
            Query::Namesakes => tracked.namesakes(link()),
        }
    }

    /// True if this statement did not hold the lock yet, so that what it read before may be outdated.
    pub fn lock(&self, hash: i64) -> bool {
        let is_new = self.tracker.held.borrow_mut().insert(hash);
        if is_new {
            let arguments = [u32::from(self.tracked().root).into(), hash]
                .map(|number| Some(Value::integer(number)));
            session::as_owner_of(Some(self.tracker.locks), || self.run(Query::Lock, arguments));
        }
        is_new
    }

    /// Locks a row's id, if the table has links.
    pub fn lock_id(&self, row: Row) {
        if let Some(link) = &self.tracked().link
            && let Some(id) = link.id.of(row)
        {
            self.lock(link.lock_of(&link.id, id));
        }
    }

    /// The time of a row that has a place among a key's versions, and the key's hash if its types have one.
    fn place(&self, row: Row) -> Option<(i64, Option<i64>)> {
        let (tracked, key) = (self.tracked(), &self.tracked().key);
        let time = tracked
            .ts
            .of(row)
            .filter(|_| !key.is_empty() && key.iter().all(|column| column.of(row).is_some()))?;
        Some((
            time.int64(),
            key.iter().try_fold(1, |hash, column| column.hash(column.of(row)?, column, hash)),
        ))
    }

    /// Settles the versions at and before a row's place. False if the row has none.
    pub fn settle_place(&self, row: Row) -> Result<bool> {
        let Some((_, hash)) = self.place(row) else { return Ok(false) };
        self.lock(hash.unwrap_or(1));
        self.settle(
            Query::VersionsUpTo,
            &values(self.tracked().key.iter().chain(self.tracked().order()), row),
        )
        .map(|_| true)
    }

    /// Settles the version before a place that a row has left.
    pub fn settle_old_place(&self, row: Row) -> Result<()> {
        let repeated = self.place(row).and_then(|(time, hash)| {
            Some((hash.filter(|hash| self.tracker.held.borrow().contains(hash))?, time))
        });
        let Some((hash, time)) = repeated else { return self.settle_place(row).map(|_| ()) };
        if self
            .tracker
            .gaps
            .borrow()
            .range((hash, i64::MIN)..(hash, time))
            .next_back()
            .is_some_and(|(_, &end)| time < end)
        {
            return Ok(());
        }
        self.settle_place(row)?;
        let gap = self
            .run(Query::Gap, values(self.tracked().key.iter().chain([&self.tracked().ts]), row));
        let [start, end] = [(0, i64::MIN), (1, i64::MAX)]
            .map(|(column, open)| gap.get(0, column).map_or(open, Value::int64));
        if start < time && time < end {
            self.tracker.gaps.borrow_mut().insert((hash, start), end);
        }
        Ok(())
    }

    /// Gives each row that `query` finds its right time.
    pub fn settle(&self, query: Query, arguments: &[Option<Value>]) -> Result<Settled> {
        let tracked = self.tracked();
        let find = || self.run(query, arguments.iter().copied());
        let mut rows = find();
        if let Some(link) = &tracked.link {
            let ids = (0..rows.count).filter_map(|row| rows.get(row, selected::ID));
            if ids.filter(|&id| self.lock(link.lock_of(&link.id, id))).count() > 0 {
                rows = find();
            }
        }
        let stale = |rows: &Rows| {
            (0..rows.count)
                .filter(|&row| rows.get(row, selected::IS_STALE).is_some_and(Value::boolean))
                .collect::<Vec<_>>()
        };
        let update = |row: usize| {
            let columns = (selected::PRIMARY_KEY..)
                .take(tracked.primary_key.len())
                .chain([selected::RIGHT_TIME]);
            as_own_update(|| self.run(Query::Update, columns.map(|column| rows.get(row, column))))
                .count
                > 0
        };
        // The owner's look only reads, so none of the user's triggers runs with the owner's rights.
        let left_stale = || {
            // Its plan is its own, since PostgreSQL would share one between an owner with and without forced security.
            let (sql, types) = self.sql(query);
            let statement = self.connection.prepare(format!("/* as owner */ {sql}"), types);
            !stale(&self.connection.run(statement, arguments.iter().copied())).is_empty()
        };
        let is_blind = self.may_be_blind && rows.count == 0;
        if !stale(&rows).into_iter().all(update)
            || is_blind && session::as_owner_of(Some(tracked.root), left_stale)
        {
            return Err(Error::new(
                Class::NotPermitted,
                format!(
                    "cannot update {} in a row of {} that this change affects",
                    tracked.superseded_at.name,
                    catalog::qualified_name(tracked.root)
                ),
                "A row security policy or a trigger keeps this role from updating that row.",
            ));
        }
        let any_superseded =
            (0..rows.count).any(|row| rows.get(row, selected::RIGHT_TIME).is_some());
        Ok(Settled { found: rows.count, any_superseded })
    }
}
