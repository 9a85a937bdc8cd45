//! `tilewright conv`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use tilewright::ConvParams;
use tilewright_files::TensorPath;

use crate::arguments::{GeometryArgs, PlannerArgs, use_tuning};
use crate::operands::ResultArgs;
use crate::output::Output;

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
    #[command(flatten)]
    result: ResultArgs,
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
        let target = self.planner.target()?;
        use_tuning(self.tuning.as_deref())?;
        self.result.compute([&self.x, &self.w], output, |operands, dtype| {
            let (x, w) = (operands.first.shape(), operands.second.layout().shape());
            let layer = tilewright::Conv::on(ConvParams::from_shapes(x, w, &self.geometry.geometry())?, target)?;
            let start = Instant::now();
            let y = layer.run(operands, dtype)?;
            Ok((y, start.elapsed(), layer.prepare(operands, dtype.into())?.plan().clone()))
        })
    }
}
