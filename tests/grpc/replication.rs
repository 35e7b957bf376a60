//! gRPC through the members of a replica set of three real processes.

use crate::channel::{Call, Channel};
use crate::requests::*;
use ringmq::wire::codes::request::CREATE_USER;
use ringmq::wire::grpc::*;
use rustix::net::{AddressFamily, SocketType};
use serde_json::json;
use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use support::guarded::{ADMIN, credentials, put_rules, rule, secret_file, user_request};
use support::{Member, Set, scratch_folder, wait_until};

const UNAVAILABLE: u32 = GrpcCode::Unavailable as u32;

fn open(member: &Member) -> Channel {
    Channel::from_socket(TcpStream::connect(member.grpc).unwrap(), "client")
}

fn endpoints(channel: &Channel, topic: &str) -> Vec<String> {
    let mut route = channel.route(topic);
    assert_eq!(route.status, Some(Status::ok()));
    let endpoints = route.message_queues.remove(0).broker.unwrap().endpoints.unwrap();
    endpoints.addresses.iter().map(|it| format!("{}:{}", it.host, it.port)).collect()
}

fn send_request(body: &str) -> SendMessageRequest {
    SendMessageRequest { messages: vec![message("orders", body)] }
}

fn read_all(channel: &Channel) -> Vec<String> {
    let batch = || Some(channel.receive(&glance("orders"))).filter(|batch| !batch.is_empty());
    let messages = std::iter::from_fn(batch).flatten();
    messages.map(|message| String::from_utf8(message.body.into()).unwrap()).collect()
}

/// Does what a gRPC library and a RocketMQ client do between them: it makes a new connection when
/// the last is gone, to the first address that takes one, and repeats a send that has failed.
struct Producer {
    addresses: Vec<SocketAddr>,
    channel: Option<Channel>,
    /// The sends that may have been stored although they failed.
    in_doubt: usize,
}

impl Producer {
    fn start_call(&mut self) -> Option<Call> {
        if self.channel.is_none() {
            let channel = Channel::from_socket(TcpStream::connect(self.addresses[0]).ok()?, "p");
            // An answer shows that the member has taken the connection, as HTTP/2's settings would.
            channel.try_start("/probe").ok()?.try_head().ok()?;
            self.channel = Some(channel);
        }
        self.channel.as_ref()?.try_start(Method::SendMessage.path()).ok()
    }

    fn try_send(&mut self, body: &str) -> Option<()> {
        let mut call = self.start_call()?;
        call.write(framing::encode(&send_request(body)), true);
        if let Err(error) = call.try_head() {
            let is_unserved =
                error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM);
            self.in_doubt += usize::from(!is_unserved);
            return None;
        }
        let status = call.next::<StatusResponse>()?.status.unwrap();
        assert_eq!(status, Status::ok());
        Some(())
    }

    fn send(&mut self, body: &str) {
        wait_until("a member takes the send", || {
            let is_sent = self.try_send(body).is_some();
            if !is_sent && self.channel.take().is_none() {
                self.addresses.rotate_left(1);
            }
            is_sent
        });
    }
}

