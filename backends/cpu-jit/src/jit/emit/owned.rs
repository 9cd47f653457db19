//! A scatter on one thread of several, which makes only the updates whose places it owns. See [`Ownership`].
//!
//! Vectors work out which of some consecutive updates those are, as the bits of a word, and a loop then visits the
//! bits that are set. So an update of another thread costs a part of a cycle, and no branch of its own.

use ferrule_compiler::kernel::{Binary, Comparison, NodeId, Scalar};
use smallvec::SmallVec;

use super::value::Value;
use super::{Interval, Lowering, Patch, Stage};
use crate::jit::cost::Shape;
use crate::jit::ownership::Ownership;
use crate::jit::x86::{Address, Bound, Format, Register, Test, WORD_BITS};

/// The nodes of the key, and where their values for a word's updates wait.
type Aside = SmallVec<[(NodeId, Address); 2]>;

impl<'a> Lowering<'a> {
    /// Takes the place of the loop along [`Ownership::axis`], which is the outer loop at `level`.
    pub(super) fn share_scatter(&mut self, ownership: &'a Ownership, level: usize) {
        let [first, end] = self.share_bounds(self.plan.shared);
        let (count, all) = (self.out.difference(end, first), Bound::Constant(ownership.range_count as i64));
        // A thread that owns everything has nothing to skip.
        let region = self.out.begin_unless(&[Test::Less(count, all)]);
        self.nest_loop(Stage::Outer, level);
        self.out.end_unless(region);

        let region = self.out.begin_unless(&[Test::NotLess(count, all)]);
        let plan = std::mem::replace(&mut self.plan, &ownership.plan);
        let keys = [first, count].map(|ranges| {
            let keys = self.out.multiply(ranges, ownership.range_length as i64);
            Value::Uniform(self.out.general_to_scalar(Scalar::I32, keys))
        });
        self.owned_updates(ownership, level, keys);
        self.plan = plan;
        self.out.end_unless(region);
    }

    /// `keys` are the first that is owned, and their number.
    fn owned_updates(&mut self, ownership: &Ownership, level: usize, keys: [Value; 2]) {
        let whole = self.spans[ownership.axis].clone();
        let (rest, zero) = (whole.length % WORD_BITS, self.out.integer(0));
        let full = whole.length - rest;
        let counter = self.out.variable(zero);
        let words = self.out.begin_loop(whole.length.div_ceil(WORD_BITS));
        let (start, bits) = (self.out.read(counter), self.out.variable(zero));

        let aside: Aside =
            ownership.key.nodes().map(|node| (node, self.out.reserve(8 * WORD_BITS))).collect();
        let last = Bound::Constant(full as i64);
        let all =
            Interval { counters: [start][..].into(), slack: full - WORD_BITS, offset: 0, length: WORD_BITS };
        let tail = Interval { counters: SmallVec::new(), slack: 0, offset: full, length: rest };
        for (skipped, span) in [(Test::NotLess(start, last), all), (Test::Less(start, last), tail)] {
            if span.length > 0 {
                self.spans[ownership.axis] = span;
                let region = self.out.begin_unless(&[skipped]);
                let owned = self.owned_bits(ownership, keys, &aside);
                self.out.assign(&mut [(bits, owned)]);
                self.out.end_unless(region);
            }
        }

        self.each_set_bit(bits, |lowering, bit| {
            let counters = [start, bit].into();
            lowering.spans[ownership.axis] =
                Interval { counters, slack: whole.length - 1, offset: 0, length: 1 };
            for &(node, address) in &aside {
                let ty = lowering.kernel.body.types[node.index()];
                let address = lowering.out.indexed(address, bit, (ty.bits() / 8).into());
                lowering.given.push((node, Value::Uniform(lowering.out.restore_lane(ty, address, 0))));
            }
            lowering.given.extend(ownership.mask.map(|mask| (mask, Value::Constant(1))));
            lowering.nest(Stage::Outer, level + 1);
            lowering.given.clear();
        });
        let next = self.out.advance(counter, WORD_BITS as i64);
        self.out.repeat_while(Test::Less(next, Bound::Constant(whole.length as i64)), words);
        self.spans[ownership.axis] = whole;
    }

    /// A bit for each update in the span of the axis, which is set if it is to be made and its key is owned.
    fn owned_bits(&mut self, ownership: &Ownership, [first, count]: [Value; 2], aside: &Aside) -> Register {
        let &Ownership { axis, lanes, .. } = ownership;
        let (format, length) = (Format { ty: Scalar::I32, lanes }, self.spans[axis].length);
        let last = Value::Constant((ownership.range_count * ownership.range_length - 1) as u64);
        let mut word = None;
        for offset in (0..length).step_by(lanes) {
            let mut offsets = SmallVec::from_elem(0, self.spans.len());
            offsets[axis] = offset;
            let shape = Shape { count: lanes.min(length - offset), ..Shape::along(axis, lanes) };
            let patch = [Patch { offsets, shape }];
            let values = self.evaluate(&self.kernel.body, &patch, &ownership.nodes, &[]);
            for &(node, address) in aside {
                let format = values.at(0).format(node);
                let value = self.register(format, values.at(0).get(node));
                let address = self.out.displaced(address, offset as i64 * i64::from(format.ty.bits() / 8));
                self.out.save(format, address, value);
            }
            let sum = self.sum(values.at(0), &ownership.key);
            let key = self.total(format, sum);
            // Every key has an owner, whatever it is.
            let key = self.binary(Binary::MinimumUnsigned, format, key, last);
            let relative = self.binary(Binary::Subtract, format, key, first);
            let is_owned = self.compare(Comparison::LessUnsigned, format, relative, count);
            let is_made = ownership.mask.map_or(Value::Constant(1), |mask| values.at(0).get(mask));
            let is_owned = self.binary(Binary::And, format.of(Scalar::Bool), is_made, is_owned);
            let is_owned = self.register(format.of(Scalar::Bool), is_owned);
            word = Some(self.out.append_bits(word, offset, is_owned, lanes, shape.count));
        }
        word.expect("the span is not empty")
    }

    /// Emits a loop over the numbers of the bits that are set in a variable, which it clears.
    fn each_set_bit(&mut self, bits: Register, emit: impl FnOnce(&mut Self, Register)) {
        let (word, none) = (self.out.read(bits), Bound::Constant(0));
        let any = self.out.begin_unless(&[Test::Equal(word, none)]);
        let region = self.out.begin_loop(WORD_BITS / 2);
        let word = self.out.read(bits);
        let bit = self.out.lowest_bit(word);
        emit(self, bit);
        let left = self.out.without_lowest_bit(word);
        self.out.assign(&mut [(bits, left)]);
        let left = self.out.read(bits);
        self.out.repeat_while(Test::NotEqual(left, none), region);
        self.out.end_unless(any);
    }
}
