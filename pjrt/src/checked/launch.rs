//! From a call to a run: checking arguments, donating, and choosing the thread.
//!
//! A refused call changes nothing. A launch with callbacks runs on the caller's thread, so a Python
//! exception fails that very call, and a callback can use the workers, from any thread, like other code.
//! So does a short launch. If that proves long, it starts again on a worker; where that cannot be done, it goes on
//! until it ends or Ctrl-C stops it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::buffer::Buffer;
use super::contents::{Contents, Producer};
use super::executable::Executable;
use super::interrupt::{self, Watch};
use super::lanes::Lane;
use super::overrun;
use super::queue::{Control, QueuedWork};
use crate::error::catch_panic;
use crate::event::lock;
use crate::ffi::UserData;
use crate::{Backend, Code, Error, Event, HostChannels, Launch, LaunchDevice, Outcome, Promise, Result};

/// A launch can start again only if it has worked on copies of what is donated. Copying up to so many bytes costs
/// less than watching for Ctrl-C does.
const MOST_COPIED_BYTES: usize = 32 << 10;
/// An allocation costs about as much as copying so many bytes.
const ALLOCATION_BYTES: usize = 2 << 10;
/// Handing so many short launches to a worker costs about as much time as one false start.
const DISTRUSTED_LAUNCHES: u32 = 1000;

pub(crate) struct Call<'a, B: Backend> {
    pub(crate) devices: &'a [LaunchDevice],
    /// All arguments of the first device, then all of the second, and so on.
    pub(crate) arguments: &'a [&'a Buffer<B>],
    /// Parameters that must not be donated this time.
    pub(crate) kept: &'a [i64],
    pub(crate) host: Option<&'a dyn HostChannels>,
    pub(crate) user_data: UserData,
}

/// Arguments or results, in the order of [`Call::arguments`]. A small call allocates nothing for them.
type Values<B> = SmallVec<[Contents<<B as Backend>::Buffer>; 4]>;

/// The results, and the event of their being ready.
pub(crate) type Launched<B> = (Values<B>, Event);

impl<B: Backend> Executable<B> {
    pub(crate) fn launch(self: &Arc<Self>, call: Call<'_, B>) -> Result<Launched<B>> {
        let backend = self.client.usable()?;
        let inputs = self.check_arguments(&call)?;
        let (mut after, mut poison) = (Vec::new(), None);
        for progress in inputs.iter().filter_map(Contents::progress) {
            match progress.ready.poll() {
                Some(outcome) => poison = poison.or(outcome.err()),
                None if progress.defined.poll().is_none() => progress.defined.add_to(&mut after),
                None => {}
            }
        }
        let is_joint = self.is_joint();
        let has_callbacks = call.host.is_some() || self.description.has_callbacks;
        // Other processes must hear of the failure, in its turn.
        if let Some(error) = poison.filter(|_| !is_joint) {
            self.donate(&call);
            // An error in a result would also poison the token that orders all later callbacks.
            return if has_callbacks { Err(error) } else { Ok(self.failed(&call, error)) };
        }
        // A loop that is timed waits for its last launch alone, so that one must not overtake the others.
        let is_next = after.is_empty() && self.queued_launches.load(Ordering::Acquire) == 0;
        let is_short = is_next && !is_joint && backend.is_short(&self.inner);
        if is_short && !backend.is_unpredictable(&self.inner) {
            self.donate(&call);
            return self.run_here(&call, inputs, &AtomicBool::new(false));
        }
        if has_callbacks || (is_short && !self.can_start_again(&call)) {
            return self.run_until_interrupted(&call, inputs);
        }
        if is_short && self.is_trusted() {
            return self.run_while_short(call, inputs);
        }
        Ok(self.enqueue(call, inputs, after))
    }

    fn can_start_again(&self, call: &Call<'_, B>) -> bool {
        let donated = self.description.donated_parameters.iter();
        let copied = donated.map(|&index| self.parameters[index].byte_size.max(ALLOCATION_BYTES));
        !self.description.has_effects
            && copied.fold(0, usize::saturating_add).saturating_mul(call.devices.len()) <= MOST_COPIED_BYTES
    }

