//! Runs one program on several devices, in rounds.
//!
//! In a round each device goes as far as its next collective. Groups whose members have all come to the same
//! one then exchange their data, and go on in the next round. A device that waits holds no thread, so any
//! number of devices run on one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrule_compiler::Span;
use ferrule_pjrt::{Error, Event, Result};
use ferrule_threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::peers::Peers;
use crate::program::{ControlFlow, RunContext};
use crate::turns::Turns;
use crate::{End, Engine, Move, Run};

/// The engine gets about this many moves at a time, since a group makes the square of its size.
const BATCH_MOVES: usize = 1 << 16;

/// A round with less work than this, on all devices together, is over before other threads could help.
const LIGHT_ROUND: Duration = Duration::from_micros(20);

/// How the devices of a round come by threads.
#[derive(Clone, Copy)]
pub(crate) enum Sharing<'a> {
    Pool(&'a LightRounds),
    Turns(&'a Turns),
}

/// For the start of a program, and then for each collective: whether the round from there was light last time.
pub(crate) struct LightRounds(Vec<AtomicBool>);

impl LightRounds {
    pub fn new(program: &ControlFlow, first_guess: bool) -> Self {
        Self((0..=program.stops.len()).map(|_| first_guess.into()).collect())
    }

    /// Calls `task` with each number below `count`, for the round that follows `stop`.
    fn share(&self, engine: &impl Engine, stop: Option<usize>, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let (is_light, start) = (&self.0[stop.map_or(0, |number| number + 1)], Instant::now());
        if is_light.load(Ordering::Relaxed) {
            (0..count).for_each(task);
            return is_light.store(start.elapsed() < LIGHT_ROUND, Ordering::Relaxed);
        }
        // The time of the round itself would count the threads' delays, and hide their number.
        let is_heavy = AtomicBool::new(false);
        engine.each_device(count, &|at| {
            let start = Instant::now();
            task(at);
            if !is_heavy.load(Ordering::Relaxed) && start.elapsed() * count as u32 >= LIGHT_ROUND {
                is_heavy.store(true, Ordering::Relaxed);
            }
        });
        is_light.store(!is_heavy.into_inner(), Ordering::Relaxed);
    }
}

/// All the devices of one launch, which are known by their positions in the program.
pub(crate) struct DeviceGroup<'a, E: Engine> {
    pub engine: &'a E,
    pub program: &'a ControlFlow,
    /// The id of each device, and its blocks if it belongs to this process.
    pub slots: Vec<DeviceSlot<'a, E::Buffer>>,
    pub peers: Option<&'a Peers>,
    pub cancelled: &'a AtomicBool,
}

pub(crate) type DeviceSlot<'a, Buffer> = (usize, Option<&'a [Arc<Buffer>]>);

/// A device of this process. Each has its own lines of the cache, since a different thread writes each.
#[repr(align(128))]
pub(crate) struct LocalDevice<'a, R> {
    position: usize,
    run: R,
    run_context: RunContext<'a>,
    /// The collective that it has come to; `None` at the start and at the end.
    stop: Option<usize>,
    steps_left: Vec<usize>,
    outcome: Result<()>,
}

impl<'a, E: Engine> DeviceGroup<'a, E> {
    pub fn run<R: Run + Send>(&self, members: Vec<LocalDevice<R>>, sharing: Sharing) -> Result<Event> {
        let positions: Vec<_> = members.iter().map(|member| member.position).collect();
        let members: Vec<_> = members.into_iter().map(Mutex::new).collect();
        let (program, mut stops) = (self.program, vec![None; self.slots.len()]);
        let (mut moving, mut kept): (Vec<_>, _) = (
            (0..members.len()).collect(),
            KeptMoves { by_receivers: FxHashMap::default(), seen: FxHashSet::default(), count: 0 },
        );
        loop {
            let go_on = |at: usize| {
                let member = &mut *lock(&members[moving[at]]);
                member.outcome = member.go_on(program);
            };
            match (sharing, moving.first()) {
                (_, None) => {}
                (Sharing::Turns(turns), _) => turns.share(moving.len(), &go_on),
                (Sharing::Pool(rounds), Some(&first)) => {
                    rounds.share(self.engine, stops[positions[first]], moving.len(), &go_on);
                }
            }
            let outcome = moving.iter().map(|&at| lock(&members[at])).try_for_each(|member| {
                stops[member.position] = member.stop;
                member.outcome.clone()
            });
            match self.peers {
                Some(peers) => peers.agree(self.engine, outcome, &mut stops, self.cancelled)?,
                None => outcome?,
            }
            if stops.iter().all(Option::is_none) {
                break;
            }
            let is_complete = self.complete_groups(&stops)?;
            self.exchange(&stops, &is_complete, &mut kept)?;
            moving.clear();
            moving.extend((0..members.len()).filter(|&at| is_complete[positions[at]]));
        }
        let finish = |member: Mutex<LocalDevice<R>>| {
            member.into_inner().unwrap_or_else(PoisonError::into_inner).run.finish()
        };
        Ok(Event::all(members.into_iter().map(finish).collect::<Result<Vec<_>>>()?))
    }

