//! The three methods that use the vector unit, not the matrix engine.

use num_integer::Integer;

use super::{Engine, Floor, Work};
use crate::Precision::Float;

/// Rows are cut into equal parts so that the workers get as many each: the parts per row, the whole rows of one worker,
/// and its parts left over.
fn deal_rows(rows: u64, workers: u64) -> [u64; 3] {
    let parts = workers / workers.gcd(&rows);
    let (whole, left) = (rows * parts / workers).div_rem(&parts);
    [parts, whole, left]
}

/// HMAC's loop, in a worker's cycles.
struct Dot {
    /// Whether the vertex for one tap and one run applies.
    pointwise: bool,
    per_tap: u64,
    per_run: u64,
    per_position: u64,
}

impl Dot {
    fn new(engine: &Engine, work: &Work) -> Self {
        let [_, inputs, outputs] = engine.candidate.blocks();
        let (float_input, float_partials) = (engine.input.is_float(), engine.float_partials());
        let width = inputs.gcd(&engine.accounting.hmac_load_elements(engine.input));
        let sums = 2 - float_partials;
        let loads = if width < 4 - 2 * float_input { sums + 2 * inputs / width } else { inputs / width };
        let (dot, dots) = (4 * sums + 2 + float_input + loads, outputs.div_ceil(sums));
        let pointwise = work.is_pointwise() && float_input == 0 && float_partials == 1;
        let (per_tap, per_run, per_position) = match pointwise {
            true if dots == 1 => (1, 14, 2 + dot),
            true => (1, 13, 7 + dots * dot),
            false => (10 + 6 * float_input, 19, 7 + dots * dot),
        };
        Self { pointwise, per_tap, per_run, per_position }
    }
}

fn horizontal_start_up(engine: &Engine) -> u64 {
    65 - 7 * engine.input.is_float() + 96 - 42 * engine.float_partials()
}

pub(super) fn horizontal(engine: &Engine, work: &Work) -> u64 {
    let (dot, (rows, width), Work { groups, inputs, outputs, .. }) = (Dot::new(engine, work), engine.rows(work), work);
    let run = |len| dot.per_run + len * dot.per_position;
    let [parts, whole, left] = deal_rows(rows, engine.workers);
    let runs = whole * run(width) + if left > 0 { run(left * (width + parts - 1) / parts) } else { 0 };
    let block = engine.workers * (16 + work.taps() * (dot.per_tap + runs));
    let overwrites = dot.pointwise && *inputs == 1 && engine.candidate.partial_chans_per_group == 1;
    let clearing = if overwrites { 0 } else { engine.clearing(work, rows * work.last().outputs) };
    horizontal_start_up(engine)
        + 80 * u64::from(dot.pointwise)
        + groups * (23 + inputs * (15 + outputs * (10 + block)))
        + clearing
}

pub(super) fn horizontal_floor(engine: &Engine, least: &Work) -> Floor {
    let dot = Dot::new(engine, least);
    Floor {
        fixed: horizontal_start_up(engine) + 38,
        per_block: 10 + 16 * engine.workers,
        per_sweep: dot.per_tap * engine.workers,
        per_run: dot.per_run as f64,
        per_position: dot.per_position as f64,
        ..Floor::default()
    }
}

/// A VMAC worker's cycles to start, per run of taps and per tap.
fn vertical_loop(engine: &Engine) -> [u64; 3] {
    let float = engine.float_partials();
    match engine.candidate.conv_groups_per_group {
        ..=4 => [18 + float, 11 + 2 * float, 2],
        5..=8 => [13, 22, 3],
        _ => [25, 44, 6],
    }
}

pub(super) fn vertical(engine: &Engine, work: &Work) -> u64 {
    let ([start_up, per_run, per_tap], float) = (vertical_loop(engine), engine.float_partials());
    let (field, row) = (work.field(), work.last().taps);
    let [parts, whole, left] = deal_rows(work.batch * field, engine.workers);
    let runs = whole * (per_run + per_tap * row) + left * (per_run + per_tap * row.div_ceil(parts));
    let worker = start_up + work.taps() / row * runs;
    let clearing = field.div_ceil(4 - 2 * float);
    let merging = (12 + 7 * float) * field.div_ceil(engine.workers) / engine.candidate.conv_groups_per_group;
    100 + float + work.groups * (46 - float + clearing + merging + work.inputs * (24 + engine.workers * worker))
}

pub(super) fn vertical_floor(engine: &Engine, least: &Work) -> Floor {
    let [start_up, per_run, per_tap] = vertical_loop(engine);
    Floor {
        fixed: 100,
        per_output_block: 45 + least.field().div_ceil(4 - 2 * engine.float_partials()),
        per_block: 24 + engine.workers * start_up,
        per_position: (per_run + per_tap * least.last().taps) as f64,
        splits_positions: true,
        ..Floor::default()
    }
}

/// An outer product worker's cycles per block and per position.
fn outer_product_loop(engine: &Engine) -> (u64, u64) {
    let outputs = engine.candidate.partial_chans_per_group;
    match engine.input.max(engine.output) {
        Float if outputs >= 6 && outputs.is_multiple_of(2) => (11, 3 + outputs / 2),
        Float => (11, 10 + 2 * outputs),
        _ if outputs >= 12 && outputs.is_multiple_of(4) => (10, 3 + outputs / 4),
        _ => (10, 10 + 5 * outputs / 2),
    }
}

pub(super) fn outer_product(engine: &Engine, work: &Work) -> u64 {
    let (per_block, per_position) = outer_product_loop(engine);
    let positions = work.last().outputs.div_ceil(engine.workers);
    engine.workers * (25 + work.outputs * work.groups * (per_block + positions * per_position))
}

pub(super) fn outer_product_floor(engine: &Engine) -> Floor {
    let (per_block, per_position) = outer_product_loop(engine);
    let (fixed, per_block) = (25 * engine.workers, per_block * engine.workers);
    Floor { fixed, per_block, per_position: per_position as f64, ..Floor::default() }
}
