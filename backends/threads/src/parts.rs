//! Independent tasks with numbers: the parts of a kernel, or the devices of a launch.
//!
//! They are cut into one contiguous share for each thread, the same way each time, so a thread tends to get the rows
//! that it wrote in the last kernel, and the pages that it touched first. It takes its own share from the front, and
//! then steals from the back of others.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use crate::job::Work;
use crate::pool::Position;
use crate::sync::{AtomicBool, AtomicU64};

/// Whoever starts on a share invites the threads for so many more. Waking a sleeper takes a system call, so this trades
/// each thread's delay against the depth of the tree.
const FAN_OUT: usize = 4;

pub(crate) struct Parts<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// The first task that is left of each share, and in the upper half its end.
    shares: SmallVec<[CachePadded<AtomicU64>; 4]>,
    count: usize,
    is_spent: AtomicBool,
    /// An invitation has found nobody idle. Whoever becomes so will find the job unasked.
    is_unaided: AtomicBool,
}

impl<'a> Parts<'a> {
    pub fn new(count: u32, thread_count: usize, task: &'a (dyn Fn(usize) + Sync)) -> Self {
        let (count, share_count) = (count as usize, thread_count.min(count as usize));
        let share = |share| CachePadded::new(AtomicU64::new(whole_share(count, share_count, share)));
        let [is_spent, is_unaided] = [false; 2].map(AtomicBool::new);
        Self { task, shares: (0..share_count).map(share).collect(), count, is_spent, is_unaided }
    }

    fn is_untouched(&self, share: usize, range: u64) -> bool {
        range == whole_share(self.count, self.shares.len(), share)
    }

    fn take(&self, position: &Position<'_>, share: usize, is_own: bool) -> Option<usize> {
        let shorten = |range: u64| {
            (range >> 32 > range & 0xffff_ffff).then(|| if is_own { range + 1 } else { range - (1 << 32) })
        };
        let range = self.shares[share].fetch_update(Relaxed, Relaxed, shorten).ok()?;
        if self.is_untouched(share, range) {
            self.invite_after(position, share);
        }
        Some(if is_own { range & 0xffff_ffff } else { (range >> 32) - 1 } as usize)
    }

    fn invite_after(&self, position: &Position<'_>, share: usize) {
        // A thief that has skipped ahead in the tree makes up for the invitation that it used.
        let parent = share.checked_sub(1).map(|earlier| earlier / FAN_OUT);
        for next in (FAN_OUT * share + 1..self.shares.len()).take(FAN_OUT).chain(parent) {
            let is_wanted =
                !self.is_unaided.load(Relaxed) && self.is_untouched(next, self.shares[next].load(Relaxed));
            if is_wanted && !position.invite(next) {
                self.is_unaided.store(true, Relaxed);
            }
        }
    }
}

fn whole_share(count: usize, share_count: usize, share: usize) -> u64 {
    let start = |share: usize| count as u64 * share as u64 / share_count as u64;
    start(share) | start(share + 1) << 32
}

impl Work for Parts<'_> {
    fn run(&self, position: &Position<'_>, share: usize) {
        let own = share % self.shares.len();
        for share in (own..self.shares.len()).chain(0..own) {
            if self.is_spent() {
                return;
            }
            while let Some(task) = self.take(position, share, share == own) {
                position.job.guard(|| (self.task)(task));
            }
        }
        self.is_spent.store(true, Relaxed);
    }

    fn is_available(&self) -> bool {
        !self.is_spent()
    }

    fn is_spent(&self) -> bool {
        self.is_spent.load(Relaxed)
    }
}
