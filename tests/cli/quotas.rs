use crate::run::{Run, Target, column};
use ringmq::client::Message;
use serde_json::json;
use support::{Client, Server, wait_until};

#[test]
fn a_quota_is_set_in_parts_outlives_a_restart_and_is_deleted() {
    let mut server = Server::start(&[]);
    assert!(server.ok("quota set Topic:clicks --send-rate 1000").contains("no such topic"));
    server.ok("topic create clicks");
    server.ok("quota set topic:clicks --send-bytes 5MiB --timers 0 --read-rate 7");
    server.ok("quota set Topic:clicks --read-rate none");
    server.stop();
    server.start_again(&[]);

    let expected = json!([{
        "subject": "Topic:clicks", "send_rate": 1000, "send_bytes": 5 << 20, "read_rate": null,
        "read_bytes": null, "connections": null, "timers": 0, "transactions": null, "remark": null,
    }]);
    assert_eq!(server.json("quota list"), expected);
    server.fails(
        "send clicks later --delay 1h",
        1,
        "Topic:clicks is at its quota of 0 waiting timers",
    );

    server.fails("quota set Topic:clicks", 2, "--send-rate");
    server.fails("quota set clicks --timers 1", 2, "write Topic:NAME or User:NAME");
    server.fails("quota set Topic:clicks --send-rate 0", 2, "above zero");
    server.fails("quota delete Topic:cliks", 3, "Topic:cliks has no quota");
    server.ok("quota delete Topic:clicks");
    server.ok("send clicks later --delay 1h");
}

#[test]
fn status_shows_who_holds_the_timers_and_who_was_refused() {
    let server = Server::start(&[]);
    server.ok("send orders now");
    server.ok("quota set Topic:clicks --timers 2");
    server.ok("send clicks a b --delay 1h");
    server.fails("send clicks c --delay 1h", 1, "quota");

    let text = server.ok("status");
    let row =
        |name| text.lines().find(|line| line.split_whitespace().nth(1) == Some(name)).unwrap();
    assert_eq!(row("timers").split_whitespace().nth(2), Some("2"));
    assert!(row("clicks").ends_with(" 1"), "{text}");
    let usage = &server.json("status --top 1")[0]["usage"];
    assert_eq!(usage["topics"].as_array().unwrap().len(), 1);
    assert_eq!(column(&usage["refusals"], "cause"), json!(["timers"]));
}

#[test]
fn a_broker_that_was_down_gets_the_clusters_quotas() {
    let a = Server::start(&["--accept-brokers=127.0.0.0/8", "--broker-name=a"]);
    let joining = [&format!("--namesrv={}", a.namesrv)[..], "--broker-name=b"].map(String::from);
    let joining = joining.each_ref().map(String::as_str);
    let mut b = Server::start(&joining);
    wait_until("both are listed", || a.connect().brokers().unwrap().len() == 2);
    a.ok("quota set Topic:old --timers 1");
    b.stop();
    a.ok("quota set Topic:new --timers 2");
    a.ok("quota delete Topic:old");

    b.start_again(&joining);

    wait_until("it has caught up", || {
        let request = ringmq::client::Request::new(ringmq::wire::codes::request::LIST_QUOTAS);
        column(&b.connect().call_ok(&request).unwrap().json().unwrap(), "subject")
            == json!(["Topic:new"])
    });
}

#[test]
fn a_long_input_is_slowed_by_a_quota_and_stays_in_order() {
    let server = Server::start(&[]);
    server.ok("topic create clicks --queues 1");
    server.ok("quota set Topic:clicks --send-bytes 100KiB");
    // After this, sends are refused for 0.4 s.
    server.connect().send("clicks", 0, &Message::new([b' '; 240 << 10])).unwrap();
    let lines: Vec<_> = (0..2000).map(|number| number.to_string()).collect();

    let printed = server.command("send clicks --json").run_with(lines.join("\n").as_bytes()).ok();

    assert_eq!(server.connect().read_queue("clicks", 0)[1..], lines);
    let last: serde_json::Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert_eq!(last["offset"], 2000);
    let found = server.ok(&format!("message {}", last["offset_id"].as_str().unwrap()));
    assert!(found.contains(last["id"].as_str().unwrap()), "{found}");
    assert_eq!(
        column(&server.json("status")[0]["usage"]["refusals"], "cause"),
        json!(["send_rate"])
    );
}

#[test]
fn quotas_are_exported_applied_and_pruned() {
    let (from, to) = (Server::start(&[]), Server::start(&[]));
    from.ok("quota set Topic:clicks --send-rate 10 --timers 0");
    to.ok("quota set Topic:clicks --read-rate 5");
    to.ok("quota set User:old --connections 1");
    let apply = |file: &str| to.command("apply - --prune").run_with(file.as_bytes());

    let file = from.ok("export");
    apply(&file).ok();

    assert_eq!(to.json("quota list"), from.json("quota list"));
    assert_eq!(apply(&file).ok(), "Nothing to change\n");
    apply("[[quota]]\nsubject = \"Topic:a\"").fails(2, "names no limit");
    apply(&file.repeat(2)).fails(2, "twice");
}
