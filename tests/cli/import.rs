//! `ringmq import`. The clients' tests run it against Apache RocketMQ.

use crate::cluster::{pop_modes, set_pop_mode};
use crate::run::Target;
use crate::support::{NameServer, Server};
use ringmq::client::Request;
use ringmq::wire::codes::request;
use serde_json::{Value, json};

/// By name.
fn field(report: &Value, key: &str) -> Value {
    let items = report["items"].as_array().unwrap().iter();
    items.map(|item| (item["name"].as_str().unwrap(), item[key].clone())).collect()
}

#[test]
fn definitions_are_copied_once_and_what_exists_is_kept() {
    let (old, new) = (Server::start(&["--broker-name=old"]), Server::start(&[]));
    old.ok("topic create orders -q 3 --write-queues 2 --type fifo --attribute reserve.time=24");
    old.ok("topic create audit -q 2");
    old.ok("topic create prices --attribute cleanup.policy=COMPACTION");
    old.ok("send RMQ_SYS_TRACE_TOPIC x");
    old.ok("consume orders");
    let billing =
        json!({ "groupName": "billing", "retryMaxTimes": 3, "attributes": { "+team": "pay" } });
    old.connect().call_ok(&Request::new(request::UPDATE_GROUP).json(&billing)).unwrap();
    new.ok("topic create audit -q 5");
    let import = format!("import --from {}", old.namesrv);

    let planned = new.json(&format!("{import} --dry-run"));
    assert_eq!(new.json("group list"), json!([]));
    let done = new.json(&import);

    assert_eq!(done, planned);
    let results =
        |new| json!({ "billing": new, "orders": new, "audit": "differs", "prices": "skipped" });
    assert_eq!(field(&done, "result"), results("created"));
    assert!(
        field(&done, "note")["orders"].as_str().unwrap().contains("reserve.time=24 is dropped")
    );
    let topics = new.json("topic list");
    assert_eq!((topics.as_array().unwrap().len(), &topics[0]["queues"]), (2, &json!(5)));
    assert_eq!((&topics[1]["queues"], &topics[1]["write_queues"]), (&json!(3), &json!(2)));
    assert_eq!(topics[1]["attributes"], json!({ "message.type": "FIFO" }));
    let settings = Request::new(request::GROUP_CONFIG).field("group", "billing");
    let [before, after] = [&old, &new].map(|it| it.connect().call_ok(&settings).unwrap().body);
    assert_eq!(before, after);

    assert_eq!(field(&new.json(&import), "result"), results("exists"));
    assert!(new.ok(&import).contains("Not carried:\n- messages"));
}

#[test]
fn a_new_broker_is_set_up_from_the_others_of_its_own_cluster() {
    let names = NameServer::start();
    let _old = [names.join("a", &[]), names.join("b", &[])];
    names.ok("topic create orders -q 2");
    names.ok("topic update orders -q 4 --broker b");
    names.ok("group create billing");
    let _new = names.join("c", &[]);
    let import = format!("import --from {}", names.address);

    names.fails(&import, 2, "name those with --broker");
    let report = names.json(&format!("{import} --broker c"));

    assert_eq!((&report["sources"], &report["targets"]), (&json!(["a", "b"]), &json!(["c"])));
    assert_eq!(field(&report, "note")["orders"], "its brokers disagree; these are b's settings");
    assert_eq!(names.json("topic list")[0]["queues"], 10);
    assert_eq!(names.json("group list")[0]["brokers"], json!(["a", "b", "c"]));
}

#[test]
fn only_one_cluster_of_a_name_server_is_copied() {
    let names = NameServer::start();
    let _old = [names.join("a", &["--cluster=shop"]), names.join("b", &["--cluster=bank"])];
    names.ok("topic create shop --broker a");
    names.ok("topic create loans --broker b");
    let _new = [names.join("c", &["--cluster=shop"]), names.join("d", &["--cluster=new"])];
    let import = format!("import --from {}", names.address);

    names.fails(&format!("{import} --broker d"), 2, "the clusters bank, shop;");
    names.fails(&format!("{import} --broker c --broker d"), 2, "the clusters new, shop;");
    let report = names.json(&format!("{import} --broker c"));

    assert_eq!(report["sources"], json!(["a"]));
    assert_eq!(field(&report, "result"), json!({ "shop": "created" }));
}

#[test]
fn a_pop_mode_is_copied_although_its_topic_and_group_exist() {
    let (old, new) = (Server::start(&["--broker-name=old"]), Server::start(&[]));
    for server in [&old, &new] {
        server.ok("group create workers");
        server.ok("topic create jobs");
    }
    set_pop_mode(&old, "jobs", -1);
    let import = || field(&new.json(&format!("import --from {}", old.namesrv)), "result");

    assert_eq!(import()["workers on jobs"], "created");
    assert_eq!(pop_modes(&new), pop_modes(&old));
    assert_eq!(import()["workers on jobs"], "exists");
    set_pop_mode(&new, "jobs", 1);
    assert_eq!(import()["workers on jobs"], "differs");
}
