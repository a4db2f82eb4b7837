//! The writes that a rule on changes judges, in the words of `CREATE TRIGGER`.

use serde::{Deserialize, Serialize};

use super::scan::{Piece, Token};
use super::tokens::tokenize;
use super::{quote_name, unquote};
use crate::error::{Error, Result};

/// The columns are `C`: their names, bound trees, or the SQL that those print as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Events<C> {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
    /// If there are any, an update counts only if it changes one of them.
    pub columns: Vec<C>,
}

impl<C> Events<C> {
    pub const NONE: Self = Self::of(false, false, false);
    pub const UPDATE: Self = Self::of(false, true, false);

    pub const fn of(insert: bool, update: bool, delete: bool) -> Self {
        Self { insert, update, delete, columns: Vec::new() }
    }

    pub fn with_columns<T>(&self, columns: Vec<T>) -> Events<T> {
        Events { insert: self.insert, update: self.update, delete: self.delete, columns }
    }

    pub fn map<T>(&self, convert: impl FnMut(&C) -> T) -> Events<T> {
        self.with_columns(self.columns.iter().map(convert).collect())
    }
}

impl Events<String> {
    /// The columns are bare names.
    pub fn parse(text: &str) -> Result<Self> {
        let misspelt = || {
            Error::invalid("events must be insert, update, update of a, b or delete, joined by or")
                .hint("Name each once. TRUNCATE counts as a delete of every row.")
        };
        let is = |piece: &Piece, word: &str| piece.bare_word().as_deref() == Some(word);
        let (pieces, mut events) = (tokenize(text).map_err(|_| misspelt())?, Self::NONE);
        for words in pieces.split(|piece| is(piece, "or")) {
            let named = match words {
                [only] if is(only, "insert") => &mut events.insert,
                [only] if is(only, "update") => &mut events.update,
                [only] if is(only, "delete") => &mut events.delete,
                [update, of, list @ ..] if is(update, "update") && is(of, "of") => {
                    let name = |item: &[Piece]| unquote::name(item).filter(|_| item.len() == 1);
                    let items = list.split(|piece| piece.token == Token::Mark(','));
                    events.columns = items.map(name).collect::<Option<_>>().ok_or_else(misspelt)?;
                    &mut events.update
                }
                _ => return Err(misspelt()),
            };
            if std::mem::replace(named, true) {
                return Err(misspelt());
            }
        }
        Ok(events)
    }

    /// What [`Self::parse`] reads.
    pub fn text(&self) -> String {
        let update = match self.map(|name| quote_name(name)).columns.join(", ") {
            names if names.is_empty() => "update".to_owned(),
            names => format!("update of {names}"),
        };
        let all = [(self.insert, "insert"), (self.update, &update), (self.delete, "delete")];
        let named = all.into_iter().filter_map(|(is_named, words)| is_named.then_some(words));
        named.collect::<Vec<_>>().join(" or ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_words_of_create_trigger() {
        let events = Events::parse("DELETE or Update OF A,\"or\" OR insert").unwrap();
        assert_eq!(events.text(), "insert or update of a, \"or\" or delete");
        for text in ["", "truncate", "insert or", "update of", "update of a b", "delete or delete"]
        {
            assert!(Events::parse(text).is_err(), "{text}");
        }
    }
}
