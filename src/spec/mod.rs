//! Checks written down in other people's formats, each read into [`Request`]s. No server here.
//!
//! [`Request`]: crate::rule::Request

mod budget;
mod comments;
mod croft;
mod dbt;
mod decode;
mod document;
mod faucet;
mod field;
pub mod header;
mod import;
mod odcs;
pub mod pattern;
mod shape;
mod sql;
mod syncdb;
mod yaml;

pub use budget::memory_for;
pub use croft::{altered, differences};
pub use document::{Spec, schema};
pub use import::{Format, Import, Skipped, Target};
pub use shape::{Kind, Shape};

use crate::error::{Error, Result, SqlState};

/// The text without its byte order mark, unless it is too long.
fn admit(text: &str) -> Result<&str> {
    if text.len() > budget::MAX_SPEC_BYTES {
        return Err(Error::new(SqlState::LIMIT_EXCEEDED, "it is over 4 MiB long"));
    }
    Ok(text.trim_start_matches('\u{feff}'))
}

fn too_deep() -> Error {
    Error::new(SqlState::TOO_DEEP, "it is nested too deeply")
}
