//! From the server's tree of a query to what the planner is told of it.

use crate::affected::Term;
use std::cmp::Ordering;
use std::ffi::CStr;

use pgrx::pg_sys::BoolExprType::{AND_EXPR, NOT_EXPR};
use pgrx::pg_sys::{self as sys, Node, NodeTag, RTEKind, RangeTblEntry, SubLinkType};

use super::normal::NULL_SEEKER;
use super::scalar::Levels;
use super::{compare, mentions, summary};
use crate::affected::query::{Branch, Expr, From, Join, Output, Select, Shape, Table, Trend};
use crate::pg::binder::ROW;
use crate::pg::layout::{Column, Layout};
use crate::pg::names;
use crate::pg::nodes::{
    allocate, cast, copy, items, list_of, map_operands, operands, without_relabel,
};
use crate::pg::null_safe::is_grouped;
use crate::pg::relation::{Lock, Relation};
use crate::pg::sys as port;
use crate::pg::text::from_server;

pub unsafe fn describe(query: *mut sys::Query) -> Select {
    // SAFETY: the caller passes an analysed SELECT that has not been rewritten.
    unsafe {
        let mentions = mentions(query);
        Describer { levels: Levels::default(), mentions, items: 0, seeks_nulls: false }
            .select(query)
    }
}

struct Describer {
    levels: Levels,
    mentions: Vec<*mut RangeTblEntry>,
    /// How many numbers have been given to queries and their entries.
    items: usize,
    seeks_nulls: bool,
}

impl Describer {
    unsafe fn select(&mut self, query: *mut sys::Query) -> Select {
        // SAFETY: the caller passes an analysed SELECT, whose lists hold what their names say.
        unsafe {
            sys::check_stack_depth();
            let (id, entries) = (self.items, items::<RangeTblEntry>((*query).rtable));
            self.items += entries.len() + 1;
            self.levels.0.push((query, id));
            let query = &*query;
            let mut select = Select {
                id,
                shape: shape(query),
                may_lack_rows: is_grouped(query)
                    && (query.groupClause.is_null() || !query.groupingSets.is_null()),
                is_fenced: query.hasTargetSRFs || !query.limitOffset.is_null(),
                having: self.conjuncts(query.havingQual),
                ..Select::default()
            };
            for node in operands((*query.jointree).quals, AND_EXPR) {
                select.implied.extend(self.compared_with_subquery(node));
                let condition = self.expr(node);
                if let Expr::Exists(inner) = &condition
                    && inner.shape == Shape::Rows
                {
                    let scalars = inner.conditions.iter().filter(|it| it.as_scalar().is_some());
                    select.implied.extend(scalars.cloned());
                }
                select.conditions.push(condition);
            }
            select.from =
                items((*query.jointree).fromlist).into_iter().map(|it| self.from(it)).collect();
            self.branches(query.setOperations, false, &mut select.branches);
            let targets = items::<sys::TargetEntry>(query.targetList).into_iter();
            select.outputs = targets.map(|target| self.output(query, &*target)).collect();
            let mut others = vec![query.limitCount, query.limitOffset];
            for window in items::<sys::WindowClause>(query.windowClause) {
                others.extend([(*window).startOffset, (*window).endOffset]);
            }
            others.extend(entries.into_iter().flat_map(|entry| super::scalar::unexpanded(&*entry)));
            others.retain(|other| !other.is_null());
            select.others = others.into_iter().map(|other| self.expr(other)).collect();
            for cte in items::<sys::CommonTableExpr>(query.cteList) {
                let mut body = self.select((*cte).ctequery.cast());
                body.shape = Shape::Tangled(if (*cte).cterecursive {
                    "a recursive CTE"
                } else {
                    "a CTE that is too large to write out"
                });
                body.outputs.iter_mut().for_each(|output| output.is_required = true);
                select.others.push(Expr::Exists(body.into()));
            }
            self.levels.0.pop();
            select
        }
    }

