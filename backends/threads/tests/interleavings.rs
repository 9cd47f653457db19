//! The pool's own source under loom, which tries each order of its threads' steps, up to a few preemptions.

#![allow(dead_code)] // Only part of the pool is run here.

#[path = "../src/cancel.rs"]
mod cancel;
#[path = "../src/float_mode.rs"]
mod float_mode;
#[path = "../src/pool.rs"]
mod pool;

mod sync {
    use std::sync::atomic::Ordering;

    pub use ferrule_threads::lock;
    use loom::sync::atomic;
    pub use loom::thread::{self, yield_now as nap};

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
    fenced!(AtomicPtr<T>, *mut T);

    pub fn spin_until(condition: impl Fn() -> bool) -> bool {
        condition()
    }
}

use std::sync::Arc;

use ferrule_threads::Generation;
use loom::cell::UnsafeCell;
use pool::Threads;

/// Loom fails if two uses of a count are not ordered.
#[derive(Default)]
struct Counts([UnsafeCell<usize>; 2]);

// SAFETY: loom runs one thread at a time.
unsafe impl Sync for Counts {}

/// Each task runs once, and the caller sees what it wrote.
fn run_job(threads: &Threads) {
    let counts = &Counts::default();
    // SAFETY: loom checks that the access is exclusive.
    threads.run(2, &move |task| { counts }.0[task].with_mut(|count| unsafe { *count += 1 }));
    // SAFETY: loom checks that no write is under way.
    assert!(counts.0.iter().all(|count| count.with(|count| unsafe { *count }) == 1));
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(test);
}

#[test]
fn one_job_follows_another_and_the_worker_ends() {
    model(|| {
        let threads = Threads::new(2);
        run_job(&threads);
        run_job(&threads);
    });
}

#[test]
fn two_callers_share_the_pool() {
    model(|| {
        let threads = Arc::new(Threads::new(2));
        let other = loom::thread::spawn({
            let threads = threads.clone();
            move || run_job(&threads)
        });
        run_job(&threads);
        other.join().unwrap();
    });
}
