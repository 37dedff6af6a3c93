//! What the planner knows about an index.

use std::cmp::Ordering;

use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::pg::catalog::{self, Symbol};
use crate::pg::expr::{Application, Expr};
use crate::pg::memory::Scoped;
use crate::pg::value::decode_c;
use crate::pg::{list, table};

#[derive(Clone, Copy)]
pub struct IndexOptInfo<'p>(pub(super) &'p pg_sys::IndexOptInfo);

/// How an operator compares an index column with a value.
pub struct Comparison {
    /// Where the column stands against the value when the operator holds, or nearly so: `<=` is `Less`.
    pub side: Ordering,
    pub value_type: Oid,
}

impl<'p> IndexOptInfo<'p> {
    pub fn oid(self) -> Oid {
        self.0.indexoid
    }

    /// False for nearly all of other people's indexes, at no cost.
    pub fn may_be_ours(self) -> bool {
        // SAFETY: the list holds expressions, and the struct fits the tag.
        let has_bytea_call = || unsafe {
            list::items::<pg_sys::FuncExpr>(self.0.indexprs).any(|call| {
                (*call).xpr.type_ == NodeTag::T_FuncExpr
                    && (*call).funcresulttype == pg_sys::BYTEAOID
            })
        };
        if self.is_btree() {
            has_bytea_call()
        } else {
            u32::from(self.0.relam) >= pg_sys::FirstNormalObjectId && !self.0.amcanorderbyop
        }
    }

    pub fn is_btree(self) -> bool {
        self.0.relam == pg_sys::BTREE_AM_OID
    }

    pub fn method(self) -> Oid {
        self.0.relam
    }

    pub fn handler(self) -> Symbol {
        catalog::index_handler(self.0.relam)
    }

    /// Whether the index holds every row that the query can return.
    pub fn covers_query(self) -> bool {
        self.0.indpred.is_null() || self.0.predOK
    }

    pub fn pages_and_rows(self) -> (f64, f64) {
        (f64::from(self.0.pages), self.0.tuples.max(1.0))
    }

    /// The key columns, and then those of INCLUDE.
    pub fn columns(self) -> Vec<Expr<'p>> {
        // SAFETY: the list has a target entry for each column.
        unsafe {
            list::items::<pg_sys::TargetEntry>(self.0.indextlist)
                .filter_map(|target| Expr::new((*target).expr.cast()))
                .collect()
        }
    }

    pub fn key_count(self) -> usize {
        self.0.nkeycolumns as usize
    }

    /// The B-tree operator family that orders a key column, and its input type. For another kind of
    /// index it is the default one of the column's type.
    fn family(self, column: usize) -> (Oid, Oid) {
        assert!(column < self.key_count());
        // SAFETY: each array has an item for each key column, and the type exists.
        unsafe {
            if self.is_btree() {
                return (*self.0.opfamily.add(column), *self.0.opcintype.add(column));
            }
            let found = &*pg_sys::lookup_type_cache(
                self.columns()[column].type_oid(),
                pg_sys::TYPECACHE_BTREE_OPFAMILY as i32,
            );
            (found.btree_opf, found.btree_opintype)
        }
    }

    pub fn collation(self, column: usize) -> Oid {
        assert!(column < self.key_count());
        // SAFETY: the array has an item for each key column.
        unsafe { *self.0.indexcollations.add(column) }
    }

    /// Whether the column is ordered by one of PostgreSQL's own operator classes.
    pub fn has_built_in_order(self, column: usize) -> bool {
        catalog::is_built_in(self.family(column).0)
    }

    /// What `operation` means to this index, with the column as its left argument or its right one.
    pub fn comparison(
        self,
        column: usize,
        operation: &Application,
        column_is_left: bool,
    ) -> Option<Comparison> {
        let ((family, _), operator) = (self.family(column), operation.operator?);
        let (mut left, mut right) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
        // SAFETY: plain cache look-ups.
        let strategy = unsafe {
            pg_sys::op_input_types(operator, &mut left, &mut right);
            pg_sys::get_op_opfamily_strategy(operator, family)
        };
        let side = strategy.cmp(&(pg_sys::BTEqualStrategyNumber as i32));
        let (side, value_type) =
            if column_is_left { (side, right) } else { (side.reverse(), left) };
        (strategy != 0
            && [pg_sys::InvalidOid, operation.collation].contains(&self.collation(column)))
        .then_some(Comparison { side, value_type })
    }

    /// The function that orders values of type `left`, or of the column's type, against type `right`.
    pub fn comparator(self, column: usize, left: Option<Oid>, right: Oid) -> Option<Oid> {
        let (family, own) = self.family(column);
        // SAFETY: a plain cache look-up.
        Some(unsafe { pg_sys::get_opfamily_proc(family, left.unwrap_or(own), right, 1) })
            .filter(|&oid| oid != pg_sys::InvalidOid)
    }

    /// Whether values that the column takes for equal have equal bytes, which `citext` ones need not.
    pub fn equal_means_identical(self, column: usize) -> bool {
        let (family, own) = self.family(column);
        // SAFETY: a B-tree's fourth support function takes the type's OID and returns a boolean.
        own == pg_sys::ANYENUMOID
            || unsafe {
                let function = pg_sys::get_opfamily_proc(family, own, own, 4);
                function != pg_sys::InvalidOid
                    && pg_sys::OidFunctionCall1Coll(function, self.collation(column), own.into())
                        .value()
                        != 0
            }
    }

    /// The function behind the operator by which a pgvector index orders rows, and its input type.
    pub fn ordering(self) -> Option<(Oid, Oid)> {
        // SAFETY: every index has a first column. The rest are plain cache look-ups.
        self.0
            .amcanorderbyop
            .then(|| unsafe {
                let own = *self.0.opcintype;
                (
                    pg_sys::get_opcode(pg_sys::get_opfamily_member(*self.0.opfamily, own, own, 1)),
                    own,
                )
            })
            .filter(|found| found.0 != pg_sys::InvalidOid)
    }
}

