//! `ringmq-loadgen`: an open-loop load generator that audits every message.
#![allow(dead_code)]

mod flags;
mod outcome;
mod payload;
mod settings;

use clap::Parser;

fn main() -> anyhow::Result<()> {
    settings::Settings::from_flags(&flags::CommandLine::parse().flags, 1)?;
    anyhow::bail!("the engine is not built yet")
}
