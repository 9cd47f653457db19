//! Each step on its own: its memory lies inside its blocks, is aligned, and may be written where it is.

use std::ops::Range;
use std::sync::Arc;

use ferrule_stablehlo::{ElementType, OpKind, Type};
use rustc_hash::FxHashSet;

use super::lifetimes::{self, Event, Touch};
use super::{Result, Violation, order};
use crate::kernel::{BlockOffset, Combiner, Form, Kernel, Node, Statement};
use crate::{
    Action, Addend, Block, BufferId, Call, Product, ProductDimension, Schedule, Span, Step, is_foreign,
};

impl Schedule {
    /// Checks the kernels, the memory of each step, that no buffer is read before it is first written, that none is
    /// overwritten by another while it is live, and that no dependence is missing. `parameter_sizes` has the bytes of each argument.
    pub fn verify(&self, parameter_sizes: &[usize]) -> Result {
        let sizes =
            self.blocks.iter().map(|block| block_size(block, parameter_sizes)).collect::<Result<_>>()?;
        let mut checker = Checker {
            schedule: self,
            sizes,
            buffers: self.buffers.iter(),
            verified: FxHashSet::default(),
            private: None,
            is_native: false,
        };
        let events = checker.steps(&self.steps)?;
        require!(checker.buffers.len() == 0, "more buffers are named than the steps have places");
        let mut returned = FxHashSet::default();
        for &block in &self.results {
            let is_owned = matches!(self.blocks.get(block), Some(Block::Fresh(_) | Block::Donated(_)));
            require!(is_owned && returned.insert(block), "@{block} cannot be handed over as a result");
        }
        lifetimes::check(self, &checker.sizes, &events)
    }
}

fn block_size(block: &Block, parameter_sizes: &[usize]) -> Result<usize> {
    match *block {
        Block::Parameter(position) | Block::Donated(position) => parameter_sizes
            .get(position)
            .copied()
            .ok_or(Violation(format!("there is no parameter {position}"))),
        Block::Constants { byte_size, ref values } => {
            let mut end = 0;
            for (offset, value) in values {
                require!(*offset >= end, "constants overlap at byte {offset}");
                end = offset.saturating_add(value.ty().byte_size());
            }
            require!(end <= byte_size, "the constants take {end} bytes of {byte_size}");
            Ok(byte_size)
        }
        Block::Fresh(byte_size) | Block::Private(byte_size) => Ok(byte_size),
    }
}

fn overlap(a: &Touch, b: &Touch) -> bool {
    a.block == b.block && a.bytes.start.max(b.bytes.start) < a.bytes.end.min(b.bytes.end)
}

struct Checker<'a> {
    schedule: &'a Schedule,
    sizes: Vec<usize>,
    /// The buffers of the places that are still to come.
    buffers: std::slice::Iter<'a, BufferId>,
    verified: FxHashSet<*const Kernel>,
    /// The private block of the parallel loop around the current step.
    private: Option<usize>,
    /// Whether it is in a native loop, which may have a private block too.
    is_native: bool,
}

