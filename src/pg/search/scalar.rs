//! Describing an expression that holds no subquery and no aggregate.

use std::ptr;

use pgrx::pg_sys::BoolExprType::OR_EXPR;
use pgrx::pg_sys::{self as sys, Node, NodeTag, RTEKind, RangeTblEntry, Var};

use super::compare;
use crate::affected::query::{Expr, Scalar};
use crate::affected::{Column, Term};
use crate::pg::nodes::{
    allocate, cast, contains, copy, items, list_of, operands, rewrite, walk, without_relabel,
};
use crate::pg::text::from_server;
use crate::pg::{expr, keys, sys as port};

/// The queries around an expression, outermost first. An entry's number is its query's plus its index.
#[derive(Default)]
pub struct Levels(pub Vec<(*mut sys::Query, usize)>);

fn is_sublink(node: &Node) -> bool {
    node.type_ == NodeTag::T_SubLink
}

/// The expressions that an entry's columns stand for, where they are not its own.
unsafe fn definitions(entry: &RangeTblEntry) -> Vec<*mut Node> {
    // SAFETY: both are lists of expressions.
    unsafe {
        match entry.rtekind {
            RTEKind::RTE_JOIN => items(entry.joinaliasvars),
            _ => items(port::group_expressions(entry)),
        }
    }
}

/// Those that [`Levels::simple`] does not put in the place of their columns.
pub unsafe fn unexpanded(entry: &RangeTblEntry) -> Vec<*mut Node> {
    // SAFETY: the caller passes an analysed entry.
    unsafe { definitions(entry).into_iter().filter(|it| contains(*it, is_sublink)).collect() }
}

unsafe fn is_simple(node: *mut Node) -> bool {
    // SAFETY: the caller passes an analysed tree.
    unsafe { !contains(node, |node| is_sublink(node) || node.type_ == NodeTag::T_Aggref) }
}

impl Levels {
    /// Like [`Self::simple`], for a part of an expression, which need not be one itself.
    pub unsafe fn columns_only(&self, node: *mut Node) -> Option<Expr> {
        // SAFETY: the caller passes an analysed tree inside these queries.
        let columns = unsafe { is_simple(node).then(|| self.columns(self.expanded(node))) }?;
        Some(Expr::Other { columns, inner: Vec::new() })
    }

    /// `None` if it holds a subquery or an aggregate.
    pub unsafe fn simple(&self, node: *mut Node) -> Option<Expr> {
        // SAFETY: the caller passes an analysed tree inside these queries, and each cast follows its tag.
        unsafe {
            is_simple(node).then_some(())?;
            let node = self.expanded(node);
            if let Some(call) = cast::<sys::FuncExpr>(node, NodeTag::T_FuncExpr)
                && compare::built_in_name(call.funcid) == Some(c"unnest")
                && let [array] = items::<Node>(call.args)[..]
                && let Some(array_type) = compare::searchable_array(array)
                && can_print(array)
                && !sys::contain_mutable_functions(array)
            {
                return Some(Expr::Element { array: self.term(array), array_type });
            }
            if !can_print(node) {
                return Some(Expr::Other { columns: self.columns(node), inner: Vec::new() });
            }
            let tests = operands(node, OR_EXPR).into_iter();
            let tests = tests.map(|test| compare::test(test, &|side| self.term(side)));
            let null_test = cast::<sys::NullTest>(node, NodeTag::T_NullTest)
                .filter(|test| test.nulltesttype == sys::NullTestType::IS_NULL && !test.argisrow);
            let is_column = |value| (*without_relabel(value)).type_ == NodeTag::T_Var;
            Some(Expr::Scalar(Box::new(Scalar {
                term: self.term(node),
                is_immutable: !sys::contain_mutable_functions(node),
                may_fail: may_fail(node),
                tests: tests.collect::<Option<_>>().unwrap_or_default(),
                is_null_test: null_test.is_some_and(|test| is_column(test.arg.cast())),
            })))
        }
    }

    /// `None` unless it is immutable, and can be printed.
    pub unsafe fn immutable_term(&self, node: *mut Node) -> Option<Term> {
        // SAFETY: the caller passes an analysed expression inside these queries.
        unsafe {
            let node = is_simple(node).then(|| self.expanded(node))?;
            (can_print(node) && !sys::contain_mutable_functions(node)).then(|| self.term(node))
        }
    }

