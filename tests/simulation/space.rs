//! Retention, and disks that fill.

use crate::harness::{Config, Message, World, for_seeds};
use ringmq::broker::consume::retry::SendBack;
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::model::QueueOffset;
use ringmq::store::Refusal;
use std::sync::Arc;
use std::time::Duration;

const SEGMENT_BYTES: u64 = 64 << 10;
const DISK_BYTES: u64 = 16 * SEGMENT_BYTES;
const FULL: BrokerError = BrokerError::Refused(Refusal::DiskFull);
const SECOND: Duration = Duration::from_secs(1);

fn start(seed: u64, configure: impl FnOnce(&mut Config)) -> World {
    let mut world = World::start(seed, configure);
    world.disk.set_capacity(DISK_BYTES);
    world.create_topic("orders", 1);
    world
}

fn send(world: &mut World) -> BrokerResult<QueueOffset> {
    let sent = world.send(&Message::new("orders", 0, [b'x'; 5000]))?;
    Ok(sent.stamp.queue_offset)
}

/// Returns how many messages the disk took.
fn fill_disk(world: &mut World) -> usize {
    let taken = (0..1000).take_while(|_| send(world).is_ok()).count();
    world.settle();
    assert_eq!(send(world), Err(FULL));
    taken
}

fn commit(world: &mut World, offset: u64) -> BrokerResult<()> {
    let (key, group) = (world.queue("orders", 0), Arc::<str>::from("g".repeat(250)));
    world.run(async |broker| broker.commit_offset(group, key, QueueOffset(offset)).await)
}

/// Another program takes every byte that is free or comes free. Returns the refused commit's offset.
pub fn use_up_reserve(world: &mut World) -> u64 {
    world.settle();
    world.disk.set_capacity(0);
    (0..10_000).find(|&offset| commit(world, offset).is_err()).unwrap()
}

#[test]
fn on_a_full_disk_the_reserve_takes_acks_without_end() {
    for_seeds(3, |seed| {
        let mut world = start(seed, |_| {});
        let taken = fill_disk(&mut world);
        // That is as much as the whole disk holds.
        (0..3_000).for_each(|offset| commit(&mut world, offset).unwrap());
        assert_eq!(world.read_queue("orders", 0).len(), taken);
    });
}

#[test]
fn a_disk_that_fills_with_timers_delivers_them_all_and_takes_sends_again() {
    for (share, seed) in [None, Some(0.85)].into_iter().flat_map(|share| [(share, 1), (share, 2)]) {
        let mut world = start(seed, |config| {
            (config.store.retention.disk_share, config.store.retention.age) = (share, 400 * SECOND)
        });
        world.disk.set_capacity(2 * DISK_BYTES);
        let mut taken = 0;
        let refusal = loop {
            let timer = Message::new("orders", 0, [b'x'; 2000])
                .with("TIMER_DELAY_SEC", world.rng.u8(60..120));
            match world.send(&timer) {
                Ok(_) => taken += 1,
                Err(refusal) => break refusal,
            }
            world.advance(SECOND / 100);
        };
        assert!(matches!(refusal, BrokerError::NoRoom(_)) && taken > 100, "{taken}: {refusal}");
        // Plain sends go on, and take all the room that they may.
        assert!((0..300).take_while(|_| send(&mut world).is_ok()).count() > 10);
        let key = world.queue("orders", 0);
        let end = |world: &mut World| world.run(async |it| it.queue_range(key).await).unwrap().end;
        let before = end(&mut world);

        world.advance(130 * SECOND);
        assert_eq!(end(&mut world), before.plus(taken));
        world.advance(500 * SECOND);
        send(&mut world).unwrap();
    }
}

#[test]
fn a_full_disk_refuses_sends_serves_the_rest_and_resumes() {
    for_seeds(5, |seed| {
        let mut world = start(seed, |_| {});
        let taken = fill_disk(&mut world);
        assert!(taken > 80, "{taken}");

        let key = world.queue("orders", 0);
        let commit = async |broker: ringmq::broker::Broker| {
            broker.commit_offset("billing".into(), key, QueueOffset(3)).await
        };
        world.run(commit).unwrap();
        world.create_topic("payments", 1);
        world.crash_and_restart();
        world.advance(SECOND);
        assert_eq!(send(&mut world), Err(FULL));
        assert_eq!(world.read_queue("orders", 0).len(), taken);

        world.disk.set_capacity(2 * DISK_BYTES);
        world.advance(SECOND);
        assert_eq!(send(&mut world), Ok(QueueOffset(taken as u64)));
    });
}

#[test]
fn retention_by_age_ends_the_refusals() {
    for_seeds(5, |seed| {
        let mut world = start(seed, |config| config.store.retention.age = 100 * SECOND);
        let taken = fill_disk(&mut world);
        world.advance(130 * SECOND);
        assert_eq!(send(&mut world), Ok(QueueOffset(taken as u64)));
        assert_eq!(world.read_queue("orders", 0).len(), 1);
    });
}

#[test]
fn retention_goes_on_when_another_program_has_taken_the_last_byte() {
    let mut world = start(1, |config| config.store.retention.age = 100 * SECOND);
    (0..60).for_each(|_| assert!(send(&mut world).is_ok()));
    world.advance(20 * SECOND);
    world.disk.set_capacity(world.disk.used());

    world.advance(130 * SECOND);

    assert_eq!(send(&mut world), Ok(QueueOffset(60)));
    assert_eq!(world.read_queue("orders", 0).len(), 1);
}

