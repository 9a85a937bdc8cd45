//! General reductions as tile programs.
//!
//! Neighbouring axes of one kind merge, which leaves `[outer, steps, blocks, rows, width]` with the steps and rows to
//! reduce. Each tile reduces a box of that, and the tiles that share outputs then combine them in stages.

use std::sync::Arc;

use tilewright_core::DType::{Bool, F16, F32, I32, U32};
use tilewright_core::conv::Move;
use tilewright_core::{DType, Error, Format, Layout, ReduceOp, Reduction, Result};

use super::cast::{cast_variable, check_cast};
use super::stages::{Stage, combine_rows};
use crate::Machine;
use crate::estimate::support::Support;
use crate::partition::share;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Call, Program, Region, Shard, Step, Variable, VariableId};
use crate::vertex::reduce::{Operation, Reduce, Specialisation};

/// A tile with fewer elements than this would spend longer on exchange than it saves.
const LEAST_ELEMENTS: usize = 256;

/// The same for the partials of one output.
const LEAST_PARTIALS: usize = 32;

const OUTER: usize = 0;
const STEPS: usize = 1;
const BLOCKS: usize = 2;
const ROWS: usize = 3;
const WIDTH: usize = 4;

/// The program that reduces a tensor of this shape. Its inputs are the tensor and, for an update, the old result.
pub fn reduce(machine: &Machine, shape: &[usize], from: Format, to: Format, reduction: &Reduction) -> Result<Program> {
    Layout::contiguous(shape)?;
    reduction.check((shape, from.dtype()), (&reduction.output_shape(shape)?, to.dtype()))?;
    let [read, written] = vertex_types(reduction, from.dtype(), to.dtype())?;
    let (sizes, moves) = merged(shape, &reduction.reduced_axes(shape.len())?);
    let mut program = Program::new(machine.clone())?;
    let (shards, depth) = boxes(machine, sizes, read);
    let mut input =
        program.add(Variable::new("input", from, &sizes, shards.iter().map(|shard| shard.0.clone()).collect()))?;
    program.input(input, moves);
    // Before vertices are listed for an input that no tile could hold.
    program.check_memory()?;
    if from.dtype() != read {
        input = cast_variable(&mut program, "cast input", input, read.into(), None)?;
    }
    let mut result = reduce_boxes(&mut program, input, (shards, depth), reduction, written)?;
    if reduction.update {
        program.input(result, Vec::new());
    }
    if to.dtype() != written {
        result = cast_variable(&mut program, "cast result", result, to, None)?;
    }
    program.output(result, Vec::new());
    Ok(program)
}

/// Reduces all of a variable, wherever it lies, in its own format.
pub(super) fn reduce_variable(program: &mut Program, source: VariableId, reduction: &Reduction) -> Result<VariableId> {
    let (len, format) = (program[source].len(), program[source].format);
    let sizes = [1, 1, 1, len, 1];
    let (shards, depth) = boxes(program.machine(), sizes, format.dtype());
    let input =
        program.add(Variable::new("input", format, &sizes, shards.iter().map(|shard| shard.0.clone()).collect()))?;
    program.exchange(
        "reduce: exchange input",
        source,
        input,
        vec![Move::Transpose { rows: 1, columns: len, inner: 1 }],
    )?;
    reduce_boxes(program, input, (shards, depth), reduction, format.dtype())
}

/// The types that the vertices read and write. Casts on the tiles bring narrower ones to them and back.
fn vertex_types(reduction: &Reduction, from: DType, to: DType) -> Result<[DType; 2]> {
    let (op, orders) = (reduction.op, matches!(reduction.op, ReduceOp::Max | ReduceOp::Min));
    let refuse =
        |why: &str| Err(Error::UnsupportedType(format!("a tile machine has no {op} from {from} to {to}: {why}")));
    let types = match (from, to) {
        _ if matches!(op, ReduceOp::And | ReduceOp::Or) => [Bool; 2],
        (F16, F16) => [F16; 2],
        (F16, F32) | (F32, F16) if !orders => [from, to],
        _ if to.is_float() => [F32; 2],
        _ if to.size() > 4 || from.size() > 4 => return refuse("it reduces integers of up to 32 bits"),
        (U32, _) if orders && reduction.scale != 1.0 => return refuse("unsigned max and min cannot be scaled"),
        (U32, _) if orders => [U32; 2],
        _ => [I32; 2],
    };
    check_cast(from, types[0]).and(check_cast(types[1], to)).map(|()| types)
}

/// The five merged sizes, and the moves that gather any third run of reduced axes into the steps.
fn merged(shape: &[usize], reduced: &[bool]) -> ([usize; 5], Vec<Move>) {
    // From the inside out, alternately kept and reduced.
    let mut runs = vec![1];
    for (&size, &is_reduced) in shape.iter().zip(reduced).rev().filter(|&(&size, _)| size != 1) {
        match (runs.len() % 2 == 0) == is_reduced {
            true => *runs.last_mut().expect("never empty") *= size,
            false => runs.push(size),
        }
    }
    runs.resize(runs.len().max(5) | 1, 1);
    let mut moves = Vec::new();
    while let [ref inside @ .., steps, kept, reduced, outer] = runs[..]
        && runs.len() > 5
    {
        moves.push(Move::Transpose { rows: reduced, columns: kept, inner: steps * inside.iter().product::<usize>() });
        runs = [inside, &[steps * reduced, kept * outer]].concat();
    }
    (std::array::from_fn(|axis| runs[WIDTH - axis]), moves)
}

