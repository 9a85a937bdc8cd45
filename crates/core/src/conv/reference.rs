//! The definition of a layer, in double precision and without regard for speed.
//!
//! It stages the operands literally and shares nothing with the algebra that planners use, so it can check them.

use super::{Axis, ConvParams, OperandStage, Pass, Role};

/// One pass of a layer. Operands, in the order of [`Pass::roles`], and the result are row-major.
///
/// # Panics
/// If an operand is shorter than its shape.
pub fn convolve(params: &ConvParams, pass: Pass, first: &[f64], second: &[f64]) -> Vec<f64> {
    let [first_role, second_role, result_role] = pass.roles().map(|role| role as usize);
    let mut result = vec![0.0; params.shape(pass.roles()[2]).iter().product()];
    let [input_field, kernel_field, output_field] =
        Pass::Forward.roles().map(|role| params.axes.iter().map(|axis| axis.size(role)).product::<usize>());
    let meetings: Vec<_> = params.axes.iter().map(meetings).collect();
    let (inputs, outputs) = (params.in_channels_per_group, params.out_channels_per_group);

    for_each_meeting(&params.axes, &meetings, [0; 3], &mut |[x, w, y]| {
        for plane in 0..params.batch * params.groups {
            let group = plane % params.groups;
            for (co, ci) in (0..outputs).flat_map(|co| (0..inputs).map(move |ci| (co, ci))) {
                let filter = match params.transposed_weights {
                    true => (group * inputs + ci) * outputs + co,
                    false => (group * outputs + co) * inputs + ci,
                };
                let at = [
                    (plane * inputs + ci) * input_field + x,
                    filter * kernel_field + w,
                    (plane * outputs + co) * output_field + y,
                ];
                result[at[result_role]] += first[at[first_role]] * second[at[second_role]];
            }
        }
    });
    result
}

/// The stored index at each staged position; `None` is a zero of padding or dilation.
fn staged(stage: &OperandStage, size: usize) -> Vec<Option<usize>> {
    let mut positions = vec![None; stage.staged_size(size)];
    for kept in 0..stage.kept(size) {
        positions[stage.pad_lower + kept * stage.dilation] = Some(stage.truncate_lower + kept);
    }
    if stage.flip {
        positions.reverse();
    }
    positions
}

/// The stored input, tap and output of every product along one axis.
fn meetings(axis: &Axis) -> Vec<[usize; 3]> {
    let (input, kernel) = (staged(&axis.input, axis.input_size), staged(&axis.kernel, axis.kernel_size));
    let starts =
        (axis.output.truncate_lower..axis.slid_size() - axis.output.truncate_upper).step_by(axis.output.stride);
    let mut meetings = Vec::new();
    for (output, start) in (axis.output.pad_lower..).zip(starts) {
        meetings.extend(input[start..].iter().zip(&kernel).filter_map(|(&x, &w)| Some([x?, w?, output])));
    }
    meetings
}

fn for_each_meeting(
    axes: &[Axis],
    meetings: &[Vec<[usize; 3]>],
    outer: [usize; 3],
    visit: &mut impl FnMut([usize; 3]),
) {
    let Some(axis) = axes.first() else { return visit(outer) };
    let sizes = [Role::Input, Role::Weights, Role::Output].map(|role| axis.size(role));
    for meeting in &meetings[0] {
        let at = std::array::from_fn(|role| outer[role] * sizes[role] + meeting[role]);
        for_each_meeting(&axes[1..], &meetings[1..], at, visit);
    }
}
