//! Judging a row rule by query. On a write, those without a subquery take `engine::row_rules` instead.

use crate::check::compiled::Compiled;
use crate::check::delta::Change;
use crate::check::form::Input;
use crate::check::queries::{PlanKey, Purpose};
use crate::check::sql::Source;
use crate::check::{Check, reference, sql};
use crate::error::{Error, SqlState};
use crate::pg::binder::ROW;
use crate::pg::error::attempt;
use crate::pg::query::{Snapshot, input_name};
use crate::pg::store::Rows;
use crate::pg::transaction;
use crate::report::{Finding, Scope, Verdict};

static FAILING_ROWS: PlanKey = PlanKey::new();
static COUNTED_ROWS: PlanKey = PlanKey::new();
static AFFECTED_ROWS: PlanKey = PlanKey::new();

pub fn evaluate(check: &Check, compiled: &Compiled, input: Input) -> Verdict {
    let Input::Changes { changes, .. } = input else {
        let (source, snapshot) = input.whole();
        return every_row(check, compiled, source, snapshot);
    };
    let on = |snapshot| match Change::any_whole(changes) {
        true => every_row(check, compiled, Source::Table, snapshot),
        false => affected_rows(check, compiled, changes, snapshot),
    };
    let verdict = on(Snapshot::Latest);
    // As with a foreign key, a serial order must explain what this transaction has seen too.
    let own_rows = changes.iter().any(|change| matches!(change, Change::Own(_)));
    let twice = own_rows && check.blocks() && transaction::is_serializable();
    let acceptable = |verdict: &Verdict| {
        verdict.ok() || check.options().tolerates(verdict.failing, verdict.checked)
    };
    if twice && acceptable(&verdict) && !acceptable(&on(Snapshot::Transaction)) {
        let message = format!(
            "could not serialize access: check \"{}\" holds only with another transaction's changes",
            check.label.name
        );
        Error::new(SqlState::SERIALIZATION_FAILURE, message)
            .hint("The transaction might succeed if retried.")
            .raise();
    }
    verdict
}

fn every_row(check: &Check, compiled: &Compiled, source: Source, snapshot: Snapshot) -> Verdict {
    let (name, inputs) = (|| source.name(check), source.inputs());
    let purpose = FAILING_ROWS.variant(inputs.len() as u64);
    let (failing, sample) = check.tally(
        purpose,
        || sql::failing_rows(check, compiled, &name(), None),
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

fn affected_rows(
    check: &Check,
    compiled: &Compiled,
    changes: &[Change],
    snapshot: Snapshot,
) -> Verdict {
    if let [Change::Own(rows)] = changes
        && reference::all_have_parents(check, compiled, rows, snapshot)
    {
        return Verdict::new(&check.label, Scope::Batch, Finding::Rows, 0, rows.len());
    }
    let as_written = !check.options().is_deferred() && !check.options().guard;
    if let (true, [Change::Own(rows)]) = (as_written, changes) {
        return every_row(check, compiled, Source::Batch(rows), snapshot);
    }
    // A version may since have been updated or deleted, so it only says where to look.
    let (mut written, mut suspects) = (0, Vec::new());
    for change in changes {
        match change {
            Change::Own(rows) => {
                written += rows.len();
                suspects.extend(
                    failing_versions(check, compiled, rows, snapshot).map(|rows| (None, rows)),
                );
            }
            Change::Read(link, rows) => suspects.push((Some(*link), rows.clone())),
            Change::Everything | Change::Growth => {
                unreachable!("these have the whole table judged")
            }
        }
    }
    let mut verdict = Verdict::new(&check.label, Scope::Batch, Finding::Rows, 0, written);
    if suspects.is_empty() {
        return verdict;
    }
    let inputs: Vec<&Rows> = suspects.iter().map(|(_, rows)| rows).collect();
    // The links in order, as the digits of one number.
    let digit = |link: usize| (link < 63).then_some(link as u64 + 1);
    let links = suspects
        .iter()
        .try_fold(0_u64, |number, (link, _)| Some(number.checked_mul(64)? + digit((*link)?)?));
    let purpose = links.map_or(Purpose::Once, |links| AFFECTED_ROWS.variant(links));
    let (table, narrowing) = (&check.table.sql, || narrowing(check, compiled, &suspects));
    (verdict.failing, verdict.sample) = check.tally(
        purpose,
        || sql::failing_rows(check, compiled, table, Some(&narrowing())),
        &inputs,
        snapshot,
    );
    if !verdict.ok() && suspects.iter().any(|(link, _)| link.is_some()) {
        let affected = check.counts(
            Purpose::Once,
            || sql::count_rows(compiled, table, Some(&narrowing())),
            &inputs,
            snapshot,
        )[0];
        (verdict.scope, verdict.checked) = (Scope::Table, affected.max(written));
    }
    verdict.checked = verdict.checked.max(verdict.failing);
    verdict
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
        let query = || sql::failing_rows(check, compiled, &input_name(0), None);
        check.query(FAILING_ROWS.variant(1), query, &[versions], snapshot, &mut |row| {
            failing.get_or_insert_with(|| Rows::new(&check.table.layout)).push(row);
            true
        });
    });
    if outcome.is_ok() { failing } else { Some(versions.clone()) }
}

/// One condition for all the rows to look at. Several are joined by address, because the planner
/// could use no index for their OR.
fn narrowing(check: &Check, compiled: &Compiled, suspects: &[(Option<usize>, Rows)]) -> String {
    let condition = |(input, (link, rows)): (usize, &(Option<usize>, Rows))| match link {
        Some(link) => sql::tied_to(&compiled.links[*link], input),
        None => {
            sql::same_row_as(&check.table, rows, &compiled.columns_to_keep(&check.table), input)
        }
    };
    let mut conditions: Vec<String> = suspects.iter().enumerate().map(condition).collect();
    if conditions.len() == 1 {
        return conditions.remove(0);
    }
    let addresses = |condition: &String| {
        format!("SELECT tableoid, ctid FROM {} {ROW} WHERE {condition}", check.table.sql)
    };
    let union = conditions.iter().map(addresses).collect::<Vec<_>>().join(" UNION ALL ");
    format!("({ROW}.tableoid, {ROW}.ctid) IN ({union})")
}
