//! The kinds of expression that a formula is built from.

use pgrx::pg_sys::{self, NodeTag};

use super::{Application, Expr};
use crate::pg::list;

pub enum Shape<'a> {
    Call(Application<'a>),
    /// The conditions with their results, and the ELSE.
    Case(Vec<[Expr<'a>; 2]>, Expr<'a>),
    Coalesce(Vec<Expr<'a>>),
    Greatest(Vec<Expr<'a>>),
    Least(Vec<Expr<'a>>),
    /// With the test for equality that it makes.
    NullIf(Application<'a>),
    IsDistinct(Application<'a>),
    And(Vec<Expr<'a>>),
    Or(Vec<Expr<'a>>),
    Not(Expr<'a>),
    /// `IS [NOT] TRUE`, `FALSE` or, for `None`, `NULL`.
    Is {
        operand: Expr<'a>,
        value: Option<bool>,
        negated: bool,
    },
    /// A cast to a domain, which changes no value.
    Checked(Expr<'a>),
    Other,
}

impl<'a> Expr<'a> {
    pub fn shape(self) -> Shape<'a> {
        // SAFETY: each struct fits its tag, and holds expressions where its definition says so.
        let read = || unsafe {
            let node = self.raw();
            Some(match self.tag() {
                NodeTag::T_CaseExpr => Self::case(&*node.cast())?,
                NodeTag::T_CoalesceExpr => {
                    Shape::Coalesce(Self::list((*node.cast::<pg_sys::CoalesceExpr>()).args))
                }
                NodeTag::T_MinMaxExpr => match &*node.cast::<pg_sys::MinMaxExpr>() {
                    greatest if greatest.op == pg_sys::MinMaxOp::IS_GREATEST => {
                        Shape::Greatest(Self::list(greatest.args))
                    }
                    least => Shape::Least(Self::list(least.args)),
                },
                NodeTag::T_NullIfExpr => Shape::NullIf(Self::operation(&*node.cast())),
                NodeTag::T_DistinctExpr => Shape::IsDistinct(Self::operation(&*node.cast())),
                NodeTag::T_BoolExpr => {
                    let logic = &*node.cast::<pg_sys::BoolExpr>();
                    let operands = Self::list(logic.args);
                    match logic.boolop {
                        pg_sys::BoolExprType::AND_EXPR => Shape::And(operands),
                        pg_sys::BoolExprType::OR_EXPR => Shape::Or(operands),
                        _ => Shape::Not(*operands.first()?),
                    }
                }
                NodeTag::T_NullTest => {
                    let test =
                        Some(&*node.cast::<pg_sys::NullTest>()).filter(|test| !test.argisrow)?;
                    Shape::Is {
                        operand: Self::new(test.arg.cast())?,
                        value: None,
                        negated: test.nulltesttype == pg_sys::NullTestType::IS_NOT_NULL,
                    }
                }
                NodeTag::T_BooleanTest => {
                    use pg_sys::BoolTestType::*;
                    let test = &*node.cast::<pg_sys::BooleanTest>();
                    let value = match test.booltesttype {
                        IS_TRUE | IS_NOT_TRUE => Some(true),
                        IS_FALSE | IS_NOT_FALSE => Some(false),
                        _ => None,
                    };
                    Shape::Is {
                        operand: Self::new(test.arg.cast())?,
                        value,
                        negated: matches!(
                            test.booltesttype,
                            IS_NOT_TRUE | IS_NOT_FALSE | IS_NOT_UNKNOWN
                        ),
                    }
                }
                NodeTag::T_CoerceToDomain => {
                    Shape::Checked(Self::new((*node.cast::<pg_sys::CoerceToDomain>()).arg.cast())?)
                }
                _ => Shape::Call(self.application()?),
            })
        };
        read().unwrap_or(Shape::Other)
    }

    /// # Safety
    /// `call` must live for `'a`.
    pub(super) unsafe fn operation(call: &pg_sys::OpExpr) -> Application<'a> {
        // SAFETY: an operator has a function, and its arguments are expressions.
        let (function, args) = unsafe { (pg_sys::get_opcode(call.opno), Self::list(call.args)) };
        Application {
            function,
            operator: Some(call.opno),
            collation: call.inputcollid,
            args,
            explicit_cast: None,
        }
    }

    /// `CASE x WHEN y` has a placeholder for `x` in each condition. This puts `x` back.
    ///
    /// # Safety
    /// `case` must live for `'a`.
    unsafe fn case(case: &pg_sys::CaseExpr) -> Option<Shape<'a>> {
        // SAFETY: a CASE holds a list of arms, and all else in it is an expression.
        unsafe {
            let tested = Self::new(case.arg.cast());
            // Casts of arrays have placeholders of their own.
            if tested.is_some_and(|tested| {
                pg_sys::get_element_type(tested.type_oid()) != pg_sys::InvalidOid
            }) {
                return None;
            }
            let arm = |arm: *mut pg_sys::CaseWhen| {
                let condition = Self::new((*arm).expr.cast())?;
                let condition = tested.map_or(condition, |tested| {
                    condition.replacing(&mut |part| match part.tag() {
                        NodeTag::T_CaseTestExpr => Some(tested),
                        _ if !part.any(&|inner| inner.tag() == NodeTag::T_CaseTestExpr) => {
                            Some(part)
                        }
                        NodeTag::T_CaseExpr
                        | NodeTag::T_ArrayCoerceExpr
                        | NodeTag::T_JsonConstructorExpr => Some(part),
                        _ => None,
                    })
                });
                Some([condition, Self::new((*arm).result.cast())?])
            };
            Some(Shape::Case(
                list::items(case.args).map(arm).collect::<Option<_>>()?,
                Self::new(case.defresult.cast())?,
            ))
        }
    }
}
