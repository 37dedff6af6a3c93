//! Facts about the running session.

use pgrx::pg_sys;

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
