//! Decides which of the queued jobs may start.
//!
//! A lane runs one job at a time: the oldest of those whose inputs exist. A job that needs several lanes takes them
//! all at once, when it is next in each. The oldest such job of all is next in all its lanes, so none waits for ever.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use smallvec::SmallVec;

/// What a job needs to itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// The launches of the device with this id.
    Launches(usize),
    /// The copies to it, which wait for no launch but the one that makes their source.
    Copies(usize),
}

/// Jobs are numbered in the order in which they came.
pub(crate) type JobId = u64;

/// A lane, and the number of times that [`Lanes::set_aside`] had been called when the job came.
type Key = (Lane, usize);

struct Entry<Job> {
    keys: SmallVec<[Key; 1]>,
    job: Job,
}

#[derive(Default)]
struct LaneState {
    waiting_count: usize,
    /// The waiting jobs whose inputs exist.
    runnable: BTreeSet<JobId>,
    is_busy: bool,
}

pub(crate) struct Lanes<Job> {
    /// Only those that are busy, or waited for.
    lanes: BTreeMap<Key, LaneState>,
    waiting: BTreeMap<JobId, Entry<Job>>,
    /// Jobs that hold their lanes, and lack only a thread.
    startable: VecDeque<(JobId, Job)>,
    held: BTreeMap<JobId, SmallVec<[Key; 1]>>,
    next_id: JobId,
    epoch: usize,
}

impl<Job> Default for Lanes<Job> {
    fn default() -> Self {
        let (lanes, waiting, startable, held) = Default::default();
        Self { lanes, waiting, startable, held, next_id: 0, epoch: 0 }
    }
}

impl<Job> Lanes<Job> {
    /// Adds a job whose inputs may not exist yet. Its lanes are all different.
    pub(crate) fn add(&mut self, lanes: &[Lane], job: Job) -> JobId {
        let keys: SmallVec<_> = lanes.iter().map(|&lane| (lane, self.epoch)).collect();
        keys.iter().for_each(|&key| self.lanes.entry(key).or_default().waiting_count += 1);
        self.next_id += 1;
        self.waiting.insert(self.next_id, Entry { keys, job });
        self.next_id
    }

    /// Notes that a job's inputs exist, unless it has been removed.
    pub(crate) fn mark_runnable(&mut self, id: JobId) {
        let Some(entry) = self.waiting.get(&id) else { return };
        entry.keys.iter().for_each(|&key| _ = self.lanes.entry(key).or_default().runnable.insert(id));
        self.try_start(id);
    }

    /// A job to run. It holds its lanes until [`release`](Self::release).
    pub(crate) fn take(&mut self) -> Option<(JobId, Job)> {
        self.startable.pop_front()
    }

    pub(crate) fn release(&mut self, id: JobId) {
        let keys = self.held.remove(&id).unwrap_or_default();
        keys.iter().for_each(|&key| self.lanes.entry(key).or_default().is_busy = false);
        self.move_on(&keys);
    }

    /// Takes out a job, if it is still waiting.
    pub(crate) fn remove(&mut self, id: JobId) -> Option<Job> {
        let Entry { keys, job } = self.leave(id)?;
        self.move_on(&keys);
        Some(job)
    }

    /// Later jobs get new lanes, and so wait for none of those that are here now.
    pub(crate) fn set_aside(&mut self) {
        self.epoch += 1;
    }

    /// The most jobs that a new one would find waiting in any of `lanes`.
    pub(crate) fn longest_line(&self, lanes: &[Lane]) -> usize {
        let states = lanes.iter().filter_map(|&lane| self.lanes.get(&(lane, self.epoch)));
        states.map(|state| state.waiting_count).max().unwrap_or(0)
    }

    pub(crate) fn has_startable(&self) -> bool {
        !self.startable.is_empty()
    }

    /// Whether any job holds its lanes.
    pub(crate) fn is_busy(&self) -> bool {
        !self.held.is_empty()
    }

    fn leave(&mut self, id: JobId) -> Option<Entry<Job>> {
        let entry = self.waiting.remove(&id)?;
        for &key in &entry.keys {
            let state = self.lanes.entry(key).or_default();
            state.waiting_count -= 1;
            state.runnable.remove(&id);
        }
        Some(entry)
    }

    fn try_start(&mut self, id: JobId) {
        let is_next = |key| !self.lanes[key].is_busy && self.lanes[key].runnable.first() == Some(&id);
        if !self.waiting.get(&id).is_some_and(|entry| entry.keys.iter().all(is_next)) {
            return;
        }
        let Some(Entry { keys, job }) = self.leave(id) else { return };
        keys.iter().for_each(|&key| self.lanes.entry(key).or_default().is_busy = true);
        self.held.insert(id, keys);
        self.startable.push_back((id, job));
    }

    /// Starts what is next in each of these lanes, if it can start.
    fn move_on(&mut self, keys: &[Key]) {
        // A job that is next in hundreds of lanes is tried once.
        let mut tried = None;
        for key in keys {
            let state = &self.lanes[key];
            match state.runnable.first().copied() {
                _ if state.is_busy => {}
                Some(id) if tried.replace(id) != Some(id) => self.try_start(id),
                None if state.waiting_count == 0 => _ = self.lanes.remove(key),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Jobs come, get their inputs, are removed and end in a random order, beside a plain list of the same.
    #[test]
    fn a_job_starts_exactly_when_nothing_older_or_running_needs_its_lanes() {
        struct Known {
            id: JobId,
            devices: u8,
            is_runnable: bool,
            is_running: bool,
        }
        for seed in 0..50 {
            let (mut random, mut lanes) = (fastrand::Rng::with_seed(seed), Lanes::default());
            let mut known = Vec::<Known>::new();
            for step in 0.. {
                if step < 200 && random.u8(..5) < 2 {
                    let devices = if random.bool() { 1 << random.u8(..5) } else { random.u8(1..32) };
                    let needs: Vec<_> =
                        (0..5).filter(|at| devices >> at & 1 == 1).map(Lane::Launches).collect();
                    let id = lanes.add(&needs, ());
                    known.push(Known { id, devices, is_runnable: false, is_running: false });
                } else if let Some(at) = random.choice(0..known.len()) {
                    if known[at].is_running {
                        lanes.release(known.remove(at).id);
                    } else if random.u8(..8) == 0 {
                        assert!(lanes.remove(known.remove(at).id).is_some());
                    } else if !std::mem::replace(&mut known[at].is_runnable, true) {
                        lanes.mark_runnable(known[at].id);
                    }
                } else if step >= 200 {
                    break;
                }
                let may_start = |job: &&Known| {
                    let is_ahead =
                        |other: &Known| other.is_running || (other.is_runnable && other.id < job.id);
                    job.is_runnable
                        && !known.iter().any(|other| is_ahead(other) && other.devices & job.devices != 0)
                };
                let expected: BTreeSet<_> = known.iter().filter(may_start).map(|job| job.id).collect();
                let started: BTreeSet<_> = std::iter::from_fn(|| lanes.take()).map(|(id, ())| id).collect();
                assert_eq!(started, expected, "seed {seed}, step {step}");
                known.iter_mut().for_each(|job| job.is_running |= started.contains(&job.id));
            }
            assert!(lanes.lanes.is_empty() && !lanes.is_busy());
        }
    }
}
