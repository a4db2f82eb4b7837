//! What this transaction has yet to have judged.
//!
//! Rows are kept in stores that only grow. A savepoint's rollback marks its rows as void, and
//! makes pending again whatever was judged inside it, because that judgement's locks are gone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::work::Work;
use super::{plan, txn};
use crate::check::Check;
use crate::check::compiled::Compiled;
use crate::check::delta::Change;
use crate::pg::layout::Layout;
use crate::pg::relation::{Lock, Relation};
use crate::pg::store::{Bookmark, Rows};
use crate::pg::transaction::{
    Subtransaction, {self},
};
use crate::pg::{Oid, invalidation};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Everything,
    Growth,
    Own,
    Read(usize),
}

/// The table, the check and the channel.
type Key = (u32, u32, Channel);

/// The table that rows came from, and the numbers and types of the columns that were kept.
type Signature = (Oid, Vec<(i16, Oid)>);

#[derive(Clone)]
struct Kept {
    rows: Rows,
    signature: Signature,
    /// Where the last judgement stopped reading.
    bookmark: Option<Bookmark>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// Rows kept, or for a channel without rows, writes seen.
    recorded: u64,
    judged: u64,
}

#[derive(Default)]
struct Entry {
    kept: Option<Kept>,
    /// The rows cannot be trusted, so the whole table is judged in their place.
    spoiled: bool,
    progress: Progress,
    void: Vec<Range<u64>>,
    /// The progress as each open subtransaction found it, outermost first.
    marks: Vec<(Subtransaction, Progress)>,
}

impl Entry {
    fn mark(&mut self, current: Subtransaction) {
        if self.marks.last().is_none_or(|(marked, _)| *marked != current) {
            self.marks.push((current, self.progress));
        }
    }

    fn is_pending(&self) -> bool {
        let Progress { recorded, judged } = self.progress;
        let unjudged = |void: &Range<u64>| void.end.saturating_sub(void.start.max(judged));
        recorded - judged
            > self.void.iter().rev().take_while(|void| void.end > judged).map(unjudged).sum()
    }
}

pub struct Pending {
    entries: BTreeMap<Key, Entry>,
}

fn with_entries<R>(work: impl FnOnce(&mut BTreeMap<Key, Entry>) -> R) -> R {
    txn::with(|txn| work(&mut txn.pending.entries))
}

pub(super) fn any() -> bool {
    with_entries(|entries| entries.values().any(Entry::is_pending))
}

/// The layout of a channel's rows, and the columns that judging them needs.
fn shape(check: &Check, compiled: &Compiled, channel: Channel) -> Option<(Rc<Layout>, Signature)> {
    let (table, columns) = match channel {
        Channel::Everything | Channel::Growth => return None,
        Channel::Own => (Rc::clone(&check.table), compiled.columns_to_keep(&check.table)),
        Channel::Read(index) => {
            let link = compiled.links.get(index).filter(|link| !link.ties.is_empty())?;
            let columns = link.ties.iter().flat_map(|tie| tie.read.columns.clone()).collect();
            (Rc::clone(&plan::target(link.relation).plan.table), columns)
        }
    };
    let typed = columns
        .into_iter()
        .filter_map(|number| Some((number, table.layout.column(number)?.type_id)));
    Some((Rc::clone(&table.layout), (table.id, typed.collect())))
}

pub(super) fn record(check: &Check, change: &Change) {
    let (channel, rows) = match change {
        Change::Everything => (Channel::Everything, None),
        Change::Growth => (Channel::Growth, None),
        Change::Own(rows) => (Channel::Own, Some(rows)),
        Change::Read(link, rows) => (Channel::Read(*link), Some(rows)),
    };
    let (key, current) =
        ((check.table.id.to_u32(), check.id.to_u32(), channel), transaction::subtransaction());
    let Some((rows, (layout, signature))) =
        rows.zip(check.compiled().ok().and_then(|compiled| shape(check, compiled, channel)))
    else {
        return with_entries(|entries| {
            let entry = entries.entry(key).or_default();
            entry.mark(current);
            entry.progress.recorded += 1;
        });
    };
    // The entry counts as spoiled until the copying is done, in case it is interrupted.
    let (kept, spoiled) = with_entries(|entries| {
        let entry = entries.entry(key).or_default();
        entry.mark(current);
        (entry.kept.take(), std::mem::replace(&mut entry.spoiled, true))
    });
    let kept = kept.unwrap_or_else(|| Kept {
        rows: Rows::new(&layout),
        signature: signature.clone(),
        bookmark: None,
    });
    let spoiled = spoiled || kept.signature != signature;
    if !spoiled {
        let columns: Vec<i16> = signature.1.iter().map(|(number, _)| *number).collect();
        rows.for_each(|row| kept.rows.push_columns(row, &columns));
    }
    let added = rows.len();
    with_entries(|entries| {
        let entry = entries.entry(key).or_default();
        (entry.kept, entry.spoiled) = (Some(kept), spoiled);
        entry.progress.recorded += added;
    });
}

