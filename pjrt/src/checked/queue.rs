//! The workers that run long launches, so that the caller can go on.
//!
//! Each device takes its launches in turn ([`Lanes`]), and there is a worker for each that is running. Workers
//! start when they are needed, and end when they have long been idle. They never run a host callback, so they
//! never wait for Python. Jobs are run and dropped with no lock held.
//!
//! Work is not skipped merely because its results were dropped, or a timing loop would measure one run in a
//! hundred. It is cancelled when someone waited for a result, gave up (Ctrl-C), and dropped it; the unwanted
//! jobs that were in flight then go with it. A result that is kept may be all that is left of hours of work, so
//! its job goes on, but holds up no later one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::lanes::{JobId, Lane, Lanes};
use super::{interrupt, process};
use crate::Event;
use crate::error::catch_panic;
use crate::event::lock;

/// A caller this far ahead of a device waits, since each waiting job keeps its inputs alive.
const MAX_WAITING_JOBS: usize = 32;
/// One idle worker stays awake for about the time that Python needs to look at a result and launch again.
const SPIN: Duration = Duration::from_micros(100);
/// Starting a thread again costs nothing beside a pause this long.
const IDLE_LIFETIME: Duration = Duration::from_secs(5);
/// jaxlib first looks for signals when it has waited so long. Asking whether a result is ready looks like a wait too.
const SHORTEST_FAILED_WAIT: Duration = Duration::from_millis(200);
/// How long the end of a client waits for a back end to notice its cancellation.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    /// The waits that this thread has begun, oldest first.
    static WAITS: RefCell<VecDeque<Wait>> = const { RefCell::new(VecDeque::new()) };
}

struct Wait {
    queue: Weak<Queue>,
    end_of_job: Event,
    start: Instant,
}

/// The flags of one job.
#[derive(Default)]
pub(crate) struct Control {
    pub(crate) cancelled: AtomicBool,
    /// It has no purpose but its results.
    pub(crate) is_pure: bool,
    /// It is pure, and all its results were dropped.
    pub(crate) unwanted: AtomicBool,
    /// It may be cancelled once it is unwanted.
    pub(crate) expendable: AtomicBool,
}

pub(crate) struct QueuedWork {
    pub(crate) control: Arc<Control>,
    pub(crate) run: Box<dyn FnOnce(&Control) + Send>,
}

impl QueuedWork {
    fn finish(self) {
        let outcome = catch_panic(|| {
            (self.run)(&self.control);
            Ok(())
        });
        outcome.unwrap_or_else(|error| log::error!("in a worker: {error}"));
    }
}

#[derive(Default)]
struct State {
    lanes: Lanes<QueuedWork>,
    /// Those of all jobs that wait or run.
    controls: BTreeMap<JobId, Arc<Control>>,
    /// Cancelled jobs that have left their lanes.
    discarded: Vec<QueuedWork>,
    worker_count: usize,
    /// Workers that will look for a job before they sleep.
    searcher_count: usize,
    /// The last to fall asleep is the first to be woken, so that the spare ones grow old.
    sleepers: Vec<Thread>,
    /// Threads that wait on [`Queue::progress`].
    watchers: usize,
    /// Some thread is finishing the discarded jobs, and will see any that are added.
    sweeping: bool,
    closed: bool,
}

type Locked<'a> = MutexGuard<'a, State>;

pub(crate) struct Queue {
    state: Mutex<State>,
    /// Counts the times that a job was left for a searching worker, which spins on it.
    offers: AtomicUsize,
    progress: Condvar,
    has_started: Once,
}

impl Queue {
    pub(crate) fn new() -> Arc<Self> {
        let (state, offers, progress) = Default::default();
        Arc::new(Self { state, offers, progress, has_started: Once::new() })
    }

