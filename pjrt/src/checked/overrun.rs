//! Stops a launch that was taken for short, and runs on the caller's thread, once it proves long.
//!
//! A thread counts ticks for each caller, and a caller sets its count to zero as it starts a launch. So a launch
//! reads no clock and takes no lock. The flag may be set late or for nothing: it only moves the launch to a worker.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::process::PerProcess;
use crate::event::lock;

/// A launch is stopped at its second tick. That is rare for a short one even on a busy machine, and soon for a person.
const TICK: Duration = Duration::from_millis(25);
const OVERDUE_TICKS: u32 = 2;
/// A caller that has launched nothing for so long is forgotten, and with none left the thread sleeps.
const IDLE_TICKS: u32 = 10;

struct Caller {
    ticks: AtomicU32,
    is_overdue: AtomicBool,
}

#[derive(Default)]
struct Clock {
    state: Mutex<State>,
    has_callers: Condvar,
}

#[derive(Default)]
struct State {
    /// Exactly those with fewer than [`IDLE_TICKS`].
    callers: Vec<Arc<Caller>>,
    is_started: bool,
}

static CLOCK: PerProcess<Clock> = PerProcess::new();

thread_local! {
    static CALLER: PerProcess<Arc<Caller>> = const { PerProcess::new() };
}

/// Calls `launch` with a flag that is set if it takes long. `None` if time cannot be kept.
pub(crate) fn with_time_limit<T>(launch: impl FnOnce(&AtomicBool) -> T) -> Option<T> {
    let new_caller = || Arc::new(Caller { ticks: IDLE_TICKS.into(), is_overdue: false.into() });
    let outcome = CALLER.try_with(|caller| {
        let caller = caller.get_or_init(new_caller);
        if caller.ticks.swap(0, Ordering::AcqRel) >= IDLE_TICKS {
            CLOCK.get_or_init(Clock::default).add(caller)?;
        }
        caller.is_overdue.store(false, Ordering::Relaxed);
        Some(launch(&caller.is_overdue))
    });
    outcome.ok().flatten()
}

impl Clock {
    #[cold]
    fn add(&'static self, caller: &Arc<Caller>) -> Option<()> {
        let mut state = lock(&self.state);
        let start = || std::thread::Builder::new().name("ferrule-clock".into()).spawn(|| self.tick());
        state.is_started = state.is_started || start().is_ok();
        if !state.is_started {
            caller.ticks.store(IDLE_TICKS, Ordering::Relaxed);
            return None;
        }
        state.callers.push(caller.clone());
        self.has_callers.notify_one();
        Some(())
    }

    fn tick(&self) {
        loop {
            let waited = self.has_callers.wait_while(lock(&self.state), |state| state.callers.is_empty());
            drop(waited.unwrap_or_else(PoisonError::into_inner));
            std::thread::sleep(TICK);
            lock(&self.state).callers.retain(|caller| {
                let ticks = caller.ticks.fetch_add(1, Ordering::AcqRel) + 1;
                if ticks >= OVERDUE_TICKS {
                    caller.is_overdue.store(true, Ordering::Relaxed);
                }
                ticks < IDLE_TICKS
            });
        }
    }
}
