//! What this transaction has yet to have judged.
//!
//! Rows are kept in stores that only grow. A savepoint's rollback marks its rows as void, and
//! makes pending again whatever was judged inside it, because that judgement's locks are gone.
//! Each judgement closes the store in use, which is kept only if a rollback could bring it back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::progress::Progress;
use super::work::Work;
use super::{plan, txn};
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::Change;
use crate::check::search::Site;
use crate::pg::layout::Layout;
use crate::pg::relation::{Lock, Relation};
use crate::pg::store::Rows;
use crate::pg::transaction::{self, Subtransaction};
use crate::pg::{Oid, invalidation};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Everything,
    Growth,
    Own,
    Part(usize),
    At(Site),
    Counted(Site, bool),
    /// The rows of a batch that lasts for the transaction.
    Load,
    /// Statements that were part of such a batch, and wrote nothing.
    EmptyLoad,
}

impl Channel {
    fn is_load(self) -> bool {
        matches!(self, Self::Load | Self::EmptyLoad)
    }
}

/// The table, the check and the channel.
type Key = (u32, u32, Channel);

/// The table that rows came from, the numbers and types of the columns that were kept, and the
/// fingerprint of the search that they were kept for.
type Signature = (Oid, Vec<(i16, Oid)>, u64);

#[derive(Clone)]
struct Segment {
    /// The place of its first row among all that were recorded.
    start: u64,
    length: u64,
    rows: Rows,
}

#[derive(Default)]
struct Entry {
    segments: Vec<Segment>,
    /// The last segment still takes rows.
    is_open: bool,
    signature: Option<Signature>,
    /// The rows cannot be trusted, so the whole table is judged in their place.
    spoiled: bool,
    progress: Progress,
}

pub struct Pending {
    entries: BTreeMap<Key, Entry>,
    any_judged: bool,
}

fn with_entries<R>(work: impl FnOnce(&mut BTreeMap<Key, Entry>) -> R) -> R {
    txn::with(|txn| work(&mut txn.pending.entries))
}

pub(super) fn any() -> bool {
    with_entries(|entries| entries.values().any(|entry| entry.progress.is_pending()))
}

pub(super) fn any_of(check: &Check) -> bool {
    any_for(check.id)
}

pub fn any_for(check: Oid) -> bool {
    let is_its =
        |(key, entry): (&Key, &Entry)| key.1 == check.to_u32() && entry.progress.is_pending();
    with_entries(|entries| entries.iter().any(is_its))
}

/// Whether nothing has been judged before its time.
pub(super) fn is_all_there_was() -> bool {
    txn::with(|txn| !txn.pending.any_judged)
}

/// The layout of a channel's rows, and the columns that judging them needs.
fn shape(check: &Check, compiled: &Compiled, channel: Channel) -> Option<(Rc<Layout>, Signature)> {
    let is_own = matches!(channel, Channel::Own | Channel::Load);
    let search = compiled.search.as_ref().filter(|_| check.options().guard || !is_own);
    let (table, columns) = match channel {
        Channel::Everything | Channel::Growth | Channel::Part(_) | Channel::EmptyLoad => {
            return None;
        }
        Channel::Load => {
            let mut columns = compiled.columns_read(&check.table);
            // For samples, which a rule that reads no column does not have.
            if !columns.is_empty() {
                columns.extend(&check.table.key);
            }
            (Rc::clone(&check.table), columns)
        }
        Channel::Own => (Rc::clone(&check.table), compiled.columns_to_keep(&check.table)),
        Channel::At(site) | Channel::Counted(site, _) => {
            let store = search?.parts.get(site.part)?.stores.get(site.node)?;
            (Rc::clone(store.table.as_ref()?), store.columns.clone())
        }
    };
    let typed = columns
        .into_iter()
        .filter_map(|number| Some((number, table.layout.column(number)?.type_id)));
    let fingerprint = search.map_or(0, |search| search.fingerprint);
    Some((Rc::clone(&table.layout), (table.id, typed.collect(), fingerprint)))
}

/// For a part of a search, which has no rows.
fn part_signature(check: &Check) -> Option<Signature> {
    let search = check.compiled().ok()?.search.as_ref()?;
    Some((Oid::INVALID, Vec::new(), search.fingerprint))
}

pub(super) fn record(check: &Check, change: &Change) {
    let (channel, rows) = match change {
        Change::Everything => (Channel::Everything, None),
        Change::Growth => (Channel::Growth, None),
        Change::Own(rows) => (Channel::Own, Some(rows)),
        Change::Part(part) => (Channel::Part(*part), None),
        Change::Counted { site, adds, rows } => (Channel::Counted(*site, *adds), Some(rows)),
        Change::At(site, rows) => (Channel::At(*site), Some(rows)),
    };
    record_in(check, channel, rows);
}

pub(super) fn record_load(check: &Check, rows: &Rows) {
    match rows.is_empty() {
        true => record_in(check, Channel::EmptyLoad, None),
        false => record_in(check, Channel::Load, Some(rows)),
    }
}

