//! The parts of an aggregate condition whose values tell why it is false.

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::expr::{Expr, note};
use super::nodes::{cast, items, walk};

impl Expr {
    /// Its outermost aggregates and scalar subqueries, from left to right.
    pub fn measures(&self) -> Vec<Self> {
        let mut found = Vec::new();
        // SAFETY: the node is an analysed expression in the arena, and the cast follows the tag. No
        // subquery is entered, so each part that is taken is an expression over the same relation.
        self.binder.arena.enter(|| unsafe {
            walk(self.node, |node, _| {
                let is_measure = (*node).type_ == NodeTag::T_Aggref
                    || cast::<sys::SubLink>(node, NodeTag::T_SubLink)
                        .is_some_and(|link| link.subLinkType == sys::SubLinkType::EXPR_SUBLINK);
                found.extend(is_measure.then(|| Self::new(&self.binder, node)));
                !is_measure && (*node).type_ != NodeTag::T_Query
            });
        });
        found
    }

    /// The function, if the expression is a call of an aggregate.
    pub fn as_aggregate(&self) -> Option<Oid> {
        // SAFETY: the node is live, and the cast follows the tag.
        unsafe { cast::<sys::Aggref>(self.node, NodeTag::T_Aggref) }.map(|call| call.aggfnoid)
    }

    /// The columns that its subqueries read of their own tables. 0 is a whole row.
    pub fn subquery_columns(&self) -> Vec<(Oid, i16)> {
        let mut found = Vec::new();
        // SAFETY: the node is an analysed expression, in which a Var numbers an entry of the query
        // that is so many levels up.
        self.binder.arena.enter(|| unsafe {
            walk(self.node, |node: *mut Node, queries| {
                if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                    && let Some(query) = queries.iter().rev().nth(var.varlevelsup as usize)
                {
                    let entries = items::<sys::RangeTblEntry>((**query).rtable);
                    let entry = &*entries[var.varno as usize - 1];
                    if entry.rtekind == sys::RTEKind::RTE_RELATION {
                        note(&mut found, (entry.relid, var.varattno));
                    }
                }
                true
            });
        });
        found
    }
}
