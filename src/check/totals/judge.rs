//! Trying a write's groups by their totals first, and keeping those that turn out to be large.

use std::collections::BTreeMap;

use super::groups::{Kept, Keys};
use super::{LARGE_GROUP, Reading, Totals, stamp};
use crate::check::Check;
use crate::check::search::{Search, Summary, Suspect};
use crate::pg::error::attempt;
use crate::pg::keys::EncodedKey;
use crate::pg::layout::Adapter;
use crate::pg::number::Number;
use crate::pg::query::counting_rows;
use crate::pg::store::Rows;
use crate::pg::totals::{Store, with_sums};

/// A subquery goes through all of them for each row, and each that is not kept takes a query.
const MOST_GROUPS: usize = 512;
/// Each takes a lock until the transaction ends.
const MOST_REMADE: usize = 32;

/// The groups of one mention that a verdict reads.
pub enum Needed<'a> {
    Table,
    /// Those of these rows of the table itself.
    Own(&'a Rows),
    /// Those that these rows of the node's parent join to.
    Parent(&'a Rows),
}

struct Groups<'a> {
    totals: &'a Totals,
    /// `None` for a whole table.
    keys: Option<Rows>,
}

impl Groups<'_> {
    fn for_each(&self, mut visit: impl FnMut(Keys)) {
        match &self.keys {
            Some(keys) => keys.for_each(|keys| visit(Some(keys))),
            None => visit(None),
        }
    }
}

impl Totals {
    /// `None` if there are too many, or they cannot be told.
    fn groups(&self, check: &Check, needed: &Needed) -> Option<Groups<'_>> {
        let (rows, reading) = match needed {
            Needed::Table => return Some(Groups { totals: self, keys: None }),
            Needed::Own(rows) => (rows, Reading::OwnKeys),
            Needed::Parent(rows) => (rows, Reading::ParentKeys),
        };
        let (distinct, width) = (Rows::new(&self.key_layout), self.key_count());
        let (mut seen, mut leading) =
            (BTreeMap::<u32, Vec<EncodedKey>>::new(), Adapter::leading(&self.key_layout));
        self.with_program(check, reading, |program| {
            let mut cursor = rows.cursor();
            while let Some(row) = cursor.next() {
                let keys = program.run(row);
                if keys.boolean(width) != Some(true) {
                    continue;
                }
                let has_null = (0..width).any(|index| keys.is_null(index));
                (distinct.len() < MOST_GROUPS as u64 && !(has_null && self.plan.has_extremes()))
                    .then_some(())?;
                let alike = seen.entry(self.hasher.hash(keys)).or_default();
                if !alike.iter().any(|other| self.codec.equals(keys, other)) {
                    alike.push(self.codec.encode(keys));
                    distinct.push(leading.adapt(keys, false));
                }
            }
            Some(())
        })?;
        Some(Groups { totals: self, keys: Some(distinct) })
    }

    pub fn summary_sql(&self, input: &str) -> String {
        self.plan.summary_sql(input)
    }
}

/// One judgement's use of the totals.
struct Judge<'a> {
    check: &'a Check,
    store: Store,
    /// How many more bases it may make.
    room: usize,
}

