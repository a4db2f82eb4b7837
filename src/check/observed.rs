//! The values behind a verdict on aggregates, such as `count(*)=4`.
//!
//! They take a query of their own, so that a rule's own query computes nothing for the report.

use serde_json::{Value, json};

use super::compiled::{self, Compiled};
use super::form::Input;
use super::queries::{PlanKey, Purpose};
use super::trees::Trees;
use super::{Check, sample, sql};
use crate::error::cut;
use crate::pg::binder::{Binder, Expect, has_standard_strings};
use crate::pg::error::attempt;
use crate::pg::expr::Expr;
use crate::pg::query::{Inputs, Snapshot};
use crate::pg::row::Row;
use crate::pg::{names, session};
use crate::report::{ANY_COLUMN, Cell, Drift, Finding, OWNER_ONLY, VALUE_CHARS, Verdict};
use crate::rule::{self, Role};
use crate::settings;

static OF_BATCH: PlanKey = PlanKey::new();

const MOST_MEASURES: usize = 20;
const NAME_CHARS: usize = 1000;

/// An aggregate or a scalar subquery of a rule's condition.
pub struct Measure {
    /// As the rule's author wrote it.
    name: String,
    sql: String,
    sources: Vec<(u32, i16)>,
}

/// Whether a failure that is found in `input` is sure to be shown with its values.
pub fn are_wanted(input: Input) -> bool {
    settings::sample_rows() > 0
        && !matches!(
            input,
            Input::Table(Snapshot::Transaction) | Input::Changes { may_be_excused: true, .. }
        )
}

/// Gives a failure its values.
pub fn explain(check: &Check, input: Input, mut verdict: Verdict) -> Verdict {
    if verdict.failing > 0 && verdict.observed.is_empty() && are_wanted(input) {
        verdict.observed = of_whole(check, input, &verdict);
    }
    verdict
}

/// For a verdict on a whole batch or table, whether or not it is a failure.
pub fn of_whole(check: &Check, input: Input, verdict: &Verdict) -> Vec<Cell> {
    let Ok(compiled) = check.compiled() else { return Vec::new() };
    match verdict.finding {
        Finding::Condition => {
            let (source, snapshot) = input.whole();
            let from = || sql::from(compiled, &source.name(check), None) + " GROUP BY ()";
            read(check, from, source.inputs()[..].into(), snapshot)
        }
        Finding::Size if check.properties().is_batch_form() => {
            counted(check, compiled, json!(verdict.checked))
        }
        Finding::Nulls { rows } => {
            counted(check, compiled, json!(rows as f64 / verdict.checked.max(1) as f64))
        }
        Finding::Distinct { values } => counted(check, compiled, json!(values)),
        Finding::Drift(ref drift) => drifted(check, compiled, drift),
        Finding::Rows
        | Finding::Groups
        | Finding::Duplicates { .. }
        | Finding::Size
        | Finding::Enough
        | Finding::Offenders { .. }
        | Finding::Cycles
        | Finding::CouldNotRun(_) => Vec::new(),
    }
}

/// One pass over a batch for its size, whether its aggregate condition is false, and its values.
/// `None` if anything raises: the condition may have been written so as to skip that measure.
pub fn with_condition(
    check: &Check,
    compiled: &Compiled,
    input: Input,
) -> Option<(u64, bool, Vec<Cell>)> {
    let read = || {
        let (measures, (source, snapshot)) = (known_measures(check), input.whole());
        let (inputs, width, mut found) = (source.inputs(), measures.len(), None);
        let query = || {
            let list: String = measures.iter().map(|it| format!("({}), ", it.sql)).collect();
            let from = sql::from(compiled, &source.name(check), None);
            format!("SELECT {list}count(*), ({}) {from}", compiled.terms[0].sql)
        };
        check.query(OF_BATCH.variant(inputs.len() as u64), query, &inputs, snapshot, &mut |row| {
            let is_false = row.boolean(width + 1) == Some(false);
            found = Some((row.count(width), is_false, cells(check, measures, row)));
            true
        });
        found
    };
    attempt(read).ok()?
}

