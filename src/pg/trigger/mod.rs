//! What triggers are told, and what they need to read the table that they are on.

mod ddl;
mod definition;
mod partitions;
mod table;

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag, Oid};

pub use ddl::{Alteration, Moment, warn};
pub use definition::{Column, Definition, policy_columns};
pub use partitions::{Partitioning, ancestors, estimated_rows, has_no_pages, lock_out_writers};
pub use table::{Address, Bound, Layout, Lookup, Row, Table};

use super::call::Call;

super::checked_against!("pg16", "pg17", "pg18": "AfterTriggerSaveEvent and AfterTriggerEndQuery");

/// A call of an AFTER trigger.
pub struct Event<'a>(&'a pg_sys::TriggerData);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    InsertOrDelete,
    Update,
    Truncate,
    /// The call that [`Event::call_again_at_end`] asked for.
    End,
}

impl Call {
    /// `None` unless this is a call of an AFTER ROW or an AFTER TRUNCATE trigger.
    pub fn trigger_event(&self) -> Option<Event<'_>> {
        // SAFETY: the context is NULL or a node, which outlives the call.
        let data = unsafe {
            let context =
                (*self.0).context.as_ref().filter(|node| node.type_ == NodeTag::T_TriggerData)?;
            &*std::ptr::from_ref(context).cast::<pg_sys::TriggerData>()
        };
        let is_after =
            data.tg_event & pg_sys::TRIGGER_EVENT_TIMINGMASK == pg_sys::TRIGGER_EVENT_AFTER;
        let is_truncate =
            data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK == pg_sys::TRIGGER_EVENT_TRUNCATE;
        (is_after && (is_truncate || data.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0))
            .then_some(Event(data))
    }
}

impl Event<'_> {
    fn trigger(&self) -> &pg_sys::Trigger {
        // SAFETY: an event has its trigger.
        unsafe { &*self.0.tg_trigger }
    }

    pub fn table(&self) -> Oid {
        // SAFETY: an event's relation is open.
        unsafe { (*self.0.tg_relation).rd_id }
    }

    pub fn is_from(&self, trigger: &CStr) -> bool {
        // SAFETY: a trigger has a name.
        unsafe { CStr::from_ptr(self.trigger().tgname) == trigger }
    }

    pub fn table_has_trigger(&self, name: &CStr) -> bool {
        // SAFETY: an event's relation is open, and its triggers are read up to their count.
        unsafe {
            (*self.0.tg_relation).trigdesc.as_ref().is_some_and(|all| {
                let all = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                all.iter().any(|trigger| CStr::from_ptr(trigger.tgname) == name)
            })
        }
    }

    pub fn kind(&self) -> Kind {
        let is_row_trigger = self.trigger().tgtype as u32 & pg_sys::TRIGGER_TYPE_ROW != 0;
        match self.0.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_TRUNCATE if is_row_trigger => Kind::End,
            pg_sys::TRIGGER_EVENT_TRUNCATE => Kind::Truncate,
            pg_sys::TRIGGER_EVENT_UPDATE => Kind::Update,
            _ => Kind::InsertOrDelete,
        }
    }

    /// The row before and after the change.
    pub fn rows(&self, layout: &Layout) -> [Option<Row>; 2] {
        let slots = match self.0.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_INSERT => [None, Some(self.0.tg_trigslot)],
            pg_sys::TRIGGER_EVENT_DELETE => [Some(self.0.tg_trigslot), None],
            pg_sys::TRIGGER_EVENT_UPDATE => [Some(self.0.tg_trigslot), Some(self.0.tg_newslot)],
            _ => [None, None],
        };
        // SAFETY: a row trigger has the slots of its kind of event, and they hold rows of its table.
        slots.map(|slot| Some(unsafe { layout.read(self.0.tg_relation, slot?) }))
    }

    /// Has this row trigger called once more, after every event that its statement has queued.
    ///
    /// A statement trigger would not do: it fires only on the table that the statement names, and
    /// not at all under logical replication. PostgreSQL runs what a trigger adds to the queue before
    /// the statement ends, which is how the triggers of a foreign key's cascade fire. The event is
    /// queued as a TRUNCATE, the one kind that has no row and cancels no earlier event.
    pub fn call_again_at_end(&self) {
        assert!(matches!(self.kind(), Kind::InsertOrDelete | Kind::Update));
        let mut trigger = pg_sys::Trigger {
            tgtype: (pg_sys::TRIGGER_TYPE_AFTER | pg_sys::TRIGGER_TYPE_TRUNCATE) as i16,
            tgqual: std::ptr::null_mut(),
            tgnattr: 0,
            ..*self.trigger()
        };
        let mut triggers = pg_sys::TriggerDesc {
            triggers: &mut trigger,
            numtriggers: 1,
            trig_truncate_after_statement: true,
            ..Default::default()
        };
        let mut table = pg_sys::ResultRelInfo {
            ri_RelationDesc: self.0.tg_relation,
            ri_TrigDesc: &mut triggers,
            ..Default::default()
        };
        // SAFETY: the queue keeps only the OIDs of the table and the trigger. The executor's
        // state is needed only for a WHEN clause or a list of columns.
        unsafe { pg_sys::ExecASTruncateTriggers(std::ptr::null_mut(), &mut table) }
    }
}
