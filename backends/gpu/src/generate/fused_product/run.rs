//! Runs of neighbouring points, whose loads are made first and whole, and taken apart later.

use ferrule_compiler::kernel::{Access, Binary, Kernel, Node, NodeId, Scalar, Storage, Term, Unary};

use crate::generate::analysis::{loads, varying};
use crate::generate::scalar::from_bits;
use crate::generate::text::emit;
use crate::generate::writer::{VECTOR_BYTES, Values, Writer};

const WORD_BYTES: usize = 4;
/// The bits of 2²³, the `f32` whose last place is 1.
const UNIT_PLACE: u32 = 0x4b00_0000;

pub(super) struct Run {
    pub axis: usize,
    /// The number of points, which divides the axis.
    pub length: usize,
    /// The loads that go along it, and the size of an element of each.
    pub loads: Vec<(NodeId, usize)>,
}

impl Run {
    /// The longest run along an axis of which some loads behind `roots` fill whole, aligned words.
    pub fn new(kernel: &Kernel, roots: &[NodeId], axis: usize, misalignments: &[usize]) -> Option<Self> {
        let varies = varying(&kernel.body, axis);
        let size = |access: &Access| kernel.buffers[access.buffer].storage.byte_size();
        let is_aligned = |access: &Access, bytes: usize| {
            let others = access.index.terms.iter().filter(|&&(term, _)| term != Term::Axis(axis as u32));
            let mut steps = others.map(|&(_, step)| step).chain([access.index.constant]);
            steps.all(|step| step % (bytes / size(access)) as i64 == 0)
                && misalignments.get(access.buffer).is_none_or(|offset| offset.is_multiple_of(bytes))
        };
        let along: Vec<_> = loads(&kernel.body, roots.iter().copied())
            .filter(|(_, access)| access.index.stride(axis) == 1 && access.mask.is_none())
            .filter(|(_, access)| {
                size(access) <= WORD_BYTES && !access.operands().any(|it| varies[it.index()])
            })
            .collect();
        // The load that covers most decides.
        let covered = |access: &Access| kernel.buffers[access.buffer].length.saturating_mul(size(access));
        let &(_, main) =
            along.iter().max_by_key(|(_, access)| (access.index.terms.len(), covered(access)))?;
        let fits = |access: &Access, length: usize| {
            let bytes = length * size(access);
            bytes >= WORD_BYTES && is_aligned(access, bytes.min(VECTOR_BYTES))
        };
        let lengths = [1, 2, 4].map(|fraction| VECTOR_BYTES / fraction / size(main));
        let length =
            lengths.into_iter().find(|&it| kernel.axes[axis].extent.is_multiple_of(it) && fits(main, it))?;
        let whole = along.iter().filter(|(_, access)| fits(access, length));
        Some(Self { axis, length, loads: whole.map(|&(node, access)| (node, size(access))).collect() })
    }

    /// The bytes of the narrowest element.
    pub fn element_bytes(&self) -> usize {
        self.loads.iter().map(|&(_, size)| size).min().unwrap_or(1)
    }

    pub fn has_whole_vectors(&self) -> bool {
        self.loads.iter().all(|&(_, size)| self.length * size >= VECTOR_BYTES)
    }

    pub fn word_count(&self) -> usize {
        self.loads.iter().map(|&(_, size)| self.length * size / WORD_BYTES).sum()
    }
}

