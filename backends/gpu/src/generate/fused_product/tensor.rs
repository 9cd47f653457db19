//! Products of 16-bit or TF32 factors on the chip's matrix unit.
//!
//! A block makes a tile of results from one slice of the terms after another. Its teams divide the tile, and where
//! that is small, the terms of each slice too. At the end the sums pass through shared memory, where the teams'
//! shares are added up, and from where neighbouring threads store neighbouring results.

use ferrule_compiler::kernel::{Fold, Kernel, NodeId, Role, Store};
use ferrule_stablehlo::ElementType;

use super::staging::Factor;
use super::{BUSY_BLOCKS, Ending, parts};
use crate::generate::Limits;
use crate::generate::analysis::{axes, closest_axis, extent, move_last, varying};
use crate::generate::chip::{MATRIX_SIDE, PORTABLE_ROWS};
use crate::generate::text::emit;
use crate::generate::writer::{Lanes, Writer};

const THREADS: usize = 256;
const LONGEST_SIDE: usize = 128;
/// The sums that a thread has registers for.
const MOST_SUMS: usize = 64;
/// A block asks for this much of its factors at a time.
const SLICE_BYTES: usize = 32 << 10;
/// Two blocks of this size fit a processor that has the most.
const ARENA_BYTES: usize = 112 << 10;
const PROCESSORS: usize = 132;
const MOST_STAGES: usize = 4;
/// The unit adds terms one after another, so a longer sum is split.
const LONGEST_SUM: usize = 1 << 16;
/// This keeps the rows of a tile of sums in different banks.
const PADDING: usize = 8;

pub(super) struct TensorPlan {
    pub element: ElementType,
    pub factors: Vec<Factor>,
    /// For each sum, the positions of its factors, by their sides.
    pairs: Vec<[usize; 2]>,
    /// The axes of the rows, and then of the columns, which run along the result's memory.
    pub sides: [Vec<usize>; 2],
    batch: Vec<usize>,
    pub combined: Vec<usize>,
    pub tile: [usize; 2],
    /// The terms of a slice.
    pub slice: usize,
    /// The slices of a copied factor that are in shared memory at once.
    pub stages: usize,
    /// The teams along the rows, the columns and the terms.
    teams: [usize; 3],
    pub threads: usize,
    pub parts: usize,
}

impl TensorPlan {
    pub fn new(
        kernel: &Kernel,
        fold: &Fold,
        finish: &[Store],
        pairs: &[[NodeId; 2]],
        misalignments: &[usize],
        limits: &Limits,
    ) -> Option<Self> {
        let element = fold.factors.filter(|element| element.bits() == 16 || limits.chip.has_tf32)?;
        let parallel = axes(kernel, Role::Parallel);
        let varies: Vec<_> = parallel.iter().map(|&axis| varying(&kernel.body, axis)).collect();
        // The axes that only the first of two factors follows.
        let own = |a: NodeId, b: NodeId| -> Vec<usize> {
            let is_own =
                |(&axis, varies): (_, &Vec<bool>)| (varies[a.index()] && !varies[b.index()]).then_some(axis);
            parallel.iter().zip(&varies).filter_map(is_own).collect()
        };
        let (stored, [a, b]) = (closest_axis(kernel, finish.iter().map(|store| &store.access)), pairs[0]);
        let mut sides = [own(a, b), own(b, a)];
        sides.sort_by_key(|side| stored.is_some_and(|axis| side.contains(&axis)));
        let mut factors: Vec<Factor> = Vec::new();
        let mut place = |node, side| {
            factors.iter().position(|it| it.node == node && it.side == side).unwrap_or_else(|| {
                factors.push(Factor::new(kernel, node, side));
                factors.len() - 1
            })
        };
        let orient = |&[a, b]: &[NodeId; 2]| {
            let [a, b] = [[a, b], [b, a]].into_iter().find(|&[a, b]| [own(a, b), own(b, a)] == sides)?;
            Some([place(a, 0), place(b, 1)])
        };
        let pairs = pairs.iter().map(orient).collect::<Option<_>>()?;
        let batch = parallel.iter().copied().filter(|axis| !sides.concat().contains(axis)).collect();
        // Of two factors that disagree, the larger gets its way.
        let ordered = |axes: Vec<usize>| {
            let wishes = factors.iter().filter(|it| it.closest.is_some_and(|axis| axes.contains(&axis)));
            let last = wishes.max_by_key(|it| extent(kernel, &sides[it.side])).and_then(|it| it.closest);
            move_last(move_last(axes, stored), last)
        };
        let (combined, sides) = (ordered(axes(kernel, Role::Combined)), sides.clone().map(ordered));
        let lengths = sides.each_ref().map(|side| extent(kernel, side));
        let is_large = !limits.chip.matrix.is_native && lengths.iter().all(|&it| it > PORTABLE_ROWS);
        let is_small = lengths.contains(&1) || lengths.iter().all(|&it| it < MATRIX_SIDE);
        if is_large || is_small || extent(kernel, &combined) < MATRIX_SIDE {
            return None;
        }
        for factor in &mut factors {
            let last = [&sides[factor.side], &combined].map(|axes| axes.last().copied());
            factor.settle(kernel, last, element, misalignments, limits);
        }
        let tile = lengths.map(|length| length.next_power_of_two().clamp(MATRIX_SIDE, LONGEST_SIDE));
        let (slice, stages, teams, threads, parts) = (0, 0, [1; 3], 0, 1);
        Self { element, factors, pairs, sides, batch, combined, tile, slice, stages, teams, threads, parts }
            .sized(kernel, limits)
    }

