//! A layer's whole training step as one program.

use tilewright_core::{Error, Pass as Gradient, Result, ensure};

use super::layer::{check_room, export, has_products};
use super::pass::PassLowering;
use crate::estimate::Origin;
use crate::program::Program;
use crate::vertex::copy::TransposeInPlace;
use crate::vertex::elementwise::ScaledAdd;
use crate::{Job, Pass, PassPlan, Plan};

/// The program for the forward pass of a job's layer, both gradients and `w -= learning_rate * dw`.
///
/// Its inputs are `x`, `w` and `dy`, each laid out for the pass that reads it first. Its outputs are `y`, `dx` and the
/// new `w`.
pub fn training_step(job: &Job, learning_rate: f32) -> Result<Program> {
    job.validate()?;
    let pass = job.options.pass;
    let is_gradient = Pass::CONV_TRAINING[1..].contains(&pass) || Pass::FC_TRAINING[1..].contains(&pass);
    ensure!(!is_gradient, "a training step starts from the forward layer, but the job's pass is a gradient");
    ensure!(has_products(&job.layer), "the layer has no products, so it has nothing to train");
    check_room(job, &job.layer, Gradient::Forward)?;
    let jobs = Gradient::ALL.map(|pass| job.for_pass(pass));
    let plans: Vec<PassPlan> = match pass.is_matmul() {
        true => Plan::new(&jobs[0])?.passes().to_vec(),
        false => jobs.iter().map(|job| Ok::<_, Error>(Plan::new(job)?.pass().clone())).collect::<Result<_>>()?,
    };
    let [forward, backward, update] = Gradient::ALL
        .map(|pass| PassLowering::new(&jobs[pass as usize], &plans[pass as usize], (&job.layer, pass), None));
    let (mut program, format) = (Program::new(job.machine.clone())?, job.input_type.dtype().into());
    let (is_joint, timed) = (plans[0].origin != Origin::Alone, job.options.insert_transforms_cycle_count_progs);

    let (x, x_forward) = forward.load(&mut program, 0, format)?;
    let (w, w_forward) = forward.load(&mut program, 1, format)?;
    let y = forward.compute(&mut program, [x_forward, w_forward])?;

    let (dy, dy_backward) = backward.load(&mut program, 0, format)?;
    let w_backward = if is_joint {
        let transposed = backward.wanted(1, format).allocate(&mut program)?;
        let (unit, transposed) = (w.grouping.transposition_unit(transposed.grouping, format), transposed.variable);
        program.compute("backward w: transpose", TransposeInPlace(unit), &[w.variable], transposed)?;
        transposed
    } else {
        backward.take(&mut program, 1, &w)?
    };
    let dx = backward.compute(&mut program, [dy_backward, w_backward])?;

    let operands = [update.take(&mut program, 0, &x)?, update.take(&mut program, 1, &dy)?];
    let mut dw = update.compute(&mut program, operands)?;
    if program[dw.variable].shards != program[w.variable].shards || !is_joint {
        let mut wanted = w.layout(&program, "dw beside w");
        wanted.variable.format = program[dw.variable].format;
        dw = dw.rearrange(&mut program, "weight update dw", wanted, timed)?;
    }
    let vertex = ScaledAdd { keep: 1.0, scale: -learning_rate };
    program.compute("weight update: add to w", vertex, &[dw.variable], w.variable)?;

    export(&mut program, job, y)?;
    export(&mut program, job, dx)?;
    program.output(w.variable, w.to_tensor);
    Ok(program)
}
