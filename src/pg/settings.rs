//! Run-time settings: ours, PostgreSQL's and pgvector's.

use std::ffi::CStr;

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};
use pgrx::pg_sys;

use super::memory::Scoped;
use super::value::encode;

static APPROXIMATE: GucSetting<bool> = GucSetting::<bool>::new(false);

pub fn define() {
    GucRegistry::define_bool_guc(
        c"decay.approximate",
        c"Lets DecayScan take old rows from a pgvector index.",
        c"Queries on large tables get faster, and may miss a row of the true top k.",
        &APPROXIMATE,
        GucContext::Userset,
        GucFlags::default(),
    );
    // SAFETY: the argument is a C string. From here on a misspelt setting is an error.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"decay".as_ptr()) };
}

pub fn approximate() -> bool {
    APPROXIMATE.get()
}

pub fn table_scans_allowed() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::enable_seqscan }
}

pub fn work_mem_bytes() -> usize {
    // SAFETY: reads a setting.
    unsafe { pg_sys::work_mem as usize * 1024 }
}

/// Runs `work` with settings changed, as a function's SET clause would.
pub fn with<T>(settings: &[(&CStr, &str)], work: impl FnOnce() -> T) -> T {
    // SAFETY: the level is left once, here or by the abort that follows an error.
    let _level = unsafe {
        Scoped::new(pg_sys::NewGUCNestLevel(), |level| pg_sys::AtEOXact_GUC(true, level))
    };
    let (who, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    for (name, value) in settings {
        // SAFETY: both are C strings.
        unsafe {
            pg_sys::set_config_option(
                name.as_ptr(),
                encode(value),
                who,
                source,
                pg_sys::GucAction::GUC_ACTION_SAVE,
                true,
                0,
                false,
            )
        };
    }
    work()
}

pub fn sorts_allowed() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::enable_sort }
}

pub fn index_scans_allowed() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::enable_indexscan }
}

/// The planner's price of a page that is read in order.
pub fn page_cost() -> f64 {
    // SAFETY: reads a setting.
    unsafe { pg_sys::seq_page_cost }
}

/// The planner's price of one operator on one row.
pub fn operator_cost() -> f64 {
    // SAFETY: reads a setting.
    unsafe { pg_sys::cpu_operator_cost }
}
