//! A call of a SQL function, through the raw function manager: `#[pg_extern]` costs more per row
//! than scoring does.

use std::any::TypeId;
use std::cell::Cell;

use pgrx::pg_sys::{self, Oid};
use rank::{Error, Result};

use super::expr::Expr;
use super::value::{Output, Type, Value};
use super::{error, list, memory};

/// Exports each `fn(&Call) -> Result<impl Output>` under the C name that `sql/` declares.
macro_rules! export {
    ($($symbol:literal => $function:path),* $(,)?) => {$(
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", $symbol))]
            extern "C" fn convention() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn entry(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: the function manager is the only caller.
                unsafe { $crate::pg::call::enter(info, $function) }
            }
        };
    )*};
}
pub(crate) use export;

/// Runs `function`, and turns its errors and panics into PostgreSQL errors.
///
/// # Safety
/// `info` must come from the function manager.
#[inline(always)]
pub unsafe fn enter<T: Output>(
    info: pg_sys::FunctionCallInfo,
    function: impl Fn(&Call) -> Result<T>,
) -> pg_sys::Datum {
    // SAFETY: `info` is live, and this frame holds nothing that needs dropping.
    unsafe {
        let result = error::entry(|| {
            let call = Call(info, Site::of(info));
            function(&call).unwrap_or_else(|cause| error::raise(cause)).into_result()
        });
        (*info).isnull = result.is_none();
        result.unwrap_or(pg_sys::Datum::null())
    }
}

/// What one place in a query keeps between calls.
struct Site {
    types: Vec<Type>,
    /// The state of [`Call::with_site`], and its Rust type.
    state: Cell<Option<(TypeId, *mut ())>>,
    is_borrowed: Cell<bool>,
}

impl Site {
    /// # Safety
    /// `info` must be a running call of one of our functions.
    #[inline(always)]
    unsafe fn of(info: pg_sys::FunctionCallInfo) -> *const Self {
        // SAFETY: `fn_extra` is NULL or a site, which dies with `fn_mcxt` as `flinfo` does.
        unsafe {
            let function = (*info).flinfo;
            if (*function).fn_extra.is_null() {
                (*function).fn_extra =
                    memory::attach((*function).fn_mcxt, Self::new(function)).cast();
            }
            (*function).fn_extra.cast()
        }
    }

    /// # Safety
    /// `function` must be live.
    #[cold]
    unsafe fn new(function: *mut pg_sys::FmgrInfo) -> Self {
        error::or_raise(rank::memory::check());
        let (mut declared, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: the result is a new array of `count` types. A call from C has no expression,
        // and then the declared type is all that is known.
        let types = unsafe {
            pg_sys::get_func_signature((*function).fn_oid, &mut declared, &mut count);
            let types = (0..count)
                .map(|position| match pg_sys::get_fn_expr_argtype(function, position) {
                    pg_sys::InvalidOid => Type::of(*declared.add(position as usize)),
                    actual => Type::of(actual),
                })
                .collect();
            pg_sys::pfree(declared.cast());
            types
        };
        Self { types, state: Cell::new(None), is_borrowed: Cell::new(false) }
    }
}

/// A running call. Functions only ever borrow it, so nothing that it lends outlives the call.
pub struct Call(pub(super) pg_sys::FunctionCallInfo, *const Site);

impl Call {
    /// The argument at `position`, or `None` if it is NULL or absent.
    #[inline]
    pub fn arg(&self, position: usize) -> Option<Value<'_>> {
        let sql_type = *self.site().types.get(position)?;
        // SAFETY: the call has an argument of each type.
        unsafe {
            let argument = &*(*self.0).args.as_ptr().add(position);
            Value::new(argument.value, argument.isnull, sql_type)
        }
    }

    #[inline(always)]
    fn site(&self) -> &Site {
        // SAFETY: a site outlives its calls.
        unsafe { &*self.1 }
    }

    /// The argument at `position`, or an error that calls it `name`.
    #[inline]
    pub fn required(&self, position: usize, name: &str) -> Result<Value<'_>> {
        self.arg(position).ok_or_else(|| {
            Error::null(name, "Pass a value; an argument that has a default can be left out.")
        })
    }

    /// The schema of the function, which is that of the extension.
    pub fn schema(&self) -> Oid {
        // SAFETY: `flinfo` describes the function that is running.
        super::catalog::function_schema(unsafe { (*(*self.0).flinfo).fn_oid })
    }

    /// The type of the argument at `position`, under any domains.
    pub fn arg_type(&self, position: usize) -> Oid {
        self.site().types.get(position).map_or(pg_sys::InvalidOid, |sql_type| sql_type.oid())
    }

    /// The arguments as the query wrote them, unless the call comes from C.
    pub fn arg_exprs(&self) -> Vec<Expr<'_>> {
        // SAFETY: `fn_expr` is NULL or the node that makes this call.
        unsafe {
            let call = Expr::new((*(*self.0).flinfo).fn_expr)
                .and_then(|call| call.cast::<pg_sys::FuncExpr>(pg_sys::NodeTag::T_FuncExpr));
            call.map_or(Vec::new(), |call| {
                list::items(call.args).filter_map(|arg| Expr::new(arg)).collect()
            })
        }
    }

    /// Runs `work` with the state of this call site, which lives as long as the site does.
    /// It panics if a function uses two types of state, or if SQL in `work` comes back to this site.
    #[inline(always)]
    pub fn with_site<S: 'static, T>(
        &self,
        init: impl FnOnce(&Self) -> Result<S>,
        work: impl FnOnce(&mut S) -> Result<T>,
    ) -> Result<T> {
        struct Borrow<'a>(&'a Cell<bool>);
        impl Drop for Borrow<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.set(false);
            }
        }
        let site = self.site();
        assert!(!site.is_borrowed.replace(true), "the call site is in use");
        let _borrow = Borrow(&site.is_borrowed);
        // SAFETY: the state dies with the site. It has the type `S`, and the flag keeps others off it.
        unsafe {
            if site.state.get().is_none() {
                let state = memory::attach((*(*self.0).flinfo).fn_mcxt, init(self)?);
                site.state.set(Some((TypeId::of::<S>(), state.cast())));
            }
            let state = site.state.get().filter(|state| state.0 == TypeId::of::<S>());
            work(&mut *state.expect("one type of state for each function").1.cast::<S>())
        }
    }
}
