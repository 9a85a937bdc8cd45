use std::collections::BTreeSet;
use std::iter::{repeat, repeat_with};

use fastrand::Rng;
use tilewright_core::DType::{self, *};
use tilewright_core::ReduceOp::{self, *};
use tilewright_core::{Error, Reduction, Result, Scalar};
use tilewright_cpu::reduce::{ReduceJob, ReducePlan};
use tilewright_cpu::{Machine, Options};
use tilewright_vector::Supported;

use crate::samples::{self, ROUNDS, Sample};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

fn plans(reduction: &Reduction, input: &Sample, out: &Sample, options: &Options) -> Result<Vec<ReducePlan>> {
    let views = [input.view(), out.view()];
    let (layouts, dtypes) = (views.each_ref().map(|view| view.layout().clone()), views.map(|view| view.dtype()));
    ReducePlan::shortlist(&ReduceJob { reduction: reduction.clone(), layouts, dtypes }, Machine::host(), options, 20)
}

/// Checks that every plan on every instruction set gives these values.
#[track_caller]
fn check(reduction: &Reduction, input: &Sample, dtype: DType, expected: &[f64]) {
    let fresh = Sample::new(dtype, &reduction.output_shape(input.view().shape()).unwrap(), repeat(10.0));
    for isa in Supported::all() {
        for plan in plans(reduction, input, &fresh, &Options { isa: Some(isa.isa()), ..Options::default() }).unwrap() {
            let mut out = fresh.clone();
            plan.run(&input.view(), &mut out.view_mut()).unwrap();
            assert_eq!(format!("{:?}", out.values()), format!("{expected:?}"), "{isa:?} {}", plan.method());
        }
    }
}

fn value(random: &mut Rng, op: ReduceOp, dtype: DType) -> Scalar {
    match op {
        And | Or => Scalar::Integer(((random.u8(..) < 2) == (op == Or)).into()),
        _ if !dtype.is_float() => Scalar::Integer(random.i128(..) | i128::from(op == Mul)),
        // Powers of two, which multiply exactly and stay in range.
        Mul => Scalar::Float([0.5, 2.0, -1.0].get(random.usize(..400)).copied().unwrap_or(1.0)),
        LogAdd => Scalar::Float(random.f64() * 60.0 - 30.0),
        _ => Scalar::Float(random.f64() * if op == Max { -2.0 } else { 2.0 }),
    }
}

#[test]
fn every_plan_matches_the_definition() {
    let (random, mut methods, mut checked) = (&mut Rng::with_seed(1), BTreeSet::new(), 0);
    while checked < 2 * ROUNDS {
        let (op, shape, options) =
            (random.choice(ReduceOp::ALL).unwrap(), samples::shape(random), samples::options(random));
        let from = match op {
            And | Or => Bool.into(),
            _ if random.bool() => F32.into(),
            _ => samples::format(random),
        };
        let to = if random.bool() { samples::format(random) } else { from };
        // Large integers cancel or overflow in floats, and FP8's range is too short to be robust to rounding.
        if to.dtype().is_fp8() && !matches!(op, Max | Min)
            || !from.dtype().is_float() && to.dtype().is_float() && op == Mul
        {
            continue;
        }
        let axes: Vec<isize> = (0..shape.len() as isize).filter(|_| random.bool()).collect();
        let scale = random.choice([1.0, 1.0, 3.0]).unwrap();
        let reduction =
            Reduction { keep_dims: random.bool(), scale, update: random.bool(), ..Reduction::over(op, &axes) };
        let input = Sample::strided(random, from, &shape).filled(repeat_with(|| value(random, op, from.dtype())));
        let fresh = Sample::strided(random, to, &reduction.output_shape(&shape).unwrap());
        let fresh = fresh.filled(repeat_with(|| value(random, op, to.dtype())));
        let mut expected = fresh.clone();
        if reduction.reference(&input.view(), &mut expected.view_mut()).is_err() {
            assert!(plans(&reduction, &input, &fresh, &options).is_err());
            continue;
        }
        for plan in plans(&reduction, &input, &fresh, &options).unwrap() {
            let mut got = fresh.clone();
            plan.run(&input.view(), &mut got.view_mut()).unwrap();
            got.assert_close(
                &expected,
                samples::spacing(to.dtype()) * if to.dtype().size() > 2 { 8.0 } else { 1.0 },
                &plan,
            );
            methods.insert(plan.method());
        }
        checked += 1;
    }
    assert!(methods.len() >= 8, "{methods:?}");
}

