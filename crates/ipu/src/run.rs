//! Simulating operators on tensors.

use tilewright_core::map::{Expr, MapInput};
use tilewright_core::{
    Cast, ConvParams, DType, Epilogue, Error, Format, Pass as Gradient, Reduction, Result, Scalar, Tolerance, View,
    ViewMut,
};

use crate::fit::fitted;
use crate::lower::{self, Ending};
use crate::program::{Program, scalar};
use crate::{Job, Machine, Plan, Precision};

/// One pass of a layer, planned for a tile machine and ready to simulate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Simulation {
    forward: ConvParams,
    pass: Gradient,
    plan: Plan,
}

/// The forward pass of the plan's own layer.
impl From<Plan> for Simulation {
    fn from(plan: Plan) -> Self {
        Self { forward: plan.job().layer.clone(), pass: Gradient::Forward, plan }
    }
}

impl Simulation {
    /// Plans a pass of the job's layer. A gradient is planned as the layer that computes it.
    ///
    /// If the program would overflow a tile, it is planned again for less temporary memory than the job allows.
    pub fn new(job: &Job, pass: Gradient) -> Result<Self> {
        let build = |job: &Job| {
            Self::planned(job, pass).and_then(|planned| planned.program().map(|program| (planned, program)))
        };
        Ok(fitted(job, build)?.0)
    }

    /// Plans the same for the job's own limit, without finding out whether the program fits.
    pub fn planned(job: &Job, pass: Gradient) -> Result<Self> {
        job.validate()?;
        let plan = if pass == Gradient::Forward { Plan::new(job) } else { Plan::new(&job.for_pass(pass)) }?;
        Ok(Self { forward: job.layer.clone(), pass, plan })
    }

    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Which tensor it computes.
    pub fn pass(&self) -> Gradient {
        self.pass
    }

    /// The tile program, from the two operands to the result.
    pub fn program(&self) -> Result<Program> {
        let job = self.plan.job();
        self.lower([job.input_type.dtype().into(); 2], Ending::plain(job))
    }

    fn lower(&self, operands: [Format; 2], ending: Ending) -> Result<Program> {
        lower::lower_layer((self.plan.job(), self.plan.pass()), (&self.forward, self.pass), operands, ending, None)
    }

    /// Runs the tile program. The operands must be of the job's input type; `out` may be of any that the chip can cast to.
    pub fn run(&self, first: &View, second: &View, epilogue: &Epilogue, out: &mut ViewMut) -> Result<()> {
        let (job, roles, names) = (self.plan.job(), self.pass.roles(), self.pass.argument_names());
        for (tensor, shape) in [first.shape(), second.shape(), out.shape()].into_iter().enumerate() {
            self.forward.check_shape(roles[tensor], names[tensor], shape)?;
        }
        for (name, operand) in names.into_iter().zip([first, second]) {
            if Precision::of(operand.dtype())? != job.input_type {
                let (dtype, planned) = (operand.dtype(), job.input_type);
                return Err(Error::UnsupportedType(format!(
                    "{name} is {dtype}, but the plan's operands are {planned}"
                )));
            }
        }
        let Epilogue { bias, residual, activation } = *epilogue;
        let ending = Ending {
            bias: bias.map(View::format),
            residual: residual.map(View::format),
            activation,
            format: out.format(),
        };
        let program = self.lower([first.format(), second.format()], ending)?;
        program.check_memory()?;
        // Adding zero leaves no negative zero in the data, so vertices can take that for padding.
        let inputs = [first, second]
            .into_iter()
            .chain(bias)
            .chain(residual)
            .map(|view| values(view).map(|value| value + 0.0).collect());
        store(&program.simulate(inputs.collect(), job.options.stochastic_rounding)?[0], out);
        Ok(())
    }
}

/// Casts a tensor on the simulated machine.
pub fn cast(machine: &Machine, input: &View, cast: &Cast, out: &mut ViewMut) -> Result<()> {
    cast.check(input, out)?;
    let program = lower::cast(machine, input.layout().len(), input.format(), out.format(), cast)?;
    if matches!(input.dtype(), DType::I64 | DType::U64) {
        // Their only casts are copies, and the simulator's memory is too narrow for all their values.
        return program.profile().and_then(|_| cast.reference(input, out));
    }
    store(&simulate(&program, &[input], None)?, out);
    Ok(())
}

/// Whether every value of a tensor would stay within a tolerance in another format, as the simulated machine checks it.
pub fn survives_cast(machine: &Machine, input: &View, to: Format, tolerance: Tolerance) -> Result<bool> {
    let program = lower::accuracy_check(machine, input.layout().len(), input.format(), to, tolerance)?;
    Ok(simulate(&program, &[input], None)? == [1.0])
}

/// Reduces a tensor on the simulated machine. With a `seed`, it rounds stochastically.
pub fn reduce(
    machine: &Machine,
    input: &View,
    reduction: &Reduction,
    seed: Option<u64>,
    out: &mut ViewMut,
) -> Result<()> {
    reduction.check((input.shape(), input.dtype()), (out.shape(), out.dtype()))?;
    let program = lower::reduce(machine, input.shape(), input.format(), out.format(), reduction)?;
    let results = simulate(&program, &[input, &out.view()][..1 + usize::from(reduction.update)], seed)?;
    store(&results, out);
    Ok(())
}

/// Evaluates an element-wise expression on the simulated machine. With a `seed`, it rounds stochastically.
pub fn map(machine: &Machine, expr: &Expr, inputs: &[MapInput], seed: Option<u64>, out: &mut ViewMut) -> Result<()> {
    let old = out.view();
    let inputs = inputs.iter().map(|input| match *input {
        MapInput::Tensor(view) => view.clone().rearranged(view.origin(), view.layout().broadcast_to(old.shape())?),
        MapInput::Output => Ok(old.clone()),
    });
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let formats: Vec<_> = inputs.iter().map(View::format).collect();
    let program = lower::map(machine, expr, old.layout().len(), &formats, old.format())?;
    let results = simulate(&program, &inputs.iter().collect::<Vec<_>>(), seed)?;
    store(&results, out);
    Ok(())
}

/// The first output of a program. Tensors that the machine cannot hold are refused before they are read.
fn simulate(program: &Program, inputs: &[&View], seed: Option<u64>) -> Result<Vec<f64>> {
    program.check_memory()?;
    Ok(program.simulate(inputs.iter().map(|input| values(input).collect()).collect(), seed)?.swap_remove(0))
}

fn values<'a>(view: &'a View) -> impl Iterator<Item = f64> + 'a {
    view.scalars().map(Scalar::to_f64)
}

fn store(values: &[f64], out: &mut ViewMut) {
    let format = out.format();
    out.assign_scalars(values.iter().map(|&value| scalar(value, format)), &Cast::default());
}
