//! Offers DecayScan to the planner, or tells EXPLAIN why it cannot.

mod cost;
mod narrow;
mod recognize;

use cost::Costing;
use narrow::Narrower;
use recognize::Measure;

use super::exec::Scan;
use super::spec::{HardLimit, Narrowing, NoteType, Spec, VectorIndex};
use crate::arguments::{NOTE_TYPE, NOW, SIM, Source, TS};
use crate::pg::expr::{Application, Expr};
use crate::pg::paths::{Limit, PlanData};
use crate::pg::planner::{Index, Relation, SortKey};
use crate::pg::vector::Distance;
use crate::pg::{catalog, error, settings};
use crate::scorer::TypeColumn;

/// Why an index cannot serve a query, and what to do about it.
type Refusal = (&'static str, &'static str);

pub fn offer_paths(table: Relation) {
    if !table.is_ordered_by_a_call() && !table.is_worth_a_notice() {
        return;
    }
    let sketched = |index: Index| {
        let columns = Some(index).filter(|index| index.is_btree_on_expressions())?.columns();
        columns
            .iter()
            .any(|&column| recognize::sketched_vector(column).is_some())
            .then_some((index, columns))
    };
    let indexes: Vec<_> = table.indexes().filter_map(sketched).collect();
    if indexes.is_empty() {
        return;
    }
    let keys = table.sort_keys();
    let ranking = Ranking::of(table, &keys);
    let offer = |(index, columns): &(Index, Vec<Expr>)| {
        ranking.as_ref().map_err(|refusal| *refusal)?.offer(table, *index, columns)
    };
    let outcomes: Vec<Result<(), Refusal>> = indexes.iter().map(offer).collect();

    let mentions_score =
        |key: &SortKey| key.expr.any(&|expr| recognize::score_call(expr).is_some());
    if outcomes.iter().all(Result::is_err)
        && table.is_worth_a_notice()
        && keys.iter().any(mentions_score)
    {
        for ((index, _), (reason, hint)) in
            indexes.iter().zip(outcomes.into_iter().filter_map(Result::err))
        {
            error::notice(
                &format!(
                    "DecayScan cannot use index \"{}\": {reason}",
                    catalog::relation_name(index.oid())
                ),
                hint,
            );
        }
    }
}

/// Tells the scans under a LIMIT that it is all that will be read.
pub fn bind_limit(limit: &Limit) {
    let Some(count) =
        limit.count.filter(|count| count.is_fixed() && limit.offset.is_none_or(Expr::is_fixed))
    else {
        return;
    };
    let shared = (limit.is_flat && limit.table_count() > 1).then(|| limit.new_parameter());
    limit.amend_scans(|data| {
        let (count, offset) = (data.keep(count), limit.offset.map(|offset| data.keep(offset)));
        data.attach(&HardLimit {
            count,
            offset,
            ties: limit.ties,
            scans: limit.table_count(),
            shared,
        });
    });
}

/// A leading sort key that sketches can bound.
struct Ranking {
    score: Expr,
    call: Application,
    source: Source,
    measure: Measure,
}

impl Ranking {
    fn of(table: Relation, keys: &[SortKey]) -> Result<Self, Refusal> {
        let mut leading = keys.iter().filter(|key| key.position == 0);
        let (key, (call, source)) =
            leading.find_map(|key| Some((key, recognize::score_call(key.expr)?))).ok_or((
                "the score is not the leading sort key, on its own",
                "Write ORDER BY decay_score(...) DESC, with any other keys after it.",
            ))?;
        require(
            key.descending,
            ("the order is ascending", "Add DESC: the best rows have the highest scores."),
        )?;
        require(
            !key.joined,
            (
                "the score reads another table",
                "Pass the query vector as a parameter or a scalar subquery, or rank inside a LATERAL subquery.",
            ),
        )?;
        require(
            key.expr.is_repeatable() && call.args[NOW..].iter().all(|arg| arg.is_fixed()),
            (
                "an argument is volatile, or now, alpha or the policy differs from row to row",
                "Use now() or a scalar subquery such as (SELECT clock_timestamp()), and one profile for each query.",
            ),
        )?;
        let measure = Measure::of(call.args[SIM]).ok_or((
            "sim is not a similarity between an embedding and one query vector",
            "Use 1 - (embedding <=> q), -(embedding <#> q) or decay_similarity(embedding <-> q, 'l2_distance').",
        ))?;
        require(
            table.is_plain_heap(),
            ("the table is sampled, or is not a plain heap table", "Leave out TABLESAMPLE."),
        )?;
        require(
            settings::prices().index_scans_allowed,
            ("enable_indexscan is off", "RESET enable_indexscan."),
        )?;
        Ok(Self { score: key.expr, call, source, measure })
    }

