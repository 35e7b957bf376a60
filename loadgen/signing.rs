//! The user as whom every request of a run is signed, if there is one.

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use clap::Args;
use ringmq::client::Credentials;
use ringmq::config::read_secret;

static CREDENTIALS: OnceLock<Credentials> = OnceLock::new();

#[derive(Debug, Args)]
#[command(next_help_heading = "Access control")]
pub struct SigningFlags {
    /// Sign every request as this user, whose secret is in --secret-file or RINGMQ_SECRET
    #[arg(long, env = "RINGMQ_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file that holds the user's secret
    #[arg(long, env = "RINGMQ_SECRET_FILE", value_name = "FILE", requires = "user")]
    secret_file: Option<PathBuf>,
}

impl SigningFlags {
    /// Call it before the first request is made.
    pub fn install(&self) -> Result<()> {
        let Some(user) = self.user.clone() else { return Ok(()) };
        let secret = match &self.secret_file {
            Some(path) => File::open(path)
                .and_then(read_secret)
                .with_context(|| format!("cannot read {}", path.display()))?,
            None => env::var("RINGMQ_SECRET")
                .ok()
                .context("--user needs --secret-file or RINGMQ_SECRET")?,
        };
        CREDENTIALS.get_or_init(|| Credentials { user, secret });
        Ok(())
    }
}

pub fn credentials() -> Option<&'static Credentials> {
    CREDENTIALS.get()
}
