//! One pass of a layer as a whole program, from its operands to its finished result.

use num_integer::Integer;
use tilewright_core::{Activation, ConvParams, DType, Format, Pass as Gradient, Result, ensure};

use super::cast::cast_variable;
use super::layout::{Dimension, Grouping, Held, Wanted};
use super::pass::PassLowering;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Program, Shard, Variable};
use crate::vertex::copy::{Fill, Regroup};
use crate::vertex::elementwise::{Finish, ScaledAdd};
use crate::{Job, Pass, PassPlan, Plan};

/// What follows the products.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    /// The format of a bias, which is the program's next input.
    pub bias: Option<Format>,
    /// The format of a residual, which is its last.
    pub residual: Option<Format>,
    pub activation: Option<Activation>,
    /// The result's format.
    pub format: Format,
}

impl Ending {
    /// Nothing follows.
    pub fn plain(job: &Job) -> Self {
        Self { bias: None, residual: None, activation: None, format: job.output_type.dtype().into() }
    }
}

/// The program for a pass of a forward layer, whose two operands have these formats.
pub(crate) fn lower_layer(
    (job, plan): (&Job, &PassPlan),
    pass: (&ConvParams, Gradient),
    operands: [Format; 2],
    ending: Ending,
    first_tile: Option<usize>,
) -> Result<Program> {
    check_room(job, pass.0, pass.1)?;
    let mut program = Program::new(job.machine.clone())?;
    let (roles, forward) = (pass.1.roles(), pass.0);
    let shape = forward.shape(roles[2]);
    let grouping = Grouping {
        dimension: Dimension::Out,
        run: (shape[1] as u64).gcd(&job.input_type.weights_per_unit()),
        size: shape[1] as u64,
    };
    let flat = [shape[0], shape[1], shape[2..].iter().product()];
    let usual = Wanted::usual(&program, "result".into(), job.output_type.dtype().into(), &flat, grouping);

    let has_epilogue = ending.bias.or(ending.residual).is_some() || ending.activation.is_some();
    let mut result = if has_products(forward) {
        let lowering = PassLowering::new(job, plan, pass, first_tile);
        let first = lowering.load(&mut program, 0, operands[0])?.1;
        let second = lowering.load(&mut program, 1, operands[1])?.1;
        let result = lowering.compute(&mut program, [first, second])?;
        match has_epilogue || needs_remapping(job, &result, grouping) {
            true => result.rearrange(&mut program, "result", usual, job.options.insert_transforms_cycle_count_progs)?,
            false => result,
        }
    } else {
        for (role, format) in roles.into_iter().zip(operands) {
            Wanted::usual(&program, "operand".into(), format, &forward.shape(role), grouping).load(&mut program)?;
        }
        let result = usual.allocate(&mut program)?;
        program.compute("result: clear", Fill(0.0), &[], result.variable)?;
        result
    };
    if has_epilogue {
        finish(&mut program, &result, ending)?;
    }
    if ending.format != program[result.variable].format {
        result.variable = cast_variable(&mut program, "result: cast", result.variable, ending.format, None)?;
    }
    export(&mut program, job, result)?;
    Ok(program)
}

/// The program for `c = beta * c + alpha * product`, as BLAS has it. Its inputs are the layer's two operands and `c`, which
/// lies as the product does.
pub fn gemm(plan: &Plan, alpha: f32, beta: f32) -> Result<Program> {
    let job = plan.job();
    ensure!(has_products(&job.layer), "the layer has no products");
    check_room(job, &job.layer, Gradient::Forward)?;
    let (mut program, format) = (Program::new(job.machine.clone())?, job.input_type.dtype().into());
    let lowering = PassLowering::new(job, plan.pass(), (&job.layer, Gradient::Forward), None);
    let operands = [lowering.load(&mut program, 0, format)?.1, lowering.load(&mut program, 1, format)?.1];
    let product = lowering.compute(&mut program, operands)?;
    let c = product.layout(&program, "c").load(&mut program)?;
    program.compute("result: add to c", ScaledAdd { keep: beta, scale: alpha }, &[product.variable], c.variable)?;
    export(&mut program, job, c)?;
    Ok(program)
}

/// Refuses a layer whose tensors overflow the tiles even when spread evenly, before work that grows with their sizes.
pub(super) fn check_room(job: &Job, forward: &ConvParams, pass: Gradient) -> Result<()> {
    let mut program = Program::new(job.machine.clone())?;
    let types = [job.input_type, job.input_type, job.output_type];
    for ((role, name), precision) in pass.roles().into_iter().zip(pass.argument_names()).zip(types) {
        let variable =
            program.add(Variable::spread(name, precision.dtype(), &forward.shape(role), job.machine.tiles as usize))?;
        program.input(variable, Vec::new());
    }
    program.check_memory()
}

/// Whether any input meets any weight.
pub(super) fn has_products(layer: &ConvParams) -> bool {
    layer.multiply_adds() > 0.0
}

/// Whether a convolution's output lies in runs shorter than a load, though its channels would allow better.
fn needs_remapping(job: &Job, result: &Held, best: Grouping) -> bool {
    let fills_loads = |grouping: Grouping| (grouping.run * job.output_type.size()).is_multiple_of(DATA_PATH_BYTES);
    let feeds_a_convolution = !job.options.pass.is_matmul() && job.options.pass != Pass::TrainingWu;
    job.options.remap_output_tensor && feeds_a_convolution && fills_loads(best) && !fills_loads(result.grouping)
}

/// Makes a tensor the program's next output.
pub(super) fn export(program: &mut Program, job: &Job, mut result: Held) -> Result<()> {
    if job.options.gather_conv_output {
        let pieces = &program[result.variable];
        let gathered = program.add(pieces.like("gathered result", pieces.format))?;
        program.compute("result: gather", Regroup::Copy, &[result.variable], gathered)?;
        result.variable = gathered;
    }
    program.output(result.variable, result.to_tensor);
    Ok(())
}

/// Adds the bias and the residual to a result that lies as `[batch, channels, field]`, and applies the activation.
fn finish(program: &mut Program, result: &Held, ending: Ending) -> Result<()> {
    let (pieces, mut operands) = (program[result.variable].clone(), Vec::new());
    // The host narrows or widens these two to a type that the vertex reads.
    let readable = |format: Format| if format.dtype() == DType::F16 { DType::F16 } else { DType::F32 };
    if let Some(format) = ending.bias {
        let [channels, field] = [pieces.shape[1], pieces.shape[2]];
        let bias =
            program.add(Variable::spread("bias", readable(format), &[channels], program.machine().tiles as usize))?;
        program.input(bias, Vec::new());
        let needed = |shard: &Shard| {
            let [first, last] = [shard.part.start, shard.part.end - 1].map(|at| at / field);
            let range =
                if first / channels == last / channels { first % channels..last % channels + 1 } else { 0..channels };
            Shard::new(shard.tile, std::iter::once(range).collect())
        };
        let shards = pieces.shards.iter().map(needed).collect();
        operands.push(program.add(Variable::new("bias on the tile", readable(format), &[channels], shards))?);
        program.exchange("result: exchange bias", bias, operands[0], Vec::new())?;
    }
    if let Some(format) = ending.residual {
        let residual = program.add(pieces.like("residual", readable(format)))?;
        program.input(residual, Vec::new());
        operands.push(residual);
    }
    let vertex = Finish { has_bias: ending.bias.is_some(), activation: ending.activation };
    program.compute("result: epilogue", vertex, &operands, result.variable)
}