/// Whether a batch that is kept with this signature can still be judged.
fn serves(check: &Check, (_, kept, _): &Signature) -> bool {
    let layout = &check.table.layout;
    let has_type =
        |(number, id): &(i16, Oid)| layout.column(*number).is_some_and(|it| it.type_id == *id);
    let is_kept = |number: &i16| kept.iter().any(|(each, _)| each == number);
    kept.iter().all(has_type)
        && check.compiled().is_ok_and(|it| it.columns_read(&check.table).iter().all(is_kept))
}

fn record_in(check: &Check, channel: Channel, rows: Option<&Rows>) {
    let (key, current) =
        ((check.table.id.to_u32(), check.id.to_u32(), channel), transaction::subtransaction());
    let Some((rows, (layout, signature))) =
        rows.zip(check.compiled().ok().and_then(|compiled| shape(check, compiled, channel)))
    else {
        let part = matches!(channel, Channel::Part(_)).then(|| part_signature(check)).flatten();
        return with_entries(|entries| {
            let entry = entries.entry(key).or_default();
            entry.spoiled |= part.is_none()
                || entry.signature.as_ref().is_some_and(|it| Some(it) != part.as_ref());
            entry.signature = part.or(entry.signature.take());
            entry.progress.record(current, 1);
        });
    };
    // A batch goes on with the columns that it began with, though the table gains a key.
    let begun = || with_entries(|entries| entries.get(&key)?.signature.clone());
    let begun = channel.is_load().then(begun).flatten();
    let signature = begun.filter(|begun| serves(check, begun)).unwrap_or(signature);
    // The entry counts as spoiled until the copying is done, in case it is interrupted.
    let (open, spoiled) = with_entries(|entries| {
        let entry = entries.entry(key).or_default();
        let changed = *entry.signature.get_or_insert_with(|| signature.clone()) != signature;
        let open = entry.segments.last().filter(|_| entry.is_open).map(|last| last.rows.clone());
        (open, std::mem::replace(&mut entry.spoiled, true) || changed)
    });
    let store = (!spoiled).then(|| open.unwrap_or_else(|| Rows::new(&layout)));
    if let Some(store) = &store {
        let columns: Vec<i16> = signature.1.iter().map(|(number, _)| *number).collect();
        rows.for_each(|row| store.push_columns(row, &columns));
    }
    let added = rows.len();
    with_entries(|entries| {
        let entry = entries.entry(key).or_default();
        let start = entry.progress.record(current, added);
        match (store, entry.segments.last_mut()) {
            (None, _) => return,
            (Some(_), Some(last)) if entry.is_open => last.length += added,
            (Some(rows), _) => entry.segments.push(Segment { start, length: added, rows }),
        }
        (entry.is_open, entry.spoiled) = (true, false);
    });
}

fn pending_keys(of_loads: bool) -> Vec<Key> {
    let is_wanted =
        |(key, entry): &(&Key, &Entry)| key.2.is_load() == of_loads && entry.progress.is_pending();
    with_entries(|entries| entries.iter().filter(is_wanted).map(|(key, _)| *key).collect())
}

/// The table or the check may have been dropped or disabled since.
fn check_of((table, id, _): Key) -> Option<Rc<Check>> {
    let table = Relation::try_open(Oid::from_u32(table), Lock::Read)?;
    plan::target(table.id()).plan.checks.all.iter().find(|check| check.id.to_u32() == id).cloned()
}

/// All that is pending apart from batches, which from now on counts as judged.
pub(super) fn take() -> Vec<Work> {
    let keys = pending_keys(false);
    txn::with(|txn| txn.pending.any_judged |= !keys.is_empty());
    invalidation::catch_up();
    let mut works = Vec::new();
    for of_check in keys.chunk_by(|one, other| one.1 == other.1) {
        let check = check_of(of_check[0]);
        let changes =
            of_check.iter().filter_map(|key| take_change(*key, check.as_deref())).collect();
        works.extend(
            check
                .filter(|check| !check.definition.judges_only_writes(check.properties()))
                .map(|check| Work { check, changes }),
        );
    }
    works
}

/// A transaction's rows, and the columns that were kept of them.
type Batch = (Rows, Vec<i16>);

/// The same for batches. One that DDL has made unreadable is `None`.
pub(super) fn take_loads() -> Vec<(Rc<Check>, Option<Batch>)> {
    let (keys, mut loads) = (pending_keys(true), Vec::new());
    if !keys.is_empty() {
        invalidation::catch_up();
    }
    for of_check in keys.chunk_by(|one, other| one.1 == other.1) {
        let taken: Vec<Taken> = of_check.iter().filter_map(|key| take_entry(*key)).collect();
        // An edit may have made it another kind of rule.
        let takes_batches = |check: &Rc<Check>| {
            check.properties().is_batch_form()
                || check.compiled().map_or(true, Compiled::is_row_rule)
        };
        let Some(check) = check_of(of_check[0]).filter(takes_batches) else { continue };
        let layout = &check.table.layout;
        let batch = match taken.first().filter(|_| of_check[0].2 == Channel::Load) {
            None => Some((Rows::new(layout), Vec::new())),
            Some((segments, unjudged, kept_as)) => {
                kept_as.as_ref().filter(|it| serves(&check, it)).map(|(_, kept, _)| {
                    (rows_at(segments, unjudged, layout), kept.iter().map(|it| it.0).collect())
                })
            }
        };
        loads.push((check, batch));
    }
    loads
}

