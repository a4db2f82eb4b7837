//! The entries of `croft.history`, which go to the spool as their transaction ends.

use serde_json::{Value, json};

use super::spool::{Kind, Line};
use super::{address, now, send};
use crate::pg::{Backend, transaction};
use crate::report::{Cell, Verdict};
use crate::settings::{FAILURE_LOG_SIZE, sample_rows};

/// A transaction with more sends them as it goes.
const MOST_UNSENT: usize = 1000;

static UNSENT: Backend<Vec<Line>> = Backend::new(Vec::new());

pub fn wants_values() -> bool {
    FAILURE_LOG_SIZE.get() > 0 && sample_rows() > 0
}

/// Never fails and never waits. It reads no catalog, so it is safe after a caught error.
pub fn record(verdict: &Verdict, source: &str, ok: bool, observed: &[Cell]) {
    if FAILURE_LOG_SIZE.get() == 0 {
        return;
    }
    let values = || observed.iter().map(|it| (it.column.clone(), it.value.clone()));
    let ran = verdict.error().is_none();
    let line = json!({
        "check": address(&verdict.label),
        "microseconds": now(),
        "source": source,
        "ok": ok,
        "failing": ran.then_some(verdict.failing),
        "checked": ran.then_some(verdict.checked),
        "observed": (wants_values() && !observed.is_empty()).then(|| values().collect::<Value>()),
        "xid": transaction::top_id_if_any(),
        "log_size": FAILURE_LOG_SIZE.get(),
    });
    let line = (verdict.label.table_id, line.to_string());
    let is_full = UNSENT.with(|unsent| {
        unsent.push(line);
        unsent.len() >= MOST_UNSENT
    });
    if is_full {
        flush();
    }
}

pub(super) fn flush() {
    if UNSENT.with(|unsent| !unsent.is_empty()) {
        send(Kind::History, &UNSENT.replace(Vec::new()));
    }
}
