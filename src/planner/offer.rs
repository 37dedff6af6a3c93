//! Puts together the plan in which one index serves one goal.

use bound::{Binary, Input, Node, Unary};
use topk::{Formula, Key, MAX_KEYS};

use super::cost::{Costing, Price};
use super::formula::Translator;
use super::goal::{Goal, GoalKind};
use super::hazards;
use super::indexes::{Layout, bare_vector};
use super::narrow::{Narrower, Use};
use super::refusal::{OTHER_TABLE, Refusal, require};
use crate::pg::catalog::Symbol;
use crate::pg::executor::SortColumn;
use crate::pg::plan_data::PlanData;
use crate::pg::planner::{Clause, IndexOptInfo, NewPath, Path, RelOptInfo};
use crate::pg::vector::Distance;
use crate::pg::{settings, types};
use crate::plan::{
    Children, DistanceSpec, HardLimit, IndexKind, IndexSpec, Narrowing, OnColumns, Spec,
    VectorIndex,
};

pub struct Offer<'p> {
    data: PlanData<'p>,
    children: Vec<Path<'p>>,
    sorted_keys: usize,
    per_outer_row: bool,
    price: Price,
}

impl<'p> Offer<'p> {
    pub fn path(&self) -> NewPath<'_, 'p> {
        let Self {
            sorted_keys,
            per_outer_row,
            price: Price { rows, startup_cost, total_cost },
            ..
        } = *self;
        NewPath {
            data: &self.data,
            children: &self.children,
            sorted_keys,
            per_outer_row,
            rows,
            startup_cost,
            total_cost,
        }
    }

    pub fn new(
        table: RelOptInfo<'p>,
        index: IndexOptInfo<'p>,
        layout: &Layout<'p>,
        goal: &Goal<'p>,
    ) -> Result<Self, Refusal<'p>> {
        check_table(table, index, layout, goal)?;
        let (is_sorted, per_outer_row) = (
            matches!(goal.kind, GoalKind::Sorted),
            matches!(goal.kind, GoalKind::BestForEachOuterRow),
        );
        let defers_errors = is_sorted && table.is_joined();
        let mut translator = Translator::new(table, index, layout);
        let mut keys = bounded_keys(&mut translator, goal)?;
        let clauses = table.clauses();
        require(
            layout.kind == IndexKind::Sketch || !clauses.iter().any(|clause| clause.is_policy),
            "row security applies, and a decay index learns its centres from hidden rows too",
            "Create a sketch B-tree instead, with the columns that the policies read: (tenant_id, note_type, ts, decay_sketch(embedding)).",
        )?;
        let policies = clauses
            .iter()
            .filter(|clause| clause.is_policy)
            .map(|clause| policy(&mut translator, *clause))
            .collect::<Result<Vec<_>, _>>()?;

        // A clause narrows the range of the index, or is bounded like a sort key, or is left to the fetch.
        let mut narrower =
            Narrower { index, layout, data: &mut translator.data, found: Narrowing::default() };
        let uses: Vec<_> = clauses.iter().map(|&clause| narrower.add(clause)).collect();
        let mut narrowing = narrower.found;
        let (mut filter, mut in_range, mut left) = (None, Vec::new(), Vec::new());
        for (&clause, usage) in clauses.iter().zip(uses) {
            in_range.extend(usage.is_some().then_some(clause));
            if clause.is_policy || usage == Some(Use::Key) && layout.kind == IndexKind::Sketch {
                continue;
            }
            match translator.filter(clause.expr) {
                Some(test) => {
                    filter =
                        Some(filter.map_or(test, |earlier| {
                            translator.tree.binary(Binary::And, earlier, test)
                        }))
                }
                None if usage.is_none() => left.push(clause),
                None => {}
            }
        }
        translator.tree.prune(
            &mut keys.iter_mut().map(|key| &mut key.node).chain(&mut filter).collect::<Vec<_>>(),
        );
        let reads_distance = translator.tree.nodes().contains(&Node::Input(Input::Closeness));
        let Translator { tree, mut data, lookups, columns, distance, matched, now, .. } =
            translator;
        let distance = distance.filter(|_| reads_distance).ok_or(Refusal::Because(
            "the distance comes after three other sort keys, or in a part of the query that cannot be bounded",
            "Put the key with the distance among the first three, and compare the distance with a number.",
        ))?;
        hazards::check(table, goal, &distance, &tree)?;

