//! Finding an index that fits some keys, and making one.

use std::ptr;

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::expr::Expr;
use super::keys::operators;
use super::nodes::{cast, items, without_relabel};
use super::relation::{Lock, Relation};
use super::row::Row;
use super::row_type::{Verified, can_pass_as};
use super::sys as port;
use super::text::allocated;
use crate::affected::Reference;
use crate::affected::query::Method;

pub(super) const EQUAL: i16 = sys::BTEqualStrategyNumber as i16;

/// A btree whose leading columns are the keys, in any order.
pub struct KeyIndex {
    pub table: Oid,
    pub id: Oid,
    /// A native unique index on exactly these keys, which leaves nothing to check.
    pub enforces: bool,
    pub(super) columns: Vec<IndexColumn>,
    verified: Verified,
}

pub(super) struct IndexColumn {
    /// Which column of a probing row holds the value.
    pub key: usize,
    family: Oid,
    indexed_type: Oid,
    /// That value's type, if it is not the index's own.
    pub other_type: Oid,
    pub equality: Oid,
    pub collation: Oid,
}

/// An open index's key columns: each is a column number, or an expression.
fn index_keys(index: &Relation) -> Vec<Result<i16, *mut Node>> {
    // SAFETY: the index is open, and has one expression for each column numbered 0.
    let mut expressions =
        unsafe { items(sys::RelationGetIndexExpressions(index.raw())) }.into_iter();
    let key = |number| match number {
        0 => Err(expressions.next().expect("an expression for each 0")),
        number => Ok(number),
    };
    index.index_columns().into_iter().map(key).collect()
}

fn is_key(index_key: Result<i16, *mut Node>, key: &Expr) -> bool {
    // SAFETY: both are live, planned expressions over one table.
    unsafe {
        let key = without_relabel(key.node);
        match index_key {
            Ok(number) => {
                cast::<sys::Var>(key, NodeTag::T_Var).is_some_and(|var| var.varattno == number)
            }
            Err(expression) => sys::equal(without_relabel(expression).cast(), key.cast()),
        }
    }
}

fn valid_indexes(table: &Relation) -> impl Iterator<Item = Relation> {
    let opened = table.indexes().into_iter().filter_map(|id| Relation::try_open(id, Lock::Read));
    // SAFETY: an open index has its pg_index row.
    opened.filter(|index| unsafe { (*(*index.raw()).rd_index).indisvalid })
}

/// Whether the index holds every row that passes `filter`.
fn covers(index: &Relation, filter: Option<&Expr>) -> bool {
    // SAFETY: the index is open, and the filter is a planned condition over its table.
    unsafe {
        let implied = filter.map_or(ptr::null_mut(), |it| sys::make_ands_implicit(it.node.cast()));
        sys::predicate_implied_by(sys::RelationGetIndexPredicate(index.raw()), implied, false)
    }
}

fn comparable(expressions: &[Expr]) -> Vec<Expr> {
    expressions.iter().map(|expression| expression.expanded().planned()).collect()
}

/// How well a table's indexes serve a search, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    None,
    Partial,
    Full,
    /// It finds at most one row.
    Unique,
}

/// For a search by these expressions, among the rows that pass `filter`.
pub fn support(table: &Relation, wanted: &[(Method, Expr)], filter: Option<&Expr>) -> Support {
    let keys = comparable(&wanted.iter().map(|(_, key)| key.clone()).collect::<Vec<_>>());
    let filter = filter.map(|filter| filter.expanded().planned());
    let of_index = |index: Relation| {
        let covers = covers(&index, filter.as_ref());
        // SAFETY: the index is open.
        let (kind, is_unique) =
            unsafe { ((*(*index.raw()).rd_rel).relam, (*(*index.raw()).rd_index).indisunique) };
        let serves = |method| match method {
            Method::Equal => kind != sys::BRIN_AM_OID,
            Method::Ordered => [sys::BTREE_AM_OID, sys::GIST_AM_OID].contains(&kind),
            Method::Gist => [sys::GIST_AM_OID, sys::SPGIST_AM_OID].contains(&kind),
            Method::Gin => kind == sys::GIN_AM_OID,
        };
        let columns = index_keys(&index);
        let matched = columns.iter().map(|column| {
            (0..keys.len()).find(|key| serves(wanted[*key].0) && is_key(*column, &keys[*key]))
        });
        let used: Vec<usize> = match kind == sys::BTREE_AM_OID {
            true => matched.map_while(|key| key).collect(),
            false => matched.flatten().collect(),
        };
        let finds_one = is_unique
            && used.len() == columns.len()
            && used.iter().all(|key| wanted[*key].0 == Method::Equal);
        match used.len() {
            _ if !covers => Support::None,
            0 => Support::None,
            _ if finds_one => Support::Unique,
            count if count >= keys.len() => Support::Full,
            _ => Support::Partial,
        }
    };
    valid_indexes(table).map(of_index).max().unwrap_or(Support::None)
}

impl KeyIndex {
    /// The best index that holds every row of `table` that passes `filter`.
    pub fn find(table: &Relation, keys: &[Expr], filter: Option<&Expr>) -> Option<Self> {
        Self::all(table, keys, filter).into_iter().min_by_key(|index| !index.enforces)
    }

    pub fn all(table: &Relation, keys: &[Expr], filter: Option<&Expr>) -> Vec<Self> {
        let (keys, filter) = (comparable(keys), filter.map(|filter| filter.expanded().planned()));
        let fit = |index| Self::fit(table.id(), &index, &keys, filter.as_ref());
        valid_indexes(table).filter_map(fit).collect()
    }

