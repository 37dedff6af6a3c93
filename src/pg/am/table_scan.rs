//! Reads a table's rows as its index would get them, for a build or for `decay_verify`.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};
use rank::error::Class;
use rank::{Error, Result};

use super::{Index, Values, is_decay};
use crate::pg::error::{entry, protect, raise};
use crate::pg::memory::Scoped;
use crate::pg::{catalog, table};

crate::pg::checked_against!("pg16", "pg17", "pg18": "reindex_index, for its restrictions");

pub type Visitor<'a> = &'a mut dyn FnMut(&Values) -> Result<()>;

/// The rows of a table that belong in an index.
pub struct TableRows<'a> {
    index: &'a Index<'a>,
    table: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
    /// With none, they are all the rows that a build must include.
    snapshot: Option<pg_sys::Snapshot>,
}

impl<'a> TableRows<'a> {
    /// # Safety
    /// The arguments must be those of a call of `ambuild`, which must outlast the result.
    pub(super) unsafe fn for_build(
        index: &'a Index<'a>,
        table: pg_sys::Relation,
        info: *mut pg_sys::IndexInfo,
    ) -> Self {
        Self { index, table, info, snapshot: None }
    }

    /// Shows `visit` each row, and returns how many the table has. A build reports its progress.
    pub fn for_each(&self, visit: Visitor) -> f64 {
        struct State<'a>(&'a Index<'a>, Visitor<'a>, Option<i64>);

        unsafe extern "C-unwind" fn callback(
            _: pg_sys::Relation,
            address: pg_sys::ItemPointer,
            datums: *mut pg_sys::Datum,
            nulls: *mut bool,
            _: bool,
            state: *mut c_void,
        ) {
            // SAFETY: `state` is the one below, and the table's scan passes the index's values.
            unsafe {
                entry(|| {
                    let State(index, visit, done) = &mut *state.cast::<State>();
                    visit(&Values::new(index.columns(), address, datums, nulls))
                        .unwrap_or_else(|error| raise(index.blame(error)));
                    if let Some(done) = done {
                        *done += 1;
                        let counter = pg_sys::PROGRESS_CREATEIDX_TUPLES_DONE as i32;
                        pg_sys::pgstat_progress_update_param(counter, *done);
                    }
                })
            }
        }

        let is_build = self.snapshot.is_none();
        let mut state = State(self.index, visit, is_build.then_some(0));
        let (state, index) = ((&raw mut state).cast(), self.index.pages.relation());
        // SAFETY: the relations are open. The call ends the scan that it is given.
        unsafe {
            let begin = |snapshot| {
                pg_sys::table_beginscan_strat(self.table, snapshot, 0, null_mut(), true, true)
            };
            let scan = self.snapshot.map_or(null_mut(), begin);
            let run =
                (*(*self.table).rd_tableam).index_build_range_scan.expect("a required callback");
            let (table, info, all) = (self.table, self.info, pg_sys::InvalidBlockNumber);
            // Without a synchronised start, a build meets rows in about the order of their inserts.
            protect(|| {
                run(
                    table,
                    index,
                    info,
                    !is_build,
                    false,
                    is_build,
                    0,
                    all,
                    Some(callback),
                    state,
                    scan,
                )
            })
        }
    }
}

