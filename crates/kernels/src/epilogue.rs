//! Bias, residual and activation, on the way from a block of sums to the result.

use tilewright_core::Activation;
use tilewright_vector::{Kernel, Supported, Vector};

use crate::nest::{arrange, take_inner};
use crate::place::reach;
use crate::product::{load, store};
use crate::relay::{Relay, for_each_parcel};
use crate::{Loop, Nest, Place, copy, for_each_offset};

const SUMS: usize = 0;
const RESULT: usize = 3;
/// Shorter rows are gathered in a relay before an activation.
const SHORTEST_ROW: usize = 32;

/// `result = activation(sums + bias + residual)`. The places, and the nest's steps, are in the order sums, bias,
/// residual, result. The sums may be the result itself.
pub fn finish(isa: Supported, places: [Place; 4], mut nest: Nest<4>, activation: Option<Activation>) {
    if nest.iter().any(|each| each.len == 0) {
        return;
    }
    arrange(&mut nest, RESULT);
    let Loop { len: row_len, steps: row } = nest.last().copied().unwrap_or(Loop::ONCE);
    let direct: [bool; 4] = std::array::from_fn(|at| places[at].codec.is_none() && matches!(row[at], 0 | 1));
    let clamp = Clamp::of(activation);
    if let (Some(clamp), [true, true, true, true]) = (clamp, direct) {
        return add_and_clamp(isa, places, nest, clamp);
    }

    // Whatever the kernel cannot take as it lies goes through a relay; the result shares the sums'.
    let mut relays = [Relay::new(), Relay::new(), Relay::new()];
    let relays = relays.each_mut().map(Relay::place);
    let relayed = [!direct[0], !direct[1], !direct[2], !direct[RESULT] || (clamp.is_none() && row_len < SHORTEST_ROW)];
    for_each_parcel(nest, [RESULT, SUMS], |parcel| {
        let own: [Place; 4] = std::array::from_fn(|at| places[at].at(parcel.at[at]));
        for at in (0..RESULT).filter(|&at| relayed[at]) {
            copy(isa, own[at], relays[at], parcel.nest(|steps, dense| [steps[at], dense]));
        }
        let used = std::array::from_fn(|at| if relayed[at] { relays[at % RESULT] } else { own[at] });
        let mut nest =
            parcel.nest(|steps, dense| std::array::from_fn(|at| if relayed[at] { dense } else { steps[at] }));
        crate::coalesce(&mut nest);
        add_and_clamp(isa, used, nest, clamp.unwrap_or(Clamp::NONE));
        match activation.filter(|_| clamp.is_none()) {
            Some(activation) if relayed[RESULT] => {
                activate_rows(isa, relays[SUMS], &[Loop::new(parcel.len(), [1])], activation)
            }
            Some(activation) => {
                let mut rows = parcel.nest(|steps, _| [steps[RESULT]]);
                crate::coalesce(&mut rows);
                rows.extend(rows.last().is_none_or(|row| row.steps != [1]).then_some(Loop::new(1, [1])));
                activate_rows(isa, own[RESULT], &rows, activation);
            }
            None => {}
        }
        if relayed[RESULT] {
            copy(isa, relays[SUMS], own[RESULT], parcel.nest(|steps, dense| [dense, steps[RESULT]]));
        }
    });
}

/// Applies an activation in place. `place` holds `f32`.
pub fn activate(isa: Supported, place: Place, mut nest: Nest<1>, activation: Activation) {
    arrange(&mut nest, 0);
    if nest.last().is_some_and(|row| row.steps == [1] && row.len >= SHORTEST_ROW) {
        return activate_rows(isa, place, &nest, activation);
    }
    let nest = nest.iter().map(|each| Loop::new(each.len, [each.steps[0], 0, 0, each.steps[0]])).collect();
    let nothing = Place::reading(&[-0.0]);
    finish(isa, [place, nothing, nothing, place], nest, Some(activation));
}

/// The last loop steps by 1.
fn activate_rows(isa: Supported, place: Place, nest: &[Loop<1>], activation: Activation) {
    let [outer @ .., Loop { len, steps: [1] }] = nest else { panic!("rows must be contiguous") };
    let values = place.writable(reach(nest, 0));
    for_each_offset(outer, [0], &mut |[at]| {
        // SAFETY: the reach was checked above, and nothing else refers to the row meanwhile.
        tilewright_streams::activate(isa, activation, unsafe {
            std::slice::from_raw_parts_mut(values.offset(at), *len)
        });
    });
}

