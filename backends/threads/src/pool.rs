//! How threads find work, and wait.
//!
//! Each thread has a [`Seat`]. The owner of a job shows it at its own seat and invites idle threads, who invite more.
//! A thread that runs out of work looks at the seats of the others, and steals from what it finds; if that is nothing,
//! it spins briefly and sleeps. So there is no central queue or counter, and no line of memory that all of them write.
//!
//! An owner can always finish its job alone. While it waits for helpers it takes only tasks that are nested in that
//! job, which it must wait for anyway, so no call is ever held up by another's tasks. That is why jobs are shown and
//! not pushed on deques, from which a thief cannot choose.

use std::cell::Cell;
use std::panic;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::float_mode::FloatMode;
use crate::job::{Job, Work};
use crate::seat::{LEVELS, NOBODY, Seat, State};
use crate::sync::{AtomicBool, POSITION, spawn, thread};

pub(crate) struct Pool {
    /// The number of threads that one job can use, its owner included.
    count: usize,
    /// Seats 1 to `count - 1` are the workers'. Seat 0 and the `count - 1` after theirs are for callers; any more
    /// callers than that fill the machine by themselves.
    seats: Box<[Seat]>,
    is_closed: AtomicBool,
}

/// The job that a thread is working on.
pub(crate) struct Position<'a> {
    pool: &'a Pool,
    seat: usize,
    pub job: &'a Job<'a>,
}

impl Position<'_> {
    fn enter(&self, share: usize) {
        let outer = POSITION.with(|position| position.replace(ptr::from_ref(self).cast()));
        self.job.work.run(self, share);
        POSITION.with(|position| position.set(outer));
    }

    /// Asks an idle thread to help, beginning with `share`, and says whether there was one. The worker with that
    /// number is the first choice, so that it meets the data that it had in the last job.
    pub fn invite(&self, share: usize) -> bool {
        let seats = &self.pool.seats;
        let invitation = State::Invited { host: self.job.owner, level: self.job.level, share };
        // From the far end, so as not to take the first choice of the next share.
        seats.get(share).into_iter().chain(seats.iter().rev()).any(|seat| {
            let state = seat.state();
            matches!(state, State::Idle(scope) if self.job.lies_within(scope))
                && seat.invite(state, invitation)
        })
    }
}

impl Pool {
    pub fn new(count: usize) -> Self {
        let seats = (0..2 * count - 1).map(|_| Seat::new()).collect();
        Self { count, seats, is_closed: AtomicBool::new(false) }
    }

    /// If the system refuses a thread, jobs are shared among fewer.
    pub fn start_workers(self: &Arc<Self>) -> Vec<thread::JoinHandle<()>> {
        let start = |seat| {
            let pool = Arc::clone(self);
            spawn(format!("ferrule-{seat}"), move || {
                pool.help_until(seat, None, || pool.is_closed.load(SeqCst))
            })
        };
        (1..self.count).map_while(start).collect()
    }

    /// Tells the workers to end.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.seats.iter().for_each(Seat::wake);
    }

    /// Does all of `work` with any help that it can get, and returns true; or does nothing, if it can get none.
    pub fn share(&self, work: &dyn Work) -> bool {
        // SAFETY: `Position::enter` keeps a position here only while it lives, further up this thread's stack.
        let outer = unsafe { POSITION.with(Cell::get).cast::<Position<'_>>().as_ref() };
        let payload = match outer.filter(|outer| ptr::eq(outer.pool, self)) {
            Some(outer) if outer.job.level + 1 == LEVELS => return false,
            Some(outer) => self.own(&Job::new(work, Some(outer.job), outer.seat)),
            None => {
                let mut callers = std::iter::once(0).chain(self.count..self.seats.len());
                let Some(seat) = callers.find(|&seat| self.seats[seat].try_take()) else { return false };
                let payload = self.own(&Job::new(work, None, seat));
                self.seats[seat].give_up();
                payload
            }
        };
        payload.is_none_or(|payload| panic::resume_unwind(payload))
    }

    fn own(&self, job: &Job<'_>) -> Option<Box<dyn std::any::Any + Send>> {
        let open = &self.seats[job.owner].open[job.level];
        open.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        Position { pool: self, seat: job.owner, job }.enter(0);
        self.help_until(job.owner, Some(job), || job.work.is_spent());
        open.store(ptr::null_mut(), SeqCst);
        // Nobody can begin a visit now, so a seat that has been seen clear stays so.
        let mut unchecked = &self.seats[..];
        self.help_until(job.owner, Some(job), || {
            let is_clear = |seat: &&Seat| seat.visiting[job.level].load(SeqCst) != job.owner;
            unchecked = &unchecked[unchecked.iter().take_while(is_clear).count()..];
            unchecked.is_empty()
        });
        job.take_panic()
    }

    /// Works on `scope` and the jobs nested in it, or on any if there is none, until `is_done`.
    fn help_until(&self, seat: usize, scope: Option<&Job<'_>>, mut is_done: impl FnMut() -> bool) {
        if is_done() {
            return;
        }
        let (outermost, scope) = scope.map_or((0, 0), |job| (job.level, job.address()));
        let (own, idle) = (&self.seats[seat], State::Idle(scope));
        // A thread is idle before it looks, and an owner shows its job before it invites: one sees the other.
        own.replace_state(idle);
        while !is_done() {
            let state = own.state();
            let visit = |host, level| level >= outermost && self.visit(seat, scope, host, level);
            // Outer jobs have the longer tasks.
            if matches!(state, State::Invited { host, level, .. } if visit(host, level))
                || (0..self.seats.len()).any(|host| (0..LEVELS).any(|level| visit(host, level)))
            {
                continue;
            } else if state == idle {
                own.wait_until(|| own.state() != idle || is_done());
            } else {
                own.replace_state(idle);
            }
        }
        own.replace_state(State::Busy);
    }

    /// Helps with a host's job at some level, if there is one that has a task to take, and says whether there was.
    #[inline]
    fn visit(&self, seat: usize, scope: usize, host: usize, level: usize) -> bool {
        let (own, open) = (&self.seats[seat], &self.seats[host].open[level]);
        if open.load(SeqCst).is_null() {
            return false;
        }
        own.visiting[level].store(host, SeqCst);
        // SAFETY: the job is open after we have announced our visit. Its owner closes it and then waits for such
        // visits to end. Its ancestors live as long, since one task of each is not over.
        let job = unsafe { open.load(SeqCst).as_ref() };
        let job = job.filter(|job| job.lies_within(scope) && job.work.is_available());
        let has_worked = job.is_some();
        if let Some(job) = job {
            self.join(seat, job);
            // Before the owner can go on, so that its next job finds this thread idle.
            own.replace_state(State::Idle(scope));
        }
        own.visiting[level].store(NOBODY, SeqCst);
        self.seats[host].wake();
        has_worked
    }

    fn join(&self, seat: usize, job: &Job<'_>) {
        let share = match self.seats[seat].replace_state(State::Busy) {
            State::Invited { host, level, share } if (host, level) == (job.owner, job.level) => share,
            // Another job counts on this thread, to invite yet more.
            invitation @ State::Invited { .. } => {
                let anywhere = State::Idle(0);
                self.seats.iter().any(|seat| seat.state() == anywhere && seat.invite(anywhere, invitation));
                seat
            }
            _ => seat,
        };
        let mode = FloatMode::current();
        job.mode.install();
        // SAFETY: the flag outlives the job.
        unsafe { job.cancellation.around(|| Position { pool: self, seat, job }.enter(share)) };
        mode.install();
    }
}
