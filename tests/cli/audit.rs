//! The audit trail, and the changes to users and rules that it records.

use crate::run::{Ran, Run, Target, column};
use ringmq::client::{Credentials, Message, Request};
use rustix::process::Signal;
use serde_json::json;
use support::guarded::{ADMIN, Guarded, SECRET_PREFIX, credentials};
use support::{Client, Server, scratch_folder, wait_until};

fn run_as(server: &Server, Credentials { user, secret }: Credentials, words: &str) -> Ran {
    server.command(words).env("RINGMQ_USER", user).env("RINGMQ_SECRET", secret).run()
}

fn admin(server: &Server, words: &str) -> Ran {
    run_as(server, credentials(ADMIN), words)
}

fn shop_with(secret: &str) -> Credentials {
    Credentials { user: "shop".into(), secret: format!("{SECRET_PREFIX}{secret}") }
}

#[test]
fn changes_and_refusals_are_recorded_without_secrets_and_outlive_a_crash() {
    let mut broker = Guarded::start();
    let server = &broker.server;
    for words in [
        &format!("user create shop --new-secret {SECRET_PREFIX}shop"),
        "acl allow shop Topic:orders --actions pub",
        "topic create orders",
        "group create billing",
        "quota set User:shop --timers 5",
    ] {
        admin(server, words).ok();
    }
    // The earlier records are now in a checkpoint.
    broker.admin.send_all("orders", 0, (0..20).map(|_| Message::new([b' '; 60 << 10])));
    admin(server, "group reset billing --topic orders --queue 0 --to end").ok();
    let swapped = Credentials { user: credentials("shop").secret, secret: "shop".into() };
    for wrong in [shop_with("wrong"), shop_with("wrong"), swapped] {
        run_as(server, wrong, "send orders hello").fails(5, "code 16");
    }
    assert!(broker.connect("shop").create_topic("mine", 1).is_err());
    run_as(server, shop_with("shop"), "audit").fails(5, "super user");
    admin(server, "user delete shop").ok();
    broker.server.end(Signal::KILL);
    broker.server.start_again(&["--access-control", &broker.secret_flag]);

    let (server, expected) = (
        &broker.server,
        json!([
            "user.create",
            "acl.put",
            "topic.put",
            "group.put",
            "quota.set",
            "group.reset",
            "user.delete"
        ]),
    );
    let own = admin(server, "audit --by admin --since 1h --json").json();
    assert_eq!(column(&own, "action"), expected);
    assert!(own[1]["from"].as_str().unwrap().starts_with("127.0.0.1:"));
    assert_eq!(own[1]["detail"], "Allow Pub on Topic:orders (Custom)");
    let refused = admin(server, "audit --action access --json").json();
    let text = refused.to_string();
    assert!(text.contains("User:shop") && text.contains("an unknown user"), "{text}");
    assert!(text.contains("no permission to Create or Update Topic:mine"), "{text}");
    assert_eq!(column(&admin(server, "audit -n 1 --json").json(), "subject"), json!(["User:shop"]));
    for text in [admin(server, "audit").ok(), server.log()] {
        assert!(text.contains("user.create") && !text.contains(SECRET_PREFIX), "{text}");
    }
}

#[test]
fn an_old_secret_works_in_the_whole_cluster_until_it_is_dropped_or_ends() {
    let folder = scratch_folder();
    let secret = support::guarded::secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let start =
        |flags: [&str; 2]| Server::start(&["--access-control", &secret, flags[0], flags[1]]);
    let a = start(["--accept-brokers=127.0.0.0/8", "--broker-name=a"]);
    let b = start([&format!("--namesrv={}", a.namesrv), "--broker-name=b"]);
    let listed = || a.connect().with_credentials(Some(credentials(ADMIN))).brokers().unwrap().len();
    wait_until("both are listed", || listed() == 2);
    let works_on = |server: &Server, secret| {
        let mut client = server.connect().with_credentials(Some(shop_with(secret)));
        client.call_ok(&Request::producer_heartbeat("one", "shop")).is_ok()
    };
    let works = |secret| [&a, &b].map(|server| works_on(server, secret));
    let rotate = |secret: &str, flags: &str| {
        admin(&a, &format!("user update shop --new-secret {SECRET_PREFIX}{secret} {flags}")).ok()
    };
    let old = || admin(&a, "user describe shop --json").json()["old_secret"].clone();
    admin(&a, &format!("user create shop --new-secret {SECRET_PREFIX}1")).ok();
    admin(&a, "user update shop --keep-old-secret 1h").fails(2, "no old secret");

    rotate("2", "--keep-old-secret 1h");
    assert_eq!((works("2"), works("3")), ([true; 2], [false; 2]));
    assert_eq!(old()["uses"], json!([]));
    assert!(works_on(&b, "1"));
    assert_eq!(column(&old()["uses"], "broker"), json!(["b"]));
    assert!(admin(&a, "user describe shop").ok().contains("127.0.0.1"));
    admin(&a, "acl allow shop Topic:orders --actions pub").ok();
    admin(&a, "user update shop --generate-secret --keep-old-secret 1h").fails(1, "would end it");
    assert_eq!(works("1"), [true; 2]);

    admin(&a, "user update shop --drop-old-secret").ok();
    assert_eq!((works("1"), old()), ([false; 2], json!(null)));
    rotate("3", "--keep-old-secret 1h");
    rotate("4", "");
    assert_eq!((works("2"), works("3")), ([false; 2], [false; 2]));
    rotate("5", "--keep-old-secret 200ms");
    wait_until("it has ended", || works("4") == [false; 2]);
}

#[test]
fn denying_one_action_leaves_the_others_and_says_what_it_replaces() {
    let mut broker = Guarded::start();
    let mut shop = broker.add_user("shop", &[]);
    let server = &broker.server;
    admin(server, "topic create orders").ok();
    admin(server, "acl allow shop Topic:orders --actions pub,sub").ok();

    admin(server, "acl deny shop topic:orders --actions pub")
        .fails(0, "replaces the rule: allow Pub,Sub on Topic:orders");

    assert!(shop.send("orders", 0, &Message::new("hello")).is_err());
    assert_eq!(shop.max_offset("orders", 0).unwrap(), 0);
    admin(server, "acl deny shop Topic:orders --actions sub").fails(0, "this ends the rule");
    admin(server, "acl deny shop Topic:orders --actions delete").ok();
    assert!(shop.max_offset("orders", 0).is_err());
    admin(server, "acl allow shop Topic:orders --actions pub,sub").fails(0, "deny Delete on");
    admin(server, "acl deny shop Topic:orders --actions pub").ok();
    admin(server, "acl allow shop Topic:orders --actions pub").fails(0, "this ends the rule");
    assert!(!admin(server, "acl list shop").ok().contains("Sub"));
    admin(server, "acl allow shop Topic:orders --actions pub,sub").ok();
    admin(server, "acl deny shop Topic:* --actions all").ok();
    admin(server, "acl deny shop Topic:orders --actions pub").fails(1, "take away more");
    shop.send("orders", 0, &Message::new("hello")).unwrap();
}
