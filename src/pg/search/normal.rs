//! Putting a query into the form in which indexes can answer it for a few rows. Its meaning stays.
//!
//! The server evaluates a CTE whole, and reads all of the subquery of a `NOT IN`, or of an `IN` under
//! an OR. So CTEs are written out where they are used, and `ANY` and `ALL` become EXISTS.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::BoolExprType::{AND_EXPR, NOT_EXPR, OR_EXPR};
use pgrx::pg_sys::{self as sys, Node, NodeTag, RTEKind, RangeTblEntry, SubLinkType};

use super::compare;
use crate::pg::is_built_in;
use crate::pg::nodes::{
    allocate, cast, combine, contains, copy, items, list_of, map_operands, null_test, operands,
    rewrite, walk,
};
use crate::pg::null_safe::{drop_results, is_plain};
use crate::pg::sys as port;

/// The alias of a copy of a subquery that looks for NULLs.
pub const NULL_SEEKER: &CStr = c"croft_nulls";
/// How many nodes may be copied in all. Past that, the rest stays as it was written.
const BUDGET: usize = 20_000;
/// The planner plans an EXISTS under an OR twice. Below this depth, an OFFSET keeps it from that.
const LEVELS_PLANNED_TWICE: usize = 3;

/// What must stay the same about a condition.
#[derive(Clone, Copy, PartialEq)]
enum Keep {
    Truth,
    Falsehood,
    Value,
}

#[derive(Clone, Copy)]
struct At {
    keep: Keep,
    /// It is required by its WHERE, so the planner makes it a join.
    is_conjunct: bool,
    depth: usize,
}

pub unsafe fn normalise(query: *mut sys::Query) {
    let mut normaliser = Normaliser { budget: BUDGET };
    // SAFETY: the caller passes an analysed SELECT of its own, which has not been rewritten. The walk
    // goes into a query's entries only after it has shown the query.
    unsafe {
        walk(query.cast(), |node, _| {
            cast(node, NodeTag::T_Query).into_iter().for_each(|it| normaliser.inline_ctes(it));
            true
        });
        normaliser.query(query, 0);
    }
}

struct Normaliser {
    budget: usize,
}

impl Normaliser {
    unsafe fn can_copy(&mut self, node: *mut Node, times: usize) -> bool {
        let mut size = 0;
        // SAFETY: the caller passes an analysed tree.
        unsafe {
            walk(node, |_, _| {
                size += times;
                size <= self.budget
            });
        }
        let fits = size <= self.budget;
        self.budget = if fits { self.budget - size } else { 0 };
        fits
    }

    /// As the planner does for a CTE that is used once.
    unsafe fn inline_ctes(&mut self, query: *mut sys::Query) {
        // SAFETY: a reference names its CTE, and says how many levels up that is. A copy that goes
        // so many levels down has its outer references raised by as many.
        unsafe {
            for cte in items::<sys::CommonTableExpr>((*query).cteList) {
                let mut uses: Vec<(*mut RangeTblEntry, u32)> = Vec::new();
                walk(query.cast(), |node, queries| {
                    if let Some(entry) = cast::<RangeTblEntry>(node, NodeTag::T_RangeTblEntry)
                        && entry.rtekind == RTEKind::RTE_CTE
                        && entry.ctelevelsup as usize + 1 == queries.len()
                        && CStr::from_ptr(entry.ctename) == CStr::from_ptr((*cte).ctename)
                    {
                        uses.push((entry, entry.ctelevelsup));
                    }
                    true
                });
                if (*cte).cterecursive || !self.can_copy((*cte).ctequery, uses.len()) {
                    continue;
                }
                for (entry, levels) in uses {
                    let body: *mut sys::Query = copy((*cte).ctequery).cast();
                    port::IncrementVarSublevelsUp(body.cast(), levels as i32, 1);
                    if (*cte).ctematerialized == sys::CTEMaterialize::CTEMaterializeAlways {
                        fence(&mut *body);
                    }
                    become_subquery(&mut *entry, body);
                }
                let others = items::<sys::CommonTableExpr>((*query).cteList).into_iter();
                (*query).cteList = list_of(others.filter(|other| *other != cte));
            }
        }
    }

