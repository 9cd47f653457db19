//! A reduction down the columns of a large matrix, a band of rows at a time.
//!
//! The loop along the rows is emitted once for each [`Pass`]. Between its runs, every column's running values
//! wait in the frame. Each column is still combined from top to bottom.

use ferrule_compiler::kernel::Role;

use super::{Lowering, Stage};
use crate::jit::x86::Address;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Start,
    Combine,
    Finish,
}

#[derive(Clone, Copy)]
pub struct Sweep {
    pass: Pass,
    scratch: Address,
    /// The bytes of scratch for each column.
    stride: usize,
}

impl Lowering<'_> {
    /// Takes the place of the last outer loop.
    pub(super) fn sweep_columns(&mut self) {
        let (level, shape) = (self.plan.outer.len() - 1, self.plan.shape);
        let across = &self.plan.outer[level];
        let others: usize =
            self.plan.outer[..level].iter().map(|outer| self.spans[outer.axis].length).product();
        // The axis is longer than a vector, so `count` is a power of two, and divides the vector's size.
        let stride = others * self.fold().elements.len() * self.out.vector_size() / shape.count;
        let scratch = self.out.reserve(self.spans[across.axis].length.next_multiple_of(shape.count) * stride);
        for pass in [Pass::Start, Pass::Combine, Pass::Finish] {
            self.sweep = Some(Sweep { pass, scratch, stride });
            match pass {
                Pass::Combine => self.nest(Stage::Sweep, 0),
                Pass::Start | Pass::Finish => self.nest(Stage::Outer, level),
            }
        }
        self.sweep = None;
    }

    /// The inside of the loop along the rows.
    pub(super) fn sweep_step(&mut self, Sweep { pass, scratch, stride }: Sweep) {
        let span = &self.spans[self.plan.outer[self.plan.outer.len() - 1].axis];
        let start = self.out.displaced(scratch, (span.offset * stride) as i64);
        let start = span
            .counters
            .iter()
            .fold(start, |start, &counter| self.out.indexed(start, counter, stride as i64));
        let mut groups = match pass {
            Pass::Start => self.initial_groups(),
            Pass::Combine | Pass::Finish => {
                let patches = self.patches(&[Role::Parallel]).into_iter().enumerate();
                patches.map(|(slot, patch)| (patch, self.restore_tuple(start, slot))).collect()
            }
        };
        match pass {
            Pass::Start => {}
            Pass::Combine => groups = self.accumulate(groups),
            Pass::Finish => {
                return groups.chunks(self.plan.interleave).for_each(|groups| self.finish(groups));
            }
        }
        for (slot, (_, tuple)) in groups.iter().enumerate() {
            self.save_tuple(start, slot, tuple);
        }
    }
}
