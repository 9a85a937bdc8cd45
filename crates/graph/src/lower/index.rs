//! Operators that cut, join, pad and pick.

use tilewright_core::{DType, Dims, Error, Result, Scalar, ensure};

use super::call::{axes, sizes};
use super::{Call, Operator};
use crate::{Id, Kernel, check_size};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Concat", concat),
    Operator::several("Split", split).settings_from(1),
    Operator::new("Slice", slice).settings_from(1),
    Operator::new("Pad", pad).settings_from(1),
    Operator::new("Gather", gather),
    Operator::new("GatherElements", gather_elements),
    Operator::new("GatherND", gather_nd),
    Operator::new("Trilu", triangle),
];

/// Constant indices up to this many are looked at, in case a view can stand for them.
const FEW_INDICES: usize = 4096;

fn concat(call: &mut Call) -> Result<Id> {
    let parts = call.all_inputs()?;
    ensure!(call.attribute("axis").is_some(), "attribute axis is missing");
    let axis = call.axis(call.rank(parts[0]), 0)?;
    call.concat(&parts, axis)
}

fn split(call: &mut Call) -> Result<Vec<Id>> {
    let x = call.input(0)?;
    let (axis, count) = (call.axis(call.rank(x), 0)?, call.node.outputs.len());
    let whole = call[x].shape[axis];
    let lengths = match call.int_setting("split", 1)? {
        Some(given) => sizes("split", &given)?,
        None => {
            (0..count).map(|at| whole.saturating_sub(at * whole.div_ceil(count)).min(whole.div_ceil(count))).collect()
        }
    };
    let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
    ensure!(total == whole, "parts of {lengths:?} do not make up an axis of {whole}");
    let mut end = 0;
    let part = |length| {
        end += length;
        call.slice(x, axis, end - length, length, 1)
    };
    lengths.into_iter().map(part).collect()
}

