//! How threads pass the totals of a fold to each other: by shuffles within a warp, and through shared memory.

use ferrule_compiler::kernel::{Fold, Scalar};

use super::scalar::{from_bits, to_bits, type_name};
use super::text::{SharedArray, emit};
use super::writer::Writer;

/// A shared array for each value of a fold.
pub(super) struct SharedTotals(Vec<(Scalar, SharedArray)>);

impl Writer<'_> {
    /// Combines the totals of the threads that lie multiples of `spacing` apart, in each `span` of a warp.
    pub fn butterfly(&mut self, folds: &[(&Fold, &[String])], spacing: usize, span: usize) {
        if span > spacing {
            let lane = format!("thread % {}u ^ distance", self.limits.warp_width);
            emit!(self.text, "for (u32 distance = {spacing}u; distance < {span}u; distance *= 2) {{");
            for (fold, totals) in folds {
                let theirs = self.shuffle(fold, totals, &lane);
                self.accumulate(&fold.combiner, totals, &theirs);
            }
            self.text.close();
        }
    }

    /// Sets aside room for `length` totals, after the words that `taken` counts.
    pub fn shared_totals(&mut self, fold: &Fold, taken: &mut [usize; 2], length: usize) -> SharedTotals {
        let types = fold.initial.iter().map(|node| self.kernel.body.types[node.index()]);
        SharedTotals(types.map(|ty| (ty, self.text.share(taken, ty.bits(), length))).collect())
    }

    pub fn write_totals(&mut self, shared: &SharedTotals, position: &str, totals: &[String]) {
        for ((ty, array), total) in shared.0.iter().zip(totals) {
            emit!(self.text, "{} = {};", array.at(position), to_bits(*ty, total));
        }
    }

    /// Gives new variables.
    pub fn read_totals(&mut self, shared: &SharedTotals, position: &str) -> Vec<String> {
        let read = |(ty, array): &(Scalar, SharedArray)| {
            self.text.define(type_name(*ty), &from_bits(*ty, &array.at(position)))
        };
        shared.0.iter().map(read).collect()
    }

    /// Combines into `totals` those that lie multiples of `spacing` past `first`, and less than `span`.
    pub fn gather_totals(
        &mut self,
        (fold, totals): (&Fold, &[String]),
        shared: &SharedTotals,
        first: &str,
        spacing: usize,
        span: usize,
    ) {
        if span > spacing {
            emit!(
                self.text,
                "for (u32 distance = {spacing}u; distance < {span}u; distance += {spacing}u) {{"
            );
            let theirs = self.read_totals(shared, &format!("{first} + distance"));
            self.accumulate(&fold.combiner, totals, &theirs);
            self.text.close();
        }
    }
}
