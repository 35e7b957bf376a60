//! "Where is my message?"
//!
//! Nothing is kept for this. Every record of a message has its unique key: the timer or half
//! message, the message itself, each retry and the dead letter. The key index finds them all, and
//! each group's offsets and flights tell the rest.

mod fate;
mod search;
mod view;

pub use view::view_of;

use crate::broker::access::{Action, Principal, Resource};
use crate::broker::apply::kinds;
use crate::broker::{Broker, BrokerError, BrokerResult, Shard};
use crate::model::{KeyDigest, names};
use crate::store::{EntryKind, Plan};
use crate::wire::inspection::{MessageReport, MessageReports, MessageState, MessageView};
use crate::wire::properties::UNIQUE_KEY;
use search::Trace;
use std::collections::BTreeSet;

/// Either one lets a user see a topic with its messages, or a group.
pub const READ: &[Action] = &[Action::Sub, Action::Get];
/// A key that more messages have gives the newest ones.
const STORIES: usize = 20;
/// Those that the caller may not see count too.
const MESSAGES_TRACED: usize = 100;

impl Broker {
    /// `id` is an offset id, a unique key or a key. Topics and groups that the caller may not read
    /// are left out.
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
        topic.as_ref().map(|topic| topic.check_readable()).transpose()?;
        let (hits, is_cut) = self.find_hits(id, topic.as_deref()).await?;
        let (mut stories, mut told) =
            (MessageReports { has_more: is_cut, ..MessageReports::default() }, BTreeSet::new());
        for hit in hits.into_iter().rev() {
            let key = hit.record().property(UNIQUE_KEY).map(KeyDigest::of);
            if key.is_some_and(|key| !told.insert(key)) {
                continue;
            }
            if stories.messages.len() >= STORIES || told.len() > MESSAGES_TRACED {
                stories.has_more = true;
                break;
            }
            let traces = self.traces_of(hit).await?;
            let is_shown = |subject: &&Trace| {
                subject.topic.check_readable().is_ok()
                    && caller.may(READ, Resource::Topic(&subject.topic.name))
            };
            for subject in subjects(&traces).into_iter().rev().filter(is_shown).take(STORIES) {
                let mut story = self.story(subject, &traces).await?;
                story.groups.retain(|fate| caller.may(READ, Resource::Group(&fate.group)));
                stories.messages.push(story);
                self.next_turn().await;
            }
        }
        if stories.messages.is_empty() {
            return Err(BrokerError::NotFound(format!(
                "no message has the id or key {id:.200}; retention may have deleted it"
            )));
        }
        stories.messages.reverse();
        stories.messages.sort_by_key(|story| story.message.stored_at);
        Ok(stories)
    }

    async fn view(&self, trace: &Trace) -> BrokerResult<MessageView> {
        if !view::is_compressed(&trace.record()) {
            return Ok(view_of(&trace.record()));
        }
        let trace = trace.clone();
        let on_helper = move |_: &Shard| {
            let trace = trace.clone();
            Plan::OnDisk(Box::new(move |_| Ok(view_of(&trace.record()))))
        };
        self.read_on(self.home(), on_helper).await
    }

    async fn story(&self, subject: &Trace, traces: &[Trace]) -> BrokerResult<MessageReport> {
        let is_set_aside = |trace: &Trace| {
            &*trace.topic.name == names::UNSETTLED_TOPIC
                && (trace.position == subject.position || trace.ends(subject))
        };
        let state = match subject.kind {
            _ if traces.iter().any(is_set_aside) => MessageState::SetAside,
            kinds::TIMER if subject.is_open => MessageState::TimerWaiting,
            kinds::TIMER => MessageState::Recalled,
            kinds::HALF if subject.is_open => MessageState::TransactionOpen,
            kinds::HALF => MessageState::RolledBack,
            _ => MessageState::Stored,
        };
        let mut message = self.view(subject).await?;
        message.offset = message.offset.filter(|_| subject.kind == EntryKind::MESSAGE);
        Ok(MessageReport {
            message,
            state,
            due_at: subject.due,
            groups: match state {
                MessageState::Stored => self.fates(subject, traces).await?,
                _ => Vec::new(),
            },
        })
    }
}

/// The records that have a story of their own. There are several if a producer has sent the message
/// twice. If retention has taken them all, the first copy that is left stands in.
fn subjects(traces: &[Trace]) -> Vec<&Trace> {
    let is_superseded = |trace: &Trace| {
        traces.iter().any(|later| later.ends(trace) && later.topic.id == trace.topic.id)
    };
    let current = traces.iter().filter(|trace| !is_superseded(trace));
    let (copies, originals): (Vec<_>, Vec<_>) = current.partition(|trace| trace.is_copy());
    if originals.is_empty() { copies.into_iter().take(1).collect() } else { originals }
}

impl Shard {
    fn is_open(&self, trace: &Trace) -> bool {
        match trace.due {
            Some(due) if trace.kind == kinds::TIMER => {
                self.timers.is_waiting(trace.topic.id, due, trace.position)
            }
            _ => self.transactions.is_open(trace.position),
        }
    }
}
