//! Data-quality checks that PostgreSQL enforces inside the writing transaction.
//!
//! `docs/architecture.md` has the code map and the invariants.

mod api;
mod capture;
mod catalog;
mod check;
mod engine;
mod error;
mod failures;
mod forms;
mod inspect;
mod manage;
mod pg;
mod report;
mod rule;
mod spec;

use capture::statement;
use engine::{commit, txn};

const TRANSACTION_HOOKS: pg::transaction::Hooks = pg::transaction::Hooks {
    before_commit: || {
        statement::refuse_unjudged();
        commit::before_commit();
    },
    before_set_constraints: commit::before_set_constraints,
    ended: || {
        statement::discard_from(0);
        txn::end();
        manage::ddl::clear();
    },
    released: txn::release,
    rolled_back: |own| {
        statement::discard_from(own);
        txn::roll_back(own);
    },
};
