//! Sums of products in which each factor leaves out some axes: matrix products and convolutions, of any type.
//!
//! A block computes a tile of results. It passes slices of both factors through shared memory, and each
//! thread keeps a square of sums in registers.

use ferrule_compiler::kernel::{Binary, Fold, Kernel, Node, NodeId, Partials, Role, Store};

use super::Limits;
use super::analysis::{axes, closest_axis, extent, loads, move_last, varying};
use super::blocked_sum::BlockedSum;
use super::scalar::{self, from_bits, to_bits, type_name};
use super::text::{SharedArray, emit};
use super::writer::{Lanes, Writer};

/// The terms in one slice.
const DEPTH: usize = 16;
/// With a shorter side, or fewer multiplications, a plain reduction is quicker.
const SHORTEST_SIDE: usize = 8;
const LEAST_WORK: usize = 1 << 16;
/// This many blocks keep a device busy.
const BUSY_BLOCKS: usize = 256;
/// A part of a split sum has at least this many terms.
const LEAST_PART: usize = 256;
/// Up to this many slices are added one after another, since the totals of blocks take as many registers again.
const UNBLOCKED_SLICES: usize = 256;

/// One factor, and the parallel axes that only it follows.
struct Side {
    factor: NodeId,
    axes: Vec<usize>,
    /// The axis that runs along its memory.
    closest: Option<usize>,
    /// How many of a thread's results lie along this side.
    share: usize,
}

pub(super) struct Tiling {
    /// The rows and then the columns, which run along the result's memory.
    sides: [Side; 2],
    batch: Vec<usize>,
    /// The threads along each side.
    edge: usize,
    pub parts: usize,
}

impl Tiling {
    pub fn new(kernel: &Kernel, fold: &Fold, finish: &[Store], limits: &Limits) -> Option<Self> {
        let (body, &[element]) = (&kernel.body, &fold.elements[..]) else { return None };
        let Node::Binary(Binary::Multiply, a, b) = body.nodes[element.index()] else { return None };
        let is_plain = fold.regroup && fold.contracts && fold.combiner.adds(0) && kernel.stores.is_empty();
        let starts_at_zero = body.nodes[fold.initial[0].index()] == Node::Constant(0);
        // A tile's edge must be whole, and the tiles of 64-bit factors must fit.
        let edge = limits.threads.isqrt();
        let has_room = limits.may_split && edge * edge == limits.threads && (8..=16).contains(&edge);
        if !(is_plain && starts_at_zero && has_room) || kernel.point_count() < LEAST_WORK {
            return None;
        }
        let (mut own, mut batch) = ([Vec::new(), Vec::new()], Vec::new());
        for axis in axes(kernel, Role::Parallel) {
            let varies = varying(body, axis);
            match [a, b].map(|factor| varies[factor.index()]) {
                [true, false] => own[0].push(axis),
                [false, true] => own[1].push(axis),
                _ => batch.push(axis),
            }
        }
        let stored = closest_axis(kernel, finish.iter().map(|store| &store.access));
        let mut sides = [(a, 0), (b, 1)].map(|(factor, which)| {
            let closest = closest_axis(kernel, loads(body, [factor]).map(|(_, access)| access));
            let axes = move_last(move_last(std::mem::take(&mut own[which]), closest), stored);
            Side {
                factor,
                share: extent(kernel, &axes).div_ceil(edge).next_power_of_two().min(4),
                axes,
                closest,
            }
        });
        sides.sort_by_key(|side| side.axes.last().copied() == stored);
        let depth = extent(kernel, &axes(kernel, Role::Combined));
        if sides.iter().any(|side| extent(kernel, &side.axes) < SHORTEST_SIDE) || depth < SHORTEST_SIDE {
            return None;
        }
        let mut tiling = Self { sides, batch, edge, parts: 1 };
        let is_narrow = body.types[element.index()].bits() == 32;
        if is_narrow
            && tiling.tiles(kernel).iter().all(|&count| count > 1)
            && tiling.tile_count(kernel) >= 4 * BUSY_BLOCKS
        {
            tiling.sides.iter_mut().for_each(|side| side.share = 8);
        }
        tiling.parts = (BUSY_BLOCKS / tiling.tile_count(kernel)).min(depth / LEAST_PART).max(1);
        Some(tiling)
    }

    fn tiles(&self, kernel: &Kernel) -> [usize; 2] {
        self.sides.each_ref().map(|side| extent(kernel, &side.axes).div_ceil(side.share * self.edge))
    }

    fn tile_count(&self, kernel: &Kernel) -> usize {
        self.tiles(kernel).iter().product::<usize>() * extent(kernel, &self.batch)
    }
}