#[test]
fn a_follower_serves_every_kind_of_call_and_routes_list_the_members() {
    let mut set = Set::start(3, &["--segment-size=8MiB"]);
    let (leader, followers) = (set.leader(), set.followers());
    let (direct, relayed) = (open(&set[leader]), open(&set[followers[0]]));
    let other = &set[followers[1]];
    let mut encrypted = Channel::open_tls_at(other.grpc, &other.data_dir(), "encrypted");

    let waiting = relayed.start_waiting(&poll("orders"));
    let large = "x".repeat(3 << 20);
    encrypted.send(message("orders", large.as_str()));
    let messages = received(waiting).1;
    assert!(bodies(&messages) == [&large]);
    encrypted.expect_ok(Method::AckMessage, &ack_of(&messages[0]));
    assert_eq!(direct.receive(&glance("orders")), []);

    let mut telemetry = relayed.start_telemetry(producer_settings(&["orders"]));
    telemetry.settings();
    let sent = relayed.send(half("in doubt"));
    assert_eq!(telemetry.check_back().transaction_id, sent.transaction_id);
    relayed.expect_ok(Method::EndTransaction, &ending(&sent, Resolution::Commit));
    assert_eq!(bodies(&encrypted.receive(&poll("orders"))), ["in doubt"]);

    let listed = |channel| BTreeSet::from_iter(endpoints(channel, "orders"));
    let mut all = BTreeSet::from_iter(set.members.iter().map(|member| member.grpc.to_string()));
    wait_until("the route lists all members", || listed(&relayed) == all);
    let mut node = open(&set[followers[0]]);
    node.headers.insert(metadata::LANGUAGE, "HTTP".parse().unwrap());
    assert_eq!(endpoints(&node, "orders"), [set[leader].grpc.to_string()]);
    encrypted.headers.insert(metadata::LANGUAGE, "PYTHON".parse().unwrap());
    assert_eq!(endpoints(&encrypted, "orders"), [set[leader].grpc.to_string()]);
    set[followers[1]].kill();
    all.remove(&set[followers[1]].grpc.to_string());
    wait_until("the route leaves out the dead member", || listed(&direct) == all);
}

#[test]
fn the_leader_checks_a_relayed_clients_own_address_and_routes_name_the_shared_one() {
    let (admin, peer) = (scratch_folder(), scratch_folder());
    let admin_flag = secret_file(admin.path(), &credentials(ADMIN).secret, 0o600);
    let peer_flag = secret_file(peer.path(), &"s".repeat(32), 0o600).replace("admin", "peer");
    let flags = ["--access-control", &admin_flag, &peer_flag, "--shared-address=127.0.0.77"];
    let set = Set::start(3, &flags);
    let mut admin = set[set.leader()].connect().with_credentials(Some(credentials(ADMIN)));
    let password = json!({ "password": credentials("user").secret });
    admin.call_ok(&user_request(CREATE_USER, "user", password)).unwrap();
    let mut only_from_there = rule("Topic:orders", "Pub", "Allow");
    only_from_there["sourceIps"] = json!([set.spare_host()]);
    admin.call_ok(&put_rules("user", "Custom", &[only_from_there])).unwrap();

    let follower = &set[set.follower()];
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::new(set.spare_host(), 0)).unwrap();
    rustix::net::connect(&socket, &follower.grpc).unwrap();
    let from_there = Channel::from_socket(socket.into(), "client").signed(&credentials("user"));
    let from_elsewhere = open(follower).signed(&credentials("user"));

    from_there.send(message("orders", "x".repeat(200_000)));
    assert_eq!(from_elsewhere.try_send(vec![message("orders", "x")]).code(), Code::Unauthorized);
    assert_eq!(endpoints(&from_there, "orders"), [format!("127.0.0.77:{}", follower.grpc.port())]);
}

#[test]
fn a_rolling_restart_leaves_no_send_in_doubt_and_doubles_none() {
    // A leader that is merely slow on a busy machine must not be deposed.
    let mut set = Set::start(3, &["--election-timeout=2s"]);
    let (addresses, reader) = (Vec::from_iter(set.members.iter().map(|it| it.grpc)), open(&set[0]));
    assert_eq!(reader.receive(&glance("orders")), []);
    let (sent, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    std::thread::scope(|scope| {
        let _finish = Finish(&is_done);
        for first in 0..6 {
            let mut producer =
                Producer { addresses: addresses.clone(), channel: None, in_doubt: 0 };
            producer.addresses.rotate_left(first % 3);
            let (sent, is_done) = (&sent, &is_done);
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    producer.send(&sent.fetch_add(1, SeqCst).to_string());
                }
                assert_eq!(producer.in_doubt, 0);
            });
        }
        let leader = set.leader();
        for index in set.followers().into_iter().chain([leader]) {
            let before = sent.load(SeqCst);
            wait_until("sends go on", || sent.load(SeqCst) > before + 30);
            set[index].stop();
            set[index].start();
            set.wait_until_all_vote();
        }
    });

    let stored = read_all(&open(&set[0])).into_iter().map(|body| body.parse().unwrap());
    let mut stored: Vec<usize> = stored.collect();
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..sent.load(SeqCst)));
}

