//! The stages that every judgement goes through, whether of a write or of rows already there.
//!
//! 1. Rules on changes, and row rules without a subquery, each fused into one pass.
//! 2. Batch forms.
//! 3. Checks across rows: locks first, then the latest snapshot.
//! 4. Batches that must be quarantined.
//! 5. Checks that wait for commit are put off.

use std::rc::Rc;

use super::conclusion::Conclusion;
use super::plan::{CheckSet, Plan};
use super::quarantine::Removal;
use super::work::Work;
use super::{
    across, changes, commit, evaluate, loads, locks, meter, moves, plan, quarantine, scan, totals,
    work,
};
use crate::check::Check;
use crate::check::delta::Delta;
use crate::check::form::{Concern, Input};
use crate::pg::Oid;
use crate::pg::rival::Unsettled;
use crate::pg::store::Rows;
use crate::report::{Occasion, Scope, Verdict};
use crate::rule::{OnFailure, Quarantine};
use crate::settings;

pub enum Task {
    /// What a statement did to a table.
    Write {
        plan: Rc<Plan>,
        delta: Delta,
        /// The new rows are known to pass every quarantining row rule.
        screened: bool,
        /// A replay is no batch, but its rows must still differ from one another.
        replays: bool,
    },
    /// Every row of the table that these checks are on.
    Scan(CheckSet),
}

impl Task {
    /// For rows that DDL has brought or taken away.
    pub fn without_statement(table: Oid, delta: Delta) -> Self {
        Self::Write {
            plan: Rc::clone(&plan::target(table).plan),
            delta,
            screened: false,
            replays: false,
        }
    }

    fn checks(&self) -> &CheckSet {
        match self {
            Self::Write { plan, .. } => &plan.checks,
            Self::Scan(checks) => checks,
        }
    }

    /// Rows already there have not changed, unless they are judged as a load.
    fn change_rules(&self, conclusion: &mut Conclusion) {
        let rules = &self.checks().changes;
        match (self, rules.all.first()) {
            (Self::Write { delta, .. }, Some(_)) if !delta.summary.withdraws => {
                rules.evaluate(delta, conclusion)
            }
            (Self::Scan(_), Some(check)) if conclusion.occasion == Occasion::Load => {
                let rows = scan::copy_of(&check.table, &check.table);
                rules.evaluate(&Delta::arrival(rows), conclusion)
            }
            _ => {}
        }
    }

    fn row_rules(&self, conclusion: &mut Conclusion) {
        for rules in &self.checks().row_rules {
            match self {
                Self::Write { delta, screened, .. } => {
                    rules.evaluate_write(delta, *screened, conclusion)
                }
                Self::Scan(_) => scan::evaluate(rules, conclusion),
            }
        }
    }

    /// Gives the verdicts of the checks that would have the whole batch quarantined.
    fn batch_forms(&self, conclusion: &mut Conclusion) -> Vec<Verdict> {
        let mut causes = Vec::new();
        for check in self.checks().others.iter().filter(|check| check.properties().is_batch_form())
        {
            let Some(verdict) = self.batch_verdict(check, conclusion.occasion) else {
                if !check.judges_loads() {
                    meter::skipped([&check.label]);
                }
                continue;
            };
            let moves = check.options().on_failure == OnFailure::QuarantineBatch
                && settings::QUARANTINE.get();
            if moves && verdict.failing > 0 {
                causes.push(verdict)
            } else {
                conclusion.add(check, verdict)
            }
        }
        causes
    }

    fn batch_verdict(&self, check: &Check, occasion: Occasion) -> Option<Verdict> {
        if matches!(self, Self::Scan(_)) {
            let input = Input::Table(scan::snapshot(occasion));
            return match occasion {
                Occasion::Audit => Some(evaluate::verdict(check, input, true)),
                _ => evaluate::batch_verdict(check, input),
            };
        }
        let rows = self.batch_for(check).filter(|_| !check.judges_loads())?;
        match check.ready() {
            Ok(_) => evaluate::batch_verdict(check, Input::Batch(rows)),
            Err(error) => Some(Verdict::could_not_run(&check.label, Scope::Batch, error)),
        }
    }

    /// The rows that a write gives to a batch form, or to a rule with a tolerance.
    fn batch_for(&self, check: &Check) -> Option<&Rows> {
        let Self::Write { delta, replays, .. } = self else { return None };
        let applies = match work::concern(check, &delta.summary) {
            Concern::Batch => !replays || check.properties().quarantine == Quarantine::RepeatedKeys,
            concern => concern == Concern::NewRows,
        };
        delta.new.as_ref().filter(|_| applies)
    }