    /// Prepares an index on the table that a subquery reads to be searched with the checked table's
    /// rows, by the columns that `reference` equates with its keys.
    /// `None` unless each operator is one that the index can search by.
    pub fn tied_by(mut self, reference: &Reference) -> Option<Self> {
        for column in &mut self.columns {
            let ([_, own], parent_is_left, equality) = &reference.keys[column.key];
            let written = Oid::from_u32(equality.operator);
            let (mut strategy, mut indexed, mut other) = (0, Oid::INVALID, Oid::INVALID);
            // SAFETY: catalog lookups; the last is made only for a member of the family.
            unsafe {
                let operator = if *parent_is_left { written } else { sys::get_commutator(written) };
                if sys::get_op_opfamily_strategy(operator, column.family) != i32::from(EQUAL)
                    || !same_equality(equality.collation.into(), column.collation)
                {
                    return None;
                }
                sys::get_op_opfamily_properties(
                    operator,
                    column.family,
                    false,
                    &mut strategy,
                    &mut indexed,
                    &mut other,
                );
                (column.equality, column.other_type) = (sys::get_opcode(operator), other);
            }
            column.key = *own as usize - 1;
        }
        Some(Self { verified: Verified::default(), ..self })
    }

    /// Panics unless `index` is a btree on `table` that can be searched by our columns.
    pub(super) fn require_index(&self, table: &Relation, index: &Relation) {
        // SAFETY: the relation is open. An index has its pg_index row, and its arrays have a place
        // for each key column.
        let fits = unsafe {
            let index = &*index.raw();
            let same_column = |(place, column): (usize, &IndexColumn)| {
                (*index.rd_opfamily.add(place), *index.rd_opcintype.add(place))
                    == (column.family, column.indexed_type)
            };
            (*index.rd_rel).relkind as u8 == sys::RELKIND_INDEX
                && (*index.rd_index).indrelid == table.id()
                && (*index.rd_index).indnkeyatts as usize >= self.columns.len()
                && self.columns.iter().enumerate().all(same_column)
        };
        assert!(fits, "an index is not the one that was chosen");
    }

    /// Panics unless the index's operators can compare the row's keys.
    pub(super) fn require_keys(&self, keys: Row) {
        let fits = |column: &IndexColumn| {
            let wanted = super::names::found(column.other_type).unwrap_or(column.indexed_type);
            can_pass_as(keys.attribute(column.key).atttypid, wanted)
        };
        assert!(
            self.verified.check(keys, || self.columns.iter().all(fits)),
            "keys have the wrong types"
        );
    }

    fn fit(table: Oid, index: &Relation, keys: &[Expr], filter: Option<&Expr>) -> Option<Self> {
        let index_keys = index_keys(index);
        // SAFETY: the index is open, and its arrays have a place for each key column.
        unsafe {
            if (*(*index.raw()).rd_rel).relam != sys::BTREE_AM_OID
                || !covers(index, filter)
                || index_keys.len() < keys.len()
            {
                return None;
            }
            let mut columns: Vec<IndexColumn> = Vec::new();
            for (place, index_key) in index_keys.iter().take(keys.len()).enumerate() {
                let (family, input) = (
                    *(*index.raw()).rd_opfamily.add(place),
                    *(*index.raw()).rd_opcintype.add(place),
                );
                let collation = *(*index.raw()).rd_indcollation.add(place);
                let equality = sys::get_opfamily_member(family, input, input, EQUAL);
                let fits = |key: &usize| {
                    columns.iter().all(|column| column.key != *key)
                        && is_key(*index_key, &keys[*key])
                        && operators(keys[*key].type_id()).equality == Some(equality)
                        && same_equality(sys::exprCollation(keys[*key].node), collation)
                };
                let key = (0..keys.len()).find(fits)?;
                columns.push(IndexColumn {
                    key,
                    family,
                    indexed_type: input,
                    other_type: Oid::INVALID,
                    equality: sys::get_opcode(equality),
                    collation,
                });
            }
            let row = (*index.raw()).rd_index;
            Some(Self {
                table,
                id: index.id(),
                enforces: (*row).indisunique
                    && (*row).indimmediate
                    && index_keys.len() == keys.len(),
                columns,
                verified: Verified::default(),
            })
        }
    }
}

/// Runs a `CREATE INDEX` on `table`, whether or not the current user may create in its schema.
pub fn create_regardless(table: Oid, sql: &str) {
    // SAFETY: the statement is checked to be a CREATE INDEX, and the steps are the server's own.
    unsafe {
        let source = allocated(sql);
        let raw =
            items::<sys::RawStmt>(sys::raw_parser(source, sys::RawParseMode::RAW_PARSE_DEFAULT))[0];
        let statement = cast((*raw).stmt, NodeTag::T_IndexStmt).expect("we wrote a CREATE INDEX");
        sys::LockRelationOid(table, sys::ShareLock as _);
        port::define_index(table, port::transformIndexStmt(table, statement, source));
        sys::CommandCounterIncrement();
    }
}

/// All deterministic collations agree on which strings are equal.
pub(super) fn same_equality(left: Oid, right: Oid) -> bool {
    let by_bytes = |collation| {
        // SAFETY: a catalog lookup, which raises for an unknown collation.
        collation != Oid::INVALID && unsafe { sys::get_collation_isdeterministic(collation) }
    };
    left == right || (by_bytes(left) && by_bytes(right))
}
