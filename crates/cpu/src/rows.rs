//! Softmax and normalisation along the last axis.

use tilewright_core::resample::RowOp;
use tilewright_core::{Dims, Layout, Result, View, ViewMut, ensure};
use tilewright_streams::Base;
use tilewright_streams::rows::Rows;

use crate::crew::Crew;
use crate::{Machine, Options};

/// Applies `op` to each row of an `f32` tensor whose last axis has unit stride.
///
/// `vectors` are the scale and the bias of a normalisation.
pub fn rows(op: RowOp, input: &View, vectors: &[View], out: &mut ViewMut, options: &Options) -> Result<()> {
    input.elements::<f32>().and(out.elements::<f32>())?;
    let (from, to, layout) = (Base::of(input), Base::of_mut(out), out.layout());
    ensure!(
        input.shape() == layout.shape(),
        "out has shape {:?}, but the input has {:?}",
        layout.shape(),
        input.shape()
    );
    let (&len, shape) = layout.shape().split_last().unwrap_or((&1, &[]));
    if layout.is_empty() {
        return Ok(());
    }
    let has_rows = |layout: &Layout| len == 1 || layout.strides().last() == Some(&1);
    ensure!(has_rows(input.layout()) && has_rows(layout), "the last axis must have unit stride");
    let mut affine = [from; 2];
    if matches!(op, RowOp::Normalize { .. }) {
        let fits =
            |vector: &View| vector.shape() == [len] && has_rows(vector.layout()) && vector.elements::<f32>().is_ok();
        ensure!(
            vectors.len() == 2 && vectors.iter().all(fits),
            "it needs a scale and a bias of {len} adjacent float32"
        );
        affine = [&vectors[0], &vectors[1]].map(Base::of);
    }

    // Each axis's length and two steps, innermost first, with those that follow each other merged.
    let steps = |axis: usize| [input.layout().strides()[axis], layout.strides()[axis]];
    let mut axes: Dims<_> =
        (0..shape.len()).filter(|&axis| shape[axis] > 1).map(|axis| (shape[axis], steps(axis))).collect();
    axes.sort_by_key(|axis| axis.1[1].unsigned_abs());
    axes.dedup_by(|outer, inner| {
        let follows = outer.1 == inner.1.map(|step| step * inner.0 as isize);
        inner.0 *= if follows { outer.0 } else { 1 };
        follows
    });
    let (run, steps) = axes.first().copied().unwrap_or((1, [0; 2]));

    let crew = Crew::new(Machine::host(), options)?.for_cycles(layout.len() as f64);
    crew.share(layout.len() / len, |mut rows| {
        while !rows.is_empty() {
            let (mut rest, mut from, mut to) = (rows.start, from, to);
            for &(length, steps) in &axes {
                let index = (rest % length) as isize;
                (rest, from, to) = (rest / length, from.offset(index * steps[0]), to.offset(index * steps[1]));
            }
            let count = rows.len().min(run - rows.start % run);
            let [from, scale, bias] = [from, affine[0], affine[1]].map(|base| base.pointer().cast_const().cast());
            // SAFETY: shapes, strides and formats were checked, and each task has rows of its own.
            unsafe {
                crew.isa.run::<Rows>(&Rows { op, from, to: to.pointer().cast(), steps, count, len, scale, bias })
            };
            rows.start += count;
        }
    });
    Ok(())
}