    fn is_trusted(&self) -> bool {
        let count = &self.distrusted_launches;
        count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1)).is_err()
    }

    fn run_here(&self, call: &Call<'_, B>, inputs: Values<B>, cancelled: &AtomicBool) -> Result<Launched<B>> {
        let outcome =
            self.run(call.devices, inputs, cancelled, call.host.unwrap_or(&NoChannels), &call.user_data)?;
        let result_count = call.devices.len() * self.results.len();
        if let Some(Ok(())) = outcome.done.poll() {
            let mut results = SmallVec::with_capacity(result_count);
            for list in outcome.results {
                list.into_iter().for_each(|value| results.push(Contents::Ready(value)));
            }
            return Ok((results, Event::ready()));
        }
        let (producer, results, ready) = Producer::new(result_count, None);
        producer.define(outcome.results.into_iter().flatten(), outcome.done);
        Ok((results.into(), ready))
    }

    /// Arguments are donated only afterwards, so the back end leaves them as they are.
    #[inline(never)]
    fn run_while_short(self: &Arc<Self>, call: Call<'_, B>, inputs: Values<B>) -> Result<Launched<B>> {
        let ended = overrun::with_time_limit(|is_overdue| {
            let outcome = self.run_here(&call, inputs, is_overdue);
            (outcome.is_ok() || !is_overdue.load(Ordering::Relaxed)).then_some(outcome)
        });
        let Some(outcome) = ended.flatten() else {
            self.distrusted_launches.store(DISTRUSTED_LAUNCHES, Ordering::Relaxed);
            return self.launch(call);
        };
        self.donate(&call);
        outcome
    }

    /// After Ctrl-C the results fail and the call does not, so that the caller meets the interrupt and no other error.
    #[inline(never)]
    fn run_until_interrupted(&self, call: &Call<'_, B>, inputs: Values<B>) -> Result<Launched<B>> {
        let mut earlier = inputs.iter().filter_map(Contents::progress);
        if let Err(error) =
            earlier.try_for_each(|progress| progress.wait_unless_interrupted(&progress.defined))
        {
            return Ok(self.failed(call, error));
        }
        let _turn = match self.take_turn() {
            Some((before, turn)) => {
                if let Err(error) = interrupt::wait_until(|timeout| before.wait_for(timeout).is_some()) {
                    before.on_ready(move |_| drop(turn));
                    return Ok(self.failed(call, error));
                }
                Some(turn)
            }
            None => None,
        };
        self.donate(call);
        let watch = Watch::start();
        let outcome = self.run_here(call, inputs, watch.flag());
        outcome.or_else(|error| Ok(self.failed(call, watch.interruption().ok_or(error)?)))
    }

    #[inline(never)]
    fn enqueue(self: &Arc<Self>, call: Call<'_, B>, inputs: Values<B>, mut after: Vec<Event>) -> Launched<B> {
        self.donate(&call);
        let (before, turn) = self.take_turn().unzip();
        after.extend(before);
        let counted = u32::from(after.is_empty());
        let (queue, result_count) = (self.client.queue(), call.devices.len() * self.results.len());
        let is_pure = !self.is_joint() && !self.description.has_effects && result_count > 0;
        let control = Arc::new(Control { is_pure, ..Control::default() });
        let (producer, results, ready) = Producer::new(result_count, Some((queue.clone(), control.clone())));
        let (executable, devices, user_data) = (self.clone(), call.devices.to_vec(), call.user_data);
        self.queued_launches.fetch_add(counted, Ordering::Relaxed);
        let run = move |control: &Control| {
            let outcome = match cancellation(control) {
                None => executable.run(&devices, inputs, &control.cancelled, &NoChannels, &user_data),
                Some(error) => {
                    drop(inputs);
                    Err(error)
                }
            };
            executable.queued_launches.fetch_sub(counted, Ordering::Release);
            drop(turn);
            match outcome {
                Ok(outcome) => producer.define(outcome.results.into_iter().flatten(), outcome.done),
                Err(error) => producer.fail(cancellation(control).unwrap_or(error)),
            }
            drop(executable);
        };
        let lanes: SmallVec<[_; 4]> = call.devices.iter().map(|device| Lane::Launches(device.id)).collect();
        queue.submit(&lanes, &Event::all(after), QueuedWork { control, run: Box::new(run) });
        (results.into(), ready)
    }

    fn failed(&self, call: &Call<'_, B>, error: Error) -> Launched<B> {
        let (producer, results, ready) = Producer::new(call.devices.len() * self.results.len(), None);
        producer.fail(error);
        (results.into(), ready)
    }

    /// For a joint launch: the end of the one before, and a promise that lets the next one start when it is dropped.
    fn take_turn(&self) -> Option<(Event, Promise)> {
        self.is_joint().then(|| {
            let (finished, promise) = Event::pending();
            (std::mem::replace(&mut *lock(&self.client.last_joint_launch), finished), promise)
        })
    }

    /// Whether other processes take part in its launches.
    fn is_joint(&self) -> bool {
        self.local_devices.len() < self.options.devices.len()
    }

    fn check_arguments(&self, call: &Call<'_, B>) -> Result<Values<B>> {
        let (name, count) = (&self.description.name, self.parameters.len());
        if call.arguments.len() != call.devices.len() * count {
            let given = call.arguments.len() / call.devices.len().max(1);
            return Err(Error::invalid_argument(format!(
                "{name} takes {count} arguments, and was given {given}"
            )));
        }
        let mut inputs = SmallVec::with_capacity(call.arguments.len());
        for (position, device) in call.devices.iter().enumerate() {
            for (index, (buffer, wanted)) in
                call.arguments[position * count..].iter().zip(&self.parameters).enumerate()
            {
                let refuse =
                    |problem| Error::invalid_argument(format!("argument {index} of {name}: {problem}"));
                if !Arc::ptr_eq(&buffer.client, &self.client) {
                    return Err(refuse("the buffer belongs to another client".to_owned()));
                }
                if buffer.place.device != device.id {
                    let actual = buffer.place.device;
                    return Err(refuse(format!(
                        "the buffer is on device {actual}, not on device {}",
                        device.id
                    )));
                }
                if buffer.form.array != wanted.array {
                    return Err(refuse(format!("expected {}, and got {}", wanted.array, buffer.form.array)));
                }
                let contents = match buffer.form.is_stored_like(wanted) {
                    true => buffer.contents(),
                    false => buffer.copy_as(wanted, buffer.place).and_then(|copy| copy.contents()),
                };
                inputs.push(contents.map_err(|error| refuse(error.to_string()))?);
            }
        }
        Ok(inputs)
    }

    fn donate(&self, call: &Call<'_, B>) {
        let donated = &self.description.donated_parameters;
        if donated.is_empty() {
            return;
        }
        let mut kept = call.kept.to_vec();
        kept.sort_unstable();
        for &index in donated.iter().filter(|&&index| kept.binary_search(&(index as i64)).is_err()) {
            call.arguments
                .iter()
                .skip(index)
                .step_by(self.parameters.len())
                .for_each(|buffer| buffer.delete());
        }
    }

    /// Runs the back end, on inputs that are all defined.
    fn run(
        &self,
        devices: &[LaunchDevice],
        inputs: Values<B>,
        cancelled: &AtomicBool,
        host: &dyn HostChannels,
        user_data: &UserData,
    ) -> Result<Outcome<B::Buffer>> {
        let backend = &self.client.backend;
        let withdraw = |cause: &Error| {
            if self.is_joint() {
                _ = catch_panic(|| {
                    backend.withdraw(&self.inner, cause, cancelled);
                    Ok(())
                });
            }
        };
        // An input that is defined may still fail, and then so must the results.
        let mut unfinished = Vec::new();
        for progress in inputs.iter().filter_map(Contents::progress) {
            progress
                .ready
                .poll()
                .unwrap_or_else(|| {
                    progress.ready.add_to(&mut unfinished);
                    Ok(())
                })
                .inspect_err(withdraw)?;
        }
        let (mut inputs, mut arguments) = (inputs.into_iter(), Vec::with_capacity(devices.len()));
        for _ in devices {
            // The spare room lets a back end add the results and its scratch memory without reallocating.
            let mut list = Vec::with_capacity(self.parameters.len() + self.results.len() + 2);
            for input in inputs.by_ref().take(self.parameters.len()) {
                list.push(input.into_defined().inspect_err(withdraw)?);
            }
            arguments.push(list);
        }
        let launch = Launch { devices, arguments, cancelled, host, user_data };
        let mut outcome = catch_panic(|| backend.execute(&self.inner, launch))?;
        if outcome.results.len() != devices.len()
            || outcome.results.iter().any(|list| list.len() != self.results.len())
        {
            let name = &self.description.name;
            return Err(Error::internal(format!("the back end gave {name} the wrong number of results")));
        }
        if !unfinished.is_empty() {
            unfinished.push(outcome.done);
            outcome.done = Event::all(unfinished);
        }
        Ok(outcome)
    }
}

/// The error of a job that is cancelled.
pub(crate) fn cancellation(control: &Control) -> Option<Error> {
    control.cancelled.load(Ordering::Relaxed).then(|| {
        let unwanted = control.unwanted.load(Ordering::Relaxed);
        let reason = if unwanted { "its results were dropped" } else { "its client was destroyed" };
        Error::new(Code::Cancelled, format!("the computation was cancelled, because {reason}"))
    })
}

/// The error for a host transfer that the caller did not prepare for.
pub(crate) fn missing_channel(channel: i64) -> Error {
    Error::invalid_argument(format!(
        "the program uses host channel {channel}, and the caller gave no callback for it"
    ))
}

pub(crate) struct NoChannels;

impl HostChannels for NoChannels {
    fn send(&self, _device: usize, channel: i64, _data: &[u8]) -> Result<()> {
        Err(missing_channel(channel))
    }

    fn recv(&self, _device: usize, channel: i64, _data: &mut [u8]) -> Result<()> {
        Err(missing_channel(channel))
    }
}
