//! A block's products of 16-bit or TF32 factors, by the chip's matrix instructions.
//!
//! Slices of both factors pass through the start of the arena, and the next is on its way while one is multiplied.

use ferrule_compiler::kernel::{Access, Form, Kernel, Node, NodeId, Role, Store};
use ferrule_stablehlo::ElementType;

use super::fragments::Layout;
use crate::generate::Limits;
use crate::generate::analysis::{axes, bits_of, closest_axis, extent, factors, loads, move_last, varying};
use crate::generate::chip::MATRIX_SIDE;
use crate::generate::product::Tiling;
use crate::generate::text::{Text, emit};
use crate::generate::writer::{Lanes, Writer};

/// The bytes of a row's terms in one slice.
const DEPTH_BYTES: usize = 128;
const COPY_BYTES: usize = 16;
/// A line has so many more elements, which spreads a column over the banks.
const PADDING: usize = 8;
/// With a shorter side, a plain reduction is quicker.
const SHORTEST_SIDE: usize = 8;

/// One factor, and the parallel axes that only it follows.
struct Side {
    factor: NodeId,
    axes: Vec<usize>,
    /// Whether its terms lie side by side in memory, and so in the arena.
    runs_along_terms: bool,
}

pub(super) struct Product<'a> {
    /// As [`Fold::factors`](ferrule_compiler::kernel::Fold::factors).
    element: ElementType,
    /// The rows, and then the columns.
    sides: [Side; 2],
    batch: Vec<usize>,
    combined: Vec<usize>,
    pub finish: &'a [Store],
}

impl<'a> Product<'a> {
    pub fn new(kernel: &'a Kernel, limits: &Limits) -> Option<Self> {
        let Form::Reduce { fold, finish } = &kernel.form else { return None };
        let (body, &[[a, b]]) = (&kernel.body, &factors(kernel, fold)?[..]) else { return None };
        let element = fold.factors.filter(|element| element.bits() == 16 || limits.chip.has_tf32)?;
        let unit = Some(limits.chip.matrix).filter(|unit| unit.is_native)?;
        let follows = |axis: usize| {
            let varies = varying(body, axis);
            [a, b].map(|factor| varies[factor.index()])
        };
        let (parallel, mut combined) = (axes(kernel, Role::Parallel), axes(kernel, Role::Combined));
        let only = |which: [bool; 2]| {
            parallel.iter().copied().filter(|&axis| follows(axis) == which).collect::<Vec<_>>()
        };
        let mut sides = [(a, [true, false]), (b, [false, true])].map(|(factor, which)| {
            let closest = closest_axis(kernel, loads(body, [factor]).map(|(_, access)| access));
            combined = move_last(std::mem::take(&mut combined), closest);
            Side {
                factor,
                axes: only(which),
                runs_along_terms: closest.is_some_and(|axis| combined.contains(&axis)),
            }
        });
        sides.sort_by_key(|side| side.axes.last().copied());
        let batch =
            parallel.iter().copied().filter(|axis| sides.iter().all(|it| !it.axes.contains(axis))).collect();
        let is_large =
            [&sides[0].axes, &sides[1].axes, &combined].iter().all(|it| extent(kernel, it) >= SHORTEST_SIDE);
        (is_large && limits.threads >= unit.lanes).then_some(Self { element, sides, batch, combined, finish })
    }

    /// The axes of one matrix of results, outermost first.
    pub fn result_axes(&self) -> Vec<usize> {
        [&self.sides[0].axes[..], &self.sides[1].axes].concat()
    }

    pub fn size(&self, kernel: &Kernel) -> [usize; 2] {
        self.sides.each_ref().map(|side| extent(kernel, &side.axes))
    }

    /// Whether its results are exactly one tile.
    pub fn fills(&self, kernel: &Kernel, layout: Layout) -> bool {
        self.batch.is_empty() && self.size(kernel) == layout.size()
    }

