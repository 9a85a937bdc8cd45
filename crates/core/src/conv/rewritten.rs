//! A layer after a list of transforms, and the moves that take its tensors there and back.
//!
//! Moves work on *group-major* arrays: `[groups, batch, *spatial, channels]` for inputs and outputs, and
//! `[groups, out channels, *kernel, in channels]` for weights. The two operands then have one form, so a swap moves
//! neither.

use super::{ConvParams, Move, Picks, Rewrite, Role};

/// A layer and the transforms that led to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewritten {
    /// Each transform with the layer that it was applied to.
    history: Vec<(ConvParams, Rewrite)>,
    layer: ConvParams,
}

impl Rewritten {
    /// Starts from a layer's canonical form.
    pub fn new(layer: &ConvParams) -> Self {
        Self { history: Vec::new(), layer: layer.canonical() }
    }

    /// The layer after every transform so far.
    pub fn layer(&self) -> &ConvParams {
        &self.layer
    }

    /// Applies one more transform.
    pub fn push(&mut self, rewrite: Rewrite) {
        let new = rewrite.apply(&self.layer);
        self.history.push((std::mem::replace(&mut self.layer, new), rewrite));
    }

    /// Which of the two original operands, 0 or 1, ends up in `role`, and the moves that make it so.
    pub fn operand_moves(&self, role: Role) -> (usize, Vec<Move>) {
        let mut is_weights = role == Role::Weights;
        let mut moves = Vec::new();
        for (layer, rewrite) in self.history.iter().rev() {
            is_weights ^= *rewrite == Rewrite::Swap;
            moves.splice(0..0, operand_moves(*rewrite, layer, is_weights));
        }
        (usize::from(is_weights), moves)
    }

    /// The moves that turn the last layer's output into the original's result.
    pub fn result_moves(&self) -> Vec<Move> {
        self.history.iter().rev().flat_map(|(layer, rewrite)| result_moves(*rewrite, layer)).collect()
    }
}

impl ConvParams {
    /// The lengths of a tensor's group-major axes, with the spatial ones multiplied together.
    pub fn group_major(&self, role: Role) -> [usize; 4] {
        let field = self.axes.iter().map(|axis| axis.size(role)).product();
        match role {
            Role::Input => [self.groups, self.batch, field, self.in_channels_per_group],
            Role::Weights => [self.groups, self.out_channels_per_group, field, self.in_channels_per_group],
            Role::Output => [self.groups, self.batch, field, self.out_channels_per_group],
        }
    }

    /// The moves from a row-major tensor of [its usual shape](Self::shape) to its group-major form.
    pub fn to_group_major(&self, role: Role) -> Vec<Move> {
        let [groups, leading, field, channels] = self.group_major(role);
        let channels_last = Move::Transpose { rows: channels, columns: field, inner: 1 };
        match role {
            Role::Weights if self.transposed_weights => {
                vec![Move::Transpose { rows: channels, columns: leading * field, inner: 1 }]
            }
            Role::Weights => vec![channels_last],
            _ => vec![channels_last, Move::Transpose { rows: leading, columns: groups, inner: field * channels }],
        }
    }

    /// The inverse of [`to_group_major`](Self::to_group_major).
    pub fn from_group_major(&self, role: Role) -> Vec<Move> {
        Move::undo_all(&self.to_group_major(role))
    }

    /// A tensor's spatial elements before an axis, along it and after it.
    fn around(&self, role: Role, axis: usize) -> [usize; 3] {
        [0..axis, axis..axis + 1, axis + 1..self.axes.len()]
            .map(|d| self.axes[d].iter().map(|a| a.size(role)).product())
    }
}

