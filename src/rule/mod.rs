//! The rule language: a rule's shape, its options, and the fixed facts of a form.
//!
//! Expressions stay text here. PostgreSQL's own parser reads them in `manage::bind`.

pub mod changes;
pub mod drift;
mod events;
mod fragments;
mod number;
mod options;
mod parse;
mod properties;
mod scan;
mod stored;
mod tokens;
mod unquote;

use std::fmt;

pub use events::Events;
pub use fragments::fragments;
pub use number::{Bounds, Rate, count};
pub use options::{KEY_FORMS, OnFailure, Options, Request};
pub use parse::{Call, parse, parse_condition};
pub use properties::{
    Cost, Filter, Index, Properties, Quarantine, Role, Sharding, Subject, Timing,
};
pub use scan::scan_within;
pub use tokens::{
    DottedName, Rename, dotted_names, first_word, names_in, parameters, quote_name, respellings,
    spells_whole_row, with_blank_comments, word_at,
};

/// The form of a rule that is a plain condition, and so has no form's name around it.
pub const EXPRESSION: &str = "expression";

/// A form with its arguments. The expressions are `E`: the user's text, bound trees, or the SQL
/// that those print as.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule<E> {
    pub form: String,
    pub terms: Vec<E>,
    pub constants: Vec<Constant>,
}

/// An argument that is a number, such as `max => 0.1`, in its shortest spelling. An unnamed
/// one is stored as a JSON number, and must be spelt like one.
#[derive(Clone, Debug, PartialEq)]
pub struct Constant {
    pub name: Option<String>,
    pub value: String,
}

impl Constant {
    pub fn named(name: &str, value: impl ToString) -> Self {
        Self { name: Some(name.to_owned()), value: value.to_string() }
    }

    pub fn unnamed(value: impl ToString) -> Self {
        Self { name: None, value: value.to_string() }
    }
}

impl<E> Rule<E> {
    pub fn new(form: &str, terms: Vec<E>) -> Self {
        Self { form: form.to_owned(), terms, constants: Vec::new() }
    }

    pub fn with(self, constants: Vec<Constant>) -> Self {
        Self { constants, ..self }
    }

    /// The same rule with other terms in place of its own.
    pub fn with_terms<T>(&self, terms: Vec<T>) -> Rule<T> {
        Rule { form: self.form.clone(), terms, constants: self.constants.clone() }
    }

    pub fn map<T>(&self, convert: impl FnMut(&E) -> T) -> Rule<T> {
        self.with_terms(self.terms.iter().map(convert).collect())
    }

    pub fn constant(&self, name: Option<&str>) -> Option<&str> {
        let found = self.constants.iter().find(|constant| constant.name.as_deref() == name);
        found.map(|constant| constant.value.as_str())
    }
}

/// Prints the rule as a user would write it.
impl fmt::Display for Rule<String> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let constants = self.constants.iter().map(|Constant { name, value }| match name {
            Some(name) => format!("{name} => {value}"),
            None => value.clone(),
        });
        let arguments = self.terms.iter().cloned().chain(constants).collect::<Vec<_>>().join(", ");
        let arguments = changes::arguments(self).unwrap_or(arguments);
        match self.form.as_str() {
            EXPRESSION => out.write_str(&arguments),
            form => write!(out, "{form}({arguments})"),
        }
    }
}
