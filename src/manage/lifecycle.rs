//! Dropping, validating, disabling and enabling checks.

use std::rc::Rc;

use super::bind;
use super::editor::{Editor, refuse_in_use};
use crate::catalog::definition::Definition;
use crate::catalog::table::{open_owned, open_root};
use crate::catalog::triggers::Stored;
use crate::catalog::{needs, store};
use crate::check::Check;
use crate::check::trees::Trees;
use crate::citus;
use crate::engine::{baselines, existing, totals};
use crate::error::{Error, SqlState, shorten};
use crate::forms;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::relation::{Lock, Relation};
use crate::pg::session::search_path;
use crate::pg::{Oid, spi};

/// The lock keeps other edits out. Writers go on until something is known to change.
pub(super) fn edit(table: Oid) -> Editor {
    let relation = open_owned(table, Lock::Alter);
    if relation.is_in_use() {
        refuse_in_use(&relation);
    }
    super::shards::refuse_unrepeated_edit(table);
    Editor::new(&relation)
}

/// Judges the rows already there, and marks the checks validated.
pub(super) fn validate_rows(editor: &mut Editor, checks: &[Stored], as_load: bool) {
    let compiled: Vec<Rc<Check>> =
        checks.iter().map(|stored| forms::check(&editor.table, stored)).collect();
    match as_load {
        true => existing::as_load(&compiled),
        false if editor.table.distribution.is_some() => super::shards::validate(&compiled),
        false => existing::validate(&compiled),
    }
    for stored in checks.iter().filter(|stored| !stored.definition.validated) {
        editor.amend(stored.definition.as_validated());
    }
    // Only the allowance may have needed an update's old rows.
    if checks.iter().any(|stored| stored.definition.options.allow_existing) {
        super::editor::align_tree(editor.table.id, editor.table.id, false);
    }
    let with_totals = compiled.iter().filter(|check| !check.totals().is_empty());
    let amended = with_totals.filter_map(|check| editor.installed.named(&check.definition.name));
    let amended: Vec<Rc<Check>> =
        amended.map(|stored| forms::check(&editor.table, stored)).collect();
    totals::prepare(&amended, editor.is_frozen.get());
}

/// The check with this name, or else with this rule.
fn look_up(editor: &Editor, name: &str) -> Option<Stored> {
    let checks = &editor.installed.checks;
    if let Some(named) = editor.installed.named(name) {
        return Some(named.clone());
    }
    let bound =
        attempt(|| bind::bind(&editor.table, name, None, &search_path())).and_then(|bound| bound);
    let has_rule = |check: &&Stored| {
        check.definition.rule == name.trim()
            || bound.as_ref().is_ok_and(|(bound, _)| bound.rule == check.definition.bound.rule)
    };
    let found: Vec<&Stored> = checks.iter().filter(has_rule).collect();
    let unfiltered: Vec<&Stored> =
        found.iter().copied().filter(|check| check.definition.filter.is_none()).collect();
    match (&found[..], &unfiltered[..]) {
        ([], _) => None,
        ([only], _) | (_, [only]) => Some((*only).clone()),
        _ => {
            let names: Vec<&str> =
                found.iter().map(|check| check.definition.name.as_str()).collect();
            Error::new(
                SqlState::AMBIGUOUS,
                format!(
                    "several checks on {} have the rule \"{}\"",
                    editor.table.name,
                    shorten(name)
                ),
            )
            .hint(format!("Name one of them: {}.", shorten(&names.join(", "))))
            .raise()
        }
    }
}

fn not_found<'a>(table: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let message = format!("check \"{}\" of table \"{table}\" does not exist", shorten(name));
    Error::new(SqlState::UNDEFINED_OBJECT, message).suggest(name, known)
}

fn missing(editor: &Editor, name: &str) -> Error {
    not_found(
        &editor.table.name,
        name,
        editor.installed.checks.iter().map(|check| check.definition.name.as_str()),
    )
}

pub(super) fn named(editor: &Editor, name: &str) -> Stored {
    select(editor, Some(name)).remove(0)
}

/// The named check, or all of the table's.
fn select(editor: &Editor, name: Option<&str>) -> Vec<Stored> {
    match name {
        Some(name) => vec![look_up(editor, name).unwrap_or_else(|| missing(editor, name).raise())],
        None => editor.installed.checks.clone(),
    }
}

/// The check with this name or this rule.
pub fn find(table: &Relation, name: &str) -> Stored {
    named(&Editor::new(table), name)
}

