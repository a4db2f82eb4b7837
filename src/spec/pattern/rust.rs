//! Patterns of the crate `regex`, read by its own parser.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::classes::{ascii_word, named, single};
use super::piece::Piece;
use super::{MAX_BYTES, MAX_DEPTH, has_no_equal, invalid, too_large};
use crate::error::Result;

/// The parser expands each to kilobytes before any of our bounds sees it.
const MAX_LARGE_CLASSES: usize = 100;

/// Whether the pattern has the crate's syntax. One that is too long to tell counts as such.
pub fn is_valid(pattern: &str) -> bool {
    pattern.len() > MAX_BYTES || regex_syntax::ast::parse::Parser::new().parse(pattern).is_ok()
}

pub fn read(pattern: &str) -> Result<Piece> {
    let large = [r"\w", r"\W", r"\p", r"\P"].map(|class| pattern.matches(class).count());
    if large.iter().sum::<usize>() > MAX_LARGE_CLASSES {
        return Err(too_large());
    }
    match ParserBuilder::new().nest_limit(MAX_DEPTH * 2).build().parse(pattern) {
        Ok(tree) => piece(&tree),
        Err(regex_syntax::Error::Parse(error)) => Err(invalid(error.kind())),
        Err(regex_syntax::Error::Translate(error)) => Err(invalid(error.kind())),
        Err(error) => Err(invalid(error)),
    }
}

fn piece(tree: &Hir) -> Result<Piece> {
    match tree.kind() {
        HirKind::Empty => Ok(Piece::default()),
        HirKind::Literal(bytes) => Piece::sequence(
            String::from_utf8_lossy(&bytes.0).chars().map(|char| Piece::class(&single(char))),
        ),
        HirKind::Class(Class::Unicode(class)) => Piece::class(class),
        HirKind::Class(Class::Bytes(class)) => {
            Piece::class(&class.to_unicode_class().ok_or_else(|| has_no_equal("a class of bytes"))?)
        }
        HirKind::Look(look) => position(*look),
        HirKind::Repetition(repeat) => piece(&repeat.sub)?.repeat(repeat.min, repeat.max),
        HirKind::Capture(group) => piece(&group.sub),
        HirKind::Concat(parts) => Piece::sequence(parts.iter().map(piece)),
        HirKind::Alternation(parts) => Piece::choice(parts.iter().map(piece)),
    }
}

fn position(look: Look) -> Result<Piece> {
    let is_ascii = regex_syntax::hir::LookSet::singleton(look).contains_word_ascii();
    let word = || if is_ascii { Ok(ascii_word()) } else { named(r"\w") };
    match look {
        Look::Start => Piece::anchor("^"),
        Look::End => Piece::anchor("$"),
        Look::StartLF => Piece::anchor(r"(?<![^\n])"),
        Look::EndLF => Piece::anchor(r"(?![^\n])"),
        Look::StartCRLF => Piece::anchor(r"(?:(?<![^\n])|(?<=\r)(?!\n))"),
        Look::EndCRLF => Piece::anchor(r"(?:(?![^\r])|(?<!\r)(?=\n))"),
        Look::WordAscii | Look::WordUnicode => Piece::boundary(&word()?, true),
        Look::WordAsciiNegate | Look::WordUnicodeNegate => Piece::boundary(&word()?, false),
        Look::WordStartAscii | Look::WordStartUnicode => Piece::edge(&word()?, &[&["<!", "="]]),
        Look::WordEndAscii | Look::WordEndUnicode => Piece::edge(&word()?, &[&["<=", "!"]]),
        Look::WordStartHalfAscii | Look::WordStartHalfUnicode => Piece::edge(&word()?, &[&["<!"]]),
        Look::WordEndHalfAscii | Look::WordEndHalfUnicode => Piece::edge(&word()?, &[&["!"]]),
    }
}
