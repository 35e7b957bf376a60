//! Checks a send, and appends it or passes it to the feature that it asks for.

use super::forward::OwnedSend;
use super::properties::{PropertyWriter, SendOptions};
use super::types::check_sent_type;
use super::{SendRequest, Sent, Ticket};
use crate::broker::catalog::Topic;
use crate::broker::produce::dedup::send_once;
use crate::broker::produce::timers::{
    TIMER, Timers, has_relative_delay, timer_properties, with_running_due,
};
use crate::broker::produce::transactions::send_half;
use crate::broker::quotas::admit_send;
use crate::broker::retention::check_room_for_send;
use crate::broker::shard::Completion;
use crate::broker::{BrokerError, BrokerResult, Context, Service, Services};
use crate::model::{LogPosition, QueueId, UnixMillis, limits, names};
use crate::store::{AppendBuffer, EntryKind, Envelope};
use crate::wire::batch;
use crate::wire::properties;
use crate::wire::record::{Record, Stamp, sys_flag};
use smallvec::SmallVec;
use std::sync::Arc;

/// The other bits describe the stored record, and are the broker's to set.
const CLIENT_FLAGS: i32 = sys_flag::COMPRESSED | sys_flag::MULTI_TAG | sys_flag::CODEC_MASK;

pub(in crate::broker) struct Sends {
    pub(super) properties: PropertyWriter,
    pub(super) queues_picked: u32,
}

impl Service for Sends {
    fn start(cx: &mut Context<'_>) -> Self {
        let properties = PropertyWriter::new(cx.settings, cx.layout.id, cx.startup.key_seed);
        Self { properties, queues_picked: 0 }
    }
}

pub(super) fn check_body(body: &[u8]) -> BrokerResult<()> {
    match (body.len(), limits::BODY_BYTES) {
        (0, _) => Err(BrokerError::BadMessage("the body is empty".into())),
        (bytes, limit) if bytes > limit => Err(BrokerError::BadMessage(format!(
            "the body takes {bytes} bytes; the limit is {limit}"
        ))),
        _ => Ok(()),
    }
}

/// A message with no key would never be superseded. RocketMQ refuses it too.
fn check_has_keys(topic: &Topic, request: &SendRequest<'_>) -> BrokerResult<()> {
    let has_key =
        |text| properties::get(text, properties::KEYS).is_some_and(|it| !it.trim().is_empty());
    let have_keys = match request.is_batch {
        true => {
            batch::items(request.body).map_while(Result::ok).all(|item| has_key(item.properties))
        }
        false => has_key(request.properties),
    };
    have_keys.then_some(()).ok_or_else(|| {
        BrokerError::BadMessage(format!(
            "topic {:?} is compacted, so each message needs a key",
            topic.name
        ))
    })
}

/// For a send that has come to its topic's shard.
pub(in crate::broker) fn store_forwarded(
    services: &mut Services,
    cx: &mut Context<'_>,
    send: OwnedSend,
) -> BrokerResult<()> {
    services.sends.store(cx, &mut services.timers, &send.topic, &send.request(), send.ticket)
}

impl Sends {
    /// `plain_only` names the kind of send, if it is one that a static topic does not take.
    pub(super) fn send(
        &mut self,
        cx: &mut Context<'_>,
        timers: &mut Timers,
        request: &SendRequest<'_>,
        ticket: Ticket,
        plain_only: Option<&str>,
    ) -> BrokerResult<()> {
        let Some(topic) = cx.catalog.find_topic(request.topic) else {
            return match names::is_reserved_topic(request.topic) {
                true => {
                    Err(BrokerError::NoPermission(format!("topic {:?} is reserved", request.topic)))
                }
                false => cx.catalog.topic(request.topic).map(drop),
            };
        };
        // Header fields reach the broker as text, but a batch holds its properties as bytes.
        if request.is_batch
            && let Some(body) = &batch::with_valid_text(request.body)
        {
            return self.send(cx, timers, &SendRequest { body, ..*request }, ticket, plain_only);
        }
        let ticket = admit_send(cx, request, ticket)?;
        if topic.mapping.is_some() {
            plain_only.map(|what| topic.check_plain(what)).transpose()?;
        } else if topic.config.dedup_window().is_some() {
            OwnedSend::new(topic.clone(), request, ticket).forward(cx, send_once);
            return Ok(());
        }
        self.store(cx, timers, topic, request, ticket)
    }

