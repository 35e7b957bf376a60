//! The `ringmq` command. Each subcommand has a file, with its arguments and their `run`.

pub mod failure;
pub mod output;
mod serve;

use clap::Parser;
use failure::Failure;
use std::ffi::OsString;
use std::process::ExitCode;

#[derive(Parser)]
#[command(name = "ringmq", version, about)]
enum Ringmq {
    /// Run the broker and its name server
    Serve(serve::Serve),
}

/// `args` starts with the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match Ringmq::parse_from(args) {
        Ringmq::Serve(command) => command.run(),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
