//! The `ringmq` command.

use crate::config::{self, ServeConfig};
use crate::server;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// `args` starts with the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let served = parse(&args.into_iter().collect::<Vec<_>>())
        .and_then(|config| server::serve(&config).map_err(|error| error.to_string()));
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("ringmq: {message}");
            ExitCode::FAILURE
        }
    }
}

fn parse(args: &[OsString]) -> Result<ServeConfig, String> {
    let serve = ServeConfig::augment_args(Command::new("serve"))
        .about("Run the broker and its name server")
        .mut_args(|flag| {
            let variable = format!("RINGMQ_{}", flag.get_id().as_str().to_uppercase());
            flag.env(variable).hide_env_values(true)
        });
    let mut matches = serve_matches(serve.clone(), args);
    if let Some(path) = matches.get_one::<PathBuf>("config") {
        matches = serve_matches(config::with_file_defaults(serve, path)?, args);
    }
    ServeConfig::from_arg_matches(&matches).map_err(|error| error.to_string())
}

/// Prints help, the version or a usage error and exits, if that is what `args` call for.
fn serve_matches(serve: Command, args: &[OsString]) -> ArgMatches {
    let command = Command::new("ringmq")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve);
    command.get_matches_from(args).remove_subcommand().expect("a subcommand is required").1
}
