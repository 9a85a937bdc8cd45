//! What running some jobs showed.

use std::fmt;

use serde::Serialize;
use tilewright::{Machine, Unit};

use crate::Align::{Left, Right};
use crate::{printable, table};

/// One job, planned, timed and checked.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// The job's name.
    pub name: String,
    /// The plan's method.
    pub method: String,
    /// The plan's estimate.
    pub predicted: f64,
    /// The unit of the estimate.
    pub predicted_unit: Unit,
    /// The time of one call; none on a simulated target, where it would say nothing of the target.
    pub seconds: Option<f64>,
    /// The operations of the direct method, whichever ran.
    pub flops: f64,
    /// The plan's temporary memory.
    pub temp_bytes: u64,
    /// Relative RMS error against `f64`, over a sample of the result.
    pub error: f64,
    /// Whether the error is within the promise for its format.
    pub correct: bool,
}

/// Measurements on this machine.
#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    /// The machine.
    pub machine: Machine,
    /// The most threads that a job could use.
    pub threads: usize,
    /// The measured multiply-add rate of that many cores.
    pub peak_gflops: f64,
    /// One for each job.
    pub layers: Vec<Measurement>,
}

impl RunReport {
    /// The time, rate and share of the peak.
    fn speed(&self, flops: f64, seconds: Option<f64>) -> [String; 3] {
        let Some(seconds) = seconds else { return ["-"; 3].map(String::from) };
        let gflops = flops / seconds * 1e-9;
        [Unit::Seconds.format(seconds), format!("{gflops:.1}"), format!("{:.0}%", 100.0 * gflops / self.peak_gflops)]
    }

    fn row(&self, layer: &Measurement) -> [String; 7] {
        let [measured, gflops, share] = self.speed(layer.flops, layer.seconds);
        let error = format!("{:.1e}{}", layer.error, if layer.correct { "" } else { " WRONG" });
        let predicted = layer.predicted_unit.format(layer.predicted);
        [layer.name.clone(), layer.method.clone(), predicted, measured, gflops, share, error]
    }

    /// The sums, if there are several layers and they share a unit.
    fn total(&self) -> Option<[String; 7]> {
        let [first, _, ..] = &self.layers[..] else { return None };
        let mut total = Measurement { name: "total".into(), method: String::new(), ..first.clone() };
        for layer in &self.layers[1..] {
            total.predicted += (layer.predicted_unit == total.predicted_unit).then_some(layer.predicted)?;
            total.seconds = total.seconds.zip(layer.seconds).map(|(sum, seconds)| sum + seconds);
            total.flops += layer.flops;
            total.error = total.error.max(layer.error);
            total.correct &= layer.correct;
        }
        Some(self.row(&total))
    }
}

impl fmt::Display for RunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { machine, threads, peak_gflops, layers } = self;
        let (name, isa) = (printable(&machine.name), machine.isa.name());
        writeln!(f, "{name}, {isa}, {threads} thread(s), measured peak {peak_gflops:.0} GFLOP/s\n")?;
        let columns = [
            ("layer", Left),
            ("method", Left),
            ("predicted", Right),
            ("measured", Right),
            ("GFLOP/s", Right),
            ("of peak", Right),
            ("error", Right),
        ];
        writeln!(f, "{}\n", table(columns, layers.iter().map(|layer| self.row(layer)).chain(self.total())))?;
        write!(f, "GFLOP/s counts the direct method's operations, so a fast algorithm can pass 100% of the peak.")
    }
}
