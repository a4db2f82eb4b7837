//! Safe wrappers over the server: the only `unsafe` code, and the only code that knows which
//! major version it is built for.
//!
//! A server error arrives as a Rust panic and is thrown again where control returns to C. So
//! `Drop` here frees memory and restores variables, and leaves everything else to the abort.
//!
//! What Rust's types cannot express is checked as it runs, and a misuse panics: `scope` checks that
//! what the server lent is still there, and `row_type` that a row has the types that its reader
//! expects.
#![allow(unsafe_code)]

pub mod arguments;
pub mod baselines;
pub mod binder;
pub mod call;
mod cheaper;
pub mod commit_queue;
pub mod conjuncts;
pub mod error;
pub mod event;
mod explained;
pub mod export;
pub mod expr;
pub mod index;
pub mod invalidation;
pub mod key_set;
pub mod keys;
pub mod layout;
pub mod lock;
mod measures;
mod memory;
mod merge;
pub mod moment;
pub mod names;
mod nodes;
mod null_safe;
pub mod number;
mod own_table;
mod print;
pub mod probe;
pub mod program;
pub mod query;
pub mod reads;
pub mod relation;
mod reserve;
pub mod retype;
pub mod rival;
pub mod row;
mod row_type;
mod scope;
pub mod search;
pub mod session;
pub mod settings;
pub mod spi;
pub mod store;
mod support;
mod sys;
mod text;
pub mod totals;
pub mod transaction;
pub mod trigger;
mod upsert;
pub mod versions;
pub mod worker;
mod writing;

pub(crate) use export::export;
pub use memory::Backend;
pub use pgrx::pg_sys::{INT8OID as BIGINT, NUMERICOID as NUMERIC, Oid};
pub use reserve::require_room;
pub use text::ellipsis;

/// Objects below this OID come with the server.
pub fn is_built_in(object: Oid) -> bool {
    object.to_u32() < pgrx::pg_sys::FirstNormalObjectId
}

/// Answers a pending cancel or termination.
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}
