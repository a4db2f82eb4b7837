//! What a connection has counted for one check, and has yet to pass on.

use std::cell::Cell;
use std::time::Duration;

/// Times of day are in microseconds since 1970, and 0 for none.
#[derive(Debug, Default)]
pub struct Counts {
    /// When the first of these was counted.
    pub since: Cell<u64>,
    pub calls: Cell<u64>,
    pub rows: Cell<u64>,
    pub skipped: Cell<u64>,
    pub failures: Cell<u64>,
    pub last_failure: Cell<u64>,
    pub total: Cell<Duration>,
    pub wait: Cell<Duration>,
}
