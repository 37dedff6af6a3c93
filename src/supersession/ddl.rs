//! Follows the DDL that bears on a tracked table, or refuses it.
//!
//! The event triggers fire for every role and table. Until a tracked table turns out to be involved
//! they read only the catalogs, so they need no rights on the extension.
//!
//! The steps of a restore are never refused, since it would go on without the policy or the trigger
//! that failed. They get a warning. Anyone can use the settings that mark a restore, so they never
//! turn a refusal into silence.

use rank::error::Class;
use rank::{Error, Result};

use super::locks::Locks;
use super::recompute::{Checks, fill};
use super::tracked::Tracked;
use crate::pg::spi::{self, Connection, Planning, Record, Rows};
use crate::pg::trigger::{self, Alteration, Definition, Moment};
use crate::pg::value::Value;
use crate::pg::{Oid, catalog, session, settings};

/// The functions that track and untrack a table turn this on around their own DDL.
const DEFINING: &std::ffi::CStr = c"pg_decay.defining";

/// The tables that a command created or altered and those that they inherit from, with whether it created one.
const ALTERED: &str = "
    WITH named (id, is_new) AS (
        SELECT CASE classid WHEN 'pg_class'::regclass THEN objid
            WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = objid)
            WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = objid) END, command_tag = 'CREATE TABLE'
        FROM pg_event_trigger_ddl_commands())
    SELECT id, is_new FROM named JOIN pg_class ON oid = id WHERE relkind IN ('r', 'p')
    UNION SELECT inhparent, is_new FROM named JOIN pg_inherits ON inhrelid = id";

/// The tracked tables that are partitions or children of a table that a command altered, and so are read through its policies.
const TRACKED_BELOW: &str = "
    WITH RECURSIVE below (id) AS (
        SELECT inhrelid FROM pg_event_trigger_ddl_commands() JOIN pg_inherits ON inhparent = CASE classid
            WHEN 'pg_class'::regclass THEN objid WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = objid) END
        UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = id)
    SELECT id FROM below JOIN pg_trigger ON tgrelid = id AND tgname = 'decay_supersession' AND tgparentid = 0";

/// The tables on which a trigger of ours does not fire. It runs on the catalogs as they were.
const DISABLED: &str = "
    SELECT DISTINCT tgrelid FROM pg_trigger WHERE tgenabled IN ('D', 'R')
        AND tgname IN ('decay_supersession', 'decay_supersession_update', 'decay_supersession_truncate')";

/// For each dropped trigger of ours, index and policy: its table, what it was, and the table at the
/// top of that one's partitions that had the defining trigger. It runs on the catalogs as they were.
const DROPPED: &str = "
    WITH RECURSIVE dropped (own, id, what) AS (
        SELECT own, own, what FROM pg_event_trigger_dropped_objects(), LATERAL (
            SELECT tgrelid, 'trigger' FROM pg_trigger WHERE classid = 'pg_trigger'::regclass AND oid = objid
                AND tgname IN ('decay_supersession', 'decay_supersession_update', 'decay_supersession_truncate')
            UNION ALL SELECT indrelid, 'index' FROM pg_index WHERE classid = 'pg_class'::regclass AND indexrelid = objid
            UNION ALL SELECT polrelid, 'policy' FROM pg_policy WHERE classid = 'pg_policy'::regclass AND oid = objid) object (own, what)
        UNION SELECT own, inhparent, what FROM dropped JOIN pg_inherits ON inhrelid = id)
    SELECT DISTINCT id, own, what FROM dropped JOIN pg_trigger ON tgrelid = id AND tgname = 'decay_supersession' AND tgparentid = 0";

/// `schema` is the extension's.
pub fn handle(moment: Moment, alterations: &[Alteration], schema: Oid) -> Result<()> {
    match moment {
        Moment::Start | Moment::End if session::is_on(DEFINING) => Ok(()),
        Moment::Start => alterations.iter().try_for_each(refuse),
        Moment::End => after_alter(alterations, schema),
        Moment::Drop => after_drop(schema),
    }
}

/// Turns an error into a warning for a step of a restore.
pub(super) fn warn_if(is_restore: bool, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| {
        if !is_restore {
            return Err(error);
        }
        trigger::warn(&error);
        Ok(())
    })
}

fn needs(root: Oid, what: &str) -> Result<()> {
    let message = format!("supersession needs {what} of {}", catalog::qualified_name(root));
    Err(Error::new(Class::WrongState, message, "Call decay_untrack_supersession first."))
}

fn root_of(table: Oid) -> Option<Oid> {
    Definition::of(table, super::tracked::DEFINING_TRIGGER).map(|definition| definition.root)
}

fn oid(record: &Record, column: usize) -> Oid {
    (record.get(column).expect("an OID").int32() as u32).into()
}

fn exists(table: Oid) -> bool {
    !catalog::relation_name(table).is_empty()
}

/// Runs a query on the catalogs as they are, or as they were before `command`.
fn catalogs(sql: &str, command: Option<u32>) -> Rows {
    settings::with(&[(c"search_path", "pg_catalog, pg_temp"), (c"jit", "off")], || {
        session::with_latest_snapshot(command, || Connection::open().cursor(sql))
            .fetch(i32::MAX as usize)
    })
}

