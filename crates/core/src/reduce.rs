//! Reductions: what they are, and their definition.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Cast, DType, Dims, Error, Layout, Result, Scalar, View, ViewMut, ensure};

/// How a reduction combines values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReduceOp {
    /// The sum. Integers wrap.
    Add,
    /// The sum of the squares.
    SquareAdd,
    /// The logarithm of the sum of the exponentials.
    LogAdd,
    /// The product. Integers wrap.
    Mul,
    /// The largest, or NaN if any value is.
    Max,
    /// The smallest, or NaN if any value is.
    Min,
    /// Whether all are true.
    And,
    /// Whether any is true.
    Or,
}

impl ReduceOp {
    /// Every operation.
    pub const ALL: [Self; 8] =
        [Self::Add, Self::SquareAdd, Self::LogAdd, Self::Mul, Self::Max, Self::Min, Self::And, Self::Or];

    /// The name that callers give it.
    pub const fn name(self) -> &'static str {
        ["add", "square_add", "log_add", "mul", "max", "min", "and", "or"][self as usize]
    }

    /// The operation that combines two results of this one.
    pub const fn merging(self) -> Self {
        match self {
            Self::SquareAdd => Self::Add,
            other => other,
        }
    }

    /// The result for no values; max and min have none.
    pub const fn identity(self) -> Option<Scalar> {
        match self {
            Self::Add | Self::SquareAdd | Self::Or => Some(Scalar::Integer(0)),
            Self::Mul | Self::And => Some(Scalar::Integer(1)),
            Self::LogAdd => Some(Scalar::Float(f64::NEG_INFINITY)),
            Self::Max | Self::Min => None,
        }
    }

    /// The definition: a result so far, and one more value. Integers are right in their low 64 bits.
    pub fn step(self, result: Scalar, value: Scalar) -> Scalar {
        if let (Scalar::Integer(a), Scalar::Integer(b)) = (result, value) {
            match self {
                Self::Add => return Scalar::Integer(a.wrapping_add(b)),
                Self::SquareAdd => return Scalar::Integer(a.wrapping_add(b.wrapping_mul(b))),
                Self::Mul => return Scalar::Integer(a.wrapping_mul(b)),
                Self::Max | Self::Or => return Scalar::Integer(a.max(b)),
                Self::Min | Self::And => return Scalar::Integer(a.min(b)),
                Self::LogAdd => {}
            }
        }
        let (a, b) = (result.to_f64(), value.to_f64());
        Scalar::Float(match self {
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Add => a + b,
            Self::SquareAdd => a + b * b,
            Self::LogAdd if a.max(b).is_infinite() => a.max(b),
            Self::LogAdd => a.max(b) + (-(a - b).abs()).exp().ln_1p(),
            Self::Mul => a * b,
            Self::Max | Self::Or => a.max(b),
            Self::Min | Self::And => a.min(b),
        })
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ReduceOp {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let spelled = |op: &Self| op.name().bytes().eq(name.bytes().map(|c| if c == b'-' { b'_' } else { c }));
        Self::ALL.into_iter().find(spelled).ok_or_else(|| {
            Error::Invalid(format!("op is {name:?}; it must be one of {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}

/// `out = scale * op(input)`, or with `update` that combined with what `out` held.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    /// How values combine.
    pub op: ReduceOp,
    /// The axes to reduce, negative ones counting from the end; `None` is all of them.
    pub axes: Option<Dims<isize>>,
    /// Whether reduced axes stay in the result, with size 1.
    pub keep_dims: bool,
    /// Multiplies the result before it is rounded to the output's format.
    pub scale: f64,
    /// Whether the result is combined with the output's old value, by [`ReduceOp::merging`].
    pub update: bool,
}

impl Reduction {
    /// A reduction of every axis.
    pub fn all(op: ReduceOp) -> Self {
        Self { op, axes: None, keep_dims: false, scale: 1.0, update: false }
    }

    /// A reduction of some axes.
    pub fn over(op: ReduceOp, axes: &[isize]) -> Self {
        Self { axes: Some(Dims::from_slice(axes)), ..Self::all(op) }
    }

    /// Whether each of an input's axes is reduced.
    pub fn reduced_axes(&self, rank: usize) -> Result<Dims<bool>> {
        let mut reduced = Dims::from_elem(self.axes.is_none(), rank);
        for &axis in self.axes.iter().flatten() {
            let place = if axis < 0 { rank.wrapping_add_signed(axis) } else { axis as usize };
            ensure!(rank > 0, "axes has {axis}, but the input has no axes");
            ensure!(place < rank, "axes has {axis}, but the input's axes are -{rank} to {}", rank - 1);
            ensure!(!reduced[place], "axes names axis {place} twice; name each at most once");
            reduced[place] = true;
        }
        Ok(reduced)
    }

    /// The result's shape.
    pub fn output_shape(&self, input: &[usize]) -> Result<Dims<usize>> {
        let axes = input.iter().zip(self.reduced_axes(input.len())?);
        Ok(axes.filter_map(|(&size, reduced)| if reduced { self.keep_dims.then_some(1) } else { Some(size) }).collect())
    }

    /// The result's layout unless the caller has one: dense, with the input's order of axes in memory.
    pub fn output_layout(&self, input: &Layout) -> Result<Layout> {
        let axes = input.strides().iter().zip(self.reduced_axes(input.shape().len())?);
        let strides: Dims<_> = axes.filter(|axis| self.keep_dims || !axis.1).map(|axis| *axis.0).collect();
        Ok(Layout::new(&self.output_shape(input.shape())?, &strides)?.compact())
    }

    /// The result's format unless the caller names one: the input's, or `f32` for FP8.
    pub fn default_dtype(input: DType) -> DType {
        if input.is_fp8() { DType::F32 } else { input }
    }

    /// The output's stride along each of the input's axes, 0 along those that are reduced.
    pub fn output_strides(&self, rank: usize, out: &Layout) -> Result<Dims<isize>> {
        let mut strides = out.strides().iter().copied();
        let mut stride = |reduced: bool| if reduced && !self.keep_dims { 0 } else { strides.next().unwrap_or(0) };
        Ok(self.reduced_axes(rank)?.into_iter().map(&mut stride).collect())
    }

    /// Checks the axes, shapes, formats and scale.
    pub fn check(&self, input: (&[usize], DType), out: (&[usize], DType)) -> Result<()> {
        let (op, scale, expected) = (self.op, self.scale, self.output_shape(input.0)?);
        ensure!(out.0 == &expected[..], "out has shape {:?}, but the reduction gives {expected:?}", out.0);
        self.check_formats(input.1, out.1).map_err(Error::UnsupportedType)?;
        ensure!(scale.is_finite(), "scale is {scale}; it must be finite");
        ensure!(
            scale == 1.0 || out.1.is_float() || matches!(op, ReduceOp::Add | ReduceOp::SquareAdd | ReduceOp::Mul),
            "scale is {scale}, but {op} in {} cannot be scaled",
            out.1
        );
        ensure!(
            out.1.is_float() || scale == scale as i64 as f64,
            "scale is {scale}, but a result in {} needs a whole number; ask for a float dtype",
            out.1
        );
        ensure!(
            op.identity().is_some() || self.update || !input.0.contains(&0) || expected.contains(&0),
            "{op} of no values has no result: shape {:?} is empty along a reduced axis",
            input.0
        );
        Ok(())
    }

    fn check_formats(&self, input: DType, out: DType) -> std::result::Result<(), String> {
        let op = self.op;
        let holds_input = match (input.integer_range(), out.integer_range()) {
            (Some(input), Some(out)) => out.0 <= input.0 && input.1 <= out.1,
            _ => true,
        };
        Err(match op {
            ReduceOp::And | ReduceOp::Or if input == DType::Bool && out == DType::Bool => return Ok(()),
            ReduceOp::And | ReduceOp::Or => format!("{op} takes bool and gives bool, not {input} to {out}"),
            ReduceOp::Max | ReduceOp::Min if input == out => return Ok(()),
            ReduceOp::LogAdd if !out.is_float() => format!("{op} gives a float, not {out}; ask for a float dtype"),
            _ if out == DType::Bool => format!("{op} of {input} gives a number, not bool; ask for a numeric dtype"),
            _ if input.is_float() && !out.is_float() => format!("{op} of {input} gives a float, not {out}"),
            ReduceOp::Max | ReduceOp::Min if !holds_input => format!("{op} of {input} may not fit {out}"),
            _ => return Ok(()),
        })
    }

    /// Reduces by the definition, in `f64` or wide integers and without regard for speed.
    pub fn reference(&self, input: &View, out: &mut ViewMut) -> Result<()> {
        self.check((input.shape(), input.dtype()), (out.shape(), out.dtype()))?;
        let float = out.dtype().is_float();
        let widen = |value: Scalar| if float { Scalar::Float(value.to_f64()) } else { value };
        let places = self.output_strides(input.shape().len(), &Layout::contiguous(out.shape())?)?;
        let mut results = vec![self.op.identity(); out.layout().len()];
        for (place, value) in Layout::new(input.shape(), &places)?.offsets().zip(input.scalars().map(widen)) {
            let result = &mut results[place as usize];
            *result = Some(result.map_or(value, |result| self.op.step(result, value)));
        }
        let scale = if float { Scalar::Float(self.scale) } else { Scalar::Integer(self.scale as i128) };
        let finish = |(result, old): (Option<Scalar>, Scalar)| match result.map(|r| ReduceOp::Mul.step(r, scale)) {
            Some(result) if self.update => self.op.merging().step(old, result),
            result => result.unwrap_or(old),
        };
        let results: Vec<_> = results.into_iter().zip(out.view().scalars()).map(finish).collect();
        out.assign_scalars(results, &Cast::default());
        Ok(())
    }
}
