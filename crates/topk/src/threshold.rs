//! The best ranks so far, which say what a row must reach to matter.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, TryReserveError};

use foldhash::HashMap;

use crate::rank::Rank;

#[derive(Clone, Default)]
pub struct Threshold {
    /// `None` wants every row.
    wanted: Option<usize>,
    /// Whether rows that tie with the last wanted one are wanted too.
    ties: bool,
    /// Earlier batches have returned every row of this rank or more.
    ceiling: Option<Rank>,
    rows: BinaryHeap<Reverse<Rank>>,
    /// Where the best groups are wanted: each one's best rank, by its id and in order.
    groups: HashMap<u64, Rank>,
    groups_in_order: BTreeSet<(Rank, u64)>,
    /// The last of the wanted ranks, once there are that many.
    last: Option<Rank>,
}

impl Threshold {
    /// An upper bound on what each wanted row takes.
    pub const BYTES_PER_ROW: usize = 2 * size_of::<Rank>();

    pub fn new(wanted: Option<usize>, ties: bool) -> Self {
        Self { wanted: wanted.map(|wanted| wanted.max(1)), ties, ..Self::default() }
    }

    /// The threshold of the batch after this one, unless this one has every row that is left.
    pub fn next_batch(&self, wanted: Option<usize>) -> Option<Self> {
        Some(Self { ceiling: Some(self.last?), ..Self::new(wanted, true) })
    }

    /// This threshold before any row was added, wanting every row.
    #[must_use]
    pub fn unlimited(&self) -> Self {
        Self { ceiling: self.ceiling, ..Self::new(None, true) }
    }

    pub fn wanted(&self) -> Option<usize> {
        self.wanted
    }

    pub fn is_first_batch(&self) -> bool {
        self.ceiling.is_none()
    }

    /// The rank of the last wanted row, once there are that many.
    #[inline]
    pub fn last(&self) -> Option<Rank> {
        self.last
    }

    /// Whether a row whose rank is at most `bound` may still be wanted.
    #[inline]
    pub fn admits(&self, bound: Rank) -> bool {
        self.last.is_none_or(|last| if self.ties { bound >= last } else { bound > last })
    }

    /// Takes a row's rank, and the id of its group if groups are wanted. Two groups may share an id,
    /// which only keeps the threshold lower. True if the row is among the best so far.
    #[inline]
    pub fn add(&mut self, rank: Rank, group: Option<u64>) -> Result<bool, TryReserveError> {
        let is_wanted = self.admits(rank) && self.ceiling.is_none_or(|ceiling| rank < ceiling);
        if let Some(wanted) = self.wanted.filter(|_| is_wanted) {
            self.rows.try_reserve(1)?;
            self.last = match group {
                None => self.add_row(rank, wanted),
                Some(group) => self.add_to_group(rank, group, wanted),
            };
        }
        Ok(is_wanted)
    }

    fn add_row(&mut self, rank: Rank, wanted: usize) -> Option<Rank> {
        if self.rows.len() < wanted {
            self.rows.push(Reverse(rank));
        } else if let Some(mut last) = self.rows.peek_mut() {
            *last = Reverse(rank);
        }
        self.rows.peek().filter(|_| self.rows.len() == wanted).map(|last| last.0)
    }

    fn add_to_group(&mut self, rank: Rank, group: u64, wanted: usize) -> Option<Rank> {
        let best = self.groups.entry(group).or_insert(rank);
        self.groups_in_order.remove(&(*best, group));
        *best = rank.max(*best);
        self.groups_in_order.insert((*best, group));
        if self.groups.len() > wanted
            && let Some((_, dropped)) = self.groups_in_order.pop_first()
        {
            self.groups.remove(&dropped);
        }
        self.groups_in_order.first().filter(|_| self.groups.len() == wanted).map(|last| last.0)
    }
}
