//! faucet's `quality`. Its record checks fail on NULL, where a plain rule would pass.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Number, Value};

use super::shape::Column;
use super::sql::{self, string, within};
use super::{Kind, Shape};
use crate::error::{Error, Result};
use crate::rule::{Bounds, Constant, OnFailure, Rate, Request, Rule};

/// No column's name has more bytes in UTF-8.
const MAX_NAME_BYTES: usize = 256;

/// faucet's quality checks. A field is a column, then a dotted path into json or jsonb.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Quality {
    /// Checks of each row. NULL or missing fails, except in not_in_set.
    record: Option<Vec<RecordCheck>>,
    /// Checks of the rows that one statement writes.
    batch: Option<Vec<BatchCheck>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type", deny_unknown_fields)]
enum RecordCheck {
    /// The field is there, and is not null.
    NotNull { field: String, on_failure: OnFailure },
    /// The field is a string that is not blank.
    NotEmpty { field: String, on_failure: OnFailure },
    /// The field is a string that matches a regular expression.
    RegexMatch { field: String, pattern: String, on_failure: OnFailure },
    /// The field is one of the values.
    ValueInSet { field: String, values: Vec<Value>, on_failure: OnFailure },
    /// The field is none of the values.
    NotInSet { field: String, values: Vec<Value>, on_failure: OnFailure },
    /// The field compares so with the value.
    Compare { field: String, op: Comparison, value: Value, on_failure: OnFailure },
    /// The field is a string with this many characters.
    StringLength { field: String, min: Option<u64>, max: Option<u64>, on_failure: OnFailure },
    /// The field has this JSON type.
    TypeIs { field: String, expected: JsonType, on_failure: OnFailure },
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type", deny_unknown_fields)]
enum BatchCheck {
    /// The batch's size is within the bounds.
    RowCount { min: Option<u64>, max: Option<u64>, on_failure: OnFailure },
    /// At most this share of the batch is null or missing.
    NullRate {
        field: String,
        #[schemars(range(min = 0, max = 1))]
        max: Number,
        on_failure: OnFailure,
    },
    /// No two rows of the batch share these fields.
    Unique { fields: Vec<String>, on_failure: OnFailure },
    /// The number of distinct values in the batch is within the bounds.
    DistinctCount { field: String, min: Option<u64>, max: Option<u64>, on_failure: OnFailure },
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Comparison {
    Gt,
    Gte,
    Lt,
    Lte,
    Eq,
    Ne,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum JsonType {
    Boolean,
    Number,
    String,
    Array,
    Object,
    Null,
}

impl Quality {
    pub fn count(&self) -> usize {
        self.record.as_ref().map_or(0, Vec::len) + self.batch.as_ref().map_or(0, Vec::len)
    }

    pub fn requests(&self, shape: &Shape) -> Result<Vec<Request>> {
        let record = self.record.iter().flatten().enumerate();
        let record = record.map(|(index, check)| ("record", index, check.rule(shape)));
        let batch = self.batch.iter().flatten().enumerate();
        let batch = batch.map(|(index, check)| ("batch", index, check.rule(shape)));
        let request = |(list, index, rule): (&str, usize, Result<(String, OnFailure)>)| {
            let (rule, on_failure) = shape.at(&format!("quality.{list}[{index}]"), rule)?;
            let mut request = Request::new(rule);
            request.options.on_failure = on_failure;
            Ok(request)
        };
        record.chain(batch).map(request).collect()
    }
}

impl RecordCheck {
    fn rule(&self, shape: &Shape) -> Result<(String, OnFailure)> {
        let (Self::NotNull { field, on_failure }
        | Self::NotEmpty { field, on_failure }
        | Self::RegexMatch { field, on_failure, .. }
        | Self::ValueInSet { field, on_failure, .. }
        | Self::NotInSet { field, on_failure, .. }
        | Self::Compare { field, on_failure, .. }
        | Self::StringLength { field, on_failure, .. }
        | Self::TypeIs { field, on_failure, .. }) = self;
        let field = Field::find(field, shape)?;
        let (sql, text) = (&field.0.sql, field.text());
        let rule = match self {
            Self::NotNull { .. } => format!("not_null({})", field.unless_null()),
            Self::NotEmpty { .. } => field.as_string(&format!("{text} ~ '[^[:space:]]'")),
            Self::RegexMatch { pattern, .. } => {
                field.as_string(&format!("{text} ~ {}", sql::pattern(pattern)))
            }
            Self::ValueInSet { values, .. } => {
                strictly(&format!("{sql} IN ({})", field.set(values)?))
            }
            Self::NotInSet { values, .. } => format!("{sql} NOT IN ({})", field.set(values)?),
            Self::Compare { op, value, .. } => field.compare(*op, value)?,
            Self::StringLength { min, max, .. } => {
                let Bounds { min, max } = Bounds::new(*min, *max)?;
                let [min, max] = [min, max].map(|bound| bound.map(|count| count.to_string()));
                let test = within(&format!("char_length({text})"), min, max);
                field.as_string(&test.expect("there is a bound"))
            }
            Self::TypeIs { expected: JsonType::Null, .. } if !field.is_json() => {
                format!("{sql} IS NULL")
            }
            Self::TypeIs { expected, .. } => strictly(&field.has_type(*expected)),
        };
        Ok((rule, *on_failure))
    }
}

impl BatchCheck {
    fn rule(&self, shape: &Shape) -> Result<(String, OnFailure)> {
        let sql = |field: &String| Ok(Field::find(field, shape)?.0.sql);
        let (rule, on_failure) = match self {
            Self::RowCount { min, max, on_failure } => (
                Rule::new("row_count", Vec::new()).with(Bounds::new(*min, *max)?.constants()),
                on_failure,
            ),
            Self::NullRate { field, max, on_failure } => {
                let rule = Rule::new("null_rate", vec![sql(field)?]);
                (rule.with(vec![Constant::named("max", max.as_str().parse::<Rate>()?)]), on_failure)
            }
            Self::Unique { fields, .. } if fields.is_empty() => {
                return Err(Error::invalid("\"fields\" must name at least one"));
            }
            Self::Unique { fields, on_failure } => {
                let keys = fields.iter().map(sql).collect::<Result<_>>()?;
                (Rule::new("batch_unique", keys), on_failure)
            }
            Self::DistinctCount { field, min, max, on_failure } => {
                let rule = Rule::new("distinct_count", vec![sql(field)?]);
                (rule.with(Bounds::new(*min, *max)?.constants()), on_failure)
            }
        };
        Ok((rule.to_string(), *on_failure))
    }
}

fn strictly(test: &str) -> String {
    format!("({test}) IS TRUE")
}

/// A plain column, or a jsonb value that is SQL NULL where its path is missing.
struct Field(Column);

impl Field {
    /// A column's name may hold dots too, so the longest one wins.
    fn find(field: &str, shape: &Shape) -> Result<Self> {
        let dots = field.match_indices('.').map(|(end, _)| end);
        let ends = dots.chain([field.len()]);
        let name = ends
            .take_while(|end| *end <= MAX_NAME_BYTES)
            .map(|end| &field[..end])
            .filter(|name| shape.columns.contains_key(*name))
            .last()
            .unwrap_or_else(|| field.split('.').next().unwrap_or(field));
        let mut column = shape.column(name)?;
        if column.kind == Kind::Json {
            column.sql += "::jsonb";
            column.kind = Kind::Jsonb;
        }
        for step in field[name.len()..].split('.').skip(1) {
            if column.kind != Kind::Jsonb {
                return Err(Error::invalid(format!(
                    "column \"{name}\" is not json or jsonb, so no path leads into it"
                )));
            }
            if step.is_empty() {
                return Err(Error::invalid("its field has an empty step"));
            }
            // `#>` takes digits as an object's key or as an array's index, whichever is there.
            column.sql += &match step.bytes().all(|byte| byte.is_ascii_digit()) {
                true => format!("#>'{{{step}}}'"),
                false => format!("->{}", string(step)),
            };
        }
        Ok(Self(column))
    }

    fn is_json(&self) -> bool {
        self.0.kind == Kind::Jsonb
    }

    fn unless_null(&self) -> String {
        match self.is_json() {
            true => format!("nullif({}, 'null')", self.0.sql),
            false => self.0.sql.clone(),
        }
    }

    fn text(&self) -> String {
        match self.is_json() {
            true => format!("{}#>>'{{}}'", self.0.sql),
            false => self.0.as_text(),
        }
    }

    fn has_type(&self, expected: JsonType) -> String {
        let (sql, name) = (&self.0.sql, format!("{expected:?}").to_lowercase());
        match self.is_json() {
            true => format!("jsonb_typeof({sql}) = '{name}'"),
            false => format!("jsonb_typeof(to_jsonb({sql})) = '{name}'"),
        }
    }

    /// A test of [`Self::text`], which JSON other than a string fails.
    fn as_string(&self, test: &str) -> String {
        match self.is_json() {
            true => strictly(&format!("{} AND {test}", self.has_type(JsonType::String))),
            false => strictly(test),
        }
    }

    fn literal(&self, value: &Value) -> String {
        match value {
            Value::String(text) if !self.is_json() => self.0.literal(text),
            _ => self.0.literal(&value.to_string()),
        }
    }

    /// A null among the values would change neither type's verdict on a null field.
    fn set(&self, values: &[Value]) -> Result<String> {
        let values = values.iter().filter(|value| !value.is_null());
        let literals: Vec<String> = values.map(|value| self.literal(value)).collect();
        match literals.is_empty() {
            true => Err(Error::invalid("\"values\" must hold a value other than null")),
            false => Ok(literals.join(", ")),
        }
    }

    fn compare(&self, comparison: Comparison, value: &Value) -> Result<String> {
        let operator = match comparison {
            Comparison::Gt => ">",
            Comparison::Gte => ">=",
            Comparison::Lt => "<",
            Comparison::Lte => "<=",
            Comparison::Eq => "=",
            Comparison::Ne => "<>",
        };
        let (sql, literal) = (&self.0.sql, self.literal(value));
        // jsonb orders values of different types too, so the types must agree first.
        let ordered = |kind| format!("{} AND {sql} {operator} {literal}", self.has_type(kind));
        let test = match (comparison, value) {
            (_, Value::Null) => {
                return Err(Error::invalid("\"value\" is required, and cannot be null"));
            }
            (Comparison::Eq | Comparison::Ne, _) => {
                format!("{} {operator} {literal}", self.unless_null())
            }
            (_, Value::Number(_)) if self.is_json() => ordered(JsonType::Number),
            (_, Value::String(_)) if self.is_json() => ordered(JsonType::String),
            // Left bare, so that it is refused: as text, "10" would be below "9".
            (_, Value::Number(_)) if self.0.kind.is_text() => {
                format!("{sql} {operator} {value}")
            }
            (_, Value::Number(_) | Value::String(_)) => format!("{sql} {operator} {literal}"),
            _ => return Err(Error::invalid("only a number or a string has an order")),
        };
        Ok(strictly(&test))
    }
}

#[cfg(test)]
mod tests {
    use crate::spec::document::rules;

    #[test]
    fn a_field_is_a_column_and_then_a_path() {
        for (field, sql) in [
            ("a.b", "\"a.b\""),
            ("doc.user.it's", "doc->'user'->'it''s'"),
            ("raw.items.0", "raw::jsonb->'items'#>'{0}'"),
        ] {
            let check =
                format!(r#"{{"type": "unique", "fields": ["{field}"], "on_failure": "abort"}}"#);
            let spec = format!(r#"{{"quality": {{"batch": [{check}]}}}}"#);
            assert_eq!(rules(&spec), [format!("batch_unique({sql})")]);
        }
    }
}
