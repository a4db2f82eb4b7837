//! The counters behind `croft.stats`. They are plain numbers in each check's label, and go to the
//! spool only now and then, as a transaction or the connection ends.

use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::spool::Kind;
use super::{history, now, send};
use crate::pg::{self, Backend};
use crate::report::{Counts, Label};
use crate::settings::TRACK_TIMING;

const INTERVAL: Duration = Duration::from_secs(3);
/// Each DDL command in a transaction can make new labels.
const MOST_LABELS: usize = 10_000;

struct Unsent {
    labels: Vec<Rc<Label>>,
    /// Since when some have been waiting.
    since: Option<Instant>,
    /// The running transaction has had a check judge a write.
    is_busy: bool,
    /// When they were last sent ahead of time, because the connection had turned to other things.
    sent_early: Option<Instant>,
    has_exit_hook: bool,
    wants_sweep: bool,
}

static UNSENT: Backend<Unsent> = Backend::new(Unsent {
    labels: Vec::new(),
    since: None,
    is_busy: false,
    sent_early: None,
    has_exit_hook: false,
    wants_sweep: false,
});

/// The label's counters, which will be sent.
#[inline]
pub fn of(label: &Rc<Label>) -> &Counts {
    if label.counts.since.get() == 0 {
        enlist(label);
    }
    &label.counts
}

#[cold]
fn enlist(label: &Rc<Label>) {
    if UNSENT.with(|unsent| unsent.labels.len() >= MOST_LABELS) {
        flush();
    }
    label.counts.since.set(now().max(1));
    let has_exit_hook = UNSENT.with(|unsent| {
        unsent.labels.push(Rc::clone(label));
        unsent.since.get_or_insert_with(Instant::now);
        std::mem::replace(&mut unsent.has_exit_hook, true)
    });
    if !has_exit_hook {
        pg::worker::at_exit(flush);
    }
}

#[inline]
pub fn call(label: &Rc<Label>, rows: u64) {
    let counts = of(label);
    counts.calls.update(|calls| calls + 1);
    counts.rows.update(|earlier| earlier + rows);
}

pub fn failure(label: &Rc<Label>) {
    let counts = of(label);
    counts.failures.update(|failures| failures + 1);
    counts.last_failure.set(now());
}

pub fn note_busy() {
    UNSENT.with(|unsent| unsent.is_busy = true);
}

/// Has the worker delete what is kept for checks that are gone, once this transaction has ended.
pub fn request_sweep() {
    UNSENT.with(|unsent| unsent.wants_sweep = true);
}

/// Shares the time until it is dropped among some checks, even if an error ends their work.
pub struct Timer {
    labels: Vec<Rc<Label>>,
    start: Instant,
    is_wait: bool,
}

impl Timer {
    #[inline]
    pub fn start<'a>(labels: impl IntoIterator<Item = &'a Rc<Label>>) -> Option<Self> {
        TRACK_TIMING.get().then(|| {
            let labels = labels.into_iter().inspect(|label| _ = of(label)).cloned().collect();
            Self { labels, start: Instant::now(), is_wait: false }
        })
    }

    /// For a wait on behalf of the check with this OID, which must have been through [`of`].
    pub fn wait(check: u32) -> Option<Self> {
        let find = |unsent: &mut Unsent| unsent.labels.iter().rfind(|it| it.id == check).cloned();
        let label = TRACK_TIMING.get().then(|| UNSENT.with(find))??;
        Some(Self { labels: vec![label], start: Instant::now(), is_wait: true })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let share = self.start.elapsed() / self.labels.len().max(1) as u32;
        for Label { counts, .. } in self.labels.iter().map(Rc::as_ref) {
            counts.total.update(|total| total + share);
            counts.wait.update(|wait| if self.is_wait { wait + share } else { wait });
        }
    }
}

/// Never raises. By now the worker can see the checks that the transaction has added.
pub fn transaction_ended() {
    history::flush();
    let (is_due, wants_sweep) = UNSENT.with(|unsent| {
        let was_busy = std::mem::take(&mut unsent.is_busy);
        let is_due = unsent.since.is_some_and(|since| {
            let now = Instant::now();
            let is_early = !was_busy && unsent.sent_early.is_none_or(|at| now - at >= INTERVAL);
            if is_early {
                unsent.sent_early = Some(now);
            }
            is_early || now - since >= INTERVAL
        });
        (is_due, std::mem::take(&mut unsent.wants_sweep))
    });
    if is_due {
        flush();
    }
    if wants_sweep {
        send(Kind::Counters, &[(0, String::new())]);
    }
}

fn flush() {
    let labels = UNSENT.with(|unsent| {
        unsent.since = None;
        std::mem::take(&mut unsent.labels)
    });
    let line = |label: &Rc<Label>| {
        let counts = &label.counts;
        let line = json!({
            "check": super::address(label),
            "microseconds": counts.since.take(),
            "calls": counts.calls.take(),
            "rows": counts.rows.take(),
            "skipped": counts.skipped.take(),
            "failures": counts.failures.take(),
            "last_failure": counts.last_failure.take(),
            "total_ms": counts.total.take().as_secs_f64() * 1e3,
            "wait_ms": counts.wait.take().as_secs_f64() * 1e3,
        });
        (label.table_id, line.to_string())
    };
    send(Kind::Counters, &labels.iter().map(line).collect::<Vec<_>>());
}
