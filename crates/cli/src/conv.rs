//! `tilewright conv`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use tilewright::{Activation, ConvParams, DType, Epilogue, Operands, Pass, Unit};
use tilewright_files::{StoredTensor, TensorPath, read_tensor, write_tensor};
use tilewright_report::printable;

use crate::arguments::{GeometryArgs, PlannerArgs, use_tuning};
use crate::output::{Output, spinner};

/// Convolve tensors in .npy or .safetensors files: activation(x * w + bias + residual)
#[derive(Args)]
#[command(after_help = "A tensor is FILE.npy, FILE.safetensors or FILE.safetensors:NAME.

Examples:
  tilewright conv x.npy w.npy -o y.npy --padding same
  tilewright conv image.npy model.safetensors:conv1.weight -o y.npy --stride 2 --padding 3 --activation relu")]
pub struct Conv {
    /// The input, (batch, channels, *spatial)
    x: TensorPath,
    /// The weights, (out, in / groups, *kernel)
    w: TensorPath,
    /// Where the result goes; it is written whole or not at all
    #[arg(short, long, value_name = "TENSOR", visible_alias = "out")]
    output: TensorPath,
    /// One value for each output channel
    #[arg(long, value_name = "TENSOR")]
    bias: Option<TensorPath>,
    /// A tensor of the result's shape to add
    #[arg(long, value_name = "TENSOR")]
    residual: Option<TensorPath>,
    /// relu, relu6, leaky_relu[:SLOPE], sigmoid, tanh, gelu, gelu_tanh, silu, hard_sigmoid or hard_swish
    #[arg(long, value_name = "NAME")]
    activation: Option<Activation>,
    /// The result's number format [default: the input's]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
    /// Prefer the plans in this tuning file
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    #[command(flatten)]
    geometry: GeometryArgs,
    #[command(flatten)]
    planner: PlannerArgs,
}

impl Conv {
    pub fn execute(self, output: Output) -> Result<()> {
        self.output.check()?;
        let target = self.planner.target()?;
        use_tuning(self.tuning.as_deref())?;
        let bar = spinner("reading");
        let (x, w) = (read_tensor(&self.x)?, read_tensor(&self.w)?);
        let [bias, residual] = [&self.bias, &self.residual].map(|path| path.as_ref().map(read_tensor).transpose());
        let (bias, residual) = (bias?, residual?);
        let (x, w) = (x.view(), w.view());
        let [bias, residual] = [&bias, &residual].map(|tensor| tensor.as_ref().map(StoredTensor::view));

        bar.set_message("convolving");
        let layer =
            tilewright::Conv::on(ConvParams::from_shapes(x.shape(), w.shape(), &self.geometry.geometry())?, target)?;
        let epilogue = Epilogue { bias: bias.as_ref(), residual: residual.as_ref(), activation: self.activation };
        let operands = Operands { pass: Pass::Forward, first: &x, second: (&w).into(), epilogue };
        let start = Instant::now();
        let y = layer.run(&operands, self.dtype.unwrap_or(x.dtype()))?;
        let seconds = start.elapsed().as_secs_f64();
        let method = layer.prepare(&operands, y.dtype().into())?.plan().explain().method;

        bar.set_message("writing");
        write_tensor(&self.output, &y.view())?;
        bar.finish_and_clear();
        let (file, shape, dtype) = (self.output.file.display().to_string(), y.shape(), y.dtype().name());
        output.print(
            &json!({"output": file, "shape": shape, "dtype": dtype, "method": method, "seconds": seconds}),
            format_args!("{}: {dtype} {shape:?}, by {method} in {}", printable(&file), Unit::Seconds.format(seconds)),
        )
    }
}
