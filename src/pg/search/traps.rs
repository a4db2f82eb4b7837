//! Ways of writing a rule that are valid, but seldom mean what their author thinks.

use std::ffi::CStr;

use pgrx::pg_sys::{self as sys, Node, NodeTag, SubLinkType};

use super::compare::built_in_name;
use crate::pg::expr::{Expr, note};
use crate::pg::nodes::{cast, items, walk, without_relabel};

/// Each has the aggregate's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Trap {
    /// It is compared, and is NULL for a subquery with no rows.
    NullWhenEmpty(&'static str),
    /// Its result depends on the order of the rows.
    FloatingPoint(&'static str),
}

impl Expr {
    pub fn traps(&self) -> Vec<Trap> {
        let mut traps = Vec::new();
        // SAFETY: the node is an analysed expression, and each cast follows its tag.
        self.binder.arena.enter(|| unsafe {
            walk(self.node, |node, _| {
                if let Some(test) = cast::<sys::OpExpr>(node, NodeTag::T_OpExpr)
                    && test.opresulttype == sys::BOOLOID
                    && let Some(name) =
                        items(test.args).into_iter().find_map(|it| null_when_empty(it, false))
                {
                    note(&mut traps, Trap::NullWhenEmpty(name));
                } else if let Some(aggregate) = cast::<sys::Aggref>(node, NodeTag::T_Aggref)
                    && [sys::FLOAT4OID, sys::FLOAT8OID].contains(&aggregate.aggtype)
                    && let Some(name) = name_among(aggregate, &[c"sum", c"avg"])
                {
                    note(&mut traps, Trap::FloatingPoint(name));
                }
                true
            });
        });
        traps
    }

    /// Whether it is true only of some rows, like `bool_or(admin)`.
    pub fn is_bool_or(&self) -> bool {
        // SAFETY: the node is an analysed expression.
        let aggregate = unsafe { cast::<sys::Aggref>(self.node, NodeTag::T_Aggref) };
        aggregate.is_some_and(|aggregate| name_among(aggregate, &[c"bool_or"]).is_some())
    }
}

fn name_among(aggregate: &sys::Aggref, names: &[&CStr]) -> Option<&'static str> {
    built_in_name(aggregate.aggfnoid).filter(|name| names.contains(name))?.to_str().ok()
}

/// Looks through casts and arithmetic, which keep a NULL.
unsafe fn null_when_empty(node: *mut Node, is_in_subquery: bool) -> Option<&'static str> {
    // SAFETY: the caller passes an analysed expression, and each cast follows its tag.
    unsafe {
        sys::check_stack_depth();
        let node = without_relabel(node);
        let arguments = match (*node).type_ {
            NodeTag::T_Aggref if is_in_subquery => {
                return name_among(&*node.cast(), &[c"sum", c"avg", c"min", c"max"]);
            }
            NodeTag::T_SubLink
                if (*node.cast::<sys::SubLink>()).subLinkType == SubLinkType::EXPR_SUBLINK =>
            {
                let query = &*(*node.cast::<sys::SubLink>()).subselect.cast::<sys::Query>();
                return null_when_empty(
                    (**items::<sys::TargetEntry>(query.targetList).first()?).expr.cast(),
                    true,
                );
            }
            NodeTag::T_OpExpr => (*node.cast::<sys::OpExpr>()).args,
            NodeTag::T_FuncExpr if sys::func_strict((*node.cast::<sys::FuncExpr>()).funcid) => {
                (*node.cast::<sys::FuncExpr>()).args
            }
            _ => return None,
        };
        items(arguments).into_iter().find_map(|argument| null_when_empty(argument, is_in_subquery))
    }
}