    /// A copy, with the columns of joins and of GROUP BY replaced by what they stand for.
    unsafe fn expanded(&self, node: *mut Node) -> *mut Node {
        // SAFETY: a Var's level and number lead to an entry. Its definition is at that entry's level.
        unsafe {
            sys::check_stack_depth();
            rewrite(node, |node, _| {
                let Some(var) = cast::<Var>(node, NodeTag::T_Var) else { return node };
                let (query, _) = self.level(var);
                let all = definitions(&*items((*query).rtable)[var.varno as usize - 1]);
                let definition = match usize::try_from(var.varattno - 1) {
                    _ if all.is_empty() => return node,
                    Ok(index) => all[index],
                    // Only its columns are looked at, since a row is never printed.
                    Err(_) => allocate(sys::RowExpr {
                        xpr: sys::Expr { type_: NodeTag::T_RowExpr },
                        args: list_of(all),
                        row_typeid: sys::RECORDOID,
                        ..Default::default()
                    })
                    .cast(),
                };
                if definition.is_null() || contains(definition, is_sublink) {
                    return node;
                }
                let definition = copy(definition);
                port::IncrementVarSublevelsUp(definition, var.varlevelsup as i32, 0);
                self.expanded(definition)
            })
        }
    }

    fn level(&self, var: &Var) -> (*mut sys::Query, usize) {
        self.0[self.0.len() - 1 - var.varlevelsup as usize]
    }

    fn column(&self, var: &Var) -> Column {
        Column {
            owner: self.level(var).1 + var.varno as usize,
            number: var.varattno,
            is_strict: false,
        }
    }

    unsafe fn columns(&self, node: *mut Node) -> Vec<Column> {
        let mut columns = Vec::new();
        // SAFETY: the caller passes an analysed tree with no subquery.
        unsafe {
            walk(node, |node, _| {
                if let Some(var) = cast::<Var>(node, NodeTag::T_Var) {
                    expr::note(&mut columns, self.column(var));
                }
                true
            });
        }
        columns
    }

    unsafe fn term(&self, node: *mut Node) -> Term {
        // SAFETY: the caller passes an expression that `can_print`. The first copy makes each column
        // a relation of its own, and is only asked which it is strict in. The second has no Vars.
        unsafe {
            let mut columns = self.columns(node);
            let with_vars = |change: &dyn Fn(&mut Var, i32) -> *mut Node| {
                rewrite(node, |node, _| {
                    let Some(var) = cast::<Var>(node, NodeTag::T_Var) else { return node };
                    let index = columns.iter().position(|column| *column == self.column(var));
                    change(var, index.expect("all were listed") as i32 + 1)
                })
            };
            let strict = sys::find_nonnullable_rels(with_vars(&|var, number| {
                (var.varno, var.varlevelsup) = (number, 0);
                ptr::from_mut(var).cast()
            }));
            let template = with_vars(&|var, paramid| {
                allocate(sys::Param {
                    xpr: sys::Expr { type_: NodeTag::T_Param },
                    paramkind: sys::ParamKind::PARAM_EXTERN,
                    paramid,
                    paramtype: var.vartype,
                    paramtypmod: var.vartypmod,
                    paramcollid: var.varcollid,
                    location: -1,
                })
                .cast()
            });
            for (column, number) in columns.iter_mut().zip(1..) {
                column.is_strict = sys::bms_is_member(number, strict);
            }
            let sql = from_server(sys::deparse_expression(template, ptr::null_mut(), false, true));
            Term::new(&sql, &columns)
        }
    }
}

/// A leakproof function raises no error that depends on its arguments.
unsafe fn may_fail(node: *mut Node) -> bool {
    // SAFETY: the caller passes an analysed expression with no subquery. The copy is only looked at.
    unsafe {
        // The server overlooks the columns of outer queries.
        sys::contain_leaked_vars(rewrite(node, |node, _| {
            cast::<Var>(node, NodeTag::T_Var).into_iter().for_each(|var| var.varlevelsup = 0);
            node
        }))
    }
}

/// Whether the expression's SQL would mean the same in another query.
unsafe fn can_print(node: *mut Node) -> bool {
    let mut is_inside_case = false;
    // SAFETY: the caller passes an analysed expression, and each cast follows its tag.
    unsafe {
        let mut can = !sys::expression_returns_set(node);
        walk(node, |node, _| {
            can &= match (*node).type_ {
                // A printed `ROW(...)` would be compared field by field.
                NodeTag::T_RowExpr | NodeTag::T_Param | NodeTag::T_WindowFunc => false,
                NodeTag::T_GroupingFunc | NodeTag::T_NamedArgExpr => false,
                NodeTag::T_CaseExpr | NodeTag::T_ArrayCoerceExpr => {
                    is_inside_case = true;
                    true
                }
                NodeTag::T_CaseTestExpr => is_inside_case,
                NodeTag::T_Var => {
                    let var = &*node.cast::<Var>();
                    var.varattno > 0 && !keys::is_pseudo_type(var.vartype)
                }
                // Written out in an outer condition, it would override a column's own collation.
                NodeTag::T_CollateExpr => sys::exprCollation(node) != sys::DEFAULT_COLLATION_OID,
                _ => true,
            };
            can
        });
        can
    }
}
