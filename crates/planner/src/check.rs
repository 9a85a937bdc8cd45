//! An independent check that a plan does its job.
//!
//! A target describes a plan as boxes of work. The check knows nothing of how they were chosen.

use std::collections::BTreeSet;
use std::ops::Range;

use tilewright_core::{Result, ensure};

/// A range on each axis.
pub type Region = Vec<Range<usize>>;

/// A plan as the checker sees it.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// The sizes of the axes that index the result, such as batch, groups, output channels and outputs.
    pub kept: Vec<usize>,
    /// The sizes of the axes that are summed, such as input channels and taps.
    pub summed: Vec<usize>,
    /// Each piece of work, over the kept axes and then the summed axes. It may overhang their ends.
    pub sums: Vec<Region>,
    /// Each piece of the result that is written, over the kept axes.
    pub writes: Vec<Region>,
    /// The temporary memory that the plan uses.
    pub bytes: u64,
}

impl Schedule {
    /// Checks that each product is summed once, each output is written once and memory is within the limit.
    pub fn check(&self, memory_limit: u64) -> Result<()> {
        ensure!(self.bytes <= memory_limit, "the plan uses {} bytes, over the limit of {memory_limit}", self.bytes);
        covers_once("product", &[&self.kept[..], &self.summed].concat(), &self.sums)?;
        covers_once("output", &self.kept, &self.writes)
    }
}

/// Checks that every index below `sizes` lies in exactly one region.
pub fn covers_once(what: &str, sizes: &[usize], regions: &[Region]) -> Result<()> {
    ensure!(regions.iter().all(|region| region.len() == sizes.len()), "a {what} region lacks {} axes", sizes.len());
    sweep(what, sizes, &regions.iter().collect::<Vec<_>>(), &mut Vec::new())
}

/// `regions` are those that hold the leading indices in `at`. Between two of their edges nothing changes, so one index
/// stands for each stretch.
fn sweep(what: &str, sizes: &[usize], regions: &[&Region], at: &mut Vec<usize>) -> Result<()> {
    let axis = at.len();
    let Some(&size) = sizes.get(axis) else {
        ensure!(regions.len() == 1, "the {what} at {at:?} is covered {} times, not once", regions.len());
        return Ok(());
    };
    let edges: BTreeSet<usize> =
        regions.iter().flat_map(|region| [region[axis].start, region[axis].end]).chain([0]).collect();
    for &edge in edges.range(..size) {
        let inside: Vec<&Region> = regions.iter().copied().filter(|region| region[axis].contains(&edge)).collect();
        at.push(edge);
        sweep(what, sizes, &inside, at)?;
        at.pop();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(sums: &[[Range<usize>; 2]]) -> Schedule {
        let sums = sums.iter().map(|region| region.to_vec()).collect();
        Schedule { kept: vec![4], summed: vec![6], sums, writes: [0..3, 3..6].map(|rows| vec![rows]).into(), bytes: 10 }
    }

    #[test]
    fn accepts_an_uneven_partition_that_overhangs() {
        assert_eq!(schedule(&[[0..4, 0..2], [0..1, 2..8], [1..4, 2..6]]).check(10), Ok(()));
    }

    #[test]
    fn names_a_gap_an_overlap_and_excess_memory() {
        let message = |schedule: Schedule, limit| schedule.check(limit).unwrap_err().to_string();
        assert!(message(schedule(&[[0..4, 0..2], [1..4, 2..6]]), 10).contains("[0, 2] is covered 0 times"));
        assert!(message(schedule(&[[0..4, 0..3], [0..4, 2..6]]), 10).contains("[0, 2] is covered 2 times"));
        assert!(message(schedule(&[[0..4, 0..6]]), 9).contains("10 bytes"));
        assert!(message(Schedule { writes: vec![], ..schedule(&[[0..4, 0..6]]) }, 10).contains("output at [0]"));
    }
}
