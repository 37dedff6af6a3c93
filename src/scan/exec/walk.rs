//! Walks the index from the most recent entries to the least.
//!
//! Entries with equal leading columns form a group, which is in order of time. Discovery goes
//! through the groups from left to right. A group that ends on the page in hand is read on the
//! spot. Any other gets two walkers, which leave `now` in opposite directions; the walker whose
//! next entries may be the most recent goes next.
//!
//! An insert may land left of where a walker has been, once VACUUM has deleted a page. Such rows
//! are too new for the snapshot, so entries behind a walker are passed over.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::rc::Rc;

use rank::curve::{Fade, Micros};

use super::range::{Range, Window};
use super::sieve::Sieve;
use crate::pg::btree::{BTree, Key};
use crate::pg::buffer::Prefetcher;
use crate::pg::page::{Entry, Head, Link, Page};
use crate::pg::value::Value;

/// A walker reads more pages at a go as it gets further. All but the first are prefetched.
const SHORTEST_BURST: usize = 8;
const LONGEST_BURST: usize = 32;
/// Roughly what a waiting walker and its group take.
const WALKER_BYTES: usize = 320;

struct Group {
    head: Head,
    fade: Option<Fade>,
}

struct Walker {
    group: Rc<Group>,
    /// The times that are still to be read.
    window: Window,
    /// Whether time rises along the way.
    rising: bool,
    rightward: bool,
    /// No unread entry is more recent.
    recency: f64,
    pages_read: usize,
}

/// A walker, and the page that it reads next.
struct Waiting(Walker, Link);

impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        // Among equals the one that is under way goes on, which keeps reads sequential.
        self.0.recency.total_cmp(&other.0.recency).then(self.0.pages_read.cmp(&other.0.pages_read))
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
struct Discovery {
    position: usize,
    prefix: Vec<Key<'static>>,
    window: Window,
    /// The latest group to get walkers. All groups up to it are dealt with.
    done: Option<Rc<Group>>,
    /// Whether `Walk::frontier` holds the page to go on from.
    has_page: bool,
}

impl Discovery {
    fn of(range: &Range, position: usize) -> Option<Self> {
        range.part(position).map(|(prefix, window)| Self {
            position,
            prefix,
            window,
            done: None,
            has_page: false,
        })
    }
}

/// Reads entries off pages.
struct Reader<'a> {
    tree: &'a BTree,
    range: &'a Range,
    /// The head of the latest entry.
    head: Head,
    /// On which side of the current walker's group that head lies.
    side: Ordering,
}

pub struct Walk<'a> {
    reader: Reader<'a>,
    discovery: Option<Discovery>,
    frontier: Page,
    page: Page,
    waiting: BinaryHeap<Waiting>,
    max_waiting: usize,
}

impl<'a> Walk<'a> {
    pub fn new(tree: &'a BTree, range: &'a Range, memory_bytes: usize) -> Self {
        Self {
            reader: Reader { tree, range, head: Head::default(), side: Ordering::Equal },
            discovery: Discovery::of(range, 0),
            frontier: tree.new_page(),
            page: tree.new_page(),
            waiting: BinaryHeap::new(),
            max_waiting: memory_bytes / WALKER_BYTES,
        }
    }

    /// No unread entry is more recent. `None` once all are read.
    pub fn recency(&self) -> Option<f64> {
        if self.discovery.is_some() {
            Some(1.0)
        } else {
            self.waiting.peek().map(|waiting| waiting.0.recency)
        }
    }

    pub fn is_discovering(&self) -> bool {
        self.discovery.is_some()
    }

    /// Reads a page or a few. Walkers stop where rows no more similar than `cap` cannot win.
    pub fn advance(&mut self, sieve: &mut Sieve, cap: f64, max_candidates: usize) {
        if let Some(discovery) = self.discovery.take_if(|_| self.waiting.len() <= self.max_waiting)
        {
            let position = discovery.position;
            self.discovery = self
                .discover(discovery, sieve)
                .or_else(|| Discovery::of(self.reader.range, position + 1));
        } else if let Some(Waiting(walker, link)) =
            self.waiting.pop().filter(|waiting| sieve.may_win(cap, waiting.0.recency))
        {
            self.burst(walker, link, sieve, cap, max_candidates);
        }
    }

