//! Loop nests as data.

use smallvec::SmallVec;

/// A loop that steps through `N` operands together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop<const N: usize> {
    /// Iterations.
    pub len: usize,
    /// Each operand's step, in elements.
    pub steps: [isize; N],
}

/// Loops, outermost first.
pub type Nest<const N: usize> = SmallVec<[Loop<N>; 10]>;

impl<const N: usize> Loop<N> {
    /// A loop that runs once.
    pub const ONCE: Self = Self { len: 1, steps: [0; N] };

    /// A loop of `len` iterations.
    #[inline]
    pub const fn new(len: usize, steps: [isize; N]) -> Self {
        Self { len, steps }
    }

    /// The offsets `index` iterations on from `from`.
    #[inline(always)]
    pub fn advance(&self, mut from: [isize; N], index: usize) -> [isize; N] {
        for operand in 0..N {
            from[operand] += self.steps[operand] * index as isize;
        }
        from
    }

    /// This loop in strides of `factor` iterations, rounded down.
    #[inline]
    #[must_use]
    pub fn grouped(&self, factor: usize) -> Self {
        Self { len: self.len / factor, steps: self.advance([0; N], factor) }
    }

    /// Whether this loop carries on where `inner` ends, in every operand.
    #[inline]
    pub fn continues(&self, inner: &Self) -> bool {
        self.steps == inner.advance([0; N], inner.len)
    }
}

/// Drops the loops that run once, and joins neighbours that walk on from each other. The order of visits is kept.
#[inline]
pub fn coalesce<const N: usize>(nest: &mut Nest<N>) {
    let loops = &mut nest[..];
    let mut kept = 0;
    for next in 0..loops.len() {
        let inner = loops[next];
        if inner.len == 1 {
            continue;
        }
        if kept > 0 && loops[kept - 1].continues(&inner) {
            loops[kept - 1] = Loop::new(loops[kept - 1].len * inner.len, inner.steps);
        } else {
            loops[kept] = inner;
            kept += 1;
        }
    }
    nest.truncate(kept);
}

/// Orders loops so that `operand` is walked from its longest step to its shortest, then coalesces them.
#[inline]
pub fn arrange<const N: usize>(nest: &mut Nest<N>, operand: usize) {
    coalesce(nest);
    nest.sort_by_key(|each| std::cmp::Reverse(each.steps[operand].unsigned_abs()));
    coalesce(nest);
}

/// Takes the innermost `COUNT` loops off a nest, making up the number with loops that run once.
#[inline]
pub(crate) fn take_inner<const N: usize, const COUNT: usize>(nest: &mut Nest<N>) -> [Loop<N>; COUNT] {
    let mut inner = [Loop::ONCE; COUNT];
    for slot in inner.iter_mut().rev() {
        *slot = nest.pop().unwrap_or(Loop::ONCE);
    }
    inner
}

/// Calls `visit` with the offsets of each iteration, counted from `from`.
#[inline]
pub fn for_each_offset<const N: usize>(loops: &[Loop<N>], from: [isize; N], visit: &mut impl FnMut([isize; N])) {
    match loops {
        [] => visit(from),
        _ => walk(loops, from, visit),
    }
}

fn walk<const N: usize>(loops: &[Loop<N>], mut at: [isize; N], visit: &mut impl FnMut([isize; N])) {
    let (outer, inner) = (loops[0], &loops[1..]);
    for _ in 0..outer.len {
        for_each_offset(inner, at, visit);
        at = outer.advance(at, 1);
    }
}

/// Hands `visit` the offsets of a nest in lists of at most `limit`; one empty list if there are none.
#[inline]
pub(crate) fn for_each_list<const N: usize>(loops: &[Loop<N>], limit: usize, mut visit: impl FnMut(&[[isize; N]])) {
    let mut list = arrayvec::ArrayVec::<[isize; N], MAX_LIST>::new();
    let (last, outer) = loops.split_last().unwrap_or((&Loop::ONCE, &[]));
    let limit = limit.clamp(1, MAX_LIST);
    for_each_offset(outer, [0; N], &mut |at| {
        let mut done = 0;
        while done < last.len {
            if list.len() == limit {
                visit(&list);
                list.clear();
            }
            let count = (last.len - done).min(limit - list.len());
            // SAFETY: `count` keeps the list within `limit`, which is within its capacity, and each new entry is written.
            unsafe {
                let end = list.as_mut_ptr().add(list.len());
                (0..count).for_each(|index| end.add(index).write(last.advance(at, done + index)));
                list.set_len(list.len() + count);
            }
            done += count;
        }
    });
    visit(&list);
}

/// The longest list of offsets that is kept on the stack.
pub(crate) const MAX_LIST: usize = 288;

/// The size of each part when `total` is cut into the fewest parts of at most `limit`, evenly.
#[inline]
pub(crate) fn even_part(total: usize, limit: usize) -> usize {
    if total <= limit { total.max(1) } else { total.div_ceil(total.div_ceil(limit.max(1))) }
}

/// How many iterations a nest has.
#[inline]
pub(crate) fn iterations<const N: usize>(loops: &[Loop<N>]) -> usize {
    loops.iter().map(|each| each.len).product()
}
