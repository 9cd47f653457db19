//! Writes a worker's loops and branches, and the kernels in them.

use ferrule_compiler::kernel::{BlockOffset, Form, Kernel, Statement, store_operands};

use super::clock::SLICE_TICKS;
use super::crew::Crew;
use super::fragments::in_words;
use super::hazards::Uses;
use super::homes::{Home, Homes, SharedUse};
use super::memory::Memory;
use super::pipeline::Pipeline;
use super::product::{Product, tiling};
use super::survey::{Survey, is_point};
use super::{Native, Program, traffic};
use crate::Dialect;
use crate::generate::reduce::Teams;
use crate::generate::rows;
use crate::generate::scan::{Pass, Walk};
use crate::generate::text::{Text, emit};
use crate::generate::writer::{Lanes, Writer};
use crate::generate::{ALIGNMENT, Limits};

pub(super) struct LoopWriter<'a> {
    text: Text,
    crew: &'a Crew,
    memory: Memory<'a>,
    /// The sliced loops so far, which are numbered from 1 in the order of the text.
    loop_count: usize,
    /// The uses since the last barrier.
    pending: Uses,
}

impl<'a> LoopWriter<'a> {
    fn new(survey: &'a Survey, crew: &'a Crew, homes: &'a Homes) -> Self {
        Self {
            text: Text::default(),
            crew,
            memory: Memory { survey, homes },
            loop_count: 0,
            pending: Uses::default(),
        }
    }

    pub fn shared_use(program: &Program, survey: &'a Survey, crew: &'a Crew, homes: &'a Homes) -> SharedUse {
        let mut writer = Self::new(survey, crew, homes);
        if !crew.is_lone() {
            writer.statements(&program.statements, false);
        }
        let [array_bytes, arena_bytes] = writer.text.shared_bytes();
        SharedUse { array_bytes, arena_bytes }
    }

    pub fn write(program: &Program, survey: &'a Survey, crew: &'a Crew, homes: &'a Homes) -> Native {
        let (mut writer, is_sliced) = (Self::new(survey, crew, homes), crew.is_sliced);
        let (worker_bytes, scratch) = (homes.worker_bytes(is_sliced), format!("p{}", survey.arguments.len()));
        let text = &mut writer.text;
        text.arena(homes.arena_bytes);
        match crew.per_block {
            1 => emit!(text, "u32 worker = BLOCK;"),
            lone => emit!(text, "u32 worker = BLOCK * {lone}u + thread; thread = 0;"),
        }
        if worker_bytes > 0 {
            emit!(text, "GLOBAL char* own = {scratch} + {ALIGNMENT}ul + worker * (u64){worker_bytes}ul;");
        }
        emit!(text, "u64 task = worker;");
        if is_sliced {
            emit!(text, "u32 resume = 0, spent = 0;");
            emit!(
                text,
                "if (((GLOBAL u32*){scratch})[1]) resume = *(GLOBAL u32*)own, task = ((GLOBAL u64*)own)[1];"
            );
        }
        let waits = is_sliced || writer.memory.changes_arguments();
        writer.memory.fetch(&mut writer.text, crew);
        if waits {
            writer.barrier();
        }
        emit!(writer.text, "{{");
        match program.tasks {
            Some((count, counter)) => writer.tasks(count, counter, &program.statements),
            None => writer.statements(&program.statements, false),
        }
        writer.text.close();
        if is_sliced {
            emit!(writer.text, "stop:;");
        }
        if waits {
            writer.barrier();
        }
        writer.memory.put_back(&mut writer.text, crew);
        if is_sliced {
            emit!(writer.text, "if (thread == 0) *(GLOBAL u32*)own = resume, ((GLOBAL u64*)own)[1] = task;");
            emit!(writer.text, "if (thread == 0 && resume) poke_u32((GLOBAL u32*){scratch}, 1u);");
        }
        writer.text.traffic = traffic::of_loop(program, writer.memory, crew);
        let scratch_bytes = if worker_bytes > 0 { ALIGNMENT + crew.workers() * worker_bytes } else { 0 };
        let block = Limits { threads: crew.limits.threads * crew.per_block, ..crew.limits.clone() };
        let parameter_count = survey.arguments.len() + usize::from(scratch_bytes > 0);
        let source = writer.text.finish(parameter_count, crew.blocks, &block);
        Native { source, arguments: survey.arguments.clone(), scratch_bytes, is_sliced }
    }

    fn barrier(&mut self) {
        self.pending = Uses::default();
        if self.crew.is_lone() { self.fence() } else { emit!(self.text, "BARRIER;") }
    }

    /// Keeps a C compiler from moving accesses, which it takes to lie apart if their types differ.
    fn fence(&mut self) {
        match self.crew.limits.dialect {
            Dialect::OpenCl => emit!(self.text, "mem_fence(CLK_GLOBAL_MEM_FENCE);"),
            Dialect::Cuda | Dialect::Hip => emit!(self.text, "asm volatile(\"\" ::: \"memory\");"),
        }
    }

