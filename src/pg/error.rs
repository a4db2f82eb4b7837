//! Raising errors, sending notices, and catching the server's errors.

use std::any::Any;
use std::ffi::{CStr, CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self as sys};

use super::memory::{Backend, Current, new_context, with_scratch};
use super::scope::Scope;
use super::text::{optional, to_message};
use crate::error::{Error, Origin, Result, SqlState};

/// The source location in our reports, by which a caught error is known to be ours. An error that
/// we only pass on for the server has line 0.
const FUNCTION_NAME: &CStr = c"croft_checks";

impl Error {
    pub fn raise(&self) -> ! {
        self.send(sys::PGERROR);
        unreachable!("an ERROR does not return")
    }

    pub fn notice(&self) {
        self.send(sys::NOTICE);
    }

    pub fn warn(&self) {
        self.send(sys::WARNING);
    }

    /// pgrx's own reports cannot set the table and constraint fields, or convert encodings.
    fn send(&self, level: u32) {
        let origin = self.origin.as_deref();
        let texts: [Option<CString>; 7] = [
            Some(&self.message),
            self.detail.as_ref(),
            self.hint.as_ref(),
            origin.map(|origin| &origin.schema),
            origin.map(|origin| &origin.table),
            origin.map(|origin| &origin.constraint),
            origin.and_then(|origin| origin.column.as_ref()),
        ]
        .map(|text| text.map(|text| to_message(text)));
        let [message, detail, hint, schema_name, table_name, constraint_name, column_name] = texts
            .each_ref()
            .map(|text| text.as_ref().map_or(ptr::null_mut(), |text| text.as_ptr().cast_mut()));
        let sixbits = self.code.0.iter().rev().map(|char| c_int::from(char - b'0'));
        let mut data = sys::ErrorData {
            elevel: level as c_int,
            sqlerrcode: sixbits.fold(0, |code, sixbit| code << 6 | sixbit),
            filename: c"error.rs".as_ptr(),
            lineno: if self.is_ours { line!() as c_int } else { 0 },
            funcname: FUNCTION_NAME.as_ptr(),
            message,
            detail,
            hint,
            schema_name,
            table_name,
            constraint_name,
            column_name,
            ..Default::default()
        };
        // SAFETY: the server copies the strings, apart from the two static ones.
        unsafe { sys::ThrowErrorData(&mut data) }
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self) -> T {
        self.unwrap_or_else(|error| error.raise())
    }
}

/// Runs `work` in a subtransaction and catches what it raises, interruptions apart.
pub fn attempt<T>(work: impl FnOnce() -> T) -> Result<T> {
    // Without the message, which may show values that the client may not read.
    subtransaction(true, |code| !code.is_interruption(), work)
        .inspect_err(|error| pgrx::debug1!("croft_checks caught SQLSTATE {:?}", error.code))
}

/// Like [`attempt`], for errors with the wanted SQLSTATEs only.
pub fn attempt_only<T>(wanted: fn(SqlState) -> bool, work: impl FnOnce() -> T) -> Result<T> {
    subtransaction(true, wanted, work)
}

static ATTEMPTS_RAISE: Backend<bool> = Backend::new(false);

/// Inside `work`, an [`attempt`] opens no subtransaction, and so catches nothing.
pub fn without_subtransactions<T>(work: impl FnOnce() -> T) -> T {
    ATTEMPTS_RAISE.during(true, work)
}

/// Runs `work`, then undoes its writes and releases its locks.
pub fn rolled_back<T>(work: impl FnOnce() -> T) -> T {
    subtransaction(false, |_| false, work).or_raise()
}

/// Catches without the cost of a subtransaction, so the locks, pins and snapshots that `work` held
/// are not released. Unless `work` was pure computation, the caller must go on to raise an error,
/// so that the abort releases them.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_only(|code, _| !code.is_interruption(), work)
}

/// Like [`catch`], for the errors whose SQLSTATE and position are wanted. Others go on unchanged.
pub(super) fn catch_only<T>(
    wanted: impl FnOnce(SqlState, u32) -> bool,
    work: impl FnOnce() -> T,
) -> Result<T> {
    // SAFETY: a plain read on the backend's only thread.
    let context = unsafe { sys::CurrentMemoryContext };
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        // SAFETY: it was current before `work` began, so it outlives this call.
        let _current = unsafe { Current::switch_to(context) };
        examine(take_error(payload), wanted)
    })
}

fn subtransaction<T>(
    keep: bool,
    wanted: fn(SqlState) -> bool,
    work: impl FnOnce() -> T,
) -> Result<T> {
    if keep && ATTEMPTS_RAISE.get() {
        return Ok(with_scratch(|| Scope::enter(work)));
    }
    // SAFETY: this is PL/pgSQL's sequence for an exception block. Every path ends the
    // subtransaction and restores the caller's context and resource owner. The scratch context is
    // deleted only after the rollback, which may still look at executor state in it.
    unsafe {
        let (context, owner) = (sys::CurrentMemoryContext, sys::CurrentResourceOwner);
        let scratch = new_context(context, 8192);
        sys::BeginInternalSubTransaction(ptr::null());
        sys::CurrentMemoryContext = scratch;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let result = Scope::enter(work);
            if keep {
                sys::ReleaseCurrentSubTransaction();
            }
            result
        }));
        sys::CurrentMemoryContext = context;
        let outcome = outcome.map_err(take_error);
        if !keep || outcome.is_err() {
            sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (sys::CurrentMemoryContext, sys::CurrentResourceOwner) = (context, owner);
        sys::MemoryContextDelete(scratch);
        outcome.map_err(|taken| examine(taken, |code, _| wanted(code)))
    }
}

/// A server error, or a panic of ours.
type Taken = std::result::Result<*mut sys::ErrorData, Box<dyn Any + Send>>;

fn take_error(payload: Box<dyn Any + Send>) -> Taken {
    if !matches!(payload.downcast_ref(), Some(CaughtError::PostgresError(_))) {
        return Err(payload);
    }
    // SAFETY: pgrx leaves the error on the server's stack, and callers have left ErrorContext.
    unsafe {
        let data = sys::CopyErrorData();
        sys::FlushErrorState();
        Ok(data)
    }
}

/// Converts a wanted error, and throws any other on unchanged.
fn examine(taken: Taken, wanted: impl FnOnce(SqlState, u32) -> bool) -> Error {
    let data = taken.unwrap_or_else(|payload| resume_unwind(payload));
    // SAFETY: `data` is our own copy, whose strings are null or in the database's encoding.
    unsafe {
        let sixbit = |place: usize| b'0' + ((*data).sqlerrcode >> (6 * place) & 0x3F) as u8;
        let code = SqlState(std::array::from_fn(sixbit));
        // For a statement run through SPI, the server moves the position to `internalpos`.
        let position = (*data).cursorpos.max((*data).internalpos).unsigned_abs();
        if !wanted(code, position) {
            sys::ReThrowError(data);
        }
        let origin = optional((*data).constraint_name).map(|constraint| Origin {
            schema: optional((*data).schema_name).unwrap_or_default(),
            table: optional((*data).table_name).unwrap_or_default(),
            constraint,
            column: optional((*data).column_name),
        });
        let error = Error {
            code,
            message: optional((*data).message).unwrap_or_default(),
            detail: optional((*data).detail),
            hint: optional((*data).hint),
            origin: origin.map(Box::new),
            is_ours: (*data).lineno != 0
                && !(*data).funcname.is_null()
                && CStr::from_ptr((*data).funcname) == FUNCTION_NAME,
            position,
        };
        sys::FreeErrorData(data);
        error
    }
}
