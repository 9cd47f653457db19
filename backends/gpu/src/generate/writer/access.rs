//! Loads and stores, of as many lanes at once as lie side by side in up to 16 aligned bytes.

use ferrule_compiler::kernel::{Access, Binary, Body, HardwareUnary, Node, NodeId, Storage, Store, Unary};

use super::super::analysis::{alignment, varying_across};
use super::super::scalar::{from_bits, memory_name, to_bits, type_name};
use super::super::text::emit;
use super::{Lanes, VECTOR_BYTES, Values, Writer, is_arithmetic};

/// More nodes, in the copies for all lanes, cost more in compile time and registers than wide accesses gain.
const VECTOR_NODES: usize = 640;
/// Lanes leave at least this many threads, which keep the device busy.
const LEAST_THREADS: usize = 1 << 13;
const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

/// The C type of some elements that are accessed together: words, with narrower elements packed into them.
struct Vector {
    word: &'static str,
    word_count: usize,
    per_word: usize,
}

impl Vector {
    fn new(storage: Storage, length: usize) -> Self {
        let size = storage.byte_size();
        let per_word = (4 / size).clamp(1, length);
        let word = ["u8", "u16", "u32", "u64"][(size * per_word).ilog2() as usize];
        Self { word, word_count: length / per_word, per_word }
    }

    fn name(&self) -> String {
        if self.word_count > 1 { format!("{}x{}", self.word, self.word_count) } else { self.word.to_owned() }
    }

    fn word(&self, variable: &str, at: usize) -> String {
        if self.word_count > 1 { format!("{variable}.{}", COMPONENTS[at]) } else { variable.to_owned() }
    }
}

/// The function that makes a word of two lanes' 16-bit values, and the node that it takes them from.
fn pairing(body: &Body, value: NodeId) -> (&'static str, NodeId) {
    let node = |id: NodeId| &body.nodes[id.index()];
    match *node(value) {
        Node::Binary(Binary::ShiftRightLogical, bits, amount) if *node(amount) == Node::Constant(16) => {
            match *node(bits) {
                Node::Unary(Unary::Bitcast, float) => match *node(float) {
                    Node::Unary(Unary::Hardware(HardwareUnary::RoundToBfloat), wide) => {
                        ("pack_bfloats", wide)
                    }
                    _ => ("high_halves", bits),
                },
                _ => ("high_halves", bits),
            }
        }
        Node::Unary(Unary::ToHalf, wide) if is_arithmetic(node(wide)) => ("pack_halves", wide),
        _ => ("low_halves", value),
    }
}

/// A word of the low bits of some values.
fn packed(storage: Storage, values: &[&str]) -> String {
    match values {
        [value] => to_bits(storage.scalar(), value),
        [low, high] if storage.byte_size() == 2 => format!("low_halves({low}, {high})"),
        _ => {
            let byte = |(at, value): (usize, &&str)| format!("(u32)(u8){value} << {}", 8 * at);
            format!("({})", values.iter().enumerate().map(byte).collect::<Vec<_>>().join(" | "))
        }
    }
}

