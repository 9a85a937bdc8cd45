//! Transforms on several axes, one axis at a time, in strips that stay in the first cache.

use std::ops::Range;

use arrayvec::ArrayVec;
use tilewright_vector::Supported;

use super::line::{LineArgs, LineFn, NATURAL, SPECTRAL};
use super::{Algorithm, Family, Line, Stage, Verdict, fourier, toom_cook};
use crate::nest::{arrange, even_part, take_inner};
use crate::place::reach;
use crate::{Loop, Nest, Place, coalesce, for_each_offset};

/// The most axes that are transformed at once.
pub const MAX_AXES: usize = 3;

/// One transformed axis of a block.
#[derive(Clone, Copy, Debug)]
pub struct AxisLines<'a> {
    /// The algorithm on this axis.
    pub algorithm: Algorithm,
    /// Its tiles or chunks, in order along the axis.
    pub lines: &'a [Line],
    /// The axis's length, and its step on the natural side.
    pub axis: Loop<1>,
    /// How far apart along the axis a line's elements are.
    pub spacing: usize,
}

/// One operand's transform over a block.
#[derive(Clone, Debug)]
pub struct Separable<'a> {
    /// Which transform.
    pub stage: Stage,
    /// Whether to give a verdict on the elements.
    pub watched: bool,
    /// The block's elements.
    pub natural: Place<'a>,
    /// Its positions.
    pub spectral: Place<'a>,
    /// The step between positions, which are numbered with the last axis innermost.
    pub position_step: isize,
    /// The transformed axes.
    pub axes: &'a [AxisLines<'a>],
    /// How many elements lie side by side, on both sides, for lanes to run along.
    pub lanes: usize,
    /// The block's other loops, with steps on the natural and the spectral side.
    pub others: Nest<2>,
    /// Room for what lies between two axes' transforms; see [`strip_floats`].
    pub scratch: (Place<'a>, usize),
}

/// The scratch for one vector of a strip, given each axis's positions and length. The last axis's length is the strip's.
pub fn strip_floats(lanes: usize, axes: &[(usize, usize)]) -> usize {
    let between = |done: usize| {
        axes[..done].iter().map(|axis| axis.0).product::<usize>()
            * axes[done..].iter().map(|axis| axis.1).product::<usize>()
    };
    lanes * (1..axes.len()).map(between).sum::<usize>()
}

/// The most vectors of a row that a strip takes in preference to more tiles: a few whole cache lines.
const WANTED_VECTORS: usize = 4;

/// The extent that any other widens to itself.
const UNTOUCHED: Range<isize> = Range { start: isize::MAX, end: isize::MIN };

impl AxisLines<'_> {
    /// The part of the axis that a line touches.
    #[inline]
    fn extent(&self, line: &Line) -> Range<isize> {
        let at = |element: u8| line.start + isize::from(element) * self.spacing as isize;
        if line.first < line.end { at(line.first)..at(line.end - 1) + 1 } else { UNTOUCHED }
    }
}

impl Separable<'_> {
    /// Transforms the block. Unless it is watched, the verdict is even.
    pub fn run(&self, isa: Supported) -> Verdict {
        if self.others.iter().any(|each| each.len == 0) {
            return Verdict::Even;
        }
        let (natural, spectral) = self.checked_pointers();
        let width = isa.isa().lanes();
        let mut others = self.others.clone();
        others.push(Loop::new(self.lanes, [1, 1]));
        arrange(&mut others, SPECTRAL);
        let lanes = if others.last().is_some_and(|inner| inner.steps == [1, 1]) {
            take_inner::<2, 1>(&mut others)[0].len
        } else {
            1
        };
        // The natural side may lie beyond the caches, so its order counts for more.
        arrange(&mut others, NATURAL);
        let vectors = Loop::new(lanes, [1, 1]).grouped(width);
        let kernels = self.axes.iter().map(|axis| match axis.algorithm.family {
            Family::ToomCook => isa.with(toom_cook::Select(axis.algorithm, self.stage)),
            Family::Fourier => isa.with(fourier::Select(axis.algorithm, self.stage)),
        });
        let scratch = self.scratch.0.writable(0..self.scratch.1 as isize);
        let mut walk =
            Walk { block: self, kernels: kernels.collect(), width, lanes: width, scratch, verdict: Verdict::Even };
        for (vectors, first, lanes) in [(vectors, 0, width), (Loop::ONCE, vectors.len * width, lanes % width)] {
            if vectors.len > 0 && lanes > 0 {
                let mut outer = others.clone();
                outer.push(vectors);
                coalesce(&mut outer);
                walk.lanes = lanes;
                // SAFETY: `checked_pointers` covers every line under every loop.
                unsafe { walk.run(natural.wrapping_add(first), spectral.wrapping_add(first), outer) };
            }
        }
        walk.verdict
    }

    fn checked_pointers(&self) -> (*mut f32, *mut f32) {
        let lanes = [Loop::new(self.lanes, [1, 1])];
        let mut natural: Nest<2> = self.others.iter().chain(&lanes).copied().collect();
        let mut spectral = natural.clone();
        let mut positions = 1;
        for axis in self.axes {
            assert!(axis.algorithm.exists());
            let elements = match self.stage {
                Stage::Input => axis.algorithm.inputs(),
                Stage::Weights => axis.algorithm.taps,
                Stage::Output => axis.algorithm.outputs,
            };
            let mut last_slot = 0;
            for line in axis.lines {
                let extent = axis.extent(line);
                let inside = extent.start >= 0 && extent.end <= axis.axis.len as isize;
                assert!(inside && line.first <= line.end && usize::from(line.end) <= elements && line.slot >= 0);
                last_slot = line.slot.max(last_slot);
            }
            natural.push(Loop::new(axis.axis.len, [axis.axis.steps[0], 0]));
            spectral.push(Loop::new(2, [0, last_slot]));
            positions *= axis.algorithm.positions();
        }
        spectral.push(Loop::new(positions, [0, self.position_step]));
        let (natural, spectral) = (reach(&natural, NATURAL), reach(&spectral, SPECTRAL));
        match self.stage {
            Stage::Output => (self.natural.writable(natural), self.spectral.readable(spectral).cast_mut()),
            _ => (self.natural.readable(natural).cast_mut(), self.spectral.writable(spectral)),
        }
    }
}

