//! The addresses of a worker's slots, and the copies between their homes and global memory.

use ferrule_compiler::kernel::BlockOffset;

use super::crew::Crew;
use super::homes::{Home, Homes};
use super::survey::{Slot, Survey};
use crate::generate::ALIGNMENT;
use crate::generate::text::{Text, emit};
use crate::generate::writer::Binding;

#[derive(Clone, Copy)]
pub(super) struct Memory<'a> {
    pub survey: &'a Survey<'a>,
    pub homes: &'a Homes,
}

/// The head of a loop over a slot's elements, and an element at its home and in global memory.
struct Copy {
    each: String,
    near: String,
    far: String,
}

impl<'a> Memory<'a> {
    pub fn home(self, place: BlockOffset) -> Home {
        self.homes.of_slots[self.survey.slot(place)]
    }

    pub fn is_local(self, place: BlockOffset) -> bool {
        self.home(place) == Home::Local
    }

    /// A pointer, and how far past it a slot starts.
    fn address(self, at: usize, home: Home) -> (String, usize) {
        let slot = &self.survey.slots[at];
        match home {
            Home::Local | Home::Fragments(_) => (format!("(char*)local{at}"), 0),
            Home::Shared(offset) => ("arena".into(), offset),
            Home::Global if slot.is_private => ("own".into(), self.homes.scratch_offsets[at]),
            Home::Global => {
                let parameter = self.survey.arguments.iter().position(|it| it.span.place.block == slot.block);
                (format!("p{}", parameter.unwrap_or_default()), slot.bytes.start)
            }
        }
    }

    pub fn binding(self, place: BlockOffset) -> Binding {
        let at = self.survey.slot(place);
        let (home, slot) = (self.homes.of_slots[at], &self.survey.slots[at]);
        let (base, start) = self.address(at, home);
        let offset = start + place.byte_offset - slot.bytes.start;
        let misalignment = match home {
            Home::Global | Home::Shared(_) => offset % ALIGNMENT,
            // A thread's array is aligned only for its elements.
            Home::Local | Home::Fragments(_) => element_bytes(slot),
        };
        Binding { pointer: format!("({base} + {offset}ul)"), misalignment }
    }

    /// The slots that are not in global memory.
    fn moved(self) -> impl Iterator<Item = (usize, &'a Slot, Home)> {
        let slots = self.survey.slots.iter().zip(&self.homes.of_slots).enumerate();
        slots.filter(|(_, (_, home))| **home != Home::Global).map(|(at, (slot, &home))| (at, slot, home))
    }

    /// Whether anything but a stop makes the worker put values back.
    pub fn changes_arguments(self) -> bool {
        self.moved().any(|(_, slot, _)| !slot.is_private && slot.is_written)
    }

    fn copy(self, at: usize, slot: &Slot, home: Home, threads: usize) -> Copy {
        let count = slot.bytes.len() / element_bytes(slot);
        let unrolled = |count: usize| format!("_Pragma(\"unroll\") for (u32 at = 0; at < {count}u; at++) ");
        let (each, near, far) = match home {
            Home::Local if count == 1 => (String::new(), "0", "0".into()),
            Home::Local => (unrolled(count), "at", "at".into()),
            Home::Fragments(layout) => (unrolled(layout.words()), "at", format!("at * {threads}u + thread")),
            _ => (
                format!("_Pragma(\"unroll 1\") for (u32 at = thread; at < {count}u; at += {threads}u) "),
                "at",
                "at".into(),
            ),
        };
        let [near, far] = [(home, near), (Home::Global, &far)].map(|(home, index)| {
            let (base, offset) = self.address(at, home);
            format!("((u{}*)({base} + {offset}ul))[{index}]", 8 * element_bytes(slot))
        });
        Copy { each, near, far }
    }

    /// Brings the slots to their homes.
    pub fn fetch(self, text: &mut Text, crew: &Crew) {
        for (at, slot, home) in self.moved() {
            let (size, threads) = (element_bytes(slot), crew.limits.threads);
            let sharers = match home {
                Home::Local => Some(1),
                Home::Fragments(_) => Some(threads),
                Home::Global | Home::Shared(_) => None,
            };
            if let Some(sharers) = sharers {
                emit!(text, "u{} local{at}[{}] = {{0}};", 8 * size, slot.bytes.len() / size / sharers);
            }
            let Copy { each, near, far } = self.copy(at, slot, home, threads);
            if !slot.is_private {
                emit!(text, "{each}{near} = {far};");
            } else if crew.is_sliced {
                emit!(text, "{each}{near} = resume ? {far} : 0;");
            }
        }
    }

    pub fn put_back(self, text: &mut Text, crew: &Crew) {
        let is_needed = |slot: &Slot| if slot.is_private { crew.is_sliced } else { slot.is_written };
        for (at, slot, home) in self.moved().filter(|(_, slot, _)| is_needed(slot)) {
            let Copy { each, near, far } = self.copy(at, slot, home, crew.limits.threads);
            let when = if slot.is_private { "if (resume) " } else { "" };
            let who = if home == Home::Local { "if (thread == 0) " } else { "" };
            emit!(text, "{when}{who}{each}{far} = {near};");
        }
    }
}

fn element_bytes(slot: &Slot) -> usize {
    slot.element_bytes.unwrap_or(1)
}
