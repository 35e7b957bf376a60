//! Age deletes no unfinished work.

use super::{AGE, GROUP, SECOND, SEGMENT_BYTES, WELL_PAST_AGE, commit, range, send_many, start};
use crate::harness::{Message, World};
use crate::pop;
use ringmq::broker::BrokerError;
use ringmq::broker::catalog::Subscription;
use ringmq::broker::consume::retry::SendBack;
use ringmq::broker::membership::{Client, Consuming};
use ringmq::model::names::REPLAY_GROUP;
use ringmq::model::{QueueId, QueueOffset};
use std::sync::Arc;

fn subscribe(world: &mut World, group: &str, topic: &str, message_model: &'static str) {
    let (connection, address) = (world.connect(), ([127, 0, 0, 1], 40_000).into());
    let client =
        Client { id: "a".into(), connection, address, language: "JAVA", version: 0, user: None };
    let all = Subscription { kind: "TAG".into(), expression: "*".into(), version: 1 };
    let subscriptions = Arc::new([(topic.into(), all)].into());
    let consuming = Consuming { subscriptions, message_model, ..Consuming::default() };
    world.run(async |broker| broker.join_as_consumer(group, client, consuming).await).unwrap();
}

#[test]
fn a_backlog_outlives_retention_until_its_group_has_passed_it() {
    let mut world = start(1, |_| {});
    commit(&mut world, GROUP, "orders", 0);
    for _ in 0..20 {
        send_many(&mut world, "orders", 1, 100);
        send_many(&mut world, "clicks", 3, 4000);
    }
    let sent = world.read_queue("orders", 0);
    commit(&mut world, GROUP, "orders", 5);

    world.advance(WELL_PAST_AGE);
    world.power_cut();
    world.delete_indexes();
    world.restart();

    assert_eq!(world.read_queue("orders", 0), sent[5..]);
    assert_eq!(range(&mut world, "clicks"), 60..60);
    let by_id = |world: &mut World, at: usize| {
        world.run(async |it| it.record_at(sent[at].position()).await)
    };
    assert!(matches!(by_id(&mut world, 4), Err(BrokerError::NotFound(_))));
    assert_eq!(by_id(&mut world, 5).unwrap().record, sent[5].0);

    commit(&mut world, GROUP, "orders", 20);
    world.advance(20 * SECOND);
    assert_eq!(range(&mut world, "orders"), 20..20);
}

#[test]
fn a_subscription_holds_unless_its_group_broadcasts_or_is_a_tools() {
    let groups =
        [(GROUP, "CLUSTERING", 0), (GROUP, "BROADCASTING", 3), ("TOOLS_CONSUMER", "CLUSTERING", 3)];
    for (group, model, first) in groups {
        let mut world = start(1, |_| {});
        subscribe(&mut world, group, "orders", model);
        send_many(&mut world, "orders", 3, 100);
        world.advance(AGE / 2);
        world.crash_and_restart();

        world.advance(WELL_PAST_AGE);

        assert_eq!(range(&mut world, "orders"), first..3, "{group} {model}");
    }
}

#[test]
fn a_stray_broadcasting_member_does_not_end_its_groups_hold() {
    let mut world = start(1, |_| {});
    commit(&mut world, GROUP, "orders", 0);
    send_many(&mut world, "orders", 3, 100);
    subscribe(&mut world, GROUP, "clicks", "BROADCASTING");

    world.advance(WELL_PAST_AGE);

    assert_eq!(range(&mut world, "orders"), 0..3);
}

#[test]
fn a_popped_message_stays_until_it_is_acknowledged() {
    let mut world = start(1, |_| {});
    world.create_topic(pop::TOPIC, 1);
    send_many(&mut world, pop::TOPIC, 2, 100);
    let take = |world: &mut World| {
        let request = pop::request(world, 8);
        world.run(async |broker| pop::pop(broker, request).await).unwrap().messages
    };
    let first = take(&mut world)[0].receipt;
    world.run(async |broker| pop::ack(broker, first).await).unwrap();

    world.advance(WELL_PAST_AGE);

    assert_eq!(range(&mut world, pop::TOPIC), 1..2);
    assert_eq!(take(&mut world)[0].receipt.offset.0, 1);
}

#[test]
fn a_failed_message_stays_in_its_retry_topic() {
    let mut world = start(1, |_| {});
    subscribe(&mut world, GROUP, "orders", "CLUSTERING");
    let position = world.send(&Message::new("orders", 0, "failed")).unwrap().stamp.position;
    let failure = SendBack {
        group: GROUP,
        position,
        delay_level: 1,
        max_retries: None,
        user: Default::default(),
    };
    world.run(async |broker| broker.send_back(failure).await).unwrap();

    world.advance(WELL_PAST_AGE);

    assert_eq!(world.bodies("%RETRY%billing", 0), ["failed"]);
}

