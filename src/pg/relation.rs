//! An open relation, and what the relation cache knows of it.

use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys::{self as sys, Oid};

use super::names::{self, found};
use super::nodes::oids;
use super::scope::Scope;
use super::sys as port;
use super::text::from_server;
use crate::error::{Error, SqlState};

#[derive(Clone, Copy)]
pub enum Lock {
    /// Keeps out DDL that changes or drops its columns.
    Read = sys::AccessShareLock as isize,
    /// What a writer holds.
    Write = sys::RowExclusiveLock as isize,
    /// Keeps out DDL, but not writers.
    Alter = sys::ShareUpdateExclusiveLock as isize,
    /// Keeps out writers too.
    Freeze = sys::ShareRowExclusiveLock as isize,
    /// Keeps out readers too, as a change of its columns does.
    Exclusive = sys::AccessExclusiveLock as isize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Table,
    PartitionedTable,
    View,
    MaterializedView,
    ForeignTable,
    Index,
    Other,
}

/// Closed on drop. Its lock stays until the transaction ends. It can be used only during the call
/// or subtransaction that opened it.
pub struct Relation {
    raw: sys::Relation,
    scope: Scope,
}

impl Relation {
    pub fn try_open(id: Oid, lock: Lock) -> Option<Self> {
        // SAFETY: accepts any OID, and gives null if there is no such relation.
        let relation = unsafe { sys::try_relation_open(id, lock as c_int) };
        (!relation.is_null()).then(|| Self { raw: relation, scope: Scope::current() })
    }

    /// Opens it again without the lock manager. The caller must know that it is locked.
    pub(super) unsafe fn try_reopen(id: Oid) -> Option<Self> {
        // SAFETY: this gives null for a relation that is gone, and takes a reference that `drop` releases.
        let relation = unsafe { sys::RelationIdGetRelation(id) };
        (!relation.is_null()).then(|| Self { raw: relation, scope: Scope::current() })
    }

    pub(super) fn raw(&self) -> sys::Relation {
        self.scope.require_open();
        self.raw
    }

    pub fn open(id: Oid, lock: Lock) -> Self {
        Self::try_open(id, lock).unwrap_or_else(|| missing(id).raise())
    }

    fn class(&self) -> &sys::FormData_pg_class {
        // SAFETY: the relation is open; callers copy a field out before calling the server.
        unsafe { &*(*self.raw()).rd_rel }
    }

    pub fn id(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.raw()).rd_id }
    }

    pub fn name(&self) -> String {
        let name = self.class().relname;
        // SAFETY: a name is a C string.
        unsafe { from_server(name.data.as_ptr()) }
    }

    pub fn schema(&self) -> String {
        names::schema(self.class().relnamespace).expect("a locked relation has a schema")
    }

    /// The qualified name, quoted for SQL.
    pub fn sql(&self) -> String {
        format!("{}.{}", names::quote(&self.schema()), names::quote(&self.name()))
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner
    }

    pub fn kind(&self) -> Kind {
        match self.class().relkind as u8 {
            b'r' => Kind::Table,
            b'p' => Kind::PartitionedTable,
            b'v' => Kind::View,
            b'm' => Kind::MaterializedView,
            b'f' => Kind::ForeignTable,
            b'i' | b'I' => Kind::Index,
            _ => Kind::Other,
        }
    }

    pub fn is_temporary(&self) -> bool {
        self.class().relpersistence as u8 == b't'
    }

    pub fn is_partition(&self) -> bool {
        self.class().relispartition
    }

    /// Whether a statement of this session, other than the caller, is reading or writing it.
    pub fn is_in_use(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.raw()).rd_refcnt > 1 }
    }

    /// Whether a running statement of this session writes it.
    pub fn is_being_written(&self) -> bool {
        self.is_in_use() && super::writing::has_writer(self)
    }

    /// The top of its partition tree, which is itself unless it is a partition.
    pub fn root(&self) -> Oid {
        self.ancestors().last().copied().unwrap_or(self.id())
    }

    /// The partitioned tables above it, from its parent up.
    pub fn ancestors(&self) -> Vec<Oid> {
        if !self.is_partition() {
            return Vec::new();
        }
        // SAFETY: the relation is a partition; the result is a fresh list of OIDs.
        unsafe { oids(port::get_partition_ancestors(self.id())) }
    }

    /// The primary key's column numbers; empty if there is none or it is deferrable.
    pub fn primary_key(&self) -> Vec<i16> {
        // SAFETY: the relation is open.
        let index = found(unsafe { port::primary_key_index(self.raw()) });
        index.map_or_else(Vec::new, |index| Self::open(index, Lock::Read).index_columns())
    }

    /// The planner's guess at an ordinary table's rows.
    pub fn estimated_rows(&self) -> f64 {
        let (mut pages, mut rows, mut all_visible) = (0, 0.0, 0.0);
        // SAFETY: the relation is open.
        unsafe {
            sys::estimate_rel_size(
                self.raw(),
                ptr::null_mut(),
                &mut pages,
                &mut rows,
                &mut all_visible,
            )
        };
        rows
    }

    pub fn indexes(&self) -> Vec<Oid> {
        // SAFETY: the relation is open; the result is a fresh list of OIDs.
        unsafe { oids(sys::RelationGetIndexList(self.raw())) }
    }

    /// An index's key columns, with 0 for an expression.
    pub(super) fn index_columns(&self) -> Vec<i16> {
        assert_eq!(self.kind(), Kind::Index);
        // SAFETY: an open index has its pg_index row, with at least that many column numbers.
        unsafe {
            let row = (*self.raw()).rd_index;
            let first: *const i16 = (&raw const (*row).indkey.values).cast();
            std::slice::from_raw_parts(first, (*row).indnkeyatts as usize).to_vec()
        }
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.scope.is_open() {
            // SAFETY: opened once and closed once; after an error the abort closes it.
            unsafe { sys::relation_close(self.raw, sys::NoLock as c_int) }
        }
    }
}