impl Search {
    /// `None` if the totals prove that `suspect` passes, and otherwise what `by_rows` gives: anything,
    /// and whether it is a pass. The groups are locked by now.
    pub fn by_totals<T>(
        &self,
        check: &Check,
        suspect: Suspect,
        needed: &[(&Totals, Needed)],
        by_rows: impl FnOnce() -> (T, bool),
    ) -> Option<T> {
        if needed.is_empty() {
            return Some(by_rows().0);
        }
        let room = if check.may_make_totals.get() { MOST_REMADE } else { 0 };
        let open = || Store::open().map(|store| Judge { check, store, room });
        let mut judge = needed.iter().any(|(totals, _)| totals.has_any(check)).then(open).flatten();
        let groups = || -> Vec<Groups> {
            let all = || {
                needed.iter().filter_map(|(totals, needed)| totals.groups(check, needed)).collect()
            };
            attempt(all).unwrap_or_default()
        };
        let mut known = None;
        let mut were_wrong = false;
        if let Some(judge) = &mut judge {
            let groups = known.insert(groups());
            let summaries: Vec<Summary> =
                groups.iter().filter_map(|groups| judge.summary(groups)).collect();
            if !summaries.is_empty() && self.passes_by(check, suspect, &summaries) {
                return None;
            }
            were_wrong = !summaries.is_empty();
        }
        let is_small = |(_, needed): &(_, Needed)| match needed {
            Needed::Table => true,
            Needed::Own(rows) | Needed::Parent(rows) => rows.len() <= MOST_GROUPS as u64,
        };
        // Counting rows would slow a load of small groups.
        let has_room = judge.as_ref().map_or(room, |judge| judge.room) > 0;
        let counts = has_room
            && (needed.iter().all(is_small) || !known.get_or_insert_with(groups).is_empty());
        let ((result, passes), rows) = if counts { counting_rows(by_rows) } else { (by_rows(), 0) };
        if passes
            && has_room
            && (were_wrong || rows >= LARGE_GROUP)
            && let Some(mut judge) = judge.or_else(open)
        {
            let is_worth_it = |groups: &&Groups| {
                were_wrong || rows >= LARGE_GROUP / 4 * groups.keys.as_ref().map_or(1, Rows::len)
            };
            known
                .get_or_insert_with(groups)
                .iter()
                .filter(is_worth_it)
                .for_each(|groups| judge.remake(groups));
        }
        Some(result)
    }
}

impl Judge<'_> {
    /// `None` unless one of the groups is, or was, kept.
    fn summary<'a>(&mut self, groups: &Groups<'a>) -> Option<Summary<'a>> {
        let (check, totals) = (self.check, groups.totals);
        let (stamp, mut kept) = (totals.stamp(check, &self.store)?, Vec::new());
        check.as_owner(|| {
            groups.for_each(|keys| kept.push(totals.kept(check, &self.store, keys, stamp)))
        });
        if kept.iter().all(|kept| matches!(kept, Kept::Nothing)) {
            return None;
        }
        let (rows, mut kept, mut is_whole) = (Rows::new(&totals.layout), kept.into_iter(), true);
        groups.for_each(|keys| {
            let sums = match kept.next().expect("one for each group") {
                Kept::Sums(sums) => Some(sums),
                Kept::Void => self.read(totals, keys, stamp, true),
                Kept::Nothing => self.read(totals, keys, stamp, false),
            };
            is_whole &= sums.is_some();
            if let Some(sums) = sums.filter(|sums| sums[0].as_integer() > 0) {
                with_sums(&totals.layout, (keys, totals.key_count()), &sums, |row| rows.push(row));
            }
        });
        is_whole.then_some(Summary { totals, rows })
    }

    fn remake(&mut self, groups: &Groups) {
        if let Some(stamp) = groups.totals.stamp(self.check, &self.store) {
            groups.for_each(|keys| {
                let kept = self
                    .check
                    .as_owner(|| groups.totals.kept(self.check, &self.store, keys, stamp));
                self.read(groups.totals, keys, stamp, !matches!(kept, Kept::Nothing));
            });
        }
    }

    /// The group's sums from its rows, which are kept if that pays. `None` if reading them raises.
    fn read(
        &mut self,
        totals: &Totals,
        keys: Keys,
        stamp: i64,
        was_kept: bool,
    ) -> Option<Vec<Number>> {
        // Asked first, since such a writer could commit during the read and leave no mark.
        let may_keep = self.room > 0 && !stamp::has_unseen_writer(totals.table.id);
        let (check, sums) = (self.check, attempt(|| totals.read(self.check, keys)).ok()?);
        let has_changed = was_kept || sums[0].as_integer() >= LARGE_GROUP as i64;
        check.as_owner(|| {
            if has_changed && may_keep && totals.may_remake(check, keys) {
                self.room -= 1;
                totals.remake(check, &self.store, keys, sums.clone(), stamp);
            }
        });
        Some(sums)
    }
}
