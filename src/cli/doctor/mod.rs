//! `ringmq doctor`: would the broker start here, and would it run well?

mod address;
mod certificate;
mod disk;
mod peers;
mod process;
mod running_set;

use super::failure::{Failure, Outcome};
use super::table::Format;
use super::{output, serve};
use crate::config::SettingFlags;
use serde::Serialize;
use std::fmt::Display;

#[derive(clap::Args)]
#[command(after_help = "\
It takes the flags, variables and file of `ringmq serve`. Run it as the broker's user and under
its limits. It writes one nameless file of 1 MiB, and exits with 1 if any check fails.
With --peers it also dials the other members, and asks the one that runs here.

Examples:
  ringmq doctor
  ringmq doctor --config /etc/ringmq/ringmq.toml --json")]
pub struct Doctor {
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// The broker would run, but not as well as it could.
    Warn,
    /// It would not start, or not work.
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    status: Status,
    finding: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(finding: impl Display) -> Self {
        Self { status: Status::Ok, finding: finding.to_string(), remedy: None }
    }

    fn warn(finding: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Warn, remedy: Some(remedy.to_string()), ..Self::ok(finding) }
    }

    fn fail(finding: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Fail, ..Self::warn(finding, remedy) }
    }

    /// Converts an error that would stop the broker. Most such errors end with their remedy.
    fn refusal(error: impl Display) -> Self {
        let text = error.to_string();
        match text.rsplit_once("; ") {
            Some((cause, remedy)) => Self::fail(cause, remedy),
            None => Self { status: Status::Fail, ..Self::ok(text) },
        }
    }
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    #[serde(flatten)]
    result: Finding,
}

impl Doctor {
    pub fn run(self) -> Outcome {
        let loaded = serve::load(&self.settings)?;
        let checks = process::check(&loaded.config).into_iter().chain(disk::check(&loaded));
        let checks = checks.chain([("address", address::check(&loaded.config))]);
        let checks = checks.chain(certificate::check(&loaded.config).map(|it| ("certificate", it)));
        let checks = checks.chain(peers::check(&loaded.config));
        let checks: Vec<_> = checks.map(|(check, result)| Check { check, result }).collect();
        match self.format.json {
            true => output::json(&checks)?,
            false => checks.iter().try_for_each(print)?,
        }
        let failed = checks.iter().filter(|it| it.result.status == Status::Fail);
        match failed.map(|it| it.check).collect::<Vec<_>>() {
            failed if failed.is_empty() => Ok(()),
            failed => Err(Failure::new(format!("these checks failed: {}", failed.join(", ")))),
        }
    }
}

fn print(Check { check, result }: &Check) -> Outcome {
    let status = match result.status {
        Status::Ok => "ok",
        Status::Warn => "WARN",
        Status::Fail => "FAIL",
    };
    output::line(format_args!("{status:<6}{check:<15}{}", result.finding))?;
    result
        .remedy
        .iter()
        .try_for_each(|remedy| output::line(format_args!("{:21}remedy: {remedy}", "")))
}
