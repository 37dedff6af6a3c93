//! Works out every row's time in one query over the whole table.

use rank::Result;

use super::links::Refusal;
use super::tracked::{Link, Tracked};
use super::{commas, update};
use crate::pg::spi::{Connection, Rows};
use crate::pg::trigger;
use crate::pg::{session, settings};

/// How far to check the links of a table whose rows no trigger has seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    /// Rows were only removed, which breaks no link.
    None,
    Links,
    /// The policies test more columns than before, so links that counted may now be cut.
    LinksAndPolicies,
}

impl Checks {
    pub fn after_defining(guards_more: bool) -> Self {
        if guards_more { Self::LinksAndPolicies } else { Self::Links }
    }
}

/// Waits for other writers, checks the links and sets every row's time.
pub fn fill(tracked: &Tracked, checks: Checks) -> Result<()> {
    trigger::lock_out_writers(tracked.root());
    session::as_owner_of(None, || settle(tracked))?;
    tracked
        .link
        .filter(|_| checks != Checks::None)
        .map_or(Ok(()), |link| check_links(tracked, link, checks))
}

/// Sets every row's time. Other writers leave no row stale when they commit, so this changes only
/// rows whose keys the caller has written and locked.
pub fn settle(tracked: &Tracked) -> Result<()> {
    let (sql, table) = (stale_rows(tracked), update::PRIMARY_KEY + tracked.primary_key.len());
    update::until_settled(tracked, |writer| {
        read(tracked, &sql, update::CHUNK, |Rows { records, .. }| {
            let first = records[0].get(table).expect("a row's table").int32() as u32;
            writer.write(records.len(), first.into(), |row, column| records[row].get(column))
        })
    })
}

/// Runs a query as the table's owner, on what is committed by now, and hands `visit` its rows in chunks.
fn read(
    tracked: &Tracked,
    sql: &str,
    chunk: usize,
    mut visit: impl FnMut(Rows) -> Result<()>,
) -> Result<()> {
    // Sorting and hashing the table costs more than JIT could save.
    let fixed = [(c"search_path", "pg_catalog, pg_temp"), (c"jit", "off")];
    let as_owner = |work: &mut dyn FnMut()| {
        session::as_owner_of(Some(tracked.root()), || settings::with(&fixed, work))
    };
    let (mut cursor, mut rows) = (None, None);
    as_owner(&mut || {
        cursor = Some(session::with_latest_snapshot(None, || Connection::open().cursor(sql)))
    });
    loop {
        as_owner(&mut || rows = cursor.as_ref().map(|cursor| cursor.fetch(chunk)));
        let Some(rows) = rows.take().filter(|rows| rows.count > 0) else { return Ok(()) };
        visit(rows)?;
    }
}

/// The table's tracked columns as `c0`, `c1` and so on. `start` is the time of a row's version, if
/// the row has a place among the versions of a key. Also returns the window that orders those.
fn rows_and_window(tracked: &Tracked) -> (String, String) {
    let (key, ts) = (aliases(&tracked.key), alias(tracked.ts));
    let columns = commas(
        tracked
            .definition
            .columns
            .iter()
            .enumerate()
            .map(|(at, column)| format!("{} AS {}", column.in_row("r"), alias(at))),
    );
    let (time, order) = match tracked.version.map(alias) {
        Some(version) => (
            format!("min({ts}) OVER (PARTITION BY {key}, {version})"),
            format!("start, {version} NULLS FIRST"),
        ),
        None => (ts, aliases(&tracked.place[tracked.key.len()..])),
    };
    let start = match tracked.key.is_empty() {
        true => "NULL".to_owned(),
        false => format!("CASE WHEN num_nulls({key}) = 0 THEN {time} END"),
    };
    let rows = format!(
        "SELECT *, {start} AS start FROM (SELECT r.tableoid AS leaf, r.ctid AS address, {columns} FROM {} r) r",
        tracked.definition.table_sql()
    );
    (rows, format!("PARTITION BY {key} ORDER BY {order}"))
}

