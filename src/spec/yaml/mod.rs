//! YAML to a tree of bounded depth and size, built without recursion.
//!
//! Every scalar but null stays a string, as it was written: `1.10`, `007` and `no` mean what the
//! column or the option that takes them says. Only our own format has numbers and booleans, as in JSON.

mod mapping;

use std::collections::BTreeMap;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use libyaml_safer::{Encoding, EventData, Parser, ScalarStyle};
pub use mapping::Mapping;
use serde_json::{Map, Number, Value};

use super::budget::{Units, admit_yaml};
use super::{admit, too_deep};
use crate::error::{Error, Result, SqlState, cut};

const MAX_TAG_BYTES: usize = 256;
const MAX_DEPTH: usize = 64;
/// How much anchors and aliases may copy in all, counting `NODE_WEIGHT` a node and 1 a byte.
const MAX_COPIED: usize = 16 * 1024 * 1024;
const NODE_WEIGHT: usize = 64;
const MAX_REPEATS_LISTED: usize = 20;
/// The parser needs a line break at the end. This one can be told from the text's own.
const LAST_BREAK: &str = "\u{2028}";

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
    anchor: Option<String>,
    /// The key that waits for its value.
    key: Option<String>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: BTreeMap<String, Tree>,
    copied: usize,
    units: Units,
    document: Value,
    is_typed: bool,
    line: u64,
    repeated_keys: Vec<String>,
}

/// Of a repeated key the last counts, as in dbt. Such keys are listed beside the tree.
pub fn parse(text: &str, allow_cancel: fn()) -> Result<(Value, Vec<String>)> {
    let built = build(text, allow_cancel, Builder::default())?;
    Ok((built.document, built.repeated_keys))
}

/// A value without quotes is a boolean, or a number if JSON would take it for one. A repeated key
/// is refused.
pub fn parse_typed(text: &str, allow_cancel: fn()) -> Result<Value> {
    Ok(build(text, allow_cancel, Builder { is_typed: true, ..Builder::default() })?.document)
}

fn build(text: &str, allow_cancel: fn(), mut builder: Builder) -> Result<Builder> {
    let text = admit(text)?;
    admit_yaml(text, MAX_DEPTH)?;
    let mut parser = Parser::new();
    parser.set_encoding(Encoding::Utf8);
    parser.set_input(text.as_bytes().chain(LAST_BREAK.as_bytes()));
    loop {
        allow_cancel();
        // The parser has no error of its own for `[!tag, a]`: it unwinds.
        let bare_tag = |_| Error::invalid("it is not YAML: a tag has no value");
        let event = catch_unwind(AssertUnwindSafe(|| parser.parse()));
        let event = event.map_err(|payload| on_line(builder.line, bare_tag(payload)))?;
        let mut event = event.map_err(|error| unreadable(&error, text))?;
        match &mut event.data {
            EventData::StreamEnd => return Ok(builder),
            EventData::Scalar { value, .. }
                if event.end_mark.index > text.len() as u64 && value.ends_with(LAST_BREAK) =>
            {
                value.pop();
            }
            _ => {}
        }
        builder.line = event.start_mark.line + 1;
        builder.take(event.data).map_err(|error| on_line(builder.line, error))?;
    }
}

fn unreadable(problem: &libyaml_safer::Error, text: &str) -> Error {
    let is_refused = |char: char| char.is_control() && !"\t\n\r\u{85}".contains(char);
    let line = match problem.problem_mark() {
        Some(mark) => mark.line as usize,
        None => text.lines().position(|line| line.contains(is_refused)).unwrap_or(0),
    };
    let has_tab =
        text.lines().nth(line).is_some_and(|it| it.trim_start_matches(' ').starts_with('\t'));
    let why = match problem.context().zip(problem.context_mark()) {
        _ if has_tab => "found a tab where only spaces may indent".to_owned(),
        Some((context, start)) if start.line as usize != line => {
            format!("{} {context} from line {}", problem.problem(), start.line + 1)
        }
        _ => problem.problem().to_owned(),
    };
    let error = on_line(line as u64 + 1, Error::invalid(format!("it is not YAML: {why}")));
    match text.contains('\u{a0}') {
        true => error.hint("It holds a no-break space, which YAML does not take for a space."),
        false => error,
    }
}

fn on_line(line: u64, mut error: Error) -> Error {
    error.message = format!("line {line}: {}", error.message);
    error
}