    unsafe fn query(&mut self, query: *mut sys::Query, depth: usize) {
        // SAFETY: the caller passes an analysed SELECT, whose parts are replaced by equivalents.
        unsafe {
            sys::check_stack_depth();
            let at = |keep, is_conjunct| At { keep, is_conjunct, depth };
            self.join_tree((*query).jointree.cast(), at(Keep::Truth, true));
            // Under grouping sets, an expression over the keys must stay as GROUP BY has it.
            if (*query).groupingSets.is_null() {
                (*query).havingQual = self.expr((*query).havingQual, at(Keep::Truth, false));
                for target in items::<sys::TargetEntry>((*query).targetList) {
                    if (*target).ressortgroupref == 0 {
                        let expr = self.expr((*target).expr.cast(), at(Keep::Value, false));
                        (*target).expr = expr.cast();
                    }
                }
            }
            for entry in items::<RangeTblEntry>((*query).rtable) {
                if (*entry).rtekind == RTEKind::RTE_SUBQUERY {
                    self.query((*entry).subquery, depth);
                }
            }
        }
    }

    unsafe fn join_tree(&mut self, node: *mut Node, at: At) {
        // SAFETY: the caller passes null or a node of a join tree, and each cast follows its tag.
        unsafe {
            sys::check_stack_depth();
            if let Some(from) = cast::<sys::FromExpr>(node, NodeTag::T_FromExpr) {
                from.quals = self.expr(from.quals, at);
                items(from.fromlist).into_iter().for_each(|item| self.join_tree(item, at));
            } else if let Some(join) = cast::<sys::JoinExpr>(node, NodeTag::T_JoinExpr) {
                join.quals = self.expr(join.quals, at);
                [join.larg, join.rarg].into_iter().for_each(|side| self.join_tree(side, at));
            }
        }
    }

