//! The table that `EXPLAIN ANALYZE CREATE TABLE AS` makes, of which no event trigger tells.

use std::ffi::c_char;

use pgrx::pg_sys::{self as sys, NodeTag, Oid};

/// It owns nothing, so an error in the statement may jump over it.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    schema: Oid,
    name: *const c_char,
}

impl Awaited {
    /// `statement` must be an analysed EXPLAIN that is about to run, and must outlive the result.
    pub unsafe fn of(statement: *mut sys::ExplainStmt) -> Option<Self> {
        // SAFETY: each cast follows its tag. The server is about to make the same look-up.
        unsafe {
            let query = (*statement).query;
            if (*query).type_ != NodeTag::T_Query {
                return None;
            }
            let inner = (*query.cast::<sys::Query>()).utilityStmt;
            if inner.as_ref()?.type_ != NodeTag::T_CreateTableAsStmt {
                return None;
            }
            // The library may be loaded in a database where the schema croft is anyone's.
            if sys::get_extension_oid(c"croft_checks".as_ptr(), true) == Oid::INVALID {
                return None;
            }
            let target = (*(*inner.cast::<sys::CreateTableAsStmt>()).into).rel;
            let schema = sys::RangeVarGetCreationNamespace(target);
            let awaited = Self { schema, name: (*target).relname };
            awaited.find().is_none().then_some(awaited)
        }
    }

    /// Without ANALYZE there is none.
    pub fn find(self) -> Option<Oid> {
        // SAFETY: the name lives as long as its statement.
        let found = unsafe { sys::get_relname_relid(self.name, self.schema) };
        (found != Oid::INVALID).then_some(found)
    }
}
