//! What comes in batches: the items of a send, the records of a pull, and acks.

use crate::live::{TOPIC, with_broker};
use crate::sample_store::SAMPLE;
use crate::{Check, acks};
use ringmq::wire::record::{self, Record, Stamp};
use ringmq::wire::{Cursor, batch};
use support::simulation::Message;

pub const CHECKS: &[Check] = &[
    Check { run: read_items, seeds: batches },
    Check { run: send, seeds: batches },
    Check { run: read_records, seeds: records },
    acks::BATCHES,
];

fn batches() -> Vec<Vec<u8>> {
    let item = |body| Message::new(TOPIC, 0, body).with("TAGS", "paid").with("KEYS", "a b");
    let timed = item("later").with("DELAY", 2);
    let batches = [vec![item("one")], vec![item("one"), item("two")], vec![item("one"), timed]];
    batches.map(|items| Message::batch(&items).body).into()
}

pub fn records() -> Vec<Vec<u8>> {
    let first = Record { body: b"body", ..Record::decode(&SAMPLE.answers.queues[0][0]).unwrap() };
    let host = "[::1]:10911".parse().unwrap();
    let second = Record { born_host: host, store_host: host, ..first };
    vec![first.to_vec(), [first.to_vec(), second.to_vec()].concat()]
}

/// The items are written again as the same bytes, but for the three words that nobody reads.
fn read_items(body: &[u8]) {
    let (mut rest, mut items) = (body, batch::items(body));
    while let Some(item) = items.next() {
        let Ok(item) = item else { return assert!(items.next().is_none() && !rest.is_empty()) };
        let mut bytes = Vec::new();
        item.encode(&mut bytes);
        assert_eq!(bytes[12..], rest.split_off(..bytes.len()).unwrap()[12..]);
    }
    assert!(rest.is_empty());
}

/// A batch is stored whole and in order, or not at all.
fn send(body: &[u8]) {
    with_broker(|world| {
        let key = world.queue(TOPIC, 0);
        let range = async |broker: ringmq::broker::Broker| broker.queue_range(key).await.unwrap();
        let end = world.run(range).end;
        let sent = world.send(&Message { is_batch: true, ..Message::new(TOPIC, 0, body) });
        let mut stored = 0;
        if let Ok(sent) = sent {
            let items: Vec<_> = batch::items(body).map(Result::unwrap).collect();
            stored = items.len() as u64;
            assert_eq!(sent.positions().count(), items.len());
            for (item, position) in items.iter().zip(sent.positions()) {
                let found = world.run(async |broker| broker.record_at(position).await).unwrap();
                let record = Record::decode(&found.record).unwrap();
                assert_eq!((record.body, record.user_flag), (item.body, item.user_flag));
            }
        }
        assert_eq!(world.run(range).end.0, end.0 + stored);
    });
}

/// A record survives a round trip, and the fields that are read in place are those decoded.
fn read_records(body: &[u8]) {
    let mut input = Cursor(body);
    while let (bytes, Some(record)) = (input.0, Record::read(&mut input)) {
        assert_eq!((Stamp::of(bytes), record::queue_of(bytes)), (record.stamp, record.queue));
        let mut again = record.to_vec();
        assert_eq!((Record::decode(&again), again.len()), (Some(record), record.encoded_len()));
        Stamp::default().write_to(&mut again);
        assert_eq!(Record::decode(&again), Some(Record { stamp: Stamp::default(), ..record }));
    }
}