#[test]
fn a_dead_letter_stays_until_it_is_replayed_discarded_or_consumed() {
    let (mut world, name) = (start(1, |_| {}), "%DLQ%billing");
    let topic = world.run(async |broker| broker.dead_letter_topic(GROUP).await).unwrap();
    send_many(&mut world, name, 6, 100);
    let mark = |world: &mut World, offset| {
        world.run(async |it| {
            it.mark_dead_letters(&topic, &[(QueueId(0), QueueOffset(offset))]).await
        })
    };
    let kept = |world: &mut World| {
        world.advance(WELL_PAST_AGE);
        world.crash_and_restart();
        range(world, name).start
    };
    mark(&mut world, 2).unwrap();
    assert_eq!(kept(&mut world), 0);

    commit(&mut world, REPLAY_GROUP, name, 2);
    assert_eq!(kept(&mut world), 3);
    assert_eq!(world.run(async |it| it.marked_dead_letters(topic.id).await), Ok(vec![]));
    assert!(matches!(mark(&mut world, 2), Err(BrokerError::NotFound(_))));

    commit(&mut world, "auditors", name, 5);
    assert_eq!(kept(&mut world), 5);
}

#[test]
fn a_released_or_deleted_group_holds_nothing_until_it_consumes_again() {
    let mut world = start(1, |_| {});
    let topic = world.queue("orders", 0).topic;
    let release =
        |world: &mut World| world.run(async |it| it.release_hold(topic, GROUP.into()).await);
    let first_after_three_more = |world: &mut World| {
        send_many(world, "orders", 3, 100);
        world.advance(AGE / 2);
        world.crash_and_restart();
        world.advance(WELL_PAST_AGE);
        range(world, "orders").start
    };
    assert!(matches!(release(&mut world), Err(BrokerError::NotFound(_))));
    commit(&mut world, GROUP, "orders", 0);

    release(&mut world).unwrap();
    assert_eq!(first_after_three_more(&mut world), 3);
    commit(&mut world, GROUP, "orders", 3);
    assert_eq!(first_after_three_more(&mut world), 3);
    world.run(async |broker| broker.delete_group(GROUP, false).await).unwrap();
    assert_eq!(first_after_three_more(&mut world), 9);
}

#[test]
fn the_opt_in_deletes_a_backlog_and_counts_the_loss() {
    let mut world = start(1, |config| config.store.retention.unconsumed_age = Some(3 * AGE));
    send_many(&mut world, "orders", 7, 100);
    commit(&mut world, GROUP, "orders", 2);

    world.advance(2 * AGE);
    assert_eq!(range(&mut world, "orders"), 2..7);
    world.advance(2 * AGE);
    assert_eq!(range(&mut world, "orders"), 7..7);

    let losses = world.run(async |broker| broker.retention_losses().await).unwrap();
    assert_eq!(Vec::from_iter(losses.iter().map(|it| (&*it.group, it.messages))), [(GROUP, 5)]);
}

#[test]
fn a_forgotten_group_is_named_and_stops_only_its_own_topic() {
    let mut world = start(1, |_| {});
    world.disk.set_capacity(64 * SEGMENT_BYTES);
    commit(&mut world, GROUP, "orders", 0);
    commit(&mut world, "shipping", "orders", 0);
    send_many(&mut world, "orders", 400, 5000);
    commit(&mut world, "shipping", "orders", 300);
    world.advance(WELL_PAST_AGE);

    let topic = world.queue("orders", 0).topic;
    let overdue = world.run(async |broker| broker.overdue_topics())[&topic].clone();
    let each = overdue.bytes / 400;
    assert_eq!(overdue.groups, [(GROUP.into(), 400 * each), ("shipping".into(), 100 * each)]);
    assert!((5000..5300).contains(&each) && !overdue.is_refused);

    let refusal = loop {
        world.settle();
        if let Err(refusal) = world.send(&Message::new("orders", 0, [b'x'; 5000])) {
            break refusal.to_string();
        }
    };
    assert!(refusal.contains(r#"group "billing""#), "{refusal}");
    send_many(&mut world, "clicks", 20, 5000);

    world.run(async |broker| broker.release_hold(topic, GROUP.into()).await).unwrap();
    world.advance(SECOND);
    send_many(&mut world, "orders", 1, 5000);
}

#[test]
fn a_topics_own_age_may_be_longer_or_shorter_and_changes_while_it_runs() {
    let mut world = start(1, |_| {});
    world.put_topic_with("audit", 1, ("reserve.time", "1"));
    world.put_topic_with("clicks", 1, ("retention.time", "2s"));
    let firsts = |world: &mut World| ["clicks", "orders", "audit"].map(|it| range(world, it).start);
    ["clicks", "orders", "audit"].iter().for_each(|topic| send_many(&mut world, topic, 1, 100));

    world.advance(SECOND);
    assert_eq!(firsts(&mut world), [0, 0, 0]);
    world.advance(3 * SECOND);
    assert_eq!(firsts(&mut world), [1, 0, 0]);
    world.advance(10 * AGE);
    assert_eq!(firsts(&mut world), [1, 1, 0]);
    world.put_topic_with("audit", 1, ("retention.time", "5m"));
    world.advance(SECOND);
    assert_eq!(firsts(&mut world), [1, 1, 1]);
}
