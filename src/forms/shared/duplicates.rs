//! Counting and sampling the rows that share a key, for `unique` and `batch_unique`.

use super::crowding::is_crowded;
use super::repeats;
use crate::check::compiled::Compiled;
use crate::check::form::Input;
use crate::check::queries::{PlanKey, Purpose};
use crate::check::sql::Source;
use crate::check::{Check, sql};
use crate::pg::query::Snapshot;
use crate::pg::store::Rows;
use crate::report::{Finding, Sample, Scope, Verdict};

static IN_BATCH: PlanKey = PlanKey::new();
static AMONG_KEYS: PlanKey = PlanKey::new();

/// What becomes of a row with a NULL among its keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    LeftOut,
    /// NULL is a value like any other.
    Compared,
}

/// True for the rows that can be duplicates.
fn compared(compiled: &Compiled, nulls: Nulls) -> String {
    let keys = compiled.keys().iter().filter(|_| nulls == Nulls::LeftOut);
    sql::all(keys.map(|key| sql::is_not_null(&key.sql)))
}

/// Gives the rows looked at, the values that repeat, and the rows that have such a value.
pub fn counting_sql(
    compiled: &Compiled,
    nulls: Nulls,
    source: &str,
    narrowing: Option<&str>,
) -> String {
    let (from, keys) = (sql::from(compiled, source, narrowing), sql::list(compiled.keys()));
    format!(
        "SELECT sum(size)::int8, count(*) FILTER (WHERE repeats), (sum(size) FILTER (WHERE repeats))::int8
         FROM (SELECT count(*) AS size, count(*) > 1 AND bool_and({}) AS repeats {from} GROUP BY {keys}) groups",
        compared(compiled, nulls)
    )
}

/// The rows whose key repeats, those of one key together.
pub fn rows_sql(
    check: &Check,
    compiled: &Compiled,
    nulls: Nulls,
    source: &str,
    narrowing: Option<&str>,
) -> String {
    let columns = check.table.select_list();
    let outer: Vec<String> = (0..columns.len()).map(|index| format!("c{index}")).collect();
    let conditions =
        sql::all(narrowing.map(str::to_owned).into_iter().chain([compared(compiled, nulls)]));
    format!(
        "SELECT {} FROM (SELECT {}, count(*) OVER (PARTITION BY {}) AS size {}) sized WHERE size > 1",
        outer.join(", "),
        sql::numbered(&columns, "c"),
        sql::list(compiled.keys()),
        sql::from(compiled, source, Some(&conditions)),
    )
}

pub fn evaluate(check: &Check, compiled: &Compiled, nulls: Nulls, input: Input) -> Verdict {
    let (mut source, snapshot) = input.whole();
    let thinned = match source {
        Source::Batch(rows) => repeats::candidates(check, compiled, rows),
        Source::Table => None,
    };
    if let Some((rows, _)) = &thinned {
        source = Source::Batch(rows);
    }
    let purpose = match source {
        Source::Table => Purpose::Survey,
        Source::Batch(rows) if is_crowded(check, compiled, rows) => Purpose::Sorting,
        Source::Batch(_) => IN_BATCH.variant(0),
    };
    let (name, inputs) = (|| source.name(check), source.inputs());
    let mut counts =
        check.counts(purpose, || counting_sql(compiled, nulls, &name(), None), &inputs, snapshot);
    counts[0] = thinned.as_ref().map_or(counts[0], |(_, counted)| *counted);
    let rows = || rows_sql(check, compiled, nulls, &name(), None);
    verdict(check, source.scope(), &counts, || check.sample(rows, &inputs, snapshot))
}

/// The table's duplicates among the keys of `written`, rows with a NULL apart.
pub fn among_keys(check: &Check, compiled: &Compiled, written: &Rows) -> Verdict {
    let (table, nulls, narrowing) =
        (&check.table.sql, Nulls::LeftOut, || sql::shares_keys(compiled, 0));
    let query = || counting_sql(compiled, nulls, table, Some(&narrowing()));
    let counts = check.counts(AMONG_KEYS.variant(0), query, &[written], Snapshot::Latest);
    let rows = || rows_sql(check, compiled, nulls, table, Some(&narrowing()));
    verdict(check, Scope::Table, &counts, || check.sample(rows, &[written], Snapshot::Latest))
}

/// `counts` are those of [`counting_sql`].
fn verdict(
    check: &Check,
    scope: Scope,
    counts: &[u64],
    sample: impl FnOnce() -> Sample,
) -> Verdict {
    let finding = Finding::Duplicates { values: counts[1] };
    let verdict = Verdict::new(&check.label, scope, finding, counts[2], counts[0]);
    if verdict.ok() { verdict } else { verdict.with_sample(sample()) }
}
