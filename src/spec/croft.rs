//! croft's `key`, `checks` and `warnings`: reading them, and writing a table's checks as them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value, json};

use super::{Shape, Spec, decode};
use crate::error::{Error, Result};
use crate::rule::{self, OnFailure, Options, Request, Rule};

/// A column's exact name, or several.
#[derive(Deserialize, JsonSchema)]
#[schemars(untagged)]
pub enum Columns {
    #[serde(rename = "a string")]
    One(String),
    #[serde(rename = "a list")]
    Several(Vec<String>),
}

impl Columns {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// A rule, or a rule with the options of croft.add_check.
#[derive(Deserialize, JsonSchema)]
#[schemars(untagged)]
pub enum Check {
    #[serde(rename = "a string")]
    Rule(String),
    #[serde(rename = "an object")]
    WithOptions(Box<CheckWithOptions>),
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct CheckWithOptions {
    /// A boolean SQL expression, or a form such as unique(a, b).
    rule: String,
    /// Identifies the check. The default is made of the form and its columns.
    name: Option<String>,
    on_failure: Option<OnFailure>,
    /// Only rows for which this is true count.
    filter: Option<String>,
    /// Judge at commit, not at the end of the statement.
    deferred: Option<bool>,
    /// Do not look at the rows already there.
    not_valid: Option<bool>,
    /// Shown as the HINT when the check fails.
    message: Option<String>,
    /// Also judge writes to the tables that the rule reads.
    guard: Option<bool>,
    /// Judge the rows already there as one batch.
    as_load: Option<bool>,
    /// How many rows of a batch may fail.
    tolerance: Option<u64>,
    /// What share of a batch may fail.
    #[schemars(range(min = 0, max = 1))]
    tolerance_rate: Option<Number>,
    /// Judge only batches of at least this many rows.
    min_batch: Option<u64>,
    /// Judge only writes by members of the role with exactly this name.
    for_role: Option<String>,
    /// Leave what already fails alone, and reject only writes that add to it.
    allow_existing: Option<bool>,
    /// Judge only these writes: insert, update, update of a, b and delete, joined by or.
    events: Option<String>,
    /// Set the new version of a failing update aside, and keep the old row.
    quarantine_updates: Option<bool>,
    /// This unique or not_null takes the place of the one that the key implies.
    key: Option<bool>,
}

impl CheckWithOptions {
    fn request(self, section: OnFailure) -> Result<Request> {
        let on_failure = self.on_failure.unwrap_or(section);
        if !section.blocks() && on_failure.blocks() {
            return Err(Error::invalid(format!(
                "on_failure {} belongs under \"checks\"",
                on_failure.as_str()
            )));
        }
        if self.as_load == Some(true) && self.allow_existing == Some(true) {
            return Err(Error::invalid(
                "as_load judges the rows already there, and allow_existing does not",
            ));
        }
        let rate = self.tolerance_rate.map(|rate| rate.as_str().parse());
        Ok(Request {
            rule: self.rule,
            name: self.name,
            filter: self.filter,
            options: Options {
                on_failure,
                deferred: self.deferred,
                message: self.message,
                guard: self.guard == Some(true),
                tolerance: self.tolerance.map(u64::cast_signed),
                tolerance_rate: rate.transpose()?,
                min_batch: self.min_batch.map(u64::cast_signed),
                for_role: self.for_role,
                allow_existing: self.allow_existing == Some(true),
                events: self.events,
                quarantine_updates: self.quarantine_updates == Some(true),
            },
            not_valid: self.not_valid == Some(true),
            key: self.key == Some(true),
            is_form: false,
        })
    }