    fn offer(&self, table: Relation, index: Index, columns: &[Expr]) -> Result<(), Refusal> {
        let (args, measure) = (&self.call.args, &self.measure);
        let sketch = columns
            .iter()
            .position(|&column| recognize::sketched_vector(column) == Some(measure.vector));
        let sketch = sketch.ok_or((
            "it sketches another vector than the query compares",
            "Give decay_sketch the very expression that the query uses.",
        ))?;
        let time = sketch
            .checked_sub(1)
            .filter(|&column| index.has_built_in_order(column))
            .and_then(|column| {
                Some((
                    column,
                    recognize::time_type(columns[column])?,
                    recognize::time_zone(args[TS], columns[column])?,
                ))
            });
        let (time_column, time_type, zone) = time.ok_or((
            "the column before the sketch is not the ts that the query scores",
            "Create the index on (note_type, ts, decay_sketch(embedding)), with the query's expression for ts.",
        ))?;
        require(
            index.covers_query(),
            (
                "it is partial, and the query may want other rows",
                "Repeat the index's WHERE clause in the query.",
            ),
        )?;

        let (leading, data) = (&columns[..time_column], &mut PlanData::default());
        let narrower = Narrower {
            index,
            leading,
            time: columns[time_column],
            score: self.score,
            measure,
            data,
            found: Narrowing::default(),
        };
        let (narrowing, range_clauses) = narrower.narrow(table.clauses());
        let costing = Costing {
            prices: settings::prices(),
            estimates: table.estimates(),
            index,
            selectivity: table.selectivity(&range_clauses),
            score_cost: table.cost_per_row(self.score),
            dimensions: measure.vector.type_modifier(),
        };

        let note_type = args[NOTE_TYPE].enum_under_cast().unwrap_or(args[NOTE_TYPE]);
        let spec = Spec {
            index: index.oid().into(),
            schema: catalog::function_schema(self.call.function).into(),
            score: data.keep(self.score),
            sim: data.keep(args[SIM]),
            query: data.keep(measure.query),
            vector_type: measure.vector_type,
            formula: measure.formula(data),
            now: data.keep(args[NOW]),
            alpha: self.source.alpha_position().map(|position| data.keep(args[position])),
            policy: data.keep(args[self.source.position()]),
            source: self.source,
            note_type: match leading
                .iter()
                .position(|column| column.unlabeled() == note_type.unlabeled())
            {
                Some(position) => NoteType::Column {
                    position,
                    uniform: index.equal_means_identical(position)
                        || catalog::is_enum(note_type.type_oid()),
                },
                None if note_type.is_fixed() => NoteType::Fixed(data.keep(note_type)),
                None => NoteType::Unknown,
            },
            type_column: TypeColumn::of(note_type.type_oid()),
            time_column,
            time_type,
            zone,
            narrowing,
            vector_index: table
                .indexes()
                .filter_map(|index| self.vector_index(index))
                .max_by_key(|index| index.is_hnsw),
            rows_per_page: costing.estimates.table_rows / costing.estimates.table_pages,
            range_share: costing.selectivity * index.pages_and_rows().1
                / costing.estimates.table_rows,
            expected_rows: costing.estimates.limit.map(|limit| limit as usize),
        };
        data.attach(&spec);
        let (startup, total) = costing.costs();
        table.add_sorted_path::<Scan>(data, startup, total);
        Ok(())
    }

    fn vector_index(&self, index: Index) -> Option<VectorIndex> {
        let (function, input) = index.ordering()?;
        let is_hnsw = ["ivfflat", "hnsw"].iter().position(|method| *method == index.method())? == 1;
        let same = Distance::named(&catalog::symbol(function))?.metric()
            == self.measure.distance.metric()
            && input == self.measure.query.type_oid()
            && recognize::bare_vector(*index.columns().first()?) == self.measure.vector;
        (same && index.covers_query()).then(|| VectorIndex {
            oid: index.oid().into(),
            function: function.into(),
            is_hnsw,
        })
    }
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}
