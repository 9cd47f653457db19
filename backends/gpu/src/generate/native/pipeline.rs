//! A counted loop that only adds up one product, as the depth of a tiled matrix product does.
//!
//! Its scalars do not depend on the sums. So they run some steps ahead, and the factors of those steps are on their way
//! while one is multiplied.

use ferrule_compiler::kernel::{BlockOffset, Kernel, Statement, store_operands};

use super::fragments::in_words;
use super::homes::Home;
use super::memory::Memory;
use super::product::{Product, Stages};
use super::survey::is_point;
use crate::generate::Limits;
use crate::generate::analysis::loads;
use crate::generate::text::{Text, emit};
use crate::generate::writer::{Binding, Writer};

/// The most slices in shared memory at once.
const MOST_BUFFERS: usize = 3;

pub(super) struct Pipeline<'a> {
    /// The scalars' kernels before the product, and after it.
    pub around: [&'a [Statement]; 2],
    kernel: Kernel,
    bindings: Vec<Binding>,
    limits: &'a Limits,
    buffers: usize,
    count: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(body: &'a [Statement], count: usize, memory: Memory, limits: &'a Limits) -> Option<Self> {
        let is_fixed = |place: BlockOffset| !memory.survey.slots[memory.survey.slot(place)].is_written;
        let is_own = |&place: &BlockOffset| memory.is_local(place) || is_fixed(place);
        let is_scalar = |it: &Statement| matches!(it, Statement::Run(kernel, places) if is_point(kernel) && places.iter().all(is_own));
        let at = body.iter().position(|statement| !is_scalar(statement))?;
        let Statement::Run(kernel, places) = &body[at] else { return None };
        let product = Product::new(kernel, limits)?;
        let is_fragment = |buffer: usize| matches!(memory.home(places[buffer]), Home::Fragments(_));
        let ends_alone = product.finish.iter().all(|store| is_fragment(store.access.buffer))
            && loads(&kernel.body, store_operands(product.finish))
                .all(|(_, access)| is_fragment(access.buffer) || is_fixed(places[access.buffer]));
        let stages = Stages::new(&product, kernel, limits);
        let buffers = (limits.chip.shared_bytes / 2 / stages.pair_bytes()).min(MOST_BUFFERS);
        let suits = ends_alone
            && (0..places.len()).all(|buffer| is_fragment(buffer) || is_own(&places[buffer]))
            && body[at + 1..].iter().all(is_scalar)
            && stages.turns == 1
            && buffers > 1
            && count < 1 << 31;
        suits.then(|| Self {
            around: [&body[..at], &body[at + 1..]],
            kernel: in_words(kernel, is_fragment),
            bindings: places.iter().map(|&place| memory.binding(place)).collect(),
            limits,
            buffers,
            count,
        })
    }

    fn write(&self, text: &mut Text, part: impl FnOnce(&mut Writer, &Product, &Stages)) {
        if let Some(product) = Product::new(&self.kernel, self.limits) {
            let stages = Stages::new(&product, &self.kernel, self.limits);
            text.arena(self.buffers * stages.pair_bytes());
            part(&mut Writer::new(text, &self.kernel, self.limits, &self.bindings), &product, &stages);
        }
    }

    /// Opens the loop, and the part of it that runs ahead. Past the barrier, the oldest slices are there, and the last
    /// that were multiplied are free.
    pub fn open(&self, text: &mut Text) {
        emit!(text, "#pragma unroll 1");
        emit!(text, "for (u32 lap = 0; lap < {}u; lap++) {{", self.count + self.buffers - 1);
        emit!(text, "u32 start0 = 0, start1 = 0, turn = 0;");
        emit!(text, "copy_wait({});", self.buffers - 2);
        emit!(text, "BARRIER;");
        emit!(text, "if (lap < {}u) {{", self.count);
    }

    pub fn fetch(&self, text: &mut Text) {
        let (buffer, is_global) = (format!("lap % {}u", self.buffers), vec![true; self.bindings.len()]);
        self.write(text, |writer, product, stages| writer.fetch_slices(product, stages, &buffer, &is_global));
    }

    pub fn close(&self, text: &mut Text) {
        text.close();
        emit!(text, "copy_commit();");
        emit!(text, "if (lap >= {}u) {{", self.buffers - 1);
        self.write(text, |writer, product, stages| {
            stages.declare_sums(writer.text);
            writer.multiply_slices(product, stages, &format!("(lap + 1) % {}u", self.buffers));
            writer.finish_tile(product, stages, true);
        });
        (0..2).for_each(|_| text.close());
    }
}
