//! What comes of the verdicts: one error, or notices, or nothing.

use std::rc::Rc;

use super::baselines::{self, Addition};
use super::{meter, txn};
use crate::check::Check;
use crate::check::sample::reveal;
use crate::error::Error;
use crate::failures::{self, Severity, counters};
use crate::pg::{self, Oid};
use crate::report::{self, Finding, Format, Label, Occasion, Scope, Verdict};
use crate::rule::{OnFailure, Options};
use crate::settings::{ERROR_FORMAT, ErrorFormat, MESSAGE_LEVEL, MessageLevel};

pub fn is_previewing() -> bool {
    txn::peek(|txn| txn.preview.is_some())
}

/// The caller must roll back whatever `work` wrote.
pub fn preview(work: impl FnOnce()) -> Vec<Verdict> {
    txn::scoped(|txn| &mut txn.preview, Vec::new(), work).1.unwrap_or_default()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    None,
    Warns,
    Rejects,
}

impl Effect {
    /// What `verdict` brings about if it is a failure.
    fn of(occasion: Occasion, options: &Options, verdict: &Verdict) -> Self {
        let tolerated = verdict.error().is_none()
            && match occasion {
                Occasion::Write | Occasion::Load | Occasion::EndOfLoad => {
                    options.tolerates(verdict.failing, verdict.checked)
                }
                // The failing rows may have come in over many batches, each within the tolerance.
                Occasion::Rewrite => {
                    options.has_tolerance() && options.on_failure == OnFailure::Abort
                }
                Occasion::Validation | Occasion::Audit => false,
            };
        match (options.on_failure, tolerated) {
            (OnFailure::Warn, true) => Self::None,
            (OnFailure::Warn, false) | (OnFailure::Abort, true) => Self::Warns,
            (OnFailure::Abort, false) | (OnFailure::Quarantine | OnFailure::QuarantineBatch, _) => {
                Self::Rejects
            }
        }
    }
}

/// Rows of one table that went to its quarantine.
pub struct SetAside {
    pub causes: Vec<Verdict>,
    pub moved: u64,
    pub offered: u64,
    pub quarantine: String,
}

pub struct Conclusion {
    pub occasion: Occasion,
    rulings: Vec<(Verdict, Effect)>,
    /// Checks that passed, whose verdicts are made only if something is reported.
    passed: Vec<Rc<[Rc<Label>]>>,
    /// What the batches add to baselines, if they stay.
    additions: Vec<Addition>,
    pub set_aside: Vec<SetAside>,
    /// Warnings of rows that were deleted, and whose replacements have been set aside.
    pub losses: Vec<Error>,
    /// The partitions that the statement named.
    pub written: Vec<Oid>,
    /// Why rows that should have been quarantined could not be.
    unmoved: Option<String>,
}

impl Conclusion {
    pub fn new(occasion: Occasion) -> Self {
        Self {
            occasion,
            rulings: Vec::new(),
            passed: Vec::new(),
            additions: Vec::new(),
            set_aside: Vec::new(),
            losses: Vec::new(),
            written: Vec::new(),
            unmoved: None,
        }
    }

    pub fn rule(&mut self, mut verdict: Verdict, effect: Effect) {
        if meter::counts(self.occasion) && !(verdict.ok() && self.has_screened_out(&verdict.label))
        {
            meter::judged(self.occasion, &verdict);
        }
        // The values of a pass are only for the history.
        if verdict.ok() {
            verdict.observed.clear();
        }
        let effect = if verdict.ok() { Effect::None } else { effect };
        self.rulings.push((verdict, effect));
    }

    pub fn add_passed(&mut self, labels: &Rc<[Rc<Label>]>) {
        self.passed.push(Rc::clone(labels));
    }

