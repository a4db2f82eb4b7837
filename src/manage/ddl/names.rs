//! Commands by which a table leaves a pinned name or comes by one.

use crate::catalog::{pins, store};
use crate::error::{Error, SqlState};
use crate::manage::pins::{Leaver, arrive, leave};
use crate::pg::event::{Command, Ddl, Subject};
use crate::pg::relation::{Lock, Relation, owner_of};
use crate::pg::session::{self, acts_as};
use crate::pg::{Oid, spi};

/// The pinned tables that a command would rename. Nobody else's command may hold up their writers.
fn pinned_subjects(ddl: &Ddl) -> Vec<Oid> {
    match ddl.command() {
        Command::Rename(Subject::Relation(table, _), _)
        | Command::Move(Subject::Relation(table, _), _) => {
            let is_own = session::owns(table);
            pins::held_by(&[table]).iter().filter(|_| is_own).map(|held| held.0).collect()
        }
        Command::Rename(Subject::Schema(schema), _) => {
            let owner = spi::catalog(
                "SELECT nspowner FROM pg_namespace WHERE nspname = $1::name",
                &[&schema],
            );
            let is_own = owner.first().is_some_and(|owner| acts_as(owner.oid(0)));
            if is_own { pins::holders_in(&schema) } else { Vec::new() }
        }
        _ => Vec::new(),
    }
}

/// This comes before checks are readied to follow the rename, which a pin's must not do.
/// Answers whether any table has left its pin.
pub fn before_rename(ddl: &Ddl) -> bool {
    let mut locked = Vec::new();
    loop {
        // Another swap may have ended while this one waited.
        let tables = pinned_subjects(ddl);
        if tables == locked {
            break;
        }
        tables.iter().for_each(|table| drop(Relation::try_open(*table, Lock::Exclusive)));
        locked = tables;
    }
    if !locked.is_empty() {
        let with_schema = matches!(ddl.command(), Command::Rename(Subject::Schema(_), _));
        let leaver = |(table, name)| Leaver { table, name, owner: owner_of(table), with_schema };
        leave(&pins::held_by(&locked).into_iter().map(leaver).collect::<Vec<_>>(), &[]);
    }
    !locked.is_empty()
}

/// The relations to which the command has given a pinned name.
pub fn arrivals(ddl: &Ddl) -> Vec<Oid> {
    if !pins::are_available() || ddl.new_relation().is_some_and(|name| !pins::any_named(&name)) {
        return Vec::new();
    }
    let found = spi::catalog(
        "WITH done AS (SELECT classid, objid FROM pg_event_trigger_ddl_commands() WHERE objsubid = 0),
         named AS (
             SELECT objid AS id FROM done WHERE classid = 'pg_class'::regclass
             UNION
             SELECT member.objid FROM done JOIN pg_depend member ON (refclassid, refobjid) = (done.classid, done.objid)
             WHERE done.classid = 'pg_namespace'::regclass AND member.classid = 'pg_class'::regclass
         )
         SELECT id, EXISTS (SELECT FROM croft.pinned WHERE (name, schema) = (relname, nspname) AND tbl IS NULL),
                EXISTS (SELECT FROM croft.pinned WHERE tbl = id AND (name, schema) <> (relname, nspname))
         FROM named JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind IN ('r', 'p', 'f', 'v', 'm') ORDER BY id",
        &[],
    );
    if found.iter().any(|relation| relation.text(2) == "t") {
        Error::new(SqlState::SERIALIZATION_FAILURE, "the table was pinned at the same time")
            .hint("Run the command again.")
            .raise();
    }
    found.iter().filter(|relation| relation.text(1) == "t").map(|it| it.oid(0)).collect()
}

pub fn after_create(ddl: &Ddl) {
    arrivals(ddl).into_iter().for_each(arrive);
}

pub fn after_explain(made: Oid) {
    let name = Relation::open(made, Lock::Read).name();
    if pins::any_named(&name) {
        arrive(made);
    }
}

/// A pin that is held goes with its table to a new owner.
pub fn owner_changed(table: Oid) {
    if !pins::held_by(&[table]).is_empty() {
        pins::record(&Relation::open(table, Lock::Read));
    }
}

/// Tells of the checks that go with a dropped table, unless a pin keeps them.
pub fn tell_of_loss(table: Oid, name: &str) {
    let sql = "SELECT tbl FROM croft.catalog WHERE tbl = $1::oid";
    let checks = match store::oids(spi::catalog(sql, &[&table])).len() {
        0 => return,
        1 => "its check".to_owned(),
        count => format!("its {count} checks"),
    };
    if !pins::was_held_by(table) {
        Error::new(SqlState::SUCCESS, format!("dropping table {name} drops {checks}"))
            .hint("To keep checks for the next table of a name, call croft.pin first.")
            .notice();
    }
}
