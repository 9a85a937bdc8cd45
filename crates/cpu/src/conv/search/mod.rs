//! The CPU's plans for a job, as the planner's search sees them.
//!
//! A family is a rewrite, a kind of lanes and an algorithm for each axis. Arithmetic alone rules most families out.
//! Each of the rest gets blocks that fit the cache, and the promising ones then improve one decision at a time.

mod algorithms;
mod descent;
mod start;

use tilewright_core::Dims;
use tilewright_kernels::product::{Terms, W, X, Y};
use tilewright_kernels::transform::{Algorithm, MAX_AXES};
use tilewright_planner::{Cost, Objective, Ranking, Space};
use tilewright_vector::Isa;

use algorithms::{Offer, offers};
use descent::{Method, Point};

use super::choice::{Choice, Constraints, Lanes};
use super::cost::{Model, accuracy};
use super::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS, Problem};
use super::scheme::{Scheme, slide_axes};
use super::tiles::fitted;
use crate::Machine;

/// The most fast families that get blocks, for each plan that is wanted, and of those, for each kind of lanes.
const FAST_FAMILIES: usize = 48;
const FAST_FAMILIES_ALIKE: usize = 28;
/// No plan is taken to beat this share of what its arithmetic suggests.
const OPTIMISM: f64 = 0.8;
/// Improving a family's first blocks is taken to save at most this share of their time.
const MOST_SAVED: f64 = 0.27;

/// What a search must keep to, beyond the job.
#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub machine: &'a Machine,
    pub isa: Isa,
    /// Whether broadcast tiles can take pairs of `bf16`, and gain by it.
    pub multiplies_pairs: bool,
    pub threads: usize,
    pub constraints: &'a Constraints,
    pub memory_limit: u64,
    pub packed: bool,
    pub cold_weights: bool,
    pub direct_only: bool,
    /// Whether no bad value may spread at all, so that results need no watching.
    pub careful: bool,
    /// Whether each sample's results must not depend on the others.
    pub separate_samples: bool,
    /// Whether tasks may share sums.
    pub shares_sums: bool,
    /// The least floats of scratch that a worker has for computing a block again.
    pub repair_floats: usize,
    /// How many plans are wanted.
    pub keep: usize,
}

pub(super) struct Plans<'a> {
    rules: Rules<'a>,
    models: Vec<Model<'a>>,
}

pub(super) struct Family {
    model: usize,
    lanes: Lanes,
    algorithms: Dims<Option<Algorithm>>,
    slide_axis: Option<usize>,
    start: Option<Point>,
}

impl<'a> Plans<'a> {
    pub fn new(problems: &'a [Problem], rules: Rules<'a>) -> Self {
        let models = problems.iter().map(|problem| Model::new(problem, &rules)).collect();
        Self { rules, models }
    }

