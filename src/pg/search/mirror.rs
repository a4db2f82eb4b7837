//! Recognising a search for pairs of one table's rows in which the two can swap places.

use pgrx::pg_sys::BoolExprType::AND_EXPR;
use pgrx::pg_sys::{self as sys, Node, NodeTag, RangeTblEntry, Var};

use super::mentions;
use crate::pg::nodes::{cast, contains, copy, items, list_of, operands, rewrite};
use crate::pg::null_safe::is_plain;

/// Whether `b` makes a violation with `a` whenever `a` makes one with `b`, as in an overlap.
pub unsafe fn is_symmetric(query: *mut sys::Query) -> bool {
    // SAFETY: the caller passes an analysed query, of which only copies are changed.
    unsafe {
        let [one, other] = mentions(query)[..] else { return false };
        let is_whole_table = |entry: *mut RangeTblEntry| {
            ((*entry).relid, (*entry).inh) == ((*one).relid, (*one).inh)
                && (*entry).tablesample.is_null()
        };
        let mut conditions = Conditions { pair: [one, other], found: Vec::new() };
        if !is_whole_table(one)
            || !is_whole_table(other)
            || conditions.of_query(query, &[]).is_none()
        {
            return false;
        }
        let is_there =
            |node: *mut Node| conditions.found.iter().any(|it| sys::equal(it.cast(), node.cast()));
        conditions
            .found
            .iter()
            .map(|condition| swapped(*condition))
            .all(|it| is_there(it) || commuted(it).is_some_and(is_there))
    }
}

/// All that a pair must meet, with its rows as relations 1 and 2.
struct Conditions {
    pair: [*mut RangeTblEntry; 2],
    found: Vec<*mut Node>,
}

impl Conditions {
    unsafe fn of_query(&mut self, query: *mut sys::Query, outer: &[*mut sys::Query]) -> Option<()> {
        // SAFETY: the caller passes an analysed query, and those around it.
        unsafe {
            (is_plain(&*query) && (*query).cteList.is_null()).then_some(())?;
            self.of_join((*query).jointree.cast(), &[outer, &[query]].concat())
        }
    }

    unsafe fn of_join(&mut self, node: *mut Node, queries: &[*mut sys::Query]) -> Option<()> {
        // SAFETY: the caller passes a part of the last query's join tree. Each cast follows its tag.
        unsafe {
            sys::check_stack_depth();
            if let Some(table) = cast::<sys::RangeTblRef>(node, NodeTag::T_RangeTblRef) {
                return self.place(*queries.last()?, table.rtindex).map(|_| ());
            }
            let (parts, condition) = match cast::<sys::JoinExpr>(node, NodeTag::T_JoinExpr) {
                Some(join) => (join.jointype == sys::JoinType::JOIN_INNER)
                    .then_some((vec![join.larg, join.rarg], join.quals))?,
                None => {
                    let from = cast::<sys::FromExpr>(node, NodeTag::T_FromExpr)?;
                    (items(from.fromlist), from.quals)
                }
            };
            parts.into_iter().try_for_each(|part| self.of_join(part, queries))?;
            operands(condition, AND_EXPR).into_iter().try_for_each(|it| self.add(it, queries))
        }
    }

    unsafe fn add(&mut self, condition: *mut Node, queries: &[*mut sys::Query]) -> Option<()> {
        // SAFETY: the caller passes a condition of the last query. `rewrite` shows copies.
        unsafe {
            if let Some(link) = cast::<sys::SubLink>(condition, NodeTag::T_SubLink) {
                (link.subLinkType == sys::SubLinkType::EXISTS_SUBLINK).then_some(())?;
                return self.of_query(link.subselect.cast(), queries);
            }
            (!contains(condition, |it| it.type_ == NodeTag::T_SubLink)).then_some(())?;
            let mut is_of_pair = true;
            let renumbered = rewrite(condition, |node, _| {
                if let Some(var) = cast::<Var>(node, NodeTag::T_Var) {
                    let owner = queries.iter().rev().nth(var.varlevelsup as usize);
                    let place = owner.and_then(|query| self.place(*query, var.varno));
                    is_of_pair &= place.is_some();
                    (var.varno, var.varlevelsup) = (place.unwrap_or(1), 0);
                }
                node
            });
            is_of_pair.then(|| self.found.push(renumbered))
        }
    }

    unsafe fn place(&self, query: *mut sys::Query, number: i32) -> Option<i32> {
        // SAFETY: the caller passes an analysed query.
        let entries = unsafe { items::<RangeTblEntry>((*query).rtable) };
        let entry = entries.get(usize::try_from(number - 1).ok()?)?;
        self.pair.iter().zip(1..).find(|(it, _)| *it == entry).map(|(_, place)| place)
    }
}

unsafe fn swapped(condition: *mut Node) -> *mut Node {
    // SAFETY: the caller passes an analysed expression, and `rewrite` shows copies.
    unsafe {
        rewrite(condition, |node, _| {
            cast::<Var>(node, NodeTag::T_Var).into_iter().for_each(|var| var.varno = 3 - var.varno);
            node
        })
    }
}

/// `b && a` for `a && b`, and `b > a` for `a < b`.
unsafe fn commuted(condition: *mut Node) -> Option<*mut Node> {
    // SAFETY: the caller passes an analysed expression. The result is only compared, never run.
    unsafe {
        let test = cast::<sys::OpExpr>(copy(condition), NodeTag::T_OpExpr)?;
        let [left, right] = items::<Node>(test.args)[..] else { return None };
        (test.opno, test.opfuncid) = (sys::get_commutator(test.opno), sys::Oid::INVALID);
        test.args = list_of([right, left]);
        Some(std::ptr::from_mut(test).cast())
    }
}
