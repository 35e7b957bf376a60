//! `ringmq audit` prints the brokers' audit trails as one.

use super::failure::Outcome;
use super::position::past_moment;
use super::remote::Remote;
use super::table;
use crate::client::Request;
use crate::model::UnixMillis;
use crate::wire::audit::AuditRecord;
use crate::wire::codes::{request, response};
use serde_json::json;

const COLUMNS: [&str; 9] =
    ["at", "broker", "user", "from", "action", "subject", "outcome", "detail", "cause"];

#[derive(clap::Args)]
#[command(after_help = "\
It prints the newest records that match, oldest first. Under access control it takes a super user.

Examples:
  ringmq audit
  ringmq audit --since 2h --by alice
  ringmq audit --action acl --subject User:billing --json")]
pub struct Audit {
    /// Only from this time on: an age such as 2h, or a time such as 2030-01-31T09:30:00Z
    #[arg(long, value_name = "TIME", value_parser = past_moment)]
    since: Option<UnixMillis>,
    /// Only what this user has done
    #[arg(long, value_name = "USER")]
    by: Option<String>,
    /// Only actions that begin so, such as topic or user.create
    #[arg(long, value_name = "START")]
    action: Option<String>,
    /// Only subjects that hold this text
    #[arg(long, value_name = "TEXT")]
    subject: Option<String>,
    /// The most records to print
    #[arg(short = 'n', long, default_value = "1000", value_name = "N")]
    limit: usize,
    #[command(flatten)]
    remote: Remote,
}

impl Audit {
    pub fn run(self) -> Outcome {
        let request = Request::new(request::AUDIT_TRAIL)
            .field("since", self.since.unwrap_or(0))
            .field("by", self.by.unwrap_or_default())
            .field("action", self.action.unwrap_or_default())
            .field("subject", self.subject.unwrap_or_default())
            .field("most", self.limit);
        self.remote.connect()?.read_only(|cluster| {
            cluster.note_absent("its records are left out")?;
            let mut all = Vec::new();
            for node in cluster.brokers()? {
                let Some(answer) = cluster.find(&node, &request, response::NOT_SUPPORTED)? else {
                    super::output::note(format_args!("ringmq: {node} keeps no audit trail"));
                    continue;
                };
                let records = answer.json::<Vec<AuditRecord>>()?;
                all.extend(records.into_iter().map(|record| (record, node.name.clone())));
            }
            all.sort_by_key(|(record, _)| record.at);
            let row = |(record, broker): &(AuditRecord, String)| {
                let mut row = json!(record);
                (row["at"], row["broker"]) = (json!(table::time(record.at)), json!(broker));
                row
            };
            let newest = &all[all.len().saturating_sub(self.limit)..];
            self.remote.format.list(&Vec::from_iter(newest.iter().map(row)), &COLUMNS)
        })
    }
}
