//! From a user's text to a bound rule, and from a stored rule back to trees.

use std::rc::Rc;

use super::reword;
use crate::catalog::definition::{Bound, Definition};
use crate::catalog::table::{self, Table, column_sql};
use crate::catalog::timescale;
use crate::check::Check;
use crate::check::trees::{Trees, expectation, vet_shape};
use crate::citus;
use crate::error::{Error, Result, SqlState};
use crate::forms;
use crate::pg::binder::{Binder, Expect, ROW};
use crate::pg::error::attempt;
use crate::pg::expr::{Contents, Expr};
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::{self, with_path};
use crate::pg::{self, Oid, keys, names, spi};
use crate::rule::{self, Events, Filter, Properties, Request, Role, Subject};

/// Stable functions that nonetheless run SQL text or read whole schemas.
const RUNS_SQL: [&str; 7] = [
    "table_to_xml",
    "schema_to_xml",
    "database_to_xml",
    "query_to_xml",
    "crosstab",
    "connectby",
    "xpath_table",
];

/// Binds a stored check from its user's text again, as that was first read.
pub fn redefine(table: &Rc<Table>, old: Definition) -> Result<Definition> {
    let define = || define(table, &old.request(), &old.bound.text_path());
    let bound = session::with_literal_style(old.written_under.as_ref(), define)?.bound;
    let bound = Bound { search_path: old.bound.search_path.clone(), ..bound };
    Ok(Definition { bound, ..old })
}

/// Checks everything about a request that needs no rows.
pub fn define(table: &Rc<Table>, request: &Request, search_path: &[String]) -> Result<Definition> {
    let refuse = |error: Error| error.about(&table.name, &request.rule);
    request.vet_name().map_err(refuse)?;
    let read = if request.is_form { bind_form } else { bind };
    let (mut bound, has_subquery) =
        read(table, &request.rule, request.filter.as_deref(), search_path).map_err(refuse)?;
    let form = forms::named(&bound.rule.form);
    let mut options = request.options.clone();
    if let Some(text) = &options.events {
        bound.events = Some(events(table, text, form.properties()).map_err(refuse)?);
        options.events = bound.events_text();
    }
    if bound.events.is_some() {
        options = options.settle_on_changes().map_err(refuse)?;
    }
    let options = options.settle(form.properties(), has_subquery, &forms::all()).map_err(refuse)?;
    form.vet_options(&bound.rule, &options).map_err(refuse)?;
    let mut definition = Definition::new(request, options, bound, session::literal_style());
    definition.validated |= definition.judges_only_writes(form.properties());
    if (citus::is_installed() || timescale::is_installed())
        && let Err(error) = Check::unstored(table, &definition, form).compiled()
        && error.code == SqlState::NOT_SUPPORTED
    {
        return Err(refuse(error));
    }
    Check::rehearse(table, &definition, form)
        .map_err(|error| refuse(as_refusal(reword::in_query(error))))?;
    Ok(definition)
}

/// Whether a check on `table` may put its triggers on `read`.
pub fn vet_guarded(table: &Table, read: Oid) -> Result<()> {
    let owner = table.owner.expect("an edited table has an owner");
    let verdict = table::vet(&Relation::open(read, Lock::Read)).and_then(|()| {
        if session::may_create_triggers(owner, read) {
            return Ok(());
        }
        let name = names::relation(read).unwrap_or_default();
        let why = format!("the table's owner lacks the TRIGGER privilege on {name}");
        Err(Error::new(SqlState::NO_PRIVILEGE, why))
    });
    verdict.map_err(|mut error| {
        error.message = format!("it cannot be guarded: {}", error.message);
        error
    })
}

/// The option `events`, with its columns as SQL and in the table's order.
fn events(table: &Table, text: &str, form: &Properties) -> Result<Events<String>> {
    if form.subject != Subject::Row {
        return Err(Error::invalid("events fits only expressions and not_null"));
    }
    let events = Events::parse(text)?;
    if let Some(name) = events.columns.iter().find(|name| table.layout.named(name).is_none()) {
        let known = table.layout.columns().map(|column| column.name.as_str());
        let why = format!("in its events: column \"{name}\" does not exist");
        return Err(Error::invalid(why).suggest(name, known));
    }
    let named = table.layout.columns().filter(|column| events.columns.contains(&column.name));
    let sql = || named.map(|column| column_sql(ROW, column)).collect();
    Ok(events.with_columns(session::with_fixed_syntax(&[], sql)))
}

