//! Batch normalisation, for the PyTorch plug-in.

use pyo3::prelude::*;
use tilewright::normalize::{self, BatchNorm, ParameterGrads};
use tilewright::{Error, Layout};

use crate::array::{Input, Output};
use crate::error::{Result, value_error};

type Array<'py> = Bound<'py, PyAny>;

/// `(weight, bias, mean, variance, epsilon, clamp, threads)`.
type Settings<'py> = (Option<Array<'py>>, Option<Array<'py>>, Array<'py>, Array<'py>, f64, [f32; 2], usize);

/// Lends `work` the layer, and the inputs that an output must lie clear of.
fn with_layer<'py>(
    (weight, bias, mean, variance, epsilon, clamp, threads): Settings<'py>,
    work: impl FnOnce(BatchNorm, [Option<&Input>; 4]) -> Result<()>,
) -> Result<()> {
    let (weight, bias) = (Input::optional("weight", weight.as_ref())?, Input::optional("bias", bias.as_ref())?);
    let (mean, variance) = (Input::new("mean", &mean)?, Input::new("variance", &variance)?);
    let layer = BatchNorm {
        weight: weight.as_ref().map(list).transpose()?,
        bias: bias.as_ref().map(list).transpose()?,
        mean: list(&mean)?,
        variance: list(&variance)?,
        epsilon,
        clamp,
        threads,
    };
    work(layer, [weight.as_ref(), bias.as_ref(), Some(&mean), Some(&variance)])
}

fn list<'a>(input: &'a Input) -> Result<&'a [f32]> {
    match input.view().layout().strides() {
        [0 | 1] => Ok(input.view().elements()?),
        _ => Err(value_error(format!("a value for each channel is needed, without gaps, not {:?}", input.view()))),
    }
}

/// The rows of a contiguous array of two.
fn rows<'a>(out: &'a mut tilewright::ViewMut) -> tilewright::Result<(&'a mut [f32], &'a mut [f32])> {
    let channels = out.layout().len() / 2;
    if *out.layout() != Layout::contiguous(&[2, channels])? {
        return Err(Error::Invalid(format!("out is {out:?}, but must be two contiguous rows")));
    }
    Ok(out.elements_mut()?.split_at_mut(channels))
}

/// Writes each channel's mean and biased variance to the two rows of `out`.
#[pyfunction]
pub fn channel_moments(x: &Array, out: &Array, threads: usize) -> Result<()> {
    let x = Input::new("x", x)?;
    let view = x.view();
    Output::given(out, &[Some(&x)])?
        .fill(None, |out| rows(out).and_then(|(mean, variance)| normalize::moments(view, mean, variance, threads)))?;
    Ok(())
}

/// Writes the normalised and clamped `x`.
#[pyfunction]
pub fn batch_norm(x: &Array, settings: Settings, out: &Array) -> Result<()> {
    let x = Input::new("x", x)?;
    with_layer(settings, |layer, [a, b, c, d]| {
        let view = x.view();
        Output::given(out, &[Some(&x), a, b, c, d])?.fill(None, |out| layer.forward(view, out)).map(drop)
    })
}

/// Writes `dx`, and the gradients of the weight and the bias to the two rows of `parameters`.
#[pyfunction]
pub fn batch_norm_grad<'py>(
    x: &Array<'py>,
    dy: &Array<'py>,
    settings: Settings<'py>,
    from_batch: bool,
    dx: &Array<'py>,
    parameters: &Array<'py>,
) -> Result<()> {
    let (x, dy) = (Input::new("x", x)?, Input::new("dy", dy)?);
    with_layer(settings, |layer, [a, b, c, d]| {
        let (inputs, tensors) = ([Some(&x), Some(&dy), a, b, c, d], [x.view(), dy.view()]);
        let (mut weight, mut bias) = (layer.mean.to_vec(), layer.mean.to_vec());
        let grads = ParameterGrads { weight: &mut weight, bias: &mut bias };
        Output::given(dx, &inputs)?.fill(None, |dx| layer.backward(tensors, from_batch, dx, grads))?;
        Output::given(parameters, &inputs)?.fill(Some(0.0), |out| {
            let (first, second) = rows(out)?;
            first.iter_mut().zip(&weight).chain(second.iter_mut().zip(&bias)).for_each(|(to, from)| *to = *from);
            Ok(())
        })?;
        Ok(())
    })
}
