//! Sharing one block of memory among temporaries that are not needed at the same time.

use std::ops::Range;

use tilewright_core::{Result, ensure};

use super::{Buffer, Place, Step};
use crate::MAX_WORKING_BYTES;

const CACHE_LINE: usize = 64;

/// Gives each temporary the lowest free bytes when it is first written, which keeps a run's working set small.
pub fn allocate(steps: &[Step], wholes: &[Place]) -> Result<Vec<Range<usize>>> {
    let temporaries = |index: usize| {
        let used = steps[index].places().filter(|place| !place.layout.is_empty());
        used.filter_map(|place| if let Buffer::Temporary(number) = place.buffer { Some(number) } else { None })
    };
    let mut last_use = vec![0; wholes.len()];
    (0..steps.len()).for_each(|index| temporaries(index).for_each(|number| last_use[number] = index));
    let mut ranges = vec![0..0; wholes.len()];
    // In order of address.
    let mut live: Vec<usize> = Vec::new();
    for index in 0..steps.len() {
        for number in temporaries(index) {
            if !ranges[number].is_empty() {
                continue;
            }
            let bytes = (wholes[number].layout.len() * wholes[number].dtype.size()).next_multiple_of(CACHE_LINE);
            let start = |slot: usize| slot.checked_sub(1).map_or(0, |before| ranges[live[before]].end);
            let slot =
                (0..live.len()).find(|&slot| start(slot) + bytes <= ranges[live[slot]].start).unwrap_or(live.len());
            ranges[number] = start(slot)..start(slot) + bytes;
            ensure!(
                ranges[number].end <= MAX_WORKING_BYTES,
                "the model's tensors are past the limit of 64 GiB at once"
            );
            live.insert(slot, number);
        }
        live.retain(|&number| last_use[number] > index);
    }
    Ok(ranges)
}
