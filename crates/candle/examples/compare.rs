//! Times candle's convolutions and Tilewright's on a file of layers, and checks that the results agree.
//!
//! `cargo run --release --example compare -- ../../bench/layers.jsonl [FAMILY]`

use std::time::{Duration, Instant};

use candle_core::{Device, Result, Tensor};
use tilewright_candle::{ConvExt, Geometry, Padding};

#[derive(serde::Deserialize)]
struct Case {
    name: String,
    family: String,
    batch: usize,
    in_channels: usize,
    out_channels: usize,
    size: Vec<usize>,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    groups: usize,
    transposed: bool,
}

impl Case {
    /// None if candle cannot express the layer.
    fn by_candle(&self, x: &Tensor, w: &Tensor) -> Option<Result<Tensor>> {
        let same = |values: &[usize]| values.iter().all(|&value| value == values[0]).then_some(values[0]);
        let (padding, stride, dilation) = (same(&self.padding)?, same(&self.stride)?, same(&self.dilation)?);
        Some(match (self.size.len(), self.transposed) {
            (1, false) => x.conv1d(w, padding, stride, dilation, self.groups),
            (2, false) => x.conv2d(w, padding, stride, dilation, self.groups),
            (1, true) => x.conv_transpose1d(w, padding, 0, stride, dilation, self.groups),
            (2, true) if self.groups == 1 => x.conv_transpose2d(w, padding, 0, stride, dilation),
            _ => return None,
        })
    }

    fn geometry(&self) -> Geometry {
        Geometry {
            stride: self.stride[..].into(),
            padding: Padding::Explicit(self.padding.iter().map(|&both| (both, both)).collect()),
            dilation: self.dilation[..].into(),
            groups: self.groups,
            transposed: self.transposed,
            ..Geometry::default()
        }
    }

    fn tensors(&self) -> Result<[Tensor; 2]> {
        let random = |leading: [usize; 2], rest| Tensor::randn(0f32, 1.0, [&leading[..], rest].concat(), &Device::Cpu);
        let (inputs, outputs) = (self.in_channels, self.out_channels);
        let channels = if self.transposed { [inputs, outputs / self.groups] } else { [outputs, inputs / self.groups] };
        Ok([random([self.batch, inputs], &self.size[..])?, random(channels, &self.kernel[..])?])
    }
}

/// The lower quartile of the calls that fit in a tenth of a second.
fn seconds<T>(run: impl Fn() -> T) -> f64 {
    let (mut samples, begin) = (Vec::new(), Instant::now());
    while begin.elapsed() < Duration::from_millis(100) {
        let start = Instant::now();
        run();
        samples.push(start.elapsed());
    }
    samples.sort();
    samples[samples.len() / 4].as_secs_f64()
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let text = std::fs::read_to_string(arguments.next().ok_or("give a file of layers")?)?;
    let only = arguments.next().unwrap_or_default();
    let mut leads = Vec::new();
    println!("{:28}{:>12}{:>12}{:>9}{:>12}", "ms", "candle", "tilewright", "lead", "difference");
    for case in serde_json::Deserializer::from_str(&text).into_iter::<Case>() {
        let case = case?;
        let ([x, w], geometry) = (case.tensors()?, case.geometry());
        let Some(expected) = case.family.contains(&only).then(|| case.by_candle(&x, &w)).flatten() else { continue };
        let (expected, got) = (expected?, x.tw_conv(&w, None, &geometry)?);
        let norm = |tensor: &Tensor| tensor.to_dtype(candle_core::DType::F64)?.norm()?.to_scalar::<f64>();
        let difference = norm(&(&got - &expected)?)? / norm(&expected)?;
        let (theirs, ours) = (seconds(|| case.by_candle(&x, &w)), seconds(|| x.tw_conv(&w, None, &geometry)));
        println!("{:28}{:12.4}{:12.4}{:8.1}x{difference:12.1e}", case.name, theirs * 1e3, ours * 1e3, theirs / ours);
        if difference.is_nan() || difference > 2e-5 {
            return Err(format!("the results of {} differ", case.name).into());
        }
        leads.push(theirs / ours);
    }
    let mean = (leads.iter().map(|lead| lead.ln()).sum::<f64>() / leads.len() as f64).exp();
    let worst = leads.iter().copied().fold(f64::INFINITY, f64::min);
    println!("lead on {} layers: mean {mean:.1}x, worst {worst:.1}x", leads.len());
    Ok(())
}
