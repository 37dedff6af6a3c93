//! Queries with more than an ORDER BY, each beside the best plan that it gets without our indexes.

use anyhow::Result;

use crate::corpus::NOW_SQL as NOW;
use crate::formulas::{KINDS, with_each_kind};
use crate::race::{Contender, race};
use crate::report::{figure, heading, ratio, row};
use crate::scoring::take_turns;
use crate::server::{Server, Workload};

const COLUMNS: [&str; 6] = [
    "query",
    "no index, ms",
    "sketch, ms",
    "time with / without",
    "decay, ms",
    "time with / without",
];
/// The shares of the rows, in hundredths of a percent, that a filter passes.
const SHARES: [u32; 7] = [1, 10, 100, 300, 500, 2000, 10_000];

fn score(query: &str) -> String {
    format!("decay_score(1 - (embedding <=> {query}), ts, note_type, {NOW}, profile => 'fitted')")
}

fn compare(
    server: &mut Server,
    workload: &Workload,
    label: &str,
    sql: &str,
    settings: &str,
) -> Result<[f64; 3]> {
    let prepared = settings.contains("generic");
    let contenders: Vec<_> = with_each_kind(workload, sql, false)
        .into_iter()
        .map(|contender| Contender { prepared, ..contender.with_settings("", settings) })
        .collect();
    let outcomes = race(server, workload, &contenders)?;
    anyhow::ensure!(
        outcomes.iter().all(|outcome| outcome.recall == outcomes[0].recall),
        "other rows for {label}"
    );
    let times = [0, 1, 2].map(|at| outcomes[at].millis);
    report(label, times);
    Ok(times)
}

fn report(label: &str, [none, sketch, decay]: [f64; 3]) {
    row(&[
        label,
        &figure(none),
        &figure(sketch),
        &ratio(sketch / none),
        &figure(decay),
        &ratio(decay / none),
    ]);
}

/// `busy`, where `draw` is random from 0 to 9,999 and the other new columns name each share that it is under.
fn articles(server: &mut Server) -> Result<Workload> {
    let busy = server.workload("busy")?.first(10);
    let definition = format!(
        "SELECT setseed(0);
         CREATE TABLE articles AS SELECT id, id / 20 AS doc, note_type, ts, draw, age, topic, int4range(draw, draw + 1) AS span, shares AS tags,
             jsonb_build_object('shares', shares) AS meta, 'an ordinary support article ' || text AS body, to_tsvector('simple', 'an ordinary support article ' || text) AS words, embedding
         FROM (SELECT *, floor(10000 * random())::int AS draw, ntile(10000) OVER (ORDER BY ts) - 1 AS age,
                   ntile(10000) OVER (ORDER BY embedding <=> (SELECT avg(embedding) FROM busy_queries) DESC) - 1 AS topic FROM busy) notes,
             LATERAL (SELECT array_agg(share) AS shares, string_agg('under' || share, ' ') AS text FROM unnest(ARRAY{SHARES:?}) share WHERE draw < share) named
         ORDER BY id;
         ALTER TABLE articles ADD PRIMARY KEY (id);
         CREATE INDEX ON articles USING gin (to_tsvector('simple', body)); CREATE INDEX ON articles USING gin (words);
         CREATE INDEX ON articles USING gin (meta jsonb_path_ops); CREATE INDEX ON articles USING gin (tags); CREATE INDEX ON articles USING gist (span);
         CREATE INDEX ON articles (draw); CREATE INDEX ON articles (age); CREATE INDEX ON articles (topic)"
    );
    let workload = server.derived(&busy, "articles", &definition)?;
    KINDS.iter().try_for_each(|(kind, definition)| server.index(&workload, kind, definition))?;
    Ok(workload)
}

