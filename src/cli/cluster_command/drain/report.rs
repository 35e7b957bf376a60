//! Reports a drain's progress and its verdict to the user.

use super::membership::TIME_TO_RETURN;
use crate::cli::cluster_command::apache;
use crate::cli::cluster_command::work::{Backlog, Kind, RemainingWork};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output;
use crate::cli::table::{self, Format};
use crate::model::names::DEAD_LETTER_PREFIX;
use serde_json::{Value, json};

/// The most items of a list that are printed.
const NAMED: usize = 20;

pub struct Report {
    pub broker: String,
    pub is_ringmq: bool,
    pub work: RemainingWork,
    /// The backlogs that are not abandoned, largest first.
    pub waiting_for: Vec<Backlog>,
    /// The queues of static topics that it leads, or still holds a part of.
    pub static_queues: usize,
    pub sole_topics: Vec<String>,
    pub abandons_topics: bool,
    pub abandons_offline_groups: bool,
    /// Producers may still send, and the broker would not refuse them.
    pub has_stale_routes: bool,
    pub is_safe: bool,
}

pub fn sole(topics: &[String]) -> String {
    let more = topics.len().checked_sub(NAMED + 1).map(|more| format!(" and {} more", more + 1));
    format!(
        "no other broker serves {}{}: add each elsewhere with `ringmq topic create`, or pass \
         --abandon topics",
        topics[..topics.len().min(NAMED)].join(", "),
        more.unwrap_or_default()
    )
}

/// What the user must do about a backlog that will not shrink by itself.
fn remedy(
    Backlog { kind, topic, group, online, .. }: &Backlog,
    abandons_offline: bool,
) -> Option<String> {
    Some(match (kind, group) {
        (Kind::Unread, _) => {
            format!("no group reads {topic}: consume it with a group, or pass --abandon unread")
        }
        (Kind::DeadLetters, _) => {
            let group = topic.strip_prefix(DEAD_LETTER_PREFIX).unwrap_or(topic);
            format!(
                "group {group} has dead letters: `ringmq dlq replay {group}`, or pass --abandon \
                 dead-letters"
            )
        }
        (_, Some(group)) if *online == Some(false) && abandons_offline => {
            let seconds = TIME_TO_RETURN.as_secs();
            format!("group {group} has lost its members: waiting {seconds} s for their return")
        }
        (_, Some(group)) if *online == Some(false) => format!(
            "group {group} is behind on {topic} and has no member: start one, or pass --abandon \
             offline-groups"
        ),
        _ => return None,
    })
}

impl Report {
    /// Whether this one scan found nothing left to wait for.
    pub fn is_done(&self) -> bool {
        let RemainingWork { is_draining, timers, transactions, waiting_retries, .. } = self.work;
        is_draining
            && timers + transactions + waiting_retries == 0
            && self.waiting_for.is_empty()
            && (self.sole_topics.is_empty() || self.abandons_topics)
            && !self.has_stale_routes
    }

    fn unseen(&self) -> &'static [&'static str] {
        if self.is_ringmq { &[] } else { &apache::UNSEEN }
    }

    fn largest_backlogs(&self) -> &[Backlog] {
        &self.waiting_for[..self.waiting_for.len().min(NAMED)]
    }

    fn as_json(&self) -> Value {
        let work = &self.work;
        let backlog = work.backlogs.iter().filter(|backlog| backlog.kind == Kind::Backlog);
        json!({
            "broker": self.broker,
            "draining": work.is_draining,
            "safe": self.is_safe,
            "backlog": work.total(Kind::Backlog),
            "in_flight": backlog.map(|backlog| backlog.in_flight).sum::<u64>(),
            "timers": work.timers,
            "last_timer_due_at": work.last_timer_due.and_then(table::time),
            "transactions": work.transactions,
            "retries": work.total(Kind::Retries),
            "dead_letters": work.total(Kind::DeadLetters),
            "unread": work.total(Kind::Unread),
            "static_queues": self.static_queues,
            "sole_topics": self.sole_topics,
            "stale_routes": self.has_stale_routes,
            "waiting_for": self.largest_backlogs(),
            "unseen": self.unseen(),
        })
    }

    fn as_line(&self) -> String {
        let json = self.as_json();
        let count = |key: &str| format!("{} {}", key.replace('_', " "), json[key]);
        let counts = ["backlog", "in_flight", "timers", "transactions", "retries"];
        let counts: Vec<_> =
            counts.into_iter().chain(["dead_letters", "unread"]).map(count).collect();
        let due = json["last_timer_due_at"].as_str().map(|at| format!("; last timer due at {at}"));
        format!("{}: {}{}", self.broker, counts.join(", "), due.unwrap_or_default())
    }

    fn notes(&self) -> Vec<String> {
        let remedy = |backlog| remedy(backlog, self.abandons_offline_groups);
        let mut notes: Vec<_> = self.largest_backlogs().iter().filter_map(remedy).collect();
        if !self.sole_topics.is_empty() && !self.abandons_topics {
            notes.push(sole(&self.sole_topics));
        }
        if self.has_stale_routes {
            let seconds = apache::STALE_ROUTES.as_secs();
            notes.push(format!("producers may have old routes: waiting for {seconds} s of quiet"));
        }
        notes.extend(self.unseen().iter().map(|fact| format!("on Apache RocketMQ, {fact}")));
        notes
    }
}

/// Prints only what has changed.
pub struct Printer {
    format: Format,
    is_name_server: bool,
    last: Value,
    notes: Vec<String>,
}

impl Printer {
    pub fn new(format: Format, is_name_server: bool) -> Self {
        Self { format, is_name_server, last: Value::Null, notes: Vec::new() }
    }

    pub fn progress(&mut self, report: &Report) -> Outcome {
        let shown = if self.format.json { report.as_json() } else { report.as_line().into() };
        if shown != self.last {
            self.format.done(&shown, table::cell(&shown))?;
            self.last = shown;
        }
        let notes = report.notes();
        for note in notes.iter().filter(|note| !self.notes.contains(note)) {
            output::note(format_args!("ringmq: {note}"));
        }
        self.notes = notes;
        Ok(())
    }

    pub fn verdict(&self, report: &Report) -> Outcome {
        let Report { broker, work, .. } = report;
        if !report.is_safe {
            let behind = report.waiting_for.iter().find_map(|backlog| backlog.group.as_ref());
            let cause = match behind {
                _ if !work.is_draining => ": it takes messages".into(),
                Some(group) => format!(" yet: group {group} is furthest behind"),
                None if report.is_done() && report.static_queues > 0 => {
                    ": static topics still name it, until a drain has run to its end".into()
                }
                None => " yet".into(),
            };
            return Err(Failure::new(format!("{broker} is not safe to switch off{cause}")));
        }
        if self.format.json {
            return Ok(());
        } else if self.is_name_server {
            return output::line(format_args!(
                "{broker} is drained, and must keep running as the name server"
            ));
        }
        let is_whole =
            work.backlogs.is_empty() && report.sole_topics.is_empty() && report.static_queues == 0;
        let loss = if is_whole { "" } else { ", and what you abandoned is lost with it" };
        let caveat = if report.is_ringmq { "" } else { ", as far as Apache RocketMQ shows" };
        output::line(format_args!("{broker} is safe to switch off{caveat}{loss}"))
    }
}
