//! dbt-expectations' tests of patterns. It hands them to PostgreSQL, so they need no translating.

use super::known::{Known, test};
use super::meaning::Meaning;
use super::reader::{Reader, between_quotes, missing_list};
use crate::error::Result;
use crate::spec::sql::string;
use crate::spec::yaml::Mapping;

const REGEX: &str = "regex is_raw flags row_condition";
const REGEXES: &str = "regex_list match_on is_raw flags row_condition";
const LIKE: &str = "like_pattern row_condition";
const LIKES: &str = "like_pattern_list match_on row_condition";

pub const TESTS: &[Known] = &[
    test("expect_column_values_to_match_regex", REGEX, |test| regex(test, "regex", true)),
    test("expect_column_values_to_not_match_regex", REGEX, |test| regex(test, "regex", false)),
    test("expect_column_values_to_match_regex_list", REGEXES, |test| {
        regex(test, "regex_list", true)
    }),
    test("expect_column_values_to_not_match_regex_list", REGEXES, |test| {
        regex(test, "regex_list", false)
    }),
    test("expect_column_values_to_match_like_pattern", LIKE, |test| {
        like(test, "like_pattern", "LIKE")
    }),
    test("expect_column_values_to_not_match_like_pattern", LIKE, |test| {
        like(test, "like_pattern", "NOT LIKE")
    }),
    test("expect_column_values_to_match_like_pattern_list", LIKES, |test| {
        like(test, "like_pattern_list", "LIKE")
    }),
    test("expect_column_values_to_not_match_like_pattern_list", LIKES, |test| {
        like(test, "like_pattern_list", "NOT LIKE")
    }),
];

/// `condition` holds for the pattern at `key`, or for any or all of those listed there.
fn for_patterns(test: &Reader, key: &str, condition: impl Fn(String) -> String) -> Result<Meaning> {
    let settings = test.settings();
    let patterns =
        if key.ends_with("_list") { settings.texts(key)? } else { vec![settings.required(key)?] };
    if patterns.is_empty() {
        return Err(missing_list(key));
    }
    let literals = patterns.into_iter().map(|pattern| string(&between_quotes(pattern)));
    let joint = if settings.text("match_on")? == Some("all") { " AND " } else { " OR " };
    Ok(Meaning::of_each_row(literals.map(condition).collect::<Vec<_>>().join(joint)))
}

/// NULL counts as no match.
fn regex(test: &Reader, key: &str, must_match: bool) -> Result<Meaning> {
    let text = test.column()?.as_text();
    // `g` asks for every match, and one is enough.
    let flags = test.settings().text("flags")?.unwrap_or_default().replace('g', "");
    for_patterns(test, key, |pattern| match (flags.is_empty(), must_match) {
        (true, true) => format!("({text} ~ {pattern}) IS TRUE"),
        (true, false) => format!("{text} !~ {pattern}"),
        (false, _) => {
            let not = if must_match { "NOT " } else { "" };
            format!("regexp_match({text}, {pattern}, {}) IS {not}NULL", string(&flags))
        }
    })
}

/// As in dbt, this sees the padding of `char(n)`.
fn like(test: &Reader, key: &str, operator: &str) -> Result<Meaning> {
    let column = test.column()?.sql;
    for_patterns(test, key, |pattern| format!("{column} {operator} {pattern}"))
}