impl Writer<'_> {
    /// The widest lanes along an axis for which one of some accesses is a single vector.
    pub fn lanes<'b>(
        &self,
        axis: Option<usize>,
        accesses: impl Iterator<Item = &'b Access> + Clone,
    ) -> Lanes {
        let (kernel, Some(axis)) = (self.kernel, axis) else { return Lanes::ONE };
        let threads = if self.limits.most_blocks == 1 { self.limits.threads } else { LEAST_THREADS };
        let most = (kernel.point_count() / threads).min(self.most_copies(Lanes::ONE));
        let suits = |&lanes: &Lanes| {
            lanes.count <= most && kernel.axes[axis].extent.is_multiple_of(lanes.count) && {
                let varies = varying_across(&kernel.body, lanes);
                let length = |access| self.vector_length(access, lanes, |node| varies[node.index()]);
                accesses.clone().any(|access| length(access) == lanes.count)
            }
        };
        [8, 4, 2].map(|count| Lanes { axis, count }).into_iter().find(suits).unwrap_or(Lanes::ONE)
    }

    /// How many lanes at a time have elements that are consecutive, aligned to their total size, and masked alike.
    fn vector_length(&self, access: &Access, lanes: Lanes, varies: impl Fn(NodeId) -> bool) -> usize {
        if lanes.count == 1 || access.index.stride(lanes.axis) != 1 || access.operands().any(varies) {
            return 1;
        }
        let size = self.kernel.buffers[access.buffer].storage.byte_size();
        let offset = (self.bindings[access.buffer].misalignment / size) as i64;
        let most = lanes.count.min(VECTOR_BYTES / size);
        1 << alignment(&self.kernel.body, &access.index, lanes.axis, offset).min(most.ilog2())
    }

    /// How many copies of the body, each for all lanes, are worth their compile time.
    pub fn most_copies(&self, lanes: Lanes) -> usize {
        (VECTOR_NODES / (self.kernel.body.nodes.len().max(1) * lanes.count)).max(1)
    }

    /// The start of a statement that an access's mask may skip.
    fn guard(access: &Access, values: &Values, lane: usize) -> String {
        access.mask.map_or(String::new(), |mask| format!("if ({}) ", values.get(mask, lane)))
    }

    /// The value of an access in each of `count` lanes.
    pub fn load(&mut self, access: &Access, values: &Values, count: usize) -> Vec<String> {
        let storage = self.kernel.buffers[access.buffer].storage;
        let length = self.vector_length(access, values.lanes, |node| values.varies(node)).min(count);
        let (vector, width) = (Vector::new(storage, length), 8 * storage.byte_size());
        let mut bits = Vec::new();
        for lane in (0..count).step_by(length) {
            let memory = self.memory(access, values, lane);
            if length == 1 {
                bits.push(match access.mask {
                    Some(mask) => format!("({} ? {memory} : 0)", values.get(mask, lane)),
                    None => memory,
                });
                continue;
            }
            let (ty, guard) = (vector.name(), Self::guard(access, values, lane));
            let name = self.text.define(&ty, &format!("ZEROS({ty})"));
            emit!(self.text, "{guard}{name} = *(GLOBAL {ty}*)&{memory};");
            bits.extend((0..length).map(|at| match vector.word(&name, at / vector.per_word) {
                word if vector.per_word == 1 => word,
                word => format!("({})({word} >> {})", memory_name(storage), at % vector.per_word * width),
            }));
        }
        let ty = storage.scalar();
        bits.iter().map(|bits| self.text.define(type_name(ty), &from_bits(ty, bits))).collect()
    }

    /// Writes one value for each lane.
    pub fn store(&mut self, access: &Access, values: &Values, stored: &[&str]) {
        let storage = self.kernel.buffers[access.buffer].storage;
        self.store_words(access, values, stored, &|lanes| packed(storage, lanes));
    }

    fn store_words(
        &mut self,
        access: &Access,
        values: &Values,
        stored: &[&str],
        pack: &dyn Fn(&[&str]) -> String,
    ) {
        let length = self.vector_length(access, values.lanes, |node| values.varies(node)).min(stored.len());
        let vector = Vector::new(self.kernel.buffers[access.buffer].storage, length);
        for (piece, stored) in stored.chunks(length).enumerate() {
            let words: Vec<_> = stored
                .chunks(vector.per_word)
                .map(|lanes| format!("({}){}", vector.word, pack(lanes)))
                .collect();
            let (guard, memory) =
                (Self::guard(access, values, piece * length), self.memory(access, values, piece * length));
            match (vector.name(), &words[..]) {
                (_, [word]) if length == 1 => emit!(self.text, "{guard}{memory} = {word};"),
                (ty, [word]) => emit!(self.text, "{guard}*(GLOBAL {ty}*)&{memory} = {word};"),
                (ty, _) => {
                    emit!(self.text, "{guard}*(GLOBAL {ty}*)&{memory} = VECTOR({ty}, {});", words.join(", "))
                }
            }
        }
    }

    /// Does some stores, after all the loads that they need.
    pub fn store_all(&mut self, values: &mut Values, stores: &[Store]) {
        self.compute(values, stores.iter().flat_map(|store| store.access.operands()));
        let source = |store: &Store| {
            let is_paired = self.kernel.buffers[store.access.buffer].storage == Storage::TwoBytes
                && self.vector_length(&store.access, values.lanes, |node| values.varies(node)) > 1;
            let (function, node) = pairing(values.body, store.value);
            // A value that the caller has set may have no way back to its operands.
            let is_known = |node: NodeId| !values.names[node.index()].is_empty();
            if is_paired && (is_known(node) || !is_known(store.value)) {
                (Some(function), node)
            } else {
                (None, store.value)
            }
        };
        let sources: Vec<_> = stores.iter().map(source).collect();
        self.compute(values, sources.iter().map(|&(_, node)| node));
        for (store, (function, node)) in stores.iter().zip(sources) {
            let stored: Vec<_> = (0..values.lanes.count).map(|lane| values.get(node, lane)).collect();
            match function {
                Some(function) => self.store_words(&store.access, values, &stored, &|pair| {
                    format!("{function}({})", pair.join(", "))
                }),
                None => self.store(&store.access, values, &stored),
            }
        }
    }
}
