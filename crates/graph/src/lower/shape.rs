//! Operators that make constants, or change a shape and leave the values.

use tilewright_core::map::broadcast_shapes;
use tilewright_core::{DType, Dims, Error, Result, ensure};

use super::call::{axes, sizes};
use super::{Call, Operator};
use crate::{Attribute, Id, MAX_RANK, check_size};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Identity", |call| call.input(0)),
    Operator::several("Dropout", dropout).settings_from(2),
    Operator::new("Constant", constant),
    Operator::new("ConstantOfShape", constant_of_shape).settings_from(0),
    Operator::new("Range", range).settings_from(0),
    Operator::new("Shape", shape),
    Operator::new("Size", |call| call.input(0).map(|x| call.len(x) as i64).and_then(|len| call.literal(&[len], &[]))),
    Operator::new("Reshape", reshape).settings_from(1),
    Operator::new("Flatten", flatten),
    Operator::new("Squeeze", squeeze).settings_from(1),
    Operator::new("Unsqueeze", unsqueeze).settings_from(1),
    Operator::new("Transpose", transpose),
    Operator::new("Expand", expand).settings_from(1),
    Operator::new("Tile", tile).settings_from(1),
    Operator::new("DepthToSpace", |call| move_blocks(call, true)),
    Operator::new("SpaceToDepth", |call| move_blocks(call, false)),
];

fn dropout(call: &mut Call) -> Result<Vec<Id>> {
    let x = call.input(0)?;
    ensure!(call.float_setting(2)?.is_none_or(|training| training == [0.0]), "training mode is not supported");
    let shape = call.shape(x);
    Ok(vec![x, call.filled(1.0, DType::Bool, &shape)?])
}

fn constant(call: &mut Call) -> Result<Id> {
    match call.node.attributes.first().map(|attribute| &attribute.1) {
        Some(Attribute::Tensor(constant)) => call.constant(constant.clone()),
        Some(Attribute::Int(value)) => call.literal(&[*value], &[]),
        Some(Attribute::Float(value)) => call.literal(&[*value], &[]),
        Some(Attribute::Ints(values)) => call.literal(values, &[values.len()]),
        Some(Attribute::Floats(values)) => call.literal(values, &[values.len()]),
        _ => Err(Error::Invalid("it has no numeric value".into())),
    }
}

fn constant_of_shape(call: &mut Call) -> Result<Id> {
    let shape = sizes("the shape", &call.required_ints("the shape", 0)?)?;
    let value = if call.node.attributes.is_empty() { call.literal(&[0f32], &[])? } else { constant(call)? };
    let value = call.reshape(value, &[])?;
    call.expand(value, &shape)
}

fn range(call: &mut Call) -> Result<Id> {
    let [first, _, delta] = call.inputs()?;
    let given = [call.float_setting(0)?, call.float_setting(1)?, call.float_setting(2)?];
    let [start, limit, step] = match given.each_ref().map(Option::as_deref) {
        [Some(&[start]), Some(&[limit]), Some(&[step])] if step != 0.0 => [start, limit, step],
        _ => return Err(Error::Invalid("it needs one start, one limit and one step, which is not 0".into())),
    };
    let count = (limit - start) / step;
    let len = if call[first].dtype == DType::F32 { (count as f32).ceil() as usize } else { count.ceil() as usize };
    check_size(DType::I64, &[len])?;
    let counts = call.literal(&(0..len as i64).collect::<Vec<_>>(), &[len])?;
    call.formula("x + y * z", &[first, counts, delta])
}

fn shape(call: &mut Call) -> Result<Id> {
    let shape: Vec<_> = call[call.input(0)?].shape.iter().map(|&length| length as i64).collect();
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let (start, end) = (clamp(call.int("start")?.unwrap_or(0)), clamp(call.int("end")?.unwrap_or(rank)));
    call.literal(&shape[start..end.max(start)], &[end.saturating_sub(start)])
}