/// Each tile's box with its row among the partial results, and the number of those rows.
fn boxes(machine: &Machine, sizes: [usize; 5], dtype: DType) -> (Vec<(Shard, usize)>, usize) {
    let elements: usize = sizes.iter().map(|&size| size.max(1)).product();
    let mut left = (elements / LEAST_ELEMENTS).clamp(1, machine.tiles as usize);
    let grains = [1, 1, 1, 1, machine.workers_per_tile as usize * DATA_PATH_BYTES as usize / dtype.size()];
    // Outputs first, as those splits need no second stage.
    let mut splits = [1; 5];
    for axis in [OUTER, BLOCKS, WIDTH, STEPS, ROWS] {
        let most = match axis {
            STEPS => sizes[STEPS].min(sizes[STEPS] * sizes[ROWS] / LEAST_PARTIALS),
            ROWS => sizes[ROWS].min(sizes[STEPS] / splits[STEPS] * sizes[ROWS] / LEAST_PARTIALS),
            _ => sizes[axis].div_ceil(grains[axis]),
        };
        splits[axis] = most.clamp(1, left);
        left /= splits[axis];
    }
    let shard = |tile: usize| {
        let part = |axis: usize| tile / splits[axis + 1..].iter().product::<usize>() % splits[axis];
        let range = |axis: usize| {
            let own = share(sizes[axis].div_ceil(grains[axis]), splits[axis], part(axis));
            own.start * grains[axis]..sizes[axis].min(own.end * grains[axis])
        };
        (Shard::new(tile, (0..5).map(range).collect()), part(STEPS) * splits[ROWS] + part(ROWS))
    };
    ((0..splits.iter().product()).map(shard).collect(), splits[STEPS] * splits[ROWS])
}

fn reduce_boxes(
    program: &mut Program,
    input: VariableId,
    (boxes, depth): (Vec<(Shard, usize)>, usize),
    reduction: &Reduction,
    to: DType,
) -> Result<VariableId> {
    let (from, sizes) = (program[input].format.dtype(), program[input].shape.clone());
    let last = Operation { op: reduction.op, from, to, scale: reduction.scale, update: reduction.update };
    // Halves lose nothing in max and min; everything else gains from float between the stages.
    let between = if from == F16 && !matches!(reduction.op, ReduceOp::Max | ReduceOp::Min) { F32 } else { from };
    let early = Operation { to: between, scale: 1.0, update: false, ..last };
    let (name, first) = if depth == 1 { ("reduce result", last) } else { ("reduce partials", early) };

    let outputs = |(shard, row): (Shard, usize)| {
        let region: Region = [OUTER, BLOCKS, WIDTH].iter().map(|&axis| shard.region[axis].clone()).collect();
        Shard { rows: row..row + 1, ..Shard::new(shard.tile, region) }
    };
    let shape = [OUTER, BLOCKS, WIDTH].map(|axis| sizes[axis]);
    let partials = program.add(Variable {
        rows: depth,
        ..Variable::new(name, first.to, &shape, boxes.into_iter().map(outputs).collect())
    })?;
    push_reductions(program, "reduce: on the tile", first, [input, partials], |shard| {
        std::array::from_fn(|axis| shard.region[axis].len())
    })?;

    let fan_ins = Support::plain(program.machine()).fan_ins(depth as u64);
    combine_rows(
        program,
        "reduce",
        (partials, to.into()),
        &fan_ins,
        |program, Stage { gathered, combined, is_last }| {
            let operation =
                Operation { op: reduction.op.merging(), from: between, ..if is_last { last } else { early } };
            push_reductions(program, "reduce: across tiles", operation, [gathered, combined], |shard| {
                [1, 1, 1, shard.rows.len(), shard.part.len()]
            })
        },
    )
}

/// Adds a compute set that deals each tile's reductions, or else their columns, to its workers.
fn push_reductions(
    program: &mut Program,
    name: &str,
    operation: Operation,
    [input, output]: [VariableId; 2],
    sizes: impl Fn(&Shard) -> [usize; 5],
) -> Result<()> {
    let (machine, mut calls) = (program.machine(), Vec::new());
    let (workers, vector) = (machine.workers_per_tile as usize, DATA_PATH_BYTES as usize / operation.from.size());
    for alike in program[input].shards.chunk_by(|a, b| sizes(a) == sizes(b)) {
        let [outer, steps, blocks, rows, width] = sizes(&alike[0]);
        let (count, grain) = (outer * blocks, if width.is_multiple_of(vector) { vector } else { 1 });
        let teams = count.min(workers);
        let per_team = (workers / teams.max(1)).min(width / grain);
        for (team, member) in (0..teams).flat_map(|team| (0..per_team).map(move |member| (team, member))) {
            let columns = share(width / grain, per_team, member);
            let list = Reduce {
                operation,
                sizes: [steps, blocks, rows, width],
                reductions: share(count, teams, team),
                columns: columns.start * grain..columns.end * grain,
                specialisation: Specialisation::Default,
            };
            for vertex in list.for_worker(machine) {
                let tiles = alike.iter().map(|shard| shard.tile).collect();
                calls.push(Call { vertex: Arc::new(vertex), tiles, inputs: vec![input], output });
            }
        }
    }
    program.push(Step::Compute { name: name.into(), calls })
}
