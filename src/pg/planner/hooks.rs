//! The planner's hooks.

use std::sync::OnceLock;

use pgrx::{pg_guard, pg_sys};

use super::limit::Limit;
use super::table::RelOptInfo;
use crate::pg::executor::{Methods, Provider};

pub struct Planner {
    /// Called for each table or partition that has an index, after all other extensions have added their paths.
    pub on_table: fn(RelOptInfo),
    /// Called for each LIMIT over our scans.
    pub on_limit: fn(&Limit),
}

struct Hooks {
    planner: Planner,
    previous_table: pg_sys::set_rel_pathlist_hook_type,
    previous_upper: pg_sys::create_upper_paths_hook_type,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

pub fn install<P: Provider>(planner: Planner) {
    // SAFETY: a backend has one thread, and the methods are static.
    HOOKS.get_or_init(|| unsafe {
        pg_sys::RegisterCustomScanMethods(Methods::<P>::PLAN);
        let hooks = Hooks {
            planner,
            previous_table: pg_sys::set_rel_pathlist_hook,
            previous_upper: pg_sys::create_upper_paths_hook,
        };
        pg_sys::set_rel_pathlist_hook = Some(table_hook);
        pg_sys::create_upper_paths_hook = Some(upper_hook);
        hooks
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn table_hook(
    root: *mut pg_sys::PlannerInfo,
    rel: *mut pg_sys::RelOptInfo,
    position: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the arguments are the planner's, and the wrapper does not outlive this call.
    unsafe {
        if let Some(previous) = hooks.previous_table {
            pg_sys::ffi::pg_guard_ffi_boundary(|| previous(root, rel, position, entry));
        }
        let table = RelOptInfo::new(root, rel, entry);
        if !(*entry).inh
            && table.indexes().any(|index| index.may_be_ours())
            && !pg_sys::is_dummy_rel(rel)
        {
            (hooks.planner.on_table)(table);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn upper_hook(
    root: *mut pg_sys::PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut pg_sys::RelOptInfo,
    output: *mut pg_sys::RelOptInfo,
    extra: *mut std::ffi::c_void,
) {
    let Some(hooks) = HOOKS.get() else { return };
    // SAFETY: the arguments are the planner's, and the wrapper does not outlive this call.
    unsafe {
        if let Some(previous) = hooks.previous_upper {
            pg_sys::ffi::pg_guard_ffi_boundary(|| previous(root, stage, input, output, extra));
        }
        if stage == pg_sys::UpperRelationKind::UPPERREL_FINAL
            && let Some(limit) = Limit::over_our_scans(root, output)
        {
            (hooks.planner.on_limit)(&limit);
        }
    }
}
