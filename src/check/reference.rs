//! A shortcut for plain references: finding each row's parent in an index, with no query.
//!
//! It can only prove that rows pass. Anything else is left to the rule's query.

use super::Check;
use super::compiled::Compiled;
use crate::affected::Reference;
use crate::catalog::table::column_sql;
use crate::pg::binder::{Binder, Expect, ROW};
use crate::pg::expr::Expr;
use crate::pg::index::KeyIndex;
use crate::pg::layout::Layout;
use crate::pg::probe::Probe;
use crate::pg::query::Snapshot;
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::session;
use crate::pg::store::Rows;

/// Beyond this, one anti-join does better.
const MOST_ROWS: u64 = 64;

/// The index in which a match proves the rule, with the row's columns as its keys. The owner must
/// be the current user, and be allowed to read what the query would have.
pub fn parent_index(reference: &Reference) -> Option<KeyIndex> {
    let parent = Relation::open(reference.relation.into(), Lock::Read);
    let may_read =
        session::may_select_all(parent.id()) && !session::row_security_applies(parent.id());
    if !may_read || parent.kind() != Kind::Table {
        return None;
    }
    let (binder, layout) = (Binder::new(parent.id()), Layout::of(&parent));
    let key = |([number, _], ..): &([i16; 2], _, _)| {
        Some(binder.bind(&column_sql(ROW, layout.column(*number)?), Expect::Value))
    };
    let keys: Vec<Expr> = reference.keys.iter().map(key).collect::<Option<_>>()?;
    KeyIndex::find(&parent, &keys, None)?.tied_by(reference)
}

pub fn all_have_parents(
    check: &Check,
    compiled: &Compiled,
    rows: &Rows,
    snapshot: Snapshot,
) -> bool {
    let index = check.resources().ok().and_then(|resources| resources.parent.as_ref());
    let Some(index) = index.filter(|_| rows.len() <= MOST_ROWS && compiled.filter.is_none()) else {
        return false;
    };
    // Taking the parent's lock may have brought news of a change to it.
    let Some(mut probe) =
        Probe::open(index, Lock::Read, Some(snapshot)).filter(|_| !check.has_stale_indexes())
    else {
        return false;
    };
    let mut cursor = rows.cursor();
    while let Some(row) = cursor.next() {
        if !probe.finds(row) {
            return false;
        }
    }
    true
}
