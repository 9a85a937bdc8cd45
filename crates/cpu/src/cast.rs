//! Casts, and surveys of what a cast would do.

use std::sync::OnceLock;

use tilewright_core::{Cast, CastAccuracy, DType, Format, Layout, Result, Rounding, Tolerance, View, ViewMut, ensure};
use tilewright_kernels::{Loop, Nest, SharedPlace, copy};
use tilewright_streams::survey::{self, Survey};
use tilewright_streams::{Base, Converter, TILE, Walk};

use crate::crew::Crew;
use crate::{Machine, Options};

/// Elements that threads never split, so that they share few cache lines.
const GRAIN: usize = 1024;
/// Steps of an axis that a transposing copy never splits: a cache line of `f32`.
const BAND: usize = 16;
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
    } else if converter.is_copy() && input.dtype() == DType::F32 && crosses(layout, out.layout()) {
        transpose(input, out, crew);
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

/// Casts adjacent elements to nearest on this thread, without the tens of nanoseconds that views cost.
#[inline]
pub fn cast_bytes(input: &[u8], from: DType, out: &mut [u8], to: DType) -> Result<()> {
    let [input_shift, out_shift] = [from, to].map(|dtype| dtype.size().trailing_zeros());
    let len = input.len() >> input_shift;
    let aligned =
        input.as_ptr().addr().trailing_zeros() >= input_shift && out.as_ptr().addr().trailing_zeros() >= out_shift;
    ensure!(
        (input.len(), out.len()) == (len << input_shift, len << out_shift) && (aligned || len == 0),
        "{} bytes of {from} and {} bytes of {to} are not the same number of aligned elements",
        input.len(),
        out.len()
    );
    Converter::new(Machine::host().supported_isa(), from, to, &Cast::default()).convert(input, out);
    Ok(())
}

/// Whether two layouts are contiguous along different axes, neither so short that a plain gather is quicker.
fn crosses(a: &Layout, b: &Layout) -> bool {
    let contiguous = |layout: &Layout| layout.strides().iter().position(|&stride| stride == 1);
    let [a, b] = [a, b].map(|layout| contiguous(layout).filter(|&axis| layout.shape()[axis] >= 4));
    a.zip(b).is_some_and(|(a, b)| a != b)
}

/// Copies `f32` by the convolutions' transposing kernels, in bands of the output's outermost long axis.
#[inline(never)]
fn transpose(input: &View, out: &mut ViewMut, crew: Crew) {
    let axes = input.shape().iter().zip(input.layout().strides()).zip(out.layout().strides());
    let nest: Nest<2> = axes.map(|((&len, &from), &to)| Loop::new(len, [from, to])).collect();
    let axis = (0..nest.len()).max_by_key(|&axis| (nest[axis].len.min(2 * BAND), nest[axis].steps[1].abs()));
    let axis = axis.expect("crossing layouts have axes");
    // SAFETY: each task writes bands of its own.
    let (from, to, whole) = (SharedPlace::reading(input, None), unsafe { SharedPlace::writing(out, None) }, nest[axis]);
    crew.for_cycles(input.layout().len() as f64 / 2.0).share(whole.len.div_ceil(BAND), |bands| {
        let (start, mut nest) = (bands.start * BAND, nest.clone());
        let [from_at, to_at] = whole.advance([0; 2], start);
        nest[axis].len = whole.len.min(bands.end * BAND) - start;
        copy(crew.isa, from.get().at(from_at), to.get().at(to_at), nest);
    });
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
