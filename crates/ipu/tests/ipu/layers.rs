//! Seeded layers with every kind of stage.

use fastrand::Rng;
use tilewright_core::ConvParams;
use tilewright_core::conv::{Axis, OperandStage, OutputStage};

fn amounts(rng: &mut Rng) -> [usize; 5] {
    [(); 5].map(|()| if rng.u8(..4) == 0 { rng.usize(1..3) } else { 0 })
}

fn operand(rng: &mut Rng) -> OperandStage {
    let [truncate_lower, truncate_upper, gap, pad_lower, pad_upper] = amounts(rng);
    OperandStage { truncate_lower, truncate_upper, dilation: gap + 1, pad_lower, pad_upper, flip: rng.u8(..4) == 0 }
}

fn axis(rng: &mut Rng, longest: usize) -> Axis {
    let mut axis = Axis::plain(rng.usize(1..=longest), rng.usize(1..6));
    match rng.u8(..5) {
        0 => axis.kernel_size = 1,
        1 => (axis.kernel_size, axis.input) = (1, operand(rng)),
        2 => {
            (axis.input.pad_lower, axis.input.pad_upper, axis.output.stride) =
                (rng.usize(..3), rng.usize(..3), rng.usize(1..3))
        }
        3 => {}
        _ => {
            let [truncate_lower, truncate_upper, gap, pad_lower, pad_upper] = amounts(rng);
            (axis.input, axis.kernel) = (operand(rng), operand(rng));
            axis.output = OutputStage { truncate_lower, truncate_upper, stride: gap + 1, pad_lower, pad_upper };
        }
    }
    axis
}

/// A valid layer of up to three axes with at most this many multiply-adds.
pub fn random_layer(rng: &mut Rng, most_products: f64) -> ConvParams {
    loop {
        let (groups, channels) = if rng.u8(..3) == 0 { (rng.usize(2..20), 4) } else { (1, 40) };
        let [in_channels_per_group, out_channels_per_group] =
            [(); 2].map(|()| if rng.u8(..4) == 0 { 1 } else { rng.usize(1..channels) });
        let rank = [0, 1, 1, 2, 2, 2, 3][rng.usize(..7)];
        let axes = (0..rank).map(|_| axis(rng, 24 / rank)).collect();
        let layer = ConvParams {
            batch: rng.usize(1..5),
            groups,
            in_channels_per_group,
            out_channels_per_group,
            axes,
            transposed_weights: rng.u8(..5) == 0,
        };
        if layer.validate().is_ok() && layer.nominal_flops() <= 2.0 * most_products {
            return layer;
        }
    }
}

/// The product of a `rows` by `inner` matrix and an `inner` by `columns` one.
pub fn product([rows, inner, columns]: [usize; 3]) -> ConvParams {
    let axes = vec![Axis::plain(1, 1)];
    ConvParams {
        batch: rows,
        groups: 1,
        in_channels_per_group: inner,
        out_channels_per_group: columns,
        axes,
        transposed_weights: false,
    }
}