    fn burst(
        &mut self,
        mut walker: Walker,
        link: Link,
        sieve: &mut Sieve,
        cap: f64,
        max_candidates: usize,
    ) {
        let tree = self.reader.tree;
        // Until there is a score to beat every entry is a candidate, so the best pages go one by one.
        let shortest = if sieve.least == f64::NEG_INFINITY { 1 } else { SHORTEST_BURST };
        let last_page = walker.pages_read + (walker.pages_read / 2).clamp(shortest, LONGEST_BURST);
        let mut pinned = tree.pin(link);
        self.reader.head.forget();
        while tree.step(&mut self.page, pinned) {
            walker.pages_read += 1;
            let link = self.page.link(walker.rightward);
            let ahead = link.filter(|_| walker.pages_read < last_page).map(|link| tree.pin(link));
            let prefetcher =
                ahead.as_ref().map(|ahead| ahead.prefetcher(self.page.len())).unwrap_or_default();
            let goes_on = self.reader.read(&self.page, &mut walker, sieve, prefetcher);
            let Some(link) = link.filter(|_| goes_on) else { return };
            match ahead.filter(|_| {
                sieve.may_win(cap, walker.recency) && sieve.candidates.len() < max_candidates
            }) {
                Some(ahead) => pinned = ahead,
                None => return self.waiting.push(Waiting(walker, link)),
            }
        }
    }

    /// Deals with one page. `None` once this part of the range has no more groups.
    fn discover(&mut self, mut discovery: Discovery, sieve: &mut Sieve) -> Option<Discovery> {
        let tree = self.reader.tree;
        if !discovery.has_page {
            discovery.has_page = match &discovery.done {
                None => tree.seek(&mut self.frontier, discovery.prefix.iter().copied(), false),
                Some(group) => tree.seek(&mut self.frontier, self.reader.keys(&group.head), true),
            };
            discovery.has_page.then_some(())?;
        }
        if !self.reader.read_whole_groups(&self.frontier, &discovery, sieve).ok()? {
            let next = tree.pin(self.frontier.link(true)?);
            tree.step(&mut self.frontier, next);
            return Some(discovery);
        }
        let group = Rc::new(Group {
            fade: sieve.group_fade(&self.reader.head),
            head: self.reader.head.clone(),
        });
        if self.reader.range.allows(&group.head) {
            self.start_walkers(&group, discovery.window, sieve);
        }
        // The page in hand serves again if the group ends on it.
        discovery.has_page = self.frontier.entries(false).next().is_some_and(|last| {
            tree.load_head(&mut self.reader.head, last);
            tree.place(&self.reader.head, self.reader.keys(&group.head)).is_gt()
        });
        discovery.done = Some(group);
        (discovery.prefix.len() < self.reader.range.time_column).then_some(discovery)
    }

    fn start_walkers(&mut self, group: &Rc<Group>, window: Window, sieve: &mut Sieve) {
        let Reader { tree, range, .. } = self.reader;
        let (stored, pivot) = range.pivot(window);
        let keys = self
            .reader
            .keys(&group.head)
            .chain([tree.key(range.time_column, Some(Value::integer(stored)))]);
        tree.seek(&mut self.frontier, keys, false);
        // Entries at the pivot itself lie to the right.
        let descending = tree.is_descending(range.time_column);
        let future = pivot + Micros::from(descending);
        for (rising, side) in [
            (false, Window { from: Micros::MIN, to: future - 1 }),
            (true, Window { from: future, to: Micros::MAX }),
        ] {
            let (window, rightward) = (window.within(side), rising != descending);
            if window.is_empty() {
                continue;
            }
            let recency = sieve.recency(group.fade.as_ref(), range.least_age_hours(window));
            let mut walker =
                Walker { group: group.clone(), window, rising, rightward, recency, pages_read: 0 };
            self.reader.head.forget();
            let goes_on =
                self.reader.read(&self.frontier, &mut walker, sieve, Prefetcher::default());
            self.waiting.extend(
                self.frontier.link(rightward).filter(|_| goes_on).map(|link| Waiting(walker, link)),
            );
        }
    }
}

/// Discovery has passed the last entry with its prefix.
struct PastPrefix;

