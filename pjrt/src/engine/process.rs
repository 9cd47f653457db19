//! Being a guest in someone's process: logging, `fork` and exit.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Once, Weak};

use super::queue::Queue;
use crate::event::lock;
use crate::{Code, Error};

/// Sends `log` records to standard error, as `FERRULE_LOG` asks.
pub(crate) fn start_logging() {
    static START: Once = Once::new();
    START.call_once(|| {
        let Ok(setting) = std::env::var("FERRULE_LOG") else { return };
        let filters: String = setting.split_whitespace().collect::<String>().to_lowercase();
        // env_logger takes any other word for the name of a module, and would stay silent.
        let is_meant = |filter: &str| {
            filter.is_empty()
                || filter.contains('=')
                || filter.starts_with("ferrule")
                || filter.parse::<log::LevelFilter>().is_ok()
        };
        if !filters.split(',').all(is_meant) {
            eprintln!(
                "FERRULE_LOG={setting:?} is not understood: give off, error, warn, info, debug or trace, or MODULE=LEVEL"
            );
        }
        // A plugin that installed its own logger keeps it.
        let _ = env_logger::Builder::new().parse_filters(&filters).try_init();
    });
}

static FORKS: AtomicU32 = AtomicU32::new(0);

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn watch_for_forks() {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only touches an atomic, and libc forgets it if this library is unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Tells a process from its forked children, in which no other thread exists and any lock may be held.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Generation(u32);

impl Generation {
    #[inline]
    pub(crate) fn current() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether this was taken in an ancestor of this process.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self != Self::current()
    }
}

#[cold]
pub(crate) fn fork_error() -> Error {
    Error::new(
        Code::FailedPrecondition,
        "this process was forked after the plugin started, and has none of its threads; fork before the first \
         use of JAX, or start processes with the `spawn` or `forkserver` method",
    )
}

static QUEUES: Mutex<Vec<Weak<Queue>>> = Mutex::new(Vec::new());

/// Stops the queue's worker at exit, before the host's libraries destroy what its callbacks use.
pub(crate) fn close_at_exit(queue: &Arc<Queue>) {
    static REGISTERED: std::sync::OnceLock<Generation> = std::sync::OnceLock::new();
    extern "C" fn at_exit() {
        // A child never waits for a lock that it may have inherited in the held state.
        let queues = match REGISTERED.get() {
            Some(generation) if !generation.is_inherited() => Some(lock(&QUEUES)),
            _ => QUEUES.try_lock().ok(),
        };
        let queues = queues.map(|mut queues| std::mem::take(&mut *queues)).unwrap_or_default();
        queues.iter().filter_map(Weak::upgrade).for_each(|queue| queue.close());
    }
    REGISTERED.get_or_init(|| {
        // SAFETY: the handler is a plain function, which libc runs early if this library is unloaded.
        unsafe { libc::atexit(at_exit) };
        Generation::current()
    });
    let mut queues = lock(&QUEUES);
    queues.retain(|queue| queue.strong_count() > 0);
    queues.push(Arc::downgrade(queue));
}
