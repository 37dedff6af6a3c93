//! Rankings of the shapes that people write, each through the index and by a scan.

use anyhow::Result;

use super::{KEYS, Kind, SIM, top_ten, using};
use crate::corpus::NOW_SQL as NOW;
use crate::race::race;
use crate::report::{figure, heading, ratio, row};
use crate::server::Server;

/// `SIM` is the similarity, `DAYS` the age, and `SCORE` is `decay_score` at alpha 0.8.
const FORMULAS: [&str; 24] = [
    "SIM * exp(-0.01 * DAYS) DESC",
    "0.7 * SIM + 0.3 * power(0.5, DAYS / 30) DESC",
    "SIM * exp(-0.02 * extract(day FROM now() - ts)) DESC",
    "0.8 * SIM + 0.2 / (1 + DAYS) DESC",
    "SIM * greatest(0.1, 1 - DAYS / 365) DESC",
    "SIM + CASE WHEN ts > now() - interval '1 day' THEN 0.2 WHEN ts > now() - interval '7 days' THEN 0.1 ELSE 0 END DESC",
    "(embedding <=> $1) + 0.001 * (current_date - ts::date)",
    "SCORE + 0.3 * importance DESC",
    "SCORE * (0.7 + 0.3 * importance) DESC",
    "0.6 * SIM + 0.2 * greatest(0, 1 - DAYS / 30) + 0.2 * stars / 5.0 DESC",
    "0.7 * SIM + 0.1 * exp(-DAYS / 14) + 0.2 * CASE level WHEN 'high' THEN 1 WHEN 'normal' THEN 0.5 ELSE 0.2 END DESC",
    "SIM * (1 + 0.1 * ln(1 + uses)) * decay_recency(coalesce(used_at, ts), 720) DESC",
    "SIM * exp(-rate * DAYS) DESC",
    "SCORE * confidence DESC",
    "SCORE * confidence DESC NULLS LAST",
    "pinned DESC, SCORE DESC",
    "1 - SCORE",
    "round(SCORE::numeric, 4) DESC, id",
    "(100 * SCORE)::real DESC",
    "decay_score(coalesce(greatest(SIM, 0), 0), ts, note_type, profile => 'bench') DESC",
    "decay_score(1 / (1 + (embedding <-> $1)), ts, note_type, alpha => 0.95, profile => 'bench') DESC",
    "embedding <=> $1",
    "embedding <#> $1",
    "SIM DESC",
];

const TABLE: &str = "SELECT setseed(0.5);
    CREATE TABLE weighted AS
    SELECT *, CASE WHEN uses > 0 THEN ts + random() * (now() - ts) END AS used_at
    FROM (SELECT id, note_type, ts + (now() - NOW) AS ts, embedding,
                 CASE WHEN random() < 0.01 THEN 1 ELSE 0.1 + 0.3 * random() END AS importance,
                 1 + floor(5 * random())::int AS stars,
                 (ARRAY['high', 'normal', 'low'])[1 + floor(3 * random())] AS level,
                 id % 20000 = 7 AS pinned,
                 floor(power(1 - random(), -0.7) - 1)::int AS uses,
                 (ARRAY[0, 0.005, 0.02]::float8[])[1 + floor(3 * random())] AS rate,
                 CASE WHEN id % 33333 <> 9 THEN 0.5 + 0.5 * random() END::numeric(3, 2) AS confidence
          FROM busy) drawn";

pub fn run(server: &mut Server) -> Result<()> {
    heading("Formulas on busy", &["ORDER BY", "scan, ms", "decay, ms", "speed-up", "recall"]);
    let busy = server.workload("busy")?;
    server.run("DROP TABLE IF EXISTS weighted")?;
    let workload = server.derived(&busy, "weighted", &TABLE.replace("NOW", NOW))?.first(30);
    let included = "INCLUDE (importance, stars, level, pinned, uses, used_at, rate, confidence)";
    server.index(&workload, "decay", &format!("{} {included}", Kind::Decay.definition(KEYS)))?;
    for formula in FORMULAS {
        let order = formula
            .replace("SCORE", "decay_score(SIM, ts, note_type, alpha => 0.8, profile => 'bench')")
            .replace("SIM", SIM)
            .replace("DAYS", "(extract(epoch FROM now() - ts) / 86400)");
        let query = top_ten("weighted", &order);
        let contenders = [using(None, "weighted", query.clone().sampled()), query];
        let outcomes = race(server, &workload, &contenders)?;
        let [scan, decay] = [0, 1].map(|at| outcomes[at].mean_millis);
        let recall = format!("{:.3}", outcomes[1].recall);
        row(&[
            &format!("`{formula}`"),
            &figure(scan),
            &figure(decay),
            &ratio(scan / decay),
            &recall,
        ]);
    }
    Ok(())
}
