//! Every member answers routes.

use super::{TOPIC, send, start_set};
use ringmq::client::{Connection, Request, Sent};
use ringmq::wire::codes::response;
use ringmq::wire::offset_id;
use support::{Client, PATIENCE, Set, wait_until};

/// The indexes of the members in a route: id 0, and then the slaves.
fn routed(set: &Set, asked: usize) -> Vec<usize> {
    let mut client = Connection::connect(set[asked].namesrv, PATIENCE).unwrap();
    let route = client.route(TOPIC).unwrap();
    assert!(route.broker_datas[0].master().is_some());
    let index =
        |address: &String| set.members.iter().position(|it| it.broker.to_string() == *address);
    route.broker_datas[0].broker_addrs.values().map(|address| index(address).unwrap()).collect()
}

#[test]
fn a_route_names_the_leader_first_and_a_living_member_when_there_is_none() {
    let mut set = start_set(&[]);
    let (leader, followers) = (set.leader(), set.followers());
    for asked in 0..3 {
        let all = [leader, followers[0], followers[1]];
        wait_until("the route has every member", || routed(&set, asked) == all);
        assert_eq!(set[asked].connect().brokers().unwrap()[0].broker_addrs.len(), 3);
    }

    let (mut creator, mut asker) = (set[leader].connect(), set[followers[0]].connect());
    for name in (0..20).map(|number| format!("just-made-{number}")) {
        asker.assert_refused(&Request::route(&name), response::NO_TOPIC, &name);
        creator.create_topic(&name, 1).unwrap();
        assert_eq!(asker.route(&name).unwrap().queue_datas.len(), 1);
    }
    asker.route("RMQ_SYS_TRACE_TOPIC").unwrap();
    assert_eq!(creator.max_offset("RMQ_SYS_TRACE_TOPIC", 0).unwrap(), 0);

    set[leader].kill();
    set[followers[1]].kill();
    wait_until("the survivor stands alone", || routed(&set, followers[0]) == [followers[0]]);
    asker.assert_refused(&Request::route("absent"), response::NO_TOPIC, "absent");
}

#[test]
fn a_shared_address_stands_alone_in_routes_and_ids() {
    let shared = "127.0.0.200:7000";
    let set = start_set(&[&format!("--shared-address={shared}")]);
    for member in &set.members {
        let mut client = member.connect();
        let route = client.route(TOPIC).unwrap();
        assert!(route.broker_datas[0].broker_addrs.iter().eq([(&"0".into(), &shared.into())]));
        let id = Sent::from_response(client.call(&send("one")).unwrap()).unwrap().offset_id;
        let position = offset_id::position_of(&id).unwrap();
        assert_eq!(id, offset_id::text(shared.parse().unwrap(), position));
    }
}
