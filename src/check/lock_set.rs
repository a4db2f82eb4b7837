//! Locks to be taken together, in an order on which every writer agrees.

use std::collections::BTreeMap;

use crate::pg::lock::{Mode, Target};

#[derive(Clone, Default)]
pub struct LockSet(BTreeMap<Target, Mode>);

impl LockSet {
    /// Two modes on one target become one that covers both: taking them in turn could deadlock.
    pub fn add(&mut self, target: Target, mode: Mode) {
        self.0.entry(target).and_modify(|held| *held = covering(*held, mode)).or_insert(mode);
    }

    pub fn covers(&self, target: Target, mode: Mode) -> bool {
        self.0.get(&target).is_some_and(|held| covering(*held, mode) == *held)
    }

    pub fn has(&self, target: Target) -> bool {
        self.0.contains_key(&target)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn in_order(self) -> impl Iterator<Item = (Target, Mode)> {
        self.0.into_iter()
    }
}

fn covering(one: Mode, other: Mode) -> Mode {
    match (one.min(other), one.max(other)) {
        (Mode::IntentExclusive, Mode::Shared) => Mode::Exclusive,
        (_, stronger) => stronger,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ordered(locks: &[(Target, Mode)]) -> Vec<(Target, Mode)> {
        let mut set = LockSet::default();
        locks.iter().for_each(|(target, mode)| set.add(*target, *mode));
        set.in_order().collect()
    }

    #[test]
    fn the_order_is_by_check_then_space_then_key_however_they_were_asked_for() {
        let targets = [(1, 0, None), (1, 0, Some(0)), (1, 0, Some(7)), (1, 1, None), (2, 0, None)];
        let sorted =
            targets.map(|(check, space, key)| (Target { check, space, key }, Mode::Shared));
        assert_eq!(ordered(&[3, 0, 4, 2, 1].map(|index| sorted[index])), sorted);
    }

    #[test]
    fn a_target_is_locked_once_in_a_mode_that_covers_every_request() {
        let target = Target { check: 1, space: 0, key: None };
        for (one, other, both) in [
            (Mode::IntentShared, Mode::IntentExclusive, Mode::IntentExclusive),
            (Mode::IntentShared, Mode::Shared, Mode::Shared),
            (Mode::IntentExclusive, Mode::Shared, Mode::Exclusive),
            (Mode::Shared, Mode::Exclusive, Mode::Exclusive),
        ] {
            assert_eq!(ordered(&[(target, one), (target, other)]), [(target, both)]);
            assert_eq!(ordered(&[(target, other), (target, one)]), [(target, both)]);
        }
    }
}
