//! Runs SQL from within a function, through plans that the backend keeps.

use std::cell::RefCell;

use foldhash::HashMap;
use pgrx::pg_sys::{self, Oid};

use super::error::protect;
use super::memory::Scoped;
use super::settings;
use super::value::{Type, Value, encode};

// Without pgrx's guard, since users' triggers run under these.
unsafe extern "C-unwind" {
    fn SPI_execute_plan(
        plan: pg_sys::SPIPlanPtr,
        values: *mut pg_sys::Datum,
        nulls: *const u8,
        read_only: bool,
        limit: i64,
    ) -> i32;
    fn SPI_execute(sql: *const std::ffi::c_char, read_only: bool, limit: i64) -> i32;
}

thread_local! {
    /// PostgreSQL plans these again when their tables change.
    static PLANS: RefCell<HashMap<(String, Vec<Oid>), pg_sys::SPIPlanPtr>> = RefCell::default();
}

/// What PostgreSQL allocates while this lives is freed with it.
pub struct Connection(#[expect(dead_code, reason = "a guard")] Scoped<()>);

#[derive(Clone, Copy)]
pub struct Statement {
    plan: pg_sys::SPIPlanPtr,
    parameters: usize,
}

impl Connection {
    pub fn open() -> Self {
        // SAFETY: connections nest, and this one is closed once.
        unsafe {
            pg_sys::SPI_connect();
            Self(Scoped::new((), |()| _ = pg_sys::SPI_finish()))
        }
    }

    /// Plans `sql` to use indexes, since the plan may be made while a table is empty and run when it is large.
    pub fn prepare(&self, sql: String, mut types: Vec<Oid>) -> Statement {
        let parameters = types.len();
        let key = (sql, types.clone());
        // SAFETY: there is a type for each parameter. A kept plan is never freed.
        unsafe {
            let plan = PLANS.with_borrow(|plans| plans.get(&key).copied()).unwrap_or_else(|| {
                let plan = pg_sys::SPI_prepare_cursor(
                    encode(&key.0),
                    parameters as i32,
                    types.as_mut_ptr(),
                    pg_sys::CURSOR_OPT_GENERIC_PLAN as i32,
                );
                assert_eq!(pg_sys::SPI_keepplan(plan), 0);
                PLANS.with_borrow_mut(|plans| plans.insert(key, plan));
                plan
            });
            // This plans again only if the tables, the search path or the role have changed.
            let settings = [
                c"enable_seqscan",
                c"enable_bitmapscan",
                c"enable_sort",
                c"enable_incremental_sort",
                c"jit",
            ]
            .map(|name| (name, "off"));
            settings::with(&settings, || {
                pg_sys::ReleaseCachedPlan(
                    pg_sys::SPI_plan_get_cached_plan(plan),
                    pg_sys::CurrentResourceOwner,
                )
            });
            Statement { plan, parameters }
        }
    }

    /// Under READ COMMITTED, the statement sees all that has been committed by now.
    pub fn run<'a>(
        &self,
        statement: Statement,
        arguments: impl IntoIterator<Item = Option<Value<'a>>>,
    ) -> Rows {
        let datum = |argument: Option<Value>| {
            argument.map_or((pg_sys::Datum::null(), b'n'), |value| (value.0, b' '))
        };
        let (mut values, nulls): (Vec<pg_sys::Datum>, Vec<u8>) =
            arguments.into_iter().map(datum).unzip();
        assert_eq!(values.len(), statement.parameters);
        // SAFETY: there is a value for each parameter.
        unsafe {
            Rows::of(|| {
                SPI_execute_plan(statement.plan, values.as_mut_ptr(), nulls.as_ptr(), false, 0)
            })
        }
    }

    /// Runs `sql` once, with the plan that suits the table as it is.
    pub fn run_once(&self, sql: &str) -> Rows {
        let sql = encode(sql);
        // SAFETY: the argument is a C string.
        unsafe { Rows::of(|| SPI_execute(sql, false, 0)) }
    }
}

/// A statement's result. It must be dropped before its connection.
pub struct Rows {
    /// How many rows were returned or changed.
    pub count: usize,
    table: Scoped<*mut pg_sys::SPITupleTable>,
}

impl Rows {
    /// # Safety
    /// `execute` must make one call that runs a statement, and hold nothing that needs dropping.
    unsafe fn of(execute: impl FnOnce() -> i32) -> Self {
        // SAFETY: promised by the caller. The result, which may be NULL, is freed once.
        unsafe {
            assert!(protect(execute) >= 0);
            Self {
                count: pg_sys::SPI_processed as usize,
                table: Scoped::new(pg_sys::SPI_tuptable, pg_sys::SPI_freetuptable),
            }
        }
    }

    /// The first column of the first row.
    pub fn first(&self) -> Option<Value<'_>> {
        (self.count > 0).then(|| self.get(0, 0)).flatten()
    }

    /// `column` counts from 0.
    pub fn get(&self, row: usize, column: usize) -> Option<Value<'_>> {
        assert!(row < self.count && !self.table.raw.is_null());
        let mut is_null = false;
        // SAFETY: the row exists, and a column that does not reads as NULL.
        unsafe {
            let table = &*self.table.raw;
            let datum = pg_sys::SPI_getbinval(
                *table.vals.add(row),
                table.tupdesc,
                column as i32 + 1,
                &mut is_null,
            );
            Value::new(
                datum,
                is_null,
                Type::of(pg_sys::SPI_gettypeid(table.tupdesc, column as i32 + 1)),
            )
        }
    }
}
