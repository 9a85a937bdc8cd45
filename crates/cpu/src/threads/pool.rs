//! The built-in threads.
//!
//! Helpers live for ever, in a list. A caller reserves the idle ones that it wants, seats them in a ring with itself
//! and offers each the job. When no tasks are left it withdraws the offers that nobody took, so a helper that is
//! asleep or has no core delays nothing, and callers never wait for each other.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicUsize};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, iter};

use super::{Executor, MAX_THREADS, cores, placement, share_start};

/// Long enough to bridge the gap between two calls from Python; short enough that a call a millisecond costs 5% of a core.
const SPIN: Duration = Duration::from_micros(50);

/// The same while a [`KeepAwake`] lasts.
const LONG_SPIN: Duration = Duration::from_millis(1);

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const WORKING: u8 = 2;
/// Working, and the caller sleeps until it is done.
const AWAITED: u8 = 3;

static FIRST_HELPER: AtomicPtr<Helper> = AtomicPtr::new(null_mut());

pub(super) struct Pool;

/// The number of [`KeepAwake`]s.
static AWAKE: AtomicUsize = AtomicUsize::new(0);

/// While one lasts, idle helpers wait longer before they sleep, so that they outlast a network's small steps.
#[derive(Debug)]
pub struct KeepAwake(());

impl KeepAwake {
    /// Starts one.
    pub fn begin() -> Self {
        AWAKE.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for KeepAwake {
    fn drop(&mut self) {
        AWAKE.fetch_sub(1, Relaxed);
    }
}

/// One worker's place in a job: all that passes between it and the caller, in one cache line.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    state: AtomicU8,
    callers_core: AtomicI32,
    job: AtomicPtr<()>,
    worker: AtomicUsize,
    next_task: AtomicUsize,
    end_task: AtomicUsize,
    neighbour: AtomicPtr<Seat>,
}

#[derive(Default)]
struct Helper {
    seat: Seat,
    reserved: AtomicBool,
    /// The helper that the same caller reserved before this one.
    teammate: AtomicPtr<Helper>,
    next: AtomicPtr<Helper>,
    thread: OnceLock<Option<Thread>>,
    lock: Mutex<()>,
    finished: Condvar,
}

struct Job<'a> {
    work: &'a (dyn Fn(usize, usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Executor for Pool {
    fn run(&self, workers: usize, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        let (last, helpers) = reserve(workers.min(MAX_THREADS) - 1);
        let team = || iter::successors(last, |helper| follow(&helper.teammate));
        let job = Job { work, panic: Mutex::new(None) };
        let own = Seat::default();

        let start = |worker: usize| share_start(tasks, helpers + 1, worker);
        let (mut neighbour, core) = (&own, placement::current_core());
        for (seat, worker) in team().map(|helper| &helper.seat).chain([&own]).zip((0..=helpers).rev()) {
            seat.job.store(from_ref(&job).cast_mut().cast(), Relaxed);
            seat.callers_core.store(core, Relaxed);
            seat.worker.store(worker, Relaxed);
            seat.next_task.store(start(worker), Relaxed);
            seat.end_task.store(start(worker + 1), Relaxed);
            seat.neighbour.store(from_ref(neighbour).cast_mut(), Relaxed);
            neighbour = seat;
        }
        team().for_each(|helper| helper.seat.state.store(OFFERED, Release));
        team().filter_map(|helper| helper.thread.get()?.as_ref()).for_each(Thread::unpark);

        job.work_from(&own);

        // A working helper may visit any seat of the ring, so none is released until all have stopped.
        team().for_each(Helper::dismiss);
        team().for_each(|helper| helper.reserved.store(false, Release));
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}

impl Job<'_> {
    /// Does the tasks of one seat, then what is left of the others'.
    fn work_from(&self, own: &Seat) {
        let worker = own.worker.load(Relaxed);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut seat = own;
            loop {
                let end = seat.end_task.load(Relaxed);
                while let Ok(task) = seat.next_task.fetch_update(Relaxed, Relaxed, |n| (n < end).then(|| n + 1)) {
                    (self.work)(worker, task);
                }
                // SAFETY: the ring was linked before the offer, and lasts until every worker has left this function.
                seat = unsafe { &*seat.neighbour.load(Relaxed) };
                if std::ptr::eq(seat, own) {
                    break;
                }
            }
        }));
        if let Err(panic) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
        }
    }
}

