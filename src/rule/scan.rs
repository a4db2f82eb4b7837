//! Where PostgreSQL's scanner ends each token, in linear time and with no server.

use std::ops::Range;
use std::sync::OnceLock;

/// A full list doubles, and its reader may keep as much again.
const ROOM_PER_PIECE: usize = 4 * size_of::<Piece>();

static REQUIRE_ROOM: OnceLock<fn(usize)> = OnceLock::new();

/// Tokens can take forty times the memory of their text, so every scan asks `require_room` first.
pub fn scan_within(require_room: fn(usize)) {
    _ = REQUIRE_ROOM.set(require_room);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    Word,
    QuotedName,
    /// With any prefix, and the parts that continue it on later lines.
    String,
    Number,
    Parameter,
    /// `:=` too.
    Operator,
    Mark(char),
}

#[derive(Debug)]
pub struct Piece<'a> {
    pub token: Token,
    pub text: &'a str,
    pub bytes: Range<usize>,
}

/// What a backslash is in a plain `'...'`, which `standard_conforming_strings` decides.
#[derive(Clone, Copy, PartialEq)]
pub enum Backslash {
    Literal,
    Escape,
}

/// The tokens without white space and comments, or the kind of thing that is never closed.
pub fn scan(text: &str, backslash: Backslash) -> Result<Vec<Piece<'_>>, &'static str> {
    let (mut pieces, mut at) = (Vec::new(), 0);
    let mut signs_end = 0;
    loop {
        let rest = &text.as_bytes()[at..];
        let (token, length) = match rest {
            [] => return Ok(pieces),
            _ if at < signs_end => (Some(Token::Operator), 1),
            [first, ..] if is_space(*first) => (None, 1),
            [b'-', b'-', ..] => (None, run(rest, |byte| !is_newline(byte))),
            [b'/', b'*', ..] => (None, block_comment(rest).ok_or("/* comment")?),
            [first, ..] if is_operator(*first) => {
                let (length, with_signs) = operator(rest);
                signs_end = at + with_signs;
                (Some(Token::Operator), length)
            }
            _ => token(&text[at..], backslash).map(|(token, length)| (Some(token), length))?,
        };
        if pieces.len() == pieces.capacity()
            && let Some(require_room) = REQUIRE_ROOM.get()
        {
            require_room(pieces.len() * ROOM_PER_PIECE);
        }
        let bytes = at..at + length;
        pieces.extend(token.map(|token| Piece { token, text: &text[bytes.clone()], bytes }));
        at += length;
    }
}

fn token(text: &str, backslash: Backslash) -> Result<(Token, usize), &'static str> {
    let rest = text.as_bytes();
    let string = |prefix: usize, backslash| {
        let length = continued_string(&rest[prefix..], backslash).ok_or("quoted string")?;
        Ok((Token::String, prefix + length))
    };
    let name = |prefix: usize| {
        let length = quoted(&rest[prefix..], Backslash::Literal).ok_or("quoted identifier")?;
        Ok((Token::QuotedName, prefix + length))
    };
    match rest {
        [b'\'', ..] => string(0, backslash),
        [b'n' | b'N', b'\'', ..] => string(1, backslash),
        [b'e' | b'E', b'\'', ..] => string(1, Backslash::Escape),
        [b'b' | b'B' | b'x' | b'X', b'\'', ..] => string(1, Backslash::Literal),
        [b'u' | b'U', b'&', b'\'', ..] => string(2, Backslash::Literal),
        [b'u' | b'U', b'&', b'"', ..] => name(2),
        [b'"', ..] => name(0),
        [b'$', b'0'..=b'9', ..] => Ok((Token::Parameter, 1 + run(&rest[1..], is_in_word))),
        [b'$', ..] => dollar_quoted(text),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Ok((Token::Number, number(rest))),
        [b':', b'=', ..] => Ok((Token::Operator, 2)),
        _ if is_in_word(rest[0]) => {
            Ok((Token::Word, run(rest, |byte| is_in_word(byte) || byte == b'$')))
        }
        _ => Ok((Token::Mark(char::from(rest[0])), 1)),
    }
}

fn run(text: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|byte| belongs(**byte)).count()
}

