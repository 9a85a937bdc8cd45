//! Keeping a helper off its caller's core.
//!
//! Linux at times wakes a thread on the core of the one that woke it, and leaves the two there for tens of milliseconds
//! while another core idles. A helper that finds itself there moves, and is then as free as before.

/// The core that this thread is on, or -1 if that is not known.
#[inline]
pub(super) fn current_core() -> i32 {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no arguments and changes nothing.
    return unsafe { libc::sched_getcpu() };
    #[cfg(not(target_os = "linux"))]
    return -1;
}

/// Moves this thread to another core that it may use, if it is on this one.
#[inline]
pub(super) fn leave(core: i32) {
    #[cfg(target_os = "linux")]
    if (0..libc::CPU_SETSIZE).contains(&core) && core == current_core() {
        let size = size_of::<libc::cpu_set_t>();
        // SAFETY: a set is plain bits, of the size given, and `core` lies within it.
        unsafe {
            let mut allowed: libc::cpu_set_t = std::mem::zeroed();
            if libc::sched_getaffinity(0, size, &mut allowed) == 0 {
                let mut others = allowed;
                libc::CPU_CLR(core as usize, &mut others);
                // The system refuses an empty set, and the thread then stays.
                if libc::sched_setaffinity(0, size, &others) == 0 {
                    libc::sched_setaffinity(0, size, &allowed);
                }
            }
        }
    }
    let _ = core;
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_thread_that_moves_keeps_its_cores() {
        let allowed = || {
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
        };
        let before = allowed();
        (0..20).for_each(|_| super::leave(super::current_core()));
        assert_eq!(allowed(), before);
    }
}
