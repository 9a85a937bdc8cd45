//! The Reduce family, and the places of extremes.

use tilewright_core::{DType, Dims, ReduceOp, Result, ensure};

use super::call::axes;
use super::{Call, Operator};
use crate::Id;

const fn reduction(name: &'static str) -> Operator {
    Operator::new(name, reduce).settings_from(1)
}

pub const OPERATORS: &[Operator] = &[
    reduction("ReduceSum"),
    reduction("ReduceMean"),
    reduction("ReduceMax"),
    reduction("ReduceMin"),
    reduction("ReduceProd"),
    reduction("ReduceL1"),
    reduction("ReduceL2"),
    reduction("ReduceSumSquare"),
    reduction("ReduceLogSum"),
    reduction("ReduceLogSumExp"),
    Operator::new("ArgMax", |call| place_of_extreme(call, ReduceOp::Max)),
    Operator::new("ArgMin", |call| place_of_extreme(call, ReduceOp::Min)),
];

fn reduce(call: &mut Call) -> Result<Id> {
    let x = call.input(0)?;
    let (rank, dtype) = (call.rank(x), call[x].dtype);
    let mut axes = axes(&call.int_setting("axes", 1)?.unwrap_or_default(), rank)?;
    if axes.is_empty() && !call.flag("noop_with_empty_axes", false)? {
        axes.extend(0..rank);
    }
    if call.name() == "ReduceL2" {
        let norms = call.norm(x, &axes)?;
        return drop_axes(call, norms, &axes);
    }
    let (before, op, after) = match call.name() {
        "ReduceMax" => (None, ReduceOp::Max, None),
        "ReduceMin" => (None, ReduceOp::Min, None),
        "ReduceProd" => (None, ReduceOp::Mul, None),
        "ReduceL1" => (Some("abs(x)"), ReduceOp::Add, None),
        "ReduceSumSquare" => (None, ReduceOp::SquareAdd, None),
        "ReduceLogSum" => (None, ReduceOp::Add, Some("log(x)")),
        "ReduceLogSumExp" => (None, ReduceOp::LogAdd, None),
        _ => (None, ReduceOp::Add, None),
    };
    let x = before.map_or(Ok(x), |formula| call.formula(formula, &[x]))?;
    let result = if call.name() == "ReduceMean" {
        call.mean(op, x, &axes)?
    } else if op.identity().is_none() && axes.iter().any(|&axis| call[x].shape[axis] == 0) {
        let shape: Dims<_> = (0..rank).map(|axis| if axes.contains(&axis) { 1 } else { call[x].shape[axis] }).collect();
        let least = if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        call.filled(if op == ReduceOp::Max { least } else { f64::INFINITY }, dtype, &shape)?
    } else {
        call.reduce(op, x, &axes, 1.0)?
    };
    let result = after.map_or(Ok(result), |formula| call.formula(formula, &[result]))?;
    drop_axes(call, result, &axes)
}

fn drop_axes(call: &mut Call, x: Id, axes: &[usize]) -> Result<Id> {
    if call.flag("keepdims", true)? {
        return Ok(x);
    }
    let kept: Dims<_> = (0..call.rank(x)).filter(|axis| !axes.contains(axis)).map(|axis| call[x].shape[axis]).collect();
    call.reshape(x, &kept)
}

/// Finds the extreme, then the first or last index that has it. A NaN is the extreme, as in NumPy.
fn place_of_extreme(call: &mut Call, op: ReduceOp) -> Result<Id> {
    let x = call.input(0)?;
    let axis = call.axis(call.rank(x), 0)?;
    let (len, mut shape) = (call[x].shape[axis], Dims::from_elem(1, call.rank(x)));
    ensure!(len > 0, "shape {:?} is empty along axis {axis}", call[x].shape);
    shape[axis] = len;
    crate::check_size(DType::I64, &shape)?;
    let exact = if call[x].dtype.fits_f32() && len <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::I64 };
    let indices = call.literal(&(0..len as i64).collect::<Vec<_>>(), &shape)?;
    let (indices, extreme) = (call.cast(indices, exact)?, call.reduce(op, x, &[axis], 1.0)?);
    let (choose, other) =
        if call.flag("select_last_index", false)? { (ReduceOp::Max, 0) } else { (ReduceOp::Min, len) };
    let places = call.formula(&format!("where(y == z or y != y, x, {other})"), &[indices, x, extreme])?;
    let place = call.reduce(choose, places, &[axis], 1.0)?;
    let place = call.cast(place, DType::I64)?;
    drop_axes(call, place, &[axis])
}
