//! Recognises the forms and splits their arguments.

use super::EXPRESSION;
use super::changes::TRANSITIONS;
use super::scan::{Piece, Token};
use super::tokens::tokenize;
use crate::error::{Error, Result, SqlState};

const MAX_RULE_BYTES: usize = 256 * 1024;
/// More overflow the grammar's stack, and the server's scanner takes quadratic time over `+-+-`.
const MAX_OPERATORS_IN_A_ROW: usize = 10_000;

/// A rule as written, before its form has looked at the arguments.
#[derive(Debug)]
pub struct Call {
    pub form: String,
    pub positional: Vec<String>,
    pub named: Vec<(String, String)>,
}

/// Splits a call of one of `forms`. Any other text is the one argument of [`EXPRESSION`].
pub fn parse(text: &str, forms: &[&str]) -> Result<Call> {
    let pieces = vet(text)?;
    match form_at(&pieces, 0, forms).zip(split_call(&pieces)) {
        Some((form, arguments)) => {
            refuse_forms(&pieces[1..], forms)?;
            Call::new(form, text, &arguments)
        }
        None => refuse_forms(&pieces, forms).map(|()| Call {
            form: EXPRESSION.to_owned(),
            positional: vec![text.to_owned()],
            named: Vec::new(),
        }),
    }
}

/// A filter: one expression, never a form.
pub fn parse_condition(text: &str, forms: &[&str]) -> Result<String> {
    refuse_forms(&vet(text)?, forms).map(|()| text.to_owned())
}

/// Refuses what no rule may hold.
fn vet(text: &str) -> Result<Vec<Piece<'_>>> {
    if text.len() > MAX_RULE_BYTES {
        return Err(Error::new(SqlState::LIMIT_EXCEEDED, "it is over 256 KiB long"));
    }
    if text.contains('\0') {
        return Err(Error::invalid("it holds a NUL character"));
    }
    let pieces = tokenize(text)?;
    if pieces.is_empty() {
        return Err(Error::invalid("it is empty"));
    }
    refuse_clause(&pieces)?;
    let mut runs = pieces.split(|piece| piece.token != Token::Operator);
    if runs.any(|operators| operators.len() > MAX_OPERATORS_IN_A_ROW) {
        return Err(Error::new(SqlState::TOO_DEEP, "it is nested too deeply"));
    }
    for (index, piece) in pieces.iter().enumerate() {
        let spelled = piece.text;
        if piece.token == Token::Mark(';') {
            return Err(Error::invalid("it must be one expression, without a \";\""));
        }
        if piece.token == Token::Parameter || is_placeholder(&pieces, index) {
            return Err(Error::invalid(format!("it cannot take a parameter ({spelled})")));
        }
    }
    Ok(pieces)
}

/// No expression starts with these words, though PostgreSQL's parser would skip an `ALL`.
fn refuse_clause(pieces: &[Piece]) -> Result<()> {
    match pieces.first().and_then(Piece::bare_word).as_deref() {
        Some(word @ ("all" | "check" | "constraint" | "select" | "where")) => Err(Error::invalid(
            format!("it must be one expression, without {}", word.to_uppercase()),
        )
        .hint("Write the condition alone, like amount >= 0.")),
        _ => Ok(()),
    }
}

/// Tells a `?` placeholder from the jsonb operator. In `a=?` it is part of the operator.
fn is_placeholder(pieces: &[Piece], index: usize) -> bool {
    if pieces[index].token != Token::Operator || !pieces[index].text.ends_with('?') {
        return false;
    }
    let before = index.checked_sub(1).map(|before| pieces[before].text);
    let after = pieces.get(index + 1).map(|piece| piece.text);
    let nothing_before =
        matches!(before, None | Some("," | "=" | "<>" | "!=" | "<" | ">" | "<=" | ">=" | "("));
    let in_operator_syntax =
        index >= 2 && pieces[index - 2].bare_word().as_deref() == Some("operator");
    let qualified = before == Some(".");
    let nothing_after = matches!(after, None | Some(")" | ","));
    ((nothing_before && pieces[index].text == "?") || nothing_after)
        && !in_operator_syntax
        && !qualified
}

/// The form that is called at `index`. A quoted or qualified name is the user's own function.
fn form_at(pieces: &[Piece], index: usize, forms: &[&str]) -> Option<String> {
    let called = pieces.get(index + 1)?.token == Token::Mark('(');
    let qualified = index > 0 && pieces[index - 1].token == Token::Mark('.');
    let word = pieces[index].bare_word()?;
    (called && !qualified && forms.contains(&word.as_str())).then_some(word)
}

