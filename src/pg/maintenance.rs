//! Runs a table's own code with its owner's rights, as REINDEX and VACUUM do.

use pgrx::pg_sys::{self, Oid};

use crate::pg::memory::Scoped;
use crate::pg::session;

/// Runs `work` as the owner of `table`. Triggers and expressions that run meanwhile cannot take the
/// caller's role back, change a setting for good, or leave work for the end of the transaction.
pub fn as_owner_of<T>(table: Oid, work: impl FnOnce() -> T) -> T {
    session::as_owner_of(Some(table), || {
        let (mut user, mut context) = (pg_sys::InvalidOid, 0);
        // SAFETY: the caller's context comes back with its user. The level of settings is left once,
        // here or by the abort that follows an error.
        let _settings = unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            let restricted = context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32;
            pg_sys::SetUserIdAndSecContext(user, restricted);
            Scoped::new(pg_sys::NewGUCNestLevel(), |level| pg_sys::AtEOXact_GUC(false, level))
        };
        work()
    })
}
