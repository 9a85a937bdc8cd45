//! `tilewright matmul`.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use tilewright::Product;
use tilewright_files::TensorPath;

use crate::arguments::PlannerArgs;
use crate::operands::ResultArgs;
use crate::output::Output;

/// Multiply matrices in .npy or .safetensors files: activation(a @ b + bias + residual)
#[derive(Args)]
#[command(after_help = "A tensor is FILE.npy, FILE.safetensors or FILE.safetensors:NAME.

Examples:
  tilewright matmul a.npy b.npy -o c.npy
  tilewright matmul x.npy model.safetensors:fc.weight --linear --bias model.safetensors:fc.bias -o y.npy")]
pub struct Matmul {
    /// (..., m, k), or a vector
    a: TensorPath,
    /// (..., k, n), or a vector; leading axes broadcast
    b: TensorPath,
    /// B is a fully connected layer's weights, (n, k)
    #[arg(long)]
    linear: bool,
    #[command(flatten)]
    result: ResultArgs,
    #[command(flatten)]
    planner: PlannerArgs,
}

impl Matmul {
    pub fn execute(self, output: Output) -> Result<()> {
        let (product, target) = (if self.linear { Product::Linear } else { Product::Matmul }, self.planner.target()?);
        self.result.compute([&self.a, &self.b], output, |operands, dtype| {
            let start = Instant::now();
            let result = product.run(&target, operands, dtype)?;
            Ok((result, start.elapsed(), product.prepare(&target, operands, dtype.into())?.plan().clone()))
        })
    }
}
