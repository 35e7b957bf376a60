use crate::dead_letters::dead_letter;
use crate::run::{Run, Target, column};
use serde_json::json;
use support::Server;

#[test]
fn a_message_is_found_by_either_id_or_its_key_with_what_each_group_did() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 1");
    server.connect().heartbeat("host@1", "billing", &[("orders", "*")]).unwrap();
    server.connect().heartbeat("host@2", "picky", &[("orders", "open")]).unwrap();
    server.ok("consume orders -g slow");
    let sent = dead_letter(&server, "-t paid -k order-17 \x1b[2Jhello");
    server.ok("consume orders -g audit");

    for id in
        [sent["id"].as_str().unwrap(), sent["offset_id"].as_str().unwrap(), "order-17 -t orders"]
    {
        let reports = server.json(&format!("message {id}"));
        assert_eq!(column(&reports, "id"), json!([sent["id"]]));
        let groups = &reports[0]["groups"];
        assert_eq!(column(groups, "group"), json!(["audit", "billing", "picky", "slow"]));
        assert_eq!(
            column(groups, "state"),
            json!(["consumed", "dead_lettered", "filtered_out", "waiting"])
        );
    }
    let first_report = server.ok("message order-17");
    for part in ["topic orders, broker-a, queue 0, offset 0", r"\u{1b}[2Jhello", "dead lettered"] {
        assert!(first_report.contains(part), "{first_report}");
    }
    server.fails("message order-18", 3, "no message has the id or key \"order-18\"");
}

#[test]
fn an_open_timer_or_transaction_is_told() {
    let server = Server::start(&["--max-delay=36500d"]);
    server.ok("send orders -k timed --at 2100-01-01T08:00:00+08:00 later");
    server.ok("send orders -k half -p TRAN_MSG=true -p PGROUP=shop maybe");

    let first_report = |key| server.command("message").arg(key).run().ok();
    assert!(first_report("timed").contains("its timer is waiting until 2100-01-01T00:00:00.000Z"));
    assert!(first_report("half").contains("its transaction is still open"));
}

#[test]
fn a_look_at_a_topic_adds_no_group_to_a_message_report() {
    let server = Server::start(&[]);
    server.ok("send orders -k order-1 a");
    server.ok("consume orders");

    assert!(server.ok("message order-1").contains("no group reads"));
}