#[test]
fn small_sizes_are_right_along_every_axis() {
    for (middle, inner) in (1..20).flat_map(|middle| (1..20).map(move |inner| (middle, inner))) {
        let input = Sample::new(F32, &[3, middle, inner], (0..).map(|at| f64::from(at * 7 % 23)));
        for axes in [&[2][..], &[1], &[0, 2], &[0, 1]] {
            let reduction = Reduction::over(if middle % 2 == 0 { SquareAdd } else { Min }, axes);
            let mut expected = Sample::new(F32, &reduction.output_shape(&[3, middle, inner]).unwrap(), []);
            reduction.reference(&input.view(), &mut expected.view_mut()).unwrap();
            check(&reduction, &input, F32, &expected.values());
        }
    }
}

#[test]
fn threads_change_no_bit_and_long_sums_stay_accurate() {
    let input =
        Sample::new(F32, &[600_000], (0..).map(|at| 0.1 + f64::from(at % 1000) * 1e-6)).view().to_vec::<f32>().unwrap();
    let exact: f64 = input.iter().copied().map(f64::from).sum();
    for (shape, axes) in
        [(&[600_000][..], &[0][..]), (&[200_000, 3], &[0]), (&[6000, 100], &[0]), (&[3000, 40, 5], &[0, 2])]
    {
        let (input, reduction) =
            (Sample::new(F32, shape, input.iter().copied().map(f64::from)), Reduction::over(Add, axes));
        let results = [1, 2, 7, 64].map(|threads| {
            let mut out = Sample::new(F32, &reduction.output_shape(shape).unwrap(), []);
            let options = Options { threads: Some(threads), reproducible: true, ..Options::default() };
            let plan = plans(&reduction, &input, &out, &options).unwrap().swap_remove(0);
            assert_eq!(plan.explain().decisions.contains(&("threads".into(), "1".into())), threads == 1);
            plan.run(&input.view(), &mut out.view_mut()).unwrap();
            out.values()
        });
        assert!(results.iter().all(|result| *result == results[0]));
        assert!((results[0].iter().sum::<f64>() / exact - 1.0).abs() < 1e-6);
    }
}

#[test]
fn narrow_formats_accumulate_in_f32_and_round_once() {
    check(&Reduction::over(Add, &[0]), &Sample::new(F16, &[3000, 115], repeat(1.0)), F16, &[3000.0; 115]);
    let mean = Reduction { scale: 1.0 / 1024.0, ..Reduction::all(Add) };
    check(&mean, &Sample::new(F16, &[1024], repeat(100.0)), F16, &[100.0]);
    check(&Reduction::all(SquareAdd), &Sample::new(F16, &[2], [300.0, 400.0]), F32, &[250_000.0]);
    let large = f64::from(1e30f32);
    check(&Reduction::all(SquareAdd), &Sample::new(F32, &[2], [large; 2]), F64, &[2.0 * large * large]);
}

#[test]
fn integers_wrap_and_update_combines() {
    let input = Sample::new(U8, &[2, 2], [200.0, 100.0, 3.0, 4.0]);
    check(&Reduction::over(Add, &[-1]), &input, U8, &[44.0, 7.0]);
    check(&Reduction::over(Add, &[-1]), &input, I64, &[300.0, 7.0]);
    check(
        &Reduction { scale: -2.0, update: true, ..Reduction::over(SquareAdd, &[1]) },
        &input,
        I32,
        &[-99_990.0, -40.0],
    );
    check(&Reduction { update: true, ..Reduction::over(Max, &[1]) }, &input, U8, &[200.0, 10.0]);
    check(&Reduction::all(Add), &Sample::new(Bool, &[5], [1.0, 0.0, 1.0, 1.0, 0.0]), I32, &[3.0]);
}

