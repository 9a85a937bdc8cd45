//! A survey's figures, as a table and as plain data.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value;
use tilewright::model::{Footprint, Layer, Survey};
use tilewright::{Machine, Plan, Target, Unit};

use crate::Align::{Left, Right};
use crate::{printable, table};

/// A layer with its plan's figures.
#[derive(Clone, Debug, Serialize)]
pub struct Row<'a> {
    /// The layer.
    #[serde(flatten)]
    pub layer: &'a Layer,
    /// The plan's method.
    pub method: Option<String>,
    /// The plan's time.
    pub estimate: Option<f64>,
    /// The plan's temporary memory, which on a tile machine is that of the fullest tile.
    pub temp_bytes: Option<u64>,
    /// The `plan_constraints` that give the plan again.
    pub constraints: Option<Value>,
}

/// Whether a model's data fits a tile machine, with weights and activations spread evenly and code left out.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Fit {
    /// A tile's share of the model, and the most temporary memory of any layer.
    pub needed_per_tile: u64,
    /// What a tile has.
    pub bytes_per_tile: u64,
    /// Whether that is enough.
    pub fits: bool,
}

/// What a survey comes to.
#[derive(Clone, Debug, Serialize)]
pub struct Summary<'a> {
    /// The machine, in words.
    pub machine: String,
    /// The unit of the estimates.
    pub unit: Unit,
    /// The sum of the estimates.
    pub estimate: f64,
    /// The sum of the measured times.
    pub measured_seconds: Option<f64>,
    /// The direct method's operations.
    pub flops: f64,
    /// The most temporary memory of any layer.
    pub temp_bytes: u64,
    /// A model's memory.
    pub footprint: Option<Footprint>,
    /// For a model on a tile machine.
    pub fit: Option<Fit>,
    /// How many steps of each operator have no estimate.
    pub not_costed: BTreeMap<&'a str, usize>,
    /// Each step.
    pub layers: Vec<Row<'a>>,
}

pub(crate) fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).to_string()
}

impl<'a> Row<'a> {
    fn new(layer: &'a Layer, unit: Unit) -> Self {
        // A stack of products in a simulated run is the host's.
        let plan = layer.plan.as_ref().filter(|plan| plan.seconds().is_some() == (unit == Unit::Seconds));
        Self {
            layer,
            method: plan.map(|plan| plan.on_tiles().map_or_else(|| plan.explain().method, |tiles| tiles.summary())),
            estimate: plan.map(|plan| plan.seconds().unwrap_or_else(|| plan.cycles() as f64)),
            temp_bytes: plan.map(Plan::temp_bytes),
            constraints: plan.map(Plan::constraints),
        }
    }

    /// The measured time, or else the estimate.
    pub fn time(&self) -> Option<f64> {
        self.layer.measured_seconds.or(self.estimate)
    }

    pub(crate) fn shape(&self) -> String {
        self.layer.shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
    }
}

impl<'a> Summary<'a> {
    /// Adds up a survey.
    pub fn new(survey: &'a Survey) -> Self {
        let (machine, unit) = match &survey.target {
            Target::Tiles(target) => {
                (format!("{}, {} tiles, simulated", target.machine.name, target.machine.tiles), Unit::Cycles)
            }
            _ => (format!("{}, {} thread(s)", Machine::host().name, threads(&survey.target)), Unit::Seconds),
        };
        let layers: Vec<_> = survey.layers.iter().map(|layer| Row::new(layer, unit)).collect();
        let mut not_costed = BTreeMap::new();
        for row in layers.iter().filter(|row| row.estimate.is_none()) {
            *not_costed.entry(row.layer.operator.as_str()).or_default() += 1;
        }
        let temp_bytes = layers.iter().filter_map(|row| row.temp_bytes).max().unwrap_or(0);
        let fit = survey.footprint.and_then(|Footprint { weight_bytes, activation_bytes }| {
            let Target::Tiles(target) = &survey.target else { return None };
            let needed_per_tile = (weight_bytes + activation_bytes).div_ceil(target.machine.tiles) + temp_bytes;
            let bytes_per_tile = target.machine.bytes_per_tile;
            Some(Fit { needed_per_tile, bytes_per_tile, fits: needed_per_tile <= bytes_per_tile })
        });
        Self {
            machine,
            unit,
            estimate: layers.iter().filter_map(|row| row.estimate).fold(0.0, |sum, time| sum + time),
            measured_seconds: survey.layers.iter().filter_map(|layer| layer.measured_seconds).reduce(|a, b| a + b),
            flops: survey.layers.iter().map(|layer| layer.flops).sum(),
            temp_bytes,
            footprint: survey.footprint,
            fit,
            not_costed,
            layers,
        }
    }

