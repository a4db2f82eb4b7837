//! Moving rows to the quarantine table.

use std::rc::Rc;

use super::conclusion::{Conclusion, Effect, SetAside};
use super::screen::{ERRORS, Screen, UPDATED};
use super::{lost_rows, plan, txn};
use crate::catalog::quarantine::ERROR_COLUMN;
use crate::catalog::table::Table;
use crate::check::queries::Purpose;
use crate::check::{Check, sql};
use crate::error::{Error, Result, SqlState};
use crate::pg::binder::ROW;
use crate::pg::error::{OrRaise, attempt};
use crate::pg::layout::Adapter;
use crate::pg::names::{self, literal, quote};
use crate::pg::query::{Analysed, Snapshot, input_name};
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::row::Row;
use crate::pg::spi::{self, Parameter};
use crate::pg::store::Rows;
use crate::pg::trigger::{self, Event};
use crate::pg::{Oid, session, transaction};
use crate::report::{Occasion, Verdict};
use crate::rule::OnFailure;

/// The quarantine table's name, bare and as SQL.
fn destination(check: &Check) -> &(String, String) {
    check.resources().or_raise().quarantine.as_ref().expect("a quarantining check has its table")
}

/// SQL for what rules raised for a screened row, if the quarantine table has a place for it.
fn errors(check: &Check, alias: &str) -> Option<String> {
    let keeps_errors = check.resources().or_raise().keeps_errors;
    keeps_errors.then(|| {
        format!("CASE WHEN {alias}.{ERRORS} OPERATOR(pg_catalog.<>) '' THEN {alias}.{ERRORS} END")
    })
}

/// Copies `rows` to the quarantine table. `reasons` is SQL for the checks that each one failed.
fn insert(check: &Check, rows: &Rows, reasons: &str, errors: Option<String>) {
    let (error_column, errors) =
        errors.map(|sql| (format!(", {ERROR_COLUMN}"), format!(", {sql}"))).unwrap_or_default();
    let table = &check.table;
    let columns: String = table.layout.columns().map(|column| quote(&column.name) + ", ").collect();
    let (name, destination) = destination(check);
    let numbering = |home: &String| {
        let sequence = format!("pg_catalog.pg_get_serial_sequence({}, 'croft_id')", literal(home));
        ("croft_id,", format!("pg_catalog.nextval((SELECT {sequence}::pg_catalog.regclass)),"))
    };
    let numbered_by = &check.resources().or_raise().numbered_by;
    let (id_column, id) = numbered_by.as_ref().map(numbering).unwrap_or_default();
    let sql = format!(
        "INSERT INTO {destination} ({columns} {id_column} croft_checks, croft_role, croft_at{error_column})
         SELECT {columns} {id} {reasons}::pg_catalog.text[], $1, pg_catalog.now(){errors} FROM {} {ROW}",
        input_name(0)
    );
    let writer = names::role(session::current_user()).unwrap_or_default();
    let kept = table
        .write(&check.definition.bound.search_path, || spi::run(&sql, &[&writer], &[rows]))
        .processed;
    if kept != rows.len() {
        let message =
            format!("a trigger or a rule on {name} kept {kept} of {} quarantined rows", rows.len());
        Error::new(SqlState::WRONG_STATE, message).raise();
    }
}

