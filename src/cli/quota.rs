//! `ringmq quota` limits what one topic or one user may take of a broker.

use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::reach;
use super::remote::Remote;
use super::table::Format;
use crate::client::Request;
use crate::config;
use crate::wire::codes::request;
use crate::wire::quotas::{ListedQuota, Quota as Limits, Subject};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(clap::Args)]
#[command(after_help = "\
A quota holds on each broker of a cluster, for that broker's own traffic. A client that is over a
rate is slowed, and refused only if slowing it is not enough.

Examples:
  ringmq quota set Topic:clicks --send-rate 1000
  ringmq quota list
  ringmq quota delete Topic:clicks")]
pub struct Quota {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set some limits of a topic or a user, and keep the others; `none` removes one
    #[command(after_help = "\
Examples:
  ringmq quota set Topic:clicks --send-rate 1000 --send-bytes 5MiB
  ringmq quota set User:billing --connections 50 --timers 100000 --read-rate none")]
    Set {
        /// Topic:NAME or User:NAME
        subject: Subject,
        #[command(flatten)]
        changes: Changes,
    },
    /// List the quotas
    #[command(after_help = "Examples:\n  ringmq quota list --json")]
    List,
    /// Remove all limits of a topic or a user
    #[command(after_help = "Examples:\n  ringmq quota delete User:billing")]
    Delete {
        /// Topic:NAME or User:NAME
        subject: Subject,
    },
}

/// `None` removes the limit.
#[derive(Clone, Copy)]
struct Limit(Option<u64>);

#[derive(clap::Args)]
#[group(required = true)]
struct Changes {
    /// Messages sent a second
    #[arg(long, value_name = "N", value_parser = above_zero)]
    send_rate: Option<Limit>,
    /// Bytes sent a second
    #[arg(long, value_name = "SIZE", value_parser = size)]
    send_bytes: Option<Limit>,
    /// Messages read a second, by all groups together
    #[arg(long, value_name = "N", value_parser = above_zero)]
    read_rate: Option<Limit>,
    /// Bytes read a second, by all groups together
    #[arg(long, value_name = "SIZE", value_parser = size)]
    read_bytes: Option<Limit>,
    /// Connections that send or consume
    #[arg(long, value_name = "N", value_parser = above_zero)]
    connections: Option<Limit>,
    /// Timed messages and retries that wait
    #[arg(long, value_name = "N", value_parser = count)]
    timers: Option<Limit>,
    /// Open transactions
    #[arg(long, value_name = "N", value_parser = count)]
    transactions: Option<Limit>,
}

fn or_none(text: &str, parse: impl Fn(&str) -> Result<u64, String>) -> Result<Limit, String> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("none") => Ok(Limit(None)),
        text => parse(text).map(|it| Limit(Some(it))).map_err(|hint| format!("{hint}, or none")),
    }
}

fn count(text: &str) -> Result<Limit, String> {
    or_none(text, |text| text.parse().map_err(|_| "write a whole number".into()))
}

fn above_zero(text: &str) -> Result<Limit, String> {
    let hint = || "write a whole number above zero".into();
    or_none(text, |text| text.parse().ok().filter(|&number| number > 0).ok_or_else(hint))
}

fn size(text: &str) -> Result<Limit, String> {
    or_none(text, config::size)
}

impl Changes {
    fn by_name(&self) -> BTreeMap<&str, Option<u64>> {
        let Self {
            send_rate,
            send_bytes,
            read_rate,
            read_bytes,
            connections,
            timers,
            transactions,
        } = self;
        let values =
            [send_rate, send_bytes, read_rate, read_bytes, connections, timers, transactions];
        let named = Limits::FIELDS.into_iter().zip(values);
        named.filter_map(|(name, value)| Some((name, value.as_ref()?.0))).collect()
    }
}

impl Quota {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::List => cluster.read_only(|it| show(&all(it)?, format)),
            Action::Set { subject, changes } => {
                cluster.change(&[reach::Subject::Quotas], &[], |it| {
                    let request = Request::new(request::SET_QUOTA).field("subject", &subject);
                    it.call_all(&request.json(&changes.by_name()))?;
                    show(&of(it, &subject)?, format)
                })
            }
            Action::Delete { subject } => cluster.change(&[reach::Subject::Quotas], &[], |it| {
                if of(it, &subject)?.is_empty() {
                    return Err(Failure::not_found(format!("{subject} has no quota")));
                }
                it.call_all(&Request::new(request::DELETE_QUOTA).field("subject", &subject))?;
                let deleted = json!({ "deleted": subject.to_string() });
                format.done(&deleted, format_args!("deleted the quota of {subject}"))
            }),
        }
    }
}

/// A quota that all brokers have is there once. It has a remark only if it acts on none of them.
fn all(cluster: &mut Cluster) -> Outcome<Vec<ListedQuota>> {
    let mut all = BTreeMap::<String, Vec<ListedQuota>>::new();
    for (_, answer) in cluster.call_all(&Request::new(request::LIST_QUOTAS))? {
        for listed in answer.json::<Vec<ListedQuota>>()? {
            let known = all.entry(listed.subject.clone()).or_default();
            match known.iter_mut().find(|it| it.quota == listed.quota) {
                Some(same) => same.remark = same.remark.take().and(listed.remark),
                None => known.push(listed),
            }
        }
    }
    Ok(all.into_values().flatten().collect())
}

fn of(cluster: &mut Cluster, subject: &Subject) -> Outcome<Vec<ListedQuota>> {
    let subject = subject.to_string();
    Ok(all(cluster)?.into_iter().filter(|listed| listed.subject == subject).collect())
}

fn show(quotas: &[ListedQuota], format: Format) -> Outcome {
    let rows: Vec<Value> = quotas.iter().map(|listed| json!(listed)).collect();
    let remark = quotas.iter().any(|listed| listed.remark.is_some()).then_some("remark");
    let columns: Vec<_> = ["subject"].into_iter().chain(Limits::FIELDS).chain(remark).collect();
    format.list(&rows, &columns)
}
