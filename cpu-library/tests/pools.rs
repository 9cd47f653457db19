//! The thread pool and the buffer pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_cpu_library::{Pool, Threads};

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
fn a_forked_child_runs_its_tasks_alone() {
    let threads = Threads::new(2);
    assert_eq!(sum_of_tasks(&threads, 4), 10);
    let mut status = -1;
    // SAFETY: the child only uses the pool and then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let sum = sum_of_tasks(&threads, 4);
            drop(threads);
            libc::_exit(i32::from(sum != 10));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn blocks_are_aligned_writable_and_counted() {
    let pool = Pool::new();
    let sizes = [0, 1, 63, 4096, 65_535, 65_536, 3 << 20];
    let mut blocks: Vec<_> = sizes.iter().map(|&size| pool.allocate(size).unwrap()).collect();
    for (index, block) in blocks.iter_mut().enumerate() {
        assert_eq!((block.as_ptr().addr() % 64, block.len()), (0, sizes[index]));
        block.as_mut_slice().fill(index as u8);
    }
    assert!(
        blocks
            .iter()
            .enumerate()
            .all(|(index, block)| block.as_slice().iter().all(|&byte| byte == index as u8))
    );
    drop(blocks);
    let statistics = pool.statistics();
    assert_eq!((statistics.bytes_in_use, statistics.peak_bytes_in_use), (0, sizes.iter().sum()));
    assert_eq!((statistics.allocation_count, statistics.largest_allocation), (sizes.len(), 3 << 20));
    assert!(pool.allocate(usize::MAX).is_none() && pool.allocate(1 << 60).is_none());
}

#[test]
fn spare_blocks_are_reused_but_do_not_pile_up() {
    let pool = Pool::new();
    drop(pool.allocate(1 << 20));
    assert!(pool.statistics().spare_bytes >= 1 << 20);
    let again = pool.allocate(1 << 20);
    assert_eq!(pool.statistics().spare_bytes, 0);
    drop(again);
    for size in (1..100).map(|megabytes| megabytes << 20) {
        let _block = pool.allocate(size).unwrap();
        assert!(pool.statistics().spare_bytes <= 16 << 20);
    }
}
