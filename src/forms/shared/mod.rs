//! What several forms have in common.

pub mod aggregate;
pub mod change_form;
mod crowding;
pub mod cycles;
pub mod duplicates;
pub mod locking;
mod repeats;
pub mod row_rule;
