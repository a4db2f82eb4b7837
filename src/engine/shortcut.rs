//! Proving that a small insert passes, without setting the pipeline up.
//!
//! For one row, building the delta, the work and the conclusion costs a third as much as the checks.
//! Like every shortcut this can only prove a pass: the pipeline judges anything else from the start.

use super::conclusion::is_previewing;
use super::plan::{CheckSet, Target};
use super::replaying::is_rehearsal;
use crate::catalog::table::Table;
use crate::check::{Check, keys, reference};
use crate::failures::counters;
use crate::pg::probe::Probe;
use crate::pg::query::Snapshot;
use crate::pg::store::Rows;
use crate::pg::transaction;
use crate::pg::trigger::TriggerCall;
use crate::settings::TRACK_TIMING;

/// So that little is done twice for a batch that fails.
const MOST_ROWS: u64 = 16;

/// Whether a pass of each check can be proved here, and leaves nothing to do but count it.
pub(super) fn covers(table: &Table, checks: &CheckSet) -> bool {
    let is_plain = |check: &Check| {
        let options = check.options();
        let is_simple =
            !options.on_failure.quarantines() && !options.is_deferred() && !options.guard;
        let has_filter = check.definition.filter.is_some();
        is_simple && !has_filter && check.label.batch_options.is_none()
    };
    let has_index = |check: &Check| match check.ready().ok().zip(check.resources().ok()) {
        Some((compiled, resources)) if resources.indexes.len() == 1 => {
            !check.table.partitioned && compiled.keys().iter().all(|key| key.column.is_some())
        }
        Some((_, resources)) => resources.parent.is_some(),
        None => false,
    };
    // A transition table has NULL for a virtual column, until the delta is made.
    table.layout.columns().all(|column| !column.is_virtual)
        && checks.changes.all.is_empty()
        && checks.all.iter().all(|check| is_plain(check))
        && checks.row_rules.iter().all(|rules| rules.is_pure())
        && checks.others.iter().all(|check| has_index(check))
}

/// For a statement that has done nothing but insert `rows` into the table of `call`.
pub fn proves_insert(target: &Target, call: &TriggerCall, rows: &Rows) -> bool {
    let (plan, count) = (&target.plan, rows.len());
    let applies = (1..=MOST_ROWS).contains(&count)
        && target.id == plan.table.id
        && plan.has_shortcut()
        && !TRACK_TIMING.get()
        && !is_previewing()
        && !is_rehearsal(call.statement());
    let passes = applies
        && plan.checks.row_rules.iter().all(|rules| rules.all_pass(rows))
        && plan.checks.others.iter().all(|check| is_proved_by_index(check, call, rows));
    if passes {
        plan.checks.all.iter().for_each(|check| counters::call(&check.label, count));
        counters::note_busy();
    }
    passes
}

fn is_proved_by_index(check: &Check, call: &TriggerCall, rows: &Rows) -> bool {
    let (Ok(compiled), Ok(resources)) = (check.compiled(), check.resources()) else { return false };
    let [index] = &resources.indexes[..] else {
        // A serializable transaction must find the parents on its own snapshot too.
        return !transaction::is_serializable()
            && reference::all_have_parents(check, compiled, rows, Snapshot::Latest);
    };
    keys::with(check, compiled, |keys| {
        let Some(mut probe) = Probe::after_insert(index, call) else { return false };
        let mut cursor = rows.cursor();
        while let Some(row) = cursor.next() {
            if probe.entries(keys.program.run(row), 2) > 1 {
                return false;
            }
        }
        true
    })
}
