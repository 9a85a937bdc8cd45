//! Sharing one block of memory among temporaries that are not needed at the same time.

use std::ops::Range;

use tilewright_core::{Result, ensure};

use super::{Buffer, Place, Step};
use crate::MAX_WORKING_BYTES;

const CACHE_LINE: usize = 64;

/// Gives each temporary the lowest free bytes when it is first written, which keeps a run's working set small.
pub fn allocate(steps: &[Step], wholes: &[Place]) -> Result<Vec<Range<usize>>> {
    let mut ranges = vec![0..0; wholes.len()];
    // In order of address, each with its last step.
    let mut live: Vec<(Range<usize>, usize)> = Vec::new();
    for (number, [first, last]) in lives(steps, wholes.len()) {
        live.retain(|&(_, last)| last >= first);
        let bytes = (wholes[number].layout.len() * wholes[number].dtype.size()).next_multiple_of(CACHE_LINE);
        let start = |slot: usize| slot.checked_sub(1).map_or(0, |before| live[before].0.end);
        let slot = (0..live.len()).find(|&slot| start(slot) + bytes <= live[slot].0.start).unwrap_or(live.len());
        ranges[number] = start(slot)..start(slot) + bytes;
        ensure!(ranges[number].end <= MAX_WORKING_BYTES, "the model's tensors are past the limit of 64 GiB at once");
        live.insert(slot, (ranges[number].clone(), last));
    }
    Ok(ranges)
}

/// Moves temporaries so that only those of one size share bytes. `None` if that takes more than `limit`.
pub fn separate_sizes(steps: &[Step], packed: &[Range<usize>], limit: usize) -> Option<Vec<Range<usize>>> {
    let mut ranges = packed.to_vec();
    let mut slots: Vec<(Range<usize>, usize)> = Vec::new();
    for (number, [first, last]) in lives(steps, packed.len()) {
        let (bytes, end) = (packed[number].len(), slots.last().map_or(0, |slot| slot.0.end));
        let free = slots.iter_mut().find(|slot| slot.0.len() == bytes && slot.1 < first);
        ranges[number] = free.as_ref().map_or(end..end + bytes, |slot| slot.0.clone());
        match free {
            Some(slot) => slot.1 = last,
            None if end + bytes > limit => return None,
            None => slots.push((end..end + bytes, last)),
        }
    }
    Some(ranges)
}

/// The temporaries that are used, in the order of their first use, each with its first and its last step.
fn lives(steps: &[Step], count: usize) -> Vec<(usize, [usize; 2])> {
    let (mut lives, mut places) = (Vec::new(), vec![None; count]);
    for (index, step) in steps.iter().enumerate() {
        for place in step.places().filter(|place| !place.layout.is_empty()) {
            if let Buffer::Temporary(number) = place.buffer {
                let at = *places[number].get_or_insert_with(|| {
                    lives.push((number, [index; 2]));
                    lives.len() - 1
                });
                lives[at].1[1] = index;
            }
        }
    }
    lives
}
