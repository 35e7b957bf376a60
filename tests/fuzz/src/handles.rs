//! Texts by which a client names a message. One that the broker never gave out finds nothing.

use crate::sample_store::{SAMPLE, TOPIC};
use crate::{Check, texts};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use ringmq::wire::offset_id;
use std::cell::RefCell;
use std::net::SocketAddr;
use support::simulation::World;

pub const OFFSET_IDS: Check = Check { run: look_up, seeds: offset_ids };
pub const RECALL_HANDLES: Check = Check { run: recall, seeds: || texts(&[&genuine_handle()]) };

thread_local!(static BROKER: RefCell<World> = RefCell::new(SAMPLE.open()));

fn hosts() -> [SocketAddr; 2] {
    ["127.0.0.1:10911", "[::1]:10911"].map(|host| host.parse().unwrap())
}

fn offset_ids() -> Vec<Vec<u8>> {
    let positions = SAMPLE.positions.iter().step_by(9).zip(hosts().into_iter().cycle());
    positions.map(|(&position, host)| offset_id::text(host, position).into()).collect()
}

/// Some of the sample's bodies are copies of stored entries.
fn look_up(bytes: &[u8]) {
    let Some(position) = offset_id::position_of(&String::from_utf8_lossy(bytes)) else { return };
    for host in hosts() {
        assert_eq!(offset_id::position_of(&offset_id::text(host, position)), Some(position));
    }
    let look_up = async |broker: ringmq::broker::Broker| broker.record_at(position).await;
    let is_found = BROKER.with_borrow_mut(|world| world.run(look_up)).is_ok();
    let is_genuine = SAMPLE.positions.contains(&position);
    assert!(is_genuine || !is_found, "a record was found at {position}");
    assert!(is_found || !is_genuine || position < SAMPLE.first_kept, "none at {position}");
}

/// Without its base64, which would hide its fields from the fuzzer.
fn genuine_handle() -> String {
    String::from_utf8(URL_SAFE.decode(&SAMPLE.recall_handle).unwrap()).unwrap()
}

fn recall(bytes: &[u8]) {
    let (text, genuine) = (String::from_utf8_lossy(bytes), genuine_handle());
    let key_and_position = |handle: &str| {
        let mut fields = handle.rsplit(' ');
        Some((fields.next()?.parse::<u64>().ok()?, fields.next()?.to_owned()))
    };
    BROKER.with_borrow_mut(|world| {
        let handle = URL_SAFE.encode(bytes);
        if world.run(async |broker| broker.recall(TOPIC, &handle).await).is_ok() {
            assert_eq!(key_and_position(&text), key_and_position(&genuine));
            *world = SAMPLE.open();
        } else {
            assert_ne!(text, genuine);
        }
    });
}
