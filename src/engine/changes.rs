//! Judging rules on changes. Those without a subquery share one pass over the delta, with no query.

use std::cell::Cell;
use std::rc::Rc;

use super::conclusion::{self, Conclusion};
use super::meter;
use super::plan::{self, Plan};
use crate::check::Check;
use crate::check::change::{ChangeRule, Tester};
use crate::check::compiled::Compiled;
use crate::check::delta::Delta;
use crate::check::locker::Locker;
use crate::check::sample::Sampler;
use crate::error::{Error, Result};
use crate::pg::error::{attempt, catch};
use crate::pg::relation::{Lock, Relation};
use crate::pg::trigger::Event;
use crate::report::{Finding, Label, Scope, Verdict};

/// The rules on changes of one table.
pub struct ChangeRules {
    pub all: Vec<Rc<Check>>,
    /// Those that only compute, and so need no settings of their own and no subtransaction.
    pure: Vec<Rc<Check>>,
    pure_labels: Rc<[Rc<Label>]>,
    others: Vec<Rc<Check>>,
}

fn rule_of(check: &Check) -> Result<(&Compiled, &ChangeRule)> {
    check.ready().map(|compiled| (compiled, compiled.change.as_ref().expect("it has events")))
}

/// It does not need the rule to be bound.
fn concerns(check: &Check, delta: &Delta) -> bool {
    let events = check.definition.bound.events.as_ref().expect("it has events");
    (events.update && delta.count(Event::Update) > 0)
        || (events.insert && delta.count(Event::Insert) > 0)
        || (events.delete && delta.count(Event::Delete) > 0)
}

fn could_not_run(check: &Check, error: Error) -> Verdict {
    Verdict::could_not_run(&check.label, Scope::Batch, error)
}

impl ChangeRules {
    pub fn new(checks: &[Rc<Check>]) -> Self {
        let all: Vec<_> =
            checks.iter().filter(|it| it.definition.is_on_changes()).cloned().collect();
        let (pure, others): (Vec<_>, _) = all.iter().cloned().partition(|check| {
            check.compiled().is_ok_and(|compiled| compiled.is_pure && !compiled.runs_user_code)
        });
        let pure_labels = pure.iter().map(|check| Rc::clone(&check.label)).collect();
        Self { all, pure, pure_labels, others }
    }

    pub fn judging_deletes(&self) -> impl Iterator<Item = &Rc<Check>> {
        self.all.iter().filter(|it| it.definition.bound.events.as_ref().is_some_and(|on| on.delete))
    }

    /// The locks of [`lock`] are held by now.
    pub fn evaluate(&self, delta: &Delta, conclusion: &mut Conclusion) {
        if delta.has_stray_versions {
            let error = Error::unsupported(
                "the statement may have moved rows between partitions, and their old and new versions cannot be paired",
            )
            .hint("Write the updates in an UPDATE of their own, of which no trigger skips an insert.");
            return self
                .all
                .iter()
                .for_each(|it| conclusion.add(it, could_not_run(it, error.clone())));
        }
        meter::skipped(self.all.iter().filter(|it| !concerns(it, delta)).map(|it| &it.label));
        if self.pure.iter().any(|check| concerns(check, delta)) {
            let _timer =
                meter::timer(self.pure.iter().filter(|it| concerns(it, delta)).map(|it| &it.label));
            self.evaluate_pure(delta, conclusion);
        }
        for check in self.others.iter().filter(|check| concerns(check, delta)) {
            let _timer = meter::timer([&check.label]);
            conclusion.add(check, alone(check, delta));
        }
    }

