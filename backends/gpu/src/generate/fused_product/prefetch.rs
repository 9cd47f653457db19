//! Keeps the memory busy between launches: a product asks for its first weights while the kernel before it still runs.
//!
//! That only fills the cache through which all writes go, so it is right even if that kernel writes the weights.

use ferrule_compiler::kernel::{Access, NodeId};

use super::BUSY_BLOCKS;
use super::run::VECTOR_BYTES;
use crate::generate::AWAIT;
use crate::generate::analysis::loads;
use crate::generate::text::emit;
use crate::generate::writer::Writer;

/// About what the memory delivers during a small kernel and the gaps around it.
const PREFETCHED_BYTES: usize = 8 << 20;
/// A smaller array is likely to come from the kernel before.
const LEAST_BYTES: usize = 1 << 20;
/// What a block asks for at a time.
const PIECE_BYTES: usize = 16 << 10;

impl Writer<'_> {
    /// Starts a kernel, with the large arrays that some nodes read whole.
    pub(super) fn prefetch(&mut self, roots: &[NodeId]) -> &mut Self {
        let kernel = self.kernel;
        let is_whole = |access: &&Access| {
            let (buffer, axes) = (kernel.buffers[access.buffer], kernel.axes.iter().enumerate());
            let followed = axes.filter(|&(axis, _)| access.index.stride(axis) != 0);
            followed.map(|(_, axis)| axis.extent).product::<usize>() >= buffer.length
                && buffer.byte_size() >= LEAST_BYTES
                && self.bindings[access.buffer].misalignment.is_multiple_of(VECTOR_BYTES)
        };
        let accesses = loads(&kernel.body, roots.iter().copied()).map(|(_, access)| access);
        let buffers: Vec<_> = accesses.filter(is_whole).map(|access| access.buffer).collect();
        if buffers.is_empty() || !self.limits.chip.overlaps_launches {
            return self;
        }
        // Later blocks may start only when the first have ended.
        emit!(self.text, "if (thread == 0 && BLOCK < {BUSY_BLOCKS}u) {{");
        for &buffer in &buffers {
            let bytes = kernel.buffers[buffer].byte_size().min(PREFETCHED_BYTES / buffers.len());
            let (pieces, pointer) = (bytes / PIECE_BYTES, &self.bindings[buffer].pointer);
            emit!(self.text, "#pragma unroll 1");
            emit!(self.text, "for (u32 piece = BLOCK; piece < {pieces}u; piece += {BUSY_BLOCKS}u) {{");
            emit!(self.text, "prefetch_bytes({pointer} + piece * {PIECE_BYTES}u, {PIECE_BYTES}u);");
            self.text.close();
        }
        self.text.close();
        emit!(self.text, "{AWAIT};");
        self
    }
}
