//! A set registers with RocketMQ's name servers as one broker with slaves.

use super::{TOPIC, start_set};
use support::{NameServer, Set, wait_until};

fn wait_for_registration(name_server: &NameServer, set: &Set, topic: &str) {
    wait_until("the leader is id 0, and the others are slaves", || {
        let Some(route) = name_server.route(topic) else { return false };
        let (broker, leader) = (&route.broker_datas[0], set[set.leader()].broker.to_string());
        let mut listed = Vec::from_iter(broker.broker_addrs.values().cloned());
        listed.sort();
        let running = set.running().into_iter().map(|index| set[index].broker.to_string());
        broker.master() == Some(&leader) && listed.into_iter().eq(running)
    });
}

#[test]
fn the_name_server_follows_each_change_of_leader() {
    let name_server = NameServer::start();
    let [address, name] = name_server.flags("set-a");
    let mut set = start_set(&[&address, &name]);
    wait_for_registration(&name_server, &set, TOPIC);

    set.transfer(set.follower());
    wait_for_registration(&name_server, &set, TOPIC);

    // Its connection stays open, so only the higher term replaces it.
    let paused = set.leader();
    set[paused].pause();
    wait_for_registration(&name_server, &set, TOPIC);
    set[paused].resume();
    wait_for_registration(&name_server, &set, TOPIC);

    let stopped = set.leader();
    set[stopped].stop();
    set.wait_until_ready();
    let mut client = set[set.follower()].connect();
    client.create_topic("later", 1).unwrap();
    wait_for_registration(&name_server, &set, "later");
    let master = set[set.leader()].broker.to_string();
    assert_eq!(client.route("later").unwrap().broker_datas[0].master(), Some(&*master));
}
