//! A fork-join pool that costs a small job about a microsecond and sleeps when idle.
//!
//! One job at a time has the workers. A caller that finds them taken, whether by another thread or by the job
//! it is part of, runs its tasks itself, so no call ever waits for a call other than its own.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::Generation;
use crate::cancel::Cancellation;
use crate::float_mode::FloatMode;
use crate::sync::{AtomicBool, AtomicPtr, AtomicUsize, lock, nap, spin_until, thread};

/// Threads that share the tasks of a job.
pub struct Threads {
    count: usize,
    taken: AtomicBool,
    /// Only initialised while `taken` is held, so nobody blocks on it.
    workers: OnceLock<Workers>,
}

struct Workers {
    mailbox: Arc<Mailbox>,
    workers: Vec<thread::JoinHandle<()>>,
    generation: Generation,
}

/// Where the caller posts a job for the workers.
struct Mailbox {
    /// Changes whenever there is news.
    epoch: AtomicUsize,
    job: AtomicPtr<Batch<'static>>,
    /// The workers that may hold a reference to `job`.
    readers: AtomicUsize,
    closed: AtomicBool,
    asleep: Box<[AtomicBool]>,
}

struct Batch<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    next: AtomicUsize,
    mode: FloatMode,
    cancellation: Cancellation,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Threads {
    /// A pool of `count` threads, the caller included. Workers start with the first job that can use them.
    pub fn new(count: usize) -> Self {
        Self { count: count.max(1), taken: AtomicBool::new(false), workers: OnceLock::new() }
    }

    /// The processors that this process may use, given its affinity and its container's quota.
    pub fn default_count() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// The number of threads, the caller included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have.
    ///
    /// Tasks run in the caller's floating-point mode. They may run one after another, so they must not wait
    /// for each other. If one panics, tasks that have not started are dropped and the panic resumes here.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if tasks < 2 || self.count < 2 || self.taken.swap(true, Acquire) {
            return (0..tasks).for_each(task);
        }
        let next = AtomicUsize::new(0);
        let (mode, cancellation) = (FloatMode::current(), Cancellation::current());
        let job = Batch { task, tasks, next, mode, cancellation, panic: Mutex::new(None) };
        let workers = self.workers.get_or_init(|| Workers::start(self.count - 1));
        if workers.is_alive() {
            workers.share(&job);
        } else {
            job.work();
        }
        self.taken.store(false, Release);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }

    /// The same, for tasks that may fail. After the first error, no more start.
    pub fn try_run<E: Send + Sync>(
        &self,
        tasks: usize,
        task: &(dyn Fn(usize) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let failure = OnceLock::new();
        self.run(tasks, &|number| {
            if failure.get().is_none()
                && let Err(error) = task(number)
            {
                _ = failure.set(error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Gives each item to one call of `task`.
    pub fn for_each<T: Send>(&self, items: impl IntoIterator<Item = T>, task: impl Fn(T) + Sync) {
        let items: Vec<_> = items.into_iter().map(|item| Mutex::new(Some(item))).collect();
        self.run(items.len(), &|index| {
            let item = lock(&items[index]).take();
            task(item.expect("each task runs once"));
        });
    }
}

impl std::fmt::Debug for Threads {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Threads").field("count", &self.count).finish_non_exhaustive()
    }
}

impl Batch<'_> {
    fn work(&self) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            loop {
                let index = self.next.fetch_add(1, Relaxed);
                if index >= self.tasks {
                    break;
                }
                (self.task)(index);
            }
        }));
        if let Err(payload) = outcome {
            self.next.store(self.tasks, Relaxed);
            lock(&self.panic).get_or_insert(payload);
        }
    }
}

impl Workers {
    fn start(count: usize) -> Self {
        let mailbox = Arc::new(Mailbox {
            epoch: AtomicUsize::new(0),
            job: AtomicPtr::new(ptr::null_mut()),
            readers: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            asleep: (0..count).map(|_| AtomicBool::new(false)).collect(),
        });
        // If the system refuses a thread, the job is shared among fewer.
        let workers = (0..count)
            .map_while(|index| {
                let mailbox = Arc::clone(&mailbox);
                thread::Builder::new()
                    .name(format!("ferrule-{index}"))
                    .spawn(move || mailbox.serve(index))
                    .ok()
            })
            .collect();
        Self { mailbox, workers, generation: Generation::current() }
    }

    fn is_alive(&self) -> bool {
        !self.generation.is_inherited()
    }

    fn share(&self, job: &Batch<'_>) {
        let mailbox = &*self.mailbox;
        mailbox.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        mailbox.epoch.fetch_add(1, SeqCst);
        for (worker, asleep) in self.workers.iter().zip(&mailbox.asleep).take(job.tasks - 1) {
            if asleep.load(SeqCst) {
                worker.thread().unpark();
            }
        }
        job.work();
        mailbox.job.store(ptr::null_mut(), SeqCst);
        let finished = || mailbox.readers.load(SeqCst) == 0;
        if !spin_until(finished) {
            while !finished() {
                nap();
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let workers = std::mem::take(&mut self.workers);
        if !self.is_alive() {
            // The handles name threads of the parent process.
            return std::mem::forget(workers);
        }
        self.mailbox.closed.store(true, SeqCst);
        self.mailbox.epoch.fetch_add(1, SeqCst);
        workers.iter().for_each(|worker| worker.thread().unpark());
        workers.into_iter().for_each(|worker| _ = worker.join());
    }
}

impl Mailbox {
    fn serve(&self, index: usize) {
        let mut seen = 0;
        loop {
            let has_news = || self.epoch.load(SeqCst) != seen;
            if !spin_until(has_news) {
                self.asleep[index].store(true, SeqCst);
                while !has_news() {
                    thread::park();
                }
                self.asleep[index].store(false, SeqCst);
            }
            seen = self.epoch.load(SeqCst);
            if self.closed.load(SeqCst) {
                return;
            }
            self.readers.fetch_add(1, SeqCst);
            // SAFETY: the caller withdraws the job and then waits for `readers` to reach zero before it lets
            // the job go. We were counted before this load, so a job that we see outlives our use of it.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                job.mode.install();
                // SAFETY: the flag outlives the job.
                unsafe { job.cancellation.around(|| job.work()) };
            }
            self.readers.fetch_sub(1, SeqCst);
        }
    }
}
