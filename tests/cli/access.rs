use crate::run::{Ran, Run, Target, User, column};
use ringmq::client::{Message, Request};
use serde_json::json;
use std::io::Write;
use support::guarded::{Guarded, rule};
use support::{Server, scratch_folder};

#[test]
fn an_administrator_makes_a_user_who_may_do_only_what_the_rules_say() {
    let folder = scratch_folder();
    let mut file = tempfile::NamedTempFile::new_in(&folder).unwrap();
    file.write_all(b"the-secret-of-admin\r\n").unwrap();
    let path = file.path().display();
    let server = Server::start(&["--access-control=true", &format!("--admin-secret-file={path}")]);
    let admin =
        |words: &str| server.command(&format!("{words} -u admin --secret-file {path}")).run();
    let shop = |words: &str, secret: &str| -> Ran {
        server.command(words).env("RINGMQ_USER", "shop").env("RINGMQ_SECRET", secret).run()
    };
    server.fails("topic list", 5, "code 16");
    server.fails("topic list --user admin", 2, "RINGMQ_SECRET");

    admin("topic create orders").ok();
    admin("topic create audit").ok();
    let created = admin("user create shop --json").json();
    let secret = created["secret"].as_str().unwrap();
    shop("send orders hello", secret).fails(5, "code 16");

    admin("acl allow shop Topic:* Group:shop --actions pub,sub --source 127.0.0.0/8").ok();
    let rules = admin("acl deny shop topic:audit --actions all --json").json();
    assert_eq!(rules, admin("acl list --json").json());
    assert_eq!(column(&rules, "resource").as_array().unwrap().len(), 3);
    shop("send orders hello", secret).ok();
    assert_eq!(shop("consume orders -g shop --raw", secret).ok(), "hello\n");
    shop("send audit hello", secret).fails(5, "Topic:audit");
    shop("user list", secret).fails(5, "code 16");

    admin("acl delete shop Topic:audti").fails(3, "no rule for Topic:audti");
    admin("acl delete shop topic:audit").ok();
    admin("user update shop --new-secret another-long-secret").ok();
    shop("send audit hello", secret).fails(5, "code 16");
    shop("send audit hello", "another-long-secret").ok();

    admin("user update shop --enabled=false").ok();
    let expected =
        json!({ "user": "shop", "super": false, "enabled": false, "brokers": ["broker-a"] });
    assert_eq!(admin("user describe shop --json").json(), expected);
    admin("user delete shop").ok();
    admin("acl list shop").fails(3, "user \"shop\" does not exist");
}

#[test]
fn rights_on_a_group_are_enough_to_change_it_and_to_see_the_lag_of_its_replays() {
    let mut broker = Guarded::start();
    let rules = [rule("Group:billing", "Update", "Allow"), rule("Group:stock", "All", "Allow")];
    let mut owner = broker.add_user("owner", &rules);
    let run = |words: &str| User(broker.server.namesrv, "owner").command(words).run();

    run("group create billing").ok();
    run("group create stock").ok();
    assert_eq!(run("group update billing --retries 3 --json").json()["retries"], 3);
    run("group update payroll --retries 3").fails(5, "Group:payroll");

    run("group delete stock").fails(5, "%DLQ%stock");
    assert!(broker.admin.route("%RETRY%stock").is_ok());

    let replays = "%RETRY%stock%REPLAY%orders";
    broker.admin.create_topic(replays, 1).unwrap();
    broker.admin.call_ok(&Request::commit_offset("stock", replays, 0, 0)).unwrap();
    broker.admin.send(replays, 0, &Message::new("m")).unwrap();
    assert_eq!(run("group describe stock --json").json()["lagging_queues"][0]["topic"], replays);
    assert_eq!(owner.send(replays, 0, &Message::new("m")).unwrap_err().code(), Some(16));
}

#[test]
fn help_does_not_show_the_secret_in_the_environment() {
    let help = crate::run::ringmq("send --help").env("RINGMQ_SECRET", "open-sesame").run().ok();
    assert!(help.contains("RINGMQ_SECRET") && !help.contains("open-sesame"));
}
