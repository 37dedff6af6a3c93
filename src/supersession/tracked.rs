//! How one table is tracked: which column plays which role.

use std::cmp::Ordering;
use std::ffi::CStr;

use rank::error::Class;
use rank::{Error, Result};
use serde::Deserialize;

use super::commas;
use crate::pg::spi::Connection;
use crate::pg::trigger::{Column, Definition, Row, Table, ancestors, policy_columns};
use crate::pg::value::Value;
use crate::pg::{Oid, catalog};

/// The trigger that lists the columns, and whose argument gives their roles.
pub const DEFINING_TRIGGER: &CStr = c"decay_supersession";

/// The trigger that hears of every update of those columns, even one that a BEFORE trigger makes.
pub const UPDATE_TRIGGER: &CStr = c"decay_supersession_update";

/// The trigger's argument: positions in its list of columns, from 1.
#[derive(Deserialize)]
struct Roles {
    superseded_at: usize,
    ts: usize,
    primary_key: Vec<usize>,
    key: Vec<usize>,
    link: Option<(usize, usize)>,
    version: Option<usize>,
    until: Option<usize>,
    #[serde(default)]
    guarded: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub column: usize,
    /// The column whose values the link holds.
    pub id: usize,
}

/// Each role is a position in `definition.columns`, and in the rows that are read by it.
pub struct Tracked {
    pub definition: Definition,
    pub superseded_at: usize,
    pub ts: usize,
    pub primary_key: Vec<usize>,
    pub key: Vec<usize>,
    pub link: Option<Link>,
    pub version: Option<usize>,
    pub until: Option<usize>,
    /// The columns that row security policies test. Rows that agree in them are seen by the same roles.
    pub guarded: Vec<usize>,
    /// The columns of the index on the key: the key, then the version and the time, or with no
    /// version the time and the primary key.
    pub place: Vec<usize>,
    /// With a version, the columns of a second index: the key, the time and the version.
    pub by_time: Vec<usize>,
}

impl Tracked {
    /// Takes a tracked table or a partition of one, and fails if the table can no longer be kept right.
    pub fn of(table: Oid) -> Result<Self> {
        let tracked = Self::read(table).ok_or_else(|| Self::incomplete(table))?;
        tracked.check_policies()?;
        tracked.check_inheritance()?;
        Ok(tracked)
    }

    pub fn incomplete(table: Oid) -> Error {
        let message = format!(
            "the supersession triggers of {} are incomplete",
            catalog::qualified_name(table)
        );
        Error::new(Class::WrongState, message, "Call decay_track_supersession again.")
    }

    /// A restore creates and drops the two row triggers one at a time.
    pub fn has_both_triggers(&self) -> bool {
        self.definition.triggers.iter().any(|name| **name == *UPDATE_TRIGGER)
    }

    fn read(table: Oid) -> Option<Self> {
        let mut definition = Definition::of(table, DEFINING_TRIGGER)?;
        let roles: Roles = serde_json::from_str(&definition.argument).ok()?;
        let listed = definition.columns.len();
        let one = |position: usize| position.checked_sub(1).filter(|&at| at < listed);
        let all =
            |positions: Vec<usize>| positions.into_iter().map(one).collect::<Option<Vec<_>>>();
        let optional = |position: Option<usize>| {
            position.map_or(Some(None), |position| one(position).map(Some))
        };
        let link = match roles.link {
            Some((column, id)) => Some(Link { column: one(column)?, id: one(id)? }),
            None => None,
        };
        let (ts, key, primary_key) = (one(roles.ts)?, all(roles.key)?, all(roles.primary_key)?);
        let (superseded_at, version, until) =
            (one(roles.superseded_at)?, optional(roles.version)?, optional(roles.until)?);

        // The list covers the partitions' policies too, but only as of the last DDL that we were told of.
        // A tracked table may itself be a partition, and be read through the policies of one above it.
        let mut guarded = all(roles.guarded)?;
        if !key.is_empty() || link.is_some() {
            for column in ancestors(definition.root).into_iter().flat_map(policy_columns) {
                let known = definition.columns.iter().position(|known| known.name == column.name);
                let at = known.unwrap_or(definition.columns.len());
                definition.columns.extend(known.is_none().then_some(column));
                guarded.extend(Some(at).filter(|at| !guarded.contains(at)));
            }
        }
        let order = match version {
            Some(version) => vec![version, ts],
            None => {
                [ts].into_iter().chain(primary_key.iter().copied().filter(|&at| at != ts)).collect()
            }
        };
        let place = [key.clone(), order].concat();
        let by_time = version.map_or(Vec::new(), |version| [&key[..], &[ts, version]].concat());
        let is_time = |at: usize| {
            definition.columns[at].sql_type == definition.columns[ts].sql_type
                && definition.columns[at].sql_type.is_by_value()
        };
        (is_time(superseded_at) && until.is_none_or(is_time) && !primary_key.is_empty()).then_some(
            Self {
                definition,
                superseded_at,
                ts,
                primary_key,
                key,
                link,
                version,
                until,
                guarded,
                place,
                by_time,
            },
        )
    }