    fn method(&self, family: &Family) -> Option<Method<'_>> {
        let model = &self.models[family.model];
        let scheme = Scheme::new(model.problem, family.lanes, &family.algorithms, family.slide_axis, self.rules.isa)?;
        Some(Method::new(model, &self.rules, family.lanes, &family.algorithms, scheme))
    }

    /// What each axis may use; empty for an axis whose constraint cannot be met.
    fn offers(&self, model: &Model) -> Vec<Vec<Offer>> {
        let (problem, rules) = (model.problem, &self.rules);
        let wanted = rules.constraints.algorithms.as_ref();
        let direct = rules.direct_only || rules.careful || problem.rewrite.pair;
        let on_axis = |axis: usize| {
            let windows =
                problem.classes.iter().zip(&model.edges).map(|(class, edges)| (class.windows[axis], edges[axis]));
            let Some((window, edges)) = windows.max_by_key(|(window, _)| window.taps) else {
                let point = tilewright_kernels::product::Window::POINT;
                return vec![Offer::new(None, point, &super::cost::Edges::new(&point))];
            };
            match wanted.map(|wanted| wanted.get(axis).filter(|_| wanted.len() == problem.axes.len())) {
                Some(Some(&Some(algorithm)))
                    if direct || !algorithm.exists() || fitted(Some(algorithm), &window).is_none() =>
                {
                    vec![]
                }
                Some(Some(&algorithm)) => vec![Offer::new(algorithm, window, &edges)],
                Some(None) => vec![],
                None if direct => vec![Offer::new(None, window, &edges)],
                None => offers(window, &edges),
            }
        };
        (0..problem.axes.len()).map(on_axis).collect()
    }

    /// Adds the families of one problem, with about the cycles that their arithmetic takes.
    fn list(&self, index: usize, families: &mut Vec<(Family, f64)>) {
        let (model, rules) = (&self.models[index], &self.rules);
        let (problem, offers) = (model.problem, self.offers(model));
        let rank = problem.axes.len();
        if rules.constraints.algorithms.as_ref().is_some_and(|wanted| wanted.len() != rank) {
            return;
        }
        let variants: f64 = problem.classes.iter().map(|class| class.count).sum();
        let most_taps = problem.classes.iter().map(|class| class.taps()).fold(1.0, f64::max);
        // Variants with fewer taps count for less.
        let variants = variants.min(problem.classes.iter().map(|class| class.count * class.taps() / most_taps).sum());
        for lanes in
            Lanes::ALL.into_iter().filter(|&lanes| rules.constraints.lanes.is_none_or(|wanted| wanted == lanes))
        {
            let has_kernel = match (problem.terms, lanes) {
                (Terms::Single, _) | (_, Lanes::InChannels) => true,
                (Terms::BrainPairs, Lanes::OutChannels) => rules.multiplies_pairs,
                _ => false,
            };
            let Some(lane_dim) = lanes.dim(rank).filter(|_| has_kernel) else { continue };
            let padded = |dim: usize| problem.extent(dim).next_multiple_of(rules.isa.lanes()) as f64;
            let waste = padded(lane_dim) / problem.extent(lane_dim).max(1) as f64;
            let [groups, batch, out_channels, in_channels] =
                [GROUPS, BATCH, OUT_CHANNELS, IN_CHANNELS].map(|dim| problem.extent(dim) as f64);
            let per_vector = variants * groups / rules.isa.lanes() as f64;
            let planes = [batch * in_channels, out_channels * in_channels, batch * out_channels];
            // A tile that shares no load runs at half speed at best.
            let shared = match lanes {
                Lanes::OutChannels if out_channels <= rules.isa.lanes() as f64 => 1.1,
                Lanes::Outputs | Lanes::InChannels | Lanes::Taps => 1.0 + 0.9 / out_channels.max(1.0),
                Lanes::Groups | Lanes::SlidingOutputs => 1.2,
                Lanes::OutChannels => 1.0,
            };
            let product = per_vector * waste * shared * batch * planes[W] / rules.machine.fma_per_cycle;
            let mut found: Vec<(Dims<Option<Algorithm>>, f64)> = Vec::new();
            for_each_combination(&offers, lanes, &mut Dims::new(), &mut |chosen| {
                let total = |part: fn(&Offer) -> f64| chosen.iter().map(|&offer| part(offer)).product::<f64>();
                let terms =
                    (in_channels * total(|offer| offer.terms) / if lanes.are_summed() { 16.0 } else { 1.0 }).max(1.0);
                let mut cycles = product * total(|offer| offer.products);
                if chosen.iter().any(|offer| offer.algorithm.is_some()) {
                    if accuracy(total(|offer| offer.gain), terms, terms).1 > 1.0 {
                        return;
                    }
                    for operand in [X, W, Y] {
                        let (mut spent, mut values) =
                            (0.0, chosen.iter().map(|offer| offer.natural[operand]).product::<f64>());
                        for offer in chosen {
                            values /= offer.natural[operand];
                            (spent, values) =
                                (spent + values * offer.cycles[operand], values * offer.transformed[operand]);
                        }
                        let spent = if operand == W && rules.packed { 0.0 } else { spent };
                        cycles += per_vector
                            * planes[operand]
                            * (spent + if operand == W && !problem.correlates { 1.0 } else { 0.2 } * values);
                    }
                }
                found.push((chosen.iter().map(|offer| offer.algorithm).collect(), cycles));
            });
            found.sort_by(|a, b| a.1.total_cmp(&b.1));
            let mut fast = 0;
            for (algorithms, cycles) in found {
                fast += usize::from(algorithms.iter().any(Option::is_some));
                if fast <= FAST_FAMILIES_ALIKE * rules.keep.min(3) || algorithms.iter().all(Option::is_none) {
                    // Sliding along an outer axis reads memory in order, which can matter more than what tiles share.
                    let wanted =
                        |axis: &Option<usize>| rules.constraints.slide_axis.is_none_or(|wanted| Some(wanted) == *axis);
                    let count = 1 + usize::from(algorithms.iter().all(Option::is_none) && most_taps <= 9.0);
                    for slide_axis in slide_axes(problem, lanes, &algorithms).into_iter().filter(wanted).take(count) {
                        let family =
                            Family { model: index, lanes, algorithms: algorithms.clone(), slide_axis, start: None };
                        families.push((family, OPTIMISM * cycles / rules.threads as f64));
                    }
                }
            }
        }
    }
}

