//! A rule as the server's expression trees: read from stored SQL, and printed as it.

use std::collections::BTreeSet;

use super::form::Form;
use crate::catalog::definition::Bound;
use crate::catalog::table::Table;
use crate::error::{Error, Result};
use crate::pg;
use crate::pg::binder::{Binder, Expect};
use crate::pg::error::{OrRaise, attempt};
use crate::pg::expr::{Contents, Expr};
use crate::pg::session::with_fixed_syntax;
use crate::pg::{Oid, names};
use crate::rule::{Events, Role, Rule};

/// A rule and its filter, bound to objects by OID. They stay valid across a rename.
pub struct Trees {
    pub form: &'static dyn Form,
    pub rule: Rule<Expr>,
    /// Of the rule's terms.
    pub roles: Vec<Role>,
    pub filter: Option<Expr>,
    pub events: Option<Events<Expr>>,
}

impl Trees {
    /// Binds stored SQL. Raises if something that it names is gone.
    pub fn read(table: Oid, bound: &Bound, form: &'static dyn Form) -> Self {
        let roles = form
            .roles(bound.rule.terms.len())
            .unwrap_or_else(|| form.properties().misuse().raise());
        let binder = Binder::new(table);
        with_fixed_syntax(&bound.operator_path, || {
            let terms = bound.rule.terms.iter().zip(&roles).map(|(sql, &role)| {
                let expression = binder.bind(sql, expectation(role));
                vet_shape(&expression, role).or_raise();
                // As when it was first bound, or it would not print the same again.
                if role == Role::Assertion { expression.without_stars() } else { expression }
            });
            let trees = Self {
                form,
                rule: bound.rule.with_terms(terms.collect()),
                roles,
                filter: bound.filter.as_ref().map(|sql| binder.bind(sql, Expect::Condition)),
                events: bound
                    .events
                    .as_ref()
                    .map(|it| it.map(|sql| binder.bind(sql, Expect::Value))),
            };
            let keeps_operators =
                bound.operators.is_empty() || trees.operators() == bound.operators;
            if trees.calls() != bound.calls || !keeps_operators {
                let meant = [&bound.calls[..], &bound.operators].concat().join(", ");
                Error::invalid(format!(
                    "another function or operator has taken the place of one of: {meant}"
                ))
                .raise();
            }
            trees
        })
    }

    /// The terms that the rule compares rows by.
    pub fn keys(&self) -> &[Expr] {
        &self.rule.terms[..self.roles.iter().filter(|role| role.is_key()).count()]
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        let columns = self.events.iter().flat_map(|events| &events.columns);
        self.rule.terms.iter().chain(&self.filter).chain(columns).collect()
    }

