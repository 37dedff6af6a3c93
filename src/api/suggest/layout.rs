//! Where a table keeps the time, type, vector and tenant of its notes.

use rank::error::Class;
use rank::{Error, Result};

use crate::pg::call::Call;
use crate::pg::support::cursor::{self, literal};
use crate::pg::value::Value;
use crate::pg::{Oid, settings};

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
    pub columns: Vec<String>,
}

/// Runs `work` with only PostgreSQL's own objects in sight. Names that it prints have their schemas.
pub fn in_catalog<T>(work: impl FnOnce() -> T) -> T {
    settings::with(&[(c"search_path", "pg_catalog, pg_temp")], work)
}

impl Layout {
    /// From a call whose first arguments are `table`, `ts`, `note_type` and `embedding`.
    pub fn of(call: &Call, tenant: Option<Value>) -> Result<Self> {
        in_catalog(|| Self::resolve(call, tenant))
    }

    fn resolve(call: &Call, tenant: Option<Value>) -> Result<Self> {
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
        let columns = cursor::texts::<1>(&format!(
            "SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = {number}::oid AND attnum > 0 AND NOT attisdropped"
        ))?;
        let columns: Vec<String> = columns.into_iter().flatten().collect();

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
        let usual_type = columns
            .iter()
            .find(|column| column.trim_matches('"').eq_ignore_ascii_case("note_type"));
        Ok(Self {
            time: time.map_or_else(|| column("ts", "ts"), Ok)?,
            vector: vector.map_or_else(|| column("embedding", "embedding"), Ok)?,
            note_type: call.arg(2).and(note_type.or(usual_type.cloned())),
            tenant: named(tenant, "tenant")?.into_iter().collect(),
            predicate: None,
            is_tracked: is_tracked == "t",
            oid,
            table,
            kind,
            schema,
            columns,
        })
    }
}

pub fn not_a_table(call: &Call) -> Error {
    let name = call.arg(0).map(Value::label).unwrap_or_default();
    Error::new(
        Class::WrongType,
        format!("{name} is not a table"),
        "Name the table that holds the notes.",
    )
}
