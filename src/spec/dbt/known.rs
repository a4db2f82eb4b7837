//! The tests that have a rule, and why the others have none.

use serde_json::Value;

use super::meaning::Meaning;
use super::reader::Reader;
use super::test::{NOTES, SETTINGS};
use super::{aggregates, comparisons, patterns, sequences, uniqueness, values};
use crate::error::{Error, Result};
use crate::spec::import::cannot;
use crate::spec::yaml::Mapping;

type Translate = fn(&Reader) -> Result<Meaning>;

pub struct Known {
    /// In lower case, and with its package only where two packages share the name.
    name: &'static str,
    /// Its own arguments, with spaces between.
    arguments: &'static str,
    pub translate: Translate,
}

pub const fn test(name: &'static str, arguments: &'static str, translate: Translate) -> Known {
    Known { name, arguments, translate }
}

const FAMILIES: [&[Known]; 6] = [
    values::TESTS,
    patterns::TESTS,
    uniqueness::TESTS,
    aggregates::TESTS,
    comparisons::TESTS,
    sequences::TESTS,
];

pub fn find(kind: &str) -> Result<&'static Known> {
    let full = kind.to_ascii_lowercase();
    let packages = ["dbt_utils.", "dbt_expectations.", "dbt."];
    let bare = packages.iter().find_map(|package| full.strip_prefix(package)).unwrap_or(&full);
    let named = |name: &str| FAMILIES.into_iter().flatten().find(|known| known.name == name);
    named(&full).or_else(|| named(bare)).ok_or_else(|| untranslated(bare))
}

pub fn depends_on_time() -> Error {
    cannot("its verdict changes as time passes, with no write")
}

fn untranslated(kind: &str) -> Error {
    match kind {
        "recency"
        | "expect_row_values_to_have_recent_data"
        | "expect_grouped_row_values_to_have_recent_data"
        | "expect_column_values_to_be_within_n_moving_stdevs" => depends_on_time(),
        "expect_column_values_to_be_of_type" | "expect_column_values_to_be_in_type_list" => {
            cannot("it is about a column's type, which no write changes")
        }
        "expect_column_to_exist"
        | "expect_table_column_count_to_be_between"
        | "expect_table_column_count_to_equal"
        | "expect_table_column_count_to_equal_other_table"
        | "expect_table_columns_to_contain_set"
        | "expect_table_columns_to_not_contain_set"
        | "expect_table_columns_to_match_ordered_list"
        | "expect_table_columns_to_match_set" => {
            cannot("it is about which columns the table has, which no write changes")
        }
        _ => cannot("it is not a test of dbt, dbt-utils or dbt-expectations")
            .suggest(kind, FAMILIES.into_iter().flatten().map(|known| known.name)),
    }
}

impl Known {
    pub fn admit_arguments(&self, settings: &Value) -> Result<()> {
        let own: Vec<&str> = self.arguments.split_whitespace().collect();
        let Some(key) = settings.other_key(&[&own, &SETTINGS, &NOTES]) else { return Ok(()) };
        settings
            .refuse_misspelt(&[&own[..], &SETTINGS, &NOTES, &["arguments", "config"]].concat())?;
        Err(cannot(format!("its argument \"{key}\" is not known")))
    }
}