/// The events of a rule that is given none. Only a rule on changes has any.
fn default_events(trees: &Trees) -> Result<Option<Events<Expr>>> {
    let (form, names_versions) = (trees.form.properties(), trees.contents().names_versions);
    match trees.form.on_changes() {
        Some(_) if trees.rule.terms.iter().any(|term| term.contents().names_versions) => {
            Err(Error::invalid(format!("{} takes bare columns, without OLD or NEW", form.name)))
        }
        Some(form) => Ok(Some(form.events(&trees.rule))),
        None if names_versions && form.subject != Subject::Row => {
            Err(Error::invalid(format!("{} cannot name OLD or NEW", form.name))
                .hint("They fit expressions, not_null, and the filter of a rule on changes."))
        }
        None => Ok(names_versions.then_some(Events::UPDATE)),
    }
}

/// The bound rule, and whether it has a subquery.
pub fn bind(
    table: &Table,
    rule: &str,
    filter: Option<&str>,
    search_path: &[String],
) -> Result<(Bound, bool)> {
    let mut newer = forms::names();
    newer.retain(|name| forms::named(name).properties().yields_to_function);
    let calls_newer = |text: &str| rule::parse_condition(text, &newer).is_err();
    let as_functions = calls_newer(rule)
        .then(|| bind_with(table, rule, filter, search_path, &forms::reserved_names()));
    as_functions
        .and_then(Result::ok)
        .map_or_else(|| bind_form(table, rule, filter, search_path), Ok)
}

/// Like [`bind`], but no function of the user's stands in for the rule's own form.
pub fn bind_form(
    table: &Table,
    rule: &str,
    filter: Option<&str>,
    search_path: &[String],
) -> Result<(Bound, bool)> {
    let mut names = forms::reserved_names();
    names.extend(
        rule::first_word(rule)
            .and_then(|word| forms::names().into_iter().find(|name| *name == word)),
    );
    // A form inside an expression is better told as that than as an unknown function.
    bind_with(table, rule, filter, search_path, &names)
        .map_err(|error| forms::parse(rule, &forms::names()).err().unwrap_or(error))
}

/// Only `names` are taken as forms.
fn bind_with(
    table: &Table,
    rule: &str,
    filter: Option<&str>,
    search_path: &[String],
    names: &[&str],
) -> Result<(Bound, bool)> {
    let (parsed, roles) = forms::parse(rule, names)?;
    let in_filter = |mut error: Error| {
        error.message = format!("in its filter: {}", error.message);
        error
    };
    let filter = filter
        .map(|text| rule::parse_condition(text, &forms::reserved_names()))
        .transpose()
        .map_err(in_filter)?;
    let binder = Binder::new(table.id);
    let bind_one = |text: &String, role: Role, expect: Expect| {
        let bound = attempt(|| {
            let text = rule::with_blank_comments(text, pg::binder::has_standard_strings());
            let expression = binder.bind_as_written(&text, expect);
            match role {
                Role::Assertion => expression.without_stars(),
                Role::BatchValue | Role::BatchKey => {
                    expression.with_null_safe_in(false).json_as_jsonb()
                }
                _ => expression.with_null_safe_in(matches!(
                    role,
                    Role::AggregateCondition | Role::AggregateValue
                )),
            }
        });
        let expression = bound.map_err(|error| reword::in_expression(error, text, table))?;
        attempt(|| vet(&expression, role, table))??;
        Ok(expression)
    };
    let bind_all = || {
        let mut terms: Vec<Expr> = Vec::new();
        for (text, role) in parsed.terms.iter().zip(&roles) {
            let expect = match role {
                Role::State => Expect::Type(keys::base_type(terms[0].type_id())),
                _ => expectation(*role),
            };
            terms.push(bind_one(text, *role, expect)?);
        }
        let rule = parsed.with_terms(terms);
        let filter = filter
            .map(|text| bind_one(&text, Role::Condition, Expect::Condition))
            .transpose()
            .map_err(in_filter)?;
        let mut trees = Trees { form: forms::named(&rule.form), rule, roles, filter, events: None };
        trees.events = default_events(&trees)?;
        attempt(|| {
            vet_filter(&trees)?;
            Ok((trees.print(table.id, search_path.to_vec()), trees.contents().has_subquery))
        })?
    };
    table.run(|| with_path(search_path, bind_all)).map_err(as_refusal)
}

