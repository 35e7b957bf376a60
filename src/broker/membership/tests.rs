//! Groups of many members, on one shard.

use super::notices::{PAUSE_PER_MEMBER, SMALL_GROUP};
use super::service::SILENCE_LIMIT;
use super::summary::Summary;
use super::*;
use crate::broker::Notice;
use crate::broker::catalog::{ConflictingFilters, Subscription};
use crate::broker::shard::testing::{CONNECTION, TestShard};
use crate::broker::usage::Usage;

const GROUP: &str = "billing";

fn client(number: usize) -> Client {
    Client {
        id: format!("{number:05}").into(),
        connection: ConnectionId { number: number as u64, ..CONNECTION },
        address: ([127, 0, 0, 1], 1).into(),
        language: "GO",
        version: 0,
        user: None,
    }
}

fn reading(topics: &str, expression: &str, version: usize) -> Consuming {
    let (kind, expression, version) = ("TAG".into(), expression.into(), version as i64);
    let filter = Subscription { kind, expression, version };
    let subscriptions = topics.split(' ').map(|topic| (topic.into(), filter.clone()));
    Consuming { subscriptions: Arc::new(subscriptions.collect()), ..Consuming::default() }
}

fn member(client: Client, consuming: Consuming) -> Member {
    let (other_connections, last_heard, topic_digests) = Default::default();
    Member { client, other_connections, consuming, last_heard, topic_digests }
}

fn join(shard: &TestShard, number: usize) {
    let consuming = reading("orders", "*", number);
    shard.finish(shard.broker.join_as_consumer(GROUP, client(number), consuming)).unwrap();
}

fn peers(shard: &TestShard, number: usize) -> PeerIds {
    let Client { connection, address, .. } = client(number);
    shard.finish(shard.broker.peer_ids(GROUP, Requester { connection, ip: address.ip() })).unwrap()
}

#[test]
fn a_silent_member_leaves_and_the_others_are_told_to_rebalance() {
    let shard = TestShard::new(&[]);
    join(&shard, 1);
    shard.advance(SILENCE_LIMIT / 2);
    join(&shard, 2);
    shard.take_notices();

    shard.advance(SILENCE_LIMIT / 2);
    assert_eq!(*peers(&shard, 2), [client(2).id]);
    assert!(matches!(shard.take_notices()[..], [Notice::Rebalance { .. }]));
}

#[test]
fn a_small_group_hears_of_each_change_at_once_and_a_large_one_of_many_together() {
    const MEMBERS: usize = 600;
    let (shard, pause) = (TestShard::new(&[]), PAUSE_PER_MEMBER * MEMBERS as u32);
    let notices_after = |wait| {
        shard.advance(wait);
        shard.take_notices().len()
    };
    for size in 1..=MEMBERS {
        join(&shard, size);
        assert_eq!(shard.take_notices().len(), if size <= SMALL_GROUP + 1 { size } else { 0 });
    }
    assert_eq!([pause; 3].map(notices_after), [MEMBERS, 0, 0]);

    // The first change after a quiet time is told at once. The second comes during that round.
    shard.broker.disconnect(client(MEMBERS).connection);
    shard.broker.disconnect(client(1).connection);
    assert_eq!(notices_after(Duration::ZERO), MEMBERS - 1);
    assert_eq!([pause / 2, pause / 2, pause].map(notices_after), [0, MEMBERS - 2, 0]);
}

#[test]
fn heartbeats_that_say_nothing_new_log_nothing_and_all_members_get_one_list() {
    let shard = TestShard::new(&[]);
    (0..3).for_each(|number| join(&shard, number));
    shard.take_notices();
    let (list, version) = (peers(&shard, 0), shard.broker.catalog().version());

    for number in 0..3 {
        join(&shard, number);
        assert!(Arc::ptr_eq(&peers(&shard, number), &list));
    }
    assert_eq!(shard.broker.catalog().version(), version);
    assert!(shard.take_notices().is_empty());

    shard.finish(shard.broker.delete_group(GROUP, true)).unwrap();
    join(&shard, 0);
    assert_eq!(shard.broker.catalog().subscriptions(GROUP).unwrap()["orders"].version, 2);
}