/// An index as the catalog has it, be it valid or not, and on a partitioned table or not.
pub struct IndexDefinition<'a> {
    pub oid: Oid,
    pub method: Oid,
    pub is_valid: bool,
    /// The key columns, and then those of INCLUDE.
    pub columns: Vec<Expr<'a>>,
    pub key_count: usize,
    pub predicate: Option<Expr<'a>>,
}

/// Calls `work` with each index of a table, and with a way to write its expressions as SQL.
pub fn with_indexes_of(
    table: Oid,
    mut work: impl FnMut(&IndexDefinition, &dyn Fn(Expr) -> String),
) {
    // SAFETY: the relations stay open while they are read, and their expressions are copies whose
    // columns are those of relation 1.
    unsafe {
        let relation =
            Scoped::new(pg_sys::relation_open(table, pg_sys::AccessShareLock as i32), |relation| {
                pg_sys::relation_close(relation, pg_sys::NoLock as i32)
            });
        let context = pg_sys::deparse_context_for(pg_sys::get_rel_name(table), table);
        let as_sql = |expr: Expr| {
            decode_c(pg_sys::deparse_expression(expr.raw(), context, false, false)).into_owned()
        };
        let oids = pg_sys::RelationGetIndexList(relation.raw);
        for at in 0..oids.as_ref().map_or(0, |oids| oids.length as usize) {
            let oid = (*(*oids).elements.add(at)).oid_value;
            let Some(index) = table::open(oid, pg_sys::get_rel_relkind(oid) as u8) else {
                continue;
            };
            let (form, mut exprs) = (
                &*(*index.raw).rd_index,
                Expr::list(pg_sys::RelationGetIndexExpressions(index.raw)).into_iter(),
            );
            let column = |&number: &i16| {
                if number == 0 {
                    return exprs.next();
                }
                let (mut sql_type, mut modifier, mut collation) =
                    (pg_sys::InvalidOid, 0, pg_sys::InvalidOid);
                pg_sys::get_atttypetypmodcoll(
                    table,
                    number,
                    &mut sql_type,
                    &mut modifier,
                    &mut collation,
                );
                Expr::new(pg_sys::makeVar(1, number, sql_type, modifier, collation, 0).cast())
            };
            let conjuncts = pg_sys::RelationGetIndexPredicate(index.raw);
            let definition = IndexDefinition {
                oid,
                method: (*(*index.raw).rd_rel).relam,
                is_valid: form.indisvalid,
                columns: form
                    .indkey
                    .values
                    .as_slice(form.indnatts as usize)
                    .iter()
                    .filter_map(column)
                    .collect(),
                key_count: form.indnkeyatts as usize,
                predicate: conjuncts
                    .as_mut()
                    .and_then(|conjuncts| Expr::new(pg_sys::make_ands_explicit(conjuncts).cast())),
            };
            work(&definition, &as_sql);
        }
    }
}
