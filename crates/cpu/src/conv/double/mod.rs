//! Convolution in `f64`, by one direct method.
//!
//! The batch and the field together are *columns*. A task computes a few columns of a block of output channels: it
//! gathers the inputs that each tap and input channel meet there, and multiplies them by weights read where they lie.

mod task;

use tilewright_core::map::{Expr, MapInput};
use tilewright_core::{DType, Dims, Epilogue, Error, Layout, Result, View, ViewMut, ensure};
use tilewright_kernels::product::{W, X, Y};
use tilewright_planner::{Explanation, Term, Unit};
use tilewright_streams::Base;

use super::problem::{BATCH, GROUPS, OUT_CHANNELS, Problem, Rewrite, Variant};
use super::{Constraints, ConvJob, Weights};
use crate::crew::Crew;
use crate::{Machine, Options};
use task::{CHANNELS, COLUMNS, SCRATCH, Tasks};

/// How one job in `f64` is done.
#[derive(Clone, Debug)]
pub struct DoublePlan {
    job: ConvJob,
    problem: Problem,
    options: Options,
    crew: Crew,
    seconds: f64,
}

impl DoublePlan {
    /// Checks the job, whose three tensors must all hold `f64`.
    pub fn new(job: &ConvJob, machine: &Machine, options: &Options) -> Result<Self> {
        if job.dtypes != [DType::F64; 3] {
            let ([first, second, _], [a, b, out]) = (job.pass.argument_names(), job.dtypes);
            return Err(Error::UnsupportedType(format!(
                "{first} holds {a}, {second} holds {b} and the result {out}; all or none of them must be float64"
            )));
        }
        ConvJob { dtypes: [DType::F32; 3], ..job.clone() }.validate()?;
        if options.plan_constraints != Constraints::default() {
            return Err(Error::Unsatisfiable("float64 has one method, and so takes no constraints".into()));
        }
        let form =
            |swap| Problem::new(job, Rewrite { swap, ..Rewrite::default() }).expect("every pass has a plain form");
        let mut problem = form(false);
        // Few columns leave most of a task's lanes empty.
        if job.params.axes.is_empty() && problem.sizes[BATCH] < problem.sizes[OUT_CHANNELS].min(COLUMNS / 2) {
            problem = form(true);
        }
        let crew = Crew::new(machine, options)?;
        let gathering = 1.0 / problem.sizes[OUT_CHANNELS].clamp(1, CHANNELS) as f64;
        let cycles = 500.0 + job.params.multiply_adds() * (1.0 / crew.isa.isa().lanes() as f64 + gathering);
        let crew = crew.for_cycles(cycles).within(options, 8 * SCRATCH)?;
        let seconds = cycles / crew.threads as f64 / machine.clock_hz;
        Ok(Self { job: job.clone(), problem, options: options.clone(), crew, seconds })
    }

    /// The job that this plan does.
    pub fn job(&self) -> &ConvJob {
        &self.job
    }

    /// A rough estimate.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// The scratch that a run uses, over all threads.
    pub fn scratch_bytes(&self) -> u64 {
        (8 * SCRATCH * self.crew.threads) as u64
    }

    /// The memory that the plan itself takes, for a cache to count.
    pub fn size_in_bytes(&self) -> usize {
        size_of::<Self>() + self.problem.axes.iter().map(|axis| size_of_val(&axis.variants[..])).sum::<usize>()
    }

    /// None: there is no choice to pin.
    pub fn constraints(&self) -> Constraints {
        Constraints::default()
    }

    /// The method and its estimate.
    pub fn explain(&self) -> Explanation {
        let decisions =
            [("swap operands", self.problem.rewrite.swap.to_string()), ("threads", self.crew.threads.to_string())];
        Explanation {
            method: "direct, float64".into(),
            decisions: decisions.map(|(name, value)| (name.into(), value)).into(),
            unit: Unit::Seconds,
            time: self.seconds,
            terms: vec![Term { name: "gathering and products", time: self.seconds }],
            temp_bytes: self.scratch_bytes(),
            runners_up: Vec::new(),
        }
    }

    /// Does the job. Tensors must have the job's layouts and formats.
    pub fn run(&self, first: &View, second: Weights, epilogue: &Epilogue, out: &mut ViewMut) -> Result<()> {
        let second = match second {
            Weights::Plain(view) => view.clone(),
            Weights::Packed(packed) => packed.tensor().view(),
        };
        self.job.check_operand(X, first.dtype(), first.layout())?;
        self.job.check_operand(W, second.dtype(), second.layout())?;
        self.job.check_operand(Y, out.dtype(), out.layout())?;
        let bias = epilogue.bias.map(|bias| self.along_channels(bias)).transpose()?;
        if out.layout().is_empty() {
            return Ok(());
        }
        self.multiply(if self.problem.rewrite.swap { [&second, first] } else { [first, &second] }, out)?;
        if epilogue.is_empty() {
            return Ok(());
        }
        let added = bias.iter().chain(epilogue.residual).map(MapInput::Tensor);
        let inputs: Dims<_> = [MapInput::Output].into_iter().chain(added).collect();
        let sum = (1..inputs.len()).fold(Expr::input(0), |sum, input| sum + Expr::input(input));
        let expr = epilogue.activation.into_iter().fold(sum, Expr::activate);
        crate::map::map(&expr, &inputs, out, &self.options)
    }

    fn multiply(&self, operands: [&View; 2], out: &mut ViewMut) -> Result<()> {
        let (problem, out) = (&self.problem, Base::of_mut(out));
        let [x, w] = [operands[X].elements()?, operands[W].elements()?];
        let origins = operands.map(|operand| operand.origin() as isize);
        for mut combination in 0..problem.axes.iter().map(|axis| axis.variants.len()).product() {
            let variants = problem.axes.iter().map(|axis| {
                let variant = &axis.variants[combination % axis.variants.len()];
                combination /= axis.variants.len();
                variant
            });
            let variants: Dims<&Variant> = variants.collect();
            let columns = problem.sizes[BATCH] * variants.iter().map(|it| it.window.outputs).product::<usize>();
            let (across, down) = (columns.div_ceil(COLUMNS), problem.sizes[OUT_CHANNELS].div_ceil(CHANNELS));
            let tasks = Tasks { isa: self.crew.isa, problem, variants: &variants, columns, x, w, origins, out };
            self.crew.share_with_scratch(problem.sizes[GROUPS] * down * across, 2 * SCRATCH, |units, scratch| {
                let scratch = bytemuck::cast_slice_mut(&mut scratch[..2 * SCRATCH]);
                for unit in units {
                    let (channel, column) = (unit / across % down * CHANNELS, unit % across * COLUMNS);
                    // SAFETY: `out` has the job's layout, and each unit has outputs of its own.
                    unsafe { tasks.run(unit / across / down, channel, column, scratch) }
                }
            })?;
        }
        Ok(())
    }

    /// The bias in a shape that broadcasts to the result's.
    fn along_channels<'a>(&self, bias: &View<'a>) -> Result<View<'a>> {
        let (result, rank) = (self.job.layouts[Y].shape(), self.job.params.axes.len());
        let mut shape = Dims::from_slice(&result[1..]);
        shape[result.len() - 1 - rank..].fill(1);
        let dense = Layout::contiguous(&shape)?;
        ensure!(bias.shape() == [dense.len()], "bias has shape {:?}, but needs [{}]", bias.shape(), dense.len());
        let strides: Dims<_> = dense.strides().iter().map(|stride| stride * bias.layout().strides()[0]).collect();
        bias.clone().rearranged(bias.origin(), Layout::new(&shape, &strides)?)
    }
}
