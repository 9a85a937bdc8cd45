//! Simulated reductions against the reference, and the vertices that they take.

use tilewright_core::DType::{Bool, F16, F32, F143, I8, I32, I64, U32};
use tilewright_core::ReduceOp::{self, Add, And, LogAdd, Max, Min, Mul, Or, SquareAdd};
use tilewright_core::{DType, Reduction};
use tilewright_ipu::{lower, reduce};

use crate::support::{assert_refused, cases, machine, tensor, values};

#[test]
fn every_operation_and_pairing_of_types_matches_the_reference() {
    let floats = [(F32, F32), (F16, F32), (F32, F16), (F16, F16), (F143, F32)];
    for (seed, mut rng) in cases(600) {
        let op = ReduceOp::ALL[seed as usize % 8];
        let (from, to) = match op {
            And | Or => (Bool, Bool),
            Max | Min => rng.choice([F32, F16, I32, U32, I8, Bool].map(|dtype| (dtype, dtype))).unwrap(),
            Add | SquareAdd | Mul if rng.u8(..4) == 0 => {
                rng.choice([(I32, I32), (I8, I32), (U32, U32), (I8, I8), (I32, F32)]).unwrap()
            }
            _ => rng.choice(floats).unwrap(),
        };
        let rank = rng.usize(..7);
        let longest = [1, 3000, 90, 24, 12, 7, 5][rank];
        let shape: Vec<_> = (0..rank).map(|_| rng.usize(usize::from(seed % 7 > 0)..=longest)).collect();
        let mut reduction = Reduction::over(op, &(0..rank as isize).filter(|_| rng.bool()).collect::<Vec<_>>());
        (reduction.keep_dims, reduction.update) = (rng.bool(), rng.bool());
        reduction.scale =
            if to.is_float() || matches!(op, Add | SquareAdd | Mul) { rng.choice([1.0, 2.0]).unwrap() } else { 1.0 };

        let mut random = |dtype: DType, shape: &[usize]| {
            let value = |_: usize| match op {
                And | Or => f64::from((rng.u8(..40) == 0) == (op == Or)),
                Mul => rng.choice([1.0, -1.0]).unwrap(),
                _ => rng.i8(-2..=2).into(),
            };
            tensor(dtype, shape, (0..shape.iter().product()).map(value))
        };
        let (input, mut got) = (random(from, &shape), random(to, &reduction.output_shape(&shape).unwrap()));
        let (mut expected, machine) =
            (tensor(to, got.shape(), values(&got)), machine("ipu2", rng.choice([1, 5, 64, 1472]).unwrap()));
        let outcome = reduce(&machine, &input.view(), &reduction, None, &mut got.view_mut());
        assert_eq!(outcome, reduction.reference(&input.view(), &mut expected.view_mut()), "seed {seed}");
        let tolerance = match (op, to) {
            (LogAdd, F16) => 2e-3,
            (LogAdd, _) => 2e-5,
            _ => 0.0,
        };
        let is_close = |(a, b): (f64, f64)| a == b || (a - b).abs() <= tolerance * b.abs().max(1.0);
        assert!(
            values(&got).into_iter().zip(values(&expected)).all(is_close),
            "seed {seed}: {reduction:?} of {shape:?}, {from} to {to}"
        );
    }
}

#[test]
fn each_shape_of_work_takes_its_own_vertex() {
    for (op, dtype, shape, axes, vertex) in [
        (Add, F32, &[12, 100][..], &[1][..], "continuous"),
        (Add, F32, &[100, 3], &[0], "single input"),
        (Max, F16, &[100, 48], &[0], "strided"),
        (Add, F32, &[5, 2, 10, 8], &[0, 2], "strided outer"),
        (Mul, F32, &[12, 100], &[1], "scalar regions"),
        (Add, I32, &[100, 48], &[0], "default"),
    ] {
        let program = lower::reduce(&machine("ipu2", 1), shape, dtype.into(), dtype.into(), &Reduction::over(op, axes));
        assert_eq!(program.unwrap().profile().unwrap().steps[0].vertices, [format!("reduce, {vertex}")]);
    }
}

#[test]
fn a_long_sum_of_halves_is_kept_in_float_between_its_stages() {
    let (ones, mut sum) = (tensor(F16, &[60_000], vec![1.0; 60_000]), tensor(F16, &[], []));
    reduce(&machine("ipu2", 1472), &ones.view(), &Reduction::all(Add), None, &mut sum.view_mut()).unwrap();
    assert_eq!(values(&sum), [60_000.0]);
    let profile = lower::reduce(&machine("ipu2", 1472), &[60_000], F16.into(), F16.into(), &Reduction::all(Add))
        .unwrap()
        .profile()
        .unwrap();
    assert_eq!(profile.steps.iter().filter(|step| step.name == "reduce: across tiles").count(), 3);
}

#[test]
fn a_nan_spoils_only_its_own_result() {
    for op in [Add, LogAdd, Mul, Max, Min] {
        let input = tensor(F32, &[2, 900], (0..1800).map(|at| if at == 500 { f64::NAN } else { 1.0 }));
        let mut out = tensor(F32, &[2], []);
        reduce(&machine("ipu1", 64), &input.view(), &Reduction::over(op, &[1]), None, &mut out.view_mut()).unwrap();
        assert_eq!(values(&out).iter().map(|value| value.is_nan()).collect::<Vec<_>>(), [true, false], "{op}");
    }
}

#[test]
fn types_that_the_chip_lacks_are_refused() {
    let lowered =
        |dtype: DType| lower::reduce(&machine("ipu2", 4), &[8], dtype.into(), dtype.into(), &Reduction::all(Add));
    assert_refused(lowered(I64), &["up to 32 bits"]);
    assert_refused(lowered(DType::BF16), &["no bfloat16"]);
}
