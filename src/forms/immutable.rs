//! `immutable(a, b)`, `immutable(* EXCEPT (a))`: no update changes the stored bytes of these columns.

use super::shared::change_form;
use crate::catalog::table::Table;
use crate::check::change::{ChangeForm, Demands};
use crate::check::compiled::Term;
use crate::error::Result;
use crate::pg::expr::Expr;
use crate::rule::changes::{ALL_COLUMNS, IMMUTABLE, exceptions};
use crate::rule::{Call, Constant, Events, Properties, Role, Rule};

pub struct Immutable;

static PROPERTIES: Properties = change_form::properties(IMMUTABLE, "a, b");

impl ChangeForm for Immutable {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn take_constants(&self, call: &mut Call) -> Result<Vec<Constant>> {
        match &call.positional[..] {
            [only] if only.starts_with('*') => {
                call.positional = exceptions(only).ok_or_else(|| {
                    PROPERTIES
                        .misuse()
                        .hint("For all columns but some, write immutable(* EXCEPT (a, b)).")
                })?;
                Ok(vec![Constant::named(ALL_COLUMNS, true)])
            }
            [] => Err(PROPERTIES.misuse()),
            _ => Ok(Vec::new()),
        }
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        Some(vec![Role::Value; terms])
    }

    fn events(&self, _: &Rule<Expr>) -> Events<Expr> {
        Events::UPDATE
    }

    fn demands(&self, table: &Table, rule: &Rule<String>, terms: &[Term]) -> Result<Demands> {
        let named =
            terms.iter().map(|term| Ok(change_form::column(table, term, &PROPERTIES)?.number));
        let named: Vec<i16> = named.collect::<Result<_>>()?;
        let all = table.layout.columns().map(|column| column.number);
        let frozen = all.filter(|number| named.contains(number) != rule.is_on_all_columns());
        Ok(Demands {
            conditions: ["true", "false", "true"].map(str::to_owned),
            unless_same: Some(frozen.collect()),
        })
    }
}
