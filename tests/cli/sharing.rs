//! Users, rules, groups and known brokers across a cluster, behind either kind of name server.

use crate::run::{Run, Target, User, column};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::request::{CREATE_USER, DELETE_USER, EXCHANGE_DEFINITIONS, UPDATE_USER};
use ringmq::wire::codes::response::{NO_PERMISSION, SUCCESS};
use rustix::process::Signal;
use serde_json::{Value, json};
use support::guarded::{ADMIN, credentials, secret_file, user_request};
use support::{Client, NameServer, Server, Set, scratch_folder, wait_until};
use tempfile::TempDir;

/// Its broker `a` is the name server, unless it has a stand-in for RocketMQ's.
struct Cluster {
    admin: User,
    rocketmq: Option<NameServer>,
    guarded: Vec<String>,
    _folder: TempDir,
}

impl Cluster {
    fn start(is_own: bool) -> (Self, Server) {
        let folder = scratch_folder();
        let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
        let (rocketmq, guarded) =
            ((!is_own).then(NameServer::start), vec!["--access-control".into(), secret]);
        let address = rocketmq.as_ref().map_or(([127, 0, 0, 1], 1).into(), |it| it.address);
        let mut cluster = Self { admin: User(address, ADMIN), rocketmq, guarded, _folder: folder };
        let a = cluster.with_flags("a", Server::start);
        if is_own {
            cluster.admin = User(a.namesrv, ADMIN);
        }
        cluster.wait_for("a");
        (cluster, a)
    }

    fn with_flags<T>(&self, name: &str, start: impl FnOnce(&[&str]) -> T) -> T {
        let role = match name == "a" && self.rocketmq.is_none() {
            true => "--accept-brokers=127.0.0.0/8".into(),
            false => format!("--namesrv={}", self.admin.0),
        };
        start(&[&role, &format!("--broker-name={name}"), &self.guarded[0], &self.guarded[1]])
    }

    fn join(&self, name: &str) -> Server {
        let server = self.with_flags(name, Server::start);
        self.wait_for(name);
        server
    }

    fn states(&self) -> String {
        let ran = self.admin.command("cluster status --json").run();
        let rows: Vec<Value> = serde_json::from_slice(&ran.stdout).unwrap_or_default();
        let shown =
            rows.iter().map(|row| format!("{}={}", row["broker"], row["state"]).replace('"', ""));
        Vec::from_iter(shown).join(" ")
    }

    fn wait_for(&self, name: &str) {
        wait_until("the broker serves", || self.states().contains(&format!("{name}=serving")));
    }

    fn kill(&self, name: &str, server: &mut Server, witness: &Server) {
        support::wait_until_remembered(as_user(witness, ADMIN), name);
        server.end(Signal::KILL);
        wait_until("the broker is down", || self.states().contains(&format!("{name}=down")));
    }

    fn create_user(&self, name: &str, topics: &str) {
        self.admin.ok(&format!("user create {name} --new-secret {}", credentials(name).secret));
        self.admin.ok(&format!("acl allow {name} {topics} --actions pub"));
    }
}

fn as_user(server: &Server, user: &str) -> ringmq::client::Connection {
    server.connect().with_credentials(Some(credentials(user)))
}

fn send_as(server: &Server, user: &str, topic: &str) -> i32 {
    as_user(server, user).call(&Request::send(topic, 0, &Message::new("x"))).unwrap().code()
}

fn retries_on(server: &Server, group: &str) -> Value {
    let all = Request::new(ringmq::wire::codes::request::ALL_GROUP_CONFIGS);
    let all: Value = as_user(server, ADMIN).call_ok(&all).unwrap().json().unwrap();
    all["subscriptionGroupTable"][group]["retryMaxTimes"].clone()
}

