//! Simulated casts against the definition, bit for bit.

use tilewright_core::DType::{self, Bool, F16, F32, F143, F152, I8, I16, I32, I64, U8, U16, U32, U64};
use tilewright_core::{Cast, Format, Noise, Rounding, Tensor, Tolerance, View};
use tilewright_ipu::{cast, lower, survives_cast};

use crate::support::{assert_refused, machine, tensor, values};

fn simulated(target: &str, input: &View, to: Format, how: &Cast) -> Tensor {
    let mut out = tensor(to, input.shape(), []);
    cast(&machine(target, 24), input, how, &mut out.view_mut()).unwrap();
    out
}

fn assert_as_defined(target: &str, input: &View, to: Format, how: &Cast) {
    let mut expected = tensor(to, input.shape(), []);
    how.reference(input, &mut expected.view_mut()).unwrap();
    let got = simulated(target, input, to, how);
    for (value, (a, b)) in input.scalars().zip(got.view().scalars().zip(expected.view().scalars())) {
        let is_same = a == b && a.to_f64().to_bits() == b.to_f64().to_bits();
        assert!(
            is_same || (a.to_f64().is_nan() && b.to_f64().is_nan()),
            "{value:?} in {} to {to} on {target}: {a:?}, not {b:?}",
            input.format()
        );
    }
}

#[test]
fn every_cast_that_the_chip_has_matches_the_definition() {
    let all = [F32, F16, F143, F152, I8, U8, I16, U16, I32, U32, I64, U64, Bool];
    let samples = [
        0.0,
        -0.0,
        0.3,
        -0.7,
        1.0,
        2.5,
        -3.5,
        127.9,
        -129.0,
        240.0,
        255.5,
        7e4,
        -7e4,
        3e9,
        1e19,
        1e-6,
        f64::NAN,
        f64::INFINITY,
    ];
    let mut pairs = 0;
    for (from, to) in
        all.iter().flat_map(|&from| all.map(|to| (from, to))).filter(|&(from, to)| lower::check_cast(from, to).is_ok())
    {
        let input = tensor(from, &[samples.len()], samples);
        ["ipu2", "ipu21"]
            .iter()
            .for_each(|target| assert_as_defined(target, &input.view(), to.into(), &Cast::default()));
        pairs += 1;
    }
    // Among nine plain types; seven of them to two wide ones; those two; and FP8 with itself and four others.
    assert_eq!(pairs, 9 * 9 + 7 * 2 + 2 * 2 + (6 * 6 - 4 * 4));
}

#[test]
fn floats_reach_fp8_through_half_without_rounding_twice() {
    let around_ties = (0..1u32 << 13).flat_map(|high| [0, 1, 0x7_ffff].map(|low| f32::from_bits(high << 19 | low)));
    let floats: Vec<f32> = around_ties.collect();
    for format in [(F143, 0), (F152, 0), (F143, -32), (F152, 31), (F152, -7)]
        .map(|(dtype, scale)| Format::new(dtype, scale).unwrap())
    {
        assert_as_defined("ipu2", &View::new(&floats, &[floats.len()]).unwrap(), format, &Cast::default());
        let bytes: Vec<u8> = (0..=255).collect();
        let every =
            View::from_bytes(&bytes, format.dtype(), 0, tilewright_core::Layout::contiguous(&[256]).unwrap()).unwrap();
        assert_as_defined("ipu2", &every.with_scale(format.scale()).unwrap(), F32.into(), &Cast::default());
    }
    let just_above_a_tie = tensor(F32, &[1], [8.503_906_25]);
    assert_eq!(simulated("ipu2", &just_above_a_tie.view(), F143.into(), &Cast::default()).view().bytes()[0], 0x59);
    let steps =
        |target| lower::cast(&machine(target, 1), 64, F32.into(), F143.into(), &Cast::default()).unwrap().steps().len();
    assert_eq!([steps("ipu2"), steps("ipu21")], [3, 1]);
}

#[test]
fn saturation_clamps_overflow_but_infinity_has_no_fp8_value() {
    let input = tensor(F32, &[4], [1e30, -250.0, 3.0, f64::INFINITY]);
    for target in ["ipu2", "ipu21"] {
        let clamped = values(&simulated(target, &input.view(), F143.into(), &Cast::SATURATING));
        assert!(clamped[..3] == [240.0, -240.0, 3.0] && clamped[3].is_nan(), "{clamped:?}");
    }
}

#[test]
fn stochastic_rounding_keeps_the_mean_and_does_not_depend_on_the_tiles() {
    let (input, how) = (
        tensor(F32, &[20_000], vec![8.3; 20_000]),
        Cast { rounding: Rounding::Stochastic(Noise::new(3)), saturate: false },
    );
    assert_as_defined("ipu2", &input.view(), F16.into(), &how);
    let mean = values(&simulated("ipu2", &input.view(), F143.into(), &how)).iter().sum::<f64>() / 2e4;
    assert!((mean - 8.3).abs() < 0.02, "{mean}");
}

#[test]
fn a_tile_takes_the_vertex_that_suits_its_share() {
    let first_step = |target, len, from: DType| {
        let program = lower::cast(&machine(target, 1), len, from.into(), F16.into(), &Cast::default()).unwrap();
        let step = program.profile().unwrap().steps.remove(0);
        (step.vertices.concat(), step.cycles - program.machine().overheads.launch)
    };
    // Float to half takes 21 cycles, and 2 more for each four elements.
    assert_eq!(first_step("ipu2", 12, F32), ("cast, one worker".into(), 6 * (5 + 21 + 6)));
    assert_eq!(first_step("ipu2", 240, F32), ("cast, all workers".into(), 12 + 6 * (18 + 21 + 20)));
    let short_loops = tilewright_ipu::Machine { repeat_count_max: 16, ..machine("ipu2", 1) };
    let program = lower::cast(&short_loops, 1000, F32.into(), F16.into(), &Cast::default()).unwrap();
    assert_eq!(program.profile().unwrap().steps[0].vertices, ["cast, 2-D"]);
    let counting: Vec<f64> = (0..1000).map(f64::from).collect();
    assert_eq!(program.simulate(vec![counting.clone()], None).unwrap(), [counting]);
}

#[test]
fn the_accuracy_check_finds_one_value_that_moves_too_far() {
    let survives = |odd: f64, relative| {
        let input = tensor(F32, &[5000], (0..5000).map(|at| if at == 4321 { odd } else { 1.5 }));
        survives_cast(&machine("ipu2", 64), &input.view(), F16.into(), Tolerance { relative, absolute: 0.0 }).unwrap()
    };
    assert_eq!(
        [survives(2.0, 0.0), survives(0.1, 0.0), survives(0.1, 1e-3), survives(1e6, 0.5)],
        [true, false, true, false]
    );
}

#[test]
fn casts_that_the_chip_lacks_are_refused() {
    assert_refused(lower::check_cast(F32, DType::E4M3), &["no float8_e4m3fn", "float8_e4m3fnuz"]);
    assert_refused(lower::check_cast(F32, I64), &["no cast from float32 to int64"]);
}
