//! Copies between any two stride patterns.

use tilewright_vector::{Kernel, Supported, Vector};

use crate::nest::{arrange, iterations, take_inner};
use crate::place::reach;
use crate::transpose::{transpose, transpose_work};
use crate::{Loop, Nest, Place, for_each_offset};

pub(crate) const FROM: usize = 0;
pub(crate) const TO: usize = 1;

/// Copies the elements that `nest` walks, with steps in `from` and then `to`. One of the two may have a codec.
pub fn copy(isa: Supported, from: Place, to: Place, mut nest: Nest<2>) {
    if nest.iter().any(|each| each.len == 0) {
        return;
    }
    if from.codec.is_some() || to.codec.is_some() {
        return crate::relay::convert(isa, from, to, nest);
    }
    if nest.iter().any(|each| each.steps[TO] == 2) && spreads_across(&nest) {
        return crate::relay::pass_through(isa, from, to, nest);
    }
    let (mut from, mut to) = (from.readable(reach(&nest, FROM)), to.writable(reach(&nest, TO)));
    // Walking a loop backwards changes nothing, and may turn a step of -1 into the 1 that vectors need.
    for each in &mut nest {
        if each.steps[TO] == -1 || (each.steps[TO] != 1 && each.steps[FROM] < 0) {
            let [from_end, to_end] = each.advance([0; 2], each.len - 1);
            (from, to) = (from.wrapping_offset(from_end), to.wrapping_offset(to_end));
            each.steps = each.steps.map(|step| -step);
        }
    }
    arrange(&mut nest, TO);
    let inner = nest.last().copied().unwrap_or(Loop::ONCE);
    if let Some(across) = crossing(&nest) {
        // SAFETY: both reaches were checked above.
        return unsafe { transpose(isa, from, to, nest, across) };
    }
    if !has_vector_rows(inner) {
        // Element by element, a long inner loop matters more than the order.
        let longest = (0..nest.len()).max_by_key(|&index| nest[index].len.min(16));
        if let Some(longest) = longest {
            nest[longest..].rotate_left(1);
        }
    }
    let loops = take_inner(&mut nest);
    for_each_offset(&nest, [0; 2], &mut |[from_at, to_at]| {
        let rows = Rows { from: from.wrapping_offset(from_at), to: to.wrapping_offset(to_at), loops };
        // SAFETY: both reaches were checked above.
        unsafe { isa.run::<Rows>(&rows) }
    });
}

/// Whether vectors serve a copy with this innermost loop.
#[inline]
fn has_vector_rows(inner: Loop<2>) -> bool {
    inner.steps == [1, 1] || (matches!(inner.steps, [0 | 2, 1] | [0 | 1, 2]) && inner.len >= 4)
}

/// Whether a copy must both transpose and write every other element, which takes two steps.
#[inline]
fn spreads_across(nest: &Nest<2>) -> bool {
    let finest = nest.iter().filter(|each| each.len > 1).min_by_key(|each| each.steps[TO].abs());
    finest.is_some_and(|each| each.steps[TO] == 2 && each.steps[FROM].abs() > 1 && each.len >= 6)
        && nest.iter().any(|each| each.steps[FROM] == 1 && each.len >= 6)
}

/// The loop that is contiguous in the source, if another is in the destination.
#[inline]
fn crossing(arranged: &Nest<2>) -> Option<usize> {
    arranged.last().filter(|inner| inner.steps[TO] == 1 && inner.steps[FROM] != 1)?;
    arranged.iter().position(|each| each.steps[FROM] == 1)
}

/// About what a [`copy`] of `f32` does, for cost models.
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyWork {
    /// Vectors moved whole, or woven.
    pub vectors: f64,
    /// Rows that they form.
    pub rows: f64,
    /// Vectors that pass through a transposed square, spare ones included.
    pub transposed: f64,
    /// Elements moved one by one.
    pub scalars: f64,
}

impl CopyWork {
    /// The work for `nest`, with vectors of this many lanes.
    #[inline]
    pub fn of(lanes: usize, mut nest: Nest<2>) -> Self {
        nest.iter_mut().for_each(|each| each.steps = each.steps.map(isize::abs));
        if spreads_across(&nest) {
            let spread = nest.iter().position(|each| each.steps[TO] == 2).unwrap_or(0);
            let (row, rows) = (nest[spread].len, (iterations(&nest) / nest[spread].len) as f64);
            nest.iter_mut().for_each(|each| each.steps[TO] /= 2);
            let inward = Self::of(lanes, nest);
            return Self {
                vectors: inward.vectors + rows * (2 * row.div_ceil(lanes)) as f64,
                rows: inward.rows + rows,
                ..inward
            };
        }
        arrange(&mut nest, TO);
        let (all, inner) = (iterations(&nest) as f64, nest.last().copied().unwrap_or(Loop::ONCE));
        if let Some(across) = crossing(&nest) {
            return transpose_work(lanes, nest, across);
        }
        if !has_vector_rows(inner) {
            return Self { scalars: all, ..Self::default() };
        }
        let rows = all / inner.len as f64;
        let vectors = inner.len.div_ceil(lanes) * inner.steps[FROM].max(inner.steps[TO]) as usize;
        Self { vectors: rows * vectors as f64, rows, ..Self::default() }
    }
}

