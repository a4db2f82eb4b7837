//! Work that the coordinator has each shard do, in the caller's transaction.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::catalog::table::{Table, require_owner};
use crate::catalog::{self, store};
use crate::check::{Check, sample};
use crate::citus::{self, Groups};
use crate::engine::{commit, existing};
use crate::error::{Error, SqlState};
use crate::manage::{bind, status};
use crate::pg::error::{OrRaise, attempt};
use crate::pg::relation::{Lock, Relation};
use crate::pg::{Oid, names, session};
use crate::report::{Finding, Scope, Share, Verdict};
use crate::rule::Subject;
use crate::{forms, settings};

#[derive(Serialize, Deserialize)]
enum Errand {
    /// Makes sure that the checks in `added` can run, and judges the rows by those in `judged`.
    Validate {
        added: Vec<String>,
        judged: Vec<String>,
        is_rewrite: bool,
        groups: Groups,
    },
    Status(String),
    /// Of these checks of the table with this schema and name. The shard may be a neighbour's.
    Audit {
        table: [String; 2],
        checks: Vec<String>,
    },
    CheckNow,
}

impl Errand {
    fn json(&self) -> String {
        serde_json::to_string(self).expect("an errand has only string keys")
    }
}

fn names_of(checks: &[Rc<Check>]) -> Vec<String> {
    checks.iter().map(|check| check.label.name.clone()).collect()
}

fn send_validation(table: Oid, added: Vec<String>, judged: &[Rc<Check>], is_rewrite: bool) {
    super::require_update();
    if !judged.is_empty() {
        citus::refuse_row_security(table);
    }
    let tables = [vec![table], store::needed_by(table), store::watchers_of(table)].concat();
    let (judged, groups) = (names_of(judged), citus::new_groups(&tables));
    citus::visit(table, &Errand::Validate { added, judged, is_rewrite, groups }.json());
}

/// For the checks that are new or edited, by name.
pub fn rehearse(table: Oid, added: Vec<String>) {
    send_validation(table, added, &[], false);
}

pub fn validate(checks: &[Rc<Check>]) {
    if let Some(first) = checks.first() {
        send_validation(first.table.id, Vec::new(), checks, false);
    }
}

/// After DDL that may have changed the rows. The table need not have shards.
pub(super) fn rejudge(checks: &[Rc<Check>]) {
    match checks.first().map(|check| &check.table) {
        Some(table) if table.distribution.is_some() => {
            send_validation(table.id, Vec::new(), checks, true)
        }
        _ => existing::after_rewrite(checks),
    }
}

/// Whether the check is enforced on every shard, and else or anyway what is wrong.
pub fn trouble(table: &Table, name: &str) -> Option<status::Trouble> {
    let (enforced, problem) = if !catalog::is_updated() {
        (false, "it is not on the shards: run ALTER EXTENSION croft_checks UPDATE, and then croft.enable_check".to_owned())
    } else if !session::may_select_any(table.id) {
        (true, "its shards were not asked, which takes the SELECT privilege".to_owned())
    } else if session::row_security_applies(table.id) {
        (true, "its shards were not asked, since row security could hide them".to_owned())
    } else {
        let errand = Errand::Status(name.to_owned()).json();
        (false, attempt(|| citus::visit(table.id, &errand)).err()?.message)
    };
    Some(status::Trouble { enforced, problem })
}

pub fn check_now() {
    for table in citus::written().into_iter().filter(|_| catalog::is_updated()) {
        citus::visit(table, &Errand::CheckNow.json());
    }
}

