//! `FERRULE_LOG=trace`: where an executable's time went, logged when it is dropped.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use ferrule_compiler::{Schedule, Step};

/// One entry for each task of each segment.
pub(crate) struct Profile(Vec<Vec<Entry>>);

struct Entry {
    label: String,
    runs: AtomicU64,
    nanoseconds: AtomicU64,
}

/// Adds the time until it is dropped to an entry.
pub(crate) struct Timer<'a>(&'a Entry, Instant);

impl Profile {
    pub fn if_wanted(schedule: &Schedule, segments: &[Vec<&[Step]>]) -> Option<Self> {
        let entry = |steps: &&[Step]| {
            let label = match steps {
                [Step::Kernel { kernel, .. }] => {
                    let text = schedule.kernels[*kernel].to_string();
                    format!("kernel {kernel}: {}", text.lines().next().unwrap_or_default())
                }
                [Step::Call { call, .. }] => call.to_string(),
                _ => "native loops and tiny kernels".into(),
            };
            Entry { label, runs: 0.into(), nanoseconds: 0.into() }
        };
        log::log_enabled!(log::Level::Trace)
            .then(|| Self(segments.iter().map(|tasks| tasks.iter().map(entry).collect()).collect()))
    }

    pub fn time(&self, segment: usize, task: usize) -> Timer<'_> {
        Timer(&self.0[segment][task], Instant::now())
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.runs.fetch_add(1, Relaxed);
        self.0.nanoseconds.fetch_add(self.1.elapsed().as_nanos() as u64, Relaxed);
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        let mut totals = std::collections::BTreeMap::<&str, (u64, u64)>::new();
        for entry in self.0.iter().flatten() {
            let (nanoseconds, runs) = totals.entry(&entry.label).or_default();
            *nanoseconds += entry.nanoseconds.load(Relaxed);
            *runs += entry.runs.load(Relaxed);
        }
        let mut totals: Vec<_> = totals.into_iter().filter(|(_, (_, runs))| *runs > 0).collect();
        totals.sort_by_key(|&(_, total)| Reverse(total));
        let all: u64 = totals.iter().map(|(_, (nanoseconds, _))| nanoseconds).sum();
        for (label, (nanoseconds, runs)) in totals {
            let (share, each) =
                (100.0 * nanoseconds as f64 / all as f64, nanoseconds as f64 / runs as f64 / 1e3);
            log::trace!("{share:5.1}% {runs:8} x {each:10.2} us  {label}");
        }
    }
}
