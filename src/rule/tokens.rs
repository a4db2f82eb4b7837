//! A rule's tokens, and changes to its text that leave the rest as it was written.

use std::ops::Range;

use super::scan::{Backslash, Piece, Token, scan};
use super::unquote;
use crate::error::{Error, Result};

impl Piece<'_> {
    /// An unquoted word, in lower case.
    pub fn bare_word(&self) -> Option<String> {
        (self.token == Token::Word).then(|| self.text.to_ascii_lowercase())
    }
}

/// The tokens of a text that was written under either `standard_conforming_strings`. Where the
/// setting matters, the wrong one leaves a string open, or a backslash outside any.
pub fn tokenize(text: &str) -> Result<Vec<Piece<'_>>> {
    let is_sound = |pieces: &Vec<Piece>| pieces.iter().all(|each| each.token != Token::Mark('\\'));
    let standard = scan(text, Backslash::Literal);
    let pieces = match standard.as_ref().is_ok_and(is_sound) {
        true => standard,
        false => scan(text, Backslash::Escape).ok().filter(is_sound).map_or(standard, Ok),
    };
    pieces.map_err(|open| Error::invalid(format!("unterminated {open}")))
}

/// `text` with each stretch of block comments made one empty comment and spaces, so that every
/// token keeps its position. For each `/*` the server's scanner reads to the end of the operator
/// characters after it, and cannot be cancelled meanwhile.
pub fn with_blank_comments(text: &str, standard_strings: bool) -> String {
    let backslash = if standard_strings { Backslash::Literal } else { Backslash::Escape };
    let Ok(pieces) = scan(text, backslash) else {
        return text.to_owned();
    };
    let (mut result, mut copied) = (String::new(), 0);
    for token in pieces.into_iter().map(|piece| piece.bytes).chain(Some(text.len()..text.len())) {
        let gap = &text[copied..token.start];
        match gap.matches("/*").count() > 1 {
            true => result.extend("/**/".chars().chain(gap.chars().skip(4).map(|_| ' '))),
            false => result += gap,
        }
        copied = token.end;
        result += &text[token];
    }
    result
}

/// The last part of the dotted name that starts at a parser's error position.
pub fn word_at(text: &str, position: u32) -> Option<String> {
    let (start, _) = text.char_indices().nth(position.checked_sub(1)? as usize)?;
    let pieces = tokenize(&text[start..]).ok()?;
    let dots = pieces.iter().skip(1).step_by(2);
    let parts = dots.take_while(|piece| piece.token == Token::Mark('.')).count();
    unquote::name(pieces.get(2 * parts..)?)
}

/// Whether printed SQL has a `name.*`. For a rule that cannot be bound, and so has no tree to ask.
pub fn spells_whole_row(sql: &str) -> bool {
    let is_star = |pair: &[Piece]| (pair[0].text, pair[1].text) == (".", "*");
    tokenize(sql).map_or(true, |pieces| pieces.windows(2).any(is_star))
}

pub fn first_word(text: &str) -> Option<String> {
    tokenize(text).ok()?.first()?.bare_word()
}

/// Where each `$n` is in SQL that the server printed, and its number.
pub fn parameters(sql: &str) -> Vec<(Range<usize>, usize)> {
    let pieces = scan(sql, Backslash::Literal).expect("the server closes its quotes");
    let found = pieces.into_iter().filter(|piece| piece.token == Token::Parameter);
    found.filter_map(|piece| Some((piece.bytes, piece.text[1..].parse().ok()?))).collect()
}

/// Every word and quoted name.
pub fn names_in(text: &str) -> Vec<String> {
    let pieces = tokenize(text).unwrap_or_default();
    (0..pieces.len()).filter_map(|index| unquote::name(&pieces[index..])).collect()
}

pub struct DottedName {
    pub first: String,
    pub second: String,
    pub bytes: Range<usize>,
    /// Such as an alias, and not a keyword, which the server prints in capitals.
    pub is_followed_by_name: bool,
}

/// Each `a.b` in printed SQL that stands where a table could. A column can stand there too.
pub fn dotted_names(sql: &str) -> Result<Vec<DottedName>> {
    let pieces = tokenize(sql)?;
    let at = |index: usize| {
        let [before, first, dot, second, rest @ ..] = &pieces[index..] else { return None };
        let next = rest.first();
        let is_table = ["FROM", "JOIN", "ONLY", ",", "("].contains(&before.text)
            && dot.text == "."
            && next.is_none_or(|next| !["(", "."].contains(&next.text));
        is_table.then_some(DottedName {
            first: unquote::name(&pieces[index + 1..])?,
            second: unquote::name(&pieces[index + 3..])?,
            bytes: first.bytes.start..second.bytes.end,
            is_followed_by_name: next.is_some_and(|next| match next.token {
                Token::Word => !next.text.starts_with(|it: char| it.is_ascii_uppercase()),
                token => token == Token::QuotedName,
            }),
        })
    };
    Ok((0..pieces.len()).filter_map(at).collect())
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
    /// For the token that starts `pieces`.
    fn replacement(&self, pieces: &[Piece]) -> Option<String> {
        match self {
            Self::Name { old, new } => (unquote::name(pieces)? == *old).then(|| quote_name(new)),
            Self::EnumLabel { old, new } => {
                (unquote::string(pieces)? == *old).then(|| format!("'{}'", new.replace('\'', "''")))
            }
        }
    }
}

/// With more mentions than this, only "none" and "all" are tried.
const MIXED_MENTIONS: usize = 6;

/// The ways `text` might read after a rename, likeliest first. Two tables can share a column's
/// name, so only binding each of them tells which mentions meant the renamed thing.
pub fn respellings(text: &str, rename: &Rename) -> Vec<String> {
    let pieces = tokenize(text).unwrap_or_default();
    let (mut mentions, mut rest) = (Vec::<(Range<usize>, String)>::new(), &pieces[..]);
    while !rest.is_empty() {
        let token = unquote::whole(rest);
        let bytes = token[0].bytes.start..token[token.len() - 1].bytes.end;
        mentions.extend(rename.replacement(token).map(|new| (bytes, new)));
        rest = &rest[token.len()..];
    }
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
    fn blank_comments_move_no_token_and_join_no_strings() {
        let blank = with_blank_comments("'/*/*' /*é/**/*/\n'b' /* c */", true);
        assert_eq!(blank, "'/*/*'/**/       'b' /* c */");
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
