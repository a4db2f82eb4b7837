//! The SQL that judges rules. It is built from printed trees, never from a user's text.
//!
//! Every builder calls the row `ROW`, and takes its rows from a [`Source`].

use super::Check;
use super::compiled::{Compiled, Term};
pub use crate::affected::all;
use crate::catalog::table::{Table, column_sql};
use crate::pg::binder::ROW;
use crate::pg::layout::Column;
use crate::pg::query::input_name;
use crate::pg::store::Rows;
use crate::pg::{Oid, keys, names};
use crate::report::Scope;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Table,
    /// Rows in the table's layout, which are the query's first input.
    Batch(&'a Rows),
}

impl<'a> Source<'a> {
    pub fn name(self, check: &Check) -> String {
        match self {
            Self::Table => check.table.sql.clone(),
            Self::Batch(_) => input_name(0),
        }
    }

    pub fn inputs(self) -> Vec<&'a Rows> {
        match self {
            Self::Table => Vec::new(),
            Self::Batch(rows) => vec![rows],
        }
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Table => Scope::Table,
            Self::Batch(_) => Scope::Batch,
        }
    }
}

pub fn list(terms: &[Term]) -> String {
    terms.iter().map(|term| format!("({})", term.sql)).collect::<Vec<_>>().join(", ")
}

/// `(a) AS k0, (b) AS k1`
pub fn numbered<'a>(expressions: impl IntoIterator<Item = &'a String>, prefix: &str) -> String {
    let items = expressions
        .into_iter()
        .enumerate()
        .map(|(index, sql)| format!("({sql}) AS {prefix}{index}"));
    items.collect::<Vec<_>>().join(", ")
}

/// Unlike `IS NULL`, these do not look inside a composite value.
pub fn is_null(value: &str) -> String {
    format!("({value}) IS NOT DISTINCT FROM NULL")
}

pub fn is_not_null(value: &str) -> String {
    format!("({value}) IS DISTINCT FROM NULL")
}

/// Equality as the type's default operator class has it.
pub fn equal(left: &str, right: &str, type_id: Oid) -> Option<String> {
    let operator = keys::operators(type_id).equality?;
    Some(names::operator_sql((left, type_id), operator, (right, type_id)))
}

/// False for a failing row. Under a filter, NULL marks a row that does not count, and the rule is
/// not evaluated for it.
pub fn row_test(compiled: &Compiled) -> String {
    let condition = compiled.row_condition.clone().expect("a row rule");
    match &compiled.filter {
        Some(filter) => format!("CASE WHEN {} THEN ({condition}) IS NOT FALSE END", filter.sql),
        None => condition,
    }
}

/// `FROM source ROW WHERE filter AND narrowing`
pub fn from(compiled: &Compiled, source: &str, narrowing: Option<&str>) -> String {
    let conditions =
        compiled.filter.iter().map(|filter| filter.sql.clone()).chain(narrowing.map(str::to_owned));
    format!("FROM {source} {ROW} WHERE {}", all(conditions))
}

pub fn select_rows(check: &Check) -> String {
    format!("SELECT {}", check.table.select_list().join(", "))
}

pub fn count_rows(compiled: &Compiled, source: &str, narrowing: Option<&str>) -> String {
    format!("SELECT count(*) {}", from(compiled, source, narrowing))
}

/// The rows that fail a row rule:
///
/// ```sql
/// SELECT ... FROM (SELECT * FROM source ROW WHERE filter AND narrowing OFFSET 0) ROW
/// WHERE violation
/// ```
///
/// `OFFSET 0` keeps the planner from trying the rule on rows that do not count.
pub fn failing_rows(
    table: &Table,
    compiled: &Compiled,
    source: &str,
    narrowing: Option<&str>,
) -> String {
    let select = format!("SELECT {}", table.select_list().join(", "));
    match &compiled.violation {
        None => format!("{select} FROM {source} {ROW} WHERE ({}) IS FALSE", row_test(compiled)),
        Some(violation) if compiled.filter.is_none() && narrowing.is_none() => {
            format!("{select} FROM {source} {ROW} WHERE {violation}")
        }
        Some(violation) => {
            let readable = table.readable.iter().filter_map(|number| table.layout.column(*number));
            let columns: Vec<String> = readable.map(|column| column_sql(ROW, column)).collect();
            let counted = from(compiled, source, narrowing);
            format!(
                "{select} FROM (SELECT {} {counted} OFFSET 0) {ROW} WHERE {violation}",
                columns.join(", ")
            )
        }
    }
}

/// `EXISTS (SELECT FROM (SELECT (a) AS k0, ... FROM input ROW ...) croft_key WHERE conditions)`
pub fn among_keys<'a>(
    keys: impl IntoIterator<Item = &'a String>,
    from: &str,
    conditions: impl IntoIterator<Item = String>,
) -> String {
    format!(
        "EXISTS (SELECT FROM (SELECT {} {from}) croft_key WHERE {})",
        numbered(keys, "k"),
        all(conditions)
    )
}

pub fn key_column(index: usize) -> String {
    format!("croft_key.k{index}")
}

/// True for the table's rows that share their keys with a row of the first input. Each bit of
/// `nulls` says that this key is NULL in both: `IS NOT DISTINCT FROM` could use no index.
pub fn shares_keys(compiled: &Compiled, nulls: u32) -> String {
    let keys = compiled.keys();
    // With no equality left, a join would compare every row with every other.
    if nulls.count_ones() as usize == keys.len() {
        return has_keys(compiled, nulls);
    }
    let condition = |(index, key): (usize, &Term)| match nulls >> index & 1 {
        1 => all([is_null(&key_column(index)), is_null(&key.sql)]),
        _ => equal(&key.sql, &key_column(index), key.type_id).expect("keys are sortable"),
    };
    let touched = from(compiled, &input_name(0), None);
    among_keys(keys.iter().map(|key| &key.sql), &touched, keys.iter().enumerate().map(condition))
}

/// True for the rows whose keys are the query's parameters.
pub fn has_keys(compiled: &Compiled, nulls: u32) -> String {
    let condition = |(index, key): (usize, &Term)| match nulls >> index & 1 {
        1 => is_null(&key.sql),
        _ => equal(&key.sql, &format!("${}", index + 1), key.type_id).expect("keys are sortable"),
    };
    all(compiled.keys().iter().enumerate().map(condition))
}

/// True for the rows that have the same primary key as one of `versions`, or without one, the same
/// `columns`. Equality is used where it can be, for the sake of indexes.
pub fn same_row_as(table: &Table, versions: &Rows, columns: &[i16], input: usize) -> String {
    let numbers = if table.primary_key.is_empty() { columns } else { &table.primary_key };
    let columns: Vec<&Column> =
        numbers.iter().filter_map(|number| table.layout.column(*number)).collect();
    let mut has_null = vec![false; columns.len()];
    versions.for_each(|row| {
        columns
            .iter()
            .zip(&mut has_null)
            .for_each(|(column, found)| *found |= row.is_null(column.index()))
    });
    let condition = |(column, has_null): (&&Column, bool)| {
        let (ours, theirs) = (column_sql(ROW, column), column_sql("croft_version", column));
        let equal = equal(&ours, &theirs, column.type_id).filter(|_| !has_null);
        equal.unwrap_or_else(|| {
            format!("ROW({ours})::record OPERATOR(pg_catalog.*=) ROW({theirs})::record")
        })
    };
    let conditions = all(columns.iter().zip(has_null).map(condition));
    format!("EXISTS (SELECT FROM {} croft_version WHERE {conditions})", input_name(input))
}
