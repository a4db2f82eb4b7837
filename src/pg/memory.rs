//! Memory contexts, and state that lives as long as the backend.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pgrx::pg_sys::{self as sys, MemoryContext};

/// A memory context that is deleted on drop.
pub struct Arena {
    pub(super) context: MemoryContext,
    /// On an error, leave the context for the abort to delete: the abort still reads what is in it.
    leave_to_abort: bool,
}

pub(super) unsafe fn new_context(parent: MemoryContext, first_block: usize) -> MemoryContext {
    const LARGEST_BLOCK: usize = 8 * 1024 * 1024;
    // SAFETY: the caller passes a live context, and the name is static as the server requires.
    unsafe {
        sys::AllocSetContextCreateInternal(
            parent,
            c"croft_checks".as_ptr(),
            0,
            first_block,
            LARGEST_BLOCK,
        )
    }
}

impl Arena {
    /// For what is cached across transactions.
    pub fn lasting() -> Self {
        Self {
            // SAFETY: set before any extension loads, and never changed.
            context: unsafe { new_context(sys::TopMemoryContext, 1024) },
            leave_to_abort: false,
        }
    }

    /// `parent` must outlive the result.
    pub(super) unsafe fn inside(parent: MemoryContext) -> Self {
        // SAFETY: the caller passes a live context.
        Self { context: unsafe { new_context(parent, 8192) }, leave_to_abort: true }
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`.
        let _current = unsafe { Current::switch_to(self.context) };
        work()
    }
}

/// Runs `work` in a new memory context, and then frees all that it allocated there.
pub(super) fn with_scratch<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the current context outlives this call, and the arena does not.
    unsafe { Arena::inside(sys::CurrentMemoryContext) }.enter(work)
}

impl Drop for Arena {
    fn drop(&mut self) {
        if !(self.leave_to_abort && std::thread::panicking()) {
            // SAFETY: the context is ours, and `enter` borrows `self`, so it is not current.
            unsafe { sys::MemoryContextDelete(self.context) }
        }
    }
}

/// Makes a context current until dropped.
pub(super) struct Current(MemoryContext);

impl Current {
    pub unsafe fn switch_to(context: MemoryContext) -> Self {
        // SAFETY: the caller passes a context that outlives the result.
        Self(unsafe { sys::MemoryContextSwitchTo(context) })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: the earlier context outlives the scope that left it.
        unsafe { sys::CurrentMemoryContext = self.0 }
    }
}

/// A `static` for one backend. Unlike a thread-local it has no destructor, which would run after
/// the server has shut its memory down.
pub struct Backend<T>(ManuallyDrop<RefCell<T>>);

// SAFETY: every method panics on any thread but the first that called one.
unsafe impl<T> Sync for Backend<T> {}

/// The part of the backend thread's stack that it has been seen to use. An address inside it
/// identifies the thread in a few instructions, where a thread-local in a library costs a call.
static STACK_LOW: AtomicUsize = AtomicUsize::new(usize::MAX);
static STACK_HIGH: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
fn require_backend_thread() {
    let marker = std::mem::MaybeUninit::<u8>::uninit();
    let here = marker.as_ptr().addr();
    if here < STACK_LOW.load(Relaxed) || here > STACK_HIGH.load(Relaxed) {
        note_stack_address(here);
    }
}

#[cold]
fn note_stack_address(address: usize) {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    thread_local!(static IS_BACKEND: Cell<bool> = const { Cell::new(false) });
    assert!(IS_BACKEND.get() || !CLAIMED.swap(true, Relaxed), "used outside the backend's thread");
    IS_BACKEND.set(true);
    STACK_LOW.fetch_min(address, Relaxed);
    STACK_HIGH.fetch_max(address, Relaxed);
}

impl<T> Backend<T> {
    pub const fn new(value: T) -> Self {
        Self(ManuallyDrop::new(RefCell::new(value)))
    }

    /// `work` must not call the server, which could call back and borrow again.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        require_backend_thread();
        work(&mut self.0.borrow_mut())
    }
}

impl<T: Copy> Backend<T> {
    pub fn get(&self) -> T {
        self.with(|value| *value)
    }
}

impl<T> Backend<T> {
    /// Holds `value` while `work` runs, and then the earlier one again, even if `work` raises.
    pub fn during<R>(&'static self, value: T, work: impl FnOnce() -> R) -> R {
        struct Restore<T: 'static>(&'static Backend<T>, Option<T>);
        impl<T> Drop for Restore<T> {
            fn drop(&mut self) {
                self.1.take().map(|earlier| self.0.replace(earlier));
            }
        }
        let _restore = Restore(self, Some(self.replace(value)));
        work()
    }

    pub fn replace(&self, value: T) -> T {
        require_backend_thread();
        self.0.replace(value)
    }
}

#[cfg(test)]
mod tests {
    use super::Backend;

    #[test]
    fn a_second_thread_cannot_reach_a_backends_state() {
        static STATE: Backend<u8> = Backend::new(1);
        assert_eq!(STATE.replace(2), 1);
        assert!(std::thread::spawn(|| STATE.get()).join().is_err());
        assert!(std::thread::spawn(|| STATE.replace(3)).join().is_err());
        assert_eq!(STATE.get(), 2);
    }
}