/// Writes zeros to the elements that `nest` walks.
pub fn fill_zeros(isa: Supported, to: Place, nest: &[Loop<1>]) {
    copy(isa, Place::reading(&[0.0]), to, nest.iter().map(|each| Loop::new(each.len, [0, each.steps[0]])).collect());
}

/// Three loops, every element of which must be valid.
struct Rows {
    from: *const f32,
    to: *mut f32,
    loops: [Loop<2>; 3],
}

impl Rows {
    /// From contiguous rows, or one value, to every other element.
    ///
    /// # Safety
    /// As for the kernel.
    #[inline(always)]
    unsafe fn spaced<V: Vector>(&self) {
        let [outer, middle, row] = self.loops;
        for outer_index in 0..outer.len {
            for middle_index in 0..middle.len {
                let at = middle.advance(outer.advance([0; 2], outer_index), middle_index);
                for start in (0..row.len).step_by(V::LANES) {
                    let ([from_at, to_at], count) = (row.advance(at, start), row.len - start);
                    // SAFETY: only what remains of the row is touched.
                    unsafe {
                        let from = self.from.offset(from_at);
                        let value = if row.steps[FROM] == 0 {
                            V::splat(from.read_unaligned())
                        } else {
                            V::load_masked(from, V::first(count))
                        };
                        value.store_spaced(self.to.offset(to_at), count);
                    }
                }
            }
        }
    }

    /// `STEP` is the source's step along a row that is contiguous in the destination: 0, 1 or 2.
    ///
    /// # Safety
    /// As for the kernel.
    #[inline(always)]
    unsafe fn by_vectors<V: Vector, const STEP: usize>(&self) {
        let [outer, middle, row] = self.loops;
        // With a step of 2, the element after the row's last may not exist, so the last vector is always masked.
        let whole = if STEP == 2 { (row.len - 1) / V::LANES } else { row.len / V::LANES };
        let rest = row.len - whole * V::LANES;
        // SAFETY: whole vectors lie within a row, and the masks cover only what remains of it.
        unsafe {
            let spanned = (2 * rest).saturating_sub(1);
            let (mask, low, high) = (V::first(rest), V::first(spanned), V::first(spanned.saturating_sub(V::LANES)));
            for outer_index in 0..outer.len {
                for middle_index in 0..middle.len {
                    let [from_at, to_at] = middle.advance(outer.advance([0; 2], outer_index), middle_index);
                    let (mut from, mut to) = (self.from.offset(from_at), self.to.offset(to_at));
                    for _ in 0..whole {
                        let value = match STEP {
                            0 => V::splat(from.read_unaligned()),
                            1 => V::load(from),
                            _ => V::load(from).unzip(V::load(from.add(V::LANES))).0,
                        };
                        value.store(to);
                        (from, to) = (from.add(STEP * V::LANES), to.add(V::LANES));
                    }
                    if rest > 0 {
                        let value = match STEP {
                            0 => V::splat(from.read_unaligned()),
                            1 => V::load_masked(from, mask),
                            _ => V::load_masked(from, low).unzip(V::load_masked(from.wrapping_add(V::LANES), high)).0,
                        };
                        value.store_masked(to, mask);
                    }
                }
            }
        }
    }
}

impl Kernel for Rows {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(rows: &Self) {
        let [outer, middle, row] = rows.loops;
        // SAFETY: every access is to an element that the loops name.
        unsafe {
            match row.steps {
                [0, 1] => rows.by_vectors::<V, 0>(),
                [1, 1] => rows.by_vectors::<V, 1>(),
                [2, 1] => rows.by_vectors::<V, 2>(),
                [0 | 1, 2] => rows.spaced::<V>(),
                [from_step, to_step] => {
                    for outer_index in 0..outer.len {
                        for middle_index in 0..middle.len {
                            let [from_at, to_at] = middle.advance(outer.advance([0; 2], outer_index), middle_index);
                            let (from, to) = (rows.from.offset(from_at), rows.to.offset(to_at));
                            for index in 0..row.len as isize {
                                *to.offset(index * to_step) = from.offset(index * from_step).read_unaligned();
                            }
                        }
                    }
                }
            }
        }
    }
}
