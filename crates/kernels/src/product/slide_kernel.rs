//! The sliding tile: `OUTPUTS` neighbours along an axis share each input that they load.

use std::ops::Range;

use tilewright_vector::{Kernel, Vector, WithVector};

use super::tile::{all_finite, load, store};
use crate::lookahead::{LINE, fetch_some};
use crate::{Lookahead, Loop};

/// The heights that are compiled, of which an instruction set has those that fit its registers.
pub(super) const HEIGHTS: [usize; 8] = [1, 2, 3, 5, 7, 8, 11, 14];
/// The most taps whose weights are held at once.
pub(super) const MAX_TAPS: usize = 7;

/// Neighbouring taps: output `m` gains `x[x_at + (m + k) * x_step] * w[w_at + k * w_step]` for each `k` below `taps`.
#[derive(Clone, Copy)]
pub(super) struct TapRun {
    pub x_at: isize,
    pub w_at: isize,
    /// 1 to 5, or 7.
    pub taps: usize,
    /// Bit `m + k` is set if that input exists; the others are skipped.
    pub inputs: u32,
    /// Whether every input and lane exists.
    pub is_whole: bool,
}

/// One tile, repeated over two loops. Every element that this names must be valid, `y`'s for writing.
pub(super) struct SlideArgs {
    pub x: *const f32,
    pub w: *const f32,
    pub y: *mut f32,
    /// The steps between neighbouring inputs, taps and outputs.
    pub along: [isize; 3],
    /// How many of the tile's outputs exist.
    pub outputs: usize,
    pub runs: *const [TapRun],
    /// Offsets into `x` and `w` that each run is summed over.
    pub steps: *const [[isize; 2]],
    pub repeats: [Loop<3>; 2],
    /// The lanes in use.
    pub lanes: usize,
    pub accumulate: bool,
    pub watched: bool,
    /// What sums start from, or null. Repeats step through it as through `w`.
    pub bias: *const f32,
    /// The least and the greatest result.
    pub limits: [f32; 2],
    /// Nothing else may use it meanwhile. Each step of a run fetches this many of its lines.
    pub lookahead: (*mut Lookahead, usize),
}

/// Returns whether every sum was finite.
pub(super) type SlideFn = unsafe fn(&SlideArgs) -> bool;

/// `SPLAT` broadcasts each weight.
struct Slide<const OUTPUTS: usize, const SPLAT: bool>;

/// Short tiles spread their sums over this many sets of registers, to keep enough of them in flight.
const BANKS: usize = 3;

impl<const OUTPUTS: usize, const SPLAT: bool> Slide<OUTPUTS, SPLAT> {
    #[inline(always)]
    const fn banks(registers: usize) -> usize {
        match OUTPUTS {
            ..=2 => BANKS,
            3 if registers > 16 => BANKS,
            3 => 2,
            ..=7 if registers > 16 => 2,
            _ => 1,
        }
    }

    /// # Safety
    /// As for [`SlideArgs`], from `x` and `w`. Without `EDGE`, every lane and input exists.
    #[inline(always)]
    unsafe fn add_steps<V: Vector, const TAPS: usize, const EDGE: bool>(
        sums: &mut [[V; OUTPUTS]; BANKS],
        args: &SlideArgs,
        (x, w): (*const f32, *const f32),
        inputs: u32,
        mask: V::Mask,
        mut ahead: Range<*const u8>,
    ) {
        let [x_step, w_step, _] = args.along;
        // SAFETY: every access is to an element that `SlideArgs` names, with missing inputs and lanes left out.
        unsafe {
            for &[x_at, w_at] in &*args.steps {
                fetch_some(&mut ahead, args.lookahead.1);
                let mut weights = [sums[0][0]; TAPS];
                for tap in 0..TAPS {
                    let from = w.wrapping_offset(w_at + tap as isize * w_step);
                    weights[tap] = if SPLAT { V::splat(*from) } else { load(from, EDGE, mask) };
                }
                let mut from = x.wrapping_offset(x_at);
                macro_rules! inputs {
                    ($($input:literal)*) => {$(
                        if $input < OUTPUTS + TAPS - 1 {
                            if !EDGE || inputs & (1 << $input) != 0 {
                                Self::add_input::<V, TAPS, $input>(sums, load(from, EDGE, mask), &weights);
                            }
                            from = from.wrapping_offset(x_step);
                        }
                    )*};
                }
                // Spelled out, because the compiler will not unroll a loop this large.
                inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
                let _ = from;
            }
        }
    }

