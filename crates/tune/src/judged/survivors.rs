//! Keeps the rows of one query and type that some policy can put in the top k.
//!
//! A row cannot get there if k others are more similar and no older. With alpha above 0 each of
//! those scores strictly higher, so dropping the row does not even change a tie.

use rank::top::TopScores;
use rank::{Result, memory};

/// So many rows that are alike in every respect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    /// Minus infinity where it is missing.
    pub sim: f64,
    pub age_hours: f64,
    pub gain: f64,
    pub count: usize,
}

#[derive(Default)]
pub struct Survivors(Vec<Row>);

impl Survivors {
    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<Row>()
    }

    #[inline]
    pub fn add(&mut self, row: Row, k: usize) -> Result<()> {
        if self.0.len() == self.0.capacity() {
            // The sort needs as much again.
            memory::room_for(self.bytes())?;
            self.prune(k);
            // Half as many again, so that pruning costs a constant for each row.
            self.0.try_reserve_exact(self.0.len() / 2 + 4)?;
        }
        self.0.push(row);
        Ok(())
    }

    /// The survivors, in an order that does not depend on that of their arrival.
    pub fn finish(mut self, k: usize) -> Vec<Row> {
        self.prune(k);
        self.0
    }

    fn prune(&mut self, k: usize) {
        // A stable sort, because it merges the sorted start with the new rows.
        self.0.sort_by(|a, b| {
            a.age_hours
                .total_cmp(&b.age_hours)
                .then_with(|| b.sim.total_cmp(&a.sim))
                .then_with(|| a.gain.total_cmp(&b.gain))
        });
        self.0.dedup_by(|next, kept| {
            let alike = Row { count: kept.count, ..*next } == *kept;
            kept.count += if alike { next.count } else { 0 };
            alike
        });
        let mut best = TopScores::new(k);
        self.0.retain(|row| {
            let survives = best.last().is_none_or(|last| row.sim >= last);
            if survives {
                (0..row.count.min(k)).for_each(|_| best.add(row.sim));
            }
            survives
        });
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn survivors_are_the_rows_that_fewer_than_k_beat_in_any_order() {
        let random = &mut SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let (k, grain) = (random.random_range(1..6), random.random_range(1..60));
            let mut draw = || f64::from(random.random_range(0..grain));
            let mut rows: Vec<Row> = (0..200)
                .map(|_| Row { sim: draw(), age_hours: draw(), gain: 0.0, count: 1 })
                .collect();
            let survivors = |rows: &[Row]| {
                let mut survivors = Survivors::default();
                rows.iter().for_each(|&row| survivors.add(row, k).unwrap());
                survivors.finish(k)
            };
            let kept = survivors(&rows);
            let survives = |row: &&Row| {
                rows.iter()
                    .filter(|other| other.sim > row.sim && other.age_hours <= row.age_hours)
                    .count()
                    < k
            };
            assert!(kept.iter().all(|row| survives(&row)));
            assert_eq!(
                kept.iter().map(|row| row.count).sum::<usize>(),
                rows.iter().filter(survives).count()
            );
            rows.shuffle(random);
            assert_eq!(survivors(&rows), kept);
        }
    }
}
