//! Walks the index from the most promising entries to the least.
//!
//! Entries with equal leading columns form a group, which is in order of time. A skip scan, called
//! discovery here, goes through the groups from left to right. A group that ends on the page in hand
//! is read on the spot. Any other is split at `now` into two sides, each read moving away from it.
//! The side whose unread entries may rank highest goes next.
//!
//! An insert may land where a side has been, once VACUUM has deleted a page. Such rows are too new
//! for the snapshot, so entries behind a side are passed over.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::rc::Rc;

use rank::curve::Micros;
use topk::{Rank, RowId, Screen, Source, Summary};

use super::range::Window;
use super::reader::{Reader, Side};
use crate::pg::btree::{Key, Link, Page, Prefetcher, Prefix};
use crate::pg::value::Value;

/// A side reads more pages at a go as it gets further. All but the first are prefetched.
const SHORTEST_BURST: usize = 8;
const LONGEST_BURST: usize = 128;
/// Roughly what a waiting side and its group take.
const SIDE_BYTES: usize = 320;

struct Waiting {
    /// No unread entry of the side ranks higher.
    best: Rank,
    side: Side,
    next: Link,
}

impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        // Among equals the one that is under way goes on, which keeps reads sequential.
        (self.best, self.side.pages_read).cmp(&(other.best, other.side.pages_read))
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Waiting {}

/// How far discovery has come in one part of the range.
struct Discovery<'a> {
    position: usize,
    sought: Vec<Key<'a>>,
    window: Window,
    /// The latest group to be split. All groups up to it are dealt with.
    done: Option<Rc<Prefix>>,
    /// Whether `Walk::frontier` holds the page to go on from.
    has_page: bool,
}

pub struct Walk<'a> {
    reader: Reader<'a>,
    discovery: Option<Discovery<'a>>,
    frontier: Page,
    page: Page,
    waiting: BinaryHeap<Waiting>,
    max_waiting: usize,
}

impl Source for Walk<'_> {
    fn advance(&mut self, screen: &mut Screen) -> bool {
        if let Some(discovery) = self.discovery.take_if(|_| self.waiting.len() <= self.max_waiting)
        {
            let position = discovery.position;
            self.discovery =
                self.discover(discovery, screen).or_else(|| self.start_discovery(position + 1));
            return true;
        }
        match self.waiting.pop().filter(|waiting| screen.threshold().admits(waiting.best)) {
            Some(waiting) => self.read_burst(waiting, screen),
            None if self.discovery.is_some() => self.waiting.clear(),
            None => return false,
        }
        true
    }

    fn frontier(&self) -> Option<Vec<Summary<'_>>> {
        let side = &self.waiting.peek().filter(|_| self.discovery.is_none())?.side;
        Some(self.reader.summaries(Some(&side.group), side.window))
    }

    fn can_mark_dead(&self) -> bool {
        self.reader.tree.can_mark_dead()
    }

    fn mark_dead(&mut self, rows: &mut [(u32, RowId)], is_dead: &mut dyn FnMut(RowId) -> bool) {
        rows.sort_unstable();
        for on_page in rows.chunk_by(|a, b| a.0 == b.0) {
            self.reader.tree.mark_dead(
                on_page[0].0,
                &on_page.iter().map(|row| row.1).collect::<Vec<_>>(),
                is_dead,
            );
        }
    }
}

impl<'a> Walk<'a> {
    pub fn new(reader: Reader<'a>, memory_bytes: usize) -> Self {
        let [frontier, page] = [(); 2].map(|()| reader.tree.new_page());
        let walk = Self {
            reader,
            discovery: None,
            frontier,
            page,
            waiting: BinaryHeap::new(),
            max_waiting: memory_bytes / SIDE_BYTES,
        };
        Self { discovery: walk.start_discovery(0), ..walk }
    }

