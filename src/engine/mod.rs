//! The one way from rows to an outcome. [`pipeline`] is the place to start.

mod across;
pub mod baselines;
mod blame;
mod changes;
pub mod commit;
pub mod conclusion;
mod evaluate;
pub mod existing;
mod loads;
mod locks;
mod lost_rows;
mod meter;
mod occupancy;
pub mod pending;
pub mod pipeline;
pub mod plan;
mod progress;
pub mod quarantine;
pub mod rehearsal;
pub mod replaying;
mod row_rules;
mod scan;
pub mod screen;
pub mod shortcut;
pub mod totals;
pub mod txn;
pub mod work;
