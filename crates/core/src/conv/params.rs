//! The general layer: one description for every convolution and matrix product.

use serde::{Deserialize, Serialize};

use super::schema::Schema;
use crate::{Dims, Layout, Result, ensure};

/// The longest that any axis may be at any stage. Products of two such lengths fit in an `i128` with room to spare.
pub(super) const MAX_LENGTH: usize = 1 << 40;
/// Planning for a tile machine takes twice as long with each spatial axis.
const MAX_AXES: usize = 8;

/// A convolution layer. Tensors are `(batch, channels, *spatial)` and weights `(out, in / groups, *kernel)`.
///
/// The fields are open so that transforms can rewrite them; everything that takes a layer from outside calls
/// [`validate`](Self::validate) first, and the other methods assume that it passed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Schema", into = "Schema")]
pub struct ConvParams {
    /// Samples.
    pub batch: usize,
    /// Independent convolutions side by side along the channels.
    pub groups: usize,
    /// Input channels in each group.
    pub in_channels_per_group: usize,
    /// Output channels in each group.
    pub out_channels_per_group: usize,
    /// The spatial axes, outermost first.
    pub axes: Vec<Axis>,
    /// Whether weights are stored as `(in, out / groups, *kernel)`, as a transposed convolution's are.
    pub transposed_weights: bool,
}

/// One spatial axis of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The stored input's length.
    pub input_size: usize,
    /// The stored kernel's length.
    pub kernel_size: usize,
    /// What happens to the input before the sliding product.
    pub input: OperandStage,
    /// What happens to the kernel before the sliding product.
    pub kernel: OperandStage,
    /// What happens to the sliding product's result.
    pub output: OutputStage,
}

/// An operand is truncated, dilated, padded and flipped, in that order. The added zeros are never multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperandStage {
    /// Elements dropped from the start.
    pub truncate_lower: usize,
    /// Elements dropped from the end.
    pub truncate_upper: usize,
    /// The distance between neighbours; 1 leaves no gaps.
    pub dilation: usize,
    /// Zeros added at the start.
    pub pad_lower: usize,
    /// Zeros added at the end.
    pub pad_upper: usize,
    /// Whether the result is reversed.
    pub flip: bool,
}

/// The result is truncated, strided and padded, in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OutputStage {
    /// Results dropped from the start.
    pub truncate_lower: usize,
    /// Results dropped from the end.
    pub truncate_upper: usize,
    /// One result in this many is kept.
    pub stride: usize,
    /// Zeros added at the start.
    pub pad_lower: usize,
    /// Zeros added at the end.
    pub pad_upper: usize,
}

/// One of a layer's three tensors; a gradient has the role of the tensor it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The input, `x`.
    Input,
    /// The weights, `w`.
    Weights,
    /// The output, `y`.
    Output,
}

/// Which of the three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// `y` from `x` and `w`.
    #[default]
    #[serde(rename = "fwd", alias = "forward")]
    Forward,
    /// `dx` from `dy` and `w`.
    InputGrad,
    /// `dw` from `x` and `dy`.
    WeightGrad,
}

impl Pass {
    /// The three passes.
    pub const ALL: [Self; 3] = [Self::Forward, Self::InputGrad, Self::WeightGrad];

    /// The roles of the first operand, the second operand and the result.
    pub const fn roles(self) -> [Role; 3] {
        match self {
            Self::Forward => [Role::Input, Role::Weights, Role::Output],
            Self::InputGrad => [Role::Output, Role::Weights, Role::Input],
            Self::WeightGrad => [Role::Input, Role::Output, Role::Weights],
        }
    }

    /// What callers name the first operand, the second operand and the result.
    pub const fn argument_names(self) -> [&'static str; 3] {
        match self {
            Self::Forward => ["x", "w", "out"],
            Self::InputGrad => ["dy", "w", "out"],
            Self::WeightGrad => ["x", "dy", "out"],
        }
    }
}

impl Default for OperandStage {
    fn default() -> Self {
        Self { truncate_lower: 0, truncate_upper: 0, dilation: 1, pad_lower: 0, pad_upper: 0, flip: false }
    }
}

impl Default for OutputStage {
    fn default() -> Self {
        Self { truncate_lower: 0, truncate_upper: 0, stride: 1, pad_lower: 0, pad_upper: 0 }
    }
}

impl OperandStage {
    /// How many of `size` stored elements survive truncation.
    pub fn kept(&self, size: usize) -> usize {
        size - self.truncate_lower - self.truncate_upper
    }

    /// The length that `size` stored elements have after this stage.
    pub fn staged_size(&self, size: usize) -> usize {
        let dilated =
            self.kept(size).checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(self.dilation).saturating_add(1));
        dilated.saturating_add(self.pad_lower + self.pad_upper)
    }

    fn validate(&self, name: &str, axis: usize, size: usize) -> Result<()> {
        let Self { truncate_lower, truncate_upper, dilation, pad_lower, pad_upper, .. } = *self;
        check_lengths(name, axis, &[size, truncate_lower, truncate_upper, dilation, pad_lower, pad_upper])?;
        ensure!(dilation > 0, "the {name} dilation on axis {axis} is 0; it must be at least 1");
        ensure!(
            truncate_lower + truncate_upper <= size,
            "the {name} on axis {axis} has {size} elements, fewer than its truncation of {truncate_lower} and {truncate_upper}"
        );
        check_lengths(name, axis, &[self.staged_size(size)])
    }
}

