//! `tilewright cast`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use serde_json::{Value, json};
use tilewright::{CastAccuracy, DType, Rounding, Tolerance};
use tilewright_files::{Conversion, Converted, TensorPath};
use tilewright_report::Align::{Left, Right};
use tilewright_report::{printable, table};

use crate::arguments::PlannerArgs;
use crate::output::{Output, note, progress};

const STEPS: u64 = 1000;

/// Cast a tensor or a whole checkpoint to another number format, and report what that did to each tensor
#[derive(Args)]
#[command(
    after_help = "Each FP8 tensor gets a power-of-two scale. It is kept in the file's metadata, and casting back undoes it.

Examples:
  tilewright cast model.safetensors -o fp8.safetensors --to float8_e4m3fn --keep bn --keep bias
  tilewright cast fp8.safetensors -o restored.safetensors --to float32
  tilewright cast x.npy -o half.npy --to float16 --rtol 1e-3"
)]
pub struct Cast {
    /// FILE.npy, FILE.safetensors, or FILE.safetensors:NAME for one of its tensors
    input: TensorPath,
    /// Where the result goes; it is written whole or not at all
    #[arg(short, long, value_name = "FILE", visible_alias = "out")]
    output: TensorPath,
    /// float64, float32, float16, bfloat16, f143, f152, e4m3, e5m2, int8 to int64, uint8 to uint64, or bool
    #[arg(long, value_name = "TYPE", visible_alias = "dtype")]
    to: DType,
    /// What a .npy file of raw bytes holds, as NumPy saves bfloat16 and FP8
    #[arg(long, value_name = "TYPE")]
    from: Option<DType>,
    /// One FP8 scale for all tensors, as an exponent of two from -32 to 31 [default: the best for each]
    #[arg(long, value_name = "EXPONENT", allow_negative_numbers = true)]
    scale: Option<i32>,
    /// Clamp to the finite range, in place of overflowing or wrapping
    #[arg(long)]
    saturate: bool,
    /// nearest or stochastic
    #[arg(long, value_name = "NAME", default_value = "nearest")]
    rounding: String,
    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Leave a checkpoint's tensors whose names contain this as they are; may be repeated
    #[arg(long, value_name = "TEXT")]
    keep: Vec<String>,
    /// Fail, writing nothing, if a value would move by more than ATOL + RTOL * |value|
    #[arg(long)]
    rtol: Option<f64>,
    /// See --rtol
    #[arg(long)]
    atol: Option<f64>,
    #[command(flatten)]
    planner: PlannerArgs,
}

impl Cast {
    pub fn execute(self, output: Output) -> Result<()> {
        let tolerance = Tolerance { relative: self.rtol.unwrap_or(0.0), absolute: self.atol.unwrap_or(0.0) };
        let conversion = Conversion {
            to: self.to,
            from: self.from,
            scale: self.scale,
            cast: tilewright::Cast {
                saturate: self.saturate,
                rounding: Rounding::from_name(&self.rounding, self.seed)?,
            },
            tolerance: self.rtol.or(self.atol).map(|_| tolerance),
            keep: self.keep,
            target: self.planner.target()?,
        };
        let bar = progress("casting", STEPS);
        let tensors =
            conversion.run(&self.input, &self.output, &|done| bar.set_position((done * STEPS as f64) as u64))?;
        bar.finish_and_clear();
        for part in conversion.keep.iter().filter(|&part| !tensors.iter().any(|tensor| tensor.name.contains(part))) {
            note(format_args!("--keep {part}: no tensor's name contains this"));
        }

        let casts = || tensors.iter().filter_map(|tensor| tensor.cast);
        let total = casts().map(|cast| cast.1).fold(CastAccuracy::default(), CastAccuracy::merge);
        let (file, bytes) = (self.output.file.display().to_string(), self.output.file.metadata()?.len());
        let columns = ["scale", "error", "largest error", "overflowed", "underflowed"].map(|name| (name, Right));
        let [scale, error, largest, over, under] = columns;
        let columns = [("tensor", Left), ("shape", Left), ("from", Left), scale, error, largest, over, under];
        output.print(
            &json!({
                "output": file,
                "bytes": bytes,
                "dtype": self.to,
                "accuracy": figures(&total),
                "tensors": tensors.iter().map(describe).collect::<Vec<_>>(),
            }),
            format_args!(
                "{}\n\n{}: {}, {} of {} tensors cast to {}; error {:.1e}, {} overflowed, {} underflowed",
                table(columns, tensors.iter().map(row)),
                printable(&file),
                ByteSize(bytes),
                casts().count(),
                tensors.len(),
                self.to,
                total.relative_error(),
                total.overflowed,
                total.underflowed
            ),
        )
    }
}

fn figures(accuracy: &CastAccuracy) -> Value {
    json!({
        "count": accuracy.count,
        "relative_error": accuracy.relative_error(),
        "max_error": accuracy.max_error,
        "overflowed": accuracy.overflowed,
        "underflowed": accuracy.underflowed,
    })
}

fn describe(Converted { name, shape, from, cast }: &Converted) -> Value {
    let (scale, accuracy) = cast.map(|(format, accuracy)| (format.scale(), figures(&accuracy))).unzip();
    json!({"name": name, "shape": shape, "from": from, "scale": scale, "accuracy": accuracy})
}

fn row(Converted { name, shape, from, cast }: &Converted) -> [String; 8] {
    let [scale, error, largest, over, under] = match cast {
        Some((format, accuracy)) => [
            if format.dtype().is_fp8() { format!("2^{}", format.scale()) } else { String::new() },
            format!("{:.1e}", accuracy.relative_error()),
            format!("{:.1e}", accuracy.max_error),
            accuracy.overflowed.to_string(),
            accuracy.underflowed.to_string(),
        ],
        None => ["", "kept", "", "", ""].map(String::from),
    };
    [name.clone(), format!("{shape:?}"), from.clone(), scale, error, largest, over, under]
}