fn reshape(call: &mut Call) -> Result<Id> {
    let (x, wanted) = (call.input(0)?, call.required_ints("shape", 1)?);
    let (old, zero_copies) = (call.shape(x), !call.flag("allowzero", false)?);
    let impossible = || Error::Invalid(format!("shape {old:?} cannot become {wanted:?}"));
    let length = |(axis, &length): (usize, &i64)| match length {
        0 if zero_copies => old.get(axis).copied(),
        -1 => Some(1),
        _ => length.try_into().ok(),
    };
    let mut shape: Dims<usize> = wanted.iter().enumerate().map(length).collect::<Option<_>>().ok_or_else(impossible)?;
    if let Some(open) = wanted.iter().position(|&length| length == -1) {
        let known = shape.iter().fold(1usize, |count, &length| count.saturating_mul(length));
        let only_one = !wanted[open + 1..].contains(&-1);
        shape[open] = call.len(x).checked_div(known).filter(|_| only_one).ok_or_else(impossible)?;
    }
    call.reshape(x, &shape).map_err(|_| impossible())
}

fn flatten(call: &mut Call) -> Result<Id> {
    let x = call.input(0)?;
    let shape = call.shape(x);
    let axis =
        if call.int("axis")?.unwrap_or(1) == shape.len() as i64 { shape.len() } else { call.axis(shape.len(), 1)? };
    call.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn squeeze(call: &mut Call) -> Result<Id> {
    let x = call.input(0)?;
    let shape = call.shape(x);
    let dropped = match call.int_setting("axes", 1)?.filter(|given| !given.is_empty()) {
        Some(given) => axes(&given, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(dropped.iter().all(|&axis| shape[axis] == 1), "axes {dropped:?} of shape {shape:?} are not all of size 1");
    let kept: Dims<_> = (0..shape.len()).filter(|axis| !dropped.contains(axis)).map(|axis| shape[axis]).collect();
    call.reshape(x, &kept)
}

fn unsqueeze(call: &mut Call) -> Result<Id> {
    let (x, given) = (call.input(0)?, call.required_ints("axes", 1)?);
    ensure!(given.len() <= MAX_RANK, "it adds {} axes; the limit is {MAX_RANK}", given.len());
    let mut shape = call.shape(x);
    let mut added = axes(&given, shape.len() + given.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|axis| shape.insert(axis, 1));
    call.reshape(x, &shape)
}

fn transpose(call: &mut Call) -> Result<Id> {
    let x = call.input(0)?;
    let rank = call.rank(x);
    let order = call.ints("perm")?.map_or_else(|| Ok((0..rank).rev().collect()), |given| axes(&given, rank))?;
    call.transpose(x, &order)
}

fn expand(call: &mut Call) -> Result<Id> {
    let (x, wanted) = (call.input(0)?, sizes("shape", &call.required_ints("shape", 1)?)?);
    let shape = broadcast_shapes([&call[x].shape[..], &wanted])?;
    call.expand(x, &shape)
}

fn tile(call: &mut Call) -> Result<Id> {
    let (x, repeats) = (call.input(0)?, sizes("repeats", &call.required_ints("repeats", 1)?)?);
    let shape = call.shape(x);
    ensure!(repeats.len() == shape.len(), "repeats is {repeats:?}, but the input has shape {shape:?}");
    let pairs = || repeats.iter().zip(&shape);
    let x = call.reshape(x, &pairs().flat_map(|(_, &length)| [1, length]).collect::<Dims<_>>())?;
    let x = call.expand(x, &pairs().flat_map(|(&times, &length)| [times, length]).collect::<Dims<_>>())?;
    call.reshape(x, &pairs().map(|(times, length)| times * length).collect::<Dims<_>>())
}

fn move_blocks(call: &mut Call, to_space: bool) -> Result<Id> {
    let (x, block) = (call.input(0)?, call.count("blocksize", None)?);
    let (shape, area) = (call.shape(x), block * block);
    let [n, c, h, w] = match shape[..] {
        [n, c, h, w] if to_space && c % area == 0 => [n, c / area, h, w],
        [n, c, h, w] if !to_space && h % block == 0 && w % block == 0 => [n, c, h / block, w / block],
        _ => return Err(Error::Invalid(format!("shape {shape:?} does not divide into 2-D blocks of {block}"))),
    };
    let (in_depth, order) = match call.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([n, block, block, c, h, w], [0, 3, 4, 1, 5, 2]),
        _ => ([n, c, block, block, h, w], [0, 1, 4, 2, 5, 3]),
    };
    let x = call.reshape(x, &if to_space { in_depth } else { [n, c, h, block, w, block] })?;
    let x = call.transpose(x, &if to_space { order[..].into() } else { crate::strides::inverse(&order) })?;
    call.reshape(x, &if to_space { [n, c, h * block, w * block] } else { [n, c * area, h, w] })
}
