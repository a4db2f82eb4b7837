//! YAML to a tree of bounded depth and size, built without recursion.
//!
//! Every scalar but null stays a string, as it was written: `1.10`, `007` and `no` mean what the
//! column or the option that takes them says. Only our own format has numbers and booleans, as in JSON.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Number, Value};

use super::budget::{Units, admit_yaml};
use super::{admit, too_deep};
use crate::error::{Error, Result, SqlState, closest, cut};

const MAX_TAG_BYTES: usize = 256;
const MAX_DEPTH: usize = 64;
/// How much anchors and aliases may copy in all, counting `NODE_WEIGHT` a node and 1 a byte.
const MAX_COPIED: usize = 16 * 1024 * 1024;
const NODE_WEIGHT: usize = 64;

#[derive(Clone)]
struct Tree {
    value: Value,
    weight: usize,
    height: usize,
}

impl Tree {
    fn new(value: Value) -> Self {
        let text = value.as_str().or(value.as_number().map(Number::as_str));
        Self { weight: NODE_WEIGHT + text.map_or(0, str::len), height: 1, value }
    }
}

/// A list or a mapping whose end has not come yet.
struct Open {
    tree: Tree,
    anchor: usize,
    /// The key that waits for its value.
    key: Option<String>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: BTreeMap<usize, Tree>,
    copied: usize,
    units: Units,
    document: Value,
    is_typed: bool,
}

pub fn parse(text: &str, allow_cancel: fn()) -> Result<Value> {
    build(text, allow_cancel, Builder::default())
}

/// A value without quotes is a boolean, or a number if JSON would take it for one.
pub fn parse_typed(text: &str, allow_cancel: fn()) -> Result<Value> {
    build(text, allow_cancel, Builder { is_typed: true, ..Builder::default() })
}

fn build(text: &str, allow_cancel: fn(), mut builder: Builder) -> Result<Value> {
    let text = admit(text)?;
    admit_yaml(text, MAX_DEPTH)?;
    for event in Parser::new_from_str(text) {
        allow_cancel();
        let (event, span) = event.map_err(|error| match error.info() {
            why if why.starts_with("recursion limit") => too_deep(),
            why => on_line(error.marker().line(), unreadable(why, text)),
        })?;
        builder.take(event).map_err(|error| on_line(span.start.line(), error))?;
    }
    Ok(builder.document)
}

fn unreadable(why: &str, text: &str) -> Error {
    let error = Error::invalid(format!("it is not YAML: {why}"));
    match text.contains('\u{a0}') {
        true => error.hint("It holds a no-break space, which YAML does not take for a space."),
        false => error,
    }
}

fn on_line(line: usize, mut error: Error) -> Error {
    error.message = format!("line {line}: {}", error.message);
    error
}

impl Builder {
    fn take(&mut self, event: Event) -> Result<()> {
        // The parser copies a `%TAG` directive's prefix into every node that uses it.
        if let Event::Scalar(.., Some(tag))
        | Event::SequenceStart(_, Some(tag))
        | Event::MappingStart(_, Some(tag)) = &event
            && tag.handle.len() > MAX_TAG_BYTES
        {
            return Err(Error::new(SqlState::LIMIT_EXCEEDED, "a tag is over 256 bytes long"));
        }
        match event {
            Event::Scalar(text, ..) if text.contains('\0') => {
                Err(Error::invalid("it holds a NUL character"))
            }
            Event::Scalar(text, style, anchor, tag) => {
                self.units.add_scalar()?;
                let plain =
                    style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix == "null");
                let is_key = self
                    .open
                    .last()
                    .is_some_and(|it| it.tree.value.is_object() && it.key.is_none());
                let is_typed = self.is_typed && plain && !is_key;
                let value = match &*text {
                    "true" | "True" | "TRUE" if is_typed => Value::Bool(true),
                    "false" | "False" | "FALSE" if is_typed => Value::Bool(false),
                    _ if is_typed && text.parse::<Number>().is_ok() => {
                        text.parse().map(Value::Number).unwrap_or_default()
                    }
                    "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null,
                    _ => Value::String(text.into_owned()),
                };
                self.finish(Tree::new(value), anchor)
            }
            Event::SequenceStart(anchor, _) => self.start(Value::Array(Vec::new()), anchor),
            Event::MappingStart(anchor, _) => self.start(Value::Object(Map::new()), anchor),
            Event::SequenceEnd | Event::MappingEnd => {
                let unbalanced = || Error::invalid("it is not YAML");
                let Open { mut tree, anchor, .. } = self.open.pop().ok_or_else(unbalanced)?;
                merge(&mut tree.value)?;
                self.finish(tree, anchor)
            }
            Event::Alias(anchor) => {
                let endless = || Error::invalid("an alias stands inside its own anchor");
                let tree = copy(self.anchors.get(&anchor).ok_or_else(endless)?, &mut self.copied)?;
                self.finish(tree, 0)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, empty: Value, anchor: usize) -> Result<()> {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.units.add_collection()?;
        let tree = Tree::new(empty);
        self.open.push(Open { tree, anchor, key: None });
        Ok(())
    }

    /// Puts a complete node in its place. Anchor 0 means none.
    fn finish(&mut self, tree: Tree, anchor: usize) -> Result<()> {
        if self.open.len() + tree.height > MAX_DEPTH {
            return Err(too_deep());
        }
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&tree, &mut self.copied)?);
        }
        match self.open.last_mut() {
            Some(parent) => return parent.add(tree),
            None if tree.value.is_null() => {}
            None if self.document.is_null() => self.document = tree.value,
            None => return Err(Error::invalid("it holds more than one YAML document")),
        }
        Ok(())
    }
}

