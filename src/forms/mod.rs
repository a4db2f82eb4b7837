//! The forms of rule. Each has a file of its own, and one line in the list below.

use std::rc::Rc;

use crate::catalog::definition::Definition;
use crate::catalog::table::Table;
use crate::catalog::triggers::Stored;
use crate::check::Check;
use crate::check::form::Form;
use crate::check::trees::Trees;
use crate::error::{Error, Result, SqlState, shorten};
use crate::pg::Oid;
use crate::rule;
use crate::rule::{EXPRESSION, Properties, Role, Rule};

mod shared;

macro_rules! register {
    ($($module:ident::$form:ident,)*) => {
        $(mod $module;)*
        static ALL: &[&dyn Form] = &[$(&$module::$form),*];
    };
}

// In the order in which messages list them.
register! {
    expression::Expression,
    not_null::NotNull,
    unique::Unique,
    min_rows::MinRows,
    row_count::RowCount,
    null_rate::NullRate,
    distinct_count::DistinctCount,
    batch_unique::BatchUnique,
    per_batch::PerBatch,
    drift::Drift,
    per_group::PerGroup,
    whole_table::WholeTable,
    acyclic::Acyclic,
    assertion::Assertion,
    immutable::Immutable,
    append_only::AppendOnly,
    transitions::Transitions,
}

/// As many columns as an index can have.
const MAX_KEYS: usize = 32;

pub fn all() -> Vec<&'static Properties> {
    ALL.iter().map(|form| form.properties()).collect()
}

/// The names that a rule can call.
pub fn names() -> Vec<&'static str> {
    all().into_iter().map(|form| form.name).filter(|name| *name != EXPRESSION).collect()
}

/// Those of them that no function of the user's can stand in for.
pub fn reserved_names() -> Vec<&'static str> {
    names().into_iter().filter(|name| !named(name).properties().yields_to_function).collect()
}

pub fn named(name: &str) -> &'static dyn Form {
    ALL.iter().copied().find(|form| form.properties().name == name).unwrap_or_else(|| {
        let name = shorten(name);
        Error::invalid(format!(
            "CHECK_INVALID: a check's definition cannot be read: there is no form \"{name}\""
        ))
        .hint("Install the release of croft_checks that wrote it, or a later one.")
        .raise()
    })
}

pub fn of(definition: &Definition) -> &'static dyn Form {
    named(&definition.bound.rule.form)
}

pub fn check(table: &Rc<Table>, stored: &Stored) -> Rc<Check> {
    Check::new(table, stored, of(&stored.definition))
}

/// Binds a stored rule. Raises if something that it names is gone.
pub fn trees(table: Oid, definition: &Definition) -> Trees {
    Trees::read(table, &definition.bound, of(definition))
}

/// A user's text as a rule, with what each of its terms is for.
pub fn parse(text: &str, names: &[&str]) -> Result<(Rule<String>, Vec<Role>)> {
    let mut call = rule::parse(text, names)?;
    let known: Vec<&str> = all().iter().flat_map(|form| form.named_arguments).copied().collect();
    if let Some((name, _)) = call.named.iter().find(|(name, _)| !known.contains(&name.as_str())) {
        return Err(Error::invalid(format!("there is no argument \"{name}\"")).suggest(name, known));
    }
    let form = named(&call.form);
    let constants = form.take_constants(&mut call);
    let roles = form.roles(call.positional.len()).ok_or_else(|| form.properties().misuse())?;
    let rule = Rule::new(&call.form, call.positional).with(constants?);
    if roles.iter().filter(|role| role.is_key()).count() > MAX_KEYS {
        let why = format!("it has more than {MAX_KEYS} keys");
        return Err(Error::new(SqlState::LIMIT_EXCEEDED, why));
    }
    call.named.is_empty().then_some((rule, roles)).ok_or_else(|| form.properties().misuse())
}
