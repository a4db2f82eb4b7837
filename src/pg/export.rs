//! Making a Rust function callable by the server.

use pgrx::pg_sys::Oid;
use pgrx::pg_sys::panic::pgrx_extern_c_guard;
pub use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

use super::call::{Call, Reply};
use super::event::Ddl;
use super::reserve;
use super::scope::Scope;
use super::trigger::TriggerCall;

pgrx::pg_module_magic!();

/// Exports a function under a C symbol, which must never change once it is released.
///
/// ```ignore
/// export!(
///     #[function(croft_drop_check)]
///     fn drop_check(tbl: Oid, name: Option<String>, #[absent(false)] cascade: bool) -> Reply { .. }
/// );
/// export!(trigger croft_screen_row => on_row);
/// export!(event_trigger croft_after_ddl => after_ddl);
/// export!(table_constant croft_this_shard_support => is_wanted);
/// export!(worker FAILURE_WORKER: croft_failure_worker => run);
/// export!(on_load => install);
/// ```
///
/// A function's arguments are in the order of its SQL declaration and have the same names;
/// [`super::arguments`] lists their types. One that is no `Option` refuses NULL. An argument that a
/// later release added needs `#[absent(value)]`, because the library also runs under the older
/// declaration until `ALTER EXTENSION UPDATE`.
macro_rules! export {
    (
        $(#[doc = $doc:literal])*
        #[function($symbol:ident)]
        fn $function:ident($($(#[absent($absent:expr)])? $name:ident: $type:ty),* $(,)?) -> $reply:ty
        $body:block
    ) => {
        $(#[doc = $doc])*
        fn $function(_call: &$crate::pg::call::Call) -> $reply {
            let mut _arguments = $crate::pg::arguments::Arguments::new(_call);
            $(let $name: $type = _arguments
                .next(stringify!($name))
                $(.or_else(|| Some($absent)))?
                .unwrap_or_else(|| $crate::pg::arguments::undeclared(stringify!($name)));)*
            $body
        }
        $crate::pg::export!(@symbol function $symbol => $function);
    };
    (trigger $symbol:ident => $function:path) => {
        $crate::pg::export!(@symbol trigger $symbol => $function);
    };
    (event_trigger $symbol:ident => $function:path) => {
        $crate::pg::export!(@symbol event_trigger $symbol => $function);
    };
    (table_constant $symbol:ident => $function:path) => {
        $crate::pg::export!(@symbol table_constant $symbol => $function);
    };
    (worker $main:ident: $symbol:ident => $function:path) => {
        #[allow(unsafe_code)]
        pub const $main: $crate::pg::worker::Main = {
            #[unsafe(export_name = stringify!($symbol))]
            unsafe extern "C-unwind" fn entry(database: $crate::pg::export::Datum) {
                let body: fn($crate::pg::Oid) = $function;
                // SAFETY: this is the outermost Rust frame, and it owns nothing.
                unsafe { $crate::pg::export::worker(database, body) }
            }
            // SAFETY: the symbol is the function above.
            unsafe { $crate::pg::worker::Main::new(stringify!($symbol)) }
        };
    };
    (on_load => $function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = "_PG_init")]
            unsafe extern "C-unwind" fn entry() {
                let body: fn() = $function;
                // SAFETY: this is the outermost Rust frame, and it owns nothing.
                unsafe { $crate::pg::export::on_load(body) }
            }
        };
    };
    (@symbol $kind:ident $symbol:ident => $function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            use $crate::pg::export::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn calling_convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($symbol))]
            unsafe extern "C-unwind" fn entry(call: FunctionCallInfo) -> Datum {
                let body = $function;
                // SAFETY: the server passes a live call to this outermost frame, which owns nothing.
                unsafe { $crate::pg::export::$kind(call, body) }
            }
        };
    };
}
pub(crate) use export;

// The functions below are for `export!` alone. Each must be called from the outermost Rust frame,
// with what the server passed to it.

/// Turns a panic back into a server error.
unsafe fn enter<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's frames own nothing, so an error may jump over them.
    unsafe {
        reserve::fill_or_raise();
        pgrx_extern_c_guard(|| {
            Scope::enter(|| {
                let result = work();
                reserve::raise_if_spent();
                result
            })
        })
    }
}

pub unsafe fn function(call: FunctionCallInfo, body: fn(&Call) -> Reply) -> Datum {
    let call = Call(call);
    // SAFETY: see above.
    unsafe { enter(|| call.answer(body(&call))) }
}

/// The body answers whether a BEFORE row trigger lets its row through.
pub unsafe fn trigger(call: FunctionCallInfo, body: fn(&TriggerCall) -> bool) -> Datum {
    let call = Call(call);
    // SAFETY: see above.
    unsafe {
        enter(|| {
            let call = call.as_trigger();
            call.answer(body(&call))
        })
    }
}

pub unsafe fn event_trigger(call: FunctionCallInfo, body: fn(&Ddl)) -> Datum {
    // SAFETY: see above. The body only borrows the event.
    unsafe { enter(|| body(&Call(call).as_event())) };
    Datum::null()
}

/// A planner support function, which puts the OID of the query's first table in place of a call, if the
/// body wants that table.
pub unsafe fn table_constant(call: FunctionCallInfo, body: fn(Oid) -> bool) -> Datum {
    // SAFETY: see above.
    unsafe { enter(|| super::support::table_constant(&Call(call), body)) }
}

pub unsafe fn worker(database: Datum, body: fn(Oid)) {
    // SAFETY: see above. No scope is open until the worker begins a transaction.
    unsafe {
        reserve::fill_or_raise();
        pgrx_extern_c_guard(|| body(Oid::from_u32(database.value() as u32)))
    }
}

pub unsafe fn on_load(body: fn()) {
    // SAFETY: see above.
    unsafe {
        pgrx_extern_c_guard(|| {
            super::invalidation::install();
            body();
        })
    }
}
