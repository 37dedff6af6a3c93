//! Shows the entries of a page to the screen.

use std::cmp::Ordering;

use quant::sketch::Probe;
use rank::curve::{self, Micros};
use topk::{Band, Closeness, Rank, Region, Screen, Summary};

use super::range::{Range, Window};
use crate::pg::btree::{BTree, Entries, Entry, Key, Page, Prefetcher, Prefix};

/// A band is found for the entries up to a quarter older than a page's. More would make it narrower.
const AGE_PER_BAND: Micros = 4;

/// The entries of one group on one side of `now`, which are read moving away from it.
pub struct Side {
    pub group: std::rc::Rc<Prefix>,
    /// The times that are still to be read.
    pub window: Window,
    /// Whether time rises along the way.
    pub rising: bool,
    pub rightward: bool,
    pub pages_read: usize,
}

enum Place {
    Behind,
    Inside(Micros),
    Past,
}

/// Discovery has passed the last entry with the values that it sought.
pub struct PastRange;

pub struct Reader<'a> {
    pub tree: &'a BTree<'a>,
    pub range: &'a Range<'a>,
    probe: &'a Probe,
    equal_means_identical: &'a [bool],
    /// The prefix of the latest entry.
    pub prefix: Prefix,
    /// On which side of the current group that prefix lies.
    side: Ordering,
    /// The same for the prefix before that one. Entries with and without a NULL have different ones, and may alternate.
    previous: (Prefix, Ordering),
    /// The times of the screen's current region, with its band and the threshold that it was found for.
    region: Option<(Window, Option<Band>, Option<Rank>)>,
}

impl<'a> Reader<'a> {
    pub fn new(
        tree: &'a BTree<'a>,
        range: &'a Range<'a>,
        probe: &'a Probe,
        equal_means_identical: &'a [bool],
    ) -> Self {
        Self {
            tree,
            range,
            probe,
            equal_means_identical,
            prefix: Prefix::default(),
            side: Ordering::Equal,
            previous: (Prefix::default(), Ordering::Equal),
            region: None,
        }
    }

    /// Must come before the first page of another group or side.
    pub fn forget(&mut self) {
        self.prefix.forget();
        self.previous.0.forget();
        self.region = None;
    }

