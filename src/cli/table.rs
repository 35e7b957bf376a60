//! Prints a command's result as JSON for scripts, or as a table of the same fields for people.

use super::columns::{Column, align};
use super::failure::Outcome;
use super::output;
use crate::model::UnixMillis;
use serde_json::Value;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

/// The last moment that RFC 3339 can write.
const END_OF_YEAR_9999: UnixMillis = 253_402_300_799_999;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true, display_order = 900)]
    pub json: bool,
}

impl Format {
    /// `rows` are objects, and `columns` those of their keys that people see.
    pub fn list(self, rows: &[Value], columns: &[&str]) -> Outcome {
        if self.json { output::json(&rows) } else { table(rows, columns) }
    }

    /// Reports a change.
    pub fn done(self, result: &Value, sentence: impl Display) -> Outcome {
        if self.json { output::json(result) } else { output::line(sentence) }
    }
}

pub fn table(rows: &[Value], columns: &[&str]) -> Outcome {
    let header = columns.iter().map(|key| key.to_uppercase()).collect();
    let cells = |row: &Value| columns.iter().map(|key| cell(&row[key])).collect();
    let lines: Vec<Vec<String>> = [header].into_iter().chain(rows.iter().map(cells)).collect();
    let column = |key: &&str| Column {
        is_right_aligned: rows.iter().any(|row| row[key].is_number()),
        min_width: 0,
    };
    align(&lines, columns.iter().map(column)).iter().try_for_each(output::line)
}

/// A further table below another, unless it is empty.
pub fn section(rows: &[Value], columns: &[&str]) -> Outcome {
    if rows.is_empty() {
        return Ok(());
    }
    output::line("")?;
    table(rows, columns)
}

pub fn cell(value: &Value) -> String {
    let pair = |(name, value)| format!("{name}={}", cell(value));
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(on) => if *on { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Object(pairs) => pairs.iter().map(pair).collect::<Vec<_>>().join(","),
    };
    if text.is_empty() { "-".into() } else { text }
}

/// RFC 3339, in UTC. Brokers write "never" as zero or less.
pub fn time(millis: UnixMillis) -> Option<String> {
    let moment = SystemTime::UNIX_EPOCH + Duration::from_millis(millis.max(0).unsigned_abs());
    let is_time = (1..=END_OF_YEAR_9999).contains(&millis);
    is_time.then(|| humantime::format_rfc3339_millis(moment).to_string())
}
