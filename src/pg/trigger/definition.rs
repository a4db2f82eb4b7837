//! Reading triggers' definitions, and making and dropping them.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys::{self as sys, NodeTag, Oid};

use super::Event;
use crate::pg::memory::with_scratch;
use crate::pg::nodes::{cast, items};
use crate::pg::relation::Relation;
use crate::pg::session::{as_superuser, is_replica_session};
use crate::pg::text::{allocated, from_server};

/// When a trigger fires and what it is given.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub before: bool,
    pub each_row: bool,
    pub events: Vec<Event>,
    pub old_rows: bool,
    pub new_rows: bool,
    /// Has a WHEN clause or a column list, or is a constraint trigger. Ours never do.
    pub conditional: bool,
}

/// `pg_trigger.tgenabled`.
#[derive(Clone, Copy, PartialEq)]
pub struct Enabled(u8);

impl Enabled {
    pub const DEFAULT: Self = Self(b'O');

    pub const REPLICA: Self = Self(b'R');

    pub fn in_replica_mode(self) -> bool {
        b"RA".contains(&self.0)
    }

    /// In an ordinary session.
    pub fn normally(self) -> bool {
        b"OA".contains(&self.0)
    }

    pub fn now(self) -> bool {
        if is_replica_session() { self.in_replica_mode() } else { self.normally() }
    }
}

pub struct Trigger {
    pub id: Oid,
    pub name: String,
    pub function: Oid,
    pub shape: Shape,
    pub enabled: Enabled,
    pub argument: Option<String>,
}

impl Relation {
    /// From the relation cache, which no snapshot affects.
    pub fn triggers(&self) -> Vec<Trigger> {
        // SAFETY: works on a copy, because converting text can rebuild the cache entry.
        with_scratch(|| unsafe {
            let Some(all) = sys::CopyTriggerDesc((*self.raw()).trigdesc).as_ref() else {
                return Vec::new();
            };
            let all = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
            all.iter()
                .filter(|trigger| !trigger.tgisinternal)
                .map(|trigger| describe(trigger))
                .collect()
        })
    }
}

unsafe fn describe(trigger: &sys::Trigger) -> Trigger {
    // The bits of `tgtype`, from pg_trigger.h.
    let has = |bit: i16| trigger.tgtype & 1 << bit != 0;
    let events = Event::ALL.into_iter().zip([2, 4, 3, 5]);
    // SAFETY: the caller passes a live trigger, which has `tgnargs` C strings.
    unsafe {
        Trigger {
            id: trigger.tgoid,
            name: from_server(trigger.tgname),
            function: trigger.tgfoid,
            shape: Shape {
                before: has(1),
                each_row: has(0),
                events: events.filter(|(_, bit)| has(*bit)).map(|(event, _)| event).collect(),
                old_rows: !trigger.tgoldtable.is_null(),
                new_rows: !trigger.tgnewtable.is_null(),
                conditional: !trigger.tgqual.is_null()
                    || trigger.tgnattr > 0
                    || trigger.tgconstraint != Oid::INVALID,
            },
            enabled: Enabled(trigger.tgenabled as u8),
            argument: (trigger.tgnargs == 1).then(|| from_server(*trigger.tgargs)),
        }
    }
}

/// Runs a `CREATE TRIGGER` on `table` without privilege checks or event triggers.
pub fn create(table: Oid, sql: &str, enabled: Enabled) -> Oid {
    // SAFETY: the statement is checked to be a CREATE TRIGGER; the other arguments are those
    // that the server passes for a user's trigger.
    as_superuser(|| unsafe {
        let (source, none) = (allocated(sql), Oid::INVALID);
        let raw =
            items::<sys::RawStmt>(sys::raw_parser(source, sys::RawParseMode::RAW_PARSE_DEFAULT))[0];
        let statement =
            cast((*raw).stmt, NodeTag::T_CreateTrigStmt).expect("we wrote a CREATE TRIGGER");
        let when = enabled.0 as c_char;
        let made = sys::CreateTriggerFiringOn(
            statement,
            source,
            table,
            none,
            none,
            none,
            none,
            none,
            ptr::null_mut(),
            false,
            false,
            when,
        );
        sys::CommandCounterIncrement();
        made.objectId
    })
}

pub fn drop_trigger(trigger: Oid) {
    delete(sys::TriggerRelationId, trigger);
}

pub fn drop_index(index: Oid) {
    delete(sys::RelationRelationId, index);
}

fn delete(catalog: Oid, object: Oid) {
    let address = sys::ObjectAddress { classId: catalog, objectId: object, objectSubId: 0 };
    // SAFETY: raises if the object is gone or still needed.
    unsafe {
        sys::performDeletion(
            &address,
            sys::DropBehavior::DROP_RESTRICT,
            sys::PERFORM_DELETION_INTERNAL as i32,
        );
        sys::CommandCounterIncrement();
    }
}
