//! Keeping a few failing rows for the report.

use std::collections::BTreeMap;

use serde_json::Value;

use super::compiled::{Compiled, Term, may_read_anything};
use super::delta::RowChange;
use super::search::Part;
use super::{Check, observed};
use crate::error::{SqlState, cut};
use crate::pg::error::attempt;
use crate::pg::row::Row;
use crate::pg::{self, Oid, session};
use crate::report::{ANY_COLUMN, Cell, Finding, OWNER_ONLY, Sample, VALUE_CHARS, Verdict};
use crate::{rule, settings};

struct Field {
    index: usize,
    name: String,
    sources: Vec<(u32, i16)>,
    essential: bool,
}

/// Does no work until the first failing row.
pub struct Sampler {
    groups: bool,
    observes: bool,
    limit: usize,
    fields: Vec<Field>,
    /// The places and names of the columns that become [`Sample::filled`].
    filled: Vec<(usize, String)>,
    sample: Sample,
}

impl Sampler {
    /// For rows in the table's layout.
    pub fn of_rows() -> Self {
        Self {
            groups: false,
            observes: false,
            limit: settings::sample_rows(),
            fields: Vec::new(),
            filled: Vec::new(),
            sample: Sample::default(),
        }
    }

    /// For rows that start with a group's keys. If it `observes`, each one kept takes a query.
    pub fn of_groups(observes: bool) -> Self {
        Self { groups: true, observes, ..Self::of_rows() }
    }

    /// For the rows that a part of an assertion gives.
    pub fn of_offenders(check: &Check, compiled: &Compiled, part: &Part) -> Self {
        // A computed value could tell of anything that the rule reads, or that a function of it does.
        let tables = compiled.contents.relations.iter();
        let mut everything: Vec<(u32, i16)> = tables.map(|table| (table.to_u32(), 0)).collect();
        let owner_only = (check.table.id.to_u32(), OWNER_ONLY);
        everything.extend(may_read_anything(&compiled.contents).then_some(owner_only));
        let field = |field: &pg::search::Field| Field {
            index: field.index,
            name: cut(&field.name, VALUE_CHARS, "..."),
            sources: field.origin.map_or_else(
                || everything.clone(),
                |(table, number)| vec![(table.to_u32(), number)],
            ),
            essential: field.is_essential,
        };
        let (fields, any) = (part.fields.iter().map(field).collect::<Vec<_>>(), Self::of_rows());
        Self { limit: if fields.is_empty() { 0 } else { any.limit }, fields, ..any }
    }

    pub fn has_room(&self) -> bool {
        self.sample.rows.len() < self.limit
    }

    /// Takes note of a failing row, and does not keep it.
    pub fn pass_over(&mut self, check: &Check, row: Row) {
        if self.sample.seen == 0 {
            self.filled = required_columns(check);
        }
        self.sample.seen += 1;
        self.filled.retain(|(index, _)| !row.is_null(*index));
    }

    /// Call it as the owner: printing a value can run a cast to json.
    pub fn add(&mut self, check: &Check, row: Row) {
        self.pass_over(check, row);
        let Some(Ok(compiled)) = self.has_room().then(|| check.compiled()) else {
            return;
        };
        if self.fields.is_empty() {
            self.fields = if self.groups {
                group_fields(check, compiled)
            } else {
                row_fields(check, &compiled.contents.columns)
            };
        }
        let cell = |field: &Field| Cell {
            column: field.name.clone(),
            value: value(row, field.index),
            essential: field.essential,
            shown: None,
            sources: field.sources.clone(),
            visible: false,
        };
        // A row that cannot be printed is left out: a warning must not fail for its sample.
        match attempt(|| check.under_own_settings(|| self.fields.iter().map(cell).collect())) {
            Ok(cells) => {
                self.sample.rows.push(cells);
                self.sample
                    .observed
                    .extend(self.observes.then(|| observed::of_group(check, compiled, row)));
            }
            Err(_) => self.limit -= 1,
        }
    }

    /// Like [`Self::add`]. An update shows both values of each column that it changed.
    pub fn add_change(&mut self, check: &Check, change: RowChange) {
        let Some(Ok(compiled)) = self.has_room().then(|| check.compiled()) else {
            return self.pass_over(check, change.row());
        };
        let (old, new) = match change {
            RowChange::Updated { old, new } => (old, new),
            RowChange::Inserted(row) | RowChange::Deleted(row) => (row, row),
        };
        let is_changed = |number: &i16| !old.same_as(new, &[*number]);
        let mut named = compiled.contents.columns.clone();
        named.extend(check.table.readable.iter().copied().filter(is_changed));
        self.fields = row_fields(check, &named);
        let earlier = self.sample.rows.len();
        self.add(check, new);
        let Some(cells) = self.sample.rows.get_mut(earlier) else { return };
        let show_both = || {
            for (cell, field) in cells.iter_mut().zip(&self.fields) {
                if is_changed(&(field.index as i16 + 1)) {
                    cell.show_change_from(&value(old, field.index), pg::ellipsis());
                }
            }
        };
        // A value that cannot be printed leaves the new one to stand alone.
        _ = attempt(|| check.under_own_settings(show_both));
    }

    pub fn finish(self) -> Sample {
        Sample { filled: self.filled.into_iter().map(|(_, name)| name).collect(), ..self.sample }
    }
}

