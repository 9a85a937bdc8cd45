//! Copies whose source and destination are contiguous along different loops.

use tilewright_vector::{Kernel, MAX_LANES, Supported, Vector};

use crate::copy::{CopyWork, FROM, TO};
use crate::nest::{MAX_LIST, for_each_list, iterations, take_inner};
use crate::product::{load, store};
use crate::{Loop, Nest, for_each_offset};

/// Copies by `nest`, whose last loop steps by 1 in `to` and whose loop `across` steps by 1 in `from`.
///
/// # Safety
/// Every element that the nest walks is valid.
pub(crate) unsafe fn transpose(isa: Supported, from: *const f32, to: *mut f32, mut nest: Nest<2>, across: usize) {
    let read = nest.remove(across);
    let [written] = take_inner(&mut nest);
    let lanes = isa.isa().lanes();
    if let Some(splits) = weaving(lanes, read, written) {
        let (ways, long) = if splits { (read, written) } else { (written, read) };
        let [repeat] = take_inner(&mut nest);
        return for_each_offset(&nest, [0; 2], &mut |[from_at, to_at]| {
            let (from, to) = (from.wrapping_offset(from_at), to.wrapping_offset(to_at));
            // SAFETY: the caller vouches for these elements.
            unsafe { isa.run::<Weave>(&Weave { from, to, ways, long, repeat, splits }) }
        });
    }

    let (read, written) = take_runs(&mut nest, read, written);
    let [repeat] = take_inner(&mut nest);
    let limit = MAX_LIST / MAX_LANES * MAX_LANES;
    let mut read_done = 0;
    for_each_list(&read, limit, |to_rows| {
        let mut written_done = 0;
        for_each_list(&written, limit, |from_rows| {
            for_each_offset(&nest, [read_done, written_done], &mut |[from_at, to_at]| {
                let (from, to) = (from.wrapping_offset(from_at), to.wrapping_offset(to_at));
                // SAFETY: the caller vouches for these elements.
                unsafe { isa.run::<Squares>(&Squares { from, to, from_rows, to_rows, repeat }) }
            });
            written_done += from_rows.len() as isize;
        });
        read_done += to_rows.len() as isize;
    });
}

/// Whether one interleaved run splits into a few rows, or a few rows weave into one; `None` if neither.
#[inline]
fn weaving(lanes: usize, read: Loop<2>, written: Loop<2>) -> Option<bool> {
    let weaves = |short: Loop<2>, long: Loop<2>, side: usize| {
        short.len < lanes && short.len.is_power_of_two() && long.steps[side] == short.len as isize
    };
    let splits = weaves(read, written, FROM);
    (splits || weaves(written, read, TO)).then_some(splits)
}

/// Takes the loops that carry each side's contiguous run on, so that short axes such as a kernel's still fill vectors.
/// Each run has its steps on the other side.
#[inline]
fn take_runs(nest: &mut Nest<2>, read: Loop<2>, written: Loop<2>) -> (Nest<1>, Nest<1>) {
    let mut run_of = |first: Loop<2>, side: usize| {
        let mut run = Nest::from_slice(&[Loop::new(first.len, [first.steps[1 - side]])]);
        let mut len = first.len;
        while let Some(next) = nest.iter().position(|each| each.steps[side] == len as isize) {
            let next = nest.remove(next);
            run.insert(0, Loop::new(next.len, [next.steps[1 - side]]));
            len *= next.len;
        }
        run
    };
    if read.len < written.len {
        (run_of(read, FROM), run_of(written, TO))
    } else {
        let written = run_of(written, TO);
        (run_of(read, FROM), written)
    }
}

/// What [`transpose`] does with these arguments.
#[inline]
pub(crate) fn transpose_work(lanes: usize, mut nest: Nest<2>, across: usize) -> CopyWork {
    let read = nest.remove(across);
    let [written] = take_inner(&mut nest);
    if let Some(splits) = weaving(lanes, read, written) {
        let (ways, long) = if splits { (read.len, written.len) } else { (written.len, read.len) };
        let rows = iterations(&nest) as f64;
        return CopyWork { vectors: rows * (2 * ways * long.div_ceil(lanes)) as f64, rows, ..CopyWork::default() };
    }
    let (read, written) = take_runs(&mut nest, read, written);
    let squares = iterations(&read).div_ceil(lanes) * iterations(&written).div_ceil(lanes);
    CopyWork { transposed: iterations(&nest) as f64 * (squares * lanes) as f64, ..CopyWork::default() }
}

/// Undoes [`Vector::zip_all`].
#[inline(always)]
fn unzip_all<V: Vector>(vectors: [V; MAX_LANES], ways: usize) -> [V; MAX_LANES] {
    #[inline(always)]
    fn round<V: Vector>(vectors: [V; MAX_LANES], ways: usize, needed: bool) -> [V; MAX_LANES] {
        let mut next = vectors;
        for pair in 0..if needed { ways / 2 } else { 0 } {
            (next[pair], next[pair + ways / 2]) = vectors[2 * pair].unzip(vectors[2 * pair + 1]);
        }
        next
    }
    round(round(round(round(vectors, ways, ways > 1), ways, ways > 2), ways, ways > 4), ways, ways > 8)
}