/// The definition of `superseded_at`. Gives the columns that [`update::Writer::write`] asks for, then the row's table.
fn stale_rows(tracked: &Tracked) -> String {
    let ((rows, window), ts) = (rows_and_window(tracked), alias(tracked.ts));
    let by_key = match tracked.version {
        _ if tracked.key.is_empty() => "NULL".to_owned(),
        Some(_) => {
            format!("first_value(start) OVER ({window} GROUPS BETWEEN 1 FOLLOWING AND 1 FOLLOWING)")
        }
        None => format!("lead(start) OVER ({window})"),
    };
    let sources = tracked.link.map_or(String::new(), |link| {
        let group = aliases(&[&[link.column], &tracked.guarded[..]].concat());
        format!(
            "LEFT JOIN (SELECT {group}, min({ts}) AS by_link FROM ({rows}) s WHERE {} IS NOT NULL GROUP BY {group}) s ON {}",
            alias(link.column),
            links_to(tracked, link, "s", "r")
        )
    });
    let times = [
        (!tracked.key.is_empty()).then(|| "CASE WHEN start IS NOT NULL THEN by_key END".to_owned()),
        tracked.link.map(|_| "by_link".to_owned()),
        tracked.until.map(|until| format!("r.{}", alias(until))),
    ];
    let due = format!("least({})", commas(times.into_iter().flatten()));
    format!(
        "SELECT {due}, address, {}, leaf FROM (SELECT *, {by_key} AS by_key FROM ({rows}) r) r {sources}
         WHERE r.{} IS DISTINCT FROM {due} ORDER BY leaf, address",
        commas(tracked.primary_key.iter().map(|&at| format!("r.{}", alias(at)))),
        alias(tracked.superseded_at)
    )
}

fn check_links(tracked: &Tracked, link: Link, checks: Checks) -> Result<()> {
    let (rows, window) = rows_and_window(tracked);
    let [id, source, ts] = [link.id, link.column, tracked.ts].map(alias);
    let (names, links) = (names(tracked, link, "s", "r"), links_to(tracked, link, "s", "r"));
    let guarded = |row: &str| {
        tracked.guarded.iter().map(|&at| format!(", {row}.{}", alias(at))).collect::<String>()
    };
    let mut queries = vec![
        (Refusal::Repeated, format!("SELECT {id} FROM plain GROUP BY 1 HAVING count(*) > 1")),
        (Refusal::Undated, format!("SELECT {id} FROM plain WHERE {source} IS NOT NULL AND {ts} IS NULL")),
        // The rows that are not reached from the end of a chain. Times cannot fall all the way round a cycle,
        // so most tables need no recursion.
        (
            Refusal::Cycle,
            format!(
                "SELECT * FROM (WITH RECURSIVE ending AS (
                     SELECT s.{id}{own} FROM plain s WHERE NOT EXISTS (SELECT FROM plain r WHERE {links})
                     UNION SELECT s.{id}{own} FROM ending r, LATERAL (SELECT s.{id}{own} FROM plain s WHERE {links} OFFSET 0) s)
                   SELECT {id} FROM plain EXCEPT SELECT {id} FROM ending) endless
                 WHERE (SELECT count(*) FROM plain s JOIN plain r ON {links} AND s.{ts} <= r.{ts}) > 0",
                own = guarded("s")
            ),
        ),
    ];
    if !tracked.key.is_empty() {
        let same_key = tracked
            .key
            .iter()
            .map(|&at| format!(" AND {}", equal(tracked, "s", at, "r", at)))
            .collect::<String>();
        let sql = format!(
            ", placed AS (SELECT *, dense_rank() OVER ({window}) AS place FROM plain)
             SELECT s.{id} FROM placed s JOIN placed r ON {links}{same_key} AND s.place < r.place AND r.start IS NOT NULL"
        );
        queries.push((Refusal::Backdated, sql));
    }
    if checks == Checks::LinksAndPolicies {
        queries.push((
            Refusal::Hidden,
            format!("SELECT s.{id} FROM plain s JOIN plain r ON {names} WHERE NOT ({links})"),
        ));
    }
    queries.into_iter().try_for_each(|(refusal, sql)| {
        let sql = format!("WITH plain AS NOT MATERIALIZED ({rows}) {sql}");
        read(tracked, &sql, 1, |rows| Err(refusal.about(tracked, [(link.id, rows.first())])))
    })
}

fn alias(column: usize) -> String {
    format!("c{column}")
}

fn aliases(columns: &[usize]) -> String {
    commas(columns.iter().copied().map(alias))
}

fn equal(tracked: &Tracked, left_row: &str, left: usize, right_row: &str, right: usize) -> String {
    let [a, b] =
        [(left_row, left), (right_row, right)].map(|(row, at)| format!("{row}.{}", alias(at)));
    tracked.column(left).equals(&a, &b, tracked.column(right).sql_type)
}

/// The link of the row `source` holds the id of the row `target`.
fn names(tracked: &Tracked, link: Link, source: &str, target: &str) -> String {
    equal(tracked, source, link.column, target, link.id)
}

/// The same, and the link counts.
fn links_to(tracked: &Tracked, link: Link, source: &str, target: &str) -> String {
    let agrees = tracked.guarded.iter().map(|&at| {
        format!(
            " AND coalesce({}, num_nulls({source}.{column}, {target}.{column}) = 2)",
            equal(tracked, source, at, target, at),
            column = alias(at)
        )
    });
    names(tracked, link, source, target) + &agrees.collect::<String>()
}
