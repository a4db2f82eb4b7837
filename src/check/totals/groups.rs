//! One group's entries: adding changes to them, reading them, and making them anew.

use std::collections::{BTreeMap, BTreeSet};

use super::{LARGE_GROUP, Reading, Totals, stamp};
use crate::check::Check;
use crate::check::queries::{PlanKey, Purpose};
use crate::pg::error::attempt;
use crate::pg::lock::{self, Mode, Target};
use crate::pg::number::Number;
use crate::pg::query::{Inputs, Snapshot};
use crate::pg::row::Row;
use crate::pg::store::Rows;
use crate::pg::totals::{Entry, Store, StoredKey, with_sums};

/// For more rows, the kept groups are listed, and not looked for one by one.
const FEW_ROWS: u64 = 512;
/// The lock space of those who make a base. No check has as many spaces of its own.
const MAKERS: u16 = 0x3FFE;

static GROUP: PlanKey = PlanKey::new();

/// What `croft.totals` has for one group.
pub(super) enum Kept {
    Nothing,
    /// It was large, but what was kept of it is of no use.
    Void,
    Sums(Vec<Number>),
}

impl Kept {
    fn of(entries: &[Entry], stamp: i64) -> Self {
        match entries.iter().filter_map(|entry| entry.stamp).collect::<Vec<_>>()[..] {
            [] => return Self::Nothing,
            [own] if own == stamp => {}
            _ => return Self::Void,
        }
        let mut sums = entries[0].sums.clone();
        entries[1..].iter().for_each(|entry| Number::add_all(&mut sums, &entry.sums, true));
        if are_usable(&sums) { Self::Sums(sums) } else { Self::Void }
    }
}

/// NaN and the infinities cannot be taken out again.
fn are_usable(sums: &[Number]) -> bool {
    sums.iter().all(Number::is_finite) && sums[0].as_integer() > 0
}

/// A kept group's entries, and the change to its sums.
type NetChange = (Vec<Entry>, Vec<Number>);

/// `None` for the one group of a whole table.
pub(super) type Keys<'a> = Option<Row<'a>>;

fn shares(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(|entry| entry.stamp.is_none())
}

/// Only the one who has the base may delete shares, since a busy share is taken to be growing.
fn try_delete_bases(store: &Store, entries: &[Entry]) -> bool {
    entries.iter().filter(|entry| entry.stamp.is_some()).all(|base| store.try_delete(base))
}

fn becomes_small(entries: &[Entry], change: &[Number]) -> bool {
    let (added, had) = (change[0].as_integer(), entries.iter().map(|it| it.sums[0].as_integer()));
    added < 0 && had.sum::<i64>() + added < LARGE_GROUP as i64 / 2
}

impl Totals {
    /// For when rows have changed uncounted. The mark also voids any base that is made meanwhile.
    pub fn void(&self, check: &Check) {
        stamp::mark(self.table.id);
        if let Some(store) = Store::open() {
            let all = store.entries(self.shelf(check), None, usize::MAX);
            all.iter().for_each(|entry| _ = store.try_delete(entry));
        }
    }

    fn hash(&self, keys: Keys) -> u32 {
        keys.map_or(0, |keys| self.hasher.hash(keys))
    }

    fn entries(&self, check: &Check, store: &Store, keys: Keys) -> Vec<Entry> {
        let mut entries = store.entries(self.shelf(check), Some(self.hash(keys)), usize::MAX);
        let is_ours = |entry: &Entry| keys.is_none_or(|keys| entry.key.matches(&self.codec, keys));
        entries.retain(|entry| entry.sums.len() == self.sum_count() && is_ours(entry));
        entries
    }

    /// Adds the rows, or takes them away, wherever their groups are kept. Those whose changes can do
    /// harm must be locked by now. If `may_prove`, answers whether the new sums of all those groups
    /// show that they pass.
    pub fn count(&self, check: &Check, changes: &[(bool, &Rows)], may_prove: bool) -> bool {
        let Some(store) = &self.has_any(check).then(Store::open).flatten() else { return false };
        // A value that cannot be computed is no reason to refuse the write: its row may be gone again.
        let mut groups = None;
        let is_proved = attempt(|| {
            let (changed, are_all_kept) = self.net_changes(check, store, changes);
            let changed = groups.insert(changed);
            may_prove && are_all_kept && self.will_pass(check, store, changed)
        }) == Ok(true);
        let Some(groups) = groups else {
            stamp::mark(self.table.id);
            return false;
        };

        let shelf = self.shelf(check);
        for (entries, change) in groups {
            if becomes_small(&entries, &change) && try_delete_bases(store, &entries) {
                shares(&entries).for_each(|share| _ = store.try_delete(share));
                continue;
            }
            let added = |share: &Entry| {
                let mut sums = share.sums.clone();
                Number::add_all(&mut sums, &change, true);
                store.try_update(shelf, share, &sums)
            };
            if !shares(&entries).any(added) {
                store.insert(shelf, entries[0].hash, None, &entries[0].key, &change);
            }
        }
        is_proved
    }

    fn will_pass(&self, check: &Check, store: &Store, groups: &[NetChange]) -> bool {
        let Some(stamp) = self.failure_sql.as_ref().and_then(|_| self.stamp(check, store)) else {
            return false;
        };
        self.with_program(check, Reading::Failure, |program| {
            groups.iter().all(|(entries, change)| {
                let Kept::Sums(mut sums) = Kept::of(entries, stamp) else { return false };
                Number::add_all(&mut sums, change, true);
                let passes = |sums: Row| program.run(sums).boolean(0) != Some(true);
                are_usable(&sums) && with_sums(&self.sums_layout, (None, 0), &sums, passes)
            })
        })
    }

