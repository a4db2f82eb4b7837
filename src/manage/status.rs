//! Whether a check is really being enforced, for `croft.checks`.

use super::editor;
use crate::catalog::definition::Definition;
use crate::catalog::triggers::{Installed, TriggerRole};
use crate::catalog::{quarantine, timescale};
use crate::check::Check;
use crate::engine::plan;
use crate::error::{Error, SqlState};
use crate::pg::error::rolled_back;
use crate::pg::relation::{self, Lock, Relation};
use crate::pg::{Oid, names, session, spi};
use crate::rule::{Index, OnFailure, Subject};

pub struct Trouble {
    pub enforced: bool,
    pub problem: String,
}

/// `None` when all is well. The rollback releases the locks, which a view over thousands of
/// tables would otherwise run out of.
pub fn status(table: Oid, name: &str) -> Option<Trouble> {
    rolled_back(|| {
        let broken = |problem: String| Some(Trouble { enforced: false, problem });
        let Some(_locked) = Relation::try_open(table, Lock::Read) else {
            return broken("its table is gone".to_owned());
        };
        let plan = plan::target(table).plan.clone();
        let Some(check) = plan.checks.all.iter().find(|check| check.label.name == name) else {
            let disabled = plan.disabled.iter().any(|each| each == name);
            return broken(
                if disabled {
                    "disabled by croft.disable_check"
                } else {
                    "the trigger that defines it is gone"
                }
                .to_owned(),
            );
        };
        let compiled = match check.ready() {
            Ok(compiled) => compiled,
            Err(error) if error.code == SqlState::NO_PRIVILEGE => {
                return broken(format!("it cannot run: {}", error.message));
            }
            Err(error) => return broken(error.message),
        };
        // Until its first chunk, a new hypertable may leave our plan as it was.
        let reads = &compiled.contents.relations;
        if let Err(error) =
            timescale::vet(&plan.table, &check.definition, check.properties(), reads)
        {
            return broken(error.message);
        }
        if let Some(error) = rehearsal_error(check) {
            return broken(format!("it cannot run: {}", error.message));
        }
        let watched = check.watched().iter().map(|read| trigger_trouble(*read, None));
        if let Some(problem) = [trigger_trouble(table, Some(&check.definition))]
            .into_iter()
            .chain(watched)
            .flatten()
            .next()
        {
            return broken(problem);
        }
        if plan.table.distribution.is_some()
            && let Some(trouble) = super::shards::trouble(&plan.table, name)
        {
            return Some(trouble);
        }
        let own = quarantine_trouble(check)
            .or_else(|| removal_trouble(check))
            .or_else(|| role_trouble(check, compiled.role));
        let problems =
            [own, subscription_trouble(check), timescale::escapes(table, &check.definition)];
        let problem = problems.into_iter().flatten().collect::<Vec<_>>().join("; ");
        (!problem.is_empty()).then_some(Trouble { enforced: true, problem })
    })
}

/// Applying rows fires no statement trigger. A disabled subscription counts: it will catch up.
fn subscription_trouble(check: &Check) -> Option<String> {
    let roots = check.watched().iter().chain([&check.table.id]);
    let tables: Vec<Oid> = roots.flat_map(|root| relation::family(*root, Lock::Read)).collect();
    let written = "SELECT subname, srrelid::regclass
                   FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
                   WHERE srrelid = ANY ($1::oid[]) ORDER BY subname, srrelid LIMIT 1";
    let written = spi::catalog(written, &[&tables]).pop()?;
    let (subscription, table) = (written.text(0), written.text(1));
    Some(format!("rows that subscription \"{subscription}\" applies to {table} are not judged"))
}

/// The owner may have lost a privilege, or row security may have come to apply to it.
fn rehearsal_error(check: &Check) -> Option<Error> {
    let compiled = check.compiled().ok()?;
    let reads_its_table = match check.properties().index {
        Index::Required => !check.resources().ok()?.indexes.is_empty(),
        Index::Unused | Index::Advised | Index::AdvisedOnFirst => {
            matches!(check.properties().subject, Subject::Group | Subject::Table)
        }
    };
    if !reads_its_table && compiled.is_pure {
        return None;
    }
    let error = Check::rehearse(&check.table, &check.definition, check.form).err()?;
    // A standby refuses to read unlogged tables, which says nothing of the check.
    (error.code != SqlState::NOT_SUPPORTED || !session::is_standby()).then_some(error)
}

fn quarantine_trouble(check: &Check) -> Option<String> {
    let name = check.definition.quarantine.as_ref();
    let quarantine = quarantine::open(name.filter(|_| check.options().on_failure.quarantines())?)?;
    if let Some(shared) = quarantine::sharing(&check.table, name?) {
        return Some(shared.message);
    }
    let closed = "SELECT oid::regclass FROM pg_class
                  WHERE oid = $1::oid AND NOT (has_schema_privilege(relowner, relnamespace, 'USAGE')
                                               AND has_any_column_privilege(relowner, oid, 'INSERT'))";
    let closed = spi::catalog(closed, &[&quarantine.id()]);
    let name = closed.first()?.text(0);
    Some(format!(
        "the table's owner may not write to {name}, so a write with failing rows is refused"
    ))
}

fn removal_trouble(check: &Check) -> Option<String> {
    let closed = "SELECT FROM pg_class
                  WHERE oid = $1::oid AND NOT (has_schema_privilege(relowner, relnamespace, 'USAGE')
                                               AND has_table_privilege(relowner, oid, 'SELECT')
                                               AND has_table_privilege(relowner, oid, 'DELETE'))";
    let removes = check.options().on_failure == OnFailure::QuarantineBatch;
    let problem =
        "the table's owner may not select and delete its rows, so a failing batch is refused";
    (removes && !spi::catalog(closed, &[&check.table.id]).is_empty()).then(|| problem.to_owned())
}

fn role_trouble(check: &Check, found: Option<Oid>) -> Option<String> {
    let role = check.options().for_role.as_ref()?;
    match found.and_then(names::role) {
        Some(name) if name == *role => None,
        Some(name) => Some(format!(
            "role \"{role}\" is now \"{name}\": call croft.enable_check, or dumps will keep the old name"
        )),
        None => Some(format!("role \"{role}\" does not exist, so every role's writes are judged")),
    }
}

/// What is wrong with the triggers that a tree needs for its own check, or for being watched.
fn trigger_trouble(root: Oid, own: Option<&Definition>) -> Option<String> {
    let needs = editor::needs(own, own.is_none());
    relation::family(root, Lock::Read).into_iter().find_map(|member| {
        let member = Relation::open(member, Lock::Read);
        let triggers = Installed::triggers_only(&member);
        needs.shapes(&member).into_iter().find_map(|(role, _)| match triggers.trigger(role) {
            // A table that had checks before it had shards has TRUNCATE in its `Begin` trigger.
            None if role == TriggerRole::BeginTruncate => None,
            None => {
                Some(format!("trigger {} on {} is missing", role.trigger_name(), member.name()))
            }
            Some(found) if !found.enabled.normally() => {
                Some(format!("trigger {} on {} is disabled", found.name, member.name()))
            }
            Some(_) => None,
        })
    })
}
