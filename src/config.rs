//! Reads a profile from the configuration tables, as the running statement sees them.

use std::ffi::CStr;

use rank::curve::{Curve, Fade};
use rank::error::{Class, excerpt};
use rank::name::{Keyword, fold};
use rank::policy::Policy;
use rank::score::Blend;
use rank::{Error, Result};

use crate::pg::catalog::{self, PG_CATALOG};
use crate::pg::table::{Column, Slot, Table};
use crate::pg::types::{FLOAT8, INT4, TEXT};
use crate::pg::value::Value;
use crate::pg::{Oid, error};

const PROFILES: &CStr = c"decay_profiles";

/// The policy of `profile`, from the tables in `schema`.
pub fn read(schema: Oid, profile: &str) -> Result<Policy> {
    refuse_on_citus_worker()?;
    let key = fold(profile)?;
    let mut exists = key == "default";
    let mut policy = Policy::default();

    let columns = [(c"alpha", FLOAT8), (c"blend", TEXT), (c"default_half_life_hours", FLOAT8)];
    let curve = default_curve_column(schema);
    for_each_row(schema, PROFILES, c"decay_profiles_lookup", &key, columns, |values, row| {
        exists = true;
        policy = profile_row(values, curve.and_then(|curve| row.get(curve)))?;
        Ok(())
    })?;

    let columns = [
        (c"note_type", TEXT),
        (c"half_life_hours", FLOAT8),
        (c"curve", TEXT),
        (c"grace_hours", FLOAT8),
        (c"min_recency", FLOAT8),
    ];
    for_each_row(
        schema,
        c"decay_half_lives",
        c"decay_half_lives_lookup",
        &key,
        columns,
        |row, _| {
            exists = true;
            add_half_life_row(&mut policy, row)
        },
    )?;

    if !exists {
        return Err(Error::new(
            Class::InvalidArgument,
            format!("unknown profile \"{}\"", excerpt(profile)),
            "A profile exists once decay_profiles or decay_half_lives names it.",
        ));
    }
    Ok(policy)
}

/// The policy that a row of `decay_profiles` starts.
pub fn profile_row([alpha, blend, half_life]: [Value; 3], curve: Option<Value>) -> Result<Policy> {
    let curve = curve.map_or(Ok(Curve::Exp), |curve| Curve::parse(&curve.text()))?;
    Policy::new(alpha.float(), Blend::parse(&blend.text())?, half_life.float(), curve)
}

/// False while the tables are still those of 0.1.0.
pub fn has_default_curve(schema: Oid) -> bool {
    default_curve_column(schema).is_some()
}

fn default_curve_column(schema: Oid) -> Option<Column> {
    Table::open(catalog::relation_named(schema, PROFILES)?)?.column(c"default_curve", TEXT)
}

/// Adds a row of `decay_half_lives` to `policy`.
pub fn add_half_life_row(
    policy: &mut Policy,
    [name, half_life, curve, grace, floor]: [Value; 5],
) -> Result<()> {
    let fade = Fade {
        half_life_hours: half_life.float(),
        curve: Curve::parse(&curve.text())?,
        grace_hours: grace.float(),
        min_recency: floor.float(),
    };
    policy.add_type(&name.text(), fade)
}

/// Visits the rows of one profile through the table's index on folded names.
fn for_each_row<const N: usize>(
    schema: Oid,
    name: &CStr,
    index: &CStr,
    profile: &str,
    columns: [(&CStr, Oid); N],
    mut visit: impl FnMut([Value; N], Slot) -> Result<()>,
) -> Result<()> {
    let label = name.to_string_lossy();
    let altered = || {
        let message = format!(
            "table {label} or its index {} is not as pg_decay created it",
            index.to_string_lossy()
        );
        Error::new(
            Class::WrongState,
            message,
            "Undo the change, or save the rows and create the extension again.",
        )
    };
    let table = catalog::relation_named(schema, name).and_then(Table::open).ok_or_else(altered)?;
    if !table.is_fully_readable() {
        return Err(Error::new(
            Class::NotPermitted,
            format!("permission denied to read all of {label}"),
            format!(
                "Scoring needs every row: GRANT SELECT ON {label}, and use no row security on it."
            ),
        ));
    }
    let columns = all(columns.map(|(name, kind)| table.column(name, kind))).ok_or_else(altered)?;
    let rows = catalog::relation_named(schema, index)
        .and_then(|index| table.rows_with_key(index, profile.into()));
    let mut rows = rows.ok_or_else(altered)?;
    while let Some(row) = rows.next() {
        error::check_for_interrupts();
        visit(all(columns.map(|column| row.get(column))).ok_or_else(altered)?, row)?;
    }
    Ok(())
}

/// The items, if none is missing.
pub fn all<T, const N: usize>(items: [Option<T>; N]) -> Option<[T; N]> {
    items.iter().all(Option::is_some).then(|| items.map(|item| item.expect("checked above")))
}

/// A worker's tables are empty, so it would score with default half-lives and tell nobody.
fn refuse_on_citus_worker() -> Result<()> {
    let Some(table) =
        catalog::relation_named(PG_CATALOG, c"pg_dist_local_group").and_then(Table::open)
    else {
        return Ok(());
    };
    let group = table
        .column(c"groupid", INT4)
        .and_then(|column| Some(table.rows().next()?.get(column)?.int32()));
    if group.unwrap_or(0) == 0 {
        return Ok(());
    }
    Err(Error::new(
        Class::WrongState,
        "the configuration of pg_decay is on the Citus coordinator, and this is a worker",
        "Run SELECT decay_policy() as a statement of its own, and bind the result: \
         decay_score_with(sim, ts, note_type, $1, $2).",
    ))
}