    /// `x = y`, for `x = (SELECT y ...)`. That subquery must be the next to be described.
    unsafe fn compared_with_subquery(&mut self, node: *mut Node) -> Option<Expr> {
        // SAFETY: the caller passes an analysed condition, and each cast follows its tag. The other
        // operand goes one level down, so its references are raised by one.
        unsafe {
            let test = cast::<sys::OpExpr>(node, NodeTag::T_OpExpr)?;
            let mut sides = <[*mut Node; 2]>::try_from(items(test.args)).ok()?;
            let (index, link) = sides.iter().enumerate().find_map(|(index, side)| {
                Some((index, cast::<sys::SubLink>(without_relabel(*side), NodeTag::T_SubLink)?))
            })?;
            let query = link.subselect.cast::<sys::Query>();
            let target = *items::<sys::TargetEntry>((*query).targetList).first()?;
            let is_plain = link.subLinkType == SubLinkType::EXPR_SUBLINK
                && shape(&*query) == Shape::Rows
                && (*(*target).expr).type_ == NodeTag::T_Var;
            (is_plain && sys::op_strict(test.opno)).then_some(())?;
            sides[index] = (*target).expr.cast();
            sides[1 - index] = copy(sides[1 - index]);
            port::IncrementVarSublevelsUp(sides[1 - index], 1, 0);
            self.levels.0.push((query, self.items));
            let inside = allocate(sys::OpExpr { args: list_of(sides), ..*test });
            let described = self.levels.simple(inside.cast());
            self.levels.0.pop();
            described
        }
    }

    unsafe fn output(&mut self, query: &sys::Query, target: &sys::TargetEntry) -> Output {
        // SAFETY: the caller passes an analysed query and one of its targets.
        unsafe {
            let (node, is_set) = (target.expr.cast::<Node>(), !query.setOperations.is_null());
            let is_in = |clauses: *mut sys::List| {
                items::<sys::SortGroupClause>(clauses).into_iter().any(|clause| {
                    sys::equal(
                        sys::get_sortgroupclause_expr(clause, query.targetList).cast(),
                        node.cast(),
                    ) && is_default_equality((*clause).eqop, node)
                })
            };
            let windows = items::<sys::WindowClause>(query.windowClause);
            let is_key = !is_limited(query)
                && query.groupingSets.is_null()
                && (!is_grouped(query) || is_in(query.groupClause))
                && (query.distinctClause.is_null() || is_in(query.distinctClause))
                && windows.iter().all(|window| is_in((**window).partitionClause));
            let returns_set = query.hasTargetSRFs && sys::expression_returns_set(node);
            // An aggregate or a LIMIT further out can see the order.
            let sorts = items::<sys::SortGroupClause>(query.sortClause)
                .into_iter()
                .any(|clause| (*clause).tleSortGroupRef == target.ressortgroupref);
            Output {
                expr: if is_set { self.opaque(Vec::new()) } else { self.expr(node) },
                value_type: compare::key_type(node),
                is_key,
                is_required: returns_set
                    || sorts
                    || (target.ressortgroupref != 0 && shape(query) != Shape::Rows),
            }
        }
    }

    /// The number and the entry that `index` stands for in the current query.
    unsafe fn entry(&self, index: i32) -> (usize, *mut RangeTblEntry) {
        let (query, id) = *self.levels.0.last().expect("a query is being described");
        // SAFETY: the query is analysed, so its references are within its range table.
        (id + index as usize, unsafe { items((*query).rtable)[index as usize - 1] })
    }

    unsafe fn branches(&mut self, node: *mut Node, subtracts: bool, found: &mut Vec<Branch>) {
        // SAFETY: the caller passes null or a node of a set operation, whose leaves are subqueries.
        unsafe {
            sys::check_stack_depth();
            if let Some(set) = cast::<sys::SetOperationStmt>(node, NodeTag::T_SetOperationStmt) {
                self.branches(set.larg, subtracts, found);
                self.branches(
                    set.rarg,
                    subtracts != (set.op == sys::SetOperation::SETOP_EXCEPT),
                    found,
                );
            } else if let Some(leaf) = cast::<sys::RangeTblRef>(node, NodeTag::T_RangeTblRef) {
                let (item, entry) = self.entry(leaf.rtindex);
                found.push(Branch { item, select: self.select((*entry).subquery), subtracts });
            }
        }
    }

