//! Failures, history and counters, which outlive the transactions that they tell of.
//!
//! A writer appends a line to a spool file and goes on. A background worker, started on demand,
//! moves the lines to their tables and exits when there are no more.

pub mod counters;
pub mod history;
mod spool;
mod tables;
pub mod worker;

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, json};
use spool::{Kind, Line, Spool};

use crate::error::shorten;
use crate::pg::{self, session};
use crate::report::{Label, Verdict};
use crate::settings;

pg::export!(worker WORKER: croft_failure_worker => worker::run);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Quarantine,
}

#[derive(Serialize)]
struct Record {
    microseconds: u64,
    tbl: u32,
    table_name: String,
    owner: u32,
    name: String,
    rule: String,
    severity: Severity,
    /// `None` for a rule that could not run.
    failing: Option<u64>,
    checked: Option<u64>,
    summary: String,
    sample: Value,
    role: u32,
    application_name: String,
    xid: Option<u64>,
    /// The writer's `failure_log_size`, so that it can be set wherever a setting can.
    log_size: u32,
}

/// A rule longer than this is recorded by its start.
const WHOLE_RULE_BYTES: usize = 4096;

/// Never fails and never waits. It reads no catalog, so it is safe after a caught error.
pub fn record<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>, severity: Severity) {
    let log_size = settings::FAILURE_LOG_SIZE.get().unsigned_abs();
    if log_size == 0 {
        return;
    }
    let now = now();
    let line = |verdict: &Verdict| {
        let label = &verdict.label;
        let record = Record {
            microseconds: now,
            tbl: label.known_as,
            table_name: format!("{}.{}", label.schema, label.table),
            owner: label.owner,
            name: label.name.clone(),
            rule: if label.rule.len() > WHOLE_RULE_BYTES {
                shorten(&label.rule)
            } else {
                label.rule.clone()
            },
            severity,
            failing: verdict.error().is_none().then_some(verdict.failing),
            checked: verdict.error().is_none().then_some(verdict.checked),
            summary: verdict.summary(),
            sample: verdict.sample.json(),
            role: session::current_user().to_u32(),
            application_name: session::application_name(),
            xid: pg::transaction::top_id_if_any(),
            log_size,
        };
        (label.table_id, serde_json::to_string(&record).unwrap_or_default())
    };
    send(Kind::Failures, &verdicts.into_iter().map(line).collect::<Vec<_>>());
}

/// In microseconds since 1970.
fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// What the worker finds a check by.
fn address(label: &Label) -> Value {
    json!({
        "tbl": label.table_id,
        "schema": label.schema,
        "relname": label.table,
        "owner": label.owner,
        "name": label.name,
    })
}

fn send(kind: Kind, lines: &[Line]) {
    let spool = Spool::of(session::database().to_u32());
    let must_start = || spool.claim_start(session::started()).unwrap_or(false);
    if !lines.is_empty() && spool.append(kind, lines).is_ok() && must_start() {
        pg::worker::start("croft_checks failure log", WORKER);
    }
}