/// Keeps the rows that a screen turned away. A replay's are there already, and get new reasons.
pub fn keep_screened(
    mut screen: Screen,
    replays: bool,
    conclusion: &mut Conclusion,
) -> Option<Rows> {
    let (rows, offered) = (screen.set_aside.take()?, screen.offered);
    let failures = screen.failures();
    let first = Rc::clone(&failures[0].0);
    let (name, destination) = destination(&first);
    if replays {
        let errors = errors(&first, "again")
            .map(|sql| format!(", {ERROR_COLUMN} = {sql}"))
            .unwrap_or_default();
        let sql = format!(
            "UPDATE {destination} kept SET croft_checks = again.croft_checks::pg_catalog.text[]{errors}
             FROM {} again WHERE kept.croft_id = again.croft_id::pg_catalog.int8",
            input_name(0)
        );
        first.table.write(&first.definition.bound.search_path, || spi::run(&sql, &[], &[&rows]));
        return None;
    }
    let mut causes = Vec::new();
    for (check, verdict) in failures {
        match check.options().has_tolerance()
            && !check.options().tolerates(verdict.failing, verdict.checked)
        {
            true => conclusion.rule(verdict, Effect::Rejects),
            false => causes.push(verdict),
        }
    }
    if conclusion.rejects() {
        return None;
    }
    insert(&first, &rows, "croft_checks", errors(&first, ROW));
    if conclusion.occasion == Occasion::Write {
        conclusion.losses.extend(lost_rows::warning(&first, &rows));
    }
    conclusion.set_aside.push(SetAside {
        causes,
        moved: rows.len(),
        offered,
        quarantine: name.clone(),
    });
    Some(rows)
}

/// For a replay that writes over rows: gives those of `candidates` that still fail a check their
/// new reasons, and returns their ids. It is a query for the table's columns and then `croft_id`.
pub fn screen_replacements(table: Oid, candidates: &str, ids: &[String]) -> Vec<String> {
    let target = plan::target(table);
    let table = &target.plan.table;
    let quarantines = |check: &&Rc<Check>| check.options().on_failure == OnFailure::Quarantine;
    let Some(check) = target.plan.checks.all.iter().find(quarantines) else {
        return Vec::new();
    };
    let mut screen = Screen::new(table, target.plan.screening());
    let (mut own_columns, mut failing) = (Adapter::leading(&table.layout), Vec::new());
    let ids = literal(&ids.to_vec().text());
    let query = || format!("{candidates} AND {ROW}.croft_id IN (SELECT unnest({ids}::int8[]))");
    check.query(Purpose::Once, query, &[], Snapshot::Latest, &mut |row| {
        let id = row.text(row.width() - 1).unwrap_or_default();
        let examine = |row: Row| screen.examine_replacement(row, || id.clone());
        if !target.adapted(own_columns.adapt(row, false), false, examine) {
            failing.push(id);
        }
        true
    });
    keep_screened(screen, true, &mut Conclusion::new(Occasion::Write));
    failing
}