    /// Takes the largest tile that leaves blocks for all processors and fits one.
    fn sized(mut self, kernel: &Kernel, limits: &Limits) -> Option<Self> {
        let depth = extent(kernel, &self.combined);
        loop {
            let longer = usize::from(self.tile[1] >= self.tile[0]);
            let is_least = self.tile[longer] == MATRIX_SIDE;
            if (is_least || self.tile_count(kernel) >= BUSY_BLOCKS) && self.fit(kernel, limits) {
                break;
            } else if is_least {
                return None;
            }
            self.tile[longer] /= 2;
        }
        self.parts =
            parts(self.tile_count(kernel), depth * self.term_bytes()).max(depth.div_ceil(LONGEST_SUM));
        Some(self)
    }

    /// Settles the teams and the slices of the present tile, and tells whether it has room.
    fn fit(&mut self, kernel: &Kernel, limits: &Limits) -> bool {
        let (lanes, depth) = (limits.chip.matrix.lanes, extent(kernel, &self.combined));
        // A block that decodes weights, alone on its processor, needs the threads and the room of two.
        let is_double = self.factors.iter().any(|factor| factor.is_queued)
            && self.tile_count(kernel) <= PROCESSORS
            && self.tile.iter().all(|&side| side < LONGEST_SIDE);
        let room = limits.chip.shared_bytes.min(ARENA_BYTES << u8::from(is_double));
        let count = limits.threads.min(THREADS << u8::from(is_double)) / lanes;
        let mut share = self.tile;
        while self.pairs.len() * share[0] * share[1] > MOST_SUMS * lanes {
            share[usize::from(share[1] >= share[0])] /= 2;
        }
        // A few rows wait for memory however they are shared out, and small shares compile quickly.
        if let Some(side) = (0..2).find(|&side| self.tile[1 - side] == MATRIX_SIDE) {
            share[side] = share[side].min((2 * MATRIX_SIDE).max(self.tile[side] / count));
        }
        let [down, across] = [0, 1].map(|side| self.tile[side] / share[side]);
        if down * across > count || share.iter().any(|&side| side < MATRIX_SIDE) {
            return false;
        }
        let wanted = SLICE_BYTES / self.term_bytes();
        self.slice = (1 << wanted.max(1).ilog2()).min(depth.next_power_of_two()).max(MATRIX_SIDE);
        let least_stages =
            if self.factors.iter().all(|factor| factor.is_copied || factor.is_queued) { 3 } else { 2 };
        while self.slice >= MATRIX_SIDE {
            self.teams = [down, across, (count / down / across).min(self.slice / MATRIX_SIDE)];
            // A team with the terms to itself takes fewer results, so that all have work.
            while self.teams.iter().product::<usize>() < count && self.divide() {}
            // Each layer of teams needs room for a whole tile of sums.
            while self.teams[2] > 1 && self.sum_bytes() > room && self.divide() {
                self.teams[2] /= 2;
            }
            self.threads = lanes * self.teams.iter().product::<usize>();
            for stages in (least_stages..=MOST_STAGES).rev() {
                self.stages = stages;
                if self.arena_bytes() <= room {
                    return true;
                }
            }
            self.slice /= 2;
        }
        false
    }

