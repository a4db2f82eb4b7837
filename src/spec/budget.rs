//! Bounds on the memory that reading a document takes, which its length alone does not give.

use crate::error::{Error, Result, SqlState};

pub const MAX_SPEC_BYTES: usize = 4 * 1024 * 1024;
/// Far more than a table can have, since a document may repeat itself.
const MAX_CHECKS: usize = 5000;
/// A unit of a tree takes about 100 bytes.
const MAX_UNITS: usize = 1_500_000;
const UNITS_OF_A_COLLECTION: usize = 4;
const MAX_YAML_MARKS: usize = 500_000;
const MAX_TAG_DIRECTIVES: usize = 100;
/// A bound on the rules, which can be far larger than the document.
pub const MAX_RULE_BYTES: usize = 16 * 1024 * 1024;

/// About the most that reading `text` can take. One that is too long is not read.
pub fn memory_for(text: &str) -> usize {
    if text.len() > MAX_SPEC_BYTES { 0 } else { (text.len() * 200).min(300 * 1024 * 1024) }
}

pub fn admit_checks(count: usize) -> Result<()> {
    match count > MAX_CHECKS {
        true => Err(too_many_checks()),
        false => Ok(()),
    }
}

pub fn too_many_checks() -> Error {
    Error::new(SqlState::LIMIT_EXCEEDED, "it asks for too many checks")
}

fn too_many_values() -> Error {
    Error::new(SqlState::LIMIT_EXCEEDED, "it holds too many values")
        .hint("Leave out the parts that are about other tables.")
}

/// The size of a tree that is being read.
#[derive(Default)]
pub struct Units(usize);

impl Units {
    pub fn add_scalar(&mut self) -> Result<()> {
        self.add(1)
    }

    pub fn add_collection(&mut self) -> Result<()> {
        self.add(UNITS_OF_A_COLLECTION)
    }

    fn add(&mut self, units: usize) -> Result<()> {
        self.0 += units;
        if self.0 > MAX_UNITS { Err(too_many_values()) } else { Ok(()) }
    }
}

/// Refuses a document before any tree is built, by the marks that may make a value.
pub fn admit_yaml(text: &str, max_depth: usize) -> Result<()> {
    // The parser compares each with all the others, and cannot be cancelled meanwhile.
    if text.matches("%TAG").count() > MAX_TAG_DIRECTIVES {
        return Err(Error::new(SqlState::LIMIT_EXCEEDED, "it has too many %TAG directives"));
    }
    let marks = text.bytes().filter(|byte| b",:?[{&*!".contains(byte));
    if marks.count() <= MAX_YAML_MARKS {
        return Ok(());
    }
    let depth = text.bytes().scan(0_usize, |depth, byte| {
        *depth = match byte {
            b'[' | b'{' => *depth + 1,
            b']' | b'}' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    let opened_on = |line: &str| {
        line.split_ascii_whitespace().take_while(|word| ["-", "?", ":"].contains(word)).count()
    };
    let deepest = depth.chain(text.lines().map(opened_on)).max();
    Err(if deepest > Some(max_depth) { super::too_deep() } else { too_many_values() })
}

pub fn admit_json(text: &str) -> Result<()> {
    let (mut units, mut in_string, mut bytes) = (Units::default(), false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string => units.add_collection()?,
            b',' | b':' if !in_string => units.add_scalar()?,
            _ => {}
        }
    }
    Ok(())
}
