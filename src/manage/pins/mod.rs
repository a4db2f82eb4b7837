//! Pins: checks that stay with a name while the tables that have it come and go.

mod hand_over;
mod readers;

use hand_over::hand_over;

use super::lifecycle::edit;
use crate::catalog::definition::{Definition, QualifiedName};
use crate::catalog::pins::{self, Pin};
use crate::catalog::series;
use crate::catalog::table::{open_owned, require_checkable};
use crate::engine::baselines;
use crate::error::{Error, SqlState, shorten};
use crate::pg::error::OrRaise;
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::{Oid, names, session, spi};

pub fn is_pinned(table: Oid) -> bool {
    !pins::held_by(&[table]).is_empty()
}

fn vacant_pin_for(table: &Relation) -> Option<Pin> {
    let is_own = |pin: &Pin| pin.table.is_none() && pin.owner == table.owner();
    pins::named(&QualifiedName::of(table)).into_iter().find(is_own)
}

/// A table that came by the name unseen, as in a restore, gets the checks that wait there.
pub fn pin(table: Oid) {
    let relation = open_owned(table, Lock::Alter);
    match vacant_pin_for(&relation) {
        Some(pin) => {
            drop(relation);
            edit(table);
            hand_over(&pin, table);
        }
        None => set_pinned(table, true),
    }
}

/// For a spec, which has just said what the checks are.
pub fn set_pinned(table: Oid, pinned: bool) {
    let relation = open_owned(table, Lock::Alter);
    if !pinned {
        vacant_pin_for(&relation).iter().for_each(pins::remove_vacant);
        if is_pinned(table) {
            pins::unmark(table);
            pins::forget(table);
        }
        return;
    }
    super::shards::refuse_if_sharded(table, "a pin");
    if !pins::are_available() {
        Error::new(SqlState::WRONG_STATE, "pins need a later version of croft_checks")
            .hint_update()
            .raise();
    }
    require_checkable(&relation);
    let name = QualifiedName::of(&relation);
    if !is_pinned(table) {
        pins::hold(&Relation::open(table, Lock::Freeze));
    }
    drop(relation);
    readers::resume(&name, hand_over::is_empty(table));
}

/// `text` is a table's name as SQL. Without a schema, the search path is tried.
pub fn unpin(text: &str) {
    let parts = spi::catalog("SELECT unnest(parse_ident($1))::name", &[&text]);
    let (schemas, name) = match &parts[..] {
        [name] => (session::search_path(), name.text(0)),
        [schema, name] => (vec![schema.text(0).to_owned()], name.text(0)),
        _ => (Vec::new(), ""),
    };
    let in_schema = |schema| pins::named(&QualifiedName { schema, name: name.to_owned() });
    let Some(mut found) = schemas.into_iter().map(in_schema).find(|found| !found.is_empty()) else {
        let message = format!("pin \"{}\" does not exist", shorten(text));
        Error::new(SqlState::UNDEFINED_OBJECT, message).hint("croft.pins lists them.").raise()
    };
    found.retain(|pin| session::acts_as(pin.owner));
    if found.is_empty() {
        Error::new(SqlState::NO_PRIVILEGE, format!("must be owner of pin {name}")).raise();
    }
    for pin in &found {
        match pin.table {
            Some(table) => set_pinned(table, false),
            None => pins::remove_vacant(pin),
        }
    }
    readers::warn_stranded(&found[0].name);
}

/// A pinned table that is about to lose its name, or has just been dropped.
pub struct Leaver {
    pub table: Oid,
    pub name: QualifiedName,
    pub owner: Option<Oid>,
    /// Its whole schema is being renamed, so its readers there go along with it.
    pub with_schema: bool,
}

/// Leaves their pins vacant. A check elsewhere that needs one of `also_dropped` goes with that.
pub fn leave(leavers: &[Leaver], also_dropped: &[&str]) {
    // All are read first: they may read each other.
    let kept: Vec<Vec<Definition>> = leavers.iter().map(|it| checks_to_keep(it.table)).collect();
    leavers.iter().for_each(|leaver| series::leave_with_pin(leaver.table));
    for (leaver, checks) in leavers.iter().zip(kept) {
        readers::suspend(leaver, also_dropped);
        baselines::store_early(leaver.table);
        pins::vacate(leaver.table, leaver.owner, &checks);
        pins::unmark(leaver.table);
    }
}

fn checks_to_keep(table: Oid) -> Vec<Definition> {
    let mut checks = pins::checks_of(table).or_raise();
    checks.iter_mut().for_each(|check| check.awaits.extend(pins::read_by(table, &check.name)));
    checks
}

/// A relation has just been made, renamed or moved.
pub fn arrive(id: Oid) {
    let relation = Relation::open(id, Lock::Read);
    let (name, own) = (QualifiedName::of(&relation), vacant_pin_for(&relation));
    let warn = |why: String, hint: &str| {
        let message = format!("{} does not get the checks pinned to its name: {why}", name.name);
        Error::new(SqlState::WARNING, message).hint(hint).warn();
    };
    let Some(pin) = own else {
        for pin in pins::named(&name).iter().filter(|pin| pin.table.is_none()) {
            let why = format!("the pin belongs to {}", names::role(pin.owner).unwrap_or_default());
            warn(why, "Give the table to that role, and call croft.pin.");
        }
        return;
    };
    if matches!(relation.kind(), Kind::View | Kind::MaterializedView) {
        return warn("it is a view".to_owned(), "Call croft.unpin if no table is to follow.");
    }
    if session::is_restoring() {
        let hint = "If the dump does not bring them back, call croft.pin afterwards.";
        return warn("it is being restored".to_owned(), hint);
    }
    drop(relation);
    hand_over(&pin, id);
}
