//! One pass over `(outer, channels, inner)` tensors, with a formula whose factors depend on the channel.

use std::marker::PhantomData;
use std::ops::Range;

use tilewright_streams::codec::Single;
use tilewright_vector::{Kernel, MAX_LANES, Vector, prefetch};

use crate::{Machine, threads};

/// Elements in a task: enough to hide its start, few enough to share out a small layer.
const TASK: usize = 1 << 15;
/// Rows that share one load of the factors.
const ROWS: usize = 8;
/// Elements of a plane that are summed in `f32`.
const CHUNK: usize = 2048;

/// What is computed from an element of each tensor, `N` factors and two bounds.
pub(super) trait Formula<const N: usize> {
    /// Whether both values are summed for each channel, or else the first is written.
    const SUMS: bool;
    const READS_DY: bool = false;
    fn of<V: Vector>(x: V, dy: V, factors: &[V; N], bounds: [V; 2]) -> [V; 2];
}

pub(super) struct Deviations;
pub(super) struct Affine;
pub(super) struct GradientSums;
pub(super) struct InputGradient<const FROM_BATCH: bool>;

impl Formula<1> for Deviations {
    const SUMS: bool = true;

    #[inline(always)]
    fn of<V: Vector>(x: V, _: V, &[pivot]: &[V; 1], _: [V; 2]) -> [V; 2] {
        [x - pivot, (x - pivot) * (x - pivot)]
    }
}

impl Formula<2> for Affine {
    const SUMS: bool = false;

    #[inline(always)]
    fn of<V: Vector>(x: V, _: V, &[scale, shift]: &[V; 2], [least, most]: [V; 2]) -> [V; 2] {
        [most.min(least.max(x.mul_add(scale, shift))); 2]
    }
}

/// `dy` where the result was not clamped, else zero.
#[inline(always)]
fn unclamped<V: Vector>(dy: V, result: V, [least, most]: [V; 2]) -> V {
    result.if_less(least, dy.filled(0.0), most.if_less(result, dy.filled(0.0), dy))
}

impl Formula<3> for GradientSums {
    const SUMS: bool = true;
    const READS_DY: bool = true;

    #[inline(always)]
    fn of<V: Vector>(x: V, dy: V, &[scale, shift, mean]: &[V; 3], bounds: [V; 2]) -> [V; 2] {
        let dy = unclamped(dy, x.mul_add(scale, shift), bounds);
        [dy, dy * (x - mean)]
    }
}

impl<const FROM_BATCH: bool> Formula<5> for InputGradient<FROM_BATCH> {
    const SUMS: bool = false;
    const READS_DY: bool = true;

    #[inline(always)]
    fn of<V: Vector>(x: V, dy: V, &[scale, shift, mean, slope, offset]: &[V; 5], bounds: [V; 2]) -> [V; 2] {
        let dy = unclamped(dy, x.mul_add(scale, shift), bounds);
        [if FROM_BATCH { dy.mul_add(scale, (x - mean).mul_add(slope, offset)) } else { dy * scale }; 2]
    }
}

pub(super) struct Sweeper {
    pub outer: usize,
    pub channels: usize,
    /// 1 if channels are last.
    pub inner: usize,
    pub threads: usize,
}

