//! What running a stored rule needs to know of it, worked out from its trees.

use std::collections::BTreeSet;

use super::allowance::progress::Conjunct;
use super::change::ChangeRule;
use super::form::Form;
use super::json;
use super::search::Search;
use super::totals::Totals;
use super::trees::Trees;
use crate::affected::Reference;
use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::error::Result;
use crate::pg::binder::{Binder, Expect};
use crate::pg::error::{OrRaise, attempt_only};
use crate::pg::expr::{Contents, Expr};
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::session::with_fixed_syntax;
use crate::pg::{self, Oid, keys, names};
use crate::rule::Role;

/// Keeps the error of a rule on a very wide table small.
const MOST_NAMED_COLUMNS: usize = 100;

/// One expression of a rule, over the row called `ROW`.
pub struct Term {
    pub sql: String,
    pub type_id: Oid,
    pub columns: Vec<i16>,
    /// The column's number, if the expression is nothing more.
    pub column: Option<i16>,
}

pub struct Compiled {
    pub terms: Vec<Term>,
    /// How many of the terms, from the first, are keys.
    key_count: usize,
    /// For a row rule: false for the rows that fail.
    pub row_condition: Option<String>,
    /// For a rule on changes, which has no `row_condition` and no `search`.
    pub change: Option<ChangeRule>,
    pub filter: Option<Term>,
    pub contents: Contents,
    /// For a row rule with a subquery: true for the rows that fail.
    pub violation: Option<String>,
    /// For a form that has [`Form::violations`].
    pub search: Option<Search>,
    pub totals: Vec<Totals>,
    pub allows_existing: bool,
    /// Of an aggregate condition, under `allow_existing`.
    pub conjuncts: Vec<Conjunct>,
    /// The columns of the keys and the filter.
    pub key_columns: Vec<i16>,
    pub role: Option<Oid>,
    /// What its default name is made of.
    pub name_stem: String,
    /// It may reach code that resolves names or changes settings.
    pub runs_user_code: bool,
    /// An error in it can be caught without a subtransaction.
    pub is_pure: bool,
}

impl Compiled {
    pub fn new(table: &Table, definition: &Definition, form: &'static dyn Form) -> Self {
        let trees = Trees::read(table.id, &definition.bound, form);
        let contents = trees.contents();
        let is_plain =
            trees.roles == [Role::Condition] && !contents.has_subquery && trees.events.is_none();
        let term = |expression: &Expr| Term {
            sql: if is_plain {
                expression.comparing_text_by_bytes().counting_bytes_first().sql()
            } else {
                expression.sql()
            },
            type_id: expression.type_id(),
            columns: table.spell_out(&expression.contents().columns),
            column: expression.as_column(),
        };
        let path = &definition.bound.operator_path;
        let (terms, filter) = with_fixed_syntax(path, || {
            let mut terms = trees.rule.map(term).terms;
            for ((term, expression), role) in
                terms.iter_mut().zip(&trees.rule.terms).zip(&trees.roles)
            {
                json::widen(term, expression, *role);
            }
            (terms, trees.filter.as_ref().map(term))
        });
        let key_count = trees.keys().len();
        let allows_existing = definition.options.allow_existing;
        let conjuncts = match trees.roles.last() {
            Some(Role::AggregateCondition) if allows_existing => {
                with_fixed_syntax(path, || Conjunct::all_of(table, &trees.rule.terms[key_count]))
            }
            _ => Vec::new(),
        };
        let keyed =
            terms[..key_count].iter().chain(&filter).flat_map(|term| term.columns.iter().copied());
        let key_columns = keyed.collect::<BTreeSet<i16>>().into_iter().collect();
        let (rule, is_guarded) = (&definition.bound.rule, definition.options.guard);
        let change =
            with_fixed_syntax(path, || ChangeRule::new(table, &trees, rule, &terms, is_guarded));
        let change = change.transpose().or_raise();
        let mut compiled = Self {
            key_columns,
            row_condition: form.row_condition(&terms).filter(|_| change.is_none()),
            change,
            terms,
            key_count,
            filter,
            violation: None,
            search: None,
            totals: Vec::new(),
            allows_existing,
            conjuncts,
            role: store::role_of(table.id, definition),
            name_stem: trees.name_stem(table),
            runs_user_code: runs_user_code(&contents),
            is_pure: is_pure(&contents),
            contents,
        };
        if compiled.contents.has_subquery {
            let negate =
                |sql: &String| Binder::new(table.id).bind(sql, Expect::Condition).negated().sql();
            compiled.violation =
                with_fixed_syntax(path, || compiled.row_condition.as_ref().map(negate));
        }
        compiled
    }