impl Builder {
    fn take(&mut self, event: EventData) -> Result<()> {
        // The parser copies a `%TAG` directive's prefix into every node that uses it.
        if let EventData::Scalar { tag: Some(tag), .. }
        | EventData::SequenceStart { tag: Some(tag), .. }
        | EventData::MappingStart { tag: Some(tag), .. } = &event
            && tag.len() > MAX_TAG_BYTES
        {
            return Err(Error::new(SqlState::LIMIT_EXCEEDED, "a tag is over 256 bytes long"));
        }
        match event {
            EventData::Scalar { value, .. } if value.contains('\0') => {
                Err(Error::invalid("it holds a NUL character"))
            }
            EventData::Scalar { value: text, style, anchor, tag, .. } => {
                self.units.add_scalar()?;
                let plain =
                    style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.ends_with(":null"));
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
                    _ => Value::String(text),
                };
                self.finish(Tree::new(value), anchor)
            }
            EventData::SequenceStart { anchor, .. } => self.start(Value::Array(Vec::new()), anchor),
            EventData::MappingStart { anchor, .. } => self.start(Value::Object(Map::new()), anchor),
            EventData::SequenceEnd | EventData::MappingEnd => {
                let unbalanced = || Error::invalid("it is not YAML");
                let Open { mut tree, anchor, .. } = self.open.pop().ok_or_else(unbalanced)?;
                merge(&mut tree.value)?;
                self.finish(tree, anchor)
            }
            EventData::Alias { anchor } => {
                let name = cut(&anchor, 100, "...");
                let unknown =
                    || Error::invalid(format!("no anchor \"{name}\" ends before its alias"));
                let tree = copy(self.anchors.get(&anchor).ok_or_else(unknown)?, &mut self.copied)?;
                self.finish(tree, None)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, empty: Value, anchor: Option<String>) -> Result<()> {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.units.add_collection()?;
        let tree = Tree::new(empty);
        self.open.push(Open { tree, anchor, key: None });
        Ok(())
    }

    /// Puts a complete node in its place.
    fn finish(&mut self, tree: Tree, anchor: Option<String>) -> Result<()> {
        if self.open.len() + tree.height > MAX_DEPTH {
            return Err(too_deep());
        }
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, copy(&tree, &mut self.copied)?);
        }
        if let Some(Open { tree: Tree { value: Value::Object(members), .. }, key: None, .. }) =
            self.open.last()
            && let Some(key) = tree.value.as_str().filter(|key| members.contains_key(*key))
        {
            self.note_repeat(&cut(key, 100, "..."))?;
        }
        match self.open.last_mut() {
            Some(parent) => return parent.add(tree),
            None if tree.value.is_null() => {}
            None if self.document.is_null() => self.document = tree.value,
            None => return Err(Error::invalid("it holds more than one YAML document")),
        }
        Ok(())
    }

    fn note_repeat(&mut self, key: &str) -> Result<()> {
        if self.is_typed {
            return Err(Error::invalid(format!("key \"{key}\" is given twice")));
        }
        if key != "<<" && self.repeated_keys.len() < MAX_REPEATS_LISTED {
            self.repeated_keys.push(format!("\"{key}\" on line {}", self.line));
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
            // Every `<<` is merged. They are kept with the one that wins last.
            (Value::Object(members), Some(key), value) if key == "<<" => {
                let added = match value {
                    Value::Array(added) => added,
                    added => vec![added],
                };
                if let Value::Array(all) = members.entry(key).or_insert(Value::Array(Vec::new())) {
                    all.extend(added.into_iter().rev());
                }
            }
            (Value::Object(members), Some(key), value) => _ = members.insert(key, value),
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
    let Some(Value::Array(others)) = members.shift_remove("<<") else {
        return Ok(());
    };
    for other in others.into_iter().rev() {
        let Value::Object(other) = other else {
            return Err(Error::invalid("<< takes a mapping, or a list of them"));
        };
        for (key, value) in other {
            members.entry(key).or_insert(value);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Value> {
        Ok(super::parse(text, || ())?.0)
    }

    #[test]
    fn reads_what_libyaml_reads() {
        for (text, tree) in [
            ("a:\n  b: \"one\ntwo\"", json!({"a": {"b": "one two"}})),
            ("a:\n  b: [\n1,\n  2\n]", json!({"a": {"b": ["1", "2"]}})),
            ("a: \"one\"# why", json!({"a": "one"})),
            ("a: |\n  one", json!({"a": "one"})),
            ("a: |\n  one\n  ", json!({"a": "one\n"})),
            ("a: >+\r\n  one\r\n\r\n", json!({"a": "one\n\n"})),
            ("\u{ff41}: !!str null", json!({"\u{ff41}": "null"})),
            ("<<: [{a: 1, b: 1}, {a: 2, c: 2}]\n<<: {b: 3}", json!({"a": "1", "b": "3", "c": "2"})),
        ] {
            assert_eq!(parse(text).unwrap(), tree, "{text}");
        }
    }

    #[test]
    fn the_last_of_a_repeated_key_counts_except_in_our_own_format() {
        let (tree, repeated) = super::parse("a: 1\nb: 2\na: 3", || ()).unwrap();
        assert_eq!(tree, json!({"a": "3", "b": "2"}));
        assert_eq!(repeated, ["\"a\" on line 3"]);
        assert!(parse_typed("a: 1\na: 3", || ()).unwrap_err().message.contains("twice"));
    }

    #[test]
    fn names_the_line_of_a_mistake() {
        for (text, why) in [
            ("a: 1\nb: \"x\\", "quoted scalar from line 2"),
            ("a: 1\nb: [!x, y]", "line 2: it is not YAML: a tag"),
            ("a: 1\nb: \u{1}", "line 2: it is not YAML: control"),
            ("a:\n\tb: 1", "line 2: it is not YAML: found a tab"),
            ("a: 1\nb: *c", "line 2: no anchor"),
        ] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains(why), "{message}");
        }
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
            ("%TAG !a! b\n".repeat(1000), SqlState::LIMIT_EXCEEDED),
            ("[".repeat(400_000), SqlState::TOO_DEEP),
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
