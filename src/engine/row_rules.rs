//! Row rules without a subquery: compiled together, and judged in one pass with no query.

use std::cell::OnceCell;
use std::rc::Rc;

use super::blame::reject_unless_fault_of_row;
use super::conclusion::{self, Conclusion};
use super::meter;
use crate::check::compiled::Compiled;
use crate::check::delta::Delta;
use crate::check::reusable::Reusable;
use crate::check::sample::Sampler;
use crate::check::{Check, sql};
use crate::error::{Error, Result};
use crate::pg::error::{attempt, catch};
use crate::pg::program::Program;
use crate::pg::row::Row;
use crate::pg::store::Rows;
use crate::report::{Finding, Label, Scope, Verdict};
use crate::rule::OnFailure;

/// Few enough to fit one select list twice over.
const MOST_RULES: usize = 500;

/// Rules that can run under the same settings.
pub struct RowRules {
    pub checks: Vec<Rc<Check>>,
    labels: Rc<[Rc<Label>]>,
    filtered: Vec<bool>,
    pure: bool,
    all_block: bool,
    program: Reusable<Program>,
    /// Each rule by itself, to get past one that raises.
    singles: OnceCell<Vec<RowRules>>,
}

/// The bound rule of a check that belongs in a [`RowRules`].
pub fn plain_rule(check: &Check) -> Option<&Compiled> {
    check
        .compiled()
        .ok()
        .filter(|compiled| compiled.is_row_rule() && !compiled.contents.has_subquery)
}

fn compiled(check: &Check) -> &Compiled {
    plain_rule(check).expect("only plain row rules are grouped")
}

/// Under `allow_existing`, an update that leaves these alone is not judged.
pub fn watched_columns(check: &Check) -> Option<Vec<i16>> {
    let compiled = check.compiled().ok().filter(|_| check.options().allow_existing)?;
    Some(compiled.columns_read(&check.table))
}

pub enum Answer {
    Fails,
    /// It fails, because its values made the rule raise this.
    Raises(String),
    FilteredOut,
}

