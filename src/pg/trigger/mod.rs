//! Being called as a trigger.

mod definition;

pub use definition::{Enabled, Shape, Trigger, create, drop_index, drop_trigger};

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, NodeTag, Oid};

use super::call::Call;
use super::layout::Layout;
use super::memory::{Backend, Current};
use super::nodes::{allocate, cast};
use super::row::Row;
use super::row_type::Source;
use super::scope::{Scope, serial};
use super::store::Rows;
use super::sys::unguarded;
use super::upsert::Upsert;
use super::writing::Writing;
use crate::error::{Error, SqlState};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Event {
    pub const ALL: [Self; 4] = [Self::Insert, Self::Update, Self::Delete, Self::Truncate];

    pub fn sql(self) -> &'static str {
        ["INSERT", "UPDATE", "DELETE", "TRUNCATE"][self as usize]
    }
}

/// How many trigger functions are running, one inside another.
pub fn depth() -> i32 {
    // SAFETY: it takes no arguments, reads a global and cannot raise.
    unsafe { sys::pg_trigger_depth(ptr::null_mut()).value() as i32 }
}

/// Tells apart the statements that are running, nested ones included. It is the address of the
/// executor's memory, in which the server prepares each trigger function that it calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StatementId(usize);

/// For [`TriggerCall::also_fire`], in a later trigger of the same statement and relation.
#[derive(Clone, Copy)]
pub struct TransitionTables {
    capture: *mut sys::TransitionCaptureState,
    lender: u64,
    relation: Oid,
}

/// A statement that has lent out its transition tables. A later statement may have the same
/// [`StatementId`], but never the same serial number.
#[derive(Clone)]
struct Lender {
    statement: StatementId,
    serial: u64,
    /// How many of its AFTER triggers are running. The server frees the tables after the last.
    running: Rc<Cell<usize>>,
}

static LENDERS: Backend<Vec<Lender>> = Backend::new(Vec::new());

pub struct TriggerCall<'a> {
    data: &'a sys::TriggerData,
    memory: sys::MemoryContext,
    scope: Scope,
    /// In an AFTER trigger that has transition tables.
    lender: Option<Lender>,
}

impl Drop for TriggerCall<'_> {
    fn drop(&mut self) {
        if let Some(lender) = &self.lender {
            lender.running.update(|count| count - 1);
        }
    }
}

impl Call {
    /// The statement in which this function is being evaluated.
    pub fn statement(&self) -> StatementId {
        // SAFETY: the call is live.
        StatementId(unsafe { (*(*self.0).flinfo).fn_mcxt } as usize)
    }

    pub(super) fn as_trigger(&self) -> TriggerCall<'_> {
        // SAFETY: the call is live, and the cast follows the tag.
        unsafe {
            match cast::<sys::TriggerData>((*self.0).context, NodeTag::T_TriggerData) {
                Some(data) => {
                    let (memory, scope) = ((*(*self.0).flinfo).fn_mcxt, Scope::current());
                    let mut call = TriggerCall { data, memory, scope, lender: None };
                    if !data.tg_oldtable.is_null() || !data.tg_newtable.is_null() {
                        let lender = call.find_lender();
                        lender.running.update(|count| count + 1);
                        call.lender = Some(lender);
                    }
                    call
                }
                None => Error::new(
                    SqlState::TRIGGER_PROTOCOL,
                    "this function can only be called as a trigger",
                )
                .raise(),
            }
        }
    }
}

