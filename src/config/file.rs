//! The configuration file. Its values become the flags' defaults, so both are checked alike.

use clap::Command;
use std::path::Path;
use toml::{Table, Value};

pub fn with_file_defaults(mut serve: Command, path: &Path) -> Result<Command, String> {
    let shown = path.display();
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("cannot read {shown}: {error}"))?;
    let table: Table = text.parse().map_err(|error| format!("{shown} is not TOML: {error}"))?;
    for (key, value) in table {
        let id = key.replace('-', "_");
        if id == "config" || !serve.get_arguments().any(|flag| flag.get_id() == id.as_str()) {
            return Err(format!(
                "{shown}: {key:?} is no setting; the keys are the flags of `ringmq serve --help`"
            ));
        }
        let value = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Boolean(switch) => switch.to_string(),
            _ => return Err(format!("{shown}: {key} must be text, a whole number, true or false")),
        };
        // Tried alone first, so that the error names the file and not a flag that nobody typed.
        let alone = ["serve".to_owned(), format!("--{}={value}", key.replace('_', "-"))];
        if let Err(error) = serve.clone().try_get_matches_from(alone) {
            let cause = error.to_string();
            return Err(format!(
                "{shown}: {}",
                cause.lines().next().unwrap_or_default().trim_start_matches("error: ")
            ));
        }
        serve = serve.mut_arg(id, |flag| flag.default_value(value));
    }
    Ok(serve)
}
