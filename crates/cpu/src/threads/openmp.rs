//! Running on the OpenMP threads of a library that shares the process, such as PyTorch.
//!
//! Those threads spin for milliseconds after their own work, so a second pool would have to fight them for the cores.

use std::any::Any;
use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};

use smallvec::SmallVec;

use super::pool::Pool;
use super::{Executor, set_executor, share_start};

type Body = unsafe extern "C" fn(*mut c_void);
type Parallel = unsafe extern "C" fn(body: Body, data: *mut c_void, threads: c_uint, flags: c_uint);
type Query = extern "C" fn() -> c_int;

/// The entry points of GCC's interface, which LLVM's and Intel's runtimes have too.
struct OpenMp {
    parallel: Parallel,
    thread_number: Query,
    team_size: Query,
}

/// GCC's runtime hangs in a forked child if the parent has used it.
static FORKED: AtomicBool = AtomicBool::new(false);

/// Sends all later work to the OpenMP runtime that a loaded shared library uses. Returns false, and changes nothing, if
/// the library is not loaded, has no such runtime, or another executor has been set.
///
/// A job that wants more threads than the runtime is set to, or that runs in a forked child, uses the built-in pool.
pub fn share_openmp(library: &Path) -> bool {
    static RUNTIME: OnceLock<OpenMp> = OnceLock::new();
    static SHARED: OnceLock<bool> = OnceLock::new();
    let Some(runtime) = OpenMp::of(library) else { return false };
    extern "C" fn note_fork() {
        FORKED.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, and `run` keeps the executor's promises.
    *SHARED.get_or_init(|| unsafe {
        libc::pthread_atfork(None, None, Some(note_fork)) == 0 && set_executor(RUNTIME.get_or_init(|| runtime))
    })
}

impl OpenMp {
    fn of(library: &Path) -> Option<Self> {
        let path = CString::new(library.as_os_str().as_bytes()).ok()?;
        // SAFETY: this loads nothing, so no code runs. The handle is never closed, so the symbols stay valid.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let handle = (!handle.is_null()).then_some(handle)?;
        // SAFETY: the handle is open.
        let find = |name: &CStr| Some(unsafe { libc::dlsym(handle, name.as_ptr()) }).filter(|found| !found.is_null());
        // SAFETY: the OpenMP specification and GCC's interface fix these functions' types.
        unsafe {
            Some(Self {
                parallel: transmute::<*mut c_void, Parallel>(find(c"GOMP_parallel")?),
                thread_number: transmute::<*mut c_void, Query>(find(c"omp_get_thread_num")?),
                team_size: transmute::<*mut c_void, Query>(find(c"omp_get_max_threads")?),
            })
        }
    }
}

/// One worker's tasks, in a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    thread_number: Query,
    shares: &'a [Share],
    work: &'a (dyn Fn(usize, usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Executor for OpenMp {
    fn run(&self, workers: usize, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        if FORKED.load(Relaxed) || workers > (self.team_size)() as usize {
            return Pool.run(workers, tasks, work);
        }
        let start = |worker: usize| share_start(tasks, workers, worker);
        let shares: SmallVec<[Share; 64]> =
            (0..workers).map(|worker| Share { next: start(worker).into(), end: start(worker + 1) }).collect();
        let job = Job { thread_number: self.thread_number, shares: &shares, work, panic: Mutex::new(None) };
        // The whole team, however few are needed: GCC's runtime ends the threads that a smaller one leaves out.
        // SAFETY: the call returns when every thread has left `take_part`, so the job outlives its use.
        unsafe { (self.parallel)(take_part, (&raw const job).cast_mut().cast(), 0, 0) };
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}

/// Does this thread's share, then what is left of the others', so a team of any size finishes the job.
///
/// # Safety
/// `job` points to a live [`Job`].
unsafe extern "C" fn take_part(job: *mut c_void) {
    // SAFETY: the caller's promise.
    let job = unsafe { &*job.cast::<Job>() };
    let worker = (job.thread_number)() as usize;
    if worker >= job.shares.len() {
        return;
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for share in job.shares[worker..].iter().chain(&job.shares[..worker]) {
            while let Ok(task) = share.next.fetch_update(Relaxed, Relaxed, |n| (n < share.end).then(|| n + 1)) {
                (job.work)(worker, task);
            }
        }
    }));
    if let Err(panic) = outcome {
        job.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
    }
}
