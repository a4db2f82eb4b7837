//! How the tables in a rule's subqueries are tied to the row being judged.

use pgrx::pg_sys::{self as sys, BoolExprType, Node, NodeTag, Oid, RangeTblEntry};

use super::binder::ROW;
use super::expr::{Expr, note};
use super::names;
use super::nodes::{cast, copy, items, walk, without_relabel};
use super::null_safe::is_plain;
use super::print::print;

/// Which changes to a table can turn the rule false.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threat {
    pub removal: bool,
    pub addition: bool,
}

impl Threat {
    pub const ANY: Self = Self { removal: true, addition: true };
    const REMOVAL: Self = Self { removal: true, addition: false };

    fn flipped(self) -> Self {
        Self { removal: self.addition, addition: self.removal }
    }
}

/// One side of a [`JoinKey`].
#[derive(Clone, Debug)]
pub struct Side {
    /// Over its own table, with the row called [`ROW`].
    pub sql: String,
    pub type_id: Oid,
    pub columns: Vec<i16>,
    pub is_column: bool,
    /// Hashes equal values of the two sides alike; `None` if the operator cannot be hashed.
    pub hash: Option<Oid>,
}

/// An equality between the read table and the judged row, which the subquery requires.
#[derive(Clone, Debug)]
pub struct JoinKey {
    pub read: Side,
    pub judged: Side,
    pub collation: Oid,
    pub(super) operator: Oid,
    pub(super) read_is_left: bool,
}

impl JoinKey {
    /// The equality, with `read` standing for that side's value.
    pub fn sql(&self, read: &str) -> String {
        let judged = format!("({}){}", self.judged.sql, names::collate_sql(self.collation));
        let (read, judged) = ((read, self.read.type_id), (judged.as_str(), self.judged.type_id));
        match self.read_is_left {
            true => names::operator_sql(read, self.operator, judged),
            false => names::operator_sql(judged, self.operator, read),
        }
    }
}

impl Link {
    /// For a link in a filter, which can cover for any part of the rule and be changed by any write.
    pub fn in_filter(self) -> Self {
        Self { threat: Threat::ANY, conjunct: None, in_aggregate: true, ..self }
    }

