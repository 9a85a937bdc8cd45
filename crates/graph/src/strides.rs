//! The same elements under other shapes and strides.

use tilewright_core::{Dims, Layout, Result};

/// Axes from the outermost in memory to the innermost. Those with no stride to tell by come first.
pub fn axis_order(layout: &Layout) -> Dims<usize> {
    let mut order: Dims<usize> = (0..layout.shape().len()).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides()[axis].unsigned_abs().wrapping_sub(1)));
    order
}

/// The layout without gaps that has axes in this order, outermost first.
pub fn dense(shape: &[usize], order: &[usize]) -> Result<Layout> {
    let (mut strides, mut step) = (Dims::from_elem(0, shape.len()), 1);
    for &axis in order.iter().rev() {
        strides[axis] = step as isize;
        step *= shape[axis].max(1);
    }
    Layout::new(shape, &strides)
}

/// `order` gives the old axis for each new one.
pub fn transposed(layout: &Layout, order: &[usize]) -> Result<Layout> {
    let (shape, strides): (Dims<_>, Dims<_>) =
        order.iter().map(|&axis| (layout.shape()[axis], layout.strides()[axis])).unzip();
    Layout::new(&shape, &strides)
}

/// The order that undoes a transposition.
pub fn inverse(order: &[usize]) -> Dims<usize> {
    let mut axes: Dims<usize> = (0..order.len()).collect();
    axes.sort_by_key(|&axis| order[axis]);
    axes
}

/// The same elements in the same row-major order under another shape, if strides can say so.
pub fn reshaped(layout: &Layout, shape: &[usize]) -> Option<Layout> {
    if layout.is_empty() {
        return Layout::contiguous(shape).ok();
    }
    let mut old = layout.shape().iter().zip(layout.strides()).filter(|axis| *axis.0 > 1).rev();
    // What is left of the run of old axes that the new ones are being cut from.
    let (mut left, mut step) = (1, 0);
    let mut strides = Dims::from_elem(0, shape.len());
    for (stride, &length) in strides.iter_mut().zip(shape).rev() {
        while left % length != 0 {
            let (&more, &own) = old.next()?;
            match left {
                1 => step = own,
                _ if own == step * left as isize => {}
                _ => return None,
            }
            left *= more;
        }
        (*stride, step, left) = (step, step * length as isize, left / length);
    }
    Layout::new(shape, &strides).ok()
}

/// Where a view of a dense tensor lies once that tensor has the strides of `to`: its origin from `to`'s, and its layout.
pub fn relocated(origin: usize, view: &Layout, from: &Layout, to: &Layout) -> Option<(usize, Layout)> {
    // Axes that follow each other on both sides act as one: its length, its old stride and its new one.
    let mut runs: Dims<(isize, isize, isize)> = Dims::new();
    for &axis in axis_order(from).iter().rev().filter(|&&axis| from.shape()[axis] > 1) {
        let (length, old, new) = (from.shape()[axis] as isize, from.strides()[axis], to.strides()[axis]);
        match runs.last_mut() {
            Some(run) if run.0 * run.2 == new => run.0 *= length,
            _ => runs.push((length, old, new)),
        }
    }
    let first: Dims<isize> = runs.iter().map(|run| origin as isize / run.1 % run.0).collect();
    let (mut lowest, mut highest) = (first.clone(), first.clone());
    let mut strides = Dims::from_slice(view.strides());
    for (stride, &length) in strides.iter_mut().zip(view.shape()).filter(|axis| *axis.0 != 0) {
        let run = runs.iter().rposition(|run| *stride % run.1 == 0)?;
        let step = *stride / runs[run].1;
        *(if step < 0 { &mut lowest[run] } else { &mut highest[run] }) += step * (length as isize - 1);
        *stride = step * runs[run].2;
    }
    let inside = (0..runs.len()).all(|run| lowest[run] >= 0 && highest[run] < runs[run].0);
    let origin = first.iter().zip(&runs).map(|(index, run)| index * run.2).sum::<isize>();
    inside.then_some((origin.try_into().ok()?, Layout::new(view.shape(), &strides).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    const SHAPES: [&[usize]; 8] =
        [&[48], &[8, 6], &[2, 24], &[2, 2, 2, 6], &[4, 1, 12], &[2, 4, 3, 2], &[3, 16], &[2, 4, 6]];

    #[test]
    fn a_reshape_is_a_view_exactly_when_its_offsets_are_evenly_spaced() {
        for (order, shape) in ORDERS.iter().flat_map(|order| SHAPES.map(|shape| (order, shape))) {
            let layout = dense(&[2, 4, 6], order).unwrap();
            let offsets: Vec<_> = layout.offsets().collect();
            let neighbours = Layout::contiguous(shape).unwrap();
            let strides: Vec<_> = neighbours.strides().iter().map(|&next| offsets[next as usize]).collect();
            let only_candidate = Some(Layout::new(shape, &strides).unwrap());
            assert_eq!(reshaped(&layout, shape), only_candidate.filter(|view| view.offsets().eq(layout.offsets())));
        }
    }

    #[test]
    fn a_relocated_view_names_the_same_elements() {
        let mut moved = 0;
        for (order, shape) in ORDERS.iter().flat_map(|order| SHAPES.map(|shape| (order, shape))) {
            let from = dense(&[2, 4, 6], order).unwrap();
            let to = Layout::new(from.shape(), dense(&[2, 7, 6], order).unwrap().strides()).unwrap();
            let places: std::collections::HashMap<_, _> = from.offsets().zip(to.offsets()).collect();
            let Some(view) = reshaped(&from, shape) else { continue };
            let Some((0, new)) = relocated(0, &view, &from, &to) else { continue };
            assert!(new.offsets().eq(view.offsets().map(|offset| places[&offset])), "{order:?} {shape:?}");
            moved += 1;
        }
        assert!(moved >= 3 * ORDERS.len());
    }
}
