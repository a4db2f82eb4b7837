//! `append_only()`: no row is updated or deleted.

use super::shared::change_form;
use crate::catalog::table::Table;
use crate::check::change::{ChangeForm, Demands};
use crate::check::compiled::Term;
use crate::error::Result;
use crate::pg::expr::Expr;
use crate::rule::{Call, Constant, Events, Properties, Role, Rule};

pub struct AppendOnly;

static PROPERTIES: Properties = change_form::properties("append_only", "");

impl ChangeForm for AppendOnly {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn take_constants(&self, _: &mut Call) -> Result<Vec<Constant>> {
        Ok(Vec::new())
    }

    fn roles(&self, terms: usize) -> Option<Vec<Role>> {
        (terms == 0).then(Vec::new)
    }

    fn events(&self, _: &Rule<Expr>) -> Events<Expr> {
        Events::of(false, true, true)
    }

    fn demands(&self, _: &Table, _: &Rule<String>, _: &[Term]) -> Result<Demands> {
        Ok(Demands { conditions: ["true", "false", "false"].map(str::to_owned), unless_same: None })
    }
}
