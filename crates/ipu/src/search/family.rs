//! The plans that share a transform and a candidate: one pass, or the three of a joint plan.

use tilewright_planner::Cost;

use super::Brief;
use crate::candidate::Request;
use crate::constraints::{MethodConstraint, MethodKind, pin};
use crate::estimate::{Bound, Model, Origin, Ranges};
use crate::transform::Transformed;
use crate::{Candidate, Constraints, Method, Partition, Pass, PassPlan, Split};

pub(crate) struct Family<'a> {
    pub(super) variant: usize,
    pub(super) brief: Brief,
    /// The pass whose partition is searched for.
    pub(super) model: Model<'a>,
    /// The passes whose partitions follow from it.
    gradients: Vec<Model<'a>>,
}

/// A product has two axes after its transform, and its outputs lie along the second.
const PRODUCT_FIELD: Split = Split::Field(1);

/// The splits that trade places between a joint plan's forward pass and another.
fn exchanges(pass: Pass) -> &'static [(Split, Split)] {
    match pass {
        Pass::FcTrainingBwd => &[(PRODUCT_FIELD, Split::In)],
        _ => &[(Split::In, Split::Out), (Split::InSerial, Split::OutSerial)],
    }
}

/// What a split of a joint plan's forward pass is in a gradient, and the other way round.
pub(crate) fn renamed(pass: Pass, split: Split) -> Split {
    let mut partners = exchanges(pass).iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
    partners.find(|&(own, _)| own == split).map_or(split, |(_, partner)| partner)
}

/// A forward pass's numbers, by split, as a gradient sees them.
fn seen_by(pass: Pass, forward: &Partition) -> Partition {
    let mut partition = forward.clone();
    exchanges(pass).iter().for_each(|&(a, b)| partition.exchange(a, b));
    partition
}

impl<'a> Family<'a> {
    /// `None` if some pass has no vertex.
    pub fn new(variant: usize, model: Model<'a>, gradients: &'a [Transformed], brief: Brief) -> Option<Self> {
        let derive = |(transformed, &pass)| {
            let grains = seen_by(pass, &model.grains);
            let candidate = gradient_candidate(&model, pass, transformed, &grains)?;
            Some(Model::with_grains(model.job, transformed, candidate, (pass, Origin::JointGradient), grains))
        };
        let gradients: Vec<_> = gradients.iter().zip(&Pass::FC_TRAINING[1..]).map(derive).collect::<Option<_>>()?;
        (model.is_possible() && gradients.iter().all(Model::is_possible)).then_some(Self {
            variant,
            brief,
            model,
            gradients,
        })
    }

    /// Whether some pass takes only one grain of a forward split per tile and iteration.
    pub(super) fn takes_one_grain(&self, split: Split) -> bool {
        self.model.takes_one_grain(split)
            || self.gradients.iter().any(|model| model.takes_one_grain(renamed(model.pass, split)))
    }

    pub(super) fn cost(&self, partition: &Partition, broadcast: bool) -> Cost {
        let estimate = self.model.estimate(partition, broadcast);
        let (phases, mut cycles, mut bytes) = (estimate.phases(), estimate.cycles(), estimate.temp_bytes());
        for model in &self.gradients {
            let estimate = model.estimate(&seen_by(model.pass, partition), broadcast);
            (cycles, bytes) = (cycles + estimate.cycles(), bytes.max(estimate.temp_bytes()));
        }
        self.judge(Bound { phases: phases.map(|phase| phase as f64), cycles: cycles as f64, bytes }, partition)
    }

    pub(super) fn bound(&self, ranges: &Ranges, broadcast: bool, settled: bool) -> Cost {
        let mut bound = self.model.bound(ranges, broadcast, settled);
        for model in &self.gradients {
            let [least, most] = [&ranges.least, &ranges.most].map(|end| seen_by(model.pass, end));
            let more = model.bound(&Ranges { least, most, tiles: ranges.tiles }, broadcast, settled);
            (bound.cycles, bound.bytes) = (bound.cycles + more.cycles, bound.bytes.max(more.bytes));
        }
        // Costs are whole numbers, so a floor can be rounded up once rounding errors are allowed for.
        fn whole(cycles: f64) -> f64 {
            (cycles * (1.0 - 1e-12)).ceil()
        }
        bound.cycles = whole(bound.cycles);
        if self.brief.hidden_by.is_some() {
            bound.phases = bound.phases.map(whole);
        }
        self.judge(bound, &ranges.least)
    }

    fn judge(&self, Bound { phases, cycles, bytes }: Bound, partition: &Partition) -> Cost {
        let Some(hidden) = self.brief.hidden_by else { return Cost { time: cycles, bytes } };
        let excess: f64 = phases.iter().zip(hidden).map(|(phase, hidden)| (phase - hidden as f64).max(0.0)).sum();
        Cost { time: excess + partition.tiles() as f64 / (self.model.job.machine.tiles + 1) as f64, bytes }
    }

    pub(super) fn passes(&self, partition: &Partition, broadcast: bool) -> Vec<PassPlan> {
        let gradients = self.gradients.iter().map(|model| (model, seen_by(model.pass, partition)));
        let passes = [(&self.model, partition.clone())].into_iter().chain(gradients);
        passes.map(|(model, partition)| PassPlan::new(model, partition, broadcast)).collect()
    }
}

/// The vertex of a joint plan's gradient, which must work on the weights where the forward pass has them.
fn gradient_candidate(forward: &Model, pass: Pass, transformed: &Transformed, grains: &Partition) -> Option<Candidate> {
    let (own, job) = (*forward.candidate(), forward.job);
    let blocks = [Split::Groups, Split::In, Split::Out].map(|split| grains[split]);
    let kind = match own.method.kind() {
        _ if pass == Pass::FcTrainingWu && job.layer.batch == 1 && own.partial_chans_per_group == 1 => {
            MethodKind::OuterProduct
        }
        _ if pass == Pass::FcTrainingWu && own.in_chans_per_group != 1 => MethodKind::Amp,
        MethodKind::OuterProduct => MethodKind::Hmac,
        kind => kind,
    };
    let mut constraints = Constraints { method: Some(MethodConstraint::new(kind)), ..Constraints::default() };
    match kind {
        MethodKind::Hmac | MethodKind::Vmac => {
            let method =
                if kind == own.method.kind() { own.method } else { Method::Hmac { use_limited_version: true } };
            return Some(Candidate::new(method, own.input_type, own.partial_type, blocks));
        }
        MethodKind::Amp if own.method.kind() != kind => {}
        _ => {
            [constraints.conv_groups_per_group, constraints.in_chans_per_group, constraints.partial_chans_per_group] =
                blocks.map(pin)
        }
    }
    let (layer, partials) = (&transformed.layer, job.partials_type());
    let request =
        Request { job, pass, layer, constraints: &constraints, partials, joint: true, tile_expand_dims: false };
    request.ranked().ok()?.first().copied()
}
