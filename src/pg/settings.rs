//! Defining and changing settings.

use std::ffi::CStr;

use pgrx::pg_sys as sys;
pub use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};

/// Has the server refuse any name under `prefix` that has not been defined.
pub fn reserve_prefix(prefix: &CStr) {
    // SAFETY: takes a C string, which the server copies.
    unsafe { sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

/// `SET`, whoever the current user is. It lasts for the session, unless it is rolled back.
pub fn set_as_superuser(name: &CStr, value: &str) {
    super::session::set(name, value, sys::GucContext::PGC_SUSET, sys::GucAction::GUC_ACTION_SET);
}
