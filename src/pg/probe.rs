//! Searching a btree directly, with no query.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr;

use pgrx::pg_sys::{self as sys, Datum};

use super::index::{EQUAL, IndexColumn, KeyIndex};
use super::memory::Arena;
use super::query::Snapshot;
use super::relation::{Lock, Relation};
use super::rival::Rival;
use super::row::Row;
use super::row_type::Source;
use super::scope::Scope;
use super::sys::{self as port, unguarded};
use super::trigger::{Event, TriggerCall};

const FORWARD: sys::ScanDirection::Type = sys::ScanDirection::ForwardScanDirection;

/// A count of the rows with one key, where other transactions may not have finished.
#[derive(Default)]
pub struct Census {
    /// Committed or our own, and not being deleted.
    pub certain: u64,
    /// Somebody whose row may or may not stay, and who has not stepped back.
    pub rival: Option<Rival>,
}

pub struct Probe<'a> {
    spec: &'a KeyIndex,
    scan: sys::IndexScanDesc,
    scan_keys: Vec<sys::ScanKeyData>,
    snapshot: sys::Snapshot,
    slot: *mut sys::TupleTableSlot,
    table: Relation,
    index: Relation,
    scope: Scope,
    arena: ManuallyDrop<Arena>,
}

impl<'a> Probe<'a> {
    /// Without a `snapshot` it sees uncommitted rows too, as an exclusion constraint does. `None` if
    /// the table or the index has been dropped.
    pub fn open(spec: &'a KeyIndex, lock: Lock, snapshot: Option<Snapshot>) -> Option<Self> {
        let table = Relation::try_open(spec.table, lock)?;
        let index = Relation::try_open(spec.id, lock)?;
        Some(Self::on(spec, table, index, snapshot))
    }

    /// Like [`Self::open`] with no snapshot, in the AFTER trigger of an insert into the index's table.
    pub fn after_insert(spec: &'a KeyIndex, call: &TriggerCall) -> Option<Self> {
        assert!(
            call.relation() == spec.table && call.event() == Event::Insert && !call.is_before()
        );
        // SAFETY: the insert holds a writer's lock on the table, which whatever drops or rebuilds one
        // of its indexes must wait for. `ALTER INDEX ... SET TABLESPACE` locks only the index, which
        // the executor has locked for its rows, and closes after the AFTER triggers.
        let (table, index) =
            unsafe { (Relation::try_reopen(spec.table)?, Relation::try_reopen(spec.id)?) };
        Some(Self::on(spec, table, index, None))
    }

    fn on(
        spec: &'a KeyIndex,
        table: Relation,
        index: Relation,
        snapshot: Option<Snapshot>,
    ) -> Self {
        spec.require_index(&table, &index);
        // SAFETY: that context outlives the current scope, and the arena is not used after it.
        let arena = ManuallyDrop::new(unsafe { Arena::inside(sys::CurTransactionContext) });
        // SAFETY: the relations and the snapshot live as long as the scan.
        let (scan, scan_keys, snapshot) = arena.enter(|| unsafe {
            let snapshot = match snapshot {
                Some(snapshot) => sys::RegisterSnapshot(snapshot.take()),
                None => super::nodes::allocate(sys::SnapshotData {
                    snapshot_type: sys::SnapshotType::SNAPSHOT_DIRTY,
                    ..Default::default()
                }),
            };
            let scan_key = |(column, number): (&IndexColumn, i16)| {
                let (mut key, unset) = (sys::ScanKeyData::default(), Datum::null());
                sys::ScanKeyEntryInitialize(
                    &mut key,
                    0,
                    number,
                    EQUAL as u16,
                    column.other_type,
                    column.collation,
                    column.equality,
                    unset,
                );
                key
            };
            let scan_keys: Vec<sys::ScanKeyData> =
                spec.columns.iter().zip(1..).map(scan_key).collect();
            (
                port::begin_index_scan(
                    table.raw(),
                    index.raw(),
                    snapshot,
                    scan_keys.len() as c_int,
                ),
                scan_keys,
                snapshot,
            )
        });
        Self {
            spec,
            scan,
            scan_keys,
            snapshot,
            slot: ptr::null_mut(),
            table,
            index,
            scope: Scope::current(),
            arena,
        }
    }