pub fn missing(id: Oid) -> Error {
    let message = format!("relation with OID {} does not exist", id.to_u32());
    Error::new(SqlState::UNDEFINED_TABLE, message)
}

/// The owner, without taking a lock.
pub fn owner_of(id: Oid) -> Option<Oid> {
    // SAFETY: the tuple is read only while it is pinned.
    unsafe {
        let tuple = sys::SearchSysCache1(sys::SysCacheIdentifier::RELOID as i32, id.into());
        if tuple.is_null() {
            return None;
        }
        let owner = (*sys::heap_tuple_get_struct::<sys::FormData_pg_class>(tuple)).relowner;
        sys::ReleaseSysCache(tuple);
        Some(owner)
    }
}

/// The table, which the caller has locked, then its descendants, locked here.
pub fn family(id: Oid, lock: Lock) -> Vec<Oid> {
    // SAFETY: the result is a fresh list of OIDs.
    unsafe { oids(port::find_all_inheritors(id, lock as c_int, ptr::null_mut())) }
}

/// Has every backend rebuild what it cached about the relation, once this transaction commits.
pub fn invalidate(id: Oid) {
    if owner_of(id).is_some() {
        // SAFETY: the relation exists. The command counter makes it take effect here too.
        unsafe {
            sys::CacheInvalidateRelcacheByRelid(id);
            sys::GetCurrentCommandId(true);
            sys::CommandCounterIncrement();
        }
    }
}

pub fn row_type(id: Oid) -> Oid {
    // SAFETY: a catalog lookup that gives 0 for an unknown OID.
    unsafe { sys::get_rel_type_id(id) }
}

/// Takes [`Lock::Freeze`] on the table and its partitions, and answers false where that would wait.
pub fn try_freeze(id: Oid) -> bool {
    // SAFETY: locking a relation that is gone is harmless.
    let lock = |id: Oid| unsafe { sys::ConditionalLockRelationOid(id, Lock::Freeze as _) };
    // SAFETY: with no lock mode it only reads the catalog, and gives a list of OIDs.
    lock(id)
        && unsafe { oids(port::find_all_inheritors(id, 0, ptr::null_mut())) }.into_iter().all(lock)
}

/// It takes no lock.
pub fn is_partition(relation: Oid) -> bool {
    // SAFETY: a catalog lookup that answers false for an unknown OID.
    unsafe { sys::get_rel_relispartition(relation) }
}