fn is_newline(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0B
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn is_operator(byte: u8) -> bool {
    b"~!@#^&|`?%+-*/<>=".contains(&byte)
}

/// The operator's length, and that with the signs after it: `<-` is two tokens, but `?-` is one.
fn operator(text: &[u8]) -> (usize, usize) {
    let goes_on = |at: &usize| {
        is_operator(text[*at]) && !matches!(text[*at..], [b'-', b'-', ..] | [b'/', b'*', ..])
    };
    let all = &text[..(0..text.len()).take_while(goes_on).count()];
    let signs = match all.iter().all(|byte| b"+-*/<>=".contains(byte)) {
        true => all.iter().rev().take_while(|byte| b"+-".contains(byte)).count(),
        false => 0,
    };
    ((all.len() - signs).max(1), all.len())
}

/// Letters go with it, for `0x1F` and `1_000`.
fn number(text: &[u8]) -> usize {
    let mut at = run(text, is_in_word);
    if text.get(at) == Some(&b'.') {
        at += 1 + run(&text[at + 1..], is_in_word);
    }
    if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = text[at - 1..] {
        at += 1 + run(&text[at + 1..], is_in_word);
    }
    at
}

/// They nest.
fn block_comment(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text[at..] {
            [] => return None,
            [b'/', b'*', ..] => (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// The length of what the first byte quotes, with both quotes.
pub fn quoted(text: &[u8], backslash: Backslash) -> Option<usize> {
    let (quote, mut at) = (text[0], 1);
    loop {
        at += match *text.get(at)? {
            b'\\' if backslash == Backslash::Escape => 2,
            byte if byte != quote => 1,
            _ if text.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

/// How far off the quote is that continues a string which has just ended, if one does.
pub fn continuation(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += match text[at..] {
            [first, ..] if is_space(first) => 1,
            [b'-', b'-', ..] => run(&text[at..], |byte| !is_newline(byte)),
            [b'\'', ..] if text[..at].iter().copied().any(is_newline) => return Some(at),
            _ => return None,
        };
    }
}

fn continued_string(text: &[u8], backslash: Backslash) -> Option<usize> {
    let mut at = quoted(text, backslash)?;
    while let Some(gap) = continuation(&text[at..]) {
        at += gap + quoted(&text[at + gap..], backslash)?;
    }
    Some(at)
}

fn dollar_quoted(text: &str) -> Result<(Token, usize), &'static str> {
    let tag = 1 + run(&text.as_bytes()[1..], is_in_word);
    if !text[tag..].starts_with('$') {
        return Ok((Token::Mark('$'), 1));
    }
    let (delimiter, rest) = text.split_at(tag + 1);
    let inside = rest.find(delimiter).ok_or("dollar-quoted string")?;
    Ok((Token::String, inside + 2 * delimiter.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_tokens_where_the_server_does() {
        for (text, tokens) in [
            ("é >\r\n 'ü' -- c\r AND b", "é|>|'ü'|AND|b"),
            (r"E'\xc3\'' 'a\' x$1$", r"E'\xc3\''|'a\'|x$1$"),
            ("E'a' -- ' \n '\\',' b", "E'a' -- ' \n '\\','|b"),
            ("$é$,$$'$é$ $1 U&\"a\"\",\"", "$é$,$$'$é$|$1|U&\"a\"\",\""),
            ("a<-+1 ?- b*/* /* ) */ */c=>-.5e-3", "a|<|-|+|1|?-|b|*|c|=>|-|.5e-3"),
            ("€\u{a0}x:=0x1F::t.y", "€\u{a0}x|:=|0x1F|:|:|t|.|y"),
        ] {
            let pieces = scan(text, Backslash::Literal).unwrap();
            assert_eq!(pieces.iter().map(|piece| piece.text).collect::<Vec<_>>().join("|"), tokens);
        }
    }

    #[test]
    fn tells_what_is_left_open() {
        for text in ["'a''", r"E'a\'", r"E'\", "\"a", "$a$ $A$", "/* /* */", "/*/"] {
            assert!(scan(text, Backslash::Literal).is_err(), "{text}");
        }
    }
}
