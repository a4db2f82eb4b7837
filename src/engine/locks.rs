//! The locks that order the writers of a check's groups and references.
//!
//! A check has lock spaces: 0 for itself and its groups, and one for each link of a guarded rule.
//! A space is locked whole, or by intent and then by the hashes of keys.
//!
//! | Writer of | Takes |
//! |---|---|
//! | a group | that group's key, exclusively |
//! | a row that a link ties to others | the tie's value, shared |
//! | a row that a link reads | the tie's value, exclusively, and the links that could cover for it, shared |
//! | anything else that can break the rule | space 0, exclusively |

use std::collections::BTreeSet;

use super::lock_set::LockSet;
use super::txn;
use super::work::Work;
use crate::check::compiled::Compiled;
use crate::check::delta::Change;
use crate::check::keys::{JoinKeyHasher, Keys, passes_filter};
use crate::check::{Check, keys};
use crate::pg::error::attempt;
use crate::pg::keys::Hasher;
use crate::pg::lock::{
    Mode, Target, {self},
};
use crate::pg::program::Program;
use crate::pg::row::Row;
use crate::pg::store::Rows;
use crate::pg::transaction;
use crate::rule::Locks;

/// The server's lock table is shared, and sized for 64 locks a connection by default.
const MOST_KEY_LOCKS: usize = 128;

/// Takes every lock in one order, so that two commits do not deadlock.
pub fn acquire(works: &mut [Work]) {
    let mut plan = Wanted {
        wanted: LockSet::default(),
        room: MOST_KEY_LOCKS.saturating_sub(txn::with(|txn| txn.key_locks.len())),
    };
    for work in works {
        let check = work.check.clone();
        let Ok(compiled) = check.ready() else { continue };
        if !check.options().guard && check.properties().locks == Locks::Nothing {
            continue;
        }
        // A key that cannot be computed is no reason to refuse the write: the rule may never
        // evaluate it for that row.
        let simple = !compiled.has_computed_join_keys()
            && compiled.keys().iter().all(|key| key.column.is_some())
            && compiled.filter.is_none();
        if simple {
            plan.add(work, compiled);
        } else if attempt(|| plan.add(work, compiled)).is_err() {
            work.changes = vec![Change::Everything];
            plan.add(work, compiled);
        }
    }
    for (target, mode) in plan.wanted.in_order() {
        if lock::acquire(target, mode) && target.key.is_some() {
            let current = transaction::subtransaction();
            txn::with(|txn| txn.key_locks.push(current));
        }
    }
}

struct Wanted {
    wanted: LockSet,
    room: usize,
}

impl Wanted {
    /// A warning holds up nobody.
    fn want(&mut self, check: &Check, space: usize, key: Option<u32>, mode: Mode) {
        if check.blocks() {
            self.wanted.add(Target { key, ..Target::whole(check.id, space as u16) }, mode);
        }
    }

    fn add(&mut self, work: &Work, compiled: &Compiled) {
        let check = &work.check;
        let needs_whole = |change: &Change| match change {
            Change::Everything => true,
            Change::Own(_) => check.properties().locks == Locks::WholeCheck,
            Change::Growth | Change::Read(..) => false,
        };
        if work.changes.iter().any(needs_whole) {
            return self.want(check, 0, None, Mode::Exclusive);
        }
        for change in &work.changes {
            match change {
                Change::Everything | Change::Growth => {}
                Change::Own(rows) => {
                    self.want(check, 0, None, Mode::IntentShared);
                    if check.properties().locks == Locks::Keys {
                        self.keys(check, compiled, None, rows, Mode::Exclusive);
                    }
                    for index in (0..compiled.links.len())
                        .filter(|index| !compiled.links[*index].ties.is_empty())
                    {
                        self.keys(check, compiled, Some(index), rows, Mode::Shared);
                    }
                }
                Change::Read(index, rows) => {
                    self.want(check, 0, None, Mode::IntentShared);
                    self.keys(check, compiled, Some(*index), rows, Mode::Exclusive);
                    let could_cover = |other: &usize| {
                        other != index
                            && compiled.links[*other].could_cover_for(&compiled.links[*index])
                    };
                    for other in (0..compiled.links.len()).filter(could_cover) {
                        self.want(check, other + 1, None, Mode::Shared);
                    }
                }
            }
        }
    }

    /// Locks the rows' group keys, or their values in a link's ties. Exclusive locks on a link are
    /// for rows of the table that it reads.
    fn keys(
        &mut self,
        check: &Check,
        compiled: &Compiled,
        link: Option<usize>,
        rows: &Rows,
        mode: Mode,
    ) {
        let (space, read) = (link.map_or(0, |link| link + 1), mode == Mode::Exclusive);
        let hashes = match link {
            None => keys::with(check, compiled, |Keys { program, hasher, .. }| {
                self.hashes(rows, program, hasher, |keys| passes_filter(compiled, keys))
            }),
            Some(link) => check.as_owner(|| {
                let kept = check.hashers.borrow_mut().remove(&(link, read));
                let mut ties =
                    kept.unwrap_or_else(|| JoinKeyHasher::new(check, &compiled.links[link], read));
                // NULL equals nothing, so it ties nothing.
                let has_no_null =
                    |values: Row| (0..values.width()).all(|index| !values.is_null(index));
                let hashes = self.hashes(rows, &mut ties.program, &ties.hasher, has_no_null);
                check.hashers.borrow_mut().insert((link, read), ties);
                hashes
            }),
        };
        if hashes.len() > self.room {
            return self.want(check, space, None, mode);
        }
        self.room -= hashes.len();
        self.want(
            check,
            space,
            None,
            if read { Mode::IntentExclusive } else { Mode::IntentShared },
        );
        hashes.into_iter().for_each(|hash| self.want(check, space, Some(hash), mode));
    }

    /// Stops at one more than there is room for.
    fn hashes(
        &self,
        rows: &Rows,
        program: &mut Program,
        hasher: &Hasher,
        counts: impl Fn(Row) -> bool,
    ) -> BTreeSet<u32> {
        let (mut hashes, mut cursor) = (BTreeSet::new(), rows.cursor());
        while let Some(row) = cursor.next().filter(|_| hashes.len() <= self.room) {
            let values = program.run(row);
            hashes.extend(counts(values).then(|| hasher.hash(values)));
        }
        hashes
    }
}
