//! What a broker of a cluster answers in a name server's place.

use super::{create, join_all, route_from, shown, wipe};
use ringmq::client::Request;
use ringmq::wire::codes::request as code;
use ringmq::wire::codes::response::{ERROR, NO_TOPIC, NOT_FOUND, NOT_SUPPORTED};
use serde_json::{Value, json};
use support::{Client, NameServer, Server, wait_until};

fn broker_names(server: &Server) -> Vec<String> {
    server.connect().brokers().unwrap().into_iter().map(|broker| broker.broker_name).collect()
}

#[test]
fn any_broker_shows_the_whole_cluster() {
    let name_server = NameServer::start();
    let [a, b, c] = ["a", "b", "c"].map(|name| name_server.join(name, &[]));
    create(&name_server, &b, "orders", 2);
    create(&name_server, &a, "orders", 4);
    for server in [&a, &b, &c] {
        assert_eq!(broker_names(server), ["a", "b", "c"]);
        assert_eq!(route_from(server, "orders"), "a:4:6 b:2:6");
        let mut client = server.connect();
        let brokers = client.route("orders").unwrap().broker_datas;
        let addresses: Vec<_> = brokers.iter().map(|it| it.master().unwrap().to_owned()).collect();
        assert_eq!(addresses, [a.broker.to_string(), b.broker.to_string()]);
        let of_cluster = Request::new(code::TOPICS_OF_CLUSTER).field("cluster", "DefaultCluster");
        for request in [Request::new(code::ALL_TOPICS), of_cluster] {
            let topics: Vec<String> =
                client.call_ok(&request).unwrap().member("topicList").unwrap();
            assert!(topics.contains(&"orders".into()));
        }
        client.assert_refused(&Request::route("nowhere"), NO_TOPIC, "does not exist");
    }
}

#[test]
fn routes_outlast_the_name_servers() {
    let [first, second] = [(); 2].map(|()| NameServer::start());
    let [a, b] = ["a", "b"].map(|name| join_all(&[&first, &second], name));
    for name_server in [&first, &second] {
        create(name_server, &a, "orders", 4);
        create(name_server, &b, "orders", 2);
        create(name_server, &b, "never-asked-for", 1);
    }
    first.freeze();
    assert_eq!(route_from(&a, "orders"), "a:4:6 b:2:6");
    assert_eq!(broker_names(&a), ["a", "b"]);
    first.stop();
    second.stop();
    a.connect().create_topic("orders", 5).unwrap();
    a.connect().create_topic("refunds", 1).unwrap();
    assert_eq!(route_from(&a, "orders"), "a:5:6 b:2:6");
    assert_eq!(route_from(&a, "refunds"), "a:1:6");
    assert_eq!(broker_names(&a), ["a", "b"]);
    // To say that it does not exist would make a producer create it.
    assert_eq!(a.connect().call(&Request::route("never-asked-for")).unwrap().code(), ERROR);
    second.start_again();
    wait_until("it is known again", || route_from(&a, "never-asked-for") == "b:1:6");
}

#[test]
fn a_change_reaches_every_name_server_or_names_the_one_that_it_missed() {
    let [first, second] = [(); 2].map(|()| NameServer::start());
    let [a, b] = ["a", "b"].map(|name| join_all(&[&first, &second], name));
    create(&first, &a, "orders", 4);
    create(&second, &a, "orders", 4);
    let (mut client, both) =
        (b.connect(), || [&first, &second].map(|it| shown(it.route("orders"))));
    assert_eq!(client.number(&wipe("a"), "wipeTopicCount"), 6);
    assert_eq!(both(), ["a:4:4"; 2]);
    assert_eq!(route_from(&a, "orders"), "a:4:4");
    client.call_ok(&Request::new(code::ADD_WRITE_PERM).field("brokerName", "a")).unwrap();
    assert_eq!(both(), ["a:4:6"; 2]);

    let key = |code| Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "t");
    client.call_ok(&key(code::PUT_KEY).field("value", "a:4;b:2")).unwrap();
    for mut asked in [a.connect(), first.connect(), second.connect()] {
        assert_eq!(asked.call_ok(&key(code::GET_KEY)).unwrap().field("value"), Some("a:4;b:2"));
    }
    client.call_ok(&key(code::DELETE_KEY)).unwrap();
    assert_eq!(client.call(&key(code::GET_KEY)).unwrap().code(), NOT_FOUND);

    a.connect().call_ok(&Request::new(code::DELETE_TOPIC_ROUTE).field("topic", "orders")).unwrap();
    assert_eq!(both(), [""; 2]);
    assert_eq!(a.connect().max_offset("orders", 3).unwrap(), 0, "the topic itself stays");

    first.stop();
    client.assert_refused(&wipe("b"), ERROR, &first.address.to_string());
    assert_eq!(shown(second.route("b")), "b:8:5");
}

#[test]
fn a_broker_alone_has_no_name_server_to_tell() {
    Server::start(&[]).connect().assert_refused(&wipe("broker-a"), NOT_SUPPORTED, "--namesrv");
}

#[test]
fn members_share_out_the_queues_of_all_brokers_whichever_they_ask() {
    let name_server = NameServer::start();
    let [a, b] = ["a", "b"].map(|name| name_server.join(name, &[]));
    create(&name_server, &a, "orders", 3);
    create(&name_server, &b, "orders", 1);
    for server in [&a, &b] {
        let mut members = ["one", "two"].map(|id| (id, server.connect()));
        for (id, client) in &mut members {
            client
                .call_ok(&Request::consumer_heartbeat(id, "billing", &[("orders", "*")]))
                .unwrap();
        }
        let share = |id: &str| {
            let query = json!({ "topic": "orders", "consumerGroup": "billing", "clientId": id });
            let answer = server.connect().call_ok(&Request::new(code::ASSIGNMENT).json(&query));
            let rows: Vec<Value> = answer.unwrap().member("messageQueueAssignments").unwrap();
            let queues = rows.iter().map(|row| &row["messageQueue"]);
            let show =
                |it: &Value| format!("{}{}", it["brokerName"].as_str().unwrap(), it["queueId"]);
            queues.map(show).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(["one", "two"].map(share), ["a0 a1", "a2 b0"]);
        let mode = json!({ "topic": "orders", "consumerGroup": "billing", "mode": "POP" });
        server.connect().call_ok(&Request::new(code::SET_REQUEST_MODE).json(&mode)).unwrap();
        assert_eq!(share("two"), "a-1 b-1");
    }
}

#[test]
fn a_drained_broker_is_unwritable_in_every_route() {
    let name_server = NameServer::start();
    let server = name_server.join("a", &[]);
    create(&name_server, &server, "orders", 4);
    for (is_draining, route) in [(true, "a:4:4"), (false, "a:4:6")] {
        let request = Request::new(code::SET_DRAINING).field("draining", is_draining);
        server.connect().call_ok(&request).unwrap();
        wait_until("the name server knows", || shown(name_server.route("orders")) == route);
        assert_eq!(route_from(&server, "orders"), route);
    }
}
