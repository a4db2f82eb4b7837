//! Our triggers on one table: which it has, and which it should have.
//!
//! They are known by their function and shape, never by name, so renaming one changes nothing.

mod needs;
mod shards;

pub use needs::Needs;

use std::collections::{BTreeMap, BTreeSet};

use super::definition::Definition;
use crate::citus;
use crate::pg::error::OrRaise;
use crate::pg::relation::Relation;
use crate::pg::trigger::{self, Enabled, Event, Shape, Trigger};
use crate::pg::{Oid, names};

const DEFINITION_FUNCTION: &str = "check_definition";
const STATEMENT_FUNCTION: &str = "enforce_checks";
const ROW_FUNCTION: &str = "screen_row";
const PIN_FUNCTION: &str = "mark_pinned";
const WATCHERS_FUNCTION: &str = "mark_watched";
const TOTALS_FUNCTION: &str = "void_totals";

/// A check, and the trigger that carries it.
#[derive(Clone)]
pub struct Stored {
    pub id: Oid,
    pub definition: Definition,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TriggerRole {
    /// Announces a statement's parts, so that they can be judged together.
    Begin,
    /// The same for TRUNCATE alone, where there are shards: they get no trigger that fires on it.
    BeginTruncate,
    After(Event),
    /// Sets rows aside before they are written.
    Screen,
    /// Does nothing. Without a BEFORE row trigger, a row that is converted on its way to a partition
    /// is put in the transition table as it was before its generated columns were computed.
    Generated,
}

impl TriggerRole {
    fn of(function: &str, shape: &Shape) -> Option<Self> {
        match (function, shape.before, shape.each_row, &shape.events[..]) {
            _ if shape.conditional => None,
            (STATEMENT_FUNCTION, true, false, [Event::Truncate]) => Some(Self::BeginTruncate),
            (STATEMENT_FUNCTION, true, false, _) => Some(Self::Begin),
            (STATEMENT_FUNCTION, false, false, [event]) => {
                let complete = shape.new_rows || matches!(event, Event::Delete | Event::Truncate);
                complete.then_some(Self::After(*event))
            }
            (STATEMENT_FUNCTION, true, true, [Event::Insert]) => Some(Self::Generated),
            (ROW_FUNCTION, true, true, _) => Some(Self::Screen),
            _ => None,
        }
    }

    /// Triggers fire in order of name, and the screen should see a row as others leave it.
    pub fn trigger_name(self) -> String {
        match self {
            Self::Begin => "croft_checks_begin".to_owned(),
            Self::BeginTruncate => "croft_checks_begin_truncate".to_owned(),
            Self::After(event) => format!("croft_checks_{}", event.sql().to_lowercase()),
            Self::Generated => "croft_checks_generated".to_owned(),
            Self::Screen => "zz_croft_checks_quarantine".to_owned(),
        }
    }

    fn function(self) -> &'static str {
        if self == Self::Screen { ROW_FUNCTION } else { STATEMENT_FUNCTION }
    }
}

/// Which of our trigger functions this is. Only a superuser can make a C function of these names.
fn our_function(function: Oid) -> Option<&'static str> {
    let function = names::function(function);
    let ours = [
        DEFINITION_FUNCTION,
        STATEMENT_FUNCTION,
        ROW_FUNCTION,
        TOTALS_FUNCTION,
        PIN_FUNCTION,
        WATCHERS_FUNCTION,
    ];
    ours.into_iter().find(|name| function.native && *name == function.name)
}

/// Whether the trigger calls one of our functions, or has a name such as we give: it may have
/// replaced one that was made a moment ago.
pub fn is_ours(trigger: &Trigger) -> bool {
    our_function(trigger.function).is_some() || has_our_name(&trigger.name)
}

fn has_our_name(trigger: &str) -> bool {
    trigger.trim_start_matches("zz_").starts_with("croft_check")
}

pub struct Installed {
    /// In the order in which they are reported.
    pub checks: Vec<Stored>,
    enforcing: Vec<(TriggerRole, Trigger)>,
    /// Tells of rows that are written in replica mode. A partition has a clone of its root's.
    for_totals: Option<Trigger>,
    /// The trigger that says that the table is pinned.
    pub pin: Option<Oid>,
    /// Where there are shards, which have no catalog: its argument lists the tables that watch this one.
    for_watchers: Option<Trigger>,
    names: BTreeSet<String>,
}

