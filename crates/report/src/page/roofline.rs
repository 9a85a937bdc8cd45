//! Each layer's speed beside the most that the machine allows.

use std::hint::black_box;
use std::time::Instant;

use maud::{Markup, html};
use tilewright::model::Survey;
use tilewright::{Target, measure_peak_gflops};

use super::charts::{Point, scatter, short};
use crate::Summary;
use crate::summary::threads;

/// More than the caches of most processors hold.
const COPIED_BYTES: usize = 64 << 20;

/// The bytes that one core reads and writes in a second.
fn measure_bandwidth() -> f64 {
    let (from, mut to) = (vec![1u8; COPIED_BYTES], vec![2u8; COPIED_BYTES]);
    let seconds = (0..3).map(|_| {
        let start = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        start.elapsed().as_secs_f64()
    });
    2.0 * COPIED_BYTES as f64 / seconds.fold(f64::INFINITY, f64::min)
}

/// The most operations and the most bytes in a unit of time, that unit, and where the two come from.
fn roof(survey: &Survey) -> (f64, f64, &'static str, &'static str) {
    let Target::Tiles(target) = &survey.target else {
        let peak = measure_peak_gflops() * 1e9 * threads(&survey.target) as f64;
        let source = "the measured multiply-add rate and one core's copy rate in main memory. Operations are the direct method's, \
                      so a fast algorithm can pass it, as can data that is in cache";
        return (peak, measure_bandwidth(), "second", source);
    };
    let (machine, units) = (&target.machine, target.machine.conv_units);
    let narrowest = survey.layers.iter().filter_map(|layer| Some(layer.job.as_ref()?.dtypes().ok()?[0].size())).min();
    // In a cycle, each unit multiplies one float, four halves or eight quarters.
    let products = match narrowest {
        Some(1) => 8 * units.quarter_half,
        Some(2) => 4 * units.half_half.max(units.half_float),
        _ => units.float_float,
    };
    let [peak, bandwidth] = [2 * products, machine.exchange_bytes_per_cycle].map(|each| (each * machine.tiles) as f64);
    (peak, bandwidth, "cycle", "the matrix engines and the exchange of all tiles")
}

pub fn roofline(survey: &Survey, summary: &Summary) -> Markup {
    let (peak, bandwidth, unit, source) = roof(survey);
    let point = |row: &crate::Row| {
        let (layer, rate) = (row.layer, row.layer.flops / row.time().filter(|_| row.layer.flops > 0.0)?);
        let label = format!("{}: {} operations a {unit}", layer.name, short(rate));
        Some(Point { x: layer.flops / layer.bytes, y: rate, label, stands_out: false })
    };
    let (points, ridge): (Vec<_>, _) = (summary.layers.iter().filter_map(point).collect(), peak / bandwidth);
    let intensities = || points.iter().map(|point| point.x);
    let corners = [intensities().fold(ridge / 4.0, f64::min), ridge, intensities().fold(ridge * 4.0, f64::max)];
    html! {
        p.note { "The roof is " (source) "." }
        (scatter(["operations a byte", &format!("operations a {unit}")], &points, &corners.map(|x| (x, peak.min(x * bandwidth)))))
    }
}
