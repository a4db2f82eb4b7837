//! `x IN (SELECT ...)` that ignores the subquery's NULLs.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::ptr;

use pgrx::pg_sys::{self as sys, BoolExprType, Node, NodeTag, SubLinkType};

use super::expr::Expr;
use super::nodes::{allocate, cast, combine, copy, items, null_test, rewrite, walk};
use super::sys as port;
use crate::error::{Error, SqlState};

/// The left side is written twice, so each `IN` inside it doubles the tree.
const MAX_SUBQUERIES_ON_THE_LEFT: usize = 64;
/// The planner plans an EXISTS under an OR twice, with and without a hash table, so each level of
/// them doubles its work. An `IN` inside this many others gets a form that is planned once.
const LEVELS_OF_EXISTS: usize = 3;

/// What becomes of an `IN` below those levels.
#[derive(Clone, Copy, PartialEq)]
enum Deep {
    /// A WHERE requires it, and there NULL is as good as false. The planner makes it a join.
    Unchanged,
    TestedForTrue,
}

impl Expr {
    /// Each `x IN (SELECT y ...)` becomes
    ///
    /// ```sql
    /// EXISTS (SELECT ... AND x = y) OR (x IS NULL AND NULL)
    /// ```
    ///
    /// which can probe an index. Where that would change the meaning, its first half is
    /// `(x IN (SELECT y ...)) IS TRUE`. `grouped` says that the expression stands over a GROUP BY.
    pub fn with_null_safe_in(&self, grouped: bool) -> Self {
        // SAFETY: each replacement is a boolean expression made of analysed parts.
        unsafe {
            self.derive(|tree| {
                let mut deep = BTreeMap::new();
                find_deep(tree, 0, &mut deep);
                rewrite(tree, |node, query| {
                    let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) else {
                        return node;
                    };
                    if !is_in(link) {
                        forget_column_names(link);
                        return node;
                    }
                    let grouped = query.map_or(grouped, |query| is_grouped(&*query));
                    match deep.get(&link.location) {
                        Some(Deep::Unchanged) => {
                            forget_column_names(link);
                            node
                        }
                        Some(Deep::TestedForTrue) => null_safe(link, grouped, false),
                        None => null_safe(link, grouped, true),
                    }
                })
            })
        }
    }
}

impl Expr {
    /// Without the columns of `EXISTS (SELECT * ...)`, on all of which the rule would depend. Other
    /// select lists stay, for an assertion's sample.
    pub fn without_stars(&self) -> Self {
        // SAFETY: an analysed SubLink holds a Query. The columns of a `*` all have its place in the text.
        unsafe {
            self.derive(|tree| {
                rewrite(tree, |node, _| {
                    let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) else {
                        return node;
                    };
                    let query = &*link.subselect.cast::<sys::Query>();
                    let targets = items::<sys::TargetEntry>(query.targetList);
                    let places: Vec<c_int> =
                        targets.iter().map(|it| sys::exprLocation((**it).expr.cast())).collect();
                    let has_star = places.windows(2).any(|pair| pair[0] == pair[1] && pair[0] >= 0);
                    if has_star || link.subLinkType != SubLinkType::EXISTS_SUBLINK {
                        forget_column_names(link);
                    }
                    node
                })
            })
        }
    }
}

/// Notes each deep `IN` by its place in the text, which its copies keep. `node` is inside the
/// subqueries of `level` others.
unsafe fn find_deep(node: *mut Node, level: usize, deep: &mut BTreeMap<c_int, Deep>) {
    // SAFETY: the caller passes an analysed tree, each cast follows its tag, and the server's
    // walker checks the stack at each level.
    unsafe {
        let as_in = |node: *mut Node| {
            cast::<sys::SubLink>(node, NodeTag::T_SubLink).filter(|link| is_in(link))
        };
        walk(node, |node, _| {
            if let Some(query) = cast::<sys::Query>(node, NodeTag::T_Query)
                && level >= LEVELS_OF_EXISTS
                && let Some(from) = query.jointree.as_ref()
            {
                let required = items::<Node>(sys::make_ands_implicit(from.quals.cast()));
                let required = required.into_iter().filter_map(as_in);
                deep.extend(required.map(|link| (link.location, Deep::Unchanged)));
            }
            let Some(link) = as_in(node) else {
                return true;
            };
            if level >= LEVELS_OF_EXISTS {
                deep.entry(link.location).or_insert(Deep::TestedForTrue);
            }
            find_deep(link.testexpr, level, deep);
            find_deep(link.subselect, level + 1, deep);
            false
        });
    }
}

/// The parser makes `IN` and `= ANY` the same tree.
unsafe fn is_in(link: &sys::SubLink) -> bool {
    // SAFETY: an operator's name is a list of strings.
    let is_equals = |name: &*mut sys::String| unsafe { CStr::from_ptr((**name).sval) == c"=" };
    // SAFETY: as above.
    link.subLinkType == SubLinkType::ANY_SUBLINK
        && unsafe { items(link.operName) }.last().is_some_and(is_equals)
}

