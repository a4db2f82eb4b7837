//! Judging a row rule by query. On a write, those without a subquery take `engine::row_rules` instead.

use crate::catalog::table::Table;
use crate::check::compiled::Compiled;
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Input, Reach};
use crate::check::queries::{PlanKey, Purpose};
use crate::check::sample::Sampler;
use crate::check::search::{PartReach, Suspect};
use crate::check::sql::Source;
use crate::check::{Check, reference, sql};
use crate::pg::error::attempt;
use crate::pg::query::{Snapshot, input_name};
use crate::pg::search::Violations;
use crate::pg::store::Rows;
use crate::pg::transaction;
use crate::report::{Finding, Scope, Verdict};

static FAILING_ROWS: PlanKey = PlanKey::new();
static COUNTED_ROWS: PlanKey = PlanKey::new();

pub fn violations(table: &Table, compiled: &Compiled) -> Option<Violations> {
    let sql = || sql::failing_rows(table, compiled, &table.sql, None);
    compiled.contents.has_subquery.then(sql).map(Violations::Rows)
}

pub fn concern(write: &Summary, check: &Facts) -> Concern {
    match check.guarded {
        true => Concern::AsPlanned,
        false => Concern::NewRows,
    }
    .when(write.has_new_rows)
}

pub fn evaluate(check: &Check, compiled: &Compiled, input: Input) -> Verdict {
    let Input::Changes { changes, reach, .. } = input else {
        let (source, snapshot) = input.whole();
        return every_row(check, compiled, source, snapshot);
    };
    let own_site = compiled.search.as_ref().and_then(|search| search.own_site());
    let own = changes.iter().filter_map(|change| match change {
        Change::Own(rows) => Some(rows.len()),
        Change::At(site, rows) if Some(*site) == own_site => Some(rows.len()),
        _ => None,
    });
    let written = own.sum();
    let on = |snapshot| match (reach, changes) {
        (Reach::Parts(reaches), _) => {
            affected_rows(check, compiled, (changes, reaches), written, snapshot)
        }
        (_, [Change::Own(rows)]) => written_rows(check, compiled, rows, snapshot),
        _ => every_row(check, compiled, Source::Table, snapshot),
    };
    let verdict = on(Snapshot::Latest);
    // As with a foreign key, a serial order must explain what this transaction has seen too.
    let twice = written > 0 && check.blocks() && transaction::is_serializable();
    let acceptable = |verdict: &Verdict| {
        verdict.ok() || check.options().tolerates(verdict.failing, verdict.checked)
    };
    if twice && acceptable(&verdict) && !acceptable(&on(Snapshot::Transaction)) {
        check.refuse_unserializable();
    }
    verdict
}

fn every_row(check: &Check, compiled: &Compiled, source: Source, snapshot: Snapshot) -> Verdict {
    let (name, inputs) = (|| source.name(check), source.inputs());
    let purpose = FAILING_ROWS.variant(inputs.len() as u64);
    let (failing, sample) = check.tally(
        purpose,
        || sql::failing_rows(&check.table, compiled, &name(), None),
        &inputs,
        snapshot,
    );
    let checked = match source {
        Source::Batch(rows) if compiled.filter.is_none() => rows.len(),
        _ => check.counts(
            COUNTED_ROWS.variant(inputs.len() as u64),
            || sql::count_rows(compiled, &name(), None),
            &inputs,
            snapshot,
        )[0],
    };
    Verdict::new(&check.label, source.scope(), Finding::Rows, failing, checked).with_sample(sample)
}

fn passed(check: &Check, written: u64) -> Verdict {
    Verdict::new(&check.label, Scope::Batch, Finding::Rows, 0, written)
}

/// For a rule that is not guarded.
fn written_rows(check: &Check, compiled: &Compiled, rows: &Rows, snapshot: Snapshot) -> Verdict {
    let mut verdict = passed(check, rows.len());
    if reference::all_have_parents(check, compiled, rows, snapshot) {
        return verdict;
    }
    if !check.options().is_deferred() {
        return every_row(check, compiled, Source::Batch(rows), snapshot);
    }
    // A version may since have been updated or deleted, so it only says where to look.
    if let Some(suspects) = failing_versions(check, compiled, rows, snapshot) {
        let table = &check.table;
        let query = || {
            let same = sql::same_row_as(table, &suspects, &compiled.columns_to_keep(table), 0);
            sql::failing_rows(table, compiled, &table.sql, Some(&same))
        };
        (verdict.failing, verdict.sample) =
            check.tally(Purpose::Once, query, &[&suspects], snapshot);
        verdict.checked = verdict.checked.max(verdict.failing);
    }
    verdict
}

/// For a guarded rule.
fn affected_rows(
    check: &Check,
    compiled: &Compiled,
    (changes, reaches): (&[Change], &[(usize, PartReach)]),
    written: u64,
    snapshot: Snapshot,
) -> Verdict {
    if let [(_, PartReach::Pivots(pivots))] = reaches
        && pivots
            .iter()
            .all(|pivot| reference::all_have_parents(check, compiled, &pivot.rows, snapshot))
    {
        return passed(check, written);
    }
    let search = compiled.search();
    let only_own = changes
        .iter()
        .all(|it| matches!(it, Change::At(site, _) if Some(*site) == search.own_site()));
    let judge = |suspect: Suspect| {
        let Some(pivot) = suspect.pivot else {
            return every_row(check, compiled, Source::Table, snapshot);
        };
        let (mut failing, mut sampler) = (0, Sampler::of_rows());
        search.run(check, suspect, snapshot, &mut |row| {
            failing += 1;
            sampler.add(check, row);
            true
        });
        let (scope, checked) = match only_own {
            true => (Scope::Batch, written),
            false => (Scope::Table, written.max(pivot.rows.len())),
        };
        Verdict::new(&check.label, scope, Finding::Rows, failing, checked.max(failing))
            .with_sample(sampler.finish())
    };
    search
        .worst(check, (changes, reaches), (snapshot, false), judge)
        .unwrap_or_else(|| passed(check, written))
}

/// `None` if all pass. If the rule raises, the culprit may be a stale version, so all are suspect.
fn failing_versions(
    check: &Check,
    compiled: &Compiled,
    versions: &Rows,
    snapshot: Snapshot,
) -> Option<Rows> {
    let mut failing: Option<Rows> = None;
    let outcome = attempt(|| {
        let query = || sql::failing_rows(&check.table, compiled, &input_name(0), None);
        check.query(FAILING_ROWS.variant(1), query, &[versions], snapshot, &mut |row| {
            failing.get_or_insert_with(|| Rows::new(&check.table.layout)).push(row);
            true
        });
    });
    if outcome.is_ok() { failing } else { Some(versions.clone()) }
}
