//! What a Remoting client sends back about the messages that it has popped.

use crate::{Check, texts};
use base64::prelude::{BASE64_STANDARD, Engine};
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pop::{MAX_ACKS, PopRequest, Receipt};
use ringmq::broker::{Broker, BrokerResult};
use ringmq::model::QueueOffset;
use ringmq::wire::pop::{BatchAck, Handle, QueueAcks};
use std::time::Duration;
use support::simulation::{Message, World};

pub const HANDLES: Check = Check { run: read_handle, seeds: || texts(&[HANDLE]) };
pub const BATCHES: Check = Check { run: acknowledge, seeds: || texts(&BATCH_ACKS) };

const HANDLE: &str = "0 1800000000000 30000 999 0 broker-a 0 7";
const BATCH_ACKS: [&str; 2] = [
    r#"{"acks":[{"c":"workers","t":"jobs","r":"0","so":1,"q":0,"rq":0,"pt":1,"it":9,"b":"BQ=="}]}"#,
    r#"{"acks":[{"consumerGroup":"workers","topic":"jobs","queueId":0,"startOffset":0,
        "popTime":1800000000000,"bitSet":"/wE="}]}"#,
];
const TOPIC: &str = "jobs";
const GROUP: &str = "workers";
const POPPED: u64 = 4;

fn read_handle(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    let numbers: Vec<_> = text.split(' ').map(str::parse).collect();
    let expected = match numbers[..] {
        [_, Ok(popped_at), _, Ok(revive_queue), ..] => Some(Handle { popped_at, revive_queue }),
        _ => None,
    };
    assert_eq!(Handle::parse(text), expected);
}

/// The offsets agree with a reading bit by bit.
fn offsets(acks: &QueueAcks) -> Option<Vec<QueueOffset>> {
    let offsets: Vec<_> = acks.offsets().ok()?.collect();
    let bytes = BASE64_STANDARD.decode(&acks.bit_set).unwrap();
    let bits = (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] & 1 << (bit % 8) != 0);
    let expected = bits.map(|bit| QueueOffset(acks.start_offset.saturating_add(bit as u64)));
    assert!(expected.eq(offsets.iter().copied()));
    Some(offsets)
}

fn pop(world: &mut World, max_messages: u64) -> Vec<QueueOffset> {
    let request = PopRequest {
        connection: world.connect(),
        group: GROUP.into(),
        queue: None,
        max_messages: max_messages as usize,
        invisible: Duration::from_secs(1),
        hold: Duration::ZERO,
        filter: Filter::All,
        starts_at_newest: false,
        attempt: None,
    };
    let pop = async |broker: Broker| {
        let topic = broker.catalog().topic(TOPIC)?;
        broker.pop(&topic, request).await
    };
    world.run(pop).unwrap().messages.iter().map(|message| message.receipt.offset).collect()
}

/// Exactly the messages that were delivered and that the request names do not come again.
fn acknowledge(body: &[u8]) {
    let Ok(batch) = serde_json::from_slice::<BatchAck>(body) else { return };
    let mut world = World::start(1, |config| config.store.shards = 1);
    world.create_topic(TOPIC, 1);
    for _ in 0..2 * POPPED {
        world.send(&Message::new(TOPIC, 0, "job")).unwrap();
    }
    pop(&mut world, POPPED);
    let mut left: Vec<_> = (0..2 * POPPED).map(QueueOffset).collect();
    for acks in &batch.acks {
        let Some(offsets) = offsets(acks).filter(|all| all.len() <= MAX_ACKS) else { continue };
        let ack = async |broker: Broker| -> BrokerResult<_> {
            let key = broker.catalog().topic(&acks.topic)?.queue(acks.queue_id)?;
            let receipt = |&offset| Receipt { queue: key.queue, offset, popped_at: acks.pop_time };
            let receipts = offsets.iter().map(receipt).collect();
            broker.ack(key.topic, acks.consumer_group.as_str().into(), receipts).await
        };
        let outcomes = world.run(ack);
        if (&*acks.consumer_group, &*acks.topic, acks.queue_id) == (GROUP, TOPIC, 0) {
            let was_delivered = offsets.iter().map(|offset| offset.0 < POPPED);
            assert!(outcomes.unwrap().iter().map(Result::is_ok).eq(was_delivered));
            left.retain(|offset| offset.0 >= POPPED || !offsets.contains(offset));
        }
    }
    world.advance(Duration::from_secs(2));
    // What has timed out comes in a pop of its own.
    assert_eq!([(); 2].map(|()| pop(&mut world, 2 * POPPED)).concat(), left);
}
