//! Stores a send, or gives it the answer of the earlier send that it repeats.

use super::digest::Digest;
use super::limit::Examined;
use crate::broker::produce::send::{OwnedSend, SendOptions, Sent, store_forwarded};
use crate::broker::{BrokerResult, Context, Event, Service, Services};
use crate::model::{KeyDigest, TopicId, limits};
use crate::store::Entry;
use crate::wire::{batch, properties};
use bytes::Bytes;
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

type Keys = SmallVec<[Digest; 1]>;

#[derive(Default)]
pub(in crate::broker) struct Dedup {
    /// The keys of sends whose outcome is not back yet.
    pub(super) in_flight: BTreeSet<(TopicId, Digest)>,
    pub(super) examined: BTreeMap<TopicId, Examined>,
    /// Whether an entry that only expires keys is on its way to the log.
    pub(super) is_expiring: bool,
    pub(super) no_expiry_before: Duration,
}

impl Service for Dedup {
    fn start(_: &mut Context<'_>) -> Self {
        Self::default()
    }

    fn on_event(&mut self, _: &mut Context<'_>, event: &Event) {
        if let Event::TopicDeleted(topic) | Event::TopicChanged(topic) = event {
            self.examined.remove(topic);
        }
    }

    fn publish_usage(&self, cx: &Context<'_>) {
        self.publish(cx);
    }

    fn next_deadline(&self, cx: &Context<'_>) -> Option<Duration> {
        self.expiry_due(cx)
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.expire(cx);
    }
}

/// A digest of each message, from its properties and body. `None` if the send must be stored in any
/// case: a message has no unique key, or is sent again on purpose.
fn keys_of(send: &OwnedSend, digest: fn(&str, &[u8]) -> Option<Digest>) -> Option<Keys> {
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

fn unique_key_alone(text: &str, _body: &[u8]) -> Option<Digest> {
    properties::get(text, properties::UNIQUE_KEY).map(KeyDigest::of).map(Digest::of_key)
}

/// On the topic's shard: stores the send, unless it repeats an earlier one.
pub(in crate::broker) fn send_once(
    services: &mut Services,
    cx: &mut Context<'_>,
    send: OwnedSend,
) -> BrokerResult<()> {
    let Some(keys) = keys_of(&send, Digest::of) else {
        // Its keys are remembered all the same.
        services.dedup.check_room(cx, &send.topic)?;
        return store_forwarded(services, cx, send);
    };
    match keys_of(&send, unique_key_alone).and_then(|old| first_answer(cx, &send, &old)) {
        Some(first) => compare_with_log(cx, send, keys, first),
        None => return store_unless_seen(services, cx, send, keys),
    }
    Ok(())
}

/// A checkpoint of format 1 knows only the unique keys of the `first` send, so its records must
/// show whether this one repeats it. If they cannot be read, this one is stored.
fn compare_with_log(cx: &mut Context<'_>, send: OwnedSend, keys: Keys, first: Sent) {
    let plan = cx.store.entries_at(first.positions().collect(), 2 * limits::BODY_BYTES);
    cx.read(plan, move |_, cx, entries| {
        let key_of = |entry: Option<Bytes>| {
            let entry = entry?;
            let record = Entry::first(&entry)?.record()?;
            Digest::of(record.properties, record.body)
        };
        let stored = entries.ok().and_then(|all| all.into_iter().map(key_of).collect());
        match stored.as_ref() == Some(&keys) {
            true => cx.finish_send(send.ticket, Ok(first)),
            false => {
                send.forward(cx, |services, cx, send| store_unless_seen(services, cx, send, keys))
            }
        }
    });
}

fn store_unless_seen(
    services: &mut Services,
    cx: &mut Context<'_>,
    send: OwnedSend,
    keys: Keys,
) -> BrokerResult<()> {
    let topic = send.topic.id;
    if let Some(sent) = first_answer(cx, &send, &keys) {
        cx.finish_send(send.ticket, Ok(sent));
    } else if keys.iter().any(|&key| services.dedup.in_flight.contains(&(topic, key))) {
        // By then the first send is either remembered or refused.
        cx.after_appends(|_, cx| send.forward(cx, send_once));
    } else {
        services.dedup.check_room(cx, &send.topic)?;
        store_forwarded(services, cx, send)?;
        services.dedup.in_flight.extend(keys.iter().map(|&key| (topic, key)));
        // Deferred, since a half message is appended by a follow-up, which must come first.
        cx.defer(move |_, cx| {
            cx.after_appends(move |services, _| {
                for key in keys {
                    services.dedup.in_flight.remove(&(topic, key));
                }
            })
        });
    }
    Ok(())
}

/// A batch repeats only if its messages were stored one after the other in one queue, since no
/// other answer could describe them.
fn first_answer(cx: &Context<'_>, send: &OwnedSend, keys: &[Digest]) -> Option<Sent> {
    let window = send.topic.config.dedup_window()?;
    let find = |&key| {
        let seen = cx.state.dedup.keys.find(send.topic.id, key);
        seen.filter(|seen| seen.is_within(window, cx.store.clock().running(cx.now)))
    };
    let first = find(keys.first()?)?;
    let distance = |(index, key)| {
        let seen = find(key).filter(|seen| seen.queue == first.queue)?;
        (seen.stamp.queue_offset == first.stamp.queue_offset.plus(index)).then_some(())?;
        u32::try_from(seen.stamp.position.0.checked_sub(first.stamp.position.0)?).ok()
    };
    let later = keys.iter().enumerate().skip(1).map(distance).collect::<Option<_>>()?;
    let request = send.request();
    let key = properties::get(request.properties, properties::UNIQUE_KEY);
    let key = key.filter(|_| !request.is_batch).unwrap_or_default();
    let unique_key = SmallVec::from_slice(key.as_bytes());
    Some(Sent {
        queue: first.queue,
        topic: send.topic.id,
        stamp: first.stamp,
        unique_key,
        later,
        due: first.due,
        ..Sent::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;

    const KEY: (&str, &str) = (properties::UNIQUE_KEY, "a");

    #[test]
    fn a_repeat_that_comes_before_the_first_is_committed_gets_its_answer() {
        let half = [KEY, (properties::TRANSACTIONAL, "true"), (properties::PRODUCER_GROUP, "shop")];
        for pairs in [&[KEY][..], &half] {
            let shard = TestShard::new(&[("dedup.window", "60s")]);
            (0..2).for_each(|_| shard.start_send(pairs).unwrap());
            shard.commit();
            let positions: Vec<_> =
                shard.take_sent().into_iter().map(|it| it.unwrap().stamp.position).collect();
            assert_eq!(positions, [positions[0]; 2]);
        }
    }

    #[test]
    fn a_key_outlives_a_restart_and_ends_with_its_window() {
        let shard = TestShard::new(&[("dedup.window", "60s")]);
        let offset_after = |seconds| {
            shard.advance(Duration::from_secs(seconds));
            shard.restart();
            shard.send(&[KEY]).unwrap().stamp.queue_offset.0
        };
        assert_eq!([0, 59, 1].map(offset_after), [0, 0, 1]);
    }
}
