//! Branch and bound over what a target offers.

use tilewright_core::{Error, Result};

/// What a plan costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// In the target's own unit.
    pub time: f64,
    /// Temporary memory.
    pub bytes: u64,
}

/// What the search makes least. The other measure breaks ties, and then the earlier offer wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Objective {
    /// The fastest plan.
    #[default]
    Time,
    /// The smallest plan.
    Memory,
    /// The same with no regard for time, which spares the search among plans of one size.
    MemoryAlone,
}

/// What is wanted of a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal {
    /// What to make least.
    pub objective: Objective,
    /// No plan may need more bytes than this.
    pub memory_limit: u64,
    /// How many plans to return, each the best of its family.
    pub keep: usize,
}

/// A target's plans for one job, in families that can be ruled out whole.
pub trait Space {
    /// The decisions that a family's plans share, such as a method.
    type Family;
    /// A whole plan.
    type Choice;

    /// Every family, with a cost that none of its plans goes below in either measure.
    fn families(&self) -> Vec<(Self::Family, Cost)>;

    /// Offers a family's plans, skipping any whose bound the ranking does not [admit](Ranking::admits).
    fn explore(&self, family: &Self::Family, ranking: &mut Ranking<Self::Choice>);

    /// Why there is no plan at any memory limit.
    fn obstacle(&self) -> String;
}

/// A plan and its cost.
#[derive(Clone, Debug)]
pub struct Ranked<Choice> {
    /// The plan.
    pub choice: Choice,
    /// Its cost.
    pub cost: Cost,
    family: usize,
}

/// The best plans so far.
#[derive(Debug)]
pub struct Ranking<Choice> {
    goal: Goal,
    best: Vec<Ranked<Choice>>,
    family: usize,
    /// The key that a plan of the current family must go below.
    cutoff: (f64, f64),
}

impl<Choice> Ranking<Choice> {
    /// What the search is after.
    pub fn goal(&self) -> Goal {
        self.goal
    }

    /// Whether a plan that costs at least `bound` could still be kept.
    #[inline]
    pub fn admits(&self, bound: Cost) -> bool {
        bound.bytes <= self.goal.memory_limit && self.goal.key(bound) < self.cutoff
    }

    /// Keeps the plan if it is among the best.
    #[inline]
    pub fn offer(&mut self, cost: Cost, choice: impl FnOnce() -> Choice) {
        if !self.admits(cost) {
            return;
        }
        let key = self.goal.key(cost);
        self.best.retain(|rival| rival.family != self.family);
        let place = self.best.partition_point(|rival| self.goal.key(rival.cost) <= key);
        self.best.insert(place, Ranked { choice: choice(), cost, family: self.family });
        self.best.truncate(self.goal.keep);
        self.cutoff = key;
    }

    fn begin(&mut self, family: usize) {
        let last = self.best.get(self.goal.keep - 1);
        self.cutoff = last.map_or((f64::INFINITY, f64::INFINITY), |last| self.goal.key(last.cost));
        self.family = family;
    }
}

impl Goal {
    fn key(&self, cost: Cost) -> (f64, f64) {
        match self.objective {
            Objective::Time => (cost.time, cost.bytes as f64),
            Objective::Memory => (cost.bytes as f64, cost.time),
            Objective::MemoryAlone => (cost.bytes as f64, 0.0),
        }
    }
}

/// The best plans, best first; at least one.
///
/// # Errors
/// [`Error::MemoryLimit`] with the least memory that would do, or [`Error::Unsatisfiable`] if no limit would.
pub fn search<S: Space>(space: &S, goal: Goal) -> Result<Vec<Ranked<S::Choice>>> {
    let best = rank(space, Goal { keep: goal.keep.max(1), ..goal });
    if !best.is_empty() {
        return Ok(best);
    }
    match rank(space, Goal { objective: Objective::MemoryAlone, memory_limit: u64::MAX, keep: 1 }).first() {
        Some(smallest) => Err(Error::MemoryLimit { limit: goal.memory_limit, least: smallest.cost.bytes }),
        None => Err(Error::Unsatisfiable(space.obstacle())),
    }
}

/// The same without looking for a cause if there are no plans. The goal must keep at least one.
pub fn rank<S: Space>(space: &S, goal: Goal) -> Vec<Ranked<S::Choice>> {
    let families = space.families();
    // The most promising go first, so that they rule out the rest.
    let mut order: Vec<usize> = (0..families.len()).collect();
    order.sort_by(|&a, &b| goal.key(families[a].1).0.total_cmp(&goal.key(families[b].1).0));
    let mut ranking = Ranking { goal, best: Vec::new(), family: 0, cutoff: (0.0, 0.0) };
    for index in order {
        let (family, bound) = &families[index];
        ranking.begin(index);
        if ranking.admits(*bound) {
            space.explore(family, &mut ranking);
        }
    }
    ranking.best
}