#[test]
fn nan_reaches_max_and_min_from_any_place() {
    for (len, dtype) in (1..=70).zip([F32, F16, BF16, F64].into_iter().cycle()) {
        // Row `n` has its NaN in place `n`.
        let input =
            Sample::new(dtype, &[len, len], (0..len * len).map(|at| if at / len == at % len { NAN } else { 42.0 }));
        for (op, axis) in [(Max, 0), (Max, 1), (Min, 0), (Min, 1), (LogAdd, 0), (LogAdd, 1)] {
            check(&Reduction::over(op, &[axis]), &input, dtype, &vec![NAN; len]);
        }
    }
    check(&Reduction::all(Max), &Sample::new(F32, &[2], [-INF; 2]), F32, &[-INF]);
}

#[test]
fn log_add_takes_infinities() {
    let cases: [(&[f64], f64); 6] =
        [(&[-INF; 5], -INF), (&[INF], INF), (&[INF, 0.0], INF), (&[], -INF), (&[-INF, 3.0], 3.0), (&[INF; 300], INF)];
    for ((values, expected), dtype) in cases.into_iter().flat_map(|case| [(case, F32), (case, F64)]) {
        check(&Reduction::all(LogAdd), &Sample::new(dtype, &[values.len()], values.to_vec()), dtype, &[expected]);
    }
}

#[test]
fn empty_axes_give_the_identity_or_an_error() {
    check(&Reduction::over(Max, &[-1]), &Sample::new(F32, &[0, 2], []), F32, &[]);
    for (op, dtype, identity) in
        [(Add, F32, 0.0), (SquareAdd, I8, 0.0), (Mul, F16, 1.0), (And, Bool, 1.0), (Or, Bool, 0.0)]
    {
        check(&Reduction::over(op, &[1]), &Sample::new(dtype, &[3, 0], []), dtype, &[identity; 3]);
    }
    let nothing = Sample::new(F32, &[0, 2, 5], []);
    check(&Reduction { update: true, scale: 3.0, ..Reduction::over(Mul, &[0, 2]) }, &nothing, F32, &[30.0; 2]);
    check(&Reduction { update: true, ..Reduction::over(Max, &[0, 2]) }, &nothing, F32, &[10.0; 2]);
    let (input, out) = (Sample::new(F32, &[3, 0], []), Sample::new(F32, &[3], []));
    let error = plans(&Reduction::over(Min, &[1]), &input, &out, &Options::default()).unwrap_err();
    assert_eq!(error.to_string(), "min of no values has no result: shape [3, 0] is empty along a reduced axis");
}

#[test]
fn broadcast_inputs_and_memory_limits_work() {
    let input = Sample::new(F32, &[40], repeat(2.0)).broadcast_to(&[5000, 40]);
    let (reduction, out) = (Reduction::over(Add, &[0]), Sample::new(F32, &[40], []));
    check(&reduction, &input, F32, &[10_000.0; 40]);
    let within = |limit| plans(&reduction, &input, &out, &Options { memory_limit: Some(limit), ..Options::default() });
    let Err(Error::MemoryLimit { least, .. }) = within(16) else { panic!("16 bytes are too few") };
    assert_eq!(within(least).unwrap()[0].scratch_bytes(), least);
}

#[test]
fn one_boolean_decides_from_any_place() {
    for (op, usual) in [(And, 1.0), (Or, 0.0)] {
        for place in [0, 255, 256, 70_000, 139_999, usize::MAX] {
            let values = (0..140_000).map(|at| if at == place { 1.0 - usual } else { usual });
            let decided = if place == usize::MAX { usual } else { 1.0 - usual };
            check(&Reduction::all(op), &Sample::new(Bool, &[140_000], values.clone()), Bool, &[decided]);
            let expected = [0, 1].map(|row| if place / 70_000 == row { decided } else { usual });
            check(&Reduction::over(op, &[1]), &Sample::new(Bool, &[2, 70_000], values), Bool, &expected);
        }
    }
}
