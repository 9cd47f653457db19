//! The primitives of MLIR bytecode. Every read is checked against the end of its section.

use crate::{Error, Result};

/// The error for bytes that no writer would produce.
#[cold]
pub(super) fn malformed(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("malformed MLIR bytecode: {what}"))
}

/// The item of a table that the bytecode refers to.
pub(super) fn lookup<'a, T>(table: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    table.get(index).ok_or_else(|| malformed(format_args!("there is no {what} number {index}")))
}

/// The bytes that are yet to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(count).ok_or_else(|| malformed("it ends too early"))?;
        self.0 = rest;
        Ok(bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// A number whose first byte has as many trailing zeros as there are further bytes.
    #[inline]
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        if first & 1 == 1 {
            return Ok(u64::from(first >> 1));
        }
        let further = first.trailing_zeros();
        let rest =
            self.bytes(further as usize)?.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { rest } else { (rest << 8 | u64::from(first)) >> (further + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    pub fn index(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.unsigned()?).unwrap_or(usize::MAX))
    }

    /// A number with a flag in its lowest bit.
    #[inline]
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        let both = self.index()?;
        Ok((both >> 1, both & 1 == 1))
    }

    /// Makes sure that `count` items of at least a byte each could follow.
    #[inline]
    pub fn could_hold(&self, count: usize) -> Result<usize> {
        if count > self.0.len() {
            return Err(malformed("a list is longer than its section"));
        }
        Ok(count)
    }

    /// The length of a list.
    #[inline]
    pub fn count(&mut self) -> Result<usize> {
        let count = self.index()?;
        self.could_hold(count)
    }

    /// A length, and then that many items.
    pub fn list<T, List: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<List> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    /// A length, and then that many bytes.
    pub fn blob(&mut self) -> Result<&'a [u8]> {
        let length = self.index()?;
        self.bytes(length)
    }

    /// The bytes before the next zero.
    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        Ok(&self.bytes(length + 1)?[..length])
    }

    /// The bits of a number that is `width` bits wide, at most 64.
    pub fn bits(&mut self, width: u32) -> Result<u64> {
        let bits = if width <= 8 { self.byte()?.into() } else { self.signed()? as u64 };
        Ok(bits & u64::MAX >> (64 - width))
    }

    /// A section's number and contents. `file` is the whole input, from whose start padding is measured.
    pub fn section(&mut self, file: &[u8]) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let header = self.byte()?;
        let length = self.index()?;
        if header & ALIGNED != 0 {
            let alignment = self.index()?;
            if !alignment.is_power_of_two() {
                return Err(malformed("a section's alignment is not a power of two"));
            }
            let offset = self.0.as_ptr().addr() - file.as_ptr().addr();
            self.bytes(offset.wrapping_neg() & (alignment - 1))?;
        }
        Ok((header & !ALIGNED, Self(self.bytes(length)?)))
    }
}
