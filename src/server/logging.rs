//! The log on standard error. Its lines go through a thread, and are dropped rather than make an
//! executor wait.

use crate::broker::audit;
use crate::config::{LogFormat, LogLevel, ServeConfig};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

const LINES_BUFFERED: usize = 4096;

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(super) struct LevelSwitch(reload::Handle<Targets, Registry>);

fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    Targets::new().with_default(level).with_target(audit::LOG_TARGET, Level::INFO)
}

impl LevelSwitch {
    pub fn set(&self, level: LogLevel) {
        self.0.reload(filter(level)).expect("the subscriber lives as long as the process");
    }
}

/// Dropping the guard writes the lines that are left.
pub(super) fn start(config: &ServeConfig) -> (LevelSwitch, WorkerGuard) {
    let appender = NonBlockingBuilder::default().buffered_lines_limit(LINES_BUFFERED);
    let (writer, guard) = appender.finish(io::stderr());
    let (filter, handle) = reload::Layer::new(filter(config.log_level));
    let lines = fmt::layer().with_writer(writer).with_target(false);
    let lines = match config.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    IS_JSON.store(config.log_format == LogFormat::Json, Relaxed);
    tracing_subscriber::registry().with(filter).with(lines).init();
    (LevelSwitch(handle), guard)
}

/// Writes at once, for a process that is about to end.
pub(super) fn write_last_error(message: impl Display) {
    let line = match IS_JSON.load(Relaxed) {
        false => format!("ringmq: {message}"),
        true => {
            let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
            let message = message.to_string();
            serde_json::json!({ "timestamp": now, "level": "ERROR", "message": message })
                .to_string()
        }
    };
    let _ = writeln!(io::stderr(), "{line}");
}
