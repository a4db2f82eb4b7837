//! What `apply` would do, worked out without doing it.

use std::collections::BTreeSet;

use super::apply::{
    Applied, compare, current, define_all, has_judged_its_batches, place, refuse_too_many,
};
use super::diff::{Action, Diff, Step, is_same_check};
use super::editor::{Editor, needs};
use super::record::totals_own_table;
use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::triggers::{Installed, Stored};
use crate::pg::error::attempt;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::{Oid, session};
use crate::rule::Request;
use crate::{citus, forms};

const WRITERS_GO_ON: &str = "SHARE UPDATE EXCLUSIVE";
const READERS_GO_ON: &str = "SHARE ROW EXCLUSIVE";
const ALL_WAIT: &str = "ACCESS EXCLUSIVE";

pub struct Planned {
    pub outcome: Applied,
    /// A changed check as it is, and as it would be.
    pub versions: Option<[Request; 2]>,
    pub scans: bool,
    pub lock: &'static str,
}

/// The lock that it takes to make the table `pinned` or not, unless it is so already.
pub fn pin_lock(table: Oid, pinned: bool) -> Option<&'static str> {
    (super::pins::is_pinned(table) != pinned).then_some(if pinned {
        READERS_GO_ON
    } else {
        ALL_WAIT
    })
}

/// The triggers of a table and its partitions, and who needs them. To drop one keeps readers out.
struct Triggers {
    members: Vec<(Relation, Installed)>,
    /// Checks of this table or others, by table and name.
    watching: Vec<(Oid, String)>,
    totalling: Vec<(Oid, String)>,
}

impl Triggers {
    fn of(table: Oid) -> Self {
        let read = |member| {
            let member = Relation::open(member, Lock::Read);
            let installed = Installed::triggers_only(&member);
            (member, installed)
        };
        let members = relation::family(table, Lock::Read).into_iter().map(read).collect();
        let [watching, totalling] = store::watching_and_totalling(table);
        Self { members, watching, totalling }
    }

    fn forget(&mut self, table: Oid, name: &str) {
        for checks in [&mut self.watching, &mut self.totalling] {
            checks.retain(|check| check.0 != table || check.1 != name);
        }
    }

    /// A rule that the caller cannot bind counts as needing none, which can only overstate a lock.
    fn note(&mut self, editor: &Editor, check: &Definition) {
        let table = editor.table.id;
        self.forget(table, &check.name);
        let reads_itself = || editor.trees(check).contents().relations.contains(&table);
        if check.options.guard && attempt(reads_itself) == Ok(true) {
            self.watching.push((table, check.name.clone()));
        }
        if attempt(|| totals_own_table(&editor.table, check)) == Ok(true) {
            self.totalling.push((table, check.name.clone()));
        }
    }

    /// Those that would be dropped if the editor's checks were the last word.
    fn surplus(&self, editor: &Editor) -> BTreeSet<u32> {
        let watched = !self.watching.is_empty();
        let totalled = !self.totalling.is_empty() && !citus::has_shards(editor.table.id);
        let needs = needs(editor.installed.checks.iter().map(|it| &it.definition), watched);
        let surplus = self
            .members
            .iter()
            .flat_map(|(member, installed)| installed.surplus(member, &needs, totalled, watched));
        surplus.map(Oid::to_u32).collect()
    }
}

/// `loads` are the places of the requests that ask for `as_load`.
pub fn plan(
    relation: &Relation,
    requests: &[Request],
    loads: &[usize],
    prune: bool,
) -> Vec<Planned> {
    let mut editor = Editor::new(relation);
    // Binding a rule can run its functions, which a reader must not get to do as the owner.
    if !session::acts_as(relation.owner()) {
        editor.table = Table::for_caller(relation);
    }
    refuse_too_many(&editor, requests.len().saturating_sub(2));
    let (earlier, wanted) = (current(&editor), define_all(&editor, requests, false));
    let loading: Vec<Request> = loads.iter().map(|place| requests[*place].clone()).collect();
    let loading = define_all(&editor, &loading, false);
    let reserved: Vec<String> = wanted.iter().map(|definition| definition.name.clone()).collect();
    let Diff { steps, dropped } = compare(&editor, wanted, prune);
    let mut triggers = Triggers::of(relation.id());
    // Any edit drops the triggers that nothing needs even now.
    let stale = triggers.surplus(&editor);
    dropped.iter().for_each(|old| triggers.forget(relation.id(), &old.name));
    // From here on the editor's list is only a model, for the sake of default names and triggers.
    editor.installed.checks.retain(|it| dropped.iter().all(|old| old.name != it.definition.name));
    let (mut planned, mut released) = (Vec::new(), Vec::new());
    for Step { action, mut definition, is_proven } in steps {
        if action == Action::Added {
            definition = place(&editor, definition, &reserved);
        }
        let id = editor.installed.named(&definition.name).map_or(Oid::INVALID, |old| old.id);
        let stored = Stored { id, definition: definition.clone() };
        let before = (action == Action::Changed).then(|| triggers.surplus(&editor));
        let is_load = loading.iter().any(|it| is_same_check(it, &definition))
            && !has_judged_its_batches(&stored, action);
        let validates = !is_proven
            && definition.validated
            && !definition.judges_only_writes(forms::of(&definition).properties());
        let builds_index = action != Action::Kept && editor.lacks_index(&definition);
        editor.installed.checks.retain(|it| it.definition.name != definition.name);
        editor.installed.checks.push(stored);
        let old =
            earlier.iter().find(|old| action == Action::Changed && old.name == definition.name);
        if action != Action::Kept {
            triggers.note(&editor, &definition);
        }
        released.push(before.map(|it| &triggers.surplus(&editor) - &it).unwrap_or_default());
        let lock = match action {
            Action::Kept if loads.is_empty() => WRITERS_GO_ON,
            _ if old.is_some_and(|old| editor.may_drop_index(old, &definition)) => ALL_WAIT,
            _ => READERS_GO_ON,
        };
        planned.push(Planned {
            versions: old.map(|old| [old.request(), definition.request()]),
            scans: builds_index || (!definition.disabled && (is_load || validates)),
            outcome: Applied { name: definition.name, rule: definition.rule, action },
            lock,
        });
    }
    // Triggers are aligned after the last step, so a later one may have kept what another let go.
    let surplus = triggers.surplus(&editor);
    for (step, released) in planned.iter_mut().zip(released) {
        let drops_one = !surplus.is_disjoint(&released) || !surplus.is_disjoint(&stale);
        if drops_one && step.lock == READERS_GO_ON {
            step.lock = ALL_WAIT;
        }
    }
    planned.extend(dropped.into_iter().map(|Definition { name, rule, .. }| Planned {
        outcome: Applied { name, rule, action: Action::Dropped },
        versions: None,
        scans: false,
        lock: ALL_WAIT,
    }));
    planned
}
