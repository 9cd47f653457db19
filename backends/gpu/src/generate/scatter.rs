//! Scatters: atomic where an update fits a word, and otherwise in order.

use ferrule_compiler::kernel::{Combiner, Node, Role, Storage, Store, store_operands};

use super::analysis::{axes, closest_axis, extent, move_last};
use super::scalar::{from_bits, memory_name, to_bits, type_name};
use super::text::emit;
use super::writer::{Lanes, Values, Writer};
use crate::Dialect;

/// This few updates of one element are as quick in order, and then their result is always the same.
const ORDERED_UPDATES: usize = 8;

impl Writer<'_> {
    pub fn scatter(&mut self, combiner: &Combiner) -> usize {
        let (kernel, stores) = (self.kernel, &self.kernel.stores);
        let closest = closest_axis(kernel, stores.iter().map(|store| &store.access));
        let (parallel, combined) =
            (move_last(axes(kernel, Role::Parallel), closest), axes(kernel, Role::Combined));
        let is_worth_atomics = extent(kernel, &combined) > ORDERED_UPDATES;
        let words = is_worth_atomics.then(|| self.words(combiner)).flatten();
        let (spread, looped) = match words {
            Some(_) => ((0..kernel.axes.len()).collect(), Vec::new()),
            None => (parallel, combined),
        };
        let lanes =
            if words.is_some() { self.word_lanes(combiner, spread.last().copied()) } else { Lanes::ONE };
        let blocks = self.open_points(&spread, lanes);
        self.open_loops(&looped, Lanes::ONE);
        let mut values = self.values(lanes, &[]);
        self.compute(&mut values, store_operands(stores));
        let stored: Vec<_> = stores.iter().map(|store| store.value).collect();
        let updates: Vec<_> = (0..lanes.count).map(|lane| values.all(&stored, lane)).collect();
        emit!(self.text, "if ({}) {{", stores[0].access.mask.map_or("true", |mask| values.get(mask, 0)));
        match words {
            Some(words) => words.iter().for_each(|word| self.update_word(combiner, word, &values, &updates)),
            None => {
                let old: Vec<_> =
                    stores.iter().flat_map(|store| self.load(&store.access, &values, 1)).collect();
                let new = self.combine(combiner, &old, &updates[0]);
                stores.iter().zip(&new).for_each(|(store, new)| self.store(&store.access, &values, &[new]));
            }
        }
        (0..=looped.len()).for_each(|_| self.text.close());
        self.close_points();
        blocks
    }

    /// A thread takes all the narrow elements of a word where it can. Else its neighbours would swap the same word at
    /// the same time, and all but one would have to try again.
    fn word_lanes(&self, combiner: &Combiner, axis: Option<usize>) -> Lanes {
        let [store] = &self.kernel.stores[..] else { return Lanes::ONE };
        let per_word = 4 / self.kernel.buffers[store.access.buffer].storage.byte_size();
        if per_word <= 1 || self.stores_at_once(combiner, 0) {
            return Lanes::ONE;
        }
        let lanes = self.lanes(axis, [&store.access].into_iter());
        Lanes { count: lanes.count.min(per_word), ..lanes }
    }

    /// Whether an update is one atomic store. OpenCL has those only for words.
    fn stores_at_once(&self, combiner: &Combiner, at: usize) -> bool {
        let size = self.kernel.buffers[self.kernel.stores[at].access.buffer].storage.byte_size();
        combiner.body.nodes[combiner.results[at].index()] == Node::Parameter(combiner.results.len() + at)
            && (size >= 4 || self.limits.dialect != Dialect::OpenCl)
    }

    /// The stores that lie in each word, if updating word by word gives a result that some order would give.
    fn words(&self, combiner: &Combiner) -> Option<Vec<Vec<usize>>> {
        let stores = &self.kernel.stores;
        match &stores[..] {
            [_] => Some(vec![vec![0]]),
            _ if (0..stores.len()).all(|at| combiner.adds(at)) => {
                Some((0..stores.len()).map(|at| vec![at]).collect())
            }
            [real, imaginary] => self.is_pair(real, imaginary).then(|| vec![vec![0, 1]]),
            _ => None,
        }
    }

    /// Whether two stores are the halves of an aligned 64-bit word.
    fn is_pair(&self, Store { access: low, .. }: &Store, Store { access: high, .. }: &Store) -> bool {
        low.buffer == high.buffer
            && self.kernel.buffers[low.buffer].storage.byte_size() == 4
            && self.bindings[low.buffer].misalignment.is_multiple_of(8)
            && high.index == low.index.scaled(1, 1)
            && low
                .index
                .terms
                .iter()
                .map(|term| term.1)
                .chain([low.index.constant])
                .all(|factor| factor % 2 == 0)
    }

    /// Updates the word that holds some of the stores' elements. There are updates for each lane.
    fn update_word(
        &mut self,
        combiner: &Combiner,
        members: &[usize],
        values: &Values,
        lanes: &[Vec<String>],
    ) {
        let (first, updates) = (members[0], &lanes[0]);
        let access = &self.kernel.stores[first].access;
        let storage = self.kernel.buffers[access.buffer].storage;
        let (ty, size, memory) = (storage.scalar(), storage.byte_size(), self.memory(access, values, 0));
        let word = if size * members.len() == 8 { "u64" } else { "u32" };
        let has_addition = !ty.is_float() || self.limits.dialect != Dialect::OpenCl;
        if members.len() == 1 && size >= 4 && combiner.adds(first) && has_addition {
            return emit!(self.text, "add_to_{}(&{memory}, {});", type_name(ty), updates[first]);
        } else if members.len() == 1 && self.stores_at_once(combiner, first) {
            let (name, bits) = (memory_name(storage), to_bits(ty, &updates[first]));
            return match size {
                ..4 => emit!(self.text, "*(volatile {name}*)&{memory} = ({name}){bits};"),
                _ => emit!(self.text, "poke_{word}(&{memory}, {bits});"),
            };
        }

        emit!(self.text, "{{");
        if size >= 4 {
            emit!(self.text, "GLOBAL {word}* word = (GLOBAL {word}*)&{memory};");
            emit!(self.text, "u32 shift = 0;");
        } else {
            let (binding, element) = (&self.bindings[access.buffer], self.element(access, values, 0));
            let (pointer, before) = (&binding.pointer, binding.misalignment % 4);
            emit!(self.text, "u64 byte = (u64)({element}) * {size}u + {before}u;");
            emit!(self.text, "GLOBAL u32* word = (GLOBAL u32*)({pointer} - {before}) + byte / 4;");
            emit!(self.text, "u32 shift = (u32)byte % 4 * 8;");
        }
        emit!(self.text, "{word} seen = peek_{word}(word);");
        emit!(self.text, "for (;;) {{");
        emit!(self.text, "{word} wanted = seen;");
        for (lane, updates) in lanes.iter().enumerate() {
            let shifts = (0..members.len()).map(|order| format!("(shift + {}u)", (lane + order) * size * 8));
            // A sum of another word does not use this word's elements, so anything stands in for its own.
            let mut old = updates.clone();
            for (&member, shift) in members.iter().zip(shifts.clone()) {
                let bits = field(storage, &format!("(seen >> {shift})"));
                old[member] = self.text.define(type_name(ty), &from_bits(ty, &bits));
            }
            let new = self.combine(combiner, &old, updates);
            for (&member, shift) in members.iter().zip(shifts) {
                let difference = format!("((seen >> {shift}) ^ {})", to_bits(ty, &new[member]));
                emit!(self.text, "wanted ^= ({word}){} << {shift};", field(storage, &difference));
            }
        }
        emit!(self.text, "if (wanted == seen) break;");
        emit!(self.text, "{word} found = swap_if_{word}(word, seen, wanted);");
        emit!(self.text, "if (found == seen) break;");
        emit!(self.text, "seen = found;");
        self.close_points();
    }
}

/// The low bits of a word that one element takes.
fn field(storage: Storage, word: &str) -> String {
    format!("({}){word}", memory_name(storage))
}
