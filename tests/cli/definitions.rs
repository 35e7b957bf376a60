//! `ringmq export`, `ringmq apply`, and the import of a `plain_acl.yml`.

use crate::run::{Ran, Run, Target, column};
use ringmq::client::{Credentials, Message, Pull, Request};
use ringmq::wire::codes::response::NO_PERMISSION;
use serde_json::{Value, json};
use std::fs;
use support::guarded::{ADMIN, Guarded, credentials};
use support::{Server, scratch_folder};

const FILE: &str = r#"[[topic]]
name = "ledger"
queues = 4
static = true

[[topic]]
name = "local"
queues = 2
write-queues = 1
perm = "read"
brokers = ["b"]

[[topic]]
name = "orders"
queues = 8
brokers = ["a", "b"]

[topic.attributes]
"message.type" = "FIFO"

[[group]]
name = "billing"
retries = 5
ordered = true

[[user]]
name = "shop"

[[user.rule]]
resource = "Topic:orders"
allow = ["Pub"]
sources = ["10.0.0.0/8"]

[[user.rule]]
resource = "*"
deny = ["All"]
default = true
"#;

fn cluster() -> [Server; 2] {
    let a = Server::start(&["--accept-brokers=127.0.0.1", "--broker-name=a"]);
    let b = Server::start(&[&format!("--namesrv={}", a.namesrv), "--broker-name=b"]);
    [a, b]
}

fn apply(server: &Server, flags: &str, text: impl AsRef<[u8]>) -> Ran {
    server.command(&format!("apply - --json {flags}")).run_with(text.as_ref())
}

fn steps(rows: Value) -> Vec<String> {
    let words =
        |row: &Value| ["action", "kind", "name"].map(|key| row[key].as_str().unwrap()).join(" ");
    rows.as_array().unwrap().iter().map(words).collect()
}

#[test]
fn what_is_applied_is_exported_again_and_a_second_run_changes_nothing() {
    let [a, _b] = cluster();
    assert_eq!(steps(apply(&a, "--dry-run", FILE).json()).len(), 5);
    assert_eq!(a.ok("export"), "");

    let created = apply(&a, "", FILE).json();
    let secret = created[4]["secret"].as_str().unwrap();
    assert_eq!(a.ok("export"), FILE);
    assert!(secret.len() > 16 && !a.ok("export --json").contains(secret));

    let respelt = FILE.replace("[\"Pub\"]", "[\"pub\", \"PUB\"]").replace("Topic:", "topic:");
    let from_windows = format!("\u{feff}{respelt}").replace('\n', "\r\n");
    let utf16: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(apply(&a, "--prune", utf16).json(), json!([]));

    let _c = Server::start(&[&format!("--namesrv={}", a.namesrv), "--broker-name=c"]);
    let on_all = FILE.replace("brokers = [\"a\", \"b\"]\n", "");
    apply(&a, "", on_all).fails(2, "keeps order, which more queues would break");
}

#[test]
fn only_prune_deletes() {
    let [a, _b] = cluster();
    apply(&a, "", FILE).ok();
    let smaller = "[[topic]]\nname = 'orders'\nqueues = 9\nbrokers = ['a']\nattributes.'message.type' = 'FIFO'\n\
                   [[user]]\nname = 'shop'\nenabled = false\n";

    let kept = apply(&a, "", smaller).json();
    assert_eq!(kept[0]["detail"], "queues: 8 -> 9, on a");
    let leftovers = ["rules shop", "topic ledger", "topic local", "topic orders", "group billing"];
    assert_eq!(steps(kept)[2..], leftovers.map(|it| format!("keep {it}")));
    assert_eq!(a.json("acl list shop").as_array().unwrap().len(), 2);

    apply(&a, "--prune", "# nothing\n").fails(2, "would delete everything");
    assert_eq!(
        steps(apply(&a, "--prune", smaller).json()),
        leftovers.map(|it| format!("delete {it}"))
    );
    assert_eq!(apply(&a, "--prune", smaller).json(), json!([]));
    assert_eq!(column(&a.json("topic list"), "brokers"), json!([["a"]]));
}

