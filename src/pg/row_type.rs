//! Checking a row's types before its values go to code that was prepared for certain types.
//!
//! Comparing types for each row would be slow. So a row carries the number of its source, within
//! which all rows have the same types, and a check is repeated only when the source changes.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;

use pgrx::pg_sys::{self as sys, Oid};

use super::row::Row;
use super::scope::serial;
use super::sys as port;

/// Stands for one tuple descriptor: a layout's, or that of one query's or trigger's rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Source(u64);

impl Source {
    pub fn new() -> Self {
        Self(serial())
    }
}

/// The last source whose rows passed a check.
#[derive(Clone, Default)]
pub(super) struct Verified(Cell<u64>);

impl Verified {
    /// `fits` must depend only on the row's types.
    #[inline]
    pub fn check(&self, row: Row, fits: impl FnOnce() -> bool) -> bool {
        self.0.get() == row.source.0 || self.check_anew(row, fits)
    }

    #[cold]
    fn check_anew(&self, row: Row, fits: impl FnOnce() -> bool) -> bool {
        let fits = fits();
        if fits {
            self.0.set(row.source.0);
        }
        fits
    }
}

/// A dropped column has no type, but its values still take up room in stored rows.
#[derive(Clone, Copy, PartialEq)]
struct Storage {
    type_id: Oid,
    length: i16,
    alignment: c_char,
}

impl Storage {
    fn of(attribute: &sys::FormData_pg_attribute) -> Self {
        Self {
            type_id: attribute.atttypid,
            length: attribute.attlen,
            alignment: attribute.attalign,
        }
    }
}

/// The types of a tuple descriptor's columns.
#[derive(Clone)]
pub(super) struct RowType {
    pub source: Source,
    columns: Vec<Storage>,
    verified: Verified,
    /// The columns in which the verified source has another type.
    differing: RefCell<Vec<usize>>,
}

impl RowType {
    pub unsafe fn of(descriptor: sys::TupleDesc) -> Self {
        // SAFETY: the caller passes a live descriptor.
        let columns = unsafe { storage(descriptor) }.collect();
        Self {
            source: Source::new(),
            columns,
            verified: Verified::default(),
            differing: RefCell::default(),
        }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn type_at(&self, index: usize) -> Option<Oid> {
        self.columns.get(index).map(|column| column.type_id)
    }

    pub unsafe fn describes(&self, descriptor: sys::TupleDesc) -> bool {
        // SAFETY: the caller passes a live descriptor.
        unsafe { storage(descriptor) }.eq(self.columns.iter().copied())
    }

    /// The columns whose stored values cannot be read through `later`.
    pub fn changed_in(&self, later: &Self) -> Vec<usize> {
        let pairs = self.columns.iter().zip(&later.columns).enumerate();
        let changed = pairs.filter(|(_, (old, new))| {
            old != new && **new != Storage { type_id: Oid::INVALID, ..**old }
        });
        changed.map(|(index, _)| index).collect()
    }

    /// Panics unless rows that are stored as `other` can be read as ours.
    pub fn require_stored(&self, other: &Self) {
        let same = self.source == other.source || self.columns == other.columns;
        assert!(same, "stored rows have the wrong types");
    }

    /// Panics unless the row has these columns and no more.
    #[inline]
    pub fn require(&self, row: Row) {
        if row.source != self.source {
            assert_eq!(row.width(), self.width(), "a row has the wrong number of columns");
            self.require_leading(row, self.width());
        }
    }

    /// Panics unless the row's first `width` columns are ours. A NULL may have any type: that is
    /// how a query fills the place of a column that is dropped or may not be read.
    pub fn require_leading(&self, row: Row, width: usize) {
        self.verified.check(row, || {
            let differs = |index: &usize| {
                *index >= row.width() || Storage::of(row.attribute(*index)) != self.columns[*index]
            };
            self.differing.replace((0..self.width()).filter(differs).collect());
            true
        });
        let differing = self.differing.borrow();
        let mut wanted = differing.iter().take_while(|index| **index < width);
        assert!(wanted.all(|index| row.is_null(*index)), "a row has the wrong types");
    }
}

unsafe fn storage(descriptor: sys::TupleDesc) -> impl Iterator<Item = Storage> {
    // SAFETY: the caller keeps the descriptor alive while it uses the result.
    unsafe {
        (0..(*descriptor).natts as usize)
            .map(move |index| Storage::of(&*port::attribute(descriptor, index)))
    }
}

/// Whether a function that is declared to take `wanted` can be given a value of type `actual`.
pub(super) fn can_pass_as(actual: Oid, wanted: Oid) -> bool {
    // SAFETY: catalog lookups, which raise for an unknown type.
    unsafe {
        let relabels = |from, to| {
            let (explicit, mut function) = (sys::CoercionContext::COERCION_EXPLICIT, Oid::INVALID);
            sys::find_coercion_pathway(to, from, explicit, &mut function)
                == sys::CoercionPathType::COERCION_PATH_RELABELTYPE
        };
        let is_by_value = |type_id| {
            sys::get_typbyval(type_id) && sys::get_typtype(type_id) as u8 != sys::TYPTYPE_PSEUDO
        };
        actual == wanted
            || sys::IsBinaryCoercible(actual, wanted)
            || (is_by_value(actual) && is_by_value(wanted))
            || relabels(actual, wanted)
            || (relabels(actual, sys::TEXTOID) && relabels(sys::TEXTOID, wanted))
    }
}
