//! What a backend must do differently while it works on shards.

use std::sync::OnceLock;

use crate::error::{Error, SqlState};
use crate::pg::error::{attempt_only, without_subtransactions};
use crate::pg::{session, spi};

/// Whether another node's backend is its client.
pub fn is_internal_backend() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| session::application_name().starts_with("citus_internal"))
}

/// A client's own backend writes the shards on its node, while its connections to the others may be
/// in the middle of a COPY. Citus would send a SAVEPOINT down each for any subtransaction.
#[inline]
pub fn sparing_savepoints<T>(is_on_shard: bool, work: impl FnOnce() -> T) -> T {
    if is_on_shard && !is_internal_backend() { without_subtransactions(work) } else { work() }
}

/// For the judgement at commit. A transaction that is prepared on one node holds its locks there with
/// no backend, so Citus cannot see a deadlock that goes through it. Its wait here is bounded instead.
pub fn breaking_deadlocks(work: impl FnOnce()) {
    let bound = "SELECT 5 * setting::int8 FROM pg_settings
                 WHERE name = 'deadlock_timeout' AND current_query() LIKE 'PREPARE TRANSACTION%'";
    let Some(bound) = is_internal_backend().then(|| spi::catalog(bound, &[]).pop()).flatten()
    else {
        return work();
    };
    let bounded = || session::with_settings(&[(c"lock_timeout", bound.text(0))], work);
    if attempt_only(|code| code == SqlState::LOCK_TIMEOUT, bounded).is_err() {
        Error::new(SqlState::DEADLOCK, "a check has waited too long for another writer at commit")
            .detail("The two may be waiting for each other on different nodes.")
            .hint("Run the transaction again.")
            .raise();
    }
}
