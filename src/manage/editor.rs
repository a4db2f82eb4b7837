//! An edit of one table's checks: storing them, and giving them what they need to run.

use std::cell::Cell;
use std::rc::Rc;

use super::record::record;
use super::{bind, indexes};
use crate::catalog::definition::{Definition, QualifiedName};
use crate::catalog::table::Table;
use crate::catalog::triggers::{Installed, Needs, Stored};
use crate::catalog::{quarantine, store};
use crate::check::totals::stamp;
use crate::check::trees::Trees;
use crate::citus;
use crate::engine::baselines;
use crate::error::{Error, SqlState};
use crate::forms;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::layout::Layout;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::{Oid, spi};
use crate::rule::Index;

pub struct Editor {
    pub table: Rc<Table>,
    pub installed: Installed,
    /// Other tables whose triggers may have to change.
    watched: Vec<Oid>,
    /// Another `unique` may have been using an index that has gone.
    lost_an_index: bool,
    pub is_frozen: Cell<bool>,
}

impl Editor {
    /// The caller has locked the table against other edits.
    pub fn new(relation: &Relation) -> Self {
        let (table, installed) = Table::with_checks(relation);
        Self {
            table,
            installed,
            watched: store::watched_by(relation.id()),
            lost_an_index: false,
            is_frozen: Cell::new(false),
        }
    }

    /// Waits for the writers of the table and its partitions, and keeps new ones out.
    pub fn freeze(&self) {
        refuse_running_writes(freeze(self.table.id).into_iter().filter(|it| *it != self.table.id));
        self.is_frozen.set(true);
    }

    pub fn trees(&self, definition: &Definition) -> Trees {
        self.table.run(|| forms::trees(self.table.id, definition))
    }

    /// False for a check that cannot be bound, which no index would help.
    pub fn lacks_index(&self, definition: &Definition) -> bool {
        self.indexes_for(definition).is_some_and(|indexes| indexes.is_empty())
    }

    /// Whether saving `new` in place of `old` could drop the index that was made for that.
    pub fn may_drop_index(&self, old: &Definition, new: &Definition) -> bool {
        indexes::own(&self.table, old).is_some()
            && self.indexes_for(new).is_none_or(|indexes| indexes.is_empty())
    }

    pub fn has_only_index(&self, definition: &Definition, index: Oid) -> bool {
        self.indexes_for(definition).is_some_and(|indexes| indexes == [index])
    }

    fn indexes_for(&self, definition: &Definition) -> Option<Vec<Oid>> {
        let find = || indexes::fitting(&self.table, definition, &self.trees(definition));
        let needs_one = forms::of(definition).properties().index == Index::Required
            && definition.incomplete.is_none();
        needs_one.then(|| attempt(find).ok())?
    }

    /// Stores a check, in place of the one with its name, with its index and quarantine table.
    pub fn save(&mut self, mut definition: Definition) -> Stored {
        let trees = self.trees(&definition);
        if definition.options.guard {
            trees.contents().relations.into_iter().for_each(|read| self.watch(read, &definition));
        }
        let index = definition.index.clone();
        indexes::provide(&self.table, &mut definition, &trees);
        self.lost_an_index |= index.is_some();
        let quarantines = definition.options.on_failure.quarantines();
        definition.quarantine =
            quarantines.then(|| quarantine::provide(&self.table, &self.installed));
        (definition.incomplete, definition.awaits) = (None, Vec::new());
        let stored = self.amend(definition);
        record(self.table.id, &stored.definition, Some(&trees));
        // A table's checks all use one quarantine table.
        let others = self.installed.checks.iter().map(|check| &check.definition);
        let mut others = others.filter(|other| quarantines && other.quarantine.is_some());
        if let Some(other) = others.find(|other| other.quarantine != stored.definition.quarantine) {
            self.save(other.clone());
        }
        stored
    }

    /// For a check that a user has added or edited. A baseline holds for one aggregate of the same rows.
    pub fn reset_outdated_baseline(&self, old: Option<&Definition>, new: &Stored) {
        let measure = |check: &Definition| {
            let bound = &check.bound;
            bound.is_drift().then(|| (bound.rule.terms.clone(), bound.filter.clone()))
        };
        if old.and_then(measure) != measure(&new.definition) {
            self.freeze();
            baselines::reset(self.table.id, new.id, &new.definition.name);
        }
    }

    /// Stores a change that leaves what the check depends on as it is.
    pub fn amend(&mut self, definition: Definition) -> Stored {
        let checks = &mut self.installed.checks;
        if let Some(stored) =
            checks.iter_mut().find(|check| check.definition.name == definition.name)
        {
            stored.definition = definition;
            store::rewrite(self.table.id, stored);
            return stored.clone();
        }
        self.installed.carry(&Relation::open(self.table.id, Lock::Freeze), definition)
    }

    /// The trigger stays the same one, so work that waits for commit still finds the check.
    pub fn rename(&mut self, old: &str, new: &str) {
        let (stored, trigger) = self.installed.rename(old, new);
        baselines::follow_rename(self.table.id, stored.id, new);
        store::rename(self.table.id, old, &stored, &trigger);
        store::forget_except(self.table.id, &self.installed.checks);
        self.finish(false);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(place) =
            self.installed.checks.iter().position(|check| check.definition.name == name)
        else {
            return;
        };
        let mut check = self.installed.checks.remove(place);
        citus::drop_trigger(self.table.id, check.id);
        if check.definition.bound.is_drift() {
            baselines::discard(self.table.id, check.id);
        }
        self.lost_an_index |= check.definition.index.is_some();
        indexes::drop_own(&self.table, &mut check.definition);
        store::forget_except(self.table.id, &self.installed.checks);
    }

