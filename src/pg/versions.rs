//! `OLD` and `NEW`: two more names for the row of a bound expression.
//!
//! Each is a range-table entry of its own for the same relation, after that of the bare columns.

use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys::{self as sys, Node, NodeTag, Oid};

use super::binder::ROW;
use super::expr::Expr;
use super::nodes::{allocate, cast, list_of, rewrite, walk};
use super::relation::{Lock, Relation};
use super::text::allocated;
use super::trigger::Event;

/// What bound SQL calls `OLD`.
pub const OLD_ROW: &str = "croft_old";
pub(super) const STORED_NAMES: [&str; 2] = [OLD_ROW, "croft_new"];
pub(super) const WRITTEN_NAMES: [&str; 2] = ["old", "new"];

pub(super) const BARE: c_int = 1;
pub(super) const OLD: c_int = 2;
pub(super) const NEW: c_int = 3;

/// Lets `text` use `names`, apart from any that the table or one of its columns has. A text without
/// those words gets no entries, which would show in the parser's hints.
pub(super) unsafe fn offer(
    state: *mut sys::ParseState,
    relation: &Relation,
    names: [&str; 2],
    text: &str,
) {
    let mut words = text.split(|char: char| !char.is_alphanumeric() && char != '_');
    if !words.any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name))) {
        return;
    }
    for name in names {
        // SAFETY: the caller passes a parse state whose only entry is the open relation's.
        unsafe {
            let alias = sys::makeAlias(allocated(name), ptr::null_mut());
            let lock = Lock::Read as c_int;
            let item =
                sys::addRangeTableEntryForRelation(state, relation.raw(), lock, alias, false, true);
            let is_taken = names == WRITTEN_NAMES
                && (relation.name() == name
                    || sys::get_attnum(relation.id(), allocated(name)) != 0);
            sys::addNSItemToQuery(state, item, false, !is_taken, false);
        }
    }
}

/// For printing an expression over `relation`, whose row is called `alias`.
pub(super) unsafe fn deparse_context(relation: Oid, alias: &str) -> *mut sys::List {
    let [old, new] = if alias == ROW { STORED_NAMES } else { WRITTEN_NAMES };
    // SAFETY: entries as `deparse_context_for` makes them. Of a plan, only the range table is read.
    unsafe {
        let entry = |name| {
            let alias = sys::makeAlias(allocated(name), ptr::null_mut());
            allocate(sys::RangeTblEntry {
                type_: NodeTag::T_RangeTblEntry,
                rtekind: sys::RTEKind::RTE_RELATION,
                relid: relation,
                relkind: sys::RELKIND_RELATION as _,
                rellockmode: Lock::Read as c_int,
                alias,
                eref: alias,
                inFromCl: true,
                ..Default::default()
            })
        };
        let (names, type_) = ([alias, old, new], NodeTag::T_PlannedStmt);
        let plan =
            sys::PlannedStmt { type_, rtable: list_of(names.map(entry)), ..Default::default() };
        sys::deparse_context_for_plan_tree(allocate(plan), list_of(names.map(allocated)))
    }
}

/// Changes, in place, which entry each column of the row is read from.
pub(super) unsafe fn renumber(tree: *mut Node, number: impl Fn(c_int) -> c_int) -> *mut Node {
    // SAFETY: the caller passes its own copy of an analysed tree, and the cast follows the tag.
    unsafe {
        walk(tree, |node, queries| {
            if let Some(var) = cast::<sys::Var>(node, NodeTag::T_Var)
                && var.varlevelsup as usize == queries.len()
            {
                var.varno = number(var.varno);
                var.varnosyn = var.varno.max(0) as _;
            }
            true
        });
    }
    tree
}

impl Expr {
    /// As it reads for one kind of write. The version that is missing is NULL, and only an update
    /// still has an `OLD`: any other version is the bare row.
    pub fn on(&self, event: Event) -> Self {
        /// No range table is this long.
        const MISSING: c_int = c_int::MAX;
        let number = |entry| match (event, entry) {
            (Event::Insert, OLD) | (Event::Delete | Event::Truncate, NEW) => MISSING,
            (Event::Update, OLD) => OLD,
            _ => BARE,
        };
        // SAFETY: each column is read from the same relation as before, or is a NULL of its type.
        unsafe {
            self.derive(|tree| {
                rewrite(renumber(tree, number), |node, _| {
                    match cast::<sys::Var>(node, NodeTag::T_Var).filter(|it| it.varno == MISSING) {
                        Some(var) => {
                            sys::makeNullConst(var.vartype, var.vartypmod, var.varcollid).cast()
                        }
                        None => node,
                    }
                })
            })
        }
    }
}
