//! The store of format 2: a compacted file, a gap in the log, a compacted topic, and trims, released
//! holds and marked dead letters. The last two are in a checkpoint, and again behind it.

use super::in_memory::{copy_out, data_of, world_on};
use super::write::YEAR_2100;
use super::{copy_folder, verify_and_dump};
use crate::requests::{PRODUCERS, end_transaction};
use ringmq::broker::Broker;
use ringmq::client::Pull;
use ringmq::model::names::dead_letter_topic;
use ringmq::model::{QueueId, QueueOffset};
use std::fs;
use std::time::Duration;
use support::simulation::{Message, World};
use support::{Server, bodies, by_key, scratch_folder};

const NAME: &str = "2";
const CRC: u32 = 3_876_963_850;
const OPEN_TRANSACTION: u64 = 8217;
const WRITTEN_AT: i64 = 1_798_000_000_000;
const ERAS: [&str; 2] = ["sealed", "open"];
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn the_store_of_format_2_opens_whole() {
    for keeps_indexes in [true, false] {
        let folder = scratch_folder();
        let data = folder.path().join("data");
        assert_eq!(copy_folder(&data_of(NAME), &data), CRC, "it has been changed");
        if !keeps_indexes {
            fs::remove_dir_all(data.join("index")).unwrap();
        }

        let server = Server::start_in(folder, &["--retention=99y"]);

        // Its key indexes name no topics, and are searched as they are.
        assert_eq!(server.log().contains("rebuilding index/"), !keeps_indexes);
        let mut client = server.connect();
        let mut read = |topic, from| {
            let pulled = client.pull(&Pull::new("readers", topic, 0, from)).unwrap();
            (pulled.min_offset, pulled.max_offset, bodies(&pulled.response).join(" "))
        };
        assert_eq!(read("orders", 1), (1, 3, "unpaid unsent".into()));
        assert_eq!(read("prices", 1).2, "pear=1 apple=3");
        assert_eq!(read("clicks", 1), (1, 1, String::new()));
        assert_eq!(read("filler", 20), (20, 20, String::new()));
        assert_eq!(bodies(&client.call_ok(&by_key("orders", "unpaid")).unwrap()), ["unpaid"]);
        assert_eq!(bodies(&client.call_ok(&by_key("prices", "apple")).unwrap()), ["apple=3"]);
        client.call_ok(&end_transaction(OPEN_TRANSACTION, "open", true)).unwrap();
        let committed = client.pull(&Pull::new("readers", "orders", 0, 3)).unwrap();
        assert_eq!(bodies(&committed.response), ["open"]);
    }
}

#[test]
fn its_releases_marks_and_timer_still_take_effect() {
    let mut world = world_on(&data_of(NAME));
    world.config.store.retention.age = HOUR;
    world.restart();

    world.advance(3 * HOUR);

    for era in ERAS {
        assert_eq!(world.bodies(era, 0), [""; 0]);
        let topic = world.queue(&dead_letter_topic(era), 0).topic;
        let marked = world.run(async |broker| broker.marked_dead_letters(topic).await).unwrap();
        assert_eq!(marked, [(QueueId(0), QueueOffset(1))]);
        assert_eq!(world.bodies(&dead_letter_topic(era), 0)[0], "kept");
    }
    world.step_wall_clock(YEAR_2100 - world.now().wall);
    world.advance(HOUR);
    assert_eq!(world.bodies("orders", 0), ["unpaid", "unsent", "waiting"]);
}

#[test]
fn it_holds_the_new_kinds_and_files() {
    let entries = verify_and_dump(&data_of(NAME));
    let holds = |kind: &str, is_in_checkpoint| {
        entries.iter().any(|it| it["kind"] == kind && it["position"].is_null() == is_in_checkpoint)
    };
    for kind in ["hold_released", "dead_letters_marked"] {
        assert!(holds(kind, true) && holds(kind, false), "{kind}");
    }
    assert!(holds("trim", false) && holds("queue_bounds", true));
    assert!(fs::read_dir(data_of(NAME).join("compacted")).unwrap().count() > 0);
}

fn commit(world: &mut World, group: &str, topic: &str, offset: u64) {
    let key = world.queue(topic, 0);
    let commit = async |broker: Broker| {
        broker.group(group).await?;
        broker.commit_offset(group.into(), key, QueueOffset(offset)).await
    };
    world.run(commit).unwrap();
}

/// The era names a group, and a topic that it has not read.
fn release_and_mark(world: &mut World, era: &str) {
    let (topic, dead_letters) = (world.create_topic(era, 1), dead_letter_topic(era));
    world.create_topic(&dead_letters, 1);
    for (topic, body) in [(era, "unread"), (&dead_letters, "kept"), (&dead_letters, "marked")] {
        world.send(&Message::new(topic, 0, body)).unwrap();
    }
    commit(world, era, era, 0);
    let operate = async |broker: Broker| {
        broker.release_hold(topic, era.into()).await?;
        let letters = broker.catalog().topic(&dead_letters)?;
        broker.mark_dead_letters(&letters, &[(QueueId(0), QueueOffset(1))]).await
    };
    world.run(operate).unwrap();
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_of_format_2() {
    fs::create_dir(data_of(NAME).parent().unwrap()).expect("a store is written only once");
    let mut world = World::new(0, |config| {
        config.store.retention.age = HOUR;
        config.broker.timers.max_delay = 99 * 365 * 24 * HOUR;
    });
    world.step_wall_clock(WRITTEN_AT - world.now().wall);
    world.restart();
    world.create_topic("orders", 1);
    world.create_topic("filler", 1);
    world.put_topic_with("prices", 1, ("cleanup.policy", "COMPACTION"));
    for body in ["paid", "unpaid", "unsent"] {
        world.send(&Message::new("orders", 0, body).with("KEYS", body)).unwrap();
    }
    commit(&mut world, "billing", "orders", 1);
    for (key, price) in [("apple", 1), ("pear", 1), ("apple", 2), ("apple", 3)] {
        world.send(&Message::new("prices", 0, format!("{key}={price}")).with("KEYS", key)).unwrap();
    }
    world.send(&Message::new("orders", 0, "waiting").with("TIMER_DELIVER_MS", YEAR_2100)).unwrap();
    let half = Message::new("orders", 0, "open").with("TRAN_MSG", true).with("PGROUP", PRODUCERS);
    let half = world.send(&half.with("UNIQ_KEY", "open")).unwrap();
    println!("the transaction is at {}", half.stamp.position);
    for _ in 0..20 {
        world.send(&Message::new("filler", 0, [b' '; 10 << 10])).unwrap();
    }
    world.advance(HOUR + HOUR / 4);
    release_and_mark(&mut world, ERAS[0]);
    world.create_topic("clicks", 1);
    world.send(&Message::new("clicks", 0, "trimmed")).unwrap();
    world.advance(HOUR / 4);
    world.put_topic_with("clicks", 1, ("retention.time", "1m"));
    while !world.bodies("clicks", 0).is_empty() {
        world.advance(Duration::from_secs(1));
    }
    release_and_mark(&mut world, ERAS[1]);
    world.stop();

    let copy = scratch_folder();
    copy_out(&world, copy.path());
    println!("its CRC is {}", copy_folder(copy.path(), &data_of(NAME)));
}