    pub fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        self.expressions()
            .into_iter()
            .for_each(|expression| expression.add_contents(&mut contents));
        contents
    }

    /// The form and its columns, of which the default name is made.
    pub fn name_stem(&self, table: &Table) -> String {
        // The terms of `immutable(*)` are what it leaves out.
        let terms = self.rule.terms.iter().filter(|_| !self.rule.is_on_all_columns());
        let columns = terms.flat_map(|each| each.contents().columns);
        let mut words = vec![self.form.properties().stem];
        for column in columns.filter_map(|number| table.layout.column(number)) {
            if !words[1..].contains(&column.name.as_str()) {
                words.push(&column.name);
            }
        }
        words.join("_")
    }

    fn calls(&self) -> Vec<String> {
        let functions = self.contents().functions.into_iter();
        let mut calls: Vec<String> =
            functions.filter(|id| !pg::is_built_in(*id)).map(names::signature).collect();
        calls.sort();
        calls
    }

    fn user_operators(&self) -> Vec<Oid> {
        let mut operators = self.contents().operators;
        operators.retain(|operator| !pg::is_built_in(*operator));
        operators.sort_by_key(|operator| operator.to_u32());
        operators
    }

    fn operators(&self) -> Vec<String> {
        let mut operators: Vec<String> =
            self.user_operators().into_iter().map(names::operator_signature).collect();
        operators.sort();
        operators
    }

    /// Where the operators that are not built in are today.
    pub fn operator_schemas(&self) -> Vec<String> {
        let schemas = self.user_operators().into_iter().filter_map(names::operator_schema);
        schemas.collect::<BTreeSet<String>>().into_iter().collect()
    }

    pub fn without_filter(&self) -> Self {
        let (rule, roles) = (self.rule.map(Expr::clone), self.roles.clone());
        Self { form: self.form, rule, roles, filter: None, events: self.events.clone() }
    }

    /// Prints the trees under today's names.
    pub fn print_unchecked(&self, search_path: Vec<String>, operator_path: Vec<String>) -> Bound {
        with_fixed_syntax(&operator_path.clone(), || Bound {
            rule: self.rule.map(Expr::sql),
            filter: self.filter.as_ref().map(Expr::sql),
            search_path,
            operators: if operator_path.is_empty() { Vec::new() } else { self.operators() },
            operator_path,
            calls: self.calls(),
            events: self.events.as_ref().map(|events| events.map(Expr::sql)),
        })
    }

    /// Also makes sure that they read back the same.
    pub fn print(&self, table: Oid, search_path: Vec<String>) -> Bound {
        let mut bound = self.print_unchecked(search_path, Vec::new());
        let operators = self.user_operators();
        let reads_back =
            |bound: &Bound| Self::read(table, bound, self.form).user_operators() == operators;
        if !operators.is_empty() && attempt(|| reads_back(&bound)) != Ok(true) {
            bound = self.print_unchecked(bound.search_path, self.operator_schemas());
        }
        if !reads_back(&bound) {
            Error::invalid("its operators cannot be told apart from others of the same name")
                .hint("Write the comparison with OPERATOR(schema.=).")
                .raise();
        }
        bound
    }
}

pub fn expectation(role: Role) -> Expect {
    match role {
        Role::Condition => Expect::Condition,
        Role::AggregateCondition => Expect::AggregateCondition,
        Role::AggregateValue => Expect::AggregateValue,
        Role::Assertion => Expect::Standalone,
        Role::Value | Role::State | Role::BatchValue | Role::Key | Role::BatchKey => Expect::Value,
    }
}

/// What the code that runs a rule relies on.
pub fn vet_shape(expression: &Expr, role: Role) -> Result<()> {
    let contents = expression.contents();
    if contents.columns.iter().any(|number| *number < 0) {
        return Err(Error::invalid("it cannot use a system column"));
    }
    if role == Role::State {
        let is_constant = contents.columns.is_empty() && !contents.has_subquery;
        return is_constant.then_some(()).ok_or_else(|| {
            Error::invalid("a listed value cannot name a column or hold a subquery")
                .hint("A text goes in single quotes.")
        });
    }
    if role == Role::AggregateValue {
        let aggregates = expression.measures().iter().any(|part| part.as_aggregate().is_some());
        return (aggregates && pg::keys::is_number(expression.type_id())).then_some(()).ok_or_else(
            || {
                Error::invalid(
                    "its first argument must be a numeric aggregate, like count(*) or avg(a)",
                )
            },
        );
    }
    let is_condition = matches!(role, Role::Condition | Role::AggregateCondition | Role::Assertion);
    if !is_condition && contents.columns.is_empty() && !contents.has_subquery {
        return Err(Error::invalid("each argument must name a column")
            .hint("A column's name goes in double quotes, or in none."));
    }
    if !role.is_key() {
        return Ok(());
    }
    if pg::keys::operators(expression.type_id()).comparison.is_none() {
        let type_name = names::type_sql(expression.type_id(), -1);
        return Err(Error::invalid(format!(
            "a key must be sortable, and type {type_name} has no ordering"
        )));
    }
    if contents.has_subquery {
        return Err(Error::invalid("a key must be immutable, so it cannot hold a subquery"));
    }
    Ok(())
}
