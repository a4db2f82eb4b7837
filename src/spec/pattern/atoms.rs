//! Escapes and bracketed classes in JavaScript's patterns.

use regex_syntax::hir::ClassUnicode;

use super::classes::{ascii_word, named, negated, of};
use super::piece::Piece;
use super::script::{Atom, Reader};
use super::{allow_cancel, has_no_equal, invalid};
use crate::error::Result;

enum Member {
    /// It may be half of a surrogate pair, which no text holds.
    Code(u32),
    Class(ClassUnicode),
}

impl Reader<'_> {
    /// What follows a backslash outside brackets.
    pub fn escape(&mut self) -> Result<Atom> {
        let position = if self.eat("b") {
            Piece::boundary(&self.word(), true)
        } else if self.eat("B") {
            Piece::boundary(&self.word(), false)
        } else {
            let member = self.escaped(false)?;
            return Ok(Atom::Class(self.class_of(member)));
        };
        position.map(Atom::Position)
    }

    /// What follows `[`.
    pub fn brackets(&mut self) -> Result<ClassUnicode> {
        let (is_negated, mut class) = (self.eat("^"), of(&[]));
        while !self.eat("]") {
            allow_cancel();
            let start = self.member()?;
            if self.rest.starts_with("-]") || !self.eat("-") {
                class.union(&self.class_of(start));
                continue;
            }
            match (start, self.member()?) {
                (Member::Code(start), Member::Code(end)) if start <= end => {
                    class.union(&self.in_any_case(codes(start, end)));
                }
                (Member::Code(_), Member::Code(_)) => {
                    return Err(invalid("a range's ends are the wrong way round"));
                }
                (start, end) => {
                    for member in [start, Member::Code('-'.into()), end] {
                        class.union(&self.class_of(member));
                    }
                }
            }
        }
        Ok(if is_negated { negated(class) } else { class })
    }

    fn member(&mut self) -> Result<Member> {
        let name = self.rest.strip_prefix("[:");
        let after =
            name.map(|name| name.trim_start_matches(|char: char| char.is_ascii_lowercase()));
        if after != name && after.is_some_and(|after| after.starts_with(":]")) {
            return Err(invalid("this dialect has no POSIX classes, such as [:alpha:]"));
        }
        match self.next()? {
            '\\' => self.escaped(true),
            char => Ok(Member::Code(char.into())),
        }
    }

    fn class_of(&self, member: Member) -> ClassUnicode {
        match member {
            Member::Code(code) => self.in_any_case(codes(code, code)),
            Member::Class(class) => self.in_any_case(class),
        }
    }

    fn escaped(&mut self, in_brackets: bool) -> Result<Member> {
        let letter = self.next()?;
        let class = match letter.to_ascii_lowercase() {
            'd' => of(&[('0', '9')]),
            'w' => self.word(),
            's' => named(r"[\s\x{feff}--\x85]")?,
            'p' if self.eat("{") => named(&format!(r"\p{{{}}}", self.through('}')?))?,
            _ => return self.code(letter, in_brackets).map(Member::Code),
        };
        Ok(Member::Class(if letter.is_ascii_uppercase() { negated(class) } else { class }))
    }

    fn code(&mut self, letter: char, in_brackets: bool) -> Result<u32> {
        let octal =
            self.rest.bytes().take(2).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
        Ok(match letter {
            'b' => 8,
            't' => 9,
            'n' => 10,
            'v' => 11,
            'f' => 12,
            'r' => 13,
            'x' => self.digits(2, 16)?,
            'u' => self.utf16()?,
            'c' if self.rest.starts_with(|it: char| it.is_ascii_alphabetic()) => {
                u32::from(self.next()?) % 32
            }
            '0'..='7' if letter == '0' || in_brackets => {
                let code = ((u32::from(letter) - 0x30) << (3 * octal)) + self.digits(octal, 8)?;
                if code > 0xff {
                    return Err(invalid(r"an octal escape is above \377"));
                }
                code
            }
            '1'..='9' | 'k' if !in_brackets => return Err(has_no_equal("a back reference")),
            _ if letter.is_ascii_alphanumeric() => {
                return Err(invalid(format!("\\{letter} is unknown in this dialect")));
            }
            _ => letter.into(),
        })
    }

    /// What follows `\u`.
    fn utf16(&mut self) -> Result<u32> {
        if self.eat("{") {
            let code = self.digits(self.rest.find('}').unwrap_or(usize::MAX).max(1), 16)?;
            return self.through('}').map(|_| code);
        }
        let (high, rest) = (self.digits(4, 16)?, self.rest);
        if (0xd800..0xdc00).contains(&high)
            && self.eat(r"\u")
            && let Ok(low @ 0xdc00..0xe000) = self.digits(4, 16)
        {
            return Ok(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
        }
        self.rest = rest;
        Ok(high)
    }

    fn digits(&mut self, count: usize, radix: u32) -> Result<u32> {
        (0..count).try_fold(0, |code, _| {
            let code = self.next()?.to_digit(radix).map(|digit| code * radix + digit);
            let code = code.filter(|code| *code <= char::MAX.into());
            code.ok_or_else(|| invalid("an escape names no character"))
        })
    }

    fn word(&self) -> ClassUnicode {
        self.in_any_case(ascii_word())
    }

    pub fn in_any_case(&self, mut class: ClassUnicode) -> ClassUnicode {
        if self.flags.any_case {
            class.case_fold_simple();
        }
        class
    }
}

/// The characters from one code to another.
fn codes(start: u32, end: u32) -> ClassUnicode {
    let start = char::from_u32(start).unwrap_or('\u{e000}');
    let end = char::from_u32(end).unwrap_or('\u{d7ff}');
    if start <= end { of(&[(start, end)]) } else { of(&[]) }
}
