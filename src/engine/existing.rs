//! The occasions on which rows are judged that no statement has just written: those already in a
//! table, and those that DDL brings, changes or takes away. Each chooses its checks for the pipeline.

use std::rc::Rc;

use super::conclusion::Conclusion;
use super::pipeline::Task;
use super::plan::{CheckSet, Screening};
use super::quarantine::Removal;
use super::screen::Screen;
use super::{changes, locks, pipeline, plan, quarantine, scan};
use crate::catalog::table::Table;
use crate::check::delta::Delta;
use crate::check::queries::Purpose;
use crate::check::{Check, sql};
use crate::error::Error;
use crate::pg::Oid;
use crate::pg::binder::ROW;
use crate::pg::layout::Adapter;
use crate::pg::query::Snapshot;
use crate::pg::relation::Relation;
use crate::pg::rival::Unsettled;
use crate::report::{Occasion, Scope, Verdict};
use crate::rule::{OnFailure, Subject};
use crate::settings;

fn deliver(task: Task, mut conclusion: Conclusion) {
    pipeline::run(&[task], Unsettled::Unknown, &mut conclusion);
    conclusion.deliver();
}

fn scan_with(checks: &[Rc<Check>], is_wanted: impl Fn(&Check) -> bool) -> Task {
    Task::Scan(CheckSet::new(checks.iter().filter(|check| is_wanted(check)).cloned().collect()))
}

/// A batch form has nothing to look at, and a table form excuses an empty table.
fn has_rows_to_judge(check: &Check) -> bool {
    !check.definition.disabled
        && match check.properties().subject {
            Subject::Row | Subject::Group | Subject::Database => true,
            Subject::Batch | Subject::Change => false,
            Subject::Table => !check.table_is_empty(),
        }
}

/// For checks that are being added, edited, enabled or validated.
pub fn validate(checks: &[Rc<Check>]) {
    deliver(scan_with(checks, has_rows_to_judge), Conclusion::new(Occasion::Validation));
}

/// DDL has given a column new values.
pub fn after_rewrite(checks: &[Rc<Check>]) {
    deliver(scan_with(checks, has_rows_to_judge), Conclusion::new(Occasion::Rewrite));
}

/// Judges what `begin_load` has had skipped.
pub fn end_load(table: Oid) {
    let task =
        scan_with(&plan::target(table).plan.checks.all, |check| check.properties().is_table_form());
    deliver(task, Conclusion::new(Occasion::EndOfLoad));
}

/// A verdict on the transaction's snapshot for each check. No rule's error is raised.
pub fn audit(checks: &[Rc<Check>]) -> Vec<Verdict> {
    let mut conclusion = Conclusion::new(Occasion::Audit);
    pipeline::run(&[scan_with(checks, |_| true)], Unsettled::Unknown, &mut conclusion);
    conclusion.into_verdicts()
}

/// Moves failing rows out of a new partition. It must not have the tree's triggers yet: to the
/// other checks, those rows never arrive and so are never deleted.
pub fn screen_partition(root: Oid, partition: &Relation) -> Conclusion {
    let (plan, mut conclusion) =
        (Rc::clone(&plan::target(root).plan), Conclusion::new(Occasion::Write));
    // Rules run as the root's owner, who has no say over another role's table.
    if settings::QUARANTINE.get() && plan.table.owner == Some(partition.owner()) {
        screen_table(&plan.checks.all, Some(&Table::plain(partition.id())), &mut conclusion);
    }
    conclusion
}

/// What [`screen_partition`] has left is a batch, unless it is nothing.
pub fn after_attach(root: Oid, partition: &Relation, screened: Conclusion) {
    if screened.rejects() {
        return screened.deliver();
    }
    let rows = scan::copy_of(&plan::target(root).plan.table, &Table::plain(partition.id()));
    let mut delta = Delta::arrival(rows);
    delta.summary.attaches = Some(partition.id());
    delta.summary.inserts |= !screened.set_aside.is_empty();
    deliver(Task::without_statement(root, delta), screened);
}

/// For the rules on changes: every row of `member`, which is or was in the tree of `root`, is deleted.
pub fn judge_departure(root: Oid, member: Oid) {
    let plan = Rc::clone(&plan::target(root).plan);
    if plan.checks.changes.judging_deletes().next().is_none() {
        return;
    }
    if plan.table.distribution.is_some() {
        return refuse_departure(
            root,
            "the rows of a partition cannot be judged in their shards",
            "Disable the check meanwhile.",
        );
    }
    let delta = Delta::departure(scan::copy_of(&plan.table, &Table::plain(member)));
    let mut conclusion = Conclusion::new(Occasion::Write);
    conclusion.written.extend((member != root).then_some(member));
    locks::settle(|locker| changes::lock(&plan, &delta, locker));
    plan.checks.changes.evaluate(&delta, &mut conclusion);
    conclusion.deliver();
}

/// A partition has been dropped without [`judge_departure`].
pub fn refuse_unseen_departure(root: Oid) {
    refuse_departure(
        root,
        "a partition was dropped before its rows could be judged",
        "Have the partition's owner drop it with DROP TABLE first.",
    );
}

fn refuse_departure(root: Oid, why: &str, hint: &str) {
    let mut conclusion = Conclusion::new(Occasion::Write);
    for check in plan::target(root).plan.checks.changes.judging_deletes() {
        let error = Error::unsupported(why).hint(hint);
        conclusion.add(check, Verdict::could_not_run(&check.label, Scope::Batch, error));
    }
    conclusion.deliver();
}

/// A partition has been detached or dropped.
pub fn after_detach(root: Oid) {
    deliver(
        Task::without_statement(root, Delta::unknown_removal()),
        Conclusion::new(Occasion::Write),
    );
}

/// Judges the table's rows as one batch that has just been inserted.
pub fn as_load(checks: &[Rc<Check>]) {
    let mut conclusion = Conclusion::new(Occasion::Load);
    if settings::QUARANTINE.get() {
        screen_table(checks, None, &mut conclusion);
    }
    // Rows that could not be set aside have been reported once already.
    let is_reported = |check: &Check| {
        conclusion.rejects()
            && check.options().on_failure == OnFailure::Quarantine
            && !check.properties().is_batch_form()
    };
    deliver(scan_with(checks, |check| !is_reported(check)), conclusion);
}

/// Moves out the rows that fail a quarantining check.
fn screen_table(checks: &[Rc<Check>], partition: Option<&Table>, conclusion: &mut Conclusion) {
    let Some(check) =
        checks.iter().find(|check| check.options().on_failure == OnFailure::Quarantine)
    else {
        return;
    };
    let table = &check.table;
    let source = partition.unwrap_or(table);
    let (mut screen, mut own_columns) =
        (Screen::new(table, &Screening::new(checks)), Adapter::leading(&table.layout));
    let query = || {
        let address = quarantine::address(ROW);
        format!(
            "{}, {address} FROM {} {ROW} ORDER BY {ROW}.tableoid, {ROW}.ctid",
            sql::select_rows(check),
            source.sql
        )
    };
    check.query(Purpose::Once, query, &[], Snapshot::Latest, &mut |row| {
        screen.examine(own_columns.adapt(row, false), || {
            row.text(row.width() - 1).unwrap_or_default()
        });
        true
    });
    if let Some(rows) = quarantine::keep_screened(screen, false, conclusion)
        && let Err(error) = quarantine::remove(check, checks, source, Removal::Addressed(&rows))
    {
        let causes = conclusion.set_aside.pop().into_iter().flat_map(|each| each.causes);
        conclusion.reject_unmoved(causes.collect(), &error.message);
    }
}
