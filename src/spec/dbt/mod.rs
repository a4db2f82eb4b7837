//! dbt's `schema.yml`: the tests in the table's entry, each with the meaning that dbt gives it.

mod aggregates;
mod comparisons;
mod known;
mod meaning;
mod patterns;
mod project;
mod reader;
mod sequences;
mod test;
mod uniqueness;
mod values;

use serde_json::Value;

use super::import::{Import, Target, cannot};
use super::yaml::Mapping;
use crate::error::{Result, shorten};
use crate::rule::quote_name;
use project::{Entry, Project};
use test::Test;

const TEST_LISTS: [&str; 2] = ["data_tests", "tests"];

pub fn read(document: &Value, target: Target, import: &mut Import) -> Result<()> {
    let (project, shape) = (Project { document, target }, target.shape);
    let entry = shape.at("document", project.entry())?;
    for (index, column) in shape.at(&shape.name, entry.columns())?.into_iter().enumerate() {
        let name = shape.at(&format!("columns[{index}]"), column_name(column))?;
        read_tests(project, entry, column, Some(&name), import)?;
    }
    read_tests(project, entry, entry.holder_of_tests(), None, import)?;
    if entry.has_freshness() {
        import.add("freshness", Err(known::depends_on_time()), target)?;
    }
    Ok(())
}

/// `holder` is the table's entry, or that of `column`.
fn read_tests(
    project: Project,
    entry: Entry,
    holder: &Value,
    column: Option<&str>,
    import: &mut Import,
) -> Result<()> {
    let (target, shape) = (project.target, project.target.shape);
    let subject = shorten(column.unwrap_or(&shape.name));
    for list in TEST_LISTS {
        for item in shape.at(&subject, holder.list(list))? {
            let test = shape.at(&subject, Test::new(item, column))?;
            let what = format!("{} on {subject}", test.kind);
            let requests = match entry.is_enabled() {
                true => test.requests(project),
                false => Err(cannot("its model or source is not enabled")),
            };
            match requests {
                Ok(requests) => {
                    requests.into_iter().try_for_each(|each| import.add(&what, Ok(each), target))?
                }
                Err(why) => import.add(&what, Err(why), target)?,
            }
        }
    }
    if holder.has("constraints") {
        let why = cannot("dbt itself makes these, as native constraints");
        import.add(&format!("constraints on {subject}"), Err(why), target)?;
    }
    Ok(())
}

/// As dbt would put it into SQL.
fn column_name(column: &Value) -> Result<String> {
    column.refuse_misspelt(&TEST_LISTS)?;
    let name = column.required("name")?;
    Ok(match column.flag("quote")? {
        Some(true) => quote_name(name),
        _ => name.to_owned(),
    })
}

/// dbt also renders a value that is just a call of `var` or `env_var`.
fn is_template(text: &str) -> bool {
    let is_call = |name: &str| text.trim().starts_with(name) && text.trim().ends_with(')');
    text.contains("{{") || text.contains("{%") || is_call("var(") || is_call("env_var(")
}

#[cfg(test)]
mod tests {
    use crate::spec::import::{Format, outline};

    #[test]
    fn picks_the_entry_that_is_this_table() {
        let model = "models: [{name: orders, columns: [{name: id, tests: [unique]}]}]\n";
        let source = |schema| {
            format!(
                "sources: [{{name: {schema}, tables: [{{name: o, identifier: orders, \
                 columns: [{{name: id, tests: [not_null]}}]}}]}}]\n"
            )
        };
        for (text, rule) in [
            (source("raw"), "not_null(id)"),
            (source("raw") + model, "unique(id)"),
            (source("public") + model, "not_null(id)"),
        ] {
            assert_eq!(outline(&text, Format::Dbt).unwrap(), [rule]);
        }
    }

    #[test]
    fn reads_each_way_of_writing_a_test() {
        let text = "
models:
- name: Orders
  columns:
  - name: ID
    data_tests:
    - unique: {config: {severity: WARN, where: id > 0}}
    - {test_name: relationships, to: \"source('crm', 'customers')\", field: id}
    - accepted_values: {arguments: {values: [1, 2]}, severity: warn}
    - mine.is_even
    - not_null: {config: {error_if: '>10'}}";
        assert_eq!(
            outline(text, Format::Dbt).unwrap(),
            [
                "warn unique(id) if id > 0",
                "id IN (SELECT parent.id FROM crm.customers parent)",
                "warn id IN (1, 2)",
                "whole_table(count(*) FILTER (WHERE id IS NULL) <= 10)",
                "warn not_null(id)",
                "mine.is_even on ID: it is not a test of dbt, dbt-utils or dbt-expectations",
            ]
        );
    }
}
