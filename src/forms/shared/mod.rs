//! What several forms have in common.

pub mod aggregate;
mod crowding;
pub mod duplicates;
pub mod row_rule;
