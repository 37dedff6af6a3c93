//! Measures one query under many policies.
//!
//! Only rows that score as well as a relevant one change a metric. So the others are visited from
//! the most similar down, until not even a recency of 1 would bring one that far.

use rank::curve::Fade;
use rank::metrics::{Ideal, Metric, Ranking};
use rank::score::Mix;

use super::survivors::Row;

/// A row, and the position of its type.
type TypedRow = (usize, Row);

/// A judged query's survivors.
pub struct Query {
    pub ideal: Ideal,
    relevant: Vec<TypedRow>,
    /// Most similar first.
    others: Vec<TypedRow>,
    /// The positions of the types that the rows have, in order.
    pub types: Vec<usize>,
}

impl Query {
    /// Leaves out rows that are behind every relevant one under every policy.
    pub fn new(ideal: Ideal, mut by_type: Vec<(usize, Vec<Row>)>) -> Self {
        by_type.sort_by_key(|(position, _)| *position);
        let rows = by_type
            .into_iter()
            .flat_map(|(position, rows)| rows.into_iter().map(move |row| (position, row)));
        let (relevant, mut others): (Vec<TypedRow>, Vec<TypedRow>) =
            rows.partition(|(_, row)| row.gain > 0.0);
        others.retain(|(position, row)| {
            relevant.iter().any(|(other, best)| {
                other != position || row.sim >= best.sim || row.age_hours < best.age_hours
            })
        });
        others.shrink_to_fit();
        others.sort_by(|a, b| b.1.sim.total_cmp(&a.1.sim));
        let mut types: Vec<usize> = relevant.iter().chain(&others).map(|row| row.0).collect();
        types.sort_unstable();
        types.dedup();
        types.shrink_to_fit();
        Self { ideal, relevant, others, types }
    }

    pub fn ages(&self) -> impl Iterator<Item = f64> {
        self.relevant.iter().chain(&self.others).map(|(_, row)| row.age_hours)
    }

    pub fn has_type(&self, position: usize) -> bool {
        self.types.binary_search(&position).is_ok()
    }
}

#[inline(always)]
fn score(mix: Mix, row: &Row, recency: f64) -> f64 {
    // A missing similarity stays minus infinity, so that it sorts last.
    mix.score(if row.sim == f64::NEG_INFINITY { f64::NAN } else { row.sim }, recency)
}

/// One query under one set of fades. Its memory is reused from query to query.
pub struct Trial {
    k: usize,
    metric: Metric,
    /// The recencies of the relevant rows, and of as many others as were needed so far.
    relevant: Vec<f64>,
    others: Vec<f64>,
    ranking: Ranking,
}

impl Trial {
    pub fn new(k: usize, metric: Metric) -> Self {
        Self { k, metric, relevant: Vec::new(), others: Vec::new(), ranking: Ranking::new(k) }
    }

    /// The whole top k, for all the metrics.
    pub fn rank(&mut self, query: &Query, fades: &[Fade], mix: Mix) -> &Ranking {
        self.ranking.clear();
        for (position, row) in query.relevant.iter().chain(&query.others) {
            self.ranking.add(
                score(mix, row, fades[*position].recency(row.age_hours)),
                row.count,
                row.gain,
            );
        }
        &self.ranking
    }

