//! Matrices times a vector, at the speed of memory.
//!
//! Each thread loads whole runs of the matrices, and keeps a sum for each point of a run. A block has so few results
//! that it can make their whole sums, and there are still blocks for all processors.

use ferrule_compiler::kernel::{Fold, Kernel, NodeId, Role, Scalar};

use super::run::Run;
use super::{BUSY_BLOCKS, Ending, parts};
use crate::generate::analysis::{axes, closest_axis, extent, loads, move_last, varying};
use crate::generate::scalar::{self, from_bits, to_bits, type_name};
use crate::generate::text::emit;
use crate::generate::writer::{Lanes, Writer};
use crate::generate::{Limits, MANY_LOADS};

/// Shorter sums do not pay for the exchange at their end.
const LEAST_DEPTH: usize = 128;
/// The least and the most that a block reads of each line of a matrix, where lines run across the results.
const STRIP_BYTES: [usize; 2] = [32, 256];
/// The threads that share a sum that runs along memory.
const ROW_SHARERS: usize = 32;
/// A thread has up to so many words under way, which is half of its registers.
const PENDING_WORDS: usize = 32;
/// A thread has at least so many terms of a sum that runs across memory.
const LEAST_TERMS: usize = 4;

pub(super) struct VectorPlan {
    pairs: Vec<[NodeId; 2]>,
    run: Run,
    /// Whether runs go along the sums.
    by_row: bool,
    /// The results of a block, and the threads that share each.
    results: usize,
    sharers: usize,
    pub threads: usize,
    pub parts: usize,
}

impl VectorPlan {
    pub fn new(
        kernel: &Kernel,
        pairs: &[[NodeId; 2]],
        misalignments: &[usize],
        limits: &Limits,
    ) -> Option<Self> {
        let (body, roots) = (&kernel.body, pairs.concat());
        let varies: Vec<_> = (0..kernel.axes.len()).map(|axis| varying(body, axis)).collect();
        let is_matrix = |factor: NodeId| varies.iter().all(|varies| varies[factor.index()]);
        let [count, depth] = [Role::Parallel, Role::Combined].map(|role| kernel.extent(role));
        let is_usual = |&[a, b]: &[NodeId; 2]| {
            let ty = body.types[a.index()];
            is_matrix(a) != is_matrix(b)
                && matches!(ty, Scalar::F32 | Scalar::I32)
                && ty == body.types[roots[0].index()]
        };
        if !pairs.iter().all(is_usual) || depth < LEAST_DEPTH || count == 1 {
            return None;
        }
        let closest = closest_axis(kernel, loads(body, roots.iter().copied()).map(|(_, access)| access))?;
        let run = Run::new(kernel, &roots, closest, misalignments)?;
        let (by_row, bytes) = (kernel.axes[closest].role == Role::Combined, run.element_bytes());
        let below = |number: usize| 1 << number.max(1).ilog2();
        // The exchange takes a word for each sum of one matrix, and one for each matrix.
        let fitting = below(limits.chip.shared_bytes.min(48 << 10) / 4 / (run.length + pairs.len() + 1));
        let most = limits.threads.min(fitting);
        let spread = below(count / BUSY_BLOCKS);
        let (results, sharers, threads);
        if by_row {
            sharers = ROW_SHARERS.min(below(depth / run.length));
            results = spread.max(64 / sharers).min(most / sharers);
            threads = results * sharers;
        } else {
            let [least, widest] = STRIP_BYTES.map(|strip| strip / bytes);
            // Sums that are split anyway may as well read long lines.
            let is_split = parts(count.div_ceil(least), least * depth * bytes * pairs.len()) > 1;
            results = if is_split { below(count) } else { spread }.clamp(least, widest).min(most);
            let across = results / run.length;
            sharers = (most / across).min(below(depth / LEAST_TERMS));
            threads = sharers * across;
        }
        let parts = parts(count.div_ceil(results), results * depth * bytes * pairs.len());
        Some(Self { pairs: pairs.to_vec(), run, by_row, results, sharers, threads, parts })
    }
}

