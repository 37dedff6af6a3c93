//! Makes writers of one key, or of one linked id, take turns.
//!
//! A lock is a row of `_decay_locks`. Row locks take no shared memory, and those of a prepared
//! transaction outlive a crash. Writing the row also fails a REPEATABLE READ transaction if another
//! has written that key since its snapshot. A lock is named by a hash, which decides only who waits.

use foldhash::HashSet;
use rank::error::Class;
use rank::{Error, Result};

use super::push;
use super::tracked::Tracked;
use crate::pg::spi::{self, Connection, Planning};
use crate::pg::trigger::Row;
use crate::pg::value::Value;
use crate::pg::{Oid, catalog, session, types};

/// The hashes of ids start from another seed than those of keys, so that id 7 does not lock key 7.
const ID_SEED: i64 = 0;
const KEY_SEED: i64 = 1;

pub struct Locks {
    /// `_decay_locks`.
    table: Oid,
    database: i64,
    held: HashSet<i64>,
    wanted: Vec<i64>,
}

impl Locks {
    /// `schema` is the extension's.
    pub fn new(schema: Oid) -> Result<Self> {
        let missing = || {
            Error::new(Class::WrongState, "table _decay_locks is missing", "Give it back its name.")
        };
        let table = catalog::relation_named(schema, c"_decay_locks").ok_or_else(missing)?;
        Ok(Self {
            table,
            database: session::database_identifier() as i64,
            held: HashSet::default(),
            wanted: Vec::new(),
        })
    }

    fn want(&mut self, hash: i64) -> Result<()> {
        // A publication FOR ALL TABLES sends the publisher's locks, which must not collide with the subscriber's.
        let hash = hash ^ self.database;
        self.held.try_reserve(1)?;
        if self.held.insert(hash) { push(&mut self.wanted, hash) } else { Ok(()) }
    }

    pub fn want_key(&mut self, tracked: &Tracked, row: &Row) -> Result<()> {
        let hash = tracked
            .key
            .iter()
            .try_fold(KEY_SEED, |seed, &at| Some(tracked.column(at).hash(row.get(at)?, seed)));
        hash.filter(|_| tracked.has_place(row)).map_or(Ok(()), |hash| self.want(hash))
    }

    /// Asks for a row's id and the id that it names, whether or not a row has that: another writer may be inserting it.
    pub fn want_ids(&mut self, tracked: &Tracked, row: &Row) -> Result<()> {
        let columns = tracked.link.into_iter().flat_map(|link| [link.id, link.column]);
        columns
            .filter_map(|at| Some(tracked.column(at).hash(row.get(at)?, ID_SEED)))
            .try_for_each(|hash| self.want(hash))
    }

    /// Whether locks were asked for and not yet taken, so that what was read may be outdated.
    pub fn are_pending(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Takes the locks that were asked for. They are sorted, so that two statements do not each hold what the other wants.
    pub fn take(&mut self, tracked: &Tracked) {
        let mut wanted = std::mem::take(&mut self.wanted);
        // A temporary table has one writer, and vanishes without an event that would remove its locks.
        if tracked.definition.is_temporary {
            return;
        }
        wanted.sort_unstable();
        let sql = format!(
            "INSERT INTO {} AS l SELECT {}::pg_catalog.oid, pg_catalog.unnest($1), pg_catalog.pg_current_xact_id()
             ON CONFLICT (tracked, hash) DO UPDATE SET holder = excluded.holder WHERE l.holder OPERATOR(pg_catalog.<>) excluded.holder",
            catalog::qualified_name(self.table),
            u32::from(tracked.root())
        );
        let connection = Connection::open();
        for chunk in wanted.chunks(super::update::CHUNK) {
            session::as_owner_of(Some(self.table), || {
                let statement =
                    connection.prepare(sql.clone(), vec![spi::INT8_ARRAY], Planning::Generic);
                connection.run_with_arrays(&statement, chunk.len(), |_, at| {
                    Some(Value::integer(chunk[at]))
                });
            });
        }
    }

    /// Removes the locks of a table that is no longer tracked. Nobody else can be writing it, so this never waits.
    pub fn forget(&self, tracked: Oid) {
        let sql = format!(
            "DELETE FROM {} WHERE tracked OPERATOR(pg_catalog.=) $1",
            catalog::qualified_name(self.table)
        );
        let connection = Connection::open();
        session::as_owner_of(Some(self.table), || {
            let statement = connection.prepare(sql, vec![types::OID], Planning::Custom);
            connection.run(&statement, [Some(Value::integer(u32::from(tracked).into()))]);
        });
    }
}
