//! The command line and all that is rendered. Nothing here knows how kernels run.

mod binary;
mod cache;
mod captures;
mod compile;
mod debug;
mod diagnose;
mod doctor;
mod explain;
mod files;
mod lists;
mod machine;
mod merge;
mod newer_functions;
mod occupancy;
mod options;
mod output;
mod paths;
mod profile;
mod run;
mod sanitizer;
mod source;
mod suppress;
mod text;
mod verdict;

use anyhow::Result;
use clap::CommandFactory;
use options::{Cli, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;
use verdict::Exit;

fn main() -> ExitCode {
    env_logger::init_from_env(findings::LOG_VARIABLE);
    match Cli::from_environment().and_then(dispatch) {
        Ok(exit) => exit.take(),
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        // Whatever goes wrong in a run is in its report, so what comes here is a bad option or input file.
        Err(error) => {
            output::terminal::print_error(&format!("{error:#}"));
            Exit::USAGE.take()
        }
    }
}

fn dispatch(cli: Cli) -> Result<Exit> {
    match cli.subcommand {
        None => return run::check(cli.check),
        Some(Subcommand::Debug(options)) => return debug::debug(*options),
        Some(Subcommand::Dap) => return debug::serve(),
        Some(Subcommand::Replay(options)) => return run::replay(*options),
        Some(Subcommand::Profile(options)) => return run::profile(*options),
        Some(Subcommand::Occupancy(options)) => return occupancy::occupancy(&options),
        Some(Subcommand::Report(options)) => return merge::report(&options),
        Some(Subcommand::Explain(options)) => return explain::explain(&options),
        Some(Subcommand::Doctor { program, fetch_runtime }) => {
            return doctor::doctor(program.as_deref(), fetch_runtime);
        }
        Some(Subcommand::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "warpgrind", &mut script);
            io::stdout().write_all(&script)?;
        }
        Some(Subcommand::Man) => clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?,
    }
    Ok(Exit::Code(0))
}
