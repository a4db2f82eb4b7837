//! `transitions(a, start => 'x', 'x' => 'y')`: a value starts and changes only in the listed ways.

use super::shared::change_form;
use crate::catalog::table::Table;
use crate::catalog::table::column_sql;
use crate::check::change::{ChangeForm, Demands};
use crate::check::compiled::Term;
use crate::check::sql;
use crate::error::{Error, Result};
use crate::pg::binder::ROW;
use crate::pg::expr::Expr;
use crate::pg::versions::OLD_ROW;
use crate::pg::{keys, names};
use crate::rule::changes::{START, TRANSITIONS, transition};
use crate::rule::{Call, Constant, Events, Properties, Role, Rule};

pub struct Transitions;

static PROPERTIES: Properties =
    change_form::properties(TRANSITIONS, "status, start => 'new', 'new' => 'paid'");

impl ChangeForm for Transitions {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>> {
        let (mut starts, mut pairs) = (Vec::new(), Vec::new());
        for argument in call.positional.iter().skip(1) {
            match transition(argument).ok_or_else(|| PROPERTIES.misuse())? {
                (None, to) => starts.push(to),
                (Some(from), to) => pairs.extend([from, to]),
            }
        }
        let count = Constant::named(START, starts.len());
        call.positional.truncate(1);
        call.positional.extend(starts.into_iter().chain(pairs));
        Ok(vec![count])
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms > 1).then(|| [vec![Role::Value], vec![Role::State; terms - 1]].concat())
    }

    fn events(&self, rule: &Rule<Expr>) -> Events<Expr> {
        Events::of(!rule.states().0.is_empty(), true, false)
    }

    fn demands(&self, table: &Table, rule: &Rule<String>, terms: &[Term]) -> Result<Demands> {
        let column = change_form::column(table, &terms[0], &PROPERTIES)?;
        let type_id = keys::base_type(column.type_id);
        let equality = keys::operators(type_id).equality.ok_or_else(|| {
            let name = names::type_sql(type_id, -1);
            Error::invalid(format!(
                "transitions must compare values, and type {name} has no equality"
            ))
        })?;
        let same = |one: &str, other: &str| {
            let other = format!("({other})");
            let equal = names::operator_sql((one, type_id), equality, (&other, type_id));
            format!("coalesce({equal}, {} AND {})", sql::is_null(one), sql::is_null(&other))
        };
        let [old, new] = [OLD_ROW, ROW].map(|version| column_sql(version, column));
        let rule = rule.with_terms(terms.iter().map(|term| term.sql.as_str()).collect());
        let (starts, pairs) = rule.states();
        let starts = starts.iter().map(|value| same(&new, value));
        let steps =
            pairs.chunks_exact(2).map(|it| sql::all([same(&old, it[0]), same(&new, it[1])]));
        let insert: Vec<String> = starts.chain(["false".to_owned()]).collect();
        let update: Vec<String> = [same(&old, &new)].into_iter().chain(steps).collect();
        Ok(Demands {
            conditions: [insert.join(" OR "), update.join(" OR "), "true".to_owned()],
            unless_same: None,
        })
    }
}