/// A sweep's tensors and factors, whose lengths have been checked.
struct Sweep<'a, F, const N: usize> {
    shape: &'a Sweeper,
    tensors: [&'a [f32]; 2],
    factors: [&'a [f32]; N],
    bounds: [f32; 2],
    /// A tensor, or `(parts, 2, channels)` sums that start at zero.
    out: *mut f32,
    formula: PhantomData<F>,
}

// SAFETY: tasks write to different elements of `out`, and only read the rest.
unsafe impl<F, const N: usize> Sync for Sweep<'_, F, N> {}

impl Sweeper {
    /// The elements in one channel.
    pub fn count(&self) -> usize {
        self.outer * self.inner
    }

    /// Rows, or else planes: how many there are, and how many make a task.
    fn units(&self) -> (usize, usize) {
        match self.inner {
            1 => (self.outer, (TASK / self.channels).clamp(32, 1024).next_multiple_of(ROWS)),
            plane => (self.outer * self.channels, TASK.div_ceil(plane)),
        }
    }

    /// Both of the formula's sums for each channel. Parts are added in a fixed order, whoever computed them.
    pub fn sum<F: Formula<N>, const N: usize>(
        &self,
        tensors: [&[f32]; 2],
        factors: [&[f32]; N],
        bounds: [f32; 2],
    ) -> Vec<[f64; 2]> {
        const { assert!(F::SUMS) };
        let parts = if self.inner == 1 { self.outer.div_ceil(self.units().1) } else { self.outer };
        let mut partial = vec![0.0; parts * 2 * self.channels];
        Sweep::<F, N> { shape: self, tensors, factors, bounds, out: partial.as_mut_ptr(), formula: PhantomData }
            .start();
        let mut sums = vec![[0.0; 2]; self.channels];
        for (first, second) in partial.chunks(2 * self.channels).map(|part| part.split_at(self.channels)) {
            for ((sum, first), second) in sums.iter_mut().zip(first).zip(second) {
                *sum = [sum[0] + f64::from(*first), sum[1] + f64::from(*second)];
            }
        }
        sums
    }

    pub fn write<F: Formula<N>, const N: usize>(
        &self,
        tensors: [&[f32]; 2],
        factors: [&[f32]; N],
        bounds: [f32; 2],
        out: &mut [f32],
    ) {
        const { assert!(!F::SUMS) };
        assert_eq!(out.len(), self.count() * self.channels);
        Sweep::<F, N> { shape: self, tensors, factors, bounds, out: out.as_mut_ptr(), formula: PhantomData }.start();
    }
}

impl<F: Formula<N>, const N: usize> Sweep<'_, F, N> {
    fn start(&self) {
        let (shape, (units, each)) = (self.shape, self.shape.units());
        assert!(self.tensors.iter().all(|tensor| tensor.len() == shape.count() * shape.channels));
        assert!(self.factors.iter().all(|factors| factors.len() == shape.channels));
        let isa = Machine::host().supported_isa();
        threads::for_each_task(shape.threads, units.div_ceil(each), &|_, task| {
            // SAFETY: the lengths are checked, the range is within the units, and no other task has any of it.
            unsafe {
                isa.run::<Task<F, N>>(&Task { sweep: self, task, units: task * each..units.min((task + 1) * each) })
            }
        });
    }

    /// Applies the formula to `count` elements, and writes the result or adds it to `sums`.
    ///
    /// # Safety
    /// The elements from `at` are in the tensors, and are this task's.
    #[inline(always)]
    unsafe fn step<V: Vector>(&self, at: usize, count: usize, factors: &[V; N], sums: &mut [V; 2]) {
        let bounds = [sums[0].filled(self.bounds[0]), sums[0].filled(self.bounds[1])];
        // SAFETY: the caller's promise.
        unsafe {
            let x = Single::read(self.tensors[0].as_ptr().add(at), count);
            let values = F::of(x, Single::read(self.tensors[1].as_ptr().add(at), count), factors, bounds);
            match F::SUMS {
                true => *sums = [sums[0] + values[0], sums[1] + values[1]],
                false => Single::write(values[0], self.out.add(at), count),
            }
        }
    }

    /// Channels last: lanes go across channels.
    ///
    /// # Safety
    /// The processor has `V`, the rows exist, and the channels from `first` do.
    #[inline(always)]
    unsafe fn columns<V: Vector>(&self, part: usize, rows: Range<usize>, first: usize, count: usize) {
        let channels = self.shape.channels;
        // SAFETY: the caller's promise; a part of the sums belongs to one task.
        unsafe {
            let (mut factors, mut sums) = ([V::splat(0.0); N], [V::splat(0.0); 2]);
            for (lanes, all) in factors.iter_mut().zip(&self.factors) {
                *lanes = Single::read(all.as_ptr().add(first), count);
            }
            // Column order hides the stream from the processor, so the next rows are asked for as they lie.
            let mut ahead = rows.end * channels + first * ROWS;
            for row in rows {
                prefetch(self.tensors[0].as_ptr().wrapping_add(ahead));
                if F::READS_DY {
                    prefetch(self.tensors[1].as_ptr().wrapping_add(ahead));
                }
                ahead += count;
                self.step(row * channels + first, count, &factors, &mut sums);
            }
            for (which, sum) in sums.into_iter().enumerate().filter(|_| F::SUMS) {
                let to = self.out.add((part * 2 + which) * channels + first);
                Single::write(sum + Single::read(to, count), to, count);
            }
        }
    }

    /// Channels first: lanes go along one channel of one sample.
    ///
    /// # Safety
    /// The processor has `V`, and the plane exists and is this task's.
    #[inline(always)]
    unsafe fn plane<V: Vector>(&self, plane: usize) {
        let Sweeper { channels, inner, .. } = *self.shape;
        let (channel, start, whole) = (plane % channels, plane * inner, inner - inner % V::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            let (mut factors, mut totals) = ([V::splat(0.0); N], [0.0; 2]);
            for (lanes, all) in factors.iter_mut().zip(&self.factors) {
                *lanes = V::splat(all[channel]);
            }
            for chunk in (0..whole).step_by(CHUNK) {
                let mut sums = [V::splat(0.0); 2];
                for at in (chunk..whole.min(chunk + CHUNK)).step_by(V::LANES) {
                    self.step(start + at, V::LANES, &factors, &mut sums);
                }
                totals = [totals[0] + f64::from(sums[0].sum()), totals[1] + f64::from(sums[1].sum())];
            }
            let mut tail = [V::splat(0.0); 2];
            self.step(start + whole, inner - whole, &factors, &mut tail);
            for which in (0..2).filter(|_| F::SUMS) {
                // The formula makes something of the lanes past the end too.
                let mut lanes = [0.0; MAX_LANES];
                Single::write(tail[which], lanes.as_mut_ptr(), inner - whole);
                let total = totals[which] + f64::from(V::load(lanes.as_ptr()).sum());
                *self.out.add((plane / channels * 2 + which) * channels + channel) = total as f32;
            }
        }
    }
}

/// Some rows or planes of a sweep, which no other task has.
struct Task<'a, F, const N: usize> {
    sweep: &'a Sweep<'a, F, N>,
    task: usize,
    units: Range<usize>,
}

impl<F: Formula<N>, const N: usize> Kernel for Task<'_, F, N> {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(Self { sweep, task, units }: &Self) {
        // A copy, which the compiler knows that no store changes.
        let sweep = Sweep::<F, N> { ..**sweep };
        let Sweeper { channels, inner, .. } = *sweep.shape;
        // SAFETY: the caller vouches for the instructions and the units.
        unsafe {
            if inner > 1 {
                for plane in units.clone() {
                    sweep.plane::<V>(plane);
                }
                return;
            }
            let whole = channels - channels % V::LANES;
            for row in units.clone().step_by(ROWS) {
                let rows = row..units.end.min(row + ROWS);
                for first in (0..whole).step_by(V::LANES) {
                    sweep.columns::<V>(*task, rows.clone(), first, V::LANES);
                }
                if whole < channels {
                    sweep.columns::<V>(*task, rows, whole, channels - whole);
                }
            }
        }
    }
}
