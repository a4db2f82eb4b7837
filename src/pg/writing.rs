//! The executor's side of a running write, such as the one for which a BEFORE row trigger fires.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys as sys;

use super::merge::executor;
use super::nodes::items;
use super::relation::Relation;
use super::sys as port;

unsafe fn is_executors(memory: sys::MemoryContext) -> bool {
    // SAFETY: the caller passes a live context, and each has a name.
    unsafe { CStr::from_ptr((*memory).name) == c"ExecutorState" }
}

fn targets(executor: &sys::EState) -> impl Iterator<Item = *mut sys::ResultRelInfo> {
    let lists = [executor.es_opened_result_relations, executor.es_tuple_routing_result_relations];
    // SAFETY: both lists are in the executor's own memory.
    lists.into_iter().flat_map(|list| unsafe { items(list) })
}

/// The server keeps no list of running executors, but each has a memory context.
pub(super) fn has_writer(relation: &Relation) -> bool {
    // SAFETY: no context is made or deleted during the walk, and finding an executor leaves none
    // changed. One that has failed may point to closed relations, which are only compared.
    unsafe {
        let (mut waiting, mut found) = (vec![sys::TopMemoryContext], Vec::new());
        while let Some(memory) = waiting.pop() {
            let next = [(*memory).firstchild, (*memory).nextchild];
            waiting.extend(next.into_iter().filter(|next| !next.is_null()));
            found.extend(is_executors(memory).then_some(memory));
        }
        let mut all = found.into_iter().flat_map(|memory| targets(executor(memory)));
        all.any(|target| (*target).ri_RelationDesc == relation.raw())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Writing {
    pub executor: *mut sys::EState,
    pub target: *mut sys::ResultRelInfo,
}

impl Writing {
    /// `trigger` must be a BEFORE row trigger that is running, and was prepared in `memory`.
    pub unsafe fn of(memory: sys::MemoryContext, trigger: *const sys::Trigger) -> Option<Self> {
        // SAFETY: COPY prepares its triggers outside its executor. Each result relation has its
        // own copy of the triggers.
        unsafe {
            if !is_executors(memory) {
                return None;
            }
            let executor = executor(memory);
            let fires = |target: &*mut sys::ResultRelInfo| {
                (**target).ri_TrigDesc.as_ref().is_some_and(|all| {
                    let all = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                    all.as_ptr_range().contains(&trigger)
                })
            };
            let target = targets(executor).find(fires)?;
            Some(Self { executor: ptr::from_ref(executor).cast_mut(), target })
        }
    }

    /// Shows `work` the row with its generated columns. `row` must be the one that the trigger,
    /// which is still running, was given to write by `command`.
    pub unsafe fn with_generated<T>(
        self,
        row: *mut sys::TupleTableSlot,
        command: sys::CmdType::Type,
        work: impl FnOnce(*mut sys::TupleTableSlot) -> T,
    ) -> T {
        let Self { executor, target } = self;
        // SAFETY: the server makes the same call once the triggers have returned. Generating frees
        // a slot's tuple, which the trigger's caller still points to, so it is done on a copy. The
        // copy borrows the row's values, and after an error the abort releases it.
        unsafe {
            let descriptor = (*(*target).ri_RelationDesc).rd_att;
            if !(*descriptor).constr.as_ref().is_some_and(|it| it.has_generated_stored) {
                return work(row);
            }
            let width = (*descriptor).natts;
            if i32::from((*row).tts_nvalid) < width {
                sys::slot_getsomeattrs_int(row, width);
            }
            let copy = sys::MakeSingleTupleTableSlot(descriptor, &raw const sys::TTSOpsVirtual);
            ptr::copy_nonoverlapping((*row).tts_values, (*copy).tts_values, width as usize);
            ptr::copy_nonoverlapping((*row).tts_isnull, (*copy).tts_isnull, width as usize);
            (*sys::ExecStoreVirtualTuple(copy)).tts_tableOid = (*(*target).ri_RelationDesc).rd_id;
            port::ExecComputeStoredGenerated(target, executor, copy, command);
            let result = work(copy);
            sys::ExecDropSingleTupleTableSlot(copy);
            result
        }
    }

    /// Raises the server's own error if the statement writes through a view whose CHECK OPTION
    /// forbids the row. `row` is as for [`Self::with_generated`].
    pub unsafe fn require_check_options(
        self,
        row: *mut sys::TupleTableSlot,
        command: sys::CmdType::Type,
    ) {
        let Self { executor, target } = self;
        let of_view = sys::WCOKind::WCO_VIEW_CHECK;
        // SAFETY: the options are planned, and numbered as the target's columns are. The server
        // makes the same call for a row that it has written, and sets the scan tuple for each use.
        unsafe {
            let mut options = items::<sys::WithCheckOption>((*target).ri_WithCheckOptions);
            options.retain(|option| (**option).kind == of_view);
            if options.is_empty() {
                return;
            }
            let descriptor = (*(*target).ri_RelationDesc).rd_att;
            let is_generated = |column: *mut sys::Var| match (*column).varattno {
                ..0 => false,
                0 => true,
                number => (*port::attribute(descriptor, number as usize - 1)).attgenerated != 0,
            };
            let columns = |option: *mut sys::WithCheckOption| {
                items::<sys::Var>(sys::pull_var_clause((*option).qual, 0))
            };
            let test = |row| sys::ExecWithCheckOptions(of_view, target, row, executor);
            // Generating can raise, which may be just why the row is set aside.
            if options.into_iter().flat_map(columns).any(is_generated) {
                self.with_generated(row, command, test)
            } else {
                (*row).tts_tableOid = (*(*target).ri_RelationDesc).rd_id;
                test(row)
            }
        }
    }
}
