//! The statements that keep one table's `superseded_at` right. They name each operator and
//! table in full, since they run with the writer's search path.

use rank::error::Class;
use rank::{Error, Result};
use serde::Deserialize;

use crate::pg::Oid;
use crate::pg::trigger::{Column, Definition};

/// The trigger that lists the columns, and whose argument gives their roles.
pub const DEFINING_TRIGGER: &std::ffi::CStr = c"decay_supersession";

/// Positions in the trigger's list of columns, from 1.
#[derive(Deserialize)]
struct Roles {
    superseded_at: usize,
    ts: usize,
    primary_key: Vec<usize>,
    key: Vec<usize>,
    /// The link, and the column that it names.
    link: Option<(usize, usize)>,
}

/// A statement's text, and the types of its parameters.
pub type Sql = (String, Vec<Oid>);

pub struct Tracked {
    pub root: Oid,
    table: String,
    pub superseded_at: Column,
    pub ts: Column,
    pub primary_key: Vec<Column>,
    pub key: Vec<Column>,
    pub link: Option<Link>,
}

pub struct Link {
    pub column: Column,
    pub id: Column,
}

/// Where [`Tracked::select`] puts each column. The primary key comes last.
pub mod selected {
    pub const IS_STALE: usize = 0;
    pub const RIGHT_TIME: usize = 1;
    pub const ID: usize = 2;
    pub const PRIMARY_KEY: usize = 3;
}

impl Tracked {
    pub fn of(table: Oid) -> Result<Self> {
        let read = || {
            let Definition { root, root_sql, columns, arguments } =
                Definition::of(table, DEFINING_TRIGGER)?;
            let roles: Roles = serde_json::from_str(arguments.first()?).ok()?;
            let column = |position: usize| columns.get(position.checked_sub(1)?).cloned();
            let all = |positions: Vec<usize>| {
                positions.into_iter().map(column).collect::<Option<Vec<_>>>()
            };
            Some(Self {
                root,
                table: root_sql,
                superseded_at: column(roles.superseded_at)?,
                ts: column(roles.ts)?,
                primary_key: all(roles.primary_key)?,
                key: all(roles.key)?,
                link: roles.link.map_or(Some(None), |(link, id)| {
                    Some(Some(Link { column: column(link)?, id: column(id)? }))
                })?,
            })
        };
        // Values of `ts` are bound as values of `superseded_at`.
        read().filter(|tracked| tracked.superseded_at.sql_type == tracked.ts.sql_type).ok_or_else(
            || {
                let message = format!(
                    "the supersession triggers of {} are incomplete",
                    crate::pg::catalog::qualified_name(table)
                );
                Error::new(Class::WrongState, message, "Call decay_track_supersession again.")
            },
        )
    }

    /// The order of a key's versions.
    pub fn order(&self) -> impl Iterator<Item = &Column> + Clone {
        [&self.ts]
            .into_iter()
            .chain(self.primary_key.iter().filter(|column| column.name != self.ts.name))
    }

    /// The time at which the row `r` is superseded. This is the definition; all else finds the rows to apply it to.
    fn right_time(&self) -> String {
        let (table, ts) = (&self.table, &self.ts.name);
        let by_key = (!self.key.is_empty()).then(|| {
            let same_key = all(self.key.iter().map(|column| column.equals(&column.in_row("n"), &column.in_row("r"), column.sql_type)));
            let [next, own] = ["n", "r"].map(|row| list(self.order().map(|column| column.in_row(row))));
            format!("(SELECT n.{ts} FROM {table} n WHERE {same_key} AND ({next}) OPERATOR(pg_catalog.>) ({own}) ORDER BY {next} LIMIT 1)")
        });
        let by_link = self.link.as_ref().map(|link| {
            format!(
                "(SELECT n.{ts} FROM {table} n WHERE {} ORDER BY n.{ts} LIMIT 1)",
                link.names("n", "r")
            )
        });
        format!("LEAST({})", list(by_key.into_iter().chain(by_link)))
    }

    /// Whether two times differ. `IS DISTINCT FROM` would look its operator up on the search path.
    fn differ(a: &str, b: &str) -> String {
        format!("COALESCE({a} OPERATOR(pg_catalog.<>) {b}, {a} IS NOT NULL OR {b} IS NOT NULL)")
    }

    /// For each row that `rest` picks: whether it is stale, its right time, its id and its primary key.
    fn select(&self, rest: &str) -> String {
        let id = self.link.as_ref().map_or("NULL".to_owned(), |link| link.id.in_row("r"));
        let primary_key = list(self.primary_key.iter().map(|column| column.in_row("r")));
        let names = list((0..=self.primary_key.len()).map(|at| format!("c{at}")));
        let rows = format!(
            "SELECT r.{}, {}, {id}, {primary_key} FROM {} r {rest}",
            self.superseded_at.name,
            self.right_time(),
            self.table
        );
        format!(
            "SELECT {}, due, {names} FROM ({rows}) found (own, due, {names})",
            Self::differ("own", "due")
        )
    }

    /// The last two versions of a key up to a place in its order. Takes the key, then the place.
    pub fn versions_up_to(&self) -> Sql {
        let place = list((1..=self.order().count()).map(|at| format!("${}", self.key.len() + at)));
        let own = list(self.order().map(|column| column.in_row("r")));
        let newest_first = list(self.order().map(|column| format!("{} DESC", column.in_row("r"))));
        let rest = format!(
            "WHERE {} AND ({own}) OPERATOR(pg_catalog.<=) ({place}) ORDER BY {newest_first} LIMIT 2",
            matches(&self.key)
        );
        (self.select(&rest), types(self.key.iter().chain(self.order())))
    }