impl Writer<'_> {
    pub fn product(
        &mut self,
        fold: &Fold,
        finish: &[Store],
        tiling: &Tiling,
        partials: Option<&Partials>,
    ) -> usize {
        let (kernel, Tiling { sides, batch, edge, parts }) = (self.kernel, tiling);
        let ty = kernel.body.types[sides[0].factor.index()];
        let (name, index_type) = (type_name(ty), self.index_type());
        let ([down, across], count) = (tiling.tiles(kernel), tiling.tile_count(kernel));
        let [height, width] = sides.each_ref().map(|side| side.share);
        let blocks = self.open_blocks(count * parts);
        self.reread([sides[0].factor], across as f64);
        self.reread([sides[1].factor], down as f64);
        self.position("part", &format!("block / {count}u"));
        self.position("plane", &format!("block % {count}u / {}u", down * across));
        self.decode("plane", batch, Lanes::ONE);
        self.position("start0", &format!("block / {across}u % {down}u * {}u", height * edge));
        self.position("start1", &format!("block % {across}u * {}u", width * edge));
        emit!(self.text, "u32 own0 = thread / {edge}u, own1 = thread % {edge}u;");
        emit!(self.text, "{name} sums[{}] = {{0}};", height * width);

        let closest = sides
            .iter()
            .filter_map(|side| side.closest)
            .find(|&axis| kernel.axes[axis].role == Role::Combined);
        let combined = move_last(axes(kernel, Role::Combined), closest);
        let (depth, stride) = (extent(kernel, &combined), DEPTH * parts);
        let sums: Vec<_> = (0..height * width).map(|at| format!("sums[{at}]")).collect();
        let sum = match depth.div_ceil(stride) {
            ..=UNBLOCKED_SLICES => BlockedSum::default(),
            slices => self.blocked_sum(fold, &sums, slices, 1),
        };
        emit!(
            self.text,
            "for ({index_type} slice = part * {DEPTH}u; slice < {depth}u; slice += {stride}u) {{"
        );
        let mut taken = [0; 2];
        let slices = [0, 1].map(|which| self.stage(tiling, which, &combined, &mut taken));
        emit!(self.text, "SHARED_BARRIER;");
        self.open_unrolled("term", DEPTH);
        let factors = [0, 1].map(|which| {
            let pitch = sides[which].share * edge + 1;
            let read = |at| {
                from_bits(ty, &slices[which].at(&format!("term * {pitch}u + own{which} + {}u", at * edge)))
            };
            (0..sides[which].share).map(read).collect::<Vec<_>>().join(", ")
        });
        emit!(self.text, "{name} rows[] = {{{}}}, columns[] = {{{}}};", factors[0], factors[1]);
        self.open_unrolled("at", height * width);
        let (row, column) = (format!("rows[at / {width}u]"), format!("columns[at % {width}u]"));
        emit!(self.text, "sums[at] = {};", scalar::fma(ty, &row, &column, "sums[at]"));
        self.close_points();
        emit!(self.text, "SHARED_BARRIER;");
        self.end_step(fold, &sum, &sums);
        self.text.close();
        self.end_sum(fold, &sum, &sums);

        self.open_unrolled("at", height * width);
        self.position("row", &format!("start0 + own0 + at / {width}u * {edge}u"));
        self.position("column", &format!("start1 + own1 + at % {width}u * {edge}u"));
        let [rows, columns] = sides.each_ref().map(|side| extent(kernel, &side.axes));
        emit!(self.text, "if (row < {rows}u && column < {columns}u) {{");
        self.decode("row", &sides[0].axes, Lanes::ONE);
        self.decode("column", &sides[1].axes, Lanes::ONE);
        let totals = ["sums[at]".to_owned()];
        match partials {
            Some(partials) => self.store_partials(partials, "part", &totals),
            None => self.store_all(&mut self.values(Lanes::ONE, &totals), finish),
        }
        self.close_points();
        self.text.close();
        blocks
    }

    /// Only an unrolled loop keeps the arrays that it indexes in registers.
    pub fn open_unrolled(&mut self, counter: &str, count: usize) {
        emit!(self.text, "#pragma unroll");
        emit!(self.text, "for (u32 {counter} = 0; {counter} < {count}u; {counter}++) {{");
    }

    /// Copies the current slice of one factor to shared memory, with zeros past its ends.
    fn stage(
        &mut self,
        tiling: &Tiling,
        which: usize,
        combined: &[usize],
        taken: &mut [usize; 2],
    ) -> SharedArray {
        let (kernel, side, threads) = (self.kernel, &tiling.sides[which], self.limits.threads);
        let (ty, length) = (kernel.body.types[side.factor.index()], side.share * tiling.edge);
        let array = self.text.share(taken, ty.bits(), DEPTH * (length + 1));
        self.open_unrolled("turn", DEPTH * length / threads);
        emit!(self.text, "u32 cell = turn * {threads}u + thread;");
        if side.closest.is_some_and(|axis| combined.contains(&axis)) {
            emit!(self.text, "u32 term = cell % {DEPTH}u, along = cell / {DEPTH}u;");
        } else {
            emit!(self.text, "u32 term = cell / {length}u, along = cell % {length}u;");
        }
        self.position("inner", "slice + term");
        self.position("outer", &format!("start{which} + along"));
        let value = [self.text.define(type_name(ty), "0")];
        emit!(
            self.text,
            "if (inner < {}u && outer < {}u) {{",
            extent(kernel, combined),
            extent(kernel, &side.axes)
        );
        self.decode("inner", combined, Lanes::ONE);
        self.decode("outer", &side.axes, Lanes::ONE);
        self.assign_nodes(&value, &[side.factor]);
        self.text.close();
        emit!(
            self.text,
            "{} = {};",
            array.at(&format!("term * {}u + along", length + 1)),
            to_bits(ty, &value[0])
        );
        self.text.close();
        array
    }
}
