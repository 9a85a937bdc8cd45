//! Casts between number formats.

use tilewright_cpu::cast as host;

use crate::{Cast, CastAccuracy, DType, Format, Options, Result, Target, Tensor, Tolerance, View, ViewMut, ipu};

/// `input` in another format, with its order of axes in memory.
pub fn cast(input: &View, to: impl Into<Format>, cast: &Cast) -> Result<Tensor> {
    let to = to.into();
    cast.check_format(to.dtype())?;
    let mut out = Tensor::zeros_like(to, input.layout())?;
    Target::default().cast(input, &mut out.view_mut(), cast)?;
    Ok(out)
}

/// The FP8 format with the least scale under which no finite value of `input` overflows.
pub fn best_format(input: &View, dtype: DType) -> Result<Format> {
    Format::fitting(dtype, 0.0)?;
    Format::fitting(dtype, largest_magnitude(input)?)
}

/// The largest finite magnitude in a tensor, or 0. [`Format::fitting`] makes a scale of it.
pub fn largest_magnitude(input: &View) -> Result<f64> {
    host::largest_magnitude(input, &Options::default())
}

/// What a cast would do to the values: how far they move, and how many overflow, underflow or leave the tolerance.
pub fn cast_accuracy(input: &View, to: impl Into<Format>, cast: &Cast, tolerance: Tolerance) -> Result<CastAccuracy> {
    host::accuracy(input, to.into(), cast, tolerance, &Options::default())
}

impl Target {
    /// Writes `input` in `out`'s format. Both may have any strides.
    #[inline]
    pub fn cast(&self, input: &View, out: &mut ViewMut, cast: &Cast) -> Result<()> {
        match self {
            Self::Host(options) => host::cast(input, out, cast, options),
            Self::Tiles(target) => ipu::cast(&target.machine, input, cast, out),
        }
    }
}
