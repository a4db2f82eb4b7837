//! What the owner is told of a new check: what it does not watch, what it costs, and what it may not mean.

use super::advice;
use super::editor::Editor;
use crate::catalog::triggers::Stored;
use crate::check::compiled::Compiled;
use crate::check::queries::Purpose;
use crate::check::search::Site;
use crate::check::trees::Trees;
use crate::check::{Check, sql};
use crate::error::{Error, SqlState};
use crate::forms;
use crate::pg::error::attempt;
use crate::pg::query::Snapshot;
use crate::pg::search::Trap;
use crate::pg::{self, Oid, names};
use crate::rule::{Role, Subject};

pub fn describe(editor: &Editor, stored: &Stored) {
    let (check, trees) = (forms::check(&editor.table, stored), editor.trees(&stored.definition));
    let Ok(compiled) = check.compiled() else { return };
    unwatched_tables(&check, compiled);
    whole_tables(&check, compiled);
    missing_indexes(&check, compiled);
    aggregate_traps(&check, &trees);
    emptied_groups(&check, compiled, &trees);
    unwatched_functions(&check, compiled);
}

fn notice(check: &Check, what: &str) -> Error {
    Error::new(SqlState::SUCCESS, format!("check \"{}\" {what}", check.label.name))
}

fn list(mut names: Vec<String>) -> String {
    names.sort();
    names.dedup();
    names.join(", ")
}

fn unwatched_tables(check: &Check, compiled: &Compiled) {
    let reads =
        list(compiled.contents.relations.iter().copied().filter_map(names::relation).collect());
    if check.options().guard || reads.is_empty() {
        return;
    }
    if check.definition.is_on_changes() {
        return notice(
            check,
            &format!("reads {reads} as each write is judged, and does not wait for their writers"),
        )
        .hint("Add it with guard => true to have them wait for each other.")
        .notice();
    }
    let table = &check.table.name;
    let mut notice = notice(
        check,
        &format!(
            "judges only the rows written to {table}: later changes to the rows that it reads in {reads} are not watched"
        ),
    );
    if !check.properties().is_batch_form() && !check.options().has_tolerance() {
        notice = notice.hint("Add it with guard => true to have them judged too.");
    }
    notice.notice();
}

/// The mentions of tables whose changes it looks at.
fn watched_sites(check: &Check, compiled: &Compiled) -> Vec<Site> {
    let Some(search) = &compiled.search else { return Vec::new() };
    let sites = search.sites().map(|(site, _)| site);
    sites.filter(|site| check.options().guard || Some(*site) == search.own_site()).collect()
}

fn whole_tables(check: &Check, compiled: &Compiled) {
    let Some(search) = compiled.search.as_ref().filter(|_| check.options().guard) else { return };
    let why = |site: Site| search.parts[site.part].plan.why_whole(site.node);
    let whole = |is_tied| {
        search
            .sites()
            .filter(move |(site, _)| search.is_tied(*site) == is_tied && why(*site).is_some())
    };
    let is_judged_whole = whole(false).next().is_some();
    let sites: Vec<_> = whole(!is_judged_whole).collect();
    let Some(cause) = sites.first().and_then(|(site, _)| why(*site)) else { return };
    let written = list(sites.iter().map(|(_, table)| table.name.clone()).collect());
    let what = match (is_judged_whole, check.properties().subject) {
        (false, _) => "reads a whole table".to_owned(),
        (true, Subject::Database)
            if sites.iter().all(|(site, _)| check.totals_at(*site).is_some()) =>
        {
            "is judged whole, from totals and under one lock,".to_owned()
        }
        (true, Subject::Database) => "is judged whole, under one lock,".to_owned(),
        (true, _) => format!("judges the whole table {}, under one lock,", check.table.name),
    };
    notice(check, &format!("{what} after a write to {written}, because {cause}"))
        .hint("croft.explain says what each write reads.")
        .notice();
}

fn missing_indexes(check: &Check, compiled: &Compiled) {
    let all = advice::missing(check, compiled, &watched_sites(check, compiled), true);
    for advice in all.into_iter().filter(|advice| advice.reads_whole_table) {
        notice(
            check,
            &format!("reads a whole table on each write until you run: {}", advice.statement),
        )
        .notice();
    }
}

fn aggregate_traps(check: &Check, trees: &Trees) {
    for trap in trees.expressions().into_iter().flat_map(|expression| expression.traps()) {
        match trap {
            Trap::NullWhenEmpty(name) => notice(check, &format!(
                "compares the {name} of a subquery, which is NULL if that has no rows, and a NULL passes"
            ))
            .hint(format!("If no rows should count as a value, write coalesce({name}(...), 0).")),
            Trap::FloatingPoint(name) => notice(check, &format!(
                "takes the {name} of floating-point values, which depends on the order of the rows: write {name}(x::numeric)"
            )),
        }
        .notice();
    }
}

fn emptied_groups(check: &Check, compiled: &Compiled, trees: &Trees) {
    if check.properties().subject != Subject::Group
        || trees.roles.last() != Some(&Role::AggregateCondition)
    {
        return;
    }
    // ROLLUP gives a row for the group of no rows.
    let query = || {
        let (condition, keys) =
            (&compiled.terms[compiled.keys().len()].sql, sql::list(compiled.keys()));
        let from = sql::from(compiled, &check.table.sql, Some("false"));
        format!(
            "SELECT count(*) FROM (SELECT {from} GROUP BY ROLLUP (({keys})) HAVING NOT ({condition})) failing"
        )
    };
    let fails = attempt(|| check.counts(Purpose::Once, query, &[], Snapshot::Transaction)[0] > 0);
    if fails == Ok(true) || trees.rule.terms.last().is_some_and(|condition| condition.is_bool_or())
    {
        notice(check, "asks for at least one row in a group, but a group that has been emptied passes")
            .hint("To have it fail, put the rule on the table that lists the groups, with EXISTS and guard => true.")
            .notice();
    }
}

fn unwatched_functions(check: &Check, compiled: &Compiled) {
    if !compiled.search.as_ref().is_some_and(|search| check.options().guard && search.is_mutable) {
        return;
    }
    let mut functions: Vec<Oid> = compiled.contents.functions.clone();
    functions.retain(|function| names::function(*function).volatility != b'i');
    let has_own = !functions.iter().copied().all(pg::is_built_in);
    functions.retain(|function| !has_own || !pg::is_built_in(*function));
    let called = match list(
        functions.into_iter().map(|function| names::function(function).name).collect(),
    ) {
        names if names.is_empty() => "a function that is".to_owned(),
        names => format!("{names}, which is"),
    };
    notice(check, &format!("calls {called} not immutable: tables, settings or a clock that it reads are not watched"))
        .hint("The rule can turn false with no write, so no write is passed over as harmless.")
        .notice();
}
