//! Reading a whole table once, for all of its plain row rules.

use std::rc::Rc;

use super::conclusion::Conclusion;
use super::evaluate;
use super::row_rules::{RowRules, plain_rule};
use crate::catalog::table::Table;
use crate::check::compiled::Compiled;
use crate::check::form::Input;
use crate::check::queries::Purpose;
use crate::check::sample::Sampler;
use crate::check::{Check, sql};
use crate::pg::binder::ROW;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::query::{Analysed, Snapshot};
use crate::pg::session::with_path;
use crate::pg::store::Rows;
use crate::report::{Finding, Occasion, Scope, Verdict};
use crate::settings::sample_rows;

/// An audit reads the transaction's snapshot, as a query of the caller's would.
pub fn snapshot(occasion: Occasion) -> Snapshot {
    if occasion == Occasion::Audit { Snapshot::Transaction } else { Snapshot::Latest }
}

/// If one of the rules raises, each gets a query of its own, so that the others still have a verdict.
pub fn evaluate(rules: &RowRules, conclusion: &mut Conclusion) {
    let occasion = conclusion.occasion;
    let singly =
        |check: &Rc<Check>| evaluate::verdict(check, Input::Table(snapshot(occasion)), true);
    let verdicts = attempt(|| in_one_pass(rules, occasion))
        .unwrap_or_else(|_| rules.checks.iter().map(singly).collect());
    rules.checks.iter().zip(verdicts).for_each(|(check, verdict)| conclusion.add(check, verdict));
}

/// In an audit, parallel workers may do the reading and send only the failing rows.
fn in_one_pass(rules: &RowRules, occasion: Occasion) -> Vec<Verdict> {
    let (checks, mut program) = (&rules.checks, rules.program().or_raise());
    let compiled_rules: Vec<&Compiled> =
        checks.iter().filter_map(|check| plain_rule(check)).collect();
    let (first, from) = (&checks[0], format!("FROM {} {ROW}", checks[0].table.sql));
    let (purpose, wanted) = match occasion == Occasion::Audit {
        false => (Purpose::Once, "true".to_owned()),
        true => (
            Purpose::Survey,
            format!(
                "({}) IS FALSE",
                sql::all(compiled_rules.iter().map(|compiled| sql::row_test(compiled)))
            ),
        ),
    };
    let (mut failing, mut checked) = (vec![0; checks.len()], vec![0; checks.len()]);
    // Sampling needs subtransactions, which a parallel query forbids, so rows wait here for it.
    let (examples, room) = (Rows::new(&first.table.layout), sample_rows() as u64);
    let scanned = first.query_with(
        purpose,
        || format!("{} {from} WHERE {wanted}", sql::select_rows(first)),
        Default::default(),
        snapshot(occasion),
        &mut |row| {
            let mut is_example = false;
            for (index, result) in program.test(row).enumerate() {
                checked[index] +=
                    u64::from(result.is_some() || compiled_rules[index].filter.is_none());
                failing[index] += u64::from(result == Some(false));
                is_example |= result == Some(false) && failing[index] <= room;
            }
            if is_example {
                examples.push_columns(row, &first.table.readable);
            }
            true
        },
    );
    if let Some(rows) =
        scanned.filter(|_| compiled_rules.iter().all(|compiled| compiled.filter.is_none()))
    {
        checked.fill(rows);
    } else if occasion == Occasion::Audit {
        let count = |compiled: &&Compiled| {
            compiled.filter.as_ref().map_or_else(
                || "count(*)".to_owned(),
                |filter| format!("count(*) FILTER (WHERE {})", filter.sql),
            )
        };
        let columns: Vec<String> = compiled_rules.iter().map(count).collect();
        checked = first.counts(
            purpose,
            || format!("SELECT {} {from}", columns.join(", ")),
            &[],
            snapshot(occasion),
        );
    }
    let mut samplers: Vec<Sampler> = checks.iter().map(|_| Sampler::of_rows()).collect();
    first.as_owner(|| {
        examples.for_each(|row| {
            let failed = program.test(row).enumerate().filter(|(_, result)| *result == Some(false));
            failed.for_each(|(index, _)| samplers[index].add(&checks[index], row));
        });
    });
    let verdict = |(index, sampler): (usize, Sampler)| {
        let checked = checked[index].max(failing[index]);
        Verdict::new(&checks[index].label, Scope::Table, Finding::Rows, failing[index], checked)
            .with_sample(sampler.finish())
    };
    samplers.into_iter().enumerate().map(verdict).collect()
}

/// All rows of `source`, which is `table` or one of its partitions, in the table's layout.
pub fn copy_of(table: &Table, source: &Table) -> Rows {
    let rows = Rows::new(&table.layout);
    let sql = format!("SELECT {} FROM {} {ROW}", table.select_list().join(", "), source.sql);
    source.run(|| {
        with_path(&[], || {
            Analysed::new(&sql, Default::default(), &[]).plan(false).run(
                Default::default(),
                Snapshot::Latest,
                &mut |row| {
                    rows.push(row);
                    true
                },
            );
        });
    });
    rows
}