    /// The metric under each of `mixes`.
    pub fn measure<'a>(
        &'a mut self,
        query: &'a Query,
        fades: &'a [Fade],
        mixes: &'a [Mix],
    ) -> impl Iterator<Item = f64> {
        self.relevant.clear();
        self.relevant.extend(
            query.relevant.iter().map(|(position, row)| fades[*position].recency(row.age_hours)),
        );
        self.others.clear();
        mixes.iter().map(move |&mix| self.measure_one(query, fades, mix))
    }

    #[inline]
    fn measure_one(&mut self, query: &Query, fades: &[Fade], mix: Mix) -> f64 {
        let relevant = query.relevant.iter().zip(&self.relevant);
        let relevant = relevant.map(|((_, row), &recency)| (score(mix, row, recency), row));
        let (lowest, highest) = (relevant.clone())
            .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), (score, _)| {
                (low.min(score), high.max(score))
            });
        // MRR only asks where the first relevant row is.
        let lowest = if self.metric == Metric::Mrr { highest } else { lowest };

        // Of rows above all relevant ones, only the number matters.
        let (mut above, mut is_mingled) = (0, false);
        self.ranking.clear();
        for (at, (position, row)) in query.others.iter().enumerate() {
            if score(mix, row, 1.0) < lowest {
                break;
            }
            if at == self.others.len() {
                self.others.push(fades[*position].recency(row.age_hours));
            }
            let score = score(mix, row, self.others[at]);
            above += if score > highest { row.count } else { 0 };
            if above >= self.k {
                return 0.0;
            }
            if (score >= lowest) & (score <= highest) {
                is_mingled = true;
                self.ranking.add(score, row.count, 0.0);
            }
        }
        if self.metric == Metric::Mrr && !is_mingled && !query.relevant.is_empty() {
            return 1.0 / (above + 1) as f64;
        }
        self.ranking.add(f64::INFINITY, above, 0.0);
        relevant.for_each(|(score, row)| self.ranking.add(score, row.count, row.gain));
        self.ranking.measure(self.metric, &query.ideal)
    }

    /// The query with only the rows that count under `mix`, however the type at `position` fades.
    /// `None` if that type has no such row.
    pub fn narrowed(
        &mut self,
        query: &Query,
        fades: &[Fade],
        mix: Mix,
        position: usize,
    ) -> Option<Query> {
        let at_least = |(own, row): &TypedRow| {
            score(mix, row, if *own == position { 0.0 } else { fades[*own].recency(row.age_hours) })
        };
        let lowest = query.relevant.iter().map(at_least).fold(f64::INFINITY, f64::min);
        let reach = query.others.partition_point(|(_, row)| score(mix, row, 1.0) >= lowest);
        query.relevant.iter().chain(&query.others[..reach]).find(|row| row.0 == position)?;

        self.ranking.clear();
        let mut others = Vec::new();
        for typed @ (own, row) in &query.others[..reach] {
            let floor = self.ranking.least().max(lowest);
            if score(mix, row, 1.0) < floor {
                break;
            }
            let score = at_least(typed);
            if *own == position || score >= floor {
                self.ranking.add(score, row.count, 0.0);
                others.push(*typed);
            }
        }
        let has_type = query.relevant.iter().chain(&others).any(|row| row.0 == position);
        has_type.then(|| Query {
            ideal: query.ideal.clone(),
            relevant: query.relevant.clone(),
            others,
            types: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use rank::name::Keyword;
    use rank::score::Blend;

    use super::*;

    #[test]
    fn shortcuts_measure_what_a_ranking_of_every_row_does() {
        let random = &mut SmallRng::seed_from_u64(1);
        for _ in 0..3000 {
            let (k, metric) = (random.random_range(1..6), Metric::WORDS.choose(random).unwrap().1);
            let mut ideal = Ideal::default();
            let rows: Vec<(usize, Vec<Row>)> = (0..20)
                .map(|at| {
                    let sim = *[f64::NEG_INFINITY, -0.5, 0.0, 0.25, 0.5, 0.6, 1.0]
                        .choose(random)
                        .unwrap();
                    let gain = f64::from(at == 0 || random.random_bool(0.05));
                    ideal.add(gain, k);
                    let row =
                        Row { sim, age_hours: random.random_range(0..4).into(), gain, count: 1 };
                    (random.random_range(0..3), vec![row])
                })
                .collect();
            let mut fades =
                [(); 3].map(|()| Fade::plain(*[0.5, 2.0, f64::INFINITY].choose(random).unwrap()));
            let mix = Mix {
                alpha: random.random_range(0.1..1.0),
                blend: Blend::WORDS.choose(random).unwrap().1,
            };
            let (query, mut trial) =
                (Query::new(ideal.clone(), rows.clone()), Trial::new(k, metric));
            let narrowed = trial.narrowed(&query, &fades, mix, 0);
            let before = trial.measure(&query, &fades, &[mix]).sum::<f64>();
            fades[0].half_life_hours = 1.0;

            let mut all = Ranking::new(k);
            for (position, rows) in &rows {
                all.add(
                    score(mix, &rows[0], fades[*position].recency(rows[0].age_hours)),
                    1,
                    rows[0].gain,
                );
            }
            let mut measure = |query: &Query| trial.measure(query, &fades, &[mix]).sum::<f64>();
            for measured in [measure(&query), narrowed.as_ref().map_or(before, measure)] {
                assert!((measured - all.measure(metric, &ideal)).abs() < 1e-12, "{rows:?} {mix:?}");
            }
        }
    }
}
