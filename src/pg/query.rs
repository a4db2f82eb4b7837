//! A SELECT that is planned once and run by the executor directly.
//!
//! SPI would parse it again whenever the writer's `search_path` differs, and would collect all its
//! rows before showing the first.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int};
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, Oid};

use super::invalidation::{Watch, catch_up};
use super::memory::{Arena, Backend, with_scratch};
use super::nodes::{copy, items, oids};
use super::row::Row;
use super::row_type::Source;
use super::scope::Scope;
use super::session::with_settings;
use super::store::{Reading, Rows};
use super::sys as port;
use super::text::to_server;
use super::transaction::running_command;
use crate::error::Error;

/// Which committed rows a query sees. It sees this transaction's own too.
#[derive(Clone, Copy, PartialEq)]
pub enum Snapshot {
    /// All that is committed by now, whatever the isolation level.
    Latest,
    /// What the transaction's isolation level shows.
    Transaction,
    /// Like `Latest`, but without the writes of the statement whose trigger is running.
    BeforeCommand,
    /// Like `Latest`, but without any write of this transaction. Only for queries.
    BeforeTransaction,
}

impl Snapshot {
    /// The result lasts until the next snapshot is taken.
    pub(super) fn take(self) -> sys::Snapshot {
        // SAFETY: a transaction is open. The command counter makes its own writes visible.
        unsafe {
            sys::CommandCounterIncrement();
            match self {
                Self::Latest => {
                    super::moment::in_force().unwrap_or_else(|| sys::GetLatestSnapshot())
                }
                Self::BeforeCommand | Self::BeforeTransaction => sys::GetLatestSnapshot(),
                Self::Transaction => sys::GetTransactionSnapshot(),
            }
        }
    }
}

/// What a query reads besides tables.
#[derive(Clone, Copy, Default)]
pub struct Inputs<'a> {
    /// Each is a relation, named by [`input_name`].
    pub rows: &'a [&'a Rows],
    /// Its columns are `$1`, `$2` and so on.
    pub parameters: Option<Row<'a>>,
}

impl<'a> From<&'a [&'a Rows]> for Inputs<'a> {
    fn from(rows: &'a [&'a Rows]) -> Self {
        Self { rows, parameters: None }
    }
}

impl Inputs<'_> {
    fn types(self) -> Vec<Oid> {
        let types =
            |row: Row| (0..row.width()).map(|index| row.attribute(index).atttypid).collect();
        self.parameters.map_or_else(Vec::new, types)
    }

    fn values(self) -> sys::ParamListInfo {
        let Some(row) = self.parameters else {
            return ptr::null_mut();
        };
        // SAFETY: the list has a place for each column, and the row outlives the query's run.
        unsafe {
            let list = sys::makeParamList(row.width() as c_int);
            for index in 0..row.width() {
                let (value, ptype) = (row.datum(index), row.attribute(index).atttypid);
                let place = (&raw mut (*list).params).cast::<sys::ParamExternData>().add(index);
                place.write(sys::ParamExternData {
                    value: value.unwrap_or(sys::Datum::null()),
                    isnull: value.is_none(),
                    pflags: 0,
                    ptype,
                });
            }
            list
        }
    }
}

/// The name by which SQL reads the input at `index`.
pub fn input_name(index: usize) -> String {
    format!("croft_input{index}")
}

pub(super) fn named_inputs(inputs: &[&Rows]) -> impl Iterator<Item = sys::EphemeralNamedRelation> {
    inputs.iter().enumerate().map(|(index, rows)| rows.named(&input_name(index)))
}

fn environment(inputs: &[&Rows]) -> *mut sys::QueryEnvironment {
    // SAFETY: registers fresh entries under distinct names.
    unsafe {
        let environment = sys::create_queryEnv();
        named_inputs(inputs).for_each(|input| sys::register_ENR(environment, input));
        environment
    }
}

/// When a query's relations were locked. The locks last at least as long as that scope, and this
/// session cannot have altered a relation while the command counter stands still.
#[derive(Clone, Copy)]
struct Locked {
    scope: Scope,
    command: sys::CommandId,
}

impl Locked {
    fn now() -> Self {
        Self { scope: Scope::current(), command: command_counter() }
    }

    fn nothing_happened_since(self) -> bool {
        self.scope.is_open() && self.command == command_counter()
    }
}

fn command_counter() -> sys::CommandId {
    // SAFETY: with false, it only reads a global.
    unsafe { port::unguarded::GetCurrentCommandId(false) }
}

/// A query whose names have been resolved.
pub struct Analysed {
    tree: *mut sys::Query,
    source: CString,
    watch: Watch,
    locked: Locked,
    arena: Arena,
}

