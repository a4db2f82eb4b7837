//! Exact bounds. No float comes near them: 29 of 100 is not above 0.29.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Constant, Rule};
use crate::error::{Error, Result};

/// Keeps `1e-999999999` from becoming that many digits.
const MAX_EXPONENT: i32 = 1000;

/// The digits before and after the point, without the zeros that carry no value.
fn decimal(text: &str) -> Option<(String, String)> {
    let text = text.strip_prefix('+').unwrap_or(text).trim().replace('_', "");
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let exponent: i32 = exponent.parse().ok()?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let numeric = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if !numeric || !(-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent) {
        return None;
    }
    let padding = "0".repeat(exponent.unsigned_abs() as usize);
    let padded = format!("{padding}{digits}{padding}");
    let point = (padding.len() + whole.len()).checked_add_signed(exponent as isize)?;
    let (whole, fraction) = padded.split_at(point);
    Some((whole.trim_start_matches('0').to_owned(), fraction.trim_end_matches('0').to_owned()))
}

/// A number of rows or values, which must fit a `bigint`.
pub fn count(text: &str) -> Result<u64> {
    decimal(text)
        .filter(|(_, fraction)| fraction.is_empty())
        .and_then(|(whole, _)| format!("0{whole}").parse::<i64>().ok())
        .map(i64::unsigned_abs)
        .ok_or_else(|| Error::invalid(format!("{text} is not a whole number from 0 up")))
}

/// A number from 0 up, in its shortest spelling.
pub fn magnitude(text: &str) -> Result<String> {
    let (whole, fraction) =
        decimal(text).ok_or_else(|| Error::invalid(format!("{text} is not a number from 0 up")))?;
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(format!("{whole:0>1}{point}{fraction}"))
}

/// Inclusive bounds on a count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub min: Option<u64>,
    pub max: Option<u64>,
}

impl Bounds {
    pub fn new(min: Option<u64>, max: Option<u64>) -> Result<Self> {
        match (min, max) {
            (None, None) => Err(Error::invalid("it needs a bound: min => n, max => n or both")),
            (Some(min), Some(max)) if min > max => {
                Err(Error::invalid(format!("min ({min}) is above max ({max})")))
            }
            _ => Ok(Self { min, max }),
        }
    }

    /// From the arguments `min` and `max`, whose text `argument` gives.
    pub fn read(mut argument: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let mut bound = |name| argument(name).map(|text| count(&text)).transpose();
        Self::new(bound("min")?, bound("max")?)
    }

    pub fn of<E>(rule: &Rule<E>) -> Result<Self> {
        Self::read(|name| rule.constant(Some(name)).map(str::to_owned))
    }

    pub fn constants(self) -> Vec<Constant> {
        let bounds = [("min", self.min), ("max", self.max)].into_iter();
        bounds.filter_map(|(name, bound)| Some(Constant::named(name, bound?))).collect()
    }

    /// How far `count` lies outside the bounds; 0 inside them.
    pub fn miss(self, count: u64) -> u64 {
        let short = self.min.map_or(0, |min| min.saturating_sub(count));
        short.max(self.max.map_or(0, |max| count.saturating_sub(max)))
    }
}

/// A share from 0 to 1, kept as its decimal digits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    one: bool,
    fraction: String,
}

impl Rate {
    /// Whether `part / total` is at most this rate, by long division.
    pub fn allows(&self, part: u64, total: u64) -> bool {
        if self.one || part == 0 {
            return true;
        }
        if part >= total {
            return false;
        }
        let total = u128::from(total);
        let mut remainder = u128::from(part);
        for allowed in self.fraction.bytes().map(|byte| u128::from(byte - b'0')) {
            let digit = remainder * 10 / total;
            if digit != allowed {
                return digit < allowed;
            }
            remainder = remainder * 10 % total;
        }
        remainder == 0
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        decimal(text)
            .filter(|(whole, fraction)| whole.is_empty() || (whole == "1" && fraction.is_empty()))
            .map(|(whole, fraction)| Self { one: !whole.is_empty(), fraction })
            .ok_or_else(|| Error::invalid(format!("{text} is not a rate from 0 to 1")))
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse().map_err(|error: Error| error.message)
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fraction.as_str() {
            "" => write!(out, "{}", u8::from(self.one)),
            fraction => write!(out, "0.{fraction}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_compare_exactly() {
        for (rate, part, total, allowed) in [
            ("0.29", 29, 100, true),
            ("0.29", 30, 100, false),
            ("0", 1, 100_000, false),
            ("0", 0, 0, true),
            ("1.0", 7, 7, true),
            ("0.999", 7, 7, false),
            ("0.333333333333333333333333333333333333333333", 1, 3, false),
            ("0.333333333333333333333333333333333333333334", 1, 3, true),
            ("25e-2", 1, 4, true),
        ] {
            let parsed: Rate = rate.parse().unwrap();
            assert_eq!(parsed.allows(part, total), allowed, "{part}/{total} {rate}");
        }
    }

    #[test]
    fn refuses_what_is_out_of_range() {
        for rate in ["1.01", "-0.1", "2", "NaN", "", ".", "1e-99999", "1e"] {
            assert!(rate.parse::<Rate>().is_err(), "{rate}");
        }
        for text in ["-1", "1.5", "9223372036854775808", "x"] {
            assert!(count(text).is_err(), "{text}");
        }
        assert_eq!(count("1e6").unwrap(), 1_000_000);
        assert_eq!(count("1_000.0").unwrap(), 1000);
        assert_eq!(count("0").unwrap(), 0);
    }
}