    fn evaluate_pure(&self, delta: &Delta, conclusion: &mut Conclusion) {
        let is_testing = Cell::new(false);
        let kept = testers(&self.pure, false);
        let tallies = kept.or_else(|| attempt(|| testers(&self.pure, true)).ok()?).and_then(
            |all| match catch(|| in_one_pass(&self.pure, all, delta, &is_testing)) {
                Err(error) if !is_testing.get() => error.raise(),
                outcome => outcome.ok(),
            },
        );
        let due = |check: &Check| concerns(check, delta);
        match tallies {
            // Only a preview shows the counts of a check that passes.
            Some(all) if all.iter().all(|it| it.failing == 0) && !conclusion::is_previewing() => {
                let passes = self.pure.iter().zip(&all).filter(|(check, _)| due(check));
                conclusion.count_passed(passes.map(|(check, it)| (&check.label, it.checked)));
                conclusion.add_passed(&self.pure_labels)
            }
            Some(all) => {
                for (check, tally) in self.pure.iter().zip(all).filter(|(check, _)| due(check)) {
                    conclusion.add(check, tally.verdict(check));
                }
            }
            None => {
                for check in self.pure.iter().filter(|check| due(check)) {
                    conclusion.add(check, alone(check, delta));
                }
            }
        }
    }
}

#[derive(Default)]
struct Tally {
    failing: u64,
    checked: u64,
    sampler: Option<Sampler>,
}

impl Tally {
    fn verdict(self, check: &Check) -> Verdict {
        Verdict::new(&check.label, Scope::Batch, Finding::Rows, self.failing, self.checked)
            .with_sample(self.sampler.map(Sampler::finish).unwrap_or_default())
    }
}

fn testers(checks: &[Rc<Check>], may_compile: bool) -> Option<Vec<Tester<'_>>> {
    let all = checks.iter().map(|check| {
        let (compiled, rule) = rule_of(check).ok()?;
        rule.tester(check, compiled, may_compile)
    });
    all.collect()
}

/// The checks must be able to run under the settings of the first.
fn in_one_pass(
    checks: &[Rc<Check>],
    mut testers: Vec<Tester>,
    delta: &Delta,
    is_testing: &Cell<bool>,
) -> Vec<Tally> {
    let mut tallies: Vec<Tally> = checks.iter().map(|_| Tally::default()).collect();
    checks[0].as_owner(|| {
        delta.for_each(|change| {
            for ((check, tester), tally) in checks.iter().zip(&mut testers).zip(&mut tallies) {
                is_testing.set(true);
                let passes = tester.test(change);
                is_testing.set(false);
                tally.checked += u64::from(passes.is_some());
                if passes == Some(false) {
                    tally.failing += 1;
                    tally.sampler.get_or_insert_with(Sampler::of_rows).add_change(check, change);
                }
            }
        });
    });
    testers.into_iter().for_each(Tester::finish);
    tallies
}

/// For a blocking check an error is the end of the statement, so no subtransaction is spent on it.
fn alone(check: &Rc<Check>, delta: &Delta) -> Verdict {
    let (compiled, rule) = match rule_of(check) {
        Ok(both) => both,
        Err(error) => return could_not_run(check, error),
    };
    let evaluate = || {
        if compiled.contents.has_subquery {
            return rule.evaluate_by_query(check, compiled, delta);
        }
        let only = std::slice::from_ref(check);
        let testers = testers(only, true).expect("the rule is ready");
        in_one_pass(only, testers, delta, &Cell::new(false)).remove(0).verdict(check)
    };
    match !check.blocks() || conclusion::is_previewing() {
        true => attempt(evaluate).unwrap_or_else(|error| could_not_run(check, error)),
        false => catch(evaluate)
            .unwrap_or_else(|error| conclusion::reject_at_once(&could_not_run(check, error))),
    }
}

/// Whether [`lock`] could take any.
pub fn may_lock(plan: &Plan) -> bool {
    !plan.watchers.is_empty() || plan.checks.changes.others.iter().any(|it| it.options().guard)
}

/// For the guarded rules of the plan's table, and for those that read it.
pub fn lock(plan: &Plan, delta: &Delta, locker: &mut Locker) {
    for check in &plan.checks.changes.others {
        if let Ok((_, rule)) = rule_of(check) {
            rule.claim_reads(check, delta, locker);
        }
    }
    let watchers = plan.watchers_of(&delta.summary).iter();
    for watcher in watchers.filter_map(|watcher| Relation::try_open(*watcher, Lock::Read)) {
        for check in &plan::target(watcher.id()).plan.checks.changes.others {
            // One that cannot run lets no write through that could rely on these rows.
            if let Ok((_, rule)) = rule_of(check) {
                rule.claim_writes(check, &plan.table, delta, locker);
            }
        }
    }
}
