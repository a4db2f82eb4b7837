//! What pgrx does not bind, the C macros that we need, and what differs between major versions.
#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self as sys, Datum, List, Node, Oid, Relation, TupleDesc, TupleTableSlot};

/// Declares server functions, with errors turned into panics as pgrx's own bindings do.
macro_rules! guarded {
    ($($(#[$link:meta])* fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub unsafe fn $name($($arg: $type),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                $(#[$link])*
                fn $name($($arg: $type),*) $(-> $result)?;
            }
            // SAFETY: the caller upholds the C function's contract; the closure owns nothing.
            unsafe { sys::ffi::pg_guard_ffi_boundary(|| $name($($arg),*)) }
        }
    )*};
}

pub type Walker = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> bool;
pub type Mutator = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> *mut Node;

guarded! {
    fn hash_bytes_extended(bytes: *const u8, length: c_int, seed: u64) -> u64;
    #[cfg_attr(not(feature = "pg15"), link_name = "planstate_tree_walker_impl")]
    fn planstate_tree_walker(plan: *mut Node, walker: Walker, context: *mut c_void) -> bool;
    #[cfg_attr(not(feature = "pg15"), link_name = "raw_expression_tree_walker_impl")]
    fn raw_expression_tree_walker(node: *mut Node, walker: Walker, context: *mut c_void) -> bool;
    fn find_all_inheritors(parent: Oid, lock: c_int, parents: *mut *mut List) -> *mut List;
    fn ExecComputeStoredGenerated(target: *mut sys::ResultRelInfo, executor: *mut sys::EState, row: *mut TupleTableSlot, command: sys::CmdType::Type);
    fn get_partition_ancestors(relation: Oid) -> *mut List;
    fn get_partition_qual_relid(relation: Oid) -> *mut Node;
    fn IncrementVarSublevelsUp(node: *mut Node, delta: c_int, min_level: c_int);
    fn domain_check(value: Datum, null: bool, domain: Oid, cache: *mut *mut c_void, memory: sys::MemoryContext);
    fn transformIndexStmt(table: Oid, statement: *mut sys::IndexStmt, sql: *const c_char) -> *mut sys::IndexStmt;
    fn datum_image_eq(left: Datum, right: Datum, by_value: bool, length: c_int) -> bool;
    fn datumEstimateSpace(value: Datum, null: bool, by_value: bool, length: c_int) -> usize;
    fn datumSerialize(value: Datum, null: bool, by_value: bool, length: c_int, at: *mut *mut c_char);
    fn datumRestore(at: *mut *mut c_char, null: *mut bool) -> Datum;
    #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_mutator_impl")]
    fn expression_tree_mutator(node: *mut Node, mutator: Mutator, context: *mut c_void) -> *mut Node;
    #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_mutator_impl")]
    fn query_tree_mutator(query: *mut sys::Query, mutator: Mutator, context: *mut c_void, flags: c_int) -> *mut sys::Query;
}

/// Server functions without the guard that turns an error into a panic, which is too slow to set up
/// for each row. Each either cannot raise, or is called inside one `pg_guard_ffi_boundary`.
pub mod unguarded {
    use super::{TupleTableSlot, c_int, sys};