    /// The nearest times of a key's versions, at or before a time and at or after it. Takes the key, then the time.
    pub fn gap(&self) -> Sql {
        let (table, ts, same_key, time) =
            (&self.table, self.ts.in_row("r"), matches(&self.key), self.key.len() + 1);
        let nearest = |operator: &str, order: &str| {
            format!(
                "(SELECT {ts} FROM {table} r WHERE {same_key} AND {ts} OPERATOR(pg_catalog.{operator}) ${time} ORDER BY 1 {order} LIMIT 1)"
            )
        };
        (
            format!("SELECT {}, {}", nearest("<=", "DESC"), nearest(">=", "ASC")),
            types(self.key.iter().chain([&self.ts])),
        )
    }

    /// One row. Takes its primary key.
    pub fn row(&self) -> Sql {
        (
            self.select(&format!("WHERE {} OFFSET 0", matches(&self.primary_key))),
            types(&self.primary_key),
        )
    }

    /// The row that a link names. Takes the link.
    pub fn target(&self, link: &Link) -> Sql {
        (self.select(&format!("WHERE {} OFFSET 0", link.is_target("r"))), types([&link.column]))
    }

    /// The link of the row that a link names. Takes the link.
    pub fn next_link(&self, link: &Link) -> Sql {
        (
            format!(
                "SELECT r.{} FROM {} r WHERE {}",
                link.column.name,
                self.table,
                link.is_target("r")
            ),
            types([&link.column]),
        )
    }

    /// Any row that names an id. Takes the id.
    pub fn any_source(&self, link: &Link) -> Sql {
        let names = link.column.equals(&link.column.in_row("n"), "$1", link.id.sql_type);
        (format!("SELECT FROM {} n WHERE {names} LIMIT 1", self.table), types([&link.id]))
    }

    /// Sets one row's time. Takes its primary key, then the time.
    pub fn update(&self) -> Sql {
        let (table, column, time) =
            (&self.table, &self.superseded_at.name, self.primary_key.len() + 1);
        let sql =
            format!("UPDATE {table} r SET {column} = ${time} WHERE {}", matches(&self.primary_key));
        (sql, types(self.primary_key.iter().chain([&self.superseded_at])))
    }

    /// Sets the time of every stale row.
    pub fn fill(&self) -> String {
        let names = (1..).zip(&self.primary_key).map(|(at, column)| {
            column.equals(&column.in_row("r"), &format!("s.c{at}"), column.sql_type)
        });
        let (table, column, all_rows) =
            (&self.table, &self.superseded_at.name, self.select("OFFSET 0"));
        format!(
            "UPDATE {table} r SET {column} = s.due FROM ({all_rows}) s (is_stale) WHERE s.is_stale AND {}",
            all(names)
        )
    }

    /// A row for each that has an id. Takes the id.
    pub fn namesakes(&self, link: &Link) -> Sql {
        (
            format!(
                "SELECT FROM {} r WHERE {} LIMIT 2",
                self.table,
                matches(std::slice::from_ref(&link.id))
            ),
            types([&link.id]),
        )
    }

    /// One id that several rows have.
    pub fn repeated_id(&self, link: &Link) -> String {
        format!(
            "SELECT r.{} FROM {} r GROUP BY 1 HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 1 LIMIT 1",
            link.id.name, self.table
        )
    }

    /// The id of one undated row that has a link.
    pub fn undated_source(&self, link: &Link) -> String {
        format!(
            "SELECT r.{} FROM {} r WHERE r.{} IS NOT NULL AND r.{} IS NULL LIMIT 1",
            link.id.name, self.table, link.column.name, self.ts.name
        )
    }

    /// The id of one row whose chain of links never ends.
    pub fn endless_chain(&self, link: &Link) -> String {
        let (table, id) = (&self.table, &link.id.name);
        format!(
            "WITH RECURSIVE ending AS (
                 SELECT n.{id} FROM {table} n WHERE NOT EXISTS (SELECT FROM {table} r WHERE {names})
                 UNION SELECT n.{id} FROM ending r, LATERAL (SELECT n.{id} FROM {table} n WHERE {names} OFFSET 0) n)
             SELECT r.{id} FROM {table} r EXCEPT TABLE ending LIMIT 1",
            names = link.names("n", "r")
        )
    }
}

impl Link {
    /// The row `source` names the row `target`.
    fn names(&self, source: &str, target: &str) -> String {
        self.column.equals(&self.column.in_row(source), &self.id.in_row(target), self.id.sql_type)
    }

    fn is_target(&self, row: &str) -> String {
        self.id.equals(&self.id.in_row(row), "$1", self.column.sql_type)
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn all(conditions: impl Iterator<Item = String>) -> String {
    conditions.collect::<Vec<_>>().join(" AND ")
}

/// The row `r` has the first parameters in these columns.
fn matches(columns: &[Column]) -> String {
    all((1..)
        .zip(columns)
        .map(|(at, column)| column.equals(&column.in_row("r"), &format!("${at}"), column.sql_type)))
}

fn types<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<Oid> {
    columns.into_iter().map(|column| column.sql_type).collect()
}
