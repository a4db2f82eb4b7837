//! Taking an aggregate condition apart, to tell which way each part of it can come nearer to holding.

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::expr::Expr;
use super::nodes::{cast, items, operands, walk};
use super::{is_built_in, keys, names};

/// What a comparison wants of its left side.
#[derive(Clone, Copy)]
pub enum Wanted {
    Less,
    Equal,
    Greater,
}

/// A comparison whose aggregates are all counts and sums.
pub struct Comparison {
    pub sides: [Expr; 2],
    pub wanted: Wanted,
    /// Otherwise the sides are numbers.
    pub of_intervals: bool,
}

impl Expr {
    /// The operands of nested ANDs.
    pub fn conjuncts(&self) -> Vec<Self> {
        // SAFETY: the node is an analysed expression in the arena, and so are its operands.
        unsafe {
            let all = operands(self.node, sys::BoolExprType::AND_EXPR);
            all.into_iter().map(|node| Self::new(&self.binder, node)).collect()
        }
    }

    pub fn as_comparison_of_sums(&self) -> Option<Comparison> {
        // SAFETY: the cast follows the tag, and an operator's arguments are analysed expressions.
        let (function, sides) = unsafe {
            let test = cast::<sys::OpExpr>(self.node, NodeTag::T_OpExpr)?;
            let sides: [*mut Node; 2] = items(test.args).try_into().ok()?;
            (sys::get_opcode(test.opno), sides.map(|node| Self::new(&self.binder, node)))
        };
        let of_intervals = sides.iter().all(|side| side.type_id() == sys::INTERVALOID);
        let is_number = |side: &Self| keys::is_number(side.type_id());
        if !is_built_in(function) || !(of_intervals || sides.iter().all(is_number)) {
            return None;
        }
        // The server's own comparisons are named like `int84le` and `numeric_gt`.
        let name = names::function(function).name;
        let wanted = match name.get(name.len().checked_sub(2)?..)? {
            "lt" | "le" => Wanted::Less,
            "eq" => Wanted::Equal,
            "gt" | "ge" => Wanted::Greater,
            _ => return None,
        };
        let adds_up = |id: &Oid| {
            is_built_in(*id) && matches!(names::function(*id).name.as_str(), "count" | "sum")
        };
        let aggregates = self.aggregates();
        let fits = !aggregates.is_empty() && aggregates.iter().all(adds_up);
        fits.then_some(Comparison { sides, wanted, of_intervals })
    }

    /// The functions of those that are over the table's own rows.
    fn aggregates(&self) -> Vec<Oid> {
        let mut found = Vec::new();
        // SAFETY: the node is an analysed expression, and the cast follows the tag.
        self.binder.arena.enter(|| unsafe {
            walk(self.node, |node, queries| {
                let call = cast::<sys::Aggref>(node, NodeTag::T_Aggref);
                let own = call.filter(|call| call.agglevelsup as usize == queries.len());
                found.extend(own.map(|call| call.aggfnoid));
                true
            });
        });
        found
    }
}
