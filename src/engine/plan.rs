//! What to do on a write to a table, worked out once for each connection.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::changes::ChangeRules;
use super::row_rules::{RowRules, plain_rule};
use super::shortcut;
use crate::catalog::definition::QualifiedName;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::timescale;
use crate::catalog::triggers::{Installed, TriggerRole};
use crate::check::Check;
use crate::check::delta::Summary;
use crate::check::reusable::Reusable;
use crate::citus;
use crate::forms;
use crate::pg::error::OrRaise;
use crate::pg::invalidation::Watch;
use crate::pg::layout::{Adapter, Layout};
use crate::pg::relation::{Kind, Lock, Relation};
use crate::pg::row::Row;
use crate::pg::trigger::{Enabled, Event};
use crate::pg::{Backend, Oid};
use crate::rule::OnFailure;

/// The checks of a table, which is the root of its partition tree.
pub struct Plan {
    pub table: Rc<Table>,
    /// Those that are enabled.
    pub checks: CheckSet,
    pub disabled: Vec<String>,
    /// The tables whose guarded checks read this one.
    pub watchers: Vec<Oid>,
    /// Those of them that an insert can concern.
    pub insert_watchers: Vec<Oid>,
    /// Some check has `quarantine_updates`.
    pub screens_updates: bool,
    screening: OnceCell<Rc<Screening>>,
    has_shortcut: OnceCell<bool>,
    watch: Watch,
}

/// Checks of one table, with the plain row rules among them fused.
pub struct CheckSet {
    /// In the order of reporting.
    pub all: Vec<Rc<Check>>,
    pub(super) row_rules: Vec<RowRules>,
    pub changes: ChangeRules,
    /// The checks that are in neither of those.
    pub others: Vec<Rc<Check>>,
}

impl CheckSet {
    pub fn new(all: Vec<Rc<Check>>) -> Self {
        let is_fused = |check: &&Rc<Check>| {
            plain_rule(check).is_some() && check.ready().is_ok() && !check.judges_loads()
        };
        Self {
            row_rules: RowRules::group(all.iter().filter(is_fused)),
            changes: ChangeRules::new(&all),
            others: all
                .iter()
                .filter(|it| !is_fused(it) && !it.definition.is_on_changes())
                .cloned()
                .collect(),
            all,
        }
    }
}

/// The checks that set single rows aside.
pub struct Screening {
    pub row_rules: Vec<RowRules>,
    pub others: Vec<Rc<Check>>,
}

impl Screening {
    pub fn new(checks: &[Rc<Check>]) -> Rc<Self> {
        let checks =
            checks.iter().filter(|check| check.options().on_failure == OnFailure::Quarantine);
        Rc::new(Self {
            row_rules: RowRules::group(checks.clone()),
            others: checks.filter(|check| plain_rule(check).is_none()).cloned().collect(),
        })
    }
}

impl Plan {
    fn new(relation: &Relation) -> Self {
        let watch = Watch::new();
        watch.relation(relation.id());
        let (table, installed) = Table::with_checks(relation);
        citus::sparing_savepoints(table.shard.is_some(), || Self::of(table, &installed, watch))
    }

    fn of(table: Rc<Table>, installed: &Installed, watch: Watch) -> Self {
        let (disabled, enabled): (Vec<_>, Vec<_>) =
            installed.checks.iter().partition(|check| check.definition.disabled);
        let checks: Vec<Rc<Check>> =
            enabled.into_iter().map(|stored| forms::check(&table, stored)).collect();
        checks.iter().for_each(|check| check.register(&watch));
        let watchers = match &table.shard {
            Some(shard) => {
                let beside =
                    |it: QualifiedName| shard.required_neighbour(&it.schema, &it.name).or_raise();
                let watchers = installed.watchers().into_iter().map(beside).collect();
                shard.homes().into_iter().for_each(|home| watch.relation(home));
                watchers
            }
            None => store::watchers_of(table.id),
        };
        Self {
            disabled: disabled.into_iter().map(|stored| stored.definition.name.clone()).collect(),
            insert_watchers: match watchers.is_empty() || table.shard.is_some() {
                true => watchers.clone(),
                false => store::insert_watchers_of(table.id),
            },
            watchers,
            screens_updates: checks.iter().any(|check| check.options().quarantine_updates),
            screening: OnceCell::new(),
            has_shortcut: OnceCell::new(),
            table,
            checks: CheckSet::new(checks),
            watch,
        }
    }

    /// The tables whose guarded checks must hear of this write.
    pub fn watchers_of(&self, write: &Summary) -> &[Oid] {
        match write.removed_rows || write.updated_rows {
            true => &self.watchers,
            false if write.has_new_rows => &self.insert_watchers,
            false => &[],
        }
    }