#[test]
fn a_broker_that_was_down_or_is_new_has_every_change_before_it_serves() {
    for is_own in [true, false] {
        let (cluster, a) = Cluster::start(is_own);
        let (mut b, admin) = (cluster.join("b"), &cluster.admin);
        for name in ["gone", "shop"] {
            cluster.create_user(name, "Topic:orders Topic:audit");
        }
        for it in
            ["topic create orders", "topic create old", "group create old", "group create again"]
        {
            admin.ok(it);
        }
        as_user(&b, ADMIN).call_ok(&Request::commit_offset("again", "orders", 0, 0)).unwrap();
        assert_eq!(send_as(&b, "gone", "orders"), SUCCESS);
        cluster.kill("b", &mut b, &a);
        assert!(admin.command("group lag again").run().stderr.contains("b is down"));

        for words in [
            "user delete gone",
            "acl delete shop Topic:audit",
            "group create billing --retries 3",
            "group delete old",
            "group delete again",
            "group create again --retries 5",
            "topic delete old",
            "topic create fresh --queues 3",
        ] {
            admin.fails(words, 0, "b was not reached, and gets this change when it returns");
        }
        admin.fails("cluster status", 4, "b is down, with changes waiting for");
        cluster.with_flags("b", |flags| b.start_again(flags));
        let c = cluster.join("c");

        for broker in [&b, &c] {
            let codes = [("gone", "orders"), ("shop", "audit"), ("shop", "orders")];
            assert_eq!(
                codes.map(|it| send_as(broker, it.0, it.1)),
                [NO_PERMISSION, NO_PERMISSION, SUCCESS]
            );
            assert_eq!(
                json!(["billing", "old", "again"].map(|it| retries_on(broker, it))),
                json!([3, null, 5])
            );
        }
        let mut on_b = as_user(&b, ADMIN);
        assert!(on_b.max_offset("old", 0).is_err() && on_b.max_offset("fresh", 2).is_ok());
        let offset = Request::read_offset("again", "orders", 0).field("setZeroIfNotFound", false);
        assert!(on_b.call_ok(&offset).is_err(), "a group that was made again keeps no offset");
    }
}

#[test]
fn a_change_on_one_broker_is_on_all_when_it_is_answered() {
    for is_own in [true, false] {
        let (cluster, a) = Cluster::start(is_own);
        let (b, c) = (cluster.join("b"), cluster.join("c"));
        let body = json!({ "password": credentials("root").secret, "userType": "Super" });

        as_user(&b, ADMIN).call_ok(&user_request(CREATE_USER, "root", body.clone())).unwrap();
        assert_eq!([&a, &c].map(|it| send_as(it, "root", "orders")), [SUCCESS; 2]);

        // `mqadmin` goes on to the other brokers.
        as_user(&c, ADMIN).call_ok(&user_request(CREATE_USER, "root", body)).unwrap();
        let other = user_request(CREATE_USER, "root", json!({ "password": "another-secret" }));
        as_user(&c, ADMIN).assert_refused(&other, 29, "exists already");
        as_user(&c, ADMIN).call_ok(&user_request(DELETE_USER, "root", json!({}))).unwrap();
        assert_eq!([&a, &b].map(|it| send_as(it, "root", "orders")), [NO_PERMISSION; 2]);
    }
}

#[test]
fn a_broker_that_nobody_answers_serves_its_copy_and_brings_back_no_deleted_user() {
    let (cluster, mut a) = Cluster::start(false);
    let mut b = cluster.join("b");
    cluster.create_user("gone", "Topic:orders");
    cluster.kill("b", &mut b, &a);
    cluster.admin.ok("user delete gone");
    a.stop();

    cluster.with_flags("b", |flags| b.start_again(flags));
    assert_eq!(send_as(&b, "gone", "orders"), SUCCESS);
    wait_until("it says so", || b.log().contains("serving the stored users, rules and groups"));
    cluster.admin.fails("cluster status", 4, "b has not caught up");
    let promote = user_request(UPDATE_USER, "gone", json!({ "userType": "Super" }));
    as_user(&b, ADMIN).call_ok(&promote).unwrap();
    as_user(&b, ADMIN).call_ok(&Request::commit_offset("first-use", "orders", 0, 0)).unwrap();

    cluster.with_flags("a", |flags| a.start_again(flags));
    assert_eq!([&a, &b].map(|it| send_as(it, "gone", "orders")), [NO_PERMISSION; 2]);
    assert_eq!(retries_on(&a, "first-use"), 16);
    wait_until("it has caught up", || {
        cluster.admin.command("cluster status").run().stderr.is_empty()
    });
}

