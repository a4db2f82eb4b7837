//! What several forms have in common.

pub mod aggregate;
pub mod duplicates;
pub mod row_rule;
