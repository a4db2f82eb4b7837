//! Taking the deferred trigger off the server's queue, where it would keep its table from being dropped.

use pgrx::pg_sys::{self as sys, Node, NodeTag, ObjectType, Oid};

use super::nodes::{cast, list_of};
use super::session::as_superuser;
use super::text::allocated;

/// Whether a utility statement is of a kind that can take an extension with it. It cannot raise.
pub(super) unsafe fn could_be_dropped_by(statement: *mut Node) -> bool {
    let holders = [ObjectType::OBJECT_EXTENSION, ObjectType::OBJECT_SCHEMA];
    // SAFETY: the caller passes a live node, and the cast follows its tag.
    unsafe {
        (*statement).type_ == NodeTag::T_DropOwnedStmt
            || cast::<sys::DropStmt>(statement, NodeTag::T_DropStmt)
                .is_some_and(|drop| holders.contains(&drop.removeType))
    }
}

pub fn has_queued_trigger(table: Oid) -> bool {
    // SAFETY: reads the transaction's lists of events, and accepts any OID.
    unsafe { sys::AfterTriggerPendingOnRel(table) }
}

/// Fires a deferred constraint trigger now. From then on it is deferred again.
pub fn flush(schema: &str, constraint: &str) {
    for deferred in [false, true] {
        // SAFETY: a statement such as the parser makes of SET CONSTRAINTS, which is not kept.
        as_superuser(|| unsafe {
            let name = sys::makeRangeVar(allocated(schema), allocated(constraint), -1);
            sys::AfterTriggerSetState(&mut sys::ConstraintsSetStmt {
                type_: NodeTag::T_ConstraintsSetStmt,
                constraints: list_of([name]),
                deferred,
            });
        });
    }
}
