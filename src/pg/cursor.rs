//! Reads a query's rows a batch at a time, so that a large result takes no memory.

use pgrx::pg_sys;
use rank::Result;

use crate::pg::error::{check_for_interrupts, protect};
use crate::pg::memory::{Memory, Scoped};
use crate::pg::value::{Type, Value, decode_c, encode};

/// Few enough that rows with vectors stay in the processor's cache.
const BATCH_ROWS: i64 = 128;

// Without pgrx's guard, since users' policies and views run under these.
unsafe extern "C-unwind" {
    fn SPI_cursor_parse_open(
        name: *const std::ffi::c_char,
        sql: *const std::ffi::c_char,
        options: *const pg_sys::SPIParseOpenOptions,
    ) -> pg_sys::Portal;
    fn SPI_cursor_fetch(portal: pg_sys::Portal, forward: bool, count: std::ffi::c_long);
}

/// Runs a query under the caller's snapshot and rights. `prepare` gets the types of its columns, and
/// returns what takes each row.
pub fn for_each_row<V: FnMut(&[Option<Value>]) -> Result<()>>(
    sql: &str,
    prepare: impl FnOnce(&[Type]) -> Result<V>,
) -> Result<()> {
    let options = pg_sys::SPIParseOpenOptions {
        params: std::ptr::null_mut(),
        cursorOptions: pg_sys::CURSOR_OPT_NO_SCROLL as i32,
        read_only: true,
    };
    // SAFETY: the connection, the cursor and each batch are released once, in reverse order. A cursor
    // opens only for a statement that returns rows, and each has the columns that it describes.
    unsafe {
        pg_sys::SPI_connect();
        let _connection = Scoped::new((), |()| _ = pg_sys::SPI_finish());
        let sql = encode(sql);
        let portal = protect(|| SPI_cursor_parse_open(std::ptr::null(), sql, &options));
        let portal = Scoped::new(portal, pg_sys::SPI_cursor_close);
        let columns = (*portal.raw).tupDesc;
        let types: Vec<Type> =
            (1..=(*columns).natts).map(|at| Type::of(pg_sys::SPI_gettypeid(columns, at))).collect();
        let mut visit = prepare(&types)?;
        let (mut datums, mut nulls) =
            (vec![pg_sys::Datum::null(); types.len()], vec![false; types.len()]);
        let mut values = Vec::new();
        loop {
            check_for_interrupts();
            protect(|| SPI_cursor_fetch(portal.raw, true, BATCH_ROWS));
            let count = pg_sys::SPI_processed as usize;
            let batch = Scoped::new(pg_sys::SPI_tuptable, pg_sys::SPI_freetuptable);
            if count == 0 {
                return Ok(());
            }
            Memory::new().within(|| {
                std::slice::from_raw_parts((*batch.raw).vals, count).iter().try_for_each(|&row| {
                    pg_sys::heap_deform_tuple(
                        row,
                        (*batch.raw).tupdesc,
                        datums.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                    );
                    values.clear();
                    values.extend(
                        (0..types.len()).map(|at| Value::new(datums[at], nulls[at], types[at])),
                    );
                    visit(&values)
                })
            })?;
        }
    }
}

/// The rows of a small query, as PostgreSQL prints them. NULL is the empty text.
pub fn texts<const N: usize>(sql: &str) -> Result<Vec<[String; N]>> {
    let mut rows = Vec::new();
    let text = |value: Option<Value>| value.map(Value::label).unwrap_or_default().into_owned();
    let visit = |row: &[Option<Value>]| {
        rank::memory::push(&mut rows, std::array::from_fn(|at| text(row[at])))
    };
    for_each_row(sql, |_| Ok(visit))?;
    Ok(rows)
}

/// A text as a literal of SQL.
pub fn literal(text: &str) -> String {
    // SAFETY: the argument and the result are C strings.
    unsafe { decode_c(pg_sys::quote_literal_cstr(encode(text))).into_owned() }
}

/// When the transaction started, which is what `now()` gives.
pub fn now() -> rank::curve::Micros {
    // SAFETY: reads the state of the transaction.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}
