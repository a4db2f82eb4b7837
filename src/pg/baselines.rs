//! Reading and writing `croft.baselines` in the way of [`super::own_table`], so that no loader waits
//! for another or makes it fail.

use std::time::{SystemTime, UNIX_EPOCH};

use pgrx::pg_sys::{self as sys, Datum, Oid};

use super::memory::with_scratch;
use super::relation::{Lock, Relation};
use super::row::print;
use super::text::allocated;
use super::{names, own_table};

/// `tbl`, `name`, `seq`, `level`, and three that name a vacant pin. The first two are indexed.
const TYPES: [Oid; 7] = [
    sys::OIDOID,
    sys::TEXTOID,
    sys::INT8OID,
    sys::NUMERICOID,
    sys::NAMEOID,
    sys::NAMEOID,
    sys::OIDOID,
];

struct Entry {
    address: sys::ItemPointerData,
    seq: i64,
    level: String,
}

pub struct Baselines {
    table: Relation,
    index: Oid,
}

impl Baselines {
    /// `None` under the SQL of a release that had none.
    pub fn open() -> Option<Self> {
        let table = Relation::try_open(names::find_relation("croft", "baselines")?, Lock::Write)?;
        assert!(own_table::has_columns(&table, &TYPES), "croft.baselines has been altered");
        Some(Self { table, index: names::find_relation("croft", "baselines_check")? })
    }

    /// The `last` levels of a check, from the newest back.
    pub fn levels(&self, table: Oid, name: &str, last: usize) -> Vec<String> {
        self.entries(table, Some(name)).into_iter().take(last).map(|entry| entry.level).collect()
    }

    /// Adds `levels`, of which the newest is the last, and deletes what they push out of the `last`.
    /// A row that another loader is deleting is left to it, or to the next.
    pub fn add(&self, table: Oid, name: &str, levels: &[String], last: usize) {
        let earlier = self.entries(table, Some(name));
        // The clock orders loaders that cannot see each other, but it may have been set back.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let first = earlier.first().map_or(0, |newest| newest.seq + 1).max(now as i64);
        for (level, seq) in levels[levels.len().saturating_sub(last)..].iter().zip(first..) {
            self.insert(table, name, seq, level);
        }
        earlier.iter().skip(last.saturating_sub(levels.len())).for_each(|it| self.try_delete(it));
    }

    /// Of one check, or of all. The caller has locked the table's writers out.
    pub fn clear(&self, table: Oid, name: Option<&str>) {
        self.entries(table, name).iter().for_each(|entry| self.try_delete(entry));
    }

    /// From the newest back.
    fn entries(&self, table: Oid, name: Option<&str>) -> Vec<Entry> {
        // SAFETY: the keys have their columns' types, and the rows are those of the vetted table.
        let mut entries = with_scratch(|| unsafe {
            let name = name.map(|it| (sys::F_TEXTEQ, sys::cstring_to_text(allocated(it)).into()));
            let wanted = [(sys::F_OIDEQ, Datum::from(table))].into_iter().chain(name);
            own_table::scan(&self.table, self.index, wanted, usize::MAX, |tuple| {
                let (mut values, mut nulls) = ([Datum::null(); TYPES.len()], [true; TYPES.len()]);
                let columns = (*self.table.raw()).rd_att;
                sys::heap_deform_tuple(tuple, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
                assert!(!nulls[2] && !nulls[3]);
                let (seq, level) = (values[2].value() as i64, print(values[3], sys::NUMERICOID));
                Entry { address: (*tuple).t_self, seq, level }
            })
        });
        entries.sort_by(|one, other| (other.seq, &other.level).cmp(&(one.seq, &one.level)));
        entries
    }

    fn try_delete(&self, entry: &Entry) {
        let mut address = entry.address;
        // SAFETY: the entry has just been read, and is deleted only once it is locked.
        unsafe {
            if own_table::claim(&self.table, address) {
                sys::CatalogTupleDelete(self.table.raw(), &raw mut address);
            }
        }
    }

    fn insert(&self, table: Oid, name: &str, seq: i64, level: &str) {
        // SAFETY: each value has its column's type, and the table's one index is a plain one.
        with_scratch(|| unsafe {
            let (input, text) = (sys::F_NUMERIC_IN.into(), allocated(level));
            let level = sys::OidInputFunctionCall(input, text, Oid::INVALID, -1);
            let (name, none) = (sys::cstring_to_text(allocated(name)).into(), Datum::null());
            let mut values = [table.into(), name, seq.into(), level, none, none, none];
            let mut nulls = [false, false, false, false, true, true, true];
            let columns = (*self.table.raw()).rd_att;
            let tuple = sys::heap_form_tuple(columns, values.as_mut_ptr(), nulls.as_mut_ptr());
            sys::CatalogTupleInsert(self.table.raw(), tuple);
        });
    }
}