    /// Runs on the connection's shard, or on the topic's if the send was forwarded.
    pub fn store(
        &mut self,
        cx: &mut Context<'_>,
        timers: &mut Timers,
        topic: &Arc<Topic>,
        request: &SendRequest<'_>,
        ticket: Ticket,
    ) -> BrokerResult<()> {
        // A batch's own properties are dropped: each of its messages has its own.
        let options = SendOptions::of(if request.is_batch { "" } else { request.properties });
        if let Some(properties) = &options.without_spent(request.properties, request.sys_flag) {
            return self.store(cx, timers, topic, &SendRequest { properties, ..*request }, ticket);
        }
        let logic_queue = self.logic_queue_for(topic, request, &options)?;
        cx.catalog.check_takes_send(&topic.name, cx.settings)?;
        check_room_for_send(cx, topic)?;
        if topic.config.is_compacted() {
            check_has_keys(topic, request)?;
        }
        let queue = logic_queue.as_ref().map_or(request.queue, |it| it.link().queue.0.into());
        let record = self.record_of(topic, &SendRequest { queue, ..*request }, ticket)?;
        let answer = |sent: Sent| match &logic_queue {
            Some(it) => Sent { queue: QueueId(it.id), link_start: it.link().start(), ..sent },
            None => sent,
        };
        let complete = |sent| Completion::Send(ticket, answer(sent));
        if request.is_batch {
            return self.append_batch(cx, topic, &record, complete);
        }
        options.check_is_served(&topic.name)?;
        check_sent_type(cx.settings, topic, request.properties, &options)?;
        // A consumer's retry of a committed message still bears the mark.
        if options.is_transactional && !(options.has_delay && request.reconsume_count > 0) {
            return send_half(cx, OwnedSend::new(topic.clone(), request, ticket));
        }
        // A timed message waits outside its queue.
        if options.has_delay
            && let Some(due) = cx.settings.timers.due_time(request.properties, cx.now.wall)?
        {
            let properties = &timer_properties(record.properties, due, ticket.user)?;
            self.properties.check(properties)?;
            let mut record = Record { properties, ..record };
            if has_relative_delay(request.properties) {
                record = with_running_due(record, due, cx.store.clock(), cx.now);
            }
            if cx.layout.owns(topic.id) {
                return self.append_timer(cx, timers, topic, (&record, due), ticket);
            }
            // Only the topic's shard knows how many timers the sender has.
            let (topic, record) = (topic.clone(), record.to_vec());
            cx.tell(cx.layout.owner_of(topic.id), move |Services { sends, timers, .. }, cx| {
                let record = Record::decode(&record).expect("the broker has encoded it");
                // A drain may have begun while the send was on its way here.
                let appended = (cx.catalog.check_takes_send(&topic.name, cx.settings))
                    .and_then(|()| sends.append_timer(cx, timers, &topic, (&record, due), ticket));
                appended.unwrap_or_else(|error| cx.fail_send(ticket, Some(topic.id), error));
            });
            return Ok(());
        }
        self.append(cx, Envelope::new(EntryKind::MESSAGE, topic.id), &record, &options, complete);
        Ok(())
    }

    fn append_timer(
        &mut self,
        cx: &mut Context<'_>,
        timers: &mut Timers,
        topic: &Topic,
        (record, due): (&Record<'_>, UnixMillis),
        ticket: Ticket,
    ) -> BrokerResult<()> {
        let holder = timers.admit(cx, topic, ticket.user, record.encoded_len())?;
        let (envelope, options) =
            (Envelope::new(TIMER, topic.id), SendOptions::of(record.properties));
        self.append(cx, envelope, record, &options, |sent| {
            Completion::Then(Box::new(move |services, cx, outcome| {
                services.timers.arrived(cx, holder);
                cx.answer_send(ticket, Sent { due: Some(due), ..sent }, outcome);
            }))
        });
        Ok(())
    }

    /// Checks a send, and gives its record with the properties as they came.
    pub fn record_of<'a>(
        &mut self,
        topic: &'a Topic,
        request: &SendRequest<'a>,
        ticket: Ticket,
    ) -> BrokerResult<Record<'a>> {
        check_body(request.body)?;
        self.properties.check(request.properties)?;
        Ok(Record {
            queue: self.queue_for(topic, request.queue, ticket.is_one_way)?,
            user_flag: request.user_flag,
            stamp: Stamp::default(),
            sys_flag: request.sys_flag & CLIENT_FLAGS,
            born_time: request.born_time,
            born_host: request.born_host,
            store_host: request.store_host,
            reconsume_count: request.reconsume_count,
            half_position: LogPosition(0),
            body: request.body,
            topic: &topic.name,
            properties: request.properties,
        })
    }

    /// Appends a producer's record, with its properties in their stored form.
    #[inline]
    pub fn append(
        &mut self,
        cx: &mut Context<'_>,
        envelope: Envelope,
        record: &Record<'_>,
        options: &SendOptions<'_>,
        complete: impl FnOnce(Sent) -> Completion,
    ) {
        let (properties, indexed) = self.properties.write(record.properties, options);
        let record = Record { properties, ..*record };
        cx.append_sent(AppendBuffer::entry_bytes(record.encoded_len()), |appends| {
            appends.put_record(envelope, &record, &indexed);
            let key = indexed.unique_key.unwrap_or_default().as_bytes();
            complete(Sent {
                topic: envelope.topic,
                queue: record.queue,
                unique_key: SmallVec::from_slice(key),
                ..Sent::default()
            })
        });
    }
}

#[cfg(test)]
mod tests {
    use crate::broker::shard::testing::TestShard;

    #[test]
    fn a_send_is_answered_only_once_it_is_committed_and_gets_a_unique_key() {
        let shard = TestShard::new(&[]);
        shard.start_send(&[]).unwrap();
        assert!(shard.take_sent().is_empty());

        shard.commit();
        let first = shard.take_sent().remove(0).unwrap();
        shard.restart();
        let second = shard.send(&[]).unwrap();
        assert_eq!([&first, &second].map(|sent| sent.stamp.queue_offset.0), [0, 1]);
        assert!(!first.unique_key.is_empty() && first.unique_key != second.unique_key);
    }
}
