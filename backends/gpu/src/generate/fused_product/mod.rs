//! Sums of products whose factors are computed as they are loaded, and whose results are used as they are stored.
//!
//! [`vector`] multiplies matrices by a vector, and [`tensor`] by several rows, on the chip's matrix unit. Sums that
//! share a kernel share the loads of their common factors.

mod run;
mod staging;
mod tensor;
mod vector;

use ferrule_compiler::kernel::{Fold, Kernel, Partials, Store};

use super::analysis::factors;
use super::text::emit;
use super::writer::{Lanes, Writer};
use super::{Generator, Limits};
use tensor::TensorPlan;
use vector::VectorPlan;

/// With fewer multiplications, a plain reduction is as quick.
const LEAST_WORK: usize = 1 << 16;
const MOST_THREADS: usize = 512;
/// About a block for each processor of a large device.
const BUSY_BLOCKS: usize = 120;
/// A block reads this many bytes in the time of a second launch, so a shorter sum is not split.
const LEAST_PART_BYTES: usize = 64 << 10;

/// Into how many parts to split the sums of so many blocks, each of which reads so many bytes.
fn parts(blocks: usize, bytes: usize) -> usize {
    if 2 * blocks > BUSY_BLOCKS { 1 } else { (2 * BUSY_BLOCKS / blocks).min(bytes / LEAST_PART_BYTES).max(1) }
}

impl Generator<'_> {
    /// Generates a reduction, if it is one of these products.
    pub(super) fn fused_product(&mut self, kernel: &Kernel, fold: &Fold, finish: &[Store]) -> Option<()> {
        let pairs = factors(kernel, fold).filter(|_| kernel.point_count() >= LEAST_WORK)?;
        let limits = Limits::new(self.properties, usize::MAX, MOST_THREADS);
        let vector = VectorPlan::new(kernel, &pairs, self.misalignments, &limits);
        let tensor = match vector {
            Some(_) => None,
            None => Some(TensorPlan::new(kernel, fold, finish, &pairs, self.misalignments, &limits)?),
        };
        let sizes = vector.as_ref().map(|plan| (plan.threads, plan.parts));
        let (threads, parts) = sizes.or(tensor.as_ref().map(|plan| (plan.threads, plan.parts)))?;
        let limits = Limits { threads, ..limits };
        let split = self.split(kernel, fold, parts, false);
        let (kernel, partials) = split.as_ref().map_or((kernel, None), |(kernel, it)| (kernel, Some(it)));
        let ending = Ending { finish, partials };
        if let Some(plan) = &vector {
            self.launch(kernel, &limits, |writer| writer.vector_product(fold, plan, &ending));
        } else if let Some(plan) = &tensor {
            self.launch(kernel, &limits, |writer| writer.tensor_product(plan, &ending));
        }
        partials.into_iter().for_each(|partials| self.kernel(&partials.folding(kernel)));
        Some(())
    }
}

/// What becomes of a block's sums.
struct Ending<'a> {
    finish: &'a [Store],
    partials: Option<&'a Partials>,
}

impl Writer<'_> {
    /// Adds up `count` shares of each sum, and stores what follows from the totals. `shares` are C that uses
    /// `share`.
    fn end_product(&mut self, ending: &Ending, ty: &str, count: usize, shares: &[String]) {
        let totals: Vec<_> = shares.iter().map(|_| self.text.define(ty, "0")).collect();
        emit!(self.text, "#pragma unroll 8");
        emit!(self.text, "for (u32 share = 0; share < {count}u; share++) {{");
        totals.iter().zip(shares).for_each(|(total, share)| emit!(self.text, "{total} += {share};"));
        self.text.close();
        match ending.partials {
            Some(partials) => self.store_partials(partials, "part", &totals),
            None => self.store_all(&mut self.values(Lanes::ONE, &totals), ending.finish),
        }
    }
}
