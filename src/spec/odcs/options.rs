//! A property's `logicalTypeOptions` and `enum`.

use serde_json::Value;

use crate::error::{Error, Result};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::shape::Column;
use crate::spec::sql::{self, is_number};
use crate::spec::yaml::Mapping;

const TRANSLATED: [&str; 10] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
];

/// The options that each ask for a check. In v3.0 `exclusiveMinimum` was a flag on `minimum`.
pub fn given(options: &Value) -> Result<Vec<&str>> {
    let Some(members) = options.as_object() else {
        return match options {
            Value::Null => Ok(Vec::new()),
            _ => Err(Error::invalid("\"logicalTypeOptions\" must be a mapping")),
        };
    };
    options.refuse_misspelt(&TRANSLATED)?;
    let is_flag =
        |key: &str| key.to_ascii_lowercase().starts_with("exclusivem") && options.flag(key).is_ok();
    let asking = members.iter().filter(|(key, value)| !value.is_null() && !is_flag(key));
    Ok(asking.map(|(key, _)| key.as_str()).collect())
}

pub fn rule(option: &str, options: &Value, column: &Column) -> Result<String> {
    let sql = &column.sql;
    let number = || number(options.required(option)?);
    let compare = |operator: &str| match column.kind {
        Kind::Text | Kind::Padded => Err(cannot("the column is text, where \"10\" is below \"9\"")),
        Kind::Other | Kind::Date | Kind::Timestamp | Kind::TimestampTz
            if is_in_own_notation(options.required(option)?, options) =>
        {
            Err(cannot("its day and month could be misread; write it like 2020-12-31"))
        }
        _ => Ok(format!("{sql} {operator} {}", column.literal(options.required(option)?))),
    };
    let is_set = |flag| options.flag(flag) == Ok(Some(true));
    let length = format!("char_length({})", column.as_text());
    let items = match column.kind {
        Kind::Json | Kind::Jsonb => {
            format!(
                "CASE jsonb_typeof({sql}::jsonb) WHEN 'array' THEN jsonb_array_length({sql}::jsonb) END"
            )
        }
        _ => format!("cardinality({sql})"),
    };
    match option.to_ascii_lowercase().as_str() {
        "minimum" if !is_set("exclusiveMinimum") => compare(">="),
        "maximum" if !is_set("exclusiveMaximum") => compare("<="),
        "minimum" | "exclusiveminimum" => compare(">"),
        "maximum" | "exclusivemaximum" => compare("<"),
        "multipleof" => Ok(format!("mod({sql}::numeric, {}) = 0", number()?)),
        "minlength" => Ok(format!("{length} >= {}", number()?)),
        "maxlength" => Ok(format!("{length} <= {}", number()?)),
        "minitems" => Ok(format!("{items} >= {}", number()?)),
        "maxitems" => Ok(format!("{items} <= {}", number()?)),
        "pattern" => Ok(matching(column, options.required(option)?)),
        "format" if column.kind.is_text() => {
            Err(cannot("a format has no exact definition; give a pattern"))
        }
        "format" | "timezone" | "defaulttimezone" => {
            Err(cannot("it describes a notation, which the column's type settles"))
        }
        _ => Err(cannot("no rule stands for this option")),
    }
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

/// Its entries are values, or mappings that hold one.
pub fn enumeration(property: &Value, column: &Column) -> Result<String> {
    let entries = property.list("enum")?.iter().filter(|entry| !entry.is_null());
    let values = entries.map(|entry| entry.as_str().map_or_else(|| entry.required("value"), Ok));
    among(column, &values.collect::<Result<Vec<_>>>()?)
}

pub fn among(column: &Column, values: &[&str]) -> Result<String> {
    let literals: Vec<String> = values.iter().map(|value| column.literal(value)).collect();
    match literals.is_empty() {
        true => Err(Error::invalid("it must list at least one value")),
        false => Ok(format!("{} IN ({})", column.sql, literals.join(", "))),
    }
}

pub fn matching(column: &Column, pattern: &str) -> String {
    format!("{} ~ {}", column.as_text(), sql::pattern(pattern))
}

pub fn number(text: &str) -> Result<String> {
    let plain = text.trim_start_matches('+').replace('_', "");
    match is_number(&plain) {
        true => Ok(plain),
        false => Err(Error::invalid(format!("\"{text}\" is not a number"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_bound_is_translated_only_if_it_cannot_be_misread() {
        let day = Column { sql: "day".to_owned(), kind: Kind::Other };
        for (format, date, translated) in [
            ("yyyy-MM-dd", "2020-02-01", true),
            ("yyyyMMdd", "20200201", true),
            ("dd/MM/yyyy", "2020-02-01", true),
            ("HH:mm:ss", "08:00:00", true),
            ("dd/MM/yyyy", "01/02/2020", false),
            ("ddMMyyyy", "01022020", false),
            ("yy-MM-dd", "12-02-01", false),
            ("yyyy-dd-MM", "2020-01-02", false),
        ] {
            let options = serde_json::json!({"format": format, "minimum": date});
            assert_eq!(rule("minimum", &options, &day).is_ok(), translated, "{format} {date}");
        }
    }
}
