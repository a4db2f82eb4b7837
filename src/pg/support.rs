//! Answering for a function while its query is planned.

use pgrx::pg_sys::{self as sys, Datum, NodeTag, Oid};

use super::call::Call;
use super::nodes::{cast, items};

/// The call must be one of a planner support function. Gives a null pointer to leave things as they are.
pub(super) unsafe fn table_constant(call: &Call, is_wanted: fn(Oid) -> bool) -> Datum {
    // SAFETY: only the server can pass an `internal`, and a support function's is a node. The cast follows
    // its tag. The query is live while it is planned, and the constant has the call's own type.
    let constant = || unsafe {
        let (sys::INTERNALOID, Some(request)) = call.argument(0)? else { return None };
        let request: &sys::SupportRequestSimplify =
            cast(request.cast_mut_ptr::<sys::Node>(), NodeTag::T_SupportRequestSimplify)?;
        let entries = items::<sys::RangeTblEntry>(request.root.as_ref()?.parse.as_ref()?.rtable);
        let table = entries.into_iter().find(|it| (**it).rtekind == sys::RTEKind::RTE_RELATION)?;
        let table = (*table).relid;
        ((*request.fcall).funcresulttype == sys::OIDOID && is_wanted(table))
            .then(|| sys::makeConst(sys::OIDOID, -1, Oid::INVALID, 4, table.into(), false, true))
    };
    constant().map_or(Datum::null(), Datum::from)
}
