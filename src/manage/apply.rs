//! Giving a table the checks that were asked for: adding, keeping, editing and pruning.

use std::collections::HashSet;

use super::diff::{Action, Diff, Step, is_same_check};
use super::editor::Editor;
use super::lifecycle::{edit, validate_rows};
use super::{bind, notices, shards};
use crate::catalog::definition::Definition;
use crate::catalog::store;
use crate::catalog::table::{open_owned, require_checkable};
use crate::catalog::triggers::Stored;
use crate::engine::{pending, txn};
use crate::error::{Error, SqlState};
use crate::forms;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::relation::Lock;
use crate::pg::session::{search_path, with_literal_style};
use crate::pg::{self, Oid, names};
use crate::rule::Request;

const MAX_CHECKS: usize = 1000;

pub struct Applied {
    pub name: String,
    pub rule: String,
    pub action: Action,
}

/// Gives the table the requested checks. With `prune` it keeps no others.
pub fn apply(table: Oid, requests: &[Request], prune: bool, as_load: bool) -> Vec<Applied> {
    require_checkable(&open_owned(table, Lock::Alter));
    let editor = edit(table);
    refuse_too_many(&editor, requests.len().saturating_sub(2));
    let wanted = define_all(&editor, requests, as_load);
    install(editor, wanted, prune, as_load)
}

pub(super) fn install(
    mut editor: Editor,
    wanted: Vec<Definition>,
    prune: bool,
    as_load: bool,
) -> Vec<Applied> {
    shards::vet_edit(&editor, as_load);
    let reserved: Vec<String> = wanted.iter().map(|definition| definition.name.clone()).collect();
    let Diff { steps, dropped } = compare(&editor, wanted, prune);

    let (mut applied, mut to_judge) = (Vec::new(), Vec::new());
    for old in &dropped {
        editor.freeze();
        editor.remove(&old.name);
    }
    for Step { action, definition, is_proven } in steps {
        // Changes that were kept for a guard cannot be judged at commit without it.
        let strands_changes = editor.installed.named(&definition.name).is_some_and(|old| {
            old.definition.options.guard != definition.options.guard && pending::any_for(old.id)
        });
        let needs_scan = action != Action::Kept && (!is_proven || strands_changes);
        let stored = if action == Action::Kept {
            let id = editor.installed.named(&definition.name).expect("a kept check is there").id;
            Stored { id, definition }
        } else {
            editor.freeze();
            let definition = if action == Action::Added {
                place(&editor, definition, &reserved)
            } else {
                with_name_remembered(&editor, definition)
            };
            let old = editor.installed.named(&definition.name).map(|old| old.definition.clone());
            let stored = editor.save(definition);
            editor.reset_outdated_baseline(old.as_ref(), &stored);
            stored
        };
        if action == Action::Added {
            txn::note_added(stored.id);
        }
        let Definition { name, rule, .. } = stored.definition.clone();
        applied.push(Applied { name, rule, action });
        if action != Action::Kept {
            notices::describe(&editor, &stored);
        }
        if stored.definition.disabled {
            let (name, table) = (&stored.definition.name, &editor.table.name);
            Error::new(SqlState::SUCCESS, format!("check \"{name}\" on {table} stays disabled"))
                .hint("Call croft.enable_check to have it judged again.")
                .notice();
        } else if as_load && has_judged_its_batches(&stored, action) {
            if action == Action::Changed {
                let (name, table) = (&stored.definition.name, &editor.table.name);
                let message = format!("check \"{name}\" on {table} judges only later writes");
                Error::new(SqlState::SUCCESS, message)
                    .hint("To judge the rows already there, drop it and add it with as_load.")
                    .notice();
            }
        } else if as_load || (needs_scan && stored.definition.validated) {
            to_judge.push(stored);
        }
    }
    applied.extend(dropped.iter().map(|old| Applied {
        name: old.name.clone(),
        rule: old.rule.clone(),
        action: Action::Dropped,
    }));
    if as_load || applied.iter().any(|each| each.action != Action::Kept) {
        editor.freeze();
        editor.finish(false);
        // Finishing may have renumbered them.
        let current = |check: &Stored| editor.installed.named(&check.definition.name).cloned();
        let to_judge: Vec<Stored> = to_judge.iter().filter_map(current).collect();
        if editor.table.distribution.is_some() {
            let is_new = |it: &&Applied| matches!(it.action, Action::Added | Action::Changed);
            shards::rehearse(
                editor.table.id,
                applied.iter().filter(is_new).map(|it| it.name.clone()).collect(),
            );
        }
        validate_rows(&mut editor, &to_judge, as_load);
    }
    applied
}

/// The table's checks, with the names that their roles have now.
pub(super) fn current(editor: &Editor) -> Vec<Definition> {
    let current = |Stored { definition, .. }: &Stored| {
        let mut definition = definition.clone();
        definition.options.for_role = store::role_name(editor.table.id, &definition);
        definition
    };
    editor.installed.checks.iter().map(current).collect()
}