    unsafe extern "C-unwind" {
        pub fn tuplestore_select_read_pointer(store: *mut sys::Tuplestorestate, pointer: c_int);
        pub fn tuplestore_gettupleslot(
            store: *mut sys::Tuplestorestate,
            forward: bool,
            copy: bool,
            slot: *mut TupleTableSlot,
        ) -> bool;
        pub fn tuplestore_alloc_read_pointer(
            store: *mut sys::Tuplestorestate,
            flags: c_int,
        ) -> c_int;
        pub fn tuplestore_rescan(store: *mut sys::Tuplestorestate);
        pub fn index_rescan(
            scan: sys::IndexScanDesc,
            keys: sys::ScanKey,
            key_count: c_int,
            orderings: sys::ScanKey,
            ordering_count: c_int,
        );
        pub fn index_getnext_tid(
            scan: sys::IndexScanDesc,
            direction: sys::ScanDirection::Type,
        ) -> sys::ItemPointer;
        pub fn MemoryContextRegisterResetCallback(
            context: sys::MemoryContext,
            callback: *mut sys::MemoryContextCallback,
        );
        pub fn MemoryContextReset(context: sys::MemoryContext);
        pub fn ProcessInterrupts();
        pub fn standard_ProcessUtility(
            statement: *mut sys::PlannedStmt,
            text: *const super::c_char,
            read_only: bool,
            context: sys::ProcessUtilityContext::Type,
            parameters: sys::ParamListInfo,
            environment: *mut sys::QueryEnvironment,
            receiver: *mut sys::DestReceiver,
            completion: *mut sys::QueryCompletion,
        );

        pub fn tuplestore_tuple_count(store: *mut sys::Tuplestorestate) -> i64;
        pub fn GetCurrentCommandId(used: bool) -> sys::CommandId;
        pub fn GetCurrentSubTransactionId() -> sys::SubTransactionId;
        pub fn GetUserIdAndSecContext(user: *mut sys::Oid, context: *mut c_int);
        pub fn SetUserIdAndSecContext(user: sys::Oid, context: c_int);
    }
}

pub fn gin_fuzzy_search_limit() -> c_int {
    unsafe extern "C" {
        static mut GinFuzzySearchLimit: c_int;
    }
    // SAFETY: a plain read on the backend's only thread.
    unsafe { GinFuzzySearchLimit }
}

/// `TupleDescAttr`.
pub unsafe fn attribute(descriptor: TupleDesc, index: usize) -> *mut sys::FormData_pg_attribute {
    // SAFETY: the caller passes a live descriptor and an index below its `natts`.
    unsafe {
        #[cfg(feature = "pg18")]
        let first: *mut sys::FormData_pg_attribute = (&raw mut (*descriptor).compact_attrs)
            .cast::<sys::CompactAttribute>()
            .add((*descriptor).natts as usize)
            .cast();
        #[cfg(not(feature = "pg18"))]
        let first: *mut sys::FormData_pg_attribute = (&raw mut (*descriptor).attrs).cast();
        first.add(index)
    }
}

/// `ExecClearTuple`.
pub unsafe fn clear_slot(slot: *mut TupleTableSlot) {
    // SAFETY: the caller passes a live slot, and every kind of slot has this method.
    unsafe {
        let clear = (*(*slot).tts_ops).clear.expect("every slot can be cleared");
        sys::ffi::pg_guard_ffi_boundary(|| clear(slot));
    }
}

pub unsafe fn run_executor(query: *mut sys::QueryDesc) {
    let forward = sys::ScanDirection::ForwardScanDirection;
    // SAFETY: the caller has started `query`.
    unsafe {
        #[cfg(feature = "pg18")]
        sys::ExecutorRun(query, forward, 0);
        #[cfg(not(feature = "pg18"))]
        sys::ExecutorRun(query, forward, 0, true);
    }
}

pub unsafe fn begin_index_scan(
    table: Relation,
    index: Relation,
    snapshot: sys::Snapshot,
    keys: c_int,
) -> sys::IndexScanDesc {
    // SAFETY: the caller keeps both relations and the snapshot alive until the scan ends.
    unsafe {
        #[cfg(feature = "pg18")]
        return sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), keys, 0);
        #[cfg(not(feature = "pg18"))]
        return sys::index_beginscan(table, index, snapshot, keys, 0);
    }
}