    unsafe fn expr(&mut self, node: *mut Node, at: At) -> *mut Node {
        let inner = |keep| At { keep, is_conjunct: false, ..at };
        // SAFETY: the caller passes null or an analysed expression, and each cast follows its tag.
        unsafe {
            sys::check_stack_depth();
            if let Some(logic) = cast::<sys::BoolExpr>(node, NodeTag::T_BoolExpr) {
                return self.logic(logic, at);
            }
            if let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) {
                return self.sublink(link, at);
            }
            if let Some(test) = cast::<sys::BooleanTest>(node, NodeTag::T_BooleanTest) {
                let keep = match test.booltesttype {
                    sys::BoolTestType::IS_TRUE | sys::BoolTestType::IS_NOT_TRUE => Keep::Truth,
                    sys::BoolTestType::IS_FALSE | sys::BoolTestType::IS_NOT_FALSE => {
                        Keep::Falsehood
                    }
                    _ => Keep::Value,
                };
                test.arg = self.expr(test.arg.cast(), inner(keep)).cast();
                return node;
            }
            if let Some(case) = cast::<sys::CaseExpr>(node, NodeTag::T_CaseExpr) {
                case.arg = self.expr(case.arg.cast(), inner(Keep::Value)).cast();
                for arm in items::<sys::CaseWhen>(case.args) {
                    (*arm).expr = self.expr((*arm).expr.cast(), inner(Keep::Truth)).cast();
                    (*arm).result = self.expr((*arm).result.cast(), inner(at.keep)).cast();
                }
                case.defresult = self.expr(case.defresult.cast(), inner(at.keep)).cast();
                return node;
            }
            match count_as_exists(node) {
                Some(exists) => self.expr(exists, at),
                None => map_operands(node, |operand| self.expr(operand, inner(Keep::Value))),
            }
        }
    }

    unsafe fn logic(&mut self, logic: &mut sys::BoolExpr, at: At) -> *mut Node {
        // SAFETY: the operands are conditions, and stay so.
        unsafe {
            let mut operands = items::<Node>(logic.args);
            // The second half of a NULL-safe `IN` is never true.
            if logic.boolop == OR_EXPR
                && at.keep == Keep::Truth
                && operands.get(1).is_some_and(|it| is_and_null(*it))
            {
                operands.remove(1);
            }
            if logic.boolop != NOT_EXPR {
                let is_required = logic.boolop == AND_EXPR || operands.len() == 1;
                let at = At { is_conjunct: at.is_conjunct && is_required, ..at };
                let operands = operands.into_iter().map(|operand| self.expr(operand, at)).collect();
                return combine(logic.boolop, operands);
            }
            if (*operands[0]).type_ == NodeTag::T_BoolExpr {
                return self.expr(sys::negate_clause(operands[0]), at);
            }
            let keep = match at.keep {
                Keep::Truth => Keep::Falsehood,
                Keep::Falsehood => Keep::Truth,
                Keep::Value => Keep::Value,
            };
            sys::negate_clause(self.expr(operands[0], At { keep, ..at }))
        }
    }

    unsafe fn sublink(&mut self, link: &mut sys::SubLink, at: At) -> *mut Node {
        // SAFETY: an analysed SubLink holds a Query. The test of ANY and ALL is a condition.
        unsafe {
            let query = link.subselect.cast::<sys::Query>();
            if link.subLinkType == SubLinkType::EXISTS_SUBLINK {
                simplify_for_exists(&mut *query);
            }
            self.query(query, at.depth + usize::from(!at.is_conjunct));
            link.testexpr =
                self.expr(link.testexpr, At { keep: Keep::Value, is_conjunct: false, ..at });
            let is_all = link.subLinkType == SubLinkType::ALL_SUBLINK;
            // These belong to the query that they stand in, and a sublink's test has Params of its own.
            let is_rooted = |node: &Node| match node.type_ {
                NodeTag::T_WindowFunc | NodeTag::T_GroupingFunc => true,
                NodeTag::T_SubLink => {
                    !(*ptr::from_ref(node).cast::<sys::SubLink>()).testexpr.is_null()
                }
                NodeTag::T_FuncExpr => (*ptr::from_ref(node).cast::<sys::FuncExpr>()).funcretset,
                _ => false,
            };
            let needs_nulls = at.keep != if is_all { Keep::Falsehood } else { Keep::Truth };
            let columns = [AND_EXPR, OR_EXPR].map(|kind| operands(link.testexpr, kind).len());
            let columns = columns[0].max(columns[1]);
            if !(is_all || link.subLinkType == SubLinkType::ANY_SUBLINK)
                || contains(link.testexpr, is_rooted)
                || (needs_nulls && !self.can_copy(ptr::from_mut(link).cast(), 2 * columns))
            {
                return planned_once(link, at);
            }
            // `x op ALL` is `NOT (x NOT op ANY)`.
            let test = if is_all { sys::negate_clause(link.testexpr) } else { link.testexpr };
            let unknown = needs_nulls.then(|| any_unknown(query, test, at));
            let found = exists_where(query, test, c"croft_any", at);
            let any = match unknown {
                None => found,
                Some(unknown) if at.keep == Keep::Value => {
                    let null = combine(AND_EXPR, vec![unknown, sys::makeBoolConst(false, true)]);
                    combine(OR_EXPR, vec![found, null])
                }
                Some(unknown) => combine(OR_EXPR, vec![found, unknown]),
            };
            if is_all { sys::negate_clause(any) } else { any }
        }
    }
}

/// `... AND NULL`
unsafe fn is_and_null(node: *mut Node) -> bool {
    // SAFETY: the caller passes an analysed condition, and the cast follows the tag.
    unsafe {
        let is_null = |it: *mut Node| {
            cast::<sys::Const>(it, NodeTag::T_Const).is_some_and(|it| it.constisnull)
        };
        operands(node, AND_EXPR).into_iter().any(is_null)
    }
}

