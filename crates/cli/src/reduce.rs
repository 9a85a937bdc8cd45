//! `tilewright reduce`.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use tilewright::{DType, Dims, ReduceCall, ReduceOp, Reduction, Scalar, Tensor, View, Wanted};
use tilewright_files::{TensorPath, read_tensor};

use crate::arguments::{PlannerArgs, items};
use crate::output::{Output, note};

/// A longer result needs a file.
const MOST_PRINTED: usize = 10_000;

/// Reduce a tensor in a .npy or .safetensors file along some of its axes
#[derive(Args)]
#[command(after_help = "A tensor is FILE.npy, FILE.safetensors or FILE.safetensors:NAME.

Examples:
  tilewright reduce x.npy --op max
  tilewright reduce x.npy --op add --axes 0,2,3 --scale 0.25 -o mean.npy
  tilewright reduce batch.npy --op square_add --axes 0 -o total.npy --update")]
pub struct Reduce {
    /// The tensor
    input: TensorPath,
    /// add, square_add, log_add, mul, max, min, and, or
    #[arg(long, value_name = "NAME", default_value = "add")]
    op: ReduceOp,
    /// The axes to reduce; negative ones count from the end [default: all]
    #[arg(long, value_name = "N,..", value_parser = axes, allow_hyphen_values = true, visible_alias = "axis")]
    axes: Option<Dims<isize>>,
    /// Where the result goes; it is written whole or not at all [default: print it]
    #[arg(short, long, value_name = "TENSOR", visible_alias = "out")]
    output: Option<TensorPath>,
    /// The result's number format [default: the input's, or float32 for FP8]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
    /// Multiply the result by this before it is rounded
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, allow_negative_numbers = true)]
    scale: f64,
    /// Combine the result with what the output holds
    #[arg(long, requires = "output")]
    update: bool,
    /// Leave the reduced axes in the result, with size 1
    #[arg(long)]
    keepdims: bool,
    /// Also explain the plan, on standard error
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    planner: PlannerArgs,
}

fn axes(text: &str) -> Result<Dims<isize>> {
    items(text)
        .map(|item| item.trim().parse().ok().with_context(|| format!("{item:?} is not a whole number")))
        .collect()
}

impl Reduce {
    pub fn execute(self, output: Output) -> Result<()> {
        self.output.as_ref().map(TensorPath::check).transpose()?;
        let (target, input) = (self.planner.target()?, read_tensor(&self.input)?);
        let Self { op, axes, scale, update, keepdims: keep_dims, .. } = self;
        let (input, reduction) = (input.view(), Reduction { op, axes, keep_dims, scale, update });
        let mut result = match self.output.as_ref().filter(|_| update).map(read_tensor).transpose()? {
            Some(old) => {
                let format = self.dtype.filter(|&dtype| dtype != old.view().dtype()).map(Into::into);
                tilewright::cast(&old.view(), format.unwrap_or(old.view().format()), &Default::default())?
            }
            None => {
                let dtype = self.dtype.unwrap_or(Reduction::default_dtype(input.dtype()));
                Tensor::zeros_like(dtype, &reduction.output_layout(input.layout())?)?
            }
        };
        let len = result.layout().len();
        ensure!(
            self.output.is_some() || len <= MOST_PRINTED,
            "the result has {len} values; name a file for it with -o"
        );

        let wanted = Wanted { dtype: result.dtype(), layout: Some(result.layout()) };
        let (call, start) = (ReduceCall::new(&target, &input, &reduction, wanted)?, Instant::now());
        call.run(&input, &mut result.view_mut())?;
        let (seconds, explanation) = (start.elapsed().as_secs_f64(), call.explain());
        if let Some(explanation) = explanation.as_ref().filter(|_| self.explain) {
            explanation.to_string().lines().for_each(note);
        }
        let method = explanation.map_or("simulation".into(), |explanation| explanation.method);
        match &self.output {
            Some(path) => output.write(path, &result.view(), &method, seconds),
            None => print(output, &result.view()),
        }
    }
}

/// One line for each row.
fn print(output: Output, result: &View) -> Result<()> {
    let text = |value: Scalar| match value {
        Scalar::Integer(value) if result.dtype() == DType::Bool => (value != 0).to_string(),
        Scalar::Integer(value) => value.to_string(),
        Scalar::Float(value) if result.dtype().fits_f32() => format!("{:?}", value as f32),
        Scalar::Float(value) => format!("{value:?}"),
    };
    let texts: Vec<String> = result.scalars().map(text).collect();
    // JSON has no NaN or infinity, so those are strings.
    let values: Vec<Value> = texts.iter().map(|text| text.parse().unwrap_or_else(|_| text.as_str().into())).collect();
    let rows = texts.chunks(result.shape().last().map_or(1, |&size| size.max(1))).map(|row| row.join(" "));
    let data = json!({"shape": result.shape(), "dtype": result.dtype(), "values": values});
    output.print(&data, rows.collect::<Vec<_>>().join("\n"))
}