    unsafe fn from(&mut self, node: *mut Node) -> From {
        // SAFETY: the caller passes an item of an analysed FROM, which is a join or a reference.
        unsafe {
            sys::check_stack_depth();
            if let Some(join) = cast::<sys::JoinExpr>(node, NodeTag::T_JoinExpr) {
                let mut sides = [self.from(join.larg), self.from(join.rarg)];
                sides.rotate_left(usize::from(join.jointype == sys::JoinType::JOIN_RIGHT));
                let kind = match join.jointype {
                    sys::JoinType::JOIN_INNER => Join::Inner,
                    sys::JoinType::JOIN_FULL => Join::Full,
                    _ => Join::Left,
                };
                return From::Join { kind, sides: sides.into(), on: self.conjuncts(join.quals) };
            }
            let reference = cast::<sys::RangeTblRef>(node, NodeTag::T_RangeTblRef);
            let (item, entry) =
                self.entry(reference.expect("FROM has joins and references").rtindex);
            let alias = CStr::from_ptr((*(*entry).eref).aliasname);
            let select = match (*entry).rtekind {
                RTEKind::RTE_RELATION => return From::Table { item, table: self.table(entry) },
                RTEKind::RTE_SUBQUERY => {
                    let outside = self.seeks_nulls;
                    self.seeks_nulls |= alias == NULL_SEEKER;
                    let select = self.select((*entry).subquery);
                    self.seeks_nulls = outside;
                    select
                }
                _ => self.computed(&*entry),
            };
            From::Select { item, select }
        }
    }

    unsafe fn table(&self, entry: *mut RangeTblEntry) -> Table {
        // SAFETY: the caller passes an entry for a relation, which the parser has locked.
        let (id, only, alias) =
            unsafe { ((*entry).relid, !(*entry).inh, from_server((*(*entry).eref).aliasname)) };
        let relation = Relation::open(id, Lock::Read);
        let layout = Layout::of(&relation);
        let name = |place: &Option<Column>| Some(names::quote(&place.as_ref()?.name));
        let column_names: Vec<Option<String>> = layout.places.iter().map(name).collect();
        let (query, _) = *self.levels.0.last().expect("a query is being described");
        // SAFETY: the query is analysed, and what is printed has only columns of its one table.
        let aggregation = unsafe {
            summary::describe(query, &|node| self.levels.immutable_term(node), &|column| {
                let name = column_names[column.number as usize - 1].as_deref();
                format!("{ROW}.{}", name.unwrap_or_default())
            })
        };
        Table {
            mention: self.mentions.iter().position(|each| *each == entry).expect("all were listed"),
            relation: id.to_u32(),
            name: relation.name(),
            sql: format!("{}{}", if only { "ONLY " } else { "" }, relation.sql()),
            aggregation,
            column_names,
            is_own: alias == ROW,
            seeks_nulls: self.seeks_nulls,
        }
    }

    /// A function, VALUES, or a CTE that was described where it is defined.
    unsafe fn computed(&mut self, entry: &RangeTblEntry) -> Select {
        // SAFETY: the lists of other kinds of entry are empty.
        unsafe {
            let functions = items::<sys::RangeTblFunction>(entry.functions);
            let calls: Vec<Expr> = functions.iter().map(|it| self.expr((**it).funcexpr)).collect();
            let values =
                items::<sys::List>(entry.values_lists).into_iter().flat_map(|row| items(row));
            let rest = values.chain((!entry.tablefunc.is_null()).then_some(entry.tablefunc.cast()));
            let output =
                |expr| Output { expr, value_type: None, is_key: false, is_required: false };
            let element = calls.first().filter(|call| matches!(call, Expr::Element { .. }));
            let outputs = element.cloned().map(output).into_iter().collect();
            let others = calls.into_iter().chain([self.opaque(rest.collect())]).collect();
            Select { id: usize::MAX, outputs, others, ..Select::default() }
        }
    }

    unsafe fn conjuncts(&mut self, condition: *mut Node) -> Vec<Expr> {
        // SAFETY: the caller passes null or an analysed condition.
        unsafe { operands(condition, AND_EXPR).into_iter().map(|it| self.expr(it)).collect() }
    }

    unsafe fn opaque(&mut self, parts: Vec<*mut Node>) -> Expr {
        // SAFETY: the caller passes analysed expressions.
        let describe =
            |part| unsafe { self.levels.columns_only(part).unwrap_or_else(|| self.expr(part)) };
        let inner = parts.into_iter().map(describe).collect();
        Expr::Other { columns: Vec::new(), inner }
    }

