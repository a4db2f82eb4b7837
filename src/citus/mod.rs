//! All that knows of Citus. It uses only Citus's SQL interface, and does nothing where that is absent.
//!
//! A Citus table is an empty *shell* on each node, and its rows are in *shards*. The coordinator's
//! shell has the checks, as any table does, and only the coordinator keeps a catalog and follows DDL.
//! Citus copies the shell's triggers to every shard, now and whenever it makes one. A shard is then
//! an ordinary checked table, which reads its own neighbours wherever a rule names a table.
//!
//! A shard never opens its shell. One transaction can reach a node over several connections, and the
//! one that holds the shell's lock would keep the others waiting for ever.

mod backend;
mod distribution;
mod locality;
mod nodes;
mod rewrite;
mod shard;

pub use backend::{breaking_deadlocks, is_internal_backend, sparing_savepoints};
pub use distribution::{
    Distribution, Spread, becomes_shard, checked_among, distribution, has_shards,
    is_being_replaced, is_installed, written,
};
pub use locality::{Candidate, vet};
pub use nodes::{
    allow_triggers, allows_triggers, colocate, create_trigger, drop_index, drop_trigger, gather,
    holding_back, is_sending, refuse_row_security, repeats_ddl, resend_trigger, visit,
    workers_failures,
};
pub use shard::{Groups, Shard, forget_groups, home_of, is_copy, new_groups, remember_group};
