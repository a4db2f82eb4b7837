//! The `croft_checks.*` settings.

use std::ffi::{CStr, CString};

use crate::pg::Oid;
use crate::pg::settings::{self, GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};

#[derive(Clone, Copy, PartialEq, PostgresGucEnum)]
pub enum ErrorFormat {
    #[name = c"text"]
    Text,
    #[name = c"json"]
    Json,
}

#[derive(Clone, Copy, PartialEq, PostgresGucEnum)]
pub enum MessageLevel {
    #[name = c"notice"]
    Notice,
    #[name = c"warning"]
    Warning,
}

pub static ERROR_FORMAT: GucSetting<ErrorFormat> =
    GucSetting::<ErrorFormat>::new(ErrorFormat::Text);
pub static MESSAGE_LEVEL: GucSetting<MessageLevel> =
    GucSetting::<MessageLevel>::new(MessageLevel::Notice);
static SAMPLE_ROWS: GucSetting<i32> = GucSetting::<i32>::new(20);
pub static QUARANTINE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static FAILURE_LOG_SIZE: GucSetting<i32> = GucSetting::<i32>::new(10_000);
pub static TRACK_TIMING: GucSetting<bool> = GucSetting::<bool>::new(false);

/// Kept in a setting so that it follows rollbacks, and so that `DISCARD ALL` clears it.
static OPEN_LOADS: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
const OPEN_LOADS_NAME: &CStr = c"croft_checks.open_loads";

pub fn install() {
    GucRegistry::define_enum_guc(
        c"croft_checks.error_format",
        c"Whether a failed check's DETAIL is text or one JSON object.",
        c"",
        &ERROR_FORMAT,
        GucContext::Userset,
        GucFlags::empty(),
    );
    GucRegistry::define_enum_guc(
        c"croft_checks.message_level",
        c"The level at which warnings and quarantines are reported.",
        c"",
        &MESSAGE_LEVEL,
        GucContext::Userset,
        GucFlags::empty(),
    );
    GucRegistry::define_int_guc(
        c"croft_checks.sample_rows",
        c"How many failing rows a report may show.",
        c"0 keeps rows out of errors and logs.",
        &SAMPLE_ROWS,
        0,
        1000,
        GucContext::Userset,
        GucFlags::empty(),
    );
    GucRegistry::define_bool_guc(
        c"croft_checks.quarantine",
        c"Whether quarantining checks set rows aside.",
        c"When off, they reject the statement instead.",
        &QUARANTINE,
        GucContext::Userset,
        GucFlags::empty(),
    );
    GucRegistry::define_int_guc(
        c"croft_checks.failure_log_size",
        c"How many records croft.failures and croft.history each keep in each database.",
        c"0 turns recording off.",
        &FAILURE_LOG_SIZE,
        0,
        i32::MAX,
        GucContext::Suset,
        GucFlags::empty(),
    );
    GucRegistry::define_bool_guc(
        c"croft_checks.track_timing",
        c"Whether croft.stats gets the time that each check takes.",
        c"",
        &TRACK_TIMING,
        GucContext::Userset,
        GucFlags::empty(),
    );
    GucRegistry::define_string_guc(
        OPEN_LOADS_NAME,
        c"The tables on which this connection has called croft.begin_load.",
        c"",
        &OPEN_LOADS,
        GucContext::Suset,
        GucFlags::NO_SHOW_ALL | GucFlags::DISALLOW_IN_FILE,
    );
    settings::reserve_prefix(c"croft_checks");
}

pub fn sample_rows() -> usize {
    SAMPLE_ROWS.get().unsigned_abs() as usize
}

pub fn open_loads() -> Vec<Oid> {
    let list = OPEN_LOADS.get().unwrap_or_default();
    let numbers = list.to_str().unwrap_or_default().split(',');
    numbers.filter_map(|number| number.parse().ok()).map(Oid::from_u32).collect()
}

pub fn set_open_loads(tables: &[Oid]) {
    let numbers: Vec<String> = tables.iter().map(|table| table.to_u32().to_string()).collect();
    settings::set_as_superuser(OPEN_LOADS_NAME, &numbers.join(","));
}