#[test]
fn a_broker_stops_and_repairs_its_log_on_a_disk_with_no_byte_free() {
    let mut world = start(1, |_| {});
    send(&mut world).unwrap();
    world.settle();
    world.disk.set_capacity(world.disk.used());
    world.stop();
    let log = world.layout.segment(Default::default());
    world.disk.edit(log, |bytes| {
        let end = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        bytes[end + 1..][..8].fill(0xFF);
    });

    world.restart();

    assert_eq!(world.read_queue("orders", 0).len(), 1);
}

#[test]
fn retention_by_share_refuses_no_send_and_deletes_no_more_than_it_must() {
    // At the second share, the store's own reserve runs out first.
    for share in [0.6, 0.99] {
        for_seeds(3, |seed| {
            let mut world = start(seed, |config| config.store.retention.disk_share = Some(share));
            world.disk.set_capacity(2 * DISK_BYTES);
            for number in 0..600 {
                assert_eq!(send(&mut world), Ok(QueueOffset(number)));
                world.settle();
                let key = world.queue("orders", 0);
                let range = world.run(async |broker| broker.queue_range(key).await).unwrap();
                assert!(range.end.0 - range.start.0 >= number.min(96), "{range:?}");
                assert!(world.disk.used() as f64 <= share * 2.0 * DISK_BYTES as f64);
            }
        });
    }
}

#[test]
fn a_stepped_wall_clock_deletes_nothing() {
    let mut world = start(1, |config| config.store.retention.age = 3600 * SECOND);
    (0..40).for_each(|_| assert!(send(&mut world).is_ok()));

    world.step_wall_clock(365 * 86_400_000);
    world.advance(3500 * SECOND);

    assert_eq!(world.read_queue("orders", 0).len(), 40);
}

#[test]
fn a_queue_whose_messages_have_all_expired_goes_on_from_its_last_offset() {
    let mut world = start(1, |config| config.store.retention.age = 3600 * SECOND);
    (0..3).for_each(|_| assert!(send(&mut world).is_ok()));
    world.advance(4100 * SECOND);
    assert_eq!(world.read_queue("orders", 0), []);

    world.power_cut();
    world.delete_indexes();
    world.restart();

    assert_eq!(send(&mut world), Ok(QueueOffset(3)));
}

#[test]
fn with_the_reserve_used_up_changes_are_refused_at_once_and_resume() {
    for_seeds(10, |seed| {
        let mut world = start(seed, |_| {});
        let taken = fill_disk(&mut world);
        let key = world.queue("orders", 0);
        let group = Arc::<str>::from("g".repeat(250));

        let refused = use_up_reserve(&mut world);
        assert!(refused > 150, "the reserve took only {refused} commits");

        // Memory may hold this offset already, and the log does not.
        assert_eq!(commit(&mut world, refused), Err(FULL));
        assert_eq!(world.run(async |it| it.ensure_topic("payments", 1).await).err(), Some(FULL));
        assert_eq!(send(&mut world), Err(FULL));
        assert_eq!(world.read_queue("orders", 0).len(), taken);

        world.disk.set_capacity(2 * DISK_BYTES);
        world.advance(SECOND);
        commit(&mut world, refused).unwrap();
        world.power_cut();
        world.restart();
        let found = world.run(async |broker| broker.committed_offset(group.clone(), key).await);
        assert_eq!(found.unwrap().0, Some(QueueOffset(refused)));
        assert_eq!(send(&mut world), Ok(QueueOffset(taken as u64)));
    });
}

#[test]
fn a_full_disk_deletes_nothing_unless_a_retention_setting_says_so() {
    let mut world = start(1, |_| {});
    let taken = fill_disk(&mut world);
    world.disk.set_capacity(0);
    world.advance(71 * 3600 * SECOND);
    assert_eq!(world.read_queue("orders", 0).len(), taken);
}

#[test]
fn retries_use_a_part_of_the_reserve_and_come_once_there_is_room() {
    for_seeds(5, |seed| {
        let mut world = start(seed, |_| {});
        fill_disk(&mut world);
        let (key, position) =
            (world.queue("orders", 0), world.read_queue("orders", 0)[0].position());
        let failure = SendBack {
            group: "billing",
            position,
            delay_level: 1,
            max_retries: None,
            user: Default::default(),
        };
        let send_back = |world: &mut World| {
            world.settle();
            world.run(async |broker| broker.send_back(failure).await)
        };

        let retries = (0..100).take_while(|_| send_back(&mut world).is_ok()).count();

        assert!((3..100).contains(&retries), "the reserve took {retries} retries");
        world.crash_and_restart();
        world.advance(SECOND / 2);
        for offset in (0..100).map(QueueOffset) {
            world.run(async |it| it.commit_offset("billing".into(), key, offset).await).unwrap();
        }
        world.disk.set_capacity(2 * DISK_BYTES);
        world.advance(3 * SECOND);
        assert_eq!(world.read_queue("%RETRY%billing", 0).len(), retries);
    });
}
