//! The register tile: `ROWS` by `VECTORS` accumulators, summed over a list of steps.

use tilewright_vector::{Kernel, Vector, WithVector, prefetch, prefetch_far};

use super::Terms;
use crate::Lookahead;

/// The widest tile, in vectors, or in columns if its lanes are summed.
#[inline]
pub const fn max_vectors(sums_lanes: bool, terms: Terms) -> usize {
    if sums_lanes || !matches!(terms, Terms::Single) { 4 } else { 6 }
}

/// The most rows that fit the registers beside a row of `b` and one element of `a`, or in a broadcast tile, the reverse.
/// Past 12, the rows' addresses would not fit the general registers. Dot tiles on pairs wait for memory, so a few do.
#[inline]
pub const fn max_rows(registers: usize, vectors: usize, sums_lanes: bool, terms: Terms) -> usize {
    let (holding_b, holding_a) = ((registers - vectors - 1) / vectors, (registers - 1) / (vectors + 1));
    let rows = if sums_lanes || holding_b > holding_a { holding_b } else { holding_a };
    let most = if sums_lanes && !matches!(terms, Terms::Single) { 4 } else { 12 };
    if rows < most { rows } else { most }
}

/// `c[row][column] (+)= Σ_step Σ_k a[row + step + k] * b[step + k + column]`, for each tile of rows in turn.
///
/// Every element that this names must be valid, `c`'s for writing.
pub(super) struct TileArgs {
    pub a: *const f32,
    pub b: *const f32,
    pub c: *mut f32,
    /// Offsets into `a` and `c`: a whole number of tiles.
    pub rows: *const [[isize; 2]],
    /// Offsets into `a` and `b`.
    pub steps: *const [[isize; 2]],
    /// How far `k` runs, in elements.
    pub depth: usize,
    /// What `k` adds to `a` and `b`; 1 in a dot tile.
    pub depth_steps: [isize; 2],
    /// What a dot tile's column adds to `b` and `c`.
    pub column_steps: [isize; 2],
    /// The lanes in use in a broadcast tile's last vector.
    pub last_lanes: usize,
    /// What the sums are added to, laid out as `c` is: `c` itself, a residual, or null.
    pub addend: *const f32,
    /// What a broadcast tile's columns start from, or null.
    pub bias: *const f32,
    /// The least and the greatest of its results.
    pub limits: Option<[f32; 2]>,
    /// Memory to prefetch while working, and the bytes to move on for each `k`.
    pub upcoming: (*const f32, usize),
    /// Nothing else may use it meanwhile. Each tile fetches this many of its lines.
    pub lookahead: (*mut Lookahead, usize),
    pub watched: bool,
    pub result_is_far: bool,
}

/// Returns whether every sum was finite.
pub(super) type TileFn = unsafe fn(&TileArgs) -> bool;

/// Lanes run along `b` and `c`, and each element of `a` is broadcast. With `PAIRS`, the processor must multiply them.
struct Broadcast<const ROWS: usize, const VECTORS: usize, const MASKED: bool, const PAIRS: bool>;

impl<const ROWS: usize, const VECTORS: usize, const MASKED: bool, const PAIRS: bool>
    Broadcast<ROWS, VECTORS, MASKED, PAIRS>
{
    /// # Safety
    /// Each row of `a` is valid at `a_at`, and so are the lanes in use from `b`.
    #[inline(always)]
    unsafe fn add_products<V: Vector>(
        sums: &mut [[V; VECTORS]; ROWS],
        (a_rows, a_at): (&[*const f32; ROWS], isize),
        b: *const f32,
        mask: &V::Mask,
    ) {
        // One operand is held in registers while the other passes through one.
        let holds_b = ROWS >= VECTORS || (ROWS + 1) * VECTORS + 1 < V::REGISTERS;
        // Where a mask is a vector and no register is left for it, the compiler would rather spill a sum.
        let is_full = ROWS * VECTORS + if holds_b { VECTORS } else { ROWS } + 1 == V::REGISTERS
            && size_of::<V::Mask>() > size_of::<usize>();
        let (mut elements, mut columns) = ([sums[0][0]; ROWS], sums[0]);
        for outer in 0..if holds_b { ROWS } else { VECTORS } {
            for inner in 0..if holds_b { VECTORS } else { ROWS } {
                let (row, vector) = if holds_b { (outer, inner) } else { (inner, outer) };
                // SAFETY: the caller vouches for these elements, and for the instruction on pairs.
                unsafe {
                    if row == 0 {
                        let masked = MASKED && vector == VECTORS - 1;
                        let mask = if masked && is_full { std::ptr::read_volatile(mask) } else { *mask };
                        columns[vector] = load(b.add(vector * V::LANES), masked, mask);
                    }
                    if vector == 0 {
                        elements[row] = V::splat(a_rows[row].wrapping_offset(a_at).read_unaligned());
                    }
                    let (element, column, sum) = (elements[row], columns[vector], sums[row][vector]);
                    sums[row][vector] =
                        if PAIRS { element.mul_add_pairs(column, sum) } else { element.mul_add(column, sum) };
                }
            }
        }
    }
}

