//! What a row trigger can learn of its statement's ON CONFLICT clause.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys as sys;

use super::merge::executor;
use super::nodes::items;
use super::sys as port;

pub(super) struct Upsert {
    executor: *mut sys::EState,
    target: *mut sys::ResultRelInfo,
}

impl Upsert {
    /// `trigger` must be a BEFORE row trigger that is running, and was prepared in `memory`.
    pub unsafe fn of(memory: sys::MemoryContext, trigger: *const sys::Trigger) -> Option<Self> {
        // SAFETY: COPY prepares its triggers outside its executor. Each result relation has its
        // own copy of the triggers, and has opened its indexes before it fires one for a row.
        unsafe {
            if CStr::from_ptr((*memory).name) != c"ExecutorState" {
                return None;
            }
            let executor = executor(memory);
            let lists =
                [executor.es_opened_result_relations, executor.es_tuple_routing_result_relations];
            let fires = |target: &*mut sys::ResultRelInfo| {
                (**target).ri_TrigDesc.as_ref().is_some_and(|all| {
                    let all = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
                    all.as_ptr_range().contains(&trigger)
                })
            };
            let target = lists.into_iter().flat_map(|list| items(list)).find(fires)?;
            // DO NOTHING may name no arbiter. Only an upsert looks up its indexes' operators.
            let is_arbiter =
                |index| !(**(*target).ri_IndexRelationInfo.add(index)).ii_UniqueOps.is_null();
            let is_upsert = !(*target).ri_onConflictArbiterIndexes.is_null()
                || (0..(*target).ri_NumIndices as usize).any(is_arbiter);
            is_upsert.then_some(Self { executor: ptr::from_ref(executor).cast_mut(), target })
        }
    }

    /// `row` must be the one that the trigger, which is still running, was given to insert.
    /// Without `generate`, its generated columns count as NULL.
    pub unsafe fn conflicts(&self, row: *mut sys::TupleTableSlot, generate: bool) -> bool {
        let Self { executor, target } = *self;
        // SAFETY: the server makes the same calls once the triggers have returned. Generating frees
        // a slot's tuple, which the trigger's caller still points to, so it is done on a copy. The
        // copy borrows the row's values, and after an error the abort releases it.
        unsafe {
            let descriptor = (*(*target).ri_RelationDesc).rd_att;
            if !generate || !(*descriptor).constr.as_ref().is_some_and(|it| it.has_generated_stored)
            {
                return !port::is_clear_of_arbiters(target, row, executor);
            }
            let width = (*descriptor).natts;
            if i32::from((*row).tts_nvalid) < width {
                sys::slot_getsomeattrs_int(row, width);
            }
            let copy = sys::MakeSingleTupleTableSlot(descriptor, &raw const sys::TTSOpsVirtual);
            ptr::copy_nonoverlapping((*row).tts_values, (*copy).tts_values, width as usize);
            ptr::copy_nonoverlapping((*row).tts_isnull, (*copy).tts_isnull, width as usize);
            (*sys::ExecStoreVirtualTuple(copy)).tts_tableOid = (*(*target).ri_RelationDesc).rd_id;
            port::ExecComputeStoredGenerated(target, executor, copy, sys::CmdType::CMD_INSERT);
            let is_clear = port::is_clear_of_arbiters(target, copy, executor);
            sys::ExecDropSingleTupleTableSlot(copy);
            !is_clear
        }
    }
}
