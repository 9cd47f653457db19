//! Maps whose loads run along another axis than their stores, and so pass through tiles in shared memory.

use ferrule_compiler::kernel::{Access, NodeId, Role};

use super::analysis::{axes, closest_axis, extent};
use super::scalar::to_bits;
use super::text::emit;
use super::writer::{Lanes, Writer};

/// The sides that a tile may have. The longer one is a whole line of the cache for 16-bit elements.
const SHORT_SIDE: usize = 32;
const LONG_SIDE: usize = 64;
/// Along a shorter axis, most of a tile would be empty, and the cache serves instead.
const SHORTEST_AXIS: usize = 12;
/// Larger tiles must leave this many blocks.
const LEAST_TILES: usize = 128;

/// One direction of a tile.
struct Side {
    axis: usize,
    extent: usize,
    length: usize,
    /// The position of the block's tile, in C.
    start: String,
}

/// A row of a tile has one more word, which spreads a column over all banks.
fn tile_words([width, height]: [usize; 2]) -> usize {
    width * (height + 1)
}

impl Writer<'_> {
    /// Gives the number of blocks, if any of the loads is worth a tile.
    pub fn transpose(&mut self, across: usize, loads: &[(NodeId, &Access)]) -> Option<usize> {
        let (kernel, types) = (self.kernel, &self.kernel.body.types);
        let is_crossed = |access: &Access| {
            access.index.stride(across).unsigned_abs() >= SHORTEST_AXIS as u64
                && closest_axis(kernel, [access]) != Some(across)
        };
        let mut staged: Vec<_> = loads.iter().copied().filter(|(_, access)| is_crossed(access)).collect();
        let down = closest_axis(kernel, staged.iter().map(|&(_, access)| access))?;
        staged.retain(|(_, access)| (1..=2).contains(&access.index.stride(down).unsigned_abs()));
        staged.truncate(self.limits.shared_bytes / (tile_words([SHORT_SIDE; 2]) * 8));
        let extents = [across, down].map(|axis| kernel.axes[axis].extent);
        if staged.is_empty() || down == across || extents.iter().any(|&extent| extent < SHORTEST_AXIS) {
            return None;
        }
        let word_bytes = staged.iter().map(|(node, _)| types[node.index()].bits().max(32) as usize / 8).sum();
        let lengths = self.tile_sides(extents, word_bytes);
        let [columns, rows] = [0, 1].map(|at| extents[at].div_ceil(lengths[at]));
        let side = |at: usize, axis, tile: String| {
            let (extent, length) = (extents[at], lengths[at]);
            Side { axis, extent, length, start: format!("{tile} * {length}u") }
        };
        let sides = [
            side(0, across, format!("block % {columns}u")),
            side(1, down, format!("block / {columns}u % {rows}u")),
        ];

        let mut others = axes(kernel, Role::Parallel);
        others.retain(|&axis| axis != across && axis != down);
        let count = extent(kernel, &others) * rows * columns;
        let blocks = self.open_blocks(count);
        self.position("plane", &format!("block / {}u", rows * columns));
        self.decode("plane", &others, Lanes::ONE);
        let (mut taken, pitch) = ([0; 2], lengths[1] + 1);
        let nodes: Vec<_> = staged.iter().map(|&(node, _)| node).collect();
        let tile =
            |node: &NodeId| self.text.share(&mut taken, types[node.index()].bits(), tile_words(lengths));
        let tiles: Vec<_> = nodes.iter().map(tile).collect();

        let lanes = self.lanes(Some(down), staged.iter().map(|&(_, access)| access));
        self.open_tile(&sides[1], &sides[0], lanes);
        let mut values = self.values(lanes, &[]);
        self.compute(&mut values, nodes.iter().copied());
        for (&node, tile) in nodes.iter().zip(&tiles) {
            for lane in 0..lanes.count {
                let bits = to_bits(types[node.index()], values.get(node, lane));
                emit!(self.text, "{} = {bits};", tile.at(&format!("far * {pitch}u + near + {lane}u")));
            }
        }
        self.close_points();
        emit!(self.text, "BARRIER;");

        let lanes = self.lanes(Some(across), kernel.stores.iter().map(|store| &store.access));
        self.open_tile(&sides[0], &sides[1], lanes);
        let mut values = self.values(lanes, &[]);
        for (&node, tile) in nodes.iter().zip(&tiles) {
            self.restore(&mut values, node, |lane| tile.at(&format!("(near + {lane}u) * {pitch}u + far")));
        }
        self.store_all(&mut values, &kernel.stores);
        self.close_points();
        self.close_shared(count, blocks);
        Some(blocks)
    }

    /// The longest sides that fit shared memory, and that leave few cells empty.
    fn tile_sides(&self, extents: [usize; 2], word_bytes: usize) -> [usize; 2] {
        let mut lengths = [SHORT_SIDE; 2];
        for (at, extent) in extents.into_iter().enumerate() {
            let mut longer = lengths;
            longer[at] = LONG_SIDE;
            let is_filled = 4 * extent.next_multiple_of(LONG_SIDE) <= 5 * extent.next_multiple_of(SHORT_SIDE);
            let is_busy = self.kernel.point_count() >= LEAST_TILES * longer[0] * longer[1];
            if is_filled && is_busy && tile_words(longer) * word_bytes <= self.limits.shared_bytes {
                lengths = longer;
            }
        }
        lengths
    }

    /// Opens a scope for each group of lanes in the tile, with neighbouring threads along the `near` side.
    fn open_tile(&mut self, near: &Side, far: &Side, lanes: Lanes) {
        let (threads, groups) = (self.limits.threads, near.length / lanes.count);
        let cells = groups * far.length;
        let turns = cells.div_ceil(threads);
        self.open_turns(turns, turns.min(self.most_copies(lanes)));
        emit!(self.text, "u32 cell = turn * {threads}u + thread;");
        emit!(self.text, "u32 near = cell % {groups}u * {}u, far = cell / {groups}u;", lanes.count);
        let mut checks: Vec<_> = (cells < threads).then(|| format!("cell < {cells}u")).into_iter().collect();
        for (Side { axis, extent, length, start }, offset) in [(near, "near"), (far, "far")] {
            self.position(&format!("a{axis}"), &format!("{start} + {offset}"));
            checks.extend((extent % length != 0).then(|| format!("a{axis} < {extent}u")));
        }
        emit!(self.text, "if ({}) {{", if checks.is_empty() { "true".into() } else { checks.join(" && ") });
    }
}