/// The `decay` indexes with storage that `index` stands for: itself, or its partitions.
pub fn indexes_under(index: Oid) -> Result<Vec<Oid>> {
    unsafe extern "C-unwind" {
        fn find_all_inheritors(
            parent: Oid,
            lock: i32,
            parents: *mut *mut pg_sys::List,
        ) -> *mut pg_sys::List;
    }
    // SAFETY: cache look-ups, and a list of OIDs.
    unsafe {
        let kind = pg_sys::get_rel_relkind(index) as u8;
        let is_index = matches!(kind, pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX);
        if is_index
            && !pg_sys::object_ownercheck(pg_sys::RelationRelationId, index, pg_sys::GetUserId())
        {
            let message = format!("must be owner of index {}", catalog::relation_name(index));
            return Err(Error::new(
                Class::NotPermitted,
                message,
                "Verify it as its table's owner.",
            ));
        }
        // A table is locked before its index, as everywhere else.
        let lock = pg_sys::AccessShareLock as i32;
        let tables = || {
            protect(|| find_all_inheritors(pg_sys::IndexGetRelation(index, true), lock, null_mut()))
        };
        let open = is_index.then(|| {
            pg_sys::LockRelationOid(pg_sys::IndexGetRelation(index, false), lock);
            table::open(index, kind)
        });
        if !open.flatten().is_some_and(|open| is_decay(open.raw)) {
            let name = catalog::relation_name(index);
            let name = if name.is_empty() { u32::from(index).to_string() } else { name };
            return Err(Error::new(
                Class::WrongType,
                format!("\"{name}\" is not a decay index"),
                "Name an index that was created with USING decay. For a B-tree, use amcheck.",
            ));
        }
        if kind == pg_sys::RELKIND_PARTITIONED_INDEX {
            tables();
        }
        let all = protect(|| find_all_inheritors(index, lock, null_mut()));
        let all =
            (0..all.as_ref().map_or(0, |list| list.length)).map(|at| pg_sys::list_nth_oid(all, at));
        Ok(all.filter(|&oid| pg_sys::get_rel_relkind(oid) as u8 == pg_sys::RELKIND_INDEX).collect())
    }
}

/// Runs `work` on an index, and on the rows of its table that are visible now. The index's
/// expressions run as the table's owner, with the restrictions that REINDEX has.
pub fn while_verifying(
    oid: Oid,
    work: impl FnOnce(&Index, &TableRows) -> Result<()>,
) -> Result<()> {
    let open = table::Index::open(oid);
    let Some(index) = Index::of(&open)? else { return Ok(()) };
    let (relation, mut user, mut context) = (index.pages.relation(), pg_sys::InvalidOid, 0);
    let unusable = |reason: &str, hint: &str| {
        let message = format!("cannot verify index \"{}\": {reason}", catalog::relation_name(oid));
        Err(Error::new(Class::WrongState, message, hint))
    };
    // SAFETY: each thing that is taken or changed here is put back here, or by the abort after an error.
    unsafe {
        if !(*(*relation).rd_index).indisvalid {
            return unusable(
                "it is not valid",
                "Wait until it is built, or rebuild it with REINDEX.",
            );
        }
        let is_unlogged =
            (*(*relation).rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED;
        if is_unlogged && pg_sys::RecoveryInProgress() {
            return unusable("it is unlogged", "Verify it on the primary.");
        }
        let table =
            pg_sys::table_open((*(*relation).rd_index).indrelid, pg_sys::AccessShareLock as i32);
        let table = Scoped::new(table, |table| pg_sys::table_close(table, pg_sys::NoLock as i32));
        let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
        let snapshot = Scoped::new(snapshot, pg_sys::UnregisterSnapshot);

        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        let restricted = context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32;
        pg_sys::SetUserIdAndSecContext((*(*table.raw).rd_rel).relowner, restricted);
        let _user = Scoped::new((user, context), |(user, context)| {
            pg_sys::SetUserIdAndSecContext(user, context)
        });
        let _settings =
            Scoped::new(pg_sys::NewGUCNestLevel(), |level| pg_sys::AtEOXact_GUC(false, level));
        // PostgreSQL 16 maintains an index under the session's own search path.
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        pg_sys::RestrictSearchPath();

        let info = pg_sys::BuildIndexInfo(relation);
        // This makes the scan go by its snapshot, as a concurrent build does.
        (*info).ii_Concurrent = true;
        let rows =
            TableRows { index: &index, table: table.raw, info, snapshot: Some(snapshot.raw) };
        work(&index, &rows).map_err(|error| index.blame(error))
    }
}
