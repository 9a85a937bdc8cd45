//! Arithmetic, logic, activations and changes of format.

use tilewright_core::map::{BinaryOp, Expr};
use tilewright_core::{Activation, Cast, DType, Dims, Error, Result, ensure};

use super::{Call, Operator};
use crate::{Id, Kernel, onnx};

macro_rules! table {
    (
        binary { $($binary:literal => $op:ident,)* }
        unary { $($unary:literal $([$($setting:literal = $default:literal),*])? => $formula:literal,)* }
        $($other:expr,)*
    ) => {
        &[
            $(Operator::new($binary, |call| fold(call, BinaryOp::$op)),)*
            $(Operator::new($unary, |call| unary(call, $formula, &[$($(($setting, $default)),*)?])),)*
            $($other,)*
        ]
    };
}

// In a formula, `y` and `z` are the settings.
pub const OPERATORS: &[Operator] = table! {
    binary {
        "Add" => Add, "Sum" => Add, "Sub" => Sub, "Mul" => Mul, "Div" => Div, "Pow" => Pow, "Max" => Max, "Min" => Min,
        "Less" => Less, "LessOrEqual" => LessEqual, "Greater" => Greater, "GreaterOrEqual" => GreaterEqual,
        "Equal" => Equal, "And" => And, "Or" => Or, "Xor" => NotEqual,
    }
    unary {
        "Abs" => "abs(x)",
        "Neg" => "-x",
        "Not" => "not x",
        "Sign" => "where(x > 0, 1, where(x < 0, -1, x))",
        "Reciprocal" => "1 / x",
        "Sqrt" => "sqrt(x)",
        "Exp" => "exp(x)",
        "Log" => "log(x)",
        "Erf" => "erf(x)",
        "Sin" => "sin(x)",
        "Cos" => "cos(x)",
        "Tan" => "sin(x) / cos(x)",
        "Floor" => "floor(x)",
        "Ceil" => "ceil(x)",
        "Round" => "round(x)",
        "Relu" => "relu(x)",
        "Sigmoid" => "sigmoid(x)",
        "Tanh" => "tanh(x)",
        "HardSwish" => "hard_swish(x)",
        "Softsign" => "x / (1 + abs(x))",
        "Softplus" => "max(x, 0) + log(1 + exp(-abs(x)))",
        "Mish" => "x * tanh(max(x, 0) + log(1 + exp(-abs(x))))",
        "HardSigmoid" ["alpha" = 0.2, "beta" = 0.5] => "clamp(y * x + z, 0, 1)",
        "Swish" ["alpha" = 1.0] => "x * sigmoid(y * x)",
        "Elu" ["alpha" = 1.0] => "where(x < 0, y * (exp(x) - 1), x)",
        "Celu" ["alpha" = 1.0] => "where(x < 0, y * (exp(x / y) - 1), x)",
        "Selu" ["alpha" = 1.673_263_2, "gamma" = 1.050_701] => "z * where(x < 0, y * (exp(x) - 1), x)",
        "ThresholdedRelu" ["alpha" = 1.0] => "where(x > y, x, 0)",
    }
    Operator::new("LeakyRelu", |call| activate(call, Activation::LeakyRelu(call.float("alpha")?.unwrap_or(0.01) as f32))),
    Operator::new("Gelu", |call| match call.choice("approximate", &["none", "tanh"])? {
        "tanh" => activate(call, Activation::GeluTanh),
        _ => activate(call, Activation::Gelu),
    }),
    Operator::new("PRelu", |call| call.inputs::<2>().and_then(|inputs| call.formula("where(x < 0, x * y, x)", &inputs))),
    Operator::new("Where", |call| {
        let [test, a, b] = call.inputs()?;
        call.formula("where(z, x, y)", &[a, b, test])
    }),
    Operator::new("IsNaN", |call| call.input(0).and_then(|x| call.formula_as("x != x", &[x], DType::Bool))),
    Operator::new("IsInf", is_infinite),
    Operator::new("Mean", |call| {
        let (sum, count) = (fold(call, BinaryOp::Add)?, call.inputs.len());
        call.formula(&format!("x / {count}"), &[sum])
    }),
    Operator::new("Mod", modulo),
    Operator::new("Clip", clip),
    Operator::new("Cast", |call| cast(call, call.input(0)?, onnx::dtype(call.count("to", None)? as i64)?)),
    Operator::new("CastLike", |call| {
        let [x, _] = call.inputs()?;
        cast(call, x, call.declared(1).unwrap_or(DType::F32))
    }),
    Operator::new("QuantizeLinear", quantize),
    Operator::new("DequantizeLinear", dequantize),
};

