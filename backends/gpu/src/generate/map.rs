//! Kernels whose points have nothing to do with each other.

use ferrule_compiler::kernel::{Access, Buffer, NodeId, Role, store_operands};

use super::analysis::{axes, closest_axis, extent, loads, move_last, varying_across};
use super::scalar::{to_bits, word_name};
use super::text::emit;
use super::writer::{Lanes, VECTOR_BYTES, Writer};

/// With this many bytes under way for each thread, loads keep the memory busy.
const PENDING_BYTES: usize = 16;
const MOST_TURNS: usize = 8;

impl Writer<'_> {
    /// Neighbouring threads store neighbouring elements. Gives the number of blocks, as each shape does.
    pub fn map(&mut self) -> usize {
        let kernel = self.kernel;
        let stores = kernel.stores.iter().map(|store| &store.access);
        let loads: Vec<_> = loads(&kernel.body, store_operands(&kernel.stores)).collect();
        let across = closest_axis(kernel, stores.clone());
        if let Some(blocks) = across.and_then(|across| self.transpose(across, &loads)) {
            return blocks;
        }
        let mut lanes = self.lanes(across, stores.clone().chain(loads.iter().map(|&(_, access)| access)));
        // With two vectors from each thread, every store would fill only half of each sector that it touches.
        for store in stores {
            lanes.count = lanes.count.min(VECTOR_BYTES / kernel.buffers[store.buffer].storage.byte_size());
        }
        let axes = move_last(axes(kernel, Role::Parallel), across);
        let turns = self.turns(&loads, lanes);
        if turns > 1 {
            return self.map_in_turns(&axes, lanes, turns, &loads);
        }
        let blocks = self.open_points(&axes, lanes);
        self.store_all(&mut self.values(lanes, &[]), &kernel.stores);
        self.close_points();
        blocks
    }

    /// How many groups of lanes a thread takes, so that it loads enough at once, and loads a repeated row less often.
    fn turns(&self, loads: &[(NodeId, &Access)], lanes: Lanes) -> usize {
        let kernel = self.kernel;
        let [mut streamed, mut repeated] = [0; 2];
        for (_, access) in loads {
            let Buffer { storage, length } = kernel.buffers[access.buffer];
            if length >= kernel.point_count() / 4 {
                streamed += storage.byte_size() * lanes.count;
            } else if access.index.stride(lanes.axis) == 1
                && (self.limits.threads * lanes.count).is_multiple_of(length)
            {
                repeated += storage.byte_size() * lanes.count;
            }
        }
        let spare = kernel.point_count() / lanes.count / self.limits.busy_threads;
        let wanted =
            PENDING_BYTES.checked_div(streamed).unwrap_or(1).max(if repeated > 2 * streamed { 2 } else { 1 });
        1 << wanted.min(MOST_TURNS).min(spare).min(self.most_copies(lanes)).max(1).ilog2()
    }

    /// Each thread makes the loads of all its turns before it stores, which a compiler cannot do in place.
    fn map_in_turns(
        &mut self,
        axes: &[usize],
        lanes: Lanes,
        turns: usize,
        loads: &[(NodeId, &Access)],
    ) -> usize {
        let (kernel, threads) = (self.kernel, self.limits.threads);
        let count = extent(kernel, axes) / lanes.count;
        let blocks = self.open_blocks(count.div_ceil(threads * turns));
        let open_turn = |writer: &mut Self| {
            writer.open_turns(turns, turns);
            writer.position("point", &format!("(block * {turns}u + turn) * {threads}u + thread"));
            let is_whole = count.is_multiple_of(threads * turns);
            emit!(
                writer.text,
                "if ({}) {{",
                if is_whole { "true".into() } else { format!("point < {count}u") }
            );
            writer.decode("point", axes, lanes);
            writer.values(lanes, &[])
        };
        // A load that does not change along the lanes may be an index, which must stay one value.
        let varies = varying_across(&kernel.body, lanes);
        let held: Vec<_> = loads
            .iter()
            .map(|&(node, _)| node)
            .filter(|node| lanes.count == 1 || varies[node.index()])
            .collect();
        for node in &held {
            let ty = word_name(kernel.body.types[node.index()]);
            emit!(self.text, "{ty} held{}[{turns}][{}];", node.0, lanes.count);
        }
        let mut values = open_turn(self);
        self.compute(&mut values, held.iter().copied());
        for (&node, lane) in held.iter().flat_map(|node| (0..lanes.count).map(move |lane| (node, lane))) {
            let bits = to_bits(kernel.body.types[node.index()], values.get(node, lane));
            emit!(self.text, "held{}[turn][{lane}] = {bits};", node.0);
        }
        self.close_points();
        let mut values = open_turn(self);
        for &node in &held {
            self.restore(&mut values, node, |lane| format!("held{}[turn][{lane}]", node.0));
        }
        self.store_all(&mut values, &kernel.stores);
        self.close_points();
        self.text.close();
        blocks
    }

    /// Opens a loop with the counter `turn`, whose body has so many copies.
    pub fn open_turns(&mut self, turns: usize, copies: usize) {
        emit!(self.text, "#pragma unroll {copies}");
        emit!(self.text, "for (u32 turn = 0; turn < {turns}u; turn++) {{");
    }

    /// Opens a scope that one thread runs for each group of lanes in the span of some axes.
    pub fn open_points(&mut self, axes: &[usize], lanes: Lanes) -> usize {
        let (count, threads) = (extent(self.kernel, axes) / lanes.count, self.limits.threads);
        let blocks = self.open_blocks(count.div_ceil(threads));
        self.position("point", &format!("block * {threads}u + thread"));
        emit!(self.text, "if (point < {count}u) {{");
        self.decode("point", axes, lanes);
        blocks
    }

    pub fn close_points(&mut self) {
        self.text.close();
        self.text.close();
    }

    /// Closes the scope of blocks that use shared memory, which the next turn must not overwrite too soon.
    pub fn close_shared(&mut self, count: usize, launched: usize) {
        if count > launched {
            emit!(self.text, "SHARED_BARRIER;");
        }
        self.text.close();
    }
}
