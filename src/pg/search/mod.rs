//! A query for a rule's violations: described to the planner, and run on some of a table's rows.

mod compare;
mod describe;
mod mirror;
mod normal;
mod offenders;
mod scalar;
mod summary;
mod traps;

use pgrx::pg_sys::BoolExprType::OR_EXPR;
use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid, RTEKind, RangeTblEntry};

pub use offenders::Field;
pub use traps::Trap;

use super::memory::with_scratch;
use super::nodes::{cast, copy, items, operands, walk};
use super::query::{Analysed, Inputs, analyse};
use crate::affected::query::Select;
use crate::error::Error;

#[derive(Clone)]
pub enum Violations {
    /// A SELECT that gives them.
    Rows(String),
    /// A condition that must not be false. Each way in which it can be is a part of its own.
    Condition(String),
}

/// One part of the search.
pub struct Part {
    pub select: Select,
    /// For a condition: what the part's rows show.
    pub fields: Vec<Field>,
    /// A function in it can give another result for the same rows.
    pub is_mutable: bool,
    /// It looks for pairs of one table's rows, and finds each in both orders.
    pub is_symmetric: bool,
}

/// A mention of a table, and a SELECT in the table's layout that is to stand in its place.
pub struct Substitute {
    pub mention: usize,
    pub relation: Oid,
    pub sql: String,
    /// It is `affected::Totals::summary_sql` instead, and stands for the table's aggregates.
    pub is_summary: bool,
}

impl Violations {
    pub fn describe(&self) -> Vec<Part> {
        // SAFETY: each part is an analysed SELECT, and nothing that is returned points into it.
        with_scratch(|| unsafe {
            let part = |(query, fields): (*mut sys::Query, _)| Part {
                is_symmetric: mirror::is_symmetric(query),
                select: describe::describe(query),
                fields,
                is_mutable: sys::contain_mutable_functions(query.cast()),
            };
            self.parts().into_iter().map(part).collect()
        })
    }

    /// `relations` are those that the search is known to name.
    pub fn analyse(
        &self,
        part: usize,
        substitutes: &[Substitute],
        inputs: Inputs,
        relations: &[Oid],
    ) -> Analysed {
        // SAFETY: the part is an analysed SELECT, and so is each substitute, which has no outer
        // references. Each column that is read of a substitute is shown to have the right type.
        unsafe {
            Analysed::build(self.sql(), relations, || {
                let (query, _) = self.parts().into_iter().nth(part).unwrap_or_else(|| changed());
                let mentions = mentions(query);
                for Substitute { mention, relation, sql, is_summary } in substitutes {
                    let entry =
                        mentions.get(*mention).copied().filter(|it| (**it).relid == *relation);
                    let (entry, subquery) =
                        (entry.unwrap_or_else(|| changed()), analyse(sql, inputs));
                    if *is_summary {
                        if !summary::substitute(query, entry, &*subquery) {
                            changed();
                        }
                        continue;
                    }
                    require_columns(query, entry, subquery);
                    // Pulled up, the row would have a NULL for each dropped column, and `IS NOT
                    // NULL` would count it.
                    if has_dropped_column(entry) && reads_whole_row(query, entry) {
                        normal::fence(&mut *subquery);
                    }
                    normal::become_subquery(&mut *entry, subquery);
                }
                query
            })
        }
    }

    fn sql(&self) -> &str {
        let (Self::Rows(sql) | Self::Condition(sql)) = self;
        sql
    }

    /// Allocates in the current memory context.
    fn parts(&self) -> Vec<(*mut sys::Query, Vec<Field>)> {
        let sql = match self {
            Self::Rows(sql) => sql.clone(),
            Self::Condition(sql) => format!("SELECT WHERE NOT ({sql})"),
        };
        let query = analyse(&sql, Inputs::default());
        // SAFETY: the query is a fresh SELECT. That of a condition has no FROM and no CTE, so a
        // subquery in its WHERE has no outer references, and is a query by itself.
        unsafe {
            normal::normalise(query);
            if matches!(self, Self::Rows(_)) {
                return vec![(query, Vec::new())];
            }
            let mut parts = Vec::new();
            let ways = operands(std::mem::take(&mut (*(*query).jointree).quals), OR_EXPR);
            for way in ways {
                match cast::<sys::SubLink>(way, NodeTag::T_SubLink) {
                    Some(link) if link.subLinkType == sys::SubLinkType::EXISTS_SUBLINK => {
                        split_unions(link.subselect.cast(), &mut parts);
                    }
                    _ => {
                        let alone = copy(query);
                        (*(*alone).jointree).quals = way;
                        parts.push(alone);
                    }
                }
            }
            parts.into_iter().map(|part| (part, offenders::show(&mut *part))).collect()
        }
    }
}

