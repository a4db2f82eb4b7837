//! The trigger functions that have little to do. The enforcing ones are in `capture::statement`.

use crate::engine::commit;
use crate::pg::session;
use crate::pg::trigger::TriggerCall;

/// Its trigger exists only to carry a check's definition.
pub fn check_definition(_: &TriggerCall) -> bool {
    true
}

pub fn judge_pending(_: &TriggerCall) -> bool {
    commit::on_trigger();
    true
}

/// Our tables hold OIDs, which mean nothing on a subscriber of a `FOR ALL TABLES` publication.
pub fn keep_local(_: &TriggerCall) -> bool {
    !session::is_replication_worker()
}
