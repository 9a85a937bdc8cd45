//! Normalisations and softmax.

use tilewright_core::map::{BinaryOp, Expr, UnaryOp};
use tilewright_core::resample::RowOp;
use tilewright_core::{DType, Dims, ReduceOp, Result, ensure};

use super::{Call, Operator};
use crate::{Id, Kernel};

pub const OPERATORS: &[Operator] = &[
    Operator::new("BatchNormalization", batch),
    Operator::new("InstanceNormalization", |call| group(call, call.shape_of_rank(call.input(0)?, 2)?[1].max(1))),
    Operator::new("GroupNormalization", |call| group(call, call.count("num_groups", None)?)),
    Operator::several("LayerNormalization", |call| layer(call, true)),
    Operator::several("RMSNormalization", |call| layer(call, false)),
    Operator::new("LpNormalization", unit_norm),
    Operator::new("Softmax", |call| softmax(call, RowOp::Softmax)),
    Operator::new("LogSoftmax", |call| softmax(call, RowOp::LogSoftmax)),
];

fn epsilon(call: &Call) -> Result<f64> {
    Ok(call.float("epsilon")?.unwrap_or(1e-5))
}

/// A scale and a shift, which a convolution before them can take into its weights.
fn batch(call: &mut Call) -> Result<Id> {
    let [x, scale, bias, mean, variance] = call.inputs()?;
    let (dtype, epsilon) = (call[x].dtype, epsilon(call)?);
    let mut per_channel = Dims::from_elem(1, call.rank(x).max(2) - 1);
    per_channel[0] = call[x].shape.get(1).copied().unwrap_or(1);
    let factor =
        call.map(Expr::input(0) / (Expr::input(1) + epsilon).unary(UnaryOp::Sqrt), &[scale, variance], dtype)?;
    let shift = call.formula("y - z * x", &[factor, bias, mean])?;
    let (factor, shift) = (call.reshape(factor, &per_channel)?, call.reshape(shift, &per_channel)?);
    let scaled = call.binary(BinaryOp::Mul, x, factor)?;
    call.binary(BinaryOp::Add, scaled, shift)
}

/// The mean, and one over the standard deviation. The variance is of centred values, so an offset costs no accuracy.
fn statistics(call: &mut Call, x: Id, axes: &[usize]) -> Result<[Id; 2]> {
    let mean = call.mean(ReduceOp::Add, x, axes)?;
    let centred = call.binary(BinaryOp::Sub, x, mean)?;
    let variance = call.mean(ReduceOp::SquareAdd, centred, axes)?;
    let (inverse, dtype) = ((Expr::input(0) + epsilon(call)?).unary(UnaryOp::Rsqrt), call[x].dtype);
    Ok([mean, call.map(inverse, &[variance], dtype)?])
}

fn group(call: &mut Call, groups: usize) -> Result<Id> {
    let [x, scale, bias] = call.inputs()?;
    let shape = call.shape_of_rank(x, 2)?;
    let (batch, channels, field) = (shape[0], shape[1], &shape[2..]);
    ensure!(channels.is_multiple_of(groups), "{channels} channels do not divide into {groups} groups");
    let grouped = call.reshape(x, &[&[batch, groups, channels / groups], field].concat())?;
    let [mean, inverse] = statistics(call, grouped, &(2..=shape.len()).collect::<Dims<_>>())?;
    // Each becomes a value per sample and channel, so that the last pass has the input's own shape and fuses onwards.
    let mut per_channel = |id: Id, samples: usize| {
        let within = if call.len(id) == samples * groups { 1 } else { channels / groups };
        let id = call.reshape(id, &[samples, groups, within])?;
        let id = call.expand(id, &[samples, groups, channels / groups])?;
        call.reshape(id, &[vec![samples, channels], vec![1; field.len()]].concat())
    };
    let (mean, inverse) = (per_channel(mean, batch)?, per_channel(inverse, batch)?);
    let (scale, bias) = (per_channel(scale, 1)?, per_channel(bias, 1)?);
    let factor = call.binary(BinaryOp::Mul, inverse, scale)?;
    call.formula("(x - y) * z + w", &[x, mean, factor, bias])
}

fn layer(call: &mut Call, centre: bool) -> Result<Vec<Id>> {
    let [x, scale] = call.inputs()?;
    let bias = call.optional(2).map_or_else(|| call.filled(0.0, DType::F32, &[]), Ok)?;
    call.expect_floats(&[x, scale, bias])?;
    let (shape, axis) = (call.shape(x), call.axis(call.rank(x), -1)?);
    let (outer, inner) = shape.split_at(axis);
    let (len, row_op) = (inner.iter().product(), RowOp::Normalize { centre, epsilon: epsilon(call)? as f32 });
    let same_for_every_row = [scale, bias].iter().all(|&id| call.rank(id) <= inner.len());
    let mut inputs = vec![call.reshape(x, &[outer, &[len]].concat())?];
    for (given, neutral) in [(scale, 1.0), (bias, 0.0)] {
        let whole =
            if same_for_every_row { call.expand(given, inner)? } else { call.filled(neutral, DType::F32, inner)? };
        inputs.push(call.reshape(whole, &[len])?);
    }
    let rows = call.kernel(Kernel::Rows(row_op), &inputs, &[outer, &[len]].concat(), DType::F32)?;
    let mut results = vec![call.reshape(rows, &shape)?];
    if !same_for_every_row {
        results[0] = call.formula("x * y + z", &[results[0], scale, bias])?;
    }
    if centre && call.node.outputs.len() > 1 {
        results.extend(statistics(call, x, &(axis..shape.len()).collect::<Dims<_>>())?);
    }
    Ok(results)
}

fn unit_norm(call: &mut Call) -> Result<Id> {
    let (x, power) = (call.input(0)?, call.count("p", Some(2))?);
    ensure!(power <= 2, "p is {power}; it must be 1 or 2");
    let (axis, sizes) = (call.axis(call.rank(x), -1)?, call.formula("abs(x)", &[x])?);
    let norm = if power == 1 { call.reduce(ReduceOp::Add, sizes, &[axis], 1.0)? } else { call.norm(x, &[axis])? };
    call.formula("where(y == 0, 0, x / y)", &[x, norm])
}

fn softmax(call: &mut Call, row_op: RowOp) -> Result<Id> {
    let x = call.input(0)?;
    let (shape, over_all_later_axes) = (call.shape(x), call.opset < 13);
    let axis = call.axis(shape.len(), if over_all_later_axes { 1 } else { -1 })?;
    let rows = match over_all_later_axes {
        true => call.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?,
        false => call.swap_axes(x, axis, shape.len() - 1)?,
    };
    let rows_shape = call.shape(rows);
    let result = if call[x].dtype == DType::F64 {
        let total = call.reduce(ReduceOp::LogAdd, rows, &[rows_shape.len() - 1], 1.0)?;
        call.formula(if row_op == RowOp::Softmax { "exp(x - y)" } else { "x - y" }, &[rows, total])?
    } else {
        call.expect_floats(&[x])?;
        call.kernel(Kernel::Rows(row_op), &[rows], &rows_shape, DType::F32)?
    };
    if over_all_later_axes { call.reshape(result, &shape) } else { call.swap_axes(result, axis, shape.len() - 1) }
}
