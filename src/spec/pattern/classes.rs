//! Sets of characters, and how a pattern names them in each encoding.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

use super::invalid;
use crate::error::Result;
use crate::spec::import::cannot;

/// The most characters beyond ASCII that are listed one by one.
const MAX_LISTED: u32 = 16;

/// PostgreSQL's `\u` escapes and ranges count in the database's own codes.
pub enum Encoding {
    Utf8,
    /// Each byte beyond ASCII that stands for a character.
    SingleByte(Vec<(u8, char)>),
    /// One whose codes are not known here.
    Other,
}

pub fn of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(ranges.iter().map(|(start, end)| ClassUnicodeRange::new(*start, *end)))
}

pub fn single(char: char) -> ClassUnicode {
    of(&[(char, char)])
}

pub fn negated(mut class: ClassUnicode) -> ClassUnicode {
    class.negate();
    class
}

pub fn ascii_word() -> ClassUnicode {
    of(&[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')])
}

/// A class in the syntax of the crate `regex`.
pub fn named(syntax: &str) -> Result<ClassUnicode> {
    let unknown = || invalid(format!("{syntax} is unknown"));
    match regex_syntax::parse(syntax).map_err(|_| unknown())?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Ok(class),
        HirKind::Literal(only) => {
            String::from_utf8_lossy(&only.0).chars().next().map(single).ok_or_else(unknown)
        }
        _ => Err(unknown()),
    }
}

fn contains(class: &ClassUnicode, char: char) -> bool {
    class.iter().any(|range| (range.start()..=range.end()).contains(&char))
}

/// An atom that matches one character of the class.
pub fn write(class: &ClassUnicode, encoding: &Encoding) -> Result<String> {
    let (inside, outside) = (members(class, encoding), members(&negated(class.clone()), encoding));
    match (inside, outside) {
        (Some(inside), _) if inside.is_empty() => Ok(r"[^\u0000-\U7FFFFFFE]".to_owned()),
        (_, Some(outside)) if outside.is_empty() => Ok(".".to_owned()),
        (Some(inside), _) if matches!(inside[..], [(start, end)] if start == end) => {
            Ok(character(inside[0].0, r"\^$.|?*+()[]{}", encoding))
        }
        (Some(inside), Some(outside)) if outside.len() < inside.len() => {
            Ok(brackets("^", &outside, encoding))
        }
        (Some(inside), _) => Ok(brackets("", &inside, encoding)),
        (None, Some(outside)) => Ok(brackets("^", &outside, encoding)),
        (None, None) => Err(cannot(
            "its pattern has a Unicode class, which this database's encoding cannot express; \
             name the characters, as in [0-9]",
        )),
    }
}

/// The class as ranges of codes, or `None` if they cannot be listed.
fn members(class: &ClassUnicode, encoding: &Encoding) -> Option<Vec<(char, char)>> {
    let ranges = |class: &ClassUnicode| -> Vec<(char, char)> {
        class.iter().map(|range| (range.start(), range.end())).collect()
    };
    let within = |start, end| {
        let mut part = of(&[(start, end)]);
        part.intersect(class);
        part
    };
    match encoding {
        Encoding::Utf8 => Some(ranges(class)),
        Encoding::SingleByte(bytes) => {
            let bytes = bytes.iter().filter(|(_, char)| contains(class, *char));
            let mut codes = within('\0', '\x7f');
            bytes.for_each(|(byte, _)| codes.union(&single(char::from(*byte))));
            Some(ranges(&codes))
        }
        Encoding::Other => {
            let beyond = ranges(&within('\u{80}', char::MAX));
            let count = beyond.iter().map(|(start, end)| u32::from(*end) - u32::from(*start) + 1);
            let listed = beyond.iter().flat_map(|(start, end)| *start..=*end);
            let ascii = ranges(&within('\0', '\x7f')).into_iter();
            (count.sum::<u32>() <= MAX_LISTED)
                .then(|| ascii.chain(listed.map(|char| (char, char))).collect())
        }
    }
}

fn brackets(sign: &str, ranges: &[(char, char)], encoding: &Encoding) -> String {
    let write = |char| character(char, r"\^-[]", encoding);
    let range = |(start, end): &(char, char)| match u32::from(*end) - u32::from(*start) {
        0 => write(*start),
        1 => write(*start) + &write(*end),
        _ => format!("{}-{}", write(*start), write(*end)),
    };
    format!("[{sign}{}]", ranges.iter().map(range).collect::<String>())
}

fn character(char: char, special: &str, encoding: &Encoding) -> String {
    match char {
        _ if special.contains(char) => format!("\\{char}"),
        ' '..='~' => char.to_string(),
        '\t' => r"\t".to_owned(),
        '\n' => r"\n".to_owned(),
        '\r' => r"\r".to_owned(),
        // The server converts it with the rest of the rule.
        '\u{80}'.. if matches!(encoding, Encoding::Other) => char.to_string(),
        ..='\u{ffff}' => format!("\\u{:04X}", u32::from(char)),
        _ => format!("\\U{:08X}", u32::from(char)),
    }
}
