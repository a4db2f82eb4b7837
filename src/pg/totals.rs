//! Reading and writing `croft.totals` with no query, in the way of [`super::own_table`].

use std::ffi::{c_char, c_int};
use std::ptr;
use std::rc::Rc;

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::invalidation::Watch;
use super::keys::{Codec, EncodedKey};
use super::layout::Layout;
use super::memory::{Backend, with_scratch};
use super::number::Number;
use super::relation::{Lock, Relation};
use super::row::{Row, Slot};
use super::{names, own_table};

use super::sys as port;
use super::text::{allocated, from_server};

/// `tbl`, `site`, `hash`, `name`, `stamp`, `key` and `sums`. The first three are indexed.
const TYPES: [Oid; 7] = [
    sys::OIDOID,
    sys::INT8OID,
    sys::INT4OID,
    sys::TEXTOID,
    sys::INT8OID,
    sys::BYTEAOID,
    sys::NUMERICARRAYOID,
];
/// A longer key might have to be stored out of line.
const LONGEST_KEY: usize = 1000;

/// The table and its index, as last found and vetted.
static FOUND: Backend<Option<(Rc<Watch>, Oid, Oid)>> = Backend::new(None);

/// One table's totals for one purpose.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    pub table: Oid,
    pub site: i64,
    pub name: &'a str,
}

/// A group's keys, after their types.
#[derive(Clone, Default)]
pub struct StoredKey(Vec<u8>);

pub struct Entry {
    address: sys::ItemPointerData,
    name: String,
    pub hash: u32,
    pub stamp: Option<i64>,
    pub key: StoredKey,
    pub sums: Vec<Number>,
}

impl StoredKey {
    /// `None` for a key that is too long, or is partly kept in its own table's TOAST.
    pub fn new(codec: &Codec, keys: Row, width: usize) -> Option<Self> {
        let is_external = |index| {
            // SAFETY: a datum of variable length points to its header.
            let is_it = |datum: Datum| unsafe { pgrx::varatt_is_1b_e(datum.cast_mut_ptr()) };
            keys.attribute(index).attlen == -1 && keys.datum(index).is_some_and(is_it)
        };
        let EncodedKey { bytes, .. } = codec.encode(keys);
        (bytes.len() <= LONGEST_KEY && !(0..width).any(is_external))
            .then(|| Self([codec.signature(), bytes].concat()))
    }

    pub fn matches(&self, codec: &Codec, keys: Row) -> bool {
        // SAFETY: only `new` and our table make one, and its start shows that it has the codec's types.
        self.0
            .strip_prefix(&codec.signature()[..])
            .is_some_and(|bytes| unsafe { codec.compare_bytes(keys, bytes) }.is_eq())
    }
}

/// A hash that is the same in every release.
pub fn stable_hash(text: &str) -> i64 {
    // SAFETY: it reads so many bytes.
    unsafe {
        port::hash_bytes_extended(text.as_ptr(), text.len().min(c_int::MAX as usize) as c_int, 0)
            as i64
    }
}

pub struct Store {
    table: Relation,
    index: Oid,
}

impl Store {
    /// `None` under the SQL of a release that had none.
    pub fn open() -> Option<Self> {
        if let Some((watch, table, index)) = FOUND.with(|found| found.clone())
            && !watch.is_stale()
            && let Some(table) = Relation::try_open(table, Lock::Write)
            && !watch.is_stale()
        {
            return Some(Self { table, index });
        }
        let (id, watch) = (names::find_relation("croft", "totals")?, Watch::new());
        watch.relation(id);
        let table = Relation::try_open(id, Lock::Write)?;
        let index = names::find_relation("croft", "totals_group")?;
        assert!(own_table::has_columns(&table, &TYPES), "croft.totals has been altered");
        FOUND.replace(Some((Rc::new(watch), id, index)));
        Some(Self { table, index })
    }

    /// Goes stale when an entry with a stamp and sums comes or goes.
    pub fn watch_bases(&self) -> Watch {
        let watch = Watch::new();
        watch.relation(self.table.id());
        watch
    }

    fn announce(&self, stamp: Option<i64>, sums: &[Number]) {
        if stamp.is_some() && !sums.is_empty() {
            // SAFETY: the table is open. The command counter makes it take effect here too.
            unsafe {
                sys::CacheInvalidateRelcache(self.table.raw());
                sys::CommandCounterIncrement();
            }
        }
    }

    /// Those that are committed by now or are ours, up to `limit`. With no `hash`, of every group.
    pub fn entries(&self, shelf: Shelf, hash: Option<u32>, limit: usize) -> Vec<Entry> {
        self.scan(shelf.table, Some(shelf.site), hash, limit)
    }

    /// Of any site, if they are not busy.
    pub fn delete_of_table(&self, table: Oid, is_unwanted: impl Fn(&str) -> bool) {
        let all = self.scan(table, None, None, usize::MAX);
        all.iter()
            .filter(|entry| is_unwanted(&entry.name))
            .for_each(|entry| _ = self.try_delete(entry));
    }

    fn scan(&self, table: Oid, site: Option<i64>, hash: Option<u32>, limit: usize) -> Vec<Entry> {
        let wanted = [
            (sys::F_OIDEQ, Some(table.into())),
            (sys::F_INT8EQ, site.map(Datum::from)),
            (sys::F_INT4EQ, hash.map(|hash| Datum::from(hash as i32))),
        ];
        let wanted = wanted.into_iter().map_while(|(function, value)| Some((function, value?)));
        // SAFETY: the keys have their columns' types, and the rows are the table's.
        unsafe { own_table::scan(&self.table, self.index, wanted, limit, |tuple| self.read(tuple)) }
    }

