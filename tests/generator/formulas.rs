//! Seeded formulas over the distance, columns of every type, and values that are fixed for the query.

use rand::prelude::*;

use crate::support::NOW;

/// The columns that formulas read besides `ts` and `note_type`, with their types and random values.
pub const WEIGHTS: [(&str, &str, &str); 11] = [
    (
        "weight",
        "float8",
        "CASE floor(random() * 90) WHEN 0 THEN NULL WHEN 1 THEN 'NaN' WHEN 2 THEN 'Infinity' WHEN 3 THEN '-0' WHEN 4 THEN -3 ELSE random() END",
    ),
    ("importance", "real", "CASE WHEN random() < 0.02 THEN 1 ELSE 0.1 + 0.3 * random() END"),
    ("stars", "smallint", "1 + floor(random() * 5)"),
    ("uses", "int", "CASE WHEN random() > 0.02 THEN floor(1 / (random() + 0.001)) - 1 END"),
    (
        "big",
        "bigint",
        "(ARRAY[0, -7, 9007199254740993, 9007199254740992, 4611686018427387905])[1 + floor(random() * 5)]",
    ),
    (
        "confidence",
        "numeric",
        "CASE floor(random() * 60) WHEN 0 THEN NULL WHEN 1 THEN 'NaN' WHEN 2 THEN 0.50000000000000000001 WHEN 3 THEN 0.49999999999999999999 ELSE round(random()::numeric, 1) END",
    ),
    ("pinned", "bool", "CASE WHEN random() > 0.02 THEN random() < 0.03 END"),
    ("level", "text", "(ARRAY['high', 'normal', 'low', NULL])[1 + floor(random() * 3.1)]"),
    (
        "used_at",
        "timestamptz",
        "CASE WHEN random() < 0.4 THEN timestamptz '2027-01-01 00:00Z' - power(10, random() * 9.5) * interval '1 second' END",
    ),
    ("day", "date", "date '2027-01-01' - (random() * 900)::int"),
    (
        "ttl",
        "interval",
        "(ARRAY[interval '1 day', '1 month', '36 hours', '1 year -3 days', '-2 weeks'])[1 + floor(random() * 5)]",
    ),
];

/// Writes the parts of one formula.
pub struct Formulas<'a> {
    pub random: &'a mut SmallRng,
    /// The time column, as a `timestamptz`.
    pub ts: &'a str,
}

impl Formulas<'_> {
    /// `#f` stands for a `float8`, `#n` a `numeric`, `#i` an integer, `#b` a boolean, `#t` a
    /// `timestamptz`, `#v` an interval, and `#s` for `similarity`.
    fn fill(&mut self, template: &str, depth: u32, similarity: &str) -> String {
        let mut parts = template.split('#');
        let mut text = format!("({}", parts.next().unwrap());
        for part in parts {
            let (kind, rest) = part.split_at(1);
            let (leaves, branches) = grammar(kind);
            let template =
                if depth == 0 || self.random.random_bool(0.25) { leaves } else { branches }
                    .choose(self.random)
                    .unwrap();
            text += &if *template == "SIM" {
                format!("({similarity})")
            } else {
                self.fill(template, depth.saturating_sub(1), similarity)
            };
            text += rest;
        }
        text.replace("NOW", NOW).replace("TS", self.ts) + ")"
    }

    /// A sort key that reads `similarity`.
    pub fn key(&mut self, similarity: &str) -> String {
        let wrappers = [
            "#s",
            "#s",
            "#s",
            "#s::real",
            "#s::numeric",
            "round(#s::numeric, 2)",
            "(10 * least(abs(#s), 9))::int",
            "#s > 0.3",
        ];
        let (wrapper, depth) =
            (wrappers.choose(self.random).unwrap(), self.random.random_range(1..5));
        self.fill(wrapper, depth, similarity)
    }

    /// An expression of any type that does not read the distance.
    pub fn other(&mut self) -> String {
        let (kind, depth) = (
            ["#f", "#n", "#i", "#b", "#b", "#t", "#t::date"].choose(self.random).unwrap(),
            self.random.random_range(0..4),
        );
        self.fill(kind, depth, "")
    }

    pub fn condition(&mut self) -> String {
        self.fill("#b", 2, "")
    }
}