    /// With the defaults left out.
    fn of(request: &Request) -> Self {
        let Request { options, .. } = request.clone();
        let rate = options.tolerance_rate.map(|rate| rate.to_string().parse());
        Self {
            rule: request.rule.clone(),
            name: request.name.clone(),
            on_failure: Some(options.on_failure).filter(|action| *action != OnFailure::Abort),
            filter: request.filter.clone(),
            deferred: options.deferred,
            not_valid: request.not_valid.then_some(true),
            message: options.message,
            guard: options.guard.then_some(true),
            as_load: None,
            tolerance: options.tolerance.map(i64::unsigned_abs),
            tolerance_rate: rate.map(|rate| rate.expect("a rate prints as a JSON number")),
            min_batch: options.min_batch.map(i64::unsigned_abs),
            for_role: options.for_role,
            allow_existing: options.allow_existing.then_some(true),
            events: options.events,
            quarantine_updates: options.quarantine_updates.then_some(true),
            key: request.key.then_some(true),
        }
    }
}

pub fn read(
    key: Option<Columns>,
    checks: Vec<Check>,
    warnings: Vec<Check>,
    shape: &Shape,
) -> Result<Spec> {
    let mut spec = Spec::default();
    for (section, default, checks) in
        [("checks", OnFailure::Abort, checks), ("warnings", OnFailure::Warn, warnings)]
    {
        for (index, check) in checks.into_iter().enumerate() {
            let check = match check {
                Check::Rule(rule) => CheckWithOptions { rule, ..CheckWithOptions::default() },
                Check::WithOptions(check) => *check,
            };
            if check.as_load == Some(true) {
                spec.loads.push(spec.requests.len());
            }
            let request = shape.at(&format!("{section}[{index}]"), check.request(default))?;
            spec.requests.push(request);
        }
    }
    let key = key.as_ref().map(Columns::names);
    let implied = shape.at("key", implied_checks(key, &spec.requests, shape))?;
    spec.loads.iter_mut().for_each(|place| *place += implied.len());
    spec.requests.splice(0..0, implied);
    Ok(spec)
}

/// The check with the options that the object `changes` lists, and whether it asks for `as_load`.
/// A null puts an option back to its default.
pub fn altered(check: &Request, changes: &str, shape: &Shape) -> Result<(Request, bool)> {
    let refuse = |why: &str| shape.at("changes", Err(Error::invalid(why)));
    let Value::Object(changes) = shape.at("changes", decode::parse(changes))? else {
        return refuse("it must be an object");
    };
    if changes.contains_key("key") {
        return refuse("a key is changed with croft.set_key");
    }
    if changes.get("name").is_some_and(Value::is_null) {
        return refuse("a name cannot be null");
    }
    let mut merged = object(check);
    // Each of these says anew what becomes of the rows already there.
    if changes.get("as_load") == Some(&json!(true))
        || changes.get("not_valid") == Some(&json!(false))
    {
        (merged["not_valid"], merged["allow_existing"]) = (Value::Null, Value::Null);
    }
    changes.into_iter().for_each(|(option, value)| merged[option] = value);
    let merged: CheckWithOptions = decode::from_value(&merged, shape)?;
    let as_load = merged.as_load == Some(true);
    Ok((shape.at("changes", merged.request(OnFailure::Abort))?, as_load))
}

/// The checks that a key on exactly these columns implies.
pub fn key_checks(columns: &[String], shape: &Shape) -> Result<[Request; 2]> {
    for name in columns {
        shape.column(name)?;
    }
    // A longer list has a repeat in this much of it, and the search for one is quadratic.
    Request::for_key(&columns[..columns.len().min(shape.columns.len() + 1)])
}

/// Those of the key's two checks that are not spelled out among `listed`.
fn implied_checks(
    key: Option<&[String]>,
    listed: &[Request],
    shape: &Shape,
) -> Result<Vec<Request>> {
    let mut implied = match key {
        Some(columns) => key_checks(columns, shape)?.map(Some),
        None => [None, None],
    };
    let mut seen = [false; 2];
    for request in listed.iter().filter(|request| request.key) {
        let Some((half, columns)) = key_half(request).filter(|(half, _)| !seen[*half]) else {
            return Err(Error::invalid(
                "\"key\": true fits one unique and one not_null, which block and have no filter",
            ));
        };
        if key.is_some() && key != columns.as_deref() {
            return Err(Error::invalid(format!(
                "it names other columns than {}, which has \"key\": true",
                request.rule
            )));
        }
        (seen[half], implied[half]) = (true, None);
    }
    Ok(implied.into_iter().flatten().collect())
}

/// Which of a key's two checks this could be, and its columns if they are written plainly.
fn key_half(request: &Request) -> Option<(usize, Option<Vec<String>>)> {
    if request.filter.is_some() || !request.options.on_failure.blocks() {
        return None;
    }
    let call =
        rule::parse(&request.rule, &rule::KEY_FORMS).ok().filter(|call| call.named.is_empty())?;
    let half = rule::KEY_FORMS.iter().position(|form| *form == call.form)?;
    let names = call.positional.iter().map(|text| rule::word_at(text, 1));
    Some((half, names.collect()))
}

/// Warnings go under `checks` too, since one list keeps the order.
pub fn write(checks: &[Request]) -> Value {
    let mut objects: Vec<Value> = checks.iter().map(object).collect();
    let halves = checks.iter().filter(|check| check.key).filter_map(key_half);
    let columns = match &halves.collect::<Vec<_>>()[..] {
        [(_, Some(one)), (_, Some(other))] if one == other => one.clone(),
        _ => return json!({"checks": objects}),
    };
    if objects.starts_with(&untouched_key(&columns)) {
        objects.drain(..2);
    }
    json!({"key": columns, "checks": objects})
}

/// Each option that differs, with its old and its new value. A default is null.
pub fn differences([old, new]: &[Request; 2]) -> String {
    let [old, new] = [old, new].map(|check| json!(CheckWithOptions::of(check)));
    let options =
        old.as_object().into_iter().flatten().filter(|(option, was)| new[option] != **was);
    let change = |(option, was): (&String, &Value)| {
        (option.clone(), json!({"old": was, "new": new[option]}))
    };
    Value::Object(options.map(change).collect()).to_string()
}

fn object(request: &Request) -> Value {
    let mut object = json!(CheckWithOptions::of(request));
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| !value.is_null());
    }
    object
}