/// Calls `visit` with one offer for each axis, in every way that these lanes allow.
fn for_each_combination<'a>(
    offers: &'a [Vec<Offer>],
    lanes: Lanes,
    chosen: &mut Dims<&'a Offer>,
    visit: &mut impl FnMut(&[&Offer]),
) {
    let axis = chosen.len();
    let Some(own) = offers.get(axis) else { return visit(chosen) };
    let fast_axes = chosen.iter().filter(|offer| offer.algorithm.is_some()).count();
    let is_lane_axis = lanes.along_last_axis() && axis + 1 == offers.len();
    // Of many axes only the last few are tried, or the combinations would be too many.
    let is_early = own.len() > 1 && axis + MAX_AXES < offers.len();
    let may_be_fast = fast_axes < MAX_AXES && !is_lane_axis && !is_early && lanes != Lanes::Taps;
    for offer in own.iter().filter(|offer| may_be_fast || offer.algorithm.is_none()) {
        chosen.push(offer);
        for_each_combination(offers, lanes, chosen, visit);
        chosen.pop();
    }
}

impl Space for Plans<'_> {
    type Family = Family;
    /// The index of a problem, and the choice for it.
    type Choice = (usize, Choice);

    fn families(&self) -> Vec<(Family, Cost)> {
        let mut families = Vec::new();
        (0..self.models.len()).for_each(|index| self.list(index, &mut families));
        families.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (mut best, mut fast) = (f64::INFINITY, 0);
        let slack = if self.rules.keep > 1 { 2.0 } else { 1.0 };
        let mut costed = Vec::new();
        for (mut family, mut time) in families {
            if family.algorithms.iter().any(Option::is_some) {
                fast += 1;
                if fast > FAST_FAMILIES * self.rules.keep.min(3) || time > best * slack {
                    continue;
                }
            }
            if time <= best * slack {
                family.start = self.method(&family).and_then(|method| method.start());
                if let Some(start) = family.start.as_ref().filter(|start| start.excess == 0) {
                    best = best.min(start.cost.time);
                    time = start.cost.time * (1.0 - MOST_SAVED);
                }
            }
            costed.push((family, Cost { time, bytes: 0 }));
        }
        costed
    }

    fn explore(&self, family: &Family, ranking: &mut Ranking<Self::Choice>) {
        let Some(method) = self.method(family) else { return };
        let point = match ranking.goal().objective {
            Objective::Memory | Objective::MemoryAlone => method.smallest(),
            Objective::Time => {
                let improved = |start: Point| method.improve(start, |cost| ranking.admits(cost));
                let usual = family.start.clone().or_else(|| method.start()).map(improved);
                usual
                    .filter(|point| point.excess == 0)
                    .or_else(|| method.smallest().filter(|point| point.excess == 0).map(improved))
            }
        };
        if let Some(point) = point {
            ranking.offer(point.cost, || (family.model, point.choice));
        }
    }

    fn obstacle(&self) -> String {
        super::explain::obstacle(self.models.first().map(|model| model.problem), &self.rules)
    }
}
