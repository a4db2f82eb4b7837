//! The name or the text that a token stands for.

use super::scan::{Backslash, Piece, Token, continuation, quoted};

const MAX_NAME_BYTES: usize = 63;

/// The name that PostgreSQL would read at the first of `pieces`.
pub fn name(pieces: &[Piece]) -> Option<String> {
    let piece = pieces.first()?;
    let mut name = match piece.token {
        Token::Word => piece.text.to_ascii_lowercase(),
        Token::QuotedName => contents(pieces)?,
        _ => return None,
    };
    // Other characters take another number of bytes in some databases than here.
    if name.is_ascii() {
        name.truncate(MAX_NAME_BYTES);
    }
    Some(name)
}

/// The value of the string at the first of `pieces`.
pub fn string(pieces: &[Piece]) -> Option<String> {
    (pieces.first()?.token == Token::String).then(|| contents(pieces))?
}

/// The token that starts `pieces`, with its `UESCAPE '!'` if it has one.
pub fn whole<'a, 'text>(pieces: &'a [Piece<'text>]) -> &'a [Piece<'text>] {
    match pieces {
        [_, word, escape, ..]
            if word.text.eq_ignore_ascii_case("uescape") && escape.token == Token::String =>
        {
            &pieces[..3]
        }
        _ => &pieces[..1],
    }
}

fn contents(pieces: &[Piece]) -> Option<String> {
    let text = pieces[0].text;
    if let Some(rest) = text.strip_prefix('$') {
        let delimiter = rest.find('$')? + 2;
        return Some(text[delimiter..text.len() - delimiter].to_owned());
    }
    let (prefix, text) = text.split_at(text.find(['\'', '"'])?);
    let undoubled = || {
        let quote = &text[..1];
        let parts = parts(text, Backslash::Literal)?.into_iter();
        Some(parts.map(|part| part.replace(&quote.repeat(2), quote)).collect::<String>())
    };
    match (prefix.to_ascii_lowercase().as_str(), whole(pieces)) {
        ("" | "n", _) => undoubled(),
        ("e", _) => {
            let parts = parts(text, Backslash::Escape)?.into_iter().map(unescape);
            String::from_utf8(parts.collect::<Option<Vec<_>>>()?.concat()).ok()
        }
        ("u&", [_]) => unicode(&undoubled()?, '\\'),
        ("u&", all) => unicode(&undoubled()?, string(&all[2..])?.chars().next()?),
        _ => None,
    }
}

/// What is between each pair of quotes.
fn parts(mut text: &str, backslash: Backslash) -> Option<Vec<&str>> {
    let mut parts = Vec::new();
    loop {
        let (part, rest) = text.split_at(quoted(text.as_bytes(), backslash)?);
        parts.push(&part[1..part.len() - 1]);
        match continuation(rest.as_bytes()) {
            Some(gap) => text = &rest[gap..],
            None => return Some(parts),
        }
    }
}

/// Takes up to `most` digits from the start of `text`.
fn take_number(text: &mut &str, radix: u32, most: usize) -> Option<u32> {
    let digits = text.chars().take(most).take_while(|char| char.is_digit(radix)).count();
    let (number, rest) = text.split_at(digits);
    *text = rest;
    u32::from_str_radix(number, radix).ok()
}

/// Takes a code point, and its second half if it is a surrogate, which `escape` starts.
fn take_char(text: &mut &str, digits: usize, escape: &str) -> Option<char> {
    let first = take_number(text, 16, digits)?;
    char::from_u32(first).or_else(|| {
        *text = text.strip_prefix(escape)?;
        let halves = [u16::try_from(first).ok()?, take_number(text, 16, 4)? as u16];
        char::decode_utf16(halves).next()?.ok()
    })
}

fn unescape(mut text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = text.split_once('\\') {
        bytes.extend(plain.replace("''", "'").bytes());
        let first = rest.chars().next()?;
        text = &rest[first.len_utf8()..];
        let char = match first {
            '0'..='7' => {
                text = rest;
                bytes.push(take_number(&mut text, 8, 3)? as u8);
                continue;
            }
            'x' if text.starts_with(|char: char| char.is_ascii_hexdigit()) => {
                bytes.push(take_number(&mut text, 16, 2)? as u8);
                continue;
            }
            'u' => take_char(&mut text, 4, "\\u")?,
            'U' => take_char(&mut text, 8, "\\u")?,
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            other => other,
        };
        bytes.extend(char.to_string().bytes());
    }
    bytes.extend(text.replace("''", "'").bytes());
    Some(bytes)
}

fn unicode(mut text: &str, escape: char) -> Option<String> {
    let (mut result, escape) = (String::new(), escape.to_string());
    while let Some((plain, rest)) = text.split_once(&escape) {
        result += plain;
        if let Some(rest) = rest.strip_prefix(&escape) {
            result += &escape;
            text = rest;
        } else {
            let digits = if rest.starts_with('+') { 6 } else { 4 };
            text = rest.strip_prefix('+').unwrap_or(rest);
            result.push(take_char(&mut text, digits, &escape)?);
        }
    }
    Some(result + text)
}

#[cfg(test)]
mod tests {
    use super::super::scan::scan;
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_text() {
        for text in [
            "'é''𝄞'",
            "'' -- c\n 'é''𝄞'",
            "$a$é'𝄞$a$",
            r"E'\xc3\251\'\U0001D11E'",
            r"e'\u00e9''\ud834\udd1e'",
            r"U&'\00e9''\+01D11E'",
            "u&'!00e9''!d834!dd1e' UESCAPE '!'",
        ] {
            let pieces = scan(text, Backslash::Literal).unwrap();
            assert_eq!(string(&pieces).as_deref(), Some("é'𝄞"), "{text}");
        }
        let pieces = scan(r#"U&"d\0061""T""#, Backslash::Literal).unwrap();
        assert_eq!(name(&pieces).as_deref(), Some("da\"T"));
    }
}
