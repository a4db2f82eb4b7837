//! Rewords the parser's errors for someone who wrote a rule, not a query.

use crate::catalog::table::Table;
use crate::error::{Error, SqlState};
use crate::forms;
use crate::pg::binder::ROW;
use crate::pg::spi;
use crate::rule::word_at;

pub fn in_expression(mut error: Error, text: &str, table: &Table) -> Error {
    let word = word_at(text, error.position).unwrap_or_default();
    match error.code {
        SqlState::UNDEFINED_COLUMN => {
            // For a subquery's columns, the server's hint names the nearest.
            let hint = error.hint.clone().unwrap_or_default();
            let hinted = hint
                .split('"')
                .nth(1)
                .and_then(|name| name.rsplit('.').next());
            let own = table.layout.columns().map(|column| column.name.as_str());
            error.suggest(&word, own.chain(hinted))
        }
        SqlState::UNDEFINED_FUNCTION if !word.is_empty() && error.message.contains(&format!("{word}(")) => {
            let functions = spi::catalog("SELECT DISTINCT proname FROM pg_proc ORDER BY 1", &[]);
            let known = || {
                forms::names()
                    .into_iter()
                    .chain(functions.iter().map(|record| record.text(0)))
            };
            let cut_short = forms::names().into_iter().find(|form| word.len() > 3 && form.starts_with(&word));
            match cut_short {
                _ if known().any(|name| name == word) => error,
                Some(form) => error.propose(form),
                None => error.suggest(&word, known()),
            }
        }
        SqlState::SYNTAX if error.hint.is_none() => {
            error.hint("A rule is a condition like amount >= 0, or a form like not_null(email) or unique(a, b).")
        }
        SqlState::GROUPING_ERROR if error.message.contains("not allowed in WHERE") => Error::invalid(
            "an aggregate is allowed only in per_batch, drift, per_group, whole_table and subqueries",
        ),
        SqlState::DATATYPE_MISMATCH if error.message.contains("a check") => {
            error.message = error.message.replace("argument of a check", "it");
            error
        }
        _ => {
            error.message = error
                .message
                .replace(" in WHERE", " in a rule")
                .replace(" in HAVING", " in a rule");
            error
        }
    }
}

/// For what is found only when the rule's whole query is analysed.
pub fn in_query(error: Error) -> Error {
    let name = error.message.split('"').nth(1).filter(|_| error.code == SqlState::GROUPING_ERROR);
    match name.and_then(|name| name.strip_prefix(ROW)?.strip_prefix('.')) {
        Some(column) => Error::invalid(format!(
            "column \"{column}\" must be inside an aggregate, or be a key of per_group"
        )),
        None => error,
    }
}
