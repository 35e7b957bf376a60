//! The settings as the flags and variables give them, before the file is read.

use super::{ServeConfig, file};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use std::ffi::OsString;
use std::path::PathBuf;

pub struct Given(ArgMatches);

impl Given {
    pub fn load(&self) -> Result<ServeConfig, String> {
        let mut serve = ServeConfig::augment_args(Command::new("serve"));
        let mut args = vec![OsString::from("serve")];
        for flag in serve.get_arguments() {
            let id = flag.get_id().as_str();
            if self.0.value_source(id) != Some(ValueSource::DefaultValue) {
                for value in self.0.get_raw(id).into_iter().flatten() {
                    let mut arg = OsString::from(format!("--{}=", flag.get_long().unwrap_or(id)));
                    arg.push(value);
                    args.push(arg);
                }
            }
        }
        if let Some(path) = self.0.get_one::<PathBuf>("config") {
            serve = file::with_file_defaults(serve, path)?;
        }
        let matches = serve.try_get_matches_from(args).map_err(|error| error.to_string())?;
        ServeConfig::from_arg_matches(&matches).map_err(|error| error.to_string())
    }
}

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        ServeConfig::augment_args(command).mut_args(|flag| {
            let variable = format!("RINGMQ_{}", flag.get_id().as_str().to_uppercase());
            flag.env(variable).hide_env_values(true)
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}
