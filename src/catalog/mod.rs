//! Where checks are stored. Nothing here judges a row.
//!
//! A check's [`definition::Definition`] lives in a trigger's argument, so that it travels with
//! every kind of dump. The table `croft.catalog` mirrors it, and adds what it depends on.

pub mod baselines;
pub mod definition;
pub mod needs;
pub mod pins;
pub mod quarantine;
pub mod series;
pub mod store;
pub mod table;
pub mod timescale;
pub mod triggers;

use crate::pg::spi;

/// False while this library runs under the SQL of 0.1.0.
pub fn is_updated() -> bool {
    let sql = "SELECT FROM pg_extension WHERE extname = 'croft_checks' AND extversion = '0.1.0'";
    spi::catalog(sql, &[]).is_empty()
}
