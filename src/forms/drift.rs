//! `drift(count(*), max_change => 0.5)`: the batch's aggregate is near those of the last that passed.

use super::shared::aggregate;
use crate::catalog::baselines;
use crate::catalog::table::Table;
use crate::check::Check;
use crate::check::change::ChangeForm;
use crate::check::compiled::{Compiled, Term};
use crate::check::delta::{Change, Summary};
use crate::check::form::{Concern, Facts, Form, Input, Reach};
use crate::check::locker::Locker;
use crate::error::{Result, SqlState};
use crate::pg::error::OrRaise;
use crate::pg::search::Violations;
use crate::pg::{Oid, spi};
use crate::report::{self, Finding, Verdict};
use crate::rule::drift::{DRIFT, Leeway, Limits};
use crate::rule::{
    Call, Constant, Cost, Filter, Index, Options, Properties, Quarantine, Role, Rule, Sharding,
    Subject, Timing,
};

pub struct Drift;

impl Form for Drift {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: DRIFT,
            stem: DRIFT,
            example: "count(*), max_change => 0.5",
            named_arguments: &["max_change", "max_sigma", "last", "warm_up"],
            yields_to_function: true,
            subject: Subject::Batch,
            sql_state: SqlState::CHECK_VIOLATION,
            timing: Timing::Deferrable,
            quarantine: Quarantine::WholeBatch,
            filter: Filter::Any,
            index: Index::Unused,
            sharding: Sharding::Never,
            cost: Cost::OWN_ROWS,
            judges_deletes: false,
            reads_old_rows: false,
        }
    }

    fn on_changes(&self) -> Option<&dyn ChangeForm> {
        None
    }

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>> {
        Ok(Limits::read(|name| call.take(name))?.constants())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 1).then(|| vec![Role::AggregateValue])
    }

    fn vet_options(&self, _: &Rule<String>, _: &Options) -> Result<()> {
        baselines::open().map(drop)
    }

    fn row_condition(&self, _: &[Term]) -> Option<String> {
        None
    }

    fn violations(&self, _: &Table, _: &Rule<String>, _: &Compiled) -> Option<Violations> {
        None
    }

    fn concern(&self, write: &Summary, _: &Facts) -> Concern {
        Concern::Batch.when(write.is_batch())
    }

    fn lock(&self, _: &Check, _: &Compiled, _: &[Change], _: &mut Locker) -> Reach {
        Reach::AsChanged
    }

    fn evaluate(&self, check: &Check, compiled: &Compiled, input: Input) -> Verdict {
        let limits = Limits::of(check.rule()).or_raise();
        let query = |source: &str| level_sql(compiled, source);
        let (rows, level) = aggregate::measure(check, input, query, |row| row.text(1));
        // A rule that is only being tried has no baseline, whatever its name.
        let baseline = match check.id {
            Oid::INVALID => Vec::new(),
            _ => baselines::open().or_raise().levels(
                check.table.id,
                &check.definition.name,
                limits.last,
            ),
        };
        let is_finite = !matches!(level.as_deref(), Some("NaN" | "Infinity" | "-Infinity"));
        let is_warm = baseline.len() >= limits.warm_up;
        let (is_near, figures) = match &level {
            Some(level) if is_warm => compare(level, &baseline, &limits.leeway),
            _ => (true, Vec::new()),
        };
        let holds = !is_warm || (is_finite && is_near);
        let finding =
            Finding::Drift(Box::new(report::Drift { level, is_finite, is_warm, figures }));
        aggregate::verdict(check, input, finding, if holds { 0 } else { rows.max(1) }, rows)
    }

    fn failing_rows_sql(&self, _: &Check, _: &Compiled) -> Option<String> {
        None
    }

    fn rehearsal_sql(&self, check: &Check, compiled: &Compiled) -> String {
        level_sql(compiled, &check.table.sql)
    }
}

fn level_sql(compiled: &Compiled, source: &str) -> String {
    let level = format!("pg_catalog.trim_scale(({})::pg_catalog.numeric)", compiled.terms[0].sql);
    aggregate::sql(compiled, &level, source)
}

/// Whether `level` is within the leeway, and the baseline's figures. The tests neither divide nor
/// take a root, so they are exact, and a median or a deviation of zero is no special case.
fn compare(
    level: &String,
    baseline: &Vec<String>,
    leeway: &Leeway,
) -> (bool, Vec<(&'static str, String)>) {
    const BY_CHANGE: &str = "
        SELECT abs($1::numeric - median) <= $3::numeric * abs(median), trim_scale(median)
        FROM (SELECT (sorted[(n + 1) / 2] + sorted[n / 2 + 1]) * 0.5
              FROM (SELECT array_agg(x ORDER BY x), count(*) FROM unnest($2::numeric[]) x) s (sorted, n)) m (median)";
    const BY_SIGMA: &str = "
        SELECT (n * $1::numeric - total) * (n * $1::numeric - total) * (n - 1)
                   <= $3::numeric * $3::numeric * n * (n * squares - total * total),
               trim_scale(mean), trim_scale(deviation)
        FROM (SELECT count(*), sum(x), sum(x * x), avg(x), stddev_samp(x)
              FROM unnest($2::numeric[]) x) s (n, total, squares, mean, deviation)";
    let (sql, bound, names): (_, _, &[&str]) = match leeway {
        Leeway::Change(share) => (BY_CHANGE, share, &["median"]),
        Leeway::Sigma(sigmas) => (BY_SIGMA, sigmas, &["mean", "stddev"]),
    };
    let found = spi::catalog(sql, &[level, baseline, bound]).remove(0);
    let figures = names.iter().zip(1..).map(|(name, index)| (*name, found.text(index).to_owned()));
    (found.text(0) == "t", figures.collect())
}
