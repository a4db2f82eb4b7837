//! The background worker that moves records from the spool to their tables.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::spool::{self, Kind, Spool};
use super::tables::store;
use crate::error::SqlState;
use crate::pg::error::attempt_only;
use crate::pg::worker::{Worker, in_transaction};
use crate::pg::{Oid, spi};

const PAUSE: Duration = Duration::from_millis(50);
/// It must soon be gone: DROP DATABASE waits five seconds for other sessions, and no longer.
const IDLE_PAUSES: u32 = 4;

pub fn run(database: Oid) {
    // There is nobody to tell of trouble with the files, and the next failure starts over.
    let _best_effort = work(database);
}

fn work(database: Oid) -> io::Result<()> {
    let spool = Spool::of(database.to_u32());
    let worker = Worker::connect(database);
    while let Some(only_worker) = claim(&spool, &worker)? {
        if !drain(&spool, &worker)? {
            return Ok(());
        }
        drop(only_worker);
        // A writer that came after our last look saw the lock held, and has started nobody.
        if !Kind::ALL.into_iter().any(|kind| spool.has_lines(kind)) {
            break;
        }
    }
    let exists = |id| {
        !spi::catalog("SELECT FROM pg_database WHERE oid = $1::oid", &[&Oid::from_u32(id)])
            .is_empty()
    };
    in_transaction(|| spool::sweep(exists))
}

/// `None` when the lock's holder is a worker, or a writer about to start one. A writer that is
/// counting on this worker holds it too, for a moment.
fn claim(spool: &Spool, worker: &Worker) -> io::Result<Option<File>> {
    loop {
        let claimed = spool.claim_work()?;
        if claimed.is_some() || !spool.awaits_worker()? || !worker.pause(PAUSE) {
            return Ok(claimed);
        }
    }
}

/// Stores lines until none has come for a while. Answers false when told to stop.
fn drain(spool: &Spool, worker: &Worker) -> io::Result<bool> {
    let mut idle = 0;
    while idle < IDLE_PAUSES {
        idle += 1;
        for kind in Kind::ALL.into_iter().filter(|kind| spool.has_lines(*kind)) {
            let lines = spool.take(kind)?;
            // A wait for the log's lock is cut short only so that a request to stop is seen.
            let timed_out = |code| code == SqlState::LOCK_TIMEOUT;
            if in_transaction(|| attempt_only(timed_out, || store(kind, &lines))).is_ok() {
                spool.finish(kind)?;
            }
            idle = 0;
        }
        if !worker.pause(PAUSE) {
            return Ok(false);
        }
    }
    Ok(true)
}