    /// Makes sure that some uses can follow those so far.
    fn make_way(&mut self, uses: &Uses) {
        if !self.crew.is_lone() && self.pending.conflict_with(uses) {
            self.barrier();
        }
    }

    fn begin(&mut self, uses: Uses) {
        self.make_way(&uses);
        self.pending.join(uses);
    }

    /// Reads a value that steers all threads alike.
    fn decision(&mut self, ty: &str, place: BlockOffset) -> String {
        self.begin(self.memory.uses(place, false, false));
        self.text.define("u32", &format!("*(GLOBAL {ty}*){}", self.memory.binding(place).pointer))
    }

    /// Writes something that is skipped on the way to the loop that is resumed, if that may lie after it.
    fn unless_resuming(&mut self, may_resume: bool, write: impl FnOnce(&mut Self)) {
        if !may_resume {
            return write(self);
        }
        emit!(self.text, "if (resume == 0) {{");
        write(self);
        self.text.close();
    }

    fn statements(&mut self, statements: &[Statement], may_resume: bool) {
        for statement in statements {
            let (inside, _) = self.crew.clock.slices([statement]);
            if inside > 0 {
                // The loops before it have been passed by, so a number that is left is not below its first.
                emit!(self.text, "if (resume <= {}u) {{", self.loop_count + inside);
                self.statement(statement);
                self.text.close();
            } else {
                self.unless_resuming(may_resume, |writer| writer.statement(statement));
            }
        }
    }

    /// The head of a sliced loop, whose step takes so long outside the sliced loops in it.
    fn may_stop(&mut self, ticks: usize) {
        self.loop_count += 1;
        let number = self.loop_count;
        emit!(self.text, "if (resume == {number}u) resume = 0;");
        emit!(self.text, "if (resume == 0 && spent >= {SLICE_TICKS}u) {{ resume = {number}u; goto stop; }}");
        emit!(self.text, "if (resume == 0) spent += {}u;", ticks.clamp(1, SLICE_TICKS));
    }

    fn tasks(&mut self, count: usize, counter: BlockOffset, body: &[Statement]) {
        let (workers, (inside, ticks)) = (self.crew.workers(), self.crew.clock.slices(body));
        let repeats = self.crew.is_sliced || workers < count;
        match repeats {
            true => emit!(self.text, "_Pragma(\"unroll 1\") for (; task < {count}ul; task += {workers}u) {{"),
            false => emit!(self.text, "if (task < {count}ul) {{"),
        }
        if self.crew.is_sliced {
            self.may_stop(ticks);
        }
        self.unless_resuming(inside > 0, |writer| {
            let first = if writer.memory.is_local(counter) { "" } else { "if (thread == 0) " };
            writer.begin(writer.memory.uses(counter, true, true));
            let pointer = writer.memory.binding(counter).pointer;
            emit!(writer.text, "{first}*(GLOBAL u64*){pointer} = task;");
        });
        self.statements(body, inside > 0);
        if repeats && !self.pending.is_empty() {
            self.barrier();
        }
        self.text.close();
    }

    fn statement(&mut self, statement: &Statement) {
        let clock = &self.crew.clock;
        match statement {
            Statement::Run(kernel, places) => self.kernel(kernel, places),
            Statement::While { condition, predicate, body, trip_count } => {
                // A step starts with nothing pending that concerns the loop.
                let uses = self.memory.of_statements([statement]);
                self.make_way(&uses);
                if let Some(count) = trip_count.filter(|_| clock.ticks(statement).is_some())
                    && let Some(pipeline) = Pipeline::new(body, count, self.memory, &self.crew.limits)
                {
                    pipeline.open(&mut self.text);
                    self.statements(pipeline.around[0], false);
                    pipeline.fetch(&mut self.text);
                    self.statements(pipeline.around[1], false);
                    pipeline.close(&mut self.text);
                    return self.pending.join(uses);
                }
                let before = self.pending.clone();
                // Copies of a step that waits at barriers gain nothing, and take long to compile.
                if !self.crew.is_lone() {
                    emit!(self.text, "#pragma unroll 1");
                }
                emit!(self.text, "for (;;) {{");
                let (inside, ticks) = clock.slices(condition.iter().chain(body));
                if clock.ticks(statement).is_none() {
                    self.may_stop(ticks);
                }
                self.statements(condition, inside > 0);
                self.unless_resuming(inside > 0, |writer| {
                    let goes_on = writer.decision("u8", *predicate);
                    emit!(writer.text, "if ({goes_on} == 0) break;");
                });
                let at_end = self.pending.clone();
                self.statements(body, inside > 0);
                self.make_way(&uses);
                self.text.close();
                [before, at_end].into_iter().for_each(|uses| self.pending.join(uses));
            }
            Statement::Case { branches, .. } if branches.len() == 1 => {
                self.statements(&branches[0], clock.ticks(statement).is_none());
            }
            Statement::Case { selector, branches } => {
                let (may_resume, mut before) = (clock.ticks(statement).is_none(), self.loop_count);
                let selected = self.text.define("u32", "0");
                for (number, branch) in branches.iter().enumerate().filter(|_| may_resume) {
                    emit!(self.text, "if (resume > {before}u) {selected} = {number}u;");
                    before += clock.slices(branch).0;
                }
                self.unless_resuming(may_resume, |writer| {
                    let value = writer.decision("u32", *selector);
                    emit!(writer.text, "{selected} = {value};");
                });
                let (at_start, mut at_end) = (self.pending.clone(), Uses::default());
                for (number, branch) in branches.iter().enumerate() {
                    let relation = if number + 1 < branches.len() { "==" } else { ">=" };
                    emit!(self.text, "if ({selected} {relation} {number}u) {{");
                    self.statements(branch, may_resume);
                    self.text.close();
                    at_end.join(std::mem::replace(&mut self.pending, at_start.clone()));
                }
                self.pending = at_end;
            }
        }
    }