impl Analysed {
    /// `relations` are those that the query is known to name.
    pub fn new(sql: &str, inputs: Inputs, relations: &[Oid]) -> Self {
        // SAFETY: that is what `analyse` gives.
        unsafe { Self::build(sql, relations, || analyse(sql, inputs)) }
    }

    /// `make` must give a SELECT that has been analysed, and not rewritten, in the current context.
    pub(super) unsafe fn build(
        sql: &str,
        relations: &[Oid],
        make: impl FnOnce() -> *mut sys::Query,
    ) -> Self {
        let (arena, watch, source) = (Arena::lasting(), Watch::new(), to_server(sql));
        relations.iter().for_each(|relation| watch.relation(*relation));
        // SAFETY: a SELECT is rewritten to one query, which stays in the arena.
        let tree = arena.enter(|| unsafe { items(sys::pg_rewrite_query(make()))[0] });
        Self { tree, source, watch, locked: Locked::now(), arena }
    }

    /// Looks inside views too.
    pub fn is_volatile(&self) -> bool {
        // SAFETY: the tree is an analysed query.
        unsafe { sys::contain_volatile_functions(self.tree.cast()) }
    }

    /// Inputs cannot be read by parallel workers, and the caller's row handler must not need more
    /// than parallel mode allows.
    pub fn plan(self, parallel: bool) -> Query {
        self.locked.scope.require_open();
        assert!(self.locked.nothing_happened_since() || !self.watch.is_stale());
        let options = if parallel { sys::CURSOR_OPT_PARALLEL_OK as c_int } else { 0 };
        // The server does not keep JIT code with a plan, so it would compile again at each run.
        let settings: [(&CStr, &str); 1] = [(c"jit", "off")];
        let arena = Arena::lasting();
        // SAFETY: the tree is planned once, while its locks are held, and the plan is copied out.
        let plan = unsafe {
            let plan = with_settings(&settings, || {
                sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
                let plan = self.arena.enter(|| {
                    sys::pg_plan_query(self.tree, self.source.as_ptr(), options, ptr::null_mut())
                });
                sys::PopActiveSnapshot();
                plan
            });
            oids((*plan).relationOids)
                .into_iter()
                .for_each(|relation| self.watch.relation(relation));
            if !(*plan).invalItems.is_null() {
                self.watch.types();
            }
            arena.enter(|| copy(plan))
        };
        let locked = Cell::new(Locked::now());
        Query {
            plan,
            locked,
            counts_rows: parallel,
            source: self.source,
            watch: self.watch,
            _arena: arena,
        }
    }
}

/// One SELECT that writes nothing, in the current memory context.
pub(super) fn analyse(sql: &str, inputs: Inputs) -> *mut sys::Query {
    let (types, source) = (inputs.types(), to_server(sql));
    // SAFETY: the server's own sequence. The tree keeps no pointer to the text.
    unsafe {
        let raw = super::binder::parse(&source, sys::RawParseMode::RAW_PARSE_DEFAULT);
        let [raw] = items::<sys::RawStmt>(raw)[..] else { not_a_select() };
        let (count, inputs) = (types.len() as c_int, environment(inputs.rows));
        let tree =
            sys::parse_analyze_fixedparams(raw, source.as_ptr(), types.as_ptr(), count, inputs);
        if (*tree).commandType != sys::CmdType::CMD_SELECT || (*tree).hasModifyingCTE {
            not_a_select();
        }
        tree
    }
}

fn not_a_select() -> ! {
    Error::invalid("it must be one SELECT, which writes nothing").raise()
}

pub struct Query {
    plan: *mut sys::PlannedStmt,
    locked: Cell<Locked>,
    counts_rows: bool,
    source: CString,
    watch: Watch,
    _arena: Arena,
}

#[repr(C)]
struct Receiver<'a> {
    base: sys::DestReceiver,
    source: Source,
    handle: &'a mut dyn FnMut(Row) -> bool,
}

impl Query {
    /// Locks what the plan reads, and answers whether the plan is still good. A plan from an
    /// earlier moment must pass this before it is run.
    pub fn revalidate(&self) -> bool {
        // SAFETY: the plan is ours; locking a relation that is gone is harmless.
        unsafe {
            if self.watch.is_stale() || (*self.plan).transientPlan {
                return false;
            }
            for entry in items::<sys::RangeTblEntry>((*self.plan).rtable) {
                if (*entry).relid != Oid::INVALID {
                    sys::LockRelationOid((*entry).relid, sys::AccessShareLock as c_int);
                }
            }
        }
        catch_up();
        let is_good = !self.watch.is_stale();
        if is_good {
            self.locked.set(Locked::now());
        }
        is_good
    }

