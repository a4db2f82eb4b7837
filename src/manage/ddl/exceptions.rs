//! Dropping a column that `immutable(* EXCEPT (...))` names must not unfreeze the others.

use crate::catalog::triggers::Installed;
use crate::manage::alter::alter;
use crate::pg::Oid;
use crate::pg::error::rolled_back;
use crate::pg::event::Change;
use crate::pg::relation::{Lock, Relation};
use crate::rule::{Request, quote_name, word_at};

/// Takes the columns that are about to be dropped out of the exceptions of the table's checks.
pub fn forget(table: Oid, changes: &[Change]) {
    let is_dropped = |column: &String| {
        changes.iter().any(|change| matches!(change, Change::DropColumn(name) if name == column))
    };
    let edits = |lock: Lock| -> Vec<(String, String)> {
        let Some(table) = Relation::try_open(table, lock) else { return Vec::new() };
        let definitions = Installed::read(&table).checks.into_iter().map(|it| it.definition);
        let edits =
            definitions.filter(|it| it.bound.rule.is_on_all_columns()).filter_map(|check| {
                let rule = &check.bound.rule;
                let columns = rule.terms.iter().filter_map(|sql| word_at(sql, 1));
                let kept: Vec<_> =
                    columns.filter(|it| !is_dropped(it)).map(|it| quote_name(&it)).collect();
                (kept.len() < rule.terms.len())
                    .then(|| (check.name.clone(), rule.with_terms(kept).to_string()))
            });
        edits.collect()
    };
    // The rollback releases the weaker lock, so that the command's own is no upgrade.
    if changes.iter().any(|it| matches!(it, Change::DropColumn(_)))
        && !rolled_back(|| edits(Lock::Read)).is_empty()
    {
        for (name, rule) in edits(Lock::Exclusive) {
            alter(table, &name, |request| (Request { rule, ..request }, false));
        }
    }
}
