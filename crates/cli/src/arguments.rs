//! Flags that several commands share.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use clap::Args;
use serde_json::{Map, Value};
use tilewright::tuning::{Installed, Tuning};
use tilewright::{Dims, Geometry, Padding, Target};

use crate::output::note;

/// Where to run, and what its planner must keep to.
#[derive(Args)]
#[command(next_help_heading = "Planner")]
pub struct PlannerArgs {
    /// The machine to plan for: host, ipu1, ipu2, ipu21 or a .toml file [default: host]
    #[arg(long)]
    pub target: Option<String>,
    /// How many tiles a tile machine has
    #[arg(long, value_name = "N")]
    tiles: Option<NonZeroUsize>,
    /// The most threads to use
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The most scratch memory, such as 65536 or 4MiB
    #[arg(long, value_name = "BYTES")]
    memory_limit: Option<ByteSize>,
    /// Give the same bits on any thread count and batch size
    #[arg(long)]
    reproducible: bool,
    /// Use neither Winograd nor FFT
    #[arg(long)]
    direct_only: bool,
    /// Treat denormal numbers as zero
    #[arg(long)]
    flush_denormals: bool,
    /// Any option of a job file, such as isa=avx2 or plan_constraints='{...}'; may be repeated
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = option)]
    options: Vec<(String, Value)>,
}

impl PlannerArgs {
    /// The options that were given, as a job file has them.
    pub fn options(&self) -> Map<String, Value> {
        let flags = [
            ("tiles", self.tiles.map(|tiles| tiles.get().into())),
            ("threads", self.threads.map(|threads| threads.get().into())),
            ("memory_limit", self.memory_limit.map(|limit| limit.as_u64().into())),
            ("reproducible", self.reproducible.then_some(Value::Bool(true))),
            ("direct_only", self.direct_only.then_some(Value::Bool(true))),
            ("flush_denormals", self.flush_denormals.then_some(Value::Bool(true))),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        self.options.iter().cloned().chain(flags).collect()
    }

    /// The target with those options.
    pub fn target(&self) -> Result<Target> {
        Ok(Target::named(self.target.as_deref().unwrap_or("host"), &self.options())?)
    }
}

fn option(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("give NAME=VALUE")?;
    let value = match serde_json::from_str(value) {
        Err(_) if !value.starts_with(['{', '[']) => value.into(),
        parsed => parsed?,
    };
    Ok((name.into(), value))
}

/// A convolution's settings, as PyTorch names them.
#[derive(Args)]
#[command(next_help_heading = "Layer (a list has one value, or one for each spatial axis)")]
pub struct GeometryArgs {
    /// The step between outputs [default: 1]
    #[arg(long, value_name = "N,..", value_parser = list)]
    stride: Option<Dims<usize>>,
    /// Zeros around the input: amounts such as 1 or LOW:HIGH, or same, or valid [default: 0]
    #[arg(long, value_name = "N,..", value_parser = padding)]
    padding: Option<Padding>,
    /// The step between the kernel's taps [default: 1]
    #[arg(long, value_name = "N,..", value_parser = list)]
    dilation: Option<Dims<usize>>,
    /// Independent convolutions side by side along the channels [default: 1]
    #[arg(long, value_name = "N")]
    groups: Option<usize>,
    /// The transposed convolution, with weights (in, out / groups, *kernel)
    #[arg(long)]
    transposed: bool,
    /// Outputs added at the end of a transposed convolution's axes [default: 0]
    #[arg(long, value_name = "N,..", value_parser = list)]
    output_padding: Option<Dims<usize>>,
}

impl GeometryArgs {
    pub fn geometry(&self) -> Geometry {
        let default = Geometry::default();
        Geometry {
            stride: self.stride.clone().unwrap_or(default.stride),
            padding: self.padding.clone().unwrap_or(default.padding),
            dilation: self.dilation.clone().unwrap_or(default.dilation),
            groups: self.groups.unwrap_or(default.groups),
            transposed: self.transposed,
            output_padding: self.output_padding.clone().unwrap_or(default.output_padding),
        }
    }
}

fn number(text: &str) -> Result<usize> {
    text.trim().parse().ok().with_context(|| format!("{text:?} is not a whole number from 0 to 2^64"))
}

/// The items of `1,2`, `1x2` or a shape pasted from Python.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.trim_matches(['(', ')', '[', ']', ' ']).split_terminator([',', 'x'])
}

pub fn list(text: &str) -> Result<Dims<usize>> {
    items(text).map(number).collect()
}

fn padding(text: &str) -> Result<Padding> {
    let ends = |item: &str| {
        let (low, high) = item.split_once(':').unwrap_or((item, item));
        Ok((number(low)?, number(high)?))
    };
    match text.to_ascii_lowercase().as_str() {
        "same" => Ok(Padding::Same),
        "valid" => Ok(Padding::all(0)),
        _ if text.starts_with(char::is_alphabetic) => bail!("give amounts such as 1 or LOW:HIGH, or same, or valid"),
        _ => items(text).map(ends).collect::<Result<_>>().map(Padding::Explicit),
    }
}

/// Prefers a tuning file's plans from here on, or says why not.
pub fn use_tuning(path: Option<&Path>) -> Result<()> {
    if let Some(path) = path
        && let ignored @ (Installed::Partly { .. } | Installed::OtherMachine(_)) = Tuning::read(path)?.install()
    {
        note(format_args!("{}: {ignored}", path.display()));
    }
    Ok(())
}
