//! One block of an `f64` convolution's results.

use tilewright_core::Dims;
use tilewright_kernels::product::{W, X, Y};
use tilewright_streams::Base;
use tilewright_vector::{Kernel, Supported, Vector};

use crate::conv::problem::{BATCH, GROUPS, IN_CHANNELS, OUT_CHANNELS, Problem, Variant};

/// The columns and the most output channels of a task.
pub(super) const COLUMNS: usize = 32;
pub(super) const CHANNELS: usize = 256;
/// Terms are multiplied this many at a time, so that their inputs stay in L1.
const TERMS: usize = 64;
/// A worker's `f64`s: the sums, then the gathered inputs.
pub(super) const SCRATCH: usize = (CHANNELS + TERMS) * COLUMNS;
/// Output channels whose sums are in registers together.
const ROWS: usize = 4;

type Row = [f64; COLUMNS];

/// The tasks of one combination of variants.
pub(super) struct Tasks<'a> {
    pub isa: Supported,
    pub problem: &'a Problem,
    pub variants: &'a [&'a Variant],
    pub columns: usize,
    pub x: &'a [f64],
    pub w: &'a [f64],
    /// Where index zero is in `x` and `w`.
    pub origins: [isize; 2],
    pub out: Base,
}

/// Where a task's columns lie. Those past the last repeat it.
struct Columns {
    /// In the input, at the first tap, which may be in the padding.
    inputs: [isize; COLUMNS],
    outputs: [isize; COLUMNS],
    /// Along each axis, the input that each column's first tap meets, with the least and the greatest of those.
    places: Dims<([i64; COLUMNS], i64, i64)>,
}

/// One tap of one input channel.
#[derive(Clone, Copy, Default)]
struct Term {
    /// Where its inputs lie side by side, if they were not gathered.
    input: Option<usize>,
    /// The first output channel's weight.
    weight: isize,
}

impl Tasks<'_> {
    /// Computes and writes the block that starts at this output channel and column.
    ///
    /// # Safety
    /// `out` is the problem's result, and nothing else touches the block's outputs.
    pub unsafe fn run(&self, group: usize, channel: usize, column: usize, scratch: &mut [Row]) {
        let (steps, columns) = (&self.problem.steps, self.locate(group, column));
        let (gathered, sums) = scratch.split_at_mut(TERMS);
        let sums = &mut sums[..CHANNELS.min(self.problem.sizes[OUT_CHANNELS] - channel)];
        let weight = self.origins[W] + group as isize * steps[GROUPS][W] + channel as isize * steps[OUT_CHANNELS][W];
        // Zeros stand in for padding, which is wrong only where they met a weight that is not finite.
        if self.sum(&columns, weight, false, gathered, sums) && sums.as_flattened().iter().any(|sum| sum.is_nan()) {
            self.sum(&columns, weight, true, gathered, sums);
        }
        for (channel, row) in (channel..).zip(sums) {
            let out = self.out.offset(channel as isize * steps[OUT_CHANNELS][Y]);
            for (&offset, &sum) in columns.outputs.iter().zip(&*row).take(self.columns - column) {
                // SAFETY: this is one of the block's outputs.
                unsafe { out.offset(offset).pointer().cast::<f64>().write(sum) }
            }
        }
    }

    fn locate(&self, group: usize, first: usize) -> Columns {
        let (Problem { steps, axes, .. }, group) = (self.problem, group as isize);
        let mut columns = Columns {
            inputs: [self.origins[X] + group * steps[GROUPS][X]; COLUMNS],
            outputs: [group * steps[GROUPS][Y]; COLUMNS],
            places: Dims::from_elem(([0; COLUMNS], i64::MAX, i64::MIN), axes.len()),
        };
        for lane in 0..COLUMNS {
            let mut rest = (first + lane).min(self.columns - 1);
            for ((axis, variant), (places, least, most)) in
                axes.iter().zip(self.variants).zip(&mut columns.places).rev()
            {
                let (window, output) = (variant.window, (rest % variant.window.outputs) as i64);
                places[lane] = output * window.stride as i64 + window.offset;
                (*least, *most) = (places[lane].min(*least), places[lane].max(*most));
                let input = (variant.inputs.at(places[lane]) as isize).wrapping_mul(axis.steps[X]);
                columns.inputs[lane] = columns.inputs[lane].wrapping_add(input);
                columns.outputs[lane] += variant.folds[0].outputs.at(output) as isize * axis.steps[Y];
                rest /= window.outputs;
            }
            columns.inputs[lane] = columns.inputs[lane].wrapping_add(rest as isize * steps[BATCH][X]);
            columns.outputs[lane] += rest as isize * steps[BATCH][Y];
        }
        columns
    }

    /// Sums every term, and returns whether a zero stood in for padding. A `careful` sum skips the padding instead.
    fn sum(&self, columns: &Columns, weight: isize, careful: bool, gathered: &mut [Row], sums: &mut [Row]) -> bool {
        let Problem { steps, sizes, .. } = self.problem;
        let (mut terms, mut count, mut padded, step) = ([Term::default(); TERMS], 0, false, steps[OUT_CHANNELS][W]);
        let adjacent = (0..COLUMNS).all(|lane| columns.inputs[lane] == columns.inputs[0].wrapping_add(lane as isize));
        // Inputs that several tiles of channels read are worth a copy in L1.
        let in_place = adjacent && sums.len() <= 2 * ROWS;
        let flush = |terms: &[Term], gathered: &[Row], sums: &mut [Row]| {
            let product = Product { x: self.x, w: self.w, step, terms, gathered, sums };
            // SAFETY: nothing else uses `sums` during the call.
            unsafe { self.isa.run::<Product>(&product) }
        };
        sums.fill([0.0; COLUMNS]);
        let mut tap = Dims::from_elem(0, self.variants.len());
        for _ in 0..self.variants.iter().map(|variant| variant.window.taps).product() {
            let (present, [tap_input, tap_weight]) = self.meet(columns, &tap);
            padded |= present != 0 && present != u32::MAX;
            for channel in 0..if present == 0 { 0 } else { sizes[IN_CHANNELS] as isize } {
                let shift = tap_input.wrapping_add(channel * steps[IN_CHANNELS][X]);
                let input = |lane: usize| columns.inputs[lane].wrapping_add(shift) as usize;
                let mut term = Term { input: None, weight: weight + tap_weight + channel * steps[IN_CHANNELS][W] };
                if present == u32::MAX && in_place {
                    term.input = Some(input(0));
                } else if let Some(run) = self.x.get(input(0)..).and_then(<[f64]>::first_chunk)
                    && adjacent
                    && (present == u32::MAX || !careful)
                {
                    gathered[count] = *run;
                    let mut absent = !present;
                    while absent != 0 {
                        gathered[count][absent.trailing_zeros() as usize] = 0.0;
                        absent &= absent - 1;
                    }
                } else if present == u32::MAX || !careful {
                    let value = |lane: usize| if present >> lane & 1 == 1 { self.x[input(lane)] } else { 0.0 };
                    gathered[count] = std::array::from_fn(value);
                } else {
                    for (row, sums) in sums.iter_mut().enumerate() {
                        for lane in (0..COLUMNS).filter(|lane| present >> lane & 1 == 1) {
                            sums[lane] += self.x[input(lane)] * self.w[(term.weight + row as isize * step) as usize];
                        }
                    }
                    continue;
                }
                (terms[count], count) = (term, (count + 1) % TERMS);
                if count == 0 {
                    flush(&terms, gathered, sums);
                }
            }
            for (index, variant) in tap.iter_mut().zip(self.variants).rev() {
                *index += 1;
                if *index < variant.window.taps {
                    break;
                }
                *index = 0;
            }
        }
        flush(&terms[..count], gathered, sums);
        padded
    }

    /// A bit for each column at which a tap meets an input and not padding, and the tap's offsets in `x` and `w`.
    #[inline]
    fn meet(&self, columns: &Columns, tap: &[usize]) -> (u32, [isize; 2]) {
        let (mut present, mut input, mut weight) = (u32::MAX, 0isize, 0);
        for (((axis, variant), (places, least, most)), &tap) in
            self.problem.axes.iter().zip(self.variants).zip(&columns.places).zip(tap)
        {
            let (reach, inputs) = ((tap * variant.window.dilation) as i64, variant.window.inputs as i64);
            if most + reach < 0 || least + reach >= inputs {
                present = 0;
            } else if least + reach < 0 || most + reach >= inputs {
                let inside = |lane: usize| u32::from((0..inputs).contains(&(places[lane] + reach))) << lane;
                present &= (0..COLUMNS).fold(0, |bits, lane| bits | inside(lane));
            }
            input = input.wrapping_add((reach.wrapping_mul(variant.inputs.step) as isize).wrapping_mul(axis.steps[X]));
            weight += variant.folds[0].taps.at(tap as i64) as isize * axis.steps[W];
        }
        (present, [input, weight])
    }
}

