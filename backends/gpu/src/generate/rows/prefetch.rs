//! A row that fills a processor's registers leaves no room for another block, which would load while this one
//! computes. So each block asks the cache for a row of the next wave.

use ferrule_compiler::kernel::{Node, Role, Term};

use super::super::analysis::{axes, extent};
use super::super::text::emit;
use super::super::writer::{Lanes, Writer};
use super::MOST_THREADS;
use super::crew::{Crew, Kept, loads_along};

/// A few more than a large device has processors.
const ROWS_AHEAD: usize = 160;
const PIECE_BYTES: usize = 4096;
const ALIGNMENT: i64 = 16;

impl Writer<'_> {
    /// In a scope whose positions along the row are 0.
    pub(super) fn prefetch_row(&mut self, crew: &Crew) {
        let (kernel, parallel) = (self.kernel, axes(self.kernel, Role::Parallel));
        let (count, ahead) = (extent(kernel, &parallel), ROWS_AHEAD);
        let &[along] = &axes(kernel, Role::Combined)[..] else { return };
        if !self.limits.chip.overlaps_launches
            || crew.size < MOST_THREADS
            || crew.keeps == Kept::Nothing
            || count <= ahead
        {
            return;
        }
        emit!(self.text, "if (crew + {ahead}u < {count}u) {{");
        self.decode(&format!("(crew + {ahead}u)"), &parallel, Lanes::ONE);
        for node in loads_along(kernel, &crew.varies) {
            let Node::Load(access) = &kernel.body.nodes[node.index()] else { continue };
            let (buffer, index) = (kernel.buffers[access.buffer], &access.index);
            let size = buffer.storage.byte_size();
            let mut others = index.terms.iter().filter(|&&(term, _)| term != Term::Axis(along as u32));
            let start = index.constant * size as i64 + self.bindings[access.buffer].misalignment as i64;
            let is_run = access.operands().next().is_none()
                && index.stride(along) == 1
                && buffer.length >= kernel.point_count();
            if is_run
                && start % ALIGNMENT == 0
                && others.all(|&(_, stride)| stride * size as i64 % ALIGNMENT == 0)
            {
                let first = self.memory(access, &self.values(Lanes::ONE, &[]), 0);
                let pieces = kernel.axes[along].extent * size / PIECE_BYTES;
                emit!(self.text, "if (thread < {pieces}u) {{");
                emit!(
                    self.text,
                    "prefetch_bytes((char*)&{first} + thread * {PIECE_BYTES}u, {PIECE_BYTES}u);"
                );
                self.text.close();
            }
        }
        self.text.close();
    }
}
