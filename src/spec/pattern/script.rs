//! The structure of JavaScript's patterns: choices, repeats, groups and flags.
//!
//! The parsers on offer read other dialects, in which `[a&&b]`, `\<` or `\Z` mean something else.

use regex_syntax::hir::ClassUnicode;

use super::classes::{negated, of, single};
use super::piece::Piece;
use super::{MAX_DEPTH, has_no_equal, invalid, too_large};
use crate::error::Result;

#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub any_case: bool,
    multiline: bool,
    dot_all: bool,
}

pub struct Reader<'a> {
    pub rest: &'a str,
    pub flags: Flags,
    depth: u32,
}

pub enum Atom {
    /// One character of these.
    Class(ClassUnicode),
    Position(Piece),
    Group(Piece),
}

pub fn read(pattern: &str) -> Result<Piece> {
    let mut reader = Reader { rest: pattern, flags: Flags::default(), depth: 0 };
    while let Some((letters, rest)) =
        reader.rest.strip_prefix("(?").and_then(|it| it.split_once(')'))
        && !letters.is_empty()
        && letters.bytes().all(|byte| byte.is_ascii_lowercase())
    {
        reader.set_flags(letters)?;
        reader.rest = rest;
    }
    let whole = reader.choice()?;
    if reader.rest.is_empty() { Ok(whole) } else { Err(invalid("a ) closes nothing")) }
}

impl<'a> Reader<'a> {
    pub fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    pub fn next(&mut self) -> Result<char> {
        let char = self.rest.chars().next().ok_or_else(|| invalid("it ends too early"))?;
        self.rest = &self.rest[char.len_utf8()..];
        Ok(char)
    }

    pub fn through(&mut self, end: char) -> Result<&'a str> {
        let missing = || invalid(format!("a {end} is missing"));
        let (inside, rest) = self.rest.split_once(end).ok_or_else(missing)?;
        self.rest = rest;
        Ok(inside)
    }

    fn choice(&mut self) -> Result<Piece> {
        let mut is_first = true;
        Piece::choice(std::iter::from_fn(|| {
            (std::mem::take(&mut is_first) || self.eat("|")).then(|| self.sequence())
        }))
    }

    fn sequence(&mut self) -> Result<Piece> {
        Piece::sequence(std::iter::from_fn(|| {
            self.skip_comments();
            (!self.rest.is_empty() && !self.rest.starts_with(['|', ')'])).then(|| self.repeated())
        }))
    }

    fn skip_comments(&mut self) {
        while self.rest.starts_with("(?#")
            && let Some((_, rest)) = self.rest.split_once(')')
        {
            self.rest = rest;
        }
    }

    fn repeated(&mut self) -> Result<Piece> {
        if self.count()?.is_some() {
            return Err(invalid("there is nothing to repeat"));
        }
        let atom = self.atom()?;
        let piece = match &atom {
            Atom::Class(class) => Piece::class(class)?,
            Atom::Position(piece) | Atom::Group(piece) => piece.clone(),
        };
        self.skip_comments();
        let Some((min, max)) = self.count()? else { return Ok(piece) };
        if matches!(atom, Atom::Position(_)) {
            return Err(invalid("there is nothing to repeat"));
        }
        // Being lazy changes which match is found, but not whether there is one.
        self.eat("?");
        piece.repeat(min, max)
    }

    /// A `{` that starts no count stands for itself.
    fn count(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        for (sign, count) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(count));
            }
        }
        let braces = self.rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let Some((inside, rest)) = braces else { return Ok(None) };
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        if inside.is_empty() || !min.bytes().chain(max.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Ok(None);
        }
        if min.is_empty() {
            return Err(invalid("a count needs its lower bound"));
        }
        let number = |digits: &str| match digits {
            "" => Ok(None),
            _ => digits.parse::<u32>().map(Some).map_err(|_| too_large()),
        };
        let (min, max) = (number(min)?.unwrap_or(0), number(max)?);
        if max.is_some_and(|max| max < min) {
            return Err(invalid("a count's bounds are the wrong way round"));
        }
        self.rest = rest;
        Ok(Some((min, max)))
    }

    fn atom(&mut self) -> Result<Atom> {
        let Flags { multiline, dot_all, .. } = self.flags;
        let breaks = [('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')];
        let in_line = negated(of(&breaks));
        Ok(match self.next()? {
            '(' => Atom::Group(self.group()?),
            '[' => Atom::Class(self.brackets()?),
            '\\' => self.escape()?,
            '.' if dot_all => Atom::Class(negated(of(&[]))),
            '.' => Atom::Class(in_line),
            '^' if multiline => Atom::Position(Piece::edge(&in_line, &[&["<!"]])?),
            '$' if multiline => Atom::Position(Piece::edge(&in_line, &[&["!"]])?),
            '^' => Atom::Position(Piece::anchor("^")?),
            '$' => Atom::Position(Piece::anchor("$")?),
            char => Atom::Class(self.in_any_case(single(char))),
        })
    }

    fn group(&mut self) -> Result<Piece> {
        if self.depth == MAX_DEPTH {
            return Err(invalid("it is nested too deeply"));
        }
        let outer = self.flags;
        let is_special = self.eat("?");
        let look = ["=", "!", "<=", "<!"].into_iter().find(|kind| is_special && self.eat(kind));
        if is_special && look.is_none() {
            self.group_options()?;
        }
        self.depth += 1;
        let inside = self.choice()?;
        self.depth -= 1;
        self.flags = outer;
        match look {
            _ if !self.eat(")") => Err(invalid("a ( is not closed")),
            Some(kind) => inside.look(kind),
            None => Ok(inside),
        }
    }

    /// What follows `(?`: a name, which changes no verdict, or flags.
    fn group_options(&mut self) -> Result<()> {
        if self.eat("P<") || self.eat("<") {
            let name = self.through('>')?;
            let is_letter = |char: char| char.is_alphanumeric() || matches!(char, '_' | '$');
            return match !name.is_empty() && name.chars().all(is_letter) {
                true => Ok(()),
                false => Err(invalid("a group's name is not a word")),
            };
        }
        for (start, what) in
            [("P=", "a back reference"), (">", "an atomic group"), ("(", "a condition")]
        {
            if self.eat(start) {
                return Err(has_no_equal(what));
            }
        }
        match self.through(':') {
            Ok(letters) if !letters.contains(')') => self.set_flags(letters),
            _ => Err(invalid("flags for the whole of it must be at its start")),
        }
    }

    fn set_flags(&mut self, letters: &str) -> Result<()> {
        let mut is_on = true;
        for letter in letters.chars() {
            match letter {
                '-' if is_on => is_on = false,
                'i' => self.flags.any_case = is_on,
                'm' => self.flags.multiline = is_on,
                's' => self.flags.dot_all = is_on,
                _ => return Err(invalid(format!("the flag {letter} is unknown"))),
            }
        }
        Ok(())
    }
}