impl<const ROWS: usize, const VECTORS: usize, const MASKED: bool, const PAIRS: bool> Kernel
    for Broadcast<ROWS, VECTORS, MASKED, PAIRS>
{
    type Args = TileArgs;
    type Output = bool;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &TileArgs) -> bool {
        // SAFETY: every access is to an element that `TileArgs` names; the last vector's spare lanes are masked.
        unsafe {
            let (zero, mask) = (V::splat(0.0), V::first(args.last_lanes));
            let [a_step, b_step] = args.depth_steps;
            let has_residual = !args.addend.is_null() && args.addend != args.c;
            let (mut upcoming, pace) = args.upcoming;
            let mut total = zero;
            for rows in (*args.rows).as_chunks::<ROWS>().0 {
                (*args.lookahead.0).fetch(args.lookahead.1);
                for row in 0..if args.result_is_far { ROWS } else { 0 } {
                    for vector in 0..VECTORS {
                        let at = rows[row][1] + (vector * V::LANES) as isize;
                        prefetch(args.c.wrapping_offset(at));
                        if has_residual {
                            prefetch(args.addend.wrapping_offset(at));
                        }
                    }
                }
                let mut a_rows = [args.a; ROWS];
                for row in 0..ROWS {
                    a_rows[row] = args.a.wrapping_offset(rows[row][0]);
                }
                let mut start = [zero; VECTORS];
                for vector in 0..if args.bias.is_null() { 0 } else { VECTORS } {
                    start[vector] = load(args.bias.add(vector * V::LANES), MASKED && vector == VECTORS - 1, mask);
                }
                let mut sums = [start; ROWS];
                for &[mut a_at, b_at] in &*args.steps {
                    let mut b = args.b.wrapping_offset(b_at);
                    for _ in 0..args.depth {
                        Self::add_products(&mut sums, (&a_rows, a_at), b, &mask);
                        // Narrower tiles have no load slot or address register to spare.
                        if ROWS < 10 && VECTORS > 1 {
                            prefetch_far(upcoming);
                            if V::LANES * VECTORS > 32 {
                                prefetch_far(upcoming.wrapping_byte_add(64));
                            }
                            upcoming = upcoming.wrapping_byte_add(pace);
                        }
                        a_at += a_step;
                        b = b.wrapping_offset(b_step);
                    }
                }
                if args.watched {
                    for row in 0..ROWS {
                        let mut row_total = sums[row][0];
                        for vector in 1..VECTORS {
                            row_total = row_total + sums[row][vector];
                        }
                        total = total + row_total;
                    }
                }
                if !args.addend.is_null() {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            let c = args.addend.offset(rows[row][1]).add(vector * V::LANES);
                            sums[row][vector] = sums[row][vector] + load(c, MASKED && vector == VECTORS - 1, mask);
                        }
                    }
                }
                if let Some([low, high]) = args.limits {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector] = V::splat(high).min(V::splat(low).max(sums[row][vector]));
                        }
                    }
                }
                for row in 0..ROWS {
                    let c = args.c.offset(rows[row][1]);
                    for vector in 0..VECTORS {
                        store(sums[row][vector], c.add(vector * V::LANES), MASKED && vector == VECTORS - 1, mask);
                    }
                }
            }
            all_finite(total)
        }
    }
}

