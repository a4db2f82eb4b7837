//! What a row trigger can learn of its statement's ON CONFLICT clause.

use pgrx::pg_sys as sys;

use super::sys as port;
use super::writing::Writing;

pub(super) struct Upsert(Writing);

impl Upsert {
    /// `trigger` must be a BEFORE row trigger that is running, and was prepared in `memory`.
    pub unsafe fn of(memory: sys::MemoryContext, trigger: *const sys::Trigger) -> Option<Self> {
        // SAFETY: a result relation has opened its indexes before it fires a trigger for a row.
        unsafe {
            let Writing { executor, target } = Writing::of(memory, trigger)?;
            // DO NOTHING may name no arbiter. Only an upsert looks up its indexes' operators.
            let is_arbiter =
                |index| !(**(*target).ri_IndexRelationInfo.add(index)).ii_UniqueOps.is_null();
            let is_upsert = !(*target).ri_onConflictArbiterIndexes.is_null()
                || (0..(*target).ri_NumIndices as usize).any(is_arbiter);
            is_upsert.then_some(Self(Writing { executor, target }))
        }
    }

    /// `row` must be the one that the trigger, which is still running, was given to insert.
    /// Without `generate`, its generated columns count as NULL.
    pub unsafe fn conflicts(&self, row: *mut sys::TupleTableSlot, generate: bool) -> bool {
        let Writing { executor, target } = self.0;
        // SAFETY: the server makes the same call once the triggers have returned.
        unsafe {
            let look = |row| !port::is_clear_of_arbiters(target, row, executor);
            if generate {
                self.0.with_generated(row, sys::CmdType::CMD_INSERT, look)
            } else {
                look(row)
            }
        }
    }
}