    fn kernel(&mut self, kernel: &Kernel, places: &[BlockOffset]) {
        let (memory, limits) = (self.memory, &self.crew.limits);
        let [reads, writes] = memory.of_kernel(kernel, places);
        let overwrites = !self.crew.is_lone() && reads.conflict_with(&writes);
        self.make_way(&writes);
        self.begin(reads);
        self.pending.join(writes);
        let is_retyped = |&place: &BlockOffset| {
            let slot = &memory.survey.slots[memory.survey.slot(place)];
            slot.is_written && slot.element_bytes.is_none()
        };
        if places.iter().any(is_retyped) {
            self.fence();
        }
        let mut bindings: Vec<_> = places.iter().map(|&place| memory.binding(place)).collect();
        let homes: Vec<_> = places.iter().map(|&place| memory.home(place)).collect();
        let layout_of = |buffer: usize| if let Home::Fragments(it) = homes[buffer] { Some(it) } else { None };
        let mut layout = (0..homes.len()).find_map(layout_of);
        let fragments: Vec<_> = (0..homes.len()).filter(|&buffer| layout_of(buffer).is_some()).collect();
        // A map that only reads a matrix stores whole lines, and needs no unrolling, if it finds that in the arena.
        if let (Form::Map, &[only]) = (&kernel.form, &fragments[..])
            && let Some(layout) = layout.take_if(|it| !kernel.writes(only) && it.fits_arena(limits))
        {
            bindings[only] = layout.spill(&mut self.text, &bindings[only]);
            emit!(self.text, "BARRIER;");
        }
        let in_words = layout.map(|_| in_words(kernel, |buffer| fragments.contains(&buffer)));
        let kernel = in_words.as_ref().unwrap_or(kernel);
        let mut writer = Writer::new(&mut self.text, kernel, limits, &bindings);
        if let Some(product) = Product::new(kernel, limits) {
            let is_global: Vec<_> = homes.iter().map(|&home| home == Home::Global).collect();
            return writer.block_product(&product, &is_global, layout.is_some());
        } else if let Some(layout) = layout {
            return writer.map_fragments(layout);
        }
        let stores = || kernel.stores.iter().cloned();
        match &kernel.form {
            Form::Map if is_point(kernel) && stores().any(|it| memory.is_local(places[it.access.buffer])) => {
                let (own, common): (Vec<_>, Vec<_>) =
                    stores().partition(|it| memory.is_local(places[it.access.buffer]));
                emit!(writer.text, "{{");
                let mut values = writer.values(Lanes::ONE, &[]);
                writer.compute(&mut values, store_operands(&kernel.stores));
                writer.store_all(&mut values, &own);
                if overwrites {
                    emit!(writer.text, "BARRIER;");
                }
                if !common.is_empty() {
                    emit!(writer.text, "if (thread == 0) {{");
                    writer.store_all(&mut values, &common);
                    writer.text.close();
                }
                writer.text.close();
            }
            Form::Map => _ = writer.map(),
            Form::Reduce { fold, finish } => match tiling(kernel, limits) {
                Some(tiling) => _ = writer.product(fold, finish, &tiling, None),
                None => _ = writer.reduce(fold, finish, &Teams::new(kernel, fold, limits), None),
            },
            Form::Rows(form) => _ = writer.rows(form, &rows::Crew::new(kernel, form, limits), None),
            Form::Scan(fold) => _ = writer.scan(fold, &Walk::new(kernel, fold, limits), Pass::Only),
            Form::Scatter(combiner) => _ = writer.scatter(combiner),
        }
    }
}
