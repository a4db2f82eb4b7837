//! Keeping the user's text of a check in step with what the check means.

use std::collections::BTreeSet;

use crate::catalog::definition::{Bound, Definition};
use crate::catalog::table::Table;
use crate::check::trees::Trees;
use crate::manage::bind;
use crate::pg::error::attempt;
use crate::pg::expr::Expr;
use crate::pg::session::{with_fixed_syntax, with_literal_style};
use crate::rule::{Rename, respellings};

/// A rule and its filter.
type Text = (String, Option<String>);

/// Text for a check whose `bound` has just been printed from `trees`. `None` if whatever is
/// written would be read with other functions or operators.
pub fn text(
    table: &Table,
    check: &Definition,
    trees: &Trees,
    rename: Option<&Rename>,
) -> Option<Text> {
    with_literal_style(check.written_under.as_ref(), || {
        reworded(table, check, trees, rename).or_else(|| printed(table, &check.bound, trees))
    })
}

fn read(table: &Table, rule: &str, filter: Option<&str>, like: &Bound) -> Option<Bound> {
    let bind = if like.is_form() { bind::bind_form } else { bind::bind };
    let (bound, _) = bind(table, rule, filter, &like.text_path()).ok()?;
    Some(Bound { search_path: like.search_path.clone(), events: like.events.clone(), ..bound })
}

/// The user's own rule and filter, with as little changed as keeps their meaning.
fn reworded(
    table: &Table,
    check: &Definition,
    trees: &Trees,
    rename: Option<&Rename>,
) -> Option<Text> {
    let spellings = |text: &String| {
        rename.map_or_else(|| vec![text.clone()], |rename| respellings(text, rename))
    };
    let bound = &check.bound;
    let means = |rule: &str, filter: Option<&str>, meant: &Bound| {
        read(table, rule, filter, bound).as_ref() == Some(meant)
    };
    let Some(filter) = &check.filter else {
        let rule = spellings(&check.rule).into_iter().find(|rule| means(rule, None, bound))?;
        return Some((rule, None));
    };
    let print_rule = || trees.without_filter().print(table.id, bound.search_path.clone());
    let unfiltered = attempt(|| table.run(print_rule)).ok()?;
    let rule = spellings(&check.rule).into_iter().find(|rule| means(rule, None, &unfiltered))?;
    let filter = spellings(filter).into_iter().find(|filter| means(&rule, Some(filter), bound))?;
    Some((rule, Some(filter)))
}

/// The server's wording. Reading it makes each `IN` NULL-safe once more, so only what it calls
/// can be compared.
fn printed(table: &Table, bound: &Bound, trees: &Trees) -> Option<Text> {
    let plain = |expression: &Expr| expression.plain_sql(&table.name);
    let (rule, filter) = with_fixed_syntax(&bound.text_path(), || {
        (trees.rule.map(plain).to_string(), trees.filter.as_ref().map(plain))
    });
    let called = |bound: &Bound| -> BTreeSet<String> {
        bound.calls.iter().chain(&bound.operators).cloned().collect()
    };
    let again = read(table, &rule, filter.as_deref(), bound);
    again.is_none_or(|again| called(&again) == called(bound)).then_some((rule, filter))
}
