//! Questions about, and changes to, all the parts of an expression.

use std::ffi::c_void;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::Expr;
use crate::pg::catalog::{self, Symbol};

impl<'a> Expr<'a> {
    /// Whether `test` holds for this node or any inside it, lists and the arms of a CASE included.
    pub(in crate::pg) fn any(self, test: &dyn Fn(Self) -> bool) -> bool {
        self.search(&mut |part| test(part).then_some(true))
    }

    /// Shows `visit` each part from the top down. It looks inside those for which `visit` gives true.
    pub fn visit(self, mut visit: impl FnMut(Self) -> bool) {
        self.search(&mut |part| (part.is_expression() && !visit(part)).then_some(false));
    }

    /// Whether a node of a tree has a type and a value, as a list or a whole query has not.
    fn is_expression(self) -> bool {
        use NodeTag::*;
        // PostgreSQL numbers its expressions from `Var` to `TargetEntry`.
        (T_Var as u32..T_TargetEntry as u32).contains(&(self.tag() as u32))
            && self.tag() != T_CaseWhen
            || self.tag() == T_PlaceHolderVar
    }

    /// Whether `test` gives `Some(true)` for any node. It looks inside those for which it gives `None`.
    fn search(self, mut test: &mut dyn FnMut(Self) -> Option<bool>) -> bool {
        #[pgrx::pg_guard]
        unsafe extern "C-unwind" fn visit(node: *mut pg_sys::Node, test: *mut c_void) -> bool {
            // SAFETY: `test` is the reference below, and the walker passes NULL or a node.
            unsafe {
                Expr::new(node).is_some_and(|expr| {
                    (*test.cast::<&mut dyn FnMut(Expr) -> Option<bool>>())(expr).unwrap_or_else(
                        || match expr.tag() {
                            NodeTag::T_Query => {
                                pg_sys::query_tree_walker_impl(node.cast(), Some(visit), test, 0)
                            }
                            NodeTag::T_Var | NodeTag::T_Const => false,
                            _ => pg_sys::expression_tree_walker_impl(node, Some(visit), test),
                        },
                    )
                })
            }
        }
        // SAFETY: `test` outlives the walk.
        unsafe { visit(self.raw(), (&raw mut test).cast()) }
    }

    /// A copy in the current memory context, with the parts replaced for which `replace` has another.
    ///
    /// # Safety
    /// Each replacement must have the type of its part, and the context must live for `'a`.
    pub(in crate::pg) unsafe fn replacing(
        self,
        mut replace: &mut dyn FnMut(Self) -> Option<Self>,
    ) -> Self {
        #[pgrx::pg_guard]
        unsafe extern "C-unwind" fn mutate(
            node: *mut pg_sys::Node,
            replace: *mut c_void,
        ) -> *mut pg_sys::Node {
            // SAFETY: `replace` is the reference below, and the mutator passes NULL or a node.
            unsafe {
                let part = Expr::new(node).filter(|part| part.is_expression());
                part.and_then(&mut *replace.cast::<&mut dyn FnMut(Expr) -> Option<Expr>>())
                    .map_or_else(
                        || pg_sys::expression_tree_mutator_impl(node, Some(mutate), replace),
                        Expr::raw,
                    )
            }
        }
        // SAFETY: `replace` outlives the walk, and an expression maps to an expression.
        unsafe { Self::new(mutate(self.raw(), (&raw mut replace).cast())).expect("an expression") }
    }

    /// A function that the expression calls, for which `test` holds.
    pub fn find_function(self, test: fn(Oid) -> bool) -> Option<Oid> {
        #[pgrx::pg_guard]
        unsafe extern "C-unwind" fn check(function: Oid, state: *mut c_void) -> bool {
            // SAFETY: `state` is the pair below.
            let (test, found) = unsafe { &mut *state.cast::<(fn(Oid) -> bool, Option<Oid>)>() };
            *found = test(function).then_some(function);
            found.is_some()
        }
        let mut state = (test, None);
        self.search(&mut |part| {
            // SAFETY: each part is a node, and `state` outlives the walk.
            unsafe {
                pg_sys::check_functions_in_node(part.raw(), Some(check), (&raw mut state).cast())
            }
            .then_some(true)
        });
        state.1
    }

    /// Whether an error in the expression can be caught without a subtransaction: it runs no SQL and
    /// no code of a user's, and so holds nothing but memory.
    pub fn is_pure(self) -> bool {
        use NodeTag::*;
        !self.any(&|part| {
            matches!(
                part.tag(),
                T_SubPlan
                    | T_AlternativeSubPlan
                    | T_SubLink
                    | T_CoerceToDomain
                    | T_XmlExpr
                    | T_NextValueExpr
            )
        }) && self.impure_function().is_none()
    }

    /// Like [`Expr::is_pure`], once the parts that read no column have been replaced by their values.
    pub fn is_pure_for_each_row(self) -> bool {
        // SAFETY: a NULL of a part's type can stand for it.
        let without_inputs = unsafe {
            self.replacing(&mut |part| {
                let is_input = part.is_input();
                is_input.then(|| {
                    Self::new(
                        pg_sys::makeNullConst(
                            pg_sys::exprType(part.raw()),
                            -1,
                            pg_sys::exprCollation(part.raw()),
                        )
                        .cast(),
                    )
                })?
            })
        };
        without_inputs.is_pure()
    }

    /// Whether this is a value that can be computed by itself, once for a whole scan.
    pub(in crate::pg) fn is_input(self) -> bool {
        use NodeTag::*;
        let is_value = matches!(
            self.tag(),
            T_FuncExpr
                | T_OpExpr
                | T_Param
                | T_SQLValueFunction
                | T_CoerceViaIO
                | T_CaseExpr
                | T_CoalesceExpr
        );
        is_value
            && self.is_fixed()
            && (self.tag() == T_CaseExpr || !self.any(&|part| part.tag() == T_CaseTestExpr))
    }

    pub fn impure_function(self) -> Option<Oid> {
        self.find_function(|function| {
            // SAFETY: plain cache look-ups. A function in another language than C has no symbol.
            let (volatility, is_c) = unsafe {
                let (mut library, mut name) = (std::ptr::null_mut(), std::ptr::null_mut());
                pg_sys::fmgr_symbol(function, &mut library, &mut name);
                (pg_sys::func_volatile(function) as u8, !library.is_null())
            };
            match catalog::symbol(function) {
                _ if volatility == pg_sys::PROVOLATILE_VOLATILE => true,
                // These run queries or the checks of a domain. The last two stand in for other languages.
                Symbol::Server(name) => {
                    name.contains("xml")
                        || [
                            "domain_in",
                            "array_in",
                            "record_in",
                            "fmgr_sql",
                            "fmgr_security_definer",
                        ]
                        .contains(&name.as_str())
                }
                Symbol::Ours(_) | Symbol::Pgvector(_) => false,
                Symbol::Other => !is_c || volatility != pg_sys::PROVOLATILE_IMMUTABLE,
            }
        })
    }

    /// Whether no value of a column can make the expression fail.
    pub fn is_leakproof(self) -> bool {
        // SAFETY: each struct fits its tag, and its parts are expressions.
        !self.search(&mut |part| unsafe {
            match part.tag() {
                NodeTag::T_List | NodeTag::T_BoolExpr => None,
                // A subquery that takes nothing from the row only compares it with its own rows.
                NodeTag::T_SubPlan => {
                    (!(*part.raw().cast::<pg_sys::SubPlan>()).args.is_null()).then_some(true)
                }
                _ => Some(pg_sys::contain_leaked_vars(part.raw())),
            }
        })
    }
}
