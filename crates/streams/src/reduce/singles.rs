//! Reduction kernels that work in `f32`, on `f32`, `f16` or `bf16` elements.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use tilewright_core::{DType, ReduceOp};
use tilewright_vector::{Kernel, MAX_LANES, Supported, Vector, prefetch};

use super::folds::{self, Fold, State};
use super::{Kernels, MOST_OUTPUTS, Matrix};
use crate::codec::{Brain, Codec, Constants, Half, Single, asks_ahead, for_each_vector, prefetch_run};

/// Inputs that are taken in at once.
const GROUP: usize = 8;
/// Vectors that one lane sums before it starts afresh: few enough that rounding stays near one unit.
const STRETCH: usize = 512;
/// Rows of fewer bytes than this are swept top to bottom, with the state in registers.
const NARROW_BYTES: usize = 256;
/// How far ahead of its loads a sweep along a row asks for memory, in bytes.
const AHEAD: isize = 4096;

pub(super) fn kernels(isa: Supported, source: DType, op: ReduceOp) -> Kernels {
    fn of<F: Fold>(isa: Supported, source: DType) -> Kernels {
        let (along, across) = match source {
            DType::F16 => (isa.function::<Along<Half, F>>(), isa.function::<Across<Half, F>>()),
            DType::BF16 => (isa.function::<Along<Brain, F>>(), isa.function::<Across<Brain, F>>()),
            _ => (isa.function::<Along<Single, F>>(), isa.function::<Across<Single, F>>()),
        };
        Kernels { along, across, short_rows: if source == DType::F32 { isa.function::<ShortRows<F>>() } else { along } }
    }

    match op {
        ReduceOp::Add => of::<folds::Add>(isa, source),
        ReduceOp::SquareAdd => of::<folds::SquareAdd>(isa, source),
        ReduceOp::LogAdd => of::<folds::LogAdd>(isa, source),
        ReduceOp::Mul => of::<folds::Mul>(isa, source),
        ReduceOp::Max | ReduceOp::Or => of::<folds::Max>(isa, source),
        ReduceOp::Min | ReduceOp::And => of::<folds::Min>(isa, source),
    }
}

#[inline(always)]
unsafe fn start<V: Vector, F: Fold>() -> State<V> {
    // SAFETY: the caller vouches for the instructions.
    unsafe { [V::splat(F::IDENTITY), V::splat(0.0)] }
}

/// Takes in `steps` vectors of `count` elements each, `stride` apart. Adjacent vectors may ask for memory `ahead`.
#[inline(always)]
unsafe fn sweep<V: Vector, C: Codec, F: Fold>(
    mut state: State<V>,
    mut from: *const C::Item,
    [steps, count]: [usize; 2],
    stride: isize,
    ahead: Option<isize>,
) -> State<V> {
    let constants = Constants::default();
    for _ in 0..steps / GROUP {
        let mut inputs = [state[0]; GROUP];
        for (number, input) in inputs.iter_mut().enumerate() {
            if let Some(ahead) = ahead
                && (number * V::LANES * size_of::<C::Item>()).is_multiple_of(64)
            {
                prefetch(from.wrapping_byte_offset(ahead));
            }
            // SAFETY: the caller vouches for each vector.
            *input = unsafe { C::load(from, count, &constants) };
            from = from.wrapping_offset(stride);
        }
        state = F::absorb(state, inputs);
    }
    for _ in 0..steps % GROUP {
        if let Some(ahead) = ahead {
            prefetch(from.wrapping_byte_offset(ahead));
        }
        // SAFETY: as above.
        state = F::absorb(state, [unsafe { C::load(from, count, &constants) }]);
        from = from.wrapping_offset(stride);
    }
    state
}

/// One result for each row. A vector's worth of rows share the work of combining lanes.
struct Along<C, F>(PhantomData<(C, F)>);

impl<C: Codec, F: Fold> Kernel for Along<C, F> {
    type Args = Matrix;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(&Matrix { from, rows, columns, stride, to }: &Matrix) {
        const LANE_NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let (whole, rest) = (columns / V::LANES, columns % V::LANES);
        // SAFETY: the caller vouches for the instructions, the matrix and the results.
        unsafe {
            let (empty, lanes) = (start::<V, F>(), V::load(LANE_NUMBERS.as_ptr()));
            let mut states = [empty; MAX_LANES];
            for first in (0..rows).step_by(V::LANES) {
                let count = V::LANES.min(rows - first);
                for (row, state) in (first..).zip(&mut states[..count]) {
                    let row = from.cast::<C::Item>().offset(row as isize * stride);
                    let (step, ahead) = (V::LANES as isize, asks_ahead(V::LANES).then_some(AHEAD));
                    let mut folded = sweep::<V, C, F>(empty, row, [whole.min(STRETCH), V::LANES], step, ahead);
                    for done in (STRETCH..whole).step_by(STRETCH) {
                        let (from, steps) = (row.add(done * V::LANES), STRETCH.min(whole - done));
                        folded = F::merge(folded, sweep::<V, C, F>(empty, from, [steps, V::LANES], step, ahead));
                    }
                    if rest > 0 {
                        let tail = C::load(row.add(columns - rest), rest, &Constants::default());
                        folded = F::absorb(folded, [lanes.if_less(lanes.filled(rest as f32), tail, empty[0])]);
                    }
                    *state = folded;
                }
                // Each round halves the lanes that a row has. States past `count` only reach lanes that are not stored.
                let mut live = count;
                for _ in 0..V::LANES.ilog2() {
                    live = live.div_ceil(2);
                    for at in 0..live.min(MAX_LANES / 2) {
                        let (a, b) = (states[2 * at], states[2 * at + 1]);
                        let (values, sums) = (a[0].unzip(b[0]), a[1].unzip(b[1]));
                        states[at] = F::merge([values.0, sums.0], [values.1, sums.1]);
                    }
                }
                Single::write(F::finish(states[0]), to.cast::<f32>().add(first), count);
            }
        }
    }
}

