//! Audits, dry runs, lints and suggestions.

use crate::error::{Error, Result, SqlState};
use crate::inspect;
use crate::pg::arguments::RowTypeOf;
use crate::pg::call::{Call, Reply};
use crate::pg::error::OrRaise;
use crate::pg::relation::{Lock, Relation};
use crate::pg::{Oid, export};
use crate::report::Verdict;
use crate::rule::Request;

fn results(verdicts: Vec<Verdict>) -> Reply {
    let record = |verdict: &Verdict| {
        let (label, ran) = (&verdict.label, verdict.error().is_none());
        vec![
            Some(label.table_id.to_string()),
            Some(label.name.clone()).filter(|name| !name.is_empty()),
            Some(label.rule.clone()),
            Some(label.on_failure.as_str().to_owned()),
            Some(verdict.ok().to_string()),
            ran.then(|| verdict.failing.to_string()),
            ran.then(|| verdict.checked.to_string()),
            Some(verdict.scope.as_str().to_owned()),
            Some(verdict.sample.visible().json().to_string()),
            Some(verdict.summary()),
        ]
    };
    Reply::Table(verdicts.iter().map(record).collect())
}

export!(
    #[function(croft_audit)]
    fn audit(tbl: Option<Oid>, #[absent(false)] record: bool) -> Reply {
        if record {
            inspect::require_primary();
        }
        results(tbl.map_or_else(|| inspect::audit_owned(record), |tbl| inspect::audit(tbl, record)))
    }
);

export!(
    #[function(croft_reset_stats)]
    fn reset_stats(tbl: Option<Oid>) -> Reply {
        inspect::reset_stats(tbl);
        Reply::Void
    }
);

export!(
    #[function(croft_try_check)]
    fn try_check(tbl: Oid, rule: String, filter: Option<String>) -> Reply {
        let request = Request { filter, ..Request::new(rule) };
        results(inspect::try_check(tbl, request))
    }
);

export!(
    #[function(croft_preview)]
    fn preview(statement: String) -> Reply {
        results(inspect::preview(&statement))
    }
);

/// One row of `lint` or `lint_header`.
pub fn lint_record(rule: Option<String>, outcome: Result<()>) -> Vec<Option<String>> {
    vec![rule, Some(outcome.is_ok().to_string()), outcome.err().map(|error| error.message)]
}

export!(
    #[function(croft_lint)]
    fn lint(tbl: Oid, rules: Vec<Option<String>>) -> Reply {
        let requests: Vec<Request> =
            rules.iter().map(|rule| Request::new(rule.clone().unwrap_or_default())).collect();
        let outcomes = inspect::lint(&Relation::open(tbl, Lock::Read), &requests);
        Reply::Table(
            rules
                .into_iter()
                .zip(outcomes)
                .map(|(rule, outcome)| lint_record(rule, outcome))
                .collect(),
        )
    }
);

export!(
    #[function(croft_failing_rows)]
    fn failing_rows(call: &Call, tbl: RowTypeOf, name: String) -> Reply {
        let table = tbl.0.unwrap_or_else(|| {
            Error::new(SqlState::BAD_ARGUMENT, "the first argument must have a table's row type")
                .hint("Call it like croft.failing_rows(NULL::orders, 'check_amount').")
                .raise()
        });
        inspect::failing_rows(table, &name, call.row_sink());
        Reply::Void
    }
);

export!(
    #[function(croft_help)]
    fn help(topic: Option<String>) -> Reply {
        Reply::Value(inspect::help(topic.as_deref()).or_raise())
    }
);

export!(
    #[function(croft_suggest)]
    fn suggest(tbl: Oid) -> Reply {
        let suggestions = inspect::suggest(tbl).into_iter();
        Reply::Table(suggestions.map(|each| vec![Some(each.rule), Some(each.evidence)]).collect())
    }
);

export!(
    #[function(croft_explain)]
    fn explain(tbl: Oid, name: Option<String>) -> Reply {
        let record = |line: inspect::Line| {
            let texts = [
                line.name,
                line.written.to_u32().to_string(),
                line.event,
                line.reads,
                line.waits_for,
            ];
            texts.into_iter().map(Some).chain([line.advice]).collect()
        };
        Reply::Table(inspect::explain(tbl, name.as_deref()).into_iter().map(record).collect())
    }
);
