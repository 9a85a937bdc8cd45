use fastrand::Rng;
use tilewright_core::DType::{self, *};
use tilewright_core::{Cast, CastAccuracy, Format, Noise, Rounding, Scalar, Tolerance, View};
use tilewright_cpu::cast::{accuracy, cast, largest_magnitude};
use tilewright_cpu::{Machine, Options};

use crate::samples::{self, ROUNDS, Sample};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn stochastic(seed: u64) -> Cast {
    Cast { saturate: false, rounding: Rounding::Stochastic(Noise::new(seed)) }
}

fn converted(input: &View, to: impl Into<Format>, how: &Cast) -> Sample {
    let mut out = Sample::new(to, input.shape(), []);
    cast(input, &mut out.view_mut(), how, &Options::default()).unwrap();
    out
}

#[track_caller]
fn check(from: DType, values: &[f64], to: DType, how: &Cast, expected: &[f64]) {
    let got = converted(&Sample::new(from, &[values.len()], values.to_vec()).view(), to, how);
    assert_eq!(format!("{:?}", got.values()), format!("{expected:?}"));
}

#[test]
fn any_strides_threads_and_instruction_set_give_the_definition() {
    let random = &mut Rng::with_seed(1);
    for round in 0..ROUNDS {
        let shape = if round % 50 == 0 { vec![130, 3, 301] } else { samples::shape(random) };
        let (from, to, options) = (samples::format(random), samples::format(random), samples::options(random));
        let how = if to.dtype().is_float() && random.bool() { stochastic(3) } else { Cast::default() };
        let how = Cast { saturate: random.bool(), ..how };
        let input = Sample::strided(random, from, &shape)
            .filled(std::iter::repeat_with(|| (random.f64() * 600.0 - 300.0).into()));
        let mut got = Sample::strided(random, to, &shape);
        let mut expected = got.clone();
        cast(&input.view(), &mut got.view_mut(), &how, &options).unwrap();
        how.reference(&input.view(), &mut expected.view_mut()).unwrap();
        got.assert_close(&expected, 0.0, &(input.view(), how, options));
    }
}

#[test]
fn a_cast_larger_than_the_caches_is_whole_at_any_alignment() {
    let len = Machine::host().l3_bytes.min(64 << 20) / 8;
    let input: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
    let mut storage = vec![-1.0f64; len + 4];
    let mut out = tilewright_core::ViewMut::new(&mut storage[3..][..len], &[len]).unwrap();
    cast(&View::new(&input, &[len]).unwrap(), &mut out, &Cast::default(), &Options::default()).unwrap();
    assert!(storage.into_iter().eq([-1.0; 3].into_iter().chain(input.into_iter().map(f64::from)).chain([-1.0])));
}

#[test]
fn values_are_rounded_once() {
    let nearest = &Cast::default();
    check(F64, &[63343.99805, 1.0 + 2f64.powi(-11) + 2f64.powi(-52)], F16, nearest, &[63328.0, 1.0009765625]);
    check(F32, &[8.50390625, 8.5], F143, nearest, &[9.0, 8.0]);
    let just_past_a_tie = [(1i64 << 60) + (1 << 52) + 1];
    let got = converted(&View::new(&just_past_a_tie, &[1]).unwrap(), BF16, nearest);
    assert_eq!(got.values(), [2f64.powi(60) + 2f64.powi(53)]);
}

#[test]
fn a_nan_with_a_low_payload_stays_nan() {
    let (double, single) = ([f64::from_bits(0x7ff0_0000_0000_0001)], [f32::from_bits(0x7f80_0001)]);
    for to in DType::ALL.into_iter().filter(|to| to.is_float()) {
        for input in [View::new(&double, &[1]), View::new(&single, &[1])] {
            assert!(converted(&input.unwrap(), to, &Cast::SATURATING).values()[0].is_nan());
        }
    }
}

#[test]
fn fp8_overflows_or_saturates() {
    let (nearest, saturating, values) = (&Cast::default(), &Cast::SATURATING, &[1000.0, 448.0, 464.0, 465.0, -1000.0]);
    check(F32, values, E4M3, saturating, &[448.0, 448.0, 448.0, 448.0, -448.0]);
    check(F32, values, E4M3, nearest, &[NAN, 448.0, 448.0, NAN, NAN]);
    check(F32, &[58000.0, 61440.0], E5M2, nearest, &[57344.0, INF]);
    check(F32, &[-INF, INF, -1e-9], F143, nearest, &[NAN, NAN, 0.0]);
    check(F32, &[-INF, INF], F143, saturating, &[-240.0, 240.0]);
    let bytes = [0x56, 0x58, 0x59, 0x80].map(tilewright_core::F143);
    for to in [F16, BF16] {
        assert_eq!(
            format!("{:?}", converted(&View::new(&bytes, &[4]).unwrap(), to, nearest).values()),
            "[7.0, 8.0, 9.0, NaN]"
        );
    }
}

