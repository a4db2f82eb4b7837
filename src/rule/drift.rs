//! The constants of `drift`.

use super::number::{count, magnitude};
use super::{Constant, Rule};
use crate::error::{Error, Result};

pub const DRIFT: &str = "drift";
/// Each batch reads its whole baseline.
pub const LONGEST_BASELINE: usize = 1000;

/// How far a batch may lie from the baseline, as decimal digits.
pub enum Leeway {
    /// A share of its median.
    Change(String),
    /// A number of its sample standard deviations, from its mean.
    Sigma(String),
}

pub struct Limits {
    pub leeway: Leeway,
    pub last: usize,
    pub warm_up: usize,
}

impl Limits {
    /// From the named arguments, whose text `argument` gives.
    pub fn read(mut argument: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        // One value has no sample deviation.
        let (leeway, least) = match (argument("max_change"), argument("max_sigma")) {
            (Some(share), None) => (Leeway::Change(magnitude(&share)?), 1),
            (None, Some(sigmas)) => (Leeway::Sigma(magnitude(&sigmas)?), 2),
            _ => {
                return Err(Error::invalid(
                    "it needs one bound: max_change => x or max_sigma => x",
                ));
            }
        };
        let mut batches = |name: &str, default: usize, most: usize| {
            let given = argument(name).map(|text| count(&text)).transpose()?;
            Some(given.map_or(default, |given| given.try_into().unwrap_or(usize::MAX)))
                .filter(|batches| (least..=most).contains(batches))
                .ok_or_else(|| Error::invalid(format!("{name} must be from {least} to {most}")))
        };
        let last = batches("last", 10, LONGEST_BASELINE)?;
        Ok(Self { leeway, last, warm_up: batches("warm_up", last.min(3), last)? })
    }

    pub fn of<E>(rule: &Rule<E>) -> Result<Self> {
        Self::read(|name| rule.constant(Some(name)).map(str::to_owned))
    }

    pub fn constants(self) -> Vec<Constant> {
        let leeway = match self.leeway {
            Leeway::Change(share) => Constant::named("max_change", share),
            Leeway::Sigma(sigmas) => Constant::named("max_sigma", sigmas),
        };
        vec![leeway, Constant::named("last", self.last), Constant::named("warm_up", self.warm_up)]
    }
}