    /// Answers whether any check now has more to judge at commit.
    fn add_to_loads(&self, conclusion: &mut Conclusion) -> bool {
        let mut any = false;
        for check in self.checks().others.iter().filter(|check| check.judges_loads()) {
            any |= self.batch_for(check).is_some_and(|rows| loads::add(check, rows, conclusion));
        }
        any
    }

    /// Adds the work that must mind other writers. A scan mostly runs while they are locked out, or
    /// only looks, and is then evaluated here.
    fn across_rows(&self, works: &mut Vec<Work>, conclusion: &mut Conclusion) {
        let checks = match self {
            Self::Write { plan, delta, .. } => return work::add(plan, delta, works),
            Self::Scan(checks) => checks,
        };
        for check in checks.others.iter().filter(|check| !check.properties().is_batch_form()) {
            let has_rivals = match conclusion.occasion {
                _ if check.judges_loads() => false,
                Occasion::Write | Occasion::EndOfLoad => true,
                Occasion::Rewrite => check.options().guard || check.options().is_deferred(),
                Occasion::Validation | Occasion::Load | Occasion::Audit => false,
            };
            if has_rivals {
                works.push(Work::whole(check));
            } else {
                let input = Input::Table(scan::snapshot(conclusion.occasion));
                conclusion.add(check, evaluate::verdict(check, input, true));
            }
        }
    }

    fn quarantine_batch(&self, causes: Vec<Verdict>, conclusion: &mut Conclusion) {
        let checks = &self.checks().all;
        match self {
            Self::Write { delta, .. } if delta.summary.may_have_updated => {
                conclusion.reject_unmoved(causes, "the statement also updated rows");
            }
            Self::Write { delta, .. } => {
                let batch = delta.new.as_ref().expect("a batch has rows");
                let removal = match delta.summary.attaches {
                    Some(partition) => Removal::Attached(batch, partition),
                    None => Removal::Inserted(batch),
                };
                quarantine::keep_batch(checks, removal, causes, conclusion);
            }
            Self::Scan(_) => {
                let rows = scan::copy_of(&checks[0].table, &checks[0].table);
                quarantine::keep_batch(checks, Removal::All(&rows), causes, conclusion);
            }
        }
    }
}

/// The caller delivers the conclusion, or reads its verdicts.
pub fn run(tasks: &[Task], unsettled: Unsettled, conclusion: &mut Conclusion) {
    totals::judging(|| run_stages(tasks, unsettled, conclusion));
}

fn lock_for_change_rules(tasks: &[Task]) {
    let writes = tasks.iter().filter_map(|task| match task {
        Task::Write { plan, delta, .. } if changes::may_lock(plan) => Some((plan, delta)),
        _ => None,
    });
    if writes.clone().next().is_some() {
        locks::settle(|locker| {
            writes.clone().for_each(|(plan, delta)| changes::lock(plan, delta, locker))
        });
    }
}

fn run_stages(tasks: &[Task], unsettled: Unsettled, conclusion: &mut Conclusion) {
    let (mut works, mut failed_batches) = (Vec::new(), Vec::new());
    let mut adds_to_loads = false;
    lock_for_change_rules(tasks);
    for task in tasks {
        task.change_rules(conclusion);
        task.row_rules(conclusion);
        let causes = task.batch_forms(conclusion);
        // A batch that is set aside is no part of the transaction's.
        adds_to_loads |= causes.is_empty() && task.add_to_loads(conclusion);
        failed_batches.extend((!causes.is_empty()).then_some((task, causes)));
        task.across_rows(&mut works, conclusion);
    }
    let may_wait = conclusion.occasion != Occasion::EndOfLoad;
    let waits = |work: &mut Work| {
        may_wait && work.check.options().is_deferred() && work.check.ready().is_ok()
    };
    let later: Vec<Work> = works.extract_if(.., waits).collect();
    if !works.is_empty() {
        moves::note_judged(works.iter().map(|work| work.check.id), 1);
        across::evaluate(works, unsettled, conclusion);
    }
    for (task, causes) in failed_batches {
        task.quarantine_batch(causes, conclusion);
    }
    if adds_to_loads || !later.is_empty() {
        commit::defer(later, conclusion);
    }
}