#[test]
fn brokers_that_disagree_from_before_keep_their_own_until_the_operator_chooses() {
    let (cluster, mut first) = Cluster::start(false);
    first.stop();
    let alone = |users: &[&str], retries: u32| {
        let server = Server::start(&[&cluster.guarded[0], &cluster.guarded[1]]);
        let admin = User(server.namesrv, ADMIN);
        for name in users {
            admin.ok(&format!(
                "user create {name} --super --new-secret {}",
                credentials(name).secret
            ));
        }
        admin.ok(&format!("group create billing --retries {retries}"));
        server
    };
    let (mut x, mut y) = (alone(&["both", "deleted-on-y"], 3), alone(&["both"], 4));
    for (name, server) in [("x", &mut x), ("y", &mut y)] {
        server.stop();
        cluster.with_flags(name, |flags| server.start_again(flags));
        cluster.wait_for(name);
    }

    let status = cluster.admin.command("cluster status").run();
    let text = String::from_utf8_lossy(&status.stdout);
    assert!(
        text.contains("deleted-on-y") && text.contains("billing") && !text.contains("both"),
        "{text}"
    );
    status.fails(0, "ringmq cluster adopt");
    assert_eq!([&x, &y].map(|it| send_as(it, "deleted-on-y", "orders")), [SUCCESS, NO_PERMISSION]);
    assert_eq!(json!([&x, &y].map(|it| retries_on(it, "billing"))), json!([3, 4]));
    let create = user_request(CREATE_USER, "deleted-on-y", json!({ "password": "another secret" }));
    assert!(
        as_user(&y, ADMIN).call_ok(&create).unwrap_err().to_string().contains("cluster adopt x")
    );
    cluster.admin.fails("cluster add-broker y", 1, "disagrees with the cluster about user");

    assert_eq!(
        column(&cluster.admin.json("cluster adopt x --of-group billing"), "name"),
        json!(["billing"])
    );
    assert_eq!(column(&cluster.admin.json("cluster adopt y"), "name"), json!(["deleted-on-y"]));
    assert_eq!([&x, &y].map(|it| send_as(it, "deleted-on-y", "orders")), [NO_PERMISSION; 2]);
    assert_eq!(json!([&x, &y].map(|it| retries_on(it, "billing"))), json!([3, 3]));
    assert_eq!(cluster.admin.command("cluster status").run().stderr, "");
}

#[test]
fn a_deletion_that_has_waited_spares_what_was_sent_to_the_new_topic() {
    let (cluster, mut a) = Cluster::start(true);
    let mut b = cluster.join("b");
    cluster.admin.ok("topic create orders");
    cluster.kill("b", &mut b, &a);
    cluster.admin.ok("topic delete orders --yes");
    cluster.admin.ok("topic create orders");
    a.stop();
    cluster.with_flags("b", |flags| b.start_again(flags));
    assert_eq!(send_as(&b, ADMIN, "orders"), SUCCESS);

    let port = format!("--namesrv-port={}", cluster.admin.0.port());
    cluster.with_flags("a", |flags| a.start_again(&[flags, &[&port]].concat()));

    wait_until("the change is settled", || b.log().contains("a change that had waited"));
    let end = as_user(&b, ADMIN).call_ok(&Request::max_offset("orders", 0)).unwrap();
    assert_eq!(end.parse::<u64>("offset").unwrap(), 1);
}

#[test]
fn no_user_goes_to_or_comes_from_a_caller_that_has_not_proved_the_admin_secret() {
    let (cluster, a) = Cluster::start(true);
    cluster
        .admin
        .ok(&format!("user create root --super --new-secret {}", credentials("root").secret));
    cluster.admin.ok("group create billing");
    let offer = |histories: Value| {
        let body = json!({ "cluster": "DefaultCluster", "broker": "z", "histories": histories, "wanted": [1, null] });
        Request::new(EXCHANGE_DEFINITIONS).json(&body)
    };

    let mut root = as_user(&a, "root");
    let reply = String::from_utf8(root.call_ok(&offer(json!([]))).unwrap().body).unwrap();
    assert!(reply.contains("billing") && !reply.contains("root"), "{reply}");
    let forged = json!([[{ "kind": "user", "name": "root" }, { "deleted": 1u64 << 50 }]]);
    root.assert_refused(&offer(forged), NO_PERMISSION, "--admin-secret-file");
    root.assert_refused(
        &offer(json!([])).field("sealed", true),
        NO_PERMISSION,
        "--admin-secret-file",
    );

    let broken = json!({ "created": 5, "changes": { "retryMaxTimes": [5, "many"] } });
    let (endless, group) =
        (json!({ "created": u64::MAX }), |name| json!({ "kind": "group", "name": name }));
    root.call_ok(&offer(json!([[group("broken"), broken], [group("billing"), endless]]))).unwrap();
    cluster.admin.ok("group update billing --retries 2");
    assert_eq!(json!(["broken", "billing"].map(|it| retries_on(&a, it))), json!([null, 2]));
}