/// The two checks as `key` alone would make them.
fn untouched_key(columns: &[String]) -> [Value; 2] {
    let names: Vec<String> = columns.iter().map(|name| rule::quote_name(name)).collect();
    rule::KEY_FORMS.map(|form| {
        let rule = Rule::new(form, names.clone());
        let name = format!("{form}_{}", columns.join("_"));
        json!({"rule": rule.to_string(), "name": name, "key": true})
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::document::rules;
    use crate::spec::shape::orders;

    fn read_text(text: &str) -> Result<Spec> {
        Spec::read(text, &orders())
    }

    #[test]
    fn the_key_comes_first_unless_it_is_spelled_out() {
        assert_eq!(
            rules(r#"{"warnings": ["w"], "checks": ["c"], "key": "Order"}"#),
            ["unique(\"Order\")", "not_null(\"Order\")", "c", "w"]
        );
        assert_eq!(
            rules(r#"{"key": "id", "checks": ["c", {"rule": "UNIQUE(ID)", "key": true}]}"#),
            ["not_null(id)", "c", "UNIQUE(ID)"]
        );
    }

    #[test]
    fn refuses_a_key_that_contradicts_itself() {
        for text in [
            r#"{"key": []}"#,
            r#"{"key": ["id", "id"]}"#,
            r#"{"key": "id", "checks": [{"rule": "unique(email)", "key": true}]}"#,
            r#"{"checks": [{"rule": "id > 0", "key": true}]}"#,
            r#"{"warnings": [{"rule": "unique(id)", "key": true}]}"#,
        ] {
            assert!(read_text(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_what_it_read() {
        let spec = json!({"key": ["id"], "checks": [
            {"rule": "id > 0", "name": "a", "on_failure": "warn", "tolerance_rate": 0.25},
            {"rule": "unique(id)", "name": "b", "deferred": true, "key": true},
            {"rule": "not_null(id)", "name": "c", "not_valid": true, "key": true},
        ]});
        assert_eq!(write(&read_text(&spec.to_string()).unwrap().requests), spec);
    }
}