/// Whether the row is clear of the arbiters of `target`'s ON CONFLICT. It waits for other writers.
pub unsafe fn is_clear_of_arbiters(
    target: *mut sys::ResultRelInfo,
    row: *mut sys::TupleTableSlot,
    executor: *mut sys::EState,
) -> bool {
    let found = &mut sys::ItemPointerData::default();
    // SAFETY: the caller passes a running upsert's target, whose indexes are open, and its row.
    unsafe {
        let arbiters = (*target).ri_onConflictArbiterIndexes;
        #[cfg(feature = "pg18")]
        return sys::ExecCheckIndexConstraints(
            target,
            row,
            executor,
            found,
            &mut sys::ItemPointerData::default(),
            arbiters,
        );
        #[cfg(not(feature = "pg18"))]
        return sys::ExecCheckIndexConstraints(target, row, executor, found, arbiters);
    }
}

/// Checks no privileges.
pub unsafe fn define_index(table: Oid, statement: *mut sys::IndexStmt) {
    let none = Oid::INVALID;
    // SAFETY: the caller passes a transformed statement, and has locked the table.
    unsafe {
        #[cfg(feature = "pg15")]
        sys::DefineIndex(table, statement, none, none, none, false, false, true, false, false);
        #[cfg(not(feature = "pg15"))]
        sys::DefineIndex(table, statement, none, none, none, -1, false, false, true, false, false);
    }
}

pub unsafe fn primary_key_index(table: Relation) -> Oid {
    // SAFETY: the caller passes an open relation.
    unsafe {
        #[cfg(feature = "pg18")]
        return sys::RelationGetPrimaryKeyIndex(table, false);
        #[cfg(not(feature = "pg18"))]
        return sys::RelationGetPrimaryKeyIndex(table);
    }
}

/// Replaces virtual generated columns, which no tuple or index holds, with their expressions.
pub unsafe fn expand_virtual_columns(node: *mut Node, table: Relation) -> *mut Node {
    #[cfg(feature = "pg18")]
    // SAFETY: the caller passes an expression over the open `table`, which is its relation 1.
    return unsafe { sys::expand_generated_columns_in_expr(node, table, 1) };
    #[cfg(not(feature = "pg18"))]
    {
        let _ = table;
        node
    }
}

/// Whether a node is a clause of an SQL/JSON expression, which the mutator visits but the walker refuses.
pub fn is_json_clause(tag: sys::NodeTag) -> bool {
    #[cfg(not(feature = "pg15"))]
    return matches!(tag, sys::NodeTag::T_JsonReturning | sys::NodeTag::T_JsonFormat);
    #[cfg(feature = "pg15")]
    {
        let _ = tag;
        false
    }
}

/// Whether an `ALTER TABLE` subcommand gives a generated column new values.
pub fn sets_expression(subtype: sys::AlterTableType::Type) -> bool {
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return subtype == sys::AlterTableType::AT_SetExpression;
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    {
        let _ = subtype;
        false
    }
}

/// The lists of a MERGE's actions on rows that are already in the table.
pub unsafe fn merge_actions_on_rows(target: *mut sys::ResultRelInfo) -> [*mut sys::List; 2] {
    // SAFETY: the caller passes a live result relation.
    unsafe {
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        return [
            sys::MergeMatchKind::MERGE_WHEN_MATCHED,
            sys::MergeMatchKind::MERGE_WHEN_NOT_MATCHED_BY_SOURCE,
        ]
        .map(|kind| (*target).ri_MergeActions[kind as usize]);
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        return [(*target).ri_matchedMergeAction, std::ptr::null_mut()];
    }
}

/// What the columns of a GROUP BY's own entry stand for. Other entries have none.
pub fn group_expressions(entry: &sys::RangeTblEntry) -> *mut List {
    #[cfg(feature = "pg18")]
    return entry.groupexprs;
    #[cfg(not(feature = "pg18"))]
    {
        let _ = entry;
        std::ptr::null_mut()
    }
}

/// `expressions` must be null for an entry that has none.
pub fn set_group_expressions(entry: &mut sys::RangeTblEntry, expressions: *mut List) {
    #[cfg(feature = "pg18")]
    {
        entry.groupexprs = expressions;
    }
    #[cfg(not(feature = "pg18"))]
    let _ = (entry, expressions);
}