        let can_sort_by = |key: &&crate::pg::planner::SortKey| {
            key.expr.is_repeatable()
                && !hazards::has_guarded_input(table, key.expr)
                && (!defers_errors || key.expr.is_pure_for_each_row())
        };
        let sort_keys: Vec<_> = goal
            .keys
            .iter()
            .take(if is_sorted { usize::MAX } else { keys.len() })
            .take_while(can_sort_by)
            .collect();
        if let Some(key) = goal.keys.get(sort_keys.len()).filter(|_| sort_keys.len() < keys.len()) {
            return Err(Refusal::Unbounded(key.expr));
        }
        let sort_keys: Vec<_> = sort_keys
            .iter()
            .map(|key| SortColumn {
                expr: data.keep(key.expr),
                operator: key.operator.into(),
                collation: key.collation.into(),
                nulls_first: key.nulls_first,
            })
            .collect();

        let ordinary = table.cheapest_path();
        let bitmap = (!left.is_empty())
            .then(|| table.as_bitmap_scan(table.index_path(&clauses, &[], index.oid())?))
            .flatten();
        let matches = (!matched.is_empty())
            .then(|| table.index_path(&clauses, &matched, Default::default()))
            .flatten();
        require(
            matches.is_some() || matched.is_empty(),
            "no indexes serve all the conditions of the ranking together",
            "Use one such condition.",
        )?;
        let mut paths = Vec::new();
        let mut add = |path: Option<Path<'p>>| path.map(|path| (paths.len(), paths.push(path)).0);
        let children = Children {
            ordinary: add(Some(ordinary).filter(|path| !path.is_table_scan())),
            bitmap: add(bitmap),
            matches: add(matches),
            indexes: paths.iter().flat_map(|path| path.indexes()).map(u32::from).collect(),
        };

        left.extend(if per_outer_row { table.join_clauses() } else { Vec::new() });
        let costing = Costing {
            table,
            index,
            layout,
            goal,
            ordinary,
            bitmap,
            matches,
            in_range: &in_range,
            left: &left,
            is_bounded_by_filter: clauses
                .iter()
                .any(|clause| super::goal::has_distance(clause.expr))
                && filter.is_some(),
        };
        let (estimates, price) = costing.estimate();
        narrowing.now = now.map(|(now, time_type)| (data.keep(now), time_type));
        let spec = Spec {
            index: IndexSpec {
                oid: index.oid().into(),
                kind: layout.kind,
                column_count: layout.columns.len(),
                time: layout.time,
                equal_means_identical: (0..layout.leading().len())
                    .map(|column| index.equal_means_identical(column))
                    .collect(),
            },
            columns: (0..layout.columns.len())
                .filter(|at| columns >> at & 1 == 1)
                .map(|at| (at, data.keep(layout.columns[at].unlabeled())))
                .collect(),
            matched: matched.iter().map(|&condition| data.keep(condition)).collect(),
            group_keys: if let GoalKind::BestGroups(keys) = &goal.kind {
                keys.iter().map(|&key| data.keep(key)).collect()
            } else {
                Vec::new()
            },
            // Under row security, its search would follow the vectors of hidden rows.
            vector_index: table
                .indexes()
                .filter(|_| is_sorted && policies.is_empty() && matches.is_none())
                .filter_map(|index| vector_index(index, &distance))
                .max_by_key(|index| index.is_hnsw),
            distance: DistanceSpec {
                function: distance.function,
                expr: data.keep(distance.expr),
                query: data.keep(distance.query),
                vector_type: distance.vector_type,
            },
            formula: Formula { tree, keys, filter },
            sort_keys,
            lookups,
            policies,
            narrowing,
            children,
            per_outer_row,
            defers_errors,
            estimates,
        };
        data.attach(&spec);
        if let Some((count, offset)) =
            table.limit().filter(|_| per_outer_row || !spec.group_keys.is_empty())
        {
            let limit = HardLimit {
                count: data.keep(count),
                offset: offset.map(|offset| data.keep(offset)),
                ties: true,
                scans: 1,
                shared: None,
            };
            data.attach(&limit);
        }
        Ok(Self {
            data,
            children: paths,
            sorted_keys: if is_sorted { spec.sort_keys.len() } else { 0 },
            per_outer_row,
            price,
        })
    }
}

