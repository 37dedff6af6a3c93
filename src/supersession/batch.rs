//! Collects the rows that one statement changes in one table, and settles them when it ends.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use rank::Result;

use super::locks::Locks;
use super::reader::Node;
use super::recompute::{self, Checks};
use super::tracked::{DEFINING_TRIGGER, Tracked, UPDATE_TRIGGER};
use super::{push, search, update};
use crate::pg::trigger::{Event, Kind, Layout, Row, estimated_rows};
use crate::pg::{Oid, session};

/// Fewer changed rows are always looked up one by one, which costs less than planning a query over the table.
pub const MANY_ROWS: usize = 64;

/// Looking up one changed row's neighbours in one partition costs about as much as reading this many rows in bulk.
const ROWS_PER_LOOKUP: f64 = 4.0;

thread_local! {
    /// The batches of the running statements. Their sites own them, so an error takes them away.
    static OPEN: RefCell<Vec<Weak<Batch>>> = RefCell::default();
}

/// What one trigger on one table or partition keeps for one statement.
pub struct Site {
    tracked: Rc<Tracked>,
    layout: Layout,
    /// The extension's.
    schema: Oid,
    batches: RefCell<Vec<Rc<Batch>>>,
}

struct Batch {
    tracked: Rc<Tracked>,
    /// The depth of triggers, which tells a statement from those that its triggers run.
    depth: i32,
    /// The writer. A foreign key's cascade may write as another role than its statement.
    user: Oid,
    /// `None` for a TRUNCATE.
    changes: Option<RefCell<Option<Changes>>>,
}

struct Changes {
    /// The statement's number in its transaction.
    command: u32,
    old: Vec<Row>,
    new: Vec<Row>,
    locks: Locks,
    count: usize,
    /// The count from which reading the whole table costs less, and the rows are not kept.
    most: usize,
}

impl Site {
    /// Whether an event needs no work: both row triggers hear of an update, and one of them is enough.
    pub fn is_redundant(event: &Event) -> bool {
        event.kind() == Kind::Update
            && event.is_from(DEFINING_TRIGGER)
            && event.table_has_trigger(UPDATE_TRIGGER)
    }

    pub fn new(table: Oid, schema: Oid) -> Result<Self> {
        let tracked = Rc::new(Tracked::of(table)?);
        let layout = Layout::of(table, &tracked.definition.columns);
        Ok(Self { tracked, layout, schema, batches: RefCell::default() })
    }

    pub fn handle(&self, event: &Event) -> Result<()> {
        let depth = session::trigger_depth();
        match event.kind() {
            Kind::End => self.batches.take().iter().try_for_each(|batch| batch.settle()),
            // Each truncated partition reports, and only after all of them are empty.
            Kind::Truncate if self.open(depth, |batch| batch.changes.is_none()).is_some() => Ok(()),
            Kind::Truncate => {
                self.start(depth, None);
                recompute::fill(&self.tracked, Checks::None)
            }
            Kind::Update if update::is_own(&self.tracked, depth) => {
                update::check_own(&self.tracked, event.rows(&self.layout))
            }
            Kind::Update | Kind::InsertOrDelete => {
                let is_collecting = |batch: &Batch| {
                    batch.changes.as_ref().is_some_and(|changes| changes.borrow().is_some())
                };
                let batch = match self.open(depth, is_collecting) {
                    Some(batch) => batch,
                    None => {
                        event.call_again_at_end();
                        self.start(depth, Some(Changes::new(self.schema)?))
                    }
                };
                let mut changes = batch.changes.as_ref().expect("collecting").borrow_mut();
                changes.as_mut().expect("collecting").add(&self.tracked, event.rows(&self.layout))
            }
        }
    }

    fn open(&self, depth: i32, is_wanted: impl Fn(&Batch) -> bool) -> Option<Rc<Batch>> {
        let own = (self.tracked.root(), depth, session::user());
        OPEN.with_borrow(|open| {
            open.iter().filter_map(Weak::upgrade).find(|batch| {
                (batch.tracked.root(), batch.depth, batch.user) == own && is_wanted(batch)
            })
        })
    }

    fn start(&self, depth: i32, changes: Option<Changes>) -> Rc<Batch> {
        let changes = changes.map(|changes| RefCell::new(Some(changes)));
        let batch =
            Rc::new(Batch { tracked: self.tracked.clone(), depth, user: session::user(), changes });
        OPEN.with_borrow_mut(|open| {
            open.retain(|batch| batch.strong_count() > 0);
            open.push(Rc::downgrade(&batch));
        });
        self.batches.borrow_mut().push(batch.clone());
        batch
    }
}

impl Batch {
    fn settle(&self) -> Result<()> {
        let Some(changes) = self.changes.as_ref().and_then(RefCell::take) else { return Ok(()) };
        update::note_other_write();
        session::as_user(self.user, || changes.settle(&self.tracked))
    }
}

impl Changes {
    fn new(schema: Oid) -> Result<Self> {
        let (command, locks) = (session::command(), Locks::new(schema)?);
        Ok(Self { command, old: Vec::new(), new: Vec::new(), locks, count: 0, most: usize::MAX })
    }

    fn add(&mut self, tracked: &Tracked, rows: [Option<Row>; 2]) -> Result<()> {
        self.count += 1;
        // With links, the keys of the rows that they name must be locked too, and only look-ups find those.
        if self.count == MANY_ROWS && tracked.link.is_none() {
            let leaves = Node::root(tracked).leaves();
            let rows: f64 = leaves.iter().copied().map(estimated_rows).sum();
            self.most = (rows / (ROWS_PER_LOOKUP * leaves.len() as f64)) as usize;
        }
        for (row, list) in rows.into_iter().zip([&mut self.old, &mut self.new]) {
            let Some(row) = row else { continue };
            self.locks.want_key(tracked, &row)?;
            self.locks.want_ids(tracked, &row)?;
            if self.count < self.most {
                push(list, row)?;
            }
        }
        Ok(())
    }

    fn settle(self, tracked: &Tracked) -> Result<()> {
        let Self { command, old, new, mut locks, count, most } = self;
        // A parallel restore may load a partition between creating the two triggers. Its rows bring
        // their times, and an update would deadlock with the creation of the second.
        if !tracked.has_both_triggers() {
            return super::ddl::warn_if(
                session::is_restoring(),
                Err(Tracked::incomplete(tracked.root())),
            );
        }
        locks.take(tracked);
        if count >= most {
            drop((old, new));
            return recompute::settle(tracked);
        }
        // In a parallel restore, rows may arrive before the indexes. And triggers that pg_decay 0.1.0
        // made have no index on the id, which the primary key serves only if it starts with it.
        let may_lack_index = session::is_restoring()
            || tracked.link.is_some_and(|link| link.id != tracked.primary_key[0]);
        if may_lack_index && tracked.indexes(tracked.root()).iter().any(|(_, exists)| !exists) {
            return recompute::fill(tracked, Checks::Links);
        }
        search::settle(tracked, &search::Changed { command, old: &old, new: &new }, &mut locks)
    }
}
