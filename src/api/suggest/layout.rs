//! Where a table keeps the time, type, vector and tenant of its notes.

use rank::error::Class;
use rank::{Error, Result};

use crate::pg::call::Call;
use crate::pg::cursor::{self, literal};
use crate::pg::value::Value;
use crate::pg::{Oid, settings};
use crate::planner::indexes::{self, Indexed};

/// The default of each argument that names a column: take it from the table's index.
const UNNAMED: &str = "";

/// Each part is SQL, and is safe to put into a statement.
pub struct Layout {
    pub oid: Oid,
    pub table: String,
    /// `relkind` in `pg_class`.
    pub kind: String,
    /// That of pg_decay.
    pub schema: String,
    pub time: String,
    pub note_type: Option<String>,
    pub vector: String,
    pub tenant: Vec<String>,
    /// That of a partial index whose expressions are used. They may fail on other rows.
    pub predicate: Option<String>,
    /// Whether supersession is tracked, and the caller may read its column.
    pub is_tracked: bool,
    /// Each column's name, `t` if it is generated, and `t` if it is NOT NULL.
    columns: Vec<[String; 3]>,
}

/// Runs `work` with only PostgreSQL's own objects in sight. Names that it prints have their schemas.
pub fn in_catalog<T>(work: impl FnOnce() -> T) -> T {
    settings::with(&[(c"search_path", "pg_catalog, pg_temp")], work)
}

impl Layout {
    /// From a call whose first arguments are `table`, `ts`, `note_type`, `embedding` and perhaps `tenant`.
    pub fn of(call: &Call, names_tenant: bool) -> Result<Self> {
        in_catalog(|| Self::resolve(call, names_tenant))
    }

    pub fn is_column(&self, sql: &str) -> bool {
        self.columns.iter().any(|[name, ..]| name == sql)
    }

    /// Whether an UPDATE can set this.
    pub fn is_writable(&self, sql: &str) -> bool {
        self.kind != "m"
            && self.columns.iter().any(|[name, generated, _]| name == sql && generated == "f")
    }

    pub fn is_not_null(&self, sql: &str) -> bool {
        self.columns.iter().any(|[name, _, not_null]| name == sql && not_null == "t")
    }

    /// Whether the planner can use the index to rank by this time and this vector.
    pub fn is_served_by(&self, index: &Indexed) -> bool {
        index.is_usable && index.vector == self.vector && has_time(index, &self.time)
    }

    fn resolve(call: &Call, names_tenant: bool) -> Result<Self> {
        let oid = Oid::from_u32(call.required(0, "table")?.int32() as u32);
        let (number, ours) = (oid.to_u32(), call.schema().to_u32());
        let found = cursor::texts::<4>(&format!(
            "SELECT oid::regclass, relkind, {ours}::oid::regnamespace,
                 EXISTS (SELECT FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid AND attname = 'superseded_at'
                     WHERE tgrelid = c.oid AND tgname = 'decay_supersession' AND has_column_privilege(c.oid, attnum, 'SELECT'))
             FROM pg_class c WHERE oid = {number}::oid AND relkind IN ('r', 'p', 'm', 'v', 'f')"
        ))?;
        let [table, kind, schema, is_tracked] =
            found.into_iter().next().ok_or_else(|| not_a_table(call))?;
        let columns = cursor::texts::<3>(&format!(
            "SELECT quote_ident(attname), attgenerated <> '', attnotnull FROM pg_attribute WHERE attrelid = {number}::oid AND attnum > 0 AND NOT attisdropped"
        ))?;

        let column = |typed: &str, argument: &str| -> Result<String> {
            rank::name::fold(typed)?;
            let sql = format!(
                "SELECT quote_ident({schema}._decay_column({number}::oid::regclass, {}::text, '{argument}'::text))",
                literal(typed)
            );
            Ok(cursor::texts::<1>(&sql)?.concat().concat())
        };
        let named = |value: Option<Value>, argument: &str| {
            let typed = value.map(Value::text).filter(|typed| typed != UNNAMED);
            typed.map(|typed| column(&typed, argument)).transpose()
        };
        let time = named(Some(call.required(1, "ts")?), "ts")?;
        let vector = named(Some(call.required(3, "embedding")?), "embedding")?;
        let note_type = named(call.arg(2), "note_type")?;
        let tenant = named(call.arg(4).filter(|_| names_tenant), "tenant")?;
        let takes_keys = tenant.is_none() && (!names_tenant || call.arg(4).is_some());

        let index = best_index(oid, time.as_deref(), vector.as_deref())?;
        let index = index.as_ref();
        let indexed_time = index.and_then(|index| index.time.clone());
        let indexed_type = index.and_then(|index| index.note_type.clone());
        let usual_type = (columns.iter().map(|[name, ..]| name))
            .find(|name| name.trim_matches('"').eq_ignore_ascii_case("note_type"));
        let note_type = note_type.or_else(|| match &indexed_type {
            // A table with a column note_type has some other text before the time as a key.
            Some(sql) if columns.iter().any(|[name, ..]| name == sql) => {
                usual_type.or(Some(sql)).cloned()
            }
            sql => sql.as_ref().or(usual_type).cloned(),
        });
        let other_key = indexed_type.filter(|sql| note_type.as_ref() != Some(sql));
        let keys = index.filter(|index| takes_keys && index.time.is_some());
        let keys = keys.map(|index| index.keys.iter().cloned().chain(other_key).collect());
        let mut layout = Self {
            time: time.or(indexed_time).map_or_else(|| column("ts", "ts"), Ok)?,
            vector: (vector.or(index.map(|index| index.vector.clone())))
                .map_or_else(|| column("embedding", "embedding"), Ok)?,
            note_type: call.arg(2).and(note_type),
            tenant: keys.unwrap_or_else(|| tenant.into_iter().collect()),
            predicate: None,
            is_tracked: is_tracked == "t",
            oid,
            table,
            kind,
            schema,
            columns,
        };
        let parts = [&layout.time, &layout.vector]
            .into_iter()
            .chain(&layout.note_type)
            .chain(&layout.tenant);
        let has_expression = parts.into_iter().any(|sql| !layout.is_column(sql));
        layout.predicate =
            index.filter(|_| has_expression).and_then(|index| index.predicate.clone());
        Ok(layout)
    }
}