#[test]
fn a_view_is_made_from_the_distinct_filters_however_many_members_have_them() {
    let members = (0..1000).map(|number| {
        let expression = ["a || b", "b||a", "c"][number % 3];
        member(client(number), reading("orders", expression, number))
    });
    let (members, mut summary) = (Vec::from_iter(members), Summary::default());
    let versions = |summary: &Summary| {
        Vec::from_iter(summary.filters.distinct(&"orders".into(), false).map(|it| it.1.version))
    };

    members.iter().for_each(|member| summary.add(member));
    assert_eq!(versions(&summary), [999, 998]);
    assert_eq!(summary.topic_sets.kinds_on(client(0).address.ip()).count(), 1);
    members[3..].iter().for_each(|member| summary.remove(member));
    assert_eq!(versions(&summary), [2, 1]);
}

#[test]
fn after_any_joins_and_leaves_the_view_is_that_of_the_members_that_are_left() {
    let variant = |number: usize| {
        let topics = ["a", "a b", "b c", "d %RETRY%g", "%RETRY%g"][number % 5];
        let mut consuming = reading(topics, ["*", "x", "y"][number % 3], number % 4);
        consuming.message_model = if number % 7 == 6 { "BROADCASTING" } else { "CLUSTERING" };
        let (language, address) = ("JAVA", ([127, 0, 0, number as u8 % 2], 1).into());
        let version = if number % 11 == 10 { 293 } else { 413 };
        member(Client { language, version, address, ..client(number) }, consuming)
    };
    let outcome = |summary: &Summary| {
        let none = ConflictingFilters::new();
        let conflicting = view::conflicting_filters(&summary.filters, &none);
        let view = GroupView::of(summary, &none, false, None);
        (view, summary.filters.newest(), conflicting, summary.model())
    };
    let mut kept_up = Summary::default();
    for newest in 0..400 {
        kept_up.add(&variant(newest));
        if let Some(oldest) = newest.checked_sub(4) {
            kept_up.remove(&variant(oldest));
        }
        let mut fresh = Summary::default();
        (newest.saturating_sub(3)..=newest).rev().for_each(|it| fresh.add(&variant(it)));
        assert_eq!(outcome(&kept_up), outcome(&fresh), "{newest}");
    }
}

#[test]
fn members_that_are_linked_by_any_chain_of_topics_form_one_subgroup() {
    let mut summary = Summary::default();
    let topics = ["a %RETRY%g", "c", "d %RETRY%g", "a b", "b c", "%RETRY%g", "c"];
    for (number, topics) in topics.into_iter().enumerate() {
        summary.add(&member(client(number), reading(topics, "*", 1)));
    }
    let found = summary.topic_sets.subgroups().into_iter();
    let found: Vec<_> = found.map(|it| format!("{}:{}", String::from_iter(it.0), it.1)).collect();
    assert_eq!(found, [":1", "abc:5", "d:1"]);
}

#[test]
fn near_the_limit_only_the_group_with_many_members_is_refused() {
    let shard = TestShard::new(&[]);
    let _others = Usage::leaving(&shard.broker, 32 << 20);
    // The limit counts a filter's length, so these members are few.
    let heavy = reading("orders", &"x".repeat(1 << 20), 1);
    let join = |group, number| {
        shard.finish(shard.broker.join(Role::Producer, group, client(number), heavy.clone(), None))
    };

    let refused = (0..).find_map(|number| Some((number, join("large", number).err()?.to_string())));
    let (members, refusal) = refused.unwrap();
    assert!((10..32).contains(&members), "{members}");
    assert!(refusal.contains("\"large\"") && refusal.contains("group members"), "{refusal}");
    assert_eq!([join("large", 0), join("small", 0)], [Ok(()), Ok(())]);
}
