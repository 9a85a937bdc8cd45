//! Casts, and surveys of what a cast would do.

use std::sync::OnceLock;

use tilewright_core::{Cast, CastAccuracy, Format, Layout, Result, Rounding, Tolerance, View, ViewMut, ensure};
use tilewright_streams::survey::{self, Survey};
use tilewright_streams::{Base, Converter, TILE, Walk};

use crate::crew::Crew;
use crate::{Machine, Options};

/// Elements that threads never split, so that they share few cache lines.
const GRAIN: usize = 1024;
/// A survey has at most this many parts whatever the thread count, so its sums are always the same.
const SURVEY_PARTS: usize = 64;

/// Writes `input` in `out`'s format. Both may have any strides.
#[inline]
pub fn cast(input: &View, out: &mut ViewMut, cast: &Cast, options: &Options) -> Result<()> {
    cast.check(input, out)?;
    let (machine, layout) = (Machine::host(), input.layout());
    let (crew, len) = (Crew::new(machine, options)?, layout.len());
    if len == 0 {
        return Ok(());
    }
    let converter = Converter::new(crew.isa, input.format(), out.format(), cast);
    let (from, to, indices) = (Base::of(input), Base::of_mut(out), noise_indices(layout, cast)?);
    let is_one_run = layout == out.layout()
        && layout.span() == (0..len as isize)
        && indices.as_ref().is_none_or(|indices| indices == layout);
    if is_one_run {
        let bytes = input.bytes().len() + out.bytes().len();
        let streaming = (bytes > machine.l3_bytes).then_some(crew.isa);
        crew.for_cycles(len as f64 * converter.cycles_per_element()).share(len.div_ceil(GRAIN), |grains| {
            let (start, end) = (grains.start * GRAIN, len.min(grains.end * GRAIN));
            let [from, to] = [from, to].map(|base| base.offset(start as isize));
            // SAFETY: both tensors are runs of `len` elements, and each task has a stretch of its own.
            unsafe { converter.run_from_index(from, to, end - start, start as u64, streaming) }
        });
    } else {
        let strides = [out.layout().strides(), layout.strides(), indices.as_ref().map_or(&[], Layout::strides)];
        let walk = Walk::new(layout.shape(), &strides[..2 + usize::from(indices.is_some())], TILE);
        crew.for_cycles(len as f64 * (0.5 + converter.cycles_per_element())).share(walk.tiles(), |tiles| {
            // SAFETY: the walk and the converter were made for these tensors, and each task has tiles of its own.
            unsafe { walk.cast(tiles, &converter, from, to) }
        });
    }
    Ok(())
}

/// The largest finite magnitude in a tensor, or 0.
pub fn largest_magnitude(input: &View, options: &Options) -> Result<f64> {
    // SAFETY: `survey` describes the input.
    survey(input, None, options, |part| unsafe { part.largest() }, f64::max)
}

/// What a cast would do to a tensor's values, which are compared as `f64`.
pub fn accuracy(
    input: &View,
    to: Format,
    cast: &Cast,
    tolerance: Tolerance,
    options: &Options,
) -> Result<CastAccuracy> {
    cast.check_format(to.dtype())?;
    let Tolerance { relative, absolute } = tolerance;
    ensure!(
        relative >= 0.0 && absolute >= 0.0,
        "the tolerances are {relative} and {absolute}; neither may be negative"
    );
    let indices = noise_indices(input.layout(), cast)?;
    // SAFETY: `survey` describes the input.
    survey(input, indices.as_ref(), options, |part| unsafe { part.accuracy(to, cast, tolerance) }, CastAccuracy::merge)
}

/// The layout whose offsets are the indices of random numbers, if the cast needs any.
#[inline]
fn noise_indices(layout: &Layout, cast: &Cast) -> Result<Option<Layout>> {
    (cast.rounding != Rounding::Nearest).then(|| Layout::contiguous(layout.shape())).transpose()
}

fn survey<T: Default + Send + Sync>(
    input: &View,
    indices: Option<&Layout>,
    options: &Options,
    look: impl Fn(Survey) -> T + Sync,
    merge: impl Fn(T, T) -> T,
) -> Result<T> {
    let (crew, layout) = (Crew::new(Machine::host(), options)?, input.layout());
    if layout.is_empty() {
        return Ok(T::default());
    }
    let strides = [layout.strides(), indices.map_or(&[], Layout::strides)];
    let walk = Walk::new(layout.shape(), &strides[..1 + usize::from(indices.is_some())], survey::TILE);
    let (tiles, results) = (walk.tiles(), [const { OnceLock::new() }; SURVEY_PARTS]);
    let each = tiles.div_ceil(SURVEY_PARTS);
    crew.for_cycles(layout.len() as f64).share(tiles.div_ceil(each), |parts| {
        for part in parts {
            let tiles = part * each..tiles.min((part + 1) * each);
            let survey = Survey { isa: crew.isa, walk: &walk, base: Base::of(input), format: input.format(), tiles };
            results[part].get_or_init(|| look(survey));
        }
    });
    Ok(results.into_iter().filter_map(OnceLock::into_inner).fold(T::default(), merge))
}
