//! A background worker that is started on demand, and so needs no preload.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, SignalWakeFlags};
use pgrx::pg_sys::Oid;

use super::scope::Scope;
use super::session;

/// An exported function that a worker can start in. Only `export!` makes one.
#[derive(Clone, Copy)]
pub struct Main(&'static str);

impl Main {
    /// # Safety
    /// `symbol` must be a function of this library that takes a database's OID as a datum.
    pub const unsafe fn new(symbol: &'static str) -> Self {
        Self(symbol)
    }
}

/// Asks for a worker in this database, shown as `name`. If no slot is free, nothing happens.
pub fn start(name: &str, main: Main) {
    let _no_need_to_wait = BackgroundWorkerBuilder::new(name)
        .set_library(env!("CARGO_PKG_NAME"))
        .set_function(main.0)
        .set_argument(Some(session::database().into()))
        .enable_spi_access()
        .load_dynamic();
}

pub struct Worker(());

impl Worker {
    /// As the superuser, and whatever the database's own defaults are.
    pub fn connect(database: Oid) -> Self {
        BackgroundWorker::attach_signal_handlers(SignalWakeFlags::SIGTERM);
        BackgroundWorker::connect_worker_to_spi_by_oid(Some(database), None);
        let settings = [
            (c"default_transaction_isolation", "read committed"),
            (c"default_transaction_read_only", "off"),
            (c"synchronous_commit", "off"),
            (c"lock_timeout", "2s"),
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            (c"transaction_timeout", "0"),
        ];
        for (name, value) in settings {
            super::settings::set_as_superuser(name, value);
        }
        Self(())
    }

    /// Answers false when the worker has been told to stop.
    pub fn pause(&self, time: Duration) -> bool {
        BackgroundWorker::wait_latch(Some(time))
    }
}

pub fn in_transaction<T>(work: impl FnOnce() -> T) -> T {
    BackgroundWorker::transaction(AssertUnwindSafe(|| Scope::enter(work)))
}
