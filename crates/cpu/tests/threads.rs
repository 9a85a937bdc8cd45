//! The threads' promises.

use std::hint::black_box;
use std::panic::catch_unwind;
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rayon::prelude::*;
use tilewright_core::Error;
use tilewright_cpu::threads::{for_each_task, with_denormals_flushed, with_scratch};

/// Runs a job and checks that each task ran once and that no worker number was in use twice at a time.
fn check_job(workers: usize, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let in_use: Vec<_> = (0..workers).map(|_| AtomicBool::new(false)).collect();
    for_each_task(workers, tasks, &|worker, task| {
        assert!(!in_use[worker].swap(true, SeqCst));
        runs[task].fetch_add(1, SeqCst);
        (0..task % 5 * 200).for_each(|step| _ = black_box(step));
        in_use[worker].store(false, SeqCst);
    });
    assert!(runs.iter().all(|runs| runs.load(SeqCst) == 1), "{workers} workers, {tasks} tasks");
}

/// Reruns one test in a process of its own, where no other test holds the helpers. True in that process.
fn alone(test: &str, environment: &[(&str, &str)]) -> bool {
    if std::env::var_os("ALONE").is_some() {
        return true;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test]).env("ALONE", "1").env_remove("TILEWRIGHT_THREADS").env_remove("TILEWRIGHT_ISA");
    let output = command.envs(environment.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    false
}

/// Runs one task on each of `workers` threads; hangs unless they all take part.
fn on_every_worker(workers: usize, work: impl Fn(usize, usize) + Sync) {
    let barrier = Barrier::new(workers);
    for_each_task(workers, workers, &|worker, task| {
        barrier.wait();
        work(worker, task);
    });
}

#[test]
fn every_task_runs_once_on_any_worker_count() {
    for workers in [1, 2, 3, 6, 8, 64] {
        [0, 1, 2, 3, 7, 64, 1000].into_iter().cycle().take(140).for_each(|tasks| check_job(workers, tasks));
    }
}

#[test]
fn callers_may_be_many_nested_or_in_a_rayon_pool() {
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| (0..300).for_each(|tasks| check_job(3, tasks)))));
    for_each_task(3, 9, &|_, _| check_job(3, 20));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    pool.install(|| (0..64).into_par_iter().for_each(|_| check_job(2, 50)));
}

#[test]
fn workers_start_on_their_own_share_and_a_helpers_panic_reaches_the_caller() {
    if alone("workers_start_on_their_own_share_and_a_helpers_panic_reaches_the_caller", &[]) {
        let panic = catch_unwind(|| on_every_worker(3, |worker, _| assert!(worker != 2, "from a helper"))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"from a helper"));
        on_every_worker(4, |worker, task| assert_eq!(worker, task));
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn flushing_denormals_covers_the_workers_and_ends_with_its_scope() {
    if alone("flushing_denormals_covers_the_workers_and_ends_with_its_scope", &[]) {
        let flushes = || (black_box(1e-42f32) * black_box(1e10)).to_bits() == 0;
        with_denormals_flushed(true, || on_every_worker(3, |_, _| assert!(flushes())));
        with_denormals_flushed(false, || on_every_worker(3, |_, _| assert!(!flushes())));
        assert!(catch_unwind(|| with_denormals_flushed(true, || panic!())).is_err());
        assert!(!flushes());
    }
}

#[test]
fn scratch_is_aligned_reused_and_nests() {
    for floats in [0, 1, 5000, 1 << 20] {
        let address = |floats| with_scratch(floats, |scratch| scratch.as_ptr().addr()).unwrap();
        let first = address(floats);
        assert_eq!((first % 64, address(floats / 2)), (0, first));
        with_scratch(floats, |outer| {
            outer.fill(1.0);
            with_scratch(floats, |inner| inner.fill(2.0)).unwrap();
            assert_eq!(outer, vec![1.0; floats]);
        })
        .unwrap();
    }
    for floats in [usize::MAX / 16, usize::MAX] {
        assert!(matches!(with_scratch(floats, |_| ()), Err(Error::OutOfMemory(_))));
    }
}

#[test]
fn the_environment_sets_threads_and_instruction_set() {
    let environment = [("TILEWRIGHT_THREADS", " 8"), ("TILEWRIGHT_ISA", "Plain")];
    if alone("the_environment_sets_threads_and_instruction_set", &environment) {
        let machine = tilewright_cpu::Machine::host();
        assert_eq!((machine.threads, machine.isa), (8, tilewright_cpu::Isa::Plain));
        assert!(machine.l1_bytes <= machine.l2_bytes && machine.l2_bytes <= machine.l3_bytes);
        assert_eq!(tilewright_cpu::Machine::check_environment(), Ok(()));
    }
}

#[test]
fn a_bad_thread_count_is_reported() {
    if alone("a_bad_thread_count_is_reported", &[("TILEWRIGHT_THREADS", "0")]) {
        let message = tilewright_cpu::Machine::check_environment().unwrap_err().to_string();
        assert_eq!(message, "TILEWRIGHT_THREADS is \"0\"; it must be from 1 to 1024");
        assert!(tilewright_cpu::threads::count() >= 1);
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use super::{alone, on_every_worker};

    #[test]
    fn a_forked_child_gets_helpers_of_its_own() {
        if alone("linux::a_forked_child_gets_helpers_of_its_own", &[]) {
            on_every_worker(3, |_, _| ());
            let mut status = -1;
            // SAFETY: the other threads hold no locks, and the child leaves by `_exit`.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    on_every_worker(3, |_, _| ());
                    libc::_exit(0);
                }
                libc::waitpid(child, &mut status, 0);
            }
            assert_eq!(status, 0);
        }
    }

    #[test]
    fn the_default_count_follows_affinity() {
        if alone("linux::the_default_count_follows_affinity", &[]) {
            // SAFETY: a zeroed set is empty, and the size passed is its own.
            unsafe {
                let mut set = std::mem::zeroed();
                libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
                assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
            }
            assert_eq!(tilewright_cpu::threads::count(), 1);
            super::check_job(8, 100);
        }
    }

    #[test]
    fn idle_helpers_sleep() {
        if alone("linux::idle_helpers_sleep", &[]) {
            on_every_worker(3, |_, _| ());
            let sleeping = || {
                let threads = std::fs::read_dir("/proc/self/task").unwrap();
                let states =
                    threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")).unwrap());
                states.filter(|state| state.contains("(tilewright-") && state.contains(") S ")).count()
            };
            assert!((0..10_000).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                sleeping() == 2
            }));
        }
    }
}