    /// Reading the search fails, as running it would, if the owner may not use the table's schema.
    pub fn with_search(
        self,
        table: &Table,
        definition: &Definition,
        form: &dyn Form,
    ) -> Result<Self> {
        if self.change.is_some() {
            return Ok(self);
        }
        let Some(violations) = form.violations(table, &definition.bound.rule, &self) else {
            return Ok(self);
        };
        let read =
            || with_fixed_syntax(&definition.bound.operator_path, || Search::new(violations));
        let search = attempt_only(super::is_lasting, || table.run(read))?;
        let mut compiled = Self { search: Some(search), ..self };
        if table.owner.is_some() {
            compiled.totals = compiled.possible_totals(table, definition);
        }
        Ok(compiled)
    }

    /// Those that it keeps once it is stored, and runs as the table's owner.
    pub fn possible_totals(&self, table: &Table, definition: &Definition) -> Vec<Totals> {
        // A warning takes no locks, a user's function can be replaced with no trace, and a shard moves.
        let keeps_totals = definition.options.on_failure.blocks()
            && !self.runs_user_code
            && !table.is_in_cluster();
        // `min_rows` may have a search for the sake of its allowance alone.
        let can_use_them = !self.terms.is_empty() || self.contents.has_subquery;
        let search = self.search.as_ref().filter(|_| keeps_totals && can_use_them);
        search.map(|search| search.totals(definition)).unwrap_or_default()
    }

    /// Only for a form that has [`Form::violations`].
    pub fn search(&self) -> &Search {
        self.search.as_ref().expect("the form has a query for its violations")
    }

    /// For a row rule that one row of another table is enough to prove.
    pub fn reference(&self) -> Option<&Reference> {
        self.search.as_ref().filter(|_| self.is_row_rule())?.parts[0].plan.reference.as_ref()
    }

    pub fn keys(&self) -> &[Term] {
        &self.terms[..self.key_count]
    }

    /// The names of the columns in the terms, in order of first mention. For `immutable`, those that it covers.
    pub fn named_columns(&self, table: &Table) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let frozen = self.change.as_ref().and_then(|rule| rule.unless_same.as_ref());
        let named = self.terms.iter().flat_map(|term| &term.columns).filter(|_| frozen.is_none());
        let numbers = named.chain(frozen.into_iter().flatten()).filter(|it| seen.insert(**it));
        let columns = numbers.filter_map(|it| table.layout.column(*it));
        columns.take(MOST_NAMED_COLUMNS).map(|it| it.name.clone()).collect()
    }

    pub fn is_row_rule(&self) -> bool {
        self.row_condition.is_some()
    }

    /// The columns of the check's table that the rule reads, in its subqueries too.
    pub fn columns_read(&self, table: &Table) -> Vec<i16> {
        let mut columns = table.spell_out(&self.contents.columns);
        for search in self.search.iter() {
            let here = search.sites().filter(|(_, it)| it.relation == table.id.to_u32());
            columns.extend(here.flat_map(|(site, _)| &search.store(site).read));
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The columns to keep of a row of the check's own table that is judged later.
    pub fn columns_to_keep(&self, table: &Table) -> Vec<i16> {
        if !self.is_row_rule() {
            return self.key_columns.clone();
        }
        let mut columns = table.spell_out(&self.contents.columns);
        columns.extend(&table.primary_key);
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

fn runs_user_code(contents: &Contents) -> bool {
    let is_user_code =
        |function: &Oid| !pg::is_built_in(*function) && !names::function(*function).native;
    // A view can hide any function, and so can a domain inside another type.
    contents.checks_a_domain
        || contents.functions.iter().any(is_user_code)
        || contents
            .types
            .iter()
            .any(|type_id| !pg::is_built_in(*type_id) && !keys::is_plain_data(*type_id))
        || contents
            .relations
            .iter()
            .any(|read| Relation::open(*read, Lock::Read).kind() == Kind::View)
}

/// Whether it could tell of more than the relations that it names.
pub(super) fn may_read_anything(contents: &Contents) -> bool {
    let may_read = |id: &Oid| names::function(*id).volatility != b'i' && !only_computes(id);
    runs_user_code(contents) || contents.functions.iter().any(may_read)
}

fn only_computes(id: &Oid) -> bool {
    // Among stable functions, those on dates and times depend on nothing but settings.
    const CLOCK: [&str; 6] = ["date", "time", "interval", "now", "extract", "age"];
    let function = names::function(*id);
    pg::is_built_in(*id)
        && (function.volatility == b'i' || CLOCK.iter().any(|stem| function.name.starts_with(stem)))
}

fn is_pure(contents: &Contents) -> bool {
    !contents.has_subquery
        && !contents.checks_a_domain
        && contents.functions.iter().all(only_computes)
        && contents.types.iter().all(|type_id| keys::is_plain_data(*type_id))
}
