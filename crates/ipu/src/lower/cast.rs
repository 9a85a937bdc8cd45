//! Casts as tile programs.

use std::ops::Range;
use std::sync::Arc;

use tilewright_core::DType::{Bool, F16, F32, F143, F152, I8, I16, I32, I64, U8, U16, U32, U64};
use tilewright_core::{Cast, DType, Error, Format, ReduceOp, Reduction, Result, Tolerance};

use super::reduce::reduce_variable;
use crate::Machine;
use crate::partition::share;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Call, Program, Step, Variable, VariableId};
use crate::vertex::cast::{CastShare, CastVertex, CheckAccuracy, Conversion, Rescale};
use crate::vertex::copy::Regroup;

/// The most elements that the vertex for all workers can divide among them.
const MOST_DIVISIBLE: usize = 98298;

/// The elements that one turn of a cast's hardware loop takes.
const ELEMENTS_PER_REPEAT: usize = 4;

/// The program that casts a tensor of this many elements. It has one input and one output.
pub fn cast(machine: &Machine, len: usize, from: Format, to: Format, cast: &Cast) -> Result<Program> {
    cast.check_format(to.dtype())?;
    let mut program = Program::new(machine.clone())?;
    let input = program.add(Variable::spread("input", from, &[len], machine.tiles as usize))?;
    program.input(input, Vec::new());
    // Before vertices are listed for an input that no tile could hold.
    program.check_memory()?;
    let output = cast_variable(&mut program, "cast", input, to, Some(*cast))?;
    program.output(output, Vec::new());
    Ok(program)
}

/// The program that tells whether all of a tensor's values would survive a cast. Its output is one boolean.
pub fn accuracy_check(
    machine: &Machine,
    len: usize,
    from: Format,
    to: Format,
    tolerance: Tolerance,
) -> Result<Program> {
    check_cast(from.dtype(), to.dtype())?;
    check_cast(to.dtype(), from.dtype())?;
    let mut program = Program::new(machine.clone())?;
    let input = Variable::spread("input", from, &[len], machine.tiles as usize);
    let (verdicts, input) = (program.add(input.like("verdicts", Bool))?, program.add(input)?);
    program.input(input, Vec::new());
    program.compute("check accuracy", CheckAccuracy { to, tolerance }, &[input], verdicts)?;
    let verdict = reduce_variable(&mut program, verdicts, &Reduction::all(ReduceOp::And))?;
    program.output(verdict, Vec::new());
    Ok(program)
}

/// Whether a cast keeps every bit.
fn is_copy(from: DType, to: DType) -> bool {
    (from == to && !from.is_fp8()) || matches!((from, to), (I32, U32) | (U32, I32) | (I64, U64) | (U64, I64))
}

/// Checks that a tile machine can cast between two formats.
pub fn check_cast(from: DType, to: DType) -> Result<()> {
    let is_small_integer = |dtype| matches!(dtype, I8 | U8 | I16 | U16 | I32 | U32 | Bool);
    let is_plain = |dtype| is_small_integer(dtype) || matches!(dtype, F16 | F32);
    let is_quarter = |dtype| matches!(dtype, F143 | F152);
    let suits_quarter = |dtype| is_quarter(dtype) || matches!(dtype, F16 | F32 | I8 | U8);
    let lacking = [from, to].into_iter().find(|&dtype| dtype.is_float() && !is_plain(dtype) && !is_quarter(dtype));
    Err(Error::UnsupportedType(match lacking {
        Some(dtype) => format!("a tile machine has no {dtype}; its floats are {F32}, {F16}, {F143} and {F152}"),
        None if is_copy(from, to) || (is_plain(from) && is_plain(to)) => return Ok(()),
        None if is_small_integer(from) && matches!(to, I64 | U64) => return Ok(()),
        None if suits_quarter(from) && suits_quarter(to) => return Ok(()),
        None => format!("a tile machine has no cast from {from} to {to}"),
    }))
}