#[test]
fn floats_truncate_and_clamp_and_integers_wrap() {
    let (nearest, most, least) = (&Cast::default(), i32::MAX.into(), i32::MIN.into());
    check(F32, &[NAN, INF, 3e9, -3e9], I32, nearest, &[0.0, most, most, least]);
    check(F32, &[-2.0, -1.5, -0.5, 0.5, 1.5], U8, nearest, &[0.0, 0.0, 0.0, 0.0, 1.0]);
    check(F32, &[0.5, 2.5, 0.0, -1.0, -0.0, NAN], Bool, nearest, &[1.0, 1.0, 0.0, 1.0, 0.0, 1.0]);
    check(I32, &[300.0, -1.0], U8, nearest, &[44.0, 255.0]);
    check(I32, &[300.0, -1.0], U8, &Cast::SATURATING, &[255.0, 0.0]);
}

#[test]
fn stochastic_rounding_keeps_the_mean_and_follows_its_seed() {
    let input = Sample::new(F32, &[40_000], std::iter::repeat(-8.3));
    let [first, again, other] = [1, 1, 2].map(|seed| converted(&input.view(), F143, &stochastic(seed)).values());
    assert!(first.iter().all(|value| [-8.0, -9.0].contains(value)));
    assert!((first.iter().sum::<f64>() / 40_000.0 + 8.3).abs() < 0.01);
    assert!(first == again && first != other);
    let rest = Sample::new(F32, &[100], std::iter::repeat(-8.3));
    assert_eq!(converted(&rest.view(), F143, &stochastic(1).skip(39_900)).values(), first[39_900..]);
}

#[test]
fn scales_and_metadata_bytes_agree() {
    for (byte, dtype, scale) in [(0x80, F143, 0), (0xbf, F143, -1), (0x1f, F152, 31), (0x20, F152, -32)] {
        let format = Format::new(dtype, scale).unwrap();
        assert_eq!((Format::from_metadata(byte), format.metadata()), (Ok(format), Ok(byte)));
    }
    assert_eq!(Format::new(F143, -2).unwrap().decode(0x56), Scalar::Float(1.75));
    assert!(Format::new(F143, 32).is_err() && Format::new(F16, 1).is_err() && Format::from_metadata(0x40).is_err());
    assert!(Format::from(E4M3).metadata().is_err());
    let scales = [0.0, 240.0, 240.5, 1.0, 1e-30, 1e30].map(|largest| Format::fitting(F143, largest).unwrap().scale());
    assert_eq!(scales, [0, 0, 1, -7, -32, 31]);
}

#[test]
fn surveys_count_what_a_cast_does() {
    let options = &Options::default();
    let input = Sample::new(F64, &[2, 4], [1.0, 8.25, -500.0, 1e-9, NAN, 0.0, 464.0, -INF]);
    assert_eq!(largest_magnitude(&input.view(), options), Ok(500.0));
    let tolerance = Tolerance { relative: 0.032, absolute: 0.0 };
    let figures = |to: DType, how| accuracy(&input.view(), to.into(), &how, tolerance, options).unwrap();
    let counts = |got: CastAccuracy| (got.count, got.beyond_tolerance, got.overflowed, got.underflowed, got.max_error);
    assert_eq!(counts(figures(E4M3, Cast::default())), (8, 4, 1, 1, 16.0));
    assert_eq!(counts(figures(E4M3, Cast::SATURATING)), (8, 4, 1, 1, 52.0));
    assert_eq!(counts(figures(I8, Cast::default())), (8, 5, 2, 1, 372.0));
    assert!(figures(F32, Cast::default()).survives() && !figures(F16, Cast::default()).survives());

    let random = &mut Rng::with_seed(2);
    let input = Sample::strided(random, F32, &[70, 3, 333]).filled(std::iter::repeat_with(|| random.f64().into()));
    let got = accuracy(&input.view(), E5M2.into(), &stochastic(4), tolerance, options).unwrap();
    let after = converted(&input.view(), E5M2, &stochastic(4)).values();
    let squares: f64 = input.values().iter().zip(after).map(|(before, after)| (before - after).powi(2)).sum();
    assert!((got.error_squares / squares - 1.0).abs() < 1e-12);
}

#[test]
fn a_copy_between_orders_of_axes_is_exact() {
    let random = &mut Rng::with_seed(5);
    for round in 0..ROUNDS / 2 {
        let shape = if round % 20 == 0 { vec![2, 70, 33, 41] } else { samples::shape(random) };
        let input = Sample::strided(random, F32, &shape).filled((0..).map(|at| f64::from(at).into()));
        let (mut got, options) = (Sample::strided(random, F32, &shape), samples::options(random));
        let expected = got.clone().filled(input.view().scalars());
        cast(&input.view(), &mut got.view_mut(), &Cast::default(), &options).unwrap();
        got.assert_close(&expected, 0.0, &(input.view(), options));
    }
}
