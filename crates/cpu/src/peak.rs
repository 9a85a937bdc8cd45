//! Measuring what the machine can do.

use std::hint::black_box;
use std::time::Instant;

use tilewright_vector::{Kernel, Vector};

use crate::Machine;

/// Enough independent sums to hide a multiply-add's latency, and few enough for 16 registers.
const CHAINS: usize = 12;
const STEPS: usize = 20_000;

struct MultiplyAdds;

impl Kernel for MultiplyAdds {
    type Args = [f32; CHAINS];
    type Output = f32;

    #[inline(always)]
    unsafe fn run<V: Vector>(starts: &[f32; CHAINS]) -> f32 {
        // SAFETY: the caller vouches for the instruction set.
        let (mut sums, [factor, addend]) = unsafe { (starts.map(|x| V::splat(x)), [V::splat(0.99), V::splat(0.3)]) };
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, addend);
            }
        }
        let mut total = addend;
        for sum in sums {
            total = total + sum;
        }
        total.sum()
    }
}

/// One core's best rate of `f32` multiply-adds with the host's instruction set, in GFLOP/s. Takes a few milliseconds.
pub fn measure_peak_gflops() -> f64 {
    let isa = Machine::host().supported_isa();
    let seconds = (0..200).map(|_| {
        let start = Instant::now();
        // SAFETY: the kernel has no conditions.
        black_box(unsafe { isa.run::<MultiplyAdds>(black_box(&[0.5; CHAINS])) });
        start.elapsed().as_secs_f64()
    });
    (2 * CHAINS * STEPS * isa.isa().lanes()) as f64 * 1e-9 / seconds.fold(f64::INFINITY, f64::min)
}
