//! Gives a group its dead letters again, and no other group.
//!
//! A group that pulls reads its retry topic. One that pops asks only for its own topics, so each of
//! those gets a *replay topic* for that group, in which its pops look first. The consumer never sees
//! that name.

use super::claim::Claim;
use crate::broker::audit::{Action, Actor, Change, Outcome};
use crate::broker::catalog::Topic;
use crate::broker::consume::assignment::Mode;
use crate::broker::consume::filter::Filter;
use crate::broker::consume::pop::{PopOptions, PopRequest, Popped};
use crate::broker::{Broker, BrokerError, BrokerResult, NewEntry};
use crate::model::{QueueId, QueueOffset, limits, names};
use crate::store::{EntryKind, Envelope, Origin, QueueKey};
use crate::wire::properties::{self, RETRY_COUNTS, RETRY_TOPIC, UNIQUE_KEY};
use crate::wire::record::Record;
use crate::wire::retention::MOST_REPLAYED;
use std::sync::Arc;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

/// While replayed messages are unfinished, a pop waits no longer than this before it looks again.
pub const REPLAY_POLL_INTERVAL: Duration = Duration::from_secs(1);
const GROUP_BYTES_IN_NAME: usize = 80;

/// How a replay notes that a dead letter is dealt with. If a letter has a mark already, somebody else is at
/// work, and the request is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    Single,
    /// `Single`, but a letter with a mark is replayed again.
    SingleOrAgain,
    /// All before it in its queue are dealt with too, which takes no memory for each letter.
    WithEarlier,
}

/// The name, or its digest if it is too long.
fn shortened(name: &str, most_bytes: usize) -> String {
    match name.len() <= most_bytes {
        true => name.into(),
        false => format!("{:016x}", xxh3_64(name.as_bytes())),
    }
}

/// With the prefix of retry topics, they are treated as those are.
fn replay_prefix(group: &str) -> String {
    [names::RETRY_PREFIX, &shortened(group, GROUP_BYTES_IN_NAME), names::REPLAY_INFIX].concat()
}

fn replay_topic_name(group: &str, topic: &str) -> String {
    let prefix = replay_prefix(group);
    let topic = shortened(topic, limits::TOPIC_NAME_BYTES - prefix.len());
    prefix + &topic
}

fn first_queue(topic: &Topic) -> QueueKey {
    QueueKey { topic: topic.id, queue: QueueId(0) }
}

impl Broker {
    /// It exists from the first replay of one of the topic's messages to the group.
    pub fn replay_topic(&self, group: &str, topic: &str) -> Option<Arc<Topic>> {
        self.catalog().find_topic(&replay_topic_name(group, topic)).cloned()
    }

    pub(in crate::broker) async fn delete_replay_topics(&self, group: &str) -> BrokerResult<()> {
        let prefix = replay_prefix(group);
        let names: Vec<_> = (self.catalog().topics_after(&prefix).map(|topic| topic.name.clone()))
            .take_while(|name| name.starts_with(&prefix))
            .collect();
        for name in names {
            self.delete_topic(&name).await?;
        }
        Ok(())
    }

    /// Comes before a pop of `topic`, and does not wait. Returns the replay topic with what it has for
    /// this pop, or `None` if the group has finished all that was replayed.
    pub async fn pop_replayed(
        &self,
        options: PopOptions,
        topic: &Topic,
        request: &PopRequest,
    ) -> BrokerResult<Option<(Arc<Topic>, Popped)>> {
        let Some(replays) = self.replay_topic(&request.group, &topic.name) else { return Ok(None) };
        let (group, key) = (request.group.clone(), first_queue(&replays));
        let is_finished = self.query(self.owner_of(key.topic), move |services, cx| {
            Ok(services.progress.unconsumed(cx, &group, key).is_empty())
        });
        if is_finished.await? {
            return Ok(None);
        }
        topic.check_readable()?;
        // The group has taken each of them before, and a filter could only lose one.
        let (filter, hold) = (Filter::All, Duration::ZERO);
        let request =
            PopRequest { queue: None, filter, hold, starts_at_newest: false, ..request.clone() };
        let popped =
            self.pop_with(PopOptions { slack: hold, ..options }, &replays, request).await?;
        Ok(Some((replays, popped)))
    }

    async fn has_popped(&self, group: &Arc<str>, topic: &Topic) -> BrokerResult<bool> {
        let (group, queues, topic) = (group.clone(), topic.config.read_queues, topic.id);
        self.query(self.owner_of(topic), move |services, _| {
            let mut keys = (0..queues).map(|id| QueueKey { topic, queue: QueueId(id) });
            Ok(keys.any(|key| services.progress.popped_queue(&group, key).is_some()))
        })
        .await
    }

    /// The topic in which the group will find a replayed message of `origin`.
    async fn replay_target(&self, group: &Arc<str>, origin: &str) -> BrokerResult<Arc<Topic>> {
        let retry_topic = names::retry_topic(group);
        // `None` if no member has said what the group reads.
        let subscribed =
            self.catalog().subscriptions(group).map(|it| it.contains_key(&retry_topic));
        let is_subscribed = subscribed == Some(true);
        let origin = self.catalog().find_topic(origin).cloned();
        if let Some(origin) = origin
            && self.has_popped(group, &origin).await?
            // A push consumer that was set back to pulling has left its pops behind.
            && !(is_subscribed && self.mode(origin.id, group).await? == Mode::Pull)
        {
            let replays = self.ensure_topic(&replay_topic_name(group, &origin.name), 1).await?;
            // With an offset, the group holds them against retention.
            let key = first_queue(&replays);
            if self.committed_offset(group.clone(), key).await?.0.is_none() {
                self.commit_offset(group.clone(), key, QueueOffset(0)).await?;
            }
            return Ok(replays);
        }
        let retries = self.catalog().find_topic(&retry_topic).cloned();
        match retries {
            Some(it) if is_subscribed => Ok(it),
            Some(it)
                if subscribed.is_none()
                    && self.groups_with_offsets(it.id).await?.contains(group) =>
            {
                Ok(it)
            }
            _ => Err(BrokerError::BadParameter(format!(
                "group {group:?} neither pops the message's topic nor reads {retry_topic}; start a \
                 consumer, or use --to-topic, which replays to every group"
            ))),
        }
    }

