//! Passing a nest's elements through a small buffer on the stack, where they are dense and `f32`.

use std::mem::MaybeUninit;

use crate::copy::{FROM, TO};
use crate::nest::{arrange, even_part, take_inner};
use crate::place::reach;
use crate::{Loop, Nest, Place, copy, for_each_offset};
use tilewright_vector::{MAX_LANES, Supported};

/// Small enough for three to share the first cache with what they copy.
const CAPACITY: usize = 2048;

/// The buffer. Callers write each element before they read it.
#[repr(align(64))]
pub(crate) struct Relay(MaybeUninit<[f32; CAPACITY]>);

impl Relay {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline]
    pub fn place(&mut self) -> Place<'_> {
        Place::wide(self.0.as_mut_ptr().cast(), CAPACITY, true)
    }
}

/// A part of a nest that fits a relay.
pub(crate) struct Parcel<const N: usize> {
    /// Each operand's offset.
    pub at: [isize; N],
    pub loops: Nest<N>,
}

impl<const N: usize> Parcel<N> {
    /// The loops with the steps that `steps` makes from each loop's own and from its step in the relay.
    #[inline]
    pub fn nest<const M: usize>(&self, steps: impl Fn([isize; N], isize) -> [isize; M]) -> Nest<M> {
        let mut dense = self.len();
        let step = |each: &Loop<N>| {
            dense /= each.len;
            Loop::new(each.len, steps(each.steps, dense as isize))
        };
        self.loops.iter().map(step).collect()
    }

    #[inline]
    pub fn len(&self) -> usize {
        crate::nest::iterations(&self.loops)
    }
}

/// Cuts a nest, none of whose loops is empty, into parcels that follow the order of operand `leader`. They also keep
/// whole vectors of operand `other`, so that a transpose between the two is efficient.
pub(crate) fn for_each_parcel<const N: usize>(
    mut nest: Nest<N>,
    [leader, other]: [usize; 2],
    mut visit: impl FnMut(&Parcel<N>),
) {
    arrange(&mut nest, leader);
    let across = nest.iter().position(|each| each.steps[other] == 1).filter(|&at| at + 1 != nest.len());
    let reserved = across.map_or(1, |at| nest[at].len.min(MAX_LANES));
    let mut parcel = Parcel { at: [0; N], loops: nest.clone() };
    let mut room = CAPACITY / reserved;
    for (at, each) in parcel.loops.iter_mut().enumerate().rev() {
        room *= if Some(at) == across { reserved } else { 1 };
        if each.len > room {
            let unit = if room >= MAX_LANES { MAX_LANES } else { 1 };
            each.len = even_part(each.len, room / unit * unit).next_multiple_of(unit);
        }
        room /= each.len;
    }
    let sizes = parcel.loops.clone();
    walk(&nest, &sizes, 0, &mut parcel, &mut visit);
}

fn walk<const N: usize>(
    whole: &[Loop<N>],
    sizes: &[Loop<N>],
    level: usize,
    parcel: &mut Parcel<N>,
    visit: &mut impl FnMut(&Parcel<N>),
) {
    let Some(each) = whole.get(level) else { return visit(parcel) };
    let origin = parcel.at;
    for start in (0..each.len).step_by(sizes[level].len) {
        (parcel.at, parcel.loops[level].len) = (each.advance(origin, start), sizes[level].len.min(each.len - start));
        walk(whole, sizes, level + 1, parcel, visit);
    }
    parcel.at = origin;
}

/// A copy, one of whose sides has a codec.
pub(crate) fn convert(isa: Supported, from: Place, to: Place, mut nest: Nest<2>) {
    let coded = if from.codec.is_some() { FROM } else { TO };
    arrange(&mut nest, coded);
    if nest.last().is_some_and(|row| row.steps == [1, 1] && row.len >= 2 * MAX_LANES) {
        return convert_rows(from, to, nest);
    }
    pass_through(isa, from, to, nest);
}

/// A copy in two steps. The relay follows the order of the source if that has a codec, or else of the destination.
pub(crate) fn pass_through(isa: Supported, from: Place, to: Place, nest: Nest<2>) {
    let mut relay = Relay::new();
    let relay = relay.place();
    let step = |from: Place, to: Place, nest: Nest<2>| match from.codec.or(to.codec) {
        Some(_) => convert_rows(from, to, nest),
        None => copy(isa, from, to, nest),
    };
    for_each_parcel(nest, if from.codec.is_some() { [FROM, TO] } else { [TO, FROM] }, |parcel| {
        step(from.at(parcel.at[FROM]), relay, parcel.nest(|steps, dense| [steps[FROM], dense]));
        step(relay, to.at(parcel.at[TO]), parcel.nest(|steps, dense| [dense, steps[TO]]));
    });
}

/// Converts row by row, or element by element if the last loop is not contiguous.
fn convert_rows(from: Place, to: Place, mut nest: Nest<2>) {
    let reaches = [FROM, TO].map(|side| reach(&nest, side));
    let [from_reach, to_reach] = reaches;
    let wide = size_of::<f32>();
    let (converter, (from, from_size), (to, to_size)) = if from.codec.is_some() {
        let (codec, from) = from.coded(from_reach, false);
        (&codec.converter, (from.cast_const(), codec.size), (to.writable(to_reach).cast::<u8>(), wide))
    } else {
        let (codec, to) = to.coded(to_reach, true);
        (&codec.converter, (from.readable(from_reach).cast::<u8>(), wide), (to, codec.size))
    };
    crate::coalesce(&mut nest);
    let len = if nest.last().is_some_and(|row| row.steps == [1, 1]) { take_inner::<2, 1>(&mut nest)[0].len } else { 1 };
    for_each_offset(&nest, [0; 2], &mut |at| {
        // SAFETY: both reaches were checked above, and buffers of two formats do not overlap.
        unsafe { converter.run(from.offset(at[FROM] * from_size as isize), to.offset(at[TO] * to_size as isize), len) }
    });
}
