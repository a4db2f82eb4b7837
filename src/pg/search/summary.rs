//! A query that aggregates one table: describing it, and putting each group's totals in the place of
//! the table's rows.

use std::ffi::CStr;

use pgrx::pg_sys::BoolExprType::AND_EXPR;
use pgrx::pg_sys::{self as sys, Node, NodeTag, RangeTblEntry, Var};

use super::{compare, normal};
use crate::affected::query::{Aggregation, Function, GroupKey, Measure};
use crate::affected::{Column, Term};
use crate::pg::index::same_equality;
use crate::pg::nodes::{
    cast, combine, contains, copy, items, list_of, map_operands, operands, walk,
};
use crate::pg::{keys, names, sys as port};

/// No table has a column with so high a number, so an aggregate can pose as one.
const FIRST_AGGREGATE: i16 = 2000;

/// The parts of such a query. Its table is its first entry.
struct Block {
    /// What it groups by, or else what it compares with an outer row.
    keys: Vec<*mut Node>,
    /// The conditions on the table's rows alone, and the others.
    filter: Vec<*mut Node>,
    others: Vec<*mut Node>,
}

/// Whether the expression has columns of its own query, and whether it has anything from outside.
unsafe fn reach(node: *mut Node) -> (bool, bool) {
    let (mut own, mut outside) = (false, false);
    // SAFETY: the caller passes an analysed expression, and the cast follows the tag.
    unsafe {
        walk(node, |node, queries| {
            if let Some(var) = cast::<Var>(node, NodeTag::T_Var) {
                own |= var.varlevelsup as usize == queries.len();
                outside |= var.varlevelsup as usize > queries.len();
            }
            outside |= matches!((*node).type_, NodeTag::T_SubLink | NodeTag::T_Aggref);
            true
        });
    }
    (own, outside)
}

impl Block {
    unsafe fn of(query: &sys::Query) -> Option<Self> {
        // SAFETY: the caller passes an analysed query, and each cast follows its tag.
        unsafe {
            let [only] = items::<Node>((*query.jointree).fromlist)[..] else { return None };
            cast::<sys::RangeTblRef>(only, NodeTag::T_RangeTblRef).filter(|it| it.rtindex == 1)?;
            let is_plain =
                query.groupingSets.is_null() && query.cteList.is_null() && !query.hasWindowFuncs;
            (query.hasAggs && is_plain).then_some(())?;
            let entries = items::<RangeTblEntry>(query.rtable);
            let mut block = Self {
                keys: items(port::group_expressions(&**entries.last()?)),
                filter: Vec::new(),
                others: Vec::new(),
            };
            if block.keys.is_empty() {
                let clauses = items(query.groupClause).into_iter();
                block.keys.extend(
                    clauses.map(|clause| sys::get_sortgroupclause_expr(clause, query.targetList)),
                );
            }
            for condition in operands((*query.jointree).quals, AND_EXPR) {
                match reach(condition) {
                    (true, false) => block.filter.push(condition),
                    (false, _) => block.others.push(condition),
                    (true, true) => {
                        let test = cast::<sys::OpExpr>(condition, NodeTag::T_OpExpr)
                            .filter(|_| query.groupClause.is_null())?;
                        let [left, right] = items::<Node>(test.args)[..] else { return None };
                        let (ours, theirs) =
                            if reach(left).0 { (left, right) } else { (right, left) };
                        let is_equality = compare::strategy(test.opno, sys::exprType(ours))
                            == sys::BTEqualStrategyNumber
                            && same_equality(test.inputcollid, sys::exprCollation(ours));
                        (is_equality && !reach(ours).1 && !reach(theirs).0).then_some(())?;
                        block.keys.push(ours);
                        block.others.push(condition);
                    }
                }
            }
            Some(block)
        }
    }
}

/// Makes a query read its keys from the first columns of its entry, and has `replace` give what stands
/// for each aggregate.
struct Converter<'a> {
    keys: &'a [*mut Node],
    replace: &'a mut dyn FnMut(*mut sys::Aggref) -> *mut Node,
    /// False once something has been met that reads the table in another way.
    is_whole: bool,
}