    /// Whether a row that this link finds could make up for one that `other` has lost.
    pub fn could_cover_for(&self, other: &Self) -> bool {
        self.conjunct.zip(other.conjunct).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// One mention of a relation in a subquery. Without ties, any of its rows can matter to any row.
#[derive(Clone, Debug)]
pub struct Link {
    pub relation: Oid,
    /// The columns that the rule reads there; 0 is the whole row.
    pub columns: Vec<i16>,
    pub ties: Vec<JoinKey>,
    pub threat: Threat,
    /// Which operand of the rule's top AND it is in. Different ones cannot cover for each other.
    conjunct: Option<usize>,
    pub in_aggregate: bool,
    /// The subquery has no other table, and no condition but these ties.
    is_bare: bool,
}

impl Expr {
    /// For `EXISTS (SELECT FROM parent WHERE ties) [OR ...]`: the link, one matching row of which
    /// makes the condition true.
    pub fn sufficient_link(&self) -> Option<Link> {
        // SAFETY: the node is an analysed expression, and so is an operand of it.
        let first = unsafe {
            let either = cast::<sys::BoolExpr>(self.node, NodeTag::T_BoolExpr)
                .filter(|logic| logic.boolop == BoolExprType::OR_EXPR);
            let first = either.map_or(self.node, |either| items(either.args)[0]);
            cast::<sys::SubLink>(first, NodeTag::T_SubLink)?;
            Self::new(&self.binder, first)
        };
        let [link] = <[Link; 1]>::try_from(first.links()).ok()?;
        link.is_bare.then_some(link)
    }

    pub fn links(&self) -> Vec<Link> {
        let mut finder = Finder {
            judged: self.binder.relation,
            conjunct: 0,
            in_aggregate: false,
            links: Vec::new(),
        };
        // SAFETY: the node is an analysed expression over the binder's relation.
        self.binder.arena.enter(|| unsafe {
            for operand in conjuncts(self.node) {
                finder.condition(operand, Threat::REMOVAL);
                finder.conjunct += 1;
            }
        });
        finder.links
    }
}

unsafe fn conjuncts(node: *mut Node) -> Vec<*mut Node> {
    let (mut found, mut waiting) = (Vec::new(), vec![node]);
    while let Some(node) = waiting.pop() {
        // SAFETY: the caller passes null or a live expression.
        unsafe {
            match cast::<sys::BoolExpr>(node, NodeTag::T_BoolExpr) {
                Some(all) if all.boolop == BoolExprType::AND_EXPR => {
                    waiting.extend(items(all.args).iter().rev())
                }
                _ => found.extend((!node.is_null()).then_some(node)),
            }
        }
    }
    found
}

struct Finder {
    judged: Oid,
    conjunct: usize,
    in_aggregate: bool,
    links: Vec<Link>,
}

impl Finder {
    /// `threat` is what endangers an EXISTS that stands here.
    unsafe fn condition(&mut self, node: *mut Node, threat: Threat) {
        // SAFETY: the caller passes a live expression, and each cast follows its tag.
        unsafe {
            sys::check_stack_depth();
            if let Some(logic) = cast::<sys::BoolExpr>(node, NodeTag::T_BoolExpr) {
                let negates = logic.boolop == BoolExprType::NOT_EXPR;
                for operand in items(logic.args) {
                    self.condition(operand, if negates { threat.flipped() } else { threat });
                }
            } else if let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) {
                self.subquery(link, threat);
            } else {
                self.value(node);
            }
        }
    }

    unsafe fn value(&mut self, node: *mut Node) {
        // SAFETY: the caller passes null or a live expression, and each cast follows its tag.
        unsafe {
            walk(node, |node, _| {
                if let Some(link) = cast::<sys::SubLink>(node, NodeTag::T_SubLink) {
                    self.subquery(link, Threat::ANY);
                    return false;
                }
                if (*node).type_ == NodeTag::T_Aggref && !self.in_aggregate {
                    self.in_aggregate = true;
                    self.value(node);
                    self.in_aggregate = false;
                    return false;
                }
                true
            });
        }
    }

    unsafe fn subquery(&mut self, link: &sys::SubLink, threat: Threat) {
        // SAFETY: an analysed SubLink holds a Query, and a Var's level and number lead to an entry
        // of one of the queries around it.
        unsafe {
            self.value(link.testexpr);
            let query = &*link.subselect.cast::<sys::Query>();
            let exists = link.subLinkType == sys::SubLinkType::EXISTS_SUBLINK && is_plain(query);
            let (mut joined, mut conditions) = (Vec::new(), Vec::new());
            inner_joined(query.jointree.cast(), &mut joined, &mut conditions);

            let mut entries: Vec<*mut RangeTblEntry> = Vec::new();
            let mut mentions: Vec<(*mut RangeTblEntry, i16)> = Vec::new();
            walk(link.subselect, |node, queries| {
                if let Some(entry) = cast::<RangeTblEntry>(node, NodeTag::T_RangeTblEntry) {
                    entries.extend(
                        (entry.rtekind == sys::RTEKind::RTE_RELATION).then_some(node.cast()),
                    );
                } else if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                    && let Some(owner) = queries.iter().rev().nth(var.varlevelsup as usize)
                {
                    note(
                        &mut mentions,
                        (items((**owner).rtable)[var.varno as usize - 1], var.varattno),
                    );
                }
                true
            });

            let own_entries = items::<RangeTblEntry>(query.rtable);
            for entry in entries {
                let relation = (*entry).relid;
                let number =
                    joined.iter().find(|number| own_entries[**number as usize - 1] == entry);
                let tie = |condition: &*mut Node| self.tie(*condition, *number?, relation);
                let ties: Vec<JoinKey> = conditions.iter().filter_map(tie).collect();
                let link = Link {
                    is_bare: exists
                        && own_entries.len() == 1
                        && !ties.is_empty()
                        && ties.len() == conditions.len(),
                    relation,
                    columns: mentions
                        .iter()
                        .filter(|each| each.0 == entry)
                        .map(|each| each.1)
                        .collect(),
                    ties,
                    threat: if exists && number.is_some() { threat } else { Threat::ANY },
                    conjunct: Some(self.conjunct),
                    in_aggregate: self.in_aggregate,
                };
                self.links.push(link);
            }
        }
    }

    unsafe fn tie(&self, condition: *mut Node, entry: i32, relation: Oid) -> Option<JoinKey> {
        // SAFETY: the caller passes a condition of a subquery that stands directly in the rule.
        unsafe {
            let test = cast::<sys::OpExpr>(condition, NodeTag::T_OpExpr)?;
            let [left, right] = items::<Node>(test.args)[..] else {
                return None;
            };
            let (operator, left_type) = (test.opno, sys::exprType(left));
            let hashable = sys::op_hashjoinable(operator, left_type);
            if !(hashable || sys::op_mergejoinable(operator, left_type))
                || !sys::op_strict(operator)
            {
                return None;
            }
            let (mut left_hash, mut right_hash) = (Oid::INVALID, Oid::INVALID);
            let hashable =
                hashable && sys::get_op_hash_functions(operator, &mut left_hash, &mut right_hash);
            let (left, right) =
                ((left, hashable.then_some(left_hash)), (right, hashable.then_some(right_hash)));
            [(left, right, true), (right, left, false)].into_iter().find_map(
                |(read, judged, read_is_left)| {
                    Some(JoinKey {
                        read: side(read, (0, entry), relation)?,
                        judged: side(judged, (1, 1), self.judged)?,
                        collation: test.inputcollid,
                        operator,
                        read_is_left,
                    })
                },
            )
        }
    }
}

/// The entries that no outer join stands over, and the conditions that all their rows must meet.
unsafe fn inner_joined(node: *mut Node, entries: &mut Vec<i32>, conditions: &mut Vec<*mut Node>) {
    // SAFETY: the caller passes a node of a join tree, and each cast follows its tag.
    unsafe {
        sys::check_stack_depth();
        let (parts, condition) = if let Some(from) =
            cast::<sys::FromExpr>(node, NodeTag::T_FromExpr)
        {
            (items(from.fromlist), from.quals)
        } else if let Some(join) = cast::<sys::JoinExpr>(node, NodeTag::T_JoinExpr) {
            match join.jointype {
                sys::JoinType::JOIN_INNER => (vec![join.larg, join.rarg], join.quals),
                sys::JoinType::JOIN_LEFT => (vec![join.larg], std::ptr::null_mut()),
                _ => return,
            }
        } else {
            entries.extend(
                cast::<sys::RangeTblRef>(node, NodeTag::T_RangeTblRef).map(|entry| entry.rtindex),
            );
            return;
        };
        conditions.extend(conjuncts(condition));
        for part in parts {
            inner_joined(part, entries, conditions);
        }
    }
}

/// The operand as a side, if it is an immutable function of the columns of one entry, which is
/// given by its level and its number.
unsafe fn side(
    (operand, hash): (*mut Node, Option<Oid>),
    entry: (u32, i32),
    relation: Oid,
) -> Option<Side> {
    let (mut columns, mut fits) = (Vec::new(), true);
    // SAFETY: the caller passes a live expression. Its copy is printed only once each Var in it
    // is known to be a column of `relation`, and has been made to say so.
    unsafe {
        let operand = copy(operand);
        walk(operand, |node, _| {
            // A printed `ROW(...)` would be compared field by field.
            fits &= !matches!(
                (*node).type_,
                NodeTag::T_SubLink | NodeTag::T_Aggref | NodeTag::T_RowExpr
            );
            if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var) {
                fits &= (var.varlevelsup, var.varno) == entry && var.varattno > 0;
                note(&mut columns, var.varattno);
                (var.varlevelsup, var.varno, var.varnosyn, var.varattnosyn) =
                    (0, 1, 1, var.varattno);
            }
            fits
        });
        (fits && !columns.is_empty() && !sys::contain_mutable_functions(operand)).then(|| Side {
            sql: print(operand, relation, ROW, true, true),
            type_id: sys::exprType(operand),
            is_column: (*without_relabel(operand)).type_ == NodeTag::T_Var,
            columns,
            hash,
        })
    }
}
