//! The arguments of `immutable` and `transitions`, which are not all expressions.

use super::Rule;
use super::scan::{Piece, Token};
use super::tokens::tokenize;

pub const IMMUTABLE: &str = "immutable";
pub const TRANSITIONS: &str = "transitions";
/// The constant of `immutable(*)`, whose terms are then the exceptions.
pub const ALL_COLUMNS: &str = "all";
/// The constant of `transitions` that says how many terms after the column are first values. The
/// others come in pairs.
pub const START: &str = "start";

fn spelled(text: &str, pieces: &[Piece]) -> Option<String> {
    Some(text[pieces.first()?.bytes.start..pieces.last()?.bytes.end].to_owned())
}

/// The exceptions in `*` or `* EXCEPT (a, b)`.
pub fn exceptions(text: &str) -> Option<Vec<String>> {
    match &tokenize(text).ok()?[..] {
        [star] if star.text == "*" => Some(Vec::new()),
        [star, except, open, list @ .., close]
            if (star.text, open.text, close.text) == ("*", "(", ")")
                && except.bare_word().as_deref() == Some("except") =>
        {
            let items = list.split(|piece| piece.token == Token::Mark(','));
            items.map(|item| spelled(text, item)).collect()
        }
        _ => None,
    }
}

/// The two sides of `from => to`. The first is `None` for `start`.
pub fn transition(text: &str) -> Option<(Option<String>, String)> {
    let pieces = tokenize(text).ok()?;
    let mut depth = 0;
    let arrow = pieces.iter().position(|piece| {
        depth += i32::from(piece.text == "(") - i32::from(piece.text == ")");
        depth == 0 && matches!(piece.text, "=>" | ":=")
    })?;
    let from = match &pieces[..arrow] {
        [only] if only.bare_word().as_deref() == Some(START) => None,
        from => Some(spelled(text, from)?),
    };
    Some((from, spelled(text, &pieces[arrow + 1..])?))
}

impl<E> Rule<E> {
    pub fn is_on_all_columns(&self) -> bool {
        self.constant(Some(ALL_COLUMNS)).is_some()
    }

    /// For `transitions`: the first values, and those that come in pairs.
    pub fn states(&self) -> (&[E], &[E]) {
        let values = self.terms.get(1..).unwrap_or_default();
        let starts = self.constant(Some(START)).and_then(|count| count.parse().ok());
        values.split_at(starts.unwrap_or(0).min(values.len()))
    }
}

/// As a user would write them, if the rule is of one of these forms.
pub(super) fn arguments(rule: &Rule<String>) -> Option<String> {
    match rule.form.as_str() {
        IMMUTABLE if rule.is_on_all_columns() && rule.terms.is_empty() => Some("*".to_owned()),
        IMMUTABLE if rule.is_on_all_columns() => {
            Some(format!("* EXCEPT ({})", rule.terms.join(", ")))
        }
        TRANSITIONS => {
            let (starts, pairs) = rule.states();
            let starts = starts.iter().map(|value| format!("{START} => {value}"));
            let pairs = pairs.chunks(2).map(|pair| pair.join(" => "));
            let all = rule.terms.first().cloned().into_iter().chain(starts).chain(pairs);
            Some(all.collect::<Vec<_>>().join(", "))
        }
        _ => None,
    }
}
