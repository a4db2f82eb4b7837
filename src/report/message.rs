//! The error of a rejected write, and the notices of warnings and quarantines.

use serde_json::{Value, json};

use super::{Verdict, grouped, sample};
use crate::error::{Error, Origin, SqlState, shorten};

#[derive(Clone, Copy)]
pub struct Format {
    pub json: bool,
    /// `…` where both the database and the client can carry it.
    pub ellipsis: &'static str,
}

/// What was being done when checks were judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Write,
    /// Rows already there, for a new or edited check.
    Validation,
    /// The same, with `as_load`.
    Load,
    EndOfLoad,
    /// Values that DDL has rewritten.
    Rewrite,
    /// Looking only: nothing is raised.
    Audit,
}

impl Occasion {
    /// The last line of a rejection.
    fn outcome(self) -> &'static str {
        match self {
            Self::Write | Self::Rewrite | Self::Audit => "Nothing was written.",
            Self::Validation | Self::Load => "The table's checks were not changed.",
            Self::EndOfLoad => "The load is still open; its committed rows stay.",
        }
    }
}

/// One error for all of `failures`. `judged` is every blocking check that was due.
pub fn rejection(
    failures: &[&Verdict],
    judged: &[&Verdict],
    occasion: Occasion,
    format: Format,
) -> Error {
    let first = failures[0];
    let mut error = headline(first, "");
    error.detail = Some(match format.json {
        true => detail_json(first, "error", judged).to_string(),
        false => detail_text(failures, Some(occasion.outcome()), format),
    });
    error.hint = error.hint.or_else(|| Some(advice(first, occasion)));
    error
}

pub fn warning(verdict: &Verdict, judged: &[&Verdict], format: Format) -> Error {
    let mut notice = headline(verdict, " (warning)");
    notice.code = SqlState::WARNING;
    notice.detail = match format.json {
        true => Some(detail_json(verdict, "warning", judged).to_string()),
        false => Some(detail_text(&[verdict], None, format)).filter(|text| !text.is_empty()),
    };
    notice
}

/// One notice for the `moved` of `offered` rows that `causes` sent to the table `quarantine`.
pub fn quarantined(
    causes: &[&Verdict],
    moved: u64,
    offered: u64,
    quarantine: &str,
    format: Format,
) -> Error {
    let first = causes[0];
    let mut notice = headline(first, "");
    notice.code = SqlState::WARNING;
    notice.message = format!(
        "QUARANTINED on {}: {} of {} rows set aside in {quarantine}: {}",
        first.label.table,
        grouped(moved),
        grouped(offered),
        first.summary(),
    );
    notice.detail = if format.json {
        let mut detail = detail_json(first, "warning", causes);
        detail["code"] = json!("QUARANTINED");
        detail["quarantined"] = json!(moved);
        Some(detail.to_string())
    } else {
        Some(detail_text(causes, None, format)).filter(|text| !text.is_empty())
    };
    let advice = "Repair the rows there with UPDATE, then call croft.replay.";
    notice.hint = notice.hint.or_else(|| Some(advice.to_owned()));
    notice
}

impl Verdict {
    /// The fields that a form should mark. A column is cleared only by a look at every failing row.
    fn columns(&self) -> Vec<&String> {
        let saw_all = self.sample.seen >= self.failing;
        self.label
            .columns
            .iter()
            .filter(|it| !(saw_all && self.sample.filled.contains(it)))
            .collect()
    }

    /// The owner's words for whoever wrote the rows. They would mislead where the check is broken.
    pub fn message(&self) -> Option<String> {
        self.label.message.clone().filter(|_| self.error().is_none_or(blames_rows))
    }
}

fn blames_rows(error: &Error) -> bool {
    !["0A", "42", "55", "XX"].iter().any(|class| error.code.in_class(class))
}

fn code_word(verdict: &Verdict) -> &'static str {
    match verdict.error() {
        Some(_) => "CHECK_INVALID",
        None => "CHECK_FAILED",
    }
}

fn headline(verdict: &Verdict, severity: &str) -> Error {
    let label = &verdict.label;
    let code = verdict.error().map_or(label.code, |error| error.code);
    let (word, summary) = (code_word(verdict), verdict.summary());
    // A rule that cannot run reads the same whether or not it blocks.
    let severity = if verdict.error().is_some() { "" } else { severity };
    let mut error = Error::new(code, format!("{word}{severity} on {}: {summary}", label.table));
    error.hint = verdict.message().or_else(|| verdict.error()?.hint.clone());
    error.origin = Some(Box::new(Origin {
        schema: label.schema.clone(),
        table: label.table.clone(),
        constraint: label.name.clone(),
        column: match verdict.columns()[..] {
            [only] if verdict.error().is_none_or(blames_rows) => Some(only.clone()),
            _ => None,
        },
    }));
    error
}