fn check_table<'p>(
    table: RelOptInfo<'p>,
    index: IndexOptInfo,
    layout: &Layout,
    goal: &Goal<'p>,
) -> Result<(), Refusal<'p>> {
    if let GoalKind::Aggregated(key) = goal.kind {
        return Err(if table.is_joined_by(key) {
            OTHER_TABLE
        } else {
            Refusal::Because(
                "the groups are not ranked by max(...) DESC or min(...) alone",
                "Group one table, with a LIMIT, no other aggregate and no HAVING. Join and count in a query around that one.",
            )
        });
    }
    require(
        table.is_plain_heap(),
        "the table is sampled, or is not a plain heap table",
        "Leave out TABLESAMPLE.",
    )?;
    require(
        !table.is_planned_by_another_extension(),
        "another extension plans this table, and may keep rows outside its heap",
        "Use a table, or a chunk, that is not compressed.",
    )?;
    require(settings::index_scans_allowed(), "enable_indexscan is off", "RESET enable_indexscan.")?;
    require(
        layout.kind == IndexKind::Decay
            || layout.time.is_some_and(|time| index.has_built_in_order(time.0)),
        "the column before the sketch is not a time",
        "Create the index on (note_type, ts, decay_sketch(embedding)).",
    )?;
    require(
        index.covers_query(),
        "it is partial, and the query may want other rows",
        "Repeat the index's WHERE clause in the query.",
    )
}

/// The leading sort keys as nodes of the tree: all up to the one with the distance, and any after it that can be.
fn bounded_keys<'p>(
    translator: &mut Translator<'_, 'p>,
    goal: &Goal<'p>,
) -> Result<Vec<Key>, Refusal<'p>> {
    let mut keys = Vec::new();
    for key in goal.keys.iter().take(MAX_KEYS) {
        let is_optional = !keys.is_empty()
            && (translator.distance.is_some()
                || !goal.keys.iter().any(|key| super::goal::has_distance(key.expr)));
        let node = match translator.sort_key(key.expr, !is_optional) {
            Ok(node) if key.descending.is_some() => node,
            _ if is_optional => break,
            Ok(_) => {
                return Err(Refusal::Because(
                    "a sort key has an order of its own",
                    "Use ASC or DESC.",
                ));
            }
            Err(refusal) => return Err(refusal),
        };
        let sql_type = key.expr.type_oid();
        let is_numeric = sql_type == types::NUMERIC;
        keys.push(Key {
            node: if is_numeric { translator.tree.unary(Unary::Digits, node) } else { node },
            descending: key.descending == Some(true),
            nulls_first: key.nulls_first,
            is_integer: ![types::FLOAT4, types::FLOAT8, types::NUMERIC].contains(&sql_type),
            is_numeric,
        });
    }
    Ok(keys)
}

/// A policy must be decided from an index entry, before the entry's vector is looked at.
fn policy<'p>(
    translator: &mut Translator<'_, 'p>,
    clause: Clause<'p>,
) -> Result<OnColumns, Refusal<'p>> {
    require(
        !clause.expr.is_volatile(),
        "a row security policy is volatile",
        "Declare its functions STABLE.",
    )?;
    translator.on_columns(clause.expr).map_err(Refusal::PolicyColumns)
}

fn vector_index(index: IndexOptInfo, distance: &super::formula::Measured) -> Option<VectorIndex> {
    let (function, input) = index.ordering()?;
    let Symbol::Pgvector(handler) = index.handler() else { return None };
    let is_same = Distance::of_function(function)?.metric() == distance.function.metric()
        && input == distance.query.type_oid()
        && bare_vector(*index.columns().first()?) == distance.vector;
    (is_same && index.covers_query())
        .then(|| VectorIndex { oid: index.oid().into(), is_hnsw: handler == "hnswhandler" })
}
