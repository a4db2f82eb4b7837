//! Which enforcing triggers a table should have, and of what shape.

use super::TriggerRole;
use crate::catalog::definition::Definition;
use crate::catalog::timescale;
use crate::citus;
use crate::pg::Oid;
use crate::pg::layout::Layout;
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::trigger::{Event, Shape};
use crate::rule::{OnFailure, Properties};

/// What a partition tree's triggers must deliver.
#[derive(Default)]
pub struct Needs {
    writes: bool,
    deletes: bool,
    old_versions: bool,
    screen: bool,
    screen_updates: bool,
    /// Whether an insert is really half of an update must be known.
    moved_rows: bool,
}

impl Needs {
    /// For the table's own checks, and for guarded checks that read it if it is `watched`.
    pub fn of<'a>(
        checks: impl IntoIterator<Item = (&'a Properties, &'a Definition)>,
        watched: bool,
    ) -> Self {
        let mut needs = Self {
            writes: watched,
            deletes: watched,
            old_versions: watched,
            screen: false,
            screen_updates: false,
            moved_rows: false,
        };
        for (form, Definition { options, bound, .. }) in checks {
            if let Some(events) = &bound.events {
                (needs.old_versions, needs.moved_rows) = (true, true);
                needs.deletes |= events.delete;
            }
            needs.writes = true;
            needs.deletes |= form.judges_deletes;
            needs.old_versions |= form.reads_old_rows || options.guard || options.allow_existing;
            needs.moved_rows |= options.on_failure == OnFailure::QuarantineBatch;
            needs.screen |= options.on_failure == OnFailure::Quarantine;
            needs.screen_updates |= options.quarantine_updates;
        }
        needs
    }

    pub fn any(&self) -> bool {
        self.writes
    }

    pub fn deletes(&self) -> bool {
        self.deletes
    }

    /// Statement triggers fire only on the table named, so every member of a tree has its own.
    pub fn shapes(&self, relation: &Relation) -> Vec<(TriggerRole, Shape)> {
        let partitioned = relation.kind() == Kind::PartitionedTable;
        let moves_rows = self.moved_rows && partitioned;
        // An UPDATE that moves a row deletes it for good if a trigger skips its insert.
        let old_versions = self.old_versions || (self.deletes && partitioned);
        let events = match (self.writes, self.deletes || moves_rows) {
            (false, _) => return Vec::new(),
            (true, false) => &Event::ALL[..2],
            (true, true) => &Event::ALL[..],
        };
        let before = |events: &[Event], each_row| Shape {
            before: true,
            each_row,
            events: events.to_vec(),
            old_rows: false,
            new_rows: false,
            conditional: false,
        };
        let after = |event: &Event| Shape {
            before: false,
            old_rows: *event == Event::Delete || (*event == Event::Update && old_versions),
            new_rows: matches!(event, Event::Insert | Event::Update),
            ..before(&[*event], false)
        };
        let mut shapes: Vec<(TriggerRole, Shape)> =
            events.iter().map(|event| (TriggerRole::After(*event), after(event))).collect();
        match events {
            [writes @ .., Event::Truncate] if citus::has_shards(relation.root()) => {
                shapes.push((TriggerRole::Begin, before(writes, false)));
                shapes.push((TriggerRole::BeginTruncate, before(&[Event::Truncate], false)));
            }
            _ => shapes.push((TriggerRole::Begin, before(events, false))),
        }
        // TimescaleDB allows a chunk no trigger with transition tables.
        if timescale::hypertable_of(relation).is_some() {
            shapes.clear();
        }
        // On leaves only: a parallel restore can make a parent's row trigger before its partitions
        // are loaded. A partition's also watches for rows that an UPDATE moves.
        if self.screen && relation.kind() == Kind::Table {
            let events = match (relation.is_partition(), self.screen_updates) {
                (true, _) => &Event::ALL[..3],
                (false, true) => &Event::ALL[..2],
                (false, false) => &Event::ALL[..1],
            };
            shapes.push((TriggerRole::Screen, before(events, true)));
        }
        if generates_after_conversion(relation) {
            shapes.push((TriggerRole::Generated, before(&[Event::Insert], true)));
        }
        shapes
    }
}

/// Whether it is a partition with a stored generated column, and another layout than a table above it.
fn generates_after_conversion(relation: &Relation) -> bool {
    if !relation.is_partition() || relation.kind() != Kind::Table {
        return false;
    }
    let layout = Layout::of(relation);
    let differs =
        |above: Oid| !Layout::of(&Relation::open(above, Lock::Read)).routes_as_is(&layout);
    layout.columns().any(|column| column.generated && !column.is_virtual)
        && relation.ancestors().into_iter().any(differs)
}
