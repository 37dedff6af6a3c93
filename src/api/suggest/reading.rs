//! Fills a [`Sample`] from a table, with the caller's rights.
//!
//! The query runs under the caller's search path, which row security policies may rely on. So it
//! names the schema of everything that it uses.

use rank::curve::Micros;
use rank::error::Class;
use rank::{Error, Result, memory};
use tune::note_types::UNTYPED;
use tune::sample::{Design, Note, Row, Sample};

use super::layout::Layout;
use crate::pg::cursor;
use crate::pg::value::{Type, Value};
use crate::pg::vector::VectorType;
use crate::pg::{Oid, catalog, settings, types};
use crate::scorer::{Spellings, TypeColumn};

const MICROS_PER_DAY: Micros = 24 * rank::curve::MICROS_PER_HOUR;

pub struct Reading {
    pub sample: Sample,
    pub time_type: Oid,
    pub is_array: bool,
}

/// Reads the whole table, or that `percent` of its pages.
pub fn read(layout: &Layout, design: Design, percent: Option<f64>) -> Result<Reading> {
    let sql = query(layout, percent);
    let mut reading =
        Reading { sample: Sample::new(design), time_type: types::TIMESTAMPTZ, is_array: false };
    // The second pass finds rows by their position, so both must start at the first page.
    settings::with(&[(c"synchronize_seqscans", "off"), (c"jit", "off")], || {
        read_rows(layout, &sql, &mut reading)?;
        read_vectors(layout, &sql, &mut reading.sample)
    })?;
    Ok(reading)
}

fn query(layout: &Layout, percent: Option<f64>) -> String {
    let Layout { table, time, vector, .. } = layout;
    let note_type = layout.note_type.as_deref().unwrap_or("NULL");
    let tenant = match layout.tenant.join(", ") {
        keys if keys.is_empty() => "NULL::bigint".to_owned(),
        keys => format!("pg_catalog.hash_record_extended(ROW({keys}), 0::bigint)"),
    };
    let end = if layout.is_tracked { "superseded_at" } else { "NULL::pg_catalog.timestamptz" };
    let pages =
        percent.map(|percent| format!("TABLESAMPLE pg_catalog.system ({percent}) REPEATABLE (0)"));
    format!(
        "SELECT {vector}, {time}, {end}, ({note_type})::pg_catalog.text, {tenant} FROM {table} {} WHERE {}",
        pages.unwrap_or_default(),
        layout.predicate.as_deref().unwrap_or("true")
    )
}

fn read_rows(layout: &Layout, sql: &str, reading: &mut Reading) -> Result<()> {
    let (mut spellings, mut position) = (Spellings::new(TypeColumn::Text), 0);
    let Reading { sample, time_type, is_array } = reading;
    let visit = |row: &[Option<Value>]| {
        let note_type = row[3].map(|name| spellings.get(name, |name| sample.types.number(name)));
        let row = Row {
            position,
            tenant: row[4].map_or(0, |hash| hash.int64() as u64),
            time: row[1].map_or(Micros::MIN, micros),
            end: row[2].map_or(Micros::MAX, micros),
            note_type: note_type.unwrap_or(UNTYPED) as u32,
            has_vector: row[0].is_some(),
        };
        position += 1;
        sample.add(row)
    };
    cursor::for_each_row(sql, |columns| {
        *time_type = columns[1].oid();
        if ![types::TIMESTAMPTZ, types::TIMESTAMP, types::DATE].contains(time_type) {
            let hint = "Name a timestamptz, timestamp or date column, or index decay_timestamp(...) and name none.";
            return Err(mistyped("ts", &layout.time, columns[1], hint));
        }
        *is_array = vector_type(layout, columns[0])? == VectorType::RealArray;
        Ok(visit)
    })
}

fn read_vectors(layout: &Layout, sql: &str, sample: &mut Sample) -> Result<()> {
    let mut chosen = sample.chosen()?.into_iter().peekable();
    let (mut position, notes) = (0, &mut sample.notes);
    cursor::for_each_row(sql, |columns| {
        let vector_type = vector_type(layout, columns[0])?;
        Ok(move |values: &[Option<Value>]| {
            let row = chosen.next_if(|row| row.position == position);
            position += 1;
            let (Some(row), Some(vector)) = (row, values[0]) else { return Ok(()) };
            memory::push(notes, Note::new(row, &vector_type.read(vector))?)
        })
    })
}

/// A time without a zone is taken to be in UTC.
fn micros(time: Value) -> Micros {
    match time.sql_type().oid() {
        types::DATE => Micros::from(time.int32()).saturating_mul(MICROS_PER_DAY),
        _ => time.int64(),
    }
}

fn vector_type(layout: &Layout, column: Type) -> Result<VectorType> {
    let hint = "Name a vector, halfvec or real[] column.";
    VectorType::of(column.oid()).ok_or_else(|| mistyped("embedding", &layout.vector, column, hint))
}

fn mistyped(argument: &str, sql: &str, found: Type, hint: &str) -> Error {
    let (name, found) = (sql.trim_matches('"'), catalog::type_name(found.oid()));
    Error::new(Class::WrongType, format!("{argument}: column \"{name}\" has type {found}"), hint)
}