    /// Counts the work of checks that have passed so many rows each.
    pub fn count_passed<'a>(&self, passes: impl IntoIterator<Item = (&'a Rc<Label>, u64)>) {
        if meter::counts(self.occasion) {
            for (label, rows) in passes.into_iter().filter(|(it, _)| !self.has_screened_out(it)) {
                meter::passed(self.occasion, label, rows);
            }
        }
    }

    /// Its failure stands for the whole batch, and its pass of the other rows is no second one.
    #[inline]
    fn has_screened_out(&self, label: &Label) -> bool {
        let causes = self.set_aside.iter().flat_map(|each| &each.causes);
        label.on_failure == OnFailure::Quarantine
            && causes
                .chain(self.rulings.iter().map(|(verdict, _)| verdict))
                .any(|verdict| !verdict.ok() && verdict.label.is_same_check(label))
    }

    pub fn add(&mut self, check: &Check, verdict: Verdict) {
        let effect = Effect::of(self.occasion, check.options(), &verdict);
        self.additions.extend(Addition::of(check, &verdict));
        self.rule(verdict, effect);
    }

    /// Rows that cannot be quarantined reject the statement instead.
    pub fn reject_unmoved(&mut self, causes: Vec<Verdict>, why: &str) {
        self.unmoved = Some(format!("The rows could not be quarantined: {why}."));
        causes.into_iter().for_each(|verdict| self.rule(verdict, Effect::Rejects));
    }

    pub fn rejects(&self) -> bool {
        self.rulings.iter().any(|(_, effect)| *effect == Effect::Rejects)
    }

    /// Withdraws the warnings about a table's rows, none of which has stayed, and their levels.
    pub fn silence(&mut self, table: Oid) {
        self.additions.retain(|addition| addition.table != table);
        let about_table =
            self.rulings.iter_mut().filter(|(verdict, _)| verdict.label.table_id == table.to_u32());
        about_table
            .filter(|(_, effect)| *effect == Effect::Warns)
            .for_each(|(_, effect)| *effect = Effect::None);
    }

    /// For an audit: in the order of reporting, and with nothing yet shown to the caller.
    pub fn into_verdicts(self) -> Vec<Verdict> {
        let mut verdicts: Vec<Verdict> =
            self.rulings.into_iter().map(|(verdict, _)| verdict).collect();
        verdicts.sort_by_key(|verdict| verdict.label.rank);
        verdicts
    }

    /// Raises if any check rejects. Call it as the writer.
    pub fn deliver(mut self) {
        let occasion = self.occasion;
        // A rejection or a preview rolls these back.
        self.additions.drain(..).for_each(baselines::note);
        counters::note_busy();
        for cause in self.set_aside.iter().flat_map(|each| &each.causes) {
            if meter::counts(occasion) {
                meter::judged(occasion, cause);
            }
        }
        let quiet = self.set_aside.is_empty()
            && self.rulings.iter().all(|(_, effect)| *effect == Effect::None);
        if quiet && !is_previewing() {
            return;
        }
        let causes = self.set_aside.iter_mut().flat_map(|each| &mut each.causes);
        for verdict in self.rulings.iter_mut().map(|(verdict, _)| verdict).chain(causes) {
            reveal(verdict, &self.written);
        }
        let passed = self.passed.iter().flat_map(|labels| labels.iter());
        self.rulings.extend(
            passed.map(|label| {
                (Verdict::new(label, Scope::Batch, Finding::Rows, 0, 0), Effect::None)
            }),
        );
        self.sort();
        if is_previewing() {
            let causes = self.set_aside.into_iter().flat_map(|each| each.causes);
            let verdicts = causes.chain(self.rulings.into_iter().map(|(verdict, _)| verdict));
            return txn::with(|txn| txn.preview.get_or_insert_default().extend(verdicts));
        }
        let with_effect = |wanted: Effect| -> Vec<&Verdict> {
            self.rulings
                .iter()
                .filter(|(_, effect)| *effect == wanted)
                .map(|(verdict, _)| verdict)
                .collect()
        };
        let blocking = self
            .rulings
            .iter()
            .map(|(verdict, _)| verdict)
            .filter(|verdict| verdict.label.on_failure.blocks());
        let (judged, mut failures): (Vec<&Verdict>, _) =
            (blocking.collect(), with_effect(Effect::Rejects));
        if !failures.is_empty() {
            failures.sort_by_key(|verdict| verdict.error().is_none());
            record(occasion, &failures, Severity::Error);
            let mut error = report::rejection(&failures, &judged, occasion, format());
            error.hint = failures[0].message().or(self.unmoved).or(error.hint);
            error.raise();
        }
        for each in &self.set_aside {
            let causes: Vec<&Verdict> = each.causes.iter().collect();
            record(occasion, &causes, Severity::Quarantine);
            send(&report::quarantined(
                &causes,
                each.moved,
                each.offered,
                &each.quarantine,
                format(),
            ));
        }
        self.losses.iter().for_each(|loss| loss.warn());
        let warnings = with_effect(Effect::Warns);
        record(occasion, &warnings, Severity::Warning);
        for verdict in warnings {
            send(&report::warning(verdict, &judged, format()));
        }
    }

    /// Into the order of reporting, with one verdict for each check: its worst.
    fn sort(&mut self) {
        let mut tables: Vec<u32> =
            self.rulings.iter().map(|(verdict, _)| verdict.label.table_id).collect();
        tables.dedup();
        self.rulings.sort_by_key(|(verdict, effect)| {
            let table = tables.iter().position(|table| *table == verdict.label.table_id);
            (table, verdict.label.rank, *effect != Effect::Rejects, verdict.ok())
        });
        self.rulings.dedup_by(|(later, _), (earlier, _)| later.label.is_same_check(&earlier.label));
    }
}

/// For a rule whose error was caught without a subtransaction, after which no rule or query may run.
pub fn reject_at_once(verdict: &Verdict) -> ! {
    let mut verdict = verdict.clone();
    reveal(&mut verdict, &[]);
    let verdict = &verdict;
    if !is_previewing() {
        meter::judged(Occasion::Write, verdict);
        record(Occasion::Write, &[verdict], Severity::Error);
    }
    report::rejection(&[verdict], &[verdict], Occasion::Write, format()).raise()
}

/// Raises what a write would, where nothing was written and so nothing is recorded.
pub fn refuse(mut verdict: Verdict) -> ! {
    reveal(&mut verdict, &[]);
    report::rejection(&[&verdict], &[&verdict], Occasion::Write, format()).raise()
}

fn format() -> Format {
    Format { json: ERROR_FORMAT.get() == ErrorFormat::Json, ellipsis: pg::ellipsis() }
}

fn send(notice: &Error) {
    match MESSAGE_LEVEL.get() {
        MessageLevel::Notice => notice.notice(),
        MessageLevel::Warning => notice.warn(),
    }
}

/// An owner who is adding a check sees its failure, and no write was rejected.
fn record(occasion: Occasion, verdicts: &[&Verdict], severity: Severity) {
    if occasion != Occasion::Validation {
        failures::record(verdicts.iter().copied(), severity);
    }
}
