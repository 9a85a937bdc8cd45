//! Pools, as taps along each axis.

use std::sync::Arc;

use tilewright_core::map::{BinaryOp, Expr, UnaryOp};
use tilewright_core::resample::{AxisTaps, Resampling, Tap};
use tilewright_core::{DType, Dims, Error, ReduceOp, Result, ensure};

use super::conv::{Window, auto_pad, windows};
use super::{Call, Operator};
use crate::{Id, Kernel};

pub const OPERATORS: &[Operator] = &[
    Operator::new("MaxPool", |call| pool(call, call.input(0)?, Pooling::Largest)),
    Operator::new("AveragePool", average),
    Operator::new("LpPool", |call| norm(call, |call, x| pool(call, x, Pooling::Sum))),
    Operator::new("GlobalAveragePool", |call| {
        let (x, axes) = spatial_axes(call)?;
        call.mean(ReduceOp::Add, x, &axes)
    }),
    Operator::new("GlobalMaxPool", |call| {
        let (x, axes) = spatial_axes(call)?;
        call.reduce(ReduceOp::Max, x, &axes, 1.0)
    }),
    Operator::new("GlobalLpPool", |call| {
        norm(call, |call, x| spatial_axes(call).and_then(|(_, axes)| call.reduce(ReduceOp::Add, x, &axes, 1.0)))
    }),
    Operator::new("LRN", local_response),
];

#[derive(Clone, Copy, PartialEq)]
enum Pooling {
    Largest,
    Sum,
    Mean(Divisor),
}

/// The taps that a mean divides by.
#[derive(Clone, Copy, PartialEq)]
enum Divisor {
    Inside,
    WithPadding,
    /// Also those that rounding up leaves hanging over the padding.
    All,
}

fn average(call: &mut Call) -> Result<Id> {
    // ONNX's text leaves the overhang open. Its reference counts it, and its test data demands that of dilated windows.
    // PyTorch, which has only plain windows, and ONNX Runtime do not count it.
    let is_dilated = call.ints("dilations")?.is_some_and(|dilations| dilations.iter().any(|&dilation| dilation > 1));
    let divisor = match call.flag("count_include_pad", false)? {
        false => Divisor::Inside,
        true if is_dilated => Divisor::All,
        true => Divisor::WithPadding,
    };
    pool(call, call.input(0)?, Pooling::Mean(divisor))
}

fn spatial_axes(call: &Call) -> Result<(Id, Dims<usize>)> {
    let x = call.input(0)?;
    Ok((x, (2..call.shape_of_rank(x, 2)?.len()).collect()))
}

fn norm(call: &mut Call, sum: fn(&mut Call, Id) -> Result<Id>) -> Result<Id> {
    let (x, power) = (call.input(0)?, call.count("p", Some(2))? as f64);
    let dtype = call[x].dtype;
    let powers = call.map(Expr::input(0).unary(UnaryOp::Abs).binary(BinaryOp::Pow, power), &[x], dtype)?;
    let sums = sum(call, powers)?;
    call.map(Expr::input(0).binary(BinaryOp::Pow, 1.0 / power), &[sums], dtype)
}

/// Resamples `x`, going through `f32` for the narrower formats that it holds exactly.
pub fn resample(call: &mut Call, x: Id, mut resampling: Resampling) -> Result<Id> {
    resampling.axes.iter_mut().for_each(|axis| *axis = axis.take().filter(|taps| !taps.is_identity()));
    if resampling.axes.iter().all(Option::is_none) {
        return Ok(x);
    }
    let length = |(axis, &own): (&Option<AxisTaps>, &usize)| axis.as_ref().map_or(own, |taps| taps.lengths().1);
    let (shape, dtype): (Dims<_>, _) =
        (resampling.axes.iter().zip(&call[x].shape).map(length).collect(), call[x].dtype);
    let wide = if dtype.fits_f32() { call.cast(x, DType::F32)? } else { x };
    call.expect_floats(&[wide])?;
    let result = call.kernel(Kernel::Resample(Arc::new(resampling)), &[wide], &shape, DType::F32)?;
    if dtype == DType::F32 { Ok(result) } else { call.formula_as("round(x)", &[result], dtype) }
}

fn window_taps(size: usize, window: Window, round_up: bool, pooling: Pooling) -> Result<AxisTaps> {
    let Window { kernel, stride, dilation, low, high } = window;
    let (padded, span) = (size + low + high, window.span());
    // Rounding up lets the last window hang over the end, and so the first if there is but one.
    let room = (padded + if round_up { stride - 1 } else { 0 }).checked_sub(span);
    let room =
        room.ok_or_else(|| Error::Invalid(format!("the window spans {span}, wider than the padded {padded}")))?;
    let starts_in_padding = round_up && room / stride * stride >= size + low;
    AxisTaps::new(size, room / stride + usize::from(!starts_in_padding), kernel, |result, taps| {
        let places = (0..kernel).map(|tap| result * stride + tap * dilation);
        let inside = places.clone().filter(|place| (low..low + size).contains(place));
        let count = match pooling {
            Pooling::Mean(Divisor::All) => kernel,
            Pooling::Mean(Divisor::WithPadding) => places.filter(|&place| place < padded).count(),
            Pooling::Mean(Divisor::Inside) => inside.clone().count(),
            Pooling::Largest | Pooling::Sum => 1,
        };
        taps.extend(inside.map(|place| Tap { index: place - low, weight: 1.0 / count as f32 }));
    })
}

fn pool(call: &mut Call, x: Id, pooling: Pooling) -> Result<Id> {
    let shape = call.shape_of_rank(x, 3)?;
    ensure!(call.attribute("kernel_shape").is_some(), "attribute kernel_shape is missing");
    let (field, kernel) = (&shape[2..], call.lengths("kernel_shape", shape.len() - 2, 1)?);
    let round_up = call.flag("ceil_mode", false)? && auto_pad(call)? == "NOTSET";
    let mut axes = vec![None, None];
    for (&size, window) in field.iter().zip(windows(call, field, &kernel)?) {
        axes.push(Some(window_taps(size, window, round_up, pooling)?));
    }
    let maximum = pooling == Pooling::Largest;
    resample(call, x, Resampling { axes, maximum, fill: if maximum { f32::NEG_INFINITY } else { 0.0 } })
}

fn local_response(call: &mut Call) -> Result<Id> {
    let (x, size) = (call.input(0)?, call.count("size", None)?);
    let shape = call.shape_of_rank(x, 2)?;
    let window = Window { kernel: size, stride: 1, dilation: 1, low: (size - 1) / 2, high: size / 2 };
    let mut axes = vec![None; shape.len()];
    axes[1] = Some(window_taps(shape[1], window, false, Pooling::Mean(Divisor::All))?);
    let squares = call.formula("square(x)", &[x])?;
    let means = resample(call, squares, Resampling { axes, maximum: false, fill: 0.0 })?;
    let base = Expr::input(1) * call.float("alpha")?.unwrap_or(1e-4) + call.float("bias")?.unwrap_or(1.0);
    let (divisor, dtype) = (base.binary(BinaryOp::Pow, call.float("beta")?.unwrap_or(0.75)), call[x].dtype);
    call.map(Expr::input(0) / divisor, &[x, means], dtype)
}