    /// Doubles the teams along a side, if their shares allow it.
    fn divide(&mut self) -> bool {
        let side = usize::from(self.share(1) >= self.share(0));
        let is_possible = self.share(side) > 1;
        self.teams[side] <<= u8::from(is_possible);
        is_possible
    }

    /// The unit's tiles along a side of a team's share.
    fn share(&self, side: usize) -> usize {
        self.tile[side] / self.teams[side] / MATRIX_SIDE
    }

    /// What a block reads for each term.
    fn term_bytes(&self) -> usize {
        self.factors.iter().map(|factor| self.tile[factor.side] * factor.element_bytes()).sum()
    }

    fn tiles(&self, kernel: &Kernel) -> [usize; 2] {
        [0, 1].map(|side| extent(kernel, &self.sides[side]).div_ceil(self.tile[side]))
    }

    fn tile_count(&self, kernel: &Kernel) -> usize {
        self.tiles(kernel).iter().product::<usize>() * extent(kernel, &self.batch)
    }

    /// The shared memory of the first so many factors.
    pub fn staged_bytes(&self, count: usize) -> usize {
        self.factors[..count].iter().map(|factor| factor.shared_bytes(self)).sum()
    }

    fn sum_bytes(&self) -> usize {
        size_of::<f32>() * self.pairs.len() * self.teams[2] * self.tile[0] * (self.tile[1] + PADDING)
    }

    fn arena_bytes(&self) -> usize {
        self.staged_bytes(self.factors.len()).max(self.sum_bytes())
    }

    /// The slices of each part.
    pub fn slices(&self, kernel: &Kernel) -> usize {
        extent(kernel, &self.combined).div_ceil(self.slice * self.parts)
    }

    /// The turns before the first that multiplies.
    pub fn lead(&self) -> usize {
        (self.stages - usize::from(self.factors.iter().all(|factor| !factor.is_queued))).max(2)
    }
}

