//! The search: branch and bound over transforms, candidates and partitions.

#[cfg(test)]
mod exhaustive;
mod family;
mod splits;

use family::Family;
pub(crate) use family::renamed;

use tilewright_core::Result;
use tilewright_planner::{Cost, Goal, Objective, Ranking, Space, rank};

use crate::candidate::Request;
use crate::estimate::{Model, Origin, Phases};
use crate::transform::{Transformed, reads_plainly};
use crate::{Candidate, Job, Partition, PassPlan};

/// Which plans a search may return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Rules {
    /// Any that can run.
    #[default]
    Ours,
    /// Only those that PopLibs' own search would consider.
    PopLibs,
}

/// What a search is asked beyond its job.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Brief {
    pub rules: Rules,
    /// Plans the three passes of a fully connected layer as one.
    pub joint: bool,
    /// Counts only the cycles beyond these, phase by phase, and then prefers fewer tiles.
    pub hidden_by: Option<Phases>,
}

/// One plan of a search.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    /// An index into the search's variants.
    variant: usize,
    partition: Partition,
    broadcast: bool,
}

/// Whatever collects a search's plans.
pub(crate) trait Sink {
    /// Whether a plan that costs at least this could still be wanted.
    fn admits(&self, bound: Cost) -> bool;

    /// Whether to look at the larger splits, which have the first floor, before the smaller ones.
    fn prefers(&self, first: Cost, second: Cost) -> bool {
        first.time < second.time
    }

    /// Takes a plan that it admits.
    fn take(&mut self, cost: Cost, choice: Choice);
}

impl Sink for Ranking<Choice> {
    fn admits(&self, bound: Cost) -> bool {
        Ranking::admits(self, bound)
    }

    fn prefers(&self, first: Cost, second: Cost) -> bool {
        match self.goal().objective {
            Objective::Time => first.time < second.time,
            // Where the floors agree, the larger splits hold the smaller plans.
            Objective::Memory | Objective::MemoryAlone => first.bytes <= second.bytes,
        }
    }

    fn take(&mut self, cost: Cost, choice: Choice) {
        self.offer(cost, || choice);
    }
}

/// All the plans of one job.
pub(crate) struct Search<'a> {
    job: &'a Job,
    brief: Brief,
    /// Each transform; in a joint search, the forward pass's and then its two gradients'.
    transforms: Vec<Transformed>,
    /// Each pairing of a transform and a candidate.
    variants: Vec<(usize, Candidate)>,
}

impl<'a> Search<'a> {
    pub fn new(job: &'a Job, brief: Brief) -> Result<Self> {
        let mut transforms = Transformed::all(job, brief.joint);
        if brief.joint {
            transforms.retain(|transformed| transformed.layer == Transformed::of_product(&job.layer).layer);
            transforms.truncate(1);
        }
        let mut variants = Vec::new();
        for (index, transformed) in transforms.iter().enumerate() {
            let tile_expand_dims = !transformed.transform.tile_expand_dims.is_empty();
            if tile_expand_dims && brief.rules == Rules::PopLibs && !transformed.layer.axes.iter().all(reads_plainly) {
                continue;
            }
            let (layer, constraints, partials) =
                (&transformed.tile_layer(), &job.options.plan_constraints, job.partials_type());
            let request = Request {
                job,
                pass: job.options.pass,
                layer,
                constraints,
                partials,
                joint: brief.joint,
                tile_expand_dims,
            };
            variants.extend(request.ranked()?.into_iter().map(|candidate| (index, candidate)));
        }
        if brief.joint {
            let gradients = &tilewright_core::Pass::ALL[1..];
            transforms.extend(gradients.iter().map(|&pass| Transformed::of_product(&job.for_pass(pass).layer)));
        }
        Ok(Self { job, brief, transforms, variants })
    }

    /// The passes of the best plans under a goal, best first; none if no plan meets it.
    pub fn best(&self, mut goal: Goal) -> Vec<Vec<PassPlan>> {
        if goal.objective == Objective::Memory {
            // Otherwise ties would be broken at every size on the way down.
            let smallest = rank(self, Goal { objective: Objective::MemoryAlone, ..goal });
            if goal.keep > 1 || smallest.is_empty() {
                return smallest.iter().map(|ranked| self.passes(&ranked.choice)).collect();
            }
            goal = Goal { objective: Objective::Time, memory_limit: smallest[0].cost.bytes, keep: 1 };
        }
        rank(self, goal).iter().map(|ranked| self.passes(&ranked.choice)).collect()
    }

    /// The passes of every plan that no other beats in both cycles and bytes, smallest first.
    pub fn frontier(&self) -> Vec<Vec<PassPlan>> {
        let (mut families, mut frontier) = (self.families(), Frontier::default());
        families.sort_by(|a, b| a.1.time.total_cmp(&b.1.time));
        for (variant, _) in families {
            self.family(variant).inspect(|family| family.explore(&mut frontier));
        }
        frontier.0.iter().map(|(_, choice)| self.passes(choice)).collect()
    }

    fn family(&self, variant: usize) -> Option<Family<'_>> {
        let (transform, candidate) = self.variants[variant];
        let origin = if self.brief.joint { Origin::JointForward } else { Origin::Alone };
        let model = Model::new(self.job, &self.transforms[transform], candidate, origin);
        let gradients = if self.brief.joint { &self.transforms[1..] } else { &[] };
        Family::new(variant, model, gradients, self.brief)
    }

    fn passes(&self, choice: &Choice) -> Vec<PassPlan> {
        self.family(choice.variant).map_or_else(Vec::new, |family| family.passes(&choice.partition, choice.broadcast))
    }
}

impl Space for Search<'_> {
    type Family = usize;
    type Choice = Choice;

    fn families(&self) -> Vec<(usize, Cost)> {
        (0..self.variants.len()).filter_map(|variant| Some((variant, self.family(variant)?.floor()?))).collect()
    }

    fn explore(&self, &variant: &usize, ranking: &mut Ranking<Choice>) {
        self.family(variant).inspect(|family| family.explore(ranking));
    }

    fn obstacle(&self) -> String {
        let tiles = self.job.machine.tiles;
        match () {
            () if self.transforms.is_empty() => "the options and constraints allow no transform of this layer".into(),
            () if self.variants.is_empty() => "no vertex has this method, these groupings and these types".into(),
            () if (0..self.variants.len()).all(|variant| self.family(variant).is_none()) => {
                "the method cannot compute this layer under the allowed transforms".into()
            }
            () => format!(
                "no partition has these splits: they must multiply to at most {tiles} tiles, none may exceed what it \
                 splits, only one may be serial, the innermost kernel axis stays whole, and SLIC, VMAC and the outer \
                 product take one block of channels per tile"
            ),
        }
    }
}

/// Plans by rising bytes, and so by falling cycles.
#[derive(Default)]
struct Frontier(Vec<(Cost, Choice)>);

impl Sink for Frontier {
    fn admits(&self, bound: Cost) -> bool {
        let no_larger = self.0.partition_point(|(cost, _)| cost.bytes <= bound.bytes);
        self.0[..no_larger].last().is_none_or(|(cost, _)| bound.time < cost.time)
    }

    fn take(&mut self, cost: Cost, choice: Choice) {
        let smaller = self.0.partition_point(|(other, _)| other.bytes < cost.bytes);
        let beaten = self.0[smaller..].partition_point(|(other, _)| other.time >= cost.time);
        self.0.splice(smaller..smaller + beaten, [(cost, choice)]);
    }
}
