//! The trigger and event trigger functions.

use crate::capture::statement;
use crate::engine::{commit, totals};
use crate::manage::ddl;
use crate::pg::trigger::TriggerCall;
use crate::pg::{export, session};

export!(trigger croft_check_definition => check_definition);
export!(trigger croft_enforce_checks => statement::on_statement);
export!(trigger croft_screen_row => statement::on_row);
export!(trigger croft_void_totals => void_totals);
export!(trigger croft_judge_pending => on_commit_queue);
export!(trigger croft_keep_local => keep_local);

export!(event_trigger croft_before_ddl => ddl::before);
export!(event_trigger croft_after_ddl => ddl::after);
export!(event_trigger croft_after_drop => ddl::after_drop);

/// Its trigger exists only to carry a check's definition.
fn check_definition(_: &TriggerCall) -> bool {
    true
}

/// In any other session, the statement triggers see the write.
fn void_totals(call: &TriggerCall) -> bool {
    if session::is_replica_session() {
        totals::unseen_write(call.relation());
    }
    true
}

fn on_commit_queue(_: &TriggerCall) -> bool {
    commit::on_trigger();
    true
}

/// Our tables hold OIDs, which mean nothing on a subscriber of a `FOR ALL TABLES` publication.
fn keep_local(_: &TriggerCall) -> bool {
    !session::is_replication_worker()
}
