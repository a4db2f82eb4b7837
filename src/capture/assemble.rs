//! Putting a finished statement's parts together, and handing them to the pipeline.

use std::rc::Rc;

use super::statement::{self, Part, Statement};
use crate::check::delta::Delta;
use crate::engine::conclusion::Conclusion;
use crate::engine::pipeline::Task;
use crate::engine::{pipeline, quarantine, rehearsal, replaying, totals};
use crate::pg::Oid;
use crate::pg::rival::Unsettled;
use crate::pg::store::Rows;
use crate::pg::trigger::Event;
use crate::report::Occasion;

pub fn finish(statement: Statement, unsettled: Unsettled) {
    if replaying::is_rehearsal(statement.id) {
        return statement.screens.iter().for_each(|screen| rehearsal::hear(screen));
    }
    let Statement { id, mut parts, screens, skipped_screening, .. } = statement;
    let replays = replaying::is_replay(id);
    let mut conclusion = Conclusion::new(Occasion::Write);
    conclusion.written.extend(
        parts
            .iter()
            .map(|part| &part.target)
            .filter(|target| target.id != target.plan.table.id)
            .map(|target| target.id),
    );
    let mut vouched = Vec::new();
    for screen in screens {
        let table = screen.table.id;
        vouched.extend((!skipped_screening).then(|| (table, screen.vouches_for())));
        for event in [Event::Insert, Event::Update] {
            let offers =
                |part: &&Part| part.event == event && !part.moved_rows && part.root() == table;
            if let Some((rows, part)) = screen.set_aside.as_ref().zip(parts.iter().find(offers))
                && !replays
            {
                quarantine::require_policies(part.target.id, rows, event);
            }
        }
        // A trigger of the quarantine table could write while these parts are yet to be counted.
        totals::judging(|| quarantine::keep_screened(*screen, replays, &mut conclusion));
    }
    if parts.len() > 1 {
        arrange(&mut parts);
    }
    let is_alone = unsettled == Unsettled::Command && statement::is_outermost();
    let task = |parts: &[Part]| {
        let (plan, mut delta) = (Rc::clone(&parts[0].target.plan), delta(parts));
        delta.summary.is_alone = is_alone;
        delta.summary.withdraws = delta.summary.removed_rows && withdraws(parts, &delta);
        // An upsert screens rows that it then does not insert, so the counts alone would not do.
        let screened =
            !delta.summary.updates && vouched.contains(&(plan.table.id, count(&delta.new)));
        Task::Write { plan, delta, screened, replays }
    };
    let tasks: Vec<Task> =
        parts.chunk_by(|one, other| one.root() == other.root()).map(task).collect();
    pipeline::run(&tasks, unsettled, &mut conclusion);
    conclusion.deliver();
}

fn count(rows: &Option<Rows>) -> u64 {
    rows.as_ref().map_or(0, Rows::len)
}

/// Whether the parts hold nothing but the rows that quarantine is taking out.
fn withdraws(parts: &[Part], delta: &Delta) -> bool {
    let deleted = count(&delta.old);
    let has_all = |part: &&Part| part.event == Event::Delete && count(&part.old) == deleted;
    let part = parts.iter().find(has_all).filter(|_| !delta.summary.has_new_rows);
    part.is_some_and(|part| quarantine::claim_withdrawal(part.target.id, deleted))
}

/// Brings each table's parts together, those whose old and new rows pair up first.
fn arrange(parts: &mut [Part]) {
    let roots: Vec<Oid> = parts.iter().map(Part::root).collect();
    let with_paired_moves: Vec<Oid> = parts
        .iter()
        .filter(|part| is_paired(part, parts) && part.moved_rows)
        .map(|part| part.target.id)
        .collect();
    parts.sort_by_key(|part| {
        let stage = match part.moved_rows {
            false if is_paired(part, &[]) => (0, 0),
            true if with_paired_moves.contains(&part.target.id) => (1, part.target.id.to_u32()),
            _ => (2, 0),
        };
        (roots.iter().position(|root| *root == part.root()), stage)
    });
}