/// Whether any column of the index holds this time.
fn has_time(index: &Indexed, time: &str) -> bool {
    held_by(index).any(|sql| is_time(sql, time))
}

/// A column without a zone is indexed, and scored, as `column AT TIME ZONE ...`.
pub fn is_time(sql: &str, time: &str) -> bool {
    let rest = sql.trim_start_matches('(').strip_prefix(time);
    sql == time
        || rest.is_some_and(|rest| rest.contains(" AT TIME ZONE ") && rest.starts_with([' ', ')']))
}

/// All the columns of an index but its vector.
pub fn held_by(index: &Indexed) -> impl Iterator<Item = &String> {
    index.keys.iter().chain(&index.note_type).chain(&index.time).chain(&index.included)
}

/// The index that says most about the table, of those that agree with what the caller named.
fn best_index(table: Oid, time: Option<&str>, vector: Option<&str>) -> Result<Option<Indexed>> {
    let mut all = indexes::of_table(table);
    if all.is_empty() {
        all.extend(
            partitions(table)?.first().into_iter().flat_map(|&leaf| indexes::of_table(leaf)),
        );
    }
    all.retain(|index| {
        time.is_none_or(|time| has_time(index, time))
            && vector.is_none_or(|sql| index.vector == sql)
    });
    Ok(all.into_iter().min_by_key(|index| {
        let faults =
            [!index.is_usable, index.time.is_none(), !index.is_valid, index.predicate.is_some()];
        (faults, index.index.to_u32())
    }))
}

/// The partitions or heirs of a table that hold rows here. The search path must be that of [`in_catalog`].
pub fn partitions(table: Oid) -> Result<Vec<Oid>> {
    let leaves = cursor::texts::<1>(&format!(
        "WITH RECURSIVE tree (id) AS (SELECT {0}::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id)
         SELECT oid FROM tree JOIN pg_class ON oid = id
         WHERE id <> {0}::oid AND relkind = 'r' AND NOT pg_is_other_temp_schema(relnamespace) ORDER BY 1",
        table.to_u32()
    ))?;
    Ok(leaves.iter().filter_map(|[oid]| oid.parse().ok()).map(Oid::from_u32).collect())
}

pub fn not_a_table(call: &Call) -> Error {
    let name = call.arg(0).map(Value::label).unwrap_or_default();
    Error::new(
        Class::WrongType,
        format!("{name} is not a table"),
        "Name the table that holds the notes.",
    )
}
