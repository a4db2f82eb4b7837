//! Which rows of other tables an expression can read for one row of its own.

use std::ptr;

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::expr::{Expr, note};
use super::memory::with_scratch;
use super::nodes::{cast, items, operands, walk, without_relabel};
use super::row::Row;
use super::versions::{NEW, OLD};

/// One mention of a table in a subquery.
pub struct Read {
    pub relation: Oid,
    /// 0 is the whole row, and system columns are negative.
    pub columns: Vec<i16>,
    pub tie: Option<Tie>,
}

/// Only those rows count in which one column equals one of the judged row.
pub struct Tie {
    pub theirs: KeyColumn,
    pub ours: KeyColumn,
    pub version: Version,
}

#[derive(Clone, Copy)]
pub enum Version {
    Bare,
    Old,
    New,
}

/// One side of an equality. Equal values have the same hash on both.
pub struct KeyColumn {
    pub number: i16,
    type_id: Oid,
    function: Oid,
    collation: Oid,
}

impl KeyColumn {
    /// `None` for a NULL, which equals nothing.
    pub fn hash(&self, row: Row) -> Option<u32> {
        let index = self.number as usize - 1;
        let datum = row.datum(index)?;
        assert_eq!(row.attribute(index).atttypid, self.type_id);
        // SAFETY: the function is the one for this column's side of the operator.
        let hash = || unsafe { sys::OidFunctionCall1Coll(self.function, self.collation, datum) };
        Some(with_scratch(hash).value() as u32)
    }
}

impl Expr {
    /// In an order that depends only on the expression.
    pub fn reads(&self) -> Vec<Read> {
        let mut reads = Vec::new();
        // SAFETY: the node is an analysed expression, and each cast follows its tag.
        self.binder.arena.enter(|| unsafe {
            walk(self.node, |node, outer| {
                let Some(query) = cast::<sys::Query>(node, NodeTag::T_Query) else { return true };
                for (entry, number) in
                    items::<sys::RangeTblEntry>(query.rtable).into_iter().zip(1..)
                {
                    if (*entry).rtekind == sys::RTEKind::RTE_RELATION {
                        let quals = query.jointree.as_ref().map_or(ptr::null_mut(), |it| it.quals);
                        let mut required = operands(quals, sys::BoolExprType::AND_EXPR).into_iter();
                        reads.push(Read {
                            relation: (*entry).relid,
                            columns: columns_of(node, number),
                            tie: required.find_map(|test| tie(test, number, outer.len() + 1)),
                        });
                    }
                }
                true
            });
        });
        reads
    }
}

unsafe fn columns_of(query: *mut Node, entry: i32) -> Vec<i16> {
    let mut columns = Vec::new();
    // SAFETY: the caller passes an analysed query, and the cast follows the tag.
    unsafe {
        walk(query, |node, queries| {
            if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                && (var.varno, var.varlevelsup as usize + 1) == (entry, queries.len())
            {
                note(&mut columns, var.varattno);
            }
            true
        });
    }
    columns
}

/// `test` is required by the WHERE of a query that is `depth` levels below the judged row. It is
/// strict, so it also drops whatever an outer join makes of the other rows.
unsafe fn tie(test: *mut Node, entry: i32, depth: usize) -> Option<Tie> {
    // SAFETY: the caller passes an analysed expression, and each cast follows its tag.
    unsafe {
        let test = cast::<sys::OpExpr>(test, NodeTag::T_OpExpr)?;
        let sides: [*mut Node; 2] = items(test.args).try_into().ok()?;
        let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
        let can_hash = sys::op_strict(test.opno)
            && sys::op_hashjoinable(test.opno, sys::exprType(sides[0]))
            && sys::get_op_hash_functions(test.opno, &mut left, &mut right);
        let side = |node, function| {
            let var = cast::<sys::Var>(without_relabel(node), NodeTag::T_Var)?;
            let (number, type_id, collation) = (var.varattno, var.vartype, test.inputcollid);
            let key = KeyColumn { number, type_id, function, collation };
            (can_hash && number > 0).then_some((var.varlevelsup as usize, var.varno, key))
        };
        let mut both = [side(sides[0], left)?, side(sides[1], right)?];
        both.sort_by_key(|(level, ..)| *level);
        let [(near, mention, theirs), (far, version, ours)] = both;
        let version = match version {
            OLD => Version::Old,
            NEW => Version::New,
            _ => Version::Bare,
        };
        ((near, mention, far) == (0, entry, depth)).then_some(Tie { theirs, ours, version })
    }
}
