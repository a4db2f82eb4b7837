//! Taking the locks of one judgement.
//!
//! Which locks a write needs can depend on rows that it reads under other locks, so they cannot all
//! be sorted beforehand. Each is therefore only tried. If one is busy, all are given back, and waited
//! for in the one order on which every writer agrees, and the write looks again. Nobody ever waits
//! while holding a later lock, so two judgements do not deadlock.
//!
//! A check has numbered spaces. Each is locked whole, or by intent and then by the hashes of keys.

use std::collections::BTreeSet;

use super::Check;
use super::lock_set::LockSet;
use crate::error::Result;
use crate::failures::counters::{self, Timer};
use crate::pg::error::attempt;
use crate::pg::lock::{self, Mode, Target};
use crate::settings::TRACK_TIMING;

pub struct Locker {
    /// All that any look has asked for.
    wanted: LockSet,
    /// Those that were waited for.
    granted: LockSet,
    /// Each with whether the transaction did not have it before.
    taken: Vec<(Target, Mode, bool)>,
    /// How many more keys may be locked.
    room: usize,
    met_a_rival: bool,
}

/// What a lock on a key keeps out.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// Those who change the rows with this key.
    Read,
    /// Those who rely on the rows with this key.
    Write,
    /// Everyone.
    Both,
}

impl Locker {
    pub fn new(room: usize) -> Self {
        let (wanted, granted, taken) = Default::default();
        Self { wanted, granted, taken, room, met_a_rival: false }
    }

    /// Collecting more hashes than this is of no use.
    pub fn most_keys(&self) -> usize {
        self.room + self.wanted.len()
    }

    /// A warning holds up nobody.
    pub fn space(&mut self, check: &Check, space: usize, mode: Mode) {
        if check.blocks() {
            if TRACK_TIMING.get() {
                counters::of(&check.label);
            }
            self.try_for(Target::whole(check.id, space as u16), mode);
        }
    }

    /// For a space that has only one key.
    pub fn only_key(&mut self, check: &Check, space: usize, claim: Claim) {
        self.space(check, space, claim.modes()[1]);
    }

    pub fn all_keys(&mut self, check: &Check, space: usize, claim: Claim) {
        self.space(check, space, claim.modes()[2]);
    }

    /// Answers false if there were too many, so that it has locked all of the space's.
    pub fn keys(
        &mut self,
        check: &Check,
        space: usize,
        hashes: &BTreeSet<u32>,
        claim: Claim,
    ) -> bool {
        let target =
            |hash: &u32| Target { key: Some(*hash), ..Target::whole(check.id, space as u16) };
        let new = hashes.iter().filter(|hash| !self.wanted.has(target(hash))).count();
        if new > self.room {
            self.all_keys(check, space, claim);
            return false;
        }
        if check.blocks() && !hashes.is_empty() {
            let [intent, mode, _] = claim.modes();
            self.room -= new;
            self.space(check, space, intent);
            hashes.iter().for_each(|hash| self.try_for(target(hash), mode));
        }
        true
    }

    fn try_for(&mut self, target: Target, mode: Mode) {
        self.wanted.add(target, mode);
        if !self.met_a_rival && !self.granted.covers(target, mode) {
            match lock::try_acquire(target, mode) {
                Some(is_new) => self.taken.push((target, mode, is_new)),
                None => self.met_a_rival = true,
            }
        }
    }

    /// Whether all that was asked for so far is held. If not, the write will be looked at again.
    pub fn holds_all(&self) -> bool {
        !self.met_a_rival
    }

    /// How many of the locks taken so far the transaction did not have before.
    pub fn gained(&self) -> usize {
        self.taken.iter().filter(|(.., is_new)| *is_new).count()
    }

    /// Catches what `work` raises, which releases the locks that it took.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let before = self.taken.len();
        attempt(|| work(self)).inspect_err(|_| self.taken.truncate(before))
    }

    pub fn wait_for_all(&mut self) {
        self.taken.drain(..).for_each(|(target, mode, _)| lock::release(target, mode));
        (self.granted, self.met_a_rival) = (self.wanted.clone(), false);
        for (target, mode) in self.wanted.clone().in_order() {
            let _waiting = Timer::wait(target.check);
            self.taken.push((target, mode, lock::acquire(target, mode)));
        }
    }

    /// How many keys the transaction has locked that it had not before.
    pub fn new_keys(mut self) -> usize {
        self.taken.retain(|(target, _, is_new)| *is_new && target.key.is_some());
        self.taken.sort_unstable();
        self.taken.dedup_by_key(|(target, ..)| *target);
        self.taken.len()
    }
}

impl Claim {
    /// On the space while some of its keys are locked, on a key, and on the space in place of all.
    fn modes(self) -> [Mode; 3] {
        match self {
            Self::Read => [Mode::IntentShared, Mode::Shared, Mode::Shared],
            Self::Write => [Mode::IntentExclusive, Mode::IntentExclusive, Mode::Exclusive],
            Self::Both => [Mode::IntentExclusive, Mode::Exclusive, Mode::Exclusive],
        }
    }
}