impl Checker<'_> {
    /// The next place, of which a step reads `byte_size` bytes.
    fn read(&mut self, place: BlockOffset, byte_size: usize, alignment: usize) -> Result<Touch> {
        let buffer = *self.buffers.next().ok_or(Violation(format!("{place} has no buffer")))?;
        let bytes: Range<usize> = place.byte_offset..place.byte_offset.saturating_add(byte_size);
        let size = *self.sizes.get(place.block).ok_or(Violation(format!("{place} is in no block")))?;
        // A block too large to count is never allocated.
        let fits = bytes.end <= size || size == isize::MAX as usize;
        require!(fits, "{byte_size} bytes at {place} pass the block's end at {size}");
        require!(place.byte_offset.is_multiple_of(alignment), "{place} is not aligned to {alignment}");
        let is_private = matches!(self.schedule.blocks[place.block], Block::Private(_));
        if is_private && self.is_native {
            self.private.get_or_insert(place.block);
        }
        require!(
            !is_private || self.private == Some(place.block),
            "{place} belongs to the tasks of another loop"
        );
        Ok(Touch { buffer, block: place.block, bytes, reads: true, writes: false })
    }

    fn written(&self, touch: Touch, reads: bool) -> Result<Touch> {
        let is_writable = lifetimes::may_change(&self.schedule.blocks[touch.block]);
        require!(is_writable || touch.bytes.is_empty(), "@{} is written, but may only be read", touch.block);
        Ok(Touch { reads, writes: true, ..touch })
    }

    fn steps(&mut self, steps: &[Step]) -> Result<Vec<Event>> {
        let event = |(at, step)| self.step(step).map_err(|error| error.within(format!("step {at}")));
        let events = steps.iter().enumerate().map(event).collect::<Result<Vec<_>>>()?;
        order::check(steps, &events.iter().map(|event| self.footprint(event)).collect::<Vec<_>>())?;
        Ok(events)
    }

    /// The uses that an event makes of memory that may change.
    fn footprint<'e>(&self, event: &'e Event) -> Vec<&'e Touch> {
        let mut touches = Vec::new();
        event.add_touches(&mut touches);
        touches.retain(|touch| lifetimes::may_change(&self.schedule.blocks[touch.block]));
        touches
    }

    /// That the tasks write different elements of what they share is not checked.
    fn parallel(&mut self, counter: BlockOffset, body: &[Step]) -> Result<Event> {
        let is_private = matches!(self.schedule.blocks.get(counter.block), Some(Block::Private(_)));
        require!(is_private, "the tasks share their counter");
        require!(self.private.replace(counter.block).is_none(), "parallel loops are nested");
        let numbering = self.read(counter, 8, 8).and_then(|touch| self.written(touch, false))?;
        let event = Event::Loop { condition: vec![Event::Step(vec![numbering])], body: self.steps(body)? };
        self.private = None;
        let mut shared = self.footprint(&event);
        shared.retain(|touch| touch.block != counter.block);
        for written in shared.iter().filter(|touch| touch.writes) {
            let is_read = shared.iter().any(|touch| touch.reads && overlap(touch, written));
            require!(!is_read, "a task reads @{}+{}, which others write", written.block, written.bytes.start);
        }
        Ok(event)
    }

    fn step(&mut self, step: &Step) -> Result<Event> {
        match &step.action {
            Action::Kernel { kernel, places, .. } => {
                require!(*kernel < self.schedule.kernels.len(), "there is no kernel {kernel}");
                let checked = self.kernel(&self.schedule.kernels[*kernel], places);
                checked.map_err(|error| error.within(format!("kernel {kernel}")))
            }
            Action::Call { call, operands, results, .. } => {
                self.call(call, operands, results).map_err(|error| error.within(call))
            }
            Action::While { condition, predicate, body, .. } => {
                self.repeat(*predicate, [condition, body], Self::steps)
            }
            Action::Case { selector, branches } => self.choose(*selector, branches, Self::steps),
            Action::Parallel { counter, body, .. } => self.parallel(*counter, body),
            Action::Native(statement, _) => {
                let outer = self.private;
                self.is_native = true;
                let event = self.statement(statement);
                (self.private, self.is_native) = (outer, false);
                event
            }
        }
    }

    fn statements(&mut self, statements: &[Statement]) -> Result<Vec<Event>> {
        statements.iter().map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &Statement) -> Result<Event> {
        match statement {
            Statement::Run(kernel, places) => self.kernel(kernel, places),
            Statement::While { condition, predicate, body, .. } => {
                self.repeat(*predicate, [condition, body], Self::statements)
            }
            Statement::Case { selector, branches } => self.choose(*selector, branches, Self::statements),
        }
    }

    fn repeat<T>(
        &mut self,
        predicate: BlockOffset,
        [condition, body]: [&Vec<T>; 2],
        events: fn(&mut Self, &[T]) -> Result<Vec<Event>>,
    ) -> Result<Event> {
        let predicate = self.read(predicate, 1, 1)?;
        let mut condition = events(self, condition)?;
        condition.push(Event::Step(vec![predicate]));
        Ok(Event::Loop { condition, body: events(self, body)? })
    }

    fn choose<T>(
        &mut self,
        selector: BlockOffset,
        branches: &[Vec<T>],
        events: fn(&mut Self, &[T]) -> Result<Vec<Event>>,
    ) -> Result<Event> {
        require!(!branches.is_empty(), "a case has no branch");
        let selector = self.read(selector, 4, 4)?;
        let branches = branches.iter().map(|branch| events(self, branch)).collect::<Result<_>>()?;
        Ok(Event::Case { selector, branches })
    }

    fn kernel(&mut self, kernel: &Arc<Kernel>, places: &[BlockOffset]) -> Result<Event> {
        if self.verified.insert(Arc::as_ptr(kernel)) {
            kernel.verify()?;
        }
        require!(places.len() == kernel.buffers.len(), "{} places are given", places.len());
        let combines = |combiner: &Combiner| {
            let count = combiner.results.len();
            (combiner.results.iter().zip(count..))
                .any(|(it, new)| combiner.body.nodes[it.index()] != Node::Parameter(new))
        };
        let mut is_read = vec![matches!(&kernel.form, Form::Scatter(it) if combines(it)); places.len()];
        for node in kernel.body.nodes.iter().chain(kernel.combiner().iter().flat_map(|it| &it.body.nodes)) {
            if let Node::Load(access) = node {
                is_read[access.buffer] = true;
            }
        }
        let mut touches = Vec::new();
        for (at, (buffer, &place)) in kernel.buffers.iter().zip(places).enumerate() {
            let touch = self.read(place, buffer.byte_size(), buffer.storage.byte_size())?;
            touches.push(if kernel.writes(at) { self.written(touch, is_read[at])? } else { touch });
        }
        for (written, target) in touches.iter().enumerate().filter(|(_, touch)| touch.writes) {
            for (read, other) in
                touches.iter().enumerate().filter(|&(at, other)| at != written && overlap(target, other))
            {
                let is_in_place = target.bytes.start == other.bytes.start && kernel.may_share(read, written);
                require!(is_in_place, "b{written} is written over b{read}, which other points use");
            }
        }
        Ok(Event::Step(touches))
    }

    fn call(&mut self, call: &Call, operands: &[Span], results: &[Span]) -> Result<Event> {
        let needs = needs(call);
        require!(needs.len() == operands.len() + results.len(), "it takes {} arrays", needs.len());
        let mut touches = Vec::new();
        for (at, (span, (element, count))) in operands.iter().chain(results).zip(needs).enumerate() {
            let needed = count.saturating_mul(element.byte_size());
            require!(span.byte_size >= needed, "it needs {needed} bytes at {}", span.place);
            let touch = self.read(span.place, span.byte_size, element.real_part().byte_size().max(1))?;
            touches.push(if at < operands.len() { touch } else { self.written(touch, false)? });
        }
        let aliases = match call {
            Call::Op { kind: OpKind::CustomCall(call), .. } if is_foreign(call) => &call.aliases[..],
            _ => &[],
        };
        for (result, span) in results.iter().enumerate() {
            let (earlier, rest) = touches.split_at(operands.len() + result);
            for (at, other) in earlier.iter().enumerate() {
                match aliases.contains(&(result, at)) {
                    true => require!(operands.get(at) == Some(span), "an alias lies elsewhere"),
                    false => require!(!overlap(&rest[0], other), "result {result} overlaps array {at}"),
                }
            }
        }
        Ok(Event::Step(touches))
    }
}

