//! The thread pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use ferrule_threads::{TaskGraph, Threads, cancellable, is_cancelled, task_log};

fn sum_of_tasks(threads: &Threads, tasks: usize) -> usize {
    let sum = AtomicUsize::new(0);
    threads.run(tasks, &|task| _ = sum.fetch_add(task + 1, Relaxed));
    sum.into_inner()
}

#[test]
fn callers_at_once_and_nested_calls_run_every_task_once() {
    let threads = Threads::new(3);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for tasks in (0..2000).map(|round| round % 9) {
                    assert_eq!(sum_of_tasks(&threads, tasks), tasks * (tasks + 1) / 2);
                    threads.run(2, &|_| assert_eq!(sum_of_tasks(&threads, 4), 10));
                }
            });
        }
    });
}

#[test]
fn sleeping_workers_wake_and_their_panics_reach_the_caller() {
    let (threads, both, caller) = (Threads::new(2), Barrier::new(2), std::thread::current().id());
    for _ in 0..3 {
        let task = |_| {
            both.wait();
            assert!(std::thread::current().id() == caller, "a worker failed");
        };
        let payload = catch_unwind(AssertUnwindSafe(|| threads.run(2, &task))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"a worker failed"));
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn workers_follow_the_floating_point_mode_of_the_caller() {
    use std::hint::black_box;
    let (threads, both) = (Threads::new(2), Barrier::new(2));
    for (control, is_flushed) in [(0x1f80u32, false), (0x9fc0, true), (0x1f80, false)] {
        // SAFETY: valid control words; the last is the default.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &control) };
        threads.run(2, &|_| {
            both.wait();
            assert_eq!(black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0, is_flushed);
        });
    }
}

#[test]
fn a_forked_child_has_workers_of_its_own() {
    let threads = Threads::new(2);
    assert_eq!(sum_of_tasks(&threads, 4), 10);
    let mut status = -1;
    // SAFETY: the child only uses the pool and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let both = Barrier::new(2);
            threads.run(2, &|_| _ = both.wait());
            let sum = sum_of_tasks(&threads, 4);
            drop(threads);
            libc::_exit(i32::from(sum != 10));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn every_thread_of_a_large_pool_joins_a_job_and_the_jobs_nested_in_it() {
    let (threads, all) = (Threads::new(96), Barrier::new(96));
    for round in 0..6 {
        threads.run(96, &|_| _ = all.wait());
        threads.run(8, &|_| threads.run(12, &|_| _ = all.wait()));
        std::thread::sleep(Duration::from_millis(round % 2 * 20));
    }
}

#[test]
fn jobs_nest_to_any_depth() {
    fn leaves(threads: &Threads, depth: usize) -> usize {
        if depth == 0 { 1 } else { threads.map(2, |_| leaves(threads, depth - 1)).into_iter().sum() }
    }
    assert_eq!(leaves(&Threads::new(48), 13), 1 << 13);
}

#[test]
fn a_caller_does_not_wait_for_the_tasks_of_another() {
    let (threads, started, released) = (Threads::new(3), Barrier::new(4), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            threads.run(30, &|task| {
                if task % 10 == 0 {
                    started.wait();
                }
                while !released.load(Relaxed) {
                    std::thread::sleep(Duration::from_millis(1));
                }
            })
        });
        started.wait();
        assert_eq!(sum_of_tasks(&threads, 100), 5050);
        released.store(true, Relaxed);
    });
}

#[test]
fn random_graphs_run_each_task_once_and_in_order() {
    let (threads, mut random) = (Threads::new(24), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let (count, mut graph) = (random.usize(1..60), TaskGraph::default());
        let mut earlier =
            |task: usize| (0..random.usize(..4).min(task)).map(|_| random.usize(..task)).collect();
        let predecessors: Vec<Vec<_>> = (0..count).map(&mut earlier).collect();
        predecessors.iter().for_each(|list| graph.push(list.iter().copied(), random.bool()));
        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        threads.run_graph(&graph, &|task| {
            assert!(predecessors[task].iter().all(|&earlier| runs[earlier].load(Relaxed) == 1));
            assert_eq!(sum_of_tasks(&threads, task % 5), task % 5 * (task % 5 + 1) / 2);
            runs[task].fetch_add(1, Relaxed);
        });
        assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
    }
}

#[test]
fn independent_tasks_of_a_graph_run_side_by_side_and_a_failure_ends_it() {
    let (threads, all, mut graph) = (Threads::new(5), Barrier::new(5), TaskGraph::default());
    graph.push([], true);
    (0..5).for_each(|_| graph.push([0], false));
    graph.push(1..6, true);
    let outcome = threads.try_run_graph(&graph, &|task| match task {
        0 => Ok(()),
        1..6 if all.wait().is_leader() => Err("failed"),
        1..6 => Ok(()),
        _ => panic!("it ran after a failure"),
    });
    assert_eq!(outcome, Err("failed"));
}

#[test]
fn tasks_see_the_cancellation_of_their_caller_alone() {
    let (threads, both) = (Threads::new(2), Barrier::new(2));
    let check = |expected| {
        threads.run(2, &|_| {
            both.wait();
            assert_eq!(is_cancelled(), expected);
        })
    };
    cancellable(&AtomicBool::new(true), || check(true));
    check(false);
}

#[test]
fn the_log_has_the_shape_of_the_work() {
    let threads = Threads::new(16);
    let (sum, line) = task_log::record(|| task_log::step(&"a \"sum\"", 64, || sum_of_tasks(&threads, 3)));
    let log: tinyjson::JsonValue = line.parse().unwrap();
    assert_eq!((sum, &log[1]["step"], &log[1]["bytes"]), (6, &"a \"sum\"".to_owned().into(), &64.0.into()));
    assert_eq!(log[1]["work"][1]["parts"].get::<Vec<_>>().unwrap().len(), 3);
}
