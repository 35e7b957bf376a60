//! `ringmq serve`.

use super::failure::{Failure, Outcome};
use crate::config::Given;
use crate::server;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Given,
}

impl Serve {
    pub fn run(self) -> Outcome {
        let config = self.settings.load().map_err(Failure::new)?;
        Ok(server::serve(&config)?)
    }
}
