//! Choosing each tensor's order of axes in memory, with a buffer of its own for each.
//!
//! Convolutions write channels last, and everything else keeps the order that it is given. Transposing and slicing
//! only change strides; a copy is made where a reshape or a kernel cannot work on what is there.

use tilewright_core::{Cast, DType, Dims, Error, Layout, MemoryOrder, Result};

use super::{Buffer, Place, Step};
use crate::network::{Network, Op, Operation, Reindex};
use crate::strides::{axis_order, dense, reshaped, transposed};
use crate::{Argument, Id, Kernel};

/// With fewer elements than this along it, an axis is not worth a copy to put it in the lanes of a vector.
const FEWEST_LANES: usize = 3;

struct Builder {
    steps: Vec<Step>,
    /// The tensor that fills each temporary.
    wholes: Vec<Place>,
    node: Option<usize>,
}

/// The steps, and the tensor that fills each temporary.
pub fn steps(network: &Network, arguments: &[Argument], folds: bool) -> Result<(Vec<Step>, Vec<Place>)> {
    let mut builder = Builder { steps: vec![], wholes: vec![], node: None };
    let mut places: Vec<Place> = Vec::new();
    for ((index, operation), wanted) in network.operations.iter().enumerate().zip(wanted_orders(network)) {
        let inputs: Vec<_> = operation.inputs.iter().map(|id| places[id.0].clone()).collect();
        let (shape, dtype) = (&operation.shape[..], operation.dtype);
        let folded = || Ok::<_, Error>(whole(Buffer::Constant(Id(index)), Layout::contiguous(shape)?, dtype));
        builder.node = operation.origin;
        places.push(match &operation.op {
            &Op::Input(number) => match &arguments[number] {
                Argument::Layout(layout) => whole(Buffer::Input(number), layout.clone(), dtype),
                Argument::Values(_) => folded()?,
            },
            Op::View(reindex) => match view(&inputs[0], reindex, shape)? {
                Some(place) => place,
                None if folds && operation.constant => folded()?,
                None => builder.reshape_by_copy(&inputs[0], shape, wanted)?,
            },
            Op::Constant(_) => folded()?,
            _ if folds && operation.constant => folded()?,
            &Op::Concat(axis) => builder.concat(&inputs, axis, operation, wanted)?,
            Op::Kernel(kernel) => builder.kernel(kernel, inputs, operation)?,
        });
    }
    builder.node = None;
    for (number, id) in network.outputs.iter().enumerate() {
        let place = &places[id.0];
        builder.copy(place, whole(Buffer::Output(number), Layout::contiguous(place.layout.shape())?, place.dtype));
    }
    builder.steps.retain(|step| !step.output.layout.is_empty());
    Ok((builder.steps, builder.wholes))
}

fn whole(buffer: Buffer, layout: Layout, dtype: DType) -> Place {
    Place { buffer, origin: layout.span().start.unsigned_abs(), layout, dtype }
}

/// Channels last for each tensor that reaches a convolution or a pool with its axes as they are.
fn wanted_orders(network: &Network) -> Vec<MemoryOrder> {
    let mut wanted = vec![MemoryOrder::ChannelsFirst; network.operations.len()];
    for (index, operation) in network.operations.iter().enumerate().rev() {
        let sources = match &operation.op {
            Op::Kernel(Kernel::Conv(convolution)) if !convolution.params.axes.is_empty() => &operation.inputs[..1],
            Op::Kernel(Kernel::Resample(_)) => &operation.inputs,
            Op::Kernel(Kernel::Map(_) | Kernel::Cast(_)) | Op::Concat(_) | Op::View(Reindex::Slice { .. })
                if wanted[index] == MemoryOrder::ChannelsLast =>
            {
                &operation.inputs
            }
            _ => continue,
        };
        sources.iter().for_each(|source| wanted[source.0] = MemoryOrder::ChannelsLast);
    }
    wanted
}

/// The view's place, unless it needs a copy.
fn view(of: &Place, reindex: &Reindex, shape: &[usize]) -> Result<Option<Place>> {
    let (mut origin, old) = (of.origin, &of.layout);
    let layout = match *reindex {
        Reindex::Reshape => reshaped(old, shape),
        Reindex::Transpose(ref order) => Some(transposed(old, order)?),
        Reindex::Expand => Some(old.broadcast_to(shape)?),
        Reindex::Slice { axis, start, step } => {
            let mut strides = Dims::from_slice(old.strides());
            origin = origin.wrapping_add_signed(start as isize * strides[axis]);
            strides[axis] *= step;
            Some(Layout::new(shape, &strides)?)
        }
    };
    Ok(layout.map(|layout| Place { origin, layout, ..of.clone() }))
}