impl Writer<'_> {
    pub(super) fn tensor_product(&mut self, plan: &TensorPlan, ending: &Ending) -> usize {
        let (kernel, TensorPlan { tile, teams, parts, .. }) = (self.kernel, plan);
        let ([down, across], count) = (plan.tiles(kernel), plan.tile_count(kernel));
        let [height, width] = [0, 1].map(|side| plan.share(side));
        self.text.arena(plan.arena_bytes());
        let blocks = self.open_blocks(count * parts);
        plan.factors.iter().for_each(|it| self.reread([it.node], [across, down][it.side] as f64));
        self.position("part", &format!("block / {count}u"));
        self.position("plane", &format!("block % {count}u / {}u", down * across));
        self.decode("plane", &plan.batch, Lanes::ONE);
        // Blocks that run together share their tile of the longer side, which is then read once.
        let [row, column] = match down <= across {
            true => [format!("block % {down}u"), format!("block / {down}u % {across}u")],
            false => [format!("block / {across}u % {down}u"), format!("block % {across}u")],
        };
        self.position("start0", &format!("{row} * {}u", tile[0]));
        self.position("start1", &format!("{column} * {}u", tile[1]));
        emit!(self.text, "u32 team = thread / MATRIX_LANES, layer = team / {}u;", teams[0] * teams[1]);
        emit!(self.text, "u32 own0 = team / {}u % {}u * {}u;", teams[1], teams[0], height * MATRIX_SIDE);
        emit!(self.text, "u32 own1 = team % {}u * {}u;", teams[1], width * MATRIX_SIDE);
        emit!(self.text, "f32 sums[{}][{}][MATRIX_SUMS] = {{{{{{0}}}}}};", plan.pairs.len(), height * width);
        (0..plan.factors.len()).for_each(|which| self.declare_fetched(plan, which));

        emit!(self.text, "#pragma unroll 1");
        emit!(self.text, "for (u32 turn = 0; turn < {}u; turn++) {{", plan.slices(kernel) + plan.lead());
        // The barrier keeps a compiler from putting the loads off until their registers are free.
        (0..plan.factors.len()).for_each(|which| self.fetch_factor(plan, which));
        emit!(self.text, "copy_wait({});", plan.stages - 2);
        emit!(self.text, "SHARED_BARRIER;");
        // Copies start first, since nothing waits for them.
        for is_copied in [true, false] {
            let chosen = (0..plan.factors.len()).filter(|&which| plan.factors[which].is_copied == is_copied);
            chosen.for_each(|which| self.stage_factor(plan, which));
        }
        emit!(self.text, "copy_commit();");
        self.multiply_slice(plan);
        self.text.close();
        self.store_tile(plan, ending);
        self.close_shared(count * parts, blocks);
        blocks
    }

    fn multiply_slice(&mut self, plan: &TensorPlan) {
        let layers = plan.teams[2];
        self.open_slice(plan, 0);
        // The unit's loads count halves of words.
        let halves = plan.element.byte_size() / 2;
        let (terms, name) =
            (MATRIX_SIDE / halves, if halves == 1 { plan.element.to_string() } else { "tf32".into() });
        self.open_unrolled("step", plan.slice / terms / layers);
        emit!(self.text, "u32 term = (step * {layers}u + layer) * {terms}u;");
        for (which, factor) in plan.factors.iter().enumerate() {
            let (side, [.., pitch]) = (factor.side, factor.shape(plan));
            let (kind, pitch) = (["left", "right"][side], pitch * halves);
            let along = format!("(own{side} + at * {MATRIX_SIDE}u)");
            let (order, corner) = match factor.by_terms {
                true => ("", format!("{along} * {pitch}u + term * {halves}u")),
                false => (
                    if halves == 1 { "_transposed" } else { "_transposed_tf32" },
                    format!("term * {pitch}u + {along} * {halves}u"),
                ),
            };
            emit!(self.text, "matrix_{kind} factor{which}[{}];", plan.share(side));
            self.open_unrolled("at", plan.share(side));
            let tile = Self::tile(plan, which);
            emit!(self.text, "factor{which}[at] = matrix_load_{kind}{order}({tile} + {corner}, {pitch}u);");
            self.text.close();
        }
        let width = plan.share(1);
        self.open_unrolled("at", plan.share(0) * width);
        for (which, [a, b]) in plan.pairs.iter().enumerate() {
            let factors = format!("factor{a}[at / {width}u], factor{b}[at % {width}u]");
            emit!(self.text, "matrix_multiply_{name}(sums[{which}][at], {factors});");
        }
        (0..3).for_each(|_| self.text.close());
    }

    fn store_tile(&mut self, plan: &TensorPlan, ending: &Ending) {
        let (kernel, TensorPlan { tile, sides, threads, .. }) = (self.kernel, plan);
        let (layers, width, pitch) = (plan.teams[2], plan.share(1), tile[1] + PADDING);
        let area = tile[0] * pitch;
        emit!(self.text, "SHARED_BARRIER;");
        emit!(self.text, "LOCAL f32* shares = (LOCAL f32*)arena;");
        let first = format!("layer * {area}u + (own0 + MATRIX_ROW(0)) * {pitch}u + own1 + MATRIX_COLUMN(0)");
        emit!(self.text, "LOCAL f32* corner = shares + ({first});");
        self.open_unrolled("which", plan.share(0) * width);
        self.open_unrolled("at", self.limits.chip.matrix.sums);
        emit!(self.text, "u32 row = which / {width}u * {MATRIX_SIDE}u + MATRIX_ROW_STEP(at);");
        emit!(self.text, "u32 column = which % {width}u * {MATRIX_SIDE}u + MATRIX_COLUMN_STEP(at);");
        let place = |sum: usize| format!("{}u + row * {pitch}u + column", sum * layers * area);
        (0..plan.pairs.len())
            .for_each(|sum| emit!(self.text, "corner[{}] = sums[{sum}][which][at];", place(sum)));
        self.close_points();
        emit!(self.text, "SHARED_BARRIER;");
        emit!(self.text, "#pragma unroll 1");
        emit!(self.text, "for (u32 cell = thread; cell < {}u; cell += {threads}u) {{", tile[0] * tile[1]);
        emit!(self.text, "u32 row = cell / {0}u, column = cell % {0}u;", tile[1]);
        self.position("outer0", "start0 + row");
        self.position("outer1", "start1 + column");
        let [rows, columns] = sides.each_ref().map(|side| extent(kernel, side));
        emit!(self.text, "if (outer0 < {rows}u && outer1 < {columns}u) {{");
        (0..2).for_each(|side| self.decode(&format!("outer{side}"), &sides[side], Lanes::ONE));
        let shares: Vec<_> = (0..plan.pairs.len())
            .map(|sum| format!("(shares + ({}))[share * {area}u]", place(sum)))
            .collect();
        self.end_product(ending, "f32", layers, &shares);
        self.close_points();
    }
}
