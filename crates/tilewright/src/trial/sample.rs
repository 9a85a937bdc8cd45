//! Single elements of a pass by the definition: a check that costs far less than the pass.

use crate::{Axis, ConvParams, OperandStage, Pass, Role, View};

const MOST_SAMPLES: usize = 512;
const FEWEST_SAMPLES: usize = 32;

/// Sampling stops early once this many products have been summed.
const PRODUCT_BUDGET: usize = 1 << 20;

/// Indices or offsets in the input, the weights and the output.
type Triple<T> = [T; 3];

/// The relative RMS error of some of a result's elements. `tensors` are dense, in `f64`, and ordered as the pass's roles.
pub(super) fn relative_error(params: &ConvParams, pass: Pass, tensors: [&View; 3]) -> f64 {
    let roles = pass.roles().map(|role| role as usize);
    let elements = tensors.map(|tensor| tensor.elements::<f64>().unwrap_or_default());
    let mut strides: Triple<&[isize]> = [&[]; 3];
    roles.iter().zip(tensors).for_each(|(&role, tensor)| strides[role] = tensor.layout().strides());
    let result = tensors[2].layout();

    let mut random = fastrand::Rng::with_seed(1);
    let (mut error, mut scale, mut products) = (0.0, 0.0, 0);
    for sample in 0..MOST_SAMPLES {
        if result.is_empty() || (sample >= FEWEST_SAMPLES && products > PRODUCT_BUDGET) {
            break;
        }
        // Ends are where tiles are ragged and padding is met, so they are drawn more often.
        let pick = |&size: &usize| match random.u8(..8) {
            0 => 0,
            1 => size - 1,
            _ => random.usize(..size),
        };
        let index: Vec<usize> = result.shape().iter().map(pick).collect();
        let mut levels = vec![channel_offsets(params, pass, [index[0], index[1]], &strides)];
        for (number, axis) in params.axes.iter().enumerate() {
            let offsets = |at: Triple<usize>| std::array::from_fn(|role| at[role] * strides[role][number + 2] as usize);
            levels.push(meetings(axis, pass.roles()[2], index[number + 2]).into_iter().map(offsets).collect());
        }
        products += levels.iter().map(Vec::len).product::<usize>();
        let expected = sum(&levels, [0; 3], &|at| elements[0][at[roles[0]]] * elements[1][at[roles[1]]]);
        let got = elements[2][index.iter().zip(result.strides()).map(|(&at, &step)| at * step as usize).sum::<usize>()];
        error += (got - expected).powi(2);
        scale += expected.powi(2);
    }
    if error == 0.0 { 0.0 } else { (error / scale).sqrt() }
}

fn sum(levels: &[Vec<Triple<usize>>], outer: Triple<usize>, product: &impl Fn(Triple<usize>) -> f64) -> f64 {
    let Some((level, inner)) = levels.split_first() else { return product(outer) };
    level.iter().map(|at| sum(inner, std::array::from_fn(|role| outer[role] + at[role]), product)).sum()
}

/// The offsets, along the first two axes, of every product that goes into the result at `index`.
fn channel_offsets(
    params: &ConvParams,
    pass: Pass,
    index: [usize; 2],
    strides: &Triple<&[isize]>,
) -> Vec<Triple<usize>> {
    let (inputs, outputs) = (params.in_channels_per_group, params.out_channels_per_group);
    let offsets = |sample: usize, group: usize, ci: usize, co: usize| {
        let (input, output) = (group * inputs + ci, group * outputs + co);
        let at =
            [[sample, input], if params.transposed_weights { [input, co] } else { [output, ci] }, [sample, output]];
        std::array::from_fn(|role| at[role][0] * strides[role][0] as usize + at[role][1] * strides[role][1] as usize)
    };
    let [outer, inner] = index;
    match pass {
        Pass::Forward => (0..inputs).map(|ci| offsets(outer, inner / outputs, ci, inner % outputs)).collect(),
        Pass::InputGrad => (0..outputs).map(|co| offsets(outer, inner / inputs, inner % inputs, co)).collect(),
        Pass::WeightGrad if params.transposed_weights => {
            (0..params.batch).map(|sample| offsets(sample, outer / inputs, outer % inputs, inner)).collect()
        }
        Pass::WeightGrad => {
            (0..params.batch).map(|sample| offsets(sample, outer / outputs, inner, outer % outputs)).collect()
        }
    }
}

