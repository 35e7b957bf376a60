//! How a set comes to be: from empty folders, from a lone broker's store, or from a survivor's.

use super::files::{Segment, assert_equal_logs, copy, segments, stored};
use super::load::Load;
use super::{ask, make_leader};
use crate::requests::position;
use crate::tools::store;
use crate::upgrade::check_store_1;
use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::response;
use std::fs;
use support::{Client, Member, Network, PATIENCE, Server, Set, wait_until};

#[test]
fn three_commands_with_no_other_flag_give_a_set_that_serves_through_any_member() {
    let network = Network::reserve();
    let hosts = [0, 1, 2].map(|index| network.host(index));
    let peers = hosts.map(|host| host.to_string()).join(",");
    let mut members = hosts.map(|host| Member::new(host, [9876, 10911, 8081, 9880, 10912], vec![]));

    for member in &mut members {
        let mut command = member.bare_command();
        command.args(["--listen", &member.peer.ip().to_string(), "--peers", &peers]);
        member.spawn(command);
        member.wait_for_ports();
        if member.peer.ip() != hosts[2] {
            assert_eq!(member.get("/readyz").unwrap().0, 503, "a founder is missing");
        }
    }

    members.iter().for_each(Member::wait_until_ready);
    for (offset, member) in (0..).zip(&members) {
        let sent = member.connect().send("orders", 0, &Message::new(offset.to_string())).unwrap();
        assert_eq!(sent.offset, offset);
    }
    for member in &members {
        assert_eq!(member.connect().read_queue("orders", 0), ["0", "1", "2"]);
        let mut namesrv = Connection::connect(member.namesrv, PATIENCE).unwrap();
        wait_until("the route lists all three, with the leader as master", || {
            let leader = members.iter().find(|it| it.status().unwrap().is_leader());
            let Ok(route) = namesrv.route("orders") else { return false };
            let [broker] = &route.broker_datas[..] else { panic!("a set has one name") };
            broker.broker_addrs.len() == 3
                && broker.master().map(String::from) == leader.map(|it| it.broker.to_string())
        });
    }
}

fn assert_not_rewritten(before: &[Segment], set: &Set) {
    assert!(before.len() > 1);
    for member in &set.members {
        for old in before {
            let path = member.data_dir().join("log").join(old.path.file_name().unwrap());
            assert!(fs::read(&path).unwrap().starts_with(&old.bytes), "{path:?} has changed");
        }
    }
}

#[test]
fn a_lone_store_founds_a_set_with_no_message_rewritten() {
    let body = |offset| format!("{offset:4000}");
    let mut lone = Server::start(&[]);
    let mut client = lone.connect();
    let sent = (0..150).map(|it| client.send("orders", 0, &Message::new(body(it))).unwrap());
    let positions = Vec::from_iter(sent.map(|sent| position(&sent)));
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 17)).unwrap();
    lone.stop();
    let mut set = Set::new(3, &[]);
    // Not the first in --peers, which would found an empty set.
    copy(&lone.data_dir(), &set[1].data_dir());

    set.start_all();
    set.wait_until_all_vote();

    set[1].kill();
    let mut client = set[set.leader()].connect();
    assert!(client.read_queue("orders", 0).into_iter().eq((0..150).map(body)));
    for (offset, position) in (0..).zip(positions) {
        let pull = Pull { max_messages: 1, ..Pull::new("readers", "orders", 0, offset) };
        let pulled = client.pull(&pull).unwrap().response;
        assert_eq!(pulled.records().unwrap()[0].stamp.position.0, position);
    }
    assert_eq!(client.number(&Request::read_offset("billing", "orders", 0), "offset"), 17);
    assert_eq!(client.send("orders", 0, &Message::new("next")).unwrap().offset, 150);
    assert_equal_logs(&mut set);
    assert_not_rewritten(&segments(&lone.data_dir()), &set);
}

#[test]
fn the_store_of_format_1_founds_a_set_with_no_message_rewritten() {
    let mut set = Set::new(3, &["--retention=99y"]);
    copy(&stored("1"), &set[2].data_dir());

    set.start_all();
    set.wait_until_all_vote();

    set[2].kill();
    check_store_1(&mut set[set.leader()].connect());
    assert_equal_logs(&mut set);
    assert_not_rewritten(&segments(&stored("1")), &set);
}

#[test]
fn two_wiped_members_found_no_second_set_until_the_survivor_is_detached() {
    let mut set = Set::start(3, &[]);
    let mut load = Load::start(&set, "orders");
    load.wait_for_acks(14);
    load.stop();
    let survivor = set.leader();
    let wiped = set.followers();
    let old_id = set[survivor].status().unwrap().set_id;
    set.members.iter_mut().for_each(Member::kill);
    // A member holds a send for longer than an election takes, before it refuses it.
    let assert_nothing_is_acknowledged = |set: &Set| {
        let send = Request::send("orders", 0, &Message::new("refused"));
        let mut clients = Vec::from_iter(set.running().into_iter().map(|it| set[it].connect()));
        clients.iter_mut().for_each(|client| _ = client.start(&send).unwrap());
        for client in &mut clients {
            assert_eq!(client.next_response().unwrap().code(), response::UNAVAILABLE);
        }
        for index in set.running() {
            let status = set[index].status().unwrap();
            assert!([0, old_id].contains(&status.set_id) && status.leader.is_none(), "{status:?}");
            assert!(!set[index].is_ready());
        }
    };

    for &index in &wiped {
        set[index].wipe();
        set[index].start();
    }
    assert_nothing_is_acknowledged(&set);
    set[survivor].start();
    assert_nothing_is_acknowledged(&set);

    set[survivor].stop();
    store(&set[survivor].data_dir(), &["detach"]).failure("--yes");
    store(&set[survivor].data_dir(), &["detach", "--yes"]).success();
    set[survivor].start();
    set.wait_until_all_vote();
    assert_ne!(set[survivor].status().unwrap().set_id, old_id);
    make_leader(&set, wiped[0]);
    load.audit(&set[wiped[0]]);
    ask(&set[wiped[0]], &Request::send("orders", 0, &Message::new("next"))).success().unwrap();
    assert_equal_logs(&mut set);
}