/// Rows that are in the table and must leave it.
#[derive(Clone, Copy)]
pub enum Removal<'a> {
    /// All that the running statement inserted.
    Inserted(&'a Rows),
    /// Rows whose `croft_id` note is their address.
    Addressed(&'a Rows),
    /// Every row, with a copy of them.
    All(&'a Rows),
    /// Every row of this partition, with a copy of them.
    Attached(&'a Rows, Oid),
}

impl<'a> Removal<'a> {
    fn rows(self) -> &'a Rows {
        let (Self::Inserted(rows)
        | Self::Addressed(rows)
        | Self::All(rows)
        | Self::Attached(rows, _)) = self;
        rows
    }

    /// True for these rows of the table, under `alias`.
    fn condition(self, alias: &str) -> String {
        match self {
            // Transition tables have no addresses, but one command's rows share their stamps.
            Self::Inserted(_) => format!(
                "{alias}.xmin = '{}'::pg_catalog.xid AND {alias}.cmin = '{}'::pg_catalog.cid",
                transaction::transaction_id(),
                transaction::running_command()
            ),
            Self::Addressed(_) => {
                format!("{} IN (SELECT croft_id FROM {})", address(alias), input_name(0))
            }
            Self::All(_) => "true".to_owned(),
            Self::Attached(_, partition) => format!(
                "{alias}.tableoid IN (SELECT relid::pg_catalog.oid FROM pg_catalog.pg_partition_tree('{}'))",
                partition.to_u32()
            ),
        }
    }
}

pub fn address(alias: &str) -> String {
    format!("({alias}.tableoid::pg_catalog.text || {alias}.ctid::pg_catalog.text)")
}

/// Our DELETE of rows that have only just arrived, which to the rules on changes is no delete.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Withdrawal {
    relation: Oid,
    /// That of its own triggers. Those of any statement that they run are deeper.
    depth: i32,
    /// A cascade adds its rows to the same transition table, and so makes them more.
    rows: u64,
}

/// For an AFTER trigger that was given so many deleted rows. It is true only once for each removal.
pub fn claim_withdrawal(relation: Oid, rows: u64) -> bool {
    let is_this = |it: Withdrawal| it == Withdrawal { relation, depth: trigger::depth(), rows };
    txn::peek(|txn| txn.withdrawal).is_some_and(is_this)
        && txn::with(|txn| txn.withdrawal.take()).is_some()
}

/// Whether no rule on deletes has been guarding the rows. `judging` are the checks that meet them now.
fn have_just_arrived(table: &Table, removal: Removal, judging: &[Rc<Check>]) -> bool {
    let is_new = |rule: &Rc<Check>| {
        txn::has_added(rule.id) || judging.iter().any(|check| check.id == rule.id)
    };
    matches!(removal, Removal::Inserted(_) | Removal::Attached(..))
        || plan::target(table.id).plan.checks.changes.judging_deletes().all(is_new)
}

/// Such a rule's statements would run at the depth of ours.
fn has_rule_on_delete(table: Oid) -> bool {
    let sql = "SELECT FROM pg_rewrite WHERE ev_class = $1::oid AND ev_type = '4'";
    !spi::catalog(sql, &[&table]).is_empty()
}

/// Deletes the rows, or does nothing and says why: it must touch no others, and leave none.
/// `source` is the table of `check`, which is one of `judging`, or the partition that has them all.
pub fn remove(
    check: &Check,
    judging: &[Rc<Check>],
    source: &Table,
    removal: Removal,
) -> Result<()> {
    let (table, rows) = (&check.table, removal.rows());
    if let Some(referrer) = find_referrer(table, removal) {
        return Err(Error::new(SqlState::WRONG_STATE, format!("rows of {referrer} refer to them")));
    }
    let mut conditions = vec![removal.condition(ROW)];
    if matches!(removal, Removal::Inserted(_)) && !table.primary_key.is_empty() {
        conditions.push(session::with_path(&[], || sql::same_row_as(table, rows, &[], 0)));
    }
    let sql = format!("DELETE FROM {} {ROW} WHERE {}", source.sql, sql::all(conditions));
    let withdrawal =
        Withdrawal { relation: source.id, depth: trigger::depth() + 1, rows: rows.len() };
    let withdraws = have_just_arrived(table, removal, judging) && !has_rule_on_delete(source.id);
    let delete = || {
        table.write(&check.definition.bound.search_path, || spi::run(&sql, &[], &[rows])).processed
    };
    attempt(|| {
        let deleted = match withdraws {
            true => txn::scoped(|txn| &mut txn.withdrawal, withdrawal, delete).0,
            false => delete(),
        };
        if deleted != rows.len() {
            Error::new(SqlState::WRONG_STATE, "a trigger has changed or kept some of them").raise();
        }
    })
}

/// The server tests a new row against row security after BEFORE triggers, so not one that is set
/// aside. A replay would then put it where its writer could not have. It looks at those of a
/// screen's `rows` that `event` offered.
pub fn require_policies(named: Oid, rows: &Rows, event: Event) {
    if !session::row_security_applies(named) {
        return;
    }
    let (command, is) = if event == Event::Update { ("w", "=") } else { ("a", "<>") };
    let policies = spi::catalog(
        "SELECT coalesce(string_agg(test, ' OR ') FILTER (WHERE polpermissive), 'false'),
                coalesce(string_agg(test, ' AND ') FILTER (WHERE NOT polpermissive), 'true')
         FROM pg_policy, format('(%s)', pg_get_expr(coalesce(polwithcheck, polqual), polrelid)) AS test
         WHERE polrelid = $1::oid AND polcmd::text IN ($3, '*') AND test <> '()'
           AND EXISTS (SELECT FROM unnest(polroles) AS role
                       WHERE CASE role WHEN 0 THEN true ELSE pg_has_role($2::oid, role, 'USAGE') END)",
        &[&named, &session::current_user(), &command],
    );
    let (name, permits, restricts) =
        (names::relation(named).unwrap_or_default(), policies[0].text(0), policies[0].text(1));
    let sql = format!(
        "SELECT FROM {} {} WHERE croft_id {is} '{UPDATED}' AND (({permits}) AND {restricts}) IS NOT TRUE LIMIT 1",
        input_name(0),
        quote(&name)
    );
    let mut forbidden = false;
    // Names are read as they were printed; the policy's functions run under the writer's own path.
    let query = session::with_path(&[], || Analysed::new(&sql, [rows][..].into(), &[])).plan(false);
    query.run([rows][..].into(), Snapshot::Transaction, &mut |_| {
        std::mem::replace(&mut forbidden, true)
    });
    if forbidden {
        let message = format!("new row violates row-level security policy for table \"{name}\"");
        Error::new(SqlState::NO_PRIVILEGE, message).raise();
    }
}

/// A table with a foreign key to one of the rows. Deleting them would cascade, or set it to NULL.
fn find_referrer(table: &Table, removal: Removal) -> Option<String> {
    let foreign_keys = spi::catalog(
        "SELECT conrelid, string_agg(
                    format('leaving.%I OPERATOR(%s.%s) referrer.%I', p.attname, oprnamespace::regnamespace, oprname, c.attname),
                    ' AND ')
         FROM pg_constraint k
         CROSS JOIN LATERAL unnest(confkey, conkey, conpfeqop) AS pair (parent, child, operator)
         JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, parent)
         JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, child)
         JOIN pg_operator o ON o.oid = operator
         WHERE contype = 'f' AND conparentid = 0 AND confrelid = ANY ($1::oid[])
         GROUP BY k.oid, conrelid",
        &[&relation::family(table.id, Lock::Read)],
    );
    foreign_keys.iter().find_map(|key| {
        let referrer = Relation::open(key.oid(0), Lock::Read);
        let leaves_too = if referrer.root() == table.id { removal.condition("referrer") } else { "false".to_owned() };
        let (from, input, matches) = (referrer.sql(), input_name(0), key.text(1));
        let sql = format!("SELECT FROM {from} referrer, {input} leaving WHERE {matches} AND NOT ({leaves_too}) LIMIT 1");
        let look = || session::with_path(&[], || spi::run(&sql, &[], &[removal.rows()]));
        (session::as_rule_owner(referrer.owner(), look).processed > 0).then(|| referrer.name())
    })
}

