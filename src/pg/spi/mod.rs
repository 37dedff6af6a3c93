//! Runs SQL from within a function, through PostgreSQL's Server Programming Interface (SPI).
//!
//! Each call connects, runs one statement, copies its result and disconnects. Nothing that SPI
//! allocates is handed out, and each argument is checked against its parameter's type.

mod record;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::rc::Rc;

use foldhash::HashMap;
use pgrx::pg_sys::{self, Datum, Oid};

pub use pgrx::pg_sys::{
    BOOLOID as BOOL, INT8ARRAYOID as INT8_ARRAY, REGCLASSOID as REGCLASS, TIDARRAYOID as TID_ARRAY,
    TIDOID as TID,
};
pub use record::Record;

use super::error::{or_raise, protect};
use super::memory::Scoped;
use super::settings;
use super::value::{Type, Value, decode_c, encode};

super::checked_against!("pg16", "pg17", "pg18": "spi.h");

// Without pgrx's guard, since users' triggers and functions run under these.
unsafe extern "C-unwind" {
    fn SPI_execute_plan(
        plan: pg_sys::SPIPlanPtr,
        values: *mut Datum,
        nulls: *const u8,
        read_only: bool,
        limit: i64,
    ) -> i32;
    fn SPI_execute(sql: *const c_char, read_only: bool, limit: i64) -> i32;
    fn SPI_cursor_fetch(portal: pg_sys::Portal, forward: bool, count: i64);
}

type Plans = HashMap<(String, Vec<Oid>, Planning), pg_sys::SPIPlanPtr>;

thread_local! {
    /// PostgreSQL plans these again when their tables change.
    static PLANS: RefCell<Plans> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Planning {
    /// Once, to look rows up one by one: the plan may be made while a table is empty and run when it is large.
    Generic,
    /// For each run. Partitions that the arguments rule out are then neither opened nor locked.
    Custom,
}

pub struct Statement {
    plan: pg_sys::SPIPlanPtr,
    parameters: Vec<Oid>,
}

/// A statement's result.
pub struct Rows {
    /// How many rows were returned or changed.
    pub count: usize,
    pub records: Vec<Record>,
}

impl Rows {
    /// The first column of the first row.
    pub fn first(&self) -> Option<Value<'_>> {
        self.records.first()?.get(0)
    }
}

/// Runs `work` connected to SPI. What PostgreSQL allocates meanwhile is freed afterwards.
fn connected<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: connections nest, and this one is closed once.
    let _connection = unsafe {
        pg_sys::SPI_connect();
        Scoped::new((), |()| _ = pg_sys::SPI_finish())
    };
    work()
}

/// # Safety
/// `execute` must make one SPI call that gives rows, and hold nothing that needs dropping.
unsafe fn rows_of(execute: impl FnOnce() -> i32) -> Rows {
    // SAFETY: promised by the caller. The result is NULL, or has a value of each type in each row.
    unsafe {
        assert!(protect(execute) >= 0, "SPI refused a statement");
        let (count, mut records) = (pg_sys::SPI_processed as usize, Vec::new());
        if let Some(table) = pg_sys::SPI_tuptable.as_ref() {
            let types: Rc<[Type]> = (1..=(*table.tupdesc).natts)
                .map(|number| Type::of(pg_sys::SPI_gettypeid(table.tupdesc, number)))
                .collect();
            let (mut values, mut nulls) =
                (vec![Datum::null(); types.len()], vec![true; types.len()]);
            or_raise(records.try_reserve_exact(table.numvals as usize));
            for row in 0..table.numvals as usize {
                pg_sys::heap_deform_tuple(
                    *table.vals.add(row),
                    table.tupdesc,
                    values.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                );
                records.push(Record::copy(&types, |column| (values[column], nulls[column])));
            }
        }
        Rows { count, records }
    }
}

pub struct Connection(());

impl Connection {
    pub fn open() -> Self {
        Self(())
    }

    pub fn prepare(&self, sql: String, mut parameters: Vec<Oid>, planning: Planning) -> Statement {
        let key = (sql, parameters.clone(), planning);
        let options = match planning {
            Planning::Generic => pg_sys::CURSOR_OPT_GENERIC_PLAN,
            Planning::Custom => pg_sys::CURSOR_OPT_CUSTOM_PLAN,
        };
        let plan = PLANS.with_borrow(|plans| plans.get(&key).copied()).unwrap_or_else(|| {
            // SAFETY: there is a type for each parameter. A kept plan is never freed.
            connected(|| unsafe {
                let (count, types) = (parameters.len() as i32, parameters.as_mut_ptr());
                let plan = pg_sys::SPI_prepare_cursor(encode(&key.0), count, types, options as i32);
                assert_eq!(pg_sys::SPI_keepplan(plan), 0);
                PLANS.with_borrow_mut(|plans| plans.insert(key, plan));
                plan
            })
        });
        if planning == Planning::Generic {
            let off = [
                c"enable_seqscan",
                c"enable_bitmapscan",
                c"enable_hashjoin",
                c"enable_mergejoin",
                c"jit",
            ];
            // SAFETY: the plan is kept. This plans again only if the tables, the search path or the role have changed.
            let revalidate = || unsafe {
                let planned = pg_sys::SPI_plan_get_cached_plan(plan);
                assert!(!planned.is_null(), "not a single statement");
                pg_sys::ReleaseCachedPlan(planned, pg_sys::CurrentResourceOwner);
            };
            let on = [(c"enable_nestloop", "on"), (c"enable_tidscan", "on")];
            connected(|| {
                settings::with(&[&off.map(|name| (name, "off"))[..], &on].concat(), revalidate)
            });
        }
        Statement { plan, parameters }
    }

