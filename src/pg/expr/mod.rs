//! Expression trees, read-only.

mod shape;
mod walk;

pub use shape::Shape;

use std::marker::PhantomData;
use std::ptr::NonNull;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::catalog::{self, Symbol};
use super::list;
use super::value::{Type, Value, decode_c};

/// An expression in a query or a plan, which lives for `'a`.
#[derive(Clone, Copy)]
pub struct Expr<'a>(NonNull<pg_sys::Node>, PhantomData<&'a pg_sys::Node>);

/// A call of a function, be it written as an operator or a cast.
pub struct Application<'a> {
    pub function: Oid,
    pub operator: Option<Oid>,
    pub collation: Oid,
    pub args: Vec<Expr<'a>>,
    /// Set for a cast: whether the user wrote it.
    pub explicit_cast: Option<bool>,
}

impl Application<'_> {
    pub fn symbol(&self) -> Symbol {
        catalog::symbol(self.function)
    }

    /// The name of the operator or the function, if it is one of PostgreSQL's own.
    pub fn built_in_name(&self) -> Option<String> {
        // SAFETY: a built-in operator or function exists, so its name is a new C string.
        catalog::is_built_in(self.operator.unwrap_or(self.function)).then(|| unsafe {
            let name = self.operator.map_or_else(
                || pg_sys::get_func_name(self.function),
                |operator| pg_sys::get_opname(operator),
            );
            decode_c(name).into_owned()
        })
    }
}

impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both are nodes.
        unsafe { pg_sys::equal(self.raw().cast(), other.raw().cast()) }
    }
}

impl<'a> Expr<'a> {
    /// # Safety
    /// `node` must be NULL or an expression that lives for `'a`.
    pub(super) unsafe fn new(node: *mut pg_sys::Node) -> Option<Self> {
        NonNull::new(node).map(|node| Self(node, PhantomData))
    }

    /// # Safety
    /// `exprs` must be a list of expressions.
    pub(super) unsafe fn list(exprs: *const pg_sys::List) -> Vec<Self> {
        // SAFETY: promised by the caller.
        unsafe { list::items(exprs).filter_map(|node| Self::new(node)).collect() }
    }

    pub(super) fn raw(self) -> *mut pg_sys::Node {
        self.0.as_ptr()
    }

    pub(in crate::pg) fn tag(self) -> NodeTag {
        // SAFETY: every node starts with its tag.
        unsafe { (*self.raw()).type_ }
    }

