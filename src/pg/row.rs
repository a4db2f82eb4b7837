//! One row in a tuple slot.

use std::marker::PhantomData;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::layout::Layout;
use super::memory::with_scratch;
use super::nodes::list_of;
use super::row_type::Source;
use super::sys as port;
use super::text::from_server;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) slot: *mut sys::TupleTableSlot,
    pub(super) source: Source,
    borrowed: PhantomData<&'a ()>,
}

impl Row<'_> {
    /// The slot must hold a row for as long as the result is used, with the types of `source`.
    pub(super) unsafe fn new(slot: *mut sys::TupleTableSlot, source: Source) -> Self {
        Self { slot, source, borrowed: PhantomData }
    }

    pub fn width(self) -> usize {
        // SAFETY: the slot is live.
        unsafe { (*(*self.slot).tts_tupleDescriptor).natts as usize }
    }

    pub(super) fn attribute(&self, index: usize) -> &sys::FormData_pg_attribute {
        assert!(index < self.width());
        // SAFETY: the slot is live and the index in range.
        unsafe { &*port::attribute((*self.slot).tts_tupleDescriptor, index) }
    }

    pub(super) fn datum(self, index: usize) -> Option<Datum> {
        assert!(index < self.width());
        // SAFETY: the slot holds a row, and the column is unpacked before it is read.
        unsafe {
            if (*self.slot).tts_nvalid as usize <= index {
                sys::slot_getsomeattrs_int(self.slot, index as i32 + 1);
            }
            (!*(*self.slot).tts_isnull.add(index)).then(|| *(*self.slot).tts_values.add(index))
        }
    }

    pub fn is_null(self, index: usize) -> bool {
        self.datum(index).is_none()
    }

    /// Which of the first `width` values are NULL, one bit for each.
    pub fn null_bits(self, width: usize) -> u64 {
        (0..width).map(|index| u64::from(self.is_null(index)) << index).sum()
    }

    /// Meaningless, but harmless, for another type: it follows no pointer.
    pub fn boolean(self, index: usize) -> Option<bool> {
        self.datum(index).map(|datum| datum.value() & 1 == 1)
    }

    /// A `bigint` that cannot be negative; 0 for NULL.
    pub fn count(self, index: usize) -> u64 {
        assert_eq!(self.attribute(index).atttypid, sys::INT8OID);
        self.datum(index).map_or(0, |datum| datum.value() as u64)
    }

    /// The value as its type prints it.
    pub fn text(self, index: usize) -> Option<String> {
        let (datum, type_id) = (self.datum(index)?, self.attribute(index).atttypid);
        // SAFETY: the datum has that type.
        Some(with_scratch(|| unsafe { print(datum, type_id) }))
    }

    /// The value as `to_json` gives it. A user's cast to json may run.
    pub fn json(self, index: usize) -> Option<String> {
        let (datum, attribute) = (self.datum(index)?, *self.attribute(index));
        // SAFETY: to_json learns its argument's type from the call expression, which is built to
        // match the datum, and it returns json.
        Some(with_scratch(|| unsafe {
            let (function, none) = (Oid::from_u32(sys::F_TO_JSON), Oid::INVALID);
            let argument = list_of([sys::makeVar(1, 1, attribute.atttypid, -1, none, 0)]);
            let mut info = sys::FmgrInfo::default();
            sys::fmgr_info(function, &mut info);
            info.fn_expr =
                sys::makeFuncExpr(function, sys::JSONOID, argument, none, none, 0).cast();
            print(sys::FunctionCall1Coll(&mut info, none, datum), sys::JSONOID)
        }))
    }

    /// Whether the two rows, of one layout, hold the same bytes in these columns.
    pub fn same_as(self, other: Row, columns: &[i16]) -> bool {
        columns.iter().map(|number| *number as usize - 1).all(|index| {
            let attribute = self.attribute(index);
            let theirs = other.attribute(index);
            assert_eq!((attribute.atttypid, attribute.attlen), (theirs.atttypid, theirs.attlen));
            match (self.datum(index), other.datum(index)) {
                (Some(left), Some(right)) => {
                    // SAFETY: both datums have the attribute's type.
                    unsafe {
                        port::datum_image_eq(
                            left,
                            right,
                            attribute.attbyval,
                            attribute.attlen.into(),
                        )
                    }
                }
                (left, right) => left.is_none() && right.is_none(),
            }
        })
    }
}

pub(super) unsafe fn print(datum: Datum, type_id: Oid) -> String {
    let (mut function, mut variable) = (Oid::INVALID, false);
    // SAFETY: the caller passes a datum of that type.
    unsafe {
        sys::getTypeOutputInfo(type_id, &mut function, &mut variable);
        from_server(sys::OidOutputFunctionCall(function, datum))
    }
}

/// A slot in the memory context that was current when it was made. It pins nothing.
pub(super) struct Slot {
    pub raw: *mut sys::TupleTableSlot,
    pub layout: Rc<Layout>,
}

impl Slot {
    pub fn for_values(layout: &Rc<Layout>) -> Self {
        Self {
            // SAFETY: the descriptor is not reference-counted, and `layout` keeps it alive.
            raw: unsafe {
                sys::MakeSingleTupleTableSlot(layout.descriptor, &raw const sys::TTSOpsVirtual)
            },
            layout: Rc::clone(layout),
        }
    }

    /// Needs one value of the right type for each column.
    pub unsafe fn fill(&mut self, values: impl Iterator<Item = Option<Datum>>) -> Row<'_> {
        // SAFETY: the arrays have a place for each column, and the caller vouches for the values.
        unsafe {
            port::clear_slot(self.raw);
            for (index, value) in values.take(self.layout.row_type.width()).enumerate() {
                *(*self.raw).tts_values.add(index) = value.unwrap_or(Datum::null());
                *(*self.raw).tts_isnull.add(index) = value.is_none();
            }
            Row::new(sys::ExecStoreVirtualTuple(self.raw), self.layout.row_type.source)
        }
    }
}
