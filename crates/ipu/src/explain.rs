//! A plan in words.

use std::fmt;

use tilewright_planner::{Explanation, Goal, RunnerUp, Term, Unit};

use crate::plan::totals;
use crate::search::{Brief, Search};
use crate::{PassPlan, Plan, Split};

const RUNNERS_UP: usize = 4;

impl PassPlan {
    /// The method and its block sizes, with the transforms that were searched for.
    pub fn summary(&self) -> String {
        let (transform, mut summary) = (self.transform(), self.candidate.summary());
        if transform.swap_operands {
            summary += ", swapped";
        }
        for (name, axes) in [
            ("expanded", &transform.expand_dims),
            ("flattened", &transform.out_chan_flatten_dims),
            ("tile-expanded", &transform.tile_expand_dims),
        ] {
            if !axes.is_empty() {
                summary += &format!(", {name} {axes:?}");
            }
        }
        if transform.combine_conv_groups_factor > 1 {
            summary += &format!(", {} groups combined", transform.combine_conv_groups_factor);
        }
        summary
    }

    fn splits(&self) -> String {
        let described =
            Split::parallel(self.partition.rank()).filter(|&split| self.partition[split] > 1).map(|split| {
                let parts = self.partition[split];
                match split {
                    Split::Groups => format!("groups {parts}"),
                    Split::In | Split::InSerial => format!("input channels {parts}"),
                    Split::Out | Split::OutSerial => format!("output channels {parts}"),
                    Split::Batch => format!("batch {parts}"),
                    Split::Field(axis) => format!("axis {axis} outputs {parts}"),
                    Split::Kernel(axis) => format!("axis {axis} taps {parts}"),
                }
            });
        Some(described.collect::<Vec<_>>().join(" x ")).filter(|splits| !splits.is_empty()).unwrap_or("none".into())
    }

    fn looping(&self) -> String {
        match (self.partition[Split::InSerial], self.partition[Split::OutSerial]) {
            (1, 1) => "none".into(),
            (1, slices) if self.broadcast_input_before_loop => {
                format!("{slices} slices of output channels, input sent first")
            }
            (1, slices) => format!("{slices} slices of output channels"),
            (slices, _) => format!("{slices} slices of input channels"),
        }
    }
}

impl Plan {
    /// What was chosen and what it costs. This searches again, to find the runners-up.
    pub fn explain(&self) -> Explanation {
        let (job, own) = (self.job(), self.pass());
        let (layer, fan_in) = (own.transformed_layer(), own.partition.depth());
        let sizes =
            |size: fn(usize) -> Split| (0..layer.axes.len()).map(|axis| size(axis).size_in(layer)).collect::<Vec<_>>();
        let (inputs, outputs) = (layer.in_channels_per_group, layer.out_channels_per_group);
        let mut decisions = vec![
            ("tiles", format!("{} of {} on {}", own.partition.tiles(), job.machine.tiles, job.machine.name)),
            (
                "types",
                format!(
                    "{} input, {} partials, {} output",
                    job.input_type, own.candidate.partial_type, job.output_type
                ),
            ),
            (
                "transformed layer",
                format!(
                    "batch {}, {} group(s) of {inputs} to {outputs} channels, outputs {:?}, kernel {:?}",
                    layer.batch,
                    layer.groups,
                    sizes(Split::Field),
                    sizes(Split::Kernel)
                ),
            ),
            ("splits among tiles", own.splits()),
            ("loop", own.looping()),
            (
                "reduction",
                if fan_in > 1 { format!("{fan_in} {} partials per output", own.result_type) } else { "none".into() },
            ),
            ("memory limit", job.memory_limit().map_or("the least possible".into(), |limit| format!("{limit} bytes"))),
        ];
        if let Some(cycles) = self.training_cycles() {
            let form = if self.is_joint() { "one joint plan" } else { "three separate plans" };
            decisions.push(("training", format!("{form}, {cycles} cycles in all")));
            let describe = |plan: &PassPlan| format!("{}, {} cycles", plan.summary(), plan.estimate.cycles());
            decisions
                .extend(["forward", "backward", "weight update"].into_iter().zip(self.passes().iter().map(describe)));
        }

        let mut terms: Vec<Term> = Vec::new();
        for estimate in self.counted().iter().map(|plan| &plan.estimate) {
            for (name, cycles) in estimate
                .once
                .listed()
                .chain(estimate.each.listed().map(|(name, each)| (name, each * estimate.iterations)))
            {
                match terms.iter_mut().find(|term| term.name == name) {
                    Some(term) => term.time += cycles as f64,
                    None => terms.push(Term { name, time: cycles as f64 }),
                }
            }
        }
        Explanation {
            method: own.summary(),
            decisions: decisions.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            unit: Unit::Cycles,
            time: self.cycles() as f64,
            terms,
            temp_bytes: self.temp_bytes(),
            runners_up: self.runners_up(),
        }
    }

    /// The best plans of the next best pairings of transform and candidate.
    fn runners_up(&self) -> Vec<RunnerUp> {
        let (job, own) = (self.job(), self.counted());
        if self.is_joint() && own.len() == 1 {
            // A gradient of a joint plan had no choice.
            return Vec::new();
        }
        let search = Search::new(job, Brief { joint: self.is_joint(), ..Brief::default() });
        let ranked = search.map(|search| search.best(Goal { keep: RUNNERS_UP + 1, ..job.goal() })).unwrap_or_default();
        let rivals = ranked
            .into_iter()
            .filter(|passes| (passes[0].candidate, passes[0].transform()) != (own[0].candidate, own[0].transform()));
        let runner_up = |passes: Vec<PassPlan>| {
            let (cycles, temp_bytes) = totals(&passes);
            RunnerUp { method: passes[0].summary(), time: cycles as f64, temp_bytes }
        };
        rivals.take(RUNNERS_UP).map(runner_up).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}
