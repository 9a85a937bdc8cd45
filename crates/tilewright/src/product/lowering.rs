//! From a product's tensors to a layer's.

use tilewright_core::ensure;
use tilewright_core::map::broadcast_shapes;

use super::{Product, Traits};
use crate::{Axis, ConvParams, Dims, Error, Layout, Pass, Result, Role};

pub(super) const FIRST: usize = 0;
pub(super) const SECOND: usize = 1;
pub(super) const OUT: usize = 2;
pub(super) const RESIDUAL: usize = 3;

/// One of a product's loops, with each tensor's step along it.
#[derive(Clone, Copy, Debug)]
struct Loop {
    size: usize,
    steps: [isize; 4],
}

const ONCE: Loop = Loop { size: 1, steps: [0; 4] };

/// A product as one layer, repeated over the leading axes that the layer could not take in.
#[derive(Debug)]
pub(super) struct Lowered {
    pub params: ConvParams,
    /// The operands, the result and the residual, as the layer sees them.
    pub layouts: [Layout; 4],
    outer: Dims<Loop>,
}

impl Product {
    /// The shape of the result, if operands of these shapes have one.
    pub fn result_shape(self, pass: Pass, first: &[usize], second: &[usize]) -> Result<Dims<usize>> {
        let [a, b] = self.argument_names(pass);
        let mismatch = |need: &str| Error::Invalid(format!("{a} has shape {first:?} and {b} has {second:?}; {need}"));
        let (Some((&last, leading)), Some(&columns)) = (first.split_last(), second.last()) else {
            return Err(mismatch("each needs at least one axis"));
        };
        let followed_by = |size: usize| Ok(leading.iter().copied().chain([size]).collect());
        match (self, pass, second) {
            (Self::Linear, Pass::Forward, &[outputs, inputs]) if inputs == last => followed_by(outputs),
            (Self::Linear, Pass::Forward, _) => Err(mismatch("they must be (..., in) and (out, in)")),
            (Self::Linear, Pass::InputGrad, &[outputs, inputs]) if outputs == last => followed_by(inputs),
            (Self::Linear, Pass::InputGrad, _) => Err(mismatch("they must be (..., out) and (out, in)")),
            (Self::Linear, Pass::WeightGrad, [same @ .., _]) if same == leading => Ok([columns, last][..].into()),
            (Self::Linear, Pass::WeightGrad, _) => Err(mismatch("they must agree in all but the last axis")),
            (Self::Matmul, Pass::Forward, &[inner]) if inner == last => Ok(leading.into()),
            (Self::Matmul, Pass::Forward, [stack @ .., inner, _]) if *inner == last => {
                let (own_stack, rows) = leading.split_at(leading.len().saturating_sub(1));
                let stack =
                    broadcast_shapes([own_stack, stack]).map_err(|_| mismatch("the leading axes must broadcast"))?;
                Ok(stack.iter().chain(rows).chain([&columns]).copied().collect())
            }
            (Self::Matmul, Pass::Forward, _) => Err(mismatch("they must be (..., m, k) and (..., k, n)")),
            (Self::Matmul, ..) => Err(Error::Invalid("a matrix product's gradients are products of transposes".into())),
        }
    }
}

