//! Facts about the running session.

use pgrx::pg_sys;

use super::memory::Scoped;
use super::value::decode_c;

/// What decides which rows a statement sees. Equal views see the same rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct View {
    /// While `xmax` stays, the set of running transactions can only shrink, so its size names it.
    snapshot: (pg_sys::TransactionId, u32, i32),
    command: pg_sys::CommandId,
    /// A rollback to a savepoint changes this, and nothing else.
    subtransaction: pg_sys::SubTransactionId,
    user: pg_sys::Oid,
}

impl View {
    pub fn current() -> Self {
        // SAFETY: the snapshot is live, and the other calls read session variables.
        unsafe {
            let snapshot = &*active_snapshot();
            Self {
                snapshot: (snapshot.xmax, snapshot.xcnt, snapshot.subxcnt),
                command: snapshot.curcid,
                subtransaction: pg_sys::GetCurrentSubTransactionId(),
                user: pg_sys::GetUserId(),
            }
        }
    }
}

pub(super) fn active_snapshot() -> pg_sys::Snapshot {
    // SAFETY: the snapshot is only asked for once it is known to be there.
    unsafe {
        assert!(pg_sys::ActiveSnapshotSet(), "no active snapshot");
        pg_sys::GetActiveSnapshot()
    }
}

/// The name of the session's time zone, unless it always agrees with UTC.
pub fn zone_unless_utc() -> Option<String> {
    let mut offset = 0;
    // SAFETY: the session always has a zone, and a zone has a name.
    unsafe {
        let zone = pg_sys::session_timezone;
        let utc = pg_sys::pg_get_timezone_offset(zone, &mut offset) && offset == 0;
        (!utc).then(|| decode_c(pg_sys::pg_get_timezone_name(zone)).into_owned())
    }
}

/// Whether the transaction keeps one snapshot throughout.
pub fn has_one_snapshot() -> bool {
    // SAFETY: reads the state of the transaction.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// Runs `work` with the rights of the owner of `table`, or with no table those of the current
/// user. Either way, row security does not hold an owner even where it is forced.
pub fn as_owner_of<T>(table: Option<pg_sys::Oid>, work: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (pg_sys::InvalidOid, 0);
    // SAFETY: the table exists. The user is restored here, or by the abort that follows an error.
    let _restore = unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        let owner = table.map_or(user, |table| {
            let relation = pg_sys::relation_open(table, pg_sys::AccessShareLock as i32);
            let owner = (*(*relation).rd_rel).relowner;
            pg_sys::relation_close(relation, pg_sys::NoLock as i32);
            owner
        });
        pg_sys::SetUserIdAndSecContext(
            owner,
            context | (pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_NOFORCE_RLS) as i32,
        );
        Scoped::new((user, context), |(user, context)| {
            pg_sys::SetUserIdAndSecContext(user, context)
        })
    };
    work()
}

/// Whether policies limit which rows of `table` the current user sees.
pub fn has_row_security(table: pg_sys::Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe {
        pg_sys::check_enable_rls(table, pg_sys::InvalidOid, true)
            == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}
