//! Telling the INSERT of a running `croft.replay` from other statements, and which row it is on.

use super::txn;
use crate::pg::trigger::StatementId;

#[derive(Clone, Copy)]
pub struct Replaying {
    /// Its INSERT, which is the first statement to pass a row. Any other is some trigger's.
    statement: Option<StatementId>,
    /// It will be rolled back, and only looks for rows that native constraints refuse.
    rehearsal: bool,
    /// The `croft_id` of the row on its way in.
    row: Option<i64>,
}

pub fn during<T>(rehearsal: bool, insert: impl FnOnce() -> T) -> T {
    txn::scoped(|txn| &mut txn.replay, Replaying { statement: None, rehearsal, row: None }, insert)
        .0
}

fn running() -> Option<Replaying> {
    txn::peek(|txn| txn.replay)
}

pub fn is_replay(statement: StatementId) -> bool {
    running().is_some_and(|running| running.statement == Some(statement))
}

/// A rehearsal of no rows never learns which statement is its own.
pub fn is_rehearsal(statement: StatementId) -> bool {
    let is_own = |running: Replaying| running.statement.is_none_or(|own| own == statement);
    running().is_some_and(|running| running.rehearsal && is_own(running))
}

/// Notes the row on its way in, or with `None`, tells it. An INSERT handles one row at a time.
pub fn passing(statement: StatementId, id: Option<i64>) -> Option<i64> {
    txn::with(|txn| {
        let running = txn.replay.as_mut()?;
        if *running.statement.get_or_insert(statement) == statement {
            running.row = id.or(running.row);
        }
        running.row
    })
}

pub fn current_row() -> String {
    let id = running().and_then(|running| running.row);
    id.map(|id| id.to_string()).unwrap_or_default()
}
