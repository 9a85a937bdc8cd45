//! Times the thread pool beside rayon on short jobs of eight tasks, and prints the machine's description.

use std::time::{Duration, Instant};

use rayon::prelude::*;
use tilewright_cpu::{Machine, measure_peak_gflops, threads};

const TASKS: usize = 8;

fn compute_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// The median microseconds of `job`, with the caller busy for `gap` between calls.
fn median(gap: Duration, job: impl Fn()) -> f64 {
    let mut times = [Duration::ZERO; 301].map(|_| {
        compute_for(gap);
        let start = Instant::now();
        job();
        start.elapsed()
    });
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e6
}

fn main() {
    let start = Instant::now();
    let machine = Machine::host();
    println!("{machine:?}\ndetected in {:?}; measured peak {:.0} GFLOP/s", start.elapsed(), measure_peak_gflops());
    println!("{:>8}{:>8}{:>8}{:>14}{:>8}  (us)", "gap", "work", "pool", "4x threads", "rayon");
    for gap in [2, 20, 300].map(Duration::from_micros) {
        for work in [0, 10, 30, 100].map(Duration::from_micros) {
            let task = || compute_for(work / TASKS as u32);
            let [pool, crowded] = [1, 4]
                .map(|factor| median(gap, || threads::for_each_task(factor * machine.threads, TASKS, &|_, _| task())));
            let rayon = median(gap, || (0..TASKS).into_par_iter().for_each(|_| task()));
            println!("{:8}{:8}{pool:8.1}{crowded:14.1}{rayon:8.1}", gap.as_micros(), work.as_micros());
        }
    }
}
