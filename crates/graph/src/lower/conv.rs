//! Convolutions and matrix products.

use tilewright_core::conv::{Geometry, Padding, Role};
use tilewright_core::map::{BinaryOp, Expr, broadcast_shapes};
use tilewright_core::{ConvParams, DType, Dims, Result, ensure};

use super::{Call, Operator};
use crate::network::{Op, Reindex};
use crate::{Convolution, Id, Kernel};

pub const OPERATORS: &[Operator] = &[
    Operator::new("Conv", |call| convolution(call, false)),
    Operator::new("ConvTranspose", |call| convolution(call, true)),
    Operator::new("Gemm", gemm),
    Operator::new("MatMul", |call| call.inputs().and_then(|[a, b]| matmul(call, a, b))),
];

/// How a window slides along one axis.
#[derive(Clone, Copy)]
pub struct Window {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub low: usize,
    pub high: usize,
}

impl Window {
    pub fn span(&self) -> usize {
        (self.kernel.max(1) - 1) * self.dilation + 1
    }

    fn share_padding(&mut self, total: usize, odd_at_end: bool) {
        self.low = if odd_at_end { total / 2 } else { total - total / 2 };
        self.high = total - self.low;
    }
}

pub fn auto_pad<'a>(call: &Call<'a>) -> Result<&'a str> {
    call.choice("auto_pad", &["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"])
}

/// The windows over these spatial axes, from the attributes that convolutions and pools share.
pub fn windows(call: &Call, field: &[usize], kernel: &[usize]) -> Result<Vec<Window>> {
    let (rank, auto_pad) = (field.len(), auto_pad(call)?);
    let (strides, dilations) = (call.lengths("strides", rank, 1)?, call.lengths("dilations", rank, 1)?);
    // The builder gives one pair for every axis.
    let pairs = if call.ints("pads")?.is_some_and(|pads| pads.len() == 2) { 1 } else { rank };
    let pads = call.lengths("pads", 2 * pairs, 0)?;
    let window = |axis: usize| {
        let (low, high) = (pads[axis % pairs], pads[pairs + axis % pairs]);
        let mut window = Window { kernel: kernel[axis], stride: strides[axis], dilation: dilations[axis], low, high };
        let reach = field[axis].div_ceil(window.stride).saturating_sub(1) * window.stride + window.span();
        match auto_pad {
            "NOTSET" => {}
            "VALID" => window.share_padding(0, true),
            same => window.share_padding(reach.saturating_sub(field[axis]), same == "SAME_UPPER"),
        }
        window
    };
    Ok((0..rank).map(window).collect())
}

/// Sets the padding of a transposed convolution that is given its result's size, and returns its output padding.
fn fit_transposed(call: &Call, field: &[usize], windows: &mut [Window]) -> Result<Dims<usize>> {
    let (rank, auto_pad) = (field.len(), auto_pad(call)?);
    let mut extra = call.lengths("output_padding", rank, 0)?;
    let wanted: Dims<usize> = match call.ints("output_shape")?.map(|given| given.len()) {
        // Some exporters include the batch and the channels.
        Some(len) if len == rank + 2 => call.lengths("output_shape", len, 0)?[2..].into(),
        Some(1..) => call.lengths("output_shape", rank, 0)?,
        _ if auto_pad.starts_with("SAME") => field.iter().zip(&*windows).map(|(size, w)| size * w.stride).collect(),
        _ => return Ok(extra),
    };
    for (axis, window) in windows.iter_mut().enumerate() {
        let full = (field[axis].saturating_sub(1) * window.stride).saturating_add(window.span() + extra[axis]);
        window.share_padding(full.saturating_sub(wanted[axis]), auto_pad == "SAME_UPPER");
        extra[axis] += wanted[axis].saturating_sub(full);
    }
    Ok(extra)
}

fn convolution(call: &mut Call, transposed: bool) -> Result<Id> {
    let [x, w] = call.inputs()?;
    let inputs: Vec<_> = [x, w].into_iter().chain(call.optional(2)).collect();
    call.expect_floats(&inputs)?;
    let (x_shape, w_shape) = (call.shape_of_rank(x, 3)?, call.shape(w));
    ensure!(w_shape.len() == x_shape.len(), "the input has shape {x_shape:?}, but the weights have {w_shape:?}");
    let (field, kernel) = (&x_shape[2..], &w_shape[2..]);
    if let Some(stated) = call.ints("kernel_shape")? {
        let agrees = stated.iter().copied().eq(kernel.iter().map(|&size| size as i64));
        ensure!(agrees, "kernel_shape is {stated:?}, but the weights have shape {w_shape:?}");
    }
    let mut windows = windows(call, field, kernel)?;
    let output_padding = if transposed { fit_transposed(call, field, &mut windows)? } else { Dims::from_elem(0, 1) };
    let geometry = Geometry {
        stride: windows.iter().map(|window| window.stride).collect(),
        padding: Padding::Explicit(windows.iter().map(|window| (window.low, window.high)).collect()),
        dilation: windows.iter().map(|window| window.dilation).collect(),
        groups: call.count("group", Some(1))?,
        transposed,
        output_padding,
    };
    let params = ConvParams::from_shapes(&x_shape, &w_shape, &geometry)?;
    let shape = params.shape(Role::Output);
    if let Some(bias) = call.optional(2).map(|bias| call.shape(bias)) {
        ensure!(bias[..] == [shape[1]], "the bias has shape {bias:?}, but there are {} output channels", shape[1]);
    }
    let convolution = Convolution { bias: inputs.len() > 2, ..Convolution::bare(params) };
    call.kernel(Kernel::Conv(convolution), &inputs, &shape, DType::F32)
}