impl Axis {
    /// An axis with no truncation, dilation, padding, flip or stride.
    pub fn plain(input_size: usize, kernel_size: usize) -> Self {
        let (input, kernel, output) = Default::default();
        Self { input_size, kernel_size, input, kernel, output }
    }

    /// The input's length after its stage.
    pub fn staged_input_size(&self) -> usize {
        self.input.staged_size(self.input_size)
    }

    /// The kernel's length after its stage.
    pub fn staged_kernel_size(&self) -> usize {
        self.kernel.staged_size(self.kernel_size)
    }

    /// The length of the sliding product, before the output stage.
    pub fn slid_size(&self) -> usize {
        self.staged_input_size() + 1 - self.staged_kernel_size()
    }

    /// The outputs that are not output padding.
    pub fn computed_size(&self) -> usize {
        (self.slid_size() - self.output.truncate_lower - self.output.truncate_upper).div_ceil(self.output.stride)
    }

    /// The stored output's length.
    pub fn output_size(&self) -> usize {
        self.output.pad_lower + self.computed_size() + self.output.pad_upper
    }

    /// The stored length of one of the three tensors.
    pub fn size(&self, role: Role) -> usize {
        match role {
            Role::Input => self.input_size,
            Role::Weights => self.kernel_size,
            Role::Output => self.output_size(),
        }
    }

    fn validate(&self, axis: usize) -> Result<()> {
        let OutputStage { truncate_lower, truncate_upper, stride, pad_lower, pad_upper } = self.output;
        ensure!(self.kernel_size > 0, "the kernel's size on axis {axis} is 0; it must be at least 1");
        self.input.validate("input", axis, self.input_size)?;
        self.kernel.validate("kernel", axis, self.kernel_size)?;
        check_lengths("output", axis, &[truncate_lower, truncate_upper, stride, pad_lower, pad_upper])?;
        ensure!(stride > 0, "the stride on axis {axis} is 0; it must be at least 1");
        let (input, kernel) = (self.staged_input_size(), self.staged_kernel_size());
        ensure!(
            kernel <= input,
            "on axis {axis} the kernel spans {kernel} elements, wider than the padded input's {input}"
        );
        ensure!(
            truncate_lower + truncate_upper <= self.slid_size(),
            "the output on axis {axis} has {} elements, fewer than its truncation of {truncate_lower} and {truncate_upper}",
            self.slid_size()
        );
        Ok(())
    }
}

pub(super) fn check_lengths(name: &str, axis: usize, lengths: &[usize]) -> Result<()> {
    let longest = lengths.iter().copied().max().unwrap_or(0);
    ensure!(
        longest <= MAX_LENGTH,
        "the {name} on axis {axis} overflows: a length of {longest} is above the limit of 2^40"
    );
    Ok(())
}

impl ConvParams {
    /// Checks that the layer is well formed and that its tensors can be addressed.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.groups > 0, "groups is 0; it must be at least 1");
        ensure!(self.axes.len() <= MAX_AXES, "the layer has {} spatial axes; the limit is {MAX_AXES}", self.axes.len());
        for per_group in [self.in_channels_per_group, self.out_channels_per_group] {
            let groups = self.groups;
            ensure!(groups.checked_mul(per_group).is_some(), "{groups} groups of {per_group} channels overflow");
        }
        self.axes.iter().enumerate().try_for_each(|(index, axis)| axis.validate(index))?;
        Pass::Forward.roles().into_iter().try_for_each(|role| Layout::contiguous(&self.shape(role)).map(drop))
    }

    /// The shape of one of the three tensors.
    pub fn shape(&self, role: Role) -> Dims<usize> {
        let (inputs, outputs) = (self.in_channels_per_group, self.out_channels_per_group);
        let leading = match role {
            Role::Input => [self.batch, self.groups * inputs],
            Role::Weights if self.transposed_weights => [self.groups * inputs, outputs],
            Role::Weights => [self.groups * outputs, inputs],
            Role::Output => [self.batch, self.groups * outputs],
        };
        leading.into_iter().chain(self.axes.iter().map(|axis| axis.size(role))).collect()
    }

    /// Checks that the argument called `name` has the shape of its role.
    pub fn check_shape(&self, role: Role, name: &str, shape: &[usize]) -> Result<()> {
        let expected = self.shape(role);
        ensure!(shape == &expected[..], "{name} has shape {shape:?}, but the layer needs {expected:?}");
        Ok(())
    }

    /// The multiply-adds of one pass by the definition, leaving out those that meet padding or dilation's zeros.
    pub fn multiply_adds(&self) -> f64 {
        self.channel_products() * self.axes.iter().map(|axis| axis.relation().products() as f64).product::<f64>()
    }

    /// The operations that benchmarks count for one pass: two per tap and output, or input if dilated, padding included.
    pub fn nominal_flops(&self) -> f64 {
        let positions = |axis: &Axis| match axis.input.dilation {
            1 if !self.transposed_weights => axis.computed_size(),
            _ => axis.input.kept(axis.input_size),
        };
        let per_axis = self.axes.iter().map(|axis| positions(axis) as f64 * axis.kernel.kept(axis.kernel_size) as f64);
        2.0 * self.channel_products() * per_axis.product::<f64>()
    }

    fn channel_products(&self) -> f64 {
        [self.batch, self.groups, self.in_channels_per_group, self.out_channels_per_group]
            .map(|n| n as f64)
            .iter()
            .product()
    }
}