/// Stores, the places in them that were unjudged, and their signature if they can be trusted.
type Taken = (Vec<Segment>, Vec<Range<u64>>, Option<Signature>);

/// The entry's unjudged part, which is now marked as judged. If the judgement fails, the rollback
/// that must follow undoes the mark.
fn take_entry(key: Key) -> Option<Taken> {
    let (current, can_roll_back) = (transaction::subtransaction(), transaction::in_savepoint());
    let (segments, unjudged, kept_as, _finished) = with_entries(|entries| {
        let entry = entries.get_mut(&key)?;
        let unjudged = entry.progress.judge(current);
        let first = unjudged.first().map_or(u64::MAX, |places| places.start);
        let skipped = entry.segments.partition_point(|each| each.start + each.length <= first);
        let segments = entry.segments[skipped..].to_vec();
        let kept_as = entry.signature.clone().filter(|_| !entry.spoiled);
        let needed = entry.progress.could_come_back_below();
        let spent =
            entry.segments.split_off(entry.segments.partition_point(|each| each.start < needed));
        entry.is_open = false;
        Some((segments, unjudged, kept_as, (spent, (!can_roll_back).then(|| entries.remove(&key)))))
    })?;
    Some((segments, unjudged, kept_as))
}

fn take_change(key: Key, check: Option<&Check>) -> Option<Change> {
    let (segments, unjudged, kept_as) = take_entry(key)?;
    let check = check?;
    if let Channel::Part(part) = key.2
        && kept_as.is_some()
        && kept_as == part_signature(check)
    {
        return Some(Change::Part(part));
    }
    // An edit may have made it another kind of rule.
    let by_rows = check.compiled().ok().filter(|compiled| {
        (!check.properties().is_table_form()
            || matches!(key.2, Channel::At(_) | Channel::Counted(..)))
            && (!compiled.is_row_rule() || compiled.contents.has_subquery)
    });
    let shape = by_rows.and_then(|compiled| shape(check, compiled, key.2));
    let Some((layout, _)) = shape.filter(|(_, signature)| Some(signature) == kept_as.as_ref())
    else {
        let grows = key.2 == Channel::Growth && check.properties().is_table_form();
        return Some(if grows { Change::Growth } else { Change::Everything });
    };
    let rows = rows_at(&segments, &unjudged, &layout);
    Some(match key.2 {
        Channel::Counted(site, adds) => Change::Counted { site, adds, rows },
        Channel::At(site) => Change::At(site, rows),
        _ => Change::Own(rows),
    })
}

/// The rows at `places`, which are in order.
fn rows_at(segments: &[Segment], places: &[Range<u64>], layout: &Rc<Layout>) -> Rows {
    if let ([only], [places]) = (segments, places)
        && *places == (only.start..only.start + only.length)
    {
        return only.rows.viewed_as(layout);
    }
    let (rows, mut places) = (Rows::new(layout), places.iter().peekable());
    for segment in segments {
        let mut place = segment.start;
        segment.rows.viewed_as(layout).for_each(|row| {
            while places.next_if(|places| places.end <= place).is_some() {}
            if places.peek().is_some_and(|places| places.contains(&place)) {
                rows.push(row);
            }
            place += 1;
        });
    }
    rows
}

/// A rewrite of `table` has changed values, so the rows kept from it no longer say where to look.
pub fn widen(table: Oid) {
    with_entries(|entries| {
        // A batch is judged as it was written.
        for (_, entry) in entries.iter_mut().filter(|(key, _)| !key.2.is_load()) {
            entry.spoiled |= entry.signature.as_ref().is_some_and(|(from, ..)| *from == table);
        }
    });
}

/// `table` may have lost the primary key by which the rows kept from it are followed. Later DDL could
/// bring it back, after updates of it that went unrecorded.
pub fn widen_if_rekeyed(table: Oid) {
    for key in pending_keys(false) {
        let kept_as = with_entries(|entries| entries.get(&key)?.signature.clone());
        let Some(kept_as) = kept_as.filter(|(from, ..)| *from == table) else { continue };
        let now = check_of(key).and_then(|check| shape(&check, check.compiled().ok()?, key.2));
        if now.is_none_or(|(_, signature)| signature != kept_as) {
            with_entries(|entries| entries.get_mut(&key).map(|entry| entry.spoiled = true));
        }
    }
}

impl Pending {
    pub const fn new() -> Self {
        Self { entries: BTreeMap::new(), any_judged: false }
    }

    pub fn release(&mut self, own: Subtransaction, parent: Subtransaction) {
        self.entries.values_mut().for_each(|entry| entry.progress.release(own, parent));
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        self.entries.values_mut().for_each(|entry| entry.progress.roll_back(own));
    }
}
