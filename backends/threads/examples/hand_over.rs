//! Prints the nanoseconds that a fork-join costs beyond its tasks, when each thread takes one.

use std::time::{Duration, Instant};

use ferrule_threads::Threads;

/// Long enough that the caller does not take the other tasks back.
const TASK: Duration = Duration::from_micros(5);

fn main() {
    let threads = Threads::new(Threads::default_count());
    let task = |_| {
        let start = Instant::now();
        while start.elapsed() < TASK {}
    };
    let fork_join = |_| {
        let start = Instant::now();
        threads.run(threads.count(), &task);
        start.elapsed()
    };
    let mut times: Vec<_> = (0..20_000).map(fork_join).collect();
    times.sort();
    println!("{}", (times[times.len() / 2] - TASK).as_nanos());
}
