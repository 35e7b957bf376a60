//! A TOML file whose keys are the flags of `ringmq serve`.

use super::broker_conf;
use super::file::{Contents, check_encoding, normalized_key};
use super::sources::Assignment;
use std::collections::BTreeMap;
use toml::{Spanned, Value};

/// The least Jaro-Winkler similarity at which a setting is suggested.
const CLOSE_ENOUGH: f64 = 0.8;
/// The settings whose flag takes a list with commas, and which may be written as an array.
const LISTS: [&str; 4] = ["peers", "namesrv", "accept-brokers", "http-hosts"];

pub(super) fn parse(path: &str, text: &str, names: &[&str]) -> Result<Contents, String> {
    let location = |at: usize| {
        let newlines = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        format!("{path} line {}", newlines + 1)
    };
    // The parser's own report would quote the line, which may hold a secret.
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let location = error.span().map_or(path.into(), |span| location(span.start));
        let cause = error.message();
        format!("{location}: not TOML: {cause}; write each key once, as in retention = \"72h\"")
    })?;
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);

    let mut assignments = Vec::<Assignment>::new();
    for (key, value) in entries {
        let (source, key) = (location(key.span().start), key.into_inner());
        let name = key.replace('_', "-");
        if value.is_table() {
            return Err(format!("{source}: [{key}] is a section; the file has plain keys only"));
        }
        if !names.contains(&name.as_str()) {
            return Err(format!("{source}: {key:?} is no setting; {}", suggestion(&key, names)));
        }
        if let Some(first) = assignments.iter().find(|earlier| earlier.name == name) {
            return Err(format!("{source}: {name} is set already, in {}", first.source));
        }
        let items = if let Value::Array(items) = value { items } else { vec![value] };
        let mut values = Vec::new();
        for item in items {
            let text = match item {
                Value::String(text) => text,
                Value::Integer(number) => number.to_string(),
                Value::Float(number) => number.to_string(),
                Value::Boolean(switch) => switch.to_string(),
                _ => return Err(format!("{source}: {key} must be text, a number, true or false")),
            };
            check_encoding(&source, &text)?;
            values.push(text);
        }
        if LISTS.contains(&name.as_str()) && values.len() > 1 {
            values = vec![values.join(",")];
        }
        let values = values.into_iter().map(Into::into).collect();
        assignments.push(Assignment { name, values, source });
    }
    Ok(Contents { assignments, ..Contents::default() })
}

fn suggestion(key: &str, names: &[&str]) -> String {
    let scored = names
        .iter()
        .map(|name| (strsim::jaro_winkler(&normalized_key(key), &normalized_key(name)), name));
    let closest = scored.filter(|found| found.0 >= CLOSE_ENOUGH).max_by(|a, b| a.0.total_cmp(&b.0));
    match broker_conf::setting_for(key).or(closest.map(|found| *found.1)) {
        Some(name) => format!("did you mean {name:?}?"),
        None => "the keys are the flags of `ringmq serve --help`".into(),
    }
}