/// The shards' verdicts, added up. Their samples are already as the caller may see them.
pub fn audit(table: &Table, checks: &[Rc<Check>]) -> Vec<Verdict> {
    super::require_update();
    let errand = |checks: &[Rc<Check>]| {
        let table = [table.schema.clone(), table.name.clone()];
        Errand::Audit { table, checks: names_of(checks) }.json()
    };
    let runnable: Vec<Rc<Check>> =
        checks.iter().filter(|it| it.compiled().is_ok()).cloned().collect();
    // An assertion can be false where its own table has no rows.
    let is_assertion = |check: &&Rc<Check>| check.properties().subject == Subject::Database;
    let assertions: Vec<Rc<Check>> = runnable.iter().filter(is_assertion).cloned().collect();
    let others: BTreeSet<u32> = assertions.iter().flat_map(|it| it.label.reads.clone()).collect();
    let others = others.into_iter().map(Oid::from_u32).filter(|other| *other != table.id);
    let rounds = [(table.id, errand(&runnable))].into_iter();
    let mut verdicts: Vec<Verdict> = checks.iter().map(|check| unjudged(check)).collect();
    let mut heard = BTreeSet::new();
    for (through, errand) in rounds.chain(others.map(|other| (other, errand(&assertions)))) {
        let Some(distribution) = citus::distribution(through) else { continue };
        for answer in citus::gather(through, &distribution, &errand) {
            let (shard, shares): (String, Vec<(String, Share)>) =
                serde_json::from_str(&answer).expect("a shard runs this same function");
            let is_news = heard.insert(shard);
            for (name, share) in shares.into_iter().filter(|_| is_news) {
                let of_check = verdicts.iter_mut().find(|verdict| verdict.label.name == name);
                of_check.into_iter().for_each(|verdict| verdict.add_share(share.clone()));
            }
        }
    }
    let room = settings::sample_rows();
    verdicts.iter_mut().for_each(|verdict| verdict.sample.rows.truncate(room));
    verdicts
}

fn unjudged(check: &Check) -> Verdict {
    match check.compiled() {
        Ok(_) => Verdict::new(&check.label, Scope::Table, Finding::Rows, 0, 0),
        Err(error) => Verdict::could_not_run(&check.label, Scope::Table, error),
    }
}

/// The shard's checks of these names, which must all be there.
fn checks_of(shard: Oid, names: &[String]) -> Vec<Rc<Check>> {
    require_owner(shard);
    let (table, installed) = Table::open(shard);
    let find = |name: &String| {
        let stored = installed.named(name).unwrap_or_else(|| {
            let shard = names::relation(shard).unwrap_or_default();
            Error::new(SqlState::WRONG_STATE, format!("check \"{name}\" is not on shard {shard}"))
                .hint("Call croft.enable_check.")
                .raise()
        });
        forms::check(&table, stored)
    };
    names.iter().map(find).collect()
}

/// On a shard's node. Any role can call this with anything.
pub fn run_errand(shard: Oid, errand: &str) -> Option<String> {
    let errand = serde_json::from_str(errand).unwrap_or_else(|_| {
        Error::new(SqlState::BAD_ARGUMENT, "this node's croft_checks does not know that errand")
            .hint("Install the same release on every node.")
            .raise()
    });
    match errand {
        Errand::Validate { added, judged, is_rewrite, groups } => {
            require_owner(shard);
            citus::remember_group(&Relation::open(shard, Lock::Read), &groups);
            checks_of(shard, &added).iter().for_each(|check| rehearse_here(check));
            let judge = if is_rewrite { existing::after_rewrite } else { existing::validate };
            judge(&checks_of(shard, &judged));
        }
        Errand::Status(name) => {
            if let Some(trouble) = status::status(shard, &name).filter(|it| !it.enforced) {
                let shard = names::relation(shard).unwrap_or_default();
                let message = format!("on shard {shard}, {}", trouble.problem);
                Error::new(SqlState::WRONG_STATE, message).raise();
            }
        }
        Errand::Audit { table: [schema, name], checks } => {
            let beside = |it: &citus::Shard| it.required_neighbour(&schema, &name).or_raise();
            let own = Table::open(shard).0.shard.as_ref().map_or(shard, beside);
            let checks = checks_of(own, &checks);
            if own != shard && !checks.first()?.table_is_empty() {
                return None;
            }
            let share = |mut verdict: Verdict| {
                sample::reveal(&mut verdict, &[]);
                (verdict.label.name.clone(), verdict.share())
            };
            let shares: Vec<_> = existing::audit(&checks).into_iter().map(share).collect();
            return serde_json::to_string(&(names::relation(own), shares)).ok();
        }
        Errand::CheckNow => commit::check_now(),
    }
    None
}

/// The coordinator has not planned the rule, nor can it know what this node lacks.
fn rehearse_here(check: &Check) {
    let rehearsal = || Check::rehearse(&check.table, &check.definition, check.form);
    let outcome = check.compiled().and_then(|_| rehearsal().map_err(bind::as_refusal));
    outcome.map_err(|error| error.about(&check.table.name, &check.label.rule)).or_raise();
}
