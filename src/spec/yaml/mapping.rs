//! Reading the tree's mappings.

use serde_json::{Map, Value};

use crate::error::{Error, Result, closest};

/// Reading a mapping, whose keys may be in any letter case. A key set to null counts as absent.
pub trait Mapping {
    fn member(&self, key: &str) -> &Value;
    fn keys(&self) -> impl Iterator<Item = &str>;

    fn has(&self, key: &str) -> bool {
        !self.member(key).is_null()
    }

    fn text(&self, key: &str) -> Result<Option<&str>> {
        match self.member(key) {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(Error::invalid(format!("\"{key}\" must be a single value"))),
        }
    }

    fn required(&self, key: &str) -> Result<&str> {
        self.text(key)?.ok_or_else(|| Error::invalid(format!("\"{key}\" is required")))
    }

    fn flag(&self, key: &str) -> Result<Option<bool>> {
        match self.text(key)?.map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "on") => Ok(Some(true)),
            Some("false" | "no" | "off") => Ok(Some(false)),
            Some(_) => Err(Error::invalid(format!("\"{key}\" must be true or false"))),
        }
    }

    fn list(&self, key: &str) -> Result<&[Value]> {
        match self.member(key) {
            Value::Null => Ok(&[]),
            Value::Array(items) => Ok(items),
            _ => Err(Error::invalid(format!("\"{key}\" must be a list"))),
        }
    }

    /// The items of a list of single values, without its nulls.
    fn texts(&self, key: &str) -> Result<Vec<&str>> {
        let items = self.list(key)?.iter().filter(|item| !item.is_null());
        let texts: Option<Vec<&str>> = items.map(Value::as_str).collect();
        texts.ok_or_else(|| Error::invalid(format!("\"{key}\" must be a list of single values")))
    }

    /// The first key that is in none of the lists.
    fn other_key(&self, known: &[&[&str]]) -> Option<&str> {
        let is_known =
            |key: &str| known.iter().copied().flatten().any(|each| each.eq_ignore_ascii_case(key));
        self.keys().find(|key| !is_known(key))
    }

    /// These formats have many keys that say nothing about checks, and gain more. So only a near
    /// miss of one that matters is refused.
    fn refuse_misspelt(&self, meaningful: &[&str]) -> Result<()> {
        for key in self.keys() {
            let is_known = meaningful.iter().any(|each| each.eq_ignore_ascii_case(key));
            if !is_known && closest(key, meaningful.iter().copied()).is_some() {
                let unknown = Error::invalid(format!("unknown key \"{key}\""));
                return Err(unknown.suggest(key, meaningful.iter().copied()));
            }
        }
        Ok(())
    }
}

impl Mapping for Value {
    fn member(&self, key: &str) -> &Value {
        let other_case = || {
            let mut members = self.as_object()?.iter();
            members.find_map(|(each, value)| each.eq_ignore_ascii_case(key).then_some(value))
        };
        self.get(key).or_else(other_case).unwrap_or(&Value::Null)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.as_object().into_iter().flat_map(Map::keys).map(String::as_str)
    }
}