pub fn filters(server: &mut Server) -> Result<()> {
    let workload = articles(server)?;
    let columns: Vec<String> = ["filter".into()]
        .into_iter()
        .chain(SHARES.map(|share| format!("{}%", f64::from(share) / 100.0)))
        .collect();
    heading(
        "Filters that another index serves: time with / without, sketch and decay",
        &columns.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    let filters = [
        ("full text", "to_tsvector('simple', body) @@ 'underN'"),
        ("jsonb", r#"meta @> '{"shares": [N]}'"#),
        ("array", "tags && '{N}'"),
        ("range", "span && int4range(0, N)"),
        ("B-tree", "draw < N"),
        ("the oldest rows", "age < N"),
        ("the least related rows", "topic < N"),
        ("misestimated as a third", "draw < (SELECT N)"),
        ("misestimated as 0.5%", "draw BETWEEN (SELECT 0) AND (SELECT N - 1)"),
    ];
    for (label, filter) in filters {
        let mut cells = vec![label.to_owned()];
        for share in SHARES {
            let sql = format!(
                "SELECT id FROM articles WHERE {} ORDER BY {} DESC LIMIT 10",
                filter
                    .replace("BETWEEN", "between")
                    .replace("AND", "and")
                    .replace('N', &share.to_string()),
                score("$1")
            );
            let outcomes = race(server, &workload, &with_each_kind(&workload, &sql, share > 500))?;
            anyhow::ensure!(
                outcomes.iter().all(|outcome| outcome.recall == outcomes[0].recall),
                "other rows for {sql}"
            );
            cells.push(format!(
                "{:.2}, {:.2}",
                outcomes[1].millis / outcomes[0].millis,
                outcomes[2].millis / outcomes[0].millis
            ));
        }
        row(&cells.iter().map(String::as_str).collect::<Vec<_>>());
    }
    Ok(())
}

pub fn run(server: &mut Server) -> Result<()> {
    let (workload, own) = (articles(server)?, score("$1"));
    heading("Other kinds of query, on busy", &COLUMNS);
    let ranked = |key: &str| format!("SELECT id FROM articles ORDER BY {key} DESC LIMIT 10");
    compare(server, &workload, "the plain top 10", &ranked(&own), "")?;
    for share in [10, 300] {
        let (words, percent) = (format!("'under{share}'"), f64::from(share) / 100.0);
        let text = format!(
            "SELECT id FROM articles WHERE words @@ {words} AND $1::vector IS NOT NULL ORDER BY ts_rank(words, {words}) DESC, id LIMIT 10"
        );
        compare(server, &workload, &format!("the text query alone, {percent}% match"), &text, "")?;
        let hybrid = ranked(&format!(
            "{own} + CASE WHEN words @@ {words} THEN 0.3 * ts_rank(words, {words}) ELSE 0 END"
        ));
        compare(server, &workload, &format!("hybrid, {percent}% match"), &hybrid, "")?;
    }
    let queries = [
        (
            "the best 10 documents of 20 chunks each",
            format!("SELECT doc FROM articles GROUP BY doc ORDER BY max({own}) DESC LIMIT 10"),
        ),
        ("a threshold and no `LIMIT`", format!("SELECT id FROM articles WHERE {own} > 0.55")),
        (
            "the query vector from a join",
            format!(
                "SELECT n.id FROM articles n, (SELECT embedding AS q FROM articles WHERE id = 77) q WHERE $1::vector IS NOT NULL ORDER BY {} DESC LIMIT 10",
                score("q")
            ),
        ),
        (
            "`row_number() <= 10`",
            format!(
                "SELECT id FROM (SELECT id, row_number() OVER (ORDER BY {own} DESC) AS place FROM articles) ranked WHERE place <= 10"
            ),
        ),
    ];
    for (label, sql) in queries {
        compare(server, &workload, label, &sql, "")?;
    }
    let generic = format!(
        "SELECT id FROM articles WHERE 1 - (embedding <=> $1) >= (SELECT 0) AND ((SELECT NULL::int) IS NULL OR draw = (SELECT 1)) ORDER BY {own} DESC LIMIT (SELECT 10)"
    );
    compare(
        server,
        &workload,
        "a generic plan with a floor, an optional filter and a limit",
        &generic,
        "SET plan_cache_mode = force_generic_plan",
    )?;
    Ok(())
}

/// A cursor and partitions, on a million rows.
pub fn large(server: &mut Server) -> Result<()> {
    heading("Other kinds of query, on big", &COLUMNS);
    let whole = server.workload("big")?.first(20);
    KINDS.iter().try_for_each(|(kind, definition)| server.index(&whole, kind, definition))?;
    let declare = format!(
        "DECLARE c CURSOR FOR SELECT id FROM big ORDER BY {} DESC",
        score("(SELECT embedding FROM big_queries WHERE id = 1)")
    );
    let statements: Vec<_> = with_each_kind(&whole, "", false)
        .iter()
        .map(|contender| {
            format!("BEGIN; {}; {declare}; MOVE ALL IN c; ROLLBACK", contender.settings)
        })
        .collect();
    let times = take_turns(server, &statements, 3)?;
    report("a cursor read to the end", [0, 1, 2].map(|at| times[at] * 1e3));

    let parted = server.by_month(&whole)?;
    KINDS.iter().try_for_each(|(kind, definition)| server.index(&parted, kind, definition))?;
    let top = |workload: &Workload| {
        with_each_kind(
            workload,
            &format!("SELECT id FROM {} ORDER BY {} DESC LIMIT 10", workload.table, score("$1")),
            true,
        )
    };
    let outcomes = race(server, &whole, &[top(&whole), top(&parted)].concat())?;
    report("one table", [0, 1, 2].map(|at| outcomes[at].mean_millis));
    report("24 monthly partitions", [3, 4, 5].map(|at| outcomes[at].mean_millis));
    // Other suites time the sketch index on these tables.
    server.run("DROP INDEX big_decay, big_months_decay")?;
    Ok(())
}
