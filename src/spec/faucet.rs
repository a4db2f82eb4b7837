//! faucet's `quality`. Its record checks fail on NULL, where a plain rule would pass.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Number, Value};

use super::budget::{MAX_RULE_BYTES, too_many_checks};
use super::pattern::{Dialect, rust_or_native, translate};
use super::shape::Column;
use super::sql::{self, within};
use super::{Kind, Shape, field};
use crate::error::{Error, Result};
use crate::rule::{Bounds, Constant, OnFailure, Rate, Request, Rule};

/// faucet's quality checks. A field is a column, then a path into json or jsonb: a.b or a['b'].
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Quality {
    /// Checks of each row. NULL or missing fails, except in not_in_set or where null is named.
    record: Option<Vec<RecordCheck>>,
    /// Checks of the rows that one statement writes.
    batch: Option<Vec<BatchCheck>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type", deny_unknown_fields)]
enum RecordCheck {
    /// The field is there, and is not null.
    NotNull {
        field: String,
        /// If false, a missing path passes.
        treat_missing_as_null: Option<bool>,
        on_failure: OnFailure,
    },
    /// The field is a string that is not blank.
    NotEmpty { field: String, on_failure: OnFailure },
    /// The field is a string that matches a regular expression.
    RegexMatch { field: String, pattern: String, on_failure: OnFailure },
    /// The field is one of the values.
    ValueInSet { field: String, values: Vec<Value>, on_failure: OnFailure },
    /// The field is none of the values.
    NotInSet { field: String, values: Vec<Value>, on_failure: OnFailure },
    /// The field compares so with the value.
    Compare {
        field: String,
        op: Comparison,
        #[serde(deserialize_with = "Value::deserialize")]
        value: Value,
        on_failure: OnFailure,
    },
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
        let mut bytes = 0;
        let request = |(list, index, rule): (&str, usize, Result<(String, OnFailure)>)| {
            let (rule, on_failure) = shape.at(&format!("quality.{list}[{index}]"), rule)?;
            bytes += rule.len();
            if bytes > MAX_RULE_BYTES {
                return shape.at("quality", Err(too_many_checks()));
            }
            let mut request = Request::new(rule);
            request.options.on_failure = on_failure;
            Ok(request)
        };
        record.chain(batch).map(request).collect()
    }
}