    /// For each device, whether its whole group has come to its collective.
    fn complete_groups(&self, stops: &[Option<usize>]) -> Result<Vec<bool>> {
        let mut is_complete = vec![false; stops.len()];
        for (device, &stop) in stops.iter().enumerate() {
            let Some(number) = stop else { continue };
            let group = self.program.stops[number].exchange.group(device);
            if group[0] == device && group.iter().all(|&member| stops[member] == stop) {
                group.iter().for_each(|&member| is_complete[member] = true);
            }
        }
        match stops.iter().position(Option::is_some) {
            Some(device) if !is_complete.contains(&true) => Err(Error::invalid_argument(format!(
                "device {device} of the launch waits at a collective that others of its group will never come to; \
                 a group must take the same branches and loop steps around its collectives"
            ))),
            _ => Ok(is_complete),
        }
    }

    /// Every process goes through the same batches in the same order, and makes the moves that touch it.
    fn exchange(
        &self,
        stops: &[Option<usize>],
        is_complete: &[bool],
        kept: &mut KeptMoves<'a, E::Buffer>,
    ) -> Result<()> {
        let receivers: Vec<_> =
            (0..stops.len()).filter(|&at| is_complete[at]).filter_map(|at| Some((at, stops[at]?))).collect();
        for batch in receivers.chunks(BATCH_MOVES.div_ceil(stops.len())) {
            let _span = self.program.stops[batch[0].1].origin.span();
            let transfer = |moves: &[_]| self.engine.transfer(crate::Permit::new(), moves, self.cancelled);
            if let Some(moves) = kept.by_receivers.get(batch) {
                transfer(moves)?;
                continue;
            }
            let moves = self.moves(batch);
            transfer(&moves)?;
            if !kept.seen.insert(batch[0]) && kept.count + moves.len() + batch.len() <= BATCH_MOVES {
                kept.count += moves.len() + batch.len();
                kept.by_receivers.insert(batch.to_vec(), moves);
            }
        }
        Ok(())
    }

    fn moves(&self, receivers: &[Receiver]) -> Vec<Move<'a, E::Buffer>> {
        let end = |position: usize, span: Span, byte_offset: usize| {
            let (device, blocks) = self.slots[position];
            let bytes =
                blocks.map(|blocks| (&blocks[span.place.block], span.place.byte_offset + byte_offset));
            End { device, bytes }
        };
        let mut moves = Vec::new();
        for &(receiver, number) in receivers {
            let stop = &self.program.stops[number];
            let byte_size = stop.exchange.piece_bytes;
            let (sources, byte_offset) = stop.exchange.sources(receiver);
            moves.extend(sources.iter().enumerate().map(|(piece, &source)| Move {
                from: end(source, stop.operand, byte_offset),
                to: end(receiver, stop.result, piece * byte_size),
                byte_size,
            }));
        }
        moves.retain(|Move { from, to, .. }| from.bytes.is_some() || to.bytes.is_some());
        moves
    }
}

/// The position of a device, and the number of the collective that it has come to.
type Receiver = (usize, usize);

/// A loop makes the same moves at each step, and listing them takes one thread the square of the number of devices.
struct KeptMoves<'a, Buffer> {
    by_receivers: FxHashMap<Vec<Receiver>, Vec<Move<'a, Buffer>>>,
    /// The first receiver of each batch so far. Only one that comes again is kept.
    seen: FxHashSet<Receiver>,
    /// Moves and receivers, at most [`BATCH_MOVES`].
    count: usize,
}

impl<'a, R: Run> LocalDevice<'a, R> {
    pub fn new(position: usize, run: R, run_context: RunContext<'a>) -> Self {
        Self { position, run, run_context, stop: None, steps_left: Vec::new(), outcome: Ok(()) }
    }

    fn go_on(&mut self, program: &ControlFlow) -> Result<()> {
        let stop = self.stop.map(|number| &program.stops[number]);
        if let Some(stop) = stop.filter(|stop| stop.exchange.sources(self.position).0.is_empty()) {
            self.run.on_host(&[], &[stop.result], &mut |_, results| {
                results[0].fill(0);
                Ok(())
            })?;
        }
        let next = stop.map_or(0, |stop| stop.next);
        self.stop = program.run(next, &mut self.steps_left, &mut self.run, &self.run_context)?;
        Ok(())
    }
}