fn advice(verdict: &Verdict, occasion: Occasion) -> String {
    let general = match (verdict.error(), verdict.sample.rows.is_empty()) {
        (Some(error), _) if !blames_rows(error) => "Repair the check or what it uses, or drop it.",
        (Some(_), _) => "Correct the rows, or change the rule so that it can judge them.",
        _ if occasion == Occasion::Validation => {
            "Correct the table's rows first, or leave them unjudged with not_valid => true."
        }
        (None, true) => "Correct the data at its source, then write it again.",
        (None, false) => "Correct these rows at their source, then write them again.",
    };
    general.to_owned()
}

fn detail_text(failures: &[&Verdict], effect: Option<&str>, format: Format) -> String {
    let first = &failures[0];
    let mut lines = first.sample.visible().lines(format.ellipsis);
    let observed = sample::line(&sample::visible(&first.observed), format.ellipsis);
    lines.extend((!observed.is_empty()).then_some(observed));
    lines.extend(first.label.is_named.then(|| format!("check: {}", shorten(&first.label.name))));
    lines.extend(failures[1..].iter().map(|other| {
        match other.label.table_id == first.label.table_id {
            true => format!("also failing: {}", other.summary()),
            false => format!("also failing on {}: {}", other.label.table, other.summary()),
        }
    }));
    lines.extend(effect.map(str::to_owned));
    lines.join("\n")
}

fn detail_json(verdict: &Verdict, severity: &str, judged: &[&Verdict]) -> Value {
    let results = judged.iter().map(|each| {
        json!({
            "name": each.label.name,
            "check": each.label.rule,
            "ok": each.ok(),
            "failing": each.failing,
            "message": each.message(),
            "columns": each.columns(),
        })
    });
    let sample = verdict.sample.visible();
    let observed = sample::visible(sample.observed.first().unwrap_or(&verdict.observed));
    let observed = observed.into_iter().map(|cell| (cell.column, cell.value));
    json!({
        "code": code_word(verdict),
        "severity": severity,
        "table": verdict.label.table,
        "name": verdict.label.name,
        "check": verdict.label.rule,
        "failing": verdict.failing,
        "checked": verdict.checked,
        "scope": verdict.scope.as_str(),
        "sample": sample.json(),
        "results": results.collect::<Value>(),
        "observed": observed.collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::report::{Cell, Finding, Label, Sample, Scope};
    use crate::rule::OnFailure;

    fn verdict(rule: &str, finding: Finding, failing: u64) -> Verdict {
        let label = Rc::new(Label {
            id: 0,
            batch_options: None,
            counts: Default::default(),
            table_id: 1,
            known_as: 1,
            owner: 10,
            runs_user_code: false,
            reads: Vec::new(),
            schema: "public".into(),
            table: "open_issues".into(),
            name: "n".into(),
            is_named: false,
            rule: rule.into(),
            columns: Vec::new(),
            on_failure: OnFailure::Abort,
            code: SqlState::NOT_NULL_VIOLATION,
            message: None,
            rank: (true, 1),
        });
        Verdict::new(&label, Scope::Batch, finding, failing, 4211)
    }

    #[test]
    fn one_error_tells_of_every_failure_and_of_no_hidden_column() {
        let cell = |column: &str, value, essential, visible| Cell {
            column: column.into(),
            value,
            essential,
            shown: None,
            sources: Vec::new(),
            visible,
        };
        let row = vec![
            cell("id", json!(2291), true, true),
            cell("author", Value::Null, true, true),
            cell("salary", json!(9), false, false),
            cell("title", json!("Crash on start when the disk is full"), false, true),
        ];
        let first = verdict("not_null(author)", Finding::Rows, 3)
            .with_sample(Sample { rows: vec![row], ..Sample::default() });
        let second = verdict("unique(url)", Finding::Duplicates { values: 1 }, 2);
        let format = Format { json: false, ellipsis: "…" };
        let error = rejection(&[&first, &second], &[], Occasion::Write, format);
        assert_eq!(error.message, "CHECK_FAILED on open_issues: not_null(author): 3 of 4,211 rows");
        assert_eq!(
            error.detail.unwrap(),
            "  id=2291  author=NULL  title=\"Crash on start when th…\"\n\
             also failing: unique(url): 1 value appears more than once (2 rows)\n\
             Nothing was written."
        );
    }
}
