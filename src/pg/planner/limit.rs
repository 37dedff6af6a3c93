//! A LIMIT whose rows all come straight from sorted scans of one table or its partitions.

use pgrx::pg_sys::{self, NodeTag};

use crate::pg::executor::NAME;
use crate::pg::expr::Expr;
use crate::pg::list;
use crate::pg::plan_data::PlanData;

pub struct Limit<'p> {
    pub count: Expr<'p>,
    pub offset: Option<Expr<'p>>,
    pub with_ties: bool,
    /// How many keys the query sorts by.
    pub sort_keys: usize,
    /// Whether the scans are the children of one append. Only then does each hear at once when it
    /// must start again. Through a node in between it would hear only when next asked for a row,
    /// and under a sort it might not be asked at all.
    pub scans_are_siblings: bool,
    root: *mut pg_sys::PlannerInfo,
    scans: Vec<*mut pg_sys::CustomPath>,
}

impl<'p> Limit<'p> {
    /// # Safety
    /// `last` must be the final relation of `root`, and both must live for `'p`.
    pub(super) unsafe fn over_our_scans(
        root: *mut pg_sys::PlannerInfo,
        last: *mut pg_sys::RelOptInfo,
    ) -> Option<Self> {
        // SAFETY: promised by the caller. Each struct fits its tag.
        unsafe {
            let query = &*(*root).parse;
            let (count, sort_keys) =
                (Expr::new(query.limitCount)?, (*root).sort_pathkeys.as_ref()?.length as usize);
            let mut limit = Self {
                count,
                offset: Expr::new(query.limitOffset),
                with_ties: query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES,
                sort_keys,
                // A clause that reads no column puts a Result node above each scan.
                scans_are_siblings: !(*root).hasPseudoConstantQuals,
                root,
                scans: Vec::new(),
            };
            for path in list::items::<pg_sys::Path>((*last).pathlist)
                .filter(|&path| (*path).type_ == NodeTag::T_LimitPath)
            {
                limit.find_scans((*path.cast::<pg_sys::LimitPath>()).subpath, None);
            }
            limit.scans.sort_unstable();
            limit.scans.dedup();
            (!limit.scans.is_empty()).then_some(limit)
        }
    }

    /// Gathers our sorted scans under nodes that pass on every row.
    ///
    /// # Safety
    /// `path` must be a path, and `append` the nearest append above it.
    unsafe fn find_scans(&mut self, path: *mut pg_sys::Path, append: Option<*mut pg_sys::Path>) {
        // SAFETY: each struct fits its tag.
        unsafe {
            let is_append =
                matches!((*path).type_, NodeTag::T_AppendPath | NodeTag::T_MergeAppendPath);
            let (before, mut is_direct) = (self.scans.len(), true);
            match (*path).type_ {
                NodeTag::T_ProjectionPath => {
                    let projection = &*path.cast::<pg_sys::ProjectionPath>();
                    is_direct = projection.dummypp;
                    self.find_scans(projection.subpath, append);
                }
                NodeTag::T_IncrementalSortPath | NodeTag::T_SortPath => {
                    is_direct = false;
                    self.find_scans((*path.cast::<pg_sys::SortPath>()).subpath, append);
                }
                NodeTag::T_AppendPath => list::items((*path.cast::<pg_sys::AppendPath>()).subpaths)
                    .for_each(|child| self.find_scans(child, Some(path))),
                NodeTag::T_MergeAppendPath => {
                    let children = &mut (*path.cast::<pg_sys::MergeAppendPath>()).subpaths;
                    list::items(*children).for_each(|child| self.find_scans(child, Some(path)));
                    // Children start in order, and the last range of time holds the likely winners.
                    if self.scans.len() > before {
                        let mut sorted: Vec<*mut pg_sys::Path> = list::items(*children).collect();
                        sorted.sort_by_key(|&child| std::cmp::Reverse((*(*child).parent).relid));
                        *children = list::collect(sorted);
                    }
                }
                NodeTag::T_CustomPath if !(*path).pathkeys.is_null() => {
                    let custom = path.cast::<pg_sys::CustomPath>();
                    self.scans.extend(
                        (std::ffi::CStr::from_ptr((*(*custom).methods).CustomName) == NAME)
                            .then_some(custom),
                    );
                    // An append sorts a child that lacks some of its keys, and no path shows that.
                    is_direct = append.is_none_or(|append| {
                        pg_sys::pathkeys_contained_in((*append).pathkeys, (*path).pathkeys)
                    });
                }
                _ => {}
            }
            if self.scans.len() > before && append.is_some() && (is_append || !is_direct) {
                self.scans_are_siblings = false;
            }
        }
    }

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
    pub fn amend_scans(&self, mut amend: impl FnMut(&mut PlanData<'p>)) {
        for &scan in &self.scans {
            // SAFETY: `find_scans` gathered only paths of ours.
            unsafe {
                let mut data = PlanData::of_path(scan);
                amend(&mut data);
                data.store_in(&mut *scan);
            }
        }
    }

    /// Whether the count and the offset can be evaluated wherever the scans run, parallel workers included.
    pub fn is_known_to_scans(&self) -> bool {
        let is_known = |expr: Expr| {
            expr.is_fixed()
        // SAFETY: the planner is live, and both are its expressions.
                && unsafe {
                    !self.scans.iter().any(|&scan| (*scan).path.parallel_safe)
                        || pg_sys::is_parallel_safe(self.root, expr.raw())
                }
        };
        is_known(self.count) && self.offset.is_none_or(is_known)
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
