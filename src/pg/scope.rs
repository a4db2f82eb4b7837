//! Knowing whether something lent by the server is still there.
//!
//! The server takes back open relations, snapshots and parse trees when a call or a subtransaction
//! ends. Rust's lifetimes cannot see that, so a wrapper notes the scope that it was made in, and
//! checks that the scope is still open before it touches its pointer.

use super::memory::Backend;

/// The serial number of each open scope, outermost first.
static OPEN: Backend<Vec<u64>> = Backend::new(Vec::new());

/// A number that this backend has not given out before, and never 0.
pub(super) fn serial() -> u64 {
    static LAST: Backend<u64> = Backend::new(0);
    LAST.with(|last| {
        *last += 1;
        *last
    })
}

/// One call from the server into this library, or one (sub)transaction that we began.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    depth: usize,
    serial: u64,
}

impl Scope {
    /// Runs `work` in a new scope.
    pub fn enter<T>(work: impl FnOnce() -> T) -> T {
        struct Close;
        impl Drop for Close {
            fn drop(&mut self) {
                OPEN.with(Vec::pop);
            }
        }
        let serial = serial();
        OPEN.with(|open| open.push(serial));
        let _close = Close;
        super::reserve::watching(work)
    }

    pub fn current() -> Self {
        OPEN.with(|open| {
            let serial = *open.last().expect("the server is used only inside a call from it");
            Self { depth: open.len() - 1, serial }
        })
    }

    pub fn is_open(self) -> bool {
        OPEN.with(|open| open.get(self.depth) == Some(&self.serial))
    }

    pub fn is_current(self) -> bool {
        OPEN.with(|open| open.last() == Some(&self.serial))
    }

    pub fn require_open(self) {
        assert!(self.is_open(), "used after the call or subtransaction that made it");
    }
}
