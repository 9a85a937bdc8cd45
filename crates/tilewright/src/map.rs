//! Element-wise expressions.
//!
//! ```
//! use tilewright::map::{Expr, map};
//! use tilewright::View;
//!
//! let (x, shift) = (View::new(&[1.0f32, -5.0, 2.0, 3.0], &[2, 2])?, View::new(&[1.0f32, 2.0], &[2])?);
//! let y = map(&Expr::parse("relu(2 * x + shift)", &["x", "shift"])?, &[&x, &shift])?;
//! assert_eq!(y.view().to_vec::<f32>()?, [3.0, 0.0, 5.0, 8.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```

pub use tilewright_core::map::{BinaryOp, Expr, MapInput, UnaryOp, broadcast_shapes};

use crate::{DType, Dims, Layout, Result, Target, Tensor, View, ViewMut, ipu};

/// Evaluates an expression on this processor, into the tensor that [`default_result`] describes.
pub fn map(expr: &Expr, inputs: &[&View]) -> Result<Tensor> {
    let (dtype, layout) = default_result(expr, inputs)?;
    let mut out = Tensor::zeros_like(dtype, &layout)?;
    let inputs: Dims<_> = inputs.iter().map(|input| MapInput::Tensor(input)).collect();
    Target::default().map(expr, &inputs, &mut out.view_mut())?;
    Ok(out)
}

/// A format that suits the inputs, and their broadcast shape laid out like the first input that has it.
pub fn default_result(expr: &Expr, inputs: &[&View]) -> Result<(DType, Layout)> {
    let shape = broadcast_shapes(inputs.iter().map(|input| input.shape()))?;
    let layout = match inputs.iter().find(|input| input.shape() == &shape[..]) {
        Some(input) => input.layout().compact(),
        None => Layout::contiguous(&shape)?,
    };
    Ok((expr.default_dtype(&inputs.iter().map(|input| input.dtype()).collect::<Dims<_>>()), layout))
}

impl Target {
    /// Writes the expression's value for each element of `out`, reading each input once.
    pub fn map(&self, expr: &Expr, inputs: &[MapInput], out: &mut ViewMut) -> Result<()> {
        match self {
            Self::Host(options) => tilewright_cpu::map::map(expr, inputs, out, options),
            Self::Tiles(target) => ipu::map(&target.machine, expr, inputs, target.options.stochastic_rounding, out),
        }
    }
}
