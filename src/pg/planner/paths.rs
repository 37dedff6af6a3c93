//! The table's ordinary paths, and the adding of ours.

use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::PgBox;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::table::{Clause, RelOptInfo};
use crate::pg::executor::{Methods, Provider};
use crate::pg::expr::Expr;
use crate::pg::list;
use crate::pg::plan_data::PlanData;

/// What PostgreSQL 16 and 17 add to the cost of a path that a setting disables.
const DISABLE_COST: f64 = 1e10;

/// One of PostgreSQL's own ways to read the table.
#[derive(Clone, Copy)]
pub struct Path<'p>(*mut pg_sys::Path, PhantomData<&'p pg_sys::Path>);

impl<'p> Path<'p> {
    /// The start-up cost and the total one, as if the path were enabled.
    pub fn costs(self) -> (f64, f64) {
        // SAFETY: the path is live.
        unsafe { ((*self.0).startup_cost % DISABLE_COST, (*self.0).total_cost % DISABLE_COST) }
    }

    fn kind(self) -> NodeTag {
        // SAFETY: the path is live.
        unsafe { (*self.0).pathtype }
    }

    pub fn is_table_scan(self) -> bool {
        self.kind() == NodeTag::T_SeqScan
    }

    /// The index scans that pick the path's rows.
    fn index_scans(self) -> Vec<&'p pg_sys::IndexPath> {
        let (mut found, mut rest) = (Vec::new(), vec![self.0]);
        // SAFETY: each struct fits its tag, and holds paths.
        unsafe {
            while let Some(path) = rest.pop() {
                match (*path).type_ {
                    NodeTag::T_IndexPath => found.push(&*path.cast()),
                    NodeTag::T_BitmapHeapPath => {
                        rest.push((*path.cast::<pg_sys::BitmapHeapPath>()).bitmapqual)
                    }
                    NodeTag::T_BitmapAndPath => rest
                        .extend(list::items((*path.cast::<pg_sys::BitmapAndPath>()).bitmapquals)),
                    NodeTag::T_BitmapOrPath => {
                        rest.extend(list::items((*path.cast::<pg_sys::BitmapOrPath>()).bitmapquals))
                    }
                    _ => {}
                }
            }
        }
        found
    }

    pub fn indexes(self) -> Vec<Oid> {
        // SAFETY: an index path has an index.
        self.index_scans().iter().map(|scan| unsafe { (*scan.indexinfo).indexoid }).collect()
    }

    /// Whether an index of the path returns rows by their distance to a value.
    pub fn is_nearest_neighbour_scan(self) -> bool {
        self.index_scans().iter().any(|scan| !scan.indexorderbys.is_null())
    }

    /// The share of the table's rows that the path reads.
    pub fn selectivity(self) -> f64 {
        let (mut cost, mut selectivity) = (0.0, 1.0);
        // SAFETY: each struct fits its tag.
        unsafe {
            match (*self.0).type_ {
                NodeTag::T_IndexPath => {
                    selectivity = (*self.0.cast::<pg_sys::IndexPath>()).indexselectivity
                }
                NodeTag::T_BitmapHeapPath => pg_sys::cost_bitmap_tree_node(
                    (*self.0.cast::<pg_sys::BitmapHeapPath>()).bitmapqual,
                    &mut cost,
                    &mut selectivity,
                ),
                NodeTag::T_TidPath | NodeTag::T_TidRangePath => {
                    selectivity = (*self.0).rows / (*(*self.0).parent).tuples.max(1.0)
                }
                _ => {}
            }
        }
        selectivity
    }

    /// A copy that returns only each row's address. The planner frees a path that another beats.
    fn as_child(self) -> *mut pg_sys::Path {
        // SAFETY: each struct fits its tag. A path with no outputs could skip the table, so it gets one.
        unsafe {
            let size = match (*self.0).type_ {
                NodeTag::T_IndexPath => size_of::<pg_sys::IndexPath>(),
                NodeTag::T_BitmapHeapPath => size_of::<pg_sys::BitmapHeapPath>(),
                NodeTag::T_TidPath => size_of::<pg_sys::TidPath>(),
                NodeTag::T_TidRangePath => size_of::<pg_sys::TidRangePath>(),
                _ => size_of::<pg_sys::Path>(),
            };
            let copy = pg_sys::palloc(size).cast::<pg_sys::Path>();
            std::ptr::copy_nonoverlapping(self.0.cast::<u8>(), copy.cast(), size);
            let address = pg_sys::makeVar(
                (*(*copy).parent).relid as i32,
                pg_sys::SelfItemPointerAttributeNumber as i16,
                pg_sys::TIDOID,
                -1,
                pg_sys::InvalidOid,
                0,
            );
            (*copy).pathtarget = pg_sys::create_empty_pathtarget();
            pg_sys::add_column_to_pathtarget((*copy).pathtarget, address.cast(), 0);
            copy
        }
    }
}

