//! Parts of a PostgreSQL pattern, put together within bounds on their size.

use regex_syntax::hir::ClassUnicode;

use super::{BACKEND, Encoding, allow_cancel, classes, too_large};
use crate::error::Result;

const MAX_BYTES: usize = 256 * 1024;
const MAX_STATES: u64 = 20_000;
/// PostgreSQL takes no greater number in `{m,n}`.
const MAX_COUNT: u32 = 255;

/// How tightly a piece holds together.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Form {
    Choice,
    #[default]
    Sequence,
    Atom,
}

#[derive(Clone, Default)]
pub struct Piece {
    text: String,
    form: Form,
    /// Its length once PostgreSQL has unrolled the repeats.
    states: u64,
}

impl Piece {
    fn new(text: String, form: Form, states: u64) -> Result<Self> {
        match text.len() > MAX_BYTES || states > MAX_STATES {
            true => Err(too_large()),
            false => Ok(Self { text, form, states }),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn held_as(&self, form: Form) -> String {
        if self.form < form { format!("(?:{})", self.text) } else { self.text.clone() }
    }

    pub fn class(class: &ClassUnicode) -> Result<Self> {
        allow_cancel();
        let encoding = BACKEND.get().map_or(&Encoding::Utf8, |backend| &backend.encoding);
        Self::new(classes::write(class, encoding)?, Form::Atom, 1)
    }

    /// A test of the position, in PostgreSQL's own syntax.
    pub fn anchor(text: &str) -> Result<Self> {
        Self::new(text.to_owned(), Form::Sequence, 1)
    }

    /// `kind` is `=`, `!`, `<=` or `<!`.
    pub fn look(&self, kind: &str) -> Result<Self> {
        Self::new(format!("(?{kind}{})", self.text), Form::Sequence, self.states + 1)
    }

    /// A position that has one of the pairs of looks at this class.
    pub fn edge(class: &ClassUnicode, pairs: &[&[&str]]) -> Result<Self> {
        let class = Self::class(class)?;
        let both = |kinds: &&[&str]| Self::sequence(kinds.iter().map(|kind| class.look(kind)));
        Self::choice(pairs.iter().map(both))
    }

    pub fn boundary(word: &ClassUnicode, is_wanted: bool) -> Result<Self> {
        match is_wanted {
            true => Self::edge(word, &[&["<!", "="], &["<=", "!"]]),
            false => Self::edge(word, &[&["<!", "!"], &["<=", "="]]),
        }
    }

    pub fn sequence(pieces: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        Self::join(pieces, "", Form::Sequence)
    }

    pub fn choice(pieces: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        Self::join(pieces, "|", Form::Choice)
    }

    fn join(
        pieces: impl IntoIterator<Item = Result<Self>>,
        between: &str,
        form: Form,
    ) -> Result<Self> {
        let mut pieces = pieces.into_iter();
        let mut whole = pieces.next().transpose()?.unwrap_or_default();
        for piece in pieces {
            let piece = piece?;
            let start = if whole.form < form { whole.held_as(form) } else { whole.text };
            let text = start + between + &piece.held_as(form);
            whole = Self::new(text, form, whole.states + piece.states)?;
        }
        Ok(whole)
    }

    pub fn repeat(&self, min: u32, max: Option<u32>) -> Result<Self> {
        let most = max.unwrap_or(min);
        if u64::from(most) > MAX_STATES {
            return Err(too_large());
        }
        if most > MAX_COUNT {
            let rest = max.map_or_else(|| self.repeat(0, None), |max| self.up_to(max - min));
            return Self::sequence([self.exactly(min), rest]);
        }
        let count = match (min, max) {
            (0, Some(0)) => return Ok(Self::default()),
            (1, Some(1)) => return Ok(self.clone()),
            (0, None) => "*".to_owned(),
            (1, None) => "+".to_owned(),
            (0, Some(1)) => "?".to_owned(),
            (_, None) => format!("{{{min},}}"),
            _ if min == most => format!("{{{min}}}"),
            _ => format!("{{{min},{most}}}"),
        };
        let states = self.states.max(1) * u64::from(most.max(1));
        Self::new(self.held_as(Form::Atom) + &count, Form::Sequence, states)
    }

    fn exactly(&self, count: u32) -> Result<Self> {
        let (blocks, rest) = (count / MAX_COUNT, count % MAX_COUNT);
        Self::sequence([self.blocks(blocks, blocks), self.repeat(rest, Some(rest))])
    }

    /// Each count has just one way to match, which keeps PostgreSQL's automaton small.
    fn up_to(&self, count: u32) -> Result<Self> {
        if count <= MAX_COUNT {
            return self.repeat(0, Some(count));
        }
        let (blocks, rest) = (count / MAX_COUNT, count % MAX_COUNT);
        Self::choice([
            Self::sequence([self.blocks(0, blocks - 1), self.repeat(0, Some(MAX_COUNT - 1))]),
            Self::sequence([self.blocks(blocks, blocks), self.repeat(0, Some(rest))]),
        ])
    }

    fn blocks(&self, min: u32, max: u32) -> Result<Self> {
        self.repeat(MAX_COUNT, Some(MAX_COUNT))?.repeat(min, Some(max))
    }
}