impl Writer<'_> {
    pub(super) fn vector_product(&mut self, fold: &Fold, plan: &VectorPlan, ending: &Ending) -> usize {
        let (kernel, VectorPlan { pairs, run, by_row, results, sharers, threads, parts }) =
            (self.kernel, plan);
        let [parallel, combined] =
            [Role::Parallel, Role::Combined].map(|role| move_last(axes(kernel, role), Some(run.axis)));
        let (count, ty) = (extent(kernel, &parallel), kernel.body.types[pairs[0][0].index()]);
        let (groups, across, name) = (count.div_ceil(*results), threads / sharers, type_name(ty));
        let blocks = self.open_blocks(groups * parts);
        let last = parallel[parallel.len() - 1];
        let follows = varying(&kernel.body, last);
        self.reread(
            pairs.concat().into_iter().filter(|factor| !follows[factor.index()]),
            kernel.axes[last].extent.div_ceil(*results) as f64,
        );
        self.position("part", &format!("block / {groups}u"));
        self.position("start", &format!("block % {groups}u * {results}u"));
        match by_row {
            true => emit!(self.text, "u32 own = thread / {sharers}u, member = thread % {sharers}u;"),
            false => emit!(
                self.text,
                "u32 own = thread % {across}u * {}u, member = thread / {across}u;",
                run.length
            ),
        }
        emit!(self.text, "{name} sums[{}][{}] = {{{{0}}}};", pairs.len(), run.length);
        emit!(
            self.text,
            "if ({}) {{",
            if count.is_multiple_of(*results) { "true".into() } else { format!("start + own < {count}u") }
        );
        self.position("result", "start + own");
        self.decode("result", &parallel, Lanes::ONE);
        self.add_runs(fold, plan, &combined);
        self.text.close();

        let mut taken = [0; 2];
        let (shares, pitch) = (if *by_row { *sharers } else { threads / results }, results + 1);
        let joined = self.text.share(&mut taken, 32, pairs.len() * shares * pitch);
        let spread =
            self.text.share(&mut taken, 32, if *by_row { 0 } else { run.length * (threads + across) });
        for which in 0..pairs.len() {
            let (total, start) = (self.text.define(name, "0"), which * shares * pitch);
            let place = if *by_row {
                self.open_unrolled("at", run.length);
                emit!(self.text, "{total} += sums[{which}][at];");
                format!("{start}u + member * {pitch}u + own")
            } else {
                // Each thread trades its sums of many results for as many sums of one.
                let (line, length) = (threads + across, run.length);
                self.open_unrolled("at", length);
                let sum = to_bits(ty, &format!("sums[{which}][at]"));
                emit!(self.text, "{} = {sum};", spread.at(&format!("at * {line}u + thread")));
                self.text.close();
                emit!(self.text, "SHARED_BARRIER;");
                self.open_unrolled("at", length);
                let first = format!(
                    "member % {length}u * {line}u + thread / {results}u * {results}u + thread % {across}u"
                );
                emit!(
                    self.text,
                    "{total} += {};",
                    from_bits(ty, &spread.at(&format!("{first} + at * {across}u")))
                );
                format!("{start}u + thread / {results}u * {pitch}u + own + member % {length}u")
            };
            self.text.close();
            emit!(self.text, "{} = {};", joined.at(&place), to_bits(ty, &total));
            emit!(self.text, "SHARED_BARRIER;");
        }
        self.position("result", "start + thread");
        emit!(self.text, "if (thread < {results}u && result < {count}u) {{");
        self.decode("result", &parallel, Lanes::ONE);
        let share =
            |which| from_bits(ty, &joined.at(&format!("({}u + share) * {pitch}u + thread", which * shares)));
        self.end_product(ending, name, shares, &(0..pairs.len()).map(share).collect::<Vec<_>>());
        self.text.close();
        self.close_shared(groups * parts, blocks);
        blocks
    }

    /// Adds one thread's terms to its sums.
    fn add_runs(&mut self, fold: &Fold, plan: &VectorPlan, combined: &[usize]) {
        let VectorPlan { pairs, run, sharers, parts, .. } = plan;
        let lanes = if plan.by_row { Lanes { axis: run.axis, count: run.length } } else { Lanes::ONE };
        let (steps, stride) = (extent(self.kernel, combined) / lanes.count, sharers * parts);
        let (turns, index_type) = (steps.div_ceil(stride), self.index_type());
        let each = |at| (0..pairs.len()).map(move |which| format!("sums[{which}][{at}]"));
        let sums: Vec<_> = (0..run.length).flat_map(each).collect();
        let pending = (PENDING_WORDS / run.word_count().next_power_of_two().max(4)).clamp(1, turns);
        let rounds = turns.div_ceil(pending);
        let sum = self.blocked_sum(fold, &sums, rounds, 1);
        emit!(self.text, "#pragma unroll 1");
        emit!(self.text, "for ({index_type} round = 0; round < {rounds}u; round++) {{");
        emit!(self.text, "{MANY_LOADS}");
        emit!(self.text, "u32 words[{pending}][{}];", run.word_count());
        for is_fetching in [true, false] {
            self.open_unrolled("turn", pending);
            self.position(
                "step",
                &format!("(round * {pending}u + turn) * {stride}u + part * {sharers}u + member"),
            );
            if !steps.is_multiple_of(stride * pending) {
                match is_fetching {
                    true => emit!(self.text, "if (step >= {steps}u) step = 0;"),
                    false => emit!(self.text, "if (step >= {steps}u) continue;"),
                }
            }
            self.decode("step", combined, lanes);
            let values = &mut self.values(Lanes::ONE, &[]);
            if is_fetching {
                self.fetch(run, values, "words[turn]");
            } else {
                self.open_run(run, values, "words[turn]", &pairs.concat());
                for (which, &[a, b]) in pairs.iter().enumerate() {
                    let (sum, ty) = (format!("sums[{which}][at]"), self.kernel.body.types[a.index()]);
                    emit!(
                        self.text,
                        "{sum} = {};",
                        scalar::fma(ty, values.get(a, 0), values.get(b, 0), &sum)
                    );
                }
                self.text.close();
            }
            self.text.close();
        }
        self.end_step(fold, &sum, &sums);
        self.text.close();
        self.end_sum(fold, &sum, &sums);
    }
}
