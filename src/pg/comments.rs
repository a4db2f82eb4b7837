//! Comments on triggers.

use pgrx::pg_sys::{self as sys, Oid};

use super::text::{allocated, optional};

pub fn of_trigger(trigger: Oid) -> Option<String> {
    // SAFETY: a catalog lookup, which gives null or a C string.
    unsafe { optional(sys::GetComment(trigger, sys::TriggerRelationId, 0)) }
}

pub fn set_on_trigger(trigger: Oid, comment: &str) {
    // SAFETY: the server copies the C string into pg_description.
    unsafe {
        sys::CreateComments(trigger, sys::TriggerRelationId, 0, allocated(comment));
        sys::CommandCounterIncrement();
    }
}