impl Installed {
    pub fn read(relation: &Relation) -> Self {
        Self::gather(relation, true)
    }

    /// Without the checks, which there may be a thousand of to parse.
    pub fn triggers_only(relation: &Relation) -> Self {
        Self::gather(relation, false)
    }

    fn gather(relation: &Relation, with_checks: bool) -> Self {
        let mut installed = Self {
            checks: Vec::new(),
            enforcing: Vec::new(),
            for_totals: None,
            pin: None,
            for_watchers: None,
            names: BTreeSet::new(),
        };
        let mut functions = BTreeMap::new();
        for trigger in relation.triggers() {
            installed.names.insert(trigger.name.clone());
            let function = functions.entry(trigger.function.to_u32());
            match *function.or_insert_with(|| our_function(trigger.function)) {
                Some(DEFINITION_FUNCTION) if with_checks => installed.checks.push(Stored {
                    id: trigger.id,
                    definition: Definition::from_json(
                        trigger.argument.as_deref().unwrap_or_default(),
                    )
                    .or_raise(),
                }),
                Some(PIN_FUNCTION) => installed.pin = Some(trigger.id),
                Some(WATCHERS_FUNCTION) => installed.for_watchers = Some(trigger),
                Some(TOTALS_FUNCTION) if trigger.shape == totals_shape() => {
                    installed.for_totals = Some(trigger)
                }
                Some(function) => installed
                    .enforcing
                    .extend(TriggerRole::of(function, &trigger.shape).zip(Some(trigger))),
                None => {}
            }
        }
        installed.checks.sort_by_key(|check| check.definition.rank());
        installed
    }

    pub fn trigger(&self, role: TriggerRole) -> Option<&Trigger> {
        self.enforcing.iter().find(|(each, _)| *each == role).map(|(_, trigger)| trigger)
    }

    /// The relation's triggers come in the order in which they fire.
    pub fn screens_last(&self, relation: &Relation) -> bool {
        self.trigger(TriggerRole::Screen).is_some_and(|screen| {
            let mut changers = relation
                .triggers()
                .into_iter()
                .filter(|trigger| trigger.shape.before && trigger.shape.each_row);
            changers.next_back().is_some_and(|last| last.id == screen.id)
        })
    }

    /// Whether each write either fires the statement triggers or voids the totals.
    pub fn sees_every_write(&self) -> bool {
        let mut roles = Event::ALL.map(TriggerRole::After).into_iter().chain([TriggerRole::Begin]);
        roles.all(|role| self.trigger(role).is_some_and(|trigger| trigger.enabled.normally()))
            && self.for_totals.as_ref().is_some_and(|trigger| trigger.enabled.in_replica_mode())
    }

    /// `ENABLE TRIGGER ALL` makes an ordinary trigger of one that is for replica mode.
    pub fn totals_trigger_was_reset(&self) -> bool {
        self.for_totals.as_ref().is_some_and(|trigger| trigger.enabled == Enabled::DEFAULT)
    }

    /// Gives a root the trigger for totals, or takes it away. With `repair` it is made afresh.
    pub fn align_totals(mut self, root: &Relation, is_wanted: bool, repair: bool) {
        let name = match self.for_totals.take() {
            Some(found) if !is_wanted => return citus::drop_trigger(root.id(), found.id),
            Some(found) if repair => found.name,
            None if is_wanted => self.claim_name("croft_checks_totals"),
            _ => return,
        };
        trigger::create(
            root.id(),
            &creation_sql(root, &name, TOTALS_FUNCTION, &totals_shape()),
            Enabled::REPLICA,
        );
    }

    pub fn named(&self, name: &str) -> Option<&Stored> {
        self.checks.iter().find(|check| check.definition.name == name)
    }

    fn claim_name(&mut self, stem: &str) -> String {
        let name = names::unused(stem, |name| self.names.contains(name));
        self.names.insert(name.clone());
        name
    }

    /// Gives the check under its new name, and the name that its trigger is to have.
    pub fn rename(&mut self, old: &str, new: &str) -> (Stored, String) {
        let trigger = self.claim_name(&format!("croft_check_{new}"));
        let check = self.checks.iter_mut().find(|check| check.definition.name == old);
        let check = check.expect("it has been looked up");
        new.clone_into(&mut check.definition.name);
        check.definition.has_default_name = false;
        (check.clone(), trigger)
    }

