//! `ringmq cluster members` shows each member of a replica set.

use super::{POLL_INTERVAL, ReplicaSet, Survey};
use crate::cli::cluster::Cluster;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output;
use crate::cli::table::Format;
use crate::config;
use std::time::{Duration, Instant};

pub const COLUMNS: [&str; 8] =
    ["broker", "member", "role", "state", "lag_bytes", "version", "disk_percent", "elections"];

#[derive(clap::Args)]
pub struct Members {
    /// The set's broker name [default: the set of --server, or the only broker that it lists]
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,

    /// First wait until all members have joined and are in step, and fail if that takes longer
    #[arg(long, value_name = "TIME", value_parser = config::duration)]
    wait: Option<Duration>,
}

impl Members {
    pub fn run(self, cluster: &mut Cluster, format: Format) -> Outcome {
        let mut set = ReplicaSet::find(cluster, self.broker.as_deref())?;
        let deadline = Instant::now() + self.wait.unwrap_or_default();
        let mut survey = Survey::take(&cluster.dialer, &set.status);
        while !survey.is_settled() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            if set.refresh(cluster).is_ok() {
                survey = Survey::take(&cluster.dialer, &set.status);
            }
        }
        format.list(&survey.rows(&set.name), &COLUMNS[1..])?;
        if !format.json {
            survey.print_remarks(&set.name)?;
        }
        match self.wait.filter(|_| !survey.is_settled()).map(humantime::format_duration) {
            Some(wait) => Err(Failure::new(format!("{} is not in step after {wait}", set.name))),
            None => Ok(()),
        }
    }
}

impl Survey {
    /// The lines that follow the table of members.
    pub fn print_remarks(&self, broker: &str) -> Outcome {
        output::line("")?;
        output::line(format_args!("{broker}: {}", self.summary()))?;
        self.problems().try_for_each(|(member, it)| output::line(format_args!("{member}: {it}")))
    }
}