/// True if `test` is NULL for some row of `query`, of which it makes copies.
unsafe fn any_unknown(query: *mut sys::Query, test: *mut Node, at: At) -> *mut Node {
    // SAFETY: the caller passes a subquery and its test, in which only Params stand for its columns.
    unsafe {
        let seek = |test, at| exists_where(copy(query), test, NULL_SEEKER, at);
        let has_param = |side| contains(side, |node| node.type_ == NodeTag::T_Param);
        let sides = |pair: *mut Node| {
            let pair = cast::<sys::OpExpr>(pair, NodeTag::T_OpExpr)
                .filter(|pair| compare::is_null_only_for_nulls(pair))?;
            <[*mut Node; 2]>::try_from(items(pair.args)).ok().filter(|[left, _]| !has_param(*left))
        };
        let pairs: Option<Vec<_>> = operands(test, AND_EXPR).into_iter().map(sides).collect();
        let Some(pairs) = pairs else {
            return exists_where(copy(query), null_test(copy(test)), c"croft_any", at);
        };
        // A NULL makes two rows' comparison unknown only if their other columns agree.
        let because_of = |side| match pairs.len() {
            1 => null_test(copy(side)),
            _ => combine(AND_EXPR, vec![null_test(copy(side)), null_test(copy(test))]),
        };
        let mut ways = Vec::new();
        for &[left, right] in &pairs {
            ways.push(seek(because_of(right), at));
            if cast::<sys::Const>(left, NodeTag::T_Const).is_none_or(|it| it.constisnull) {
                // The test outside spares the subquery, and the one inside tells our planner of that.
                let any_row = seek(because_of(left), At { is_conjunct: false, ..at });
                ways.push(combine(AND_EXPR, vec![null_test(copy(left)), any_row]));
            }
        }
        combine(OR_EXPR, ways)
    }
}

/// `EXISTS (SELECT FROM (query) alias WHERE test)`
unsafe fn exists_where(query: *mut sys::Query, test: *mut Node, alias: &CStr, at: At) -> *mut Node {
    // SAFETY: both go one level down, so their outer references are raised by one. The caller has
    // made sure that each Param in the test stands for a column of `query`.
    unsafe {
        let test = copy(test);
        port::IncrementVarSublevelsUp(test, 1, 0);
        port::IncrementVarSublevelsUp(query.cast(), 1, 1);
        let targets = items::<sys::TargetEntry>((*query).targetList);
        let test = rewrite(test, |node, _| match cast::<sys::Param>(node, NodeTag::T_Param) {
            Some(param) => {
                sys::makeVarFromTargetEntry(1, targets[param.paramid as usize - 1]).cast()
            }
            None => node,
        });
        let columns = targets.iter().filter(|target| !(***target).resjunk);
        let name = |target: &*mut sys::TargetEntry| {
            let name = Some((**target).resname).filter(|name| !name.is_null());
            sys::makeString(name.unwrap_or(sys::pstrdup(c"value".as_ptr())))
        };
        let entry = allocate(RangeTblEntry {
            type_: NodeTag::T_RangeTblEntry,
            eref: sys::makeAlias(alias.as_ptr(), list_of(columns.map(name))),
            inFromCl: true,
            ..Default::default()
        });
        become_subquery(&mut *entry, query);
        let only = allocate(sys::RangeTblRef { type_: NodeTag::T_RangeTblRef, rtindex: 1 });
        let outer = allocate(sys::Query {
            type_: NodeTag::T_Query,
            commandType: sys::CmdType::CMD_SELECT,
            canSetTag: true,
            hasSubLinks: contains(test, |node| node.type_ == NodeTag::T_SubLink),
            rtable: list_of([entry]),
            jointree: sys::makeFromExpr(list_of([only]), test),
            ..Default::default()
        });
        planned_once(&mut *exists(outer), at)
    }
}

fn exists(query: *mut sys::Query) -> *mut sys::SubLink {
    allocate(sys::SubLink {
        xpr: sys::Expr { type_: NodeTag::T_SubLink },
        subLinkType: SubLinkType::EXISTS_SUBLINK,
        subselect: query.cast(),
        location: -1,
        ..Default::default()
    })
}

