//! Batch normalisation and its gradient, with the ReLU or ReLU6 that may follow it.
//!
//! Each is a reduction and an element-wise expression. Done apart they would write temporaries and read the tensors
//! several times; here each direction takes two sweeps.

mod sweep;

use tilewright_core::{Layout, MemoryOrder, Result, View, ViewMut, ensure};

use sweep::{Affine, Deviations, GradientSums, InputGradient, Sweeper};

/// Sums about a point further than this from the mean, in variances, cancel too much.
const FARTHEST_PIVOT: f64 = 32.0;

/// `clamp((x - mean) / sqrt(variance + epsilon) * weight + bias)` on dense `f32` tensors in either order.
///
/// Slices have one value for each channel. Results do not depend on the thread count.
#[derive(Clone, Copy, Debug)]
pub struct BatchNorm<'a> {
    /// Ones if absent.
    pub weight: Option<&'a [f32]>,
    /// Zeros if absent.
    pub bias: Option<&'a [f32]>,
    /// What each channel is centred on.
    pub mean: &'a [f32],
    /// The square of what each channel is divided by.
    pub variance: &'a [f32],
    /// Added to the variance.
    pub epsilon: f64,
    /// The least and greatest result; either may be infinite.
    pub clamp: [f32; 2],
    /// The most threads to use.
    pub threads: usize,
}

/// The gradients of a [`BatchNorm`]'s parameters.
#[derive(Debug)]
pub struct ParameterGrads<'a> {
    /// Of the weight.
    pub weight: &'a mut [f32],
    /// Of the bias.
    pub bias: &'a mut [f32],
}

/// Writes each channel's mean and biased variance.
pub fn moments(x: &View, mean: &mut [f32], variance: &mut [f32], threads: usize) -> Result<()> {
    let sweeper = sweeper(x, &[], &[mean.len(), variance.len()], threads)?;
    let (values, count) = (x.elements::<f32>()?, sweeper.count() as f64);
    mean.iter_mut().zip(values.iter().step_by(sweeper.inner)).for_each(|(pivot, first)| *pivot = *first);
    for _ in 0..2 {
        let (sums, mut cancels) = (sweeper.sum::<Deviations, 1>([values; 2], [mean], [0.0; 2]), false);
        for ((mean, variance), [sum, squares]) in mean.iter_mut().zip(&mut *variance).zip(sums) {
            let (shift, spread) = (sum / count, (squares - sum * sum / count) / count);
            cancels |= shift * shift > FARTHEST_PIVOT * spread;
            (*mean, *variance) = ((f64::from(*mean) + shift) as f32, spread.clamp(0.0, f64::INFINITY) as f32);
        }
        if !cancels {
            break;
        }
    }
    Ok(())
}

impl BatchNorm<'_> {
    /// Writes the normalised tensor, which lies as `x` does.
    pub fn forward(&self, x: &View, out: &mut ViewMut) -> Result<()> {
        let (sweeper, [_, scale, shift]) = self.prepare(x, &[out.layout()])?;
        sweeper.write::<Affine, 2>([x.elements()?; 2], [&scale, &shift], self.clamp, out.elements_mut()?);
        Ok(())
    }

    /// Writes the gradients, from that of the output. `from_batch` says that the mean and variance are `x`'s own.
    pub fn backward(
        &self,
        [x, dy]: [&View; 2],
        from_batch: bool,
        dx: &mut ViewMut,
        grads: ParameterGrads,
    ) -> Result<()> {
        let (sweeper, [inverse, scale, shift]) = self.prepare(x, &[dy.layout(), dx.layout()])?;
        check_lengths(sweeper.channels, &[grads.weight.len(), grads.bias.len()])?;
        let tensors = [x.elements()?, dy.elements()?];
        // A result on a bound has no gradient. Denormal numbers may be read as zero, so they mark no bound.
        let [least, most] = self.clamp;
        let step = |bound: f32| if bound == 0.0 { f32::MIN_POSITIVE } else { bound.next_up() };
        let open = [least, -most].map(|bound| if bound.is_finite() { step(bound) } else { bound });
        let open = [open[0], -open[1]];

        let sums = sweeper.sum::<GradientSums, 3>(tensors, [&scale, &shift, self.mean], open);
        let share = if from_batch { -1.0 / sweeper.count() as f32 } else { 0.0 };
        let (mut slope, mut offset) = (scale.clone(), scale.clone());
        for (channel, [sum, moment]) in sums.into_iter().enumerate() {
            (grads.bias[channel], grads.weight[channel]) = (sum as f32, moment as f32 * inverse[channel]);
            slope[channel] *= grads.weight[channel] * inverse[channel] * share;
            offset[channel] *= grads.bias[channel] * share;
        }
        let factors = [&scale[..], &shift, self.mean, &slope, &offset];
        match from_batch {
            true => sweeper.write::<InputGradient<true>, 5>(tensors, factors, open, dx.elements_mut()?),
            false => sweeper.write::<InputGradient<false>, 5>(tensors, factors, open, dx.elements_mut()?),
        }
        Ok(())
    }

    /// For each channel: one over the deviation, and the scale and shift that take `x` to the unclamped result.
    fn prepare(&self, x: &View, others: &[&Layout]) -> Result<(Sweeper, [Vec<f32>; 3])> {
        let lengths = [Some(self.mean), Some(self.variance), self.weight, self.bias];
        let sweeper = sweeper(x, others, &lengths.map(|slice| slice.unwrap_or(self.mean).len()), self.threads)?;
        let inverse: Vec<f32> =
            self.variance.iter().map(|variance| 1.0 / (variance + self.epsilon as f32).sqrt()).collect();
        let mut scale = inverse.clone();
        scale.iter_mut().zip(self.weight.unwrap_or_default()).for_each(|(scale, weight)| *scale *= weight);
        let mut shift: Vec<f32> = self.mean.iter().zip(&scale).map(|(mean, scale)| -mean * scale).collect();
        shift.iter_mut().zip(self.bias.unwrap_or_default()).for_each(|(shift, bias)| *shift += bias);
        Ok((sweeper, [inverse, scale, shift]))
    }
}

fn sweeper(x: &View, others: &[&Layout], lengths: &[usize], threads: usize) -> Result<Sweeper> {
    let (layout, shape) = (x.layout(), x.shape());
    ensure!(
        shape.len() >= 2 && !layout.is_empty(),
        "x has shape {shape:?}, but needs (batch, channels, *spatial), none 0"
    );
    ensure!(*layout == Layout::dense(shape, layout.order())?, "x is {layout:?}, but must be dense");
    for other in others {
        ensure!(*other == layout, "a tensor is {other:?}, but must lie as x does, {layout:?}");
    }
    check_lengths(shape[1], lengths)?;
    let inner = if layout.order() == MemoryOrder::ChannelsLast { 1 } else { shape[2..].iter().product() };
    Ok(Sweeper { outer: layout.len() / (shape[1] * inner), channels: shape[1], inner, threads })
}

fn check_lengths(channels: usize, lengths: &[usize]) -> Result<()> {
    ensure!(lengths.iter().all(|&len| len == channels), "x has {channels} channels, but lists have {lengths:?} values");
    Ok(())
}
