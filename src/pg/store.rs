//! Rows and bytes that spill to disk past `work_mem`.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Datum};

use super::layout::Layout;
use super::memory::{Arena, Backend, with_scratch};
use super::row::{Row, Slot};
use super::row_type::RowType;
use super::sys::unguarded;
use super::text::allocated;
use super::transaction::Held;

/// A tuplestore, ours or a trigger's transition table, with the layout of its rows.
#[derive(Clone)]
pub struct Rows {
    store: Rc<Store>,
    layout: Rc<Layout>,
    access: Access,
}

struct Store {
    raw: *mut sys::Tuplestorestate,
    owner: Owner,
    /// Open cursors and queries. Adding a row can spill the store, and free the row they are on.
    readers: Cell<usize>,
}

enum Owner {
    Transaction(Held),
    /// With the number of that statement's AFTER triggers that are running.
    Statement(Rc<Cell<usize>>),
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Write,
    Read,
    /// Through a layout in which some types differ. This many rows were found to be NULL there.
    ReadFirst(u64),
}

/// Keeps rows from being added to stores while a query reads them.
pub(super) struct Reading<'a>(&'a [&'a Rows]);

impl<'a> Reading<'a> {
    pub fn new(inputs: &'a [&'a Rows]) -> Self {
        inputs.iter().for_each(|rows| rows.store.readers.update(|count| count + 1));
        Self(inputs)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|rows| rows.store.readers.update(|count| count - 1));
    }
}

impl Rows {
    /// An empty store. It outlives a savepoint's rollback, but not the transaction.
    pub fn new(layout: &Rc<Layout>) -> Self {
        // SAFETY: makes an empty store.
        let open = || unsafe { sys::tuplestore_begin_heap(false, false, sys::work_mem).cast() };
        let held = Held::new(open);
        Self::with(held.handle().cast(), Owner::Transaction(held), layout, Access::Write)
    }

    /// `store` must hold rows of `layout`, and be live whenever `running` is above 0.
    pub(super) unsafe fn borrowed(
        store: *mut sys::Tuplestorestate,
        layout: &Rc<Layout>,
        running: &Rc<Cell<usize>>,
    ) -> Self {
        Self::with(store, Owner::Statement(Rc::clone(running)), layout, Access::Read)
    }

    fn with(
        raw: *mut sys::Tuplestorestate,
        owner: Owner,
        layout: &Rc<Layout>,
        access: Access,
    ) -> Self {
        let store = Rc::new(Store { raw, owner, readers: Cell::new(0) });
        Self { store, layout: Rc::clone(layout), access }
    }

    /// Panics if the server has freed it.
    fn store(&self) -> *mut sys::Tuplestorestate {
        match &self.store.owner {
            Owner::Transaction(held) => _ = held.handle(),
            Owner::Statement(running) => {
                assert!(running.get() > 0, "used outside its statement's AFTER triggers")
            }
        }
        self.store.raw
    }

    fn store_to_read(&self) -> *mut sys::Tuplestorestate {
        if let Access::ReadFirst(checked) = self.access {
            assert_eq!(checked, self.len(), "rows were added under an earlier layout");
        }
        self.store()
    }

    fn store_to_write(&self) -> *mut sys::Tuplestorestate {
        assert!(self.access == Access::Write && self.store.readers.get() == 0);
        self.store()
    }