unsafe fn planned_once(link: &mut sys::SubLink, at: At) -> *mut Node {
    if link.subLinkType == SubLinkType::EXISTS_SUBLINK
        && !at.is_conjunct
        && at.depth >= LEVELS_PLANNED_TWICE
    {
        // SAFETY: an analysed SubLink holds a Query.
        fence(unsafe { &mut *link.subselect.cast() });
    }
    ptr::from_mut(link).cast()
}

/// Adds `OFFSET 0`.
pub fn fence(query: &mut sys::Query) {
    if query.limitOffset.is_null() && query.limitCount.is_null() {
        let (zero, none) = (sys::Datum::from(0), sys::Oid::INVALID);
        // SAFETY: makes a bigint constant.
        query.limitOffset =
            unsafe { sys::makeConst(sys::INT8OID, -1, none, 8, zero, false, true).cast() };
        query.limitOption = sys::LimitOption::LIMIT_OPTION_COUNT;
    }
}

/// `subquery` must have a column of the same type for each that is read of `entry`.
pub fn become_subquery(entry: &mut RangeTblEntry, subquery: *mut sys::Query) {
    *entry = RangeTblEntry {
        type_: NodeTag::T_RangeTblEntry,
        rtekind: RTEKind::RTE_SUBQUERY,
        subquery,
        alias: entry.alias,
        eref: entry.eref,
        inFromCl: entry.inFromCl,
        ..Default::default()
    };
}

/// Neither DISTINCT nor a LIMIT above 0 changes whether there is a row.
unsafe fn simplify_for_exists(query: &mut sys::Query) {
    // SAFETY: the caller passes an analysed query.
    if query.limitOffset.is_null() && unsafe { compare::integer(query.limitCount) } > Some(0) {
        query.limitCount = ptr::null_mut();
        query.limitOption = sys::LimitOption::LIMIT_OPTION_COUNT;
    }
    if is_plain(query) {
        (query.distinctClause, query.sortClause) = (ptr::null_mut(), ptr::null_mut());
    }
}

/// `(SELECT count(*) ...) > 0`, and the other ways to say that, or its opposite.
unsafe fn count_as_exists(node: *mut Node) -> Option<*mut Node> {
    // SAFETY: the caller passes null or an analysed expression, and each cast follows its tag. The
    // count is the query's only aggregate, since it has no other target and no HAVING.
    unsafe {
        let test = cast::<sys::OpExpr>(node, NodeTag::T_OpExpr)?;
        let [left, right] = items::<Node>(test.args)[..] else { return None };
        let is_swapped = (*left).type_ != NodeTag::T_SubLink;
        let [link, number] = if is_swapped { [right, left] } else { [left, right] };
        let link = cast::<sys::SubLink>(link, NodeTag::T_SubLink)
            .filter(|link| link.subLinkType == SubLinkType::EXPR_SUBLINK)?;
        let query = &mut *link.subselect.cast::<sys::Query>();
        let [target] = items::<sys::TargetEntry>(query.targetList)[..] else { return None };
        let count = cast::<sys::Aggref>((*target).expr, NodeTag::T_Aggref)?;
        let is_count = count.aggfnoid.to_u32() == sys::F_COUNT_ && count.aggfilter.is_null();
        if !is_count
            || !is_plain(&sys::Query { hasAggs: false, ..*query })
            || !is_built_in(test.opno)
        {
            return None;
        }
        let name = CStr::from_ptr(sys::get_opname(test.opno)).to_bytes();
        let has_rows = match (name, is_swapped, compare::integer(number)?) {
            (b"<>", _, 0) | (b">", false, 0) | (b"<", true, 0) => true,
            (b">=", false, 1) | (b"<=", true, 1) => true,
            (b"=", _, 0) | (b"<=", false, 0) | (b">=", true, 0) => false,
            (b"<", false, 1) | (b">", true, 1) => false,
            _ => return None,
        };
        query.hasAggs = false;
        drop_results(query);
        let exists = exists(query).cast();
        Some(if has_rows { exists } else { combine(NOT_EXPR, vec![exists]) })
    }
}
