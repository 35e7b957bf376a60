//! `ringmq message` shows where a message is stored, and what each group has done with it.

use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::remote::Remote;
use super::{output, table};
use crate::client::Request;
use crate::wire::codes::{request, response};
use crate::wire::inspection::{MessageReport, MessageReports, MessageState};
use serde_json::{Value, json};

/// The JSON members of a report that hold a time.
const TIMES: [&str; 4] = ["sent_at", "stored_at", "due_at", "at"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq message 7F0000017D8218B4AAC2576D1C7E0000
  ringmq message order-17 --topic orders --json")]
pub struct Message {
    /// A message id, an offset id, or a key
    #[arg(value_name = "ID_OR_KEY")]
    id: String,
    /// Look only in this topic
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Message {
    pub fn run(self) -> Outcome {
        self.remote.connect()?.read_only(|cluster| self.show(cluster))
    }

    fn show(&self, cluster: &mut Cluster) -> Outcome {
        let mut request = Request::new(request::INSPECT_MESSAGE).field("id", &self.id);
        let brokers = match &self.topic {
            None => cluster.brokers()?,
            Some(topic) => {
                request = request.field("topic", topic);
                cluster.route(topic)?.into_iter().map(|(node, _)| node).collect()
            }
        };
        let mut reports = Vec::new();
        for node in &brokers {
            let answer = cluster.with(node, |broker| match broker.call(&request)? {
                answer
                    if [response::NOT_FOUND, response::NOT_SUPPORTED].contains(&answer.code()) =>
                {
                    Ok(answer)
                }
                answer => answer.success(),
            })?;
            if answer.code() == response::NOT_SUPPORTED {
                output::note(format_args!(
                    "ringmq: {node} is no ringmq broker, and was not searched"
                ));
            }
            let Ok(answer) = answer.success() else { continue };
            let MessageReports { messages, has_more } = answer.json()?;
            if has_more {
                output::note(format_args!(
                    "ringmq: {} may have older ones with this key",
                    node.name
                ));
            }
            reports.extend(messages.into_iter().map(|report| (&node.name, report)));
        }
        if reports.is_empty() {
            return Err(Failure::not_found(format!(
                "no message has the id or key {:?}: it was never stored, retention has deleted it, \
                 or its topic may not be read",
                self.id
            )));
        }
        reports.sort_by_key(|(_, report)| report.message.stored_at);
        let as_json = reports.iter().map(|(broker, report)| as_json(broker, report));
        if self.remote.format.json {
            return output::json(&as_json.collect::<Vec<_>>());
        }
        for (index, ((_, report), json)) in reports.iter().zip(as_json).enumerate() {
            if index > 0 {
                output::line("")?;
            }
            print(report, &json)?;
        }
        Ok(())
    }
}

/// Converts a report to JSON, with times in the format of the other commands.
fn as_json(broker: &str, report: &MessageReport) -> Value {
    let write_times = |object: &mut Value| {
        for key in TIMES {
            if let Some(time) = object.get_mut(key) {
                *time = json!(time.as_i64().and_then(table::time));
            }
        }
    };
    let mut json = json!(report);
    json["broker"] = broker.into();
    write_times(&mut json);
    json["groups"].as_array_mut().into_iter().flatten().for_each(write_times);
    json
}

fn print(report: &MessageReport, json: &Value) -> Outcome {
    let (message, text) = (&report.message, |key: &str| table::cell(&json[key]));
    let offset = message.offset.map(|offset| format!(", offset {offset}")).unwrap_or_default();
    let state = match report.state {
        MessageState::Stored if report.groups.is_empty() => {
            "stored; no group reads its topic".into()
        }
        MessageState::Stored => "stored".into(),
        MessageState::TimerWaiting => format!("its timer is waiting until {}", text("due_at")),
        MessageState::Recalled => "recalled before it was due".into(),
        MessageState::TransactionOpen => "its transaction is still open".into(),
        MessageState::RolledBack => "its transaction was rolled back".into(),
        MessageState::SetAside => "set aside: no check-back settled its transaction".into(),
    };
    let body = match &message.body {
        Some(start) if message.is_body_cut => format!("{start}… ({} bytes)", message.body_bytes),
        Some(whole) => whole.clone(),
        None => format!("({} bytes that are not text)", message.body_bytes),
    };
    let lines = [
        ("Message", text("id")),
        ("Offset id", text("offset_id")),
        (
            "Where",
            format!("topic {}, {}, queue {}{offset}", message.topic, text("broker"), message.queue),
        ),
        ("Sent", format!("{} from {}", text("sent_at"), message.sent_from)),
        ("Stored", text("stored_at")),
        ("Tag", text("tag")),
        ("Keys", text("keys")),
        ("Body", body),
        ("State", state),
    ];
    lines.iter().try_for_each(|(label, value)| output::line(format_args!("{label:<11}{value}")))?;
    let mut groups = json["groups"].as_array().cloned().unwrap_or_default();
    for group in &mut groups {
        group["state"] = table::cell(&group["state"]).replace('_', " ").into();
    }
    table::section(&groups, &["group", "state", "retries", "at", "detail"])
}
