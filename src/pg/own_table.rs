//! Scanning a table of ours, and claiming its rows, with no query.
//!
//! Nothing here waits for a row, fails under REPEATABLE READ, or takes a predicate lock, which would
//! have unrelated SERIALIZABLE writers fail.

use std::ffi::c_int;

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::memory::with_scratch;
use super::relation::{Kind, Relation};
use super::sys as port;

/// Whether it is a plain table with just these columns.
pub(super) fn has_columns(table: &Relation, types: &[Oid]) -> bool {
    // SAFETY: the table is open, and each index is below its number of columns.
    let fits = unsafe {
        let columns = (*table.raw()).rd_att;
        (*columns).natts as usize == types.len()
            && (0..types.len())
                .all(|index| (*port::attribute(columns, index)).atttypid == types[index])
    };
    fits && table.kind() == Kind::Table
}

/// The rows that are committed by now or are ours, up to `limit`. `wanted` has an equality function
/// and a value for each of the table's first columns, which must fit them and be in `index`.
pub(super) unsafe fn scan<T>(
    table: &Relation,
    index: Oid,
    wanted: impl IntoIterator<Item = (u32, Datum)>,
    limit: usize,
    read: impl Fn(sys::HeapTuple) -> T,
) -> Vec<T> {
    // SAFETY: the caller vouches for the keys. A scan that is not by an MVCC snapshot takes no
    // predicate lock. This one shows all that a registered snapshot could, which then decides.
    with_scratch(|| unsafe {
        let (table, mut keys, mut found) = (table.raw(), Vec::new(), Vec::new());
        for ((function, value), number) in wanted.into_iter().zip(1..) {
            keys.push(sys::ScanKeyData::default());
            sys::ScanKeyInit(
                keys.last_mut().expect("it was just added"),
                number,
                sys::BTEqualStrategyNumber as u16,
                function.into(),
                value,
            );
        }
        sys::CommandCounterIncrement();
        let latest = sys::RegisterSnapshot(sys::GetLatestSnapshot());
        let mut alive = sys::SnapshotData {
            snapshot_type: sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE,
            vistest: sys::GlobalVisTestFor(table),
            ..Default::default()
        };
        let scan = sys::systable_beginscan(
            table,
            index,
            true,
            &raw mut alive,
            keys.len() as c_int,
            keys.as_mut_ptr(),
        );
        let sees =
            (*(*table).rd_tableam).tuple_satisfies_snapshot.expect("every table has this method");
        while found.len() < limit {
            let tuple = sys::systable_getnext(scan);
            if tuple.is_null() {
                break;
            }
            if sys::ffi::pg_guard_ffi_boundary(|| sees(table, (*scan).slot, latest)) {
                found.push(read(tuple));
            }
        }
        sys::systable_endscan(scan);
        sys::UnregisterSnapshot(latest);
        found
    })
}

/// Locks the row, unless another transaction has it or has replaced it. It must have been read from
/// this table in this statement.
pub(super) unsafe fn claim(table: &Relation, address: sys::ItemPointerData) -> bool {
    let mut tuple = sys::HeapTupleData { t_self: address, ..Default::default() };
    let (mut buffer, mut failure) = (0, sys::TM_FailureData::default());
    // SAFETY: the transaction's snapshot keeps the row from being vacuumed. The buffer is pinned
    // whatever the outcome.
    unsafe {
        let outcome = sys::heap_lock_tuple(
            table.raw(),
            &mut tuple,
            sys::GetCurrentCommandId(true),
            sys::LockTupleMode::LockTupleExclusive,
            sys::LockWaitPolicy::LockWaitSkip,
            false,
            &mut buffer,
            &mut failure,
        );
        sys::ReleaseBuffer(buffer);
        outcome == sys::TM_Result::TM_Ok
    }
}
