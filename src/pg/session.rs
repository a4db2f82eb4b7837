//! Who code runs as, under which settings, and what roles may do.

use std::ffi::{CStr, c_int};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pgrx::pg_sys::{self as sys, Oid};

use super::names;
use super::nodes::oids;
use super::relation::owner_of;
use super::sys::unguarded;
use super::text::{optional, to_server};

/// The role that `initdb` makes, which is always a superuser.
const BOOTSTRAP_SUPERUSER: Oid = Oid::from_u32(10);

pub fn current_user() -> Oid {
    // SAFETY: reads a global.
    unsafe { sys::GetUserId() }
}

pub fn database() -> Oid {
    // SAFETY: reads a global.
    unsafe { sys::MyDatabaseId }
}

/// When this backend began.
pub fn started() -> SystemTime {
    /// The server counts microseconds from 2000.
    const SERVER_EPOCH: Duration = Duration::from_secs(946_684_800);
    // SAFETY: reads a global.
    let microseconds = unsafe { sys::MyStartTimestamp };
    UNIX_EPOCH + SERVER_EPOCH + Duration::from_micros(microseconds.try_into().unwrap_or(0))
}

pub fn application_name() -> String {
    // SAFETY: the setting is null or a C string, which the server keeps to ASCII.
    unsafe { optional(sys::application_name) }.unwrap_or_default()
}

/// Whether the current user is `role`, inherits from it, or is a superuser.
pub fn acts_as(role: Oid) -> bool {
    // SAFETY: a catalog lookup that accepts any OID.
    unsafe { sys::has_privs_of_role(current_user(), role) }
}

/// Whether the current user acts as the relation's owner. False if it is gone. No lock is taken.
pub fn owns(relation: Oid) -> bool {
    owner_of(relation).is_some_and(acts_as)
}

/// Membership as granted: being a superuser does not count.
pub fn is_member_of(role: Oid) -> bool {
    // SAFETY: a catalog lookup that accepts any OID.
    unsafe { sys::is_member_of_role_nosuper(current_user(), role) }
}

pub fn may_create_triggers(role: Oid, table: Oid) -> bool {
    // SAFETY: a catalog lookup, which raises if the table is gone.
    unsafe {
        sys::pg_class_aclcheck(table, role, sys::ACL_TRIGGER as _) == sys::AclResult::ACLCHECK_OK
    }
}

pub fn may_select_all(table: Oid) -> bool {
    // SAFETY: a catalog lookup, which raises if the table is gone.
    unsafe {
        sys::pg_class_aclcheck(table, current_user(), sys::ACL_SELECT as _)
            == sys::AclResult::ACLCHECK_OK
    }
}

/// Which is enough to count the table's rows.
pub fn may_select_any(table: Oid) -> bool {
    // SAFETY: a catalog lookup that accepts any OID.
    let granted = || unsafe {
        let any = sys::AclMaskHow::ACLMASK_ANY;
        sys::pg_attribute_aclcheck_all(table, current_user(), sys::ACL_SELECT as _, any)
    };
    may_select_all(table) || granted() == sys::AclResult::ACLCHECK_OK
}

pub fn may_select(table: Oid, column: i16) -> bool {
    // SAFETY: a catalog lookup, which raises if the column is gone.
    let granted = || unsafe {
        sys::pg_attribute_aclcheck(table, column, current_user(), sys::ACL_SELECT as _)
    };
    may_select_all(table) || granted() == sys::AclResult::ACLCHECK_OK
}

/// Whether row security hides any of `table` from the current user.
pub fn row_security_applies(table: Oid) -> bool {
    // SAFETY: a catalog lookup that accepts any OID.
    let result = unsafe { sys::check_enable_rls(table, Oid::INVALID, true) };
    result == sys::CheckEnableRlsResult::RLS_ENABLED as c_int
}

pub fn is_replica_session() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::SessionReplicationRole == sys::SESSION_REPLICATION_ROLE_REPLICA as c_int }
}

pub fn is_standby() -> bool {
    // SAFETY: reads shared memory, which every backend has.
    unsafe { sys::RecoveryInProgress() }
}

/// Whether the session is set up as every script of `pg_dump` and `pg_restore` begins.
pub fn is_restoring() -> bool {
    // SAFETY: reads two globals.
    let is_lenient = unsafe { !sys::check_function_bodies && !sys::row_security };
    is_lenient && search_path().is_empty()
}

pub fn is_replication_worker() -> bool {
    // SAFETY: reads a global.
    unsafe { sys::IsLogicalWorker() }
}

pub fn work_mem_bytes() -> usize {
    // SAFETY: reads a global.
    unsafe { sys::work_mem as usize * 1024 }
}

/// The schemas that the search path names now, without the temporary one.
pub fn search_path() -> Vec<String> {
    // SAFETY: returns a fresh list of schema OIDs.
    let schemas = unsafe { oids(sys::fetch_search_path(false)) };
    let lasting = schemas.into_iter().filter(|schema| !names::is_temporary_schema(*schema));
    lasting.filter_map(names::schema).collect()
}

