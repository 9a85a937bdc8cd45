//! Reductions.
//!
//! The outputs are cut into *blocks* along one kept axis, and each output's inputs into *pieces* along one reduced
//! axis. A kernel reduces one piece for one block. The pieces' results then combine in a tree whose shape depends on
//! their number alone, so sums stay accurate, and splitting the tree among threads changes no bit.

mod folds;
mod reducer;
mod singles;
mod words;

pub use reducer::Reducer;
use tilewright_core::{DType, Dims, ReduceOp};
use tilewright_vector::Supported;

/// The most results that a kernel gives in one call.
pub const MOST_OUTPUTS: usize = 2048;

/// The most children of a node in the tree of pieces.
pub const FAN_IN: usize = 16;

/// An axis of the input, after merging.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// Its length.
    pub size: usize,
    /// The input's stride.
    pub input: isize,
    /// The output's stride; 0 if the axis is reduced.
    pub output: isize,
}

/// How one piece is reduced for one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Vectors lie along the reduced axis.
    Contiguous,
    /// The reduced axis is so short that a vector spans several outputs.
    ShortRows,
    /// Vectors lie along the kept axis.
    Strided,
    /// As `Strided` where the kept axis is short: this many steps of the reduced axis lie side by side.
    Folded(usize),
    /// As `Strided` where each output has this many adjacent inputs: the outer reduced axis goes first, then those.
    StridedOuter(usize),
}

/// Everything that is decided about a reduction before its data are known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The kernels.
    pub method: Method,
    /// The format of partial results: `f32`, `f64`, `i32` or `i64`; for ordering, also `u64`, `i16`, `i8` or `u8`.
    pub working: DType,
    /// Whether pieces are first gathered or converted into a buffer, of at most [`TILE`](crate::TILE) elements.
    /// If not, the axis that vectors lie along has stride 1 and the kernels [read](reads) the input's format.
    pub staged: bool,
    /// The kept axes; blocks lie along the first.
    pub kept: Dims<Axis>,
    /// The reduced axes, but for the one that `StridedOuter` counts; pieces lie along the first.
    pub reduced: Dims<Axis>,
    /// Outputs in a block. With what a method puts beside them they are at most [`MOST_OUTPUTS`].
    pub block: usize,
    /// Steps in a piece.
    pub piece: usize,
    /// Pieces in a *part*, a power of [`FAN_IN`]. The parts of a block may go to different threads.
    pub pieces_per_part: usize,
}

impl Schedule {
    /// How many blocks there are.
    pub fn blocks(&self) -> usize {
        cuts(&self.kept, self.block)
    }

    /// How many pieces each block has.
    pub fn pieces(&self) -> usize {
        cuts(&self.reduced, self.piece)
    }

    /// How many parts each block has.
    pub fn parts(&self) -> usize {
        self.pieces().div_ceil(self.pieces_per_part)
    }

    /// The bytes that hold every part's results until they are combined.
    pub fn shared_bytes(&self) -> usize {
        if self.parts() == 1 { 0 } else { (self.blocks() * self.parts()).saturating_mul(self.row_bytes()) }
    }

    /// The scratch of each thread.
    pub fn worker_bytes(&self) -> usize {
        let levels = self.pieces().next_power_of_two().ilog2().div_ceil(FAN_IN.ilog2()) as usize;
        self.leaf_bytes() + (3 + levels * FAN_IN.min(self.pieces())) * self.row_bytes()
    }

    /// The results of one block, in whole cache lines.
    fn row_bytes(&self) -> usize {
        (self.block * self.working.size()).next_multiple_of(64)
    }

    fn staging_bytes(&self) -> usize {
        if self.staged { (self.block * self.piece * self.working.size()).next_multiple_of(64) } else { 0 }
    }

    fn leaf_bytes(&self) -> usize {
        self.staging_bytes()
            + match self.method {
                Method::Folded(fold) => 2 * fold * self.row_bytes(),
                Method::StridedOuter(inner) => inner * self.row_bytes(),
                _ => 0,
            }
    }
}

fn cuts(axes: &[Axis], first: usize) -> usize {
    axes[0].size.div_ceil(first) * axes[1..].iter().map(|axis| axis.size).product::<usize>()
}

/// The format of a reduction's partial results.
pub fn working_dtype(op: ReduceOp, input: DType, out: DType) -> DType {
    let orders = matches!(op, ReduceOp::Max | ReduceOp::Min | ReduceOp::And | ReduceOp::Or);
    match out {
        _ if out.is_float() && input.is_float() && input.fits_f32() && out.fits_f32() => DType::F32,
        _ if out.is_float() => DType::F64,
        DType::Bool | DType::U8 if orders => DType::U8,
        DType::I8 | DType::I16 if orders => out,
        DType::U32 if orders => DType::I64,
        DType::U64 if orders => DType::U64,
        _ if out.size() <= 4 => DType::I32,
        _ => DType::I64,
    }
}

/// Whether the kernels take this input format where it lies.
pub fn reads(working: DType, input: DType, out: DType) -> bool {
    match (working, input) {
        (DType::F32, DType::F16 | DType::BF16) | (DType::I32, DType::U32) | (DType::I64, DType::U64) => true,
        // True bytes need not be 1, which only the final cast to bool puts right.
        (DType::U8, DType::Bool) => out == DType::Bool,
        _ => working == input,
    }
}

/// A kernel's operands: `rows` runs of `columns` readable elements, `stride` apart, and writable room apart from them
/// for a result per row or per column. Neither count is zero.
#[derive(Clone, Copy)]
struct Matrix {
    from: *const u8,
    rows: usize,
    columns: usize,
    stride: isize,
    to: *mut u8,
}

#[derive(Clone, Copy)]
struct Kernels {
    /// A result per row.
    along: unsafe fn(&Matrix),
    /// The same, tuned for a few columns.
    short_rows: unsafe fn(&Matrix),
    /// A result per column, for at most [`MOST_OUTPUTS`].
    across: unsafe fn(&Matrix),
}

impl Kernels {
    fn new(isa: Supported, source: DType, working: DType, op: ReduceOp) -> Self {
        if working == DType::F32 { singles::kernels(isa, source, op) } else { words::kernels(isa, working, op) }
    }
}
