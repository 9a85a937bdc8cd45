//! A fast algorithm laid over one axis of a block.
//!
//! Outputs a dilation apart and taps a stride apart form a dense convolution, so a strided or dilated axis splits into
//! phases that the algorithm serves as they are. What remains after the transforms is a small direct convolution
//! between tiles of inputs and chunks of taps, once for each position.

use arrayvec::ArrayVec;
use tilewright_core::conv::steps_within;
use tilewright_kernels::product::Window;
use tilewright_kernels::transform::{Algorithm, Line, MAX_AXES, Stage};

/// The most tiles or chunks on one axis of a block.
pub(super) const MAX_LINES: usize = 192;

pub(super) type Lines = ArrayVec<Line, { MAX_AXES * MAX_LINES }>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Tiles {
    pub algorithm: Algorithm,
    window: Window,
    /// Interleaved sets of outputs.
    output_phases: usize,
    /// Interleaved sets of taps.
    pub tap_phases: usize,
    /// Tiles of outputs, over all their phases.
    pub tiles: usize,
    /// Chunks of taps in each phase.
    pub chunks: usize,
}

/// The algorithm cut down to an axis's taps; `None` if a phase has only one.
pub(super) fn fitted(algorithm: Option<Algorithm>, window: &Window) -> Option<Algorithm> {
    let algorithm = algorithm.filter(|_| window.taps > window.stride)?;
    Some(Algorithm { taps: algorithm.taps.min(ceil_div(window.taps, window.stride)), ..algorithm })
}

/// Most divisions here are by 1, or have a quotient of 1, and a real one is slow.
#[inline]
pub(super) fn ceil_div(count: usize, divisor: usize) -> usize {
    match divisor {
        1 => count,
        _ if count <= divisor => count.min(1),
        _ => count.div_ceil(divisor),
    }
}

impl Tiles {
    #[inline]
    pub fn new(algorithm: Algorithm, window: Window) -> Self {
        let Window { outputs, taps, stride, dilation, .. } = window;
        let output_phases = dilation.min(outputs);
        let whole_rounds = ceil_div(outputs, dilation * algorithm.outputs) - 1;
        let tiles =
            whole_rounds * output_phases + output_phases.min(outputs - whole_rounds * dilation * algorithm.outputs);
        let chunks = ceil_div(taps, stride * algorithm.taps);
        Self { algorithm, window, output_phases, tap_phases: stride.min(taps), tiles, chunks }
    }

    /// Whether one tile's second chunk meets the inputs of the next tile's first, so that they are transformed once.
    fn shares_inputs(&self) -> bool {
        self.algorithm.outputs == self.algorithm.taps
    }

    /// The convolution of one tap phase's input tiles with its chunks.
    #[inline]
    pub fn transformed(&self) -> Window {
        let dilation = if self.shares_inputs() { self.output_phases } else { self.tiles };
        let inputs = self.tiles + (self.chunks - 1) * dilation;
        Window { inputs, taps: self.chunks, outputs: self.tiles, stride: 1, dilation, offset: 0 }
    }

    /// How many lines a transform has.
    #[inline]
    pub fn count(&self, stage: Stage) -> usize {
        match stage {
            Stage::Input => self.tap_phases * self.transformed().inputs,
            Stage::Weights => self.tap_phases * self.chunks,
            Stage::Output => self.tiles,
        }
    }

    /// How far apart a line's elements are.
    #[inline]
    pub fn spacing(&self, stage: Stage) -> usize {
        match stage {
            Stage::Input => self.window.stride * self.window.dilation,
            Stage::Weights => self.window.stride,
            Stage::Output => self.window.dilation,
        }
    }

    /// How many elements a line has.
    #[inline]
    pub fn elements(&self, stage: Stage) -> usize {
        match stage {
            Stage::Input => self.algorithm.inputs(),
            Stage::Weights => self.algorithm.taps,
            Stage::Output => self.algorithm.outputs,
        }
    }

    /// Lists a transform's lines, whose slots are `slot_step` apart.
    pub fn list(&self, stage: Stage, slot_step: isize, lines: &mut Lines) {
        let Window { inputs, taps, outputs, stride, dilation, offset } = self.window;
        let (spacing, elements) = (self.spacing(stage), self.elements(stage));
        // A round is one line of each phase. Its start counts elements within a phase.
        let mut push_rounds = |first: usize, advance: usize, slots: std::ops::Range<usize>| {
            let (limit, origin, phases, phase_step) = match stage {
                Stage::Input => (inputs, offset, self.output_phases, stride),
                Stage::Weights => (taps, 0, 1, 0),
                Stage::Output => (outputs, 0, self.output_phases, 1),
            };
            let (tap_phases, tap_step, slots_per_tap_phase) = match stage {
                Stage::Input => (self.tap_phases, dilation, self.transformed().inputs),
                Stage::Weights => (self.tap_phases, 1, self.chunks),
                Stage::Output => (1, 0, 0),
            };
            let (mut round_start, mut phase) = (first, 0);
            for slot in slots {
                for tap_phase in 0..tap_phases {
                    let start = origin + (round_start * spacing + phase * phase_step + tap_phase * tap_step) as i64;
                    let present = steps_within(start, spacing, elements, limit);
                    lines.push(Line {
                        start: start as isize,
                        slot: (tap_phase * slots_per_tap_phase + slot) as isize * slot_step,
                        first: present.start as u8,
                        end: present.end as u8,
                        opens_group: phase == 0 && tap_phase == 0,
                    });
                }
                (round_start, phase) =
                    if phase + 1 == phases { (round_start + advance, 0) } else { (round_start, phase + 1) };
            }
        };
        let Algorithm { outputs: tile, taps: chunk, .. } = self.algorithm;
        match stage {
            Stage::Input if self.shares_inputs() => push_rounds(0, tile, 0..self.transformed().inputs),
            Stage::Input => {
                (0..self.chunks).for_each(|at| push_rounds(at * chunk, tile, at * self.tiles..(at + 1) * self.tiles));
            }
            Stage::Weights => push_rounds(0, chunk, 0..self.chunks),
            Stage::Output => push_rounds(0, tile, 0..self.tiles),
        }
    }
}
