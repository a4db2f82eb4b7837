//! Works round a server bug: a MERGE into a partitioned table that both inserts and updates fills
//! its transition tables wrongly. It is CVE-2026-116312, fixed in 15.20, 16.16, 17.12 and 18.7.
//!
//! When the server routes an inserted row, it leaves a pointer to that row in the capture state.
//! Every later update then captures that row, or what is left of its memory, in place of its own.
//! So we clear the pointer before each update. A BEFORE ROW trigger on each partition would prevent
//! the bug too, but would stop COPY from writing them in batches.

use std::ptr;
use std::sync::LazyLock;

use pgrx::pg_sys::{self as sys, Datum, ExprState, NodeTag};

use super::memory::{Backend, Current};
use super::nodes::{allocate, cast, items};
use super::sys as port;
use super::text::from_server;

/// Asks the running server, which may be another minor release than the one we were built for.
fn server_has_the_bug() -> bool {
    // SAFETY: the setting exists, and its value is copied at once.
    let version =
        unsafe { from_server(sys::GetConfigOption(c"server_version_num".as_ptr(), false, false)) };
    has_the_bug(version.parse().expect("a version number"))
}

fn has_the_bug(version: u32) -> bool {
    const FIRST_FIXED: [u32; 4] = [150_020, 160_016, 170_012, 180_007];
    FIRST_FIXED.iter().any(|fixed| version / 10_000 == fixed / 10_000 && version < *fixed)
}

/// Takes the place of an UPDATE action's WHEN condition, which runs before each of its updates.
#[repr(C)]
struct Condition {
    state: ExprState,
    /// Null for an action without one.
    original: *mut ExprState,
    capture: *mut sys::TransitionCaptureState,
}

/// Holds nothing to drop, so an error in the original condition may jump over it.
unsafe extern "C-unwind" fn evaluate(
    state: *mut ExprState,
    context: *mut sys::ExprContext,
    is_null: *mut bool,
) -> Datum {
    // SAFETY: `state` begins a `Condition`, whose pointers live as long as the statement. The
    // server clears the same field for a row that changes partition.
    unsafe {
        let Condition { original, capture, .. } = *state.cast::<Condition>();
        (*capture).tcs_original_insert_tuple = ptr::null_mut();
        match original.as_ref().and_then(|original| original.evalfunc) {
            Some(evaluate) => evaluate(original, context, is_null),
            None => {
                *is_null = false;
                true.into()
            }
        }
    }
}

/// The executor state that owns `memory`. A trigger is not given that state, but it is always the
/// first allocation in its own memory context, so a throwaway executor shows the offset.
pub(super) unsafe fn executor<'a>(memory: sys::MemoryContext) -> &'a sys::EState {
    static OFFSET: Backend<Option<usize>> = Backend::new(None);
    // SAFETY: the new executor is read and then freed.
    let offset = OFFSET.get().unwrap_or_else(|| unsafe {
        let model = sys::CreateExecutorState();
        let offset = model.addr() - (*model).es_query_cxt.addr();
        sys::FreeExecutorState(model);
        offset
    });
    OFFSET.replace(Some(offset));
    // SAFETY: the caller passes a live context. One of this name was made like the model's, with
    // its first block in the same allocation.
    unsafe {
        assert!(std::ffi::CStr::from_ptr((*memory).name) == c"ExecutorState");
        cast::<sys::EState>(memory.byte_add(offset), NodeTag::T_EState)
            .filter(|executor| executor.es_query_cxt == memory)
            .expect("an executor is the first thing in its memory")
    }
}

/// Mends each MERGE into `table` that can both insert and update, and leaves any other statement
/// alone. `memory` must be that of a running statement which updates the table.
pub(super) unsafe fn mend_capture(memory: sys::MemoryContext, table: sys::Relation) {
    static IS_NEEDED: LazyLock<bool> = LazyLock::new(server_has_the_bug);
    if !*IS_NEEDED {
        return;
    }
    // SAFETY: a running executor has set up all of its result relations. An UPDATE action has a
    // projection, whose parent is its ModifyTable node.
    unsafe {
        let executor = executor(memory);
        let statement = &*executor.es_plannedstmt;
        if statement.commandType != sys::CmdType::CMD_MERGE && !statement.hasModifyingCTE {
            return;
        }
        let _current = Current::switch_to(memory);
        let targets = items(executor.es_opened_result_relations);
        let lists = targets.into_iter().flat_map(|target| port::merge_actions_on_rows(target));
        for action in lists.flat_map(|list| items::<sys::MergeActionState>(list)) {
            if (*(*action).mas_action).commandType != sys::CmdType::CMD_UPDATE {
                continue;
            }
            let parent = (*(*action).mas_proj).pi_state.parent;
            let node = cast::<sys::ModifyTableState>(parent, NodeTag::T_ModifyTableState)
                .expect("a MERGE action belongs to a ModifyTable node");
            let capture = node.mt_transition_capture;
            let inserts = node.mt_merge_subcommands & sys::MERGE_INSERT as i32 != 0;
            if !inserts || capture.is_null() || (*node.rootResultRelInfo).ri_RelationDesc != table {
                continue;
            }
            let state = ExprState {
                type_: NodeTag::T_ExprState,
                flags: sys::EEO_FLAG_IS_QUAL as u8,
                evalfunc: Some(evaluate),
                ..Default::default()
            };
            let original = (*action).mas_whenqual;
            (*action).mas_whenqual = allocate(Condition { state, original, capture }).cast();
        }
    }
}

/// Whether the statement could take a row out of its partition by updating it. `memory` must be that
/// of a running statement.
pub(super) unsafe fn may_move_rows(memory: sys::MemoryContext) -> bool {
    // SAFETY: a running executor has set up all of its result relations, and they are open. A
    // partition's constraint and its updated columns are both numbered as in that partition.
    unsafe {
        let executor = executor(memory);
        let _current = Current::switch_to(memory);
        let may_leave = |target: *mut sys::ResultRelInfo| {
            let (relation, mut keys) = ((*target).ri_RelationDesc, ptr::null_mut());
            sys::pull_varattnos(port::get_partition_qual_relid((*relation).rd_id), 1, &mut keys);
            let updated = sys::ExecGetUpdatedCols(target, ptr::from_ref(executor).cast_mut());
            let has_trigger =
                (*target).ri_TrigDesc.as_ref().is_some_and(|it| it.trig_update_before_row);
            // A key may be an expression on the whole row.
            let whole_row = -sys::FirstLowInvalidHeapAttributeNumber;
            has_trigger || sys::bms_overlap(keys, updated) || sys::bms_is_member(whole_row, keys)
        };
        items(executor.es_opened_result_relations).into_iter().any(may_leave)
    }
}

#[cfg(test)]
mod tests {
    use super::has_the_bug;

    #[test]
    fn only_releases_before_the_fix_are_mended() {
        assert!([150_000, 150_019, 160_015, 170_011, 180_006].into_iter().all(has_the_bug));
        assert!(![150_020, 160_016, 170_012, 180_007, 190_000].into_iter().any(has_the_bug));
    }
}
