//! The pool's own source under loom, which tries each order of its threads' steps, up to a few preemptions.

#![allow(dead_code)] // Only part of the pool is run here.

#[path = "../src/cancel.rs"]
mod cancel;
#[path = "../src/float_mode.rs"]
mod float_mode;
#[path = "../src/graph.rs"]
mod graph;
#[path = "../src/job.rs"]
mod job;
#[path = "../src/parts.rs"]
mod parts;
#[path = "../src/pool.rs"]
mod pool;
#[path = "../src/seat.rs"]
mod seat;

mod sync {
    use std::cell::Cell;
    use std::collections::VecDeque;
    use std::sync::atomic::Ordering;

    use loom::sync::atomic;
    pub use loom::sync::{Condvar, Mutex};
    pub use loom::thread;

    loom::thread_local! {
        pub static POSITION: Cell<*const ()> = Cell::new(std::ptr::null());
    }

    /// Loom takes `SeqCst` for `AcqRel` but in a fence, so each such load gets one before it.
    macro_rules! fenced {
        ($name:ident $(<$pointee:ident>)?, $value:ty) => {
            pub struct $name$(<$pointee>)?(atomic::$name$(<$pointee>)?);

            impl$(<$pointee>)? $name$(<$pointee>)? {
                pub fn new(value: $value) -> Self {
                    Self(atomic::$name::new(value))
                }

                pub fn load(&self, order: Ordering) -> $value {
                    if order == Ordering::SeqCst {
                        atomic::fence(order);
                    }
                    self.0.load(order)
                }
            }

            impl$(<$pointee>)? std::ops::Deref for $name$(<$pointee>)? {
                type Target = atomic::$name$(<$pointee>)?;

                fn deref(&self) -> &Self::Target {
                    &self.0
                }
            }
        };
    }

    fenced!(AtomicBool, bool);
    fenced!(AtomicUsize, usize);
    fenced!(AtomicU64, u64);
    fenced!(AtomicPtr<T>, *mut T);

    pub struct ArrayQueue<T>(Mutex<VecDeque<T>>);

    impl<T> ArrayQueue<T> {
        pub fn new(_capacity: usize) -> Self {
            Self(Mutex::default())
        }

        pub fn push(&self, item: T) -> Result<(), T> {
            self.0.lock().unwrap().push_back(item);
            Ok(())
        }

        pub fn pop(&self) -> Option<T> {
            self.0.lock().unwrap().pop_front()
        }

        pub fn is_empty(&self) -> bool {
            self.0.lock().unwrap().is_empty()
        }
    }

    pub fn spawn(_name: String, work: impl FnOnce() + Send + 'static) -> Option<thread::JoinHandle<()>> {
        Some(thread::spawn(work))
    }

    /// Without spinning, a lost wake-up is a deadlock, which loom reports.
    pub fn spin_until(_condition: impl FnMut() -> bool) -> bool {
        false
    }
}

use std::sync::Arc;

use ferrule_threads::lock;
use graph::{GraphRun, TaskGraph};
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use parts::Parts;
use pool::Pool;

/// Loom fails if two uses of a count are not ordered.
#[derive(Default)]
struct Counts([UnsafeCell<usize>; 4]);

// SAFETY: loom runs one thread at a time.
unsafe impl Sync for Counts {}

impl Counts {
    fn add_one(&self, at: usize) {
        // SAFETY: loom checks that the access is exclusive.
        self.0[at].with_mut(|count| unsafe { *count += 1 });
    }

    fn get(&self, at: usize) -> usize {
        // SAFETY: loom checks that no write is under way.
        self.0[at].with(|count| unsafe { *count })
    }
}

/// Each task runs once, and the caller sees what it wrote.
fn run_job(pool: &Pool) {
    let counts = &Counts::default();
    assert!(pool.share(&Parts::new(2, 2, &|task| counts.add_one(task))));
    assert_eq!([counts.get(0), counts.get(1)], [1, 1]);
}

/// Runs `test` on a pool that has one worker, which must end afterwards.
fn model(preemptions: usize, test: impl Fn(&Arc<Pool>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 100_000);
    builder.check(move || {
        let pool = Arc::new(Pool::new(2));
        let workers = pool.start_workers();
        test(&pool);
        pool.close();
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}

#[test]
fn one_job_follows_another() {
    model(2, |pool| (0..2).for_each(|_| run_job(pool)));
}

#[test]
fn two_callers_share_the_pool() {
    model(1, |pool| {
        let other = loom::thread::spawn({
            let pool = pool.clone();
            move || run_job(&pool)
        });
        run_job(pool);
        other.join().unwrap();
    });
}

#[test]
fn a_task_may_start_a_job() {
    model(2, |pool| assert!(pool.share(&Parts::new(2, 2, &|task| (0..task).for_each(|_| run_job(pool))))));
}

#[test]
fn an_idle_worker_never_misses_a_job() {
    model(2, |pool| {
        let (arrived, changed) = (Mutex::new(0), Condvar::new());
        let meet = |_| {
            let mut arrived = arrived.lock().unwrap();
            *arrived += 1;
            changed.notify_all();
            while *arrived < 2 {
                arrived = changed.wait(arrived).unwrap();
            }
        };
        assert!(pool.share(&Parts::new(2, 2, &meet)));
    });
}

#[test]
fn a_task_of_a_graph_sees_what_its_predecessors_wrote() {
    const PREDECESSORS: [&[usize]; 4] = [&[], &[0], &[0], &[1, 2]];
    model(2, |pool| {
        let (counts, mut graph) = (&Counts::default(), TaskGraph::default());
        PREDECESSORS.iter().for_each(|predecessors| graph.push(predecessors.iter().copied(), false));
        let task = |task: usize| {
            assert!(PREDECESSORS[task].iter().all(|&predecessor| counts.get(predecessor) == 1));
            counts.add_one(task);
        };
        assert!(pool.share(&GraphRun::new(&graph, &task)));
        assert!((0..4).all(|task| counts.get(task) == 1));
    });
}
