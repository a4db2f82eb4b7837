//! Checks that look beyond the rows written: lock what they touch, then read the latest rows.
//!
//! A lock alone would not do under REPEATABLE READ, whose snapshot does not show the transaction
//! that has just released it.

use super::conclusion::Conclusion;
use super::work::Work;
use super::{conclusion, evaluate, locks};
use crate::check::form::Input;
use crate::report::{Scope, Verdict};
use crate::settings;

pub fn evaluate(mut works: Vec<Work>, conclusion: &mut Conclusion) {
    works.retain(|work| {
        !work.check.properties().is_table_form()
            || !settings::open_loads().contains(&work.check.table.id)
    });
    locks::acquire(&mut works);
    let previewing = conclusion::is_previewing();
    for Work { check, changes } in &works {
        let verdict = match check.ready() {
            Ok(_) => evaluate::verdict(check, Input::Changes { changes, previewing }, false),
            Err(error) => Verdict::could_not_run(&check.label, Scope::Table, error),
        };
        conclusion.add(check, verdict);
    }
}