/// A scan of ours.
pub struct NewPath<'a, 'p> {
    pub data: &'a PlanData<'p>,
    /// Plans that the scan may run, and reads the current row of.
    pub children: &'a [Path<'p>],
    /// How many of the query's sort keys it returns rows in the order of.
    pub sorted_keys: usize,
    /// Whether it runs once for each row of all the query's other tables.
    pub per_outer_row: bool,
    pub rows: f64,
    pub startup_cost: f64,
    pub total_cost: f64,
}

impl<'p> RelOptInfo<'p> {
    /// The paths so far that need nothing from other tables.
    pub fn paths(self) -> impl Iterator<Item = Path<'p>> {
        // SAFETY: the list holds paths, and is copied before any is added.
        let paths: Vec<_> = unsafe {
            list::items::<pg_sys::Path>(self.rel().pathlist)
                .filter(|&path| (*path).param_info.is_null())
                .collect()
        };
        paths.into_iter().map(|path| Path(path, PhantomData))
    }

    /// Whether another extension has a path for the table, as one that keeps rows outside its heap must.
    pub fn is_planned_by_another_extension(self) -> bool {
        use NodeTag::*;
        let own = [
            T_SeqScan,
            T_SampleScan,
            T_IndexScan,
            T_IndexOnlyScan,
            T_BitmapHeapScan,
            T_TidScan,
            T_TidRangeScan,
        ];
        let paths = [self.rel().pathlist, self.rel().partial_pathlist];
        // SAFETY: the lists hold paths.
        paths.into_iter().any(|paths| unsafe {
            list::items::<pg_sys::Path>(paths).any(|path| !own.contains(&(*path).pathtype))
        })
    }

    /// The cheapest path that reads every wanted row from the heap.
    pub fn cheapest_path(self) -> Path<'p> {
        cheapest(self.paths()).unwrap_or_else(|| {
            // SAFETY: the relation is a plain table.
            Path(
                unsafe { pg_sys::create_seqscan_path(self.root, self.rel, null_mut(), 0) },
                PhantomData,
            )
        })
    }

    /// The cheapest path on which indexes other than `except` pick the rows that pass `clauses`,
    /// and for which any of `alternatives` holds if there are some.
    pub fn index_path(
        self,
        clauses: &[Clause<'p>],
        alternatives: &[Expr<'p>],
        except: Oid,
    ) -> Option<Path<'p>> {
        // SAFETY: the planner gets a copy of the relation and of its indexes with other restrictions
        // and no paths, which is all that it changes.
        unsafe {
            let rel = PgBox::<pg_sys::RelOptInfo>::alloc().into_pg();
            let copy_index = |index: &pg_sys::IndexOptInfo| {
                let copy = PgBox::<pg_sys::IndexOptInfo>::alloc().into_pg();
                *copy = pg_sys::IndexOptInfo { rel, predOK: false, ..*index };
                copy
            };
            let indexes = list::collect(
                self.indexes()
                    .filter(|index| index.oid() != except && !index.0.amcanorderbyop)
                    .map(|index| copy_index(index.0)),
            );
            if indexes.is_null() {
                return None;
            }
            let mut restrictions: Vec<_> = clauses.iter().map(|clause| clause.raw).collect();
            if !alternatives.is_empty() {
                let any = pg_sys::canonicalize_qual(
                    pg_sys::make_orclause(list::collect(
                        alternatives.iter().map(|expr| expr.raw()),
                    )),
                    false,
                );
                let restrict = |clause| {
                    pg_sys::make_restrictinfo(
                        self.root,
                        clause,
                        true,
                        false,
                        false,
                        false,
                        self.root().qual_security_level,
                        null_mut(),
                        null_mut(),
                        null_mut(),
                    )
                };
                restrictions.extend(list::items(pg_sys::make_ands_implicit(any)).map(restrict));
            }
            *rel = pg_sys::RelOptInfo {
                indexlist: indexes,
                baserestrictinfo: list::collect(restrictions),
                pathlist: null_mut(),
                partial_pathlist: null_mut(),
                joininfo: null_mut(),
                has_eclass_joins: false,
                consider_parallel: false,
                consider_startup: false,
                ..*self.rel
            };
            pg_sys::check_index_predicates(self.root, rel);
            let selectivity = pg_sys::clauselist_selectivity(
                self.root,
                (*rel).baserestrictinfo,
                0,
                pg_sys::JoinType::JOIN_INNER,
                null_mut(),
            );
            (*rel).rows = pg_sys::clamp_row_est((*rel).tuples * selectivity);
            pg_sys::cost_qual_eval(
                &raw mut (*rel).baserestrictcost,
                (*rel).baserestrictinfo,
                self.root,
            );
            pg_sys::create_index_paths(self.root, rel);
            let picks_rows = |path: &Path| {
                path.index_scans().iter().all(|scan| {
                    !scan.indexclauses.is_null() || !(*scan.indexinfo).indpred.is_null()
                })
            };
            cheapest(
                list::items((*rel).pathlist).map(|path| Path(path, PhantomData)).filter(picks_rows),
            )
        }
    }

    /// An index path as a bitmap scan.
    pub fn as_bitmap_scan(self, path: Path<'p>) -> Option<Path<'p>> {
        // SAFETY: each struct fits its tag.
        unsafe {
            match path.kind() {
                NodeTag::T_BitmapHeapScan => Some(path),
                NodeTag::T_IndexScan if (*path.index_scans()[0].indexinfo).amhasgetbitmap => {
                    Some(Path(
                        pg_sys::create_bitmap_heap_path(
                            self.root,
                            (*path.0).parent,
                            path.0,
                            null_mut(),
                            1.0,
                            0,
                        )
                        .cast(),
                        PhantomData,
                    ))
                }
                _ => None,
            }
        }
    }

    /// The clauses that join this table to the others.
    pub fn join_clauses(self) -> Vec<Clause<'p>> {
        // SAFETY: the result is NULL, or holds a list of restrictions.
        unsafe {
            let clauses =
                self.parameters().as_ref().map_or(null_mut(), |parameters| parameters.ppi_clauses);
            let clause = |raw: *mut pg_sys::RestrictInfo| {
                Some(Clause {
                    expr: Expr::new((*raw).clause.cast())?,
                    is_policy: false,
                    may_run_first: false,
                    raw,
                })
            };
            list::items(clauses).filter_map(clause).collect()
        }
    }

    /// Whether a scan for one row of all other tables can test every clause that joins this one.
    pub fn takes_all_join_clauses(self) -> bool {
        let taken = self.join_clauses();
        // SAFETY: the list holds restrictions.
        unsafe {
            list::items::<pg_sys::RestrictInfo>(self.rel().joininfo)
                .all(|clause| taken.iter().any(|taken| taken.raw == clause))
        }
    }

    fn parameters(self) -> *mut pg_sys::ParamPathInfo {
        // SAFETY: the other tables do not include this one.
        unsafe {
            pg_sys::get_baserel_parampathinfo(
                self.root,
                self.rel,
                pg_sys::bms_difference(self.root().all_baserels, self.top().relids),
            )
        }
    }

    /// Offers the scans. They come together, because adding one may free paths that another runs.
    pub fn add_paths<P: Provider>(self, paths: &[NewPath<'_, 'p>]) {
        // SAFETY: the node is zeroed, then filled as `create_seqscan_path` would fill it.
        let make = |new: &NewPath| unsafe {
            let mut custom = PgBox::<pg_sys::CustomPath>::alloc_node(NodeTag::T_CustomPath);
            custom.path.pathtype = NodeTag::T_CustomScan;
            custom.path.parent = self.rel;
            custom.path.pathtarget = self.rel().reltarget;
            custom.path.param_info = if new.per_outer_row { self.parameters() } else { null_mut() };
            custom.path.parallel_safe = self.rel().consider_parallel
                && pg_sys::is_parallel_safe(self.root, new.data.lists()[1].cast());
            (custom.path.rows, custom.path.startup_cost, custom.path.total_cost) =
                (new.rows, new.startup_cost, new.total_cost);
            custom.path.pathkeys =
                pg_sys::list_copy_head(self.root().query_pathkeys, new.sorted_keys as i32);
            custom.flags = pg_sys::CUSTOMPATH_SUPPORT_PROJECTION;
            custom.custom_paths = list::collect(new.children.iter().map(|child| child.as_child()));
            custom.methods = Methods::<P>::PATH;
            new.data.store_in(&mut custom);
            custom.into_pg()
        };
        for path in paths.iter().map(make).collect::<Vec<_>>() {
            // SAFETY: the path is one of this relation's.
            unsafe { pg_sys::add_path(self.rel, path.cast()) }
        }
    }
}

fn cheapest<'p>(paths: impl Iterator<Item = Path<'p>>) -> Option<Path<'p>> {
    let reads_heap =
        |path: &Path| path.kind() != NodeTag::T_IndexOnlyScan && !path.is_nearest_neighbour_scan();
    paths.filter(reads_heap).min_by(|a, b| a.costs().1.total_cmp(&b.costs().1))
}
