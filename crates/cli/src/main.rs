//! The `tilewright` command.
#![forbid(unsafe_code)]

mod arguments;
mod cast;
mod conv;
mod jobs;
mod matmul;
mod model;
mod operands;
mod output;
mod plan;
mod reduce;
mod reports;
mod resnet;
mod run;
mod targets;
mod tiles;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::output::Output;

/// Tensor operators, each planned for the machine that runs it.
#[derive(Parser)]
#[command(name = "tilewright", version, after_help = "TILEWRIGHT_THREADS sets the number of threads.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document in place of text
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Plan(plan::Plan),
    Conv(conv::Conv),
    Matmul(matmul::Matmul),
    Cast(cast::Cast),
    Reduce(reduce::Reduce),
    Targets(targets::Targets),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { json: cli.json };
    let outcome = tilewright::Machine::check_environment().map_err(Into::into).and_then(|()| match cli.command {
        Command::Run(command) => command.execute(output),
        Command::Plan(command) => command.execute(output),
        Command::Conv(command) => command.execute(output),
        Command::Matmul(command) => command.execute(output),
        Command::Cast(command) => command.execute(output),
        Command::Reduce(command) => command.execute(output),
        Command::Targets(command) => command.execute(output),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