impl Converter<'_> {
    unsafe fn query(&mut self, query: &mut sys::Query, conditions: Vec<*mut Node>) {
        // SAFETY: the caller passes an analysed query of its own, and some of its conditions.
        unsafe {
            let conditions: Vec<*mut Node> =
                conditions.into_iter().map(|it| self.expr(it)).collect();
            (*query.jointree).quals = if conditions.is_empty() {
                std::ptr::null_mut()
            } else {
                combine(AND_EXPR, conditions)
            };
            query.targetList = self.expr(query.targetList.cast()).cast();
            query.havingQual = self.expr(query.havingQual);
            for entry in items::<RangeTblEntry>(query.rtable) {
                port::set_group_expressions(
                    &mut *entry,
                    self.expr(port::group_expressions(&*entry).cast()).cast(),
                );
            }
        }
    }

    unsafe fn expr(&mut self, node: *mut Node) -> *mut Node {
        // SAFETY: the caller passes null or a part of the query, and each cast follows its tag.
        unsafe {
            sys::check_stack_depth();
            if let Some(index) =
                self.keys.iter().position(|key| sys::equal(key.cast(), node.cast()))
            {
                return sys::makeVar(
                    1,
                    index as i16 + 1,
                    sys::exprType(node),
                    -1,
                    sys::exprCollation(node),
                    0,
                )
                .cast();
            }
            if let Some(aggregate) =
                cast::<sys::Aggref>(node, NodeTag::T_Aggref).filter(|it| it.agglevelsup == 0)
            {
                return (self.replace)(aggregate);
            }
            if let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) {
                link.testexpr = self.expr(link.testexpr);
                self.subquery(link.subselect);
                return node;
            }
            self.is_whole &= cast::<Var>(node, NodeTag::T_Var)
                .is_none_or(|it| (it.varno, it.varlevelsup) != (1, 0));
            map_operands(node, |operand| self.expr(operand))
        }
    }

    /// In place, since others hold pointers to its entries.
    unsafe fn subquery(&mut self, query: *mut Node) {
        // SAFETY: the caller passes an analysed subquery, and each cast follows its tag.
        unsafe {
            walk(query, |node, queries| {
                let depth = queries.len() as u32;
                self.is_whole &= cast::<sys::Aggref>(node, NodeTag::T_Aggref)
                    .is_none_or(|it| it.agglevelsup != depth);
                if let Some(var) = cast::<Var>(node, NodeTag::T_Var)
                    .filter(|it| (it.varno, it.varlevelsup) == (1, depth))
                {
                    let is_it = |key: &*mut Node| {
                        cast::<Var>(*key, NodeTag::T_Var)
                            .is_some_and(|key| key.varattno == var.varattno)
                    };
                    let index = self.keys.iter().position(is_it);
                    self.is_whole &= index.is_some();
                    (var.varattno, var.vartypmod) = (index.unwrap_or(0) as i16 + 1, -1);
                    var.varattnosyn = var.varattno;
                }
                true
            });
        }
    }
}

/// `term` prints an expression over the table's row, if it is immutable and can be printed.
pub unsafe fn describe(
    query: *mut sys::Query,
    term: &dyn Fn(*mut Node) -> Option<Term>,
    column_sql: &dyn Fn(Column) -> String,
) -> Option<Aggregation> {
    let mut aggregates = Vec::new();
    // SAFETY: the caller passes an analysed query, of which only a copy is changed.
    unsafe {
        Block::of(&*query)?;
        let query = &mut *copy(query);
        let block = Block::of(query)?;
        let own_sql =
            |node: *mut Node| if reach(node).1 { None } else { Some(term(node)?.sql(column_sql)) };
        let key = |node: &*mut Node| {
            let value_type = compare::key_type(*node)?;
            keys::operators(value_type.id.into()).comparison?;
            let (type_sql, collate) = (
                names::type_sql(sys::exprType(*node), -1),
                names::collate_sql(sys::exprCollation(*node)),
            );
            Some(GroupKey { sql: own_sql(*node)?, value_type, type_sql, collate })
        };
        let keys = block.keys.iter().map(key).collect::<Option<_>>()?;
        let filter =
            block.filter.iter().map(|condition| own_sql(*condition)).collect::<Option<_>>()?;
        let replace = &mut |aggregate: *mut sys::Aggref| {
            let number =
                FIRST_AGGREGATE.saturating_add(aggregates.len().try_into().unwrap_or(i16::MAX));
            aggregates.push(aggregate);
            sys::makeVar(1, number, (*aggregate).aggtype, -1, (*aggregate).aggcollid, 0).cast()
        };
        let mut converter = Converter { keys: &block.keys, replace, is_whole: true };
        converter.query(query, block.others);
        converter.is_whole.then_some(())?;
        let measures: Vec<Measure> =
            aggregates.into_iter().map(|it| measure(&*it, &own_sql)).collect::<Option<_>>()?;
        let having = Some(query.havingQual).filter(|it| !it.is_null() && !reach(*it).1);
        let having = having.and_then(term).and_then(|having| {
            having.substitute(|column| {
                let number = (FIRST_AGGREGATE..i16::MAX)
                    .contains(&column.number)
                    .then(|| column.number - FIRST_AGGREGATE)?;
                Some(Term::of(Column { number, ..column }))
            })
        });
        (!measures.is_empty()).then_some(Aggregation { keys, filter, measures, having })
    }
}

