//! Layers from the arguments that deep-learning frameworks use.

use smallvec::smallvec;

use super::params::check_lengths;
use super::{Axis, ConvParams};
use crate::{Dims, Error, Result, ensure};

/// A convolution's settings as PyTorch names them. A list has one entry per spatial axis, or one for all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// The step between outputs, or between inputs if transposed.
    pub stride: Dims<usize>,
    /// Zeros around the input, or outputs dropped if transposed.
    pub padding: Padding,
    /// The step between the kernel's taps.
    pub dilation: Dims<usize>,
    /// Independent convolutions side by side along the channels.
    pub groups: usize,
    /// Whether this is the transposed convolution, with weights `(in, out / groups, *kernel)`.
    pub transposed: bool,
    /// Outputs added at the end of a transposed convolution's axes.
    pub output_padding: Dims<usize>,
}

/// How much padding each spatial axis gets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    /// `(low, high)` amounts.
    Explicit(Dims<(usize, usize)>),
    /// Enough that the output's length is the input's divided by the stride, rounded up, or times the stride if
    /// transposed. An odd element goes at the end.
    Same,
}

impl Padding {
    /// The same amount on both sides of every axis.
    pub fn all(amount: usize) -> Self {
        Self::Explicit(smallvec![(amount, amount)])
    }
}

impl Default for Geometry {
    fn default() -> Self {
        Self {
            stride: smallvec![1],
            padding: Padding::all(0),
            dilation: smallvec![1],
            groups: 1,
            transposed: false,
            output_padding: smallvec![0],
        }
    }
}

impl Geometry {
    fn axis(&self, index: usize, rank: usize, input_size: usize, kernel_size: usize) -> Result<Axis> {
        let stride = entry("stride", &self.stride, index, rank)?;
        let dilation = entry("dilation", &self.dilation, index, rank)?;
        let extra = entry("output_padding", &self.output_padding, index, rank)?;
        ensure!(stride > 0, "the stride on axis {index} is 0; it must be at least 1");
        ensure!(dilation > 0, "the dilation on axis {index} is 0; it must be at least 1");
        ensure!(self.transposed || extra == 0, "output_padding is {extra}, but only a transposed convolution has it");
        check_lengths("layer", index, &[input_size, kernel_size, stride, dilation, extra])?;

        let mut axis = Axis::plain(input_size, kernel_size);
        axis.kernel.dilation = dilation;
        let span = axis.staged_kernel_size();
        check_lengths("kernel", index, &[span])?;
        let halves = |total: usize| (total / 2, total - total / 2);
        let (low, high) = match &self.padding {
            Padding::Explicit(amounts) => entry("padding", amounts, index, rank)?,
            Padding::Same if self.transposed => halves((span + extra).saturating_sub(stride)),
            Padding::Same => halves(span.saturating_sub((input_size + stride - 1) % stride + 1)),
        };
        check_lengths("padding", index, &[low, high])?;
        if !self.transposed {
            (axis.input.pad_lower, axis.input.pad_upper, axis.output.stride) = (low, high, stride);
            return Ok(axis);
        }

        let extra = if self.padding == Padding::Same { extra.max(stride.saturating_sub(span)) } else { extra };
        (axis.input.dilation, axis.kernel.flip) = (stride, true);
        let full = axis.staged_input_size().saturating_add(span + extra).saturating_sub(1);
        ensure!(low + high < full, "padding of {low} and {high} on axis {index} leaves none of the {full} outputs");
        (axis.input.pad_lower, axis.input.pad_upper) = (span.saturating_sub(1), span.saturating_sub(1) + extra);
        (axis.output.truncate_lower, axis.output.truncate_upper) = (low, high);
        Ok(axis)
    }
}

fn entry<T: Copy + std::fmt::Debug>(name: &str, list: &[T], index: usize, rank: usize) -> Result<T> {
    match list {
        [all] => Ok(*all),
        _ if list.len() == rank => Ok(list[index]),
        _ => Err(Error::Invalid(format!("{name} is {list:?}; give one value, or one for each of {rank} spatial axes"))),
    }
}

impl ConvParams {
    /// The layer that takes an input and weights of these shapes.
    pub fn from_shapes(x: &[usize], w: &[usize], geometry: &Geometry) -> Result<Self> {
        let groups = geometry.groups;
        ensure!(groups > 0, "groups is 0; it must be at least 1");
        ensure!(x.len() >= 2, "x has shape {x:?}, but needs (batch, channels, *spatial)");
        ensure!(w.len() == x.len(), "x has shape {x:?} and w has shape {w:?}; they need the same number of axes");
        ensure!(
            w[0].is_multiple_of(groups),
            "w has shape {w:?}, whose first axis does not divide into {groups} groups"
        );
        let (inputs, outputs) = if geometry.transposed { (w[0] / groups, w[1]) } else { (w[1], w[0] / groups) };
        ensure!(
            inputs.checked_mul(groups) == Some(x[1]),
            "x of shape {x:?} has {} channels, but w of shape {w:?} takes {groups} group(s) of {inputs}",
            x[1]
        );
        let rank = x.len() - 2;
        let params = Self {
            batch: x[0],
            groups,
            in_channels_per_group: inputs,
            out_channels_per_group: outputs,
            axes: (0..rank).map(|d| geometry.axis(d, rank, x[d + 2], w[d + 2])).collect::<Result<_>>()?,
            transposed_weights: geometry.transposed,
        };
        params.validate()?;
        Ok(params)
    }
}
