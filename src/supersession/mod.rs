//! Keeps `superseded_at` right as rows change.
//!
//! A trigger runs after its whole statement, and works the time out afresh for each row that the
//! change can affect: the row, the version before its old and its new place, and the rows that it
//! named and names. First it locks the key, and with links each row's id, by writing a row of
//! `_decay_locks`. Row locks take no shared memory. And writing the row makes a REPEATABLE READ
//! transaction fail if another has changed that key since its snapshot.

mod sql;

use std::cell::{Cell, OnceCell, RefCell};

use foldhash::HashSet;
use rank::error::{Class, excerpt};
use rank::{Error, Result};

use sql::{Link, Sql, Tracked, selected};

use crate::pg::spi::{self, Connection, Rows, Statement};
use crate::pg::trigger::{Column, Event, Row};
use crate::pg::value::Value;
use crate::pg::{Oid, catalog, types};

thread_local! {
    /// How many of our own updates are running. They need no checking.
    static OWN_UPDATES: Cell<usize> = const { Cell::new(0) };
}

fn as_own_update<T>(work: impl FnOnce() -> T) -> T {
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

/// Whether an event needs no work: both triggers hear of an update, and one of them is enough.
pub fn is_redundant(event: &Event) -> bool {
    event.old.is_some()
        && event.new.is_some()
        && event.trigger.as_bytes() == sql::DEFINING_TRIGGER.to_bytes()
}

/// Checks the links of a table that nobody else can write, and sets every row's time.
pub fn fill(table: Oid) -> Result<()> {
    let (tracked, connection) = (Tracked::of(table)?, Connection::open());
    if let Some(link) = &tracked.link {
        let checks = [
            (tracked.undated_source(link), Refusal::Undated),
            (tracked.endless_chain(link), Refusal::Cycle),
        ];
        for (sql, refusal) in checks {
            let rows = connection.run_once(&sql);
            if let Some(id) = (rows.count > 0).then(|| rows.get(0, 0)).flatten() {
                return Err(refusal.of(link, &link.id, id));
            }
        }
    }
    as_own_update(|| connection.run_once(&tracked.fill()));
    Ok(())
}

#[derive(Clone, Copy)]
enum Refusal {
    Undated,
    Cycle,
    Missing,
}

impl Refusal {
    fn of(self, link: &Link, column: &Column, value: Value) -> Error {
        let (link, row) =
            (&link.column.name, format!("{} = {}", link.id.name, excerpt(&column.show(value))));
        match self {
            Self::Undated => Error::new(
                Class::CheckViolation,
                format!("the row with {row} has a {link} but no time"),
                "A row is superseded at its successor's time, so give the row one.",
            ),
            Self::Cycle => Error::new(
                Class::CheckViolation,
                format!("{link} leads from the row with {row} into a cycle"),
                "A row cannot supersede itself, directly or through others.",
            ),
            Self::Missing => Error::new(
                Class::MissingReference,
                format!("{link} names no row: there is none with {row}"),
                "Name a row that exists, or use NULL.",
            ),
        }
    }
}

/// What the triggers of one table keep for one statement.
pub struct Tracker {
    tracked: Tracked,
    locks: Oid,
    /// In the order of [`Query`]. Each is prepared when it is first needed.
    statements: [OnceCell<Statement>; 7],
    held: RefCell<HashSet<i64>>,
    /// The locks of the ids whose chains of links are known to end.
    ending: RefCell<HashSet<i64>>,
}

#[derive(Clone, Copy)]
enum Query {
    Lock,
    VersionsUpTo,
    Row,
    Update,
    Target,
    NextLink,
    AnySource,
}

impl Tracker {
    pub fn new(table: Oid, schema: Oid) -> Result<Self> {
        let missing = || {
            Error::new(Class::WrongState, "table _decay_locks is missing", "Give it back its name.")
        };
        let locks = catalog::relation_named(schema, c"_decay_locks").ok_or_else(missing)?;
        Ok(Self {
            tracked: Tracked::of(table)?,
            locks,
            statements: Default::default(),
            held: RefCell::default(),
            ending: RefCell::default(),
        })
    }

    pub fn handle(&self, event: &Event) -> Result<()> {
        let tracked = &self.tracked;
        let changed = |column: &Column| {
            event.old.zip(event.new).is_none_or(|(old, new)| column.differs(old, new))
        };
        let moved = tracked.key.iter().chain(tracked.order()).any(changed);
        if !moved
            && !tracked.link.as_ref().is_some_and(|link| changed(&link.column))
            && OWN_UPDATES.get() > 0
        {
            return Ok(());
        }
        let writer = Writer { tracker: self, connection: Connection::open() };
        if let Some(old) = event.old.filter(|_| moved) {
            writer.settle_versions(old)?;
        }
        if let Some(new) = event.new
            && !writer.settle_versions(new)?
            && (tracked.link.is_some()
                || tracked.superseded_at.of(new).is_some()
                || event.old.is_some())
        {
            writer.settle(Query::Row, &values(&tracked.primary_key, new))?;
        }
        tracked.link.as_ref().map_or(Ok(()), |link| {
            writer.follow_links(link, event, changed(&link.column), changed(&link.id))
        })
    }
}

fn values<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    row: Row,
) -> Vec<Option<Value<'static>>> {
    columns.into_iter().map(|column| column.of(row)).collect()
}