    pub fn keys<'k>(&self, prefix: &'k Prefix) -> impl Iterator<Item = Key<'k>> + use<'k>
    where
        'a: 'k,
    {
        let tree: &'k BTree<'k> = self.tree;
        (0..self.range.time_column).map(move |column| tree.key(column, prefix.value(column)))
    }

    /// What is known about a group's entries within a window of time.
    pub fn summaries<'g>(&self, group: Option<&'g Prefix>, window: Window) -> Vec<Summary<'g>> {
        let summary = |column: usize| match (self.equal_means_identical.get(column), group) {
            (Some(true), Some(group)) => Summary::Same(group.stored(column)),
            _ if column == self.range.time_column => self.range.summary(window),
            _ => Summary::Unknown,
        };
        (0..self.tree.column_count()).map(summary).collect()
    }

    /// No unread entry of a side ranks higher. `None` if none can win.
    pub fn best(&mut self, side: &Side, screen: &mut Screen) -> Option<Rank> {
        self.region = None;
        let best = screen.best(Region {
            columns: &self.summaries(Some(&side.group), side.window),
            has_odd_vectors: true,
        });
        best.filter(|&best| screen.threshold().admits(best))
    }

    /// Reads the groups that start and end on `page`, after the group `done` and with the `sought`
    /// values. True if another starts there, whose prefix is then the latest.
    pub fn read_whole_groups(
        &mut self,
        page: &Page,
        sought: &[Key],
        window: Window,
        mut done: Option<&Prefix>,
        screen: &mut Screen,
    ) -> Result<bool, PastRange> {
        let (tree, range) = (self.tree, self.range);
        let open_group = page.link(true).and(page.entries(false).next()).map(|entry| {
            let mut prefix = Prefix::default();
            tree.load_prefix(&mut prefix, entry);
            prefix
        });
        let (mut is_wanted, mut band) = (false, None);
        self.forget();
        for entry in page.entries(true) {
            if !self.prefix.fits(entry) {
                tree.load_prefix(&mut self.prefix, entry);
                let place = tree.place(&self.prefix, sought.iter().copied());
                if place.is_gt() {
                    return Err(PastRange);
                }
                done = done.filter(|group| tree.place(&self.prefix, self.keys(group)).is_le());
                let is_new = place.is_eq() && done.is_none();
                if is_new
                    && open_group
                        .as_ref()
                        .is_some_and(|open| tree.place(&self.prefix, self.keys(open)).is_eq())
                {
                    return Ok(true);
                }
                is_wanted = is_new && range.allows(&self.prefix);
            }
            if is_wanted && window.contains(range.time(&self.prefix, entry)) {
                // These groups are too small for a band of their own, so they share one for any row.
                let band = band.get_or_insert_with(|| {
                    screen.enter(Region {
                        columns: &self.summaries(None, window),
                        has_odd_vectors: true,
                    })
                });
                if let Some(band) = *band {
                    self.offer(page, entry, band, screen);
                }
            }
        }
        Ok(false)
    }

    /// Reads a side's entries on `page`. False once it has no more that can win.
    pub fn read(
        &mut self,
        page: &Page,
        side: &mut Side,
        screen: &mut Screen,
        ahead: Prefetcher,
    ) -> bool {
        let Some(last) = page.entries(!side.rightward).next() else { return true };
        let near = if side.rising { side.window.from } else { side.window.to };
        // On most pages every entry is inside. On the first and the last, the ends must be looked for.
        let (far, goes_on) = match self.locate(last, side) {
            Place::Behind => return true,
            Place::Inside(time) => (time, true),
            Place::Past => {
                match page.entries(!side.rightward).find_map(|entry| self.time_inside(entry, side))
                {
                    Some(time) => (time, false),
                    None => return false,
                }
            }
        };
        let is_first = side.pages_read == 0;
        let near = if is_first {
            page.entries(side.rightward)
                .find_map(|entry| self.time_inside(entry, side))
                .unwrap_or(near)
        } else {
            near
        };
        let band = self.band(Window::between(near, far), side, screen);
        if let Some(band) = band {
            self.read_entries(page, side, Window::between(near, far), band, screen, ahead);
        }
        *(if side.rising { &mut side.window.from } else { &mut side.window.to }) = far;
        goes_on && (band.is_some() || self.best(side, screen).is_some())
    }

    /// The band of a page's entries. `None` if none of them can win.
    fn band(&mut self, times: Window, side: &Side, screen: &mut Screen) -> Option<Band> {
        let threshold = screen.threshold().last();
        if let Some((_, band, _)) = self.region.filter(|region| {
            region.0.contains(times.from) && region.0.contains(times.to) && region.2 == threshold
        }) {
            return band;
        }
        let reach = self.range.age(if side.rising { times.from } else { times.to }) / AGE_PER_BAND;
        let further =
            |time: Micros, further: Micros| if curve::is_finite(further) { further } else { time };
        let window = match side.rising {
            true => Window { to: further(times.to, times.to.saturating_add(reach)), ..times },
            false => {
                Window { from: further(times.from, times.from.saturating_sub(reach)), ..times }
            }
        };
        let band = screen.enter(Region {
            columns: &self.summaries(Some(&side.group), window),
            has_odd_vectors: true,
        });
        self.region = Some((window, band, threshold));
        band
    }

    fn read_entries(
        &mut self,
        page: &Page,
        side: &Side,
        times: Window,
        band: Band,
        screen: &mut Screen,
        ahead: Prefetcher,
    ) {
        let mut source = (page.entries(side.rightward), ahead);
        // Passing over an entry does no harm wherever it lies, but on the page that two sides share,
        // the other's entries would be counted twice.
        let mut is_screened = side.pages_read > 0;
        let (tree, has_policy, has_row_bands) =
            (self.tree, screen.has_policy(), screen.has_row_bands());
        let limit =
            |band: Band| if band.low == f64::NEG_INFINITY { band.high } else { f64::NEG_INFINITY };
        let (region_limit, mut passed_over) = (limit(band), 0);
        loop {
            let (prefixes, before) = ([&self.prefix, &self.previous.0], source.0.left());
            let entry = match is_screened && !has_policy {
                false => source.0.next(),
                true if !has_row_bands && !screen.has_bitmap() => self
                    .probe
                    .screen(
                        &mut source,
                        #[inline(always)]
                        move |source| next_sketch(source, prefixes),
                        #[inline(always)]
                        move |_, high| high <= region_limit,
                    )
                    .map(|found| found.0),
                true => self
                    .probe
                    .screen(
                        &mut source,
                        #[inline(always)]
                        move |source| next_sketch(source, prefixes),
                        #[inline(always)]
                        |&(entry, prefix), high| {
                            high <= region_limit
                                || entry.only_row().is_some_and(|row| screen.excludes(row))
                                || has_row_bands
                                    && high <= limit(screen.row_band(&tree.columns(prefix, entry)))
                        },
                    )
                    .map(|found| found.0),
            };
            if is_screened && !has_policy {
                passed_over += before - source.0.left() - usize::from(entry.is_some());
            } else {
                source.1.step();
            }
            let Some(entry) = entry else { break };
            match self.locate(entry, side) {
                Place::Inside(time) if times.contains(time) => {
                    self.offer(page, entry, band, screen);
                    is_screened = true;
                }
                Place::Past => break,
                _ => {}
            }
        }
        screen.entries_read += passed_over;
    }

    /// Offers the rows of an entry that the latest prefix fits. Row security comes before its sketch.
    fn offer(&self, page: &Page, entry: Entry, band: Band, screen: &mut Screen) {
        let (columns, mut closeness) = (self.tree.columns(&self.prefix, entry), None);
        for row in entry.rows() {
            if screen.has_policy() && screen.is_hidden(row, &columns) {
                continue;
            }
            screen.entries_read += usize::from(closeness.is_none());
            if screen.excludes(row) {
                continue;
            }
            match *closeness.get_or_insert_with(|| self.closeness(entry, band)) {
                Some(closeness) => screen.offer(row, page.block(), &columns, closeness),
                None => return,
            }
        }
    }

    /// `None` if it is within the band.
    #[inline]
    fn closeness(&self, entry: Entry, band: Band) -> Option<Closeness> {
        let Some(sketch) = self.prefix.sketch(entry) else { return Some(Closeness::Null) };
        let Some(reading) = self.probe.read(&sketch) else {
            return Some(if self.probe.has_other_dimensions(&sketch) {
                Closeness::OtherDimensions
            } else {
                Closeness::Unknown
            });
        };
        if band.holds(f64::NEG_INFINITY, self.probe.rough_bound(reading)) {
            return None;
        }
        let (low, high) = (self.probe.lower_bound(reading), self.probe.bound(reading));
        match high.is_nan() {
            true => Some(Closeness::NaN),
            false => (!band.holds(low, high)).then(|| Closeness::Between {
                low,
                high,
                estimate: self.probe.estimate(reading),
            }),
        }
    }

    fn time_inside(&mut self, entry: Entry, side: &Side) -> Option<Micros> {
        if let Place::Inside(time) = self.locate(entry, side) { Some(time) } else { None }
    }

    /// Makes the entry's prefix the latest, and says where the entry lies on a side's way.
    #[inline]
    fn locate(&mut self, entry: Entry, side: &Side) -> Place {
        if !self.prefix.fits(entry) {
            std::mem::swap(&mut self.prefix, &mut self.previous.0);
            std::mem::swap(&mut self.side, &mut self.previous.1);
        }
        if !self.prefix.fits(entry) {
            self.tree.load_prefix(&mut self.prefix, entry);
            self.side = if side.group.fits(entry) {
                Ordering::Equal
            } else {
                self.tree.place(&self.prefix, self.keys(&side.group))
            };
        }
        let time = self.range.time(&self.prefix, entry);
        let is_past = match self.side {
            Ordering::Equal if side.window.contains(time) => return Place::Inside(time),
            Ordering::Equal => (time > side.window.to) == side.rising,
            order => order.is_gt() == side.rightward,
        };
        if is_past { Place::Past } else { Place::Behind }
    }
}

type Fitted<'p, 'f> = (Entry<'p>, &'f Prefix);

/// The next entry, with its sketch if one of the prefixes fits it. Each prefetches its share of the page ahead.
#[inline(always)]
fn next_sketch<'p, 'f>(
    (entries, ahead): &mut (Entries<'p>, Prefetcher),
    [latest, previous]: [&'f Prefix; 2],
) -> Option<(Fitted<'p, 'f>, Option<&'p [u8]>)> {
    let entry = entries.next()?;
    ahead.step();
    Some(match latest.fits(entry) {
        true => ((entry, latest), latest.plain_sketch(entry)),
        false => (
            (entry, previous),
            if previous.fits(entry) { previous.plain_sketch(entry) } else { None },
        ),
    })
}
