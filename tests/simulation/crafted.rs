//! Positions and handles that point into a body which is made to look like log entries.

use crate::harness::{Message, World};
use crate::transactions::{GROUP, end, half};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use ringmq::broker::BrokerError;
use ringmq::broker::consume::retry::SendBack;
use ringmq::broker::produce::transactions::Outcome;
use ringmq::model::LogPosition;
use ringmq::store::Entry;
use ringmq::store::Envelope;
use ringmq::store::commit_log::entry::{self, ENVELOPE_BYTES};
use ringmq::store::commit_log::frame::HEADER_BYTES;
use ringmq::store::commit_log::segment::Segment;
use ringmq::wire::record::Stamp;

/// The record's fixed fields, with IPv4 hosts.
const BEFORE_BODY: usize = ENVELOPE_BYTES + 88;

fn log(world: &World) -> Vec<u8> {
    let path = world.layout.segment(LogPosition(0));
    world.disk.contents().remove(path.to_str().unwrap()).unwrap()
}

/// Sends `model`, and then a body that is its entry with every field right for the place where it
/// lands. Only the salt in its checksum is a guess. Returns the positions of both entries.
fn forge(world: &mut World, model: &Message, salt: u64) -> (LogPosition, LogPosition) {
    let real = world.send(model).unwrap().stamp;
    let bytes = log(world);
    let found = Entry::first(&bytes[real.position.0 as usize..]).unwrap();
    let position = real.position.plus(found.size() + HEADER_BYTES + BEFORE_BODY);
    let mut forged = bytes::BytesMut::new();
    Envelope::new(found.kind(), found.topic()).write_record(
        &mut forged,
        &found.record().unwrap(),
        0,
    );
    entry::stamp(&mut forged, &Stamp { position, ..real }, salt);
    world.send(&Message::new("orders", 0, forged.to_vec())).unwrap();
    assert!(log(world)[position.0 as usize..].starts_with(&forged));
    (real.position, position)
}

fn start() -> World {
    let mut world = World::start(1, |_| {});
    world.create_topic("orders", 1);
    world
}

#[test]
fn every_request_that_names_a_position_refuses_one_inside_a_crafted_body() {
    let mut world = start();
    let due = world.now().wall + 3_600_000;
    let timed = Message::new("orders", 0, "t").with("UNIQ_KEY", "t").with("TIMER_DELIVER_MS", due);
    let models = [Message::new("orders", 0, "m"), timed, half("orders", "h")];
    let [message, timer, half] = models.map(|model| forge(&mut world, &model, 0));
    let recall = |world: &mut World, position: LogPosition| {
        let handle = URL_SAFE.encode(format!("v1 orders broker-a {due} t {position}"));
        world.run(async |broker| broker.recall("orders", &handle).await)
    };
    let send_back = |world: &mut World, position| {
        let request = SendBack {
            group: GROUP,
            position,
            delay_level: -1,
            max_retries: None,
            user: Default::default(),
        };
        world.run(async |broker| broker.send_back(request).await)
    };

    for source in ["the tail cache", "the open segment", "a sealed segment"] {
        let near =
            [message.0.plus(1), message.0.plus(ENVELOPE_BYTES), message.1.plus(ENVELOPE_BYTES)];
        let far = [0, 4096, 1 << 16, u64::MAX].map(LogPosition);
        for position in [message.1, timer.1, half.1].into_iter().chain(near).chain(far) {
            let found = world.run(async |broker| broker.record_at(position).await);
            assert!(matches!(found, Err(BrokerError::NotFound(_))), "{position} in {source}");
            assert!(matches!(send_back(&mut world, position), Err(BrokerError::NotFound(_))));
            assert!(matches!(recall(&mut world, position), Err(BrokerError::CannotRecall(_))));
            let ended = end(&mut world, position, "h", Outcome::Commit);
            assert!(matches!(ended, Err(BrokerError::NotFound(_))));
        }
        if source == "the open segment" {
            (0..2).for_each(|_| drop(world.send(&Message::new("orders", 0, [0; 40_000]))));
        }
        world.restart();
    }
    // The same requests are good for the real entries.
    send_back(&mut world, message.0).unwrap();
    recall(&mut world, timer.0).unwrap();
    end(&mut world, half.0, "h", Outcome::Commit).unwrap();
}

/// Shows that the forgery above lacks nothing else.
#[test]
fn a_forgery_would_need_the_secret_salt() {
    let mut world = start();
    let salt = Segment::claimed_by(&log(&world), LogPosition(0)).unwrap().salt;
    let (_, forged) = forge(&mut world, &Message::new("orders", 0, "m"), salt);
    world.restart();
    assert!(world.run(async |broker| broker.record_at(forged).await).is_ok());
}
