//! Data-quality checks that PostgreSQL enforces inside the writing transaction.
//!
//! `docs/architecture.md` has the code map and the invariants.

mod affected;
mod api;
mod capture;
mod catalog;
mod check;
mod citus;
mod engine;
mod error;
mod failures;
mod forms;
mod inspect;
mod manage;
mod pg;
mod report;
mod rule;
mod settings;
mod spec;

#[cfg(test)]
mod layers;