fn slice(call: &mut Call) -> Result<Id> {
    let (mut x, starts, ends) = (call.input(0)?, call.required_ints("starts", 1)?, call.required_ints("ends", 2)?);
    let count = starts.len();
    let axes = axes(&call.int_setting("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect()), call.rank(x))?;
    let steps = call.int_setting("steps", 4)?.unwrap_or_else(|| vec![1; count]);
    ensure!([ends.len(), axes.len(), steps.len()] == [count; 3], "starts, ends, axes and steps differ in length");
    ensure!(!steps.contains(&0), "steps is {steps:?}; none may be 0");
    for (at, axis) in axes.into_iter().enumerate() {
        let (size, step) = (call[x].shape[axis] as i64, steps[at]);
        let [start, end] = [starts[at], ends[at]].map(|index| if index < 0 { index + size } else { index });
        let (start, distance) = match step > 0 {
            true => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
            false => (start.max(0).min(size - 1), start.max(0).min(size - 1) - end.clamp(-1, size - 1)),
        };
        let len = (distance.max(0) as u64).div_ceil(step.unsigned_abs());
        x = call.slice(x, axis, start as usize, len as usize, step as isize)?;
    }
    Ok(x)
}

fn pad(call: &mut Call) -> Result<Id> {
    let (mut x, pads) = (call.input(0)?, call.required_ints("pads", 1)?);
    let (rank, dtype, mode) =
        (call.rank(x), call[x].dtype, call.choice("mode", &["constant", "reflect", "edge", "wrap"])?);
    let axes = axes(&call.int_setting("axes", 3)?.unwrap_or_else(|| (0..rank as i64).collect()), rank)?;
    ensure!(pads.len() == 2 * axes.len(), "pads is {pads:?}, but needs {} values", 2 * axes.len());
    ensure!(pads.iter().all(|pad| pad.unsigned_abs() < 1 << 31), "pads is {pads:?}; the limit is 2^31");
    let value = match call.optional(2).filter(|&value| call.len(value) > 0) {
        Some(value) => call.reshape(value, &[])?,
        None => call.filled(0.0, dtype, &[])?,
    };
    for (at, &axis) in axes.iter().enumerate() {
        let ends = [pads[at], pads[axes.len() + at]];
        let (whole, [mut low, mut high]) = (call[x].shape[axis] as i64, ends.map(|pad| pad.max(0)));
        let [cut_low, cut_high] = ends.map(|pad| (-pad).max(0));
        let mut size = whole - cut_low - cut_high;
        if size < 0 && mode == "constant" && size + low + high >= 0 {
            // The cut at one end reaches into the padding at the other.
            (low, high, size) = (0, size + low + high, 0);
        }
        ensure!(size >= 0, "pads of {ends:?} cut more than axis {axis} of shape {:?} has", call[x].shape);
        ensure!(size > 0 || mode == "constant" || low + high == 0, "axis {axis} is empty, so has nothing to {mode}");
        x = call.slice(x, axis, cut_low as usize, size as usize, 1)?;
        let mut border = |places: std::ops::Range<i64>| {
            let mut shape = call.shape(x);
            shape[axis] = (places.end - places.start) as usize;
            check_size(DType::I64, &shape)?;
            let period = (2 * size - 2).max(1);
            let source = |place: i64| match mode {
                "edge" => place.clamp(0, size - 1),
                "wrap" => place.rem_euclid(size),
                _ => place.rem_euclid(period).min(period - place.rem_euclid(period)),
            };
            match mode {
                "constant" => call.expand(value, &shape),
                _ => pick(call, x, axis, &places.map(source).collect::<Vec<_>>()),
            }
        };
        let parts = [border(-low..0)?, x, border(size..size + high)?];
        x = call.concat(&parts, axis)?;
    }
    Ok(x)
}

/// The slices at these places along an axis, which the caller knows to be inside it; a view if they are evenly spaced.
pub fn pick(call: &mut Call, x: Id, axis: usize, indices: &[i64]) -> Result<Id> {
    let step = if let [first, second, ..] = indices { second - first } else { 1 };
    if indices.windows(2).all(|pair| pair[1] - pair[0] == step) {
        return call.slice(x, axis, indices.first().map_or(0, |&first| first as usize), indices.len(), step as isize);
    }
    let indices = call.literal(indices, &[indices.len()])?;
    pick_by(call, x, axis, indices)
}

fn pick_by(call: &mut Call, x: Id, axis: usize, indices: Id) -> Result<Id> {
    let (mut shape, dtype, count) = (call.shape(x), call[x].dtype, call.len(indices));
    let indices = call.reshape(indices, &[count]).and_then(|flat| call.cast(flat, DType::I64))?;
    shape[axis] = count;
    call.kernel(Kernel::Gather(axis), &[x, indices], &shape, dtype)
}

fn data_and_indices(call: &Call) -> Result<[Id; 2]> {
    let [x, indices] = call.inputs()?;
    match call[indices].dtype {
        DType::I32 | DType::I64 => Ok([x, indices]),
        other => Err(Error::UnsupportedType(format!("indices are {other}, but must be int32 or int64"))),
    }
}

fn gather(call: &mut Call) -> Result<Id> {
    let [x, indices] = data_and_indices(call)?;
    let (shape, axis) = (call.shape(x), call.axis(call.rank(x), 0)?);
    let picked = if call[indices].constant && call.len(indices) <= FEW_INDICES {
        let size = shape[axis] as i64;
        let known: Vec<_> = call.setting(1)?.into_iter().flatten().map(|index| Scalar::to_f64(index) as i64).collect();
        let outside = known.iter().find(|index| !(-size..size).contains(index));
        ensure!(outside.is_none(), "index {} is outside an axis of {size}", outside.unwrap_or(&0));
        pick(call, x, axis, &known.iter().map(|index| index.rem_euclid(size)).collect::<Vec<_>>())?
    } else {
        pick_by(call, x, axis, indices)?
    };
    let result = [&shape[..axis], &call[indices].shape, &shape[axis + 1..]].concat();
    call.reshape(picked, &result)
}

/// 0, 1, 2 and so on along one axis of a shape.
fn counting(call: &mut Call, shape: &[usize], axis: usize) -> Result<Id> {
    let mut own = Dims::from_elem(1, shape.len());
    own[axis] = shape[axis];
    check_size(DType::I64, &own)?;
    call.literal(&(0..shape[axis] as i64).collect::<Vec<_>>(), &own)
}

/// Picks by a coordinate for each of the first few axes of `x`. One that is out of range stays so, and is reported.
fn pick_by_coordinates(call: &mut Call, x: Id, coordinates: &[Id]) -> Result<Id> {
    let shape = call.shape(x);
    let (indexed, rest) = shape.split_at(coordinates.len());
    let count: usize = indexed.iter().product();
    let mut flat = call.filled(0.0, DType::I64, &[])?;
    for (&coordinate, size) in coordinates.iter().zip(indexed) {
        let formula = format!("where(y < -{size} or y >= {size}, {count}, x * {size} + where(y < 0, y + {size}, y))");
        flat = call.formula(&formula, &[flat, coordinate])?;
    }
    let rows = call.reshape(x, &[&[count], rest].concat())?;
    let (picked, result) = (pick_by(call, rows, 0, flat)?, [&call[flat].shape, rest].concat());
    call.reshape(picked, &result)
}

fn gather_elements(call: &mut Call) -> Result<Id> {
    let [x, indices] = data_and_indices(call)?;
    let (shape, axis) = (call.shape(indices), call.axis(call.rank(x), 0)?);
    ensure!(shape.len() == call.rank(x), "the indices have shape {shape:?}, and the data {:?}", call[x].shape);
    let coordinate = |other| if other == axis { Ok(indices) } else { counting(call, &shape, other) };
    let coordinates: Vec<_> = (0..shape.len()).map(coordinate).collect::<Result<_>>()?;
    pick_by_coordinates(call, x, &coordinates)
}

fn gather_nd(call: &mut Call) -> Result<Id> {
    let [x, indices] = data_and_indices(call)?;
    let (shape, batch) = (call.shape_of_rank(indices, 1)?, call.int("batch_dims")?.unwrap_or(0) as usize);
    let (outer, depth) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
    let fits = batch <= outer.len() && depth > 0 && batch + depth <= call.rank(x);
    ensure!(fits, "indices of shape {shape:?} do not suit data of shape {:?}", call[x].shape);
    let coordinate = |axis: usize| match axis.checked_sub(batch) {
        None => counting(call, outer, axis),
        Some(column) => call.slice(indices, outer.len(), column, 1, 1).and_then(|column| call.reshape(column, outer)),
    };
    let coordinates: Vec<_> = (0..batch + depth).map(coordinate).collect::<Result<_>>()?;
    pick_by_coordinates(call, x, &coordinates)
}

fn triangle(call: &mut Call) -> Result<Id> {
    let x = call.input(0)?;
    let shape = call.shape_of_rank(x, 2)?;
    let (rows, columns) = (counting(call, &shape, shape.len() - 2)?, counting(call, &shape, shape.len() - 1)?);
    let diagonal = call.optional(1).map_or_else(|| call.filled(0.0, DType::I64, &[]), Ok)?;
    let test = if call.flag("upper", true)? { "y - x >= z" } else { "y - x <= z" };
    let kept = call.formula_as(test, &[rows, columns, diagonal], DType::Bool)?;
    call.formula("where(y, x, 0)", &[x, kept])
}