pub fn drop_check(table: Oid, name: &str, if_exists: bool) {
    let mut editor = edit(table);
    match look_up(&editor, name) {
        Some(check) => {
            editor.freeze();
            editor.remove(&check.definition.name);
            editor.finish(false);
        }
        None if if_exists => {
            let message = not_found(&editor.table.name, name, []).message;
            Error::new(SqlState::SUCCESS, format!("{message}, skipping")).notice();
        }
        None => missing(&editor, name).raise(),
    }
}

/// Writers go on meanwhile: the check already judges them. One that counts as validated is judged
/// too, since its trigger may have been copied from a table with other rows.
pub fn validate(table: Oid, name: &str) {
    let mut editor = edit(table);
    let checks = select(&editor, Some(name));
    if let Some(problem) =
        super::status::status(table, &checks[0].definition.name).filter(|status| !status.enforced)
    {
        Error::new(
            SqlState::WRONG_STATE,
            format!("check \"{name}\" is not being enforced: {}", problem.problem),
        )
        .hint("Call croft.enable_check, which also looks at the whole table.")
        .raise();
    }
    validate_rows(&mut editor, &checks, false);
}

pub fn disable(table: Oid, name: Option<&str>) {
    let mut editor = edit(table);
    editor.freeze();
    for check in select(&editor, name) {
        editor.amend(Definition { disabled: true, validated: false, ..check.definition });
    }
}

/// It waits for the loads under way, whose levels would otherwise begin the new baseline.
pub fn reset_baseline(table: Oid, name: Option<&str>) {
    // A partition would seem to have no checks, and its loads would go on failing.
    open_root(table);
    let editor = edit(table);
    let mut checks = select(&editor, name);
    checks.retain(|check| check.definition.bound.is_drift());
    if let Some(name) = name.filter(|_| checks.is_empty()) {
        let message =
            format!("check \"{}\" has no baseline: it is not a drift check", shorten(name));
        Error::new(SqlState::WRONG_OBJECT_TYPE, message).raise();
    }
    for check in checks {
        editor.freeze();
        baselines::reset(table, check.id, &check.definition.name);
    }
}

/// Also repairs: it makes whatever trigger, index or quarantine table is missing.
pub fn enable(table: Oid, name: Option<&str>, not_valid: bool) {
    let mut editor = edit(table);
    editor.freeze();
    let mut checks = Vec::new();
    for Stored { mut definition, .. } in select(&editor, name) {
        if attempt(|| editor.trees(&definition)).is_err() {
            let called = definition.bound.calls.clone();
            definition = bind::redefine(&editor.table, definition).or_raise();
            refuse_supplanted(&editor, &definition, called);
        }
        definition.options.for_role = store::role_name(table, &definition);
        (definition.disabled, definition.validated) = (
            false,
            !not_valid || definition.judges_only_writes(forms::of(&definition).properties()),
        );
        definition.options.allow_existing &= not_valid;
        checks.push(editor.save(definition));
    }
    editor.finish(!checks.is_empty());
    if !not_valid {
        validate_rows(&mut editor, &checks, false);
    }
}

/// A repair may find a function that has been made anew, but not another's overload of one that is
/// still there.
fn refuse_supplanted(editor: &Editor, repaired: &Definition, mut called: Vec<String>) {
    called.retain(|function| !repaired.bound.calls.contains(function));
    let still_there =
        "SELECT f FROM unnest($1::text[]) f JOIN pg_proc p ON f = p.oid::regprocedure::text";
    if let Some(function) = spi::catalog(still_there, &[&called]).first() {
        Error::invalid(format!("another function now takes the place of {}", function.text(0)))
            .hint("Drop that function, or add the check again to use it.")
            .about(&editor.table.name, &repaired.rule)
            .raise();
    }
}

/// Stores every check in the current format, and gives tables the triggers that this release has use
/// for. It reads no rows.
pub fn upgrade_definitions() {
    for table in store::checked_tables() {
        if let Some(relation) = Relation::try_open(table, Lock::Alter) {
            let mut editor = Editor::new(&relation);
            citus::holding_back(|| store::renumber(table, &mut editor.installed.checks));
            for Stored { definition, .. } in &editor.installed.checks {
                let trees = attempt(|| editor.trees(definition)).ok();
                let expressions = trees.as_ref().map(Trees::expressions);
                needs::respell(table, &definition.name, expressions.as_deref());
                super::record::record_plan(table, definition);
            }
        }
    }
    let mut tables = store::checked_tables();
    tables.extend(tables.clone().into_iter().flat_map(store::watched_by));
    tables.sort_by_key(|table| table.to_u32());
    tables.dedup();
    // No DDL reaches the shards from an extension's script.
    tables.retain(|table| !citus::has_shards(*table));
    tables.into_iter().for_each(|table| super::editor::align_tree(table, table, false));
}
