//! Settings that change while the broker runs, and the log.

use crate::run::{Run, Target, column, ringmq};
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::request::{BROKER_CONFIG, UPDATE_BROKER_CONFIG};
use ringmq::wire::codes::response::INVALID_PARAMETER;
use rustix::process::Signal;
use serde_json::{Value, json};
use support::{Client, Server, Set, scratch_folder, wait_until};
use tempfile::TempDir;

struct Configured {
    server: Server,
    flag: String,
    folder: TempDir,
}

impl Configured {
    fn start(text: &str) -> Self {
        let folder = scratch_folder();
        std::fs::write(folder.path().join("ringmq.toml"), text).unwrap();
        let flag = format!("--config={}/ringmq.toml", folder.path().display());
        Self { server: Server::start(&[&flag]), flag, folder }
    }

    /// Returns what the broker has logged about it.
    fn reload(&self, text: &str) -> String {
        let before = self.server.log().len();
        std::fs::write(self.folder.path().join("ringmq.toml"), text).unwrap();
        self.server.signal(Signal::HUP);
        wait_until("it has reloaded", || self.server.log()[before..].contains("SIGHUP"));
        self.server.log()[before..].into()
    }
}

fn change(properties: &str) -> Request {
    Request::new(UPDATE_BROKER_CONFIG).body(properties)
}

fn shown(mut client: Connection, key: &str) -> String {
    let text =
        String::from_utf8(client.call_ok(&Request::new(BROKER_CONFIG)).unwrap().body).unwrap();
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap().into()
}

#[test]
fn a_reload_makes_the_live_changes_and_names_those_that_need_a_restart() {
    let broker = Configured::start("");
    let server = &broker.server;
    server.ok("send orders later --delay 2h");

    let log = broker.reload("auto-create = false\nmax-delay = \"1h\"\ncluster = \"other\"");

    assert!(log.contains("line 3: cluster: DefaultCluster -> other needs a restart"), "{log}");
    server.fails("send new hello", 3, "does not exist");
    server.fails("send orders later --delay 2h", 1, "--max-delay");
    assert_eq!(shown(server.connect(), "brokerClusterName"), "DefaultCluster");
    let record = &server.json("audit --action settings")[0];
    assert_eq!(record["detail"], "auto-create: true -> false, max-delay: 365d -> 1h");

    let log = broker.reload("log-level = \"error\"\ncluster = \"other\"");
    assert!(!log.contains("needs a restart"), "{log}");
    server.ok("send new hello");
}

#[test]
fn a_bad_file_is_refused_whole() {
    let broker = Configured::start("max-delay = \"1h\"");

    let log = broker.reload("auto-create = false\nretention = \"soon\"");

    assert!(log.contains("ringmq.toml line 2") && log.contains("the old settings stay"), "{log}");
    broker.server.ok("send new hello");
    broker.server.fails("send new later --delay 2h", 1, "--max-delay");
}

#[test]
fn a_retention_that_is_lowered_deletes_from_the_open_segment() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send("orders", 0, &Message::new("old")).unwrap();

    client.call_ok(&change("retention=1s")).unwrap();

    wait_until("it is deleted", || client.min_offset("orders", 0).unwrap() == 1);
}

#[test]
fn a_size_limit_that_is_set_live_is_kept_unless_it_needs_smaller_segments() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send_all("orders", 0, (0..100).map(|_| Message::new([b' '; 60 << 10])));
    client.call_ok(&change("retention-size=4MiB")).unwrap();
    wait_until("the oldest are deleted", || client.min_offset("orders", 0).unwrap() > 30);

    let mut roomy = Server::start(&["--segment-size=1MiB"]);
    roomy.connect().assert_refused(&change("retention-size=4MiB"), INVALID_PARAMETER, "restart");
    roomy.stop();
}

