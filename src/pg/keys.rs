//! Comparing and hashing values as their types do.

use std::cmp::Ordering;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::layout::Layout;
use super::memory::{Arena, with_scratch};
use super::names::found;
use super::nodes::allocate;
use super::row::Row;
use super::row_type::{Verified, can_pass_as};
use super::sys as port;

/// What a type's default operator classes offer.
pub struct Operators {
    pub equality: Option<Oid>,
    pub comparison: Option<Oid>,
    pub hash: Option<Oid>,
}

pub fn operators(type_id: Oid) -> Operators {
    let wanted = sys::TYPECACHE_EQ_OPR | sys::TYPECACHE_CMP_PROC | sys::TYPECACHE_HASH_PROC;
    // SAFETY: type cache entries are never freed; an unknown type raises.
    let entry = unsafe { &*sys::lookup_type_cache(type_id, wanted as i32) };
    Operators {
        equality: found(entry.eq_opr),
        comparison: found(entry.cmp_proc),
        // The cache offers a hash function only if it agrees with that equality.
        hash: found(entry.hash_proc).or_else(|| stand_in_hash(base_type(type_id))),
    }
}

/// For the built-in types that have no hash function, but whose equal values have equal bytes.
fn stand_in_hash(type_id: Oid) -> Option<Oid> {
    match type_id {
        sys::BITOID | sys::VARBITOID => Some(Oid::from_u32(sys::F_HASHVARLENA)),
        sys::MONEYOID => Some(Oid::from_u32(sys::F_HASHINT8)),
        _ => None,
    }
}

/// The type under any domains.
pub fn base_type(type_id: Oid) -> Oid {
    // SAFETY: a catalog lookup, which raises for an unknown type.
    unsafe { sys::getBaseType(type_id) }
}

pub fn is_number(type_id: Oid) -> bool {
    [
        sys::INT2OID,
        sys::INT4OID,
        sys::INT8OID,
        sys::FLOAT4OID,
        sys::FLOAT8OID,
        sys::NUMERICOID,
        sys::MONEYOID,
    ]
    .contains(&base_type(type_id))
}

pub fn is_json(type_id: Oid) -> bool {
    base_type(type_id) == sys::JSONOID
}

pub fn is_jsonb(type_id: Oid) -> bool {
    base_type(type_id) == sys::JSONBOID
}

/// Whether the server's own functions on this type only compute: none pins a cache entry, opens a
/// relation or keeps library state that an error would leave behind.
pub fn is_plain_data(type_id: Oid) -> bool {
    // SAFETY: catalog lookups, which raise for an unknown type.
    let element = unsafe {
        let base = sys::getBaseType(type_id);
        found(sys::get_element_type(base)).map_or(base, |element| sys::getBaseType(element))
    };
    !b"CP".contains(&category(element)) && element != sys::XMLOID
}

pub fn is_string(type_id: Oid) -> bool {
    category(type_id) == b'S'
}

/// Such as `record`, which no column can have.
pub fn is_pseudo_type(type_id: Oid) -> bool {
    category(type_id) == b'P'
}

fn category(type_id: Oid) -> u8 {
    // SAFETY: a catalog lookup, which raises for an unknown type.
    unsafe { sys::TypeCategory(type_id) as u8 }
}

/// A support function, looked up once. It lives in the memory context that was then current.
#[derive(Clone, Copy)]
pub(super) struct Support {
    pub info: *mut sys::FmgrInfo,
    pub collation: Oid,
}

impl Support {
    pub fn new(function: Oid, collation: Oid) -> Self {
        let info = allocate(sys::FmgrInfo::default());
        // SAFETY: fills the struct, or raises for an unknown function.
        unsafe { sys::fmgr_info(function, info) };
        Self { info, collation }
    }
}

/// Hashes a row of keys.
#[derive(Clone)]
pub struct Hasher {
    functions: Rc<[Option<Support>]>,
    verified: Verified,
    _arena: Rc<Arena>,
}

impl Hasher {
    /// Takes each column's hash function and collation. A column without one is left out.
    pub fn new(functions: impl IntoIterator<Item = (Option<Oid>, Oid)>) -> Self {
        let arena = Arena::lasting();
        let look_up =
            |(function, collation): (Option<Oid>, Oid)| Some(Support::new(function?, collation));
        Self {
            functions: functions.into_iter().map(|each| arena.enter(|| look_up(each))).collect(),
            verified: Verified::default(),
            _arena: Rc::new(arena),
        }
    }

    /// By each type's default equality, for the first `width` columns.
    pub fn for_keys(keys: &Layout, width: usize) -> Self {
        let function =
            |column: &super::layout::Column| (operators(column.type_id).hash, column.collation);
        Self::new(keys.columns().take(width).map(function).collect::<Vec<_>>())
    }

    /// By its type's default equality, for the first column of rows like this.
    pub fn for_first_of(row: Row) -> Self {
        let column = row.attribute(0);
        Self::new([(operators(column.atttypid).hash, column.attcollation)])
    }