/// Lanes run along `k` in both operands, and are added up at the end.
struct Dot<const ROWS: usize, const COLUMNS: usize, const TERMS: u8>;

impl<const ROWS: usize, const COLUMNS: usize, const TERMS: u8> Dot<ROWS, COLUMNS, TERMS> {
    /// # Safety
    /// The lanes in use are valid at each row of `a` and each column of `b`.
    #[inline(always)]
    unsafe fn add_products<V: Vector>(
        sums: &mut [[V; COLUMNS]; ROWS],
        (a_rows, a_at): (&[*const f32; ROWS], isize),
        (b, column_step): (*const f32, isize),
        in_use: (usize, V::Mask),
    ) {
        // SAFETY: the caller vouches for these lanes.
        unsafe {
            for half in 0..if TERMS == Terms::Single as u8 { 1 } else { 2 } {
                let mut columns = sums[0];
                for column in 0..COLUMNS {
                    columns[column] = Self::load(b.offset(column as isize * column_step), half, in_use);
                }
                for row in 0..ROWS {
                    let elements: V = Self::load(a_rows[row].wrapping_offset(a_at), half, in_use);
                    for column in 0..COLUMNS {
                        sums[row][column] = elements.mul_add(columns[column], sums[row][column]);
                    }
                }
            }
        }
    }

    /// The terms that `count` elements hold, or one half of them.
    ///
    /// # Safety
    /// Those elements are readable, and `mask` selects them unless they fill a vector.
    #[inline(always)]
    unsafe fn load<V: Vector>(from: *const f32, half: usize, (count, mask): (usize, V::Mask)) -> V {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            if TERMS == Terms::HalfPairs as u8 {
                return V::load_f16(
                    from.cast::<u16>().wrapping_add(half * V::LANES),
                    (2 * count).saturating_sub(half * V::LANES),
                );
            }
            let bits: V = load(from, count < V::LANES, mask);
            match (TERMS == Terms::BrainPairs as u8, half) {
                (false, _) => bits,
                (true, 0) => bits.shift_left(16),
                (true, _) => bits.and(V::splat(f32::from_bits(0xffff_0000))),
            }
        }
    }
}

impl<const ROWS: usize, const COLUMNS: usize, const TERMS: u8> Kernel for Dot<ROWS, COLUMNS, TERMS> {
    type Args = TileArgs;
    type Output = bool;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &TileArgs) -> bool {
        // SAFETY: every access is to an element that `TileArgs` names; lanes past `depth` are masked.
        unsafe {
            let (whole, rest) = (args.depth / V::LANES, args.depth % V::LANES);
            let (zero, mask) = (V::splat(0.0), V::first(rest));
            let [b_column, c_column] = args.column_steps;
            let mut total = 0.0;
            for rows in (*args.rows).as_chunks::<ROWS>().0 {
                (*args.lookahead.0).fetch(args.lookahead.1);
                let mut a_rows = [args.a; ROWS];
                for row in 0..ROWS {
                    a_rows[row] = args.a.wrapping_offset(rows[row][0]);
                }
                let mut sums = [[zero; COLUMNS]; ROWS];
                for &[mut a_at, b_at] in &*args.steps {
                    let mut b = args.b.wrapping_offset(b_at);
                    for _ in 0..whole {
                        Self::add_products(&mut sums, (&a_rows, a_at), (b, b_column), (V::LANES, mask));
                        a_at += V::LANES as isize;
                        b = b.wrapping_add(V::LANES);
                    }
                    if rest > 0 {
                        Self::add_products(&mut sums, (&a_rows, a_at), (b, b_column), (rest, mask));
                    }
                }
                let mut results = [[0.0; COLUMNS]; ROWS];
                for row in 0..ROWS {
                    for column in 0..COLUMNS {
                        results[row][column] = sums[row][column].sum();
                    }
                }
                for (row, results) in rows.iter().zip(&results) {
                    for (column, &result) in results.iter().enumerate() {
                        let c = args.c.offset(row[1] + column as isize * c_column);
                        *c = if args.addend.is_null() { result } else { *c + result };
                    }
                    total += results.iter().sum::<f32>();
                }
            }
            total.is_finite()
        }
    }
}

