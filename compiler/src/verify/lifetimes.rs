//! The steps in order: no buffer is read before it is first written, nor used after another has taken its memory.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Result;
use crate::{Block, BufferId, Schedule};

/// What one step does to one buffer.
#[derive(Clone)]
pub(super) struct Touch {
    pub buffer: BufferId,
    pub block: usize,
    pub bytes: Range<usize>,
    pub reads: bool,
    pub writes: bool,
}

/// A step, reduced to its memory.
pub(super) enum Event {
    Step(Vec<Touch>),
    Loop { condition: Vec<Event>, body: Vec<Event> },
    Case { selector: Touch, branches: Vec<Vec<Event>> },
}

impl Event {
    pub fn add_touches<'a>(&'a self, touches: &mut Vec<&'a Touch>) {
        match self {
            Self::Step(own) => touches.extend(own),
            Self::Loop { condition, body } => {
                condition.iter().chain(body).for_each(|it| it.add_touches(touches))
            }
            Self::Case { selector, branches } => {
                touches.push(selector);
                branches.iter().flatten().for_each(|event| event.add_touches(touches));
            }
        }
    }
}

pub(super) fn may_change(block: &Block) -> bool {
    matches!(block, Block::Fresh(_) | Block::Donated(_) | Block::Private(_))
}

pub(super) fn check(schedule: &Schedule, sizes: &[usize], events: &[Event]) -> Result {
    let whole = |block: usize, reads| Touch {
        buffer: BufferId(block as u32),
        block,
        bytes: 0..sizes[block],
        reads,
        writes: !reads,
    };
    let mut memory = Memory { blocks: &schedule.blocks, ..Memory::default() };
    let donated = (0..sizes.len()).filter(|&block| matches!(schedule.blocks[block], Block::Donated(_)));
    memory.step(&donated.map(|block| whole(block, false)).collect::<Vec<_>>())?;
    memory.run(events)?;
    let results: Vec<_> = schedule.results.iter().map(|&block| whole(block, true)).collect();
    memory.step(&results).map_err(|error| error.within("the results"))
}

#[derive(Default)]
struct Memory<'a> {
    blocks: &'a [Block],
    /// By block and first byte, the buffer that was last written there and its end.
    residents: BTreeMap<(usize, usize), (BufferId, usize)>,
    /// Each buffer that has lost memory, and the one that took it.
    evicted: FxHashMap<BufferId, BufferId>,
    /// The buffers that have been written on every path to here, and the same in the order of their first writes.
    written: FxHashSet<BufferId>,
    first_writes: Vec<BufferId>,
    /// Every use so far, in order.
    uses: Vec<BufferId>,
}

impl Memory<'_> {
    fn run(&mut self, events: &[Event]) -> Result {
        let event = |(at, event)| self.event(event).map_err(|error| error.within(format!("step {at}")));
        events.iter().enumerate().try_for_each(event)
    }

    /// Runs steps that may be skipped, and gives the buffers that they are the first to write.
    fn run_maybe(&mut self, events: &[Event]) -> Result<FxHashSet<BufferId>> {
        let start = self.first_writes.len();
        self.run(events)?;
        Ok(self.first_writes.drain(start..).inspect(|buffer| _ = self.written.remove(buffer)).collect())
    }

    fn event(&mut self, event: &Event) -> Result {
        match event {
            Event::Step(touches) => self.step(touches),
            Event::Loop { condition, body } => {
                let (first_use, first_write) = (self.uses.len(), self.first_writes.len());
                self.run(condition)?;
                self.run_maybe(body)?;
                // The next step uses again what the loop found in place.
                let made_anew: FxHashSet<_> = self.first_writes[first_write..].iter().collect();
                let is_found =
                    |buffer: &&BufferId| self.written.contains(buffer) && !made_anew.contains(buffer);
                self.uses[first_use..].iter().filter(is_found).try_for_each(|&buffer| self.is_intact(buffer))
            }
            Event::Case { selector, branches } => {
                self.step(std::slice::from_ref(selector))?;
                let written =
                    branches.iter().map(|branch| self.run_maybe(branch)).collect::<Result<Vec<_>>>()?;
                let on_all_paths = written.into_iter().reduce(|all, one| &all & &one).unwrap_or_default();
                on_all_paths.into_iter().for_each(|buffer| self.note_written(buffer));
                Ok(())
            }
        }
    }

    fn is_intact(&self, buffer: BufferId) -> Result {
        let intruder = self.evicted.get(&buffer);
        require!(
            intruder.is_none(),
            "{buffer:?} is live, but {:?} took its memory",
            intruder.unwrap_or(&buffer)
        );
        Ok(())
    }

    fn note_written(&mut self, buffer: BufferId) {
        if self.written.insert(buffer) {
            self.first_writes.push(buffer);
        }
    }

    fn step(&mut self, touches: &[Touch]) -> Result {
        let blocks = self.blocks;
        let changes = |touch: &&Touch| !touch.bytes.is_empty() && may_change(&blocks[touch.block]);
        for &Touch { buffer, block, ref bytes, reads, .. } in touches.iter().filter(changes) {
            let is_ready = !reads || self.written.contains(&buffer);
            require!(is_ready, "@{block}+{} is read before it is written", bytes.start);
            self.is_intact(buffer)?;
            let resident = self.residents.range((block, 0)..=(block, bytes.start)).next_back();
            let is_there = resident.is_some_and(|(_, &(found, end))| found == buffer && bytes.end <= end);
            require!(
                !reads || is_there,
                "{buffer:?} is read at @{block}+{}, where it was not written",
                bytes.start
            );
            self.uses.push(buffer);
        }
        for &Touch { buffer, block, ref bytes, .. } in touches.iter().filter(changes).filter(|it| it.writes) {
            while let Some((&key, &(resident, end))) =
                self.residents.range((block, 0)..(block, bytes.end)).next_back()
                && end > bytes.start
            {
                self.residents.remove(&key);
                self.evicted.extend((resident != buffer).then_some((resident, buffer)));
            }
            self.residents.insert((block, bytes.start), (buffer, bytes.end));
            self.note_written(buffer);
        }
        Ok(())
    }
}
