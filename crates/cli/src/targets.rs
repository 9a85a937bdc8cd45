//! `tilewright targets`.

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value};
use tilewright::Target;
use tilewright_report::Align::Left;
use tilewright_report::{printable, table};

use crate::output::Output;

/// Describe the machines that jobs can be planned for
#[derive(Args)]
pub struct Targets {
    /// The targets to describe [default: all that are built in]
    #[arg(value_name = "TARGET")]
    names: Vec<String>,
    /// Print one tile machine as a machine file, to start your own from
    #[arg(long, value_name = "TARGET", conflicts_with_all = ["names", "json"])]
    toml: Option<String>,
}

impl Targets {
    pub fn execute(mut self, output: Output) -> Result<()> {
        if let Some(name) = &self.toml {
            let machine = tilewright::ipu::Machine::named(name)?;
            return output.print(&machine, machine.to_toml()?);
        }
        if self.names.is_empty() {
            self.names.extend(Target::NAMES.iter().map(ToString::to_string));
        }
        let (mut data, mut text) = (Map::new(), String::new());
        for name in self.names {
            let description = Target::named(&name, &Map::new())?.describe();
            let row = |(field, value): (&String, &Value)| {
                [format!("  {field}"), value.as_str().map_or_else(|| value.to_string(), String::from)]
            };
            let rows = description.as_object().into_iter().flatten().map(row);
            text += &(table([(&printable(&name), Left), ("", Left)], rows) + "\n\n");
            data.insert(name, description);
        }
        output.print(&data, text)
    }
}