#[test]
fn a_mistake_is_named_with_its_line_and_nothing_changes() {
    let server = Server::start(&[]);
    for (mistake, line, cause) in [
        ("[[topic]]\nname = 'x'\nqeues = 3", 5, "qeues"),
        ("[[topic]]\nname = 'x'\nqueues = 'three'", 5, "invalid type"),
        ("[[topic]]\nname = 'x y'", 3, "only letters"),
        ("[[topic]]\nname = 'x'\nqueues = 0", 3, "queues"),
        ("[[topic]]\nname = 'x'\nbrokers = ['z']", 3, "no broker \"z\""),
        ("[[topic]]\nname = 'x'\nattributes.'retention.tme' = '1d'", 3, "retention.time"),
        ("[[group]]\nname = 'fine'", 3, "twice"),
        ("[[user]]\nname = 'admin'", 3, "--admin-secret-file"),
        ("[[user]]\nname = 'u'\nsecret = 'hunter22'", 5, "unknown field"),
        (
            "[[user]]\nname = 'u'\n[[user.rule]]\nresource = 'Queue:x'\nallow = ['pub']",
            5,
            "not valid",
        ),
        ("[[user]]\nname = 'u'\n[[user.rule]]\nresource = '*'", 5, "allow"),
        ("[[user]\nname = 'u'", 3, ""),
    ] {
        let ran = apply(&server, "", format!("[[group]]\nname = 'fine'\n{mistake}\n"));
        ran.fails(2, &format!("line {line}: "));
        assert!(ran.stderr.contains(cause) && !ran.stderr.contains("hunter22"), "{}", ran.stderr);
    }
    assert_eq!(server.ok("export"), "");
}

const ACCOUNTS: &str = "\
globalWhiteRemoteAddresses:
  - 10.10.103.*
accounts:
  - accessKey: shop
    secretKey: 012345678
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: SUB
    defaultGroupPerm: DENY
    topicPerms:
      - hidden=DENY
      - both=PUB|SUB
      - outbox=PUB
      - '%RETRY%strangers=DENY'
    groupPerms: [billing=SUB, strangers=SUB] # a comment
  - accessKey: operator
    secretKey: another-secret
    admin: true
  - accessKey: weak
    secretKey: short12
";

#[test]
fn the_accounts_of_a_plain_acl_file_may_do_what_they_could_in_rocketmq() {
    let (mut broker, folder) = (Guarded::start(), scratch_folder());
    let path = folder.path().join("plain_acl.yml");
    let import = |server: &Server, text: &str| {
        fs::write(&path, text).unwrap();
        let words = format!("import --json --user {ADMIN} --secret {}", credentials(ADMIN).secret);
        server.command(&words).arg("--plain-acl").arg(&path).run()
    };
    let broken = import(&broker.server, &ACCOUNTS.replace("admin: true", "admn: another-secret"));
    broken.fails(2, "line 18");
    assert!(!broken.stderr.contains("another-secret"));

    let results = |ran: Ran| column(&ran.json()["items"], "result");
    assert_eq!(
        results(import(&broker.server, ACCOUNTS)),
        json!(["created", "created", "skipped", "skipped"])
    );
    assert_eq!(
        results(import(&broker.server, ACCOUNTS)),
        json!(["exists", "exists", "skipped", "skipped"])
    );

    let shop = Credentials { user: "shop".into(), secret: "012345678".into() };
    let mut shop = broker.server.connect().with_credentials(Some(shop));
    let rights = ["hidden", "both", "outbox", "other"].map(|topic| {
        broker.admin.create_topic(topic, 1).unwrap();
        let pull = |group| Request::pull(&Pull::new(group, topic, 0, 0));
        let tries =
            [Request::send(topic, 0, &Message::new("x")), pull("billing"), pull("strangers")];
        tries.map(|request| shop.call(&request).unwrap().code() != NO_PERMISSION)
    });
    assert_eq!(
        rights,
        [[false; 3], [true, true, false], [true, false, false], [false, true, false]]
    );
}
