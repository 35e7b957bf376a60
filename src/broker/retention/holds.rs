//! Which groups hold a topic's messages, and from where.
//!
//! A group's offset is its first unfinished message, also where it pops. So one offset covers what
//! is unread, in flight and waiting to be delivered again. A pulled message that has failed is a
//! timer, and then a message of the group's retry topic, which the group holds like any other.

use crate::broker::Context;
use crate::broker::catalog::{MessageModel, Topic};
use crate::broker::consume::progress::Progress;
use crate::model::{QueueId, QueueOffset, names};
use crate::store::{Hold, QueueKey};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The groups that read the topic, and whose holds count unless they are released.
pub(super) fn readers(cx: &Context<'_>, progress: &Progress, topic: &Topic) -> BTreeSet<Arc<str>> {
    // The model is unknown for a group of format 1 that has not connected since. It may broadcast.
    // An offset holds in any case, or one stray broadcasting member would cost a group its backlog.
    // Those that only broadcast commit none.
    let clusters =
        |group: &&Arc<str>| cx.catalog.message_model(group) == Some(MessageModel::Clustering);
    // A group's first retry may come when it has stopped, and has never read its retry topic.
    let owner: Option<Arc<str>> = topic.name.strip_prefix(names::RETRY_PREFIX).map(Arc::from);
    let subscribers = cx.catalog.subscribers(&topic.name).chain(&owner).filter(clusters);
    let holds = |group: &&Arc<str>| {
        cx.catalog.find_group(group).is_some()
            && !names::TOOL_GROUPS.contains(&&***group)
            && ***group != *names::REPLAY_GROUP
    };
    progress.groups_of(topic.id).chain(subscribers).filter(holds).cloned().collect()
}

pub(super) fn holds_on(cx: &Context<'_>, progress: &Progress, topic: &Topic) -> Vec<Hold> {
    let (readers, read_queues) = (readers(cx, progress, topic), topic.config.read_queues);
    // The group that failed a dead letter holds it once, even if it reads its dead letters.
    let owner = topic.name.strip_prefix(names::DEAD_LETTER_PREFIX);
    let is_held = |group: &&Arc<str>| {
        owner != Some(group)
            && !cx.state.retention.released.contains(&(topic.id, Arc::clone(group)))
    };
    let hold = |group: &Arc<str>| {
        let offset = progress.offsets_in(topic.id, group);
        // No group can pass the messages of a queue that has been removed.
        let from = move |queue: QueueId| match queue.0 < read_queues {
            true => offset(queue).unwrap_or_default(),
            false => QueueOffset(u64::MAX),
        };
        Hold { group: group.clone(), from: Box::new(from) }
    };
    let mut holds: Vec<_> = readers.iter().filter(is_held).map(hold).collect();
    holds.extend(hold_on_dead_letters(cx, progress, topic, &readers));
    holds
}

/// Dead letters are held in the name of the group that failed them, until they are replayed,
/// discarded or consumed.
fn hold_on_dead_letters(
    cx: &Context<'_>,
    progress: &Progress,
    topic: &Topic,
    readers: &BTreeSet<Arc<str>>,
) -> Option<Hold> {
    let group: Arc<str> = topic.name.strip_prefix(names::DEAD_LETTER_PREFIX)?.into();
    let finishers = readers.iter().cloned().chain([names::REPLAY_GROUP.into()]);
    let offsets: Vec<_> = finishers.map(|group| progress.offsets_in(topic.id, &group)).collect();
    let (topic, marks, firsts) =
        (topic.id, cx.state.retention.marks.clone(), cx.store.first_offsets(topic.id));
    let from = move |queue: QueueId| {
        let passed = offsets.iter().filter_map(|offset| offset(queue));
        let mut from =
            passed.chain(firsts.get(queue.0 as usize).copied()).max().unwrap_or_default();
        while marks.contains(&(QueueKey { topic, queue }, from)) {
            from = from.plus(1);
        }
        from
    };
    Some(Hold { group, from: Box::new(from) })
}