/// For the group whose keys `group` starts with.
pub fn of_group(check: &Check, compiled: &Compiled, group: Row) -> Vec<Cell> {
    let nulls = group.null_bits(compiled.keys().len()) as u32;
    let from = || {
        let mut narrowing = sql::has_keys(compiled, nulls);
        // A key may raise for the rows that the filter leaves out.
        if let Some(filter) = &compiled.filter
            && compiled.keys().iter().any(|key| key.column.is_none())
        {
            narrowing = format!("CASE WHEN {} THEN {narrowing} END", filter.sql);
        }
        let from = sql::from(compiled, &check.table.sql, Some(&narrowing));
        format!("{from} GROUP BY {}", sql::list(compiled.keys()))
    };
    read(check, from, Inputs { rows: &[], parameters: Some(group) }, Snapshot::Latest)
}

fn cell(name: &str, value: Value, sources: Vec<(u32, i16)>) -> Cell {
    let column = cut(name, NAME_CHARS, "...");
    Cell { column, value, essential: true, shown: None, sources, visible: false }
}

/// The one measure of a form that works its figure out itself. It is kept, since the history wants
/// it for every batch.
fn own_measure<'a>(
    check: &'a Check,
    compiled: &Compiled,
    name: impl FnOnce() -> String,
) -> Option<&'a Measure> {
    if check.measures.get().is_none() {
        let sources = attempt(|| sources(check, compiled, &trees(check).expressions())).ok()?;
        _ = check.measures.set(vec![Measure { name: name(), sql: String::new(), sources }]);
    }
    check.measures.get()?.first()
}

fn counted(check: &Check, compiled: &Compiled, value: Value) -> Vec<Cell> {
    let form = check.properties().name;
    let name = || {
        first_term(check).map_or_else(|| "count(*)".to_owned(), |term| format!("{form}({term})"))
    };
    let own = own_measure(check, compiled, name);
    own.map(|own| cell(&own.name, value, own.sources.clone())).into_iter().collect()
}

/// As its author wrote it.
fn first_term(check: &Check) -> Option<String> {
    let call = rule::parse(&check.definition.rule, &[check.properties().name]).ok()?;
    call.positional.into_iter().next()
}

/// The baseline's figures come from the same columns as the batch's.
fn drifted(check: &Check, compiled: &Compiled, drift: &Drift) -> Vec<Cell> {
    let term = || first_term(check).unwrap_or_default();
    let Some(Measure { name, sources, .. }) = own_measure(check, compiled, term) else {
        return Vec::new();
    };
    let number = |text: &String| {
        let text = cut(text, VALUE_CHARS, "...");
        text.parse().unwrap_or(Value::String(text))
    };
    let level = (name.as_str(), drift.level.as_ref().map_or(Value::Null, number));
    let figures = drift.figures.iter().map(|(name, text)| (*name, number(text)));
    [level].into_iter().chain(figures).map(|(name, it)| cell(name, it, sources.clone())).collect()
}

/// Nothing, if a measure raises: the condition may have been written so as to skip it.
fn read(
    check: &Check,
    from: impl FnOnce() -> String,
    inputs: Inputs,
    snapshot: Snapshot,
) -> Vec<Cell> {
    let read = || {
        let (measures, mut found) = (known_measures(check), Vec::new());
        if measures.is_empty() {
            return found;
        }
        let list = sql::numbered(measures.iter().map(|measure| &measure.sql), "m");
        let query = || format!("SELECT {list} {}", from());
        check.query_with(Purpose::Once, query, inputs, snapshot, &mut |row| {
            found = cells(check, measures, row);
            true
        });
        found
    };
    attempt(read).unwrap_or_default()
}