    /// The load that a factor is, if each run along an axis lies side by side.
    fn direct_load<'k>(&self, kernel: &'k Kernel, which: usize, along: usize) -> Option<&'k Access> {
        let body = &kernel.body;
        let Node::Load(access) = &body.nodes[bits_of(body, self.sides[which].factor, self.element)?.index()]
        else {
            return None;
        };
        let varies = varying(body, along);
        let is_run = kernel.buffers[access.buffer].storage.byte_size() == self.element.byte_size()
            && access.mask.is_none()
            && access.index.stride(along) == 1
            && kernel.axes[along].extent.is_multiple_of(COPY_BYTES / self.element.byte_size())
            && !access.operands().any(|node| varies[node.index()]);
        is_run.then_some(access)
    }
}

/// The tiles of plain arithmetic for any other product, if it is large enough.
pub(super) fn tiling(kernel: &Kernel, limits: &Limits) -> Option<Tiling> {
    let Form::Reduce { fold, finish } = &kernel.form else { return None };
    let mut tiling = Tiling::new(kernel, fold, finish, &Limits { may_split: true, ..limits.clone() })?;
    tiling.parts = 1;
    Some(tiling)
}

/// How a slice of one factor lies in the arena.
#[derive(Clone, Copy)]
struct Slice {
    lines: usize,
    length: usize,
    /// In halves of words, as the matrix loads count.
    pitch: usize,
}

/// How a product's factors pass through the arena, a pair of slices in each turn.
pub(super) struct Stages {
    layout: Layout,
    /// The terms of a slice.
    step: usize,
    pub turns: usize,
    slices: [Slice; 2],
}

impl Stages {
    pub fn new(product: &Product, kernel: &Kernel, limits: &Limits) -> Self {
        let (layout, depth) = (Layout::new(product.size(kernel), limits), extent(kernel, &product.combined));
        let (tile, size) = (layout.size(), product.element.byte_size());
        let (step, halves) = (depth.next_multiple_of(MATRIX_SIDE).min(DEPTH_BYTES / size), size / 2);
        let slices = [0, 1].map(|which| match product.sides[which].runs_along_terms {
            true => Slice { lines: tile[which], length: step, pitch: step * halves + PADDING },
            false => Slice { lines: step, length: tile[which], pitch: (tile[which] + PADDING) * halves },
        });
        Self { layout, step, turns: depth.div_ceil(step), slices }
    }

    pub fn pair_bytes(&self) -> usize {
        self.slices.iter().map(|slice| 2 * slice.lines * slice.pitch).sum()
    }

    pub fn declare_sums(&self, text: &mut Text) {
        self.layout.declare_corner(text);
        emit!(text, "f32 sums[{}] = {{0}};", self.layout.words());
    }

    /// Opens a scope that knows the slices of the pair with some number.
    fn open_pair(&self, text: &mut Text, buffer: &str) {
        emit!(text, "{{");
        emit!(text, "u16* slice0 = (u16*)(arena + (u32)({buffer}) * {}u);", self.pair_bytes());
        emit!(text, "u16* slice1 = slice0 + {}u;", self.slices[0].lines * self.slices[0].pitch);
    }
}