    pub fn hash(&self, keys: Row) -> u32 {
        let fits = |(index, function): (usize, &Option<Support>)| {
            // SAFETY: the struct lives in our arena.
            let id = function.map(|function| unsafe { (*function.info).fn_oid });
            id.is_none_or(|id| can_hash(id, keys.attribute(index).atttypid))
        };
        let all_fit = || self.functions.iter().enumerate().all(fits);
        assert!(self.verified.check(keys, all_fit), "keys have the wrong types");
        let hash_column = |(index, function): (usize, &Option<Support>)| {
            let (function, datum) = ((*function)?, keys.datum(index)?);
            // SAFETY: the function takes this column's type.
            Some(
                unsafe { sys::FunctionCall1Coll(function.info, function.collation, datum) }.value()
                    as u32,
            )
        };
        let hashes = self.functions.iter().enumerate().map(hash_column);
        hashes
            .fold(0, |all: u32, hash| all.wrapping_mul(0x9E37_79B1).wrapping_add(hash.unwrap_or(0)))
    }
}

/// A type's own hash function may be declared for another type with the same representation.
fn can_hash(function: Oid, type_id: Oid) -> bool {
    let (mut arguments, mut count) = (std::ptr::null_mut(), 0);
    operators(type_id).hash == Some(function)
        // SAFETY: a catalog lookup, which gives `count` types or raises.
        || unsafe {
            sys::get_func_signature(function, &mut arguments, &mut count) == sys::INT4OID
                && count == 1
                && can_pass_as(type_id, *arguments)
        }
}

/// A copy of a row's keys, which only a [`Codec`] for the same types reads.
pub struct EncodedKey {
    pub(super) bytes: Vec<u8>,
    types: Rc<[Oid]>,
}

/// Turns a row of keys into bytes, and compares a row with such bytes. NULL equals NULL.
#[derive(Clone)]
pub struct Codec {
    comparisons: Rc<[Support]>,
    types: Rc<[Oid]>,
    verified: Verified,
    _arena: Rc<Arena>,
}

impl Codec {
    /// For the first `width` columns, which must be sortable.
    pub fn new(keys: &Layout, width: usize) -> Self {
        let arena = Arena::lasting();
        let look_up = |column: &super::layout::Column| {
            Support::new(
                operators(column.type_id).comparison.expect("keys are sortable"),
                column.collation,
            )
        };
        Self {
            types: keys.columns().take(width).map(|column| column.type_id).collect(),
            comparisons: arena.enter(|| keys.columns().take(width).map(look_up).collect()),
            verified: Verified::default(),
            _arena: Rc::new(arena),
        }
    }

    fn require_keys(&self, keys: Row) {
        let types = || (0..self.types.len()).map(|index| keys.attribute(index).atttypid);
        let same = || types().eq(self.types.iter().copied());
        assert!(self.verified.check(keys, same), "keys have the wrong types");
    }

    /// The types, as bytes to be stored before a key's.
    pub(super) fn signature(&self) -> Vec<u8> {
        let count = (self.types.len() as u32).to_le_bytes();
        count
            .into_iter()
            .chain(self.types.iter().flat_map(|id| id.to_u32().to_le_bytes()))
            .collect()
    }

    pub(super) fn require_own(&self, key: &EncodedKey) {
        assert!(key.types == self.types, "a key was encoded for other types");
    }

    pub fn encode(&self, keys: Row) -> EncodedKey {
        self.require_keys(keys);
        let mut bytes = Vec::new();
        for index in 0..self.comparisons.len() {
            let (datum, attribute) = (keys.datum(index), keys.attribute(index));
            let (value, null) = (datum.unwrap_or(Datum::null()), datum.is_none());
            let (by_value, length) = (attribute.attbyval, attribute.attlen.into());
            let start = bytes.len();
            // SAFETY: the server writes as many bytes as it has just said that it needs.
            unsafe {
                bytes.resize(start + port::datumEstimateSpace(value, null, by_value, length), 0);
                port::datumSerialize(
                    value,
                    null,
                    by_value,
                    length,
                    &mut bytes[start..].as_mut_ptr().cast(),
                );
            }
        }
        EncodedKey { bytes, types: Rc::clone(&self.types) }
    }

    pub fn equals(&self, keys: Row, encoded: &EncodedKey) -> bool {
        self.require_own(encoded);
        // SAFETY: the bytes were encoded for our types.
        unsafe { self.compare_bytes(keys, &encoded.bytes) }.is_eq()
    }

    /// `encoded` must be the bytes of a key that passed [`Self::require_own`].
    pub(super) unsafe fn compare_bytes(&self, keys: Row, encoded: &[u8]) -> Ordering {
        self.require_keys(keys);
        let mut at = encoded.as_ptr().cast_mut().cast();
        // SAFETY: reads back one datum for each that `encode` wrote, of the same type.
        with_scratch(|| unsafe {
            let mut orders = self.comparisons.iter().enumerate().map(|(index, compare)| {
                let mut null = false;
                let stored = port::datumRestore(&mut at, &mut null);
                match keys.datum(index) {
                    Some(datum) if !null => {
                        let order =
                            sys::FunctionCall2Coll(compare.info, compare.collation, datum, stored);
                        (order.value() as i32).cmp(&0)
                    }
                    datum => datum.is_none().cmp(&null),
                }
            });
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        })
    }
}

/// Whether its values are equal though they differ in trailing spaces.
pub fn is_blank_padded(type_id: Oid) -> bool {
    base_type(type_id) == sys::BPCHAROID
}