impl RowRules {
    /// Groups those of `checks` that are plain row rules.
    pub fn group<'a>(checks: impl IntoIterator<Item = &'a Rc<Check>>) -> Vec<Self> {
        let settings = |check: &Check| {
            let bound = &check.definition.bound;
            (
                check.options().on_failure == OnFailure::Quarantine,
                compiled(check).is_pure,
                compiled(check).runs_user_code.then(|| bound.search_path.clone()),
                bound.operator_path.clone(),
                watched_columns(check),
            )
        };
        let mut groups: Vec<Vec<Rc<Check>>> = Vec::new();
        for check in checks.into_iter().filter(|check| plain_rule(check).is_some()) {
            match groups
                .iter_mut()
                .find(|group| group.len() < MOST_RULES && settings(&group[0]) == settings(check))
            {
                Some(group) => group.push(Rc::clone(check)),
                None => groups.push(vec![Rc::clone(check)]),
            }
        }
        groups.into_iter().map(Self::new).collect()
    }

    fn new(checks: Vec<Rc<Check>>) -> Self {
        Self {
            filtered: checks.iter().map(|check| compiled(check).filter.is_some()).collect(),
            labels: checks.iter().map(|check| Rc::clone(&check.label)).collect(),
            pure: compiled(&checks[0]).is_pure,
            all_block: checks.iter().all(|check| check.blocks()),
            checks,
            program: Reusable::default(),
            singles: OnceCell::new(),
        }
    }

    fn singles(&self) -> &[Self] {
        self.singles.get_or_init(|| {
            self.checks.iter().map(|check| Self::new(vec![Rc::clone(check)])).collect()
        })
    }

    pub fn program(&self) -> Result<Program> {
        let first = &self.checks[0];
        let tests =
            || self.checks.iter().map(|check| sql::row_test(compiled(check))).collect::<Vec<_>>();
        self.program.take().map_or_else(
            || attempt(|| first.as_owner(|| first.compile(&first.table, &tests()))),
            Ok,
        )
    }

    /// Runs `work` on the program as the owner, catching what a rule raises as cheaply as is safe.
    fn run<T>(&self, recover: bool, work: impl FnOnce(&mut Program) -> T) -> Result<T> {
        let mut program = self.program()?;
        let work = || self.checks[0].as_owner(|| work(&mut program));
        let outcome = if self.pure || !recover { catch(work) } else { attempt(work) };
        match (&outcome, outcome.as_ref().err().and_then(|_| program.culprit())) {
            (Err(error), None) => error.raise(),
            (Err(error), Some(index)) if !self.pure && !recover => conclusion::reject_at_once(
                &Verdict::could_not_run(&self.checks[index].label, Scope::Batch, error.clone()),
            ),
            (Err(_), _) if !self.pure => {}
            _ => self.program.keep(program),
        }
        outcome
    }

    pub fn is_pure(&self) -> bool {
        self.pure
    }

    /// For pure rules. False if one of them raises, too.
    pub fn all_pass(&self, rows: &Rows) -> bool {
        self.run(true, |program| !program.find_false(&mut rows.cursor(), &mut [])) == Ok(true)
    }

    /// With `screened`, the new rows are known to pass every quarantining rule.
    pub fn evaluate_write(&self, delta: &Delta, screened: bool, conclusion: &mut Conclusion) {
        let first = &self.checks[0];
        let changed = watched_columns(first).map(|it| delta.changed_in(&it, &first.table.layout));
        let new = changed.as_ref().map_or(&delta.new, |[_, new]| new);
        let Some(rows) = new.as_ref().filter(|rows| !rows.is_empty()) else {
            return meter::skipped(self.labels.iter());
        };
        let _timer = meter::timer(self.labels.iter());
        self.evaluate(rows, screened, conclusion);
    }

    pub fn evaluate(&self, rows: &Rows, screened: bool, conclusion: &mut Conclusion) {
        // Only a preview shows the counts of a check that passes.
        let previewing = conclusion::is_previewing();
        if screened && !previewing && self.labels[0].on_failure == OnFailure::Quarantine {
            let total = rows.len();
            conclusion.count_passed(self.labels.iter().map(|label| (label, total)));
            return conclusion.add_passed(&self.labels);
        }
        let recover = !self.all_block || previewing;
        // Only a filter makes a NULL mean a row that was not checked.
        let mut nulls =
            vec![0; self.filtered.iter().rposition(|it| *it).map_or(0, |last| last + 1)];
        let mut failures: Vec<(u64, Sampler)> = Vec::new();
        let outcome = self.run(recover, |program| {
            let mut cursor = rows.cursor();
            while program.find_false(&mut cursor, &mut nulls) {
                failures.resize_with(self.checks.len(), || (0, Sampler::of_rows()));
                for (index, (count, sampler)) in failures.iter_mut().enumerate() {
                    if program.was_false(index) {
                        *count += 1;
                        sampler.add(&self.checks[index], cursor.row());
                    }
                }
            }
        });
        if let Err(error) = outcome {
            return self.evaluate_singly(rows, error, conclusion);
        }
        let total = rows.len();
        let checked =
            |index: usize| if self.filtered[index] { total - nulls[index] } else { total };
        if failures.is_empty() && !previewing {
            conclusion.count_passed(self.labels.iter().zip((0..).map(checked)));
            return conclusion.add_passed(&self.labels);
        }
        let mut failures = failures.into_iter();
        for (index, check) in self.checks.iter().enumerate() {
            let mut verdict =
                Verdict::new(&check.label, Scope::Batch, Finding::Rows, 0, checked(index));
            if let Some((failing, sampler)) = failures.next() {
                (verdict.failing, verdict.sample) = (failing, sampler.finish());
            }
            conclusion.add(check, verdict);
        }
    }

    fn evaluate_singly(&self, rows: &Rows, error: Error, conclusion: &mut Conclusion) {
        match &self.checks[..] {
            [only] => {
                conclusion.add(only, Verdict::could_not_run(&only.label, Scope::Batch, error))
            }
            _ => self.singles().iter().for_each(|single| single.evaluate(rows, false, conclusion)),
        }
    }

    /// Tells `hear` each rule's place and answer for one row, unless it passes. A rule that raises
    /// because of the row fails it; one that is broken would fail them all, and rejects the write.
    pub fn test(&self, row: Row, hear: &mut dyn FnMut(usize, Answer)) {
        let outcome = self.run(true, |program| {
            for (index, (result, filtered)) in program.test(row).zip(&self.filtered).enumerate() {
                match result {
                    Some(false) => hear(index, Answer::Fails),
                    None if *filtered => hear(index, Answer::FilteredOut),
                    _ => {}
                }
            }
        });
        match (outcome, &self.checks[..]) {
            (Ok(()), _) => {}
            (Err(error), [only]) => match self.program() {
                Ok(program) => {
                    self.program.keep(program);
                    hear(0, Answer::Raises(reject_unless_fault_of_row(only, error)));
                }
                Err(error) => conclusion::reject_at_once(&Verdict::could_not_run(
                    &only.label,
                    Scope::Batch,
                    error,
                )),
            },
            (Err(_), _) => {
                for (index, single) in self.singles().iter().enumerate() {
                    single.test(row, &mut |_, answer| hear(index, answer));
                }
            }
        }
    }
}