/// The least and the greatest result of an activation that does no more than limit them.
pub fn limits(activation: Option<Activation>) -> Option<[f32; 2]> {
    Clamp::of(activation).filter(|clamp| clamp.slope == 1.0).map(|clamp| [clamp.low, clamp.high])
}

/// Scales negative values by `slope`, then keeps values between `low` and `high`. NaN stays NaN.
#[derive(Clone, Copy)]
struct Clamp {
    slope: f32,
    low: f32,
    high: f32,
}

impl Clamp {
    const NONE: Self = Self { slope: 1.0, low: f32::NEG_INFINITY, high: f32::INFINITY };

    fn of(activation: Option<Activation>) -> Option<Self> {
        match activation {
            None => Some(Self::NONE),
            Some(Activation::Relu) => Some(Self { low: 0.0, ..Self::NONE }),
            Some(Activation::Relu6) => Some(Self { low: 0.0, high: 6.0, ..Self::NONE }),
            Some(Activation::LeakyRelu(slope)) => Some(Self { slope, ..Self::NONE }),
            Some(_) => None,
        }
    }
}

fn add_and_clamp(isa: Supported, places: [Place; 4], mut nest: Nest<4>, clamp: Clamp) {
    let terms = [0, 1, 2].map(|at| places[at].readable(reach(&nest, at)));
    let result = places[RESULT].writable(reach(&nest, RESULT));
    if !nest.last().is_some_and(|row| matches!(row.steps, [0 | 1, 0 | 1, 0 | 1, 1])) {
        nest.push(Loop::ONCE);
    }
    let loops = take_inner(&mut nest);
    for_each_offset(&nest, [0; 4], &mut |at| {
        let terms = [0, 1, 2].map(|index| terms[index].wrapping_offset(at[index]));
        // SAFETY: the four reaches were checked above.
        unsafe { isa.run::<Rows>(&Rows { terms, result: result.wrapping_offset(at[RESULT]), loops, clamp }) }
    });
}

/// Every element that the loops name must be valid. The last loop steps by 1 in the result, and by 0 or 1 in each term.
struct Rows {
    terms: [*const f32; 3],
    result: *mut f32,
    loops: [Loop<4>; 3],
    clamp: Clamp,
}

impl Kernel for Rows {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(rows: &Self) {
        let Self { terms, result, loops: [outer, middle, row], clamp } = *rows;
        let (vectors, rest) = (row.grouped(V::LANES), row.len % V::LANES);
        // SAFETY: whole vectors lie within a row, and the mask covers only what remains of it.
        unsafe {
            let (zero, slope, mask) = (V::splat(0.0), V::splat(clamp.slope), V::first(rest));
            let (low, high) = (V::splat(clamp.low), V::splat(clamp.high));
            macro_rules! update {
                ($at:expr, $masked:literal, $steps:expr) => {{
                    let at = $at;
                    let mut values = [zero; 3];
                    for index in 0..3 {
                        let from = terms[index].offset(at[index]);
                        values[index] = if $steps[index] == 0 { V::splat(*from) } else { load(from, $masked, mask) };
                    }
                    let sum = values[0] + values[1] + values[2];
                    let clamped = high.min(low.max(sum.if_less(zero, sum * slope, sum)));
                    store(clamped, result.offset(at[RESULT]), $masked, mask);
                }};
            }
            macro_rules! rows {
                ($steps:expr) => {
                    for outer_index in 0..outer.len {
                        for middle_index in 0..middle.len {
                            let at = middle.advance(outer.advance([0; 4], outer_index), middle_index);
                            for vector in 0..vectors.len {
                                update!(vectors.advance(at, vector), false, $steps);
                            }
                            if rest > 0 {
                                update!(vectors.advance(at, vectors.len), true, $steps);
                            }
                        }
                    }
                };
            }
            match row.steps {
                [1, 0, 0, _] => rows!([1, 0, 0]),
                [1, 1, 0, _] => rows!([1, 1, 0]),
                [1, 1, 1, _] => rows!([1, 1, 1]),
                steps => rows!(steps),
            }
        }
    }
}
