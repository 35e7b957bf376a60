//! Records, batches, properties and offset ids.

use crate::{damaged, edits, seeded, text};
use proptest::collection::vec;
use proptest::prelude::*;
use ringmq::model::{LogPosition, QueueId, QueueOffset};
use ringmq::wire::batch::{self, BatchItem};
use ringmq::wire::record::{self, Record, Stamp, sys_flag};
use ringmq::wire::{offset_id, properties};
use std::net::{IpAddr, SocketAddr};

fn host() -> impl Strategy<Value = SocketAddr> {
    any::<(IpAddr, u16)>().prop_map_into()
}

fn stamp() -> impl Strategy<Value = Stamp> {
    any::<(u64, u64, i64)>().prop_map(|(offset, position, store_time)| Stamp {
        queue_offset: QueueOffset(offset),
        position: LogPosition(position),
        store_time,
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_record_reads_back_and_takes_a_stamp_in_place(
        (queue, user_flag, flags, born_time, reconsume_count, half) in any::<(u32, i32, i32, i64, i32, u64)>(),
        (born_host, store_host, stamp, later_stamp) in (host(), host(), stamp(), stamp()),
        (body, topic, properties) in (any::<Vec<u8>>(), text(), text()),
        edits in edits(),
    ) {
        let sys_flag = flags & !(sys_flag::BORN_HOST_V6 | sys_flag::STORE_HOST_V6)
            | if born_host.is_ipv6() { sys_flag::BORN_HOST_V6 } else { 0 }
            | if store_host.is_ipv6() { sys_flag::STORE_HOST_V6 } else { 0 };
        let record = Record {
            queue: QueueId(queue), half_position: LogPosition(half),
            body: &body, topic: &topic, properties: &properties,
            user_flag, stamp, sys_flag, born_time, born_host, store_host, reconsume_count,
        };
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        prop_assert_eq!((bytes.len(), Record::decode(&bytes)), (record.encoded_len(), Some(record)));
        prop_assert_eq!((Stamp::of(&bytes), record::queue_of(&bytes)), (stamp, record.queue));

        later_stamp.write_to(&mut bytes);
        prop_assert_eq!(Record::decode(&bytes), Some(Record { stamp: later_stamp, ..record }));

        prop_assert!((0..bytes.len()).all(|length| Record::decode(&bytes[..length]).is_none()));
        Record::decode(&damaged(bytes, &edits));
    }

    #[test]
    fn a_batch_reads_back(parts in vec((any::<i32>(), any::<Vec<u8>>(), text()), 1..5), edits in edits()) {
        let items: Vec<_> = parts
            .iter()
            .map(|(user_flag, body, properties)| BatchItem { user_flag: *user_flag, body, properties })
            .collect();
        let mut bytes = Vec::new();
        items.iter().for_each(|item| item.encode(&mut bytes));
        prop_assert_eq!(batch::items(&bytes).collect::<Result<Vec<_>, _>>(), Ok(items));
        prop_assert!(batch::items(&bytes[..bytes.len() - 1]).last().unwrap().is_err());
        prop_assert!(batch::items(&damaged(bytes, &edits)).filter(Result::is_err).count() <= 1);
    }

    #[test]
    fn properties_read_back_after_any_others(
        before in "[aé\u{1}\u{2}]{0,12}",
        pairs in vec(("[abé😀]{1,2}", "[xé😀 \u{1}]{1,4}"), 1..5),
    ) {
        let mut text = before.clone();
        pairs.iter().for_each(|(name, value)| properties::push(&mut text, name, value));
        let pushed = pairs.iter().map(|(name, value)| (&**name, &**value));
        prop_assert!(properties::iter(&text).eq(properties::iter(&before).chain(pushed)));
        let (name, value) = pairs.last().unwrap();
        prop_assert_eq!(properties::get(&text, name), Some(&**value));
    }

    #[test]
    fn an_offset_id_names_its_position(host in host(), position: u64, noise in (text(), text())) {
        let id = offset_id::text(host, LogPosition(position));
        prop_assert_eq!(id.len(), if host.is_ipv4() { 32 } else { 56 });
        prop_assert_eq!(offset_id::position_of(&id), Some(LogPosition(position)));
        offset_id::position_of(&(noise.0 + &noise.1));
    }

    #[test]
    fn noise_never_panics(bytes: Vec<u8>) {
        Record::decode(&bytes);
        batch::items(&bytes).count();
    }
}