    /// # Safety
    /// `T` must be the struct of `tag`.
    pub(super) unsafe fn cast<T>(self, tag: NodeTag) -> Option<&'a T> {
        // SAFETY: promised by the caller.
        (self.tag() == tag).then(|| unsafe { &*self.raw().cast() })
    }

    /// The type of the result, under any domains.
    pub fn type_oid(self) -> Oid {
        // SAFETY: the node is an expression.
        catalog::base_type(unsafe { pg_sys::exprType(self.raw()) })
    }

    /// The expression under any casts that leave the bytes alone, as from `varchar` to `text`.
    pub fn unlabeled(self) -> Self {
        // SAFETY: the struct fits the tag, and its argument is an expression.
        let inner = unsafe {
            self.cast::<pg_sys::RelabelType>(NodeTag::T_RelabelType)
                .and_then(|cast| Self::new(cast.arg.cast()))
        };
        inner.map_or(self, Self::unlabeled)
    }

    pub fn application(self) -> Option<Application<'a>> {
        // SAFETY: each struct fits its tag, and holds a list of expressions.
        unsafe {
            if let Some(call) = self.cast::<pg_sys::OpExpr>(NodeTag::T_OpExpr) {
                let (function, collation) = (pg_sys::get_opcode(call.opno), call.inputcollid);
                return Some(Application {
                    function,
                    operator: Some(call.opno),
                    collation,
                    args: Self::list(call.args),
                    explicit_cast: None,
                });
            }
            let call = self.cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr)?;
            let explicit_cast = match call.funcformat {
                pg_sys::CoercionForm::COERCE_EXPLICIT_CAST => Some(true),
                pg_sys::CoercionForm::COERCE_IMPLICIT_CAST => Some(false),
                _ => None,
            };
            Some(Application {
                function: call.funcid,
                operator: None,
                collation: call.inputcollid,
                args: Self::list(call.args),
                explicit_cast,
            })
        }
    }

    /// A constant's value. The inner `None` is NULL.
    pub fn constant(self) -> Option<Option<Value<'a>>> {
        // SAFETY: the struct fits the tag.
        let constant = unsafe { self.cast::<pg_sys::Const>(NodeTag::T_Const) }?;
        // SAFETY: a constant holds a value of its type.
        Some(unsafe {
            Value::new(constant.constvalue, constant.constisnull, Type::of(constant.consttype))
        })
    }

    /// Whether this is a parameter that a client or PL/pgSQL binds.
    pub fn is_bound_parameter(self) -> bool {
        // SAFETY: the struct fits the tag.
        unsafe { self.cast::<pg_sys::Param>(NodeTag::T_Param) }
            .is_some_and(|param| param.paramkind == pg_sys::ParamKind::PARAM_EXTERN)
    }

    /// Whether this is a subquery of nothing but calls, constants and bound parameters.
    pub(super) fn is_closed_subquery(self) -> bool {
        use NodeTag::*;
        let closed = [
            T_SubLink,
            T_Query,
            T_List,
            T_FromExpr,
            T_TargetEntry,
            T_FuncExpr,
            T_NamedArgExpr,
            T_RelabelType,
            T_CoerceViaIO,
            T_Const,
        ];
        self.tag() == T_SubLink
            && !self.any(&|part| !closed.contains(&part.tag()) && !part.is_bound_parameter())
    }

    /// The expression under a cast to its own type. The planner removes any such cast that a query
    /// has, so this one can mark a value that stays the same for the whole statement.
    pub(super) fn sealed(self) -> Self {
        let (node, implicit) = (self.raw(), pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        // SAFETY: the node is an expression, and keeps its type.
        let cast = unsafe {
            pg_sys::makeRelabelType(
                node.cast(),
                pg_sys::exprType(node),
                -1,
                pg_sys::InvalidOid,
                implicit,
            )
        };
        Self(NonNull::new(cast.cast()).expect("a new node"), PhantomData)
    }

    /// Whether this is the result of [`Expr::sealed`].
    pub fn is_sealed(self) -> bool {
        // SAFETY: the struct fits the tag, and its argument is an expression.
        unsafe {
            self.cast::<pg_sys::RelabelType>(NodeTag::T_RelabelType).is_some_and(|cast| {
                cast.resulttype == pg_sys::JSONBOID
                    && pg_sys::exprType(cast.arg.cast()) == cast.resulttype
            })
        }
    }

    /// Whether the expression reads a column of the current row.
    pub fn has_columns(self) -> bool {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::contain_var_clause(self.raw()) }
    }

    /// Whether the expression gives the same result each time for the same row, at no great cost.
    pub fn is_repeatable(self) -> bool {
        let node = self.raw();
        // SAFETY: the node is an expression, and aggregates are only sought where no subquery is.
        unsafe {
            !(pg_sys::contain_volatile_functions(node)
                || pg_sys::contain_subplans(node)
                || pg_sys::contain_agg_clause(node)
                || pg_sys::contain_window_function(node)
                || pg_sys::expression_returns_set(node))
        }
    }

    pub fn has_subquery(self) -> bool {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::contain_subplans(self.raw()) }
    }

    pub fn is_volatile(self) -> bool {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::contain_volatile_functions(self.raw()) }
    }

    /// Whether the expression has one value throughout a scan.
    pub fn is_fixed(self) -> bool {
        self.tag() == NodeTag::T_Const || !self.has_columns() && self.is_repeatable()
    }

    /// The number in parentheses after the type, as in `vector(384)`.
    pub fn type_modifier(self) -> Option<usize> {
        // SAFETY: the node is an expression.
        unsafe { pg_sys::exprTypmod(self.raw()) }.try_into().ok()
    }

    /// The enum under a cast to text.
    pub fn enum_under_cast(self) -> Option<Self> {
        // SAFETY: the struct fits the tag, and its argument is an expression.
        let inner = unsafe {
            Self::new(self.cast::<pg_sys::CoerceViaIO>(NodeTag::T_CoerceViaIO)?.arg.cast())
        };
        inner.filter(|inner| catalog::is_enum(inner.type_oid()))
    }

    /// `left operator ANY (array)`, as an application of the operator to `left` and the array.
    pub fn any_of_array(self) -> Option<Application<'a>> {
        // SAFETY: the struct fits the tag, and holds a list of expressions.
        unsafe {
            let test = self
                .cast::<pg_sys::ScalarArrayOpExpr>(NodeTag::T_ScalarArrayOpExpr)
                .filter(|test| test.useOr)?;
            let (function, args) = (pg_sys::get_opcode(test.opno), Self::list(test.args));
            Some(Application {
                function,
                operator: Some(test.opno),
                collation: test.inputcollid,
                args,
                explicit_cast: None,
            })
        }
    }
}
