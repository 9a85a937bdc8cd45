//! Cutting a lane-wise convolution into sliding tiles.

use std::ops::Range;
use std::ptr::null;

use arrayvec::ArrayVec;
use tilewright_core::conv::steps_within;
use tilewright_vector::{Isa, Supported};

use super::slide_kernel::{HEIGHTS, MAX_TAPS, Shape, SlideArgs, TapRun, fits};
use super::{Fused, Product, W, X, Y};
use crate::nest::{MAX_LIST, arrange, even_part, for_each_list, iterations, take_inner};
use crate::place::reach;
use crate::{Lookahead, Loop, Nest, for_each_offset};

/// An axis on which `input = output * stride + tap * dilation + offset`. Inputs outside `0..inputs` are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// How many inputs there are.
    pub inputs: usize,
    /// How many taps there are.
    pub taps: usize,
    /// How many outputs there are.
    pub outputs: usize,
    /// Positive.
    pub stride: usize,
    /// Positive.
    pub dilation: usize,
    /// The input that the first output and tap meet.
    pub offset: i64,
}

impl Window {
    /// One input, one tap and one output.
    pub const POINT: Self = Self { inputs: 1, taps: 1, outputs: 1, stride: 1, dilation: 1, offset: 0 };

    /// The inputs from the first product's to the last's, padding included.
    #[inline]
    pub fn span(&self) -> usize {
        (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// The same products, with taps and outputs in each other's place.
    #[inline]
    #[must_use]
    pub fn exchanged(&self) -> Self {
        Self { taps: self.outputs, outputs: self.taps, stride: self.dilation, dilation: self.stride, ..*self }
    }

    /// The outputs that meet no padding.
    #[inline]
    pub fn interior(&self) -> Range<usize> {
        let room = self.inputs.saturating_sub((self.taps - 1) * self.dilation);
        steps_within(self.offset, self.stride, self.outputs, room)
    }

    /// The part of the span that is not padding.
    #[inline]
    pub fn present(&self) -> Range<usize> {
        let clip = |input: i64| input.clamp(0, self.inputs as i64) as usize;
        clip(self.offset)..clip(self.offset + self.span() as i64)
    }
}

/// The height of the tiles that cover a line of outputs.
pub fn slide_outputs(isa: Isa, outputs: usize) -> usize {
    let heights = HEIGHTS.into_iter().filter(|&height| fits(isa.registers(), height));
    let tallest = heights.clone().next_back().unwrap_or(1);
    let wanted = even_part(outputs, tallest);
    heights.into_iter().find(|&height| height >= wanted).unwrap_or(tallest)
}

/// How many of the remaining neighbouring taps the next run takes.
pub fn slide_taps(remaining: usize) -> usize {
    match remaining {
        6 => 3,
        8 => 4,
        9 => 5,
        _ => remaining.min(MAX_TAPS),
    }
}

/// How a sliding product keeps what its tiles share in the first cache.
#[derive(Clone, Copy, Debug)]
pub struct SlideOrder {
    /// The most steps of the other summed loops that one tile takes.
    pub steps_at_once: usize,
    /// Whether tiles that share inputs follow each other. Otherwise they follow the order of memory.
    pub follows_reuse: bool,
}

impl SlideOrder {
    /// The bytes that any first cache can be trusted to keep.
    const KEPT: usize = 24 << 10;

    /// For a product with this many other summed steps and lanes, which sums about `depth` terms in a register.
    #[inline]
    pub fn new(isa: Isa, window: &Window, steps: usize, lanes: usize, depth: usize) -> Self {
        let taps = window.taps.clamp(1, MAX_RUNS * MAX_TAPS);
        let step_bytes = (slide_outputs(isa, window.outputs) * window.stride.min(taps) + 2 * taps) * 64;
        let most = (depth / taps).min(Self::KEPT / step_bytes).clamp(1, MAX_LIST);
        let steps_at_once = even_part(steps, most);
        Self {
            steps_at_once,
            follows_reuse: steps_at_once * step_bytes * lanes.div_ceil(16) > Self::KEPT + Self::KEPT / 2,
        }
    }
}

/// Runs a product that also slides along `window`, whose neighbouring inputs, taps and outputs lie `along` apart. The
/// lanes step through `x` and `y`, and perhaps `w`. At most about `depth` terms are summed in a register.
///
/// Returns whether every sum was finite.
pub fn slide(
    isa: Supported,
    product: &Product,
    window: Window,
    along: [isize; 3],
    depth: usize,
    lookahead: &mut Lookahead,
) -> bool {
    let Product { places, lanes, kept, summed, accumulate, .. } = product;
    assert!(matches!(lanes.steps, [1, 0 | 1, 1]), "lanes must run along the input and the result");
    let own_loops = [window.inputs, window.taps, window.outputs].map(|len| Loop::new(len, along));
    let operand = |index: usize| reach(kept.iter().chain(summed).chain([lanes, &own_loops[index]]), index);
    let (x, w) = (places[X].readable(operand(X)), places[W].readable(operand(W)));
    let y = places[Y].writable(reach(kept.iter().chain([lanes, &own_loops[Y]]), Y));

    let mut steps: Nest<2> = summed.iter().map(|each| Loop::new(each.len, [each.steps[X], each.steps[W]])).collect();
    arrange(&mut steps, W);
    let (all_steps, bias) = (iterations(&steps), product.checked_bias());
    let order = SlideOrder::new(isa.isa(), &window, all_steps, lanes.len, depth);
    // The loop whose neighbouring tiles share the most: the inputs, or failing that, the nearest rows of them.
    let sharing = |each: &Loop<3>| {
        each.len > 1
            && (each.steps[X] == 0
                || steps.iter().any(|step| {
                    step.steps[X] % each.steps[X] == 0 && step.len as isize * step.steps[X].abs() > each.steps[X].abs()
                }))
    };
    let shared =
        kept.iter().copied().filter(sharing).min_by_key(|each| each.steps[X].abs()).filter(|_| order.follows_reuse);
    // With one tap, every output is a neighbour of the next.
    let window = Window { dilation: if window.taps == 1 { 1 } else { window.dilation }, ..window };
    let (stride, dilation) = (window.stride as isize, window.dilation as isize);
    let width = isa.isa().lanes();
    let vectors = lanes.grouped(width);
    let mut finite = true;
    for (vectors, first, lanes_in_use) in [(vectors, 0, width), (Loop::ONCE, vectors.len * width, lanes.len % width)] {
        if vectors.len == 0 || lanes_in_use == 0 {
            continue;
        }
        let mut outer: Nest<3> = kept.iter().copied().filter(|&each| Some(each) != shared).collect();
        outer.push(vectors);
        arrange(&mut outer, Y);
        outer.extend(shared);
        let mut args = SlideArgs {
            x,
            w,
            y,
            along: [along[X] * stride * dilation, along[W] * stride, along[Y] * dilation],
            outputs: 0,
            runs: &[],
            steps: &[],
            repeats: take_inner(&mut outer),
            lanes: lanes_in_use,
            accumulate: false,
            watched: product.watched,
            bias: null(),
            limits: Fused::NONE.limits,
            lookahead: (lookahead, 0),
        };
        let mut done = 0;

        for_each_list(&steps, order.steps_at_once, |steps| {
            args.steps = steps;
            let limits = if done + steps.len() == all_steps { product.fused.limits } else { Fused::NONE.limits };
            let accumulate = *accumulate || done > 0;
            for_each_offset(&outer, lanes.advance([0; 3], first), &mut |at| {
                let from = (x.wrapping_offset(at[X]), w.wrapping_offset(at[W]), y.wrapping_offset(at[Y]));
                let bias = if done > 0 || bias.is_null() { null() } else { bias.wrapping_offset(at[W]) };
                let line = Line { isa, window, along, splat: lanes.steps[W] == 0, bias, limits };
                // SAFETY: every offset that the loops and the window reach was checked above.
                finite &= unsafe { line.run(&mut args, from, accumulate) };
            });
            done += steps.len();
        });
    }
    finite
}

const MAX_RUNS: usize = 32;

/// Outputs a dilation apart and taps a stride apart meet inputs that are evenly spaced, as the kernel needs.
struct Line {
    isa: Supported,
    window: Window,
    along: [isize; 3],
    splat: bool,
    bias: *const f32,
    limits: [f32; 2],
}

impl Line {
    /// # Safety
    /// From each of these positions, the window and `args`' repeats and steps stay inside the buffers.
    unsafe fn run(
        &self,
        args: &mut SlideArgs,
        (x, w, y): (*const f32, *const f32, *mut f32),
        accumulate: bool,
    ) -> bool {
        let Window { outputs, dilation, .. } = self.window;
        let mut finite = true;
        for phase in 0..dilation.min(outputs) {
            let count = if dilation == 1 { outputs } else { (outputs - phase).div_ceil(dilation) };
            let mut height = slide_outputs(self.isa.isa(), count);
            let mut done = 0;
            while done < count {
                if count - done < height {
                    height = slide_outputs(self.isa.isa(), count - done);
                }
                let first = phase + done * dilation;
                (args.x, args.w, args.y) = (x, w, y.wrapping_offset(first as isize * self.along[Y]));
                (args.outputs, args.accumulate, args.bias) = (height.min(count - done), accumulate, self.bias);
                // SAFETY: the caller vouches for the window, of which this tile is a part.
                finite &= unsafe { self.run_tile(args, first, height) };
                done += height;
            }
        }
        finite
    }

    /// # Safety
    /// As for [`run`](Self::run), with `args` at the tile whose first output is `first`.
    unsafe fn run_tile(&self, args: &mut SlideArgs, first: usize, height: usize) -> bool {
        let Window { inputs, taps, stride, dilation, offset, .. } = self.window;
        let (spacing, outputs) = (stride * dilation, args.outputs);
        let all_lanes = args.lanes == self.isa.isa().lanes();
        let mut runs = ArrayVec::<TapRun, MAX_RUNS>::new();
        let mut finite = true;
        let mut flush = |runs: &mut ArrayVec<TapRun, MAX_RUNS>, limits: [f32; 2]| {
            args.limits = limits;
            args.runs = &runs[..];
            let products = outputs * runs.iter().map(|run| run.taps).sum::<usize>();
            // SAFETY: `slide` holds the only reference to it.
            args.lookahead.1 = unsafe { (*args.lookahead.0).share(products / runs.len().max(1)) };
            // SAFETY: the instruction set was detected, and the runs name only inputs and taps of the window.
            finite &= unsafe { self.isa.with(Shape { height, splat: self.splat })(args) };
            (args.accumulate, args.bias) = (true, null());
            runs.clear();
        };
        for phase in 0..stride.min(taps) {
            let mut remaining = if stride == 1 { taps } else { (taps - phase).div_ceil(stride) };
            let mut tap = phase;
            while remaining > 0 {
                let count = slide_taps(remaining);
                let input = offset + (first * stride + tap * dilation) as i64;
                let present = steps_within(input, spacing, outputs + count - 1, inputs);
                if !present.is_empty() {
                    if runs.is_full() {
                        flush(&mut runs, Fused::NONE.limits);
                    }
                    let (x_at, w_at) = (input as isize * self.along[X], tap as isize * self.along[W]);
                    let is_whole = all_lanes && present.len() == height + count - 1;
                    runs.push(TapRun {
                        x_at,
                        w_at,
                        taps: count,
                        inputs: (1 << present.end) - (1 << present.start),
                        is_whole,
                    });
                }
                (tap, remaining) = (tap + count * stride, remaining - count);
            }
        }
        flush(&mut runs, self.limits);
        finite
    }
}