impl<'a> Reader<'a> {
    fn keys<'h>(&self, head: &'h Head) -> impl Iterator<Item = Key<'h>> + use<'a, 'h> {
        let tree = self.tree;
        (0..self.range.time_column).map(move |column| tree.key(column, head.value(column)))
    }

    /// Reads the groups that start and end on `page`. True if another starts there, whose head is then the latest.
    fn read_whole_groups(
        &mut self,
        page: &Page,
        discovery: &Discovery,
        sieve: &mut Sieve,
    ) -> Result<bool, PastPrefix> {
        let (tree, range) = (self.tree, self.range);
        let open_group = page.link(true).and(page.entries(false).next()).map(|entry| {
            let mut head = Head::default();
            tree.load_head(&mut head, entry);
            head
        });
        let (mut done, mut wanted) = (discovery.done.as_deref(), None);
        self.head.forget();
        for entry in page.entries(true) {
            if !self.head.fits(entry) {
                tree.load_head(&mut self.head, entry);
                let place = tree.place(&self.head, discovery.prefix.iter().copied());
                if place.is_gt() {
                    return Err(PastPrefix);
                }
                done = done.filter(|group| tree.place(&self.head, self.keys(&group.head)).is_le());
                let is_new = place.is_eq() && done.is_none();
                if is_new
                    && open_group
                        .as_ref()
                        .is_some_and(|open| tree.place(&self.head, self.keys(open)).is_eq())
                {
                    return Ok(true);
                }
                wanted = (is_new && range.allows(&self.head)).then(|| sieve.fade(&self.head));
            }
            let time = range.time(&self.head, entry);
            if let Some(fade) = wanted.as_ref().filter(|_| discovery.window.contains(time)) {
                let recency = sieve.recency(fade.as_ref(), range.age_hours(time));
                sieve.offer(&self.head, entry, recency);
            }
        }
        Ok(false)
    }

    /// Reads a walker's entries on `page`. False once it has no more that can win.
    /// The latest head must be forgotten, or be from this walker's previous page.
    fn read(
        &mut self,
        page: &Page,
        walker: &mut Walker,
        sieve: &mut Sieve,
        ahead: Prefetcher,
    ) -> bool {
        // Passing over an entry does no harm wherever it lies, but on the page that two walkers
        // share, the other's entries would be judged twice.
        let mut screened = walker.pages_read > 0;
        let least_closeness = sieve.least_closeness(walker.recency);
        let mut source = (page.entries(walker.rightward), ahead);
        while let Some(entry) = if screened {
            sieve.screen(&self.head, &mut source, least_closeness)
        } else {
            source.0.next()
        } {
            match self.locate(entry, walker) {
                Place::Behind => {}
                Place::Inside(time) => {
                    let age_hours = self.range.age_hours(time);
                    let mut recency = sieve.recency(walker.group.fade.as_ref(), age_hours);
                    // The walker may have started just short of `now`; from there on rows only get older.
                    if !sieve.may_win(1.0, recency) && self.range.is_past_now(time, walker.rising) {
                        return false;
                    }
                    if walker.group.fade.is_none() {
                        let fade = sieve.fade(&self.head);
                        recency = sieve.recency(fade.as_ref(), age_hours);
                    }
                    sieve.offer(&self.head, entry, recency);
                    screened = true;
                }
                Place::Past => return false,
            }
        }
        match page.entries(!walker.rightward).next().map(|last| self.locate(last, walker)) {
            Some(Place::Past) => return false,
            Some(Place::Inside(time)) => {
                *(if walker.rising { &mut walker.window.from } else { &mut walker.window.to }) =
                    time;
                walker.recency = sieve
                    .recency(walker.group.fade.as_ref(), self.range.least_age_hours(walker.window));
            }
            _ => {}
        }
        true
    }

    /// Makes the entry's head the latest, and says where the entry lies on the walker's way.
    fn locate(&mut self, entry: Entry, walker: &Walker) -> Place {
        if !self.head.fits(entry) {
            self.tree.load_head(&mut self.head, entry);
            self.side = if walker.group.head.fits(entry) {
                Ordering::Equal
            } else {
                self.tree.place(&self.head, self.keys(&walker.group.head))
            };
        }
        let time = self.range.time(&self.head, entry);
        let past = match self.side {
            Ordering::Equal if walker.window.contains(time) => return Place::Inside(time),
            Ordering::Equal => (time > walker.window.to) == walker.rising,
            side => side.is_gt() == walker.rightward,
        };
        if past { Place::Past } else { Place::Behind }
    }
}

enum Place {
    Behind,
    Inside(Micros),
    Past,
}
