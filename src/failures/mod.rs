//! The record of failures, which outlives the transactions that it tells of.
//!
//! A writer appends a line to a spool file and goes on. A background worker, started on demand,
//! moves the lines to `croft.failure_log` and exits when there are no more.

mod spool;
pub mod worker;

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use spool::Spool;

use crate::error::shorten;
use crate::pg::{self, session};
use crate::report::Verdict;
use crate::settings;

pg::export!(worker WORKER: croft_failure_worker => worker::run);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Quarantine,
}

#[derive(Serialize, Deserialize)]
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
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let line = |verdict: &Verdict| {
        let label = &verdict.label;
        let record = Record {
            microseconds: now.as_micros() as u64,
            tbl: label.table_id,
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
            log_size,
        };
        serde_json::to_string(&record).unwrap_or_default()
    };
    let lines: Vec<String> = verdicts.into_iter().map(line).collect();
    let spool = Spool::of(session::database().to_u32());
    let must_start = || spool.claim_start(session::started()).unwrap_or(false);
    if !lines.is_empty() && spool.append(&lines).is_ok() && must_start() {
        pg::worker::start("croft_checks failure log", WORKER);
    }
}