/// Whatever the server found wrong with the text is an invalid rule, apart from limits and
/// privileges.
pub(super) fn as_refusal(mut error: Error) -> Error {
    if !error.code.in_class("54") && error.code != SqlState::NO_PRIVILEGE {
        error.code = SqlState::INVALID_DEFINITION;
    }
    error
}

fn vet(expression: &Expr, role: Role, table: &Table) -> Result<()> {
    vet_shape(expression, role)?;
    let contents = expression.contents();
    for function in contents.functions.iter().map(|id| names::function(*id)) {
        let name = &function.name;
        if function.volatility == b'v' {
            return Err(Error::invalid(format!("function {name} is volatile"))
                .hint("A rule may call only IMMUTABLE and STABLE functions."));
        }
        if function.native && RUNS_SQL.iter().any(|stem| name.starts_with(stem)) {
            return Err(Error::invalid(format!("function {name} runs SQL text")));
        }
    }
    if contents.locks_rows || contents.samples_a_table {
        return Err(Error::invalid("a subquery cannot lock rows or use TABLESAMPLE"));
    }
    if role == Role::Key && contents.columns.contains(&0) {
        return Err(Error::invalid("a key must name its columns, not the whole row"));
    }
    if role == Role::Key && keys::is_pseudo_type(expression.type_id()) {
        return Err(Error::invalid("a key cannot be a row of values, which no index can hold")
            .hint("List the columns without parentheses of their own, like unique(a, b)."));
    }
    if role == Role::Key && !expression.is_immutable() {
        return Err(Error::invalid("a key must be immutable"));
    }
    if table.owner.is_none() {
        return Ok(());
    }
    if names_temporary_object(&contents) {
        return Err(Error::invalid("it names a temporary function, type, operator or collation"));
    }
    for read in contents.relations.iter().map(|id| Relation::open(*id, Lock::Read)) {
        if read.is_temporary() {
            return Err(Error::invalid(format!("it reads the temporary table {}", read.name())));
        }
        if session::row_security_applies(read.id()) {
            let why = format!("row security hides rows of {} from the table's owner", read.name());
            return Err(Error::new(SqlState::NO_PRIVILEGE, why));
        }
    }
    Ok(())
}

fn names_temporary_object(contents: &Contents) -> bool {
    let Contents { functions, types, operators, collations, .. } = contents;
    let temporary = "SELECT FROM pg_proc WHERE oid = ANY ($1::oid[]) AND pronamespace = pg_my_temp_schema()
         UNION SELECT FROM pg_type WHERE oid = ANY ($2::oid[]) AND typnamespace = pg_my_temp_schema()
         UNION SELECT FROM pg_operator WHERE oid = ANY ($3::oid[]) AND oprnamespace = pg_my_temp_schema()
         UNION SELECT FROM pg_collation WHERE oid = ANY ($4::oid[]) AND collnamespace = pg_my_temp_schema()";
    let mut named = [functions, types, operators, collations].into_iter().flatten();
    !named.all(|id| pg::is_built_in(*id))
        && !spi::catalog(temporary, &[functions, types, operators, collations]).is_empty()
}

fn vet_filter(trees: &Trees) -> Result<()> {
    let Some(filter) = &trees.filter else {
        return Ok(());
    };
    let Properties { name, filter: allowed, .. } = trees.form.properties();
    match allowed {
        Filter::Immutable if !filter.is_immutable() => {
            Err(Error::invalid(format!("the filter of {name} must be immutable")))
        }
        Filter::NoSubquery if filter.contents().has_subquery => {
            Err(Error::invalid(format!("the filter of {name} cannot hold a subquery")))
        }
        Filter::Refused => Err(Error::invalid(format!("{name} takes no filter"))
            .hint("Put the condition in the rule.")),
        Filter::Any | Filter::Immutable | Filter::NoSubquery => Ok(()),
    }
}