    /// Sentences on the memory, and on what the estimate leaves out.
    pub fn remarks(&self) -> Vec<String> {
        let footprint = self.footprint.map(|Footprint { weight_bytes, activation_bytes }| {
            format!("Weights take {} and activations at most {}.", bytes(weight_bytes), bytes(activation_bytes))
        });
        let fit = self.fit.map(|fit| {
            let verdict = if fit.fits { "fits" } else { "does not fit" };
            let [needed, held, temporary] = [fit.needed_per_tile, fit.bytes_per_tile, self.temp_bytes].map(bytes);
            format!("The model {verdict}: a tile needs {needed} of its {held}, {temporary} of it temporary; code is not counted.")
        });
        let operators: Vec<_> =
            self.not_costed.iter().map(|(operator, count)| format!("{operator} x{count}")).collect();
        let not_costed = (!operators.is_empty()).then(|| format!("Not in the estimate: {}.", operators.join(", ")));
        [footprint, fit, not_costed].into_iter().flatten().collect()
    }
}

/// The most threads of this processor that a target uses.
pub fn threads(target: &Target) -> usize {
    let available = Machine::host().threads;
    if let Target::Host(options) = target { options.threads.map_or(available, |asked| asked.min(available)) } else { 1 }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        let figures = |estimate: Option<f64>, temp_bytes: Option<u64>, measured: Option<f64>, flops: f64| {
            let rate = measured.filter(|_| flops > 0.0).map(|seconds| format!("{:.0}", flops / seconds * 1e-9));
            [
                estimate.map(|time| self.unit.format(time)),
                temp_bytes.map(bytes),
                measured.map(|time| Unit::Seconds.format(time)),
                rate,
            ]
            .map(or_dash)
        };
        let rows = self.layers.iter().map(|row| {
            let [estimate, temporary, measured, rate] =
                figures(row.estimate, row.temp_bytes, row.layer.measured_seconds, row.layer.flops);
            let (name, operator) = (row.layer.name.clone(), row.layer.operator.clone());
            [name, operator, row.shape(), or_dash(row.method.clone()), estimate, temporary, measured, rate]
        });
        let [estimate, temporary, measured, rate] =
            figures(Some(self.estimate), Some(self.temp_bytes), self.measured_seconds, self.flops);
        let rows = rows.chain([[
            "total".into(),
            String::new(),
            String::new(),
            String::new(),
            estimate,
            temporary,
            measured,
            rate,
        ]]);
        let columns = [
            ("layer", Left),
            ("operator", Left),
            ("result", Left),
            ("method", Left),
            ("estimate", Right),
            ("temporary", Right),
            ("measured", Right),
            ("GFLOP/s", Right),
        ];
        let text = match self.measured_seconds {
            Some(_) => table(columns, rows),
            None => table::<6>(
                std::array::from_fn(|at| columns[at]),
                rows.map(|row| std::array::from_fn(|at| row[at].clone())),
            ),
        };
        write!(f, "{}\n\n{text}\n\n{}", printable(&self.machine), self.remarks().join("\n"))
    }
}