impl TriggerCall<'_> {
    pub fn relation(&self) -> Oid {
        // SAFETY: the relation is open during the call.
        unsafe { (*self.data.tg_relation).rd_id }
    }

    pub fn trigger(&self) -> Oid {
        // SAFETY: the trigger is live during the call.
        unsafe { (*self.data.tg_trigger).tgoid }
    }

    pub fn event(&self) -> Event {
        match self.data.tg_event & sys::TRIGGER_EVENT_OPMASK {
            sys::TRIGGER_EVENT_INSERT => Event::Insert,
            sys::TRIGGER_EVENT_UPDATE => Event::Update,
            sys::TRIGGER_EVENT_DELETE => Event::Delete,
            _ => Event::Truncate,
        }
    }

    pub fn is_before(&self) -> bool {
        self.data.tg_event & sys::TRIGGER_EVENT_TIMINGMASK == sys::TRIGGER_EVENT_BEFORE
    }

    pub fn is_for_a_row(&self) -> bool {
        self.data.tg_event & sys::TRIGGER_EVENT_ROW != 0
    }

    pub fn statement(&self) -> StatementId {
        StatementId(self.memory as usize)
    }

    /// Calls `ended` when the statement's memory is freed, on success or failure. It must not
    /// raise.
    pub fn when_statement_ends(&self, ended: fn(StatementId)) {
        #[repr(C)]
        struct Callback {
            link: sys::MemoryContextCallback,
            ended: fn(StatementId),
            statement: StatementId,
        }
        #[pg_guard]
        unsafe extern "C-unwind" fn call(callback: *mut c_void) {
            // SAFETY: callbacks run before their context's memory is freed.
            let callback = unsafe { &*callback.cast::<Callback>() };
            (callback.ended)(callback.statement);
        }
        // SAFETY: the statement's memory outlives the call.
        let _current = unsafe { Current::switch_to(self.memory) };
        let callback = allocate(Callback {
            link: sys::MemoryContextCallback::default(),
            ended,
            statement: self.statement(),
        });
        // SAFETY: the callback lives in the context that it is registered with.
        unsafe {
            (*callback).link.func = Some(call);
            (*callback).link.arg = callback.cast();
            unguarded::MemoryContextRegisterResetCallback(self.memory, callback.cast());
        }
    }

    fn find_lender(&self) -> Lender {
        let statement = self.statement();
        let is_this = |lender: &&Lender| lender.statement == statement;
        LENDERS.with(|lenders| lenders.iter().find(is_this).cloned()).unwrap_or_else(|| {
            self.when_statement_ends(|ended| {
                LENDERS.with(|lenders| lenders.retain(|lender| lender.statement != ended))
            });
            let lender = Lender { statement, serial: serial(), running: Rc::default() };
            LENDERS.with(|lenders| lenders.push(lender.clone()));
            lender
        })
    }

    /// The transition tables, old and new. `layout` is the relation's. They can be read during this
    /// call, and during later calls with transition tables for the same statement.
    pub fn transition_tables(&self, layout: &Rc<Layout>) -> [Option<Rows>; 2] {
        let Some(Lender { running, .. }) = &self.lender else { return [None, None] };
        // SAFETY: the tables hold rows of the relation, which is open, and are kept until the
        // statement's last AFTER trigger has returned.
        unsafe {
            assert!(layout.row_type.describes((*self.data.tg_relation).rd_att));
            [self.data.tg_oldtable, self.data.tg_newtable]
                .map(|store| (!store.is_null()).then(|| Rows::borrowed(store, layout, running)))
        }
    }

    /// In a BEFORE statement trigger: a handle on all of the statement's transition tables.
    pub fn all_transition_tables(&self) -> TransitionTables {
        // Inside a subtransaction, a rollback would free the tables that this opens.
        assert!(self.is_before() && !self.is_for_a_row() && self.scope.is_current());
        // SAFETY: a statement is running, so this finds the tables that it has opened, and opens
        // the others. The result lives in the statement's memory.
        let capture = unsafe {
            let _current = Current::switch_to(self.memory);
            let triggers = (*self.data.tg_relation).trigdesc;
            sys::MakeTransitionCaptureState(triggers, self.relation(), sys::CmdType::CMD_MERGE)
        };
        TransitionTables { capture, lender: self.find_lender().serial, relation: self.relation() }
    }

    /// In a BEFORE UPDATE statement trigger on a partitioned table: see [`super::merge`].
    pub fn mend_merge_capture(&self) {
        assert!(self.event() == Event::Update && self.is_before() && !self.is_for_a_row());
        // SAFETY: only the executor fires such a trigger, which it prepares in its own memory.
        unsafe { super::merge::mend_capture(self.memory, self.data.tg_relation) }
    }

    /// For the BEFORE trigger of an update: whether a row could change partition.
    pub fn may_move_rows(&self) -> bool {
        assert!(self.event() == Event::Update && self.is_before() && !self.is_for_a_row());
        // SAFETY: only a running executor fires such a trigger, which it prepares in its own memory.
        unsafe { super::merge::may_move_rows(self.memory) }
    }

    /// For the BEFORE trigger of an update: whether it is a foreign key's action.
    pub fn is_cascade(&self) -> bool {
        assert!(self.event() == Event::Update && self.is_before() && !self.is_for_a_row());
        // SAFETY: only a running executor fires such a trigger, which it prepares in its own memory.
        let flags = unsafe { super::merge::executor(self.memory).es_top_eflags };
        // No other write leaves its AFTER triggers to the statement around it.
        flags & sys::EXEC_FLAG_SKIP_TRIGGERS as i32 != 0
    }

    fn upsert(&self) -> Option<Upsert> {
        assert!(self.is_before() && self.is_for_a_row());
        // SAFETY: it is such a trigger, and is running.
        unsafe { Upsert::of(self.memory, self.data.tg_trigger) }
    }

    /// For a BEFORE row trigger: whether the statement has ON CONFLICT.
    pub fn is_upsert(&self) -> bool {
        self.upsert().is_some()
    }

    /// For a BEFORE row trigger on INSERT: whether ON CONFLICT will take the row. With `generate`,
    /// its generated columns are computed first, which can raise.
    pub fn conflicts(&self, generate: bool) -> bool {
        assert!(self.event() == Event::Insert);
        // SAFETY: the slot holds the row that is being inserted.
        self.upsert().is_some_and(|upsert| unsafe { upsert.conflicts(self.row().slot, generate) })
    }

    /// For a BEFORE row trigger on INSERT or UPDATE: raises if a view's CHECK OPTION forbids the row.
    pub fn require_check_options(&self) {
        assert!(self.is_before() && self.is_for_a_row());
        let (row, command) = match self.event() {
            Event::Insert => (self.row(), sys::CmdType::CMD_INSERT),
            _ => (self.new_row(), sys::CmdType::CMD_UPDATE),
        };
        // SAFETY: it is such a trigger, and is running. The slot holds the row that it was given.
        unsafe {
            if let Some(writing) = Writing::of(self.memory, self.data.tg_trigger) {
                writing.require_check_options(row.slot, command);
            }
        }
    }

    /// In an AFTER trigger of the same statement and relation: has `trigger`, which is an AFTER
    /// statement trigger on INSERT or DELETE, fire too before the statement ends, and no other.
    pub fn also_fire(&self, trigger: Oid, event: Event, tables: TransitionTables) {
        assert!(!self.is_before());
        assert!(tables.lender == self.find_lender().serial && tables.relation == self.relation());
        // SAFETY: queuing reads only the relation and its triggers from `target`, and keeps
        // neither pointer. It needs executor state only for WHEN clauses, which ours have none of.
        unsafe {
            let relation = self.data.tg_relation;
            let mut only = *(*relation).trigdesc.as_ref().expect("the relation has triggers");
            let all = std::slice::from_raw_parts(only.triggers, only.numtriggers as usize);
            let mut wanted = *all
                .iter()
                .find(|each| each.tgoid == trigger && each.tgqual.is_null())
                .expect("our trigger is on the locked relation");
            (only.triggers, only.numtriggers) = (&raw mut wanted, 1);
            let mut target = sys::ResultRelInfo {
                ri_RelationDesc: relation,
                ri_TrigDesc: &raw mut only,
                ..Default::default()
            };
            match event {
                Event::Insert => {
                    sys::ExecASInsertTriggers(ptr::null_mut(), &mut target, tables.capture)
                }
                _ => sys::ExecASDeleteTriggers(ptr::null_mut(), &mut target, tables.capture),
            }
        }
    }

    /// For a row trigger: the row being inserted, or the old row.
    pub fn row(&self) -> Row<'_> {
        assert!(!self.data.tg_trigslot.is_null());
        // SAFETY: the slot holds the row during the call.
        unsafe { Row::new(self.data.tg_trigslot, Source::new()) }
    }

    /// For a row trigger on UPDATE.
    pub fn new_row(&self) -> Row<'_> {
        assert!(!self.data.tg_newslot.is_null());
        // SAFETY: the slot holds the row during the call.
        unsafe { Row::new(self.data.tg_newslot, Source::new()) }
    }

    /// For a row trigger on UPDATE or DELETE: where the old row lies.
    pub fn address(&self) -> (Oid, [u16; 3]) {
        // SAFETY: `row` has checked the slot.
        let place = unsafe { (*self.row().slot).tts_tid };
        (self.relation(), [place.ip_blkid.bi_hi, place.ip_blkid.bi_lo, place.ip_posid])
    }

    /// What the function returns: whether a BEFORE row trigger lets the write go on.
    pub(super) fn answer(&self, proceed: bool) -> sys::Datum {
        let row = match self.event() {
            Event::Update => self.data.tg_newtuple,
            _ => self.data.tg_trigtuple,
        };
        if proceed && self.is_for_a_row() { row.into() } else { sys::Datum::null() }
    }
}
