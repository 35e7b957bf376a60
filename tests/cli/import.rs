//! `ringmq import`. The clients' tests run it against Apache RocketMQ.

use crate::cluster::{pop_modes, set_pop_mode};
use crate::run::{Run, Target};
use ringmq::client::Request;
use ringmq::wire::codes::{request, response};
use serde_json::{Value, json};
use support::guarded::{Guarded, credentials, rule};
use support::start_on_store;
use support::{Client, NameServer, Server, wait_until};

/// By name.
fn field(report: &Value, key: &str) -> Value {
    let items = report["items"].as_array().unwrap().iter();
    items.map(|item| (item["name"].as_str().unwrap(), item[key].clone())).collect()
}

fn group_config(server: &Server, group: &str) -> Value {
    let question = Request::new(request::GROUP_CONFIG).field("group", group);
    server.connect().call_ok(&question).unwrap().json().unwrap()
}

#[test]
fn definitions_are_copied_once_and_what_exists_is_kept() {
    let (old, new) = (start_on_store("attributes", &["--broker-name=old"]), Server::start(&[]));
    old.ok("topic create audit -q 2");
    old.ok("topic create recent");
    old.ok("topic delete events --yes");
    old.ok("send RMQ_SYS_TRACE_TOPIC x");
    old.ok("consume orders");
    new.ok("topic create audit -q 5");
    let import = format!("import --from {}", old.namesrv);

    let planned = new.json(&format!("{import} --dry-run"));
    assert_eq!(new.json("group list"), json!([]));
    let done = new.json(&import);

    assert_eq!(done, planned);
    let results = |new| json!({ "billing": new, "orders": new, "recent": new, "audit": "differs", "prices": new });
    assert_eq!(field(&done, "result"), results("created"));
    let topics = new.json("topic list");
    assert_eq!((topics.as_array().unwrap().len(), &topics[0]["queues"]), (4, &json!(5)));
    assert_eq!((&topics[1]["queues"], &topics[1]["write_queues"]), (&json!(3), &json!(2)));
    // gRPC namespaces share what they shared at the source.
    let shared =
        json!({ "message.type": "FIFO", "namespace.mode": "SHARED", "reserve.time": "24" });
    assert_eq!((&topics[1]["attributes"], &topics[3]["attributes"]), (&shared, &json!({})));
    assert_eq!(topics[2]["attributes"]["cleanup.policy"], "COMPACTION");
    let billing = group_config(&new, "billing");
    assert_eq!(billing["retryMaxTimes"], 3);
    assert_eq!(billing["attributes"], json!({ "namespace.mode": "SHARED" }));
    assert!(field(&done, "note")["billing"].as_str().unwrap().contains("team=pay is dropped"));

    new.ok("topic update orders --attribute namespace.mode=SEPARATE");
    assert_eq!(field(&new.json(&import), "result"), results("exists"));
    assert!(new.ok(&import).contains("Not carried:\n- messages"));
    new.ok("topic update orders --retention 1d");
    assert_eq!(field(&new.json(&import), "result")["orders"], "exists");
    new.ok("topic update orders --retention 2d");
    assert_eq!(field(&new.json(&import), "result")["orders"], "differs");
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

#[test]
fn attributes_that_format_1_took_stay_through_updates() {
    let server = start_on_store("attributes", &[]);
    let update = |group: &Value| Request::new(request::UPDATE_GROUP).json(group);

    assert_eq!(server.json("topic update events -q 2")["attributes"]["owner"], "shop");
    assert_eq!(
        server.json("topic update events --attribute owner=")["attributes"]["owner"],
        json!(null)
    );
    // RocketMQ's tools write back what they have read.
    let mut billing = group_config(&server, "billing");
    billing["retryMaxTimes"] = json!(5);
    server.connect().call_ok(&update(&billing)).unwrap();
    assert_eq!(group_config(&server, "billing"), billing);

    billing["attributes"] = json!({ "+team": "sales" });
    let refused = response::INVALID_PARAMETER;
    server.connect().assert_refused(&update(&billing), refused, "no such attribute");
}

#[test]
fn a_topic_of_format_1_spreads_to_a_new_broker_and_stays_shared() {
    let names = NameServer::start();
    let [namesrv, name] = names.flags("old");
    let _old = start_on_store("attributes", &[&namesrv, &name]);
    wait_until("it is routed", || names.route("events").is_some());
    let new = names.join("new", &[]);

    let notes = names.command("topic create events --broker new").run().stderr;

    assert!(notes.contains("owner=shop is dropped"), "{notes}");
    let question = Request::new(request::TOPIC_CONFIG).field("topic", "events");
    let topic: Value = new.connect().call_ok(&question).unwrap().json().unwrap();
    assert_eq!(topic["attributes"], json!({ "namespace.mode": "SHARED" }));
    let group = group_config(&new, "billing");
    assert_eq!(group["attributes"], json!({ "namespace.mode": "SHARED", "team": "pay" }));
}

#[test]
fn a_refusal_to_list_the_users_is_reported() {
    let (mut old, new) = (Guarded::start(), Server::start(&["--broker-name=new"]));
    let rules = ["Cluster:*", "Topic:*", "Group:*"].map(|resource| rule(resource, "All", "Allow"));
    old.add_user("mover", &rules);
    let mut import = new.command(&format!("import --from {} --json", old.server.namesrv));
    import.env("RINGMQ_USER", "mover").env("RINGMQ_SECRET", credentials("mover").secret);

    let report = import.run().json();

    assert_eq!(field(&report, "result"), json!({ "broker-a": "skipped" }));
    assert!(field(&report, "note")["broker-a"].as_str().unwrap().contains("super user"));
}

#[test]
fn a_broker_that_refuses_to_say_is_not_taken_to_lack_the_topic() {
    let names = NameServer::start();
    let folder = support::scratch_folder();
    let secret = support::guarded::secret_file(folder.path(), "a-long-secret", 0o600);
    let [a, _b] = [names.join("a", &[]), names.join("b", &["--access-control", &secret])];
    a.connect().create_topic("orders", 1).unwrap();

    names.fails("topic update orders --perm read", 5, "code 16");
}
