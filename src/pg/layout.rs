//! The columns of a relation or a result, and converting rows from one table's order to another's.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Oid};

use super::error::attempt;
use super::memory::{Arena, with_scratch};
use super::program::Program;
use super::relation::Relation;
use super::row::{Row, Slot};
use super::row_type::RowType;
use super::store::Reader;
use super::text::{allocated, from_server};
use super::{keys, sys as port};

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// From 1, as in `pg_attribute`.
    pub number: i16,
    pub name: String,
    pub type_id: Oid,
    pub modifier: i32,
    pub collation: Oid,
    pub generated: bool,
    /// Generated, and never stored.
    pub is_virtual: bool,
}

impl Column {
    pub fn index(&self) -> usize {
        self.number as usize - 1
    }

    fn refuses_null(&self) -> bool {
        // SAFETY: the type is a domain, and with no cache given the server makes its own.
        let check = || unsafe {
            port::domain_check(
                sys::Datum::null(),
                true,
                self.type_id,
                ptr::null_mut(),
                ptr::null_mut(),
            )
        };
        keys::base_type(self.type_id) != self.type_id && attempt(check).is_err()
    }
}

/// A private copy of a tuple descriptor.
pub struct Layout {
    pub(super) descriptor: sys::TupleDesc,
    /// `None` where a column was dropped.
    pub places: Vec<Option<Column>>,
    pub(super) row_type: RowType,
    pub(super) spare_reader: Cell<Option<Reader>>,
    _arena: Arena,
}

impl Layout {
    pub fn of(relation: &Relation) -> Rc<Self> {
        // SAFETY: the relation is open.
        unsafe { Self::copy((*relation.raw()).rd_att) }
    }

    pub(super) unsafe fn copy(original: sys::TupleDesc) -> Rc<Self> {
        let arena = Arena::lasting();
        // SAFETY: the caller passes a live descriptor. The copy keeps the values that stand for
        // columns added after a row was written.
        unsafe {
            let descriptor = arena.enter(|| sys::CreateTupleDescCopyConstr(original));
            let place = |index| {
                let attribute = &*port::attribute(descriptor, index);
                (!attribute.attisdropped).then(|| Column {
                    number: index as i16 + 1,
                    name: from_server(attribute.attname.data.as_ptr()),
                    type_id: attribute.atttypid,
                    modifier: attribute.atttypmod,
                    collation: attribute.attcollation,
                    generated: attribute.attgenerated != 0,
                    is_virtual: attribute.attgenerated as u8 == b'v',
                })
            };
            let places: Vec<Option<Column>> =
                (0..(*descriptor).natts as usize).map(place).collect();
            // Our rows hold their virtual columns, which the executor would otherwise refuse to read.
            (0..places.len())
                .for_each(|index| (*port::attribute(descriptor, index)).attgenerated = 0);
            let row_type = RowType::of(descriptor);
            Rc::new(Self {
                descriptor,
                places,
                row_type,
                spare_reader: Cell::new(None),
                _arena: arena,
            })
        }
    }

    /// Columns called `k1`, `k2` and so on, each with its type and its collation.
    pub fn of_keys(keys: &[[Oid; 2]]) -> Rc<Self> {
        assert!(keys.len() <= i16::MAX as usize);
        // SAFETY: each entry of the new descriptor is filled in before it is copied.
        with_scratch(|| unsafe {
            let descriptor = sys::CreateTemplateTupleDesc(keys.len() as i32);
            for ([type_id, collation], number) in keys.iter().zip(1..) {
                sys::TupleDescInitEntry(
                    descriptor,
                    number,
                    allocated(&format!("k{number}")),
                    *type_id,
                    -1,
                    0,
                );
                sys::TupleDescInitEntryCollation(descriptor, number, *collation);
            }
            Self::copy(descriptor)
        })
    }

