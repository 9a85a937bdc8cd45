//! Pools and interpolation.

use tilewright_core::resample::{AxisTaps, Resampling};
use tilewright_core::{Dims, Error, Result, View, ViewMut, ensure};
use tilewright_streams::Base;
use tilewright_streams::taps::Line;

use crate::crew::Crew;
use crate::{Machine, Options};

/// Resamples a tensor of `f32`. It is vectorised if an axis that is left alone has unit stride on both sides.
pub fn resample(resampling: &Resampling, input: &View, out: &mut ViewMut, options: &Options) -> Result<()> {
    input.elements::<f32>().and(out.elements::<f32>())?;
    let (from, to, layout) = (Base::of(input), Base::of_mut(out), out.layout());
    let (axes, shape, rank) = (&resampling.axes, layout.shape(), resampling.axes.len());
    let fits = |axis: usize| {
        let lengths = (input.shape()[axis], shape[axis]);
        axes[axis].as_ref().map_or(lengths.0 == lengths.1, |taps| taps.lengths() == lengths)
    };
    let shapes_fit = input.shape().len() == rank && shape.len() == rank && (0..rank).all(fits);
    ensure!(shapes_fit, "the resampling does not take shape {:?} to {shape:?}", input.shape());
    let steps = |axis: usize| [input.layout().strides()[axis], layout.strides()[axis]];

    let mut outer: Dims<usize> = (0..rank).collect();
    outer.sort_by_key(|&axis| layout.strides()[axis].unsigned_abs().wrapping_sub(1));
    let mut take =
        |suits: &dyn Fn(usize) -> bool| outer.iter().position(|&axis| suits(axis)).map(|at| outer.remove(at));
    let lanes = take(&|axis| axes[axis].is_none() && steps(axis) == [1, 1]).map_or(1, |axis| shape[axis]);
    let line = take(&|axis| axes[axis].is_some()).and_then(|axis| Some((axes[axis].as_ref()?, steps(axis))));
    let (taps, line_steps) = line.ok_or_else(|| Error::Invalid("the resampling moves no axis".into()))?;
    if layout.is_empty() {
        return Ok(());
    }

    let width: f64 = axes.iter().flatten().map(AxisTaps::width).product();
    let crew = Crew::new(Machine::host(), options)?.for_cycles(0.2 * width * layout.len() as f64);
    crew.share(outer.iter().map(|&axis| shape[axis]).product(), |lines| {
        let (mut combined, mut earlier) = (smallvec::SmallVec::<[(isize, f32); 32]>::new(), Default::default());
        for mut line in lines {
            let mut target = to;
            combined.clear();
            combined.push((0, 1.0));
            for &axis in &outer {
                let (index, [step, out_step]) = (line % shape[axis], steps(axis));
                (line, target) = (line / shape[axis], target.offset(index as isize * out_step));
                let Some(own) = &axes[axis] else {
                    combined.iter_mut().for_each(|tap| tap.0 += index as isize * step);
                    continue;
                };
                std::mem::swap(&mut combined, &mut earlier);
                combined.clear();
                for tap in own.of(index) {
                    combined.extend(earlier.iter().map(|old| (old.0 + tap.index as isize * step, old.1 * tap.weight)));
                }
            }
            let (from, to) = (from.pointer().cast_const().cast(), target.pointer().cast());
            let Resampling { maximum, fill, .. } = *resampling;
            // SAFETY: the shapes were checked and every tap is inside its axis; each task has lines of its own.
            unsafe {
                crew.isa.run::<Line>(&Line {
                    from,
                    to,
                    steps: line_steps,
                    taps,
                    outer: &combined,
                    lanes,
                    maximum,
                    fill,
                })
            };
        }
    });
    Ok(())
}
