//! Checks that look beyond the rows written: lock what they touch, then read the latest rows.
//!
//! A lock alone would not do under REPEATABLE READ, whose snapshot does not show the transaction
//! that has just released it.

use std::cell::Cell;

use super::conclusion::Conclusion;
use super::work::{Counted, Work};
use super::{conclusion, evaluate, locks, meter, totals, work};
use crate::check::allowance::progress;
use crate::check::form::{Input, Reach};
use crate::check::{Check, observed};
use crate::failures::counters::Timer;
use crate::pg::query::Snapshot;
use crate::pg::rival::Unsettled;
use crate::report::{Scope, Verdict};
use crate::rule::Index;
use crate::settings;

pub fn evaluate(mut works: Vec<Work>, unsettled: Unsettled, conclusion: &mut Conclusion) {
    let is_skipped = |work: &mut Work| {
        work.check.properties().is_table_form()
            && settings::open_loads().contains(&work.check.table.id)
    };
    works.extract_if(.., is_skipped).for_each(|work| {
        meter::skipped([&work.check.label]);
        totals::skip(&work.check)
    });
    let counted: Vec<Counted> = works.iter_mut().map(work::sift_counted).collect();
    let reaches = locks::acquire(&works);
    for (work, counted) in works.iter_mut().zip(&counted) {
        let _timer = meter::timer([&work.check.label]);
        let is_harmless = work.changes.is_empty();
        if totals::count(work, &counted.changes) {
            work.changes.clear();
        }
        if is_harmless {
            meter::skipped([&work.check.label]);
        } else if work.changes.is_empty() {
            conclusion.count_passed([(&work.check.label, 0)]);
        }
    }
    let excusable = |check: &Check| {
        let mut excusable = works.iter().zip(&counted).filter(|(_, it)| it.may_be_excused);
        excusable.find(|(it, _)| it.check.id == check.id).map(|(_, it)| it)
    };
    let works = || works.iter().zip(&reaches).filter(|(work, _)| !work.changes.is_empty());
    let (previewing, rival) = (conclusion::is_previewing(), Cell::new(None));
    let verdict = |(Work { check, changes }, reach): (&Work, &Reach)| match check.ready() {
        Ok(_) => evaluate::verdict(
            check,
            Input::Changes {
                changes,
                reach,
                previewing,
                may_be_excused: excusable(check).is_some(),
                rival: &rival,
            },
            false,
        ),
        Err(error) => Verdict::could_not_run(&check.label, Scope::Table, error),
    };
    // Others may ignore our rows while we wait, so every check that probes starts again after it.
    let probes = |(work, _): &(&Work, &Reach)| work.check.properties().index == Index::Required;
    let mut probed = Vec::new();
    while let Some(work) = works().filter(probes).nth(probed.len()) {
        let timer = meter::timer([&work.0.check.label]);
        probed.push((work.0, verdict(work)));
        drop(timer);
        if let Some(rival) = rival.take() {
            let _waiting = Timer::wait(work.0.check.label.id);
            rival.wait(unsettled);
            probed.clear();
        }
    }
    probed.into_iter().for_each(|(work, verdict)| conclusion.add(&work.check, verdict));
    for work in works().filter(|work| !probes(work)) {
        let _timer = meter::timer([&work.0.check.label]);
        let (Work { check, changes }, mut verdict) = (work.0, verdict(work));
        if verdict.failing > 0
            && verdict.error().is_none()
            && let Some(counted) = excusable(check)
        {
            verdict = progress::what_is_worse(check, verdict, &counted.changes, changes);
            verdict = observed::explain(check, Input::Table(Snapshot::Latest), verdict);
        }
        conclusion.add(check, verdict);
    }
}