/// Floating-point sums depend on the order of the rows, so they cannot be kept.
pub unsafe fn is_exact(value: *mut Node) -> bool {
    // SAFETY: the caller passes an analysed expression.
    [sys::INT2OID, sys::INT4OID, sys::INT8OID, sys::NUMERICOID]
        .contains(&unsafe { sys::exprType(value) })
}

unsafe fn measure(
    aggregate: &sys::Aggref,
    sql: &dyn Fn(*mut Node) -> Option<String>,
) -> Option<Measure> {
    // SAFETY: an aggregate's arguments are TargetEntries, and its filter is null or a condition.
    unsafe {
        let argument =
            items::<sys::TargetEntry>(aggregate.args).first().map(|it| (**it).expr.cast::<Node>());
        let function = match compare::built_in_name(aggregate.aggfnoid).map(CStr::to_bytes)? {
            b"count" => Function::Count,
            b"sum" if is_exact(argument?) => Function::Sum,
            b"avg" if is_exact(argument?) => Function::Avg,
            b"bool_and" | b"every" => Function::BoolAnd,
            b"bool_or" => Function::BoolOr,
            b"min" if !keys::is_pseudo_type(aggregate.aggtype) => Function::Min,
            b"max" if !keys::is_pseudo_type(aggregate.aggtype) => Function::Max,
            _ => return None,
        };
        let optional =
            |node: Option<*mut Node>| node.map_or(Some(None), |node| sql(node).map(Some));
        (aggregate.aggdistinct.is_null() && aggregate.aggorder.is_null()).then_some(Measure {
            function,
            argument: optional(argument)?,
            filter: optional(Some(aggregate.aggfilter.cast::<Node>()).filter(|it| !it.is_null()))?,
            type_sql: names::type_sql(aggregate.aggtype, -1),
        })
    }
}

/// Has the query of `entry` read `summary`'s one entry in its place, through `summary`'s targets in
/// the place of its aggregates. Answers false, having left `top` unfit for use, if they do not match.
pub unsafe fn substitute(
    top: *mut sys::Query,
    entry: *mut RangeTblEntry,
    summary: &sys::Query,
) -> bool {
    let mut owner = None;
    // SAFETY: the caller passes analysed queries. Both entries are the first of their queries, so the
    // targets read the right one. The types of all that is replaced are compared.
    unsafe {
        walk(top.cast(), |node, queries| {
            owner = owner.or(queries.last().copied().filter(|_| node == entry.cast()));
            owner.is_none()
        });
        let Some((query, block)) = owner.and_then(|query| Some((&mut *query, Block::of(&*query)?)))
        else {
            return false;
        };
        let [source] = items::<RangeTblEntry>(summary.rtable)[..] else { return false };
        let Some(groups) = (*source).subquery.as_ref().filter(|_| items(query.rtable)[0] == entry)
        else {
            return false;
        };
        let value = |target: *mut sys::TargetEntry| (*target).expr.cast::<Node>();
        let columns: Vec<*mut Node> = items(groups.targetList).into_iter().map(value).collect();
        let mut fits = block.keys.iter().enumerate().all(|(index, key)| {
            columns.get(index).is_some_and(|column| sys::exprType(*column) == sys::exprType(*key))
        });
        let mut values = items(summary.targetList).into_iter().map(value);
        let replace = &mut |aggregate: *mut sys::Aggref| {
            let next = values.next().filter(|it| {
                sys::exprType(*it) == (*aggregate).aggtype
                    && !contains(*it, |it| it.type_ == NodeTag::T_SubLink)
            });
            fits &= next.is_some();
            next.unwrap_or(aggregate.cast())
        };
        let mut converter = Converter { keys: &block.keys, replace, is_whole: true };
        converter.query(query, block.others);
        let is_whole = converter.is_whole;
        normal::become_subquery(&mut *entry, (*source).subquery);
        ((*entry).eref, (*entry).alias, query.constraintDeps) =
            ((*source).eref, (*source).alias, list_of::<Node>([]));
        is_whole && fits
    }
}