fn fold(call: &mut Call, op: BinaryOp) -> Result<Id> {
    let inputs = call.all_inputs()?;
    let any_number = matches!(call.name(), "Sum" | "Mean" | "Max" | "Min");
    ensure!(any_number || inputs.len() == 2, "it takes 2 inputs, not {}", inputs.len());
    inputs[1..].iter().try_fold(inputs[0], |result, &next| call.binary(op, result, next))
}

fn unary(call: &mut Call, formula: &str, settings: &[(&str, f64)]) -> Result<Id> {
    let mut inputs = vec![call.input(0)?];
    for &(name, default) in settings {
        let value = call.float(name)?.unwrap_or(default);
        inputs.push(call.filled(value, DType::F32, &[])?);
    }
    call.formula(formula, &inputs)
}

fn activate(call: &mut Call, activation: Activation) -> Result<Id> {
    let x = call.input(0)?;
    let dtype = call[x].dtype;
    call.map(Expr::input(0).activate(activation), &[x], dtype)
}

fn is_infinite(call: &mut Call) -> Result<Id> {
    let [above, below] = [call.flag("detect_positive", true)?, call.flag("detect_negative", true)?].map(u8::from);
    let x = call.input(0)?;
    call.formula_as(&format!("x == inf and {above} or x == -inf and {below}"), &[x], DType::Bool)
}

fn modulo(call: &mut Call) -> Result<Id> {
    let inputs @ [x, _] = call.inputs()?;
    // The remainder would be lost in the product's rounding. In double precision that has none up to quotients of 2^29.
    let formula = "where(abs(x) < abs(y), x, x - where(x / y < 0, ceil(x / y), floor(x / y)) * y)";
    let mut wide = call.formula_as(formula, &inputs, DType::F64)?;
    if !call.flag("fmod", false)? {
        wide = call.formula("where(x < 0 and y > 0 or x > 0 and y < 0, x + y, x)", &[wide, inputs[1]])?;
    }
    let dtype = call[x].dtype;
    call.cast(wide, dtype)
}

fn clip(call: &mut Call) -> Result<Id> {
    let mut x = call.input(0)?;
    for (position, name, op) in [(1, "min", BinaryOp::Max), (2, "max", BinaryOp::Min)] {
        let dtype = call[x].dtype;
        let stated = call.float(name)?.map(|bound| call.filled(bound, dtype, &[])).transpose()?;
        if let Some(bound) = call.optional(position).or(stated) {
            let bound = call.reshape(bound, &[])?;
            x = call.binary(op, x, bound)?;
        }
    }
    Ok(x)
}

fn cast(call: &mut Call, x: Id, dtype: DType) -> Result<Id> {
    if !dtype.is_fp8() {
        return call.cast(x, dtype);
    }
    let (cast, shape) = (Cast { saturate: call.flag("saturate", true)?, ..Cast::default() }, call.shape(x));
    call.kernel(Kernel::Cast(cast), &[x], &shape, dtype)
}

/// The input, the scale and the zero point in `f32`, with the last two shaped to broadcast along their axis.
fn quantization(call: &mut Call) -> Result<[Id; 3]> {
    let [x, scale] = call.inputs()?;
    let mut shape = Dims::from_elem(1, call.rank(x));
    if call.len(scale) != 1 {
        let axis = call.axis(shape.len(), 1)?;
        shape[axis] = call[x].shape[axis];
    }
    let zero = match call.optional(2) {
        Some(zero) => call.reshape(zero, &shape).and_then(|zero| call.cast(zero, DType::F32))?,
        None => call.filled(0.0, DType::F32, &[])?,
    };
    Ok([call.cast(x, DType::F32)?, call.reshape(scale, &shape)?, zero])
}

fn output_dtype(call: &Call) -> Result<Option<DType>> {
    call.int("output_dtype")?.filter(|&code| code != 0).map(onnx::dtype).transpose()
}

fn quantize(call: &mut Call) -> Result<Id> {
    let (inputs, dtype) = (quantization(call)?, output_dtype(call)?.or(call.declared(2)).unwrap_or(DType::U8));
    let formula = match dtype {
        _ if dtype.is_fp8() => "x / y + z",
        _ if dtype.integer_range().is_some() => "round(x / y) + z",
        _ => return Err(Error::UnsupportedType(format!("it cannot give {dtype}"))),
    };
    let scaled = call.formula(formula, &inputs)?;
    cast(call, scaled, dtype)
}

fn dequantize(call: &mut Call) -> Result<Id> {
    let (inputs, dtype) = (quantization(call)?, output_dtype(call)?.unwrap_or(DType::F32));
    call.formula_as("(x - z) * y", &inputs, dtype)
}
