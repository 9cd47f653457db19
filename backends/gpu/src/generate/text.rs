//! C under construction.

use std::fmt::Arguments;

use super::{ALIGNMENT, Limits, MOST_THREADS};
use crate::{Grid, Source, Traffic};

/// Adds a line to a [`Text`].
macro_rules! emit {
    ($text:expr, $($format:tt)*) => { $text.line(format_args!($($format)*)) };
}
pub(super) use emit;

/// Statements that see `thread`, and the shared arrays `shared_u32` and `shared_u64`.
#[derive(Default)]
pub(super) struct Text {
    lines: String,
    depth: usize,
    name_count: usize,
    pub traffic: Traffic,
    /// The lengths of the shared arrays.
    shared: [usize; 2],
    arena_bytes: usize,
}

impl Text {
    pub fn line(&mut self, line: Arguments<'_>) {
        let line = line.to_string();
        self.depth -= usize::from(line.starts_with('}'));
        self.lines.extend(std::iter::repeat_n("  ", self.depth + 1).chain([&line, "\n"]));
        self.depth += usize::from(line.ends_with('{'));
    }

    pub fn close(&mut self) {
        emit!(self, "}}");
    }

    /// Declares a variable, and gives its name.
    pub fn define(&mut self, ty: &str, value: &str) -> String {
        self.name_count += 1;
        let name = format!("v{}", self.name_count);
        emit!(self, "{ty} {name} = {value};");
        name
    }

    /// Sets aside words of shared memory, after those that `taken` counts.
    pub fn share(&mut self, taken: &mut [usize; 2], bits: u32, length: usize) -> SharedArray {
        let which = usize::from(bits == 64);
        let start = taken[which];
        taken[which] += length;
        self.shared[which] = self.shared[which].max(taken[which]);
        SharedArray { name: SHARED_TYPES[which], start }
    }

    /// Makes `arena` at least so long. With the shared arrays, it must fit [`Chip::shared_bytes`](super::Chip).
    pub fn arena(&mut self, byte_size: usize) {
        self.arena_bytes = self.arena_bytes.max(byte_size);
    }

    /// The bytes of the shared arrays and of the arena, so far.
    pub fn shared_bytes(&self) -> [usize; 2] {
        [(4 * self.shared[0] + 8 * self.shared[1]).next_multiple_of(ALIGNMENT), self.arena_bytes]
    }

    /// Opens a scope that runs once for each `block` below `count`, in a launch of `launched` blocks.
    pub fn open_blocks(&mut self, index_type: &str, count: usize, launched: usize) {
        // Any block of a larger launch may play the only one.
        let first = if launched == 1 { "0" } else { "BLOCK" };
        if count > launched {
            emit!(self, "for ({index_type} block = {first}; block < {count}u; block += {launched}u) {{");
        } else {
            emit!(self, "{{");
            emit!(self, "{index_type} block = {first};");
        }
    }

    pub fn finish(self, parameter_count: usize, blocks: usize, limits: &Limits) -> Source {
        let arrays = SHARED_TYPES.iter().zip(self.shared).filter(|&(_, length)| length > 0);
        let mut body: String =
            arrays.map(|(ty, length)| format!("  SHARED {ty} shared_{ty}[{length}];\n")).collect();
        body.extend((self.arena_bytes > 0).then(|| format!("  ARENA({});\n", self.arena_bytes)));
        body.extend(["  u32 thread = THREAD;\n", &self.lines]);
        debug_assert!(blocks * limits.threads <= MOST_THREADS);
        let shared_bytes = limits.chip.dynamic_bytes(self.arena_bytes);
        let grid = Grid { blocks: blocks as u32, threads: limits.threads as u32, shared_bytes };
        Source { body, parameter_count, grid, read_only: Vec::new(), traffic: self.traffic }
    }
}

const SHARED_TYPES: [&str; 2] = ["u32", "u64"];

/// A part of a shared array.
pub(super) struct SharedArray {
    name: &'static str,
    start: usize,
}

impl SharedArray {
    pub fn at(&self, position: &str) -> String {
        format!("shared_{}[{}u + {position}]", self.name, self.start)
    }
}