/// All that is pending, which from now on counts as judged.
pub(super) fn take() -> Vec<Work> {
    let keys: Vec<Key> = with_entries(|entries| {
        entries.iter().filter(|(_, entry)| entry.is_pending()).map(|(key, _)| *key).collect()
    });
    invalidation::catch_up();
    let mut works = Vec::new();
    for of_check in keys.chunk_by(|one, other| one.1 == other.1) {
        let (table, id, _) = of_check[0];
        // The table or the check may have been dropped or disabled since.
        let plan = Relation::try_open(Oid::from_u32(table), Lock::Read)
            .map(|table| Rc::clone(&plan::target(table.id()).plan));
        let check = plan
            .and_then(|plan| plan.checks.all.iter().find(|check| check.id.to_u32() == id).cloned());
        let changes =
            of_check.iter().filter_map(|key| take_change(*key, check.as_deref())).collect();
        works.extend(
            check
                .filter(|check| !check.properties().is_batch_form())
                .map(|check| Work { check, changes }),
        );
    }
    works
}

/// The entry's unjudged part, which is now marked as judged. If the judgement fails, the rollback
/// that must follow undoes the mark.
fn take_change(key: Key, check: Option<&Check>) -> Option<Change> {
    let (current, can_roll_back) = (transaction::subtransaction(), transaction::in_savepoint());
    let (kept, spoiled, progress, void) = with_entries(|entries| {
        let entry = entries.get_mut(&key)?;
        entry.mark(current);
        let progress = entry.progress;
        entry.progress.judged = progress.recorded;
        let void: Vec<Range<u64>> =
            entry.void.iter().filter(|void| void.end > progress.judged).cloned().collect();
        Some((entry.kept.clone(), entry.spoiled, progress, void))
    })?;
    if !can_roll_back {
        let _finished = with_entries(|entries| entries.remove(&key));
    }
    let check = check?;
    // An edit may have made it another kind of rule.
    let by_rows = check.compiled().ok().filter(|compiled| {
        !check.properties().is_table_form()
            && (!compiled.is_row_rule() || compiled.contents.has_subquery)
    });
    let shape = by_rows.and_then(|compiled| shape(check, compiled, key.2));
    let (Some(kept), Some((layout, signature)), false) = (kept, shape, spoiled) else {
        let grows = key.2 == Channel::Growth && check.properties().is_table_form();
        return Some(if grows { Change::Growth } else { Change::Everything });
    };
    if kept.signature != signature {
        return Some(Change::Everything);
    }
    let all = kept.rows.viewed_as(&layout);
    let rows = if progress.judged == 0 && void.is_empty() && !can_roll_back {
        all
    } else {
        let bookmark = kept
            .bookmark
            .filter(|bookmark| bookmark.position() <= progress.judged)
            .unwrap_or_else(|| all.bookmark());
        let rows = unjudged_rows(&all, &layout, &bookmark, progress.judged, &void);
        with_entries(|entries| {
            entries
                .get_mut(&key)
                .and_then(|entry| entry.kept.as_mut())
                .map(|kept| kept.bookmark = Some(bookmark))
        });
        rows
    };
    Some(match key.2 {
        Channel::Read(link) => Change::Read(link, rows),
        _ => Change::Own(rows),
    })
}

fn unjudged_rows(
    all: &Rows,
    layout: &Rc<Layout>,
    bookmark: &Bookmark,
    judged: u64,
    void: &[Range<u64>],
) -> Rows {
    let (rows, mut void) = (Rows::new(layout), void.iter().peekable());
    let mut cursor = all.resume(bookmark.clone());
    while let Some(row) = cursor.next() {
        let place = bookmark.position() - 1;
        while void.next_if(|void| void.end <= place).is_some() {}
        if place >= judged && void.peek().is_none_or(|void| !void.contains(&place)) {
            rows.push(row);
        }
    }
    rows
}

/// A rewrite of `table` has changed values, so the rows kept from it no longer say where to look.
pub fn widen(table: Oid) {
    with_entries(|entries| {
        for entry in entries.values_mut() {
            entry.spoiled |= entry.kept.as_ref().is_some_and(|kept| kept.signature.0 == table);
        }
    });
}

impl Pending {
    pub const fn new() -> Self {
        Self { entries: BTreeMap::new() }
    }

    pub fn release(&mut self, own: Subtransaction, parent: Subtransaction) {
        for entry in self.entries.values_mut() {
            if let Some((_, found)) = entry.marks.pop_if(|(marked, _)| *marked == own)
                && entry.marks.last().is_none_or(|(marked, _)| *marked != parent)
            {
                entry.marks.push((parent, found));
            }
        }
    }

    pub fn roll_back(&mut self, own: Subtransaction) {
        for entry in self.entries.values_mut() {
            while let Some((_, found)) = entry.marks.pop_if(|(marked, _)| *marked >= own) {
                let undone = found.recorded..entry.progress.recorded;
                while entry.void.pop_if(|void| void.start >= undone.start).is_some() {}
                match entry.void.last_mut() {
                    Some(last) if last.end == undone.start => last.end = undone.end,
                    _ => entry.void.extend((!undone.is_empty()).then_some(undone)),
                }
                entry.progress.judged = found.judged;
            }
        }
    }
}
