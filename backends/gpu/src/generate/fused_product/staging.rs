//! How the slices of a factor get into shared memory, in the matrix unit's type, ahead of their turn.
//!
//! One that lies in memory as it is goes by asynchronous copies where the chip has them. Any other is computed one
//! turn ahead, from runs that such copies have queued, or that were fetched into registers a turn before.

use ferrule_compiler::kernel::{Kernel, NodeId};
use ferrule_stablehlo::ElementType;

use super::run::Run;
use super::tensor::TensorPlan;
use crate::generate::Limits;
use crate::generate::analysis::{bits_of, closest_axis, extent, loads};
use crate::generate::chip::MATRIX_SIDE;
use crate::generate::text::emit;
use crate::generate::writer::{Lanes, Writer};

/// The 16-bit elements of a copy. So many more put neighbouring lines in different banks.
const PIECE: usize = 8;

pub(super) struct Factor {
    pub node: NodeId,
    /// 0 if it goes along the rows of the result, and 1 along the columns.
    pub side: usize,
    /// The axis that runs along its memory.
    pub closest: Option<usize>,
    /// Whether a line of its tile holds terms.
    pub by_terms: bool,
    run: Option<Run>,
    /// Whether its run is one load, with the bits that the matrix unit takes.
    is_plain: bool,
    pub is_copied: bool,
    /// Whether what it is computed from is copied to a queue in shared memory, where each thread has its own places.
    pub is_queued: bool,
}

impl Factor {
    pub fn new(kernel: &Kernel, node: NodeId, side: usize) -> Self {
        let closest = closest_axis(kernel, loads(&kernel.body, [node]).map(|(_, access)| access));
        Self {
            node,
            side,
            closest,
            by_terms: true,
            run: None,
            is_plain: false,
            is_copied: false,
            is_queued: false,
        }
    }

    /// Settles how it is loaded, once the last axes of its side and of the terms are known.
    pub fn settle(
        &mut self,
        kernel: &Kernel,
        last: [Option<usize>; 2],
        element: ElementType,
        misalignments: &[usize],
        limits: &Limits,
    ) {
        self.by_terms = self.closest.is_none() || self.closest != last[0];
        let run = last[usize::from(self.by_terms)]
            .and_then(|axis| Run::new(kernel, &[self.node], axis, misalignments));
        self.run = run.filter(|run| run.length > 1);
        let load = bits_of(&kernel.body, self.node, element);
        self.is_plain = self
            .run
            .as_ref()
            .is_some_and(|run| run.length == PIECE && load.is_some_and(|load| run.loads == [(load, 2)]));
        self.is_copied = self.is_plain && limits.chip.has_async_copies;
        let has_whole_pieces = self.run.as_ref().is_some_and(Run::has_whole_vectors);
        self.is_queued = has_whole_pieces && !self.is_plain && limits.chip.has_async_copies;
    }

    pub fn element_bytes(&self) -> usize {
        self.run.as_ref().map_or(2, Run::element_bytes)
    }

    /// The lines of its tile, the elements of each, and the distance from one to the next.
    pub fn shape(&self, plan: &TensorPlan) -> [usize; 3] {
        let (along, depth) = (plan.tile[self.side], plan.slice);
        if self.by_terms {
            [along, depth, depth + 2 * PIECE / plan.element.byte_size()]
        } else {
            [depth, along, along + PIECE]
        }
    }

    /// How many of its slices are in shared memory at once.
    fn stages(&self, plan: &TensorPlan) -> usize {
        if self.is_copied { plan.stages } else { 2 }
    }

    fn tile_bytes(&self, plan: &TensorPlan) -> usize {
        let [lines, _, pitch] = self.shape(plan);
        plan.element.byte_size() * lines * pitch
    }

    /// One slice in its queue.
    fn queued_bytes(&self, plan: &TensorPlan) -> usize {
        let words = self.run.as_ref().filter(|_| self.is_queued).map_or(0, Run::word_count);
        size_of::<u32>() * words * self.cells(plan)
    }

    /// Its tiles, and then its queue.
    pub fn shared_bytes(&self, plan: &TensorPlan) -> usize {
        self.stages(plan) * self.tile_bytes(plan) + plan.stages * self.queued_bytes(plan)
    }

