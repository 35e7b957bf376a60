//! Orders of events that chance would seldom find.

use crate::harness::{MemoryDisk, Message, Set, World, for_seeds};
use ringmq::broker::BrokerError;
use ringmq::broker::catalog::Group;
use ringmq::disk::Disk;
use ringmq::replica::{Command, Phase};
use ringmq::store::Refusal;
use std::time::Duration;

const LONG: Duration = Duration::from_secs(20);

/// Three members with the topic `orders`, and then the leader and the two followers.
fn start_set(seed: u64) -> (World, [usize; 3]) {
    let mut world = World::new(seed, |_| {});
    world.form_set(3, 0);
    (0..3).for_each(|number| world.start_member(number));
    let leader = wait_until_whole(&mut world);
    world.create_topic("orders", 1);
    (world, [leader, (leader + 1) % 3, (leader + 2) % 3])
}

fn wait_until_whole(world: &mut World) -> usize {
    world.advance(Duration::from_secs(3));
    world.run_until(|world| world.set().is_whole());
    world.contact_leader()
}

fn send(world: &mut World, body: impl Into<Vec<u8>>) {
    world.send(&Message::new("orders", 0, body)).unwrap();
}

/// The file that holds it, and where.
fn find_text(disk: &MemoryDisk, text: &str) -> Option<(String, usize)> {
    let find = |bytes: &[u8]| bytes.windows(text.len()).position(|it| it == text.as_bytes());
    disk.contents().into_iter().find_map(|(name, bytes)| Some((name, find(&bytes)?)))
}

fn flip_a_bit_of(disk: &MemoryDisk, text: &str) {
    let (name, at) = find_text(disk, text).unwrap();
    disk.edit(name, |bytes| bytes[at] ^= 1);
}

/// With `keeps_its_id`, the second copy's member comes back empty of the message, as the same voter.
pub fn lose_the_second_copy_and_then_the_leader(seed: u64, keeps_its_id: bool) {
    let (mut world, [leader, second, third]) = start_set(seed);
    world.advance(Duration::from_secs(2));
    let before = world.set().machines[second].disk.copy();
    world.set().kill(third);
    send(&mut world, "paid");
    world.set().kill(leader);
    world.set().replace_disk(second, if keeps_its_id { before } else { MemoryDisk::default() });
    [second, third].into_iter().for_each(|number| world.start_member(number));
    if !world.run_within(LONG, |world| world.set().leader().is_some()) {
        world.start_member(leader);
    }
    world.contact_leader();
    let bodies = world.bodies("orders", 0);
    assert!(bodies == ["paid"], "a message was acknowledged, and is lost: {bodies:?}");
}

#[test]
fn a_wiped_member_does_not_vote_as_if_it_had_its_data() {
    for_seeds(3, |seed| lose_the_second_copy_and_then_the_leader(seed, false));
}

#[test]
fn two_wiped_members_found_no_second_set() {
    let (mut world, [survivor, second, third]) = start_set(1);
    send(&mut world, "paid");
    world.set().kill(survivor);
    for number in [second, third] {
        world.set().replace_disk(number, MemoryDisk::default());
        world.start_member(number);
    }
    assert!(!world.run_within(LONG, |world| world.set().leader().is_some()));
    world.start_member(survivor);
    assert!(!world.run_within(LONG, |world| world.set().leader().is_some()));
    assert_eq!(world.set().machines[second].status().unwrap().phase, Phase::Joining);
}

#[test]
fn a_dead_leader_is_replaced_within_two_and_a_half_seconds() {
    for_seeds(8, |seed| {
        let (mut world, [leader, ..]) = start_set(seed);
        let died_at = world.now().uptime;
        world.set.as_mut().unwrap().cut_power(leader, &mut world.rng);
        world.contact_leader();
        send(&mut world, "paid");
        assert!(world.now().uptime - died_at < Duration::from_millis(2500));
    });
}

#[test]
fn a_hand_over_answers_every_send_that_it_took_and_doubles_none() {
    for_seeds(5, |seed| {
        let (mut world, [leader, second, _]) = start_set(seed);
        let sends = Vec::from_iter((0..20).map(|number| {
            world.steps(3);
            world.start_send(&Message::new("orders", 0, format!("{number}")))
        }));
        let mut answer = world.set().command(leader, Command::Transfer(Set::address(second)));
        world.run_until(|world| world.set().leader() == Some(second));
        assert_eq!(answer.try_recv(), Ok(Some(Ok(()))));
        assert!(sends.iter().all(|send| send.take().is_some_and(|sent| sent.is_ok())));
        world.contact(second);
        assert_eq!(world.bodies("orders", 0).len(), 20);
    });
}

