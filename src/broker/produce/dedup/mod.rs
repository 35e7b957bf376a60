//! De-duplication of retried sends, on topics that have the attribute `dedup.window`.
//!
//! Every send to such a topic passes through the topic's shard. That shard learns unique keys from
//! the records that it applies, so de-duplication writes nothing to the log.

mod digest;
mod memory;

use crate::broker::apply::kinds;
use crate::broker::produce::send::{OwnedSend, SendOptions, Sent};
use crate::broker::{BrokerResult, Shard};
use crate::model::{KeyDigest, LogPosition, TopicId, limits};
use crate::store::{Entry, Envelope, Origin, Snapshot};
use crate::wire::{batch, properties};
use bytes::Bytes;
use digest::digest_of;
use memory::{Memory, Seen};
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::time::Duration;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const KEYS_PER_ENTRY: usize = 1024;

type Keys = SmallVec<[KeyDigest; 1]>;

#[derive(Default)]
pub(in crate::broker) struct Dedup {
    memory: Memory,
    /// Keys of sends whose outcome is not back yet.
    in_flight: BTreeSet<(TopicId, KeyDigest)>,
    sweep_due: Option<Duration>,
}

impl Dedup {
    pub(in crate::broker) fn remove_topic(&mut self, topic: TopicId) {
        self.memory.remove_topic(topic);
    }

    pub(in crate::broker) fn next_deadline(&self) -> Option<Duration> {
        self.sweep_due
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let topics = self.memory.share();
        Box::new(move |out| {
            for (topic, seen) in &topics {
                let mut rest = seen.iter().peekable();
                while rest.peek().is_some() {
                    let part: Vec<_> = rest.by_ref().take(KEYS_PER_ENTRY).collect();
                    let payload = postcard::to_stdvec(&part).expect("numbers always encode");
                    out.put(Envelope::new(kinds::SEEN_KEYS, *topic), &payload)?;
                }
            }
            Ok(())
        })
    }
}

/// A digest of each message, from its properties and body. `None` if the send must be stored in any
/// case: a message has no unique key, or is sent again on purpose.
fn keys_of(send: &OwnedSend, digest: fn(&str, &[u8]) -> Option<KeyDigest>) -> Option<Keys> {
    let key_of =
        |text, body| digest(text, body).filter(|_| !SendOptions::of(text).was_stored_before());
    match send.request() {
        request if request.reconsume_count > 0 => None,
        request if request.is_batch => {
            let items = batch::items(request.body).take(limits::BATCH_MESSAGES + 1);
            items
                .map(|item| item.ok().and_then(|item| key_of(item.properties, item.body)))
                .collect()
        }
        request => key_of(request.properties, request.body).map(|key| Keys::from([key])),
    }
}

fn unique_key_alone(text: &str, _body: &[u8]) -> Option<KeyDigest> {
    properties::get(text, properties::UNIQUE_KEY).map(KeyDigest::of)
}

impl Shard {
    /// On the topic's shard: stores the send, unless it repeats an earlier one.
    pub(in crate::broker) fn send_once(&mut self, send: OwnedSend) -> BrokerResult<()> {
        let Some(keys) = keys_of(&send, digest_of) else {
            return self.store_send(&send.topic, &send.request(), send.ticket);
        };
        match keys_of(&send, unique_key_alone).and_then(|old| self.first_answer(&send, &old)) {
            Some(first) => self.compare_with_log(send, keys, first),
            None => return self.store_unless_seen(send, keys),
        }
        Ok(())
    }

    /// A checkpoint of format 1 knows only the unique keys of the `first` send, so its records must
    /// show whether this one repeats it. If they cannot be read, this one is stored.
    fn compare_with_log(&mut self, send: OwnedSend, keys: Keys, first: Sent) {
        let plan = self.store.entries_at(first.positions().collect(), 2 * limits::BODY_BYTES);
        self.read(plan, move |shard, entries| {
            let key_of = |entry: Option<Bytes>| Some(Seen::of(&Entry::first(&entry?)?)?.key);
            let stored = entries.ok().and_then(|all| all.into_iter().map(key_of).collect());
            match stored.as_ref() == Some(&keys) {
                true => shard.finish_send(send.ticket, Ok(first)),
                false => {
                    shard.forward_send(send, |shard, send| shard.store_unless_seen(send, keys))
                }
            }
        });
    }

