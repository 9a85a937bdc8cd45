//! What the planner is asked.

use tilewright_core::conv::Role;
use tilewright_core::{ConvParams, DType, Dims, Error, Layout, Pass, Result, View, ensure};

use super::PackedWeights;

/// One pass of a layer on tensors of known formats and strides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvJob {
    /// The layer.
    pub params: ConvParams,
    /// Which tensor is computed.
    pub pass: Pass,
    /// The first operand, the second operand and the result, as [`Pass::roles`] orders them.
    ///
    /// A tensor may give its groups an axis of their own, and so any stride: `(batch, groups, channels, *spatial)`, or
    /// `(groups, out, in, *kernel)` for weights. A batch of matrices needs that.
    pub layouts: [Layout; 3],
    /// Their formats.
    pub dtypes: [DType; 3],
    /// Whether the second operand comes as [`PackedWeights`], so that packing it costs a call nothing.
    pub packed: bool,
}

/// A pass's second operand.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// Read where it lies.
    Plain(&'a View<'a>),
    /// Packed once for many calls.
    Packed(&'a PackedWeights),
}

/// A tensor's steps along the layer's own axes; 0 along those that it lacks.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    pub batch: isize,
    pub group: isize,
    pub input: isize,
    pub output: isize,
    pub spatial: &'a [isize],
}

/// A plan lists each phase of an axis, so this bounds its time and memory.
const MAX_PHASES: usize = 1 << 16;

impl ConvJob {
    pub(super) fn validate(&self) -> Result<()> {
        self.params.validate()?;
        for (index, (role, name)) in self.pass.roles().into_iter().zip(self.pass.argument_names()).enumerate() {
            let shape = self.layouts[index].shape();
            if shape != &self.grouped_shape(role)[..] {
                self.params.check_shape(role, name, shape)?;
            }
            check_dtype(name, self.dtypes[index])?;
        }
        for (number, axis) in self.params.axes.iter().enumerate() {
            let phases = axis.relation().for_pass(self.pass).phase_count();
            ensure!(
                phases <= MAX_PHASES,
                "axis {number} splits into {phases} phases by its stride or input dilation; the limit is {MAX_PHASES}"
            );
        }
        Ok(())
    }

    /// Checks that a tensor is the one that operand `index` was planned for.
    pub(super) fn check_operand(&self, index: usize, dtype: DType, layout: &Layout) -> Result<()> {
        ensure!(
            dtype == self.dtypes[index] && *layout == self.layouts[index],
            "{} is {dtype} {layout:?}, but the plan is for {} {:?}",
            self.pass.argument_names()[index],
            self.dtypes[index],
            self.layouts[index]
        );
        Ok(())
    }

    fn grouped_shape(&self, role: Role) -> Dims<usize> {
        let (mut shape, channels) = (self.params.shape(role), usize::from(role != Role::Weights));
        shape[channels] /= self.params.groups;
        shape.insert(channels, self.params.groups);
        shape
    }

    /// The steps of a tensor in `role` that has these strides.
    pub(super) fn steps<'a>(&self, role: Role, strides: &'a [isize]) -> Steps<'a> {
        let ConvParams { in_channels_per_group: inputs, out_channels_per_group: outputs, .. } = self.params;
        let (leading, spatial) = strides.split_at(strides.len() - self.params.axes.len());
        let transposed = self.params.transposed_weights;
        let (first, group, second) = match (leading, role) {
            (&[group, first, second], Role::Weights) | (&[first, group, second], _) => (first, group, second),
            (_, Role::Weights) => {
                (leading[0], leading[0] * if transposed { inputs } else { outputs } as isize, leading[1])
            }
            (_, _) => {
                (leading[0], leading[1] * if role == Role::Input { inputs } else { outputs } as isize, leading[1])
            }
        };
        let (batch, input, output) = match role {
            Role::Input => (first, second, 0),
            Role::Output => (first, 0, second),
            Role::Weights if transposed => (0, first, second),
            Role::Weights => (0, second, first),
        };
        Steps { batch, group, input, output, spatial }
    }
}

/// Checks that a format is one that is summed in `f32`.
pub(super) fn check_dtype(name: &str, dtype: DType) -> Result<()> {
    if dtype.is_float() && dtype != DType::F64 {
        return Ok(());
    }
    Err(Error::UnsupportedType(format!("{name} holds {dtype}, but must hold float32, float16, bfloat16 or FP8")))
}