/// The type and number of the elements that a call may reach in each operand and result.
fn needs(call: &Call) -> Vec<(ElementType, usize)> {
    match call {
        Call::Product(product) => product_needs(product),
        Call::Pairs(pairs) => {
            pairs.reached_bytes().into_iter().map(|bytes| (ElementType::U8, bytes)).collect()
        }
        Call::Argsort { rows, length, keep, keys } => {
            let keys = keys.iter().map(|&key| (key, rows.saturating_mul(*length)));
            keys.chain([(ElementType::I32, rows.saturating_mul(*keep))]).collect()
        }
        Call::Op { operands, results, .. } => {
            let whole = |ty: &Type| (ty.element, ty.byte_size() / ty.element.byte_size().max(1));
            operands.iter().chain(results).map(whole).collect()
        }
    }
}

fn product_needs(product: &Product) -> Vec<(ElementType, usize)> {
    let reach = |array: usize, stride: fn(&ProductDimension) -> usize| {
        let dimensions = product.dimensions();
        let starts = product.starts.iter().filter(|start| start.operand == array);
        let steps = dimensions.map(|along| (along.extent.saturating_sub(1), stride(along)));
        let steps = steps.chain(starts.map(|start| (start.last, start.stride)));
        steps.fold(1_usize, |end, (last, stride)| end.saturating_add(last.saturating_mul(stride)))
    };
    let operands = [reach(0, |along| along.lhs), reach(1, |along| along.rhs)];
    let result = reach(2, |along| along.result);
    let addend = product.addend.map(|addend| if addend == Addend::Row { product.n.extent } else { result });
    ([product.operand_element, product.rhs_element].into_iter().zip(operands))
        .chain(product.starts.iter().map(|_| (ElementType::I32, 1)))
        .chain(addend.into_iter().chain([result]).map(|count| (product.result_element, count)))
        .collect()
}
