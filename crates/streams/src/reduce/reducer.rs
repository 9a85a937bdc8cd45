//! Following a schedule.

use std::ops::Range;
use std::slice;

use tilewright_core::{Cast, DType, Format, ReduceOp, Reduction};
use tilewright_vector::Supported;

use super::{Axis, FAN_IN, Kernels, Matrix, Method, Schedule};
use crate::tile::Window;
use crate::{Base, Converter};

/// A reduction resolved to kernels for its tensors.
///
/// # Safety of the methods
/// The bases are those of tensors with the schedule's axes and their formats, apart from each other, and the schedule
/// keeps the rules of its fields. `scratch` has the schedule's worker bytes and `shared` its shared bytes, each from a
/// cache line. Nothing else touches the block's outputs or the part's results.
pub struct Reducer<'a> {
    schedule: &'a Schedule,
    input: Base,
    out: Base,
    /// From the input to the working format, if pieces are staged.
    stage: Option<Converter>,
    /// From the output to the working format, if it is updated.
    recall: Option<Converter>,
    finish: Converter,
    scale: f64,
    /// The boolean that no later input can change, if the operation has one.
    decisive: Option<bool>,
    first: Kernels,
    merging: Kernels,
}

/// Where a block or a piece starts in the input and the output, and its length.
struct Cut {
    input: isize,
    output: isize,
    len: usize,
}

impl Cut {
    #[inline]
    fn new(axes: &[Axis], mut len: usize, mut number: usize) -> Self {
        let mut cut = Self { input: 0, output: 0, len: len.min(axes[0].size) };
        for (place, axis) in axes.iter().enumerate() {
            if number == 0 {
                break;
            }
            let count = axis.size.div_ceil(len);
            let start = number % count * len;
            if place == 0 {
                cut.len = len.min(axis.size - start);
            }
            cut.input += start as isize * axis.input;
            cut.output += start as isize * axis.output;
            (number, len) = (number / count, 1);
        }
        cut
    }
}

#[allow(clippy::missing_safety_doc)]
impl<'a> Reducer<'a> {
    /// Resolves the kernels.
    #[inline]
    pub fn new(
        isa: Supported,
        schedule: &'a Schedule,
        reduction: &Reduction,
        [input, out]: [(Base, Format); 2],
    ) -> Self {
        let (working, cast) = (schedule.working, Cast::default());
        let source = if schedule.staged { working } else { input.1.dtype() };
        Self {
            schedule,
            input: input.0,
            out: out.0,
            stage: schedule.staged.then(|| Converter::new(isa, input.1, working, &cast)),
            recall: reduction.update.then(|| Converter::new(isa, out.1, working, &cast)),
            finish: Converter::new(isa, working, out.1, &cast),
            scale: reduction.scale,
            decisive: matches!(reduction.op, ReduceOp::And | ReduceOp::Or).then_some(reduction.op == ReduceOp::Or),
            first: Kernels::new(isa, source, working, reduction.op),
            merging: Kernels::new(isa, working, working, reduction.op.merging()),
        }
    }

    /// Computes one part of one block: the block's outputs if it is the only part, else a row of `shared`.
    pub unsafe fn reduce_part(&self, block: usize, part: usize, shared: Base, scratch: *mut u8) {
        let schedule = self.schedule;
        let (cut, pieces) = (Cut::new(&schedule.kept, schedule.block, block), schedule.pieces());
        let range = part * schedule.pieces_per_part..pieces.min((part + 1) * schedule.pieces_per_part);
        let rows = scratch.wrapping_add(schedule.leaf_bytes());
        // SAFETY: the caller vouches for the tensors and the memory.
        unsafe {
            let leaf = |piece: usize, to: *mut u8| self.reduce_piece(&cut, piece, to, scratch);
            if range.len() == pieces {
                self.write_block(&cut, range, &leaf, rows)
            } else {
                self.fold(range, cut.len, &leaf, self.part_results(shared, block, part), rows)
            }
        }
    }

    /// Computes a block's outputs from its parts, once they are all in `shared`.
    pub unsafe fn combine_parts(&self, block: usize, shared: Base, scratch: *mut u8) {
        let schedule = self.schedule;
        let cut = Cut::new(&schedule.kept, schedule.block, block);
        // SAFETY: the caller vouches for the tensors and the memory.
        unsafe {
            let bytes = cut.len * schedule.working.size();
            let leaf = |part: usize, to: *mut u8| to.copy_from(self.part_results(shared, block, part), bytes);
            self.write_block(&cut, 0..schedule.parts(), &leaf, scratch)
        }
    }

    fn part_results(&self, shared: Base, block: usize, part: usize) -> *mut u8 {
        shared.pointer().wrapping_add((block * self.schedule.parts() + part) * self.schedule.row_bytes())
    }

    /// Folds all of a block's leaves, then scales, updates and casts.
    unsafe fn write_block(&self, block: &Cut, leaves: Range<usize>, leaf: &impl Fn(usize, *mut u8), rows: *mut u8) {
        let (size, extent) = (self.schedule.working.size(), [1, block.len]);
        let out = Window { base: self.out.offset(block.output), steps: [0, self.schedule.kept[0].output] };
        let [mut results, old, updated, free] =
            [0, 1, 2, 3].map(|row| rows.wrapping_add(row * self.schedule.row_bytes()));
        // SAFETY: the caller vouches for the block's outputs and for the rows.
        unsafe {
            let in_place = self.finish.is_copy() && self.recall.is_none() && out.is_dense(extent);
            if in_place {
                results = out.base.pointer();
            }
            self.fold(leaves, block.len, leaf, results, free);
            if self.scale != 1.0 {
                self.apply_scale(results, block.len);
            }
            if let Some(recall) = &self.recall {
                recall.run_tile(out, Window::dense(old, size, extent), extent, None);
                self.merge_rows(results, [2, block.len], updated);
                results = updated;
            }
            if !in_place {
                self.finish.run_tile(Window::dense(results, size, extent), out, extent, None);
            }
        }
    }

