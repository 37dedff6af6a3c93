//! One round of a scan: the rows that it has scored, and what a row must reach to join them.

use rank::top::TopScores;

use crate::pg::custom_scan::Next;
use crate::pg::node::{Node, Program};
use crate::pg::sort::{Layout, Sorter};

/// Which rows a round returns.
#[derive(Clone)]
pub struct Goal {
    /// The best so many. Partitions that ran earlier have put their scores in. `None` wants all.
    pub top: Option<TopScores>,
    /// Whether those that tie with the last one are wanted too.
    pub ties: bool,
    /// Earlier rounds have returned every row with this score or more.
    pub ceiling: f64,
}

pub struct Round {
    pub goal: Goal,
    /// The score that a row must reach.
    pub least: f64,
    score: Program,
    sorter: Sorter,
}

impl Round {
    pub fn new(
        goal: Goal,
        score: Program,
        layout: &Layout,
        floor: f64,
        memory_bytes: usize,
    ) -> Self {
        let bound = goal.top.as_ref().filter(|_| !goal.ties).map(TopScores::wanted);
        let sorter = Sorter::new(layout, memory_bytes, bound);
        let mut round = Self { goal, least: floor, score, sorter };
        round.raise_least();
        round
    }

    /// The lowest score that the round returns, once it has found all that it wants.
    pub fn cutoff(&self) -> Option<f64> {
        self.goal.top.as_ref()?.last()
    }

    fn raise_least(&mut self) {
        if let Some(cutoff) = self.cutoff() {
            self.least = self.least.max(if self.goal.ties { cutoff } else { cutoff.next_up() });
        }
    }

    /// Scores the node's current row, which has passed the filter. Returns the score if the row is kept for now.
    #[inline]
    pub fn consider(&mut self, node: Node, layout: &Layout) -> Option<f64> {
        let score = node.eval(self.score).expect("a score is never NULL").float();
        let wanted = self.least <= score && score < self.goal.ceiling;
        if wanted {
            self.sorter.put(layout, score);
            if let Some(top) = &mut self.goal.top {
                top.add(score);
            }
            self.raise_least();
        }
        wanted.then_some(score)
    }

    pub fn finish(&mut self) {
        self.sorter.sort();
    }

    pub fn emit(&mut self, layout: &Layout) -> Next {
        let cutoff = self.cutoff().unwrap_or(f64::NEG_INFINITY);
        self.sorter.emit(layout, cutoff)
    }
}
