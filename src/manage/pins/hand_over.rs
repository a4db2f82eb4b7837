//! All that passes from a pin's last table to its next.

use super::readers;
use crate::catalog::definition::{Definition, QualifiedName};
use crate::catalog::pins::{self, Pin};
use crate::catalog::table::{Table, require_checkable};
use crate::catalog::triggers::Stored;
use crate::catalog::{baselines, quarantine, series};
use crate::manage::bind;
use crate::manage::diff::is_same_check;
use crate::manage::editor::{Editor, freeze, refuse_running_writes};
use crate::manage::lifecycle::validate_rows;
use crate::manage::record::record;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::{Oid, spi};

/// Gives a vacant pin to the table that now has its name.
pub fn hand_over(pin: &Pin, table: Oid) {
    require_checkable(&Relation::open(table, Lock::Freeze));
    refuse_running_writes(freeze(table));
    let kept_baselines = baselines::take_from_pin(&pin.name, pin.owner);
    let history = series::left_with(pin);
    pins::hold(&Relation::open(table, Lock::Freeze));
    let is_empty = is_empty(table);
    // One that only gets its name back has had its checks all along.
    if pin.last != Some(table) {
        pins::supersede(table);
        let checks = pin.checks().or_raise();
        let (quarantine, earlier_users) = release_quarantine(pin, &checks, table);
        let mut editor = Editor::new(&Relation::open(table, Lock::Freeze));
        editor.freeze();
        let given = give_checks(&mut editor, pin, checks, quarantine);
        for (name, levels) in &kept_baselines {
            baselines::replace(table, name, levels);
        }
        series::inherit(table, &history);
        validate_rows(&mut editor, &given, !is_empty);
        earlier_users.into_iter().for_each(give_new_quarantine);
    }
    readers::resume(&pin.name, is_empty);
}

pub fn is_empty(table: Oid) -> bool {
    let table = Table::plain(table);
    let sql = format!("SELECT FROM {} LIMIT 1", table.sql);
    // An owner who may not read it leaves that to the checks to report.
    attempt(|| table.write(&[], || spi::run(&sql, &[], &[]).processed)) == Ok(0)
}

/// Gives those that are to judge the table's rows.
fn give_checks(
    editor: &mut Editor,
    pin: &Pin,
    checks: Vec<Definition>,
    quarantine: Option<QualifiedName>,
) -> Vec<Stored> {
    let checks: Vec<Definition> = checks.into_iter().map(|it| fit(editor, pin, it)).collect();
    let copies = pins::copies_on(editor.table.id, &pin.name);
    for Stored { definition: own, .. } in editor.installed.checks.clone() {
        let replaces = |new: &Definition| {
            new.name == own.name || (new.key && own.key) || is_same_check(new, &own)
        };
        if copies.contains(&own.name) || checks.iter().any(replaces) {
            editor.remove(&own.name);
        } else if own.quarantine.is_some() && quarantine.is_some() {
            editor.amend(Definition { quarantine: quarantine.clone(), ..own });
        }
    }
    let others: Vec<Stored> = editor.installed.checks.clone();
    let last = others.iter().map(|check| check.definition.position).max().unwrap_or(0);
    let mut to_judge = Vec::new();
    for (mut check, position) in checks.into_iter().zip(last + 1..) {
        (check.position, check.index) = (position, None);
        check.quarantine = check.quarantine.and(quarantine.clone());
        // Saving adopts the quarantine table that a stored check names.
        editor.amend(check.clone());
        if !check.awaits.is_empty() {
            record(editor.table.id, &check, None);
        } else if !editor.save(check.clone()).definition.disabled {
            to_judge.push(check.name);
        }
    }
    for Stored { definition, .. } in others {
        if definition.quarantine.is_some() && definition.incomplete.is_none() {
            editor.save(definition);
        }
    }
    editor.finish(false);
    to_judge.iter().filter_map(|name| editor.installed.named(name).cloned()).collect()
}

/// Binds a check to the new table, unless it must wait for another pinned name.
fn fit(editor: &Editor, pin: &Pin, mut check: Definition) -> Definition {
    check.awaits.retain(readers::is_vacant);
    if !check.awaits.is_empty() {
        return readers::waiting(check);
    }
    let name = check.name.clone();
    bind::redefine(&editor.table, check).unwrap_or_else(|error| {
        let detail = format!("Check \"{name}\" is pinned to the name {}.", pin.name.name);
        error.detail(detail).hint("Make the table fit it, or call croft.unpin first.").raise()
    })
}

/// Takes the pin's quarantine table from the tables that use it. Gives its name, and those tables.
fn release_quarantine(
    pin: &Pin,
    checks: &[Definition],
    heir: Oid,
) -> (Option<QualifiedName>, Vec<Oid>) {
    let Some(named) = checks.iter().find_map(|check| check.quarantine.clone()) else {
        return (None, Vec::new());
    };
    let is_owners = |table: &Oid| relation::owner_of(*table) == Some(pin.owner);
    let kept = pin.quarantine.filter(is_owners).and_then(|id| Relation::try_open(id, Lock::Read));
    let name = kept.map_or_else(|| named.clone(), |kept| QualifiedName::of(&kept));
    if quarantine::open(&name).is_none_or(|found| found.owner() != pin.owner) {
        return (None, Vec::new());
    }
    let mut users = quarantine::users(&name);
    users.retain(|user| *user != heir && is_owners(user));
    for user in &users {
        freeze(*user);
        let mut editor = Editor::new(&Relation::open(*user, Lock::Freeze));
        for Stored { definition, .. } in editor.installed.checks.clone() {
            editor.amend(Definition { quarantine: None, ..definition });
        }
    }
    (quarantine::pass_to(&Table::plain(heir), name, &named.name), users)
}

/// Where it cannot have one, its writes are refused until `enable_check`.
fn give_new_quarantine(table: Oid) {
    let mut editor = Editor::new(&Relation::open(table, Lock::Freeze));
    if editor.table.name.ends_with(quarantine::DBT_BACKUP) {
        return;
    }
    for Stored { definition, .. } in editor.installed.checks.clone() {
        if definition.options.on_failure.quarantines() && definition.incomplete.is_none() {
            let _ = attempt(|| drop(editor.save(definition)));
        }
    }
}
