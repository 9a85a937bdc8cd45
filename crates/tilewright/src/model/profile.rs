//! Timing each step of a model within whole runs, where caches hold what they really would.

use std::time::{Duration, Instant};

use super::{Footprint, Layer, Model, Survey};
use crate::{DType, Result, Target, Tensor, View};

impl Model {
    /// Runs the model for about this long after one warm-up, and gives each step with its median time.
    ///
    /// A simulated target is not timed.
    pub fn profile(&self, inputs: &[View], budget: Duration) -> Result<Survey> {
        let program = self.prepare(inputs)?;
        let steps = program.schedule.steps.iter().zip(&program.stages);
        let mut layers: Vec<_> = steps.map(|(step, stage)| Layer::of_step(&self.graph, step, &stage.work)).collect();
        if let Target::Host(_) = self.target {
            let mut tensors = program.allocate_outputs()?;
            let mut outputs: Vec<_> = tensors.iter_mut().map(Tensor::view_mut).collect();
            program.run(inputs, &mut outputs)?;
            let (start, mut runs) = (Instant::now(), Vec::new());
            while runs.is_empty() || start.elapsed() < budget {
                let mut marks = Vec::with_capacity(layers.len() + 1);
                marks.push(Instant::now());
                program.run_reporting(inputs, &mut outputs, &mut || marks.push(Instant::now()))?;
                runs.push(marks);
            }
            for (step, layer) in layers.iter_mut().enumerate() {
                let mut times: Vec<_> = runs.iter().map(|marks| marks[step + 1] - marks[step]).collect();
                layer.measured_seconds = Some(times.select_nth_unstable(runs.len() / 2).1.as_secs_f64());
            }
        }
        let footprint = Some(Footprint::of(&program.schedule, DType::F32, false));
        Ok(Survey { target: self.target.clone(), layers, footprint })
    }
}