    /// Shows `handle` each row, until it answers false. The executor raises an error if an input or
    /// a parameter that the plan reads is missing, or has another type than it was analysed with.
    ///
    /// For a query that was planned to allow parallel workers, and that is one sequential scan: gives
    /// the number of rows that the scan has read.
    pub fn run(
        &self,
        inputs: Inputs,
        snapshot: Snapshot,
        handle: &mut dyn FnMut(Row) -> bool,
    ) -> Option<u64> {
        // This setting makes GIN scans drop rows at random, so a writer could use it to hide some.
        if port::gin_fuzzy_search_limit() != 0 {
            return with_settings(&[(c"gin_fuzzy_search_limit", "0")], || {
                self.run(inputs, snapshot, handle)
            });
        }
        assert!(
            self.locked.get().nothing_happened_since() || self.revalidate(),
            "a plan was run after it went out of date"
        );
        let _reading = Reading::new(inputs.rows);
        let mut receiver = Receiver {
            base: sys::DestReceiver {
                receiveSlot: Some(receive),
                rStartup: Some(start),
                rShutdown: Some(stop),
                rDestroy: Some(stop),
                mydest: sys::CommandDest::DestNone,
            },
            source: Source::new(),
            handle,
        };
        // SAFETY: the server's own sequence for a plan whose locks are held; after an error the
        // abort cleans up. The snapshot comes after the locks, as TRUNCATE and rewrites require.
        with_scratch(|| unsafe {
            let earlier = match snapshot {
                Snapshot::BeforeCommand => Some(running_command()),
                Snapshot::BeforeTransaction => Some(0),
                Snapshot::Latest | Snapshot::Transaction => None,
            };
            sys::PushCopiedSnapshot(snapshot.take());
            if let Some(command) = earlier {
                (*sys::GetActiveSnapshot()).curcid = command;
            }
            let running = sys::CreateQueryDesc(
                self.plan,
                self.source.as_ptr(),
                sys::GetActiveSnapshot(),
                ptr::null_mut(),
                (&raw mut receiver).cast(),
                inputs.values(),
                environment(inputs.rows),
                if self.counts_rows || MOST_ROWS.get().is_some() {
                    sys::InstrumentOption::INSTRUMENT_ROWS as c_int
                } else {
                    0
                },
            );
            sys::ExecutorStart(running, 0);
            port::run_executor(running);
            let scanned = rows_scanned((*running).planstate);
            if MOST_ROWS.get().is_some() {
                note_rows((*running).planstate.cast(), ptr::null_mut());
            }
            sys::ExecutorFinish(running);
            sys::ExecutorEnd(running);
            sys::FreeQueryDesc(running);
            sys::PopActiveSnapshot();
            scanned
        })
    }
}

/// Inside [`counting_rows`].
static MOST_ROWS: Backend<Option<u64>> = Backend::new(None);

/// Also gives the most rows that any step of any query has given meanwhile.
pub fn counting_rows<T>(work: impl FnOnce() -> T) -> (T, u64) {
    MOST_ROWS.during(Some(0), || (work(), MOST_ROWS.get().unwrap_or(0)))
}

#[pg_guard]
unsafe extern "C-unwind" fn note_rows(
    step: *mut sys::Node,
    _context: *mut std::ffi::c_void,
) -> bool {
    // SAFETY: the server shows the steps of a plan that has run and not ended.
    unsafe {
        if let Some(counts) = (*step.cast::<sys::PlanState>()).instrument.as_ref() {
            let rows = (counts.ntuples + counts.tuplecount) as u64;
            MOST_ROWS.with(|most| *most = (*most).max(Some(rows)));
        }
        port::planstate_tree_walker(step, note_rows, ptr::null_mut())
    }
}

unsafe fn rows_scanned(top: *mut sys::PlanState) -> Option<u64> {
    // SAFETY: the caller passes a plan that has run and not ended. A Gather has one child, to whose
    // counts it has by then added its workers'.
    unsafe {
        let scan = if (*top).type_ == sys::NodeTag::T_GatherState { (*top).lefttree } else { top };
        let counts = (*scan)
            .instrument
            .as_ref()
            .filter(|_| (*scan).type_ == sys::NodeTag::T_SeqScanState)?;
        Some((counts.ntuples + counts.tuplecount + counts.nfiltered1) as u64)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn receive(
    slot: *mut sys::TupleTableSlot,
    receiver: *mut sys::DestReceiver,
) -> bool {
    // SAFETY: the receiver is the first field of a `Receiver`, and the slot holds a result row.
    unsafe {
        let receiver = &mut *receiver.cast::<Receiver>();
        (receiver.handle)(Row::new(slot, receiver.source))
    }
}

extern "C-unwind" fn start(_: *mut sys::DestReceiver, _: c_int, _: sys::TupleDesc) {}

extern "C-unwind" fn stop(_: *mut sys::DestReceiver) {}