    /// Combines leaves in a tree. Each level's children go in the rows at `free`.
    unsafe fn fold(
        &self,
        leaves: Range<usize>,
        len: usize,
        leaf: &impl Fn(usize, *mut u8),
        to: *mut u8,
        free: *mut u8,
    ) {
        if leaves.len() == 1 {
            return leaf(leaves.start, to);
        }
        let span = FAN_IN.pow((leaves.len() - 1).ilog(FAN_IN));
        let (children, row_bytes) = (leaves.len().div_ceil(span), self.schedule.row_bytes());
        // SAFETY: the worker's bytes count `FAN_IN` rows for each level, and a boolean's results are bytes.
        unsafe {
            for (child, start) in leaves.clone().step_by(span).enumerate() {
                let below = start..leaves.end.min(start + span);
                let row = free.add(child * row_bytes);
                self.fold(below, len, leaf, row, free.add(children * row_bytes));
                let all_are = |value: bool| slice::from_raw_parts(row, len).iter().all(|&byte| (byte != 0) == value);
                if self.decisive.is_some_and(all_are) {
                    return to.copy_from(row, len);
                }
            }
            self.merge_rows(free, [children, len], to);
        }
    }

    unsafe fn merge_rows(&self, from: *const u8, [rows, columns]: [usize; 2], to: *mut u8) {
        let stride = (self.schedule.row_bytes() / self.schedule.working.size()) as isize;
        // SAFETY: the caller vouches for the rows.
        unsafe { (self.merging.across)(&Matrix { from, rows, columns, stride, to }) }
    }

    unsafe fn reduce_piece(&self, block: &Cut, piece: usize, to: *mut u8, scratch: *mut u8) {
        let schedule = self.schedule;
        let (piece, size) = (Cut::new(&schedule.reduced, schedule.piece, piece), schedule.working.size());
        let (kept_step, reduced_step) = (schedule.kept[0].input, schedule.reduced[0].input);
        let (extent, steps) = match schedule.method {
            Method::Contiguous | Method::ShortRows => ([block.len, piece.len], [kept_step, reduced_step]),
            Method::Strided | Method::Folded(_) => ([piece.len, block.len], [reduced_step, kept_step]),
            Method::StridedOuter(inner) => ([piece.len, block.len * inner], [reduced_step, 1]),
        };
        let mut window = Window { base: self.input.offset(block.input + piece.input), steps };
        // SAFETY: the piece lies within the input, and the schedule's leaf bytes count the staged piece and `wide`.
        unsafe {
            if let Some(stage) = &self.stage {
                let staged = Window::dense(scratch, size, extent);
                stage.run_tile(window, staged, extent, None);
                window = staged;
            }
            let (wide, [rows, columns]) = (scratch.add(schedule.staging_bytes()), extent);
            let matrix = Matrix { from: window.base.pointer(), rows, columns, stride: window.steps[0], to };
            let dense = |from: *mut u8, rows, columns, to| Matrix { from, rows, columns, stride: columns as isize, to };
            match schedule.method {
                Method::Contiguous => (self.first.along)(&matrix),
                Method::ShortRows => (self.first.short_rows)(&matrix),
                Method::Folded(fold) if rows >= fold => {
                    let (whole, rest) = (rows / fold, rows % fold);
                    (self.first.across)(&dense(window.base.pointer(), whole, fold * columns, wide));
                    if rest > 0 {
                        let from = window.base.offset((whole * fold * columns) as isize).pointer();
                        (self.first.across)(&dense(from, 1, rest * columns, wide.add(fold * columns * size)));
                    }
                    (self.merging.across)(&dense(wide, fold + rest, columns, to));
                }
                Method::Strided | Method::Folded(_) => (self.first.across)(&matrix),
                Method::StridedOuter(inner) => {
                    (self.first.across)(&Matrix { to: wide, ..matrix });
                    (self.merging.short_rows)(&dense(wide, block.len, inner, to));
                }
            }
        }
    }

    unsafe fn apply_scale(&self, results: *mut u8, len: usize) {
        unsafe fn update<T: Copy>(results: *mut u8, len: usize, scaled: impl Fn(T) -> T) {
            // SAFETY: the caller vouches for `len` working values.
            unsafe { slice::from_raw_parts_mut(results.cast::<T>(), len) }.iter_mut().for_each(|x| *x = scaled(*x));
        }

        let (scale, whole) = (self.scale, self.scale as i64);
        // SAFETY: each arm names the working format. Integer ordering has no scale, so no other format gets here.
        unsafe {
            match self.schedule.working {
                DType::F32 => update(results, len, |x: f32| (f64::from(x) * scale) as f32),
                DType::F64 => update(results, len, |x: f64| x * scale),
                DType::I32 => update(results, len, |x: i32| x.wrapping_mul(whole as i32)),
                DType::I64 => update(results, len, |x: i64| x.wrapping_mul(whole)),
                other => unreachable!("a reduction in {other} has no scale"),
            }
        }
    }
}
