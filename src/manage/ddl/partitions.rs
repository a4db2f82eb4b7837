//! Tables that join or leave a tree with checks.

use crate::catalog::triggers::{Installed, Needs, Stored};
use crate::citus;
use crate::engine::existing;
use crate::error::Error;
use crate::forms;
use crate::manage::editor::{align_tree, freeze, needs_of, refuse_running_writes};
use crate::manage::shards;
use crate::pg::relation::{self, Kind, Lock, Relation};
use crate::pg::{Oid, spi};
use crate::rule::Index;

/// The root above `table`, if it has checks or a guarded check reads it.
fn involved_root(table: Oid) -> Option<(Relation, Needs)> {
    let member = Relation::try_open(table, Lock::Read)?;
    if !matches!(member.kind(), Kind::Table | Kind::PartitionedTable) {
        return None;
    }
    let root = Relation::open(member.root(), Lock::Read);
    let needs = needs_of(&root);
    (needs.any() && !citus::is_copy(&root)).then_some((root, needs))
}

fn refuse(table: &Relation, what: &str) -> ! {
    Error::unsupported(format!(
        "\"{}\" cannot {what}: it has checks, or a guarded check reads it",
        table.name()
    ))
    .detail("Some writes could then pass its checks by.")
    .hint("Drop those checks first; croft.checks and croft.dependencies list them.")
    .raise()
}

pub fn created() {
    let children = "SELECT DISTINCT inhrelid, inhparent FROM pg_event_trigger_ddl_commands()
                    JOIN pg_inherits ON inhrelid = objid
                    WHERE classid = 'pg_class'::regclass AND object_type IN ('table', 'foreign table')";
    for record in spi::catalog(children, &[]) {
        let (child, parent) = (record.oid(0), record.oid(1));
        match Relation::open(child, Lock::Read).is_partition() {
            true => cover(parent, child),
            false => inherited(child, parent),
        }
    }
}

pub fn inherited(child: Oid, parent: Oid) {
    if let Some((table, _)) = involved_root(parent).or_else(|| involved_root(child)) {
        refuse(&table, "be part of an inheritance tree");
    }
}

fn refuse_foreign(root: &Relation, partition: Oid) {
    let members = relation::family(partition, Lock::Read);
    if members
        .into_iter()
        .any(|member| Relation::open(member, Lock::Read).kind() == Kind::ForeignTable)
    {
        refuse(root, "have a foreign partition");
    }
}

/// Puts the tree's triggers, if it has any, on a new partition.
fn cover(parent: Oid, partition: Oid) {
    let Some((root, _)) = involved_root(parent) else { return };
    refuse_foreign(&root, partition);
    freeze_if_probed(&root);
    align_tree(root.id(), partition, false);
    citus::allow_triggers(root.id());
    relation::invalidate(root.id());
}

/// Other partitions' writers would go on, and cannot probe one that they do not see yet.
fn freeze_if_probed(root: &Relation) {
    let is_unique =
        |check: &Stored| forms::of(&check.definition).properties().index == Index::Required;
    if Installed::read(root).checks.iter().any(is_unique) {
        freeze(root.id());
    }
}

pub fn attached(parent: Oid, partition: Oid) {
    let incoming = Relation::open(partition, Lock::Read);
    if incoming.kind() == Kind::Index {
        return;
    }
    if citus::is_copy(&incoming) {
        return freeze_if_probed(&Relation::open(incoming.root(), Lock::Read));
    }
    if needs_of(&incoming).any() {
        refuse(&incoming, "become a partition");
    }
    let Some((root, _)) = involved_root(parent) else {
        return;
    };
    refuse_foreign(&root, partition);
    if citus::has_shards(root.id()) {
        shards::vet_attach(&root);
        cover(parent, partition);
        return shards::judge_at_commit(root.id());
    }
    refuse_running_writes(relation::family(partition, Lock::Read));
    let screened = existing::screen_partition(root.id(), &incoming);
    cover(parent, partition);
    existing::after_attach(root.id(), &incoming, screened);
}

pub fn detached(parent: Oid, partition: Oid) {
    if let Some((root, _)) = involved_root(parent) {
        align_tree(partition, partition, false);
        existing::judge_departure(root.id(), partition);
        lost_rows(root.id());
    }
}

/// Judges a partition's departure from under `table` like the deletion of its rows.
pub fn lost_rows(table: Oid) {
    if let Some((root, needs)) = involved_root(table) {
        relation::invalidate(root.id());
        match citus::distribution(root.id()) {
            _ if !needs.deletes() => {}
            Some(_) => shards::judge_at_commit(root.id()),
            None => existing::after_detach(root.id()),
        }
    }
}

/// A partition of `table` has been dropped, and no rule on changes saw its rows.
pub fn lost_unseen_rows(table: Oid) {
    if let Some((root, _)) = involved_root(table) {
        existing::refuse_unseen_departure(root.id());
    }
}

/// It commits half way, so an error at its end would leave the partition half detached.
pub fn vet_concurrent_detach(parent: Oid) {
    if let Some((root, _)) = involved_root(parent).filter(|(_, needs)| needs.deletes()) {
        Error::unsupported(format!(
            "cannot detach a partition of \"{}\" concurrently: its checks judge deletes",
            root.name()
        ))
        .hint("Detach it without CONCURRENTLY.")
        .raise();
    }
}
