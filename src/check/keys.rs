//! Computing, hashing and comparing the keys of `unique`, `batch_unique` and `per_group`.

use super::Check;
use super::compiled::Compiled;
use crate::pg::keys::{Codec, Hasher};
use crate::pg::program::Program;
use crate::pg::row::Row;

pub struct Keys {
    /// Gives the keys, and then the filter if there is one. Under a false filter they are NULL.
    pub program: Program,
    pub hasher: Hasher,
    pub codec: Codec,
}

impl Keys {
    /// Call it as the owner.
    pub fn new(check: &Check, compiled: &Compiled) -> Self {
        let keys = compiled.keys().iter().map(|key| match &compiled.filter {
            Some(filter) => format!("CASE WHEN {} THEN {} END", filter.sql, key.sql),
            None => key.sql.clone(),
        });
        let expressions: Vec<String> =
            keys.chain(compiled.filter.iter().map(|filter| filter.sql.clone())).collect();
        let (program, width) = (check.compile(&check.table, &expressions), compiled.keys().len());
        Self {
            hasher: Hasher::for_keys(&program.layout, width),
            codec: Codec::new(&program.layout, width),
            program,
        }
    }
}

/// Runs `work` as the owner, on the check's compiled keys.
pub fn with<T>(check: &Check, compiled: &Compiled, work: impl FnOnce(&mut Keys) -> T) -> T {
    check.as_owner(|| check.keys.with(|| Keys::new(check, compiled), work))
}

/// For the results of [`Keys::program`].
pub fn passes_filter(compiled: &Compiled, keys: Row) -> bool {
    compiled.filter.is_none() || keys.boolean(compiled.keys().len()) == Some(true)
}