impl RecordCheck {
    fn rule(&self, shape: &Shape) -> Result<(String, OnFailure)> {
        let (Self::NotNull { field, on_failure, .. }
        | Self::NotEmpty { field, on_failure }
        | Self::RegexMatch { field, on_failure, .. }
        | Self::ValueInSet { field, on_failure, .. }
        | Self::NotInSet { field, on_failure, .. }
        | Self::Compare { field, on_failure, .. }
        | Self::StringLength { field, on_failure, .. }
        | Self::TypeIs { field, on_failure, .. }) = self;
        let field = Field::find(field, shape)?;
        let (sql, text) = (&field.column.sql, field.text());
        let rule = match self {
            Self::NotNull { treat_missing_as_null: Some(false), .. } if field.has_path => {
                format!("{sql} <> 'null'")
            }
            Self::NotNull { .. } => format!("not_null({})", field.unless_null()),
            Self::NotEmpty { .. } => {
                // An encoding that cannot name Unicode's spaces has its own.
                let visible = translate(r"\S", Dialect::Rust);
                let visible = visible.unwrap_or_else(|_| sql::string("[^[:space:]]"));
                field.as_string(&format!("{text} ~ {visible}"))
            }
            Self::RegexMatch { pattern, .. } => {
                field.as_string(&format!("{text} ~ {}", rust_or_native(pattern)?))
            }
            Self::ValueInSet { values, .. } => match field.set(values, "IN")? {
                (Some(test), true) => strictly(&format!("{test} OR {}", field.is_null())),
                (Some(test), false) => strictly(&test),
                (None, _) => strictly(&field.is_null()),
            },
            Self::NotInSet { values, .. } => match field.set(values, "NOT IN")? {
                (Some(test), true) => format!("{test} AND NOT ({})", field.is_null()),
                (Some(test), false) => test,
                (None, _) => format!("NOT ({})", field.is_null()),
            },
            Self::Compare { op, value, .. } => {
                field.against(std::slice::from_ref(value)).compare(*op, value)?
            }
            Self::StringLength { min, max, .. } => {
                let Bounds { min, max } = Bounds::new(*min, *max)?;
                let [min, max] = [min, max].map(|bound| bound.map(|count| count.to_string()));
                let test = within(&field.length(), min, max);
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
        let sql = |field: &String| Ok(Field::find(field, shape)?.column.sql);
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
struct Field {
    column: Column,
    has_path: bool,
}

impl Field {
    fn find(field: &str, shape: &Shape) -> Result<Self> {
        field::find(field, shape).map(|(column, has_path)| Self { column, has_path })
    }

    /// Money as a number, unless a value is written in its own way, like "$1".
    fn against(&self, values: &[Value]) -> Self {
        let column = match values.iter().any(Value::is_string) {
            true => self.column.clone(),
            false => self.column.comparable(),
        };
        Self { column, has_path: self.has_path }
    }

    /// NULL where a path is missing. A column is never missing.
    fn is_null(&self) -> String {
        match self.has_path {
            true => format!("{} = 'null'", self.column.sql),
            false => format!("{} IS NULL", self.unless_null()),
        }
    }

    fn length(&self) -> String {
        match self.is_json() {
            true => format!("char_length({})", self.text()),
            false => self.column.length(),
        }
    }

    fn is_json(&self) -> bool {
        self.column.kind == Kind::Jsonb
    }

    fn unless_null(&self) -> String {
        match self.is_json() {
            true => format!("nullif({}, 'null')", self.column.sql),
            false => self.column.sql.clone(),
        }
    }

    fn text(&self) -> String {
        match self.is_json() {
            true => format!("{}#>>'{{}}'", self.column.sql),
            false => self.column.as_text(),
        }
    }

    fn has_type(&self, expected: JsonType) -> String {
        let (sql, name) = (&self.column.sql, format!("{expected:?}").to_lowercase());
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
            Value::String(text) if !self.is_json() => self.column.literal(text),
            _ => self.column.literal(&value.to_string()),
        }
    }

    /// The test for the values other than null, and whether null is among them.
    fn set(&self, values: &[Value], operator: &str) -> Result<(Option<String>, bool)> {
        if values.is_empty() {
            return Err(Error::invalid("\"values\" must hold a value"));
        }
        let field = self.against(values);
        let others = values.iter().filter(|value| !value.is_null());
        let literals: Vec<String> = others.map(|value| field.literal(value)).collect();
        let test = format!("{} {operator} ({})", field.column.sql, literals.join(", "));
        Ok(((!literals.is_empty()).then_some(test), literals.len() < values.len()))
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
        let (sql, literal) = (&self.column.sql, self.literal(value));
        // jsonb orders values of different types too, so the types must agree first.
        let ordered = |kind| format!("{} AND {sql} {operator} {literal}", self.has_type(kind));
        let test = match (comparison, value) {
            (Comparison::Eq, Value::Null) => self.is_null(),
            (Comparison::Ne, Value::Null) => format!("NOT ({})", self.is_null()),
            (Comparison::Eq | Comparison::Ne, _) => {
                format!("{} {operator} {literal}", self.unless_null())
            }
            (_, Value::Number(_)) if self.is_json() => ordered(JsonType::Number),
            (_, Value::String(_)) if self.is_json() => ordered(JsonType::String),
            // Left bare, so that it is refused: as text, "10" would be below "9".
            (_, Value::Number(_)) if self.column.kind.is_text() => {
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
            ("$.doc.x", "doc->'x'"),
            ("doc['a.b'].c['0']", "doc->'a.b'->'c'->'0'"),
            (r#"$[\"doc\"]['']"#, "doc->''"),
            ("$['a.b']", "\"a.b\""),
            ("raw.items.0", "raw::jsonb->'items'#>'{0}'"),
        ] {
            let check =
                format!(r#"{{"type": "unique", "fields": ["{field}"], "on_failure": "abort"}}"#);
            let spec = format!(r#"{{"quality": {{"batch": [{check}]}}}}"#);
            assert_eq!(rules(&spec), [format!("batch_unique({sql})")]);
        }
    }
}