/// Moves a whole batch out, because of `causes`. If it cannot go, they reject the statement.
pub fn keep_batch(
    checks: &[Rc<Check>],
    removal: Removal,
    causes: Vec<Verdict>,
    conclusion: &mut Conclusion,
) {
    let check = checks
        .iter()
        .find(|check| check.label.name == causes[0].label.name)
        .expect("a verdict has its check");
    let rows = removal.rows();
    if conclusion.rejects() {
        return causes.into_iter().for_each(|verdict| conclusion.rule(verdict, Effect::Rejects));
    }
    if let Some(Err(error)) =
        (!rows.is_empty()).then(|| remove(check, checks, &check.table, removal))
    {
        return conclusion.reject_unmoved(causes, &error.message);
    }
    let names: Vec<&str> = causes.iter().map(|verdict| verdict.label.name.as_str()).collect();
    insert(check, rows, &literal(&names.text()), None);
    if matches!(removal, Removal::Inserted(_)) {
        conclusion.losses.extend(lost_rows::warning(check, rows));
    }
    conclusion.silence(check.table.id);
    let table = check.label.table_id;
    match conclusion.set_aside.iter_mut().find(|each| each.causes[0].label.table_id == table) {
        Some(earlier) => {
            earlier.moved += rows.len();
            earlier.causes.extend(causes);
        }
        None => conclusion.set_aside.push(SetAside {
            causes,
            moved: rows.len(),
            offered: rows.len(),
            quarantine: destination(check).0.clone(),
        }),
    }
}