    unsafe fn expr(&mut self, node: *mut Node) -> Expr {
        // SAFETY: the caller passes an analysed expression, and each cast follows its tag.
        unsafe {
            sys::check_stack_depth();
            if let Some(simple) = self.levels.simple(node) {
                return simple;
            }
            if let Some(logic) = cast::<sys::BoolExpr>(node, NodeTag::T_BoolExpr) {
                let mut all: Vec<Expr> =
                    items(logic.args).into_iter().map(|it| self.expr(it)).collect();
                return match logic.boolop {
                    NOT_EXPR => Expr::Not(all.remove(0).into()),
                    AND_EXPR => Expr::And(all),
                    _ => Expr::Or(all),
                };
            }
            if let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) {
                return self.sublink(link);
            }
            if let Some(test) = cast::<sys::BooleanTest>(node, NodeTag::T_BooleanTest) {
                let (operand, not) = (self.expr(test.arg.cast()), |it: Expr| Expr::Not(it.into()));
                return match test.booltesttype {
                    sys::BoolTestType::IS_TRUE => Expr::IsTrue(operand.into()),
                    sys::BoolTestType::IS_NOT_TRUE => not(Expr::IsTrue(operand.into())),
                    sys::BoolTestType::IS_FALSE => Expr::IsTrue(not(operand).into()),
                    sys::BoolTestType::IS_NOT_FALSE => not(Expr::IsTrue(not(operand).into())),
                    _ => Expr::Other { columns: Vec::new(), inner: vec![operand] },
                };
            }
            if let Some(case) =
                cast::<sys::CaseExpr>(node, NodeTag::T_CaseExpr).filter(|it| it.arg.is_null())
            {
                let arm = |arm: *mut sys::CaseWhen| {
                    (Some(self.expr((*arm).expr.cast())), self.expr((*arm).result.cast()))
                };
                let mut arms: Vec<_> = items(case.args).into_iter().map(arm).collect();
                arms.push((None, self.expr(case.defresult.cast())));
                return Expr::Case(arms);
            }
            // `CASE x WHEN`. The server's walker cannot start at an arm, so the arms are opened.
            if let Some(case) = cast::<sys::CaseExpr>(node, NodeTag::T_CaseExpr) {
                let arms = items::<sys::CaseWhen>(case.args).into_iter();
                let parts = arms.flat_map(|arm| [(*arm).expr, (*arm).result]);
                let parts = parts.chain([case.arg, case.defresult]);
                return self.opaque(parts.map(|part| part.cast()).collect());
            }
            if let Some(test) = cast::<sys::OpExpr>(node, NodeTag::T_OpExpr)
                && let Some(left_is_smaller) = compare::left_is_smaller(test)
            {
                let operands = items::<Node>(test.args);
                let mut sides = [0, 1].map(|index| self.expr(without_widening(operands[index])));
                sides.rotate_left(usize::from(!left_is_smaller));
                let [smaller, larger] = [0, 1]
                    .map(|side| compare::sign(operands[side ^ usize::from(!left_is_smaller)]));
                let is_strict = [sys::BTLessStrategyNumber, sys::BTGreaterStrategyNumber]
                    .contains(&compare::strategy(test.opno, sys::exprType(operands[0])));
                let order = larger.or(smaller.map(Ordering::reverse));
                let is_false_at_zero =
                    order.is_some_and(|order| order.is_lt() || (order.is_eq() && is_strict));
                return Expr::Less { sides: sides.into(), is_false_at_zero };
            }
            if let Some(first) = cast::<sys::CoalesceExpr>(node, NodeTag::T_CoalesceExpr)
                && let [value, otherwise] = items::<Node>(first.args)[..]
                && compare::sign(otherwise) == Some(Ordering::Equal)
            {
                return Expr::OrZero(self.expr(without_widening(value)).into());
            }
            let mut parts = Vec::new();
            map_operands(node, |part| {
                parts.push(part);
                part
            });
            match cast::<sys::Aggref>(node, NodeTag::T_Aggref) {
                Some(aggregate) => Expr::Aggregate {
                    select: self.levels.0[self.levels.0.len() - 1 - aggregate.agglevelsup as usize]
                        .1,
                    trend: trend(aggregate),
                    summand: self.summand(aggregate),
                    arguments: vec![self.opaque(parts)],
                },
                None => self.opaque(parts),
            }
        }
    }

    /// What a row adds to an exact `sum`.
    unsafe fn summand(&self, aggregate: &sys::Aggref) -> Option<Term> {
        let is_sum = compare::built_in_name(aggregate.aggfnoid) == Some(c"sum")
            && aggregate.aggdistinct.is_null();
        // SAFETY: a sum has one argument, and its filter is null or a condition.
        unsafe {
            let value =
                is_sum.then(|| (*items::<sys::TargetEntry>(aggregate.args)[0]).expr.cast())?;
            let value = summary::is_exact(value).then(|| self.levels.immutable_term(value))??;
            match aggregate.aggfilter.is_null() {
                true => Some(value),
                false => Some(Term::format(
                    "CASE WHEN $1 THEN $2 END",
                    &[&self.levels.immutable_term(aggregate.aggfilter.cast())?, &value],
                )),
            }
        }
    }

    unsafe fn sublink(&mut self, link: &sys::SubLink) -> Expr {
        // SAFETY: an analysed SubLink holds a Query.
        let mut select = unsafe { self.select(link.subselect.cast()) };
        match link.subLinkType {
            SubLinkType::EXISTS_SUBLINK => Expr::Exists(select.into()),
            SubLinkType::EXPR_SUBLINK => Expr::Value(select.into()),
            _ => {
                select.outputs.iter_mut().for_each(|output| output.is_required = true);
                // SAFETY: the test is null or an analysed expression.
                let test = unsafe { self.opaque(vec![list_of([link.testexpr]).cast()]) };
                Expr::Other { columns: Vec::new(), inner: vec![test, Expr::Exists(select.into())] }
            }
        }
    }
}