/// Adds some terms to every sum. `sums` is writable, and nothing else uses it.
struct Product<'a> {
    x: &'a [f64],
    w: &'a [f64],
    /// From one output channel's weight to the next.
    step: isize,
    terms: &'a [Term],
    gathered: &'a [Row],
    sums: *mut [Row],
}

impl Kernel for Product<'_> {
    type Args = Self;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(product: &Self) {
        // SAFETY: the caller vouches for the sums.
        let (tiles, rest) = unsafe { &mut *product.sums }.as_chunks_mut::<ROWS>();
        for (number, tile) in tiles.iter_mut().enumerate() {
            // Two vectors across; the compiler stops unrolling a wider tile.
            match V::LANES {
                16 => product.tile::<ROWS, 16>(number * ROWS, tile),
                _ => product.tile::<ROWS, 8>(number * ROWS, tile),
            }
        }
        for (number, row) in rest.iter_mut().enumerate() {
            product.tile::<1, COLUMNS>(tiles.len() * ROWS + number, std::array::from_mut(row));
        }
    }
}

impl Product<'_> {
    /// Loops that the compiler unrolls and vectorises. They do not fuse, so every instruction set gives the same bits.
    #[inline(always)]
    fn tile<const HEIGHT: usize, const WIDTH: usize>(&self, channel: usize, sums: &mut [Row; HEIGHT]) {
        for first in (0..COLUMNS).step_by(WIDTH) {
            let mut tile = [[0.0; WIDTH]; HEIGHT];
            for (term, gathered) in self.terms.iter().zip(self.gathered) {
                let inputs = &term.input.map_or(&gathered[..], |at| &self.x[at..])[first..];
                let (inputs, mut weights) =
                    (*inputs.first_chunk::<WIDTH>().expect("a term has every column"), [0.0; HEIGHT]);
                for (row, weight) in weights.iter_mut().enumerate() {
                    *weight = self.w[(term.weight + (channel + row) as isize * self.step) as usize];
                }
                for row in 0..HEIGHT {
                    for lane in 0..WIDTH {
                        tile[row][lane] += weights[row] * inputs[lane];
                    }
                }
            }
            for row in 0..HEIGHT {
                for lane in 0..WIDTH {
                    sums[row][first + lane] += tile[row][lane];
                }
            }
        }
    }
}