fn refuse_forms(pieces: &[Piece], forms: &[&str]) -> Result<()> {
    match (0..pieces.len()).find_map(|index| form_at(pieces, index, forms)) {
        None => Ok(()),
        Some(form) => Err(Error::invalid(format!(
            "{form}(...) must be the whole rule, with its parentheses closed, not a part of a larger expression"
        ))
        .hint("Add one check for each form, and use filter to narrow it.")),
    }
}

/// The arguments, when all of `pieces` is one call.
fn split_call<'a>(pieces: &'a [Piece<'a>]) -> Option<Vec<&'a [Piece<'a>]>> {
    let (last, inside) = pieces.get(2..)?.split_last()?;
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (index, piece) in inside.iter().enumerate() {
        match piece.token {
            Token::Mark('(' | '[') => depth += 1,
            Token::Mark(')' | ']') => depth = depth.checked_sub(1)?,
            Token::Mark(',') if depth == 0 => {
                arguments.push(&inside[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    if !inside.is_empty() {
        arguments.push(&inside[start..]);
    }
    (last.token == Token::Mark(')') && depth == 0).then_some(arguments)
}

impl Call {
    fn new(form: String, text: &str, arguments: &[&[Piece]]) -> Result<Self> {
        let spell = |pieces: &[Piece]| match (pieces.first(), pieces.last()) {
            (Some(first), Some(last)) => Ok(text[first.bytes.start..last.bytes.end].to_owned()),
            _ => Err(Error::invalid("an argument is empty")),
        };
        let (mut positional, mut named) = (Vec::new(), Vec::new());
        for argument in arguments {
            match argument {
                // The arrows of `transitions` stand between values.
                [name, arrow, value @ ..]
                    if matches!(arrow.text, "=>" | ":=") && form != TRANSITIONS =>
                {
                    let name = name.text.to_ascii_lowercase();
                    if named.iter().any(|(seen, _)| *seen == name) {
                        return Err(Error::invalid(format!("{name} is given twice")));
                    }
                    named.push((name, spell(value)?));
                }
                _ => positional.push(refuse_clause(argument).and_then(|()| spell(argument))?),
            }
        }
        Ok(Self { form, positional, named })
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        let index = self.named.iter().position(|(given, _)| given == name)?;
        Some(self.named.remove(index).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMS: [&str; 5] = ["not_null", "unique", "row_count", "per_batch", "min_rows"];

    #[test]
    fn reads_forms_whatever_their_spelling() {
        for (text, form, arguments) in [
            ("NOT_NULL ( a,\"B\" ) -- why", "not_null", "a|\"B\""),
            ("unique(coalesce(a, b), ARRAY[1, 2])", "unique", "coalesce(a, b)|ARRAY[1, 2]"),
            ("row_count(MAX := 9, min=>1)", "row_count", "max=9|min=1"),
            ("unique(d->'a,b', max => .10)", "unique", "d->'a,b'|max=.10"),
        ] {
            let call = parse(text, &FORMS).unwrap();
            let named = call.named.iter().map(|(name, value)| format!("{name}={value}"));
            let all: Vec<String> = call.positional.iter().cloned().chain(named).collect();
            assert_eq!((call.form.as_str(), all.join("|").as_str()), (form, arguments));
        }
        for text in
            ["doc ? 'a' AND t <> ';$1?'", "doc OPERATOR(pg_catalog.?) 'a'", "mine.not_null(a)"]
        {
            let call = parse(text, &FORMS).unwrap();
            assert_eq!((call.form.as_str(), call.positional), (EXPRESSION, vec![text.to_owned()]));
        }
    }

    #[test]
    fn says_why_a_rule_is_refused() {
        for (text, why) in [
            (" /* */ ", "empty"),
            ("a > 0; DROP TABLE t", "\";\""),
            ("a > $1", "parameter"),
            ("a = ?", "parameter"),
            ("unique(a) AND b", "whole rule"),
            ("unique(a) OR unique(b)", "whole rule"),
            ("per_batch(min_rows(1))", "whole rule"),
            ("not_null(a,)", "empty"),
            ("row_count(min => 1, MIN => 2)", "twice"),
        ] {
            let error = parse(text, &FORMS).unwrap_err();
            assert_eq!(error.code, SqlState::INVALID_DEFINITION, "{text}");
            assert!(error.message.contains(why), "{text}: {}", error.message);
        }
    }

    #[test]
    fn depth_costs_no_stack() {
        let deep = format!("unique({}a{})", "(".repeat(100_000), ")".repeat(100_000));
        assert_eq!(parse(&deep, &FORMS).unwrap().positional.len(), 1);
        assert_eq!(parse(&deep.repeat(2), &FORMS).unwrap_err().code, SqlState::LIMIT_EXCEEDED);
    }
}
