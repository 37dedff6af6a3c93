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

pub fn user() -> pg_sys::Oid {
    // SAFETY: reads a session variable.
    unsafe { pg_sys::GetUserId() }
}

/// Runs `work` with the rights of `role`.
pub fn as_user<T>(role: pg_sys::Oid, work: impl FnOnce() -> T) -> T {
    if role == user() { work() } else { switched(role, 0, work) }
}

/// Runs `work` with the rights of the owner of `table`, or with no table those of the current
/// user. Either way, row security does not hold an owner even where it is forced.
pub fn as_owner_of<T>(table: Option<pg_sys::Oid>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the relation is open while its owner is read.
    let owner = table.map_or_else(user, |table| unsafe {
        let relation = pg_sys::relation_open(table, pg_sys::AccessShareLock as i32);
        let owner = (*(*relation).rd_rel).relowner;
        pg_sys::relation_close(relation, pg_sys::NoLock as i32);
        owner
    });
    switched(owner, pg_sys::SECURITY_NOFORCE_RLS, work)
}

fn switched<T>(role: pg_sys::Oid, flags: u32, work: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (pg_sys::InvalidOid, 0);
    // SAFETY: the user is restored here, or by the abort that follows an error.
    let _restore = unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(
            role,
            context | (pg_sys::SECURITY_LOCAL_USERID_CHANGE | flags) as i32,
        );
        Scoped::new((user, context), |(user, context)| {
            pg_sys::SetUserIdAndSecContext(user, context)
        })
    };
    work()
}

/// Whether the current user has the rights of the owner of `table`.
pub fn owns(table: pg_sys::Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::object_ownercheck(pg_sys::RelationRelationId, table, user()) }
}

/// The number of the running statement among its transaction's commands. A statement such as
/// DROP INDEX CONCURRENTLY ends in a transaction of its own, where it has no snapshot and is the first.
pub fn command() -> u32 {
    // SAFETY: the snapshot is live.
    unsafe { if pg_sys::ActiveSnapshotSet() { (*active_snapshot()).curcid } else { 0 } }
}

/// Runs `work` under a snapshot of all that is committed by now, at any isolation level. Of this
/// transaction's own changes it shows all, or those made before `command`.
pub fn with_latest_snapshot<T>(command: Option<u32>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the snapshot is a copy of our own, and is popped once.
    let _snapshot = unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::PushCopiedSnapshot(pg_sys::GetLatestSnapshot());
        let snapshot = &mut *active_snapshot();
        snapshot.curcid = command.unwrap_or(snapshot.curcid);
        Scoped::new((), |()| pg_sys::PopActiveSnapshot())
    };
    work()
}

/// How many triggers are running, one within another.
pub fn trigger_depth() -> i32 {
    // SAFETY: the function takes no arguments, and does not read its call.
    unsafe { pg_sys::pg_trigger_depth(std::ptr::null_mut()).value() as i32 }
}

/// Whether the session has the two settings with which pg_dump starts every dump.
pub fn is_restoring() -> bool {
    // SAFETY: reads settings.
    unsafe { !pg_sys::check_function_bodies && !pg_sys::row_security }
}

/// Whether `session_replication_role` is `replica`, as it is where logical replication applies changes.
pub fn is_replica() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::SessionReplicationRole == pg_sys::SESSION_REPLICATION_ROLE_REPLICA as i32 }
}

/// A number for this database on this server. A physical standby has the same, and a subscriber another.
pub fn database_identifier() -> u64 {
    // SAFETY: both are set before a session runs any statement.
    unsafe { pg_sys::GetSystemIdentifier() ^ u64::from(u32::from(pg_sys::MyDatabaseId)) }
}

/// Whether CREATE EXTENSION or ALTER EXTENSION UPDATE is running its script.
pub fn is_in_extension_script() -> bool {
    // SAFETY: reads a session variable.
    unsafe { pg_sys::creating_extension }
}

/// Whether a setting exists and is `on`.
pub fn is_on(setting: &std::ffi::CStr) -> bool {
    // SAFETY: the result is NULL or a C string.
    unsafe {
        let value = pg_sys::GetConfigOption(setting.as_ptr(), true, false);
        !value.is_null() && std::ffi::CStr::from_ptr(value) == c"on"
    }
}

/// Whether policies limit which rows of `table` the current user sees.
pub fn has_row_security(table: pg_sys::Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe {
        pg_sys::check_enable_rls(table, pg_sys::InvalidOid, true)
            == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}
