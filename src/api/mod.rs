//! What the server calls: each entry point takes its arguments to the module that does the work.

mod baselines;
mod inspect;
mod loads;
mod manage;
mod pins;
mod shards;
mod specs;
mod startup;
mod triggers;