fn refuse(alteration: &Alteration) -> Result<()> {
    match alteration {
        Alteration::RedefineTrigger(table, name) => {
            let is_ours = name
                .strip_prefix("decay_supersession")
                .is_some_and(|rest| ["", "_update", "_truncate"].contains(&rest));
            is_ours
                .then(|| root_of(*table))
                .flatten()
                .map_or(Ok(()), |root| needs(root, &format!("the trigger {name}")))
        }
        // It commits halfway, and may be cancelled after that, with the rows gone and their predecessors still retired.
        &Alteration::DetachConcurrently(table) if root_of(table).is_some() => Err(Error::new(
            Class::Unsupported,
            format!(
                "cannot detach a partition of {} concurrently while supersession is tracked",
                catalog::qualified_name(table)
            ),
            "Leave out CONCURRENTLY.",
        )),
        _ => Ok(()),
    }
}

fn after_alter(alterations: &[Alteration], schema: Oid) -> Result<()> {
    let altered = catalogs(ALTERED, None);
    let mut roots: Vec<Oid> =
        altered.records.iter().filter_map(|table| root_of(oid(table, 0))).collect();
    roots.sort_unstable_by_key(|&root| u32::from(root));
    roots.dedup();
    // A dump has all its partitions and children in place before it starts tracking.
    let adds_tables = altered.records.iter().any(|table| table.get(1).is_some_and(Value::boolean))
        || alterations
            .iter()
            .any(|alteration| matches!(alteration, Alteration::Partition(_) | Alteration::Inherit));
    let is_restore = session::is_restoring() && !adds_tables;
    for &root in &roots {
        let was_disabled = || {
            let disabled = catalogs(DISABLED, Some(session::command()));
            disabled.records.iter().any(|table| trigger::ancestors(oid(table, 0)).contains(&root))
        };
        let checks = |alteration: &Alteration| match *alteration {
            Alteration::Partition(table) if trigger::has_no_pages(table) => None,
            Alteration::Partition(table) if root_of(table).is_none() => Some(Checks::None),
            Alteration::EnableTrigger => was_disabled().then_some(Checks::Links),
            Alteration::Partition(_) | Alteration::SetExpression => Some(Checks::Links),
            _ => None,
        };
        let refill = alterations.iter().filter_map(checks).max();
        warn_if(is_restore, follow(root, schema, is_restore, refill))?;
    }
    let below = catalogs(TRACKED_BELOW, None);
    let mut others =
        below.records.iter().map(|table| oid(table, 0)).filter(|table| !roots.contains(table));
    others.try_for_each(|root| warn_if(is_restore, follow(root, schema, is_restore, None)))
}

/// Brings a table's triggers in line with its primary key, partitions and policies. It works out
/// every row again if that changed the definition, or if `refill` says how.
fn follow(root: Oid, schema: Oid, is_restore: bool, refill: Option<Checks>) -> Result<()> {
    let sql = format!("SELECT {}._decay_follow_table($1, $2)", spi::schema_name(schema));
    let connection = Connection::open();
    let statement = connection.prepare(sql, vec![spi::REGCLASS, spi::BOOL], Planning::Custom);
    let arguments =
        [u32::from(root).into(), is_restore.into()].map(|number| Some(Value::integer(number)));
    let redefined = connection
        .run(&statement, arguments)
        .first()
        .map(|guards_more| Checks::after_defining(guards_more.boolean()));
    let tracked = Tracked::of(root)?;
    refill.max(redefined).map_or(Ok(()), |checks| fill(&tracked, checks))
}

fn after_drop(schema: Oid) -> Result<()> {
    let mut dropped = catalogs(DROPPED, Some(session::command())).records;
    dropped.sort_unstable_by_key(|object| u32::from(oid(object, 0)));
    let (is_intended, is_restore) = (session::is_on(DEFINING), session::is_restoring());
    for objects in dropped.chunk_by(|a, b| oid(a, 0) == oid(b, 0)) {
        let root = oid(&objects[0], 0);
        let lost = |what: &str, from_living_table: bool| {
            objects.iter().any(|object| {
                object.get(2).is_some_and(|own| own.text() == what)
                    && exists(oid(object, 1)) == from_living_table
            })
        };
        let is_tracked = exists(root) && root_of(root).is_some();
        if lost("trigger", true) && !is_intended {
            warn_if(is_restore, needs(root, "the triggers and tracked columns"))?;
        }
        if !is_tracked {
            Locks::new(schema)?.forget(root);
        } else if lost("trigger", false) {
            fill(&Tracked::of(root)?, Checks::None)?;
        } else if !is_intended && !lost("trigger", true) {
            let follow_loss = || {
                // This also replaces the index that a changed primary key needs.
                follow(root, schema, false, None)?;
                let lacking =
                    Tracked::of(root)?.indexes(root).into_iter().find(|(_, exists)| !exists);
                lacking
                    .map_or(Ok(()), |(columns, _)| needs(root, &format!("an index on {columns}")))
            };
            warn_if(is_restore, follow_loss())?;
        }
    }
    Ok(())
}