    /// False if one of the keys is NULL.
    fn take_keys(&mut self, keys: Row) -> bool {
        self.scope.require_open();
        self.spec.require_keys(keys);
        for (scan_key, column) in self.scan_keys.iter_mut().zip(&self.spec.columns) {
            let Some(value) = keys.datum(column.key) else {
                return false;
            };
            scan_key.sk_argument = value;
        }
        true
    }

    /// Must run inside `pg_guard_ffi_boundary`, after [`Self::take_keys`].
    unsafe fn rescan(&mut self) {
        let (keys, count) = (self.scan_keys.as_mut_ptr(), self.scan_keys.len() as c_int);
        // SAFETY: the scan is open, and copies the keys.
        unsafe { unguarded::index_rescan(self.scan, keys, count, ptr::null_mut(), 0) }
    }

    fn start(&mut self, keys: Row) -> bool {
        let has_keys = self.take_keys(keys);
        if has_keys {
            // SAFETY: the closure owns nothing.
            unsafe { sys::ffi::pg_guard_ffi_boundary(|| self.rescan()) }
        }
        has_keys
    }

    /// The next row that the snapshot sees, after `start`.
    fn next_row(&mut self) -> bool {
        // SAFETY: the scan has been started, and the slot fits the table.
        unsafe {
            if self.slot.is_null() {
                self.slot =
                    self.arena.enter(|| sys::table_slot_create(self.table.raw(), ptr::null_mut()));
            }
            sys::index_getnext_slot(self.scan, FORWARD, self.slot)
        }
    }

    pub fn finds(&mut self, keys: Row) -> bool {
        self.start(keys) && self.next_row()
    }

    /// Shows `visit` each row with these keys, as its table stores it, until it answers false.
    pub fn rows(&mut self, keys: Row, mut visit: impl FnMut(Row) -> bool) {
        let (started, source) = (self.start(keys), Source::new());
        // SAFETY: the slot holds a row until the next is fetched.
        while started && self.next_row() && visit(unsafe { Row::new(self.slot, source) }) {}
    }

    /// Counts index entries, dead ones included, up to `limit`. It does not read the table.
    pub fn entries(&mut self, keys: Row, limit: usize) -> usize {
        if !self.take_keys(keys) {
            return 0;
        }
        // SAFETY: the closure owns nothing, and starts the scan before it reads.
        unsafe {
            sys::ffi::pg_guard_ffi_boundary(|| {
                self.rescan();
                let is_there =
                    |_: &usize| !unguarded::index_getnext_tid(self.scan, FORWARD).is_null();
                (0..limit).take_while(is_there).count()
            })
        }
    }

    /// Adds this table's rows to `census`, stopping once `limit` are certain. `deferred` says
    /// whether writers judge the key at commit.
    pub fn count(&mut self, keys: Row, census: &mut Census, limit: u64, deferred: bool) {
        let started = self.start(keys);
        while started && census.certain < limit && self.next_row() {
            // SAFETY: the server has written into a dirty snapshot which transaction, if any, has
            // yet to decide this row.
            let seen = unsafe { self.snapshot.read() };
            let Some(transaction) =
                [seen.xmin, seen.xmax].into_iter().find(|id| *id != sys::TransactionId::INVALID)
            else {
                census.certain += 1;
                continue;
            };
            let rival = Rival {
                transaction,
                upsert_token: seen.speculativeToken,
                inserts: transaction == seen.xmin,
                command: self.inserting_command(),
                deferred,
            };
            if census.rival.is_none() && !rival.has_stepped_back() {
                census.rival = Some(rival);
            }
        }
    }

