//! Every instruction set that this processor has gives what plain arrays of its width give.

use tilewright_vector::{Kernel, MAX_LANES, Plain, Supported, Vector};

type Operands = [[f32; MAX_LANES]; 3];

struct EveryOperation;

impl Kernel for EveryOperation {
    type Args = Operands;
    type Output = Vec<(&'static str, Vec<f32>)>;

    #[inline(always)]
    unsafe fn run<V: Vector>(operands: &Operands) -> Self::Output {
        // SAFETY: the caller vouches for the instruction set, and every buffer has a whole vector's lanes.
        unsafe {
            let [a, b, c] = operands.map(|lanes| V::load(lanes.as_ptr()));
            let vectors = [
                ("splat", V::splat(operands[0][1])),
                ("add", a + b),
                ("sub", a - b),
                ("mul", a * b),
                ("mul_add", a.mul_add(b, c)),
                ("div", a / b),
                ("sqrt", a.sqrt()),
                ("maximum", a.maximum(b) + a.filled(0.0)),
                ("minimum", a.minimum(b) + a.filled(0.0)),
                ("if_nan", a.if_nan(b, c)),
                ("and", a.and(b)),
                ("or", a.or(b)),
                ("add_bits", a.add_bits(b)),
                ("min_bits", a.min_bits(b)),
                ("max_bits", a.max_bits(b)),
                ("shift_left", a.shift_left(3)),
                ("shift_right", a.shift_right(5)),
                ("if_bits_less", a.if_bits_less(b, c, a)),
                ("permute", a.permute(b.shift_right(19).and(b.filled(f32::from_bits(V::LANES as u32 - 1))))),
                ("abs", a.abs()),
                ("max", a.max(b)),
                ("min", a.min(b)),
                ("if_less", a.if_less(b, c, a)),
                ("zip low", a.zip(b).0),
                ("zip high", a.zip(b).1),
                ("unzip even", a.unzip(b).0),
                ("unzip odd", a.unzip(b).1),
            ];
            let mut results = vec![("sum", vec![a.sum() + 0.0]), ("less_bits", vec![a.less_bits(b) as f32])];
            let square = V::transpose(std::array::from_fn(|row| vectors[row].1));
            for (name, vector) in vectors.into_iter().chain(square[..V::LANES].iter().map(|&row| ("transpose", row))) {
                let mut lanes = vec![0.0; V::LANES];
                vector.store(lanes.as_mut_ptr());
                results.push((name, lanes));
            }
            for count in 0..V::LANES + 2 {
                let (mut loaded, mut stored) = (vec![7.0; V::LANES], vec![7.0; V::LANES]);
                V::load_masked(operands[0].as_ptr(), V::first(count)).store(loaded.as_mut_ptr());
                a.store_masked(stored.as_mut_ptr(), V::first(count));
                results.extend([("load_masked", loaded), ("store_masked", stored)]);
                let (mut bytes, mut words, mut halves) = ([7; MAX_LANES], [7; MAX_LANES], [7; MAX_LANES]);
                a.shift_right(19).store_u8(bytes.as_mut_ptr(), count);
                a.shift_right(13).store_u16(words.as_mut_ptr(), count);
                a.store_f16(halves.as_mut_ptr(), count);
                for vector in [count, V::LANES].into_iter().flat_map(|count| {
                    [
                        V::load_u8(bytes.as_ptr(), count),
                        V::load_u16(words.as_ptr(), count),
                        V::load_f16(halves.as_ptr(), count),
                    ]
                }) {
                    let mut lanes = vec![0.0; V::LANES];
                    vector.store(lanes.as_mut_ptr());
                    results.push(("narrow moves", lanes));
                }
            }
            results
        }
    }
}

#[test]
fn instruction_sets_match_plain_arrays() {
    let mut random = fastrand::Rng::with_seed(1);
    let specials = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0];
    for round in 0..500 {
        // Small multiples of a quarter, so that fusing and the order of a sum change nothing.
        let operands: Operands = [[(); MAX_LANES]; 3].map(|lanes| {
            lanes.map(|()| match random.usize(..20) {
                special @ ..5 if round % 2 == 0 => specials[special],
                _ => random.i8(..) as f32 / 4.0,
            })
        });
        for isa in Supported::all() {
            // SAFETY: the kernel has no conditions, and plain arrays run anywhere.
            let (got, expected) = unsafe {
                let expected = match isa.isa().lanes() {
                    16 => Plain::<16>::enter::<EveryOperation>(&operands),
                    8 => Plain::<8>::enter::<EveryOperation>(&operands),
                    _ => Plain::<4>::enter::<EveryOperation>(&operands),
                };
                (isa.run::<EveryOperation>(&operands), expected)
            };
            for (got, expected) in got.iter().zip(&expected) {
                // Printing tells the zeros apart, and takes all NaNs as one.
                assert_eq!(format!("{got:?}"), format!("{expected:?}"), "{isa:?} on {operands:?}");
            }
        }
    }
}
