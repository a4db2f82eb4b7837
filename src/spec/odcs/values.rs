//! A contract's numbers and times, as SQL that reads the same in every session.

use serde_json::Value;

use crate::error::{Error, Result};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::shape::Column;
use crate::spec::sql::{is_number, string};
use crate::spec::yaml::Mapping;

/// YAML has more ways to write a number than JSON: `+1`, `.5`, `5.`, `007`, `1_000` and `0xff`.
pub fn number(text: &str) -> Result<String> {
    let plain = text.trim().trim_start_matches('+').replace('_', "");
    let (sign, digits) = plain.strip_prefix('-').map_or(("", &*plain), |digits| ("-", digits));
    if digits.eq_ignore_ascii_case(".inf") {
        return Err(cannot("its limit is infinite"));
    }
    if let Some(Ok(whole)) = digits.strip_prefix("0x").map(|hex| u128::from_str_radix(hex, 16)) {
        return Ok(format!("{sign}{whole}"));
    }
    let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
    let short = mantissa.strip_suffix('.').unwrap_or(mantissa).trim_start_matches('0');
    let zero = if short.is_empty() || short.starts_with('.') { "0" } else { "" };
    let number = format!("{sign}{zero}{short}{exponent}");
    match mantissa.contains(|char: char| char.is_ascii_digit()) && is_number(&number) {
        true => Ok(number),
        false => Err(Error::invalid(format!("\"{text}\" is not a number"))),
    }
}

/// `options` are the property's `logicalTypeOptions`, which give a time its notation and zone.
pub fn literal(column: &Column, value: &str, options: &Value) -> Result<String> {
    match column.kind {
        Kind::Number | Kind::Real => Ok(column.literal(number(value).as_deref().unwrap_or(value))),
        Kind::Date | Kind::Timestamp | Kind::TimestampTz => moment(column.kind, value, options),
        Kind::Other if is_in_own_notation(value, options) => Err(misread()),
        Kind::Other if options.flag("timezone") == Ok(Some(true)) && !has_zone(value) => {
            Ok(string(&format!("{value} {}", zone(options)?)))
        }
        _ => Ok(column.literal(value)),
    }
}

fn misread() -> Error {
    cannot("its date could be misread; write it like 2020-12-31")
}

/// Left to itself, PostgreSQL reads a missing zone as the session's, and drops a zone or a time
/// that the column's type has no room for.
fn moment(kind: Kind, value: &str, options: &Value) -> Result<String> {
    let digits = value.bytes().take_while(u8::is_ascii_digit).count();
    let needs_date_style = matches!(digits, 1 | 2) && value[digits..].starts_with(['/', '-', '.']);
    let is_word = !value.contains(|char: char| char.is_ascii_digit());
    if needs_date_style || is_word || is_in_own_notation(value, options) {
        return Err(misread());
    }
    let (written, zone) = (string(value), zone(options)?);
    Ok(match (kind, has_zone(value)) {
        (Kind::TimestampTz, true) => written,
        (Kind::TimestampTz, false) => string(&format!("{value} {zone}")),
        (_, true) => {
            // As a plain string, an offset would count westwards.
            let interval = if zone.starts_with(['+', '-']) { "interval " } else { "" };
            format!("(timestamptz {written} AT TIME ZONE {interval}{})", string(&zone))
        }
        (Kind::Date, false) if time_of(value).is_some() => format!("timestamp {written}"),
        _ => written,
    })
}

/// A name, or an offset like `+02:00`.
fn zone(options: &Value) -> Result<String> {
    let zone = options.text("defaultTimezone")?.unwrap_or("UTC").trim();
    let offset = zone.strip_prefix("UTC").or(zone.strip_prefix("GMT")).unwrap_or(zone);
    let Some(digits) = offset.strip_prefix(['+', '-']) else {
        return Ok(if matches!(zone, "" | "Z") { "UTC" } else { zone }.to_owned());
    };
    Ok(match digits.parse::<u32>() {
        Ok(hours) if digits.len() <= 2 => format!("{}{hours:02}:00", &offset[..1]),
        Ok(both) => format!("{}{:02}:{:02}", &offset[..1], both / 100, both % 100),
        Err(_) => offset.to_owned(),
    })
}

/// The end of the value, from somewhere in its time of day.
fn time_of(value: &str) -> Option<&str> {
    let compact = || {
        value
            .trim_start_matches(|char: char| char.is_ascii_digit() || char == '-')
            .strip_prefix('T')
    };
    value.split_once(':').map(|(_, rest)| rest).or_else(compact)
}

fn has_zone(value: &str) -> bool {
    let time = time_of(value).unwrap_or_default().to_ascii_lowercase();
    let time = time.trim_end_matches("am").trim_end_matches("pm");
    time.contains(|char: char| char.is_ascii_alphabetic() || matches!(char, '+' | '-'))
}

/// Whether a date is written in its property's `format`, and that is not year, month, day.
fn is_in_own_notation(date: &str, options: &Value) -> bool {
    let format = options.member("format").as_str().unwrap_or_default();
    let (Some(month), Some(day)) = (format.find('M'), format.find(['d', 'D'])) else {
        return false;
    };
    let starts_with_year = date.bytes().take_while(u8::is_ascii_digit).count() >= 4;
    let year_first = format.starts_with(['y', 'Y', 'u']);
    let looks_like_iso = starts_with_year && date.get(4..5) == Some("-");
    if year_first { !starts_with_year || day < month } else { !looks_like_iso }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_bound_is_translated_only_if_it_cannot_be_misread() {
        let day = Column { sql: "day".to_owned(), kind: Kind::Date };
        for (format, date, translated) in [
            ("yyyy-MM-dd", "2020-02-01", true),
            ("yyyyMMdd", "20200201", true),
            ("dd/MM/yyyy", "2020-02-01", true),
            ("HH:mm:ss", "08:00:00", true),
            ("", "01/02/2020", false),
            ("", "today", false),
            ("dd/MM/yyyy", "01/02/2020", false),
            ("ddMMyyyy", "01022020", false),
            ("yy-MM-dd", "12-02-01", false),
            ("yyyy-dd-MM", "2020-01-02", false),
        ] {
            let options = serde_json::json!({"format": format});
            assert_eq!(literal(&day, date, &options).is_ok(), translated, "{format} {date}");
        }
    }

    #[test]
    fn reads_yaml_s_numbers_and_nothing_else() {
        for (written, read) in [
            (".5", "0.5"),
            ("-.5", "-0.5"),
            ("+5.", "5"),
            ("007", "7"),
            ("0", "0"),
            ("0.0", "0.0"),
            ("1_000", "1000"),
            ("1.e3", "1e3"),
            ("0xff", "255"),
        ] {
            assert_eq!(number(written).unwrap(), read);
        }
        for text in ["", ".", "-", "e3", "--1", "1.2.3", "1 OR true", "NaN", "5%"] {
            assert!(number(text).is_err(), "{text}");
        }
    }
}