/// The leaves and the branches of a kind. Most guard their arguments, so that few formulas raise an error.
fn grammar(kind: &str) -> (&'static [&'static str], &'static [&'static str]) {
    match kind {
        "s" => (
            &["SIM"],
            &[
                "#s + #f",
                "#f - #s",
                "#s * #f",
                "0.7 * #s + 0.3 * #f",
                "#s * #n",
                "#s + #i / 5.0",
                "#s / (1 + abs(#f))",
                "#f / (1.5 + abs(#s))",
                "-#s",
                "abs(#s)",
                "power(#s, 2)",
                "power(#s, 3)",
                "power(abs(#s), 0.5)",
                "2 ^ least(greatest(#s, -9), 9)",
                "exp(least(greatest(#s, -9), 9))",
                "ln(2 + abs(#s))",
                "log(1 + abs(#s))",
                "sqrt(abs(#s))",
                "round(20 * #s)",
                "floor(9 * #s)",
                "ceil(#s * 30)",
                "trunc(#s * 7)",
                "sign(#s)",
                "greatest(#s, #f)",
                "least(#s, #f, 0.9)",
                "coalesce(#s, #f)",
                "nullif(#s, #f)",
                "nullif(round(5 * #s), 1)",
                "CASE WHEN #b THEN #s ELSE #f END",
                "CASE WHEN #s > 0.4 THEN #f WHEN #b THEN #s END",
                "#s * #s",
                "#s::real::float8",
                "#s::numeric::float8",
                "(#s::real * importance)::float8",
                "decay_score(least(greatest(#s, -1), 1), #t, note_type, NOW)",
                "decay_score(least(greatest(#s, -1), 1), #t, level, coalesce(used_at, NOW), importance)",
                "decay_score(least(#s, 1) * (#s > -1)::int, TS, note_type, NOW, profile => coalesce(level, 'default'))",
                "#s * decay_recency(#t, 24 * stars, NOW)",
                "decay_similarity(#s, 'rrf', stars)",
                "decay_similarity(abs(#s), 'BM25', 1 + importance)",
                "decay_similarity(#s, CASE WHEN pinned THEN 'l2_distance' ELSE 'cosine_distance' END)",
            ],
        ),
        "f" => (
            &[
                "weight",
                "importance::float8",
                "0.25::float8",
                "(SELECT 0.5::float8)",
                "-2::float8",
                "0::float8",
                "stars::float8",
            ],
            &[
                "#f + #f",
                "#f - #f",
                "#f * #f",
                "#f / nullif(#f, 0)",
                "#n::float8",
                "#i::float8",
                "exp(-least(abs(#f), 99))",
                "ln(1 + abs(#f))",
                "sqrt(abs(#f))",
                "power(0.5, least(abs(#f), 99))",
                "power(-2::float8, stars)",
                "power(abs(#f), importance)",
                "greatest(#f, #f)",
                "least(#f, #f)",
                "coalesce(#f, #f)",
                "nullif(#f, #f)",
                "CASE WHEN #b THEN #f ELSE #f END",
                "round(#f)",
                "sign(#f)",
                "date_part('epoch', #v) / 864000",
                "date_part('day', #v)",
                "date_part('hour', #t)",
                "date_part('dow', #t)",
                "date_part('year', #t) - 2026",
                "date_part('epoch', #t) / 1e9",
                "cos(importance)",
                "decay_recency(#t, 100, NOW)",
                "decay_recency(#t, 1 + 500 * importance, NOW, 'Gauss', stars)",
                "decay_recency(#t, 30, coalesce(used_at, NOW), CASE WHEN pinned THEN 'linear' ELSE 'reciprocal' END)",
                "CASE level WHEN 'high' THEN 1 WHEN 'normal' THEN #f ELSE 0.2 END",
                "(importance + importance * importance)::float8",
            ],
        ),
        "n" => (
            &[
                "confidence",
                "0.3",
                "1e-30",
                "(SELECT 2.5)",
                "stars::numeric",
                "big::numeric",
                "importance::numeric",
            ],
            &[
                "#n + #n",
                "#n * #n",
                "#n - #n",
                "#n / nullif(#n, 0)",
                "#n / 7",
                "#f::numeric",
                "round(#n, 1)",
                "round(#n)",
                "round(#n, -1)",
                "trunc(#n, 2)",
                "floor(#n)",
                "ceil(#n)",
                "abs(#n)",
                "#n % 3",
                "div(#n, 0.7)",
                "exp(-least(abs(#n), 20))",
                "ln(1 + abs(#n))",
                "log(2, 1 + abs(#n))",
                "log(1 + abs(#n))",
                "sqrt(abs(#n))",
                "power(0.5, least(abs(#n), 20))",
                "least(abs(#n), 99)::numeric(5, 2)",
                "coalesce(#n, #n)",
                "greatest(#n, #n)",
                "extract(epoch FROM #v) / 86400",
                "extract(epoch FROM #v) / 86400",
                "extract(day FROM #v)",
                "extract(days FROM #v)",
                "extract(hour FROM #v)",
                "extract(month FROM #v)",
                "extract(year FROM #v)",
                "extract(minute FROM #v)",
                "extract(month FROM #t)",
                "extract(year FROM #t)",
                "extract(isodow FROM #t)",
                "extract(minute FROM #t)",
                "extract(doy FROM day)",
                "extract(epoch FROM day) / 1e9",
                "extract(epoch FROM #t::timestamp) / 1e9",
            ],
        ),
        "i" => (
            &["stars", "uses", "3", "-2", "(SELECT 4)", "tenant::int"],
            &[
                "#i + #i",
                "#i - #i",
                "#i::bigint * #i",
                "#i / 3",
                "#i / nullif(#i, 0)",
                "#i % 4",
                "#i % nullif(stars - 3, 0)",
                "abs(#i)",
                "-#i",
                "big",
                "big - 9007199254740992",
                "big / 3 % 5",
                "#b::int",
                "(importance * 10)::int",
                "(stars / 2.0)::int",
                "date '2027-01-01' - day",
                "day + 3 - date '2026-06-01'",
                "NOW::date - coalesce(used_at, NOW)::date",
                "least(#i, #i)",
                "nullif(#i, 3)",
                "CASE stars WHEN 1 THEN #i WHEN 2 THEN 0 END",
                "length(level)",
            ],
        ),
        "b" => (
            &[
                "pinned",
                "level = 'high'",
                "level IS NULL",
                "stars IN (1, 4)",
                "flag",
                "note_type = 'docs'",
                "used_at IS NULL",
            ],
            &[
                "#f > #f",
                "#f <= #f",
                "#f = #f",
                "#n >= #n",
                "#n = 0.5",
                "#n <> #n",
                "#i < #i",
                "#i = #i",
                "#t > #t",
                "#t >= NOW - interval '7 days'",
                "#t::date = day",
                "day < #t",
                "#t::timestamp <= #t",
                "#v < #v",
                "#v > interval '30 days'",
                "#b AND #b",
                "#b OR #b",
                "NOT #b",
                "#b IS TRUE",
                "#b IS NOT FALSE",
                "#b IS unknown",
                "#f IS NULL",
                "#i IS DISTINCT FROM #i",
                "#f BETWEEN 0.2 AND 0.6",
                "#b = #b",
                "decay_current(TS, used_at, NOW - interval '9 days')",
            ],
        ),
        "t" => (
            &["TS", "TS", "TS", "used_at", "NOW", "day::timestamptz"],
            &[
                "#t + #v",
                "#t - #v",
                "coalesce(#t, #t)",
                "greatest(#t, #t)",
                "#t::date::timestamptz",
                "#t::timestamp::timestamptz",
                "(day + #v)::timestamptz",
                "#t::timestamp AT TIME ZONE 'UTC'",
                "(#t AT TIME ZONE 'Asia/Tokyo')::timestamptz",
                "to_timestamp(1.79e9 + 1e6 * importance)",
                "CASE WHEN #b THEN #t ELSE #t END",
            ],
        ),
        _ => (
            &[
                "NOW - TS",
                "NOW - TS",
                "ttl",
                "interval '3 days'",
                "interval '1 month'",
                "age(NOW, TS)",
                "NOW - used_at",
            ],
            &[
                "#t - #t",
                "age(#t, #t)",
                "age(#t::timestamp, day::timestamp)",
                "#v + #v",
                "#v - #v",
                "-#v",
                "#v * importance",
                "0.5 * #v",
                "#v / 3",
                "stars * interval '1 day'",
                "greatest(#v, #v)",
                "least(#v, #v)",
                "coalesce(#v, #v)",
                "CASE WHEN #b THEN #v ELSE #v END",
                "make_interval(days => stars)",
            ],
        ),
    }
}
