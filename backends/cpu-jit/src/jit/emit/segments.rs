//! A long scan on several threads, in two passes over its [`Segments`].
//!
//! The first pass leaves the total of each segment in scratch memory. In the second, a call goes through the loops
//! of its row from the very start, but takes each earlier segment's total in place of its points. Both group the
//! points as the scan in one pass does, so all three give the same bits, and totals of positive terms never fall.

use smallvec::SmallVec;

use super::Lowering;
use crate::jit::plan::Segments;
use crate::jit::x86::{Address, Bound, Label, Register, Test};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanPass {
    Totals,
    Results,
}

/// Where the emitted code is in a row.
#[derive(Clone, Copy)]
pub struct Progress {
    /// A variable with the number of the next segment.
    counter: Register,
    /// The row's totals.
    totals: Address,
    /// Where to go after the caller's last segment.
    exit: Label,
}

impl Lowering<'_> {
    /// Emits the row that `emit` visits, as far as the caller's bounds go.
    pub(super) fn row_in_segments(&mut self, segments: Segments, emit: impl FnOnce(&mut Self)) {
        let (mut terms, mut stride) = (SmallVec::<[_; 4]>::new(), segments.count * segments.total_bytes);
        for (level, outer) in self.plan.outer.iter().enumerate().rev() {
            terms.push((self.share_bounds(level)[0], stride as i64));
            stride *= outer.step_count(self.kernel.axes[outer.axis].extent);
        }
        let scratch = self.buffer_address(self.kernel.buffers.len());
        let totals = self.out.indexed_by_all(scratch, &mut terms);
        let (region, zero) = (self.out.begin_unless(&[]), self.out.integer(0));
        let (counter, exit) = (self.out.variable(zero), self.out.label());
        self.progress = Some(Progress { counter, totals, exit });
        emit(self);
        self.out.bind(exit);
        self.out.end_unless(region);
    }

    /// Makes the running values the total of the segment that `emit` visits.
    pub(super) fn segment(&mut self, segments: Segments, emit: impl FnOnce(&mut Self)) {
        let Progress { counter, totals, exit } = self.progress.expect("a segment is in a row");
        let ([first, end], number) = (self.share_bounds(self.plan.shared), self.out.read(counter));
        self.out.jump_if(Test::NotLess(number, Bound::Register(end)), exit);
        let total = self.out.indexed(totals, number, segments.total_bytes as i64);
        let initial = self.running.tuples.clone();

        let region = self.out.begin_unless(&[Test::Less(number, Bound::Register(first))]);
        emit(self);
        for (slot, tuple) in std::mem::take(&mut self.running.tuples).into_iter().enumerate() {
            let tuple = if self.pass == Some(ScanPass::Totals) { self.end_total(tuple) } else { tuple };
            self.save_tuple(total, slot, &tuple);
        }
        self.out.end_unless(region);

        self.running.tuples = match self.pass {
            Some(ScanPass::Totals) => initial,
            _ => (0..initial.len()).map(|slot| self.restore_tuple(total, slot)).collect(),
        };
        self.out.advance(counter, 1);
    }
}
