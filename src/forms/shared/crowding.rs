//! Noticing a batch in which many keys have one hash. The server's hash aggregate would compare
//! each of them with all the others.

use std::hash::{BuildHasher, RandomState};

use crate::check::compiled::Compiled;
use crate::check::{Check, keys};
use crate::pg::store::Rows;

/// Up to here even the worst case is quick.
const FEW_ROWS: u64 = 256;
const MOST_COUNTERS: u64 = 1 << 16;
const MOST_ABOVE_CHANCE: u64 = 32;

/// It only chooses a plan, so a wrong answer costs time and nothing else.
pub fn is_crowded(check: &Check, compiled: &Compiled, rows: &Rows) -> bool {
    if rows.len() <= FEW_ROWS || compiled.contents.has_subquery {
        return false;
    }
    let size = rows.len().min(MOST_COUNTERS);
    let most = MOST_ABOVE_CHANCE + 2 * rows.len() / size;
    let (mut counters, multiplier) = (vec![0; size as usize], RandomState::new().hash_one(0) | 1);
    keys::with(check, compiled, |own| {
        let mut cursor = rows.cursor();
        while let Some(row) = cursor.next() {
            let key = own.program.run(row);
            if keys::passes_filter(compiled, key) {
                let mixed = u64::from(own.hasher.hash(key)).wrapping_mul(multiplier) >> 32;
                let counter = &mut counters[((mixed * size) >> 32) as usize];
                *counter += 1;
                if *counter > most {
                    return true;
                }
            }
        }
        false
    })
}