    pub(super) fn has_shortcut(&self) -> bool {
        *self.has_shortcut.get_or_init(|| {
            shortcut::covers(&self.table, &self.checks) && self.insert_watchers.is_empty()
        })
    }

    pub fn screening(&self) -> &Rc<Screening> {
        self.screening.get_or_init(|| Screening::new(&self.checks.all))
    }

    fn is_stale(&self) -> bool {
        self.watch.is_stale() || self.checks.others.iter().any(|check| check.has_stale_indexes())
    }
}

/// A relation that statements name: a root, or one of its partitions or chunks.
pub struct Target {
    pub id: Oid,
    pub plan: Rc<Plan>,
    pub layout: Rc<Layout>,
    pub partitioned: bool,
    /// No trigger and no generated column comes after the screen.
    pub screens_last: bool,
    /// The trigger that judges each kind of write.
    after_triggers: [Option<(Oid, Enabled)>; 4],
    /// For rows as stored, and for rows about to be.
    adapters: [Reusable<Option<Adapter>>; 2],
    watch: Watch,
}

impl Target {
    fn new(id: Oid) -> Self {
        let watch = Watch::new();
        watch.relation(id);
        let relation = Relation::open(id, Lock::Read);
        let triggers = Installed::triggers_only(&relation);
        let hypertable = timescale::hypertable_of(&relation);
        hypertable.iter().for_each(|hypertable| watch.relation(*hypertable));
        let hypertable = hypertable.filter(|it| !timescale::is_migrating(*it));
        let plan = match hypertable.unwrap_or_else(|| relation.root()) {
            root if root == id => Rc::new(Plan::new(&relation)),
            root => Rc::clone(&target(root).plan),
        };
        // Where there are shards, their triggers judge even a TRUNCATE.
        let has_rows = plan.table.distribution.is_none();
        let after_trigger = |event| {
            let trigger = triggers.trigger(TriggerRole::After(event)).filter(|_| has_rows);
            trigger.map(|trigger| (trigger.id, trigger.enabled))
        };
        Self {
            id,
            layout: if plan.table.id == id {
                Rc::clone(&plan.table.layout)
            } else {
                Layout::of(&relation)
            },
            partitioned: relation.kind() == Kind::PartitionedTable,
            screens_last: triggers.screens_last(&relation)
                && plan.table.layout.columns().all(|column| !column.generated),
            after_triggers: Event::ALL.map(after_trigger),
            adapters: Default::default(),
            plan,
            watch,
        }
    }

    pub fn after_trigger(&self, event: Event) -> Option<(Oid, Enabled)> {
        self.after_triggers[event as usize]
    }

    /// Gives `work` what converts this relation's rows to the root's layout, if anything must.
    /// Generated columns are computed as the writer, as the server computes them.
    pub fn with_adapter<T>(&self, stored: bool, work: impl FnOnce(Option<&mut Adapter>) -> T) -> T {
        let table = &self.plan.table;
        let make = || Adapter::new(&Relation::open(self.id, Lock::Read), &table.layout, stored);
        self.adapters[usize::from(stored)].with(make, |adapter| work(adapter.as_mut()))
    }

    /// Gives `work` one row of this relation in the root's layout.
    pub fn adapted<T>(&self, row: Row, stored: bool, work: impl FnOnce(Row) -> T) -> T {
        self.with_adapter(stored, |adapter| match adapter {
            Some(adapter) => work(adapter.adapt(row, !stored)),
            None => work(row),
        })
    }

    pub fn is_stale(&self) -> bool {
        self.watch.is_stale() || self.plan.is_stale()
    }
}

static TARGETS: Backend<BTreeMap<u32, Rc<Target>>> = Backend::new(BTreeMap::new());
static BUILT_SINCE_SWEEP: Backend<usize> = Backend::new(0);

pub fn target(id: Oid) -> Rc<Target> {
    let cached = TARGETS.with(|targets| targets.get(&id.to_u32()).cloned());
    cached.filter(|target| !target.is_stale()).unwrap_or_else(|| build(id))
}

#[cold]
fn build(id: Oid) -> Rc<Target> {
    // A rename that commits meanwhile can leave old text bound against new names.
    let mut target = Rc::new(Target::new(id));
    if target.is_stale() {
        target = Rc::new(Target::new(id));
    }
    let built = BUILT_SINCE_SWEEP.with(|built| {
        *built += 1;
        *built
    });
    let mut targets = TARGETS.replace(BTreeMap::new());
    targets.insert(id.to_u32(), Rc::clone(&target));
    // Frees the plans of dropped tables, at a cost that stays constant for each plan built.
    if built * 4 > targets.len() {
        targets.retain(|_, target| !target.is_stale());
        BUILT_SINCE_SWEEP.replace(0);
    }
    TARGETS.replace(targets);
    target
}
