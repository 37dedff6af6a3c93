//! What an event trigger is told about a DDL command.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, AlterTableType as Action, NodeTag, Oid};

use crate::pg::call::Call;
use crate::pg::list;
use crate::pg::value::{decode_c, encode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Start,
    End,
    Drop,
}

/// A part of a command that changes rows, or lets them change, without a row trigger.
pub enum Alteration {
    /// The partition that is attached or detached.
    Partition(Oid),
    /// The table that a partition is to be detached from.
    DetachConcurrently(Oid),
    EnableTrigger,
    /// A trigger is renamed or replaced. These are its table and its name.
    RedefineTrigger(Oid, String),
    /// A table gets a parent by INHERIT.
    Inherit,
    /// A generated column gets a new expression.
    SetExpression,
}

#[cfg(feature = "pg16")]
const SET_EXPRESSION: Option<Action::Type> = None;
#[cfg(any(feature = "pg17", feature = "pg18"))]
const SET_EXPRESSION: Option<Action::Type> = Some(Action::AT_SetExpression);

impl Call {
    /// `None` unless this is a call of an event trigger.
    pub fn ddl_event(&self) -> Option<(Moment, Vec<Alteration>)> {
        // SAFETY: each node's tag, or its action, is checked before it is read as its type.
        unsafe {
            let context = (*self.0)
                .context
                .as_ref()
                .filter(|node| node.type_ == NodeTag::T_EventTriggerData)?;
            let data = &*std::ptr::from_ref(context).cast::<pg_sys::EventTriggerData>();
            let moment = match CStr::from_ptr(data.event).to_bytes() {
                b"ddl_command_start" => Moment::Start,
                b"ddl_command_end" => Moment::End,
                b"sql_drop" => Moment::Drop,
                _ => return None,
            };
            let table = |name| {
                let (lock, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
                Some(pg_sys::RangeVarGetRelidExtended(
                    name,
                    lock,
                    flags,
                    None,
                    std::ptr::null_mut(),
                ))
                .filter(|&oid| oid != pg_sys::InvalidOid)
            };
            let redefine = |relation, name| {
                Some(Alteration::RedefineTrigger(table(relation)?, decode_c(name).into_owned()))
            };
            let only =
                |alteration: Option<Alteration>| Some((moment, alteration.into_iter().collect()));
            match (*data.parsetree).type_ {
                NodeTag::T_AlterTableStmt => (),
                NodeTag::T_RenameStmt => {
                    let rename = &*data.parsetree.cast::<pg_sys::RenameStmt>();
                    let is_trigger = rename.renameType == pg_sys::ObjectType::OBJECT_TRIGGER;
                    return only(
                        is_trigger.then(|| redefine(rename.relation, rename.subname)).flatten(),
                    );
                }
                NodeTag::T_CreateTrigStmt => {
                    let create = &*data.parsetree.cast::<pg_sys::CreateTrigStmt>();
                    return only(
                        create
                            .replace
                            .then(|| redefine(create.relation, create.trigname))
                            .flatten(),
                    );
                }
                _ => return only(None),
            }
            let statement = &*data.parsetree.cast::<pg_sys::AlterTableStmt>();
            let alteration = |command: *mut pg_sys::AlterTableCmd| match (*command).subtype {
                Action::AT_AttachPartition
                | Action::AT_DetachPartition
                | Action::AT_DetachPartitionFinalize => {
                    let partition = &*(*command).def.cast::<pg_sys::PartitionCmd>();
                    match partition.concurrent {
                        true => table(statement.relation).map(Alteration::DetachConcurrently),
                        false => table(partition.name).map(Alteration::Partition),
                    }
                }
                Action::AT_EnableTrig
                | Action::AT_EnableAlwaysTrig
                | Action::AT_EnableReplicaTrig
                | Action::AT_EnableTrigAll
                | Action::AT_EnableTrigUser => Some(Alteration::EnableTrigger),
                Action::AT_AddInherit => Some(Alteration::Inherit),
                other => (Some(other) == SET_EXPRESSION).then_some(Alteration::SetExpression),
            };
            Some((moment, list::items(statement.cmds).filter_map(alteration).collect()))
        }
    }
}

/// Sends an error to the client as a WARNING.
pub fn warn(error: &rank::Error) {
    unsafe extern "C-unwind" {
        fn ThrowErrorData(report: *mut pg_sys::ErrorData);
    }
    let [message, hint]: [*mut c_char; 2] =
        [&error.0.message, &error.0.hint].map(|text| encode(text));
    let mut report =
        pg_sys::ErrorData { elevel: pg_sys::WARNING as i32, message, hint, ..Default::default() };
    // SAFETY: the report's other fields may be NULL. The closure holds nothing that needs dropping.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| ThrowErrorData(&mut report)) }
}
