//! Having each form take the locks that order its writers.

use super::work::Work;
use super::{meter, txn};
use crate::check::form::Reach;
use crate::check::locker::Locker;
use crate::pg::transaction;

/// The server's lock table is shared, and sized for 64 locks a connection by default.
const MOST_KEY_LOCKS: usize = 128;

/// Gives, for each work, what its form found out under the locks.
pub fn acquire(works: &[Work]) -> Vec<Reach> {
    settle(|locker| {
        let lock = |Work { check, changes }: &Work| match check.ready() {
            _ if changes.is_empty() => Reach::Nothing,
            Ok(compiled) => {
                let _timer = meter::timer([&check.label]);
                check.form.lock(check, compiled, changes, locker)
            }
            Err(_) => Reach::Everything,
        };
        works.iter().map(lock).collect()
    })
}

/// Repeats `look` until it has held every lock that it asked for.
pub fn settle<T>(mut look: impl FnMut(&mut Locker) -> T) -> T {
    let mut locker =
        Locker::new(MOST_KEY_LOCKS.saturating_sub(txn::with(|txn| txn.key_locks.len())));
    loop {
        let found = look(&mut locker);
        if locker.holds_all() {
            let taken = std::iter::repeat_n(transaction::subtransaction(), locker.new_keys());
            txn::with(|txn| txn.key_locks.extend(taken));
            return found;
        }
        locker.wait_for_all();
    }
}
