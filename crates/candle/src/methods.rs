//! Convolutions as methods of tensors.

use candle_core::{Error, Result, Tensor};
use tilewright::{Dims, Geometry, Padding};

use crate::operator::convolve;

/// Candle's settings, which are the same on every axis. Only a transposed convolution has an output padding.
pub(crate) fn uniform(
    padding: usize,
    output_padding: Option<usize>,
    stride: usize,
    dilation: usize,
    groups: usize,
) -> Geometry {
    let all = |value| Dims::from_elem(value, 1);
    Geometry {
        stride: all(stride),
        padding: Padding::all(padding),
        dilation: all(dilation),
        groups,
        transposed: output_padding.is_some(),
        output_padding: all(output_padding.unwrap_or(0)),
    }
}

macro_rules! methods {
    ($($rank:literal $plain:ident $transposed:ident),*) => {$(
        #[doc = concat!("A ", $rank, "-D convolution, with the arguments of candle's own.")]
        fn $plain(&self, kernel: &Tensor, padding: usize, stride: usize, dilation: usize, groups: usize) -> Result<Tensor> {
            self.tw_conv(with_axes(kernel, $rank)?, None, &uniform(padding, None, stride, dilation, groups))
        }

        #[doc = concat!("A ", $rank, "-D transposed convolution, with the arguments of candle's `conv_transpose1d`.")]
        fn $transposed(
            &self,
            kernel: &Tensor,
            padding: usize,
            output_padding: usize,
            stride: usize,
            dilation: usize,
            groups: usize,
        ) -> Result<Tensor> {
            let geometry = uniform(padding, Some(output_padding), stride, dilation, groups);
            self.tw_conv(with_axes(kernel, $rank)?, None, &geometry)
        }
    )*};
}

fn with_axes(kernel: &Tensor, spatial: usize) -> Result<&Tensor> {
    match kernel.rank() == spatial + 2 {
        true => Ok(kernel),
        false => Err(Error::msg(format!("kernel has shape {:?}, but needs {} axes", kernel.dims(), spatial + 2))),
    }
}

/// Convolutions of a `(batch, channels, *spatial)` tensor.
///
/// Kernels are `(out, in / groups, *size)`, or `(in, out / groups, *size)` if transposed. Results are contiguous.
pub trait ConvExt {
    /// The general form: any number of spatial axes, settings for each, and a bias added in the same pass.
    fn tw_conv(&self, kernel: &Tensor, bias: Option<&Tensor>, geometry: &Geometry) -> Result<Tensor>;

    methods!(1 tw_conv1d tw_conv_transpose1d, 2 tw_conv2d tw_conv_transpose2d, 3 tw_conv3d tw_conv_transpose3d);
}

impl ConvExt for Tensor {
    fn tw_conv(&self, kernel: &Tensor, bias: Option<&Tensor>, geometry: &Geometry) -> Result<Tensor> {
        convolve(self, kernel, bias, geometry)
    }
}
