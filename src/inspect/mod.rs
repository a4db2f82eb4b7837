//! Looking without writing: audits, dry runs, lints and suggestions.

mod explain;
mod explain_changes;
mod help;
mod suggest;

use std::rc::Rc;

pub use explain::{Line, explain};
pub use help::help;
pub use suggest::suggest;

use crate::catalog::definition::Definition;
use crate::catalog::table::{self, Table, open_owned};
use crate::catalog::triggers::{Installed, Stored};
use crate::catalog::{series, store};
use crate::check::form::Input;
use crate::check::queries::Purpose;
use crate::check::{Check, observed, sample};
use crate::engine::{commit, conclusion, existing};
use crate::error::{Error, Result, SqlState};
use crate::failures::history;
use crate::forms;
use crate::manage::{bind, lifecycle, shards};
use crate::pg::error::{OrRaise, catch, rolled_back};
use crate::pg::query::Snapshot;
use crate::pg::relation::{Lock, Relation};
use crate::pg::row::Row;
use crate::pg::session::{self, search_path};
use crate::pg::{Oid, spi};
use crate::report::{Scope, Verdict};
use crate::rule::Request;

/// Disabled checks too: an audit is how one learns whether they could be enabled.
fn checks_of(table: Oid) -> Vec<Rc<Check>> {
    let relation = table::open_root(table);
    let (table, installed) = Table::with_checks(&relation);
    installed.checks.iter().map(|stored| forms::check(&table, stored)).collect()
}

pub fn audit(table: Oid, record: bool) -> Vec<Verdict> {
    let mut checks = checks_of(table);
    checks.retain(|check| !check.definition.judges_only_writes(check.properties()));
    let sharded = checks.first().map(|check| &check.table).filter(|it| it.distribution.is_some());
    let mut verdicts =
        sharded.map_or_else(|| existing::audit(&checks), |it| shards::audit(it, &checks));
    verdicts.iter_mut().filter(|_| sharded.is_none()).for_each(|it| sample::reveal(it, &[]));
    for verdict in verdicts.iter().filter(|_| record) {
        let check = checks.iter().find(|it| it.label.is_same_check(&verdict.label));
        let values = |check: &Rc<Check>| {
            observed::of_whole(check, Input::Table(Snapshot::Transaction), verdict)
        };
        let values = check.filter(|_| history::wants_values() && sharded.is_none()).map(values);
        history::record(verdict, "audit", verdict.ok(), &values.unwrap_or_default());
    }
    verdicts
}

/// The rollbacks release each table's locks before the next is read.
pub fn audit_owned(record: bool) -> Vec<Verdict> {
    let if_still_there =
        |table| Relation::try_open(table, Lock::Read).map(|_| audit(table, record));
    let tables = store::checked_tables().into_iter().filter(|table| session::owns(*table));
    tables.filter_map(|table| rolled_back(|| if_still_there(table))).flatten().collect()
}

pub fn require_primary() {
    if session::is_standby() {
        Error::new(SqlState::READ_ONLY, "cannot record an audit during recovery").raise();
    }
}

pub fn reset_stats(table: Option<Oid>) {
    let tables = match table {
        Some(table) => vec![table::open_root(table).id()],
        None => store::checked_tables().into_iter().filter(|table| session::owns(*table)).collect(),
    };
    for table in tables.into_iter().filter_map(|table| Relation::try_open(table, Lock::Read)) {
        series::reset_stats(table.id());
    }
}

fn has_no_rows() -> Error {
    Error::unsupported("a rule on changes has no rows to judge until they are written")
        .hint("Add the check in a transaction, and try a write with croft.preview.")
}

/// Judges rules that are not stored, as the caller, with the whole relation as their batch.
fn try_rules(table: &Rc<Table>, requests: &[Request]) -> Result<Vec<Verdict>> {
    let path = search_path();
    let check = |(request, position): (&Request, u32)| {
        let mut definition = bind::define(table, request, &path)?;
        if definition.is_on_changes() {
            return Err(has_no_rows().about(&table.name, &request.rule));
        }
        definition.position = position;
        Ok(Check::unstored(table, &definition, forms::of(&definition)))
    };
    let checks = requests.iter().zip(0..).map(check).collect::<Result<Vec<_>>>()?;
    let mut verdicts = existing::audit(&checks);
    // The caller's own query has read these values.
    let cells = verdicts.iter_mut().flat_map(|verdict| verdict.sample.rows.iter_mut().flatten());
    cells.for_each(|cell| cell.visible = true);
    Ok(verdicts)
}

