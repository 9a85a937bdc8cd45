//! What `conv` and `matmul` share: reading operands and an epilogue, and writing the result.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tilewright::{Activation, DType, Epilogue, Operands, Pass, Plan, Reduction, Tensor};
use tilewright_files::{StoredTensor, TensorPath, read_tensor};

use crate::output::{Output, spinner};

/// The result, and what is done to it.
#[derive(Args)]
pub struct ResultArgs {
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
    /// The result's number format [default: the input's, or float32 for FP8]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<DType>,
}

impl ResultArgs {
    /// Reads the tensors, has `work` compute the result in a format, and writes that.
    pub fn compute(
        &self,
        [first, second]: [&TensorPath; 2],
        output: Output,
        work: impl FnOnce(&Operands, DType) -> Result<(Tensor, Duration, Plan)>,
    ) -> Result<()> {
        self.output.check()?;
        let bar = spinner("reading");
        let (first, second) = (read_tensor(first)?, read_tensor(second)?);
        let [bias, residual] = [&self.bias, &self.residual].map(|path| path.as_ref().map(read_tensor).transpose());
        let (bias, residual) = (bias?, residual?);
        let (first, second) = (first.view(), second.view());
        let [bias, residual] = [&bias, &residual].map(|tensor| tensor.as_ref().map(StoredTensor::view));

        bar.set_message("computing");
        let epilogue = Epilogue { bias: bias.as_ref(), residual: residual.as_ref(), activation: self.activation };
        let operands = Operands { pass: Pass::Forward, first: &first, second: (&second).into(), epilogue };
        let (result, time, plan) = work(&operands, self.dtype.unwrap_or(Reduction::default_dtype(first.dtype())))?;
        bar.finish_and_clear();
        output.write(&self.output, &result.view(), &plan.explain().method, time.as_secs_f64())
    }
}
