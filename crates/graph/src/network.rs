//! A graph for inputs of known shapes, in a few kinds of operation.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use tilewright_core::map::{BinaryOp, Expr, broadcast_shapes};
use tilewright_core::resample::{Resampling, RowOp};
use tilewright_core::{
    Activation, Cast, ConvParams, DType, Dims, Element, ReduceOp, Reduction, Result, Tensor, ensure,
};

use crate::{Constant, check_size};

/// An operation and its one result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub(crate) usize);

/// A convolution or a matrix product, with what was fused into it.
///
/// It reads the input, the weights, and then the bias and the residual if it has them. A product has no spatial axes.
/// A stack of products has groups on an axis of their own: `(rows, groups, inner)` by `(groups, columns, inner)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {
    /// The layer.
    pub params: ConvParams,
    /// Whether a value for each output channel is added.
    pub bias: bool,
    /// Whether a tensor of the result's shape is added.
    pub residual: bool,
    /// Applied last.
    pub activation: Option<Activation>,
}

impl Convolution {
    pub(crate) fn bare(params: ConvParams) -> Self {
        Self { params, bias: false, residual: false, activation: None }
    }

    /// Whether this is a stack of products.
    pub fn is_stack(&self) -> bool {
        self.params.axes.is_empty() && self.params.groups > 1
    }
}

/// Work that a target does.
#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    /// A convolution or a matrix product, in `f32`.
    Conv(Convolution),
    /// An expression of inputs that broadcast.
    Map(Expr),
    /// A change of format, or a copy if the format stays.
    Cast(Cast),
    /// A reduction, which keeps its axes. Given booleans as a second input, it runs only if one of them is true.
    Reduce(Reduction),
    /// A pool or an interpolation, in `f32`.
    Resample(Arc<Resampling>),
    /// An operation along the last axis, which has unit stride, in `f32`. A normalisation also reads a scale and a bias.
    Rows(RowOp),
    /// Picks slices along this axis by a list of `i64` indices; negative ones count from the end.
    Gather(usize),
}

/// Another way to index the same elements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reindex {
    Reshape,
    /// The input's axis for each of the result's.
    Transpose(Dims<usize>),
    Slice {
        axis: usize,
        start: usize,
        step: isize,
    },
    Expand,
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Input(usize),
    Constant(Arc<Constant>),
    View(Reindex),
    Concat(usize),
    Kernel(Kernel),
}

#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub op: Op,
    pub inputs: Vec<Id>,
    pub shape: Dims<usize>,
    pub dtype: DType,
    /// Whether it is the same for every call.
    pub constant: bool,
    /// The graph's node that it came from.
    pub origin: Option<usize>,
}

/// Each operation comes after those that it reads.
#[derive(Clone, Debug, Default)]
pub(crate) struct Network {
    pub operations: Vec<Operation>,
    pub outputs: Vec<Id>,
    /// What new operations get as their origin.
    pub origin: Option<usize>,
    concatenations: HashMap<(usize, Vec<Id>), Id>,
}

impl Index<Id> for Network {
    type Output = Operation;

    fn index(&self, id: Id) -> &Operation {
        &self.operations[id.0]
    }
}

impl Network {
    pub fn add(&mut self, op: Op, inputs: &[Id], shape: &[usize], dtype: DType) -> Result<Id> {
        check_size(dtype, shape)?;
        let constant = !matches!(op, Op::Input(_)) && inputs.iter().all(|&input| self[input].constant);
        let (inputs, shape, origin) = (inputs.to_vec(), Dims::from_slice(shape), self.origin);
        self.operations.push(Operation { op, inputs, shape, dtype, constant, origin });
        Ok(Id(self.operations.len() - 1))
    }

    /// Adds an operation that is like another but for its inputs.
    pub fn add_like(&mut self, other: &Operation, inputs: &[Id]) -> Result<Id> {
        self.origin = other.origin;
        self.add(other.op.clone(), inputs, &other.shape, other.dtype)
    }

    pub fn shape(&self, id: Id) -> Dims<usize> {
        self[id].shape.clone()
    }

    pub fn rank(&self, id: Id) -> usize {
        self[id].shape.len()
    }

    pub fn len(&self, id: Id) -> usize {
        self[id].shape.iter().product()
    }

    pub fn constant(&mut self, constant: Arc<Constant>) -> Result<Id> {
        self.add(Op::Constant(constant.clone()), &[], constant.shape(), constant.dtype())
    }

    pub fn literal<T: Element>(&mut self, values: &[T], shape: &[usize]) -> Result<Id> {
        self.constant(Constant::literal(Tensor::from_slice(values, shape)?))
    }

