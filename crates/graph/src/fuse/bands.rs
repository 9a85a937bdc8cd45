//! Running a chain of pointwise, depthwise and pointwise convolutions a band of rows at a time.
//!
//! It pays only where the tensors between them would leave the last cache: smaller bands gain nothing from the second
//! cache, and cost the threads more meetings.

use tilewright_core::conv::{Axis, Role};
use tilewright_core::{DType, Result};

use super::Rewriter;
use crate::network::{Network, Op, Operation};
use crate::{Convolution, Id, Kernel};

/// Rows at a band's edge are computed twice, which thinner bands would not repay.
const FEWEST_ROWS: usize = 4;

/// The convolution, if its rows depend on the input's as those of an ordinary layer do.
fn ordinary(operation: &Operation) -> Option<&Convolution> {
    let Op::Kernel(Kernel::Conv(convolution)) = &operation.op else { return None };
    let rows = convolution.params.axes.first().filter(|_| !convolution.params.transposed_weights)?;
    (rows.input.pad_lower.max(rows.input.pad_upper) < rows.staged_kernel_size()).then_some(convolution)
}

fn is_pointwise(operation: &Operation) -> bool {
    let plain = |axis: &Axis| *axis == Axis::plain(axis.input_size, 1);
    ordinary(operation).is_some_and(|convolution| convolution.params.axes.iter().all(plain))
}

/// Adds the rows `start..end` of the first of `chain`, whose others each give the input of the one before.
fn band(network: &mut Network, chain: &[Operation], start: usize, end: usize) -> Result<Id> {
    let (operation, mut inputs) = (&chain[0], chain[0].inputs.clone());
    let mut convolution = ordinary(operation).expect("chains hold ordinary convolutions").clone();
    let rows = &mut convolution.params.axes[0];
    let (stride, low) = (rows.output.stride, rows.input.pad_lower);
    let padded = start * stride..(end - 1) * stride + rows.staged_kernel_size();
    let (first, last) = (padded.start.saturating_sub(low), (padded.end - low).min(rows.input_size));
    (rows.input_size, rows.input.pad_lower, rows.input.pad_upper) =
        (last - first, first + low - padded.start, padded.end - low - last);
    inputs[0] = match &chain[1..] {
        [] => network.slice(inputs[0], 2, first, last - first, 1)?,
        earlier => band(network, earlier, first, last)?,
    };
    if let Some(residual) = inputs.last_mut().filter(|_| convolution.residual) {
        *residual = network.slice(*residual, 2, start, end - start, 1)?;
    }
    let shape = convolution.params.shape(Role::Output);
    network.origin = operation.origin;
    network.kernel(Kernel::Conv(convolution), &inputs, &shape, DType::F32)
}

pub fn split_chain(rewriter: &mut Rewriter, operation: &Operation) -> Result<Option<Id>> {
    let source = |reader: &Operation| {
        let id = reader.inputs[0];
        Some(&rewriter.network[id]).filter(|source| !rewriter.shared[id.0] && !source.constant)
    };
    let is_depthwise =
        |operation: &&Operation| ordinary(operation).is_some_and(|each| each.params.in_channels_per_group == 1);
    let Some((cache_bytes, depthwise)) = rewriter
        .cache_bytes
        .filter(|_| is_pointwise(operation))
        .and_then(|bytes| Some((bytes, source(operation).filter(is_depthwise)?)))
    else {
        return Ok(None);
    };
    let expansion = source(depthwise).filter(|source| is_pointwise(source));
    let chain: Vec<Operation> = [operation, depthwise].into_iter().chain(expansion).cloned().collect();
    let between: usize = chain[1..].iter().map(|each| each.shape.iter().product::<usize>() * size_of::<f32>()).sum();
    let rows = operation.shape[2];
    let count = between.div_ceil(cache_bytes.div_ceil(8)).min(rows / FEWEST_ROWS);
    if between <= cache_bytes / 2 || count < 2 {
        return Ok(None);
    }
    let bands = (0..count).map(|at| band(&mut rewriter.network, &chain, at * rows / count, (at + 1) * rows / count));
    let bands: Vec<_> = bands.collect::<Result<_>>()?;
    rewriter.network.concat(&bands, 2).map(Some)
}