/// `to[to_rows[i] + j] = from[from_rows[j] + i]`, repeated. Every element named must be valid.
struct Squares {
    from: *const f32,
    to: *mut f32,
    from_rows: *const [[isize; 1]],
    to_rows: *const [[isize; 1]],
    repeat: Loop<2>,
}

impl Squares {
    /// # Safety
    /// Each row of `from` has as many elements as `to` has rows, and the reverse. Unless `EDGE`, that is `V::LANES`.
    #[inline(always)]
    unsafe fn square<V: Vector, const EDGE: bool>(
        (from, from_rows): (*const f32, &[[isize; 1]]),
        (to, to_rows): (*mut f32, &[[isize; 1]]),
    ) {
        // SAFETY: the caller vouches for the rows, and the masks cover only their elements.
        unsafe {
            let (read_mask, write_mask) = (V::first(to_rows.len()), V::first(from_rows.len()));
            let mut vectors = [V::splat(0.0); MAX_LANES];
            for row in 0..V::LANES {
                if !EDGE || row < from_rows.len() {
                    vectors[row] = load(from.wrapping_offset(from_rows.get_unchecked(row)[0]), EDGE, read_mask);
                }
            }
            let vectors = V::transpose(vectors);
            let masked = EDGE && from_rows.len() < V::LANES;
            for row in 0..V::LANES {
                if !EDGE || row < to_rows.len() {
                    store(vectors[row], to.wrapping_offset(to_rows.get_unchecked(row)[0]), masked, write_mask);
                }
            }
        }
    }
}

impl Kernel for Squares {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &Self) {
        // SAFETY: each square is a part of what `Squares` names.
        unsafe {
            for index in 0..args.repeat.len {
                let [from_at, to_at] = args.repeat.advance([0; 2], index);
                for (down, from_rows) in (*args.from_rows).chunks(V::LANES).enumerate() {
                    for (along, to_rows) in (*args.to_rows).chunks(V::LANES).enumerate() {
                        let from = (args.from.wrapping_offset(from_at).wrapping_add(along * V::LANES), from_rows);
                        let to = (args.to.wrapping_offset(to_at).wrapping_add(down * V::LANES), to_rows);
                        if from_rows.len() == V::LANES && to_rows.len() == V::LANES {
                            Self::square::<V, false>(from, to);
                        } else {
                            Self::square::<V, true>(from, to);
                        }
                    }
                }
            }
        }
    }
}

/// Splits one interleaved run into a few long rows, or weaves the rows into one. Every element named must be valid.
struct Weave {
    from: *const f32,
    to: *mut f32,
    /// Across the rows: a power of two below the lanes.
    ways: Loop<2>,
    /// Along the rows.
    long: Loop<2>,
    repeat: Loop<2>,
    splits: bool,
}

impl Weave {
    /// # Safety
    /// `count` elements of each row are valid from here. Unless `EDGE`, that is `V::LANES`.
    #[inline(always)]
    unsafe fn piece<V: Vector, const WAYS: usize, const EDGE: bool>(&self, [from_at, to_at]: [isize; 2], count: usize) {
        // SAFETY: the caller vouches for the rows, and the masks cover only their elements.
        unsafe {
            let (from, to, row_mask) = (self.from.offset(from_at), self.to.offset(to_at), V::first(count));
            let mut vectors = [V::splat(0.0); MAX_LANES];
            for way in 0..WAYS {
                let run_mask = V::first((count * WAYS).saturating_sub(way * V::LANES));
                vectors[way] = match self.splits {
                    true => load(from.wrapping_add(way * V::LANES), EDGE, run_mask),
                    false => load(from.offset(way as isize * self.ways.steps[FROM]), EDGE, row_mask),
                };
            }
            let vectors = if self.splits { unzip_all(vectors, WAYS) } else { V::zip_all(vectors, WAYS) };
            for way in 0..WAYS {
                let run_mask = V::first((count * WAYS).saturating_sub(way * V::LANES));
                match self.splits {
                    true => store(vectors[way], to.offset(way as isize * self.ways.steps[TO]), EDGE, row_mask),
                    false => store(vectors[way], to.wrapping_add(way * V::LANES), EDGE, run_mask),
                }
            }
        }
    }

    /// # Safety
    /// As for the kernel.
    #[inline(always)]
    unsafe fn rows<V: Vector, const WAYS: usize>(&self) {
        let (vectors, rest) = (self.long.grouped(V::LANES), self.long.len % V::LANES);
        for index in 0..self.repeat.len {
            let at = self.repeat.advance([0; 2], index);
            // SAFETY: each piece is a part of what `Weave` names.
            unsafe {
                for vector in 0..vectors.len {
                    self.piece::<V, WAYS, false>(vectors.advance(at, vector), V::LANES);
                }
                if rest > 0 {
                    self.piece::<V, WAYS, true>(vectors.advance(at, vectors.len), rest);
                }
            }
        }
    }
}

impl Kernel for Weave {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &Self) {
        // SAFETY: the caller vouches for the elements.
        unsafe {
            match args.ways.len {
                8 if V::LANES > 8 => args.rows::<V, 8>(),
                4 if V::LANES > 4 => args.rows::<V, 4>(),
                _ => args.rows::<V, 2>(),
            }
        }
    }
}
