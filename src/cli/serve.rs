//! `ringmq serve` loads the settings and runs the broker.

use super::failure::{Failure, Outcome};
use super::output;
use crate::config::{Loaded, LogFormat, SettingFlags};
use crate::server;

#[derive(clap::Args)]
#[command(after_help = "\
Each flag is also a variable (--data-dir is RINGMQ_DATA_DIR) and a key of the --config file.
A flag wins over a variable, and a variable over the file. SIGHUP reads the file again.

Examples:
  ringmq serve
  ringmq serve --data-dir /var/lib/ringmq --retention 7d --retention-size 200GiB
  ringmq serve --listen 0.0.0.0 --access-control --admin-secret-file admin.secret
  ringmq serve --listen 127.0.0.2 --data-dir two --peers 127.0.0.1,127.0.0.2,127.0.0.3
  ringmq serve --config conf/broker.conf")]
pub struct Serve {
    #[command(flatten)]
    settings: SettingFlags,
}

impl Serve {
    pub fn run(self) -> Outcome {
        let loaded = self.settings.load().map_err(Failure::new)?;
        // A log in JSON has them as its first lines.
        if loaded.config.log_format == LogFormat::Text {
            print_notes(&loaded);
        }
        server::check_new_store(&loaded).map_err(Failure::new)?;
        Ok(server::serve(&loaded)?)
    }
}

/// Loads the settings, and prints any notes about the configuration file.
pub fn load(settings: &SettingFlags) -> Outcome<Loaded> {
    let loaded = settings.load().map_err(Failure::new)?;
    print_notes(&loaded);
    Ok(loaded)
}

fn print_notes(loaded: &Loaded) {
    loaded.notes.iter().for_each(|note| output::note(format_args!("ringmq: {note}")));
}