struct Writer<'a> {
    tracker: &'a Tracker,
    connection: Connection,
}

impl Writer<'_> {
    fn run<'v>(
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
        let tracked = &self.tracker.tracked;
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
            Query::Row => tracked.row(),
            Query::Update => tracked.update(),
            Query::Target => tracked.target(link()),
            Query::NextLink => tracked.next_link(link()),
            Query::AnySource => tracked.any_source(link()),
        }
    }

    /// True if this statement did not hold the lock yet, so that what it read before may be outdated.
    fn lock(&self, hash: i64) -> bool {
        let is_new = self.tracker.held.borrow_mut().insert(hash);
        if is_new {
            let arguments = [u32::from(self.tracker.tracked.root).into(), hash]
                .map(|number| Some(Value::integer(number)));
            spi::as_owner_of(self.tracker.locks, || self.run(Query::Lock, arguments));
        }
        is_new
    }

    /// Settles the versions at and before a row's place. False if the row has none.
    fn settle_versions(&self, row: Row) -> Result<bool> {
        let tracked = &self.tracker.tracked;
        let hash = tracked
            .key
            .iter()
            .try_fold(1, |hash, column| Some(column.hash(column.of(row)?, column, hash)));
        let Some(hash) = hash.filter(|_| !tracked.key.is_empty() && tracked.ts.of(row).is_some())
        else {
            return Ok(false);
        };
        self.lock(hash);
        self.settle(Query::VersionsUpTo, &values(tracked.key.iter().chain(tracked.order()), row))
            .map(|_| true)
    }

    /// Gives each row that `query` finds its right time. Returns how many it found.
    fn settle(&self, query: Query, arguments: &[Option<Value>]) -> Result<usize> {
        let tracked = &self.tracker.tracked;
        let mut rows = self.run(query, arguments.iter().copied());
        if let Some(link) = &tracked.link {
            let ids = (0..rows.count).filter_map(|row| rows.get(row, selected::ID));
            if ids.filter(|&id| self.lock(link.id.hash(id, &link.id, 0))).count() > 0 {
                rows = self.run(query, arguments.iter().copied());
            }
        }
        for row in (0..rows.count)
            .filter(|&row| rows.get(row, selected::IS_STALE).is_some_and(Value::boolean))
        {
            let columns = (selected::PRIMARY_KEY..)
                .take(tracked.primary_key.len())
                .chain([selected::RIGHT_TIME]);
            if as_own_update(|| {
                self.run(Query::Update, columns.map(|column| rows.get(row, column)))
            })
            .count
                == 0
            {
                return Err(Error::new(
                    Class::NotPermitted,
                    format!(
                        "cannot update {} in a row of {} that this change affects",
                        tracked.superseded_at.name,
                        catalog::qualified_name(tracked.root)
                    ),
                    "A row security policy or a trigger keeps this role from updating a row that it can see.",
                ));
            }
        }
        Ok(rows.count)
    }

    fn follow_links(
        &self,
        link: &Link,
        event: &Event,
        relinked: bool,
        renamed: bool,
    ) -> Result<()> {
        if let Some(old) = event.old {
            link.id.of(old).map(|id| self.lock(link.id.hash(id, &link.id, 0)));
            if let Some(target) = link.column.of(old).filter(|_| relinked) {
                self.settle(Query::Target, &[Some(target)])?;
            }
        }
        let Some((new, (id, target))) =
            event.new.and_then(|new| Some((new, link.id.of(new).zip(link.column.of(new))?)))
        else {
            return Ok(());
        };
        if self.tracker.tracked.ts.of(new).is_none() {
            return Err(Refusal::Undated.of(link, &link.id, id));
        }
        self.lock(link.column.hash(target, &link.id, 0));
        if self.settle(Query::Target, &[Some(target)])? == 0 && relinked {
            return Err(Refusal::Missing.of(link, &link.column, target));
        }
        // A row that nothing names closes no cycle.
        if (relinked || renamed)
            && self.run(Query::AnySource, [Some(id)]).count > 0
            && !self.chain_ends(link, target)
        {
            return Err(Refusal::Cycle.of(link, &link.id, id));
        }
        Ok(())
    }

    /// Locks each row along the way, so that two writers cannot each close half a cycle.
    fn chain_ends(&self, link: &Link, start: Value) -> bool {
        let mut path = HashSet::default();
        let mut rows: Option<Rows> = None;
        while let Some(target) = rows
            .as_ref()
            .map_or(Some(start), |rows| (rows.count > 0).then(|| rows.get(0, 0)).flatten())
        {
            let hash = link.column.hash(target, &link.id, 0);
            if self.tracker.ending.borrow().contains(&hash) {
                break;
            }
            if !path.insert(hash) {
                return false;
            }
            self.lock(hash);
            rows = Some(self.run(Query::NextLink, [Some(target)]));
        }
        self.tracker.ending.borrow_mut().extend(path);
        true
    }
}