    /// The job runs once `after` is complete, well or badly, and it has `lanes`; or else once it is cancelled.
    pub(crate) fn submit(self: &Arc<Self>, lanes: &[Lane], after: &Event, job: QueuedWork) {
        set_aside_after_failed_waits();
        let mut state = lock(&self.state);
        let mut is_interrupted = false;
        if Self::is_full(&state, lanes) {
            drop(state);
            is_interrupted = interrupt::wait_until(|timeout| self.wait_for_room(lanes, timeout)).is_err();
            state = lock(&self.state);
        }
        if state.closed {
            drop(state);
            job.control.cancelled.store(true, Ordering::Relaxed);
            return job.finish();
        }
        let control = job.control.clone();
        let id = state.lanes.add(lanes, job);
        if is_interrupted {
            control.expendable.store(true, Ordering::SeqCst);
            state.lanes.set_aside();
        }
        state.controls.insert(id, control);
        drop(state);
        let queue = self.clone();
        after.on_ready(move |_| {
            let mut state = lock(&queue.state);
            state.lanes.mark_runnable(id);
            queue.offer(state);
        });
    }

    /// Waiting is safe only while the workers can get on without this thread.
    fn is_full(state: &State, lanes: &[Lane]) -> bool {
        state.lanes.longest_line(lanes) >= MAX_WAITING_JOBS && state.lanes.is_busy() && !IS_WORKER.get()
    }

    fn wait_for_room(&self, lanes: &[Lane], timeout: Duration) -> bool {
        self.watch(timeout, |state| !Self::is_full(state, lanes))
    }

    /// Whether `condition` came to hold in time.
    fn watch(&self, timeout: Duration, condition: impl Fn(&State) -> bool) -> bool {
        let mut state = lock(&self.state);
        state.watchers += 1;
        let waited = self.progress.wait_timeout_while(state, timeout, |state| !condition(state));
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.watchers -= 1;
        condition(&state)
    }

    /// Sees to it that some worker will look at the jobs that can start. That one does the same for the rest, so a
    /// burst of short jobs starts few threads.
    fn offer(self: &Arc<Self>, mut state: Locked<'_>) {
        if !state.lanes.has_startable() {
            return;
        }
        if state.searcher_count > 0 {
            drop(state);
            self.offers.fetch_add(1, Ordering::Release);
            return;
        }
        state.searcher_count += 1;
        if let Some(sleeper) = state.sleepers.pop() {
            drop(state);
            return sleeper.unpark();
        }
        state.worker_count += 1;
        drop(state);
        // Handlers run in reverse, so this one comes before those of all that the first launch has loaded.
        self.has_started.call_once(|| process::close_at_exit(self));
        let queue = self.clone();
        let builder = thread::Builder::new().name("ferrule-launch".into()).stack_size(STACK_BYTES);
        if let Err(error) = builder.spawn(move || queue.work()) {
            log::warn!("devices must take turns, for want of a thread: {error}");
            self.work_without_thread();
        }
    }

    /// Takes the place of a worker that could not start, unless another one will come to its jobs.
    fn work_without_thread(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        while let Some((id, job)) = (state.worker_count == 1).then(|| state.lanes.take()).flatten() {
            drop(state);
            state = self.run(id, job);
        }
        state.worker_count -= 1;
        state.searcher_count -= 1;
        if let Some(sleeper) = state.sleepers.pop() {
            state.searcher_count += 1;
            sleeper.unpark();
        }
    }