/// Casts a variable where it lies. Without `cast`, the tile's rounding mode applies.
pub(super) fn cast_variable(
    program: &mut Program,
    name: &str,
    source: VariableId,
    to: Format,
    cast: Option<Cast>,
) -> Result<VariableId> {
    let from = program[source].format;
    check_cast(from.dtype(), to.dtype())?;
    let next = |program: &mut Program, format: Format| {
        program.add(program[source].like(format!("{} as {format}", program[source].name), format))
    };
    let convert = |program: &mut Program, source, format, conversion| {
        let result = next(program, format)?;
        push_casts(program, name, [source, result], conversion).map(|()| result)
    };
    let rescale = |program: &mut Program, source, vertex| {
        let result = next(program, F32.into())?;
        program.compute(name, vertex, &[source], result).map(|()| result)
    };
    // Without FP8 instructions, floats reach it through half, whose range holds FP8's at a scale of 0.
    let (plain, unscaled) = (Conversion { cast, ignores_scale: false }, Conversion { cast, ignores_scale: true });
    match (from.dtype(), to.dtype()) {
        (F32, F143 | F152) if !program.machine().has_fp8() => {
            let scaled =
                rescale(program, source, Rescale { exponent: -to.scale(), before: Some(cast.unwrap_or_default()) })?;
            // The two roundings must not draw the same random numbers.
            let half = convert(
                program,
                scaled,
                F16.into(),
                Conversion { cast: cast.map(|cast| cast.skip(1 << 62)), ..plain },
            )?;
            convert(program, half, to, unscaled)
        }
        (F143 | F152, F32) if !program.machine().has_fp8() => {
            let half = convert(program, source, F16.into(), unscaled)?;
            let float = convert(program, half, to, plain)?;
            rescale(program, float, Rescale { exponent: from.scale(), before: None })
        }
        (from, to) if is_copy(from, to) && !cast.is_some_and(|cast| cast.saturate) => {
            let result = next(program, to.into())?;
            program.compute(name, Regroup::Copy, &[source], result).map(|()| result)
        }
        _ => convert(program, source, to, plain),
    }
}

fn push_casts(
    program: &mut Program,
    name: &str,
    [source, result]: [VariableId; 2],
    conversion: Conversion,
) -> Result<()> {
    let sizes = [source, result].map(|id| program[id].format.dtype().size());
    let vectors = [sizes[0].max(sizes[1]), sizes[0].min(sizes[1])].map(|size| DATA_PATH_BYTES as usize / size);
    let mut calls = Vec::new();
    for alike in program[result].shards.chunk_by(|a, b| a.len() == b.len()) {
        for share in shares(program.machine(), alike[0].len(), vectors) {
            let tiles = alike.iter().map(|shard| shard.tile).collect();
            calls.push(Call {
                vertex: Arc::new(CastVertex { share, conversion }),
                tiles,
                inputs: vec![source],
                output: result,
            });
        }
    }
    program.push(Step::Compute { name: name.into(), calls })
}

/// The vertices for a tile's `len` elements, whose two formats have this few and this many to a load.
fn shares(machine: &Machine, len: usize, [few, many]: [usize; 2]) -> Vec<CastShare> {
    let (workers, longest) =
        (machine.workers_per_tile as usize, ELEMENTS_PER_REPEAT * machine.repeat_count_max as usize);
    if len > workers * few && len <= MOST_DIVISIBLE.min(workers * longest) {
        return vec![CastShare::AllWorkers];
    }
    let grains = len.div_ceil(many);
    let busy = if len <= workers * few { len.min(1) } else { (grains / 2).clamp(1, workers) };
    let runs =
        |all: Range<usize>| all.clone().step_by(longest).map(|start| start..all.end.min(start + longest)).collect();
    (0..busy)
        .map(|worker| share(grains, busy, worker))
        .map(|own| CastShare::Runs(runs(own.start * many..len.min(own.end * many))))
        .collect()
}