/// A result column keeps its name when the column under it is renamed, and the same rule would
/// then print in two ways.
unsafe fn forget_column_names(link: &sys::SubLink) {
    // SAFETY: an analysed SubLink holds a Query, whose targets are TargetEntries.
    unsafe {
        let query = &mut *link.subselect.cast::<sys::Query>();
        if link.subLinkType == SubLinkType::EXISTS_SUBLINK && is_plain(query) {
            drop_results(query);
        } else if query.setOperations.is_null() {
            for target in items::<sys::TargetEntry>(query.targetList) {
                (*target).resname = ptr::null_mut();
            }
        }
    }
}

/// Under EXISTS, `SELECT *` would make the rule depend on every column.
pub(super) fn drop_results(query: &mut sys::Query) {
    query.targetList = ptr::null_mut();
    query.sortClause = ptr::null_mut();
    query.distinctClause = ptr::null_mut();
}

pub(super) fn is_grouped(query: &sys::Query) -> bool {
    query.hasAggs
        || !query.groupClause.is_null()
        || !query.groupingSets.is_null()
        || !query.havingQual.is_null()
}

/// Gives one row for each row of its FROM and WHERE, duplicates apart.
pub(super) fn is_plain(query: &sys::Query) -> bool {
    !is_grouped(query)
        && !query.hasWindowFuncs
        && !query.hasTargetSRFs
        && !query.hasDistinctOn
        && query.setOperations.is_null()
        && query.limitCount.is_null()
        && query.limitOffset.is_null()
}

unsafe fn null_safe(link: &mut sys::SubLink, grouped: bool, as_exists: bool) -> *mut Node {
    // SAFETY: an IN's test is one operator, or an AND of one for each column. Each has a part of
    // the left side first, and then a Param that stands for a column of the subquery.
    unsafe {
        let comparisons = match cast::<sys::BoolExpr>(link.testexpr, NodeTag::T_BoolExpr) {
            Some(all) => items::<sys::OpExpr>(all.args),
            None => vec![link.testexpr.cast()],
        };
        let left: Vec<*mut Node> = comparisons.iter().map(|each| items((**each).args)[0]).collect();
        let is_null = |part: &*mut Node| null_test(copy(*part));
        let any_null = combine(BoolExprType::OR_EXPR, left.iter().map(is_null).collect());
        let unknown =
            combine(BoolExprType::AND_EXPR, vec![any_null, sys::makeBoolConst(false, true)]);
        let found = if can_move_inside(link, &left, grouped) && as_exists {
            into_exists(link, &comparisons)
        } else {
            allocate(sys::BooleanTest {
                xpr: sys::Expr { type_: NodeTag::T_BooleanTest },
                arg: ptr::from_mut(link).cast(),
                booltesttype: sys::BoolTestType::IS_TRUE,
                location: -1,
            })
            .cast()
        };
        combine(BoolExprType::OR_EXPR, vec![found, unknown])
    }
}

unsafe fn can_move_inside(link: &sys::SubLink, left: &[*mut Node], grouped: bool) -> bool {
    let (mut subqueries, mut movable) = (0, true);
    // SAFETY: the caller passes an analysed SubLink and parts of its test.
    unsafe {
        for part in left {
            // A subquery may name a grouping column, but not a grouping expression.
            let column = super::nodes::without_relabel(*part);
            movable &= !grouped || (*column).type_ == NodeTag::T_Var;
            walk(*part, |node, _| {
                subqueries += usize::from((*node).type_ == NodeTag::T_SubLink);
                movable &= !matches!((*node).type_, NodeTag::T_Aggref | NodeTag::T_WindowFunc);
                true
            });
        }
        if subqueries > MAX_SUBQUERIES_ON_THE_LEFT {
            Error::new(SqlState::TOO_DEEP, "IN is nested too deeply on its left side").raise();
        }
        let query = &*link.subselect.cast::<sys::Query>();
        let is_values =
            |entry: *mut sys::RangeTblEntry| (*entry).rtekind == sys::RTEKind::RTE_VALUES;
        movable
            && subqueries == 0
            && is_plain(query)
            && !items(query.rtable).into_iter().any(is_values)
    }
}

unsafe fn into_exists(link: &mut sys::SubLink, comparisons: &[*mut sys::OpExpr]) -> *mut Node {
    // SAFETY: as in `null_safe`. The subquery is plain, so its targets can stand in its WHERE, and
    // the left side has no subquery, so each Param in a comparison is this link's.
    unsafe {
        let query = &mut *link.subselect.cast::<sys::Query>();
        let targets = items::<sys::TargetEntry>(query.targetList);
        let mut conditions = items::<Node>(sys::make_ands_implicit((*query.jointree).quals.cast()));
        for comparison in comparisons {
            let comparison = copy(*comparison).cast();
            port::IncrementVarSublevelsUp(comparison, 1, 0);
            conditions.push(with_targets(comparison, &targets));
        }
        (*query.jointree).quals = combine(BoolExprType::AND_EXPR, conditions);
        drop_results(query);
        (link.subLinkType, link.testexpr) = (SubLinkType::EXISTS_SUBLINK, ptr::null_mut());
        ptr::from_mut(link).cast()
    }
}

unsafe fn with_targets(comparison: *mut Node, targets: &[*mut sys::TargetEntry]) -> *mut Node {
    // SAFETY: the caller passes a comparison whose Params number the targets from 1.
    unsafe {
        rewrite(comparison, |node, _| match cast::<sys::Param>(node, NodeTag::T_Param) {
            Some(param) => (*targets[param.paramid as usize - 1]).expr.cast(),
            None => node,
        })
    }
}
