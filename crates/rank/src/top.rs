//! The best scores so far, which say what a row must reach to matter.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// Orders a heap so that its top is the lowest score.
#[derive(Clone, Copy, PartialEq)]
struct Lowest(f64);

impl Eq for Lowest {}

impl Ord for Lowest {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.total_cmp(&self.0)
    }
}

impl PartialOrd for Lowest {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone)]
pub struct TopScores {
    wanted: usize,
    scores: BinaryHeap<Lowest>,
}

impl TopScores {
    pub fn new(wanted: usize) -> Self {
        Self { wanted, scores: BinaryHeap::new() }
    }

    pub fn wanted(&self) -> usize {
        self.wanted
    }

    #[inline]
    pub fn add(&mut self, score: f64) {
        if self.scores.len() < self.wanted {
            self.scores.push(Lowest(score));
        } else if let Some(mut lowest) = self.scores.peek_mut().filter(|lowest| lowest.0 < score) {
            *lowest = Lowest(score);
        }
    }

    /// The last of the wanted scores, once there are that many.
    #[inline]
    pub fn last(&self) -> Option<f64> {
        self.scores.peek().filter(|_| self.scores.len() == self.wanted).map(|lowest| lowest.0)
    }

    /// The scores, in no order.
    pub fn scores(&self) -> impl Iterator<Item = f64> {
        self.scores.iter().map(|score| score.0)
    }
}
