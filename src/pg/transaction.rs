//! The transaction's life: its callbacks, what it holds open, and getting called at commit.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, Oid, SubXactEvent, XactEvent};

use super::commit_queue;
use super::explained::Awaited;
use super::memory::{Backend, Current, new_context, with_scratch};
use super::nodes::allocate;
use super::scope::Scope;
use super::sys::unguarded;

/// Subtransactions are numbered in the order begun, so one's descendants all have higher numbers.
pub type Subtransaction = u32;

pub fn subtransaction() -> Subtransaction {
    // SAFETY: reads a global.
    unsafe { unguarded::GetCurrentSubTransactionId() }
}

pub fn in_savepoint() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::IsSubTransaction() }
}

/// False while an abort is under way.
pub fn is_in_progress() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::IsTransactionState() }
}

pub fn is_serializable() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::XactIsoLevel == sys::XACT_SERIALIZABLE as c_int }
}

/// The `xmin` of the rows that this subtransaction writes.
pub fn transaction_id() -> u32 {
    // SAFETY: a transaction is open.
    unsafe { sys::GetCurrentTransactionId().into() }
}

/// For a command that writes with no query, which would have been refused by itself.
pub fn require_writable(command: &CStr) {
    // SAFETY: the name is only read.
    unsafe { sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

/// What `pg_current_xact_id_if_assigned()` gives.
pub fn top_id_if_any() -> Option<u64> {
    // SAFETY: reads a global.
    Some(unsafe { sys::GetTopFullTransactionIdIfAny().value }).filter(|id| *id != 0)
}

/// One that no other transaction gets, and no earlier command of this one has got.
pub fn unique_number() -> i64 {
    // SAFETY: a transaction is open. Using the command's number has the next one get another.
    let (transaction, command) =
        unsafe { (sys::GetTopFullTransactionId().value, sys::GetCurrentCommandId(true)) };
    (transaction << 24 ^ u64::from(command)) as i64
}

/// The `cmin` of the rows written by the statement whose trigger is running.
pub fn running_command() -> u32 {
    // SAFETY: the snapshot is read only if there is one.
    unsafe {
        assert!(sys::ActiveSnapshotSet());
        (*sys::GetActiveSnapshot()).curcid
    }
}

/// What the rest of the extension does as transactions end. Only the first six may raise or
/// call the server: an error in the others would take the server down.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Also before `PREPARE TRANSACTION`.
    pub before_commit: fn(),
    pub before_set_constraints: fn(),
    pub before_truncate: fn(),
    /// Before a command that could drop the extension. Answers whether to call `after_drop`.
    pub before_drop: fn() -> bool,
    pub after_drop: fn(),
    /// With the relation that an EXPLAIN ANALYZE has made.
    pub after_explain: fn(Oid),
    pub ended: fn(),
    pub released: fn(Subtransaction, Subtransaction),
    pub rolled_back: fn(Subtransaction),
}

static HOOKS: Backend<Option<Hooks>> = Backend::new(None);

static EARLIER_UTILITY_HOOK: Backend<sys::ProcessUtility_hook_type> = Backend::new(None);

pub fn install(hooks: Hooks) {
    assert!(HOOKS.replace(Some(hooks)).is_none(), "the hooks are installed once");
    // SAFETY: the callbacks are static, and the library is never unloaded.
    unsafe {
        EARLIER_UTILITY_HOOK.replace(sys::ProcessUtility_hook);
        sys::ProcessUtility_hook = Some(on_utility);
        sys::RegisterXactCallback(Some(on_transaction), ptr::null_mut());
        sys::RegisterSubXactCallback(Some(on_subtransaction), ptr::null_mut());
    }
}

/// Every utility statement passes through here, so only our own part is guarded. An error from the
/// rest jumps over this frame, which owns nothing.
unsafe extern "C-unwind" fn on_utility(
    statement: *mut sys::PlannedStmt,
    text: *const c_char,
    read_only: bool,
    context: sys::ProcessUtilityContext::Type,
    parameters: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    receiver: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion,
) {
    // SAFETY: the arguments are passed on as they came, and a utility statement has its node.
    unsafe {
        if (*(*statement).utilityStmt).type_ == sys::NodeTag::T_ConstraintsSetStmt
            && let Some(hooks) = HOOKS.get()
        {
            sys::panic::pgrx_extern_c_guard(|| Scope::enter(hooks.before_set_constraints));
        }
        if (*(*statement).utilityStmt).type_ == sys::NodeTag::T_TruncateStmt
            && let Some(hooks) = HOOKS.get()
        {
            sys::panic::pgrx_extern_c_guard(|| Scope::enter(hooks.before_truncate));
        }
        let after_drop = HOOKS.get().filter(|hooks| {
            commit_queue::could_be_dropped_by((*statement).utilityStmt)
                && sys::panic::pgrx_extern_c_guard(|| Scope::enter(hooks.before_drop))
        });
        let utility = (*statement).utilityStmt;
        let awaited = match (*utility).type_ {
            sys::NodeTag::T_ExplainStmt => {
                sys::panic::pgrx_extern_c_guard(|| Awaited::of(utility.cast()))
            }
            _ => None,
        };
        let next = EARLIER_UTILITY_HOOK.get().unwrap_or(unguarded::standard_ProcessUtility);
        next(statement, text, read_only, context, parameters, environment, receiver, completion);
        if let Some(hooks) = after_drop {
            sys::panic::pgrx_extern_c_guard(|| Scope::enter(hooks.after_drop));
        }
        if let Some((awaited, hooks)) = awaited.zip(HOOKS.get()) {
            sys::panic::pgrx_extern_c_guard(|| {
                if let Some(made) = awaited.find() {
                    sys::CommandCounterIncrement();
                    Scope::enter(|| with_snapshot(|| (hooks.after_explain)(made)));
                }
            });
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _argument: *mut c_void) {
    let Some(hooks) = HOOKS.get() else { return };
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE => {
            Scope::enter(hooks.before_commit)
        }
        XactEvent::XACT_EVENT_PARALLEL_PRE_COMMIT => {}
        _ => {
            TRANSACTIONS_ENDED.with(|ended| *ended += 1);
            (hooks.ended)();
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    own: Subtransaction,
    parent: Subtransaction,
    _argument: *mut c_void,
) {
    let Some(hooks) = HOOKS.get() else { return };
    match event {
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => (hooks.released)(own, parent),
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => (hooks.rolled_back)(own),
        _ => {}
    }
}

/// Gives `work` an active snapshot and a memory context, which a commit callback lacks.
pub fn with_snapshot<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: pushed and popped in step; after an error the abort pops it.
    unsafe {
        sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
        let result = with_scratch(work);
        sys::PopActiveSnapshot();
        result
    }
}

/// Queues the deferred trigger of `table` by inserting a row, and deletes the row again. It is
/// found by its address: scanning the table would make unrelated SERIALIZABLE writers conflict.
pub fn queue_trigger(table: Oid) {
    // SAFETY: the executor's own sequence for one insert. The table is ours and has no columns,
    // indexes or BEFORE triggers. After an error the abort releases everything.
    unsafe {
        let relation = sys::table_open(table, sys::RowExclusiveLock as c_int);
        let state = sys::CreateExecutorState();
        {
            let _current = Current::switch_to((*state).es_query_cxt);
            let target = allocate(sys::ResultRelInfo::default());
            sys::InitResultRelInfo(target, relation, 0, ptr::null_mut(), 0);
            let slot = sys::table_slot_create(relation, &raw mut (*state).es_tupleTable);
            sys::AfterTriggerBeginQuery();
            sys::simple_table_tuple_insert(relation, sys::ExecStoreAllNullTuple(slot));
            sys::ExecARInsertTriggers(state, target, slot, ptr::null_mut(), ptr::null_mut());
            sys::CommandCounterIncrement();
            sys::simple_table_tuple_delete(
                relation,
                &raw mut (*slot).tts_tid,
                &raw mut sys::SnapshotAnyData,
            );
            sys::AfterTriggerEndQuery(state);
            sys::ExecCloseResultRelations(state);
            sys::ExecResetTupleTable((*state).es_tupleTable, false);
        }
        sys::FreeExecutorState(state);
        sys::table_close(relation, sys::NoLock as c_int);
    }
}

static TRANSACTIONS_ENDED: Backend<u64> = Backend::new(0);

/// A tuplestore or a temporary file that belongs to the top transaction, and so survives a
/// savepoint's rollback. Dropping it releases its own resource owner, which deletes its files
/// unwritten. Closing them in the usual way would flush their buffers, and that can raise.
pub(super) struct Held {
    context: sys::MemoryContext,
    owner: sys::ResourceOwner,
    handle: *mut c_void,
    transaction: u64,
}

impl Held {
    pub fn new(open: impl FnOnce() -> *mut c_void) -> Self {
        // SAFETY: a transaction is open. If `open` raises, the abort resets the resource owner.
        unsafe {
            let context = new_context(sys::TopTransactionContext, 8192);
            let owner = sys::ResourceOwnerCreate(
                sys::TopTransactionResourceOwner,
                c"croft_checks".as_ptr(),
            );
            let (_current, caller) = (Current::switch_to(context), sys::CurrentResourceOwner);
            sys::CurrentResourceOwner = owner;
            let handle = open();
            sys::CurrentResourceOwner = caller;
            Self { context, owner, handle, transaction: TRANSACTIONS_ENDED.get() }
        }
    }

    pub fn handle(&self) -> *mut c_void {
        assert_eq!(self.transaction, TRANSACTIONS_ENDED.get(), "used after its transaction");
        self.handle
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        use sys::ResourceReleasePhase as Phase;
        // Otherwise the transaction's end has freed it.
        if self.transaction == TRANSACTIONS_ENDED.get() {
            // SAFETY: both are ours and still exist. This is what an abort does, and cannot raise.
            unsafe {
                for phase in [
                    Phase::RESOURCE_RELEASE_BEFORE_LOCKS,
                    Phase::RESOURCE_RELEASE_LOCKS,
                    Phase::RESOURCE_RELEASE_AFTER_LOCKS,
                ] {
                    sys::ResourceOwnerRelease(self.owner, phase, false, false);
                }
                sys::ResourceOwnerDelete(self.owner);
                sys::MemoryContextDelete(self.context);
            }
        }
    }
}