unsafe fn split_unions(query: *mut sys::Query, parts: &mut Vec<*mut sys::Query>) {
    // SAFETY: the caller passes a query with no outer references. Without a CTE its branches have
    // none either, and they are all of its entries.
    unsafe {
        sys::check_stack_depth();
        let (mut is_union, mut waiting) = (true, vec![(*query).setOperations]);
        while let Some(node) = waiting.pop() {
            match cast::<sys::SetOperationStmt>(node, NodeTag::T_SetOperationStmt) {
                Some(set) if set.op == sys::SetOperation::SETOP_UNION => {
                    waiting.extend([set.larg, set.rarg])
                }
                _ => is_union &= cast::<Node>(node, NodeTag::T_RangeTblRef).is_some(),
            }
        }
        let is_bare = (*query).cteList.is_null()
            && (*query).limitCount.is_null()
            && (*query).limitOffset.is_null();
        if is_union && is_bare {
            let entries = items::<RangeTblEntry>((*query).rtable).into_iter();
            entries.for_each(|entry| split_unions((*entry).subquery, parts));
        } else {
            parts.push(query);
        }
    }
}

/// The entries for relations, at any depth, in an order that is the same for each analysis.
unsafe fn mentions(query: *mut sys::Query) -> Vec<*mut RangeTblEntry> {
    let mut found: Vec<(usize, *mut RangeTblEntry)> = Vec::new();
    // SAFETY: the caller passes an analysed query, and the cast follows the tag.
    unsafe {
        walk(query.cast(), |node, queries| {
            let entry = cast::<RangeTblEntry>(node, NodeTag::T_RangeTblEntry);
            let entry = entry.filter(|entry| entry.rtekind == RTEKind::RTE_RELATION);
            found.extend(entry.map(|entry| (queries.len(), std::ptr::from_mut(entry))));
            true
        });
    }
    found.sort_by_key(|(depth, _)| *depth);
    found.into_iter().map(|(_, entry)| entry).collect()
}

unsafe fn has_dropped_column(entry: *mut RangeTblEntry) -> bool {
    // SAFETY: an analysed entry has a name for each column, which is empty for a dropped one.
    unsafe { items::<sys::String>((*(*entry).eref).colnames).iter().any(|it| *(**it).sval == 0) }
}

unsafe fn reads_whole_row(query: *mut sys::Query, entry: *mut RangeTblEntry) -> bool {
    let mut reads = false;
    // SAFETY: the caller passes an analysed query, in which a Var's level and number lead to an entry.
    unsafe {
        walk(query.cast(), |node, queries| {
            if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                && let Some(owner) = queries.iter().rev().nth(var.varlevelsup as usize)
            {
                reads |=
                    var.varattno == 0 && items((**owner).rtable)[var.varno as usize - 1] == entry;
            }
            !reads
        });
    }
    reads
}

/// Raises unless `subquery` has each column that `query` reads of `entry`.
unsafe fn require_columns(
    query: *mut sys::Query,
    entry: *mut RangeTblEntry,
    subquery: *mut sys::Query,
) {
    // SAFETY: the caller passes analysed queries, in which a Var's level and number lead to an entry.
    unsafe {
        let targets = items::<sys::TargetEntry>((*subquery).targetList);
        let given: Vec<*mut Node> =
            targets.iter().filter(|it| !(***it).resjunk).map(|it| (**it).expr.cast()).collect();
        let mut fits = given.len() == items::<Node>((*(*entry).eref).colnames).len();
        walk(query.cast(), |node, queries| {
            if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                && let Some(owner) = queries.iter().rev().nth(var.varlevelsup as usize)
                && items((**owner).rtable)[var.varno as usize - 1] == entry
                && var.varattno != 0
            {
                let value =
                    usize::try_from(var.varattno - 1).ok().and_then(|index| given.get(index));
                // A join lists all of its tables' columns, even those that the owner may not read.
                match value.and_then(|value| cast::<sys::Const>(*value, NodeTag::T_Const)) {
                    Some(null) if null.constisnull => {
                        *null = *sys::makeNullConst(var.vartype, var.vartypmod, var.varcollid)
                    }
                    _ => fits &= value.is_some_and(|value| sys::exprType(*value) == var.vartype),
                }
            }
            fits
        });
        if !fits {
            changed();
        }
    }
}

fn changed() -> ! {
    Error::unserializable("a table was altered while a check was reading it").raise()
}
