//! What the commands that change topics, groups and users have in common.

use super::failure::{Failure, Outcome};
use super::output;
use std::io::{self, IsTerminal};

/// `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE".into())
}

#[derive(clap::Args)]
pub struct Confirmation {
    /// Do not ask first. Without a terminal, nothing is asked anyway
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    pub fn ask(&self, question: &str) -> Outcome {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        output::note(format_args!("{question} [y/N]"));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::new("nothing was changed")),
        }
    }
}