impl Open {
    fn add(&mut self, child: Tree) -> Result<()> {
        self.tree.weight += child.weight;
        self.tree.height = self.tree.height.max(child.height + 1);
        match (&mut self.tree.value, self.key.take(), child.value) {
            (Value::Array(items), _, item) => items.push(item),
            (Value::Object(members), Some(key), value) => _ = members.insert(key, value),
            (Value::Object(members), None, Value::String(key)) if members.contains_key(&key) => {
                return Err(Error::invalid(format!(
                    "key \"{}\" is given twice",
                    cut(&key, 100, "...")
                )));
            }
            (_, _, Value::String(key)) => self.key = Some(key),
            (_, _, Value::Null) => self.key = Some("null".to_owned()),
            _ => {
                return Err(Error::invalid("a key must be plain text")
                    .hint("A value that starts with {{ needs quotes around it."));
            }
        }
        Ok(())
    }
}

fn copy(tree: &Tree, copied: &mut usize) -> Result<Tree> {
    *copied += tree.weight;
    match *copied > MAX_COPIED {
        true => Err(Error::new(SqlState::LIMIT_EXCEEDED, "its anchors and aliases expand too far")),
        false => Ok(tree.clone()),
    }
}

/// Applies `<<`. A mapping's own keys win, and then those of earlier mappings.
fn merge(value: &mut Value) -> Result<()> {
    let Value::Object(members) = value else {
        return Ok(());
    };
    let others = match members.shift_remove("<<") {
        None => Vec::new(),
        Some(Value::Array(others)) => others,
        Some(other) => vec![other],
    };
    for other in others {
        let Value::Object(other) = other else {
            return Err(Error::invalid("<< takes a mapping, or a list of them"));
        };
        for (key, value) in other {
            members.entry(key).or_insert(value);
        }
    }
    Ok(())
}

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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Value> {
        super::parse(text, || ())
    }

    #[test]
    fn keeps_scalars_as_written_and_follows_anchors() {
        let text = "\u{feff}---\r\na: &x {p: 1.10, q: no} # why\r\n\r\nb:\r\n  q: ~\r\n  <<: *x\r\n---\r\n";
        let tree = json!({"a": {"p": "1.10", "q": "no"}, "b": {"q": null, "p": "1.10"}});
        assert_eq!(parse(text).unwrap(), tree);
    }

    #[test]
    fn refuses_what_would_exhaust_the_server() {
        let levels = |item: fn(usize) -> String| {
            let lines =
                (1..200).map(|level| format!("a{level}: &a{level} [{}]\n", item(level - 1)));
            format!("a0: &a0 x\n{}", lines.collect::<String>())
        };
        for (text, code) in [
            (levels(|below| format!("*a{below}, ").repeat(9)), SqlState::LIMIT_EXCEEDED),
            (levels(|below| format!("*a{below}")), SqlState::TOO_DEEP),
            ("[".repeat(1_000_000), SqlState::TOO_DEEP),
            ("- ".repeat(1_000_000), SqlState::TOO_DEEP),
            ("&a [*a]".to_owned(), SqlState::INVALID_DEFINITION),
        ] {
            assert_eq!(parse(&text).unwrap_err().code, code, "{}", cut(&text, 60, ""));
        }
    }

    #[test]
    fn a_long_tag_prefix_is_refused_at_its_first_use() {
        let document =
            format!("%TAG !e! {}\n---\n{}", "a".repeat(1_000_000), "- !e!a b\n".repeat(100_000));
        assert_eq!(parse(&document).unwrap_err().code, SqlState::LIMIT_EXCEEDED);
    }
}