    /// A tensor with one value everywhere.
    pub fn filled(&mut self, value: f64, dtype: DType, shape: &[usize]) -> Result<Id> {
        let one = match dtype {
            DType::F32 => self.literal(&[value as f32], &[])?,
            _ => self.literal(&[value], &[]).and_then(|wide| self.cast(wide, dtype))?,
        };
        self.expand(one, shape)
    }

    pub fn kernel(&mut self, kernel: Kernel, inputs: &[Id], shape: &[usize], dtype: DType) -> Result<Id> {
        self.add(Op::Kernel(kernel), inputs, shape, dtype)
    }

    fn view(&mut self, reindex: Reindex, x: Id, shape: &[usize]) -> Result<Id> {
        self.add(Op::View(reindex), &[x], shape, self[x].dtype)
    }

    pub fn reshape(&mut self, x: Id, shape: &[usize]) -> Result<Id> {
        check_size(self[x].dtype, shape)?;
        ensure!(shape.iter().product::<usize>() == self.len(x), "shape {:?} cannot become {shape:?}", self[x].shape);
        match self[x].op {
            _ if self[x].shape[..] == *shape => Ok(x),
            Op::View(Reindex::Reshape) => self.reshape(self[x].inputs[0], shape),
            _ => self.view(Reindex::Reshape, x, shape),
        }
    }

    pub fn transpose(&mut self, x: Id, order: &[usize]) -> Result<Id> {
        let rank = self.rank(x);
        let is_permutation = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
        ensure!(is_permutation, "{order:?} is not an order of the axes of shape {:?}", self[x].shape);
        if order.is_sorted() {
            return Ok(x);
        }
        if let Op::View(Reindex::Transpose(earlier)) = &self[x].op {
            return self.transpose(self[x].inputs[0], &order.iter().map(|&axis| earlier[axis]).collect::<Dims<_>>());
        }
        let shape: Dims<_> = order.iter().map(|&axis| self[x].shape[axis]).collect();
        self.view(Reindex::Transpose(order.into()), x, &shape)
    }

    pub fn swap_axes(&mut self, x: Id, a: usize, b: usize) -> Result<Id> {
        let mut order: Dims<_> = (0..self.rank(x)).collect();
        order.swap(a, b);
        self.transpose(x, &order)
    }

    /// `len` elements along an axis, all of which the caller knows to be inside it.
    pub fn slice(&mut self, x: Id, axis: usize, start: usize, len: usize, step: isize) -> Result<Id> {
        let mut shape = self.shape(x);
        if std::mem::replace(&mut shape[axis], len) == len && step == 1 {
            return Ok(x);
        }
        let (start, step) = (if len == 0 { 0 } else { start }, if len < 2 { 1 } else { step });
        self.view(Reindex::Slice { axis, start, step }, x, &shape)
    }

    pub fn expand(&mut self, x: Id, shape: &[usize]) -> Result<Id> {
        let own = &self[x].shape[..];
        ensure!(broadcast_shapes([own, shape])?[..] == *shape, "shape {own:?} does not broadcast to {shape:?}");
        if own == shape { Ok(x) } else { self.view(Reindex::Expand, x, shape) }
    }

    pub fn concat(&mut self, parts: &[Id], axis: usize) -> Result<Id> {
        let (mut shape, dtype) = (self.shape(parts[0]), self[parts[0]].dtype);
        shape[axis] = 0;
        for &part in parts {
            let own = &self[part].shape;
            let fits = own.len() == shape.len() && (0..own.len()).all(|at| at == axis || own[at] == shape[at]);
            ensure!(fits, "shapes {:?} and {own:?} do not join along axis {axis}", self[parts[0]].shape);
            ensure!(self[part].dtype == dtype, "{dtype} and {} do not join", self[part].dtype);
            shape[axis] += own[axis];
        }
        let parts: Vec<_> = parts.iter().copied().filter(|&part| self[part].shape[axis] > 0).collect();
        let joined = match parts[..] {
            [only] => return Ok(only),
            // One that extends an earlier one nests it, so that a dense block is laid out once.
            [ref earlier @ .., last] => match self.concatenations.get(&(axis, earlier.to_vec())) {
                Some(&earlier) => self.add(Op::Concat(axis), &[earlier, last], &shape, dtype)?,
                None => self.add(Op::Concat(axis), &parts, &shape, dtype)?,
            },
            [] => self.filled(0.0, dtype, &shape)?,
        };
        self.concatenations.insert((axis, parts), joined);
        Ok(joined)
    }

    pub fn cast(&mut self, x: Id, dtype: DType) -> Result<Id> {
        if self[x].dtype == dtype {
            return Ok(x);
        }
        self.kernel(Kernel::Cast(Cast::default()), &[x], &self.shape(x), dtype)
    }

