//! Every symbol that the server calls, and the safe function behind it.

use pgrx::pg_guard;
use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

use super::call::{Call, Reply};
use super::{invalidation, settings, transaction};
use crate::{api, capture, manage};

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    settings::install();
    invalidation::install();
    transaction::install(crate::TRANSACTION_HOOKS);
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn croft_failure_worker(database: Datum) {
    crate::failures::worker::run(super::Oid::from_u32(database.value() as u32));
}

/// Each kind of function gets its arguments, and hands back its result, in its own way.
macro_rules! export {
    ($($kind:ident { $($symbol:ident => $function:path,)* })*) => {$($(
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn calling_convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($symbol))]
            unsafe extern "C-unwind" fn entry(call: FunctionCallInfo) -> Datum {
                // SAFETY: this is the outermost Rust frame, and it owns nothing.
                unsafe { pgrx::pg_sys::panic::pgrx_extern_c_guard(|| $kind(&Call(call), $function)) }
            }
        };
    )*)*};
}

fn function(call: &Call, body: fn(&Call) -> Reply) -> Datum {
    call.answer(body(call))
}

/// The body answers whether a BEFORE row trigger lets its row through.
fn trigger(call: &Call, body: fn(&super::trigger::TriggerCall) -> bool) -> Datum {
    let call = call.as_trigger();
    call.answer(body(&call))
}

fn event_trigger(call: &Call, body: fn(&super::event::Ddl)) -> Datum {
    body(&call.as_event());
    Datum::null()
}

export! {
    function {
        croft_add_check => api::manage::add_check,
        croft_set_key => api::manage::set_key,
        croft_drop_check => api::manage::drop_check,
        croft_validate_check => api::manage::validate_check,
        croft_disable_check => api::manage::disable_check,
        croft_enable_check => api::manage::enable_check,
        croft_check_status => api::manage::check_status,
        croft_check_now => api::loads::check_now,
        croft_begin_load => api::loads::begin_load,
        croft_end_load => api::loads::end_load,
        croft_replay => api::loads::replay,
        croft_replaying => api::loads::replaying,
        croft_audit => api::inspect::audit,
        croft_try_check => api::inspect::try_check,
        croft_preview => api::inspect::preview,
        croft_lint => api::inspect::lint,
        croft_failing_rows => api::inspect::failing_rows,
        croft_help => api::inspect::help,
        croft_suggest => api::inspect::suggest,
        croft_apply => api::specs::apply,
        croft_apply_header => api::specs::apply_header,
        croft_import => api::specs::import,
        croft_export => api::specs::export,
        croft_spec_schema => api::specs::spec_schema,
        croft_lint_header => api::specs::lint_header,
    }
    trigger {
        croft_check_definition => api::triggers::check_definition,
        croft_enforce_checks => capture::statement::on_statement,
        croft_screen_row => capture::statement::on_row,
        croft_judge_pending => api::triggers::judge_pending,
        croft_keep_local => api::triggers::keep_local,
    }
    event_trigger {
        croft_before_ddl => manage::ddl::before,
        croft_after_ddl => manage::ddl::after,
        croft_after_drop => manage::ddl::after_drop,
    }
}
