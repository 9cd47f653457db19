//! Runs one program on several devices, in rounds.
//!
//! In a round each device goes as far as its next collective. Groups whose members have all come to the same
//! one then exchange their data, and go on in the next round. A device that waits holds no thread, so any
//! number of devices run on one.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_pjrt::{Error, Event, Result};

use crate::Run;
use crate::program::{Program, Stop, Surroundings};

/// Calls a task once with each number below a count, in any order and on any threads.
pub(crate) type Share<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + 'a;

struct Device<'a, R> {
    run: R,
    surroundings: Surroundings<'a>,
    /// The collective that it has come to; `None` at the start and at the end.
    stop: Option<Stop<'a>>,
    steps_left: Vec<usize>,
    may_go_on: bool,
    /// A copy of its operand of that collective.
    sent: Vec<u8>,
    outcome: Result<()>,
}

pub(crate) fn run_together<'a, R: Run + Send>(
    program: &'a Program,
    runs: Vec<(R, Surroundings<'a>)>,
    share: &Share,
) -> Result<Event> {
    let device = |(run, surroundings)| {
        Mutex::new(Device {
            run,
            surroundings,
            stop: None,
            steps_left: Vec::new(),
            may_go_on: true,
            sent: Vec::new(),
            outcome: Ok(()),
        })
    };
    let devices: Vec<_> = runs.into_iter().map(device).collect();
    let each = |step: &(dyn Fn(&mut Device<'a, R>) -> Result<()> + Sync)| {
        share(devices.len(), &|position| {
            let device = &mut *lock(&devices[position]);
            if device.may_go_on {
                device.outcome = step(device);
            }
        });
        devices.iter().try_for_each(|device| lock(device).outcome.clone())
    };
    let mut sent = vec![Vec::new(); devices.len()];
    let swap = |sent: &mut [Vec<u8>]| {
        devices.iter().zip(sent).for_each(|(device, sent)| std::mem::swap(&mut lock(device).sent, sent));
    };
    loop {
        each(&|device| device.go_on(program, &sent))?;
        let stops: Vec<_> = devices.iter().map(|device| lock(device).stop).collect();
        if stops.iter().all(Option::is_none) {
            break;
        }
        let may_go_on = complete_groups(&stops)?;
        devices.iter().zip(may_go_on).for_each(|(device, may_go_on)| lock(device).may_go_on = may_go_on);
        swap(&mut sent);
        // Not part of going on, since a GPU would finish its work here before the next had been given any.
        each(&Device::send)?;
        swap(&mut sent);
    }
    let finish =
        |device: Mutex<Device<R>>| device.into_inner().unwrap_or_else(PoisonError::into_inner).run.finish();
    Ok(Event::all(devices.into_iter().map(finish).collect::<Result<Vec<_>>>()?))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For each device, whether its whole group has come to its collective.
fn complete_groups(stops: &[Option<Stop>]) -> Result<Vec<bool>> {
    let mut is_complete = vec![false; stops.len()];
    for (device, stop) in stops.iter().enumerate() {
        let Some(stop) = stop else { continue };
        let group = stop.exchange.group(device);
        let has_come = |&member: &usize| stops[member].is_some_and(|other| other.next == stop.next);
        if group[0] == device && group.iter().all(has_come) {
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

impl<'a, R: Run> Device<'a, R> {
    fn send(&mut self) -> Result<()> {
        let Some(stop) = self.stop else { return Ok(()) };
        self.sent.clear();
        self.sent.try_reserve(stop.operand.byte_size).map_err(|_| {
            Error::resource_exhausted(format!(
                "out of host memory for a collective of {} bytes",
                stop.operand.byte_size
            ))
        })?;
        self.run.on_host(&[stop.operand], &[], &mut |operands, _| {
            self.sent.extend_from_slice(operands[0]);
            Ok(())
        })
    }

    fn go_on(&mut self, program: &'a Program, sent: &[Vec<u8>]) -> Result<()> {
        if let Some(Stop { exchange, result, .. }) = self.stop {
            self.run.on_host(&[], &[result], &mut |_, results| {
                exchange.receive(self.surroundings.position, sent, results[0]);
                Ok(())
            })?;
        }
        self.stop = program.run(
            self.stop.map_or(0, |stop| stop.next),
            &mut self.steps_left,
            &mut self.run,
            &self.surroundings,
        )?;
        Ok(())
    }
}
