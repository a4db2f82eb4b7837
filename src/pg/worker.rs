//! A background worker that is started on demand, and so needs no preload.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorker, BackgroundWorkerBuilder, SignalWakeFlags};
use pgrx::pg_sys::{self as sys, Oid};

use super::memory::Backend;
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
/// It cannot raise, so it may be called as a transaction ends.
pub fn start(name: &str, main: Main) {
    let builder = BackgroundWorkerBuilder::new(name)
        .set_library(env!("CARGO_PKG_NAME"))
        .set_function(main.0)
        .set_argument(Some(session::database().into()))
        .enable_spi_access();
    let mut worker: sys::BackgroundWorker = (&builder).into();
    // SAFETY: the server copies the description. With no handle wanted, it allocates nothing.
    unsafe { sys::RegisterDynamicBackgroundWorker(&mut worker, std::ptr::null_mut()) };
}

/// Has `work`, which must not raise, run as this backend exits, while it can still start a worker.
pub fn at_exit(work: fn()) {
    static WORK: Backend<Vec<fn()>> = Backend::new(Vec::new());
    #[pgrx::pg_guard]
    unsafe extern "C-unwind" fn on_exit(_code: std::ffi::c_int, _argument: sys::Datum) {
        WORK.replace(Vec::new()).into_iter().for_each(|work| work());
    }
    WORK.with(|all| all.push(work));
    // SAFETY: the callback is static, and the library is never unloaded.
    unsafe { sys::on_shmem_exit(Some(on_exit), sys::Datum::null()) }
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
