//! Removing a copy by having its source computed where the copy would put it.
//!
//! This is how concatenations are written in place, and results straight into the caller's arrays.

use std::collections::HashMap;

use super::{Buffer, Place, Step};
use crate::strides::{axis_order, relocated};

pub fn remove_copies(steps: &mut Vec<Step>, wholes: &[Place]) {
    let mut users: HashMap<Buffer, Vec<usize>> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        step.places().for_each(|place| users.entry(place.buffer).or_default().push(index));
    }
    let mut removed = vec![false; steps.len()];
    // Outer concatenations first, so that the parts of inner ones go straight to their last place.
    for copy in (0..steps.len()).rev() {
        let Some(Buffer::Temporary(source)) = steps[copy].inputs.first().map(|place| place.buffer) else { continue };
        let Some((source, target)) = move_of(&steps[copy], &wholes[source]) else { continue };
        let affected = users[&source.buffer].iter().copied().filter(|&index| index != copy && !removed[index]);
        let rewritten = affected.map(|index| Some((index, with_moved(&steps[index], source, &target)?)));
        for (index, step) in rewritten.collect::<Option<Vec<_>>>().into_iter().flatten() {
            (steps[index], removed[copy]) = (step, true);
            users.entry(target.buffer).or_default().push(index);
        }
    }
    let mut removed = removed.into_iter();
    steps.retain(|_| removed.next() == Some(false));
}

/// The temporary that a copy reads all of, and the place that it puts it in, if their innermost axes agree.
fn move_of<'a>(step: &Step, whole: &'a Place) -> Option<(&'a Place, Place)> {
    let (from, to) = (&step.inputs[0], &step.output);
    if !step.is_copy() || from.layout.len() != whole.layout.len() {
        return None;
    }
    let layout = if from == whole {
        let innermost = axis_order(&from.layout).pop().filter(|&axis| from.layout.shape()[axis] > 1);
        innermost.is_none_or(|axis| to.layout.strides()[axis] == 1).then(|| to.layout.clone())?
    } else {
        // Seen through a reshape or a transposition, it can still move as one block.
        (from.origin == 0 && from.layout == to.layout).then(|| whole.layout.clone())?
    };
    Some((whole, Place { layout, ..to.clone() }))
}

/// The step with `target` in place of `source`, unless it could not run so.
fn with_moved(step: &Step, source: &Place, target: &Place) -> Option<Step> {
    let mut step = step.clone();
    for place in step.inputs.iter_mut().chain([&mut step.output]).filter(|place| place.buffer == source.buffer) {
        let (origin, layout) = relocated(place.origin, &place.layout, &source.layout, &target.layout)?;
        *place = Place { buffer: target.buffer, origin: target.origin + origin, layout, dtype: place.dtype };
    }
    let is_readable = |place: &Place| place.buffer != step.output.buffer && !matches!(place.buffer, Buffer::Output(_));
    step.inputs.iter().all(is_readable).then_some(step)
}
