//! Merges the settings from flags, environment variables and the file, in that order of priority.
//! It knows the settings only through clap, so a new field of `ServeConfig` needs nothing here.

use super::changes::Changes;
use super::{ServeConfig, StorePaths, file};
use clap::builder::{Resettable, ValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use std::error::Error;
use std::ffi::OsString;
use std::path::Path;

const HIDDEN: &str = "(hidden)";

/// The flags on the command line.
#[derive(Clone)]
pub struct SettingFlags(ArgMatches);

#[derive(Clone)]
pub struct Loaded {
    pub config: ServeConfig,
    pub settings: Vec<Setting>,
    /// What the operator should know about the file.
    pub notes: Vec<String>,
    pub store_paths: StorePaths,
    pub(super) sources: Sources,
    pub(super) changes: Changes,
}

/// What the flags, the variables and the file said when they were read.
#[derive(Clone)]
pub(super) struct Sources {
    flags: SettingFlags,
    /// Of two for one setting, the first wins.
    assignments: Vec<Assignment>,
    notes: Vec<String>,
    store_paths: StorePaths,
}

/// A setting for display, with any secret hidden.
#[derive(Clone)]
pub struct Setting {
    pub setting: String,
    pub value: Option<String>,
    pub source: String,
    /// What the broker does while it has no value, if the flag's help says so.
    pub fallback: Option<String>,
}

/// What one flag, variable or line of the file says.
#[derive(Clone)]
pub(super) struct Assignment {
    /// The flag's name, without its dashes.
    pub name: String,
    pub values: Vec<OsString>,
    pub source: String,
}

fn serve_command() -> Command {
    ServeConfig::augment_args(Command::new("serve").no_binary_name(true))
}

impl Loaded {
    /// Reads the configuration file again.
    pub fn reload(&self) -> Result<Self, String> {
        // A pipe has been emptied, and would seem to ask for every default.
        if let Some(path) = self.config.config.as_ref().filter(|it| it.exists() && !it.is_file()) {
            return Err(format!("{} is no regular file, so it is read only once", path.display()));
        }
        let sources = self.sources.flags.read()?;
        sources.resolve(&self.changes.over(&sources.resolve_alone()?))
    }
}

impl Sources {
    pub fn resolve_alone(&self) -> Result<Loaded, String> {
        self.resolve(&Changes::default())
    }

    pub fn resolve(&self, changes: &Changes) -> Result<Loaded, String> {
        let serve = serve_command();
        let flags: Vec<_> = serve.get_arguments().cloned().collect();
        let assignments: Vec<_> = changes.assignments().chain(self.assignments.clone()).collect();
        let (mut args, mut listed) = (Vec::new(), Vec::new());
        for flag in &flags {
            let mut all = assignments.iter().filter(|given| given.name == name(flag));
            // Overridden values are checked too, or a bad file would fail only when its flag is
            // removed.
            all.clone().try_for_each(|given| check(flag, given))?;
            let winner = all.next();
            args.extend(winner.into_iter().flat_map(|given| as_args(flag, given)));
            if winner.is_some() || !flag.is_hide_set() {
                listed.push((flag, winner));
            }
        }
        let matches = serve.try_get_matches_from(args).map_err(|error| summary(&error))?;
        let config = ServeConfig::from_arg_matches(&matches).map_err(|error| summary(&error))?;
        let settings = listed.into_iter().map(|(flag, given)| describe(flag, given, &matches));
        Ok(Loaded {
            config,
            settings: settings.collect(),
            notes: self.notes.clone(),
            store_paths: self.store_paths.clone(),
            sources: self.clone(),
            changes: changes.clone(),
        })
    }
}

impl SettingFlags {
    pub fn load(&self) -> Result<Loaded, String> {
        let sources = self.read()?;
        let configured = sources.resolve_alone()?;
        match Changes::read(&configured.config.data_dir)?.over(&configured) {
            changes if changes == configured.changes => Ok(configured),
            changes => sources.resolve(&changes),
        }
    }

    fn read(&self) -> Result<Sources, String> {
        let flags: Vec<_> = serve_command().get_arguments().cloned().collect();
        let given = |flag| self.typed(flag).or_else(|| variable(flag));
        let mut assignments: Vec<_> = flags.iter().filter_map(given).collect();
        let (mut notes, mut store_paths) = Default::default();
        if let Some(config) = assignments.iter().find(|given| given.name == "config") {
            let names: Vec<_> = flags.iter().map(name).filter(|name| *name != "config").collect();
            let contents = file::read(Path::new(&config.values[0]), &names, &assignments)?;
            assignments.extend(contents.assignments);
            (notes, store_paths) = (contents.notes, contents.store_paths);
        }
        Ok(Sources { flags: self.clone(), assignments, notes, store_paths })
    }

    fn typed(&self, flag: &Arg) -> Option<Assignment> {
        let id = flag.get_id().as_str();
        let is_typed = self.0.value_source(id) == Some(ValueSource::CommandLine);
        let values = self.0.get_raw(id).filter(|_| is_typed)?.map(OsString::from).collect();
        Some(Assignment { name: name(flag).into(), values, source: format!("--{}", name(flag)) })
    }
}

/// An empty variable counts as unset, since that is how a template leaves one.
fn variable(flag: &Arg) -> Option<Assignment> {
    let source = format!("RINGMQ_{}", name(flag).replace('-', "_").to_uppercase());
    let value = std::env::var_os(&source).filter(|value| !value.is_empty())?;
    Some(Assignment { name: name(flag).into(), values: vec![value], source })
}

fn name(flag: &Arg) -> &str {
    flag.get_long().unwrap_or(flag.get_id().as_str())
}

fn is_secret(flag: &Arg) -> bool {
    let says_so = ["secret", "password", "token"].iter().any(|word| name(flag).contains(word));
    flag.is_hide_env_values_set() || (says_so && !name(flag).ends_with("-file"))
}

/// Removes a flag's dependencies on other flags, whose values may come from another source.
fn without_dependencies(flag: Arg) -> Arg {
    flag.requires(Resettable::Reset).conflicts_with(Resettable::Reset)
}

fn as_args(flag: &Arg, given: &Assignment) -> Vec<OsString> {
    let as_arg = |value: &OsString| {
        let mut arg = OsString::from(format!("--{}", given.name));
        match flag.get_action().takes_values() {
            false if value.eq_ignore_ascii_case("false") => return None,
            false if value.eq_ignore_ascii_case("true") => {}
            _ => arg.extend(["=".as_ref(), value.as_os_str()]),
        }
        Some(arg)
    };
    given.values.iter().filter_map(as_arg).collect()
}

fn shown(flag: &Arg, values: impl Iterator<Item = impl AsRef<std::ffi::OsStr>>) -> String {
    let values: Vec<_> = values.map(|value| value.as_ref().display().to_string()).collect();
    if is_secret(flag) { HIDDEN.into() } else { values.join(",") }
}

/// Tries the value by itself, so that the error names its source and not a flag that nobody typed.
fn check(flag: &Arg, given: &Assignment) -> Result<(), String> {
    let command =
        Command::new("serve").no_binary_name(true).arg(without_dependencies(flag.clone()));
    let Err(error) = command.try_get_matches_from(as_args(flag, given)) else { return Ok(()) };
    let choices: Vec<_> = flag.get_possible_values();
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
    let value = shown(flag, given.values.iter());
    let cause = match error.source() {
        _ if given.values.len() > 1 && error.source().is_none() => "write one value".into(),
        Some(cause) => cause.to_string(),
        None if !choices.is_empty() => format!("write one of {}", choices.join(", ")),
        None if is_secret(flag) => error.kind().to_string(),
        None => summary(&error),
    };
    Err(format!("{}: {} cannot be {value:?}: {cause}", given.source, given.name))
}

/// The first paragraph of clap's message, on one line.
fn summary(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    lines.join(" ").trim_start_matches("error: ").into()
}

/// A default is read from `matches`, since it may depend on another setting.
fn describe(flag: &Arg, given: Option<&Assignment>, matches: &ArgMatches) -> Setting {
    let defaults = || matches.get_raw(flag.get_id().as_str());
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let fallback = help.split_once("[default: ").and_then(|(_, rest)| rest.strip_suffix(']'));
    Setting {
        setting: name(flag).into(),
        value: given
            .map(|given| shown(flag, given.values.iter()))
            .or_else(|| defaults().map(|values| shown(flag, values))),
        source: given.map_or("default".into(), |given| given.source.clone()),
        fallback: fallback.map(String::from),
    }
}

impl Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        ServeConfig::augment_args(command).mut_args(|flag| match is_secret(&flag) {
            // Left for `check`, since clap would repeat a bad value in its error.
            true if flag.get_action().takes_values() => {
                without_dependencies(flag).value_parser(ValueParser::os_string())
            }
            _ => without_dependencies(flag),
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_neither_shown_nor_repeated_in_an_error() {
        let flag = |name: &'static str| Arg::new(name).long(name).value_parser(["right"]);
        let shows = |flag: Arg| {
            let (name, source) = (name(&flag).into(), "a file".into());
            let given = Assignment { name, values: vec!["sesame".into()], source };
            let setting = describe(&flag, Some(&given), &ArgMatches::default());
            let texts = [setting.value, check(&flag, &given).err()];
            texts.map(|text| text.unwrap().contains("sesame"))
        };
        assert_eq!(shows(flag("peer-secret")), [false; 2]);
        assert_eq!(shows(flag("peer-key").hide_env_values(true)), [false; 2]);
        assert_eq!(shows(flag("peer-secret-file")), [true; 2]);
    }
}
