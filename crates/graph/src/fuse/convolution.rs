//! Taking into a convolution the padding before it, and the scale, bias, residual and activation after it.

use tilewright_core::conv::OperandStage;
use tilewright_core::map::{BinaryOp, Node, UnaryOp};
use tilewright_core::{DType, Dims, Layout, Result};

use super::Rewriter;
use crate::network::{Network, Op, Operation, Reindex};
use crate::{Convolution, Id, Kernel, strides};

/// Makes zeros that were joined to the input along a spatial axis part of the layer's own padding.
pub fn absorb_padding(rewriter: &mut Rewriter, operation: &Operation) -> Result<Option<Id>> {
    let Op::Kernel(Kernel::Conv(convolution)) = &operation.op else { return Ok(None) };
    let (mut convolution, mut inputs, network) = (convolution.clone(), operation.inputs.clone(), &rewriter.network);
    while let Op::Concat(axis @ 2..) = network[inputs[0]].op
        && let Some(spatial) = convolution.params.axes.get_mut(axis - 2)
        && let OperandStage { truncate_lower: 0, truncate_upper: 0, dilation: 1, flip: false, .. } = spatial.input
    {
        let parts = &network[inputs[0]].inputs;
        let mut data = (0..parts.len()).filter(|&at| rewriter.number(parts[at]) != Some(0.0));
        let (Some(at), None) = (data.next(), data.next()) else { break };
        let length = |parts: &[Id]| parts.iter().map(|&part| network[part].shape[axis]).sum::<usize>();
        spatial.input.pad_lower += length(&parts[..at]);
        spatial.input.pad_upper += length(&parts[at + 1..]);
        (spatial.input_size, inputs[0]) = (length(&parts[at..=at]), parts[at]);
    }
    rewriter.network.kernel(Kernel::Conv(convolution), &inputs, &operation.shape, operation.dtype).map(Some)
}

/// Scales the weights in place of the input, where a gate such as squeeze-and-excitation's scales one sample's channels.
pub fn absorb_gate(rewriter: &mut Rewriter, operation: &Operation) -> Result<Option<Id>> {
    /// The weights are then not packed ahead, so they must be this much smaller than the input.
    const WORTHWHILE: usize = 4;
    let Op::Kernel(Kernel::Conv(Convolution { params, .. })) = &operation.op else { return Ok(None) };
    let (network, mut inputs) = (&mut rewriter.network, operation.inputs.clone());
    let gated = &network[inputs[0]];
    let (Op::Kernel(Kernel::Map(expr)), &[a, b]) = (&gated.op, &gated.inputs[..]) else { return Ok(None) };
    let (x, gate) = if network.len(a) > network.len(b) { (a, b) } else { (b, a) };
    let mut per_channel = Dims::from_elem(1, gated.shape.len());
    per_channel[1] = params.in_channels_per_group;
    let suits = expr.nodes() == [Node::Input(0), Node::Input(1), Node::Binary(BinaryOp::Mul)]
        && (params.groups, params.transposed_weights) == (1, false)
        && (&network[x].shape, &network[gate].shape) == (&gated.shape, &per_channel)
        && WORTHWHILE * network.len(inputs[1]) <= network.len(x);
    if !suits || rewriter.shared[inputs[0].0] || rewriter.cache_bytes.is_none() {
        return Ok(None);
    }
    network.origin = gated.origin;
    // Stored with the output channels adjacent, which is how the lanes run.
    let last = network.rank(inputs[1]) - 1;
    let (weights, gate) = (network.swap_axes(inputs[1], 0, last)?, network.swap_axes(gate, 0, last)?);
    let shape = network.shape(weights);
    let weights = network.kernel(Kernel::Cast(Default::default()), &[weights], &shape, DType::F32)?;
    let scaled = network.binary(BinaryOp::Mul, weights, gate)?;
    (inputs[0], inputs[1]) = (x, network.swap_axes(scaled, 0, last)?);
    network.add_like(operation, &inputs).map(Some)
}

/// A convolution whose result has one reader, which may see it reshaped or transposed.
struct Producer {
    operation: Operation,
    convolution: Convolution,
    /// From the reader back to the convolution.
    views: Vec<Id>,
}

impl Producer {
    fn behind(rewriter: &Rewriter, mut id: Id) -> Option<Self> {
        let mut views = Vec::new();
        while !rewriter.shared[id.0] && !rewriter.network[id].constant {
            let operation = &rewriter.network[id];
            match &operation.op {
                Op::View(Reindex::Reshape | Reindex::Transpose(_)) => views.push(id),
                Op::Kernel(Kernel::Conv(convolution))
                    if convolution.activation.is_none() && !convolution.is_stack() =>
                {
                    return Some(Self { operation: operation.clone(), convolution: convolution.clone(), views });
                }
                _ => break,
            }
            id = operation.inputs[0];
        }
        None
    }