/// The stored input, tap and output of every product along an axis in which the tensor of `role` is at `index`.
fn meetings(axis: &Axis, role: Role, index: usize) -> Vec<Triple<usize>> {
    let output = &axis.output;
    let tap_at = |tap| position(&axis.kernel, axis.kernel_size, tap);
    let by_output = |tap: usize, y: usize| {
        let computed = y.checked_sub(output.pad_lower).filter(|&computed| computed < axis.computed_size())?;
        let at = output.truncate_lower + computed * output.stride + tap_at(tap)?;
        Some([stored(&axis.input, axis.input_size, at)?, tap, y])
    };
    let by_input = |tap: usize| {
        let start = position(&axis.input, axis.input_size, index)?.checked_sub(tap_at(tap)? + output.truncate_lower)?;
        by_output(tap, output.pad_lower + start / output.stride).filter(|meeting| meeting[0] == index)
    };
    match role {
        Role::Output => (0..axis.kernel_size).filter_map(|tap| by_output(tap, index)).collect(),
        Role::Weights => (0..axis.output_size()).filter_map(|y| by_output(index, y)).collect(),
        Role::Input => (0..axis.kernel_size).filter_map(by_input).collect(),
    }
}

/// Where a stored element lies after its stage, unless it is truncated.
fn position(stage: &OperandStage, size: usize, index: usize) -> Option<usize> {
    let kept = index.checked_sub(stage.truncate_lower).filter(|&kept| kept < stage.kept(size))?;
    Some(flipped(stage, size, stage.pad_lower + kept * stage.dilation))
}

/// The stored element at a position after its stage, unless that is padding or a gap.
fn stored(stage: &OperandStage, size: usize, position: usize) -> Option<usize> {
    let dilated = flipped(stage, size, position).checked_sub(stage.pad_lower)?;
    let kept = dilated / stage.dilation;
    (dilated.is_multiple_of(stage.dilation) && kept < stage.kept(size)).then_some(stage.truncate_lower + kept)
}

fn flipped(stage: &OperandStage, size: usize, position: usize) -> usize {
    if stage.flip { stage.staged_size(size) - 1 - position } else { position }
}

#[cfg(test)]
mod tests {
    use tilewright_core::conv::reference::convolve;

    use super::*;
    use crate::OutputStage;

    fn layer(random: &mut fastrand::Rng) -> ConvParams {
        let mut axes = vec![Axis::plain(random.usize(4..9), random.usize(2..4)); random.usize(0..3)];
        for axis in &mut axes {
            let mut bit = || random.usize(..2);
            for stage in [&mut axis.input, &mut axis.kernel] {
                *stage = OperandStage {
                    truncate_lower: bit(),
                    truncate_upper: bit(),
                    dilation: 1 + bit(),
                    pad_lower: bit(),
                    pad_upper: bit(),
                    flip: bit() == 1,
                };
            }
            let stride = 1 + bit() + bit();
            axis.output = OutputStage {
                truncate_lower: bit(),
                truncate_upper: bit(),
                stride,
                pad_lower: bit(),
                pad_upper: bit(),
            };
        }
        let [batch, groups, in_channels_per_group, out_channels_per_group] = [(); 4].map(|()| random.usize(1..4));
        ConvParams {
            batch,
            groups,
            in_channels_per_group,
            out_channels_per_group,
            axes,
            transposed_weights: random.bool(),
        }
    }

    #[test]
    fn passes_the_reference_and_measures_a_wrong_result() {
        let mut random = fastrand::Rng::with_seed(7);
        for pass in Pass::ALL.into_iter().cycle().take(300) {
            let params = std::iter::repeat_with(|| layer(&mut random)).find(|layer| layer.validate().is_ok()).unwrap();
            let shapes = pass.roles().map(|role| params.shape(role));
            let [first, second] =
                [0, 1].map(|at| (0..shapes[at].iter().product()).map(|_| random.f64()).collect::<Vec<_>>());
            let error = |result: &[f64]| {
                let views = [0, 1, 2].map(|at| View::new([&first, &second, result][at], &shapes[at]).unwrap());
                relative_error(&params, pass, views.each_ref())
            };
            let right = convolve(&params, pass, &first, &second);
            assert!(error(&right) < 1e-14, "{pass:?} of {params:?}");
            if right.iter().any(|&value| value != 0.0) {
                let wrong: Vec<f64> = right.iter().map(|value| value * 1.001).collect();
                assert!((error(&wrong) - 1e-3).abs() < 1e-9, "{pass:?} of {params:?}");
            }
        }
    }
}