pub fn try_check(table: Oid, request: Request) -> Vec<Verdict> {
    try_rules(&Table::for_caller(&Relation::open(table, Lock::Read)), &[request]).or_raise()
}

pub fn preview(statement: &str) -> Vec<Verdict> {
    if !spi::is_one_write(statement) {
        let message =
            "croft.preview takes one INSERT, UPDATE, DELETE, MERGE, TRUNCATE or COPY FROM a file";
        Error::new(SqlState::BAD_ARGUMENT, message).raise();
    }
    shards::vet_preview(statement);
    let verdicts = rolled_back(|| {
        conclusion::preview(|| {
            spi::run_as_written(statement);
            spi::run_as_written("SET CONSTRAINTS ALL IMMEDIATE");
            commit::check_now();
        })
    });
    merge_by_check(verdicts)
}

/// Triggers' statements and row quarantine can each give a check a verdict of their own.
fn merge_by_check(verdicts: Vec<Verdict>) -> Vec<Verdict> {
    let mut merged: Vec<Verdict> = Vec::new();
    for verdict in verdicts {
        match merged.iter_mut().find(|earlier| earlier.label.is_same_check(&verdict.label)) {
            Some(earlier) if earlier.ok() == verdict.ok() => {
                earlier.failing += verdict.failing;
                earlier.checked += verdict.checked;
            }
            Some(earlier) if earlier.ok() => *earlier = verdict,
            Some(_) => {}
            None => merged.push(verdict),
        }
    }
    merged.sort_by_key(|verdict| (verdict.label.table_id, verdict.label.rank));
    merged
}

/// For its owner, a table's rules are vetted exactly as `add_check` would vet them.
pub fn lint(relation: &Relation, requests: &[Request]) -> Vec<Result<()>> {
    let table = match session::acts_as(relation.owner()) && table::vet(relation).is_ok() {
        true => Table::with_checks(relation).0,
        false => Table::for_caller(relation),
    };
    let path = search_path();
    requests.iter().map(|request| bind::define(&table, request, &path).map(drop)).collect()
}

/// Like [`lint`], for the table's owner. A rule whose tables cannot be guarded is invalid too.
pub fn lint_with_guards(relation: &Relation, requests: &[Request]) -> Vec<Result<()>> {
    let (table, path) = (Table::with_checks(relation).0, search_path());
    let vet = |request: &Request| {
        let definition = bind::define(&table, request, &path)?;
        if definition.options.guard {
            for read in table.run(|| forms::trees(table.id, &definition)).contents().relations {
                bind::vet_guarded(&table, read).map_err(|error| Error::invalid(error.message))?;
            }
        }
        Ok(())
    };
    requests.iter().map(vet).collect()
}

pub fn failing_rows(table: Oid, name: &str, give: impl Fn(Row)) {
    let checks = checks_of(table);
    let stored = lifecycle::find(&open_owned(table, Lock::Read), name);
    let check = checks.iter().find(|check| check.id == stored.id).expect("the table is locked");
    let compiled = check
        .compiled()
        .map_err(|error| error.about(&check.table.name, &check.label.rule))
        .or_raise();
    if compiled.change.is_some() {
        has_no_rows().about(&check.table.name, &check.label.rule).raise();
    }
    let sql = || {
        check.form.failing_rows_sql(check, compiled).unwrap_or_else(|| {
            let message = format!(
                "check \"{}\" judges a table or a batch as a whole, so no row fails it",
                check.label.name
            );
            Error::unsupported(message).hint("Use croft.audit or croft.try_check.").raise()
        })
    };
    let outcome = catch(|| {
        check.query(Purpose::Once, sql, &[], Snapshot::Transaction, &mut |row| {
            give(row);
            true
        })
    });
    match outcome {
        Ok(()) => {}
        Err(error) if error.is_ours => error.raise(),
        Err(error) => conclusion::refuse(Verdict::could_not_run(&check.label, Scope::Table, error)),
    }
}

/// The table's checks as they would be asked for, in the order added and with no default spelt out.
pub fn export(table: Oid) -> Vec<Request> {
    let mut checks = Installed::read(&table::open_readable_root(table)).checks;
    checks.sort_by_key(|check| check.definition.position);
    let request = |Stored { definition, .. }: &Stored| {
        let mut request = as_exported(definition);
        request.options.for_role = store::role_name(table, definition);
        request
    };
    checks.iter().map(request).collect()
}

/// With its timing left out where that is the default.
pub fn as_exported(definition: &Definition) -> Request {
    let mut request = definition.request();
    let default = request.options.deferred_by_default(forms::of(definition).properties())
        && !definition.is_on_changes();
    request.options.deferred.take_if(|deferred| *deferred == default);
    request
}