#[test]
fn the_stop_of_a_follower_or_of_the_leader_ends_relayed_polls_and_telemetry_cleanly() {
    let mut set = Set::start(3, &["--election-timeout=2s"]);
    let (leader, followers) = (set.leader(), set.followers());
    for (relay, stopped) in [(followers[0], followers[0]), (followers[1], leader)] {
        let channel = open(&set[relay]);
        let mut telemetry = channel.start_telemetry(producer_settings(&["orders"]));
        telemetry.settings();
        let waiting = channel.start_waiting(&poll("orders"));

        set[stopped].stop();

        assert_status(received(waiting).0, Code::MessageNotFound, "");
        assert_eq!(telemetry.ending().0, UNAVAILABLE);
        assert!(channel.try_start(Method::Heartbeat.path()).is_err());
        set[stopped].start();
        set.wait_until_all_vote();
    }
}

#[test]
fn a_send_that_is_unfinished_at_a_hand_over_is_refused_as_unserved() {
    let set = Set::start(3, &["--election-timeout=2s"]);
    let channel = open(&set[set.leader()]);
    let request = framing::encode(&send_request("slow"));
    let mut call = channel.start(Method::SendMessage.path());
    call.write(request.slice(..8), false);
    endpoints(&channel, "orders");

    set.transfer(set.follower());
    call.write(request.slice(8..), true);

    assert_eq!(call.try_head().unwrap_err().reason(), Some(h2::Reason::REFUSED_STREAM));
    assert_eq!(read_all(&open(&set[set.leader()])), [""; 0]);
}

#[test]
fn a_silent_leader_loses_its_relays_and_answers_nothing_from_its_old_state() {
    let mut set = Set::start(3, &[]);
    let (leader, follower) = (set.leader(), set.follower());
    let (direct, relayed) = (open(&set[leader]), open(&set[follower]));
    let mut waiting = relayed.start_waiting(&poll("orders"));
    assert_eq!(direct.receive(&glance("orders")), []);

    set[leader].pause();
    let mut stale = direct.start_with(Method::ReceiveMessage, &glance("orders"));
    assert!(waiting.try_head().is_err());
    let addresses = vec![set[follower].grpc];
    Producer { addresses, channel: None, in_doubt: 0 }.send("after");
    set[leader].resume();

    // It must not say that the topic is empty.
    if stale.try_head().is_ok() {
        assert_eq!(received(stale).0.code(), Code::InternalServerError);
    }
    set.wait_until_ready();
    assert_eq!(read_all(&open(&set[leader])), ["after"]);
}

#[test]
fn without_a_majority_a_member_answers_routes_and_refuses_sends_until_a_leader_is_back() {
    let mut set = Set::start(3, &[]);
    let (leader, followers) = (set.leader(), set.followers());
    let (survivor, direct) = (followers[0], open(&set[leader]));
    direct.send(message("orders", "before"));
    // The other is dead, so this commit needs the survivor, which thereby hears of the topic's.
    set[followers[1]].kill();
    direct.send(message("orders", "with the survivor"));
    set[leader].kill();
    wait_until("it knows of no leader", || set[survivor].status().unwrap().leader.is_none());

    let (idle, channel) = (open(&set[survivor]), open(&set[survivor]));
    assert_eq!(endpoints(&idle, "orders").len(), 3);
    assert_eq!(endpoints(&channel, "orders").len(), 3);
    let (code, cause) = channel.start_with(Method::SendMessage, &send_request("refused")).ending();
    assert!(code == UNAVAILABLE && cause.contains("no leader"), "{code} {cause}");

    set[leader].start();
    set.wait_until_ready();
    wait_until("the idle client is told to connect again", || idle.try_start("/probe").is_err());
    open(&set[survivor]).send(message("orders", "after"));
}
