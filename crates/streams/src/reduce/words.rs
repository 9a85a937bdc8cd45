//! Reduction kernels for `f64`, integers and booleans, as loops that the compiler vectorises.

use std::marker::PhantomData;
use std::slice;

use tilewright_core::{DType, ReduceOp};
use tilewright_vector::{Kernel, Supported, Vector};

use super::{Kernels, Matrix};

/// Independent results along a long row.
const LANES: usize = 32;
/// Rows that are taken in at once.
const GROUP: usize = 8;

const ADD: u8 = ReduceOp::Add as u8;
const SQUARE_ADD: u8 = ReduceOp::SquareAdd as u8;
const MUL: u8 = ReduceOp::Mul as u8;
const MAX: u8 = ReduceOp::Max as u8;
const MIN: u8 = ReduceOp::Min as u8;

/// Short and unsigned integers serve only for ordering; sums of them are those of signed words.
pub(super) fn kernels(isa: Supported, working: DType, op: ReduceOp) -> Kernels {
    fn of<T: Word, const OP: u8>(isa: Supported) -> Kernels {
        let along = isa.function::<Along<T, OP>>();
        Kernels { along, short_rows: along, across: isa.function::<Across<T, OP>>() }
    }

    fn ordering<T: Word>(isa: Supported, op: ReduceOp) -> Kernels {
        if matches!(op, ReduceOp::Max | ReduceOp::Or) { of::<T, MAX>(isa) } else { of::<T, MIN>(isa) }
    }

    fn any<T: Word>(isa: Supported, op: ReduceOp) -> Kernels {
        match op {
            ReduceOp::Add => of::<T, ADD>(isa),
            ReduceOp::SquareAdd => of::<T, SQUARE_ADD>(isa),
            ReduceOp::Mul => of::<T, MUL>(isa),
            _ => ordering::<T>(isa, op),
        }
    }

    match working {
        DType::F64 if op == ReduceOp::LogAdd => {
            Kernels { along: log_add::<true>, short_rows: log_add::<true>, across: log_add::<false> }
        }
        DType::F64 => any::<f64>(isa, op),
        DType::I32 => any::<i32>(isa, op),
        DType::I64 => any::<i64>(isa, op),
        DType::U64 => ordering::<u64>(isa, op),
        DType::I16 => ordering::<i16>(isa, op),
        DType::I8 => ordering::<i8>(isa, op),
        _ if op == ReduceOp::And => Kernels { along: isa.function::<Search<true>>(), ..ordering::<u8>(isa, op) },
        _ if op == ReduceOp::Or => Kernels { along: isa.function::<Search<false>>(), ..ordering::<u8>(isa, op) },
        _ => ordering::<u8>(isa, op),
    }
}

trait Word: Copy + 'static {
    /// Whether the order of a fold changes its result.
    const ROUNDS: bool = false;

    fn combine<const OP: u8>(self, other: Self) -> Self;

    #[inline(always)]
    fn term<const OP: u8>(self) -> Self {
        if OP == SQUARE_ADD { self.combine::<MUL>(self) } else { self }
    }
}

impl Word for f64 {
    const ROUNDS: bool = true;

    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        match OP {
            MUL => self * other,
            MAX if (self > other) | self.is_nan() => self,
            MIN if (self < other) | self.is_nan() => self,
            MAX | MIN => other,
            _ => self + other,
        }
    }
}

macro_rules! integer_words {
    ($($integer:ty),*) => {$(
        impl Word for $integer {
            #[inline(always)]
            fn combine<const OP: u8>(self, other: Self) -> Self {
                match OP {
                    MUL => self.wrapping_mul(other),
                    MAX => self.max(other),
                    MIN => self.min(other),
                    _ => self.wrapping_add(other),
                }
            }
        }
    )*};
}

integer_words!(i32, i64, u64, i16, i8, u8);

impl Matrix {
    #[inline(always)]
    unsafe fn row<'a, T>(&self, row: usize) -> &'a [T] {
        // SAFETY: the caller vouches for the row.
        unsafe { slice::from_raw_parts(self.from.cast::<T>().offset(row as isize * self.stride), self.columns) }
    }
}

struct Along<T, const OP: u8>(PhantomData<T>);

