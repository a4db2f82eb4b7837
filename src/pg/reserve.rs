//! Memory that is held back, so that running out of it is an ordinary error.
//!
//! pgrx copies each server error before it unwinds. If that copy fails too, it tries again until
//! the server PANICs. And Rust aborts the process when an allocation of its own fails. Either
//! restarts the whole cluster. The reserves are never touched, so they take address space only.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_char, c_int, c_void};
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use pgrx::{PgSqlErrorCode, pg_sys as sys};

use crate::error::{Error, SqlState};

const MIB: usize = 1024 * 1024;
const OUT_OF_MEMORY: c_int = PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int;
const CANCELED: c_int = PgSqlErrorCode::ERRCODE_QUERY_CANCELED as c_int;

/// A memory context that grows takes the largest of 8, 4, 2 and 1 MiB that it can get, so this
/// leaves some over.
static FOR_THE_ERROR: Reserve = Reserve::new(6 * MIB);
/// Lets Rust go on to the next check for interrupts.
static FOR_RUST: Reserve = Reserve::new(2 * MIB);
/// The cancel that is pending is ours, and stands for a failed allocation.
static RUST_RAN_OUT: AtomicBool = AtomicBool::new(false);

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(code: c_int) -> c_int;
    fn geterrcode() -> c_int;
    fn errmsg(format: *const c_char, ...) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
}

struct Reserve {
    block: AtomicPtr<u8>,
    layout: Layout,
}

impl Reserve {
    const fn new(bytes: usize) -> Self {
        let Ok(layout) = Layout::from_size_align(bytes, 1) else { panic!("no memory is so large") };
        Self { block: AtomicPtr::new(ptr::null_mut()), layout }
    }

    fn fill(&self) -> bool {
        if self.block.load(Relaxed).is_null() {
            // SAFETY: no reserve is empty. `black_box` keeps an unused block from being left out.
            self.block.store(black_box(unsafe { System.alloc(self.layout) }), Relaxed);
        }
        !self.block.load(Relaxed).is_null()
    }

    fn release(&self) -> bool {
        let block = self.block.swap(ptr::null_mut(), Relaxed);
        if !block.is_null() {
            // SAFETY: `fill` allocated it with this layout, and nothing else points to it.
            unsafe { System.dealloc(block, self.layout) }
        }
        !block.is_null()
    }
}

/// Raises without unwinding, so no frame up to the server's may own anything.
pub(super) unsafe fn fill_or_raise() {
    if !(FOR_THE_ERROR.fill() && FOR_RUST.fill()) {
        FOR_THE_ERROR.release();
        // SAFETY: the caller's frames may be jumped over.
        unsafe { report(sys::PGERROR) }
    }
}

/// Raises if a Rust allocation has failed and the server has not noticed yet.
pub(super) fn raise_if_spent() {
    if RUST_RAN_OUT.load(Relaxed) {
        super::check_for_interrupts();
        RUST_RAN_OUT.store(false, Relaxed);
    }
}

/// Raises unless this much could be allocated now. It goes before work on a large input, where one
/// allocation can be more than the reserve makes up for.
pub fn require_room(bytes: usize) {
    if bytes > MIB {
        let room = Reserve::new(bytes);
        if !(room.fill() && room.release()) {
            FOR_THE_ERROR.release();
            Error::new(SqlState::OUT_OF_MEMORY, "out of memory").raise();
        }
    }
}

/// Runs `work` so that an out-of-memory error releases the reserve before anything catches it.
pub(super) fn watching<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(*mut sys::ErrorContextCallback);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the earlier entry belongs to a frame further out.
            unsafe { sys::error_context_stack = self.0 }
        }
    }
    // SAFETY: the entry is on the server's list only while this frame lives.
    unsafe {
        let previous = sys::error_context_stack;
        let mut entry =
            sys::ErrorContextCallback { previous, callback: Some(on_report), arg: ptr::null_mut() };
        let _restore = Restore(previous);
        sys::error_context_stack = &raw mut entry;
        work()
    }
}

unsafe extern "C-unwind" fn on_report(_: *mut c_void) {
    // SAFETY: the server calls this while it makes a report, and this frame owns nothing.
    unsafe {
        if geterrcode() == CANCELED && RUST_RAN_OUT.swap(false, Relaxed) {
            errcode(OUT_OF_MEMORY);
            errmsg(c"out of memory".as_ptr());
        }
        if geterrcode() == OUT_OF_MEMORY {
            FOR_THE_ERROR.release();
        }
    }
}

/// An ERROR jumps over the caller's frames, and a FATAL ends the process.
unsafe fn report(level: u32) {
    // SAFETY: this is `ereport`, which allocates only in memory that the server keeps for it.
    unsafe {
        if errstart(level as c_int, ptr::null()) {
            errcode(OUT_OF_MEMORY);
            errmsg(c"out of memory".as_ptr());
            errfinish(c"reserve.rs".as_ptr(), line!() as c_int, ptr::null());
        }
    }
}

/// The system's allocator. An allocator must not unwind, so one that fails draws on the reserve
/// and has the statement cancelled.
struct Allocator;

#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, expect(dead_code, reason = "unit tests have no server to report to"))]
static ALLOCATOR: Allocator = Allocator;

#[inline(always)]
fn insist(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if block.is_null() { from_the_reserve(&allocate) } else { block }
}

#[cold]
fn from_the_reserve(allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    // SAFETY: sets the flags as the server's signal handler does. A FATAL does not return, so no
    // Rust code sees the allocation fail.
    unsafe {
        if FOR_RUST.release() {
            RUST_RAN_OUT.store(true, Relaxed);
            (sys::QueryCancelPending, sys::InterruptPending) = (1, 1);
        }
        let mut block = allocate();
        if block.is_null() && FOR_THE_ERROR.release() {
            block = allocate();
        }
        if block.is_null() {
            // Ending this connection spares all the others.
            report(sys::FATAL);
        }
        block
    }
}

// SAFETY: each call is passed on to the system's allocator, where a failure changes nothing and so
// may be tried again.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        insist(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        insist(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        insist(|| unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(block, layout) }
    }
}