struct Walk<'a> {
    block: &'a Separable<'a>,
    kernels: ArrayVec<LineFn, MAX_AXES>,
    /// Lanes in a vector.
    width: usize,
    /// Lanes in use.
    lanes: usize,
    scratch: *mut f32,
    verdict: Verdict,
}

/// Some of the last axis's lines, with every line of the other axes, for a few vectors.
struct Strip<'a> {
    lines: &'a [Line],
    extent: Range<isize>,
    vectors: Loop<2>,
    /// A further loop, if there is room for it, so that small fields are not transformed a few lines at a time.
    planes: Loop<2>,
}

/// Values with the axes before some axis transformed, and the rest not.
#[derive(Clone, Copy)]
struct Partial {
    /// Where index 0 of every untransformed axis would lie.
    origin: *mut f32,
    /// The earlier axes' positions.
    positions: Loop<1>,
    axis_steps: [isize; MAX_AXES],
    vector_step: isize,
    plane_step: isize,
    /// Scratch that nothing earlier is using.
    free: *mut f32,
}

impl Walk<'_> {
    /// # Safety
    /// As for [`LineArgs`].
    #[inline]
    unsafe fn call(&mut self, axis: usize, args: &LineArgs) {
        // SAFETY: the instruction set was detected, and the caller vouches for the lines.
        self.verdict = self.verdict.max(unsafe { self.kernels[axis](args) });
    }

    /// # Safety
    /// Every line is valid from these pointers under the loops of `outer`.
    unsafe fn run(&mut self, natural: *mut f32, spectral: *mut f32, mut outer: Nest<2>) {
        let block = self.block;
        let last = &block.axes[block.axes.len() - 1];
        if block.axes.len() == 1 {
            let (repeats, watched) = (take_inner(&mut outer), block.watched);
            let steps = [last.axis.steps[0] * last.spacing as isize, block.position_step];
            return for_each_offset(&outer, [0; 2], &mut |at| {
                let (natural, spectral) =
                    (natural.wrapping_offset(at[NATURAL]), spectral.wrapping_offset(at[SPECTRAL]));
                let (lines, axis_step, lanes) = (last.lines, last.axis.steps[0], self.lanes);
                // SAFETY: the caller vouches for these lines.
                unsafe {
                    self.call(0, &LineArgs { natural, spectral, lines, axis_step, steps, repeats, lanes, watched })
                };
            });
        }

        let [vectors] = take_inner(&mut outer);
        // A kernel's three loops leave none to spare on three axes.
        let [planes] = if block.axes.len() == 2 { take_inner(&mut outer) } else { [Loop::ONCE] };
        let mut sizes: ArrayVec<_, MAX_AXES> =
            block.axes.iter().map(|axis| (axis.algorithm.positions(), axis.axis.len)).collect();
        sizes[block.axes.len() - 1].1 = 1;
        let room = block.scratch.1 / strip_floats(self.width, &sizes).max(1);
        let wanted = room / vectors.len.min(WANTED_VECTORS);
        let mut axis_steps = [0; MAX_AXES];
        axis_steps.iter_mut().zip(block.axes).for_each(|(step, axis)| *step = axis.axis.steps[0]);
        let mut lines = last.lines;
        while !lines.is_empty() {
            let (count, extent) = next_strip(last, lines, wanted);
            assert!(extent.len() <= room, "a strip of {} does not fit the scratch", extent.len());
            let at_once = even_part(vectors.len, room / extent.len().max(1));
            let planes_at_once = even_part(planes.len, room / (extent.len().max(1) * vectors.len));
            for_each_offset(&outer, [0; 2], &mut |at| {
                for (at, planes) in parts(at, planes, planes_at_once) {
                    for (at, vectors) in parts(at, vectors, at_once) {
                        let strip = Strip { lines: &lines[..count], extent: extent.clone(), vectors, planes };
                        let whole = Partial {
                            origin: natural.wrapping_offset(at[NATURAL]),
                            positions: Loop::ONCE,
                            axis_steps,
                            vector_step: vectors.steps[NATURAL],
                            plane_step: planes.steps[NATURAL],
                            free: self.scratch,
                        };
                        // SAFETY: the caller vouches for the lines, and the strip fits the scratch.
                        unsafe { self.transform_axis(0, &strip, whole, spectral.wrapping_offset(at[SPECTRAL])) };
                    }
                }
            });
            lines = &lines[count..];
        }
    }

    /// Transforms `index` and the axes after it. Outputs go the other way, so the later axes come first.
    ///
    /// # Safety
    /// The strip's lines are valid in `partial` and `spectral`, and the scratch from `partial.free` holds the rest.
    unsafe fn transform_axis(&mut self, index: usize, strip: &Strip, partial: Partial, spectral: *mut f32) {
        let (block, last) = (self.block, self.block.axes.len() - 1);
        let axis = &block.axes[index];
        let (axis_step, positions) = (partial.axis_steps[index], axis.algorithm.positions());
        let mut args = LineArgs {
            natural: partial.origin,
            spectral,
            lines: strip.lines,
            axis_step,
            steps: [axis_step * axis.spacing as isize, block.position_step],
            repeats: [Loop::ONCE; 3],
            lanes: self.lanes,
            watched: index == 0 && block.watched,
        };
        let earlier =
            |step: isize| Loop::new(partial.positions.len, [partial.positions.steps[0], positions as isize * step]);
        if index == last {
            let vectors = Loop::new(strip.vectors.len, [partial.vector_step, strip.vectors.steps[SPECTRAL]]);
            let planes = Loop::new(strip.planes.len, [partial.plane_step, strip.planes.steps[SPECTRAL]]);
            args.repeats = match vectors.len {
                ..WANTED_VECTORS => [planes, vectors, earlier(block.position_step)],
                _ => [earlier(block.position_step), planes, vectors],
            };
            // SAFETY: the caller vouches for the strip.
            unsafe { self.call(index, &args) };
            return;
        }

        let mut next = Partial { vector_step: self.width as isize, ..partial };
        let mut loops = Nest::from_slice(&[Loop::new(strip.vectors.len, [partial.vector_step, next.vector_step])]);
        let mut size = (strip.vectors.len * self.width) as isize;
        for later in (index + 1..=last).rev() {
            let len = if later == last { strip.extent.len() } else { block.axes[later].axis.len };
            next.axis_steps[later] = size;
            loops.insert(0, Loop::new(len, [partial.axis_steps[later], size]));
            size *= len as isize;
        }
        next.plane_step = size;
        loops.insert(0, Loop::new(strip.planes.len, [partial.plane_step, size]));
        size *= strip.planes.len as isize;
        loops.insert(0, earlier(size));
        coalesce(&mut loops);
        next.positions = Loop::new(partial.positions.len * positions, [size]);
        next.origin = partial.free.wrapping_offset(-strip.extent.start * next.axis_steps[last]);
        next.free = partial.free.wrapping_offset(next.positions.len as isize * size);
        args.natural = partial.origin.wrapping_offset(strip.extent.start * partial.axis_steps[last]);
        (args.spectral, args.steps[SPECTRAL], args.repeats) = (partial.free, size, take_inner(&mut loops));
        for line in axis.lines {
            let (unslotted, spectral) = ([Line { slot: 0, ..*line }], spectral.wrapping_offset(line.slot));
            args.lines = &unslotted;
            // SAFETY: the caller vouches for the strip, and `next` is laid out in the free scratch.
            unsafe {
                if block.stage == Stage::Output {
                    self.transform_axis(index + 1, strip, next, spectral);
                }
                self.call(index, &args);
                if block.stage != Stage::Output {
                    self.transform_axis(index + 1, strip, next, spectral);
                }
            }
        }
    }
}

/// A loop in parts of at most `most` iterations, each with its offsets counted from `at`.
#[inline]
fn parts(at: [isize; 2], whole: Loop<2>, most: usize) -> impl Iterator<Item = ([isize; 2], Loop<2>)> {
    let starts =
        std::iter::successors(Some(0), move |first| Some(first + most)).take_while(move |&first| first < whole.len);
    starts.map(move |first| (whole.advance(at, first), Loop::new(most.min(whole.len - first), whole.steps)))
}

/// How many lines the next strip takes, and what they touch: whole groups, within `wanted` unless one alone is wider.
fn next_strip(axis: &AxisLines, lines: &[Line], wanted: usize) -> (usize, Range<isize>) {
    let (mut count, mut extent) = (0, UNTOUCHED);
    for group in lines.chunk_by(|_, next| !next.opens_group) {
        let wider = group
            .iter()
            .map(|line| axis.extent(line))
            .fold(extent.clone(), |all, one| all.start.min(one.start)..all.end.max(one.end));
        if count > 0 && wider.len() > wanted {
            break;
        }
        (count, extent) = (count + group.len(), wider);
    }
    (count, if extent.is_empty() { 0..0 } else { extent })
}
