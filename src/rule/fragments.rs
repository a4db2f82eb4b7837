//! Finding the words in which a rule's author wrote its aggregates and subqueries.

use super::scan::{Piece, Token};
use super::tokens::tokenize;
use super::unquote;

/// A subquery after one of these is no value by itself.
const TAKE_ROWS: [&str; 5] = ["exists", "in", "any", "some", "all"];

/// The outermost calls of `functions`, with their clauses, and scalar subqueries.
pub fn fragments<'a>(text: &'a str, functions: &[String]) -> Vec<&'a str> {
    let pieces = tokenize(text).unwrap_or_default();
    let (mut found, mut start) = (Vec::new(), 0);
    while start < pieces.len() {
        let rest = &pieces[start..];
        let length = subquery(rest).or_else(|| call(rest, functions));
        let before = pieces[..start].last().and_then(Piece::bare_word);
        let is_value = rest[0].token != Token::Mark('(')
            || !before.is_some_and(|word| TAKE_ROWS.contains(&word.as_str()));
        let spelled = |length: usize| &text[rest[0].bytes.start..rest[length - 1].bytes.end];
        found.extend(length.filter(|_| is_value).map(spelled));
        start += length.unwrap_or(1);
    }
    found
}

fn subquery(pieces: &[Piece]) -> Option<usize> {
    let word = pieces.get(1)?.bare_word()?;
    ["select", "with", "values", "table"].contains(&word.as_str()).then(|| parenthesised(pieces))?
}

fn call(pieces: &[Piece], functions: &[String]) -> Option<usize> {
    let name = if pieces.get(1)?.token == Token::Mark('.') { 2 } else { 0 };
    functions.contains(&unquote::name(&pieces[name..])?).then_some(())?;
    let mut length = name + 1 + parenthesised(&pieces[name + 1..])?;
    for clause in [&["within", "group"][..], &["filter"]] {
        let words = pieces[length..].iter().take(clause.len()).filter_map(Piece::bare_word);
        if words.eq(clause.iter().copied()) {
            length += clause.len() + parenthesised(&pieces[length + clause.len()..])?;
        }
    }
    Some(length)
}

/// How many pieces there are from an opening parenthesis to its closing one.
fn parenthesised(pieces: &[Piece]) -> Option<usize> {
    (pieces.first()?.token == Token::Mark('(')).then_some(())?;
    let mut depth = 0;
    let closes = |piece: &Piece| {
        depth += i32::from(piece.token == Token::Mark('('));
        depth -= i32::from(piece.token == Token::Mark(')'));
        depth == 0
    };
    pieces.iter().position(closes).map(|last| last + 1)
}
