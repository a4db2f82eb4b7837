//! Transaction locks on checks and their keys.

use pgrx::pg_sys::{self as sys, Oid};

/// Our locks are advisory locks whose tag has at least this in its fourth field. SQL's advisory
/// lock functions put 1 or 2 there, so they cannot take or release ours.
const FIRST_SPACE: u16 = 0x4000;
/// See [`super::rival`].
pub(super) const STEPPED_BACK_COMMAND: u16 = FIRST_SPACE - 1;
pub(super) const STEPPED_BACK_TRANSACTION: u16 = FIRST_SPACE - 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// On a whole space: "I hold some of its keys shared."
    IntentShared = sys::RowShareLock as isize,
    /// On a whole space: "I hold some of its keys exclusively." On a key, it conflicts with `Shared`
    /// but not with itself.
    IntentExclusive = sys::RowExclusiveLock as isize,
    Shared = sys::ShareLock as isize,
    Exclusive = sys::ExclusiveLock as isize,
}

/// One key, or with no key a whole space: a numbered set of one check's keys. A space sorts before
/// its keys, which is the order in which to lock them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub check: u32,
    pub space: u16,
    pub key: Option<u32>,
}

impl Target {
    pub fn whole(check: Oid, space: u16) -> Self {
        Self { check: check.to_u32(), space, key: None }
    }
}

/// Waits for the lock, obeying cancels and `lock_timeout`. True if it was not held already.
pub fn acquire(target: Target, mode: Mode) -> bool {
    ask_for(target, mode, false) == Some(true)
}

/// Like [`acquire`], but `None` where that would wait.
pub fn try_acquire(target: Target, mode: Mode) -> Option<bool> {
    ask_for(target, mode, true)
}

fn ask_for(target: Target, mode: Mode, gives_up: bool) -> Option<bool> {
    // SAFETY: any advisory tag can be locked, and the transaction's end releases it.
    match as_transaction(|| unsafe { sys::LockAcquire(&tag(target), mode as i32, false, gives_up) })
    {
        sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL => None,
        result => Some(result == sys::LockAcquireResult::LOCKACQUIRE_OK),
    }
}

/// Undoes one acquisition, made in this subtransaction or one that it has absorbed.
pub fn release(target: Target, mode: Mode) {
    // SAFETY: the server only warns of a lock that is not held.
    as_transaction(|| unsafe { sys::LockRelease(&tag(target), mode as i32, false) });
}

/// A lock is released by its resource owner. A subtransaction that ends hands its locks to its
/// parent's, and not to the running statement's, so ours always belong to that.
fn as_transaction<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a transaction is open. If `work` raises, the abort resets the resource owner.
    unsafe {
        let caller = sys::CurrentResourceOwner;
        sys::CurrentResourceOwner = sys::CurTransactionResourceOwner;
        let result = work();
        sys::CurrentResourceOwner = caller;
        result
    }
}

fn tag(target: Target) -> sys::LOCKTAG {
    // A very high space number wraps round onto a low one, which causes extra waits but no harm.
    let space = FIRST_SPACE + target.space % FIRST_SPACE * 2 + u16::from(target.key.is_some());
    advisory_tag(target.check, target.key.unwrap_or(0), space)
}

pub(super) fn advisory_tag(first: u32, second: u32, space: u16) -> sys::LOCKTAG {
    sys::LOCKTAG {
        // SAFETY: reads a global.
        locktag_field1: unsafe { sys::MyDatabaseId.to_u32() },
        locktag_field2: first,
        locktag_field3: second,
        locktag_field4: space,
        locktag_type: sys::LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: sys::USER_LOCKMETHOD as u8,
    }
}