    /// Each gets a fresh count of retries, and is marked once its copy is stored.
    pub async fn replay_dead_letters(
        &self,
        actor: &Actor,
        group: &str,
        letters: &[(QueueId, QueueOffset)],
        marking: Marking,
    ) -> BrokerResult<()> {
        if letters.len() > MOST_REPLAYED {
            let cause = format!("a request replays at most {MOST_REPLAYED} dead letters");
            return Err(BrokerError::BadParameter(cause));
        }
        let (topic, group) =
            (self.catalog().topic(&names::dead_letter_topic(group))?, group.into());
        // A tool asks so whether the broker can replay.
        if letters.is_empty() {
            return Ok(());
        }
        let mut ids = Vec::new();
        let replay_all = async {
            // A request that has come too late must not take the claim from the run that is ahead.
            self.marked_among(&topic, letters, marking).await?;
            let _claim = Claim::take(topic.id)?;
            let marked = self.marked_among(&topic, letters, marking).await?;
            for &(queue, offset) in letters {
                let key = topic.queue(queue.0.into())?;
                ids.push(self.replay_one(&group, key, offset).await?);
                match marking {
                    _ if marked.contains(&(queue, offset)) => {}
                    Marking::Single | Marking::SingleOrAgain => {
                        self.mark_dead_letters(&topic, &[(queue, offset)]).await?
                    }
                    Marking::WithEarlier => self.mark_before(key, offset.plus(1)).await?,
                }
            }
            Ok(())
        };
        let result = replay_all.await;
        let change = Change::new(Action::ReplayDeadLetters, format_args!("Group:{group}"));
        self.audit(actor, change.with(ids.join(" ")), Outcome::of(&result)).await;
        result
    }

    /// Those of the letters that were replayed or discarded. It fails if `marking` allows none.
    async fn marked_among(
        &self,
        topic: &Topic,
        letters: &[(QueueId, QueueOffset)],
        marking: Marking,
    ) -> BrokerResult<Vec<(QueueId, QueueOffset)>> {
        let (singles, mut marked) = (self.marked_dead_letters(topic.id).await?, Vec::new());
        for of_queue in letters.chunk_by(|one, next| one.0 == next.0) {
            let key = topic.queue(of_queue[0].0.0.into())?;
            let (end, _) = self.committed_offset(names::REPLAY_GROUP.into(), key).await?;
            let is_marked = |letter: &&(QueueId, QueueOffset)| {
                Some(letter.1) < end || singles.binary_search(letter).is_ok()
            };
            marked.extend(of_queue.iter().filter(is_marked).copied());
        }
        match marked.first().filter(|_| marking != Marking::SingleOrAgain) {
            None => Ok(marked),
            Some((_, offset)) => Err(BrokerError::BadParameter(format!(
                "another replay or a discard has dealt with the dead letter at offset {offset}"
            ))),
        }
    }

    /// Returns the message's id.
    async fn replay_one(
        &self,
        group: &Arc<str>,
        key: QueueKey,
        at: QueueOffset,
    ) -> BrokerResult<String> {
        let stored = self.record_in_queue(key, at).await?;
        let letter = stored.as_deref().and_then(Record::decode).ok_or_else(|| {
            BrokerError::NotFound(format!("queue {} has no dead letter at offset {at}", key.queue))
        })?;
        let target = self.replay_target(group, letter.property(RETRY_TOPIC).unwrap_or("")).await?;
        let properties = &mut String::new();
        properties::push_all_but(properties, letter.properties, &RETRY_COUNTS);
        let (queue, topic) = (QueueId(0), &*target.name);
        let copy = Record { queue, topic, reconsume_count: 0, properties, ..letter }.to_vec();
        let envelope = Envelope::new(EntryKind::MESSAGE, target.id);
        self.ask(self.home(), move |_, cx, reply| {
            let copy = Record::decode(&copy).expect("the broker has encoded it");
            cx.append(Origin::Retry, &[NewEntry::Record(envelope, copy)], |_, cx, stored| {
                reply.send(cx, stored.map(drop).map_err(Into::into))
            });
        })
        .await?;
        Ok(letter.property(UNIQUE_KEY).map_or_else(|| format!("@{at}"), String::from))
    }

    /// Marks all dead letters before `end`. The mark never moves back.
    pub async fn mark_before(&self, key: QueueKey, end: QueueOffset) -> BrokerResult<()> {
        let group = names::REPLAY_GROUP;
        self.put_group(group, |old| Ok(old.cloned().unwrap_or_default())).await?;
        match self.committed_offset(group.into(), key).await?.0 < Some(end) {
            true => self.commit_offset(group.into(), key, end).await,
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_names_make_legal_and_different_replay_topics() {
        let (group, topic) = ("g".repeat(GROUP_BYTES_IN_NAME), "t".repeat(126));
        let all = [(&*group, "a"), (&group, "b"), (&"g".repeat(255), "a")]
            .map(|(group, end)| replay_topic_name(group, &format!("{topic}{end}")));
        assert!(all.iter().all(|name| names::check_topic(name).is_ok()));
        assert!(all[0] != all[1] && all[0] != all[2]);
    }
}