    pub fn len(&self) -> u64 {
        // SAFETY: the store is live.
        unsafe { unguarded::tuplestore_tuple_count(self.store()) as u64 }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a row that has this store's layout.
    pub fn push(&self, row: Row) {
        self.layout.row_type.require(row);
        // SAFETY: the store is ours, and it copies the row.
        unsafe { sys::tuplestore_puttupleslot(self.store_to_write(), row.slot) }
    }

    /// Adds these columns of a row, leaving the others NULL. Values kept out of line are fetched,
    /// because a TRUNCATE or a rewrite could take them away.
    pub fn push_columns(&self, row: Row, columns: &[i16]) {
        let row_type = &self.layout.row_type;
        static ARRAYS: Backend<(Vec<Datum>, Vec<bool>)> = Backend::new((Vec::new(), Vec::new()));
        let (mut values, mut nulls) = ARRAYS.replace(Default::default());
        nulls.clear();
        nulls.resize(row.width(), true);
        values.resize(row.width(), Datum::null());
        let mut fetched = None;
        // SAFETY: the arrays match the row's own descriptor. A variable-length datum whose first
        // byte marks it external is what detoast_external_attr takes.
        unsafe {
            for index in columns.iter().map(|number| *number as usize - 1) {
                let Some(mut datum) = row.datum(index) else {
                    continue;
                };
                let attribute = row.attribute(index);
                assert!(
                    row.source == row_type.source
                        || (!attribute.attisdropped
                            && row_type.type_at(index) == Some(attribute.atttypid))
                );
                if attribute.attlen == -1 && pgrx::varatt_is_1b_e(datum.cast_mut_ptr()) {
                    let arena = fetched.get_or_insert_with(Arena::lasting);
                    datum = arena.enter(|| sys::detoast_external_attr(datum.cast_mut_ptr())).into();
                }
                (values[index], nulls[index]) = (datum, false);
            }
            let descriptor = (*row.slot).tts_tupleDescriptor;
            sys::tuplestore_putvalues(
                self.store_to_write(),
                descriptor,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
        ARRAYS.replace((values, nulls));
    }

    /// Adds a number and these columns of each row, to a store whose layout came from
    /// [`Layout::numbered`].
    pub fn push_numbered(&self, number: u64, rows: &[Row], columns: &[i16]) {
        let row_type = &self.layout.row_type;
        assert_eq!(1 + rows.len() * columns.len(), row_type.width());
        assert_eq!(row_type.type_at(0), Some(sys::INT8OID));
        let (mut values, mut nulls) = (vec![Datum::from(number)], vec![false]);
        for row in rows {
            for index in columns.iter().map(|number| *number as usize - 1) {
                assert_eq!(row_type.type_at(values.len()), Some(row.attribute(index).atttypid));
                let datum = row.datum(index);
                values.push(datum.unwrap_or(Datum::null()));
                nulls.push(datum.is_none());
            }
        }
        let (store, descriptor) = (self.store_to_write(), self.layout.descriptor);
        // SAFETY: each value has been shown to have its column's type.
        unsafe {
            sys::tuplestore_putvalues(store, descriptor, values.as_mut_ptr(), nulls.as_mut_ptr())
        }
    }

    /// Adds a row and its notes, to a store whose layout came from [`Layout::with_notes`].
    pub fn push_with_notes(&self, row: Row, notes: &[&str]) {
        let row_type = &self.layout.row_type;
        assert_eq!(row.width() + notes.len(), row_type.width());
        row_type.require_leading(row, row.width());
        let is_text = |index| row_type.type_at(index) == Some(sys::TEXTOID);
        assert!((row.width()..row_type.width()).all(is_text));
        with_scratch(|| {
            // SAFETY: makes a text datum from a C string.
            let note = |text: &&str| Some(unsafe { sys::cstring_to_text(allocated(text)) }.into());
            let values =
                (0..row.width()).map(|index| row.datum(index)).chain(notes.iter().map(note));
            let mut slot = Slot::for_values(&self.layout);
            // SAFETY: the row's values and then text are what the layout describes.
            self.push(unsafe { slot.fill(values) });
        });
    }

    /// The same rows, read through a later layout of their table. Every column that holds a value
    /// must have kept its type.
    pub fn viewed_as(&self, layout: &Rc<Layout>) -> Self {
        let changed = self.layout.row_type.changed_in(&layout.row_type);
        // Only the layout that the rows were written under says what they hold.
        assert!(self.access == Access::Write);
        let access = if changed.is_empty() {
            Access::Read
        } else {
            self.for_each(|row| assert!(changed.iter().all(|index| row.is_null(*index))));
            Access::ReadFirst(self.len())
        };
        Self { store: Rc::clone(&self.store), layout: Rc::clone(layout), access }
    }

    /// The store keeps a read pointer for each cursor until it ends, and visits them all on a write.
    pub fn cursor(&self) -> Cursor<'_> {
        let (store, end) = (self.store_to_read(), self.len());
        // SAFETY: the store is live and can rewind; the new pointer is moved to its start.
        let pointer = unsafe {
            sys::ffi::pg_guard_ffi_boundary(|| {
                let rewinds = sys::EXEC_FLAG_REWIND as c_int;
                let pointer = unguarded::tuplestore_alloc_read_pointer(store, rewinds);
                unguarded::tuplestore_select_read_pointer(store, pointer);
                unguarded::tuplestore_rescan(store);
                pointer
            })
        };
        let reader = self.layout.spare_reader.take().unwrap_or_else(|| Reader::new(&self.layout));
        self.store.readers.update(|count| count + 1);
        Cursor { store, pointer, left: end, on_row: false, reader: Some(reader), rows: self }
    }

    pub fn for_each(&self, mut visit: impl FnMut(Row)) {
        let mut cursor = self.cursor();
        while let Some(row) = cursor.next() {
            visit(row);
        }
    }

    /// These rows as a relation that a query can name, in the current memory context.
    pub(super) fn named(&self, name: &str) -> sys::EphemeralNamedRelation {
        super::nodes::allocate(sys::EphemeralNamedRelationData {
            md: sys::EphemeralNamedRelationMetadataData {
                name: allocated(name),
                reliddesc: sys::Oid::INVALID,
                tupdesc: self.layout.descriptor,
                enrtype: sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
                enrtuples: self.len() as f64,
            },
            reldata: self.store_to_read().cast(),
        })
    }
}

pub struct Cursor<'a> {
    store: *mut sys::Tuplestorestate,
    pointer: c_int,
    left: u64,
    on_row: bool,
    reader: Option<Reader>,
    rows: &'a Rows,
}

/// A slot for stored rows, and the memory for those read from disk. A layout keeps one spare,
/// because making it was a tenth of the cost of judging a one-row write.
pub(super) struct Reader {
    slot: *mut sys::TupleTableSlot,
    arena: Arena,
}

impl Reader {
    fn new(layout: &Layout) -> Self {
        let arena = Arena::lasting();
        // SAFETY: the descriptor is not reference-counted, and its layout outlives the reader.
        let slot = arena.enter(|| unsafe {
            sys::MakeSingleTupleTableSlot(layout.descriptor, &raw const sys::TTSOpsMinimalTuple)
        });
        Self { slot, arena }
    }
}

impl Drop for Cursor<'_> {
    /// The slot need not be cleared: its old row is never read again, and is freed, if it came from
    /// disk, when the next cursor stores one.
    fn drop(&mut self) {
        self.rows.store.readers.update(|count| count - 1);
        if !std::thread::panicking() {
            self.rows.layout.spare_reader.set(self.reader.take());
        }
    }
}