fn is_limited(query: &sys::Query) -> bool {
    // SAFETY: the offset is null or an analysed expression.
    let skips_none =
        query.limitOffset.is_null() || unsafe { compare::integer(query.limitOffset) } == Some(0);
    !query.limitCount.is_null() || !skips_none
}

fn shape(query: &sys::Query) -> Shape {
    let tangles = [
        (is_limited(query), "a LIMIT or an OFFSET"),
        (!query.groupingSets.is_null(), "ROLLUP, CUBE or GROUPING SETS"),
        (query.hasWindowFuncs, "a window that is not partitioned by what it is joined on"),
        (query.hasDistinctOn, "DISTINCT ON"),
        (query.hasTargetSRFs && is_grouped(query), "a set-returning function of aggregates"),
    ];
    match tangles.into_iter().find(|(applies, _)| *applies) {
        Some((_, clause)) => Shape::Tangled(clause),
        None if is_grouped(query) && query.groupClause.is_null() => Shape::OneRow,
        None if is_grouped(query)
            || !query.distinctClause.is_null()
            || !query.setOperations.is_null() =>
        {
            Shape::Groups
        }
        None => Shape::Rows,
    }
}

/// `ORDER BY ... USING` can have a GROUP BY compare by another operator.
unsafe fn is_default_equality(operator: sys::Oid, value: *mut Node) -> bool {
    // SAFETY: the caller passes an analysed expression.
    unsafe { compare::key_type(value) }
        .is_some_and(|key| key.equality.operator == operator.to_u32())
}

/// A count that is compared with a numeric has been cast, which keeps its order.
unsafe fn without_widening(node: *mut Node) -> *mut Node {
    let keeps_order = [sys::F_NUMERIC_INT8, sys::F_NUMERIC_INT4, sys::F_FLOAT8_INT8];
    // SAFETY: the caller passes an analysed expression, and these functions take one argument.
    unsafe {
        let call = cast::<sys::FuncExpr>(node, NodeTag::T_FuncExpr);
        call.filter(|call| keeps_order.contains(&call.funcid.to_u32()))
            .map_or(node, |call| items(call.args)[0])
    }
}

fn trend(aggregate: &sys::Aggref) -> Trend {
    // The greatest text by one collation need not be so by the one that it is compared under.
    let has_one_order = aggregate.inputcollid == sys::Oid::INVALID;
    match compare::built_in_name(aggregate.aggfnoid).map(CStr::to_bytes) {
        Some(b"count") => Trend::Count,
        Some(b"max" | b"bool_or") if has_one_order => Trend::Max,
        Some(b"min" | b"bool_and" | b"every") if has_one_order => Trend::Min,
        _ => Trend::Any,
    }
}
