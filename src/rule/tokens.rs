//! A rule's tokens with their places in its text.
//!
//! Only sqlparser's tokenizer is used: it does not recurse, so no rule can overflow the stack.

use std::ops::Range;

use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

pub struct Piece {
    pub token: Token,
    pub bytes: Range<usize>,
}

impl Piece {
    /// An unquoted word, in lower case.
    pub fn bare_word(&self) -> Option<String> {
        match &self.token {
            Token::Word(word) if word.quote_style.is_none() => {
                Some(word.value.to_ascii_lowercase())
            }
            _ => None,
        }
    }

    /// The name that PostgreSQL would read here.
    fn name(&self) -> Option<String> {
        match &self.token {
            Token::Word(word) => self.bare_word().or_else(|| Some(word.value.clone())),
            _ => None,
        }
    }
}

/// The tokens without white space and comments; `None` when the tokenizer gives up.
pub fn tokenize(text: &str) -> Option<Vec<Piece>> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().ok()?;
    let mut chars = text.chars();
    let mut here = Location::new(1, 1);
    let mut offset_of = |target: Location| {
        while here < target {
            match chars.next() {
                Some('\n') => here = Location::new(here.line + 1, 1),
                Some(_) => here.column += 1,
                None => break,
            }
        }
        text.len() - chars.as_str().len()
    };
    let pieces = tokens
        .into_iter()
        .filter(|spanned| !matches!(spanned.token, Token::Whitespace(_)))
        .map(|spanned| Piece {
            bytes: offset_of(spanned.span.start)..offset_of(spanned.span.end),
            token: spanned.token,
        });
    Some(pieces.collect())
}

/// The last part of the dotted name that starts at a parser's error position.
pub fn word_at(text: &str, position: u32) -> Option<String> {
    let (start, _) = text.char_indices().nth(position.checked_sub(1)? as usize)?;
    let pieces = tokenize(&text[start..])?;
    let dots = pieces.iter().skip(1).step_by(2);
    let parts = dots.take_while(|piece| piece.token == Token::Period).count();
    pieces.get(2 * parts)?.name()
}

/// Whether printed SQL has a `name.*`. For a rule that cannot be bound, and so has no tree to ask.
pub fn spells_whole_row(sql: &str) -> bool {
    let is_star = |pair: &[Piece]| pair[0].token == Token::Period && pair[1].token == Token::Mul;
    tokenize(sql).is_none_or(|pieces| pieces.windows(2).any(is_star))
}

/// A name as it must be written in a rule.
pub fn quote_name(name: &str) -> String {
    let plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name
            .chars()
            .all(|char| char.is_ascii_lowercase() || char.is_ascii_digit() || char == '_');
    if plain && !is_reserved(name) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// The words that PostgreSQL 15 to 18 do not take as a column's name.
fn is_reserved(word: &str) -> bool {
    "all analyse analyze and any array as asc asymmetric authorization binary both case cast \
     check collate collation column concurrently constraint create cross current_catalog \
     current_date current_role current_schema current_time current_timestamp current_user \
     default deferrable desc distinct do else end except false fetch for foreign freeze from \
     full grant group having ilike in initially inner intersect into is isnull join lateral \
     leading left like limit localtime localtimestamp natural not notnull null offset on only \
     or order outer overlaps placing primary references returning right select session_user \
     similar some symmetric system_user table tablesample then to trailing true union unique \
     user using variadic verbose when where window with"
        .split(' ')
        .any(|reserved| reserved == word)
}

/// Something that a rule may name has a new name.
pub enum Rename {
    Name { old: String, new: String },
    EnumLabel { old: String, new: String },
}

impl Rename {
    fn replacement(&self, piece: &Piece) -> Option<String> {
        match (self, &piece.token) {
            (Self::Name { old, new }, _) => (piece.name()? == *old).then(|| quote_name(new)),
            (Self::EnumLabel { old, new }, Token::SingleQuotedString(label)) => {
                (label == old).then(|| format!("'{}'", new.replace('\'', "''")))
            }
            (Self::EnumLabel { .. }, _) => None,
        }
    }
}

/// With more mentions than this, only "none" and "all" are tried.
const MIXED_MENTIONS: usize = 6;

/// The ways `text` might read after a rename, likeliest first. Two tables can share a column's
/// name, so only binding each of them tells which mentions meant the renamed thing.
pub fn respellings(text: &str, rename: &Rename) -> Vec<String> {
    let mentions: Vec<(Range<usize>, String)> = tokenize(text)
        .unwrap_or_default()
        .into_iter()
        .filter_map(|piece| Some((piece.bytes.clone(), rename.replacement(&piece)?)))
        .collect();
    let replace = |chosen: &dyn Fn(usize) -> bool| {
        let (mut result, mut copied) = (String::new(), 0);
        for (index, (bytes, new)) in mentions.iter().enumerate() {
            if chosen(index) {
                result += &text[copied..bytes.start];
                result += new;
                copied = bytes.end;
            }
        }
        result + &text[copied..]
    };
    let mut texts = vec![text.to_owned(), replace(&|_| true)];
    if mentions.len() <= MIXED_MENTIONS {
        let mixes = 1..(1_u32 << mentions.len()) - 1;
        texts.extend(mixes.map(|mix| replace(&|index| mix >> index & 1 == 1)));
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_count_bytes_across_lines() {
        let text = "é >\r\n 'ü' -- c\n AND b";
        let pieces = tokenize(text).unwrap();
        let texts: Vec<&str> = pieces.iter().map(|piece| &text[piece.bytes.clone()]).collect();
        assert_eq!(texts, ["é", ">", "'ü'", "AND", "b"]);
    }

    #[test]
    fn respells_names_but_not_literals() {
        let rename = Rename::Name { old: "id".into(), new: "order".into() };
        let texts = respellings("ID > c.\"id\" AND t <> 'id'", &rename);
        assert_eq!(texts[1], "\"order\" > c.\"order\" AND t <> 'id'");
        assert!(texts.contains(&"ID > c.\"order\" AND t <> 'id'".to_owned()));
    }

    #[test]
    fn finds_the_word_that_an_error_points_at() {
        assert_eq!(word_at("é + o.Amout > 0", 5).as_deref(), Some("amout"));
        assert_eq!(word_at("a", 0), None);
    }
}
