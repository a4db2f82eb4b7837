//! What of the engine's work goes into `croft.stats` and `croft.history`. A preview's does not.

use std::rc::Rc;

use super::conclusion::is_previewing;
use crate::failures::counters::{self, Timer};
use crate::failures::history;
use crate::report::{Finding, Label, Occasion, Scope, Verdict};
use crate::settings::TRACK_TIMING;

/// An audit, and the look at a new check's rows, are no part of what writers pay.
pub fn counts(occasion: Occasion) -> bool {
    !matches!(occasion, Occasion::Audit | Occasion::Validation) && !is_previewing()
}

pub fn judged(occasion: Occasion, verdict: &Verdict) {
    let label = &verdict.label;
    counters::call(label, verdict.checked);
    if !verdict.ok() {
        counters::failure(label);
    }
    if let Some(options) = &label.batch_options
        && matches!(occasion, Occasion::Write | Occasion::Load)
    {
        let is_tolerated = verdict.error().is_none()
            && options.has_tolerance()
            && options.tolerates(verdict.failing, verdict.checked);
        history::record(verdict, "write", verdict.ok() || is_tolerated, &verdict.observed);
    }
}

/// For a check that has passed without a verdict being made.
#[inline]
pub fn passed(occasion: Occasion, label: &Rc<Label>, rows: u64) {
    match label.batch_options {
        None => counters::call(label, rows),
        Some(_) => judged(occasion, &Verdict::new(label, Scope::Batch, Finding::Rows, 0, rows)),
    }
}

/// For a write that these checks had no need to judge.
pub fn skipped<'a>(labels: impl IntoIterator<Item = &'a Rc<Label>>) {
    if !is_previewing() {
        labels.into_iter().for_each(|label| counters::of(label).skipped.update(|it| it + 1));
    }
}

#[inline]
pub fn timer<'a>(labels: impl IntoIterator<Item = &'a Rc<Label>>) -> Option<Timer> {
    (TRACK_TIMING.get() && !is_previewing()).then(|| Timer::start(labels))?
}
