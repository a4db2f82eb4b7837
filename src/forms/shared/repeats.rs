//! Thinning a large batch to the rows whose key may repeat. Grouping all of it would spill to disk.

use crate::check::compiled::Compiled;
use crate::check::{Check, keys};
use crate::pg::row::Row;
use crate::pg::session::work_mem_bytes;
use crate::pg::store::Rows;

/// Fewer are grouped in memory.
const MANY_ROWS: u64 = 50_000;
/// With so many for each row, one row in 32 is kept for nothing.
const BITS_PER_ROW: u64 = 32;
const LEAST_BITS_PER_ROW: u64 = 2;

/// The rows that share a bit of their key's hash with another, and how many rows count in all.
/// `None` if that would not pay.
pub fn candidates(check: &Check, compiled: &Compiled, rows: &Rows) -> Option<(Rows, u64)> {
    let bits = (rows.len() * BITS_PER_ROW).min(work_mem_bytes() as u64 * 4).min(1 << 32);
    if rows.len() < MANY_ROWS
        || bits < rows.len() * LEAST_BITS_PER_ROW
        || compiled.contents.has_subquery
    {
        return None;
    }
    // For each 64 places, those that were met once and those that were met again.
    let mut places = vec![[0_u64; 2]; bits.div_ceil(64) as usize];
    let (kept, mut counted) = (Rows::new(&check.table.layout), 0);
    keys::with(check, compiled, |own| {
        let mut place_of = |row: Row| {
            let key = own.program.run(row);
            let hash = keys::passes_filter(compiled, key).then(|| own.hasher.hash(key))?;
            let place = (u64::from(hash) * bits) >> 32;
            Some(((place / 64) as usize, 1_u64 << (place % 64)))
        };
        rows.for_each(|row| {
            if let Some((word, bit)) = place_of(row) {
                let [once, again] = &mut places[word];
                *again |= *once & bit;
                *once |= bit;
                counted += 1;
            }
        });
        rows.for_each(|row| {
            if place_of(row).is_some_and(|(word, bit)| places[word][1] & bit != 0) {
                kept.push(row);
            }
        });
    });
    Some((kept, counted))
}
