//! A layer as it is written in job files: one list per setting, with defaults left out.

use serde::{Deserialize, Serialize};

use super::{Axis, ConvParams, OperandStage, OutputStage};
use crate::{Error, Result, ensure};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a layer")]
pub(super) struct Schema {
    batch: usize,
    groups: usize,
    in_channels_per_group: usize,
    out_channels_per_group: usize,
    input_size: Vec<usize>,
    kernel_size: Vec<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    input: OperandLists,
    #[serde(default, skip_serializing_if = "is_default")]
    kernel: OperandLists,
    #[serde(default, skip_serializing_if = "is_default")]
    output: OutputLists,
    #[serde(default, skip_serializing_if = "is_default")]
    transposed_weights: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! stage_lists {
    ($lists:ident, $stage:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "an object of per-axis lists")]
        struct $lists {
            $(#[serde(skip_serializing_if = "Option::is_none")] $field: Option<Vec<$type>>,)*
        }

        impl $lists {
            fn new(stages: impl Iterator<Item = $stage> + Clone) -> Self {
                Self {
                    $($field: stages
                        .clone()
                        .any(|stage| stage.$field != $stage::default().$field)
                        .then(|| stages.clone().map(|stage| stage.$field).collect()),)*
                }
            }

            fn stages(&self, name: &str, rank: usize) -> Result<Vec<$stage>> {
                let mut stages = vec![$stage::default(); rank];
                $(if let Some(list) = &self.$field {
                    let field = stringify!($field);
                    ensure!(list.len() == rank, "{name}.{field} is {list:?}, but the layer has {rank} spatial axes");
                    stages.iter_mut().zip(list).for_each(|(stage, &value)| stage.$field = value);
                })*
                Ok(stages)
            }
        }
    };
}

stage_lists!(
    OperandLists,
    OperandStage {
        truncate_lower: usize,
        truncate_upper: usize,
        dilation: usize,
        pad_lower: usize,
        pad_upper: usize,
        flip: bool
    }
);
stage_lists!(
    OutputLists,
    OutputStage { truncate_lower: usize, truncate_upper: usize, stride: usize, pad_lower: usize, pad_upper: usize }
);

impl TryFrom<Schema> for ConvParams {
    type Error = Error;

    fn try_from(schema: Schema) -> Result<Self> {
        let Schema { batch, groups, in_channels_per_group, out_channels_per_group, transposed_weights, .. } = schema;
        let (inputs, kernels, rank) = (&schema.input_size, &schema.kernel_size, schema.input_size.len());
        ensure!(kernels.len() == rank, "input_size {inputs:?} and kernel_size {kernels:?} differ in length");
        let input = schema.input.stages("input", rank)?;
        let kernel = schema.kernel.stages("kernel", rank)?;
        let output = schema.output.stages("output", rank)?;
        let axes = (0..rank)
            .map(|d| Axis {
                input: input[d],
                kernel: kernel[d],
                output: output[d],
                ..Axis::plain(inputs[d], kernels[d])
            })
            .collect();
        let params = Self { batch, groups, in_channels_per_group, out_channels_per_group, axes, transposed_weights };
        params.validate()?;
        Ok(params)
    }
}

impl From<ConvParams> for Schema {
    fn from(params: ConvParams) -> Self {
        let axes = params.axes.iter();
        Self {
            batch: params.batch,
            groups: params.groups,
            in_channels_per_group: params.in_channels_per_group,
            out_channels_per_group: params.out_channels_per_group,
            input_size: axes.clone().map(|axis| axis.input_size).collect(),
            kernel_size: axes.clone().map(|axis| axis.kernel_size).collect(),
            input: OperandLists::new(axes.clone().map(|axis| axis.input)),
            kernel: OperandLists::new(axes.clone().map(|axis| axis.kernel)),
            output: OutputLists::new(axes.map(|axis| axis.output)),
            transposed_weights: params.transposed_weights,
        }
    }
}