#[test]
fn a_broker_is_added_and_removed_with_one_command_each() {
    let (cluster, a) = Cluster::start(true);
    let admin = &cluster.admin;
    admin.ok("topic create orders");
    admin.ok("topic create payments --type fifo");
    admin.ok("topic create ledger --static --queues 4");
    let mut b = cluster.join("b");

    let added = admin.json("cluster add-broker b");
    assert_eq!(column(&added["items"], "result"), json!(["skipped", "created", "skipped"]));
    assert_eq!(column(&added["moves"], "to"), json!(["b", "b"]));
    admin.fails("cluster remove-broker a", 1, "name server");
    admin.fails("cluster remove-broker b --down", 1, "is running");

    assert!(admin.ok("cluster remove-broker b").contains("Removed b"));
    b.stop();
    assert_eq!(cluster.states(), "a=serving");
    assert_eq!(
        column(&admin.json("topic describe ledger")["offsets"], "broker"),
        json!(["a", "a", "a", "a"])
    );

    let mut c = cluster.join("c");
    cluster.kill("c", &mut c, &a);
    admin.fails("cluster remove-broker c", 4, "--down");
    admin.ok("cluster remove-broker c --down");
    assert_eq!(cluster.states(), "a=serving");
    admin.fails("cluster remove-broker c --down", 3, "knows no broker");
}

#[test]
fn a_set_of_name_servers_keeps_routes_and_definitions_through_an_election() {
    let mut set = Set::start(3, &["--accept-brokers=127.0.0.0/8", "--broker-name=a"]);
    let all = Vec::from_iter(set.members.iter().map(|it| it.namesrv.to_string())).join(";");
    let flags = [&*format!("--namesrv={all}"), "--broker-name=b"];
    let mut b = Server::start(&flags);
    let ringmq = |words: &str| crate::run::ringmq(words).arg(format!("--server={all}")).run();
    ringmq("topic create orders").ok();
    let brokers_from =
        |member: &support::Member| member.connect().route("orders").unwrap().broker_datas.len();
    wait_until("all have the topic", || set.members.iter().all(|member| brokers_from(member) == 2));
    let wipe = Request::new(ringmq::wire::codes::request::WIPE_WRITE_PERM).field("brokerName", "b");
    set[set.follower()].connect().call_ok(&wipe).unwrap();
    assert!(
        set.members.iter().all(|it| it.connect().route("orders").unwrap().queue_datas[1].perm == 4)
    );

    support::wait_until_remembered(set[0].connect(), "b");
    b.stop();
    ringmq("group create billing --retries 3").fails(0, "b was not reached");
    let killed = set.kill_leader();
    set.leader();
    b.start_again(&flags);

    assert_eq!(retries_on(&b, "billing"), 3);
    wait_until("all have its route", || {
        set.running().iter().all(|&it| brokers_from(&set[it]) == 2)
    });

    b.signal(Signal::STOP);
    let started = std::time::Instant::now();
    set[killed].start();
    set.wait_until_all_vote();
    let mut tool = set[killed].connect();
    let asked = tool.start(&Request::new(ringmq::wire::codes::request::CLUSTER)).unwrap();
    b.signal(Signal::CONT);
    let listed: serde_json::Value = tool.response_to(asked).unwrap().json().unwrap();
    let has_given_up = started.elapsed().as_millis() >= 1500;
    assert!(listed["brokerAddrTable"]["b"].is_object() || has_given_up, "{listed}");
}
