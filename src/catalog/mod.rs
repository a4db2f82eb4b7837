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
