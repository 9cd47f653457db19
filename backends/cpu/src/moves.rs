//! Moves the bytes of collectives: by copies within this process, and by messages to others.
//!
//! The runtime vouches that each range lies inside its buffer, and that a range which is written is used by nothing else.

use std::sync::atomic::AtomicBool;
use std::{mem, ptr, slice};

use ferrule_pjrt::{HostArray, Result};
use ferrule_runtime::{End, Job, Move};
use ferrule_threads::{Cancelled, Team, Threads};

use crate::backend::Memory;
use crate::mpi::{Message, Network};

/// Less is copied sooner than another thread can be told of it.
const SHARED_BYTES: usize = 1 << 18;

fn start(end: &End<'_, Memory>) -> Option<*mut u8> {
    end.bytes.map(|(buffer, byte_offset)| buffer.start().wrapping_add(byte_offset))
}

/// Makes the moves that have both ends in this process.
pub fn copy(moves: &[Move<'_, Memory>], threads: &Threads) -> Result<(), Cancelled> {
    let total: usize = moves.iter().map(|one| one.byte_size).sum();
    let team = if total < SHARED_BYTES { Team::ALONE } else { Team::new(threads) };
    team.try_run(moves.len(), &|at| {
        let Move { from, to, byte_size } = &moves[at];
        let Some((from, to)) = start(from).zip(start(to)) else { return Ok(()) };
        // SAFETY: see the top of the file.
        let (from, to) =
            unsafe { (slice::from_raw_parts(from, *byte_size), slice::from_raw_parts_mut(to, *byte_size)) };
        HostArray::from(from).copy_shared(to, threads)
    })
}

/// Makes the moves that have one end in another process.
pub fn send(moves: &[Move<'_, Memory>], network: &Network, job: &Job, cancelled: &AtomicBool) -> Result<()> {
    let message = |Move { from, to, byte_size }: &Move<'_, Memory>| {
        let (start, there, is_sent) = match (start(from), start(to)) {
            (Some(start), None) => (start, to, true),
            (None, Some(start)) => (start, from, false),
            _ => return None,
        };
        let process = job.devices()[there.device].process_index;
        Some(Message { process, is_sent, bytes: ptr::slice_from_raw_parts_mut(start, *byte_size) })
    };
    let messages: Vec<_> = moves.iter().filter_map(message).collect();
    if messages.is_empty() {
        return Ok(());
    }
    // SAFETY: see the top of the file; after an error the buffers are leaked.
    unsafe { network.exchange(&messages, cancelled) }.inspect_err(|_| {
        let ends = moves.iter().flat_map(|one| [one.from.bytes, one.to.bytes]).flatten();
        ends.for_each(|(buffer, _)| mem::forget(buffer.clone()));
    })
}