impl<T: Word, const OP: u8> Kernel for Along<T, OP> {
    type Args = Matrix;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(matrix: &Matrix) {
        for number in 0..matrix.rows {
            // SAFETY: the caller vouches for the matrix.
            let row = unsafe { matrix.row::<T>(number) };
            let (mut result, rest) = match row.as_chunks::<LANES>() {
                ([first, chunks @ ..], rest) if T::ROUNDS => {
                    let mut lanes = *first;
                    for lane in &mut lanes {
                        *lane = lane.term::<OP>();
                    }
                    for chunk in chunks {
                        for lane in 0..LANES {
                            lanes[lane] = lanes[lane].combine::<OP>(chunk[lane].term::<OP>());
                        }
                    }
                    for level in (0..LANES.ilog2()).rev() {
                        for lane in 0..1 << level {
                            lanes[lane] = lanes[lane].combine::<OP>(lanes[lane + (1 << level)]);
                        }
                    }
                    (lanes[0], rest)
                }
                // Ordering may meet a value twice, which keeps a row of whole vectors whole.
                _ => (row[0].term::<OP>(), &row[usize::from(OP != MAX && OP != MIN)..]),
            };
            for value in rest {
                result = result.combine::<OP>(value.term::<OP>());
            }
            // SAFETY: the caller vouches for the results.
            unsafe { matrix.to.cast::<T>().add(number).write(result) }
        }
    }
}

/// Whether all of each row's booleans are true, or else whether any is. It stops reading once it knows.
struct Search<const ALL: bool>;

impl<const ALL: bool> Kernel for Search<ALL> {
    type Args = Matrix;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(matrix: &Matrix) {
        #[inline(always)]
        fn decides<const ALL: bool>(bytes: &[u8]) -> bool {
            let mut found = false;
            for &byte in bytes {
                found |= (byte == 0) == ALL;
            }
            found
        }

        for number in 0..matrix.rows {
            // SAFETY: the caller vouches for the matrix.
            let (chunks, rest) = unsafe { matrix.row::<u8>(number) }.as_chunks::<256>();
            let mut decided = false;
            for chunk in chunks {
                if decides::<ALL>(chunk) {
                    decided = true;
                    break;
                }
            }
            // SAFETY: the caller vouches for the results.
            unsafe { matrix.to.add(number).write(u8::from((decided || decides::<ALL>(rest)) != ALL)) }
        }
    }
}

struct Across<T, const OP: u8>(PhantomData<T>);

impl<T: Word, const OP: u8> Kernel for Across<T, OP> {
    type Args = Matrix;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(&matrix: &Matrix) {
        // SAFETY: the caller vouches for the matrix and the results, which are all written before they are borrowed.
        unsafe {
            for (column, value) in matrix.row::<T>(0).iter().enumerate() {
                matrix.to.cast::<T>().add(column).write(value.term::<OP>());
            }
            let (results, grouped) =
                (slice::from_raw_parts_mut(matrix.to.cast(), matrix.columns), 1 + (matrix.rows - 1) / GROUP * GROUP);
            for top in (1..grouped).step_by(GROUP) {
                absorb::<T, OP, GROUP>(results, std::array::from_fn(|row| matrix.row(top + row)));
            }
            for row in grouped..matrix.rows {
                absorb::<T, OP, 1>(results, [matrix.row(row)]);
            }
        }
    }
}

#[inline(always)]
fn absorb<T: Word, const OP: u8, const N: usize>(results: &mut [T], rows: [&[T]; N]) {
    for column in 0..results.len() {
        let mut group = rows[0][column].term::<OP>();
        for row in &rows[1..] {
            group = group.combine::<OP>(row[column].term::<OP>());
        }
        results[column] = results[column].combine::<OP>(group);
    }
}

/// Goes over each line twice, but the matrix is in cache the second time.
unsafe fn log_add<const ALONG: bool>(&Matrix { from, rows, columns, stride, to }: &Matrix) {
    let ((lines, apart), (len, step)) =
        if ALONG { ((rows, stride), (columns, 1)) } else { ((columns, 1), (rows, stride)) };
    for line in 0..lines as isize {
        // SAFETY: the caller vouches for the matrix.
        let values =
            || (0..len as isize).map(|at| unsafe { from.cast::<f64>().offset(line * apart + at * step).read() });
        let peak = values().fold(f64::NEG_INFINITY, f64::combine::<MAX>);
        let excess = if peak.is_finite() { values().map(|x| (x - peak).exp()).sum::<f64>().ln() } else { 0.0 };
        // SAFETY: the caller vouches for the results.
        unsafe { to.cast::<f64>().offset(line).write(peak + excess) }
    }
}
