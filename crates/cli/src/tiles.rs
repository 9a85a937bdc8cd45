//! What `tilewright plan` can tell of a tile machine besides its plans.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use tilewright::Job;
use tilewright::ipu::{self, CurvePoint};
use tilewright_report::Align::{Left, Right};
use tilewright_report::{printable, table};

use crate::jobs::name;
use crate::output::{Output, progress};

#[derive(Args)]
#[command(next_help_heading = "Tile machines (each is printed in place of the plan)")]
#[group(multiple = false)]
pub struct TileArgs {
    /// The lowered program's cycles and live memory, step by step
    #[arg(long)]
    profile: bool,
    /// The same for a whole training step: the forward pass, both gradients and the update
    #[arg(long)]
    profile_training: bool,
    /// The best plan at every memory limit
    #[arg(long)]
    curve: bool,
    /// The vertices that could compute the layer as it stands, most promising first
    #[arg(long)]
    candidates: bool,
    /// The best plan within PopLibs' own rules, as constraints that it accepts
    #[arg(long)]
    poplibs: bool,
    /// One plan for all the jobs side by side
    #[arg(long)]
    together: bool,
}

impl TileArgs {
    pub fn is_asked(&self) -> bool {
        self.profile || self.profile_training || self.curve || self.candidates || self.poplibs || self.together
    }

    pub fn execute(&self, jobs: &[Job], output: Output) -> Result<()> {
        if self.together {
            return together(jobs, output);
        }
        let (mut data, mut text) = (Vec::new(), String::new());
        for job in progress("planning", jobs.len() as u64).wrap_iter(jobs.iter()) {
            let (mut object, words) = self.describe(job).with_context(|| name(job))?;
            object["name"] = name(job).into();
            data.push(object);
            text += &format!("{}\n{}\n\n", printable(&name(job)), words.trim_end());
        }
        output.print(&data, text)
    }

    fn describe(&self, job: &Job) -> Result<(Value, String)> {
        if self.curve {
            return job.memory_curve().map(|points| curve(&points)).map_err(Into::into);
        }
        if self.candidates {
            let candidates = ipu::candidates(&job.on_tiles()?, false, false)?;
            let rows = candidates.iter().map(|candidate| {
                [candidate.summary(), candidate.input_type.to_string(), candidate.partial_type.to_string()]
            });
            return Ok((
                json!({"candidates": candidates}),
                table([("vertex", Left), ("input", Left), ("partials", Left)], rows),
            ));
        }
        if self.poplibs {
            let constraints = ipu::Plan::new(&job.on_tiles()?)?.poplibs_constraints()?.to_value();
            return Ok((json!({"constraints": constraints}), constraints.to_string()));
        }
        let profile = job.profile(self.profile_training)?;
        Ok((json!(profile), profile.to_string()))
    }
}

fn curve(points: &[CurvePoint]) -> (Value, String) {
    let data = points.iter().map(|CurvePoint { temp_bytes, cycles, plan }| {
        json!({"temp_bytes": temp_bytes, "cycles": cycles, "method": plan.pass().summary(), "constraints": plan.constraints().to_value()})
    });
    let rows = points
        .iter()
        .map(|point| [point.temp_bytes.to_string(), point.cycles.to_string(), point.plan.pass().summary()]);
    (
        json!({"curve": data.collect::<Value>()}),
        table([("temporary bytes", Right), ("cycles", Right), ("method", Left)], rows),
    )
}

fn together(jobs: &[Job], output: Output) -> Result<()> {
    let ipu::MultiPlan { plans, first_tiles, cycles, sequential_cycles } = Job::plan_together(jobs)?;
    let (mut data, mut rows) = (Vec::new(), Vec::new());
    for (index, (job, plan)) in jobs.iter().zip(&plans).enumerate() {
        let (first, tiles) = (first_tiles.as_ref().map_or(0, |tiles| tiles[index]), plan.pass().partition.tiles());
        let mut object = plan.to_value();
        (object["name"], object["first_tile"]) = (name(job).into(), first.into());
        data.push(object);
        rows.push([
            name(job),
            plan.pass().summary(),
            format!("{first} to {}", first + tiles - 1),
            plan.cycles().to_string(),
        ]);
    }
    let verdict = match first_tiles {
        Some(_) => format!("{cycles} cycles side by side, against {sequential_cycles} one after another"),
        None => format!("{cycles} cycles one after another; side by side they do not fit or are no faster"),
    };
    output.print(
        &json!({"side_by_side": first_tiles.is_some(), "cycles": cycles, "sequential_cycles": sequential_cycles, "plans": data}),
        format_args!("{}\n{verdict}", table([("layer", Left), ("method", Left), ("tiles", Right), ("cycles", Right)], rows)),
    )
}
