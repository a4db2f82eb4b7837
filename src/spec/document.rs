//! The JSON spec as a whole. The doc comments on its types are what editors show.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::Shape;
use super::budget::admit_checks;
use super::croft::{self, Check, Columns};
use super::decode::decode;
use super::faucet::Quality;
use super::syncdb::Expect;
use crate::error::Result;
use crate::rule::{OnFailure, Request};

/// The checks of one table, for croft.apply.
#[derive(Deserialize, JsonSchema)]
#[schemars(title = "croft_checks spec", deny_unknown_fields)]
struct Document {
    /// Where an editor finds this schema. It is ignored.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The columns that identify a row: unique, and not null.
    key: Option<Columns>,
    /// Checks that reject a write, unless they say otherwise.
    checks: Option<Vec<Check>>,
    /// Checks that only report.
    warnings: Option<Vec<Check>>,
    /// Whether a table that replaces this one gets its checks. Left out, that stays as it is.
    pinned: Option<bool>,
    expect: Option<Expect>,
    quality: Option<Quality>,
}

impl Document {
    /// How many checks it asks for, beside those of its key.
    fn count(&self) -> usize {
        let listed = self.checks.iter().chain(&self.warnings).map(Vec::len);
        let expected = self.expect.iter().map(Expect::count);
        listed.chain(expected).chain(self.quality.iter().map(Quality::count)).sum()
    }
}

/// What a JSON spec asks for.
#[derive(Debug, Default)]
pub struct Spec {
    pub requests: Vec<Request>,
    /// The places in `requests` of those that say `as_load` themselves.
    pub loads: Vec<usize>,
    /// `None` leaves the pin as it is.
    pub pinned: Option<bool>,
}

impl Spec {
    pub fn read(text: &str, shape: &Shape) -> Result<Self> {
        let document: Document = decode(text, shape)?;
        shape.at("spec", admit_checks(document.count()))?;
        let (checks, warnings) = (document.checks, document.warnings);
        let mut spec = croft::read(
            document.key,
            checks.unwrap_or_default(),
            warnings.unwrap_or_default(),
            shape,
        )?;
        spec.pinned = document.pinned;
        if let Some(expect) = document.expect {
            spec.requests.extend(expect.requests(shape)?);
        }
        if let Some(quality) = document.quality {
            spec.requests.extend(quality.requests(shape)?);
        }
        Ok(spec)
    }

    /// The JSON that reads back as these checks, which are named and in the order added.
    pub fn write(checks: &[Request], pinned: bool) -> String {
        let mut spec = croft::write(checks);
        if pinned {
            spec["pinned"] = true.into();
        }
        spec.to_string()
    }
}

pub fn schema() -> String {
    schemars::schema_for!(Document).as_value().to_string()
}

impl JsonSchema for OnFailure {
    fn schema_name() -> Cow<'static, str> {
        "OnFailure".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "What a failure does.",
            "type": "string",
            "enum": [Self::Abort, Self::Warn, Self::Quarantine, Self::QuarantineBatch],
        })
    }
}

#[cfg(test)]
pub fn rules(text: &str) -> Vec<String> {
    let spec = Spec::read(text, &super::shape::orders()).unwrap();
    spec.requests.into_iter().map(|each| each.rule).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::SqlState;
    use crate::spec::shape::orders;

    #[test]
    fn a_refusal_gives_its_path() {
        for (text, said) in [
            ("[]", r#""spec": it must be an object, not a list"#),
            (r#"{"cheks": []}"#, r#""cheks": unknown key "cheks"; did you mean "checks"?"#),
            (
                r#"{"checks": ["a", {"rule": "b", "fliter": "c"}]}"#,
                r#""checks[1].fliter": unknown key "fliter"; did you mean "filter"?"#,
            ),
            (r#"{"checks": [7]}"#, r#""checks[0]": it must be a string or an object, not 7"#),
            (r#"{"checks": [{}]}"#, r#""checks[0]": "rule" is required"#),
            (
                r#"{"expect": {"min_rows": 1.5}}"#,
                r#""expect.min_rows": it must be a whole number from 0 up, not 1.5"#,
            ),
            (
                r#"{"quality": {"batch": [{"type": "rowcount"}]}}"#,
                r#""quality.batch[0]": unknown value "rowcount"; did you mean "row_count"?"#,
            ),
        ] {
            let error = Spec::read(text, &orders()).unwrap_err();
            assert_eq!(error.message, format!("CHECK_INVALID on orders: {said}"));
        }
    }

    #[test]
    fn depth_is_bounded() {
        let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
        let code = |text: &str| Spec::read(text, &orders()).unwrap_err().code;
        assert_eq!(code(&deep), SqlState::TOO_DEEP);
        assert_eq!(
            code(r#"{"$serde_json::private::RawValue": "{}"}"#),
            SqlState::INVALID_DEFINITION
        );
    }
}