    /// # Safety
    /// As for [`SlideArgs`], from `y`. If `PLAIN`, every lane and output exists, and is neither added to nor watched.
    #[inline(always)]
    unsafe fn write<V: Vector, const PLAIN: bool>(
        sums: &[V; OUTPUTS],
        args: &SlideArgs,
        mut y: *mut f32,
        mask: V::Mask,
        total: &mut V,
    ) {
        let masked = !PLAIN && args.lanes < V::LANES;
        let (low, high) = (total.filled(args.limits[0]), total.filled(args.limits[1]));
        for output in 0..OUTPUTS {
            if PLAIN || output < args.outputs {
                let sum = sums[output];
                *total = if PLAIN { *total } else { *total + sum };
                // SAFETY: the output exists, and missing lanes are masked.
                unsafe {
                    let sum = if !PLAIN && args.accumulate { sum + load(y, masked, mask) } else { sum };
                    store(high.min(low.max(sum)), y, masked, mask);
                }
            }
            y = y.wrapping_offset(args.along[2]);
        }
    }

    #[inline(always)]
    fn add_input<V: Vector, const TAPS: usize, const INPUT: usize>(
        sums: &mut [[V; OUTPUTS]; BANKS],
        input: V,
        weights: &[V; TAPS],
    ) {
        macro_rules! taps {
            ($($tap:literal)*) => {$(
                if const { $tap < TAPS && INPUT.wrapping_sub($tap) < OUTPUTS } {
                    let sum = &mut sums[const { $tap % Self::banks(V::REGISTERS) }][const { INPUT.wrapping_sub($tap) % OUTPUTS }];
                    *sum = input.mul_add(weights[$tap % TAPS], *sum);
                }
            )*};
        }
        taps!(0 1 2 3 4 5 6);
    }
}

impl<const OUTPUTS: usize, const SPLAT: bool> Kernel for Slide<OUTPUTS, SPLAT> {
    type Args = SlideArgs;
    type Output = bool;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &SlideArgs) -> bool {
        // SAFETY: every access is to an element that `SlideArgs` names, with missing outputs and lanes left out.
        unsafe {
            let (zero, mask) = (V::splat(0.0), V::first(args.lanes));
            let [outer, inner] = args.repeats;
            let mut total = zero;
            for outer_index in 0..outer.len {
                for inner_index in 0..inner.len {
                    let [x_at, w_at, y_at] = inner.advance(outer.advance([0; 3], outer_index), inner_index);

                    let mut sums = [[zero; OUTPUTS]; BANKS];
                    if !args.bias.is_null() {
                        sums[0] = [V::load_masked(args.bias.offset(w_at), mask); OUTPUTS];
                    }
                    for run in &*args.runs {
                        let from = (args.x.wrapping_offset(x_at + run.x_at), args.w.wrapping_offset(w_at + run.w_at));
                        let (lookahead, lines) = (&mut *args.lookahead.0, args.lookahead.1 * args.steps.len());
                        let ahead = lookahead.take(lines);
                        // Runs of lines that are too short to pace are fetched at once.
                        lookahead.fetch(lines - (ahead.end.addr() - ahead.start.addr()) / LINE);
                        macro_rules! add_run {
                            ($($taps:literal)*) => {
                                match (run.taps, run.is_whole) {
                                    $(
                                        ($taps, true) => Self::add_steps::<V, $taps, false>(&mut sums, args, from, 0, mask, ahead),
                                        ($taps, false) => Self::add_steps::<V, $taps, true>(&mut sums, args, from, run.inputs, mask, ahead),
                                    )*
                                    _ => {}
                                }
                            };
                        }
                        add_run!(1 2 3 4 5 7);
                    }
                    let mut results = sums[0];
                    for output in 0..OUTPUTS {
                        for bank in 1..Self::banks(V::REGISTERS) {
                            results[output] = results[output] + sums[bank][output];
                        }
                    }
                    let y = args.y.wrapping_offset(y_at);
                    match args.outputs == OUTPUTS && args.lanes == V::LANES && !args.accumulate && !args.watched {
                        true => Self::write::<V, true>(&results, args, y, mask, &mut total),
                        false => Self::write::<V, false>(&results, args, y, mask, &mut total),
                    }
                }
            }
            all_finite(total)
        }
    }
}

/// Which tile to run.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub height: usize,
    pub splat: bool,
}

/// Whether a tile fits beside a run's weights and one input.
pub(super) const fn fits(registers: usize, height: usize) -> bool {
    height + MAX_TAPS < registers
}

impl Shape {
    fn kernel<V: Vector, const OUTPUTS: usize>(self) -> SlideFn {
        if const { fits(V::REGISTERS, OUTPUTS) } {
            if self.splat { V::enter::<Slide<OUTPUTS, true>> } else { V::enter::<Slide<OUTPUTS, false>> }
        } else {
            unreachable!("no sliding tile of {OUTPUTS} outputs")
        }
    }
}

impl WithVector for Shape {
    type Output = SlideFn;

    fn call<V: Vector>(self) -> SlideFn {
        macro_rules! select {
            ($($index:literal)*) => {
                $(if self.height == HEIGHTS[$index] {
                    return self.kernel::<V, { HEIGHTS[$index] }>();
                })*
            };
        }
        select!(0 1 2 3 4 5 6 7);
        unreachable!("no sliding tile of {} outputs", self.height)
    }
}
