//! The commands against a replica set of real processes.

use crate::backup::follow_manual;
use crate::run::{Run, Target, column, ringmq};
use serde_json::{Value, json};
use std::net::{SocketAddr, TcpListener};
use support::{Member, Server, Set, scratch_folder, wait_until};

/// So that a busy machine does not change the leader under a test.
const STEADY: &[&str] = &["--election-timeout=2s"];

impl Target for Member {
    fn namesrv(&self) -> SocketAddr {
        self.namesrv
    }
}

#[track_caller]
fn row<'a>(rows: &'a Value, member: &Member) -> &'a Value {
    let mut all = rows.as_array().unwrap().iter();
    all.find(|row| row["member"] == member.peer.to_string()).unwrap_or_else(|| panic!("{rows}"))
}

/// Runs `doctor` with the member's own flags and then `more`, and returns one check.
#[track_caller]
fn doctor(member: &Member, more: &str, check: &str) -> Value {
    let serve = member.command();
    let mut doctor = ringmq("doctor --json");
    let ran = doctor.args(serve.get_args().skip(1)).args(more.split_whitespace()).run();
    let all: Value = serde_json::from_slice(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let found = all.as_array().unwrap().iter().find(|row| row["check"] == check);
    found.unwrap_or_else(|| panic!("{all}")).clone()
}

#[track_caller]
fn assert_finding(check: Value, status: &str, words: &str) {
    assert!(check["status"] == status && check.to_string().contains(words), "{check}");
}

#[test]
fn every_command_works_through_a_follower_and_the_lead_can_be_moved() {
    let set = Set::start(3, STEADY);
    let (leader, follower) = (&set[set.leader()], &set[set.follower()]);

    follower.ok("topic create orders -q 2");
    follower.ok("send orders -q 0 -k first one two");
    assert_eq!(follower.ok("consume orders -g billing -n 1 --raw"), "one\n");
    assert_eq!(column(&follower.json("group lag"), "lag"), json!([1]));
    assert!(follower.ok("message first").contains("billing"));
    assert_eq!(column(&follower.json("cluster status"), "state"), json!(["serving"]));
    let status = follower.json("status");
    assert_eq!(column(&status, "address"), json!([leader.broker.to_string()]));
    assert_eq!(row(&status[0]["members"], leader)["role"], "leader");
    assert!(follower.ok("status").contains(&format!("broker-a: {} leads", leader.peer)));

    for _ in 0..2 {
        // The host is enough, although each member has another port.
        let said = leader.ok(&format!("cluster transfer {}", follower.peer.ip()));
        assert_eq!(said, format!("{} leads broker-a\n", follower.peer));
    }

    let members = leader.json("cluster members --broker broker-a --wait 1m");
    assert_eq!(column(&members, "state"), json!(vec!["in-step"; 3]));
    assert_eq!(column(&members, "version"), json!(vec![env!("CARGO_PKG_VERSION"); 3]));
    assert_eq!(row(&members, follower)["role"], "leader");
    assert_eq!(row(&members, leader)["role"], "follower");
    assert!(row(&members, leader)["disk_free_bytes"].as_u64() > Some(0), "{members}");
    assert_eq!(leader.ok("consume orders -g billing --raw"), "two\n");
    leader.fails("cluster members --broker other", 3, "no \"other\"");
    leader.fails(&format!("cluster transfer {}", set.spare_host()), 1, "code 604");
}

#[test]
fn a_member_is_replaced_by_adding_one_and_removing_the_leader() {
    let mut set = Set::start(3, STEADY);
    let old = set.leader();
    set[old].ok("send orders -q 0 before");
    let new = set.add_newcomer();
    let (old_address, new_address) = (set[old].peer, set[new].peer);
    assert!(!set[new].is_ready());
    let advice = format!("run `ringmq cluster add {new_address}`");
    wait_until("the newcomer says what to do", || set[new].ok("cluster members").contains(&advice));

    for _ in 0..2 {
        let added = set[old].json(&format!("cluster add {new_address} --wait 2m"));
        assert_eq!(added["role"], "follower");
    }
    let said = set[old].ok(&format!("cluster remove {old_address}"));

    assert!(said.starts_with(&format!("{old_address} is removed from broker-a")), "{said}");
    set[old].kill();
    let again = set[new].ok(&format!("cluster remove {old_address}"));
    assert!(again.starts_with(&format!("{old_address} is not in broker-a")), "{again}");
    set[new].ok(&format!("cluster transfer {new_address}"));
    let members = set[new].json("cluster members --wait 1m");
    assert_eq!(column(&members, "state"), json!(vec!["in-step"; 3]));
    assert_eq!(set[new].ok("consume orders --raw"), "before\n");
    set[new].fails(&format!("cluster add {old_address} --wait 1s"), 1, "does not answer");
}

#[test]
fn a_member_that_is_down_shows_and_no_change_may_cost_the_majority() {
    let mut set = Set::start(3, STEADY);
    let (leader, [down, up]) = (set.leader(), set.followers().try_into().unwrap());
    assert_finding(doctor(&set[up], "", "members"), "ok", "3 vote");
    let address = set[down].peer.to_string();
    set[down].kill();
    set.wait_for("all have noticed", |statuses| {
        statuses.iter().all(|it| !it.1.member(&address).unwrap().is_reachable).then_some(())
    });

    assert_eq!(row(&set[up].json("cluster members"), &set[down])["state"], "unreachable");
    set[up].fails("cluster members --wait 100ms", 1, "not in step");
    assert_finding(doctor(&set[up], "", "members"), "warn", &format!("{address} is unreachable"));
    set[up].fails(&format!("cluster remove {}", set[up].peer), 1, "majority");

    set[leader].kill();
    set.wait_for("there is no leader", |statuses| {
        statuses.first()?.1.leader.is_none().then_some(())
    });
    assert!(set[up].ok("cluster members").contains("broker-a: it has no leader"));
    let status = Target::command(&set[up], "status").run();
    status.fails(1, "no leader");
    assert!(String::from_utf8(status.stdout).unwrap().contains("unreachable"));
    set[up].fails(&format!("cluster remove {address} --wait 100ms"), 1, "code 14");
}

#[test]
fn a_backup_leaves_out_the_identity_and_can_found_the_set_anew() {
    let (mut set, folder) = (Set::start(3, STEADY), scratch_folder());
    let (saved, archive) = (set.leader(), folder.path().join("backup.tar.gz"));
    set[saved].ok("send orders -q 0 kept");
    set[saved].stop();
    follow_manual("## Backing up", &set[saved].data_dir(), &archive);
    set[set.leader()].ok("send orders -q 0 later");
    set.running().into_iter().for_each(|index| set[index].kill());
    set.members.iter().for_each(Member::wipe);
    let data_dir = set[2].data_dir();
    std::fs::create_dir(&data_dir).unwrap();

    follow_manual("## Restoring", &data_dir, &archive);

    assert!(!data_dir.join("replica").exists());
    set.start_all();
    set[0].ok("cluster members --wait 2m");
    assert_eq!(set[0].ok("consume orders --raw"), "kept\n");
}

#[test]
fn a_lone_broker_says_that_it_is_no_set() {
    let server = Server::start(&[]);
    for words in ["members", "add 127.0.0.9", "remove 127.0.0.9", "transfer 127.0.0.9"] {
        server.fails(&format!("cluster {words}"), 1, "broker-a is no replica set");
    }
    server.fails("cluster add 127.0.0.9:0", 2, "as in --peers");
    assert_eq!(server.json("status")[0].get("members"), None);
}

#[test]
fn doctor_and_config_find_what_would_keep_a_member_out() {
    let mut set = Set::new(3, &[]);
    assert_finding(doctor(&set[0], "--ack=written", "peers"), "fail", "--ack");
    let peers = "config --peers 127.0.0.1,127.0.0.2,127.0.0.3";
    ringmq(&format!("{peers} --ack written")).run().fails(1, "--ack");
    ringmq(&format!("{peers} --node-id 4")).run().fails(1, "--node-id");
    let squatter = TcpListener::bind(set[0].peer).unwrap();
    std::thread::spawn(move || drop(squatter.accept()));
    assert_finding(doctor(&set[0], "", "peer port"), "fail", "in use");
    assert_finding(doctor(&set[1], "", "peer links"), "warn", &set[2].peer.to_string());

    let folder = scratch_folder();
    let flag = support::guarded::secret_file(folder.path(), "a-secret-that-the-others-lack", 0o600);
    set[2].flags.push(flag.replace("admin-secret", "peer-secret"));
    set[2].start();

    assert_finding(doctor(&set[1], "", "peer links"), "fail", "--peer-secret-file");
    assert_finding(doctor(&set[2], "", "replica set"), "warn", "no leader");
}