    fn check_policies(&self) -> Result<()> {
        let changing = [self.superseded_at, self.ts]
            .into_iter()
            .chain(self.link.into_iter().flat_map(|link| [link.column, link.id]));
        let changing: Vec<usize> = changing.collect();
        let missing: Vec<usize> = self
            .guarded
            .iter()
            .copied()
            .filter(|at| !self.key.is_empty() && !self.key.contains(at))
            .collect();
        let (problem, hint) = if let Some(&at) =
            self.guarded.iter().find(|at| changing.contains(at))
        {
            (
                format!("{}, which differs between a row and its successor", self.column(at).name),
                "Move that test into a view, or call decay_untrack_supersession.".to_owned(),
            )
        } else if missing.is_empty() {
            return Ok(());
        } else {
            let names = self
                .key
                .iter()
                .chain(&missing)
                .map(|&at| format!("'{}'", self.column(at).plain_name().replace('\'', "''")));
            (
                format!("{}, which the supersession key lacks", self.names(&missing)),
                format!(
                    "A row could be retired by one that its readers cannot see. Call decay_track_supersession with key => ARRAY[{}].",
                    commas(names)
                ),
            )
        };
        Err(Error::new(
            Class::WrongState,
            format!("a row security policy of {} tests {problem}", self.name()),
            hint,
        ))
    }

    /// A child by INHERITS shares neither its parent's triggers nor its primary key. TimescaleDB
    /// copies the triggers to the children that it makes, so a child looks at its parent too.
    fn check_inheritance(&self) -> Result<()> {
        let query = || {
            format!(
                "SELECT inhparent FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_trigger ON tgrelid OPERATOR(pg_catalog.=) inhparent
                 WHERE tgname OPERATOR(pg_catalog.=) 'decay_supersession' AND {}::pg_catalog.oid OPERATOR(pg_catalog.=) ANY (ARRAY[inhparent, inhrelid]) LIMIT 1",
                u32::from(self.root())
            )
        };
        let parent = self.definition.may_inherit.then(|| Connection::open().run_once(&query()));
        parent.as_ref().and_then(|rows| rows.first()).map_or(Ok(()), |parent| {
            Err(Error::new(
                Class::Unsupported,
                format!("supersession cannot track {}, which has child tables by inheritance", catalog::qualified_name((parent.int32() as u32).into())),
                "Use PARTITION BY in place of INHERITS or a hypertable, or call decay_untrack_supersession.",
            ))
        })
    }

    pub fn root(&self) -> Oid {
        self.definition.root
    }

    pub fn name(&self) -> String {
        catalog::qualified_name(self.root())
    }

    pub fn column(&self, at: usize) -> &Column {
        &self.definition.columns[at]
    }

    pub fn names(&self, columns: &[usize]) -> String {
        commas(columns.iter().map(|&at| self.column(at).name.clone()))
    }

    /// The indexes that look-ups need: each as CREATE INDEX writes it, and whether `table` has one like it.
    pub fn indexes(&self, table: Oid) -> Vec<(String, bool)> {
        let table = Table::open(table, &self.definition.columns);
        let index = |columns: &[usize], rest: String| {
            (format!("({}){rest}", self.names(columns)), table.has_index(columns))
        };
        let by_key = (!self.key.is_empty()).then(|| index(&self.place, String::new()));
        let by_time = self.version.map(|_| index(&self.by_time, String::new()));
        let by_link = self.link.into_iter().flat_map(|link| {
            let linked = format!(" WHERE {} IS NOT NULL", self.column(link.column).name);
            [index(&[link.column, self.ts], linked), index(&[link.id], String::new())]
        });
        by_key
            .into_iter()
            .chain(by_time)
            .chain(by_link)
            .chain([index(&self.primary_key, String::new())])
            .collect()
    }

    /// Orders two rows by some columns.
    pub fn compare(&self, columns: &[usize], a: &Row, b: &Row) -> Ordering {
        let mut orders = columns.iter().map(|&at| self.column(at).compare(a.get(at), b.get(at)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub fn agree(&self, columns: &[usize], a: &Row, b: &Row) -> bool {
        self.compare(columns, a, b).is_eq()
    }

    /// Whether a row is one of its key's versions. An undated row is one only as part of a `version`.
    pub fn has_place(&self, row: &Row) -> bool {
        !self.key.is_empty()
            && self.key.iter().all(|&at| row.get(at).is_some())
            && (self.version.is_some() || row.get(self.ts).is_some())
    }

    pub fn time(&self, row: &Row) -> Option<i64> {
        row.get(self.ts).map(Value::int64)
    }

    pub fn stored_time(&self, row: &Row) -> Option<i64> {
        row.get(self.superseded_at).map(Value::int64)
    }

    pub fn own_end(&self, row: &Row) -> Option<i64> {
        row.get(self.until?).map(Value::int64)
    }
}
