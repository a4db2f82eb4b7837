//! Printing a bound expression as SQL that reads back with the same meaning.

use std::ptr;

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::binder::ROW;
use super::expr::Expr;
use super::nodes::{cast, items, list_of, rewrite};
use super::text::{allocated, from_server};
use super::versions;

impl Expr {
    /// SQL for this expression, with the row called [`ROW`].
    pub fn sql(&self) -> String {
        self.unambiguous(super::relation::row_type(self.binder.relation)).sql_with(ROW, true)
    }

    /// SQL as a user would write it, with the row called `table` where it needs a name.
    pub fn plain_sql(&self, table: &str) -> String {
        self.unambiguous(Oid::INVALID).sql_with(table, false)
    }

    fn sql_with(&self, alias: &str, qualified: bool) -> String {
        let (relation, names_versions) = (self.binder.relation, self.contents().names_versions);
        // SAFETY: the node is an expression over the binder's relation, under these names.
        self.binder.arena.enter(|| unsafe {
            let context = match names_versions {
                true => versions::deparse_context(relation, alias),
                false => sys::deparse_context_for(allocated(alias), relation),
            };
            from_server(sys::deparse_expression(
                self.node,
                context,
                qualified || names_versions,
                false,
            ))
        })
    }

    /// Whole rows of `row_type` get a cast: over a batch they would be anonymous records.
    fn unambiguous(&self, row_type: Oid) -> Self {
        // SAFETY: each cast follows its tag, and `rewrite` shows copies, which may be changed.
        unsafe {
            self.derive(|tree| {
                rewrite(tree, |node, _| {
                    match (*node).type_ {
                        NodeTag::T_Var => {
                            let var = &*node.cast::<sys::Var>();
                            if var.varattno == 0 && var.vartype == row_type {
                                return with_cast(node);
                            }
                        }
                        NodeTag::T_OpExpr | NodeTag::T_DistinctExpr => {
                            keep_records_whole(&mut *node.cast())
                        }
                        NodeTag::T_Query => forget_column_aliases(&*node.cast()),
                        _ => {}
                    }
                    node
                })
            })
        }
    }
}

unsafe fn with_cast(node: *mut Node) -> *mut Node {
    let explicit = sys::CoercionForm::COERCE_EXPLICIT_CAST;
    // SAFETY: the caller passes an expression, which is cast to its own type.
    unsafe { sys::makeRelabelType(node.cast(), sys::exprType(node), -1, Oid::INVALID, explicit) }
        .cast()
}

/// Casts a `ROW(...)` that is compared as one record, in which NULLs are equal. Printed bare, it
/// would be parsed back as a comparison field by field, in which they are not.
unsafe fn keep_records_whole(comparison: &mut sys::OpExpr) {
    // SAFETY: the caller passes an analysed operator, whose arguments are expressions.
    unsafe {
        if let [left, right] = items::<Node>(comparison.args)[..]
            && cast::<sys::RowExpr>(left, NodeTag::T_RowExpr).is_some()
        {
            comparison.args = list_of([with_cast(left), right]);
        }
    }
}

/// Drops the column aliases in `FROM t AS x (a, b)`. They go by position, so the printed SQL would
/// mean other columns once an earlier column of `t` was dropped.
unsafe fn forget_column_aliases(query: &sys::Query) {
    // SAFETY: the caller passes a query whose entries and aliases are its own copies.
    unsafe {
        let entries = items::<sys::RangeTblEntry>(query.rtable);
        // The whole row of a named join takes its fields' names from these aliases.
        let is_named_join = |entry: &*mut sys::RangeTblEntry| {
            (**entry).rtekind == sys::RTEKind::RTE_JOIN && !(**entry).alias.is_null()
        };
        if entries.iter().any(is_named_join) {
            return;
        }
        for entry in entries {
            if (*entry).rtekind == sys::RTEKind::RTE_RELATION && !(*entry).alias.is_null() {
                (*(*entry).alias).colnames = ptr::null_mut();
            }
        }
    }
}
