//! A set of keys, compared as their types compare, in little memory.
//!
//! Keys go into a log, where each points back to the last one in its bucket. The log's start moves
//! to a temporary file past `work_mem`. Each bucket has a small Bloom filter, so a new key rarely
//! has to read the file. Keys whose hash is already common are found by their order instead.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};

use super::keys::{Codec, EncodedKey, Hasher};
use super::row::Row;
use super::session::work_mem_bytes;
use super::store::TempFile;

/// 16 MB of buckets: about ten keys each at ten million keys.
const MOST_BUCKETS: usize = 1 << 20;
/// The previous record's offset plus one, the hash, and the key's length.
const HEADER_BYTES: usize = 16;
/// How many keys with one hash a bucket takes.
const MOST_ALIKE: usize = 2;
/// In place of the previous record, for one that is in no bucket.
const UNLINKED: u64 = u64::MAX;
const MOST_IN_RUN: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Bucket {
    /// The last record's offset plus one; 0 if there is none.
    last: u64,
    filter: u64,
}

/// A key that a set did not hold when it was looked up.
pub struct NewKey {
    hash: u32,
    key: EncodedKey,
    /// Its place among the colliding keys, if its bucket has enough with this hash.
    place: Option<Place>,
}

/// A run, and an index in it.
type Place = (usize, usize);

/// The offsets of records in the order of their keys, in runs that are short enough to insert into.
#[derive(Default)]
struct Sorted(Vec<Vec<u64>>);

impl Sorted {
    /// Where a key belongs, or `None` if it is there. `order` compares a record with it.
    fn vacancy(&self, order: impl Fn(u64) -> Ordering) -> Option<Place> {
        let Some((_, earlier)) = self.0.split_last() else {
            return Some((0, 0));
        };
        let run = earlier.partition_point(|run| order(run[run.len() - 1]).is_lt());
        Some((run, self.0[run].binary_search_by(|offset| order(*offset)).err()?))
    }

    fn insert(&mut self, (run, index): Place, offset: u64) {
        if self.0.is_empty() {
            self.0.push(Vec::new());
        }
        self.0[run].insert(index, offset);
        if self.0[run].len() == MOST_IN_RUN {
            let upper = self.0[run].split_off(MOST_IN_RUN / 2);
            self.0.insert(run + 1, upper);
        }
    }
}

pub struct KeySet {
    hasher: Hasher,
    codec: Codec,
    buckets: Vec<Bucket>,
    /// Random, so that no choice of distinct hashes crowds one bucket.
    multiplier: u64,
    colliding: Sorted,
    count: usize,
    file: Option<TempFile>,
    file_bytes: u64,
    tail: Vec<u8>,
}

struct Header {
    previous: u64,
    hash: u32,
    length: usize,
}

impl Header {
    fn read(bytes: &[u8]) -> Self {
        let number = |range: std::ops::Range<usize>| {
            bytes[range].iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte))
        };
        Self { previous: number(0..8), hash: number(8..12) as u32, length: number(12..16) as usize }
    }
}

/// Three bits, chosen apart from the bucket.
fn filter_bits(hash: u32) -> u64 {
    let mixed = u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63)
}

impl KeySet {
    pub fn new(hasher: &Hasher, codec: &Codec) -> Self {
        Self {
            hasher: hasher.clone(),
            codec: codec.clone(),
            buckets: vec![Bucket::default(); 16],
            multiplier: RandomState::new().hash_one(0) | 1,
            colliding: Sorted::default(),
            count: 0,
            file: None,
            file_bytes: 0,
            tail: Vec::new(),
        }
    }

    /// `None` if the set holds these keys. Otherwise what [`Self::insert`] needs to add them next.
    pub fn if_new(&self, keys: Row) -> Option<NewKey> {
        let hash = self.hasher.hash(keys);
        let order = |offset: u64| {
            let bytes = self.read(offset + HEADER_BYTES as u64, self.header(offset).length);
            // SAFETY: the log holds only keys that `insert` has checked against our codec.
            unsafe { self.codec.compare_bytes(keys, &bytes) }.reverse()
        };
        let bucket = self.buckets[self.bucket_of(hash)];
        let mut next =
            if bucket.filter & filter_bits(hash) == filter_bits(hash) { bucket.last } else { 0 };
        let mut alike = 0;
        while let Some(offset) = next.checked_sub(1) {
            let header = self.header(offset);
            if header.hash == hash && order(offset).is_eq() {
                return None;
            }
            alike += usize::from(header.hash == hash);
            next = header.previous;
        }
        let place = if alike < MOST_ALIKE { None } else { Some(self.colliding.vacancy(order)?) };
        Some(NewKey { hash, key: self.codec.encode(keys), place })
    }

    fn bucket_of(&self, hash: u32) -> usize {
        (u64::from(hash).wrapping_mul(self.multiplier) >> 32) as usize % self.buckets.len()
    }

    fn header(&self, offset: u64) -> Header {
        Header::read(&self.read(offset, HEADER_BYTES))
    }

    pub fn insert(&mut self, NewKey { hash, key, place }: NewKey) {
        self.codec.require_own(&key);
        let key = &key.bytes;
        let start = self.tail.len();
        self.tail.extend(
            UNLINKED
                .to_le_bytes()
                .iter()
                .chain(&hash.to_le_bytes())
                .chain(&(key.len() as u32).to_le_bytes())
                .chain(key),
        );
        match place {
            Some(place) => self.colliding.insert(place, self.file_bytes + start as u64),
            None => self.link(start, hash),
        }
        self.count += 1;
        let spills = self.tail.len() > work_mem_bytes();
        // Records in the file cannot be linked anew, so the buckets stop growing at the first spill.
        if self.file.is_none()
            && self.buckets.len() < MOST_BUCKETS
            && (spills || self.count > self.buckets.len())
        {
            self.rebuild(if spills { MOST_BUCKETS } else { self.buckets.len() * 4 });
        }
        if spills {
            self.file.get_or_insert_with(TempFile::new).write_at(self.file_bytes, &self.tail);
            self.file_bytes += self.tail.len() as u64;
            self.tail.clear();
        }
    }

    /// Puts the record at `start` in the tail at the head of its bucket.
    fn link(&mut self, start: usize, hash: u32) {
        let place = self.bucket_of(hash);
        let bucket = &mut self.buckets[place];
        self.tail[start..start + 8].copy_from_slice(&bucket.last.to_le_bytes());
        bucket.last = self.file_bytes + start as u64 + 1;
        bucket.filter |= filter_bits(hash);
    }

    fn rebuild(&mut self, buckets: usize) {
        self.buckets = vec![Bucket::default(); buckets];
        let mut start = 0;
        while start < self.tail.len() {
            let header = Header::read(&self.tail[start..]);
            if header.previous != UNLINKED {
                self.link(start, header.hash);
            }
            start += HEADER_BYTES + header.length;
        }
    }

    fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let Some(file) = self.file.as_ref().filter(|_| offset < self.file_bytes) else {
            return self.tail[(offset - self.file_bytes) as usize..][..length].to_vec();
        };
        let mut bytes = vec![0; length];
        file.read_at(offset, &mut bytes);
        bytes
    }
}