    /// Makes the trigger that carries a new check. It does nothing, but must fire on something: Citus
    /// sends no TRUNCATE trigger to a shard, and a WHEN clause would be compiled for each statement.
    pub fn carry(&mut self, relation: &Relation, definition: Definition) -> Stored {
        let name = self.claim_name(&format!("croft_check_{}", definition.name));
        let sql = format!(
            "CREATE TRIGGER {} BEFORE DELETE ON {} EXECUTE FUNCTION croft.{DEFINITION_FUNCTION}({})",
            names::quote(&name),
            relation.sql(),
            names::literal(&definition.to_json()),
        );
        let id = citus::create_trigger(relation.id(), &name, &sql, Enabled::DEFAULT);
        let stored = Stored { id, definition };
        self.checks.push(stored.clone());
        stored
    }

    /// Like a check's, this trigger is there only to be seen and dumped.
    pub fn mark_pinned(mut self, relation: &Relation) {
        if self.pin.is_none() {
            let sql = format!(
                "CREATE TRIGGER {} BEFORE DELETE ON {} EXECUTE FUNCTION croft.{PIN_FUNCTION}()",
                names::quote(&self.claim_name("croft_checks_pin")),
                relation.sql()
            );
            trigger::create(relation.id(), &sql, Enabled::DEFAULT);
        }
    }

    fn unwanted(&self, wanted: &[(TriggerRole, Shape)]) -> impl Iterator<Item = Oid> {
        let is_wanted = |role: &TriggerRole| wanted.iter().any(|(each, _)| each == role);
        self.enforcing.iter().filter(move |(role, _)| !is_wanted(role)).map(|(_, it)| it.id)
    }

    /// The triggers that aligning would drop, those for totals and for watchers included.
    pub fn surplus(
        &self,
        relation: &Relation,
        needs: &Needs,
        totalled: bool,
        watched: bool,
    ) -> Vec<Oid> {
        let marks = [(&self.for_totals, totalled), (&self.for_watchers, watched)];
        let marks = marks.into_iter().filter(|(_, is_wanted)| !is_wanted);
        let marks = marks.filter_map(|(trigger, _)| Some(trigger.as_ref()?.id));
        self.unwanted(&needs.shapes(relation)).chain(marks).collect()
    }

    /// Gives the relation the enforcing triggers that `needs` calls for, and no others. A disabled
    /// one stays so, unless this is a `repair`.
    pub fn align(mut self, relation: &Relation, needs: &Needs, repair: bool) {
        let wanted = needs.shapes(relation);
        self.unwanted(&wanted).for_each(|trigger| citus::drop_trigger(relation.id(), trigger));
        // The shards' triggers may differ from these, so a repair sends them all again.
        let resends = repair && citus::has_shards(relation.id());
        for (role, shape) in wanted {
            let (name, enabled) = match self.trigger(role) {
                Some(found) if resends || (repair && !found.enabled.normally()) => {
                    (found.name.clone(), Enabled::DEFAULT)
                }
                Some(found) if found.shape == shape => continue,
                Some(found) => (found.name.clone(), found.enabled),
                None => (self.claim_name(&role.trigger_name()), Enabled::DEFAULT),
            };
            let sql = creation_sql(relation, &name, role.function(), &shape);
            citus::create_trigger(relation.id(), &name, &sql, enabled);
        }
    }
}

/// Logical replication fires only row triggers.
fn totals_shape() -> Shape {
    let events = Event::ALL[..3].to_vec();
    Shape {
        before: false,
        each_row: true,
        events,
        old_rows: false,
        new_rows: false,
        conditional: false,
    }
}

fn creation_sql(relation: &Relation, name: &str, function: &str, shape: &Shape) -> String {
    let events: Vec<&str> = shape.events.iter().map(|event| event.sql()).collect();
    let pick = |wanted: bool, yes: &'static str, no: &'static str| if wanted { yes } else { no };
    format!(
        "CREATE OR REPLACE TRIGGER {} {} {} ON {} {} {} {} FOR EACH {} EXECUTE FUNCTION croft.{}()",
        names::quote(name),
        pick(shape.before, "BEFORE", "AFTER"),
        events.join(" OR "),
        relation.sql(),
        pick(shape.old_rows || shape.new_rows, "REFERENCING", ""),
        pick(shape.old_rows, "OLD TABLE AS old_rows", ""),
        pick(shape.new_rows, "NEW TABLE AS new_rows", ""),
        pick(shape.each_row, "ROW", "STATEMENT"),
        function,
    )
}
