//! `ringmq cluster drain` stops a broker's writes, and waits until it is safe to switch off.

mod membership;
mod report;
mod scan;

use super::apache;
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::table::Format;
use crate::cli::{output, static_topic};
use crate::client::Request;
use crate::config;
use crate::wire::codes::request;
use report::{Printer, Report};
use scan::DrainChecker;
use serde_json::json;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Drain {
    broker: String,
    /// Stop waiting after this long [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = config::duration, group = "mode")]
    wait: Option<Duration>,
    /// Stop the writes, and show once what is left
    #[arg(long, group = "mode")]
    no_wait: bool,
    /// Show once what is left, and change nothing
    #[arg(long, group = "mode")]
    dry_run: bool,
    /// Let the broker take messages again
    #[arg(long, group = "mode", conflicts_with = "abandon")]
    undo: bool,
    /// What may be lost with the broker, separated by commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    abandon: Vec<Abandon>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Abandon {
    /// Those that were not replayed
    DeadLetters,
    /// Messages in topics that no group reads
    Unread,
    /// The backlog and retries of groups that have no member; one that leaves gets 60 s to return
    OfflineGroups,
    /// Those that no other broker serves
    Topics,
}

impl Drain {
    pub fn to_the_end(broker: &str, wait: Option<Duration>, abandon: &[Abandon]) -> Self {
        let (broker, abandon) = (broker.into(), abandon.into());
        Self { broker, wait, no_wait: false, dry_run: false, undo: false, abandon }
    }

    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let node = cluster.broker(&self.broker)?;
        let is_ringmq = BrokerStats::of(cluster, &node)?.is_ringmq();
        if self.undo {
            return undo(cluster, &node, is_ringmq, format);
        }
        let mut checker = DrainChecker::new(&self.abandon, !self.dry_run);
        if !self.dry_run {
            self.check_producers_can_go_on(cluster, &node)?;
            // Before the writes stop, since their producers cannot choose another broker.
            if !scan::keeps_static(cluster, &node, &self.abandon)?
                && let moved @ 1.. = static_topic::move_all_off(cluster, &node)?
            {
                output::note(format_args!("ringmq: moved {moved} of the static topics' queues"));
            }
            if is_ringmq {
                set_draining(cluster, &node, true)?;
            }
        }
        let is_name_server = cluster.state_on(&node).is_some_and(|state| state.is_name_server);
        self.watch(cluster, &mut checker, Printer::new(format, is_name_server))
    }

    fn check_producers_can_go_on(&self, cluster: &mut Cluster, node: &Node) -> Outcome {
        if self.abandon.contains(&Abandon::Topics) || cluster.is_draining(node)? {
            return Ok(());
        }
        match scan::sole_topics(cluster, node)?.as_slice() {
            [] => Ok(()),
            topics => Err(Failure::new(format!("{}. Nothing was changed", report::sole(topics)))),
        }
    }

    fn watch(
        &self,
        cluster: &mut Cluster,
        checker: &mut DrainChecker,
        mut out: Printer,
    ) -> Outcome {
        let started = Instant::now();
        let max_wait = if self.no_wait || self.dry_run { Some(Duration::ZERO) } else { self.wait };
        let mut was_reachable = true;
        loop {
            let polled_at = Instant::now();
            let report = self.poll(cluster, checker);
            let left = max_wait.map(|max_wait| max_wait.saturating_sub(started.elapsed()));
            let is_last = left == Some(Duration::ZERO);
            match report {
                Ok(report) => {
                    out.progress(&report)?;
                    if report.is_safe || is_last || !(report.work.is_draining || self.dry_run) {
                        return out.verdict(&report);
                    }
                    was_reachable = true;
                }
                // A drain may take days, and outlives restarts.
                Err(failure) if failure.is_unreachable() && !is_last => {
                    if std::mem::take(&mut was_reachable) {
                        failure.at("waiting to ask again").note();
                    }
                    cluster.use_next_name_server();
                }
                Err(failure) => return Err(failure),
            }
            // A broker with many topics spends at most half of its time on these requests.
            let pause = POLL_INTERVAL.max(polled_at.elapsed());
            std::thread::sleep(left.map_or(pause, |left| left.min(pause)));
        }
    }

    fn poll(&self, cluster: &mut Cluster, checker: &mut DrainChecker) -> Outcome<Report> {
        let mut brokers = cluster.brokers()?.into_iter();
        let node = brokers.find(|node| node.name == self.broker).ok_or_else(|| {
            Failure::unreachable(format!("{} no longer lists {}", cluster.namesrv, self.broker))
        })?;
        checker.report(cluster, &node)
    }
}

fn set_draining(cluster: &mut Cluster, node: &Node, is_draining: bool) -> Outcome {
    let request = Request::new(request::SET_DRAINING).field("draining", is_draining);
    cluster.call(node, &request).map(drop)
}

fn undo(cluster: &mut Cluster, node: &Node, is_ringmq: bool, format: Format) -> Outcome {
    if is_ringmq {
        set_draining(cluster, node, false)?;
    } else {
        apache::set_writable(cluster, node, true)?;
        output::note("ringmq: the routes now show all of its topics as readable and writable");
    }
    let result = json!({ "broker": node.name, "draining": false });
    format.done(&result, format_args!("{} takes messages again", node.name))
}