/// NumPy's product: stacks broadcast, and a vector is a matrix with one row or column.
fn matmul(call: &mut Call, a: Id, b: Id) -> Result<Id> {
    call.expect_floats(&[a, b])?;
    let (a_shape, b_shape) = (call.shape_of_rank(a, 1)?, call.shape_of_rank(b, 1)?);
    let (a_stack, a_matrix) = a_shape.split_at(a_shape.len().saturating_sub(2));
    let (b_stack, b_matrix) = b_shape.split_at(b_shape.len().saturating_sub(2));
    let ((rows, inner), (b_inner, columns)) = (a_matrix.split_at(a_matrix.len() - 1), b_matrix.split_at(1));
    ensure!(inner == b_inner, "shapes {a_shape:?} and {b_shape:?} do not multiply");
    let stack = broadcast_shapes([a_stack, b_stack])?;
    let shape = [&stack, rows, columns].concat();
    crate::check_size(DType::F32, &shape)?;
    let [count, rows, inner, columns] = [&stack, rows, inner, columns].map(|axes| axes.iter().product::<usize>());
    if shape.contains(&0) || inner == 0 {
        return call.filled(0.0, DType::F32, &shape);
    }
    let layer = |batch, groups, transposed_weights| {
        let (in_channels_per_group, out_channels_per_group, axes) = (inner, columns, vec![]);
        let params =
            ConvParams { batch, groups, in_channels_per_group, out_channels_per_group, axes, transposed_weights };
        Kernel::Conv(Convolution::bare(params))
    };
    let product = if b_stack.iter().all(|&length| length == 1) {
        let (x, w) = (call.reshape(a, &[count * rows, inner])?, call.reshape(b, &[inner, columns])?);
        // The layer takes the weights as they are stored, so that packing them needs no copy.
        let by_columns = matches!(call[w].op, Op::View(Reindex::Transpose(_)));
        let w = if by_columns { call.swap_axes(w, 0, 1)? } else { w };
        call.kernel(layer(count * rows, 1, !by_columns), &[x, w], &[count * rows, columns], DType::F32)?
    } else {
        let mut stacked = |id, own: &[usize], matrix: [usize; 2], order: [usize; 3]| {
            let id = call.reshape(id, &[own, &matrix].concat())?;
            let id = call.expand(id, &[&stack[..], &matrix].concat())?;
            let id = call.reshape(id, &[count, matrix[0], matrix[1]])?;
            call.transpose(id, &order)
        };
        let operands =
            [stacked(a, a_stack, [rows, inner], [1, 0, 2])?, stacked(b, b_stack, [inner, columns], [0, 2, 1])?];
        let product = call.kernel(layer(rows, count, false), &operands, &[rows, count, columns], DType::F32)?;
        call.swap_axes(product, 0, 1)?
    };
    call.reshape(product, &shape)
}

fn gemm(call: &mut Call) -> Result<Id> {
    let [mut a, mut b] = call.inputs()?;
    ensure!(call.rank(b) == 2, "B has shape {:?}, but must be a matrix", call[b].shape);
    for (operand, flag) in [(&mut a, "transA"), (&mut b, "transB")] {
        if let rank @ 2.. = call.rank(*operand)
            && call.flag(flag, false)?
        {
            *operand = call.swap_axes(*operand, rank - 2, rank - 1)?;
        }
    }
    let (alpha, beta) = (call.float("alpha")?.unwrap_or(1.0), call.float("beta")?.unwrap_or(1.0));
    let mut result = matmul(call, a, b)?;
    let shape = call.shape(result);
    if alpha != 1.0 {
        let alpha = call.filled(alpha, DType::F32, &[])?;
        result = call.binary(BinaryOp::Mul, result, alpha)?;
    }
    if let Some(c) = call.optional(2).filter(|_| beta != 0.0) {
        call.expand(c, &shape)?;
        let c = if beta == 1.0 { c } else { call.map(Expr::input(0) * beta, &[c], DType::F32)? };
        result = call.binary(BinaryOp::Add, result, c)?;
    }
    Ok(result)
}