    /// Whether an operand of a reader with this shape is one number, or one for each of the convolution's channels.
    fn sees_per_channel(&self, network: &Network, operand: Id, shape: &[usize]) -> Option<bool> {
        let mut layout = Layout::contiguous(&network[operand].shape).ok()?.broadcast_to(shape).ok()?;
        for &view in &self.views {
            layout = match &network[view].op {
                Op::View(Reindex::Transpose(order)) => strides::transposed(&layout, &strides::inverse(order)).ok()?,
                _ => strides::reshaped(&layout, &network[network[view].inputs[0]].shape)?,
            };
        }
        Some(layout.strides().iter().enumerate().all(|(axis, &stride)| stride == 0 || (axis, stride) == (1, 1)))
    }

    /// Takes in `result op vector`, where the vector has a value for each channel.
    fn fold(&mut self, network: &mut Network, op: BinaryOp, vector: Id) -> Result<()> {
        let (inputs, params) = (&mut self.operation.inputs, &self.convolution.params);
        if matches!(op, BinaryOp::Mul | BinaryOp::Div) {
            let (shape, outputs) = (network.shape(inputs[1]), params.out_channels_per_group);
            let (grouped, own) = match params.transposed_weights {
                true => ([params.groups, params.in_channels_per_group, outputs], [params.groups, 1, outputs]),
                false => ([params.groups, outputs, params.in_channels_per_group], [params.groups, outputs, 1]),
            };
            let weights = network.reshape(inputs[1], &[&grouped, &shape[2..]].concat())?;
            let factors = network.reshape(vector, &[&own[..], &Dims::from_elem(1, shape.len() - 2)].concat())?;
            inputs[1] = network.binary(op, weights, factors).and_then(|scaled| network.reshape(scaled, &shape))?;
        } else if !std::mem::replace(&mut self.convolution.bias, true) {
            inputs.insert(2, network.filled(0.0, DType::F32, &network.shape(vector))?);
        }
        if self.convolution.bias {
            inputs[2] = network.binary(op, inputs[2], vector)?;
        }
        Ok(())
    }

    /// Takes in `result op operand`, if it can.
    fn absorb(&mut self, network: &mut Network, op: BinaryOp, operand: Id, shape: &[usize]) -> Result<bool> {
        let per_channel = self.sees_per_channel(network, operand, shape) == Some(true);
        let can_scale = !self.convolution.residual && network[self.operation.inputs[1]].constant;
        let folds =
            matches!(op, BinaryOp::Add | BinaryOp::Sub) || can_scale && matches!(op, BinaryOp::Mul | BinaryOp::Div);
        if per_channel && folds && network[operand].constant {
            let flat = network.reshape(operand, &[network.len(operand)])?;
            let vector = network.expand(flat, &self.operation.shape[1..2])?;
            return self.fold(network, op, vector).map(|()| true);
        }
        if op != BinaryOp::Add || self.convolution.residual || network[operand].shape[..] != *shape {
            return Ok(false);
        }
        let undo = |residual, &view: &Id| match network[view].op.clone() {
            Op::View(Reindex::Transpose(order)) => network.transpose(residual, &strides::inverse(&order)),
            _ => network.reshape(residual, &network.shape(network[view].inputs[0])),
        };
        self.operation.inputs.push(self.views.iter().try_fold(operand, undo)?);
        self.convolution.residual = true;
        Ok(true)
    }

    /// Adds the convolution as it now is, and the views of it.
    fn add_to(self, network: &mut Network) -> Result<Id> {
        let operation = Operation { op: Op::Kernel(Kernel::Conv(self.convolution)), ..self.operation };
        let result = network.add_like(&operation, &operation.inputs)?;
        self.views.iter().rev().try_fold(result, |result, &view| network.add_like(&network[view].clone(), &[result]))
    }
}

/// Moves an activation, a sum or a scaling into the convolution that gives its operand.
pub fn absorb_map(rewriter: &mut Rewriter, operation: &Operation) -> Result<Option<Id>> {
    let Op::Kernel(Kernel::Map(expr)) = &operation.op else { return Ok(None) };
    let whole = |id: Id| rewriter.network[id].shape == operation.shape && rewriter.network.len(id) > 0;
    let producer = |id: Id| Producer::behind(rewriter, id).filter(|_| whole(id) && operation.dtype == DType::F32);
    match (expr.nodes(), &operation.inputs[..]) {
        ([Node::Input(0), Node::Unary(UnaryOp::Activation(activation))], &[x]) => {
            let Some(mut producer) = producer(x) else { return Ok(None) };
            producer.convolution.activation = Some(*activation);
            producer.add_to(&mut rewriter.network).map(Some)
        }
        (&[Node::Input(0), Node::Input(1), Node::Binary(op)], &[a, b]) => {
            let commutes = matches!(op, BinaryOp::Add | BinaryOp::Mul);
            let sides = if commutes { vec![(a.max(b), a.min(b)), (a.min(b), a.max(b))] } else { vec![(a, b)] };
            let candidates: Vec<_> =
                sides.into_iter().filter_map(|(own, other)| Some((producer(own)?, other))).collect();
            for (mut producer, other) in candidates {
                if producer.absorb(&mut rewriter.network, op, other, &operation.shape)? {
                    return producer.add_to(&mut rewriter.network).map(Some);
                }
            }
            Ok(None)
        }
        _ => Ok(None),
    }
}
