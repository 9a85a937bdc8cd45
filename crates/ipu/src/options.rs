//! What a job may ask of the planner and of the lowered program.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tilewright_core::{Result, ensure};

use crate::parse::{self, Object};
use crate::{Constraints, Precision};

/// What a layer is for, which tells the planner what layouts its neighbours have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// A convolution of which nothing is known.
    #[default]
    None,
    /// A matrix product of which nothing is known.
    NoneMatmul,
    /// A convolution with no gradients.
    InferenceFwd,
    /// The forward convolution of a training step.
    TrainingFwd,
    /// The convolution that gives an input gradient.
    TrainingBwd,
    /// The convolution that gives a weight gradient.
    TrainingWu,
    /// A fully connected layer with no gradients.
    FcInferenceFwd,
    /// The forward product of a fully connected layer in training; planned together with its gradients.
    FcTrainingFwd,
    /// The product that gives a fully connected layer's input gradient.
    FcTrainingBwd,
    /// The product that gives a fully connected layer's weight gradient.
    FcTrainingWu,
}

impl Pass {
    pub(crate) const CONV_TRAINING: [Self; 3] = [Self::TrainingFwd, Self::TrainingBwd, Self::TrainingWu];
    pub(crate) const FC_TRAINING: [Self; 3] = [Self::FcTrainingFwd, Self::FcTrainingBwd, Self::FcTrainingWu];

    pub(crate) fn is_fully_connected(self) -> bool {
        self == Self::FcInferenceFwd || Self::FC_TRAINING.contains(&self)
    }

    pub(crate) fn is_matmul(self) -> bool {
        self == Self::NoneMatmul || self.is_fully_connected()
    }
}

/// A share of a tile's memory. Equal bits are equal shares, so that jobs can be cache keys.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Proportion(pub f64);

impl PartialEq for Proportion {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Proportion {}

impl Hash for Proportion {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// Declares each option once, with its default and its name in PopLibs.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, $poplibs:literal;)*) => {
        /// Options of planning and lowering.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Options {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        /// Each option's name here and in PopLibs.
        const NAMES: &[[&str; 2]] = &[$([stringify!($name), $poplibs],)*];
    };
}

options! {
    /// The share of each tile's memory that temporary data may take; 0 asks for the plan that takes least.
    available_memory_proportion: Proportion = Proportion(0.6), "availableMemoryProportion";
    /// The same limit in bytes per tile, which overrides the proportion.
    memory_limit: Option<u64> = None, "memoryLimit";
    /// What the layer is for.
    pass: Pass = Pass::None, "pass";
    /// The type in which a vertex accumulates.
    partials_type: Precision = Precision::Float, "partialsType";
    /// The widest type in which partial sums travel between tiles.
    inter_tile_partials_type: Precision = Precision::Float, "partialsType.interTile";
    /// The same between chips; a machine is one chip, so this changes nothing.
    inter_ipu_partials_type: Precision = Precision::Float, "partialsType.interIPU";
    /// Loads the matrix engine twice as fast, from weights aligned to 16 bytes.
    use_128bit_conv_unit_load: bool = false, "use128BitConvUnitLoad";
    /// Sums many partials in two or three stages.
    enable_multi_stage_reduce: bool = true, "enableMultiStageReduce";
    /// Sums partials twice as fast, from one block of interleaved memory.
    enable_fast_reduce: bool = false, "enableFastReduce";
    /// Plans the layer as it is given.
    disable_transformations: bool = false, "disableTransformations";
    /// Also tries expanding axes on each tile, after the exchange.
    enable_tile_level_expand_dims: bool = false, "enableTileLevelExpandDims";
    /// Keeps SLIC and VMAC to 16 groups at a time.
    experimental_slic_vmac16: bool = false, "experimental.slicVmac16";
    /// Estimates rearrangement from the length of its contiguous runs.
    experimental_conv_transforms_estimates: bool = false, "experimental.convTransformsEstimates";
    /// Decisions that the plan must keep to.
    plan_constraints: Constraints = Constraints::default(), "planConstraints";
    /// Writes the plan as constraints to this path with `_FWD.json`, `_BWD.json` or `_WU.json` added.
    plan_constraints_output_filename: Option<PathBuf> = None, "planConstraintsOutputFilename";
    /// Takes the first tile and the direction from a hash of the layer, so that layers spread over the machine.
    enable_conv_dithering: bool = false, "enableConvDithering";
    /// Lays a convolution's output out again if its channels lie in runs shorter than a load.
    remap_output_tensor: bool = true, "remapOutputTensor";
    /// Copies the output into one variable at the end.
    gather_conv_output: bool = false, "gatherConvOutput";
    /// Rounds stochastically, from this seed, wherever the simulated chip narrows a result.
    stochastic_rounding: Option<u64> = None, "stochasticRounding";
    /// Keeps AMP vertices rounding to nearest under stochastic rounding.
    disable_sr_for_amp_vertices: bool = false, "disableSRForAMPVertices";
    /// Reads each tile's cycle counter around every rearrangement.
    insert_transforms_cycle_count_progs: bool = false, "insertTransformsCycleCountProgs";
}

impl Options {
    /// Reads options by our names or PopLibs', with values plain or quoted.
    pub fn from_value(options: Value) -> Result<Self> {
        let given: Object = parse::typed("options", options)?;
        parse::check_keys("option", &given, NAMES.iter().flatten().copied())?;
        let (mut renamed, mut plan_constraints) = (Object::new(), Constraints::default());
        for &[name, poplibs] in NAMES {
            let mut values = given.iter().filter(|(key, _)| *key == name || *key == poplibs);
            let Some((_, value)) = values.next() else { continue };
            ensure!(values.next().is_none(), "{name} and {poplibs} are one option; give only one of them");
            let value = match (name, value) {
                (_, Value::Null) => continue,
                ("plan_constraints", _) => {
                    plan_constraints = match value.as_str() {
                        Some("") => continue,
                        Some(text) => Constraints::from_json(text)?,
                        None => Constraints::from_value(value.clone())?,
                    };
                    continue;
                }
                ("plan_constraints_output_filename", _) => value.clone(),
                (_, Value::String(text)) => parse::unquoted(text.to_lowercase().into()),
                _ => value.clone(),
            };
            renamed.insert(name.into(), value);
        }
        let options = Self { plan_constraints, ..parse::typed("options", renamed.into())? };
        options.validate()?;
        Ok(options)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let proportion = self.available_memory_proportion.0;
        ensure!(
            proportion >= 0.0 && proportion.is_finite(),
            "available_memory_proportion is {proportion}; it must be 0 (least memory) or more"
        );
        for (name, partials) in [
            ("partials_type", self.partials_type),
            ("inter_tile_partials_type", self.inter_tile_partials_type),
            ("inter_ipu_partials_type", self.inter_ipu_partials_type),
        ] {
            ensure!(partials != Precision::Quarter, "{name} is quarter; it must be half or float");
        }
        Ok(())
    }
}
