//! Reads quotas, and compares them with a file's.

use super::step::{Action, Step, Work, differences};
use crate::broker::access::check_user_name;
use crate::cli::cluster::{ByName, Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::client::Request;
use crate::model::names;
use crate::wire::codes::{request, response};
use crate::wire::quotas::{ListedQuota, Quota, Subject};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

/// A limit that is left out does not apply.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct QuotaEntry {
    pub subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    send_rate: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    send_bytes: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_rate: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_bytes: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connections: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timers: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transactions: Option<u64>,
}

impl QuotaEntry {
    fn of(ListedQuota { subject, quota, .. }: ListedQuota) -> Self {
        let Quota {
            send_rate,
            send_bytes,
            read_rate,
            read_bytes,
            connections,
            timers,
            transactions,
        } = quota;
        Self {
            subject,
            send_rate,
            send_bytes,
            read_rate,
            read_bytes,
            connections,
            timers,
            transactions,
        }
    }

    fn limits(&self) -> Quota {
        let Self {
            send_rate,
            send_bytes,
            read_rate,
            read_bytes,
            connections,
            timers,
            transactions,
            ..
        } = *self;
        Quota { send_rate, send_bytes, read_rate, read_bytes, connections, timers, transactions }
    }

    /// With its subject as a broker would list it.
    pub fn normalized(&self) -> Outcome<Self> {
        let subject = self.subject.parse().map_err(Failure::usage)?;
        match &subject {
            Subject::Topic(name) => names::check_topic(name).map_err(Failure::usage)?,
            Subject::User(name) => check_user_name(name).map_err(Failure::usage)?,
        }
        match self.limits() == Quota::default() {
            true => Err(Failure::usage(format!("the quota of {subject} names no limit"))),
            false => Ok(Self { subject: subject.to_string(), ..self.clone() }),
        }
    }
}

pub struct Quotas {
    /// The brokers that have quotas at all.
    keepers: Vec<Node>,
    pub all: ByName<QuotaEntry>,
}

impl Quotas {
    pub fn read<'a>(
        cluster: &mut Cluster,
        brokers: impl Iterator<Item = &'a Node>,
    ) -> Outcome<Self> {
        let (mut keepers, mut all) = (Vec::new(), ByName::new());
        for node in brokers {
            let request = Request::new(request::LIST_QUOTAS);
            let Some(answer) = cluster.find(node, &request, response::NOT_SUPPORTED)? else {
                continue;
            };
            for entry in answer.json::<Vec<ListedQuota>>()?.into_iter().map(QuotaEntry::of) {
                all.entry(entry.subject.clone()).or_default().push((node.clone(), entry));
            }
            keepers.push(node.clone());
        }
        Ok(Self { keepers, all })
    }

    fn on_all(&self, request: Request) -> Work {
        Work::Calls(self.keepers.iter().map(|node| (node.clone(), request.clone())).collect())
    }

    pub fn plan(&self, entry: &QuotaEntry) -> Outcome<Vec<Step>> {
        if self.keepers.is_empty() {
            return Err(Failure::new("none of the brokers has quotas, which are ringmq's own"));
        }
        let (subject, on) = (&entry.subject, self.all.get(&entry.subject));
        let none = QuotaEntry { subject: subject.clone(), ..QuotaEntry::default() };
        let old = on.into_iter().flatten().map(|on| &on.1).find(|old| *old != entry);
        if old.is_none() && on.is_some_and(|on| on.len() == self.keepers.len()) {
            return Ok(Vec::new());
        }
        let action = if on.is_some() { Action::Change } else { Action::Create };
        let request = Request::new(request::SET_QUOTA).field("subject", subject);
        let work = self.on_all(request.json(&entry.limits()));
        Ok(vec![Step::new(
            action,
            "quota",
            subject,
            differences(old.unwrap_or(&none), entry),
            work,
        )])
    }

    pub fn deletion(&self, subject: &str) -> Work {
        self.on_all(Request::new(request::DELETE_QUOTA).field("subject", subject))
    }
}