#[test]
fn different_damage_on_every_member_is_mended_with_no_leader() {
    for_seeds(5, |seed| {
        let (mut world, _) = start_set(seed);
        let bodies = ["first order", "second order", "third order"];
        bodies.into_iter().for_each(|body| send(&mut world, body));
        world.advance(Duration::from_secs(3));
        for (number, body) in bodies.into_iter().enumerate() {
            world.set().kill(number);
            flip_a_bit_of(&world.set().machines[number].disk, body);
        }
        (0..3).for_each(|number| world.start_member(number));
        wait_until_whole(&mut world);
        assert_eq!(world.bodies("orders", 0), bodies);
        assert!(
            world.set().machines.iter().all(|machine| machine.status().unwrap().mended_files == 1)
        );
    });
}

#[test]
fn a_member_that_has_lost_its_note_does_not_take_damage_for_a_torn_write() {
    let (mut world, [leader, second, third]) = start_set(12);
    world.set().kill(third);
    send(&mut world, "paid");
    world.advance(Duration::from_secs(3));
    [leader, second].into_iter().for_each(|number| world.set().kill(number));
    let disk = world.set().machines[second].disk.clone();
    flip_a_bit_of(&disk, "paid");
    disk.delete(world.layout.root().join("synced"));

    [second, third].into_iter().for_each(|number| world.start_member(number));
    assert!(!world.run_within(LONG, |world| world.set().leader().is_some()));

    world.start_member(leader);
    wait_until_whole(&mut world);
    assert_eq!(world.bodies("orders", 0), ["paid"]);
}

#[test]
fn a_member_that_is_elected_before_it_knows_of_its_removal_steps_down() {
    for_seeds(6, |seed| {
        let (mut world, [leader, second, third]) = start_set(seed);
        world.set().network.cuts.extend([(leader, third), (second, leader)]);
        drop(world.set().command(leader, Command::Remove(Set::address(second))));
        world.advance(Duration::from_millis(100));
        world.set().kill(leader);
        world.set().network.cuts.clear();
        world.advance(Duration::from_secs(10));
        assert_eq!(world.set().leader(), None);

        world.start_member(leader);
        assert_ne!(world.contact_leader(), second);
        send(&mut world, "paid");
    });
}

#[test]
fn a_leader_whose_read_meets_damage_hands_over_and_mends_the_file() {
    let (mut world, [leader, ..]) = start_set(2);
    send(&mut world, "an old order");
    (0..40).for_each(|_| send(&mut world, vec![b'.'; 6000]));
    world.advance(Duration::from_secs(3));
    let disk = world.disk.clone();
    flip_a_bit_of(&disk, "an old order");
    let key = world.queue("orders", 0);
    let request = world.pull_request(key, Default::default());
    let pulled = world.run_on(request.connection.shard, async |broker| broker.pull(request).await);
    assert!(matches!(pulled, Err(BrokerError::ReadFailed(_))));

    assert_ne!(wait_until_whole(&mut world), leader);
    assert_eq!(world.bodies("orders", 0)[0], "an old order");
    assert!(find_text(&disk, "an old order").is_some());
}

#[test]
fn a_leader_with_a_full_disk_hands_over_and_sends_stop_only_when_a_majority_is_full() {
    let (mut world, [first, ..]) = start_set(3);
    let fill = |world: &mut World| {
        let disk = &world.disk;
        disk.set_capacity(disk.space(world.layout.root()).unwrap().used + (64 << 10));
        world.advance(Duration::from_secs(5));
    };
    fill(&mut world);
    let second = world.contact_leader();
    assert_ne!(second, first);
    send(&mut world, "paid");
    fill(&mut world);
    world.contact_leader();
    let refused = world.send(&Message::new("orders", 0, "refused"));
    assert_eq!(refused.err(), Some(BrokerError::Refused(Refusal::DiskFull)));
}

#[test]
fn a_leader_whose_disk_stalls_or_whose_clock_is_wrong_hands_over() {
    let (mut world, [first, ..]) = start_set(4);
    world.set().machines[first].disk_stalled_until = world.now().uptime + LONG;
    let stuck = world.start_send(&Message::new("orders", 0, "unknown"));
    assert!(world.run_within(LONG / 4, |world| world.set().leader().is_some_and(|it| it != first)));
    assert!(!stuck.is_done());

    world.advance(LONG);
    let second = wait_until_whole(&mut world);
    world.set().machines[second].clock_skew_millis = 30_000;
    assert_ne!(wait_until_whole(&mut world), second);
    assert!(
        world.set().machines[second]
            .status()
            .unwrap()
            .problems
            .iter()
            .any(|it| it.contains("clock"))
    );
}

