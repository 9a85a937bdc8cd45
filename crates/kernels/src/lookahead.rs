//! Fetching the next block's operands into the caches while this block's products run.
//!
//! Copies and transforms do too little arithmetic to hide memory's delay, and products have plenty. So each register
//! tile first asks for its share of the lines that will be wanted next.

use std::ops::Range;

use arrayvec::ArrayVec;
use tilewright_vector::prefetch;

use crate::nest::iterations;
use crate::{Loop, Nest, Place};

pub(crate) const LINE: usize = 64;
/// More at once would overfill the queue of misses, and the processor would drop them.
pub const MOST_AT_ONCE: usize = 32;
const MOST_LOOPS: usize = 5;

/// A block as runs of neighbouring cache lines.
#[derive(Clone, Debug)]
pub struct Runs {
    /// The offset of the lowest element, in bytes.
    start: isize,
    /// The bytes that a run spans.
    pub bytes: usize,
    /// From run to run, in bytes, innermost first.
    loops: Nest<1>,
}

impl Runs {
    /// The runs of the block that `shape` walks, whose elements have `size` bytes.
    #[inline]
    pub fn new(shape: &[Loop<1>], size: usize) -> Self {
        let mut runs = Self { start: 0, bytes: size, loops: Nest::new() };
        for &Loop { len, steps: [step] } in shape.iter().filter(|each| each.len != 1 && each.steps != [0]) {
            runs.start += step.min(0) * (len.saturating_sub(1) * size) as isize;
            runs.loops.push(Loop::new(len, [step.abs() * size as isize]));
        }
        runs.loops.sort_unstable_by_key(|each| each.steps);
        let joins = |each: &&Loop<1>| {
            let step = each.steps[0] as usize;
            let near = each.len > 0 && step < runs.bytes + LINE;
            runs.bytes += if near { step * (each.len - 1) } else { 0 };
            near
        };
        let joined = runs.loops.iter().take_while(joins).count();
        runs.loops.drain(..joined);
        runs
    }

    /// How many times its own size the block takes of a cache, where a step of a large power of two leaves sets unused.
    /// Past a page, the system's placement spreads the runs again.
    #[inline]
    pub fn crowding(&self) -> f64 {
        let period = self.loops.first().map_or(1, |each| 1usize << each.steps[0].trailing_zeros().min(12));
        (period as f64 / self.bytes.max(LINE) as f64).max(1.0)
    }

    /// How many runs there are.
    #[inline]
    pub fn count(&self) -> f64 {
        self.loops.iter().map(|each| each.len as f64).product()
    }
}

/// One block that is being fetched.
#[derive(Debug)]
struct Stream {
    run: *const u8,
    bytes: usize,
    runs_left: usize,
    /// Each loop, and how far it has got.
    loops: ArrayVec<(Loop<1>, usize), MOST_LOOPS>,
}

/// The lines that are still to be fetched.
#[derive(Debug, Default)]
pub struct Lookahead {
    next: *const u8,
    /// Lines from `next` to the end of its run.
    left: usize,
    streams: ArrayVec<Stream, 3>,
    lines: usize,
    /// Lines for each vector of products.
    rate: f32,
}

impl Lookahead {
    /// Adds a block, one of three at most. The last one added is fetched first.
    pub fn add(&mut self, place: Place, shape: &[Loop<1>]) {
        let (origin, size) = place.address();
        let Runs { start, bytes, loops } = Runs::new(shape, size);
        let loops = &loops[..loops.len().min(MOST_LOOPS)];
        let runs_left = iterations(loops);
        self.lines += runs_left * bytes.div_ceil(LINE);
        let loops = loops.iter().map(|&each| (each, 0)).collect();
        self.streams.push(Stream { run: origin.wrapping_offset(start), bytes, runs_left, loops });
    }

    /// Spreads the lines over this many vectors of products.
    pub fn spread_over(&mut self, products: f64) {
        self.rate = (self.lines as f64 / products) as f32;
    }

    /// The lines that a tile of this many vectors of products should fetch.
    #[inline]
    pub(crate) fn share(&self, products: usize) -> usize {
        if self.lines == 0 { 0 } else { ((self.rate * products as f32) as usize + 1).min(MOST_AT_ONCE) }
    }

    /// Takes up to `lines` neighbouring lines, for the caller to fetch at its own pace.
    #[inline(always)]
    pub(crate) fn take(&mut self, lines: usize) -> Range<*const u8> {
        let count = if lines > 0 && (self.left > 0 || self.next_run()) { lines.min(self.left) } else { 0 };
        let taken = self.next..self.next.wrapping_add(count * LINE);
        (self.next, self.left) = (taken.end, self.left - count);
        taken
    }

    #[inline(always)]
    pub(crate) fn fetch(&mut self, mut lines: usize) {
        while lines > 0 && self.lines > 0 {
            let mut taken = self.take(lines);
            lines -= (taken.end.addr() - taken.start.addr()) / LINE;
            fetch_some(&mut taken, usize::MAX);
        }
    }

    #[inline(always)]
    fn next_run(&mut self) -> bool {
        while let Some(stream) = self.streams.last_mut() {
            if stream.runs_left == 0 {
                self.streams.pop();
                continue;
            }
            (self.next, self.left) = (stream.run, (stream.run.addr() % LINE + stream.bytes).div_ceil(LINE));
            stream.runs_left -= 1;
            for (each, done) in &mut stream.loops {
                (stream.run, *done) = (stream.run.wrapping_offset(each.steps[0]), *done + 1);
                if *done < each.len {
                    break;
                }
                (stream.run, *done) = (stream.run.wrapping_offset(-each.steps[0] * each.len as isize), 0);
            }
            return true;
        }
        self.lines = 0;
        false
    }
}

/// Fetches the first few of some lines.
#[inline(always)]
pub(crate) fn fetch_some(lines: &mut Range<*const u8>, mut most: usize) {
    while lines.start != lines.end && most > 0 {
        // Requests for the second cache alone are dropped sooner when memory is busy.
        prefetch(lines.start);
        (lines.start, most) = (lines.start.wrapping_add(LINE), most - 1);
    }
}
