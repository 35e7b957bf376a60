//! `ringmq config` prints the settings that `serve` would use, with the source of each.

use super::failure::{Failure, Outcome};
use super::serve;
use super::table::Format;
use crate::config::{Setting, SettingFlags};
use crate::server;
use serde_json::json;

#[derive(clap::Args)]
#[command(after_help = "\
It takes the flags, variables and file of `ringmq serve`, and starts nothing. Secrets are hidden.

Examples:
  ringmq config --config conf/broker.conf
  RINGMQ_RETENTION=7d ringmq config --config ringmq.toml --json")]
pub struct Config {
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    format: Format,
}

impl Config {
    pub fn run(self) -> Outcome {
        let row = |Setting { setting, value, source, fallback }| {
            let fallback = fallback.filter(|_| !self.format.json).map(|text| format!("({text})"));
            json!({ "setting": setting, "value": value.or(fallback), "source": source })
        };
        let loaded = serve::load(&self.settings)?;
        server::check_peers(&loaded.config).map_err(Failure::new)?;
        let rows: Vec<_> = loaded.settings.into_iter().map(row).collect();
        self.format.list(&rows, &["setting", "value", "source"])
    }
}