    /// Of the row last found. Its header tells that only until its own transaction changes it again.
    fn inserting_command(&self) -> Option<u32> {
        // SAFETY: a slot of this kind that holds a row points into a pinned buffer, whose lock
        // keeps the header still.
        unsafe {
            if (*self.slot).tts_ops != &raw const sys::TTSOpsBufferHeapTuple {
                return None;
            }
            let slot = &*self.slot.cast::<sys::BufferHeapTupleTableSlot>();
            sys::LockBuffer(slot.buffer, sys::BUFFER_LOCK_SHARE as c_int);
            let header = &*(*slot.base.tuple).t_data;
            let (flags, command) = (header.t_infomask, header.t_choice.t_heap.t_field3.t_cid);
            sys::LockBuffer(slot.buffer, sys::BUFFER_LOCK_UNLOCK as c_int);
            (u32::from(flags) & sys::HEAP_COMBOCID == 0).then_some(command)
        }
    }

    pub fn pages(&self) -> u64 {
        // SAFETY: the index is open.
        unsafe {
            sys::RelationGetNumberOfBlocksInFork(self.index.raw(), sys::ForkNumber::MAIN_FORKNUM)
                .into()
        }
    }

    /// Reads the whole index in order, and answers whether it proves that no two entries, dead or
    /// alive, have the same keys.
    pub fn all_entries_differ(&mut self) -> bool {
        self.scope.require_open();
        let (mut previous, width) = (Vec::<u64>::new(), self.scan_keys.len());
        let mut values = [[Datum::null(); sys::INDEX_MAX_KEYS as usize]; 2];
        let mut nulls = [[false; sys::INDEX_MAX_KEYS as usize]; 2];
        // SAFETY: an index tuple is valid until the next is fetched, so it is copied, to aligned
        // memory, before it is unpacked. The arrays have room for any index's columns. A btree
        // stores each key as its own type, except for `name`, which is left out.
        self.arena.enter(|| unsafe {
            let descriptor = (*self.index.raw()).rd_att;
            if (0..width).any(|index| (*port::attribute(descriptor, index)).attlen == -2) {
                return false;
            }
            let scan = port::begin_index_scan(self.table.raw(), self.index.raw(), self.snapshot, 0);
            (*scan).xs_want_itup = true;
            sys::index_rescan(scan, ptr::null_mut(), 0, ptr::null_mut(), 0);
            let (mut current, mut differ) = (Vec::<u64>::new(), true);
            while differ && !sys::index_getnext_tid(scan, FORWARD).is_null() {
                let size = usize::from((*(*scan).xs_itup).t_info) & sys::INDEX_SIZE_MASK as usize;
                current.resize(size.div_ceil(8), 0);
                ptr::copy_nonoverlapping(
                    (*scan).xs_itup.cast::<u8>(),
                    current.as_mut_ptr().cast(),
                    size,
                );
                sys::index_deform_tuple(
                    current.as_mut_ptr().cast(),
                    descriptor,
                    values[0].as_mut_ptr(),
                    nulls[0].as_mut_ptr(),
                );
                differ = previous.is_empty()
                    || self.scan_keys.iter_mut().enumerate().any(|(index, key)| {
                        nulls[0][index]
                            || nulls[1][index]
                            || sys::FunctionCall2Coll(
                                &mut key.sk_func,
                                key.sk_collation,
                                values[0][index],
                                values[1][index],
                            )
                            .value()
                                & 1
                                == 0
                    });
                std::mem::swap(&mut current, &mut previous);
                (0..width).for_each(|index| {
                    (values[1][index], nulls[1][index]) = (values[0][index], nulls[0][index])
                });
            }
            sys::index_endscan(scan);
            differ
        })
    }
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.scope.is_open() {
            // SAFETY: each is released once; after an error the abort releases them.
            unsafe {
                if !self.slot.is_null() {
                    sys::ExecDropSingleTupleTableSlot(self.slot);
                }
                sys::index_endscan(self.scan);
                if (*self.snapshot).snapshot_type != sys::SnapshotType::SNAPSHOT_DIRTY {
                    sys::UnregisterSnapshot(self.snapshot);
                }
                ManuallyDrop::drop(&mut self.arena);
            }
        }
    }
}