#[test]
fn a_delay_ends_when_it_should_under_a_leader_that_has_run_for_longer() {
    let (mut world, [first, second, third]) = start_set(5);
    [first, third].into_iter().for_each(|number| world.set().kill(number));
    world.advance(Duration::from_secs(100));
    world.set().cut_off(second);
    [first, third].into_iter().for_each(|number| world.start_member(number));
    let leader = world.contact_leader();
    world.set().network.cuts.clear();
    assert_eq!(wait_until_whole(&mut world), leader);
    world.send(&Message::new("orders", 0, "later").with("TIMER_DELAY_SEC", 30)).unwrap();

    drop(world.set().command(leader, Command::Transfer(Set::address(second))));
    world.advance(Duration::from_secs(28));
    assert_eq!(world.contact_leader(), second);
    assert_eq!(world.bodies("orders", 0), [""; 0]);
    world.advance(Duration::from_secs(3));
    assert_eq!(world.bodies("orders", 0), ["later"]);
}

#[test]
fn another_brokers_data_is_refused_and_left_as_it_is() {
    let mut lone = World::start(6, |_| {});
    lone.create_topic("theirs", 1);
    lone.stop();
    let (mut world, [_, second, _]) = start_set(7);
    world.set().replace_disk(second, lone.disk.clone());
    world.start_member(second);
    world.run_until(|world| !world.set().machines[second].is_running());
    assert!(world.set().machines[second].refusal.as_ref().unwrap().contains("not that set's"));
    lone.restart();
    assert!(lone.run(async |broker| broker.catalog().find_topic("theirs").is_some()));
}

#[test]
fn a_kind_of_entry_is_written_only_once_every_member_can_read_it() {
    let (mut world, [_, second, _]) = start_set(8);
    let all = world.set().machines[second].kinds.clone();
    let mut send_timer_beside = |kinds| {
        world.set().kill(second);
        world.set().machines[second].kinds = kinds;
        world.start_member(second);
        wait_until_whole(&mut world);
        send(&mut world, "plain");
        world.send(&Message::new("orders", 0, "later").with("TIMER_DELAY_SEC", 30)).map(drop)
    };
    let without_timers = all.iter().copied().filter(|kind| kind.number != 4).collect();
    assert_eq!(send_timer_beside(without_timers), Err(Refusal::NotOnAllMembers.into()));
    assert_eq!(send_timer_beside(all), Ok(()));
}

#[test]
fn a_member_that_is_down_does_not_count_as_having_room() {
    let (mut world, [_, second, third]) = start_set(9);
    world.set().kill(third);
    let disk = world.set().machines[second].disk.clone();
    disk.set_capacity(disk.used() + (64 << 10));
    world.advance(Duration::from_secs(5));
    let refused = world.send(&Message::new("orders", 0, "refused"));
    assert_eq!(refused.err(), Some(BrokerError::Refused(Refusal::DiskFull)));
}

#[test]
fn full_followers_never_leave_a_request_without_an_answer() {
    let (mut world, [_, second, third]) = start_set(10);
    let disks = [second, third].map(|number| world.set().machines[number].disk.clone());
    disks.iter().for_each(|disk| disk.set_capacity(disk.used() + (32 << 10)));
    let put_large_group = |world: &mut World, number: u64| {
        world.advance(Duration::from_millis(300));
        let group = Group {
            group_retry_policy: format!("{number:06}").repeat(300).into(),
            ..Group::default()
        };
        world.run(async |broker| broker.put_group("large", |_| Ok(group)).await)
    };
    // Another program takes whatever the members free.
    let refusal = (0..600).find_map(|number| {
        disks.iter().for_each(|disk| disk.set_capacity(disk.used() + (16 << 10)));
        put_large_group(&mut world, number).err()
    });
    assert_eq!(refusal, Some(BrokerError::Refused(Refusal::DiskFull)));

    disks.iter().for_each(|disk| disk.set_capacity(1 << 30));
    wait_until_whole(&mut world);
    send(&mut world, "paid");
}

#[test]
fn a_newcomer_gets_a_whole_segment_from_two_members_that_have_it_damaged() {
    let (mut world, [first, second, third]) = start_set(11);
    let bodies = ["first order", "second order"];
    bodies.into_iter().for_each(|body| send(&mut world, body));
    (0..40).for_each(|_| send(&mut world, vec![b'.'; 6000]));
    world.advance(Duration::from_secs(3));
    for (number, body) in [first, second].into_iter().zip(bodies) {
        flip_a_bit_of(&world.set().machines[number].disk, body);
    }
    world.set().replace_disk(third, MemoryDisk::default());
    world.start_member(third);
    let leader = wait_until_whole(&mut world);
    drop(world.set().command(leader, Command::Transfer(Set::address(third))));
    assert_eq!(wait_until_whole(&mut world), third);
    assert_eq!(world.bodies("orders", 0)[..2], bodies);
}
