//! Casting runs of elements.
//!
//! Any pair of `f32`, `f16`, `bf16` and FP8 has one kernel. Other pairs go through `f32`, `f64` or `i64` a block at a
//! time, by stages of which at most one rounds to nearest.

mod stages;

use std::mem::MaybeUninit;

use tilewright_core::{Cast, DType, Format, Noise, Rounding};
use tilewright_vector::{Supported, finish_streaming};

use crate::codec::{Constants, prefetch_run};
use crate::tile::{Base, Buffer};
use stages::{Run, Settings, Stage};

/// Elements that pass from one stage to the next at a time.
const BLOCK: usize = 256;
/// A streamed cast asks for its input this many bytes ahead, which the processor would not do across pages.
const PAGE: usize = 4096;
const MOST_STAGES: usize = 5;

/// A cast between two formats, resolved to kernels. Making one takes a few nanoseconds and no allocation.
#[derive(Clone, Copy, Debug)]
pub struct Converter {
    /// None at all for a plain copy.
    stages: [Option<Stage>; MOST_STAGES],
    settings: Settings,
    from_size: usize,
    to_size: usize,
}

impl Converter {
    /// Resolves a cast. Stochastic rounding applies only where `to` is a float format.
    pub fn new(isa: Supported, from: impl Into<Format>, to: impl Into<Format>, cast: &Cast) -> Self {
        let (from, to) = (from.into(), to.into());
        let noise = match cast.rounding {
            Rounding::Stochastic(noise) => Some(noise),
            Rounding::Nearest => None,
        };
        let mut route = Route { isa, stages: [None; MOST_STAGES], len: 0, at: from.dtype() };
        route.find(from, to, cast.saturate, noise.is_some());
        let settings = Settings {
            source: Constants::new(from, false),
            target: Constants::new(to, cast.saturate),
            format: to,
            noise: noise.unwrap_or(Noise::new(0)),
        };
        Self { stages: route.stages, settings, from_size: from.dtype().size(), to_size: to.dtype().size() }
    }

    /// Reads a format as `f32`.
    pub fn widening(isa: Supported, from: Format) -> Self {
        Self::new(isa, from, DType::F32, &Cast::default())
    }

    /// Writes `f32` in a format, rounding to nearest even.
    pub fn narrowing(isa: Supported, to: Format) -> Self {
        Self::new(isa, DType::F32, to, &Cast::default())
    }

    /// Whether the bits stay as they are.
    #[inline]
    pub fn is_copy(&self) -> bool {
        self.stages[0].is_none()
    }

    /// A rough estimate for data in cache.
    #[inline]
    pub fn cycles_per_element(&self) -> f64 {
        (self.from_size + self.to_size) as f64 / 32.0 + 0.2 * self.stages[1..].iter().flatten().count() as f64
    }

    /// Casts every element of `from` into `to`.
    ///
    /// # Panics
    /// Unless both hold the same number of aligned elements of their formats.
    pub fn convert(&self, from: &[u8], to: &mut [u8]) {
        let len = from.len() / self.from_size;
        assert_eq!((from.len(), to.len()), (len * self.from_size, len * self.to_size));
        if len > 0 {
            assert!(from.as_ptr().addr().is_multiple_of(self.from_size));
            assert!(to.as_ptr().addr().is_multiple_of(self.to_size));
            // SAFETY: checked above, and a mutable slice overlaps no other.
            unsafe { self.run(from.as_ptr(), to.as_mut_ptr(), len) }
        }
    }

    /// Casts `len` contiguous elements.
    ///
    /// # Safety
    /// They are readable at `from` and writable at `to`, each aligned to its element, and the two runs do not overlap.
    #[inline]
    pub unsafe fn run(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise is the same.
        unsafe { self.run_indexed(from, to, len, [0, 1]) }
    }

    /// As [`run`](Self::run), given the first element's index and the step between indices for stochastic rounding.
    #[inline]
    pub(crate) unsafe fn run_indexed(&self, from: *const u8, to: *mut u8, len: usize, indices: [u64; 2]) {
        let run = Run { from, to, len, indices, settings: &self.settings };
        // SAFETY: the caller vouches for the runs, and the stages were chosen for their formats.
        unsafe {
            match self.stages {
                [None, ..] => to.copy_from_nonoverlapping(from, len * self.to_size),
                [Some(only), None, ..] => only(&run),
                _ => self.run_in_blocks(&run),
            }
        }
    }

