//! A property's `logicalTypeOptions` and `enum`.

use serde_json::Value;

use super::field::Field;
use super::keys;
use super::values::{literal, number};
use crate::error::{Error, Result};
use crate::spec::Kind;
use crate::spec::import::cannot;
use crate::spec::sql::string;
use crate::spec::yaml::Mapping;

const UUID: &str = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";

/// The options that each ask for a check. In v3.0 `exclusiveMinimum` was a flag on `minimum`.
pub fn given(options: &Value) -> Result<Vec<&str>> {
    let Some(members) = options.as_object() else {
        return match options {
            Value::Null => Ok(Vec::new()),
            _ => Err(Error::invalid("\"logicalTypeOptions\" must be a mapping")),
        };
    };
    keys::OPTIONS.refuse_misspelt(options)?;
    let asks = |key: &str| match key.to_ascii_lowercase().as_str() {
        "exclusiveminimum" | "exclusivemaximum" => options.flag(key).is_err(),
        "uniqueitems" => options.flag(key) != Ok(Some(false)),
        "defaulttimezone" => false,
        _ => true,
    };
    let asking = members.iter().filter(|(key, value)| !value.is_null() && asks(key));
    Ok(asking.map(|(key, _)| key.as_str()).collect())
}

pub fn rule(option: &str, options: &Value, field: &Field) -> Result<String> {
    let limit = || number(options.required(option)?);
    let compare = |operator: &str| {
        let (column, bound) = (field.ordered(), options.required(option)?);
        if column.kind.is_text() {
            return Err(cannot("the column is text, where \"10\" is below \"9\""));
        }
        if matches!(field.column.kind, Kind::Json | Kind::Jsonb) && number(bound).is_err() {
            return Err(cannot("inside a value, only numbers have bounds"));
        }
        Ok(format!("{} {operator} {}", column.sql, literal(&column, bound, options)?))
    };
    let is_set = |flag| options.flag(flag) == Ok(Some(true));
    let members =
        || field.when("object", |json| format!("(SELECT count(*) FROM jsonb_object_keys({json}))"));
    let condition = match option.to_ascii_lowercase().as_str() {
        "minimum" if !is_set("exclusiveMinimum") => compare(">=")?,
        "maximum" if !is_set("exclusiveMaximum") => compare("<=")?,
        "minimum" | "exclusiveminimum" => compare(">")?,
        "maximum" | "exclusivemaximum" => compare("<")?,
        "multipleof" => multiple_of(field, &limit()?)?,
        "minlength" => format!("{} >= {}", field.text().length(), limit()?),
        "maxlength" => format!("{} <= {}", field.text().length(), limit()?),
        "minitems" => format!("{} >= {}", items(field), limit()?),
        "maxitems" => format!("{} <= {}", items(field), limit()?),
        "uniqueitems" => {
            options.flag(option)?;
            let all_differ = "count(*) = count(DISTINCT item.value)";
            field.when("array", |json| {
                format!("(SELECT {all_differ} FROM jsonb_array_elements({json}) item)")
            })?
        }
        "minproperties" => format!("{} >= {}", members()?, limit()?),
        "maxproperties" => format!("{} <= {}", members()?, limit()?),
        "required" => {
            let names = options.texts(option).map_err(|_| cannot("it is not a list of names"))?;
            let names = names.into_iter().map(string).collect::<Vec<_>>().join(", ");
            field.when("object", |json| format!("{json} ?& ARRAY[{names}]::text[]"))?
        }
        "enum" => return enumeration(options, options, field),
        "pattern" => field.matching(options.required(option)?)?,
        "format" => in_format(field, options.member(option).as_str().unwrap_or_default())?,
        "timezone" => return Err(notation()),
        _ => return Err(cannot("no rule stands for this option")),
    };
    Ok(field.everywhere(condition))
}

fn notation() -> Error {
    cannot("it describes a notation, which the column's type settles")
}

fn multiple_of(field: &Field, step: &str) -> Result<String> {
    if step.parse() == Ok(0.0) {
        return Err(Error::invalid("it must not be 0"));
    }
    let column = field.ordered();
    // Cast directly, a real keeps only six digits.
    let exact = if column.kind == Kind::Real { column.as_text() } else { column.sql };
    Ok(format!("mod({exact}::numeric, {step}) = 0"))
}

fn items(field: &Field) -> String {
    let sql = &field.column.sql;
    let json = match field.column.kind {
        _ if field.is_inside => sql.clone(),
        Kind::Json | Kind::Jsonb => format!("{sql}::jsonb"),
        _ => return format!("cardinality({sql})"),
    };
    format!("CASE jsonb_typeof({json}) WHEN 'array' THEN jsonb_array_length({json}) END")
}

fn in_format(field: &Field, format: &str) -> Result<String> {
    let (format, ordered, text) = (format.to_ascii_lowercase(), field.ordered(), field.text());
    if let (Some((min, max)), Kind::Number) = (integer_range(&format), ordered.kind) {
        return Ok(format!("{} BETWEEN {min} AND {max}", ordered.sql));
    }
    let pattern = match format.as_str() {
        _ if !text.kind.is_text() => return Err(notation()),
        "uuid" => UUID.to_owned(),
        "ipv4" => format!("^{OCTET}([.]{OCTET}){{3}}$"),
        _ => return Err(cannot("this format has no exact definition; give a pattern")),
    };
    Ok(format!("{} ~ '{pattern}'", text.as_text()))
}

/// The standard names integers as Rust does.
fn integer_range(format: &str) -> Option<(i128, u128)> {
    let (sign, bits) = format.split_at_checked(1)?;
    let unused =
        128 - bits.parse::<u32>().ok().filter(|bits| [8, 16, 32, 64, 128].contains(bits))?;
    match sign {
        "i" => Some((i128::MIN >> unused, u128::MAX >> 1 >> unused)),
        "u" => Some((0, u128::MAX >> unused)),
        _ => None,
    }
}

/// The entries of `holder`'s `enum` are values, or mappings that hold one.
pub fn enumeration(holder: &Value, options: &Value, field: &Field) -> Result<String> {
    let entries = holder.list("enum")?.iter().filter(|entry| !entry.is_null());
    let values = entries.map(|entry| entry.as_str().map_or_else(|| entry.required("value"), Ok));
    Ok(field.everywhere(field.among(&values.collect::<Result<Vec<_>>>()?, options)?))
}
