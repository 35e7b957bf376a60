//! The probes, metrics and pages of a replica set's members.

use super::get;
use super::metrics::Scrape;
use ringmq::client::Message;
use rustix::process::Signal;
use serde_json::Value;
use support::{Member, Server, Set, wait_until};

fn scrape(member: &Member) -> Scrape {
    let reply = get(member.http, "/metrics", &[]);
    assert_eq!(reply.status, 200, "{reply:?}");
    Scrape(reply.body)
}

#[track_caller]
fn wait_until_not_ready(member: &Member, cause: &str) {
    wait_until(cause, || {
        let reply = get(member.http, "/readyz", &[]);
        reply.status == 503 && reply.body.contains(cause)
    });
    assert_eq!(get(member.http, "/healthz", &[]).status, 200);
}

#[test]
fn a_member_is_always_alive_and_says_why_it_is_not_ready() {
    let mut set = Set::new(3, &["--stop-grace=10m"]);
    set[0].start();
    wait_until_not_ready(&set[0], "waits for the other founders");
    assert_eq!(scrape(&set[0]).values("ringmq_replica_has_leader", ""), [0.0]);

    (1..3).for_each(|index| set[index].start());
    set.wait_until_all_vote();
    set.members.iter().for_each(Member::wait_until_ready);

    let [stopping, last] = set.followers().try_into().unwrap();
    // A client that has not left keeps the member relaying.
    let mut client = set[stopping].connect();
    client.send("orders", 0, &Message::new("m")).unwrap();
    set[stopping].signal(Signal::TERM);
    wait_until_not_ready(&set[stopping], "stopping");
    set[stopping].kill();
    set.kill_leader();
    wait_until_not_ready(&set[last], "no leader");
    let topics = get(set[last].http, "/api/topics", &[]);
    assert!(topics.status == 503 && topics.body.contains("no leader"), "{topics:?}");
}

#[test]
fn every_member_has_the_sets_metrics_and_only_the_leader_has_the_topics() {
    // So that a busy machine does not change the leader under the test.
    let mut set = Set::start(3, &["--election-timeout=2s"]);
    let (leader, follower) = (&set[set.leader()], &set[set.follower()]);
    follower.connect().send("orders", 0, &Message::new("m")).unwrap();
    let replicated = || scrape(leader).sum("ringmq_send_stage_seconds_count", "replicate");
    wait_until("the send is timed", || replicated() == 1.0);

    let (leading, following) = (scrape(leader), scrape(follower));

    for (name, on_leader, on_follower) in [
        ("ringmq_replica_is_leader", &[1.0][..], &[0.0][..]),
        ("ringmq_replica_has_leader", &[1.0], &[1.0]),
        ("ringmq_replica_voters", &[3.0], &[3.0]),
        ("ringmq_replica_voters_in_step", &[3.0], &[3.0]),
        ("ringmq_replica_relayed_total", &[0.0], &[1.0]),
        ("ringmq_replica_mended_total", &[0.0], &[0.0]),
        ("ringmq_disk_full", &[0.0], &[0.0]),
        ("ringmq_stored_messages", &[1.0], &[]),
        ("rocketmq_topic_number", &[1.0], &[]),
    ] {
        assert_eq!(leading.values(name, ""), on_leader, "{name}");
        assert_eq!(following.values(name, ""), on_follower, "{name}");
    }
    assert!(leading.sum("ringmq_replica_commit_seconds_count", "") > 0.0);
    assert_eq!(leading.values("ringmq_replica_lag_bytes", &follower.peer.to_string()).len(), 1);

    let topics = get(follower.http, "/api/topics", &[]);
    assert_eq!(topics.status, 503);
    assert!(topics.head.contains(&format!("ringmq-leader: {}", leader.http)), "{topics:?}");
    let overview: Value =
        serde_json::from_str(&get(follower.http, "/api/overview", &[]).body).unwrap();
    assert_eq!(overview["set"]["leader"], leader.peer.to_string());
    assert_eq!(overview.get("topics"), None);

    let follower = set.follower();
    set.kill_leader();
    set.wait_until_ready();

    let later = scrape(&set[follower]);
    for name in ["ringmq_replica_elections_total", "ringmq_replica_term"] {
        assert!(later.sum(name, "") > following.sum(name, ""), "{name}");
    }
    let leader = &set[set.leader()];
    assert_eq!(scrape(leader).values("ringmq_stored_messages", ""), [1.0]);
    wait_until("a voter is missed", || {
        scrape(leader).sum("ringmq_replica_voters_in_step", "") == 2.0
    });
}

#[test]
fn a_lone_broker_has_none_of_this() {
    let server = Server::start(&[]);
    assert!(!Scrape::of(&server).0.contains("replica"));
    let reply = get(server.http, "/api/set", &[]);
    assert!(reply.status == 404 && reply.body.contains("--peers"), "{reply:?}");
}