fn operand_moves(rewrite: Rewrite, layer: &ConvParams, is_weights: bool) -> Vec<Move> {
    let role = match (rewrite, is_weights) {
        (Rewrite::WeightUpdate, true) => Role::Output,
        (_, true) => Role::Weights,
        (_, false) => Role::Input,
    };
    let [groups, leading, field, channels] = layer.group_major(role);
    match rewrite {
        Rewrite::Backward if is_weights => {
            let picks = Picks::run(field - 1, -1, field);
            let reversal = Move::Select { outer: groups * leading, len: field, inner: channels, picks };
            [vec![reversal], Move::exchange_ends(leading, field, channels)].concat()
        }
        Rewrite::WeightUpdate => Move::exchange_ends(leading, field, channels),
        Rewrite::Expand(axis) => {
            let (relation, [before, len, after]) = (layer.axes[axis].relation(), layer.around(role, axis));
            let taps = relation.tap.range.clone();
            let picks = match is_weights {
                true => Picks::run(taps.start as usize, 1, taps.clone().count()),
                false => Picks::Windows(relation, layer.axes[axis].output_size()),
            };
            vec![
                Move::Select { outer: groups * leading * before, len, inner: after * channels, picks },
                Move::Transpose { rows: taps.count(), columns: after, inner: channels },
            ]
        }
        Rewrite::AxisIntoBatch(axis) if !is_weights => {
            let [before, len, after] = layer.around(role, axis);
            vec![Move::Transpose { rows: before, columns: len, inner: after * channels }]
        }
        Rewrite::BatchIntoAxis(axis) if !is_weights => {
            let [before, len, after] = layer.around(role, axis);
            vec![Move::Transpose { rows: leading, columns: before, inner: len * after * channels }]
        }
        Rewrite::CombineGroups(factor) => {
            let (rows, combined) = (leading * field, groups.div_ceil(factor));
            let whole_groups = Move::resize([1, groups, rows * channels], combined * factor);
            if !is_weights {
                return vec![whole_groups, Move::Transpose { rows: factor, columns: rows, inner: channels }];
            }
            let picks = Picks::Diagonal { blocks: factor, rows };
            vec![whole_groups, Move::Select { outer: combined, len: factor * rows, inner: channels, picks }]
        }
        Rewrite::Pad([new_groups, inputs, outputs]) => vec![
            Move::resize([groups * leading * field, channels, 1], inputs),
            Move::resize([groups, leading, field * inputs], if is_weights { outputs } else { leading }),
            Move::resize([1, groups, field * inputs * if is_weights { outputs } else { leading }], new_groups),
        ],
        _ => Vec::new(),
    }
}

fn result_moves(rewrite: Rewrite, layer: &ConvParams) -> Vec<Move> {
    let [groups, batch, field, channels] = layer.group_major(Role::Output);
    match rewrite {
        Rewrite::WeightUpdate => {
            let [_, outputs, taps, inputs] = layer.group_major(Role::Weights);
            Move::exchange_ends(inputs, taps, outputs)
        }
        Rewrite::Swap => Move::exchange_ends(channels, field, batch),
        Rewrite::DeferDilation(axis) => {
            let ([before, size, after], axis) = (layer.around(Role::Output, axis), &layer.axes[axis]);
            let (len, start, spacing) = (axis.input.kept(axis.input_size), axis.output.pad_lower, axis.input.dilation);
            let picks = Picks::Run { count: size, start, spacing, first: 0, step: 1, filled: len };
            vec![Move::Select { outer: groups * batch * before, len, inner: after * channels, picks }]
        }
        Rewrite::AxisIntoBatch(axis) => {
            let [before, len, after] = layer.around(Role::Output, axis);
            vec![Move::Transpose { rows: len, columns: before, inner: after * channels }]
        }
        Rewrite::BatchIntoAxis(axis) => {
            let [before, len, after] = layer.around(Role::Output, axis);
            vec![Move::Transpose { rows: before, columns: batch, inner: len * after * channels }]
        }
        Rewrite::CombineGroups(factor) => vec![
            Move::Transpose { rows: batch * field, columns: factor, inner: channels },
            Move::resize([1, groups.next_multiple_of(factor), batch * field * channels], groups),
        ],
        Rewrite::Pad([padded_groups, _, outputs]) => vec![
            Move::resize([1, padded_groups, batch * field * outputs], groups),
            Move::resize([groups * batch * field, outputs, 1], channels),
        ],
        Rewrite::Backward | Rewrite::AddAxis | Rewrite::Expand(_) => Vec::new(),
    }
}