/// # Safety
/// The lanes in use are readable.
#[inline(always)]
pub(crate) unsafe fn load<V: Vector>(from: *const f32, masked: bool, mask: V::Mask) -> V {
    // SAFETY: the caller vouches for the lanes.
    unsafe { if masked { V::load_masked(from, mask) } else { V::load(from) } }
}

/// # Safety
/// The lanes in use are writable.
#[inline(always)]
pub(crate) unsafe fn store<V: Vector>(value: V, to: *mut f32, masked: bool, mask: V::Mask) {
    // SAFETY: the caller vouches for the lanes.
    unsafe { if masked { value.store_masked(to, mask) } else { value.store(to) } }
}

/// A sum is finite only if all its terms are.
#[inline(always)]
pub(crate) fn all_finite<V: Vector>(total: V) -> bool {
    // SAFETY: holding a vector proves the instruction set.
    let infinity = unsafe { V::splat(f32::INFINITY) };
    total.abs().less_bits(infinity) == (1 << V::LANES) - 1
}

/// Which tile to run.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub rows: usize,
    pub vectors: usize,
    pub lanes: Lanes,
    pub terms: Terms,
}

#[derive(Clone, Copy)]
pub(super) enum Lanes {
    Whole,
    LastMasked,
    Summed,
}

const fn exists<V: Vector>(rows: usize, vectors: usize, sums_lanes: bool, terms: Terms) -> bool {
    let most = max_rows(V::REGISTERS, vectors, sums_lanes, terms);
    let has_instruction = sums_lanes || matches!(terms, Terms::Single) || V::LANES == 16;
    rows <= most && most > 1 && vectors <= max_vectors(sums_lanes, terms) && has_instruction
}

impl Shape {
    /// Only shapes that fit `V`'s registers are compiled.
    fn kernel<V: Vector, const ROWS: usize, const VECTORS: usize>(self) -> TileFn {
        macro_rules! offer {
            ($lanes:pat, $terms:ident, $sums_lanes:literal, $kernel:ty) => {
                if const { exists::<V>(ROWS, VECTORS, $sums_lanes, Terms::$terms) }
                    && matches!((self.lanes, self.terms), ($lanes, Terms::$terms))
                {
                    return V::enter::<$kernel>;
                }
            };
        }
        offer!(Lanes::Whole, Single, false, Broadcast<ROWS, VECTORS, false, false>);
        offer!(Lanes::LastMasked, Single, false, Broadcast<ROWS, VECTORS, true, false>);
        // AVX-512's masks cost nothing, so one form serves.
        offer!(Lanes::Whole | Lanes::LastMasked, BrainPairs, false, Broadcast<ROWS, VECTORS, true, true>);
        offer!(Lanes::Summed, Single, true, Dot<ROWS, VECTORS, { Terms::Single as u8 }>);
        offer!(Lanes::Summed, BrainPairs, true, Dot<ROWS, VECTORS, { Terms::BrainPairs as u8 }>);
        offer!(Lanes::Summed, HalfPairs, true, Dot<ROWS, VECTORS, { Terms::HalfPairs as u8 }>);
        unreachable!("no tile of {ROWS} rows by {VECTORS} vectors")
    }
}

impl WithVector for Shape {
    type Output = TileFn;

    fn call<V: Vector>(self) -> TileFn {
        macro_rules! select {
            ($($vectors:literal)*; $rows:tt) => {
                match self.vectors {
                    $($vectors => select!(@rows $vectors $rows),)*
                    vectors => unreachable!("no tile of {vectors} vectors"),
                }
            };
            (@rows $vectors:literal [$($rows:literal)*]) => {
                match self.rows {
                    $($rows => self.kernel::<V, $rows, $vectors>(),)*
                    rows => unreachable!("no tile of {rows} rows"),
                }
            };
        }
        select!(1 2 3 4 5 6; [1 2 3 4 5 6 7 8 9 10 11 12])
    }
}