    /// A `bigint` and then these columns, named as by [`Self::of_keys`].
    pub fn numbered<'a>(columns: impl Iterator<Item = &'a Column>) -> Rc<Self> {
        let types = columns.map(|column| [column.type_id, column.collation]);
        Self::of_keys(&[[sys::INT8OID, Oid::INVALID]].into_iter().chain(types).collect::<Vec<_>>())
    }

    /// These columns, and then text columns called `notes`.
    pub fn with_notes(&self, notes: &[&str]) -> Rc<Self> {
        let width = self.row_type.width() as i16;
        assert!(notes.len() <= (i16::MAX - width) as usize);
        // SAFETY: each entry of the new descriptor is filled in before it is copied.
        with_scratch(|| unsafe {
            let descriptor = sys::CreateTemplateTupleDesc(i32::from(width) + notes.len() as i32);
            for number in 1..=width {
                sys::TupleDescCopyEntry(descriptor, number, self.descriptor, number);
            }
            for (name, number) in notes.iter().zip(width + 1..) {
                sys::TupleDescInitEntry(descriptor, number, allocated(name), sys::TEXTOID, -1, 0);
            }
            Self::copy(descriptor)
        })
    }

    /// Whether a stored row of this layout reads the same through `other`. A dropped column still
    /// takes up its room, and a row from before a column was added needs this layout's default.
    fn is_stored_like(&self, other: &Self) -> bool {
        // SAFETY: both descriptors are ours, and the index is within both.
        let same = |index| unsafe {
            let (ours, theirs) = (
                &*port::attribute(self.descriptor, index),
                &*port::attribute(other.descriptor, index),
            );
            (ours.attlen, ours.attalign) == (theirs.attlen, theirs.attalign) && !ours.atthasmissing
        };
        let width = self.row_type.width();
        width == other.row_type.width() && (0..width).all(same)
    }

    /// Whether a row of this partitioned table goes into `partition` with no conversion.
    pub fn routes_as_is(&self, partition: &Self) -> bool {
        let place = |column: &Column| partition.named(&column.name).map(|it| it.number);
        self.is_stored_like(partition) && self.columns().all(|it| place(it) == Some(it.number))
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.places.iter().flatten()
    }

    pub fn column(&self, number: i16) -> Option<&Column> {
        self.places.get(usize::try_from(number - 1).ok()?)?.as_ref()
    }

    pub fn named(&self, name: &str) -> Option<&Column> {
        self.columns().find(|column| column.name == name)
    }
}

enum Source {
    Dropped,
    Column(usize),
    Computed(Program),
}

/// Gives a partition's rows the root's column order, and fills in the generated columns that
/// they lack.
pub struct Adapter {
    input: RowType,
    /// The `tableoid` for generated columns, if there are any to compute.
    table: Option<Oid>,
    sources: Vec<Source>,
    output: Slot,
    _arena: Arena,
}

impl Adapter {
    /// `None` when the rows can be used as they are. Rows not yet `stored` lack all their
    /// generated columns.
    pub fn new(from: &Relation, to: &Rc<Layout>, stored: bool) -> Option<Self> {
        let layout = Layout::of(from);
        let source = |(index, place): (usize, &Option<Column>)| {
            let Some(wanted) = place else {
                return Source::Dropped;
            };
            let column = layout.named(&wanted.name).expect("a partition has its root's columns");
            assert_eq!(Some(column.type_id), to.row_type.type_at(index));
            if column.is_virtual || (column.generated && !stored) {
                Source::Computed(Program::generating(from, &layout, column))
            } else {
                Source::Column(column.index())
            }
        };
        let sources: Vec<Source> = to.places.iter().enumerate().map(source).collect();
        let in_place = |(index, source): (usize, &Source)| match source {
            Source::Dropped => true,
            Source::Column(from) => *from == index,
            Source::Computed(_) => false,
        };
        let stored_alike = !from.is_partition() || layout.is_stored_like(to);
        if stored_alike && sources.iter().enumerate().all(in_place) {
            return None;
        }
        let table = sources.iter().any(|it| matches!(it, Source::Computed(_))).then(|| from.id());
        Some(Self { table, ..Self::with_sources(&layout, sources, to) })
    }

    /// For rows that have the columns of `to`, and then more.
    pub fn leading(to: &Rc<Layout>) -> Self {
        Self::with_sources(to, (0..to.row_type.width()).map(Source::Column).collect(), to)
    }

    fn with_sources(from: &Layout, sources: Vec<Source>, to: &Rc<Layout>) -> Self {
        assert_eq!(sources.len(), to.row_type.width());
        let arena = Arena::lasting();
        Self {
            input: from.row_type.clone(),
            table: None,
            sources,
            output: arena.enter(|| Slot::for_values(to)),
            _arena: arena,
        }
    }

    /// With `lenient`, a generated column that the row's data makes raise is NULL, because the row
    /// may be about to be quarantined for that very reason. If the column's domain refuses NULL, the
    /// error is raised after all: a dump that held such a row could not be restored.
    pub fn adapt<'a>(&'a mut self, row: Row<'a>, lenient: bool) -> Row<'a> {
        self.input.require_leading(row, self.input.width());
        if let Some(table) = self.table {
            // SAFETY: the slot is live. The server gives a row of this table the same.
            unsafe { (*row.slot).tts_tableOid = table };
        }
        let values = self.sources.iter_mut().map(|source| match source {
            Source::Dropped => None,
            Source::Column(index) => row.datum(*index),
            Source::Computed(program) if lenient => attempt(|| program.run(row).datum(0))
                .unwrap_or_else(|error| {
                    let refused = !error.code.blames_data()
                        || program.layout.columns().any(Column::refuses_null);
                    if refused { error.raise() } else { None }
                }),
            Source::Computed(program) => program.run(row).datum(0),
        });
        // SAFETY: each value has its column's type, and lives as long as `row` or our programs.
        unsafe { self.output.fill(values) }
    }
}