impl Helper {
    /// The helper's thread. One beyond the core count sleeps at once, since spinning would take a core from real work.
    fn serve(&self, spins: bool) {
        let state = &self.seat.state;
        let offered = || state.load(Relaxed) == OFFERED;
        loop {
            if !(spins && spin_until(offered)) {
                thread::park();
            }
            if spins {
                // Even after an offer that was withdrawn: sharing a core is why it was missed.
                placement::leave(self.seat.callers_core.load(Relaxed));
            }
            if state.compare_exchange(OFFERED, WORKING, Acquire, Relaxed).is_err() {
                continue;
            }
            // SAFETY: the caller keeps its job alive while the state is WORKING or AWAITED.
            unsafe { &*self.seat.job.load(Relaxed).cast::<Job>() }.work_from(&self.seat);
            if state.swap(IDLE, Release) == AWAITED {
                drop(self.lock.lock());
                self.finished.notify_one();
            }
        }
    }

    /// Withdraws the offer, or waits for the helper if it took it.
    fn dismiss(&self) {
        let state = &self.seat.state;
        let idle = || state.load(Acquire) == IDLE;
        let withdrawn =
            state.load(Relaxed) == OFFERED && state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed).is_ok();
        if withdrawn || spin_until(idle) {
            return;
        }
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        if state.compare_exchange(WORKING, AWAITED, Acquire, Acquire).is_ok() {
            drop(self.finished.wait_while(guard, |()| !idle()));
        }
    }
}

fn spin_until(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if condition() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > if AWAKE.load(Relaxed) > 0 { LONG_SPIN } else { SPIN } {
            return false;
        }
    }
}

fn follow(link: &AtomicPtr<Helper>) -> Option<&'static Helper> {
    // SAFETY: a link is null or points to a helper, and helpers are never freed.
    unsafe { link.load(Acquire).as_ref() }
}

/// Reserves up to `wanted` idle helpers; returns the last, which links to the rest, and how many there are.
///
/// Callers share the helpers, so however many call at once, there are no more than the largest request or the cores need.
fn reserve(wanted: usize) -> (Option<&'static Helper>, usize) {
    let (mut last, mut reserved, mut link) = (None, 0, &FIRST_HELPER);
    for index in 0..wanted.max(cores() - 1) {
        if reserved == wanted {
            break;
        }
        let helper = follow(link).unwrap_or_else(|| append(link, index));
        if !helper.reserved.load(Relaxed) && !helper.reserved.swap(true, Acquire) {
            helper.teammate.store(last.map_or(null_mut(), |last| from_ref::<Helper>(last).cast_mut()), Relaxed);
            (last, reserved) = (Some(helper), reserved + 1);
        }
        link = &helper.next;
    }
    (last, reserved)
}

/// Starts a helper at the end of the list. If the system refuses a thread, its offers are simply never taken.
#[cold]
fn append(link: &AtomicPtr<Helper>, index: usize) -> &'static Helper {
    forget_helpers_on_fork();
    let helper: &'static Helper = Box::leak(Box::default());
    if link.compare_exchange(null_mut(), from_ref(helper).cast_mut(), AcqRel, Acquire).is_err() {
        return follow(link).expect("another caller has just appended one");
    }
    let spins = index + 1 < cores();
    let spawned = thread::Builder::new().name(format!("tilewright-{}", index + 1)).spawn(move || helper.serve(spins));
    helper.thread.get_or_init(|| spawned.ok().map(|handle| handle.thread().clone()));
    helper
}

/// A forked child has the list but none of its threads, so it starts a new one. Nor has it the threads whose
/// [`KeepAwake`]s would have ended.
fn forget_helpers_on_fork() {
    #[cfg(unix)]
    {
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        extern "C" fn forget() {
            FIRST_HELPER.store(null_mut(), Relaxed);
            AWAKE.store(0, Relaxed);
        }
        if !REGISTERED.swap(true, Relaxed) {
            // SAFETY: the handler only stores to atomics, which is allowed in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(forget)) };
        }
    }
}