/// As [`Along`], for dense rows of at most half a vector: they are transposed, so that each has a lane.
struct ShortRows<F>(PhantomData<F>);

impl<F: Fold> Kernel for ShortRows<F> {
    type Args = Matrix;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(matrix: &Matrix) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match matrix.columns {
                columns if columns > V::LANES / 2 || matrix.stride != columns as isize => {
                    V::enter::<Along<Single, F>>(matrix)
                }
                ..=2 => short_rows::<V, F, 2>(matrix),
                3..=4 => short_rows::<V, F, 4>(matrix),
                _ => short_rows::<V, F, 8>(matrix),
            }
        }
    }
}

/// Spreads each row over `WIDTH` lanes, a power of two, and unzips until each vector is a column.
#[inline(always)]
unsafe fn short_rows<V: Vector, F: Fold, const WIDTH: usize>(&Matrix { from, rows, columns, to, .. }: &Matrix) {
    let spread: [f32; MAX_LANES] =
        std::array::from_fn(|lane| f32::from_bits((lane / WIDTH * columns + (lane % WIDTH).min(columns - 1)) as u32));
    let (from, len, per_vector) = (from.cast::<f32>(), rows * columns, V::LANES / WIDTH * columns);
    // SAFETY: the caller vouches for the instructions, the matrix and the results; no load passes `len`.
    unsafe {
        let (empty, spread) = (start::<V, F>(), V::load(spread.as_ptr()));
        for_each_vector!(V, rows, |first, count| {
            let mut vectors = [spread; WIDTH];
            let well_inside = (first + V::LANES) * columns + V::LANES <= len;
            for (number, vector) in vectors.iter_mut().enumerate() {
                let at = (first * columns + number * per_vector).min(len);
                let loaded: V = if well_inside { V::load(from.add(at)) } else { Single::read(from.add(at), len - at) };
                *vector = loaded.permute(spread);
            }
            for _ in 0..WIDTH.ilog2() {
                let before = vectors;
                for at in 0..WIDTH / 2 {
                    (vectors[at], vectors[at + WIDTH / 2]) = before[2 * at].unzip(before[2 * at + 1]);
                }
            }
            for (column, vector) in vectors.iter_mut().enumerate() {
                *vector = if column < columns { *vector } else { empty[0] };
            }
            Single::write(F::finish(F::absorb(empty, vectors)), to.cast::<f32>().add(first), count);
        });
    }
}

/// One result for each column. A wide matrix goes in bands of a few rows, so that memory is read in order.
struct Across<C, F>(PhantomData<(C, F)>);

impl<C: Codec, F: Fold> Kernel for Across<C, F> {
    type Args = Matrix;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(&Matrix { from, rows, columns, stride, to }: &Matrix) {
        #[repr(align(64))]
        struct Saved(MaybeUninit<[[f32; MOST_OUTPUTS]; 2]>);

        let mut saved = Saved(MaybeUninit::uninit());
        let saved = saved.0.as_mut_ptr().cast::<f32>();
        let band = if columns * size_of::<C::Item>() < NARROW_BYTES { rows } else { GROUP };
        for top in (0..rows).step_by(band) {
            let height = band.min(rows - top);
            // SAFETY: the caller vouches for the instructions, the matrix and the results. There are at most
            // `MOST_OUTPUTS` columns, and a band reads only the state that the one before it saved.
            unsafe {
                let from = from.cast::<C::Item>().offset(top as isize * stride);
                if top > 0 && top + height < rows {
                    middle_band::<V, C, F>(from, columns, stride, saved);
                    continue;
                }
                for_each_vector!(V, columns, |at, count| {
                    let (mut state, places) = (start::<V, F>(), [saved.add(at), saved.add(MOST_OUTPUTS + at)]);
                    for part in (0..F::PARTS).filter(|_| top > 0) {
                        state[part] = V::load(places[part]);
                    }
                    state = sweep::<V, C, F>(state, from.add(at), [height, count], stride, None);
                    if top + height == rows {
                        Single::write(F::finish(state), to.cast::<f32>().add(at), count);
                    } else {
                        for part in 0..F::PARTS {
                            state[part].store(places[part]);
                        }
                    }
                });
            }
        }
    }
}

/// Takes [`GROUP`] rows into the saved states. Meanwhile it asks for the next band in the order of its addresses, which
/// memory serves faster than the several streams that the loads make.
#[inline(always)]
#[expect(unused_assignments, reason = "the last vector moves the place on too")]
unsafe fn middle_band<V: Vector, C: Codec, F: Fold>(
    from: *const C::Item,
    columns: usize,
    stride: isize,
    saved: *mut f32,
) {
    let (mut next_row, mut asked) = (from.wrapping_offset(GROUP as isize * stride), 0);
    // SAFETY: the caller vouches for the instructions, the rows and the states.
    unsafe {
        for_each_vector!(V, columns, |at, count| {
            if asked >= columns {
                (next_row, asked) = (next_row.wrapping_offset(stride), 0);
            }
            prefetch_run(next_row.wrapping_add(asked), GROUP * V::LANES);
            asked += GROUP * V::LANES;
            let (mut state, places) = (start::<V, F>(), [saved.add(at), saved.add(MOST_OUTPUTS + at)]);
            for part in 0..F::PARTS {
                state[part] = V::load(places[part]);
            }
            state = sweep::<V, C, F>(state, from.add(at), [GROUP, count], stride, None);
            for part in 0..F::PARTS {
                state[part].store(places[part]);
            }
        });
    }
}
