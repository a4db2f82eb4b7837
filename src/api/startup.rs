//! What happens when a backend loads the library.

use crate::capture::statement;
use crate::engine::{commit, totals, txn};
use crate::failures::counters;
use crate::manage::{ddl, shards};
use crate::pg::export;
use crate::pg::require_room;
use crate::pg::transaction::{self, Hooks};
use crate::{rule, settings};

export!(on_load => install);

fn install() {
    rule::scan_within(require_room);
    totals::ALL_ARE_DELIVERED.replace(statement::all_are_delivered);
    settings::install();
    transaction::install(TRANSACTION_HOOKS);
}

const TRANSACTION_HOOKS: Hooks = Hooks {
    before_commit: || {
        statement::refuse_unjudged();
        shards::before_commit();
        commit::before_commit();
    },
    before_set_constraints: commit::before_set_constraints,
    before_truncate: totals::before_truncate,
    before_drop: commit::withdraw_trigger,
    after_drop: commit::queue_if_pending,
    after_explain: ddl::after_explain,
    ended: || {
        statement::discard_from(0);
        txn::end();
        ddl::clear();
        shards::clear();
        counters::transaction_ended();
    },
    released: txn::release,
    rolled_back: |own| {
        statement::discard_from(own);
        txn::roll_back(own);
    },
};