/// From a row that starts with the measures.
fn cells(check: &Check, measures: &[Measure], row: Row) -> Vec<Cell> {
    let cell = |(index, it): (usize, &Measure)| {
        cell(&it.name, sample::value(row, index), it.sources.clone())
    };
    check.under_own_settings(|| measures.iter().enumerate().map(cell).collect())
}

fn known_measures(check: &Check) -> &[Measure] {
    if check.measures.get().is_none() {
        _ = check.measures.set(measures(check));
    }
    check.measures.get().expect("just filled")
}

fn trees(check: &Check) -> Trees {
    check.table.run(|| Trees::read(check.table.id, &check.definition.bound, check.form))
}

fn measures(check: &Check) -> Vec<Measure> {
    let trees = trees(check);
    let (Ok(compiled), Some(Role::AggregateCondition), Some(condition)) =
        (check.compiled(), trees.roles.last(), trees.rule.terms.last())
    else {
        return Vec::new();
    };
    let parts = condition.measures();
    let (written, mut found) = (as_written(check, &parts), Vec::<Measure>::new());
    for part in &parts {
        let sql = check.resolving(|_| part.sql());
        if found.iter().all(|other| other.sql != sql) {
            let name = match written.iter().find(|(printed, _)| *printed == sql) {
                Some((_, text)) => text.clone(),
                None => check.resolving(|_| part.plain_sql(&check.table.name)),
            };
            let read: Vec<&Expr> = [part].into_iter().chain(&trees.filter).collect();
            found.push(Measure { name, sql, sources: sources(check, compiled, &read) });
        }
        if found.len() == MOST_MEASURES {
            break;
        }
    }
    found
}

/// Fragments of the author's text, each after the SQL that it would be stored as. They only give
/// names: what runs is the stored SQL, whatever the text would mean today.
fn as_written(check: &Check, parts: &[Expr]) -> Vec<(String, String)> {
    let (definition, binder) = (&check.definition, Binder::new(check.table.id));
    let functions = parts.iter().filter_map(Expr::as_aggregate).map(|id| names::function(id).name);
    let printed = |text: &str| {
        let text = rule::with_blank_comments(&format!("{text} IS NULL"), has_standard_strings());
        let bind = || binder.bind_as_written(&text, Expect::AggregateCondition);
        let bound = session::with_literal_style(definition.written_under.as_ref(), || {
            session::with_path(&definition.bound.text_path(), || bind().with_null_safe_in(true))
        });
        check.resolving(|_| {
            binder.bind(&bound.sql(), Expect::AggregateCondition).measures().first().map(Expr::sql)
        })
    };
    let named =
        |text: &str| Some((attempt(|| check.table.run(|| printed(text))).ok()??, text.to_owned()));
    let fragments = rule::fragments(&definition.rule, &functions.collect::<Vec<_>>());
    // The parser's remarks on the text were for its author, and not for each writer.
    session::with_settings(&[(c"client_min_messages", "error")], || {
        fragments.into_iter().take(4 * MOST_MEASURES).filter_map(named).collect()
    })
}

/// What a user must be able to select, to have worked these expressions out alone.
fn sources(check: &Check, compiled: &Compiled, expressions: &[&Expr]) -> Vec<(u32, i16)> {
    let own = check.table.id.to_u32();
    let mut sources = vec![(own, ANY_COLUMN)];
    sources.extend(compiled.key_columns.iter().map(|number| (own, *number)));
    for expression in expressions {
        let contents = expression.contents();
        let columns = expression.subquery_columns().into_iter();
        sources.extend(columns.map(|(table, number)| (table.to_u32(), number)));
        sources.extend(contents.columns.iter().map(|number| (own, *number)));
        sources.extend(contents.relations.iter().map(|table| (table.to_u32(), ANY_COLUMN)));
        sources.extend(compiled::may_read_anything(&contents).then_some((own, OWNER_ONLY)));
    }
    sources
}
