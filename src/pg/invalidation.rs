//! Learning that something cached is out of date.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use pgrx::pg_guard;
use pgrx::pg_sys::{self as sys, Datum, Oid, SysCacheIdentifier as Cache};

use super::memory::Backend;

static WATCHERS: Backend<BTreeMap<u32, Vec<Weak<Cell<bool>>>>> = Backend::new(BTreeMap::new());
/// Counts changes to functions, operators, schemas, roles and foreign servers, which are rare.
static OBJECTS_CHANGED: Backend<u64> = Backend::new(0);
/// Counted apart, because every `CREATE TABLE` makes a type, and most watches need not notice.
static TYPES_CHANGED: Backend<u64> = Backend::new(0);

/// Goes stale when anything that it watches changes. Watch a relation before reading it.
pub struct Watch {
    stale: Rc<Cell<bool>>,
    objects: u64,
    types: u64,
    watches_types: Cell<bool>,
}

impl Watch {
    pub fn new() -> Self {
        Self {
            stale: Rc::default(),
            objects: OBJECTS_CHANGED.get(),
            types: TYPES_CHANGED.get(),
            watches_types: Cell::new(false),
        }
    }

    pub fn relation(&self, relation: Oid) {
        WATCHERS.with(|watchers| {
            let flags = watchers.entry(relation.to_u32()).or_default();
            if flags.len() == flags.capacity() {
                flags.retain(|flag| flag.strong_count() > 0);
            }
            flags.push(Rc::downgrade(&self.stale));
        });
    }

    pub fn types(&self) {
        self.watches_types.set(true);
    }

    pub fn is_stale(&self) -> bool {
        self.stale.get()
            || self.objects != OBJECTS_CHANGED.get()
            || (self.watches_types.get() && self.types != TYPES_CHANGED.get())
    }
}

/// Takes in other backends' changes. Locking does so too, unless the lock was already held.
pub fn catch_up() {
    // SAFETY: may be called anywhere inside a transaction.
    unsafe { sys::AcceptInvalidationMessages() }
}

pub(super) fn install() {
    let caches = [
        Cache::PROCOID,
        Cache::OPEROID,
        Cache::NAMESPACEOID,
        Cache::AUTHOID,
        Cache::AUTHMEMROLEMEM,
        Cache::FOREIGNSERVEROID,
        Cache::TYPEOID,
    ];
    // SAFETY: the callbacks are static, and the library is never unloaded.
    unsafe {
        sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null());
        for cache in caches {
            sys::CacheRegisterSyscacheCallback(cache as i32, Some(object_changed), Datum::null());
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn relation_changed(_argument: Datum, relation: Oid) {
    if relation == Oid::INVALID {
        OBJECTS_CHANGED.with(|count| *count += 1);
        WATCHERS.with(BTreeMap::clear);
    }
    let flags = WATCHERS.with(|watchers| watchers.remove(&relation.to_u32()));
    for flag in flags.iter().flatten().filter_map(Weak::upgrade) {
        flag.set(true);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn object_changed(_argument: Datum, cache: i32, _hash: u32) {
    let counter = if cache == Cache::TYPEOID as i32 { &TYPES_CHANGED } else { &OBJECTS_CHANGED };
    counter.with(|count| *count += 1);
}
