//! A call of a SQL function, through the raw function manager: `#[pg_extern]` costs more per row
//! than scoring does.

use pgrx::pg_sys::{self, Oid};
use rank::{Error, Result};

use super::expr::Expr;
use super::value::{Output, Value};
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
    let body = || function(&Call(info)).unwrap_or_else(|cause| error::raise(cause)).into_value();
    // SAFETY: `info` is live, and this frame holds nothing that needs dropping.
    unsafe {
        let result = error::entry(body);
        (*info).isnull = result.is_none();
        result.map_or(pg_sys::Datum::null(), |value| value.0)
    }
}

pub struct Call(pub(super) pg_sys::FunctionCallInfo);

impl Call {
    /// The argument at `position`, or `None` if it is NULL or absent.
    #[inline]
    pub fn arg(&self, position: usize) -> Option<Value<'_>> {
        // SAFETY: the call has `nargs` arguments.
        let argument =
            unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) }.get(position)?;
        Value::new(argument.value, argument.isnull)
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
        // SAFETY: a missing expression gives `InvalidOid`.
        super::catalog::base_type(unsafe {
            pg_sys::get_fn_expr_argtype((*self.0).flinfo, position as i32)
        })
    }

    /// The arguments as the query wrote them, unless the call comes from C.
    pub fn arg_exprs(&self) -> Vec<Expr> {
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
    /// A function must always use the same `S`, and `work` must not run SQL.
    #[inline(always)]
    pub fn with_site<S, T>(
        &self,
        init: impl FnOnce(&Self) -> Result<S>,
        work: impl FnOnce(&mut S) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: `fn_extra` is NULL or an `S` that dies with `fn_mcxt`, as `flinfo` does. Without
        // SQL in `work`, nothing else can reach it meanwhile.
        unsafe {
            let site = (*self.0).flinfo;
            if (*site).fn_extra.is_null() {
                (*site).fn_extra = memory::attach((*site).fn_mcxt, init(self)?).cast();
            }
            work(&mut *(*site).fn_extra.cast::<S>())
        }
    }
}