    fn store_unless_seen(&mut self, send: OwnedSend, keys: Keys) -> BrokerResult<()> {
        let topic = send.topic.id;
        if let Some(sent) = self.first_answer(&send, &keys) {
            self.finish_send(send.ticket, Ok(sent));
        } else if keys.iter().any(|&key| self.dedup.in_flight.contains(&(topic, key))) {
            // By then the first send is either remembered or refused.
            self.append(Origin::Broker, None, &[], |shard, _| {
                shard.forward_send(send, Self::send_once)
            });
        } else {
            self.store_send(&send.topic, &send.request(), send.ticket)?;
            self.dedup.in_flight.extend(keys.iter().map(|&key| (topic, key)));
            self.append(Origin::Broker, None, &[], move |shard, _| {
                for key in keys {
                    shard.dedup.in_flight.remove(&(topic, key));
                }
            });
        }
        Ok(())
    }

    /// A batch repeats only if its messages were stored one after the other in one queue, since no
    /// other answer could describe them.
    fn first_answer(&self, send: &OwnedSend, keys: &[KeyDigest]) -> Option<Sent> {
        let window = send.topic.config.dedup_window()?;
        let find = |&key| {
            let seen = self.dedup.memory.find(send.topic.id, key);
            seen.filter(|seen| seen.is_within(window, self.now.wall))
        };
        let first = find(keys.first()?)?;
        let distance = |(index, key)| {
            let seen = find(key).filter(|seen| seen.queue == first.queue)?;
            (seen.queue_offset == first.queue_offset.plus(index)).then_some(())?;
            u32::try_from(seen.position.0.checked_sub(first.position.0)?).ok()
        };
        let later = keys.iter().enumerate().skip(1).map(distance).collect::<Option<_>>()?;
        let request = send.request();
        let key = properties::get(request.properties, properties::UNIQUE_KEY);
        let key = key.filter(|_| !request.is_batch).unwrap_or_default();
        let unique_key = SmallVec::from_slice(key.as_bytes());
        let timer = first.due.map(|due| (send.topic.id, due));
        Some(Sent {
            queue: first.queue,
            stamp: first.stamp(),
            unique_key,
            later,
            timer,
            ..Sent::default()
        })
    }

    /// For each entry of a topic with this window.
    pub(in crate::broker) fn remember_send(
        &mut self,
        at: LogPosition,
        entry: &Entry<'_>,
        window: Duration,
    ) {
        // The first answer would now name a message that is never delivered.
        if let Some(sent) = entry.settles()
            && [kinds::ROLLBACK, kinds::RECALL].contains(&entry.kind())
        {
            return self.dedup.memory.void(entry.topic(), sent, at);
        }
        // An entry that settles another is the broker's own copy of a message.
        let Some(seen) = entry.settles().is_none().then(|| Seen::of(entry)).flatten() else {
            return;
        };
        let earlier = self.dedup.memory.find(entry.topic(), seen.key);
        if !earlier.is_some_and(|earlier| earlier.is_within(window, seen.store_time)) {
            self.remember(entry.topic(), seen);
        }
    }

    pub(in crate::broker) fn restore_seen_keys(
        &mut self,
        topic: TopicId,
        payload: &[u8],
    ) -> Option<()> {
        let keys: Vec<Seen> = postcard::from_bytes(payload).ok()?;
        keys.into_iter().for_each(|seen| self.remember(topic, seen));
        Some(())
    }

    fn remember(&mut self, topic: TopicId, seen: Seen) {
        self.dedup.memory.push(topic, seen);
        self.dedup.sweep_due.get_or_insert(self.now.uptime + SWEEP_INTERVAL);
    }

    pub(in crate::broker) fn forget_old_keys(&mut self) {
        let (dedup, catalog, now) = (&mut self.dedup, &self.catalog, self.now);
        if dedup.sweep_due.take_if(|due| *due <= now.uptime).is_none() {
            return;
        }
        let window_of = |topic| catalog.topic_by_id(topic)?.config.dedup_window();
        let is_done = dedup.memory.sweep(window_of, now.wall);
        let pause = if is_done { SWEEP_INTERVAL } else { Duration::from_millis(1) };
        dedup.sweep_due = (!dedup.memory.is_empty()).then_some(now.uptime + pause);
    }
}
