//! One latest snapshot, kept for several queries that must agree.

use pgrx::pg_sys as sys;

use super::memory::Backend;
use super::query::Snapshot;

static IN_FORCE: Backend<Option<sys::Snapshot>> = Backend::new(None);

/// Lock the tables to be read first: one that is rewritten later would look empty. It must be
/// dropped before its transaction ends.
pub struct Moment {
    snapshot: sys::Snapshot,
    owner: sys::ResourceOwner,
    /// How many transactions had ended on the server.
    completions: u64,
}

/// What [`Snapshot::Latest`] stands for, inside [`Moment::during`].
pub(super) fn in_force() -> Option<sys::Snapshot> {
    IN_FORCE.get()
}

impl Moment {
    pub fn now() -> Self {
        // SAFETY: a transaction is open. Its own resource owner outlasts any subtransaction.
        unsafe {
            let (latest, owner) = (Snapshot::Latest.take(), sys::TopTransactionResourceOwner);
            let completions = (*latest).snapXactCompletionCount;
            Self { snapshot: sys::RegisterSnapshotOnOwner(latest, owner), owner, completions }
        }
    }

    /// Whether no transaction has ended since.
    pub fn is_still_latest(&self) -> bool {
        // SAFETY: a transaction is open.
        unsafe { (*sys::GetLatestSnapshot()).snapXactCompletionCount == self.completions }
    }

    /// Runs `work`, which must write nothing, with this as the latest snapshot.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        IN_FORCE.during(Some(self.snapshot), work)
    }
}

impl Drop for Moment {
    fn drop(&mut self) {
        // SAFETY: this owner holds the snapshot until the transaction ends, so nothing is raised.
        unsafe { sys::UnregisterSnapshotFromOwner(self.snapshot, self.owner) }
    }
}
