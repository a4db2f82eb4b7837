//! Which rows a write can affect: a pure function from a query for violations to a [`Plan`].
//!
//! The plan is a tree. Each node is one mention of a table, or the keys of some groups. Each edge
//! holds conditions that a row must meet, with some row of its parent, to have any say in the
//! result. So a violation depends only on the rows that it reaches down the tree, and a changed row
//! can only cause those that it reaches on the way up. Leaving a condition out widens both sets,
//! which is always safe.
//!
//! The plan depends on the rule and its types alone, and on no index, key or statistics: writers
//! lock its edges by number, and so must all have the same one.

mod edge;
mod groups;
mod harm;
mod lookups;
mod plan;
pub mod query;
mod resolve;
mod sql;
mod survey;
mod term;
#[cfg(test)]
pub mod tests;
mod totals;

pub use edge::{Edge, End, Key, MOST_NULL_PATTERNS};
pub use harm::Harm;
pub use plan::{Node, Plan, Reference, Source};
pub use sql::{ALIAS, Input, all};
pub use term::{Column, Term};
pub use totals::Totals;
