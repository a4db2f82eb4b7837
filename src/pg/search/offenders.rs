//! Having a part of an assertion give the rows that break it, for the sample.

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid, RTEKind, RangeTblEntry, Var};

use crate::pg::layout::Layout;
use crate::pg::nodes::{cast, contains, copy, items, list_of, walk};
use crate::pg::null_safe::is_grouped;
use crate::pg::relation::{Lock, Relation};
use crate::pg::session;
use crate::pg::sys::group_expressions;
use crate::pg::text::{from_server, optional};

/// No format would show more.
const MOST_FIELDS: usize = 40;

/// A column of the part's result.
#[derive(Clone)]
pub struct Field {
    pub index: usize,
    pub name: String,
    /// The table's column that it is, if it is nothing more.
    pub origin: Option<(Oid, i16)>,
    /// The user selected it, or it is a key, or the condition names it.
    pub is_essential: bool,
}

/// Shows what the query selects or groups by. If that is nothing, it adds the columns of its FROM.
pub unsafe fn show(query: &mut sys::Query) -> Vec<Field> {
    // SAFETY: the caller passes an analysed query of its own. Unless it groups or is DISTINCT, one
    // more column of its FROM changes none of its rows.
    unsafe {
        let tells = |target: &*mut sys::TargetEntry| {
            contains((**target).expr.cast(), |node| {
                matches!(node.type_, NodeTag::T_Var | NodeTag::T_Aggref | NodeTag::T_WindowFunc)
            })
        };
        let mut targets = items::<sys::TargetEntry>(query.targetList);
        let can_add =
            !is_grouped(query) && query.distinctClause.is_null() && query.setOperations.is_null();
        let mut essential = usize::MAX;
        if can_add && !targets.iter().any(tells) {
            let (vars, wanted) = columns_of_from(query);
            essential = targets.len() + wanted;
            for var in vars.into_iter().take(MOST_FIELDS) {
                targets.push(sys::makeTargetEntry(
                    var.cast(),
                    targets.len() as i16 + 1,
                    std::ptr::null_mut(),
                    false,
                ));
            }
            query.targetList = list_of(targets.iter().copied());
        }
        let mut fields: Vec<Field> = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            (**target).resjunk = false;
            let column = column_of(query, (**target).expr.cast());
            let written = optional((**target).resname).filter(|name| name != "?column?");
            let mut name = written
                .or(column.as_ref().map(|it| it.name.clone()))
                .unwrap_or_else(|| format!("column{}", index + 1));
            if let Some(column) =
                column.as_ref().filter(|_| fields.iter().any(|field| field.name == name))
            {
                name = format!("{}.{name}", column.alias);
            }
            if tells(target) && fields.len() < MOST_FIELDS {
                let origin = column.and_then(|column| column.origin);
                fields.push(Field { index, name, origin, is_essential: index < essential });
            }
        }
        fields
    }
}

struct Named {
    alias: String,
    name: String,
    origin: Option<(Oid, i16)>,
}

unsafe fn column_of(query: &sys::Query, value: *mut Node) -> Option<Named> {
    // SAFETY: the caller passes a target of the query, which has no outer references.
    unsafe {
        sys::check_stack_depth();
        let var = cast::<Var>(value, NodeTag::T_Var)
            .filter(|var| var.varattno > 0 && var.varlevelsup == 0)?;
        let (entry, index) = (
            items::<RangeTblEntry>(query.rtable)[var.varno as usize - 1],
            var.varattno as usize - 1,
        );
        if let Some(grouped) = items::<Node>(group_expressions(&*entry)).get(index) {
            return column_of(query, *grouped);
        }
        let origin = match (*entry).rtekind {
            RTEKind::RTE_RELATION => Some(((*entry).relid, var.varattno)),
            RTEKind::RTE_SUBQUERY => {
                let inner = &*(*entry).subquery;
                column_of(inner, (*items::<sys::TargetEntry>(inner.targetList)[index]).expr.cast())
                    .and_then(|it| it.origin)
            }
            _ => None,
        };
        Some(Named {
            alias: from_server((*(*entry).eref).aliasname),
            name: from_server(sys::get_rte_attribute_name(entry, var.varattno)),
            // Any branch could have given the row.
            origin: origin.filter(|_| query.setOperations.is_null()),
        })
    }
}

/// Primary keys, the columns that the conditions name, and then the rest, with how many come before
/// the rest. Of an outer join's nullable side there are only those that WHERE names.
unsafe fn columns_of_from(query: &sys::Query) -> (Vec<*mut Var>, usize) {
    let (mut keys, mut named, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    // SAFETY: the caller passes an analysed query. A Var of WHERE is right for a target too, and one
    // that is made here is for an entry that no outer join makes NULL.
    unsafe {
        let entries = items::<RangeTblEntry>(query.rtable);
        walk((*query.jointree).quals, |node, queries| {
            let var = cast::<Var>(node, NodeTag::T_Var);
            if let Some(var) =
                var.filter(|var| var.varlevelsup as usize == queries.len() && var.varattno > 0)
            {
                named.push(copy(var));
                (**named.last().expect("it was just added")).varlevelsup = 0;
            }
            true
        });
        let mut waiting = items::<Node>((*query.jointree).fromlist);
        waiting.reverse();
        while let Some(node) = waiting.pop() {
            if let Some(join) = cast::<sys::JoinExpr>(node, NodeTag::T_JoinExpr) {
                match join.jointype {
                    sys::JoinType::JOIN_INNER => waiting.extend([join.rarg, join.larg]),
                    sys::JoinType::JOIN_LEFT => waiting.push(join.larg),
                    sys::JoinType::JOIN_RIGHT => waiting.push(join.rarg),
                    _ => {}
                }
                continue;
            }
            let index = (*node.cast::<sys::RangeTblRef>()).rtindex;
            let entry = &*entries[index as usize - 1];
            if entry.rtekind == RTEKind::RTE_RELATION {
                let relation = Relation::open(entry.relid, Lock::Read);
                let (key, layout) = (relation.primary_key(), Layout::of(&relation));
                for column in
                    layout.columns().filter(|it| session::may_select(entry.relid, it.number))
                {
                    let var = sys::makeVar(
                        index,
                        column.number,
                        column.type_id,
                        column.modifier,
                        column.collation,
                        0,
                    );
                    if key.contains(&column.number) { &mut keys } else { &mut rest }.push(var);
                }
            } else if entry.rtekind == RTEKind::RTE_SUBQUERY {
                let targets = items::<sys::TargetEntry>((*entry.subquery).targetList).into_iter();
                rest.extend(
                    targets
                        .filter(|it| !(**it).resjunk)
                        .map(|it| sys::makeVarFromTargetEntry(index, it)),
                );
            }
        }
        let (mut found, mut essential) = (Vec::<*mut Var>::new(), 0);
        for (vars, is_essential) in [(keys, true), (named, true), (rest, false)] {
            for var in vars {
                let is_same = |other: &*mut Var| {
                    ((**other).varno, (**other).varattno) == ((*var).varno, (*var).varattno)
                };
                if found.len() < MOST_FIELDS && !found.iter().any(is_same) {
                    found.push(var);
                    essential += usize::from(is_essential);
                }
            }
        }
        (found, essential)
    }
}
