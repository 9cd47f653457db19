//! How a team is divided, and when its tasks stop.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ferrule_threads::{Cancelled, Team, Threads, cancellable};

#[test]
fn tasks_with_their_teams_fill_whole_rounds_or_many() {
    for size in [1, 2, 6, 16, 64, 192] {
        let threads = Threads::new(size);
        for count in 1..1000 {
            let each = Team::new(&threads).each(count).size();
            assert!((count * each).is_multiple_of(size) || count * each >= 4 * size, "{count} on {size}");
            assert!(each == 1 || count * each < 8 * size, "{count} on {size}");
        }
    }
}

#[test]
fn no_task_starts_once_the_run_is_cancelled() {
    for size in [1, 3] {
        let (threads, flag, calls) = (Threads::new(size), AtomicBool::new(false), AtomicUsize::new(0));
        let cancel = |_: usize| {
            flag.store(true, Relaxed);
            calls.fetch_add(1, Relaxed);
            Ok(())
        };
        let team = Team::new(&threads);
        assert_eq!(cancellable(&flag, || team.try_for_each(0..100, &cancel)), Err(Cancelled));
        assert_eq!(cancellable(&flag, || team.try_run(100, &cancel)), Err(Cancelled));
        assert!(calls.load(Relaxed) <= size);
    }
}
