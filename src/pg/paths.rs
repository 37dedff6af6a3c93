//! The planner's hooks, and the paths that they add and amend.

use std::sync::OnceLock;

use pgrx::pg_sys::{self, NodeTag};
use pgrx::{PgBox, pg_guard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::custom_scan::{Methods, NAME, Provider};
use super::expr::Expr;
use super::list;
use super::planner::Relation;
use super::value::{decode_c, encode};

/// The position of an expression among those of a plan.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ExprId(usize);

impl ExprId {
    pub fn position(self) -> usize {
        self.0
    }
}

/// What a plan carries: JSON documents, and the expressions that they refer to. PostgreSQL
/// copies and rewrites plans, so they can hold nothing but its own nodes.
#[derive(Default)]
pub struct PlanData {
    pub(super) documents: Vec<*mut pg_sys::String>,
    pub(super) exprs: Vec<Expr>,
}

impl PlanData {
    pub fn keep(&mut self, expr: Expr) -> ExprId {
        self.exprs.push(expr);
        ExprId(self.exprs.len() - 1)
    }

    pub fn expr(&self, id: ExprId) -> Expr {
        self.exprs[id.0]
    }

    /// The same expressions, with each first of a pair replaced by the second wherever it occurs.
    pub fn replacing(&self, pairs: &[(Expr, Expr)]) -> Self {
        Self {
            documents: Vec::new(),
            exprs: self.exprs.iter().map(|expr| expr.replacing(pairs)).collect(),
        }
    }

    pub fn expr_count(&self) -> usize {
        self.exprs.len()
    }

    pub fn attach(&mut self, document: &impl Serialize) {
        let text = encode(&serde_json::to_string(document).expect("plan data is plain"));
        // SAFETY: the node keeps the C string, which is in the same memory context.
        self.documents.push(unsafe { pg_sys::makeString(text) });
    }

    /// The document that was attached at `position`, if one was.
    pub fn document<T: DeserializeOwned>(&self, position: usize) -> Option<T> {
        // SAFETY: a string node holds a C string.
        let text = unsafe { decode_c((**self.documents.get(position)?).sval) };
        Some(serde_json::from_str(&text).expect("this library wrote the plan"))
    }

    /// # Safety
    /// The lists must hold string nodes and expressions.
    pub(super) unsafe fn from_lists(
        documents: *mut pg_sys::List,
        exprs: *mut pg_sys::List,
    ) -> Self {
        // SAFETY: promised by the caller.
        unsafe { Self { documents: list::items(documents).collect(), exprs: Expr::list(exprs) } }
    }

    /// # Safety
    /// `path` must be one of ours.
    pub(super) unsafe fn of_path(path: *mut pg_sys::CustomPath) -> Self {
        // SAFETY: `private` made the list.
        unsafe {
            Self::from_lists(
                pg_sys::list_nth((*path).custom_private, 0).cast(),
                pg_sys::list_nth((*path).custom_private, 1).cast(),
            )
        }
    }

    pub(super) fn lists(&self) -> [*mut pg_sys::List; 2] {
        [
            list::collect(self.documents.iter().copied()),
            list::collect(self.exprs.iter().map(|expr| expr.raw())),
        ]
    }

    fn private(&self) -> *mut pg_sys::List {
        list::collect(self.lists())
    }
}

impl Relation {
    /// Offers a scan that returns rows in the order of the leading sort key.
    pub fn add_sorted_path<P: Provider>(self, data: &PlanData, startup_cost: f64, total_cost: f64) {
        // SAFETY: the node is zeroed, then filled as `create_seqscan_path` would fill it.
        unsafe {
            let mut custom = PgBox::<pg_sys::CustomPath>::alloc_node(NodeTag::T_CustomPath);
            custom.path.pathtype = NodeTag::T_CustomScan;
            custom.path.parent = self.rel;
            custom.path.pathtarget = (*self.rel).reltarget;
            custom.path.rows = (*self.rel).rows;
            custom.path.startup_cost = startup_cost;
            custom.path.total_cost = total_cost;
            custom.path.pathkeys = pg_sys::list_copy_head((*self.root).query_pathkeys, 1);
            custom.flags = pg_sys::CUSTOMPATH_SUPPORT_PROJECTION;
            custom.custom_private = data.private();
            custom.methods = Methods::<P>::PATH;
            pg_sys::add_path(self.rel, custom.into_pg().cast());
        }
    }
}

/// A LIMIT whose rows all come straight from sorted scans of one table or its partitions.
pub struct Limit {
    pub count: Option<Expr>,
    pub offset: Option<Expr>,
    /// Whether rows that tie with the last one matter, for later sort keys or WITH TIES.
    pub ties: bool,
    /// Whether each scan hears at once when it must start again. Through a node in between, it
    /// would hear only when next asked for a row.
    pub is_flat: bool,
    root: *mut pg_sys::PlannerInfo,
    scans: Vec<*mut pg_sys::CustomPath>,
}

impl Limit {
    /// How many tables or partitions have a scan of ours under the limit.
    pub fn table_count(&self) -> usize {
        // SAFETY: the paths live until planning ends.
        self.scans
            .iter()
            .map(|&scan| unsafe { (*scan).path.parent })
            .collect::<foldhash::HashSet<_>>()
            .len()
    }

    /// Lets `amend` change the data of each of our scans under the limit.
    pub fn amend_scans(&self, mut amend: impl FnMut(&mut PlanData)) {
        for &scan in &self.scans {
            // SAFETY: `find_scans` gathered only paths of ours.
            unsafe {
                let mut data = PlanData::of_path(scan);
                amend(&mut data);
                (*scan).custom_private = data.private();
            }
        }
    }

    /// Reserves an executor parameter, through which nodes can find each other.
    pub fn new_parameter(&self) -> usize {
        // SAFETY: this is how the planner reserves one for its own nodes.
        unsafe {
            let types = &mut (*(*self.root).glob).paramExecTypes;
            *types = pg_sys::lappend_oid(*types, pg_sys::InvalidOid);
            (**types).length as usize - 1
        }
    }
}

/// Gathers our scans under nodes that pass on every row. Returns how deeply appends are nested.
///
/// # Safety
/// `path` must be a path.
unsafe fn find_scans(path: *mut pg_sys::Path, scans: &mut Vec<*mut pg_sys::CustomPath>) -> usize {
    // SAFETY: each struct fits its tag.
    unsafe {
        let children = match (*path).type_ {
            NodeTag::T_ProjectionPath => {
                return find_scans((*path.cast::<pg_sys::ProjectionPath>()).subpath, scans);
            }
            NodeTag::T_IncrementalSortPath => {
                return find_scans((*path.cast::<pg_sys::SortPath>()).subpath, scans);
            }
            NodeTag::T_AppendPath => &mut (*path.cast::<pg_sys::AppendPath>()).subpaths,
            NodeTag::T_MergeAppendPath => &mut (*path.cast::<pg_sys::MergeAppendPath>()).subpaths,
            NodeTag::T_CustomPath => {
                let custom = path.cast::<pg_sys::CustomPath>();
                scans.extend(Some(custom).filter(|&custom| {
                    std::ffi::CStr::from_ptr((*(*custom).methods).CustomName) == NAME
                }));
                return 0;
            }
            _ => return 0,
        };
        let before = scans.len();
        let depth = list::items(*children).map(|child| find_scans(child, scans)).max().unwrap_or(0);
        // Children start in order, and the last range of time holds the likely winners.
        if scans.len() > before && (*path).type_ == NodeTag::T_MergeAppendPath {
            let mut sorted: Vec<*mut pg_sys::Path> = list::items(*children).collect();
            sorted.sort_by_key(|&child| std::cmp::Reverse((*(*child).parent).relid));
            *children = list::collect(sorted);
        }
        depth + 1
    }
}

struct Hooks {
    on_table: fn(Relation),
    on_limit: fn(&Limit),
    previous_table: pg_sys::set_rel_pathlist_hook_type,
    previous_upper: pg_sys::create_upper_paths_hook_type,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

/// Calls `on_table` for each indexed table of an ordered query, and `on_limit` for each limit
/// over our scans.
pub fn install<P: Provider>(on_table: fn(Relation), on_limit: fn(&Limit)) {
    // SAFETY: a backend has one thread, and the methods are static.
    HOOKS.get_or_init(|| unsafe {
        pg_sys::RegisterCustomScanMethods(Methods::<P>::PLAN);
        let hooks = Hooks {
            on_table,
            on_limit,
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
    // SAFETY: the arguments are the planner's.
    unsafe {
        if let Some(previous) = hooks.previous_table {
            pg_sys::ffi::pg_guard_ffi_boundary(|| previous(root, rel, position, entry));
        }
        if !(*root).query_pathkeys.is_null()
            && !(*rel).indexlist.is_null()
            && !(*entry).inh
            && !pg_sys::is_dummy_rel(rel)
        {
            (hooks.on_table)(Relation { root, rel, entry });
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
    // SAFETY: the arguments are the planner's, and each struct fits its tag.
    unsafe {
        if let Some(previous) = hooks.previous_upper {
            pg_sys::ffi::pg_guard_ffi_boundary(|| previous(root, stage, input, output, extra));
        }
        let query = &*(*root).parse;
        if stage != pg_sys::UpperRelationKind::UPPERREL_FINAL
            || query.limitCount.is_null()
            || (*root).sort_pathkeys.is_null()
        {
            return;
        }
        // A clause that reads no column puts a Result node above each scan.
        let (mut scans, mut is_flat) = (Vec::new(), !(*root).hasPseudoConstantQuals);
        for path in list::items::<pg_sys::Path>((*output).pathlist)
            .filter(|&path| (*path).type_ == NodeTag::T_LimitPath)
        {
            is_flat &= find_scans((*path.cast::<pg_sys::LimitPath>()).subpath, &mut scans) <= 1;
        }
        scans.sort_unstable();
        scans.dedup();
        if !scans.is_empty() {
            let ties = (*(*root).sort_pathkeys).length > 1
                || query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
            (hooks.on_limit)(&Limit {
                count: Expr::new(query.limitCount),
                offset: Expr::new(query.limitOffset),
                ties,
                is_flat,
                root,
                scans,
            });
        }
    }
}
