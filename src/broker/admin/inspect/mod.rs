//! "Where is my message?"
//!
//! Nothing is kept for this. Every record of a message has its unique key: the timer or half
//! message, the message itself, each retry and the dead letter. The key index finds them all, and
//! each group's offsets and pops tell the rest.

mod by_time;
mod delivery;
mod search;
mod view;

pub use by_time::{TimeCursor, TimeScan};
pub use view::{plain_body, view_of};

use crate::broker::access::{Action, Principal, Resource};
use crate::broker::produce::timers::TIMER;
use crate::broker::produce::transactions::HALF;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, Services};
use crate::model::{KeyDigest, names};
use crate::store::{EntryKind, Plan};
use crate::wire::inspection::{MessageReport, MessageReports, MessageState, MessageView};
use crate::wire::properties::UNIQUE_KEY;
use bytes::Bytes;
use search::FoundRecord;
use std::collections::BTreeSet;

/// Either one lets a user see a topic with its messages, or a group.
pub const READ: &[Action] = &[Action::Sub, Action::Get];
/// A key that more messages have gives the newest ones.
const REPORTS: usize = 20;
/// A retry whose first topic the caller may not read counts too.
const MESSAGES_SEARCHED: usize = 100;

impl Broker {
    /// `id` is an offset id, a unique key or a key. Topics and groups that the caller may not read
    /// are left out. A topic's permission stops its consumers, and not this.
    pub async fn inspect(
        &self,
        id: &str,
        topic: Option<&str>,
        caller: &Principal,
    ) -> BrokerResult<MessageReports> {
        let id = id.trim();
        if id.is_empty() {
            return Err(BrokerError::BadParameter("give a message id or a key".into()));
        }
        topic.map(|name| caller.check(READ, Resource::Topic(name))).transpose()?;
        let topic = topic.map(|name| self.catalog().topic(name)).transpose()?;
        let (hits, is_cut) = self.find_hits(id, topic.as_deref(), caller).await?;
        let (mut reports, mut reported) =
            (MessageReports { has_more: is_cut, ..MessageReports::default() }, BTreeSet::new());
        for hit in hits.into_iter().rev() {
            let key = hit.record().property(UNIQUE_KEY).map(KeyDigest::of);
            if key.is_some_and(|key| !reported.insert(key)) {
                continue;
            }
            if reports.messages.len() >= REPORTS || reported.len() > MESSAGES_SEARCHED {
                reports.has_more = true;
                break;
            }
            let records = self.records_of(hit).await?;
            let is_shown =
                |subject: &&FoundRecord| caller.may(READ, Resource::Topic(&subject.topic.name));
            for subject in subjects(&records).into_iter().rev().filter(is_shown).take(REPORTS) {
                let mut report = self.report(subject, &records).await?;
                report.groups.retain(|status| caller.may(READ, Resource::Group(&status.group)));
                reports.messages.push(report);
                self.next_turn().await;
            }
        }
        if reports.messages.is_empty() {
            let cause = match caller.name() {
                _ if reports.has_more => " among the newest that were searched; name its topic",
                Some(_) => "; retention may have deleted it, or you may not read its topic",
                None => "; retention may have deleted it",
            };
            return Err(BrokerError::NotFound(format!(
                "no message has the id or key {id:.200}{cause}"
            )));
        }
        reports.messages.reverse();
        reports.messages.sort_by_key(|report| report.message.stored_at);
        Ok(reports)
    }

    /// The record with an offset id, if the caller may read its topic.
    pub async fn record_with_id(&self, offset_id: &str, caller: &Principal) -> BrokerResult<Bytes> {
        let found = self.found_by_offset_id(offset_id).await?;
        let found = found.filter(|it| caller.may(READ, Resource::Topic(&it.topic.name)));
        let cause = || format!("no message has the offset id {offset_id:.200}");
        found.map(|found| found.bytes).ok_or_else(|| BrokerError::NotFound(cause()))
    }

    async fn view(&self, stored: &FoundRecord) -> BrokerResult<MessageView> {
        if !view::is_compressed(&stored.record()) {
            return Ok(view_of(&stored.record()));
        }
        let stored = stored.clone();
        let on_helper = move |_: &Services, _: &Context<'_>| {
            let stored = stored.clone();
            Plan::OnDisk(Box::new(move |_| Ok(view_of(&stored.record()))))
        };
        self.read_on(self.home(), on_helper).await
    }

    async fn report(
        &self,
        subject: &FoundRecord,
        records: &[FoundRecord],
    ) -> BrokerResult<MessageReport> {
        let is_set_aside = |stored: &FoundRecord| {
            &*stored.topic.name == names::UNSETTLED_TOPIC
                && (stored.position == subject.position || stored.ends(subject))
        };
        let state = match subject.kind {
            _ if records.iter().any(is_set_aside) => MessageState::SetAside,
            TIMER if subject.is_open => MessageState::TimerWaiting,
            TIMER => MessageState::Recalled,
            HALF if subject.is_open => MessageState::TransactionOpen,
            HALF => MessageState::RolledBack,
            _ => MessageState::Stored,
        };
        let mut message = self.view(subject).await?;
        message.offset = message.offset.filter(|_| subject.kind == EntryKind::MESSAGE);
        Ok(MessageReport {
            message,
            state,
            due_at: subject.due,
            groups: match state {
                MessageState::Stored => self.statuses(subject, records).await?,
                _ => Vec::new(),
            },
        })
    }
}

/// The records that have a report of their own. There are several if a producer has sent the message
/// twice. If retention has taken them all, the first copy that is left stands in.
fn subjects(records: &[FoundRecord]) -> Vec<&FoundRecord> {
    let is_superseded = |stored: &FoundRecord| {
        records.iter().any(|later| later.ends(stored) && later.topic.id == stored.topic.id)
    };
    let current = records.iter().filter(|stored| !is_superseded(stored));
    let (copies, originals): (Vec<_>, Vec<_>) = current.partition(|stored| stored.is_copy());
    if originals.is_empty() { copies.into_iter().take(1).collect() } else { originals }
}

/// Whether a timer or a half message still waits.
fn is_open(services: &Services, cx: &Context<'_>, stored: &FoundRecord) -> bool {
    match stored.due {
        Some(due) if stored.kind == TIMER => {
            cx.state.timers.is_waiting(stored.topic.id, due, stored.position)
        }
        _ => services.transactions.is_open(cx, stored.position),
    }
}
