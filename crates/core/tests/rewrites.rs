//! Every transform, on random layers, against the reference.

use fastrand::Rng;
use tilewright_core::conv::{Axis, Move, OperandStage, OutputStage, Rewrite, Rewritten, Role, reference};
use tilewright_core::{ConvParams, Pass};

fn random_layer(rng: &mut Rng) -> ConvParams {
    let sometimes = |rng: &mut Rng| if rng.u8(..3) == 0 { rng.usize(1..3) } else { 0 };
    let operand = |rng: &mut Rng| {
        let [truncate_lower, truncate_upper, gap, pad_lower, pad_upper] = [(); 5].map(|()| sometimes(rng));
        OperandStage { truncate_lower, truncate_upper, dilation: gap + 1, pad_lower, pad_upper, flip: rng.bool() }
    };
    let axis = |rng: &mut Rng| {
        let [truncate_lower, truncate_upper, gap, pad_lower, pad_upper] = [(); 5].map(|()| sometimes(rng));
        let output = OutputStage { truncate_lower, truncate_upper, stride: gap + 1, pad_lower, pad_upper };
        let plain = Axis::plain(rng.usize(1..7), rng.usize(1..4));
        match rng.u8(..5) {
            0 => Axis { kernel_size: 1, ..plain },
            1 => Axis { kernel_size: 1, input: operand(rng), ..plain },
            _ => Axis { input: operand(rng), kernel: operand(rng), output, ..plain },
        }
    };
    loop {
        let [batch, groups, in_channels_per_group, out_channels_per_group] = [(); 4].map(|()| rng.usize(1..4));
        let (axes, transposed_weights) = ((0..rng.usize(..3)).map(|_| axis(rng)).collect(), rng.bool());
        let layer =
            ConvParams { batch, groups, in_channels_per_group, out_channels_per_group, axes, transposed_weights };
        // An empty axis cannot become a kernel.
        if layer.validate().is_ok() && !layer.shape(Role::Output).contains(&0) {
            return layer;
        }
    }
}

fn random_rewrite(rng: &mut Rng, layer: &ConvParams) -> Rewrite {
    let counts = [layer.groups, layer.in_channels_per_group, layer.out_channels_per_group];
    let mut choices =
        vec![Rewrite::Swap, Rewrite::AddAxis, Rewrite::CombineGroups(2), Rewrite::Pad(counts.map(|n| n + 1))];
    for (index, axis) in layer.axes.iter().enumerate() {
        choices.push(Rewrite::Expand(index));
        choices.extend(axis.can_defer_dilation().then_some([Rewrite::DeferDilation(index); 3]).into_iter().flatten());
        if axis.is_plain() {
            choices.extend([Rewrite::AxisIntoBatch(index), Rewrite::BatchIntoAxis(index)]);
        }
    }
    rng.choice(choices).unwrap()
}

#[test]
fn any_chain_of_rewrites_gives_the_reference_result_in_every_pass() {
    let mut rng = Rng::with_seed(1);
    for pass in Pass::ALL.into_iter().cycle().take(3000) {
        let layer = random_layer(&mut rng);
        let roles = pass.roles();
        let mut values = |role| (0..layer.shape(role).iter().product()).map(|_| rng.i8(-9..9).into()).collect();
        let operands: [Vec<f64>; 2] = [values(roles[0]), values(roles[1])];

        let mut rewritten = Rewritten::new(&layer);
        match pass {
            Pass::Forward => {}
            Pass::InputGrad => rewritten.push(Rewrite::Backward),
            Pass::WeightGrad => rewritten.push(Rewrite::WeightUpdate),
        }
        for _ in 0..rng.usize(..4) {
            rewritten.push(random_rewrite(&mut rng, rewritten.layer()));
        }
        let new = rewritten.layer();
        new.validate().unwrap();
        let [x, w] = [Role::Input, Role::Weights].map(|role| {
            let (source, moves) = rewritten.operand_moves(role);
            let moves = [layer.to_group_major(roles[source]), moves, new.from_group_major(role)].concat();
            Move::apply_all(&moves, operands[source].clone(), 0.0)
        });
        let back = [new.to_group_major(Role::Output), rewritten.result_moves(), layer.from_group_major(roles[2])];
        let got = Move::apply_all(&back.concat(), reference::convolve(new, Pass::Forward, &x, &w), 0.0);
        assert_eq!(got, reference::convolve(&layer, pass, &operands[0], &operands[1]), "{pass:?} of {rewritten:?}");
    }
}

#[test]
fn the_canonical_form_is_a_fixed_point() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let canonical = random_layer(&mut rng).canonical();
        assert_eq!(canonical.canonical(), canonical);
    }
}

#[test]
fn the_canonical_form_truncates_what_a_stride_skips() {
    let mut axis = Axis::plain(224, 7);
    (axis.input.pad_lower, axis.input.pad_upper, axis.output.stride) = (3, 3, 2);
    let canonical = axis.canonical();
    assert_eq!((canonical.input.pad_lower, canonical.input.pad_upper, canonical.output.truncate_upper), (3, 2, 0));
}
