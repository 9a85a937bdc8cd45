//! The transforms of fast convolution algorithms, applied to every lane of a vector at once.
//!
//! An algorithm turns a tile of inputs and a chunk of taps into *positions*. Multiplying those one by one and
//! transforming back gives the tile's outputs. Algorithms on several axes nest.

mod fourier;
mod line;
mod separable;
mod toom_cook;

use serde::{Deserialize, Serialize};

pub use line::{Line, UNEVEN, Verdict};
pub use separable::{AxisLines, MAX_AXES, Separable, strip_floats};

/// A way to correlate `outputs + taps - 1` inputs with `taps` taps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Algorithm {
    /// Which transform.
    pub family: Family,
    /// Outputs in a tile.
    pub outputs: usize,
    /// Taps in a chunk.
    pub taps: usize,
}

/// The two kinds of fast algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// Toom-Cook, known as Winograd's: the fewest products, but only a few points before accuracy goes.
    ToomCook,
    /// The real FFT, with each complex product as three real ones.
    Fourier,
}

/// Which of an algorithm's three transforms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Inputs to positions.
    Input,
    /// Taps to positions.
    Weights,
    /// Positions to outputs.
    Output,
}

/// The most inputs in a Toom-Cook tile.
pub const MAX_TOOM_COOK_INPUTS: usize = 8;
/// The FFT lengths that are compiled.
pub const FOURIER_SIZES: [usize; 3] = [16, 32, 64];

impl Algorithm {
    /// Whether there are kernels for it.
    pub fn exists(&self) -> bool {
        let most = match self.family {
            Family::ToomCook => MAX_TOOM_COOK_INPUTS,
            Family::Fourier => FOURIER_SIZES[FOURIER_SIZES.len() - 1],
        };
        (2..most).contains(&self.outputs) && (2..most).contains(&self.taps) && self.inputs() <= most
    }

    /// Inputs in a tile.
    #[inline]
    pub fn inputs(&self) -> usize {
        self.outputs + self.taps - 1
    }

    /// Products in a tile.
    #[inline]
    pub fn positions(&self) -> usize {
        match self.family {
            Family::ToomCook => self.inputs(),
            Family::Fourier => fourier::positions(self.fourier_size()),
        }
    }

    /// How much larger the outputs' relative error is than the products', on zero-mean data.
    pub fn error_gain(&self) -> f64 {
        match self.family {
            Family::ToomCook => toom_cook::error_gain(self.inputs(), self.taps),
            Family::Fourier => fourier::ERROR_GAIN,
        }
    }

    /// About how many arithmetic instructions one of the transforms takes.
    #[inline]
    pub fn operations(&self, stage: Stage) -> usize {
        let (inputs, size) = (self.inputs(), self.fourier_size());
        match (self.family, stage) {
            (Family::ToomCook, Stage::Input) => inputs * (inputs - 1) / 2,
            (Family::ToomCook, Stage::Weights) => (inputs - 1) / 2 * (self.taps + 2),
            (Family::ToomCook, Stage::Output) => (inputs - 1) / 2 * (self.outputs + 1),
            (Family::Fourier, _) => 2 * size * (size.ilog2() as usize - 1),
        }
    }

    #[inline]
    fn fourier_size(&self) -> usize {
        self.inputs().next_power_of_two().max(FOURIER_SIZES[0])
    }
}
