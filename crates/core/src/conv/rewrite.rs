//! Transforms from a layer to another that computes the same values from rearranged tensors.

use std::mem::swap;

use super::{Axis, ConvParams, OperandStage, OutputStage};

/// One transform. Each keeps the products of its layer and adds none but with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rewrite {
    /// The layer whose forward pass is this one's input gradient, from `dy` and `w`. Needs a canonical layer.
    Backward,
    /// The layer whose forward pass is this one's weight gradient, from `x` and `dy`. Needs a canonical layer.
    WeightUpdate,
    /// Puts an axis of one element in front.
    AddAxis,
    /// Leaves an axis's input dilation and output padding until after the products; see [`Axis::can_defer_dilation`].
    DeferDilation(usize),
    /// The weights slide over the input no longer, but the input over the weights; batch and output channels trade places.
    Swap,
    /// Turns an axis's taps into input channels (im2col).
    Expand(usize),
    /// Turns a [plain](Axis::is_plain) axis into samples.
    AxisIntoBatch(usize),
    /// Turns the samples into more of a [plain](Axis::is_plain) axis.
    BatchIntoAxis(usize),
    /// Makes one group of this many, with block-diagonal weights.
    CombineGroups(usize),
    /// Adds zero groups, input channels and output channels, up to these counts.
    Pad([usize; 3]),
}

impl Rewrite {
    /// The layer after this transform.
    pub fn apply(self, layer: &ConvParams) -> ConvParams {
        let mut new = ConvParams { transposed_weights: false, ..layer.clone() };
        let ConvParams { batch, groups, in_channels_per_group: inputs, out_channels_per_group: outputs, axes, .. } =
            &mut new;
        match self {
            Self::Backward => {
                swap(inputs, outputs);
                axes.iter_mut().for_each(|axis| *axis = axis.backward().canonical());
            }
            Self::WeightUpdate => {
                swap(batch, inputs);
                axes.iter_mut().for_each(|axis| *axis = axis.weight_update().canonical());
            }
            Self::AddAxis => axes.insert(0, Axis::plain(1, 1)),
            Self::DeferDilation(axis) => (axes[axis].input.dilation, axes[axis].output) = (1, OutputStage::default()),
            Self::Swap => {
                swap(batch, outputs);
                axes.iter_mut().for_each(|axis| *axis = axis.swapped().canonical());
            }
            Self::Expand(axis) => {
                *inputs *= axes[axis].kernel.kept(axes[axis].kernel_size);
                axes[axis] = axes[axis].expanded();
            }
            Self::AxisIntoBatch(axis) => *batch *= std::mem::replace(&mut axes[axis].input_size, 1),
            Self::BatchIntoAxis(axis) => axes[axis].input_size *= std::mem::replace(batch, 1),
            Self::CombineGroups(factor) => {
                (*groups, *inputs, *outputs) = (groups.div_ceil(factor), *inputs * factor, *outputs * factor);
            }
            Self::Pad(counts) => [*groups, *inputs, *outputs] = counts,
        }
        new
    }
}

impl Axis {
    /// Whether each output comes from the input at the same place, so that the axis is no different from the batch.
    pub fn is_plain(&self) -> bool {
        self.staged_kernel_size() == 1
            && self.input_size > 0
            && self.input == OperandStage::default()
            && self.output == OutputStage::default()
    }

    /// Whether the input's dilation only puts zeros between the outputs.
    pub fn can_defer_dilation(&self) -> bool {
        let (input, output) = (&self.input, &self.output);
        input.dilation > 1
            && self.staged_kernel_size() == 1
            && output.stride == 1
            && [input.pad_lower, input.pad_upper, output.truncate_lower, output.truncate_upper] == [0; 4]
    }

    /// The axis after [`Rewrite::Expand`].
    pub fn expanded(&self) -> Self {
        Self::plain(self.output_size(), 1)
    }

    fn swapped(&self) -> Self {
        let overhang = self.slid_size() - 1;
        let input = OperandStage {
            pad_lower: self.kernel.pad_lower + overhang,
            pad_upper: self.kernel.pad_upper + overhang,
            flip: !self.kernel.flip,
            ..self.kernel
        };
        let kernel = OperandStage { flip: !self.input.flip, ..self.input };
        Self { input_size: self.kernel_size, kernel_size: self.input_size, input, kernel, output: self.output }
    }

    fn backward(&self) -> Self {
        let (overhang, flip) = (self.staged_kernel_size() - 1, self.input.flip);
        let mut input = self.output.undone(flip);
        input.pad_lower += overhang;
        input.pad_upper += overhang;
        let OperandStage { truncate_lower, truncate_upper, dilation, pad_lower, pad_upper, .. } = self.kernel;
        let kernel = OperandStage {
            truncate_lower: truncate_upper,
            truncate_upper: truncate_lower,
            dilation,
            pad_lower: pad_upper,
            pad_upper: pad_lower,
            flip: self.kernel.flip != flip,
        };
        Self {
            input_size: self.output_size(),
            kernel_size: self.kernel_size,
            input,
            kernel,
            output: self.input.undone(),
        }
    }

    fn weight_update(&self) -> Self {
        let flip = self.kernel.flip;
        Self {
            input_size: self.input_size,
            kernel_size: self.output_size(),
            input: OperandStage { flip: self.input.flip != flip, ..self.input },
            kernel: self.output.undone(flip),
            output: self.kernel.undone(),
        }
    }
}

impl OutputStage {
    /// The stage that spreads a stored output back over the sliding product.
    fn undone(&self, flip: bool) -> OperandStage {
        OperandStage {
            truncate_lower: self.pad_lower,
            truncate_upper: self.pad_upper,
            dilation: self.stride,
            pad_lower: self.truncate_lower,
            pad_upper: self.truncate_upper,
            flip,
        }
    }
}

impl OperandStage {
    /// The stage that picks the stored elements out of a staged operand, flip aside.
    fn undone(&self) -> OutputStage {
        OutputStage {
            truncate_lower: self.pad_lower,
            truncate_upper: self.pad_upper,
            stride: self.dilation,
            pad_lower: self.truncate_lower,
            pad_upper: self.truncate_upper,
        }
    }
}