/// The order of the input that has the most distinct elements, among those of this rank; one that varies if as large.
fn leading_order(inputs: &[Place], rank: usize) -> Option<Dims<usize>> {
    let distinct = |place: &&Place| -> usize {
        place.layout.shape().iter().zip(place.layout.strides()).filter(|axis| *axis.1 != 0).map(|axis| axis.0).product()
    };
    let size = |place: &&Place| (distinct(place), !matches!(place.buffer, Buffer::Constant(_)));
    let candidates = inputs.iter().filter(|place| place.layout.shape().len() == rank);
    candidates.rev().max_by_key(size).map(|place| axis_order(&place.layout))
}

impl Builder {
    fn temporary(&mut self, layout: Layout, dtype: DType) -> Place {
        let place = whole(Buffer::Temporary(self.wholes.len()), layout, dtype);
        self.wholes.push(place.clone());
        place
    }

    fn copy(&mut self, from: &Place, output: Place) {
        self.steps.push(Step {
            kernel: Kernel::Cast(Cast::default()),
            inputs: vec![from.clone()],
            output,
            node: self.node,
        });
    }

    /// Gives an axis unit stride, by a copy if need be, and returns the order of the axes.
    fn make_innermost(&mut self, place: &mut Place, axis: usize) -> Result<Dims<usize>> {
        let mut order = axis_order(&place.layout);
        order.retain(|other| *other != axis);
        order.push(axis);
        if place.layout.shape()[axis] > 1 && place.layout.strides()[axis] != 1 {
            let copy = self.temporary(dense(place.layout.shape(), &order)?, place.dtype);
            self.copy(&std::mem::replace(place, copy.clone()), copy);
        }
        Ok(order)
    }

    fn reshape_by_copy(&mut self, from: &Place, shape: &[usize], wanted: MemoryOrder) -> Result<Place> {
        let old_shape = from.layout.shape();
        let preferred = Layout::dense(shape, wanted)?;
        let (layout, seen) = match reshaped(&preferred, old_shape) {
            Some(seen) => (preferred, seen),
            None => (Layout::contiguous(shape)?, Layout::contiguous(old_shape)?),
        };
        let place = self.temporary(layout, from.dtype);
        self.copy(from, Place { layout: seen, ..place.clone() });
        Ok(place)
    }

    fn concat(&mut self, parts: &[Place], axis: usize, operation: &Operation, wanted: MemoryOrder) -> Result<Place> {
        let shape = &operation.shape;
        let order = leading_order(parts, shape.len()).filter(|_| wanted == MemoryOrder::ChannelsFirst);
        // A part with one element along the axis has no stride there, and so says nothing of its place in the order.
        let order = order.filter(|_| parts.iter().any(|part| part.layout.strides()[axis] != 0));
        let layout = order.map_or_else(|| Layout::dense(shape, wanted), |order| dense(shape, &order))?;
        let (joined, mut start) = (self.temporary(layout, operation.dtype), 0);
        for part in parts {
            let share = view(&joined, &Reindex::Slice { axis, start, step: 1 }, part.layout.shape())?;
            share.into_iter().for_each(|share| self.copy(part, share));
            start += part.layout.shape()[axis];
        }
        Ok(joined)
    }

    fn kernel(&mut self, kernel: &Kernel, mut inputs: Vec<Place>, operation: &Operation) -> Result<Place> {
        let (shape, rank) = (&operation.shape, operation.shape.len());
        let order: Dims<usize> = match kernel {
            Kernel::Conv(convolution) if convolution.is_stack() => [1, 0, 2][..].into(),
            Kernel::Conv(_) => [0].into_iter().chain(2..rank).chain([1]).collect(),
            Kernel::Rows(_) => {
                inputs[1..].iter_mut().try_for_each(|vector| self.make_innermost(vector, 0).map(drop))?;
                self.make_innermost(&mut inputs[0], rank - 1)?
            }
            Kernel::Resample(resampling) => {
                let order = axis_order(&inputs[0].layout);
                match order.iter().rfind(|&&axis| resampling.axes[axis].is_none() && shape[axis] >= FEWEST_LANES) {
                    Some(&lanes) => self.make_innermost(&mut inputs[0], lanes)?,
                    None => order,
                }
            }
            Kernel::Gather(_) => (0..rank).collect(),
            Kernel::Map(_) | Kernel::Cast(_) | Kernel::Reduce(_) => {
                leading_order(&inputs, rank).unwrap_or_else(|| (0..rank).collect())
            }
        };
        let output = self.temporary(dense(shape, &order)?, operation.dtype);
        self.steps.push(Step { kernel: kernel.clone(), inputs, output: output.clone(), node: self.node });
        Ok(output)
    }
}