/// The columns that a `not_null` names only as themselves. Of an expression, any may be to blame.
fn required_columns(check: &Check) -> Vec<(usize, String)> {
    let (Ok(compiled), SqlState::NOT_NULL_VIOLATION) =
        (check.compiled(), check.properties().sql_state)
    else {
        return Vec::new();
    };
    // A term may be the old row's column.
    if compiled.contents.names_versions {
        return Vec::new();
    }
    let terms = &compiled.terms;
    let is_computed_from =
        |number: &i16| terms.iter().any(|it| it.column.is_none() && it.columns.contains(number));
    let plain = terms.iter().filter_map(|it| it.column).filter(|it| !is_computed_from(it));
    let columns = plain.filter_map(|number| check.table.layout.column(number));
    columns.map(|it| (it.index(), it.name.clone())).collect()
}

/// Beyond this many, no format would show them.
const MOST_FIELDS: usize = 100;

/// The key and the `named` columns come first.
fn row_fields(check: &Check, named: &[i16]) -> Vec<Field> {
    let table = &check.table;
    let essential: Vec<i16> = table.key.iter().chain(named).copied().collect();
    let mut fields: Vec<Field> = Vec::new();
    let readable =
        essential.iter().chain(&table.readable).filter(|number| table.readable.contains(number));
    for column in readable.filter_map(|number| table.layout.column(*number)) {
        if fields.len() < MOST_FIELDS && fields.iter().all(|field| field.index != column.index()) {
            fields.push(Field {
                index: column.index(),
                name: column.name.clone(),
                sources: vec![(table.id.to_u32(), column.number)],
                essential: essential.contains(&column.number),
            });
        }
    }
    fields
}

fn group_fields(check: &Check, compiled: &Compiled) -> Vec<Field> {
    let written = rule::parse(&check.definition.rule, &[check.properties().name])
        .map(|call| call.positional)
        .unwrap_or_default();
    let field = |(index, key): (usize, &Term)| {
        let column = key.column.and_then(|number| check.table.layout.column(number));
        let name = column.map(|column| &column.name).or(written.get(index)).unwrap_or(&key.sql);
        Field {
            index,
            name: cut(name, VALUE_CHARS, "..."),
            sources: key.columns.iter().map(|number| (check.table.id.to_u32(), *number)).collect(),
            essential: true,
        }
    };
    compiled.keys().iter().enumerate().map(field).collect()
}

pub fn value(row: Row, index: usize) -> Value {
    let shortened = |text: &str| Value::String(cut(text, VALUE_CHARS, pg::ellipsis()));
    let Some(json) = row.json(index) else {
        return Value::Null;
    };
    let small = json.len() <= VALUE_CHARS;
    match (small || json.starts_with('"')).then(|| serde_json::from_str(&json)) {
        // A json value can spell characters that neither jsonb nor this database can hold.
        _ if json.contains("\\u") => shortened(&row.text(index).unwrap_or_default()),
        Some(Ok(Value::String(text))) => shortened(&text),
        Some(Ok(value)) if !has_vast_number(&value) => value,
        _ => shortened(&json),
    }
}

/// jsonb spells out every digit of `1e9999`, and cannot hold `1e999999` at all.
fn has_vast_number(value: &Value) -> bool {
    match value {
        Value::Number(number) => number
            .as_str()
            .split_once(['e', 'E'])
            .is_some_and(|(_, exponent)| exponent.trim_start_matches(['+', '-']).len() > 2),
        Value::Array(items) => items.iter().any(has_vast_number),
        Value::Object(members) => members.values().any(has_vast_number),
        _ => false,
    }
}

/// Marks the cells that the current user could have read for itself. `written` are the relations
/// that its statement named.
pub fn reveal(verdict: &mut Verdict, written: &[Oid]) {
    conceal_values(verdict, written);
    if (verdict.sample.rows.is_empty() && verdict.observed.is_empty())
        || written.iter().any(|each| session::row_security_applies(*each))
    {
        return;
    }
    let (mut allowed, owner) = (BTreeMap::new(), Oid::from_u32(verdict.label.owner));
    let mut may_select = |&(table, column): &(u32, i16)| {
        *allowed.entry((table, column)).or_insert_with(|| {
            !session::row_security_applies(table.into())
                && match column {
                    OWNER_ONLY => session::acts_as(owner),
                    ANY_COLUMN => session::may_select_any(table.into()),
                    0 => session::may_select_all(table.into()),
                    _ => session::may_select(table.into(), column),
                }
        })
    };
    let own = Oid::from_u32(verdict.label.table_id);
    let is_hidden = session::row_security_applies(own);
    let Sample { rows, observed, .. } = &mut verdict.sample;
    for cell in rows.iter_mut().chain(observed).flatten().chain(&mut verdict.observed) {
        cell.visible = !is_hidden && cell.sources.iter().all(&mut may_select);
    }
}

/// The error of a failed cast shows the value, which may come from anything that the rule reads.
fn conceal_values(verdict: &mut Verdict, written: &[Oid]) {
    let (label, Finding::CouldNotRun(error)) = (&verdict.label, &mut verdict.finding) else {
        return;
    };
    let shows_values = error.code.in_class("22") || error.code == SqlState::SYNTAX;
    let value =
        error.message.find(|char: char| char == '"' || char == ':' || char.is_ascii_digit());
    let Some(value) = value.filter(|_| shows_values) else {
        return;
    };
    let mut tables = label.reads.iter().chain([&label.table_id]).map(|table| Oid::from_u32(*table));
    let may_see = settings::sample_rows() > 0
        && (!label.runs_user_code || session::acts_as(Oid::from_u32(label.owner)))
        && !written.iter().any(|table| session::row_security_applies(*table))
        && tables
            .all(|table| session::may_select_all(table) && !session::row_security_applies(table));
    if !may_see {
        error.message = format!("{} ...", error.message[..value].trim_end());
        error.hint = None;
    }
}