    /// With whether every row's group is among them.
    fn net_changes(
        &self,
        check: &Check,
        store: &Store,
        changes: &[(bool, &Rows)],
    ) -> (Vec<NetChange>, bool) {
        let are_many = changes.iter().any(|(_, rows)| rows.len() > FEW_ROWS);
        let listed = are_many.then(|| store.entries(self.shelf(check), None, usize::MAX));
        let listed: Option<BTreeSet<u32>> =
            listed.map(|all| all.iter().map(|entry| entry.hash).collect());
        let (width, count) = (self.key_count(), self.sum_count());
        let mut groups: BTreeMap<u32, Vec<NetChange>> = BTreeMap::new();
        let mut are_all_kept = true;
        let mut add = |values: Row, adds: bool| {
            let keys = Some(values).filter(|_| width > 0);
            let hash = self.hash(keys);
            if listed.as_ref().is_some_and(|listed| !listed.contains(&hash)) {
                are_all_kept = false;
                return;
            }
            let known = groups.entry(hash).or_default();
            let is_it = |(entries, _): &(Vec<Entry>, _)| {
                keys.is_none_or(|keys| entries[0].key.matches(&self.codec, keys))
            };
            let place = known.iter().position(is_it).or_else(|| {
                let entries = self.entries(check, store, keys);
                entries.iter().any(|entry| entry.stamp.is_some()).then(|| {
                    known.push((entries, Number::zeros(count)));
                    known.len() - 1
                })
            });
            are_all_kept &= place.is_some();
            if let Some(place) = place {
                Number::add_all(&mut known[place].1, &Number::all_in(values, width, count), adds);
            }
        };
        self.with_program(check, Reading::Shares, |program| {
            for (adds, rows) in changes {
                rows.for_each(|row| {
                    let values = program.run(row);
                    if values.boolean(width + count) == Some(true) {
                        add(values, *adds);
                    }
                });
            }
        });
        (groups.into_values().flatten().collect(), are_all_kept)
    }

    pub(super) fn kept(&self, check: &Check, store: &Store, keys: Keys, stamp: i64) -> Kept {
        Kept::of(&self.entries(check, store, keys), stamp)
    }

    /// From the table's rows.
    pub(super) fn read(&self, check: &Check, keys: Keys) -> Vec<Number> {
        let nulls = keys.map_or(0, |keys| keys.null_bits(self.key_count()));
        let variant = (self.site.part as u64) << 48 | (self.site.node as u64) << 32 | nulls;
        let (inputs, mut sums) = (Inputs { rows: &[], parameters: keys }, Vec::new());
        check.query_with(
            GROUP.variant(variant),
            || self.plan.group_sql(nulls),
            inputs,
            Snapshot::Latest,
            &mut |row| {
                sums = Number::all_in(row, 0, self.sum_count());
                true
            },
        );
        sums
    }

    /// Two writers that only read a group can both hold its lock. This answers true for one of them.
    pub(super) fn may_remake(&self, check: &Check, keys: Keys) -> bool {
        let target = Target { key: Some(self.hash(keys)), ..Target::whole(check.id, MAKERS) };
        lock::try_acquire(target, Mode::Exclusive).is_some()
    }

    /// Keeps `sums` if the group is large, and else nothing. They were read under the group's lock and
    /// after `stamp`. A share that has grown since is set off in full, so that change is missed.
    pub(super) fn remake(
        &self,
        check: &Check,
        store: &Store,
        keys: Keys,
        mut sums: Vec<Number>,
        stamp: i64,
    ) {
        let is_large =
            sums.iter().all(Number::is_finite) && sums[0].as_integer() >= LARGE_GROUP as i64;
        let entries = self.entries(check, store, keys);
        if !try_delete_bases(store, &entries) {
            return;
        }
        for share in shares(&entries).filter(|share| !store.try_delete(share)) {
            Number::add_all(&mut sums, &share.sums, false);
        }
        let key = keys.map_or(Some(StoredKey::default()), |keys| {
            StoredKey::new(&self.codec, keys, self.key_count())
        });
        if let Some(key) = key.filter(|_| is_large) {
            store.insert(self.shelf(check), self.hash(keys), Some(stamp), &key, &sums);
        }
    }

    pub fn has_large_group(&self, check: &Check) -> bool {
        let mut any = false;
        let query = || self.plan.large_groups_sql(LARGE_GROUP) + " LIMIT 1";
        check.query(Purpose::Once, query, &[], Snapshot::Latest, &mut |_| {
            any = true;
            false
        });
        any
    }

    /// Makes a base for every large group. No other writer may be judging.
    pub fn remake_all(&self, check: &Check, store: &Store) {
        let Some(stamp) =
            self.stamp(check, store).filter(|_| !stamp::has_unseen_writer(self.table.id))
        else {
            return;
        };
        let all = store.entries(self.shelf(check), None, usize::MAX);
        for alike in all.chunk_by(|one, other| one.hash == other.hash) {
            if try_delete_bases(store, alike) {
                shares(alike).for_each(|share| _ = store.try_delete(share));
            }
        }
        let (large, width) = (Rows::new(&self.layout), self.key_count());
        check.query(
            Purpose::Once,
            || self.plan.large_groups_sql(LARGE_GROUP),
            &[],
            Snapshot::Latest,
            &mut |row| {
                large.push(row);
                true
            },
        );
        check.as_owner(|| {
            large.for_each(|row| {
                let sums = Number::all_in(row, width, self.sum_count());
                self.remake(check, store, Some(row).filter(|_| width > 0), sums, stamp);
            });
        });
    }
}