#[test]
fn a_requested_change_outlives_a_restart_until_the_file_says_something_new() {
    let mut broker = Configured::start("retention = \"24h\"");
    let mut client = broker.server.connect();
    for (properties, cause) in [
        ("fileReservedTime=1\nlistenPort=1", "needs a restart"),
        ("fileReservedTime=1\ntls-key=/dev/null", "needs SIGHUP"),
        ("fileReservedTime=1\nmax-timers=many", "max-timers cannot be"),
        ("sendMessageThreadPoolNums=4", "no setting"),
        ("", "names no setting"),
    ] {
        client.assert_refused(&change(properties), INVALID_PARAMETER, cause);
    }
    let hours = |broker: &Configured| shown(broker.server.connect(), "fileReservedTime");
    assert_eq!(hours(&broker), "24");

    client.call_ok(&change("fileReservedTime=240\nautoCreateTopicEnable=false")).unwrap();
    assert_eq!(shown(client, "autoCreateSubscriptionGroup"), "true");
    broker.server.end(Signal::KILL);
    broker.server.start_again(&[&broker.flag]);
    assert_eq!(hours(&broker), "240");
    let data = broker.server.data_dir();
    let rows = ringmq(&format!("config --json {} --data-dir {}", broker.flag, data.display()))
        .run()
        .json();
    let row = json!({ "setting": "retention", "value": "240h", "source": "updateBrokerConfig" });
    assert!(rows.as_array().unwrap().contains(&row));

    for (file, expected) in [("24h", "240"), ("48h", "48"), ("24h", "24")] {
        broker.reload(&format!("retention = \"{file}\""));
        assert_eq!(hours(&broker), expected);
    }
    broker.server.connect().call_ok(&change("auto-create=")).unwrap();
    broker.server.ok("send new hello");
}

#[test]
fn each_member_of_a_set_has_its_own_settings_and_all_have_the_audit_trail() {
    let mut set = Set::start(3, &[]);
    let (leader, follower) = (set.leader(), set.follower());
    set[follower].connect().call_ok(&change("fileReservedTime=5")).unwrap();
    set[follower].signal(Signal::HUP);
    assert_eq!(shown(set[follower].connect(), "fileReservedTime"), "5");
    assert_eq!(shown(set[leader].connect(), "fileReservedTime"), "72");
    set[follower].connect().create_topic("orders", 1).unwrap();
    set[follower].ok("send orders later --key late --delay 1h");
    set[follower].ok("timer cancel orders --key late");
    wait_until("it has reloaded", || set[follower].log().contains("SIGHUP"));

    set.transfer(follower);
    let expected = json!(["settings.change", "settings.change", "topic.put", "timer.cancel"]);
    let recorded = |set: &Set| {
        let mut actions = column(&set[follower].json("audit"), "action");
        actions.as_array_mut().unwrap().retain(|it| it != "cluster.members");
        actions
    };
    wait_until("the new leader has stored its own changes", || recorded(&set) == expected);
    set.transfer(leader);
    set.kill_leader();
    set.wait_until_ready();

    assert_eq!(recorded(&set), expected);
    assert_eq!(set[follower].json("timer list"), json!([]));
}

#[test]
fn a_name_server_hears_that_a_broker_now_creates_topics() {
    let a =
        Server::start(&["--accept-brokers=127.0.0.0/8", "--broker-name=a", "--auto-create=false"]);
    let b = Server::start(&[
        &format!("--namesrv={}", a.namesrv),
        "--broker-name=b",
        "--auto-create=false",
    ]);
    let has_template = || a.connect().route("TBW102").is_ok_and(|it| !it.queue_datas.is_empty());
    wait_until("both are listed", || a.connect().brokers().unwrap().len() == 2);
    assert!(!has_template());

    b.connect().call_ok(&change("autoCreateTopicEnable=true")).unwrap();
    wait_until("it offers the template", has_template);
    assert_eq!(a.json("send new hello")["broker"], "b");
    b.connect().call_ok(&change("autoCreateTopicEnable=false")).unwrap();
    wait_until("it has withdrawn it", || !has_template());
    assert_eq!(column(&a.json("audit --action settings"), "broker"), json!(["b", "b"]));
}

#[test]
fn a_log_in_json_has_one_object_on_each_line_and_ends_with_the_stop() {
    let mut server = Server::start(&["--log-format=json"]);
    server.ok("topic create orders");
    server.stop();

    let lines: Vec<Value> =
        server.log().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert!(lines.iter().any(|it| it["action"] == "topic.put" && it["subject"] == "Topic:orders"));
    assert!(lines.last().unwrap()["message"].as_str().unwrap().starts_with("stopped cleanly"));
}