    /// As [`run`](Self::run), given the first element's index for stochastic rounding. With `streaming` the results bypass
    /// the caches, which saves reading the old contents of a large output.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    #[inline]
    pub unsafe fn run_from_index(&self, from: Base, to: Base, len: usize, index: u64, streaming: Option<Supported>) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match streaming {
                Some(isa) => self.stream(isa, from, to, len, index),
                None => self.run_indexed(from.pointer(), to.pointer(), len, [index, 1]),
            }
        }
    }

    unsafe fn stream(&self, isa: Supported, from: Base, to: Base, len: usize, index: u64) {
        let mut buffer = Buffer::new();
        let head = (to.pointer().addr().wrapping_neg() % 64 / self.to_size).min(len);
        let tail = len - (len - head) % BLOCK;
        // SAFETY: the three stretches make up the run, and those that are streamed are whole cache lines.
        unsafe {
            let convert = |start: usize, len: usize, to: *mut u8| {
                self.run_indexed(from.offset(start as isize).pointer(), to, len, [index + start as u64, 1])
            };
            convert(0, head, to.pointer());
            for start in (head..tail).step_by(BLOCK) {
                let (staged, bytes) = (buffer.pointer(), BLOCK * self.to_size);
                prefetch_run(from.offset(start as isize).pointer().wrapping_add(PAGE), BLOCK * self.from_size);
                convert(start, BLOCK, staged);
                isa.run::<stages::Stream>(&(staged.cast_const(), to.offset(start as isize).pointer(), bytes));
            }
            finish_streaming();
            convert(tail, len - tail, to.offset(tail as isize).pointer());
        }
    }

    unsafe fn run_in_blocks(&self, whole: &Run) {
        #[repr(align(64))]
        struct Block(MaybeUninit<[u64; BLOCK]>);

        let mut blocks = [Block(MaybeUninit::uninit()), Block(MaybeUninit::uninit())];
        let blocks = blocks.each_mut().map(|block| block.0.as_mut_ptr().cast::<u8>());
        let last = self.stages.iter().flatten().count() - 1;
        let [first_index, step] = whole.indices;
        for start in (0..whole.len).step_by(BLOCK) {
            let (len, indices) =
                (BLOCK.min(whole.len - start), [first_index.wrapping_add(step.wrapping_mul(start as u64)), step]);
            let mut from = whole.from.wrapping_add(start * self.from_size);
            for (place, stage) in self.stages.iter().flatten().enumerate() {
                let to = if place == last { whole.to.wrapping_add(start * self.to_size) } else { blocks[place % 2] };
                // SAFETY: a block holds `BLOCK` of any element, and each stage reads what the one before wrote.
                unsafe { stage(&Run { from, to, len, indices, settings: whole.settings }) };
                from = to;
            }
        }
    }
}

/// The stages so far, and the format that they end in.
struct Route {
    isa: Supported,
    stages: [Option<Stage>; MOST_STAGES],
    len: usize,
    at: DType,
}

impl Route {
    fn find(&mut self, from: Format, to: Format, saturate: bool, stochastic: bool) {
        let (source, target) = (from.dtype(), to.dtype());
        if from == to && !(saturate && target.is_float()) {
            return;
        }
        match target {
            DType::F64 => {
                self.reach_f64();
                if saturate {
                    self.push(self.isa.function::<stages::ClampDouble>(), target);
                }
            }
            _ if target.is_float() => self.reach_narrow_float(target, saturate, stochastic),
            _ if source.is_float() => {
                self.reach(if source == DType::F64 { source } else { DType::F32 });
                self.reach(target);
            }
            DType::Bool => self.reach(target),
            _ if saturate => {
                self.reach(DType::I64);
                self.push(stages::clamp_integer(self.isa, source == DType::U64), DType::I64);
                self.reach(target);
            }
            _ if source.size() == target.size() && source != DType::Bool => {}
            _ => match stages::resize_integer(self.isa, source, target.size()) {
                Some(stage) => self.push(stage, target),
                None => {
                    self.reach(DType::I64);
                    self.reach(target);
                }
            },
        }
    }

    fn reach_f64(&mut self) {
        if self.at.is_float() && self.at != DType::F64 {
            self.reach(DType::F32);
        }
        self.reach(DType::F64);
    }

    fn reach_narrow_float(&mut self, target: DType, saturate: bool, stochastic: bool) {
        let isa = self.isa;
        if !self.at.is_float() && target == DType::F32 && !stochastic {
            return self.reach(target);
        }
        if stochastic || !self.at.fits_f32() {
            match self.at {
                DType::I64 => self.push(isa.function::<stages::StickySigned>(), DType::F64),
                DType::U64 => self.push(isa.function::<stages::StickyUnsigned>(), DType::F64),
                _ => self.reach_f64(),
            }
            if stochastic {
                self.push(isa.function::<stages::Dither>(), DType::F64);
            }
            if target != DType::F32 {
                self.push(isa.function::<stages::StickySingle>(), DType::F32);
            } else {
                self.reach(target);
                if !saturate {
                    return;
                }
            }
        } else if !self.at.is_float() {
            self.reach(DType::F32);
        }
        self.push(stages::direct(isa, self.at, target), target);
    }

    fn reach(&mut self, to: DType) {
        if self.at != to {
            self.push(stages::direct(self.isa, self.at, to), to);
        }
    }

    fn push(&mut self, stage: Stage, to: DType) {
        (self.stages[self.len], self.at) = (Some(stage), to);
        self.len += 1;
    }
}