    /// Under READ COMMITTED, the statement sees all that has been committed by now.
    pub fn run<'a>(
        &self,
        statement: &Statement,
        arguments: impl IntoIterator<Item = Option<Value<'a>>>,
    ) -> Rows {
        let typed = arguments.into_iter().zip(&statement.parameters);
        let datums = typed.map(|(value, &oid)| Some(value?.datum_for(Type::of(oid))));
        // SAFETY: the types were just checked.
        connected(|| unsafe { statement.execute(datums) })
    }

    /// Runs a statement whose parameters are all arrays of `length` items. `item` takes the
    /// position of the parameter, then that of the item.
    pub fn run_with_arrays<'a>(
        &self,
        statement: &Statement,
        length: usize,
        item: impl Fn(usize, usize) -> Option<Value<'a>>,
    ) -> Rows {
        // SAFETY: each item is checked against the type of the array's elements, and both buffers have `length` items.
        let array = |(parameter, &oid): (usize, &Oid)| unsafe {
            let element = pg_sys::get_element_type(oid);
            assert!(element != pg_sys::InvalidOid, "not an array");
            let (mut size, mut by_value, mut align, expected) = (0, false, 0, Type::of(element));
            pg_sys::get_typlenbyvalalign(element, &mut size, &mut by_value, &mut align);
            let count = i32::try_from(length).expect("the length of an array");
            let values = pg_sys::palloc(length * size_of::<Datum>()).cast::<Datum>();
            let nulls = pg_sys::palloc(length).cast::<bool>();
            for at in 0..length {
                let value = item(parameter, at);
                nulls.add(at).write(value.is_none());
                values
                    .add(at)
                    .write(value.map_or(Datum::null(), |value| value.datum_for(expected)));
            }
            let (mut lengths, mut starts) = ([count], [1]);
            let (lengths, starts) = (lengths.as_mut_ptr(), starts.as_mut_ptr());
            Some(
                pg_sys::construct_md_array(
                    values,
                    nulls,
                    1,
                    lengths,
                    starts,
                    element,
                    size.into(),
                    by_value,
                    align,
                )
                .into(),
            )
        };
        // SAFETY: each array is of its parameter's type.
        connected(|| unsafe {
            statement.execute(statement.parameters.iter().enumerate().map(array))
        })
    }

    /// Runs `sql` once, with the plan that suits the table as it is.
    pub fn run_once(&self, sql: &str) -> Rows {
        connected(|| {
            let sql = encode(sql);
            // SAFETY: the argument is a C string.
            unsafe { rows_of(|| SPI_execute(sql, false, 0)) }
        })
    }

    /// Starts a query that reads what the active snapshot shows, whatever is written later.
    pub fn cursor(&self, sql: &str) -> Cursor {
        super::session::active_snapshot();
        // SAFETY: the query has no parameters, and PostgreSQL names the portal.
        connected(|| unsafe {
            let plan = pg_sys::SPI_prepare_cursor(
                encode(sql),
                0,
                null_mut(),
                pg_sys::CURSOR_OPT_NO_SCROLL as i32,
            );
            let portal = pg_sys::SPI_cursor_open(null_mut(), plan, null_mut(), null_mut(), true);
            Cursor(CStr::from_ptr((*portal).name).into())
        })
    }
}

impl Statement {
    /// # Safety
    /// SPI must be connected, and each datum must be of its parameter's type.
    unsafe fn execute(&self, datums: impl Iterator<Item = Option<Datum>>) -> Rows {
        let (mut values, nulls): (Vec<Datum>, Vec<u8>) =
            datums.map(|datum| datum.map_or((Datum::null(), b'n'), |datum| (datum, b' '))).unzip();
        assert_eq!(values.len(), self.parameters.len());
        // SAFETY: there is a value for each parameter.
        unsafe {
            rows_of(|| SPI_execute_plan(self.plan, values.as_mut_ptr(), nulls.as_ptr(), false, 0))
        }
    }
}

/// A running query. It is looked up by name each time, since SQL can close it.
pub struct Cursor(CString);

impl Cursor {
    /// The next rows, up to `count`.
    pub fn fetch(&self, count: usize) -> Rows {
        // SAFETY: PostgreSQL raises an error if there is no such portal.
        connected(|| unsafe {
            let portal = pg_sys::SPI_cursor_find(self.0.as_ptr());
            rows_of(|| {
                SPI_cursor_fetch(portal, true, count as i64);
                0
            })
        })
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // SAFETY: the portal is closed only if it exists. After an error, the abort closes it.
        unsafe {
            drop(Scoped::new(self.0.as_ptr(), |name| {
                let portal = pg_sys::SPI_cursor_find(name);
                if !portal.is_null() {
                    pg_sys::SPI_cursor_close(portal);
                }
            }));
        }
    }
}

/// A schema's name, quoted for SQL.
pub fn schema_name(schema: Oid) -> String {
    // SAFETY: the name is checked to exist, and is a C string.
    unsafe {
        let name = pg_sys::get_namespace_name(schema);
        assert!(!name.is_null(), "no such schema");
        decode_c(pg_sys::quote_identifier(name)).into_owned()
    }
}