impl Writer<'_> {
    /// `is_global` tells of each buffer. If the stores use registers that are laid out as the sums are, they are made
    /// `in_fragments`. Otherwise the sums pass through the arena, so that neighbouring threads store neighbours.
    pub(super) fn block_product(&mut self, product: &Product, is_global: &[bool], in_fragments: bool) {
        let (kernel, stages) = (self.kernel, &Stages::new(product, self.kernel, self.limits));
        let (size, tile, turns) = (product.size(kernel), stages.layout.size(), stages.turns);
        let tiles = [0, 1].map(|at| size[at].div_ceil(tile[at]));
        let buffers =
            if turns > 1 && 2 * stages.pair_bytes() <= self.limits.chip.shared_bytes / 3 { 2 } else { 1 };
        self.text.arena(buffers * stages.pair_bytes());
        let count = tiles[0] * tiles[1] * extent(kernel, &product.batch);
        self.open_blocks(count);
        self.position("plane", &format!("block / {}u", tiles[0] * tiles[1]));
        self.decode("plane", &product.batch, Lanes::ONE);
        self.position("start0", &format!("block / {}u % {}u * {}u", tiles[1], tiles[0], tile[0]));
        self.position("start1", &format!("block % {}u * {}u", tiles[1], tile[1]));
        stages.declare_sums(self.text);
        let (ty, lag) = (self.index_type(), buffers - 1);
        emit!(self.text, "for ({ty} turn = 0; turn < {}u; turn++) {{", turns + lag);
        emit!(self.text, "if (turn < {turns}u)");
        self.fetch_slices(product, stages, &format!("turn % {buffers}u"), is_global);
        emit!(self.text, "copy_commit();");
        emit!(self.text, "if (turn + 1 > {lag}u) {{");
        emit!(self.text, "copy_wait({lag});");
        emit!(self.text, "BARRIER;");
        self.multiply_slices(product, stages, &format!("(turn - {lag}u) % {buffers}u"));
        if turns > 1 || !in_fragments {
            emit!(self.text, "BARRIER;");
        }
        self.close_points();
        self.finish_tile(product, stages, in_fragments);
        self.close_shared(count, 1);
    }

    pub(super) fn fetch_slices(
        &mut self,
        product: &Product,
        stages: &Stages,
        buffer: &str,
        is_global: &[bool],
    ) {
        stages.open_pair(self.text, buffer);
        (0..2)
            .for_each(|which| self.fetch_slice(product, which, stages.slices[which], stages.step, is_global));
        self.text.close();
    }

    pub(super) fn multiply_slices(&mut self, product: &Product, stages: &Stages, buffer: &str) {
        let (Product { sides, element, .. }, Stages { layout, step, slices, .. }) = (product, stages);
        let (halves, [down, across]) = (element.byte_size() / 2, layout.tiles);
        let (terms, format) =
            (MATRIX_SIDE / halves, if halves == 1 { element.to_string() } else { "tf32".into() });
        let transposed = if halves == 1 { "transposed" } else { "transposed_tf32" };
        stages.open_pair(self.text, buffer);
        let [left, right] = [(0, "left"), (1, "right")].map(|(which, name)| {
            let (line, pitch) =
                (format!("(corner{which} + at{which} * {MATRIX_SIDE}u)"), slices[which].pitch);
            match sides[which].runs_along_terms {
                true => format!(
                    "matrix_load_{name}(slice{which} + {line} * {pitch}u + term * {MATRIX_SIDE}u, {pitch}u)"
                ),
                false => format!(
                    "matrix_load_{name}_{transposed}(slice{which} + term * {}u + {line} * {halves}u, {pitch}u)",
                    terms * pitch
                ),
            }
        });
        let unrolled = |counter: &str, count: usize| {
            format!("_Pragma(\"unroll\") for (u32 {counter} = 0; {counter} < {count}u; {counter}++)")
        };
        emit!(self.text, "{} {{", unrolled("term", step / terms));
        emit!(self.text, "matrix_left lefts[{down}];");
        emit!(self.text, "{} lefts[at0] = {left};", unrolled("at0", down));
        emit!(self.text, "{} {{", unrolled("at1", across));
        emit!(self.text, "matrix_right right = {right};");
        let sums = format!("sums + (at0 * {across}u + at1) * MATRIX_SUMS");
        emit!(self.text, "{} matrix_multiply_{format}({sums}, lefts[at0], right);", unrolled("at0", down));
        self.close_points();
        self.text.close();
    }

    pub(super) fn finish_tile(
        &mut self,
        product: &Product,
        &Stages { layout, .. }: &Stages,
        in_fragments: bool,
    ) {
        let (kernel, Product { sides, finish, .. }) = (self.kernel, product);
        let (size, tile) = (product.size(kernel), layout.size());
        let pitch = tile[1] + PADDING;
        let passes = !in_fragments && 4 * tile[0] * pitch <= self.limits.chip.shared_bytes / 2;
        layout.open_words(self.text, kernel.axes.len());
        let mut total = format!("sums[a{}]", kernel.axes.len());
        if passes {
            self.text.arena(4 * tile[0] * pitch);
            let place = format!("((f32*)arena)[row * {pitch}u + column]");
            emit!(self.text, "{place} = {};", std::mem::replace(&mut total, place.clone()));
            self.text.close();
            emit!(self.text, "BARRIER;");
            self.open_cells(tile[0] * tile[1], 4);
            emit!(self.text, "u32 row = cell / {0}u, column = cell % {0}u;", tile[1]);
        }
        emit!(self.text, "if (start0 + row < {}u && start1 + column < {}u) {{", size[0], size[1]);
        self.decode("(start0 + row)", &sides[0].axes, Lanes::ONE);
        self.decode("(start1 + column)", &sides[1].axes, Lanes::ONE);
        let totals = [self.text.define("f32", &total)];
        self.store_all(&mut self.values(Lanes::ONE, &totals), finish);
        self.close_points();
    }

    /// Opens a loop in which the threads share so many cells.
    fn open_cells(&mut self, count: usize, unrolling: usize) {
        let threads = self.limits.threads;
        emit!(self.text, "#pragma unroll {unrolling}");
        emit!(self.text, "for (u32 round = 0; round < {}u; round++) {{", count.div_ceil(threads));
        emit!(self.text, "u32 cell = round * {threads}u + thread;");
        if !count.is_multiple_of(threads) {
            emit!(self.text, "if (cell >= {count}u) break;");
        }
    }

    /// Brings this turn's slice of one factor to the arena, with zeros past its ends.
    fn fetch_slice(
        &mut self,
        product: &Product,
        which: usize,
        slice: Slice,
        step: usize,
        is_global: &[bool],
    ) {
        let (kernel, side) = (self.kernel, &product.sides[which]);
        let (size, ty) = (product.element.byte_size(), format!("u{}", product.element.bits()));
        let along = if side.runs_along_terms { &product.combined } else { &side.axes };
        let direct = along.last().and_then(|&axis| product.direct_load(kernel, which, axis));
        let run = if direct.is_some() { COPY_BYTES / size } else { 1 };
        self.open_cells(slice.lines * slice.length / run, 4);
        emit!(self.text, "u32 line = cell / {0}u, place = cell % {0}u * {run}u;", slice.length / run);
        let (term, own) = if side.runs_along_terms { ("place", "line") } else { ("line", "place") };
        self.position("inner", &format!("turn * {step}u + {term}"));
        self.position("outer", &format!("start{which} + {own}"));
        let [depth, length] = [&product.combined, &side.axes].map(|axes| extent(kernel, axes));
        let tile = if side.runs_along_terms { slice.lines } else { slice.length };
        match depth.is_multiple_of(step) && length.is_multiple_of(tile) {
            true => emit!(self.text, "bool is_inside = true;"),
            false => emit!(self.text, "bool is_inside = inner < {depth}u && outer < {length}u;"),
        }
        emit!(self.text, "if (!is_inside) inner = outer = 0;");
        self.decode("inner", &product.combined, Lanes::ONE);
        self.decode("outer", &side.axes, Lanes::ONE);
        emit!(self.text, "{ty}* to = ({ty}*)(slice{which} + line * {}u) + place;", slice.pitch);
        let mut values = self.values(Lanes::ONE, &[]);
        let Some(access) = direct else {
            let bits = bits_of(&kernel.body, side.factor, product.element);
            self.compute(&mut values, [bits.unwrap_or(side.factor)]);
            let value = values.get(bits.unwrap_or(side.factor), 0);
            let bits = match product.element {
                ElementType::F32 => format!("bits_f32({value})"),
                _ if bits.is_some() => value.to_owned(),
                ElementType::F16 => format!("to_half({value})"),
                _ => format!("bits_f32({value}) >> 16"),
            };
            emit!(self.text, "*to = is_inside ? ({ty})({bits}) : 0;");
            return self.text.close();
        };
        self.compute(&mut values, access.operands());
        let from = self.memory(access, &values, 0);
        emit!(self.text, "{ty}* from = &{from};");
        // Where a block starts is known only now.
        match is_global[access.buffer] {
            true => emit!(self.text, "if ((u64)from % 16 == 0) {{ copy_16(to, from, is_inside); }}"),
            false => emit!(self.text, "if ((u64)from % 16 == 0 && is_inside) *(u32x4*)to = *(u32x4*)from;"),
        }
        emit!(
            self.text,
            "else _Pragma(\"unroll 1\") for (u32 at = 0; at < {run}u; at++) to[at] = is_inside ? from[at] : 0;"
        );
        self.text.close();
    }
}