impl Lowered {
    /// The shapes have been checked, and the residual has the result's. `grouped` says whether the target's groups
    /// may have an axis of their own.
    pub fn new(product: Product, traits: &Traits, tensors: [&Layout; 4], grouped: bool) -> Result<Self> {
        // An axis of each tensor, counted from the end; 0 where it has none.
        let along = |axes: [usize; 3]| {
            let find = |tensor: usize| {
                let (layout, back) = (tensors[tensor], axes[tensor.min(OUT)]);
                let axis = layout.shape().len().checked_sub(back).filter(|_| back > 0)?;
                Some((layout.shape()[axis], layout.strides()[axis]))
            };
            let found = [FIRST, SECOND, OUT, RESIDUAL].map(find);
            let size = found.iter().flatten().map(|axis| axis.0).find(|&size| size != 1).unwrap_or(1);
            Loop { size, steps: found.map(|axis| axis.map_or(0, |axis| axis.1)) }
        };
        let [first_rank, second_rank, rank] = [FIRST, SECOND, OUT].map(|tensor| tensors[tensor].shape().len());
        let in_step = |count: usize, axes: fn(usize) -> [usize; 3]| (2..=count).map(axes).collect::<Dims<_>>();
        let (inputs, outputs, leading) = match (product, traits.pass) {
            (Product::Linear, Pass::Forward) => ([1, 1, 0], [0, 2, 1], in_step(rank, |at| [at, 0, at])),
            (Product::Linear, Pass::InputGrad) => ([0, 1, 1], [1, 2, 0], in_step(rank, |at| [at, 0, at])),
            (Product::Linear, Pass::WeightGrad) => ([1, 0, 1], [0, 1, 2], in_step(first_rank, |at| [at, at, 0])),
            _ if second_rank == 1 => ([1, 1, 0], [0; 3], in_step(first_rank, |at| [at, 0, at - 1])),
            _ if first_rank == 1 => ([1, 2, 0], [0, 1, 1], in_step(rank, |at| [0, at + 1, at])),
            _ => ([1, 2, 0], [0, 1, 1], in_step(rank, |at| [at, if at == 2 { 0 } else { at }, at])),
        };
        let (inputs, outputs, mut rest) = (along(inputs), along(outputs), merged(leading.into_iter().map(along)));

        let summed = traits.pass == Pass::WeightGrad;
        // An empty result is no repeats of the layer, since its operands may be empty too.
        let batch = take_longest(&mut rest, |each| summed || each.steps[SECOND] == 0 && each.size > 0);
        // A layer's bias differs from group to group, and a product's does not.
        let groups = take_longest(&mut rest, |each| grouped && !summed && !traits.has_bias && each.size > 0);
        // Sums cannot be repeated from outside, so what remains of them becomes axes with one tap.
        let (field, outer) = if summed { (rest, Dims::new()) } else { (Dims::new(), rest) };
        ensure!(!summed || !(traits.has_bias || traits.has_residual), "a weight gradient takes no bias or residual");

        let params = ConvParams {
            batch: batch.size,
            groups: groups.size,
            in_channels_per_group: inputs.size,
            out_channels_per_group: outputs.size,
            axes: field.iter().map(|each| Axis::plain(each.size, 1)).collect(),
            transposed_weights: product == Product::Matmul,
        };
        let layout = |tensor: usize| {
            let groups = (groups.size > 1).then_some(groups);
            let (axes, field): ([_; 3], Dims<_>) = match traits.pass.roles()[tensor.min(OUT)] {
                Role::Input => ([Some(batch), groups, Some(inputs)], field.clone()),
                Role::Output => ([Some(batch), groups, Some(outputs)], field.clone()),
                Role::Weights => {
                    let [rows, columns] = if params.transposed_weights { [inputs, outputs] } else { [outputs, inputs] };
                    ([groups, Some(rows), Some(columns)], Dims::from_elem(ONCE, field.len()))
                }
            };
            let axes = axes.into_iter().flatten().chain(field);
            let (shape, strides): (Dims<_>, Dims<_>) = axes.map(|each| (each.size, each.steps[tensor])).unzip();
            Layout::new(&shape, &strides)
        };
        Ok(Self { layouts: [layout(FIRST)?, layout(SECOND)?, layout(OUT)?, layout(RESIDUAL)?], params, outer })
    }

    pub fn repeats(&self) -> usize {
        self.outer.iter().map(|each| each.size).product()
    }

    /// Where each tensor's part starts.
    pub fn offsets(&self, mut repeat: usize) -> [isize; 4] {
        let mut offsets = [0; 4];
        for Loop { size, steps } in &self.outer {
            offsets.iter_mut().zip(steps).for_each(|(offset, step)| *offset += (repeat % size) as isize * step);
            repeat /= size;
        }
        offsets
    }
}

/// Joins loops that continue each other in every tensor. One empty loop stands for all if any is empty.
fn merged(loops: impl Iterator<Item = Loop>) -> Dims<Loop> {
    let mut loops: Dims<Loop> = loops.filter(|each| each.size != 1).collect();
    if loops.iter().any(|each| each.size == 0) {
        return Dims::from_elem(Loop { size: 0, ..ONCE }, 1);
    }
    loops.sort_by_key(|each| [OUT, FIRST].map(|tensor| each.steps[tensor].unsigned_abs()));
    loops.dedup_by(|outer, inner| {
        let continues = inner.steps.map(|step| step * inner.size as isize) == outer.steps;
        inner.size *= if continues { outer.size } else { 1 };
        continues
    });
    loops
}

fn take_longest(loops: &mut Dims<Loop>, suits: impl Fn(&Loop) -> bool) -> Loop {
    let longest = (0..loops.len()).filter(|&at| suits(&loops[at])).max_by_key(|&at| loops[at].size);
    longest.map_or(ONCE, |at| loops.remove(at))
}
