//! Planning for any target: a branch-and-bound search, a cache of its results, an explanation and a checker.
#![forbid(unsafe_code)]

mod cache;
pub mod check;
mod explain;
mod search;

pub use cache::PlanCache;
pub use explain::{Explanation, RunnerUp, Term, Unit};
pub use search::{Cost, Goal, Objective, Ranked, Ranking, Space, rank, search};
