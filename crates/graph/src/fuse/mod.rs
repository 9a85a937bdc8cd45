//! Rewrites that leave fewer passes over memory.

mod activation;
mod bands;
mod convolution;
mod formula;

use formula::Formula;
use tilewright_core::{DType, Result};

use crate::network::{Network, Op, Operation, Reindex};
use crate::{Id, Runner};

/// A network being rebuilt, one operation at a time.
struct Rewriter<'a> {
    network: Network,
    /// For each result so far, whether several operations read it.
    shared: Vec<bool>,
    runner: Runner<'a>,
    /// The size of the last cache, if the network is for a processor that has one.
    cache_bytes: Option<usize>,
}

/// Offers what should stand for an operation, whose inputs are already in the new network.
type Rule = fn(&mut Rewriter, &Operation) -> Result<Option<Id>>;

pub(crate) fn fuse(network: Network, runner: Runner, cache_bytes: Option<usize>) -> Result<Network> {
    let rules: [Rule; 6] = [
        activation::recognise,
        convolution::absorb_padding,
        convolution::absorb_map,
        convolution::absorb_gate,
        merge_maps,
        bands::split_chain,
    ];
    rules.into_iter().try_fold(network, |old, rule| {
        rewrite(&old, rule, Rewriter { network: Network::default(), shared: vec![], runner, cache_bytes })
    })
}

fn rewrite(old: &Network, rule: Rule, mut rewriter: Rewriter) -> Result<Network> {
    let mut renamed: Vec<Id> = Vec::new();
    for (operation, readers) in old.operations.iter().zip(old.readers()) {
        let operation =
            Operation { inputs: operation.inputs.iter().map(|id| renamed[id.0]).collect(), ..operation.clone() };
        rewriter.network.origin = operation.origin;
        let replacement = if operation.constant { None } else { rule(&mut rewriter, &operation)? };
        let id = replacement.map_or_else(|| rewriter.network.add_like(&operation, &operation.inputs), Ok)?;
        rewriter.shared.resize(rewriter.network.operations.len(), false);
        rewriter.shared[id.0] |= readers > 1;
        renamed.push(id);
    }
    Ok(rewriter.network.extract(&old.outputs.iter().map(|id| renamed[id.0]).collect::<Vec<_>>()))
}

impl Rewriter<'_> {
    /// The value of an `f32` constant that is one number, however often repeated.
    fn number(&self, mut id: Id) -> Option<f64> {
        let network = &self.network;
        while let Op::View(Reindex::Expand) = network[id].op {
            id = network[id].inputs[0];
        }
        let is_number = network[id].constant && network.len(id) == 1 && network[id].dtype == DType::F32;
        // Its file may be missing when a model is only planned.
        let tensor = is_number.then(|| network.evaluate(id, self.runner).ok())??;
        tensor.view().scalars().next().map(|value| value.to_f64())
    }
}

/// Computes an expression's operand in the same pass, where nothing else needs it.
fn merge_maps(rewriter: &mut Rewriter, operation: &Operation) -> Result<Option<Id>> {
    let Some(mut formula) = Formula::of(rewriter, operation) else { return Ok(None) };
    for &input in &operation.inputs {
        let inner = &rewriter.network[input];
        if !rewriter.shared[input.0] && !inner.constant && inner.shape == operation.shape {
            formula = formula.with_inlined(rewriter, input).unwrap_or(formula);
        }
    }
    formula.add_to(&mut rewriter.network, operation).map(Some)
}
