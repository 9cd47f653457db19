//! The words, numbers and strings of MLIR's text.

use std::borrow::Cow;
use std::fmt::Display;

use crate::{Error, Result};

/// A place in the text, which is never within space or a comment. Copy it to look ahead.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
    pub line: u32,
    /// The line of what was read last, on which a fault is reported.
    pub last_line: u32,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut cursor =
            Self { rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), line: 1, last_line: 1 };
        cursor.take(0);
        cursor
    }

    /// Moves past `count` bytes of one line and the space after them.
    fn take(&mut self, count: usize) -> &'a [u8] {
        self.last_line = self.line;
        let (taken, mut rest) = self.rest.split_at(count);
        loop {
            rest = match rest {
                [b'\n', rest @ ..] => {
                    self.line = self.line.saturating_add(1);
                    rest
                }
                [b' ' | b'\t' | b'\r', rest @ ..] => rest,
                [b'/', b'/', ..] => &rest[rest.iter().take_while(|&&byte| byte != b'\n').count()..],
                _ => break,
            };
        }
        self.rest = rest;
        taken
    }

    /// How many bytes from `start` on are accepted, plus `start`.
    fn span(&self, start: usize, accept: impl Fn(u8) -> bool) -> usize {
        start + self.rest[start..].iter().take_while(|&&byte| accept(byte)).count()
    }

    /// Takes ASCII bytes.
    fn take_text(&mut self, count: usize) -> &'a str {
        str::from_utf8(self.take(count)).unwrap_or_default()
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest.first().copied()
    }

    pub fn is_at(&self, text: &str) -> bool {
        self.rest.starts_with(text.as_bytes())
    }

    pub fn is_at_number(&self) -> bool {
        matches!(self.peek(), Some(b'0'..=b'9' | b'-'))
    }

    /// Moves past some punctuation, if it comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        let is_next = self.is_at(text);
        if is_next {
            self.take(text.len());
        }
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(format_args!("`{text}`"))) }
    }

    /// The error for anything else than `what` at this place.
    pub fn expected(&self, what: impl Display) -> Error {
        let length = self.rest.iter().take(24).take_while(|&&byte| byte != b'\n').count();
        Error::invalid(match length {
            0 => format!("expected {what}, but the text ends"),
            _ => format!("expected {what}, but found {:?}", String::from_utf8_lossy(&self.rest[..length])),
        })
    }

    /// An identifier, if one comes next.
    pub fn word(&mut self) -> Option<&'a str> {
        let starts = self.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        starts.then(|| self.take_text(self.span(0, is_word_byte)))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.is_at(word) && self.span(0, is_word_byte) == word.len() && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected(format_args!("`{word}`"))) }
    }

    /// A word and the `=` after it, if both come next.
    pub fn key(&mut self) -> Option<&'a str> {
        let mut ahead = *self;
        let key = ahead.word().filter(|_| ahead.eat("="))?;
        *self = ahead;
        Some(key)
    }

    /// A name that starts with `sigil`, such as `%0` or `#loc3`, with the sigil.
    pub fn name(&mut self, sigil: u8) -> Result<&'a str> {
        let length = match self.peek() == Some(sigil) {
            true => self.span(1, |byte| is_word_byte(byte) || (byte == b'-' && sigil == b'%')),
            false => 0,
        };
        if length < 2 {
            return Err(self.expected(format_args!("a name that starts with `{}`", char::from(sigil))));
        }
        Ok(self.take_text(length))
    }

    /// `@name` or `@"name"`.
    pub fn symbol(&mut self) -> Result<Cow<'a, [u8]>> {
        self.expect("@")?;
        self.word_or_string()
    }

    pub fn word_or_string(&mut self) -> Result<Cow<'a, [u8]>> {
        self.word().map_or_else(|| self.string(), |word| Ok(word.as_bytes().into()))
    }

    /// The bytes of a string in quotes.
    pub fn string(&mut self) -> Result<Cow<'a, [u8]>> {
        if !self.is_at("\"") {
            return Err(self.expected("a string"));
        }
        let (mut unescaped, mut start) = (Vec::new(), 1);
        loop {
            let end = self.span(start, |byte| !matches!(byte, b'"' | b'\\' | b'\n'));
            let plain = &self.rest[start..end];
            let (byte, length) = match self.rest[end..] {
                [b'"', ..] => {
                    self.take(end + 1);
                    return Ok(if start == 1 { plain.into() } else { [&unescaped, plain].concat().into() });
                }
                [b'\\', byte @ (b'"' | b'\\'), ..] => (Some(byte), 2),
                [b'\\', b'n', ..] => (Some(b'\n'), 2),
                [b'\\', b't', ..] => (Some(b'\t'), 2),
                [b'\\', high, low, ..] => (hexadecimal_byte([high, low]), 3),
                _ => return Err(Error::invalid("a string does not end on its line")),
            };
            unescaped.extend_from_slice(plain);
            unescaped.push(byte.ok_or_else(|| Error::invalid("a string has an unknown escape"))?);
            start = end + length;
        }
    }

    /// The text of an integer or a float, which is not yet checked.
    pub fn number(&mut self) -> Result<&'a str> {
        let start = usize::from(self.is_at("-"));
        let digits = |start| self.span(start, |byte| byte.is_ascii_digit());
        let mut end = digits(start);
        if end == start {
            return Err(self.expected("a number"));
        }
        if self.rest[start..].starts_with(b"0x") {
            end = self.span(start + 2, |byte| byte.is_ascii_hexdigit());
        } else if self.rest.get(end) == Some(&b'.') {
            end = digits(end + 1);
            end = match self.rest[end..] {
                [b'e' | b'E', b'+' | b'-', ..] => digits(end + 2),
                [b'e' | b'E', ..] => digits(end + 1),
                _ => end,
            };
        }
        Ok(self.take_text(end))
    }

    /// A decimal integer.
    pub fn integer(&mut self) -> Result<i64> {
        let (start, length) = (*self, self.span(usize::from(self.is_at("-")), |byte| byte.is_ascii_digit()));
        self.take_text(length).parse().map_err(|_| start.expected("an integer of 64 bits"))
    }

    /// Moves past one bracket, string or other piece of something that Ferrule does not read, and gives the
    /// change in the number of open brackets.
    fn skip_piece(&mut self) -> Result<isize> {
        let (length, change) = match self.rest {
            [] => return Err(self.expected("a closing bracket")),
            [b'"', ..] => return self.string().map(|_| 0),
            [b'-', b'>', ..] => (2, 0),
            [b'(' | b'[' | b'{' | b'<', ..] => (1, 1),
            [b')' | b']' | b'}' | b'>', ..] => (1, -1),
            _ => (self.span(1, is_word_byte), 0),
        };
        self.take(length);
        Ok(change)
    }

    /// Moves past an opening bracket and all up to the one that closes it.
    pub fn skip_group(&mut self) -> Result<()> {
        let mut open = self.skip_piece()?;
        while open > 0 {
            open += self.skip_piece()?;
        }
        Ok(())
    }
}

pub(super) fn hexadecimal_byte(digits: [u8; 2]) -> Option<u8> {
    let [high, low] = digits.map(|digit| char::from(digit).to_digit(16));
    Some((high? << 4 | low?) as u8)
}