impl Cursor<'_> {
    fn reader(&self) -> &Reader {
        self.reader.as_ref().expect("only drop takes it")
    }

    pub(super) fn slot(&self) -> *mut sys::TupleTableSlot {
        self.reader().slot
    }

    /// Panics if the server has freed the store.
    pub(super) fn row_type(&self) -> &RowType {
        self.rows.store();
        &self.rows.layout.row_type
    }

    pub fn next(&mut self) -> Option<Row<'_>> {
        if self.left == 0 {
            return None;
        }
        let source = self.row_type().source;
        // SAFETY: inside a guard, as `advance` requires; the row lasts until the next call.
        unsafe {
            sys::ffi::pg_guard_ffi_boundary(|| self.advance())
                .then(|| Row::new(self.slot(), source))
        }
    }

    /// The row that the cursor is on.
    pub fn row(&self) -> Row<'_> {
        assert!(self.on_row);
        // SAFETY: a row has been read into the slot.
        unsafe { Row::new(self.slot(), self.row_type().source) }
    }

    /// Must run inside `pg_guard_ffi_boundary`, after [`Self::row_type`] has found the store live.
    pub(super) unsafe fn advance(&mut self) -> bool {
        if self.left == 0 {
            return false;
        }
        // SAFETY: the store is live. A row read from disk goes into our arena, and the slot frees
        // it at the next read. Other readers may have moved the active pointer.
        unsafe {
            if (&raw const sys::InterruptPending).read_volatile() != 0 {
                unguarded::ProcessInterrupts();
            }
            let caller = sys::MemoryContextSwitchTo(self.reader().arena.context);
            unguarded::tuplestore_select_read_pointer(self.store, self.pointer);
            let found = unguarded::tuplestore_gettupleslot(self.store, true, false, self.slot());
            sys::CurrentMemoryContext = caller;
            self.left -= 1;
            self.on_row = found;
            found
        }
    }
}

/// A temporary file, under `temp_file_limit` and `temp_tablespaces`.
pub struct TempFile(Held);

impl TempFile {
    pub fn new() -> Self {
        // SAFETY: makes an empty file.
        Self(Held::new(|| unsafe { sys::BufFileCreateTemp(false).cast() }))
    }

    fn seek(&self, offset: u64) -> *mut sys::BufFile {
        const FROM_START: c_int = 0;
        let file = self.0.handle().cast();
        // SAFETY: the file is open; an offset beyond the first segment is carried into the next.
        let failed = unsafe { sys::BufFileSeek(file, 0, offset as _, FROM_START) };
        assert_eq!(failed, 0, "an offset within the temporary file");
        file
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: the server only reads the bytes.
        unsafe {
            sys::BufFileWrite(self.seek(offset), bytes.as_ptr().cast_mut().cast(), bytes.len())
        }
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: the server writes at most `bytes.len()` bytes.
        let read =
            unsafe { sys::BufFileRead(self.seek(offset), bytes.as_mut_ptr().cast(), bytes.len()) };
        assert_eq!(read, bytes.len(), "the temporary file holds what was written");
    }
}
