//! A message's properties, and the ids and handles that name a message.

use crate::live::{TOPIC, with_broker};
use crate::{Check, acks, handles};
use ringmq::wire::properties::{self, Indexed};
use ringmq::wire::record::Record;
use support::simulation::Message;

pub const CHECKS: &[Check] = &[
    Check { run: parse, seeds },
    Check { run: send, seeds },
    handles::OFFSET_IDS,
    handles::RECALL_HANDLES,
    acks::HANDLES,
];

fn seeds() -> Vec<Vec<u8>> {
    let plain = Message::default().with("TAGS", "paid").with("KEYS", "a b").with("note", "é");
    let messages = [
        plain.clone().with("UNIQ_KEY", "7F01").with("__SHARDINGKEY", "k"),
        plain.clone().with("DELAY", 3).with("POP_CK", "0 1 2 3 0 broker-a 0 0"),
        plain.clone().with("TIMER_DELAY_SEC", 5),
        plain.clone().with("TIMER_DELAY_MS", 5000),
        plain.clone().with("TIMER_DELIVER_MS", 1_800_000_500_000_u64),
        plain.with("TRAN_MSG", true).with("PGROUP", "g").with("CHECK_IMMUNITY_TIME_IN_SECONDS", 9),
    ];
    messages.map(|message| message.properties.into()).into()
}

fn pairs_by_splitting(text: &str) -> Vec<(&str, &str)> {
    let pairs = text.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
    pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect()
}

/// The word-at-a-time search agrees with plain splitting, and so does what is written.
fn parse(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    let pairs = pairs_by_splitting(text);
    assert_eq!(properties::iter(text).collect::<Vec<_>>(), pairs);

    let last = |name| pairs.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1);
    let indexed = Indexed::of(text);
    assert_eq!((indexed.tag, indexed.unique_key), (last("TAGS"), last("UNIQ_KEY")));
    assert_eq!(properties::get(text, "KEYS"), last("KEYS"));

    let mut longer = text.to_owned();
    properties::push_all_but(&mut longer, text, &["TAGS"]);
    let added = pairs.iter().filter(|pair| pair.0 != "TAGS");
    assert!(pairs_by_splitting(&longer).iter().eq(pairs.iter().chain(added)));
}

/// An accepted message is stored with every property of the user's. The broker's own have no
/// small letters.
fn send(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    let message = Message { properties: text.into(), ..Message::new(TOPIC, 0, "body") };
    with_broker(|world| {
        let Ok(sent) = world.send(&message) else { return };
        let stored = world.run(async |broker| broker.record_at(sent.stamp.position).await).unwrap();
        let of_user = |text| {
            let mut pairs = pairs_by_splitting(text);
            pairs.retain(|pair| pair.0.contains(char::is_lowercase));
            pairs
        };
        assert_eq!(of_user(Record::decode(&stored.record).unwrap().properties), of_user(text));
    });
}