    fn run(&self, id: JobId, job: QueuedWork) -> Locked<'_> {
        job.finish();
        let mut state = lock(&self.state);
        state.lanes.release(id);
        state.controls.remove(&id);
        if state.watchers > 0 {
            self.progress.notify_all();
        }
        state
    }

    /// A worker counts as searching from the moment at which it is started or woken.
    fn work(self: &Arc<Self>) {
        IS_WORKER.set(true);
        let mut state = lock(&self.state);
        let mut may_spin = false;
        loop {
            if let Some((id, job)) = state.lanes.take() {
                state.searcher_count -= 1;
                self.offer(state);
                state = self.run(id, job);
                state.searcher_count += 1;
                may_spin = true;
            } else if std::mem::take(&mut may_spin) && state.searcher_count == 1 {
                let (seen, start) = (self.offers.load(Ordering::Acquire), Instant::now());
                drop(state);
                while self.offers.load(Ordering::Acquire) == seen && start.elapsed() < SPIN {
                    thread::yield_now();
                }
                state = lock(&self.state);
            } else {
                state.searcher_count -= 1;
                let Some(woken) = self.sleep(state) else { return };
                state = woken;
            }
        }
    }

    /// `None` if the worker is to end.
    fn sleep<'a>(&'a self, mut state: Locked<'a>) -> Option<Locked<'a>> {
        let (this, start) = (thread::current(), Instant::now());
        state.sleepers.push(this.clone());
        while let Some(position) = state.sleepers.iter().rposition(|sleeper| sleeper.id() == this.id()) {
            let Some(timeout) = IDLE_LIFETIME.checked_sub(start.elapsed()).filter(|_| !state.closed) else {
                state.sleepers.remove(position);
                state.worker_count -= 1;
                return None;
            };
            drop(state);
            thread::park_timeout(timeout);
            state = lock(&self.state);
        }
        Some(state)
    }

    /// Notes that this thread is about to wait for a job. If it submits another before that one ends, it has given up.
    pub(crate) fn note_wait(self: &Arc<Self>, end_of_job: &Event) {
        _ = WAITS.try_with(|waits| {
            let mut waits = waits.borrow_mut();
            while waits.front().is_some_and(|wait| wait.end_of_job.poll().is_some()) {
                waits.pop_front();
            }
            if !waits.back().is_some_and(|wait| wait.end_of_job.is(end_of_job)) {
                let (queue, end_of_job) = (Arc::downgrade(self), end_of_job.clone());
                waits.push_back(Wait { queue, end_of_job, start: Instant::now() });
            }
        });
    }

    /// Keeps the jobs that are in flight from holding up later ones.
    pub(crate) fn set_aside(&self) {
        lock(&self.state).lanes.set_aside();
    }

    /// Someone gave up on a job: cancels each job in flight that is unwanted, or becomes so.
    pub(crate) fn abandon(self: &Arc<Self>) {
        self.cancel(|control| {
            control.expendable.store(true, Ordering::SeqCst);
            control.unwanted.load(Ordering::SeqCst)
        });
    }

    /// Cancels everything, and gives the running jobs some time to stop.
    pub(crate) fn close(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.closed = true;
        state.sleepers.iter().for_each(Thread::unpark);
        drop(state);
        self.cancel(|_| true);
        if !IS_WORKER.get() {
            self.watch(CLOSE_TIMEOUT, |state| !state.lanes.is_busy());
        }
    }

    /// Waiting jobs are finished here, because they may hold the last results of one that is running.
    fn cancel(self: &Arc<Self>, chosen: impl Fn(&Control) -> bool) {
        let mut state = lock(&self.state);
        let State { controls, lanes, discarded, .. } = &mut *state;
        controls.retain(|&id, control| {
            if !chosen(control) {
                return true;
            }
            control.cancelled.store(true, Ordering::Relaxed);
            discarded.extend(lanes.remove(id));
            false
        });
        if !std::mem::replace(&mut state.sweeping, true) {
            while let Some(job) = state.discarded.pop() {
                drop(state);
                job.finish();
                state = lock(&self.state);
            }
            state.sweeping = false;
        }
        self.progress.notify_all();
        self.offer(state);
    }
}

fn set_aside_after_failed_waits() {
    _ = WAITS.try_with(|waits| {
        let mut waits = waits.borrow_mut();
        while let Some(wait) = waits.front() {
            if wait.end_of_job.poll().is_none() {
                if wait.start.elapsed() < SHORTEST_FAILED_WAIT {
                    return;
                }
                wait.queue.upgrade().inspect(|queue| queue.set_aside());
            }
            waits.pop_front();
        }
    });
}