/// Runs rules as `owner`, the way foreign keys run their queries: FORCE ROW LEVEL SECURITY does not
/// apply, and `work` cannot create temporary objects or change role in the writer's session.
pub fn as_rule_owner<T>(owner: Oid, work: impl FnOnce() -> T) -> T {
    switched(owner, sys::SECURITY_RESTRICTED_OPERATION | sys::SECURITY_NOFORCE_RLS, work)
}

/// For writes on the owner's behalf, which may queue deferred triggers.
pub fn as_owner<T>(owner: Oid, path: &[String], work: impl FnOnce() -> T) -> T {
    switched(owner, sys::SECURITY_NOFORCE_RLS, || with_path(path, work))
}

/// For our own tables and the system catalogs. `work` must run no user's code.
pub fn as_superuser<T>(work: impl FnOnce() -> T) -> T {
    switched(BOOTSTRAP_SUPERUSER, sys::SECURITY_RESTRICTED_OPERATION, || with_path(&[], work))
}

fn switched<T>(user: Oid, flags: u32, work: impl FnOnce() -> T) -> T {
    struct Restore(Oid, c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: sets two globals back to values that they had.
            unsafe { unguarded::SetUserIdAndSecContext(self.0, self.1) }
        }
    }
    let mut earlier = Restore(Oid::INVALID, 0);
    // SAFETY: reads and sets two globals, which `earlier` restores on every path.
    unsafe {
        unguarded::GetUserIdAndSecContext(&mut earlier.0, &mut earlier.1);
        unguarded::SetUserIdAndSecContext(
            user,
            earlier.1 | (flags | sys::SECURITY_LOCAL_USERID_CHANGE) as c_int,
        );
    }
    work()
}

/// Runs `work` under these settings, then undoes them and any that it changed itself. After an
/// error, the abort does that.
pub fn with_settings<T>(settings: &[(&CStr, &str)], work: impl FnOnce() -> T) -> T {
    // SAFETY: the level is closed below or by the abort, and the server copies the values.
    unsafe {
        let level = sys::NewGUCNestLevel();
        for (name, value) in settings {
            set(name, value, sys::GucContext::PGC_USERSET, sys::GucAction::GUC_ACTION_SAVE);
        }
        let result = work();
        sys::AtEOXact_GUC(false, level);
        result
    }
}

/// Like `SET LOCAL`.
pub fn set_local(name: &CStr, value: &str) {
    set(name, value, sys::GucContext::PGC_USERSET, sys::GucAction::GUC_ACTION_LOCAL);
}

pub(super) fn set(
    name: &CStr,
    value: &str,
    context: sys::GucContext::Type,
    action: sys::GucAction::Type,
) {
    let (value, source) = (to_server(value), sys::GucSource::PGC_S_SESSION);
    // SAFETY: both are C strings, which the server copies.
    unsafe {
        sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            context,
            source,
            action,
            true,
            0,
            false,
        )
    };
}

/// Resolves names in `schemas`. `pg_temp` comes last, so that no temporary object can stand in.
pub fn with_path<T>(schemas: &[String], work: impl FnOnce() -> T) -> T {
    let quoted = schemas.iter().map(|schema| names::quote(schema) + ", ");
    let path = quoted.collect::<String>() + "pg_temp";
    with_settings(&[(c"search_path", &path)], work)
}

const LITERAL_SETTINGS: [&CStr; 3] = [c"DateStyle", c"IntervalStyle", c"TimeZone"];

/// The settings that decide what a literal like `'01/02/2020'` means.
pub fn literal_style() -> [String; 3] {
    LITERAL_SETTINGS.map(|name| {
        // SAFETY: these settings exist, and each value is copied before the next is asked for.
        unsafe { optional(sys::GetConfigOption(name.as_ptr(), false, false)) }.unwrap_or_default()
    })
}

pub fn with_literal_style<T>(style: Option<&[String; 3]>, work: impl FnOnce() -> T) -> T {
    let Some(style) = style else { return work() };
    with_settings(&[0, 1, 2].map(|index| (LITERAL_SETTINGS[index], style[index].as_str())), work)
}

/// Reads and prints SQL the same way in every session, as stored rules require.
pub fn with_fixed_syntax<T>(schemas: &[String], work: impl FnOnce() -> T) -> T {
    let settings = [
        (c"standard_conforming_strings", "on"),
        (c"transform_null_equals", "off"),
        (c"quote_all_identifiers", "off"),
        (c"array_nulls", "on"),
        (c"DateStyle", "ISO, YMD"),
        (c"IntervalStyle", "postgres"),
        (c"TimeZone", "UTC"),
        (c"extra_float_digits", "3"),
        (c"bytea_output", "hex"),
        (c"lc_monetary", "C"),
        (c"xmloption", "content"),
    ];
    with_settings(&settings, || with_path(schemas, work))
}
