//! What `apply` would do, worked out without doing it.

use super::apply::{
    Applied, compare, current, define_all, has_judged_its_batches, place, refuse_too_many,
};
use super::diff::{Action, Diff, Step, is_same_check};
use super::editor::{Editor, needs};
use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::catalog::table::Table;
use crate::catalog::triggers::Stored;
use crate::forms;
use crate::pg::relation::Relation;
use crate::pg::{Oid, session};
use crate::rule::Request;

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
    // From here on the editor's list is only a model, for the sake of default names.
    editor.installed.checks.retain(|it| dropped.iter().all(|old| old.name != it.definition.name));
    let is_watched = !store::watchers_of(relation.id()).is_empty();
    let needed = |editor: &Editor| {
        needs(editor.installed.checks.iter().map(|it| &it.definition), is_watched)
    };
    let mut planned = Vec::new();
    for Step { action, mut definition, is_proven } in steps {
        if action == Action::Added {
            definition = place(&editor, definition, &reserved);
        }
        let id = editor.installed.named(&definition.name).map_or(Oid::INVALID, |old| old.id);
        let (stored, before) = (Stored { id, definition: definition.clone() }, needed(&editor));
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
        let loses_index =
            |old: &Definition| old.index.is_some() && !old.bound.same_rule_as(&definition.bound);
        let lock = match action {
            Action::Kept if loads.is_empty() => WRITERS_GO_ON,
            _ if old.is_some_and(loses_index) || before.exceeds(&needed(&editor), relation) => {
                ALL_WAIT
            }
            _ => READERS_GO_ON,
        };
        planned.push(Planned {
            versions: old.map(|old| [old.request(), definition.request()]),
            scans: builds_index || (!definition.disabled && (is_load || validates)),
            outcome: Applied { name: definition.name, rule: definition.rule, action },
            lock,
        });
    }
    planned.extend(dropped.into_iter().map(|Definition { name, rule, .. }| Planned {
        outcome: Applied { name, rule, action: Action::Dropped },
        versions: None,
        scans: false,
        lock: ALL_WAIT,
    }));
    planned
}
