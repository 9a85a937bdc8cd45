use std::iter::repeat_with;

use fastrand::Rng;
use tilewright_core::DType::{self, *};
use tilewright_core::map::{Expr, MapInput};
use tilewright_core::{Activation, Scalar};
use tilewright_cpu::Options;
use tilewright_cpu::map::map;
use tilewright_vector::Supported;

use crate::samples::{self, ROUNDS, Sample};

fn parse(text: &str) -> Expr {
    Expr::parse(text, &["a", "b", "c"]).unwrap()
}

#[test]
fn broadcasting_and_strides_match_the_definition() {
    let random = &mut Rng::with_seed(1);
    let texts =
        ["a", "2", "a * b + c", "where(a < b or not c, max(a, 3), -abs(b))", "relu(a - b * (c + 1)) * (a != c)"];
    for _ in 0..ROUNDS {
        let (expr, shape, options) =
            (parse(random.choice(texts).unwrap()), samples::shape(random), samples::options(random));
        let sample = |random: &mut Rng, shape: &[usize]| {
            let dtype = random.choice([F32, F32, F32, F64, BF16, F16, I16, I64]).unwrap();
            Sample::strided(random, dtype, shape).filled(repeat_with(|| Scalar::Integer(random.i128(-9..9))))
        };
        let inputs = [(); 3].map(|()| {
            let kept = shape[random.usize(..=shape.len()) / 2..].to_vec();
            let own: Vec<_> = kept.into_iter().map(|size| if random.u8(..4) == 0 { 1 } else { size }).collect();
            sample(random, &own)
        });
        let (mut got, in_place) = (sample(random, &shape), random.bool());
        let views = inputs.each_ref().map(Sample::view);
        let mut columns = views.each_ref().map(|view| {
            let stretched = view.clone().rearranged(view.origin(), view.layout().broadcast_to(&shape).unwrap());
            stretched.unwrap().scalars().map(Scalar::to_f64).collect::<Vec<_>>()
        });
        let mut operands = views.each_ref().map(MapInput::Tensor);
        if in_place {
            (operands[0], columns[0]) = (MapInput::Output, got.values());
        }
        let expected = got
            .clone()
            .filled((0..columns[0].len()).map(|at| expr.evaluate(&columns.each_ref().map(|c| c[at])).into()));
        map(&expr, &operands, &mut got.view_mut(), &options).unwrap();
        got.assert_close(&expected, 0.0, &(expr, &views));
    }
}

#[test]
fn functions_are_accurate_over_the_whole_range() {
    let specials = [0.0, -0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1.0];
    let sweep = (0..=u32::MAX).step_by(700_001).map(f32::from_bits).chain((-3000..3000).map(|n| n as f32 / 271.0));
    let values: Vec<f64> = sweep.chain(specials).map(f64::from).collect();
    let input = Sample::new(F32, &[values.len()], values.clone());
    let functions = ["exp", "log", "erf", "sqrt", "rsqrt", "sin", "floor", "ceil", "round"];
    for name in functions.into_iter().chain(Activation::NAMED.map(|named| named.0)) {
        let expr = parse(&format!("{name}(a)"));
        for isa in Supported::all() {
            let mut out = input.clone();
            let options = Options { isa: Some(isa.isa()), ..Options::default() };
            map(&expr, &[MapInput::Output], &mut out.view_mut(), &options).unwrap();
            for (&x, got) in values.iter().zip(out.values()) {
                let expected = f64::from(expr.evaluate(&[x]) as f32);
                // A GELU has four rounded factors, and in its tail a rounded exponent costs a share that grows with it.
                let relative = 4e-7 * if name.starts_with("gelu") { 1.5 + x.min(0.0).powi(2) } else { 1.0 };
                let close = (got - expected).abs() <= relative * expected.abs() + 1e-36;
                assert!(
                    close || got == expected || got.is_nan() && expected.is_nan(),
                    "{isa:?} {name}({x}) = {got}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn integers_are_exact_and_wrap() {
    let mut out = Sample::new(I64, &[2], []).filled([(1 << 60) + 1, i64::MAX.into()].map(Scalar::Integer));
    map(&parse("a + 1"), &[MapInput::Output], &mut out.view_mut(), &Options::default()).unwrap();
    assert_eq!(out.view().to_vec::<i64>().unwrap(), [(1 << 60) + 2, i64::MIN]);
}

#[test]
fn text_has_pythons_precedence() {
    let cases = [
        ("-a ** 2 + b", -1.0),
        ("a ** b ** a", 512.0),
        ("a - b - c", -6.0),
        ("c / a / a", 1.25),
        ("a ** -1 * 1e+1", 5.0),
        ("not a > b and c or 0", 1.0),
        ("clamp(c, .5, b) + leaky_relu(-a, 0.25)", 2.5),
    ];
    for (text, expected) in cases {
        assert_eq!(parse(text).evaluate(&[2.0, 3.0, 5.0]), expected, "{text}");
    }
    assert_eq!(parse("relu(a * b + 1)"), (Expr::input(0) * Expr::input(1) + 1.0).activate(Activation::Relu));
    let deep = "(".repeat(1000);
    let problems = [
        ("a +", "character 4: expected a number"),
        ("a b", "character 3: expected an operator"),
        ("d", "d is not an input"),
        ("max(a)", "no max takes"),
        ("a < b < c", "do not chain"),
        ("1.2.3", "not a number"),
        ("é(", "character 3"),
        (&deep, "nests"),
    ];
    for (text, problem) in problems {
        let message = Expr::parse(text, &["a", "b", "c"]).unwrap_err().to_string();
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn results_have_a_format_that_suits_the_inputs() {
    let cases: [(&str, &[DType], DType); 8] = [
        ("a + b", &[F16, F16], F16),
        ("a + b", &[F16, BF16], F32),
        ("a + b", &[F32, I64], F32),
        ("a + b", &[U8, I8], I16),
        ("a / 2", &[U8], F32),
        ("a * 0.5", &[I32], F64),
        ("a > 1", &[F64], Bool),
        ("a", &[E4M3], F32),
    ];
    for (text, inputs, expected) in cases {
        assert_eq!(parse(text).default_dtype(inputs), expected, "{text} of {inputs:?}");
    }
}
