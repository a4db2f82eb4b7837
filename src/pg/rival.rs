//! Waiting for another writer of the same key, in such a way that the two never wait for each other.
//!
//! Both have their rows in the index before either looks, so each can find the other's. Whoever
//! waits first therefore steps back: it holds a lock which says that it will look at all of its
//! rows again, and meanwhile others may ignore them. A writer that has ignored a row is not stepping
//! back itself, so the row's owner finds it when it looks again.
//!
//! Nobody waits for a rival that has stepped back, and everybody steps back before asking. The last
//! member of a cycle would have seen that its rival had, so no cycle forms.

use std::ptr;

use pgrx::pg_sys::{self as sys, TransactionId};

use super::lock::{STEPPED_BACK_COMMAND, STEPPED_BACK_TRANSACTION, advisory_tag};
use super::transaction::running_command;

/// The rows of ours that are being judged, and that would all be judged again after a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Unsettled {
    /// They cannot be named, so we wait without stepping back.
    Unknown,
    /// Those of the statement whose trigger is running.
    Command,
    /// All that this transaction wrote, as far as deferred checks go.
    Transaction,
}

impl Unsettled {
    fn tag(self) -> Option<sys::LOCKTAG> {
        // SAFETY: both read a global.
        let (transaction, command, space) = unsafe {
            match self {
                Self::Unknown => return None,
                Self::Command => {
                    (sys::GetCurrentTransactionIdIfAny(), running_command(), STEPPED_BACK_COMMAND)
                }
                Self::Transaction => (sys::GetTopTransactionIdIfAny(), 0, STEPPED_BACK_TRANSACTION),
            }
        };
        (transaction != TransactionId::INVALID)
            .then(|| advisory_tag(transaction.into(), command, space))
    }
}

/// A transaction that is inserting or deleting a row with one of our keys.
#[derive(Clone, Copy)]
pub struct Rival {
    pub(super) transaction: TransactionId,
    pub(super) upsert_token: u32,
    pub inserts: bool,
    /// The inserting command, unless the row's header no longer tells it.
    pub(super) command: Option<u32>,
    /// It judges this key at commit.
    pub(super) deferred: bool,
}

impl Rival {
    pub(super) fn has_stepped_back(self) -> bool {
        let by_command =
            |command| is_held(advisory_tag(self.transaction.into(), command, STEPPED_BACK_COMMAND));
        let by_transaction = || {
            // SAFETY: it was running after our snapshot was taken, so its parent is still on record.
            let top = unsafe { sys::SubTransGetTopmostTransaction(self.transaction) };
            is_held(advisory_tag(top.into(), 0, STEPPED_BACK_TRANSACTION))
        };
        self.inserts
            && (self.command.is_some_and(by_command) || (self.deferred && by_transaction()))
    }

    /// Returns when it has ended or stepped back. The caller must then judge all of `ours` again.
    pub fn wait(self, ours: Unsettled) {
        let (tag, mode) = (ours.tag(), sys::ExclusiveLock as i32);
        // SAFETY: any advisory tag can be locked, and an error's abort releases it. Both waits are
        // on a lock that the other transaction holds, if it still runs.
        unsafe {
            tag.iter().for_each(|tag| _ = sys::LockAcquire(tag, mode, false, false));
            match self.upsert_token {
                0 if self.has_stepped_back() => {}
                0 => sys::XactLockTableWait(
                    self.transaction,
                    ptr::null_mut(),
                    ptr::null_mut(),
                    sys::XLTW_Oper::XLTW_None,
                ),
                token => sys::SpeculativeInsertionWait(self.transaction, token),
            }
            tag.iter().for_each(|tag| _ = sys::LockRelease(tag, mode, false));
        }
    }
}

fn is_held(tag: sys::LOCKTAG) -> bool {
    let mode = sys::ShareLock as i32;
    // SAFETY: any advisory tag can be locked, and it is released only if it was granted.
    unsafe {
        let refused = sys::LockAcquire(&tag, mode, false, true)
            == sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL;
        if !refused {
            sys::LockRelease(&tag, mode, false);
        }
        refused
    }
}
