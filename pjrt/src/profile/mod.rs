//! `FERRULE_PROFILE`: the time of each source line, which is printed when the process exits.
//!
//! A back end times each step with a [`Meter`]. Generated code that runs many steps in one call cannot afford
//! a clock. It stores the number of its current step in the thread's [`cursor`] instead; a thread samples the
//! cursors, and the call's time is divided as its samples are.
//!
//! ```
//! use ferrule_pjrt::profile::{Meter, Site};
//!
//! let meter = Meter::of(|| vec![Site { file: "model.py".into(), line: 41, work: "matmul".into() }]);
//! let _timer = meter.map(Meter::time);
//! ```

mod table;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use crate::event::lock;
use crate::{Error, Result};
use ferrule_threads::Generation;

const SAMPLE_INTERVAL: Duration = Duration::from_micros(500);

struct Session {
    platform: &'static str,
    start: Instant,
    generation: Generation,
}

static SESSION: OnceLock<Session> = OnceLock::new();
/// They outlive their executables, and one that is compiled again finds its own.
static METERS: Mutex<BTreeMap<Vec<Site>, &'static Meter>> = Mutex::new(BTreeMap::new());
/// How often a cursor was seen to hold each number. No site has the number 0.
static SAMPLES: Mutex<Vec<u64>> = Mutex::new(Vec::new());
static CURSORS: Mutex<Vec<&'static AtomicU32>> = Mutex::new(Vec::new());

pub(crate) static COMPILES: Meter = Meter::new(0);
pub(crate) static COPIES: Meter = Meter::new(0);

/// Some work, and the line that asked for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    /// Empty if the program does not say.
    pub file: Arc<str>,
    /// The line in `file`.
    pub line: u32,
    /// The name of the op.
    pub work: String,
}

/// The time of a step, or of a function of several.
#[derive(Debug)]
pub struct Meter {
    nanoseconds: AtomicU64,
    first_number: u32,
}

/// Adds the time until it is dropped to a meter.
#[must_use]
pub struct Timer {
    meter: &'static Meter,
    start: Instant,
    sharers: u64,
}

/// Whether a profile is being taken. A forked child takes none, since the locks may be held.
#[inline]
pub fn is_on() -> bool {
    SESSION.get().is_some_and(|session| !session.generation.is_inherited())
}

impl Meter {
    const fn new(first_number: u32) -> Self {
        Self { nanoseconds: AtomicU64::new(0), first_number }
    }

    /// The meter for work at these sites, if a profile is being taken.
    pub fn of(sites: impl FnOnce() -> Vec<Site>) -> Option<&'static Self> {
        let sites = is_on().then(sites)?;
        let count = sites.len();
        Some(*lock(&METERS).entry(sites).or_insert_with(|| {
            let mut samples = lock(&SAMPLES);
            let first_number = samples.len().max(1);
            samples.resize(first_number + count, 0);
            Box::leak(Box::new(Self::new(first_number as u32)))
        }))
    }

    /// What the [`cursor`] holds while the work of the site at this position is done.
    pub fn number(&self, position: usize) -> u32 {
        self.first_number + position as u32
    }

    /// Starts the clock.
    pub fn time(&'static self) -> Timer {
        Timer { meter: self, start: Instant::now(), sharers: 1 }
    }

    pub(crate) fn time_if_on(&'static self) -> Option<Timer> {
        is_on().then(|| self.time())
    }

    fn seconds(&self) -> f64 {
        self.nanoseconds.load(Relaxed) as f64 / 1e9
    }
}

impl Timer {
    /// For one of so many like tasks that run at once, whose times together should count as the clock does.
    pub fn shared_by(mut self, tasks: usize) -> Self {
        self.sharers = tasks.max(1) as u64;
        self
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.meter.nanoseconds.fetch_add(self.start.elapsed().as_nanos() as u64 / self.sharers, Relaxed);
    }
}

/// Where this thread says which [site](Meter::number) it is at. It must be set to 0 afterwards.
pub fn cursor() -> &'static AtomicU32 {
    /// Each is stored to all the time, so none may share a line of the cache.
    #[repr(align(128))]
    struct Alone(AtomicU32);

    thread_local!(static CURSOR: &'static AtomicU32 = {
        static SAMPLER: Once = Once::new();
        let cursor = &Box::leak(Box::new(Alone(AtomicU32::new(0)))).0;
        if is_on() {
            lock(&CURSORS).push(cursor);
            SAMPLER.call_once(|| {
                if let Err(error) = std::thread::Builder::new().name("ferrule-profile".into()).spawn(sample) {
                    eprintln!("FERRULE_PROFILE cannot look inside loops, since no thread starts: {error}");
                }
            });
        }
        cursor
    });
    CURSOR.with(|cursor| *cursor)
}

fn sample() {
    loop {
        std::thread::sleep(SAMPLE_INTERVAL);
        let mut samples = lock(&SAMPLES);
        for cursor in lock(&CURSORS).iter() {
            if let Some(count) = samples.get_mut(cursor.load(Relaxed) as usize) {
                *count += 1;
            }
        }
    }
}

/// Starts the profile, if the environment asks for one.
pub(crate) fn start(platform: &'static str) -> Result<()> {
    let setting = std::env::var_os("FERRULE_PROFILE").unwrap_or_default();
    match &*setting.to_string_lossy().trim().to_lowercase() {
        "" | "0" | "off" | "false" | "no" => return Ok(()),
        "1" | "on" | "true" | "yes" => {}
        _ => {
            return Err(Error::invalid_argument(format!(
                "FERRULE_PROFILE is {setting:?}; it must be 1 or 0"
            )));
        }
    }
    SESSION.get_or_init(|| {
        // SAFETY: the handler is a plain function, which libc runs early if this library is unloaded.
        unsafe { libc::atexit(print) };
        Session { platform, start: Instant::now(), generation: Generation::current() }
    });
    Ok(())
}

extern "C" fn print() {
    let Some(session) = SESSION.get().filter(|_| is_on()) else { return };
    let (meters, samples) = (lock(&METERS), lock(&SAMPLES));
    let mut times = Vec::new();
    for (sites, meter) in meters.iter() {
        let counts = &samples[meter.first_number as usize..][..sites.len()];
        let all: u64 = counts.iter().sum();
        let share = |count: u64| if all == 0 { 1.0 / sites.len() as f64 } else { count as f64 / all as f64 };
        times.extend(sites.iter().zip(counts).map(|(site, &count)| (site, meter.seconds() * share(count))));
    }
    let heading = format!(
        "{} ran programs for {}, compiled for {} and copied for {}, in the {} since it started.",
        session.platform,
        table::duration(times.iter().map(|(_, seconds)| seconds).sum()),
        table::duration(COMPILES.seconds()),
        table::duration(COPIES.seconds()),
        table::duration(session.start.elapsed().as_secs_f64()),
    );
    // Nothing can be done about a closed stream.
    _ = write!(std::io::stderr(), "\n{heading}\n{}", table::by_line(&times));
}
