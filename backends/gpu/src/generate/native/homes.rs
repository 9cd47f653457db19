//! Where a worker keeps each slot while it runs.
//!
//! CUDA and HIP have one kind of pointer for all memory, so kernels are written in the same way wherever their buffers
//! lie. OpenCL 1.2 does not, and there every slot stays in global memory.

use ferrule_compiler::kernel::Statement;

use super::Program;
use super::crew::Crew;
use super::fragments::{Layout, layouts};
use super::survey::{Slot, Survey};
use crate::Dialect;
use crate::generate::ALIGNMENT;

/// A thread keeps so many bytes in its own variables, of which those that it indexes with constants are registers.
const LOCAL_BYTES: usize = 512;
const LONE_LOCAL_BYTES: usize = 2048;
/// The start of a sliced worker's scratch has the loop at which it stopped, and then its task.
const PLACE_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    Global,
    /// At this offset in the arena.
    Shared(usize),
    /// Each thread has a copy, and all compute the same.
    Local,
    /// Each thread has some of its elements.
    Fragments(Layout),
}

/// The shared memory that the kernels use by themselves.
#[derive(Clone, Copy, Default)]
pub(super) struct SharedUse {
    pub array_bytes: usize,
    pub arena_bytes: usize,
}

pub(super) struct Homes {
    pub of_slots: Vec<Home>,
    /// Where each private slot lies in its worker's scratch, always or between two slices.
    pub scratch_offsets: Vec<usize>,
    pub arena_bytes: usize,
    /// The arena and the arrays together.
    pub shared_bytes: usize,
    /// How much of the scratch is needed always, and how much between two slices.
    lasting_bytes: usize,
    saved_bytes: usize,
}

/// Takes room for a slot at `end`. No access is wider than the slot, or needs more than [`ALIGNMENT`].
fn take(end: &mut usize, slot: &Slot) -> usize {
    let start = end.next_multiple_of(slot.bytes.len().next_power_of_two().clamp(8, ALIGNMENT));
    *end = start + slot.bytes.len();
    start
}

/// The slots that may leave global memory, those that gain most first. One that is not private is fetched at the start,
/// and put back at the end if it changes, which is for a loop's carries.
fn movable<'a>(program: &Program, survey: &'a Survey, crew: &Crew, homes: &[Home]) -> Vec<(usize, &'a Slot)> {
    let is_one_loop = program.tasks.is_none() && matches!(program.statements[..], [Statement::While { .. }]);
    let may_move = |&(at, slot): &(usize, &Slot)| {
        let is_carry = is_one_loop && slot.is_read_first;
        let is_fixed_scalar = !slot.is_written && slot.is_scalar && slot.bytes.len() <= 8;
        homes[at] == Home::Global
            && crew.limits.dialect != Dialect::OpenCl
            && !slot.has_atomics
            && !slot.bytes.is_empty()
            && slot.bytes.start.is_multiple_of(ALIGNMENT)
            && (slot.is_private || is_carry || is_fixed_scalar)
    };
    let mut slots: Vec<_> = survey.slots.iter().enumerate().filter(may_move).collect();
    slots.sort_by_key(|(_, slot)| (!slot.is_written, !slot.is_scalar, slot.bytes.len()));
    slots
}

impl Homes {
    /// Those in the threads' variables, which change how kernels are written. All other slots are in global memory.
    pub fn in_threads(program: &Program, survey: &Survey, crew: &Crew) -> Self {
        let fragments = layouts(survey, &crew.limits).into_iter();
        let mut homes: Vec<_> = fragments.map(|it| it.map_or(Home::Global, Home::Fragments)).collect();
        let mut room = if crew.is_lone() { LONE_LOCAL_BYTES } else { LOCAL_BYTES };
        for (at, slot) in movable(program, survey, crew, &homes) {
            let size = slot.bytes.len();
            let is_own = slot.is_scalar || (crew.is_lone() && size <= LONE_LOCAL_BYTES / 8);
            if is_own && slot.element_bytes.is_some() && size <= room {
                (homes[at], room) = (Home::Local, room - size);
            }
        }
        Self::with(survey, homes, SharedUse::default())
    }

    /// Moves what it can of the rest into the shared memory that the kernels leave.
    pub fn with_shared(self, program: &Program, survey: &Survey, crew: &Crew, mut shared: SharedUse) -> Self {
        let mut homes = self.of_slots;
        for (at, slot) in movable(program, survey, crew, &homes) {
            let mut end = shared.arena_bytes;
            let start = take(&mut end, slot);
            if slot.is_written && crew.per_block == 1 && end + shared.array_bytes <= crew.shared_bytes {
                (homes[at], shared.arena_bytes) = (Home::Shared(start), end);
            }
        }
        Self::with(survey, homes, shared)
    }

    fn with(survey: &Survey, of_slots: Vec<Home>, SharedUse { array_bytes, arena_bytes }: SharedUse) -> Self {
        let (mut scratch_offsets, mut end) = (vec![0; of_slots.len()], PLACE_BYTES);
        let [lasting_bytes, saved_bytes] = [true, false].map(|is_global| {
            for (at, slot) in survey.slots.iter().enumerate() {
                if slot.is_private && (of_slots[at] == Home::Global) == is_global {
                    scratch_offsets[at] = take(&mut end, slot);
                }
            }
            if is_global && end == PLACE_BYTES { 0 } else { end.next_multiple_of(ALIGNMENT) }
        });
        let shared_bytes = array_bytes + arena_bytes;
        Self { of_slots, scratch_offsets, arena_bytes, shared_bytes, lasting_bytes, saved_bytes }
    }

    /// The size of one worker's scratch.
    pub fn worker_bytes(&self, is_sliced: bool) -> usize {
        if is_sliced { self.saved_bytes } else { self.lasting_bytes }
    }
}