    /// Its run, if that waits in registers.
    fn fetched(&self) -> Option<&Run> {
        self.run.as_ref().filter(|_| !self.is_copied && !self.is_queued)
    }

    fn length(&self) -> usize {
        self.run.as_ref().map_or(1, |run| run.length)
    }

    /// The runs of a slice.
    fn cells(&self, plan: &TensorPlan) -> usize {
        let [lines, width, _] = self.shape(plan);
        lines * width / self.length()
    }
}

impl Writer<'_> {
    /// Declares the registers in which a thread keeps what it has fetched of a factor.
    pub(super) fn declare_fetched(&mut self, plan: &TensorPlan, which: usize) {
        let factor = &plan.factors[which];
        if let Some(run) = factor.fetched() {
            let turns = factor.cells(plan).div_ceil(plan.threads);
            emit!(
                self.text,
                "struct {{ u32 words[{turns}][{}]; }} fetched{which} = {{{{{{0}}}}}}, held{which};",
                run.word_count()
            );
        }
    }

    /// Opens a scope for the slice that is so many turns ahead, if there is one.
    pub(super) fn open_slice(&mut self, plan: &TensorPlan, ahead: usize) {
        emit!(self.text, "if (turn - {}u < {}u) {{", plan.lead() - ahead, plan.slices(self.kernel));
        self.position("slice", &format!("turn - {}u", plan.lead() - ahead));
    }

    /// Where the tile of the current slice is.
    pub(super) fn tile(plan: &TensorPlan, which: usize) -> String {
        let factor = &plan.factors[which];
        let (stages, bytes) = (factor.stages(plan), factor.tile_bytes(plan));
        format!("(LOCAL u16*)(arena + {}u + slice % {stages}u * {bytes}u)", plan.staged_bytes(which))
    }

    /// Opens a loop over a thread's runs of a slice. One that is not `inside` the factor gets the first point.
    fn open_staged_runs(&mut self, plan: &TensorPlan, which: usize, ahead: usize) {
        let (kernel, factor, threads) = (self.kernel, &plan.factors[which], plan.threads);
        let ([_, width, pitch], cells, length) = (factor.shape(plan), factor.cells(plan), factor.length());
        self.open_slice(plan, ahead);
        let unrolling = match &factor.run {
            None => 4,
            Some(_) if factor.is_copied && plan.tile.contains(&MATRIX_SIDE) => 1,
            Some(_) => cells.div_ceil(threads),
        };
        emit!(self.text, "#pragma unroll {unrolling}");
        emit!(self.text, "for (u32 cell = 0; cell < {}u; cell++) {{", cells.div_ceil(threads));
        if !cells.is_multiple_of(threads) {
            emit!(self.text, "if (cell * {threads}u + thread >= {cells}u) continue;");
        }
        let per_line = width / length;
        emit!(self.text, "u32 number = cell * {threads}u + thread;");
        emit!(self.text, "u32 line = number / {per_line}u, offset = number % {per_line}u * {length}u;");
        emit!(
            self.text,
            "LOCAL u{1}* to = (LOCAL u{1}*){0} + line * {pitch}u + offset;",
            Self::tile(plan, which),
            plan.element.bits()
        );
        let [outer, inner] = if factor.by_terms { ["line", "offset"] } else { ["offset", "line"] };
        self.position("outer", &format!("start{} + {outer}", factor.side));
        self.position("inner", &format!("(slice * {}u + part) * {}u + {inner}", plan.parts, plan.slice));
        let side = &plan.sides[factor.side];
        let bounds =
            [("outer", side, plan.tile[factor.side]), ("inner", &plan.combined, plan.slice * plan.parts)];
        let checks = bounds.iter().filter(|(_, axes, step)| !extent(kernel, axes).is_multiple_of(*step));
        let checks: String =
            checks.map(|(name, axes, _)| format!(" && {name} < {}u", extent(kernel, axes))).collect();
        emit!(self.text, "bool inside = true{checks};");
        emit!(self.text, "if (!inside) outer = inner = 0;");
        self.decode("outer", side, Lanes::ONE);
        self.decode("inner", &plan.combined, Lanes::ONE);
    }

    /// Takes what was fetched of a factor, and fetches more.
    pub(super) fn fetch_factor(&mut self, plan: &TensorPlan, which: usize) {
        let factor = &plan.factors[which];
        let Some(run) = factor.fetched() else { return };
        emit!(self.text, "held{which} = fetched{which};");
        self.open_staged_runs(plan, which, 2);
        self.fetch(run, &mut self.values(Lanes::ONE, &[]), &format!("fetched{which}.words[cell]"));
        self.close_points();
    }

    /// Puts a slice of a factor into shared memory.
    pub(super) fn stage_factor(&mut self, plan: &TensorPlan, which: usize) {
        let factor = &plan.factors[which];
        let values = &mut self.values(Lanes::ONE, &[]);
        let bits = |value: &str| match plan.element {
            ElementType::F16 => format!("to_half({value})"),
            element => format!("bits_f32({value}) >> {}", 32 - element.bits()),
        };
        let Some(run) = &factor.run else {
            self.open_staged_runs(plan, which, 1);
            self.compute(values, [factor.node]);
            emit!(self.text, "*to = inside ? {} : 0;", bits(values.get(factor.node, 0)));
            return self.close_points();
        };
        if factor.is_copied {
            self.open_staged_runs(plan, which, plan.stages - 1);
            let place = self.vectors(run, values).concat();
            emit!(self.text, "copy_16(to, {place}, inside);");
            return self.close_points();
        }
        let (cells, slot) = (factor.cells(plan), factor.queued_bytes(plan));
        let start = plan.staged_bytes(which) + factor.stages(plan) * factor.tile_bytes(plan);
        let queued = |piece: usize| {
            format!(
                "((LOCAL u32x4*)(arena + {start}u + slice % {}u * {slot}u) + {}u + number)",
                plan.stages,
                piece * cells
            )
        };
        if factor.is_queued {
            self.open_staged_runs(plan, which, plan.stages);
            for (piece, place) in self.vectors(run, values).iter().enumerate() {
                emit!(self.text, "copy_16({}, {place}, true);", queued(piece));
            }
            self.close_points();
        }
        self.open_staged_runs(plan, which, 1);
        let (values, mut held) = (&mut self.values(Lanes::ONE, &[]), format!("held{which}.words[cell]"));
        if factor.is_queued {
            let vectors: Vec<_> = (0..run.word_count() / 4)
                .map(|at| self.text.define("u32x4", &format!("*{}", queued(at))))
                .collect();
            let words: Vec<_> = vectors.iter().map(|it| format!("{it}.x, {it}.y, {it}.z, {it}.w")).collect();
            held = "words".into();
            emit!(self.text, "u32 {held}[] = {{{}}};", words.join(", "));
        }
        if !factor.is_plain {
            emit!(self.text, "f32 points[{}];", run.length);
            self.open_run(run, values, &held, &[factor.node]);
            emit!(self.text, "points[at] = {};", values.get(factor.node, 0));
            self.text.close();
        }
        let word = |at: usize| match plan.element {
            _ if factor.is_plain => format!("{held}[{at}]"),
            ElementType::F32 => format!("bits_f32(points[{at}])"),
            ElementType::F16 => format!("pack_halves(points[{}], points[{}])", 2 * at, 2 * at + 1),
            _ => format!("high_halves(bits_f32(points[{}]), bits_f32(points[{}]))", 2 * at, 2 * at + 1),
        };
        let words: Vec<_> = (0..run.length * plan.element.byte_size() / 4)
            .map(|at| format!("inside ? {} : 0", word(at)))
            .collect();
        for (piece, words) in words.chunks(PIECE / 2).enumerate() {
            let ty = if words.len() == 1 { "u32".into() } else { format!("u32x{}", words.len()) };
            let vector =
                if let [word] = words { word.clone() } else { format!("VECTOR({ty}, {})", words.join(", ")) };
            emit!(self.text, "((LOCAL {ty}*)to)[{piece}] = {vector};");
        }
        self.close_points();
    }
}
