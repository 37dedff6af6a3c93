//! What a plan of ours carries. PostgreSQL copies and rewrites plans, so they can hold nothing but
//! its own nodes: serialised structs as constants, and the expressions that those refer to.

use pgrx::{IntoDatum, pg_sys};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::expr::Expr;
use super::list;

/// The position of an expression among those of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExprId(pub(super) usize);

#[derive(Clone, Default)]
pub struct PlanData<'a> {
    documents: Vec<Expr<'a>>,
    pub(super) exprs: Vec<Expr<'a>>,
}

impl<'a> PlanData<'a> {
    pub fn keep(&mut self, expr: Expr<'a>) -> ExprId {
        ExprId(self.exprs.iter().position(|kept| kept.raw() == expr.raw()).unwrap_or_else(|| {
            self.exprs.push(expr);
            self.exprs.len() - 1
        }))
    }

    pub fn attach(&mut self, document: &impl Serialize) {
        let bytes = postcard::to_stdvec(document)
            .expect("plan data is plain")
            .into_datum()
            .expect("not null");
        // SAFETY: the datum is a `bytea`, in the planner's memory like the constant.
        self.documents.extend(unsafe {
            Expr::new(
                pg_sys::makeConst(
                    pg_sys::BYTEAOID,
                    -1,
                    pg_sys::InvalidOid,
                    -1,
                    bytes,
                    false,
                    false,
                )
                .cast(),
            )
        });
    }

    /// The document that was attached at `position`, if one was.
    pub fn document<T: DeserializeOwned>(&self, position: usize) -> Option<T> {
        let bytes = self.documents.get(position)?.constant()??.bytes();
        Some(postcard::from_bytes(&bytes).expect("this library wrote the plan"))
    }

    /// # Safety
    /// The lists must be the results of [`PlanData::lists`], and live for `'a`.
    pub(super) unsafe fn from_lists([documents, exprs]: [*mut pg_sys::List; 2]) -> Self {
        // SAFETY: promised by the caller.
        unsafe { Self { documents: Expr::list(documents), exprs: Expr::list(exprs) } }
    }

    pub(super) fn lists(&self) -> [*mut pg_sys::List; 2] {
        [&self.documents, &self.exprs]
            .map(|exprs| list::collect(exprs.iter().map(|expr| expr.raw())))
    }

    /// # Safety
    /// `path` must be one of ours.
    pub(super) unsafe fn of_path(path: *mut pg_sys::CustomPath) -> Self {
        // SAFETY: `store_in` made the list.
        unsafe {
            Self::from_lists([0, 1].map(|at| pg_sys::list_nth((*path).custom_private, at).cast()))
        }
    }

    pub(super) fn store_in(&self, path: &mut pg_sys::CustomPath) {
        path.custom_private = list::collect(self.lists());
    }
}