/// Old and new versions come in step, unless a trigger has skipped the insert of a row that was
/// moving between partitions, or a cascade has added deletes. Either leaves more old than new. The
/// two halves of a MERGE's moves are separate parts, both among `all`.
fn is_paired(part: &Part, all: &[Part]) -> bool {
    if !part.moved_rows {
        return part.event == Event::Update && count(&part.old) == count(&part.new);
    }
    let halves = || all.iter().filter(|half| half.moved_rows && half.target.id == part.target.id);
    halves().map(|half| count(&half.old)).sum::<u64>()
        == halves().map(|half| count(&half.new)).sum::<u64>()
}

/// Whether `part` is an update of which some rows cannot be told from deleted and inserted ones.
fn has_stray_versions(part: &Part, all: &[Part]) -> bool {
    if part.event != Event::Update {
        return false;
    }
    let with_rows = |event| {
        all.iter().filter(move |it| {
            (it.target.id, it.event) == (part.target.id, event)
                && count(&it.old) + count(&it.new) > 0
        })
    };
    let may_hold_moves = part.target.partitioned
        && !part.stays_put
        && [Event::Insert, Event::Delete]
            .into_iter()
            .all(|event| with_rows(event).next().is_some());
    let mut halves = with_rows(Event::Insert).chain(with_rows(Event::Delete));
    (count(&part.new) > 0 && !is_paired(part, all))
        || (may_hold_moves && !halves.all(|half| is_paired(half, all)))
}

/// `parts` are those of one table, in the order of [`arrange`].
fn delta(parts: &[Part]) -> Delta {
    let mut delta = Delta::default();
    let (mut updated, mut deleted, mut truncated, mut through_partitioned) = (0, 0, false, false);
    // Rows that left a partition in an update and came into none.
    let mut strayed = 0_i64;
    for part in parts {
        let (old, new) = (count(&part.old), count(&part.new));
        match (part.event, part.moved_rows) {
            (Event::Insert | Event::Delete, true) => {
                updated += new;
                strayed += old as i64 - new as i64;
            }
            (Event::Insert, false) => delta.summary.inserts = true,
            (Event::Delete, false) => deleted += old,
            (Event::Update, _) => {
                delta.summary.updates = true;
                updated += new;
                strayed += old.saturating_sub(new) as i64;
            }
            (Event::Truncate, _) => {}
        }
        truncated |= part.old.is_none() && matches!(part.event, Event::Delete | Event::Truncate);
        through_partitioned |= part.target.partitioned;
        delta.pairs += if is_paired(part, parts) { new } else { 0 };
        delta.old = appended(delta.old, part, part.old.as_ref());
        delta.new = appended(delta.new, part, part.new.as_ref());
    }
    delta.has_stray_versions = parts.iter().any(|part| has_stray_versions(part, parts));
    let removed = deleted + strayed.max(0).unsigned_abs();
    let (old, summary) = (count(&delta.old), &mut delta.summary);
    summary.has_new_rows = count(&delta.new) > 0;
    summary.updated_rows = updated > 0;
    summary.may_have_updated = updated > 0 || (summary.updates && through_partitioned && old > 0);
    summary.removed_rows = truncated || removed > 0;
    summary.old_is_incomplete = truncated || old < updated + removed;
    delta
}

/// One transition table in the root's layout is used where it lies. Others are copied.
fn appended(earlier: Option<Rows>, part: &Part, rows: Option<&Rows>) -> Option<Rows> {
    let Some(rows) = rows else { return earlier };
    if earlier.is_some() && rows.is_empty() {
        return earlier;
    }
    let earlier = earlier.filter(|earlier| !earlier.is_empty());
    part.target.with_adapter(true, |mut adapter| {
        if earlier.is_none() && adapter.is_none() {
            return Some(rows.clone());
        }
        let all = Rows::new(&part.target.plan.table.layout);
        earlier.iter().for_each(|earlier| earlier.for_each(|row| all.push(row)));
        rows.for_each(|row| match &mut adapter {
            Some(adapter) => all.push(adapter.adapt(row, false)),
            None => all.push(row),
        });
        Some(all)
    })
}