    unsafe fn read(&self, tuple: sys::HeapTuple) -> Entry {
        let (mut values, mut nulls) = ([Datum::null(); TYPES.len()], [true; TYPES.len()]);
        let (mut sums, mut count) = (ptr::null_mut(), 0);
        // SAFETY: the caller passes a row of the table, whose types are known. With no array for
        // them, a NULL among the sums raises.
        unsafe {
            sys::heap_deform_tuple(
                tuple,
                (*self.table.raw()).rd_att,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            assert!(!nulls[3] && !nulls[5] && !nulls[6]);
            let array = sys::pg_detoast_datum(values[6].cast_mut_ptr()).cast();
            sys::deconstruct_array(
                array,
                sys::NUMERICOID,
                -1,
                false,
                b'i' as c_char,
                &mut sums,
                ptr::null_mut(),
                &mut count,
            );
            Entry {
                address: (*tuple).t_self,
                name: from_server(sys::text_to_cstring(values[3].cast_mut_ptr())),
                hash: values[2].value() as u32,
                stamp: (!nulls[4]).then(|| values[4].value() as i64),
                key: StoredKey(
                    pgrx::varlena_to_byte_slice(sys::pg_detoast_datum(values[5].cast_mut_ptr()))
                        .to_vec(),
                ),
                sums: (0..count as usize).map(|index| Number::copy(*sums.add(index))).collect(),
            }
        }
    }

    /// Locks the entry, unless another transaction has it or has replaced it. It must have been read
    /// in this statement.
    fn claim(&self, entry: &Entry) -> bool {
        // SAFETY: only a scan of this table makes an entry.
        unsafe { own_table::claim(&self.table, entry.address) }
    }

    /// Answers false if the entry is busy.
    pub fn try_update(&self, shelf: Shelf, entry: &Entry, sums: &[Number]) -> bool {
        let mut address = entry.address;
        let is_ours = self.claim(entry);
        if is_ours {
            // SAFETY: the row is locked, and the tuple has the table's columns.
            with_scratch(|| unsafe {
                let tuple = self.tuple(shelf, entry.hash, entry.stamp, &entry.key, sums);
                sys::CatalogTupleUpdate(self.table.raw(), &raw mut address, tuple);
            });
        }
        is_ours
    }

    /// Answers false if the entry is busy.
    pub fn try_delete(&self, entry: &Entry) -> bool {
        let mut address = entry.address;
        // SAFETY: the row is locked.
        self.claim(entry)
            .then(|| unsafe { sys::CatalogTupleDelete(self.table.raw(), &raw mut address) })
            .inspect(|()| self.announce(entry.stamp, &entry.sums))
            .is_some()
    }

    pub fn insert(
        &self,
        shelf: Shelf,
        hash: u32,
        stamp: Option<i64>,
        key: &StoredKey,
        sums: &[Number],
    ) {
        // SAFETY: the tuple has the table's columns, and its one index is a plain one.
        with_scratch(|| unsafe {
            sys::CatalogTupleInsert(self.table.raw(), self.tuple(shelf, hash, stamp, key, sums))
        });
        self.announce(stamp, sums);
    }

    fn tuple(
        &self,
        shelf: Shelf,
        hash: u32,
        stamp: Option<i64>,
        key: &StoredKey,
        sums: &[Number],
    ) -> sys::HeapTuple {
        let mut sums: Vec<Datum> = sums.iter().map(Number::datum).collect();
        // SAFETY: each value has its column's type. A bytea is laid out as a text is.
        unsafe {
            let mut values: [Datum; TYPES.len()] = [
                shelf.table.into(),
                shelf.site.into(),
                (hash as i32).into(),
                sys::cstring_to_text(allocated(shelf.name)).into(),
                stamp.unwrap_or(0).into(),
                sys::cstring_to_text_with_len(key.0.as_ptr().cast(), key.0.len() as c_int).into(),
                sys::construct_array(
                    sums.as_mut_ptr(),
                    sums.len() as c_int,
                    sys::NUMERICOID,
                    -1,
                    false,
                    b'i' as c_char,
                )
                .into(),
            ];
            let mut nulls = [false, false, false, false, stamp.is_none(), false, false];
            sys::heap_form_tuple(
                (*self.table.raw()).rd_att,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            )
        }
    }
}

/// Shows `visit` a row of the first `width` columns of `keys`, and then `sums`, which `layout` describes.
pub fn with_sums<T>(
    layout: &Rc<Layout>,
    (keys, width): (Option<Row>, usize),
    sums: &[Number],
    visit: impl FnOnce(Row) -> T,
) -> T {
    let row_type = &layout.row_type;
    assert!(width + sums.len() == row_type.width() && (keys.is_some() || width == 0));
    assert!(
        (width..row_type.width()).all(|index| row_type.type_at(index) == Some(sys::NUMERICOID))
    );
    keys.iter().for_each(|keys| row_type.require_leading(*keys, width));
    with_scratch(|| {
        let values = (0..width)
            .map(|index| keys?.datum(index))
            .chain(sums.iter().map(|sum| Some(sum.datum())));
        let mut slot = Slot::for_values(layout);
        // SAFETY: the values have just been shown to be what the layout describes.
        visit(unsafe { slot.fill(values) })
    })
}