impl Writer<'_> {
    /// The place in memory of what a load gives at the current point.
    fn loaded_place(&mut self, load: NodeId, values: &mut Values) -> String {
        let Node::Load(access) = &self.kernel.body.nodes[load.index()] else {
            unreachable!("a run has loads")
        };
        self.compute(values, access.operands());
        self.memory(access, values, 0)
    }

    /// The addresses of the whole vectors of the run that starts at the current point.
    pub(super) fn vectors(&mut self, run: &Run, values: &mut Values) -> Vec<String> {
        let of_load = |&(load, size): &(NodeId, usize)| {
            let place = self.loaded_place(load, values);
            (0..run.length * size / VECTOR_BYTES)
                .map(move |piece| format!("(GLOBAL u32x4*)&{place} + {piece}"))
        };
        run.loads.iter().flat_map(of_load).collect()
    }

    /// Loads the run that starts at the current point into an array of [`Run::word_count`] words.
    pub(super) fn fetch(&mut self, run: &Run, values: &mut Values, words: &str) {
        let mut next = 0;
        for &(load, size) in &run.loads {
            let (place, count) = (self.loaded_place(load, values), run.length * size / WORD_BYTES);
            let components = match count {
                1 => &[""][..],
                _ => &[".x", ".y", ".z", ".w"][..count.min(4)],
            };
            let ty = if count == 1 { "u32".into() } else { format!("u32x{}", components.len()) };
            for piece in 0..count / components.len() {
                let vector = self.text.define(&ty, &format!("((GLOBAL {ty}*)&{place})[{piece}]"));
                let moves =
                    (next..).zip(components).map(|(at, part)| format!("{words}[{at}] = {vector}{part};"));
                emit!(self.text, "{}", moves.collect::<Vec<_>>().join(" "));
                next += components.len();
            }
        }
    }

    /// Opens a loop over each point `at` of a run that was fetched, and computes `roots` there.
    pub(super) fn open_run(&mut self, run: &Run, values: &mut Values, words: &str, roots: &[NodeId]) {
        let body = &self.kernel.body;
        let (varies, is_fetched) = (varying(body, run.axis), |node| run.loads.iter().any(|it| it.0 == node));
        let needed = body.needed_beyond(roots.iter().copied(), is_fetched);
        self.compute(values, needed.iter().copied().filter(|node| !varies[node.index()]));
        self.position("first", &format!("a{}", run.axis));
        self.open_unrolled("at", run.length);
        self.position(&format!("a{}", run.axis), "first + at");
        let mut next = 0;
        for &(load, size) in &run.loads {
            let (per_word, bits) = (WORD_BYTES / size, 8 * size);
            let element =
                format!("(u32)(u{bits})({words}[{next} + at / {per_word}] >> at % {per_word} * {bits})");
            values.set(load, from_bits(body.types[load.index()], &format!("({element})")));
            next += run.length / per_word;
        }
        // A GPU converts few integers in a cycle. A short one is quicker put into the low bits of a float.
        for node in needed.into_iter().filter(|node| varies[node.index()]) {
            if let Some((source, mask, sign)) = short_integer(self.kernel, node) {
                self.compute(values, [source]);
                let (bits, zero) = (values.get(source, 0), UNIT_PLACE | sign);
                let value = format!("from_bits_f32({bits} & {mask}u ^ {zero}u) - from_bits_f32({zero}u)");
                values.set(node, self.text.define("f32", &value));
            }
        }
        self.compute(values, roots.iter().copied());
    }
}

/// If a node makes an `f32` of the low bits of another, at most 16: that node, their mask, and their sign bit or 0.
fn short_integer(kernel: &Kernel, node: NodeId) -> Option<(NodeId, u32, u32)> {
    let (nodes, types) = (&kernel.body.nodes, &kernel.body.types);
    let Node::Unary(Unary::Convert, integer) = nodes[node.index()] else { return None };
    let with_constant = |node: NodeId, wanted: Binary| match nodes[node.index()] {
        Node::Binary(op, a, b) if op == wanted => match nodes[b.index()] {
            Node::Constant(constant) => Some((a, constant as u32)),
            _ => None,
        },
        _ => None,
    };
    if [types[node.index()], types[integer.index()]] != [Scalar::F32, Scalar::I32] {
        None
    } else if let Some((raised, shift @ 16..32)) = with_constant(integer, Binary::ShiftRightArithmetic) {
        let (source, _) = with_constant(raised, Binary::ShiftLeft).filter(|&(_, amount)| amount == shift)?;
        Some((source, u32::MAX >> shift, 1 << (31 - shift)))
    } else if let Node::Load(access) = &nodes[integer.index()] {
        (kernel.buffers[access.buffer].storage == Storage::Byte).then_some((integer, 0xff, 0))
    } else {
        with_constant(integer, Binary::And)
            .filter(|&(_, mask)| mask <= 0xffff)
            .map(|(source, mask)| (source, mask, 0))
    }
}
