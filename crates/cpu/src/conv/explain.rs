//! Plans, and the lack of one, in words.

use tilewright_kernels::transform::{Algorithm, Family};
use tilewright_planner::Term;
use tilewright_vector::Isa;

use super::choice::{Choice, Constraints, InputStaging, Lanes, Order, WeightStaging};
use super::cost::{FEATURES, Features, prices};
use super::problem::{Problem, outputs_dim, taps_dim};
use super::schedule::Schedule;
use super::search::Rules;

impl Lanes {
    fn name(self) -> &'static str {
        match self {
            Self::OutChannels => "output channels",
            Self::Groups => "groups",
            Self::Outputs => "outputs",
            Self::SlidingOutputs => "sliding outputs",
            Self::InChannels => "input channels",
            Self::Taps => "taps",
        }
    }
}

/// A short name, such as `winograd F(4,3)xF(4,3), output channels`.
pub(super) fn method(choice: &Choice) -> String {
    let uses = |family: Family| choice.algorithms.iter().flatten().any(|algorithm| algorithm.family == family);
    let on_axis = |algorithm: &Option<Algorithm>| match algorithm {
        Some(Algorithm { family: Family::ToomCook, outputs, taps }) => format!("F({outputs},{taps})"),
        Some(Algorithm { family: Family::Fourier, outputs, taps }) => format!("FFT({outputs},{taps})"),
        None => "-".into(),
    };
    let axes = choice.algorithms.iter().map(on_axis).collect::<Vec<_>>().join("x");
    let name = match (uses(Family::Fourier), uses(Family::ToomCook)) {
        (true, _) => format!("fft {axes}"),
        (false, true) => format!("winograd {axes}"),
        (false, false) => "direct".into(),
    };
    let swapped = if choice.rewrite.swap { ", swapped" } else { "" };
    let swapped = choice.slide_axis.map_or(swapped.into(), |axis| format!(" on axis {axis}{swapped}"));
    let paired = if choice.rewrite.pair { ", paired" } else { "" };
    let folded = if choice.rewrite.fold { ", folded" } else { "" };
    format!("{name}, {}{swapped}{folded}{paired}", choice.lanes.name())
}

pub(super) fn decisions(schedule: &Schedule) -> Vec<(String, String)> {
    let Schedule { problem, choice, scheme, .. } = schedule;
    let sizes = |size: &dyn Fn(usize) -> usize| {
        let axes = |dim: fn(usize) -> usize| (0..problem.axes.len()).map(|axis| size(dim(axis))).collect::<Vec<_>>();
        let [groups, batch, outputs, inputs] = [0, 1, 2, 3].map(size);
        format!(
            "{groups} groups, batch {batch}, {inputs} to {outputs} channels, outputs {:?}, taps {:?}",
            axes(outputs_dim),
            axes(taps_dim)
        )
    };
    let phases: usize = problem.axes.iter().map(|axis| axis.with_taps().len()).product();
    let input = match choice.input {
        InputStaging::InPlace => "read in place",
        InputStaging::Packed => "copied by block",
        InputStaging::Padded if scheme.expands => "expanded by block",
        InputStaging::Padded => "copied and padded by block",
    };
    let weights = match choice.weights {
        WeightStaging::InPlace => "read in place",
        WeightStaging::PerBlock => "packed by block",
        WeightStaging::Ahead => "packed ahead",
    };
    let stays = if choice.order == Order::InputStays { "input" } else { "weights" };
    let rows = [
        ("rewritten as", sizes(&|dim| problem.extent(dim))),
        ("phases", (phases * problem.folds()).to_string()),
        ("block", sizes(&|dim| choice.blocks[dim])),
        ("lanes", format!("{} along {}, {} across a tile", scheme.isa.name(), choice.lanes.name(), choice.vectors)),
        ("input", input.into()),
        ("weights", weights.into()),
        ("stays in cache", stays.into()),
        ("prefetches", if choice.prefetch { "the next block" } else { "nothing" }.into()),
        ("tasks", format!("{} on {} threads, {} to a sum", schedule.tasks(), choice.workers, choice.summed_parts)),
    ];
    rows.map(|(name, value)| (name.into(), value)).into()
}

pub(super) fn terms(features: &Features, isa: Isa, clock_hz: f64) -> Vec<Term> {
    let mut terms: Vec<Term> = Vec::new();
    for ((&(_, name), count), price) in FEATURES.iter().zip(features.0).zip(prices(isa)) {
        let time = count * price / clock_hz;
        match terms.last_mut().filter(|term| term.name == name) {
            Some(term) => term.time += time,
            None => terms.push(Term { name, time }),
        }
    }
    terms
}

/// Why no plan meets the constraints. `problem` is the first that they allow, if any.
pub(super) fn obstacle(problem: Option<&Problem>, rules: &Rules) -> String {
    let Some(problem) = problem else {
        return "swap_operands needs a weight gradient or an unpacked layer without axes, fold_phases the phases of a \
                transposed axis, and pair_channels an even number of contiguous channels in float16 or bfloat16"
            .into();
    };
    let (constraints, rank) = (rules.constraints, problem.axes.len());
    let Constraints { lanes, algorithms, vectors, blocks, workers, .. } = constraints;
    let axes = format!("the rewritten pass has {rank} axes");
    let kinds = Lanes::ALL.into_iter().filter(|&kind| lanes.is_none_or(|lanes| lanes == kind));
    let widest = kinds.flat_map(|kind| kind.vectors(rules.isa, problem.terms)).max().unwrap_or(1);
    let fast = algorithms.iter().flatten().flatten().next();
    if let Some(lanes) = lanes.filter(|lanes| lanes.dim(rank).is_none()) {
        format!("lanes cannot run along {}, since {axes}", lanes.name())
    } else if let Some(algorithms) = algorithms.as_ref().filter(|algorithms| algorithms.len() != rank) {
        format!("algorithms has {} entries, but {axes}", algorithms.len())
    } else if let Some(algorithm) = algorithms.iter().flatten().flatten().find(|algorithm| !algorithm.exists()) {
        format!(
            "{algorithm:?} has no kernels: it needs 2 or more outputs and taps, on at most 8 points (64 for fourier)"
        )
    } else if let Some(axis) =
        constraints.slide_axis.filter(|&axis| axis >= rank || lanes.is_some_and(|lanes| !lanes.slides()))
    {
        format!("slide_axis is {axis}, but it needs lanes along groups or sliding outputs, and {axes}")
    } else if fast.is_some() && rules.direct_only {
        "algorithms asks for a fast algorithm, but direct_only is set".into()
    } else if let Some(vectors) = vectors.filter(|vectors| !(1..=widest).contains(vectors)) {
        format!("vectors is {vectors}; it must be from 1 to {widest}")
    } else if blocks
        .as_ref()
        .is_some_and(|blocks| blocks.per_dim().is_none_or(|all| all.len() != problem.sizes.len() || all.contains(&0)))
    {
        format!("blocks must be at least 1, with outputs and taps for each axis; {axes}")
    } else if let Some(workers) = workers.filter(|workers| !(1..=rules.threads).contains(workers)) {
        format!("workers is {workers}; it must be from 1 to the {} threads", rules.threads)
    } else if fast.is_some() {
        "these algorithms need 2 or more taps in a phase, at most three axes, none that lanes run along, weights that are \
         not in place, few enough tiles in a block, and an error within the promise"
            .into()
    } else {
        "in_place needs float32 that is contiguous along the lanes, a block of output channels must be whole tiles, \
         ahead needs weights that are not a gradient, and summed_parts needs as many summed blocks and a dense result"
            .into()
    }
}
