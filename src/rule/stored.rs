//! A rule inside a stored definition: `{"null_rate": ["croft_row.a", {"max": "0.1"}]}`.
//!
//! Strings are terms, a number is an unnamed constant, and an object holds named ones. Format 1
//! nested and wrapped these differently for each form, so reading flattens whatever it finds.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::{Constant, EXPRESSION, Rule};

impl Serialize for Rule<String> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let constants = self.constants.iter().map(|Constant { name, value }| match name {
            Some(name) => json!({name: value}),
            None => value.parse().unwrap_or_default(),
        });
        let arguments = match (self.form.as_str(), &self.terms[..]) {
            (EXPRESSION, [only]) => json!(only),
            (_, terms) => terms.iter().map(|term| json!(term)).chain(constants).collect(),
        };
        json!({&self.form: arguments}).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Rule<String> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut forms = BTreeMap::<String, Value>::deserialize(deserializer)?;
        let (form, arguments) = forms
            .pop_first()
            .filter(|_| forms.is_empty())
            .ok_or_else(|| D::Error::custom("a rule has exactly one form"))?;
        let mut rule = Rule::new(&form, Vec::new());
        rule.add(arguments);
        // Format 1 wrote this form's rate as a bare string.
        if form == "null_rate" && rule.constants.is_empty() && rule.terms.len() == 2 {
            rule.constants.extend(rule.terms.pop().map(|max| Constant::named("max", max)));
        }
        Ok(rule)
    }
}

impl Rule<String> {
    /// serde_json has bounded the depth.
    fn add(&mut self, argument: Value) {
        match argument {
            Value::Null => {}
            Value::String(term) => self.terms.push(term),
            Value::Array(items) => items.into_iter().for_each(|item| self.add(item)),
            Value::Bool(_) | Value::Number(_) => self.constants.push(Constant::unnamed(argument)),
            Value::Object(members) => {
                for (name, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
                    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    self.constants.push(Constant::named(&name, value));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_rule_of_format_1_and_what_it_writes_of_them() {
        for (stored, printed) in [
            (r#"{"expression":"a > 0"}"#, "a > 0"),
            (r#"{"not_null":["a","b"]}"#, "not_null(a, b)"),
            (r#"{"unique":["a"]}"#, "unique(a)"),
            (r#"{"min_rows":5}"#, "min_rows(5)"),
            (r#"{"row_count":{"min":1,"max":null}}"#, "row_count(min => 1)"),
            (r#"{"null_rate":["a","0.1"]}"#, "null_rate(a, max => 0.1)"),
            (
                r#"{"distinct_count":["a",{"min":2,"max":9}]}"#,
                "distinct_count(a, min => 2, max => 9)",
            ),
            (r#"{"batch_unique":["a"]}"#, "batch_unique(a)"),
            (r#"{"per_batch":"sum(a) > 0"}"#, "per_batch(sum(a) > 0)"),
            (r#"{"per_group":[["a","b"],"sum(c) = 0"]}"#, "per_group(a, b, sum(c) = 0)"),
            (r#"{"whole_table":"sum(a) > 0"}"#, "whole_table(sum(a) > 0)"),
        ] {
            let rule: Rule<String> = serde_json::from_str(stored).unwrap();
            assert_eq!(rule.to_string(), printed);
            let written = serde_json::to_string(&rule).unwrap();
            assert_eq!(serde_json::from_str::<Rule<String>>(&written).unwrap(), rule);
        }
    }
}
