//! What a write did to one table, and the part of that which one check has to look at.

use std::rc::Rc;

use super::search::Site;
use crate::pg::Oid;
use crate::pg::layout::Layout;
use crate::pg::row::Row;
use crate::pg::store::{Cursor, Rows};
use crate::pg::trigger::Event;

/// The rows are in the layout of the table's root.
#[derive(Default)]
pub struct Delta {
    /// The versions updated from, then those deleted.
    pub old: Option<Rows>,
    /// The versions updated to, then those inserted.
    pub new: Option<Rows>,
    /// So many rows at the start of `old` and `new` are the two versions of one row, in step.
    pub pairs: u64,
    /// Some of the other rows may be versions of updated ones too.
    pub has_stray_versions: bool,
    pub summary: Summary,
}

/// One row's part in a [`Delta`].
#[derive(Clone, Copy)]
pub enum RowChange<'a> {
    Inserted(Row<'a>),
    Updated { old: Row<'a>, new: Row<'a> },
    Deleted(Row<'a>),
}

impl<'a> RowChange<'a> {
    pub fn event(self) -> Event {
        match self {
            Self::Inserted(_) => Event::Insert,
            Self::Updated { .. } => Event::Update,
            Self::Deleted(_) => Event::Delete,
        }
    }

    /// The new version, or else the old.
    pub fn row(self) -> Row<'a> {
        let (Self::Inserted(row) | Self::Updated { new: row, .. } | Self::Deleted(row)) = self;
        row
    }

    pub fn old(self) -> Option<Row<'a>> {
        match self {
            Self::Inserted(_) => None,
            Self::Updated { old, .. } | Self::Deleted(old) => Some(old),
        }
    }

    pub fn new_row(self) -> Option<Row<'a>> {
        (self.event() != Event::Delete).then(|| self.row())
    }

    /// Whether it is an update that left these columns as they were.
    pub fn keeps(self, columns: &[i16]) -> bool {
        matches!(self, Self::Updated { old, new } if old.same_as(new, columns))
    }
}

/// A write without its rows, which is enough to tell which checks it concerns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The statement can insert, whether or not it did.
    pub inserts: bool,
    /// The statement can update, whether or not it did.
    pub updates: bool,
    /// No statement wrote the rows: they came with this partition.
    pub attaches: Option<Oid>,
    /// No other statement is under way, whose rows have yet to be judged.
    pub is_alone: bool,
    /// All that it did was to take rows that had just arrived out again, for quarantine.
    pub withdraws: bool,
    pub has_new_rows: bool,
    pub updated_rows: bool,
    /// Also true where a row that a MERGE moved between partitions may have arrived as a delete and
    /// an insert.
    pub may_have_updated: bool,
    pub removed_rows: bool,
    /// Versions went that [`Delta::old`] lacks, as in a TRUNCATE.
    pub old_is_incomplete: bool,
}

impl Summary {
    /// An UPDATE of no rows and a DELETE are no batch. An INSERT of no rows is one.
    pub fn is_batch(&self) -> bool {
        self.inserts || self.updated_rows
    }

    pub fn wrote_anything(&self) -> bool {
        self.has_new_rows || self.removed_rows
    }
}

impl Delta {
    /// Rows that no statement inserted.
    pub fn arrival(rows: Rows) -> Self {
        let any = !rows.is_empty();
        let summary = Summary { inserts: any, has_new_rows: any, ..Summary::default() };
        Self { new: Some(rows), summary, ..Self::default() }
    }

    /// Rows that are going with a partition or a TRUNCATE.
    pub fn departure(rows: Rows) -> Self {
        let summary = Summary { removed_rows: !rows.is_empty(), ..Summary::default() };
        Self { old: Some(rows), summary, ..Self::default() }
    }

    /// How many of its changes are of this kind.
    pub fn count(&self, event: Event) -> u64 {
        let unpaired = |rows: &Option<Rows>| rows.as_ref().map_or(0, |it| it.len() - self.pairs);
        match event {
            Event::Insert => unpaired(&self.new),
            Event::Update => self.pairs,
            Event::Delete | Event::Truncate => unpaired(&self.old),
        }
    }

    /// Rows have gone, and nobody knows which.
    pub fn unknown_removal() -> Self {
        let summary = Summary { removed_rows: true, old_is_incomplete: true, ..Summary::default() };
        Self { summary, ..Self::default() }
    }

    pub fn for_each(&self, mut visit: impl FnMut(RowChange)) {
        let [mut old, mut new] = [&self.old, &self.new].map(|rows| rows.as_ref().map(Rows::cursor));
        if let (Some(old), Some(new)) = (&mut old, &mut new) {
            for _ in 0..self.pairs {
                let (old, new) = old.next().zip(new.next()).expect("a pair has both versions");
                visit(RowChange::Updated { old, new });
            }
        }
        while let Some(row) = old.as_mut().and_then(Cursor::next) {
            visit(RowChange::Deleted(row));
        }
        while let Some(row) = new.as_mut().and_then(Cursor::next) {
            visit(RowChange::Inserted(row));
        }
    }

    /// The old and the new versions, less the updates that left `columns` as they were.
    pub fn changed_in(&self, columns: &[i16], layout: &Rc<Layout>) -> [Option<Rows>; 2] {
        if self.pairs == 0 {
            return [self.old.clone(), self.new.clone()];
        }
        let mut kept: [Option<Rows>; 2] = [None, None];
        let mut keep =
            |side: usize, row: Row| kept[side].get_or_insert_with(|| Rows::new(layout)).push(row);
        self.for_each(|change| match change {
            RowChange::Updated { old, new } if old.same_as(new, columns) => {}
            RowChange::Updated { old, new } => {
                keep(0, old);
                keep(1, new);
            }
            RowChange::Deleted(old) => keep(0, old),
            RowChange::Inserted(new) => keep(1, new),
        });
        kept
    }
}

/// What a write gives one check to look at.
#[derive(Clone)]
pub enum Change {
    /// The affected rows are not known.
    Everything,
    /// The same, for the part of the check's search with this index.
    Part(usize),
    /// See [`super::form::Concern::Growth`].
    Growth,
    /// Versions of the table's own rows.
    Own(Rows),
    /// Versions of rows that can break the rule where it mentions their table.
    At(Site, Rows),
    /// All that were added at a mention which has totals or an allowance, or all that were removed.
    /// Forms never see these: the harmful ones among them become changes of the other kinds.
    Counted { site: Site, adds: bool, rows: Rows },
}

impl Change {
    pub fn own(changes: &[Self]) -> impl Iterator<Item = &Rows> {
        changes
            .iter()
            .filter_map(|change| if let Self::Own(rows) = change { Some(rows) } else { None })
    }

    pub fn any_whole(changes: &[Self]) -> bool {
        changes
            .iter()
            .any(|change| matches!(change, Self::Everything | Self::Part(_) | Self::Growth))
    }
}
