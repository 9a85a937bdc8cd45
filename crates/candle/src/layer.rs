//! Convolution as a layer.

use candle_core::{Error, Module, Result, Tensor};
use candle_nn::{Init, VarBuilder};
use tilewright::Geometry;

use crate::ConvExt;
use crate::methods::uniform;

/// A convolution layer of any rank, transposed or not. Candle's own layers convert into it, and share their weights.
#[derive(Clone, Debug)]
pub struct Conv {
    weight: Tensor,
    bias: Option<Tensor>,
    geometry: Geometry,
}

impl Conv {
    /// A layer with these parameters. It sees later changes to a `Var`.
    pub fn new(weight: Tensor, bias: Option<Tensor>, geometry: Geometry) -> Self {
        Self { weight, bias, geometry }
    }

    /// Loads or initialises `weight` and `bias`. `kernel` has a size for each spatial axis.
    pub fn load(inputs: usize, outputs: usize, kernel: &[usize], geometry: Geometry, vb: VarBuilder) -> Result<Self> {
        let layer = Self::load_no_bias(inputs, outputs, kernel, geometry, vb.clone())?;
        let bound = (inputs as f64).sqrt().recip();
        Ok(Self { bias: Some(vb.get_with_hints(outputs, "bias", Init::Uniform { lo: -bound, up: bound })?), ..layer })
    }

    /// Loads or initialises `weight` alone.
    pub fn load_no_bias(
        inputs: usize,
        outputs: usize,
        kernel: &[usize],
        geometry: Geometry,
        vb: VarBuilder,
    ) -> Result<Self> {
        let groups = geometry.groups;
        if groups == 0 || !inputs.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
            return Err(Error::msg(format!(
                "{inputs} inputs and {outputs} outputs do not divide into {groups} groups"
            )));
        }
        let channels = if geometry.transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        let shape = [&channels, kernel].concat();
        Ok(Self::new(vb.get_with_hints(shape, "weight", candle_nn::init::DEFAULT_KAIMING_NORMAL)?, None, geometry))
    }

    /// The weights.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// One value for each output channel.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// The settings.
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }
}

impl Module for Conv {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.tw_conv(&self.weight, self.bias.as_ref(), &self.geometry)
    }
}

macro_rules! from_layers {
    ($($layer:ident |$config:ident| $output_padding:expr, $groups:expr;)*) => {$(
        impl From<candle_nn::$layer> for Conv {
            fn from(layer: candle_nn::$layer) -> Self {
                let $config = layer.config();
                let geometry = uniform($config.padding, $output_padding, $config.stride, $config.dilation, $groups);
                Self::new(layer.weight().clone(), layer.bias().cloned(), geometry)
            }
        }
    )*};
}

from_layers! {
    Conv1d |config| None, config.groups;
    Conv2d |config| None, config.groups;
    ConvTranspose1d |config| Some(config.output_padding), config.groups;
    ConvTranspose2d |config| Some(config.output_padding), 1;
}