    pub fn map(&mut self, expr: Expr, inputs: &[Id], dtype: DType) -> Result<Id> {
        let shape = broadcast_shapes(inputs.iter().map(|&input| &self[input].shape[..]))?;
        self.kernel(Kernel::Map(expr), inputs, &shape, dtype)
    }

    /// An expression of the inputs `x`, `y`, `z` and `w`, in the format of `x`.
    pub fn formula(&mut self, text: &str, inputs: &[Id]) -> Result<Id> {
        self.formula_as(text, inputs, self[inputs[0]].dtype)
    }

    pub fn formula_as(&mut self, text: &str, inputs: &[Id], dtype: DType) -> Result<Id> {
        self.map(Expr::parse(text, &["x", "y", "z", "w"][..inputs.len()])?, inputs, dtype)
    }

    pub fn binary(&mut self, op: BinaryOp, a: Id, b: Id) -> Result<Id> {
        let dtypes = [self[a].dtype, self[b].dtype];
        ensure!(dtypes[0] == dtypes[1] || op == BinaryOp::Pow, "the operands are {} and {}", dtypes[0], dtypes[1]);
        let dtype = if op.gives_bool() { DType::Bool } else { dtypes[0] };
        self.map(Expr::input(0).binary(op, Expr::input(1)), &[a, b], dtype)
    }

    /// `scale * op(x)`, with the reduced axes kept.
    pub fn reduce(&mut self, op: ReduceOp, x: Id, axes: &[usize], scale: f64) -> Result<Id> {
        let axes: Dims<_> = axes.iter().map(|&axis| axis as isize).collect();
        let reduction = Reduction { keep_dims: true, scale, ..Reduction::over(op, &axes) };
        let (shape, dtype) = (reduction.output_shape(&self[x].shape)?, self[x].dtype);
        reduction.check((&self[x].shape, dtype), (&shape, dtype))?;
        self.kernel(Kernel::Reduce(reduction), &[x], &shape, dtype)
    }

    /// The root of the sum of squares, with the reduced axes kept.
    pub fn norm(&mut self, x: Id, axes: &[usize]) -> Result<Id> {
        let sums = self.reduce(ReduceOp::SquareAdd, x, axes, 1.0)?;
        let (DType::F32, Op::Kernel(again)) = (self[x].dtype, self[sums].op.clone()) else {
            return self.formula("sqrt(x)", &[sums]);
        };
        // Squares can leave the range of `f32` where the root does not. Sums in `f64` take three times as long.
        let lost = self.formula_as("x < 1e-25 or x == inf", &[sums], DType::Bool)?;
        let wide = self.kernel(again, &[x, lost], &self.shape(sums), DType::F64)?;
        self.formula("sqrt(where(z, y, x))", &[sums, wide, lost])
    }

    /// The mean of the values or of their squares.
    pub fn mean(&mut self, op: ReduceOp, x: Id, axes: &[usize]) -> Result<Id> {
        let count: f64 = axes.iter().map(|&axis| self[x].shape[axis] as f64).product();
        if count > 0.0 && self[x].dtype.is_float() {
            return self.reduce(op, x, axes, 1.0 / count);
        }
        let dtype = self[x].dtype;
        // The mean fits the format where the sum may not.
        let wide = if dtype.integer_range().is_some() && dtype.size() < 8 { self.cast(x, DType::I64)? } else { x };
        let sum = self.reduce(op, wide, axes, 1.0)?;
        self.map(Expr::input(0) / count, &[sum], dtype)
    }

    /// How many times each result is read, by an operation or as an output.
    pub fn readers(&self) -> Vec<usize> {
        let mut readers = vec![0; self.operations.len()];
        let reads = self.operations.iter().flat_map(|operation| &operation.inputs).chain(&self.outputs);
        reads.for_each(|id| readers[id.0] += 1);
        readers
    }

    /// The network that computes just these results.
    pub fn extract(&self, outputs: &[Id]) -> Self {
        let (mut needed, mut pending) = (std::collections::BTreeSet::new(), outputs.to_vec());
        while let Some(id) = pending.pop() {
            if needed.insert(id) {
                pending.extend(&self[id].inputs);
            }
        }
        let kept: Vec<Id> = needed.into_iter().collect();
        let renumber = |ids: &[Id]| ids.iter().map(|id| Id(kept.partition_point(|other| other < id))).collect();
        let operations = kept.iter().map(|&id| Operation { inputs: renumber(&self[id].inputs), ..self[id].clone() });
        Self { operations: operations.collect(), outputs: renumber(outputs), ..Self::default() }
    }
}