    fn start_discovery(&self, position: usize) -> Option<Discovery<'a>> {
        self.reader.range.part(position).map(|(sought, window)| Discovery {
            position,
            sought,
            window,
            done: None,
            has_page: false,
        })
    }

    fn wait(&mut self, side: Side, next: Link, screen: &mut Screen) {
        self.waiting.extend(self.reader.best(&side, screen).map(|best| Waiting {
            best,
            side,
            next,
        }));
    }

    fn read_burst(&mut self, Waiting { mut side, next, .. }: Waiting, screen: &mut Screen) {
        let tree = self.reader.tree;
        // Until there is a threshold every entry is a candidate, so the best pages go one by one.
        let is_wanting = screen.threshold().last().is_none()
            && screen.threshold().wanted().is_some()
            && !screen.has_bitmap();
        let last_page = side.pages_read
            + (side.pages_read / 2)
                .clamp(if is_wanting { 1 } else { SHORTEST_BURST }, LONGEST_BURST);
        let mut pinned = tree.pin(next);
        self.reader.forget();
        while tree.step(&mut self.page, pinned) {
            side.pages_read += 1;
            let link = self.page.link(side.rightward);
            let ahead = link.filter(|_| side.pages_read < last_page).map(|link| tree.pin(link));
            let prefetcher =
                ahead.as_ref().map(|ahead| ahead.prefetcher(self.page.len())).unwrap_or_default();
            let goes_on = self.reader.read(&self.page, &mut side, screen, prefetcher);
            let Some(link) = link.filter(|_| goes_on) else { return };
            match ahead.filter(|_| !screen.is_full()) {
                Some(ahead) => pinned = ahead,
                None => return self.wait(side, link, screen),
            }
        }
    }

    /// Deals with one page. `None` once this part of the range has no more groups.
    fn discover(
        &mut self,
        mut discovery: Discovery<'a>,
        screen: &mut Screen,
    ) -> Option<Discovery<'a>> {
        let tree = self.reader.tree;
        if !discovery.has_page {
            discovery.has_page = match &discovery.done {
                None => tree.seek(&mut self.frontier, discovery.sought.iter().copied(), false),
                Some(group) => tree.seek(&mut self.frontier, self.reader.keys(group), true),
            };
            discovery.has_page.then_some(())?;
        }
        if !self
            .reader
            .read_whole_groups(
                &self.frontier,
                &discovery.sought,
                discovery.window,
                discovery.done.as_deref(),
                screen,
            )
            .ok()?
        {
            let next = tree.pin(self.frontier.link(true)?);
            tree.step(&mut self.frontier, next);
            return Some(discovery);
        }
        let group = Rc::new(self.reader.prefix.clone());
        if self.reader.range.allows(&group) {
            self.split(&group, discovery.window, screen);
        }
        // The page in hand serves again if the group ends on it.
        discovery.has_page = self.frontier.entries(false).next().is_some_and(|last| {
            tree.load_prefix(&mut self.reader.prefix, last);
            tree.place(&self.reader.prefix, self.reader.keys(&group)).is_gt()
        });
        discovery.done = Some(group);
        (discovery.sought.len() < self.reader.range.time_column).then_some(discovery)
    }

    /// Reads the page on which a group passes `now`, and queues its two sides.
    fn split(&mut self, group: &Rc<Prefix>, window: Window, screen: &mut Screen) {
        let (tree, range) = (self.reader.tree, self.reader.range);
        let (stored, pivot) = range.pivot(window);
        tree.seek(
            &mut self.frontier,
            self.reader
                .keys(group)
                .chain([tree.key(range.time_column, Some(Value::integer(stored)))]),
            false,
        );
        // Entries at the pivot itself lie to the right.
        let descending = tree.is_descending(range.time_column);
        let future = pivot + Micros::from(descending);
        for (rising, times) in [
            (false, Window { to: future - 1, ..Window::ALL }),
            (true, Window { from: future, ..Window::ALL }),
        ] {
            let mut side = Side {
                group: group.clone(),
                window: window.within(times),
                rising,
                rightward: rising != descending,
                pages_read: 0,
            };
            self.reader.forget();
            if !side.window.is_empty()
                && self.reader.read(&self.frontier, &mut side, screen, Prefetcher::default())
                && let Some(next) = self.frontier.link(side.rightward)
            {
                self.wait(side, next, screen);
            }
        }
    }
}