pub(super) fn compare(editor: &Editor, wanted: Vec<Definition>, prune: bool) -> Diff {
    let earlier = current(editor);
    let diff = Diff::new(wanted, &earlier, prune);
    let added = diff.steps.iter().filter(|step| step.action == Action::Added).count();
    refuse_too_many(editor, earlier.len() - diff.dropped.len() + added);
    diff
}

/// Whether `as_load` must pass this check over: its verdict depends on where a batch ends, and it
/// was there before this transaction. The table then holds many batches, each judged as it came.
pub(super) fn has_judged_its_batches(stored: &Stored, action: Action) -> bool {
    let Stored { id, definition } = stored;
    let options = &definition.options;
    let tolerates = options.has_tolerance() && !options.on_failure.quarantines();
    let by_batch = definition.judges_only_writes(forms::of(definition).properties())
        || (tolerates && action == Action::Kept && definition.validated);
    by_batch && action != Action::Added && !txn::has_added(*id)
}

pub(super) fn refuse_too_many(editor: &Editor, checks: usize) {
    if checks > MAX_CHECKS {
        let message = format!(
            "CHECK_INVALID on {}: a table can have at most 1,000 checks",
            editor.table.name
        );
        Error::new(SqlState::LIMIT_EXCEEDED, message).raise();
    }
}

pub(super) fn refuse_load(editor: &Editor, request: &Request, as_load: bool) {
    let options =
        [("not_valid", request.not_valid), ("allow_existing", request.options.allow_existing)];
    if let Some((option, _)) = options.iter().find(|(_, is_set)| as_load && *is_set) {
        Error::invalid(format!("as_load judges the rows already there, and {option} does not"))
            .about(&editor.table.name, &request.rule)
            .raise();
    }
}

/// The requests as definitions, with repeats merged.
pub(super) fn define_all(editor: &Editor, requests: &[Request], as_load: bool) -> Vec<Definition> {
    let (path, mut wanted) = (search_path(), Vec::<Definition>::new());
    for request in requests {
        pg::check_for_interrupts();
        let refuse =
            |why: String| Error::invalid(why).about(&editor.table.name, &request.rule).raise();
        refuse_load(editor, request, as_load);
        // The same text means the same dates and times, whatever this session's settings.
        let has_text = |old: &&Definition| {
            old.rule == request.rule.trim()
                && old.filter.as_deref() == request.filter.as_deref().map(str::trim)
        };
        let earlier = editor.installed.checks.iter().map(|check| &check.definition).find(has_text);
        let style = earlier.and_then(|old| old.written_under.as_ref());
        let new =
            with_literal_style(style, || bind::define(&editor.table, request, &path)).or_raise();
        let unnamed_or_same = |other: &Definition| {
            other.name.is_empty() || new.name.is_empty() || other.name == new.name
        };
        if let Some(twin) =
            wanted.iter_mut().find(|other| is_same_check(other, &new) && unnamed_or_same(other))
        {
            (twin.key, twin.validated) = (twin.key || new.key, twin.validated || new.validated);
            twin.options.allow_existing &= new.options.allow_existing;
            twin.name = twin.name.clone().max(new.name);
        } else if !new.name.is_empty() && wanted.iter().any(|other| other.name == new.name) {
            refuse(format!("two checks are named \"{}\"", new.name));
        } else {
            wanted.push(new);
        }
    }
    wanted
}

/// For an edited check, which keeps the name that was made for its earlier rule.
fn with_name_remembered(editor: &Editor, mut new: Definition) -> Definition {
    let old = &editor.installed.named(&new.name).expect("an edited check is there").definition;
    let looks_default = |check: &Definition| {
        let stem = attempt(|| editor.trees(check).name_stem(&editor.table));
        stem.is_ok_and(|stem| names::is_made_of(&check.name, &stem))
    };
    if old.bound.rule != new.bound.rule {
        new.has_default_name = (old.has_default_name || looks_default(old)) && !looks_default(&new);
    }
    new
}

/// Gives a new check its position, and its default name if it has none.
pub(super) fn place(editor: &Editor, mut new: Definition, reserved: &[String]) -> Definition {
    let checks = &editor.installed.checks;
    new.position = checks.iter().map(|check| check.definition.position).max().unwrap_or(0) + 1;
    if new.name.is_empty() {
        let stem = editor.trees(&new).name_stem(&editor.table);
        let in_use = checks.iter().map(|check| &check.definition.name).chain(reserved);
        let taken: HashSet<&str> = in_use.map(String::as_str).collect();
        new.name = names::unused(&stem, |name| taken.contains(name));
        let plain = names::unused(&stem, |_| false);
        if new.name != plain {
            let (name, table) = (&new.name, &editor.table.name);
            let message =
                format!("check on {table} is named \"{name}\", since \"{plain}\" is taken");
            Error::new(SqlState::SUCCESS, message)
                .hint("Give it a name, so that it has the same one in every database.")
                .notice();
        }
    }
    new
}