    fn watch(&mut self, read: Oid, definition: &Definition) {
        let vet = || {
            let verdict = bind::vet_guarded(&self.table, read);
            verdict.map_err(|error| error.about(&self.table.name, &definition.rule)).or_raise()
        };
        vet();
        refuse_running_writes(freeze(read).into_iter().filter(|it| *it != self.table.id));
        vet();
        self.watched.push(read);
    }

    /// Brings indexes and triggers into line with the checks as they now are. A `repair` also
    /// enables disabled triggers.
    pub fn finish(&mut self, repair: bool) {
        let keys: Vec<&Stored> =
            self.installed.checks.iter().filter(|check| check.definition.key).collect();
        if let [half] = keys[..] {
            self.amend(Definition { key: false, ..half.definition.clone() });
        }
        let checks = self.installed.checks.iter().filter(|_| self.lost_an_index);
        let lacking =
            checks.map(|check| &check.definition).filter(|definition| self.lacks_index(definition));
        for definition in lacking.cloned().collect::<Vec<_>>() {
            self.save(definition);
        }
        store::renumber(self.table.id, &mut self.installed.checks);
        self.watched.push(self.table.id);
        self.watched.sort_by_key(|table| table.to_u32());
        self.watched.dedup();
        for table in &self.watched {
            align_tree(*table, *table, repair);
        }
        let relation = Relation::open(self.table.id, Lock::Read);
        self.table = Table::new(&relation, &self.installed);
    }
}

/// Gives the table and its partitions.
pub fn freeze(table: Oid) -> Vec<Oid> {
    let _locked = Relation::open(table, Lock::Freeze);
    relation::family(table, Lock::Freeze)
}

/// No lock keeps out this session's own running write, which fires only the triggers that it began with.
pub fn refuse_running_writes(tables: impl IntoIterator<Item = Oid>) {
    let mut tables = tables.into_iter().map(|table| Relation::open(table, Lock::Read));
    if let Some(table) = tables.find(Relation::is_being_written) {
        refuse_in_use(&table);
    }
}

pub fn refuse_in_use(table: &Relation) -> ! {
    let message = format!(
        "cannot change the checks of \"{}\" while a query of this session is using it",
        table.name()
    );
    Error::new(SqlState::IN_USE, message).raise()
}

/// What the triggers of a tree must deliver: for its own checks, and for those that watch it.
pub fn needs_of(root: &Relation) -> Needs {
    let installed = Installed::read(root);
    needs(
        installed.checks.iter().map(|check| &check.definition),
        !store::watchers_of(root.id()).is_empty(),
    )
}

pub fn needs<'a>(definitions: impl IntoIterator<Item = &'a Definition>, watched: bool) -> Needs {
    Needs::of(definitions.into_iter().map(|check| (forms::of(check).properties(), check)), watched)
}

/// Aligns the triggers of `top` and its partitions with the needs of their `root`.
pub fn align_tree(root: Oid, top: Oid, repair: bool) {
    let Some(needs) = Relation::try_open(root, Lock::Read).map(|root| needs_of(&root)) else {
        return stamp::forget_marks(root);
    };
    for member in relation::family(top, Lock::Read) {
        let member = Relation::open(member, Lock::Read);
        if needs.any() && member.is_partition() {
            refuse_own_virtual_columns(root, &member);
        }
        Installed::triggers_only(&member).align(&member, &needs, repair);
    }
    if top == root {
        align_totals(root, repair);
        align_watchers(root, repair);
    }
}

fn align_watchers(root: Oid, repair: bool) {
    let watchers = citus::distribution(root).map(|_| store::watchers_of(root)).unwrap_or_default();
    let name = |watcher: Oid| {
        let watcher = Relation::try_open(watcher, Lock::Read)?;
        Some(QualifiedName::of(&watcher))
    };
    let (root, watchers) =
        (Relation::open(root, Lock::Read), watchers.into_iter().filter_map(name));
    Installed::triggers_only(&root).align_watchers(&root, &watchers.collect::<Vec<_>>(), repair);
}

pub fn align_totals(root: Oid, repair: bool) {
    let root = Relation::open(root, Lock::Read);
    let is_totalled = store::is_totalled(root.id()) && !citus::has_shards(root.id());
    Installed::triggers_only(&root).align_totals(&root, is_totalled, repair);
    if !is_totalled {
        stamp::forget_marks(root.id());
    }
}

/// Such a column would have one value when read through the root, and another when read directly.
fn refuse_own_virtual_columns(root: Oid, partition: &Relation) {
    if Layout::of(partition).columns().all(|column| !column.is_virtual) {
        return;
    }
    let differing = spi::catalog(
        "SELECT attname FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
         WHERE attrelid IN ($1::oid, $2::oid) AND attgenerated = 'v'
         GROUP BY attname
         HAVING count(DISTINCT pg_get_expr(adbin, adrelid)) > 1 OR bool_or(adbin::text LIKE '%:varattno -%')",
        &[&root, &partition.id()],
    );
    if let Some(column) = differing.first() {
        Error::unsupported(format!(
            "checks cannot cover partition \"{}\": its virtual column \"{}\" has an expression of its own, or reads tableoid",
            partition.name(),
            column.text(0)
        ))
        .hint("Give every partition the same expression on its columns, or make the column STORED.")
        .raise();
    }
}
