//! Past a limit comes a refusal that names the cause, nothing refused is stored, and others go on.

use crate::error_replies::{GO, frame_from};
use ringmq::client::{ClientError, Connection, Incoming, Message, Pull, Request};
use ringmq::wire::codes::request::SEND;
use ringmq::wire::codes::response::{BUSY, SUCCESS};
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;
use rustix::process::{Resource, Rlimit, prlimit, setrlimit};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use support::{Client, PATIENCE, Server, scratch_folder, wait_until};

const SMALL: [&str; 3] = ["--memory-limit=256MiB", "--cores=1", "--segment-size=16MiB"];

fn send(body: impl Into<Vec<u8>>) -> Request {
    Request::send("orders", 0, &Message::new(body))
}

fn encoded(request: &Request, opaque: i32) -> Vec<u8> {
    let mut bytes = Vec::new();
    request.encode(&mut bytes, Head::request(Encoding::Json, request.code, opaque));
    bytes
}

/// With the one-way bit, as Java and C++ send it, and without, as Go does.
fn one_way_frames(body: &str) -> [Vec<u8>; 2] {
    let (request, mut marked) = (Request { code: SEND, ..send(body) }, Vec::new());
    request.encode(&mut marked, Head::one_way(Encoding::Json, SEND, 0));
    [marked, frame_from(GO, &request)]
}

fn wait_for_messages(client: &mut Connection, count: usize) {
    wait_until("all are stored", || client.max_offset("orders", 0).unwrap() == count as u64);
}

/// A broker with the topic `orders`, and the connections that leave no place for another.
pub fn at_connection_limit() -> (Server, Vec<Connection>) {
    let limit = Rlimit { current: Some(128), maximum: Some(128) };
    let server = Server::start_with(scratch_folder(), &["--cores=1"], |command| {
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    });
    let mut open = vec![server.connect()];
    open[0].create_topic("orders", 1).unwrap();
    loop {
        assert!(open.len() < 128);
        let mut client = server.connect();
        match client.route("orders") {
            Ok(_) => open.push(client),
            Err(_) => return (server, open),
        }
    }
}

fn start(flags: &[&str]) -> (Server, Connection) {
    let server = Server::start(flags);
    let mut client = server.connect();
    client.create_topic("orders", 1).unwrap();
    (server, client)
}

#[track_caller]
fn assert_busy(response: &Incoming, cause: &str) {
    let (code, remark) = (response.code(), response.remark());
    assert!(code == BUSY && remark.contains(cause), "{code} {remark:?}, not {cause:?}");
}

/// Opening a file for writing waits while another process has a lease on it. So the broker gets no
/// next segment, and its log stalls when the open one is full, until the files are dropped.
fn stall_log(server: &Server) -> Vec<File> {
    // The kernel asks for a lease back with this signal, which would end the tests.
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) };
    let mut leased = Vec::new();
    wait_until("both spare segments are leased", || {
        leased.clear();
        let spares = server.paths().into_iter().filter(|path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"spare-"))
        });
        leased.extend(spares.filter_map(|path| File::open(path).ok()).filter(|file| {
            // SAFETY: the descriptor is open, and the call takes an integer.
            unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0 }
        }));
        leased.len() == 2
    });
    leased
}

#[test]
fn while_the_disk_is_stalled_sends_are_refused_and_only_those_taken_are_stored() {
    const SENDS: i32 = 120;
    let (server, mut flood) = start(&["--memory-limit=256MiB", "--cores=1"]);
    let mut bystander = server.connect();
    bystander.send("orders", 0, &Message::new("first")).unwrap();
    assert_eq!(bystander.read_queue("orders", 0), ["first"]);
    let stall = stall_log(&server);
    let body = |number: i32| format!("{number:03}").repeat(20_000);

    (0..SENDS).for_each(|number| flood.write_bytes(&encoded(&send(body(number)), number)).unwrap());

    // The last is far beyond the connection's credit. By its refusal, the log has long been full.
    assert_busy(&flood.response_to(SENDS - 1).unwrap(), "the broker is busy");
    let mut probes = Vec::new();
    wait_until("new sends are refused at once", || {
        // An answer to the second request alone means that the send was taken, and waits.
        probes.push(bystander.start(&send("probe")).unwrap());
        bystander.start(&Request::route("orders")).unwrap();
        let first = bystander.next_response().unwrap();
        let is_refused = first.header.opaque == probes[probes.len() - 1];
        if is_refused {
            assert_busy(&first, "its disk has finished no write");
            probes.pop();
        }
        is_refused
    });
    let pulled = bystander.pull(&Pull::new("readers", "orders", 0, 0)).unwrap();
    assert_eq!(pulled.bodies().unwrap()[0], b"first");

    drop(stall);

    let mut taken = vec!["first".to_owned()];
    for number in 0..SENDS - 1 {
        match flood.response_to(number).unwrap() {
            answer if answer.code() == SUCCESS => taken.push(body(number)),
            refusal => assert_busy(&refusal, "the broker is busy"),
        }
    }
    probes.iter().for_each(|&probe| drop(bystander.response_to(probe).unwrap().success().unwrap()));
    bystander.send("orders", 0, &Message::new("last")).unwrap();
    taken.push("last".into());
    let stored = bystander.read_queue("orders", 0);
    let (stored_probes, stored): (Vec<_>, Vec<_>) =
        stored.into_iter().partition(|it| it == "probe");
    assert!(stored == taken && taken.len() > 10, "{} stored, {} taken", stored.len(), taken.len());
    assert_eq!(stored_probes.len(), probes.len());
}

#[test]
fn slowly_sent_large_frames_are_refused_and_make_way_for_a_quick_one() {
    const BEGUN: usize = 200_000;
    let (server, mut quick) = start(&SMALL);
    let frame = encoded(&send(vec![b's'; 4 << 20]), 1);
    // Four of them fit, and three are still more than half of the share.
    let mut slow: Vec<_> = (0..30).map(|_| server.connect()).collect();
    slow.iter_mut().for_each(|client| client.write_bytes(&frame[..BEGUN]).unwrap());
    assert_busy(&slow[29].next_response().unwrap(), "large or slow requests");
    assert_eq!(quick.send("orders", 0, &Message::new("small")).unwrap().offset, 0);

    wait_until("a large message is taken", || {
        let answer = quick.call(&send(vec![b'q'; 4 << 20])).unwrap();
        if answer.code() != SUCCESS {
            assert_busy(&answer, "large or slow requests");
        }
        answer.code() == SUCCESS
    });

    // The rest of a refused frame is skipped, and the next is served.
    slow[29].write_bytes(&[&frame[BEGUN..], &encoded(&send("next"), 2)].concat()).unwrap();
    assert_eq!(slow[29].response_to(2).unwrap().code(), SUCCESS);
    let starts: Vec<_> =
        quick.read_queue("orders", 0).iter().map(|it| it[..4].to_owned()).collect();
    assert_eq!(starts, ["smal", "qqqq", "next"]);
}

#[test]
fn frames_arrive_whole_however_they_are_cut() {
    let (_server, mut client) = start(&SMALL);
    let sizes = [1, 2_000, 2_100, 70_000, 131_000, 131_100, 5, 300_000, 1 << 20, 3];
    let bodies: Vec<_> =
        (0..).zip(sizes).map(|(at, size): (u8, _)| at.to_string().repeat(size)).collect();
    let stream: Vec<u8> = bodies.iter().flat_map(|body| encoded(&send(body.clone()), 0)).collect();
    let pieces = [777, 50_001, 262_144, stream.len()];
    for piece in pieces {
        stream.chunks(piece).for_each(|part| client.write_bytes(part).unwrap());
        bodies.iter().for_each(|_| drop(client.next_response().unwrap().success().unwrap()));
    }
    assert!(client.read_queue("orders", 0).iter().eq(pieces.iter().flat_map(|_| &bodies)));
}

#[test]
fn consumers_that_never_read_are_reset_and_one_that_reads_goes_on() {
    let (server, mut reader) = start(&SMALL);
    reader.send("orders", 0, &Message::new(vec![b'm'; 900_000])).unwrap();
    let pull = Pull::new("billing", "orders", 0, 0);
    reader.pull(&pull).unwrap();
    let pulls = encoded(&Request::pull(&pull), 1).repeat(100);
    let mut deaf: Vec<_> = (0..20).map(|_| server.connect()).collect();

    deaf.iter_mut().for_each(|client| client.write_bytes(&pulls).unwrap());

    wait_until("one is reset", || server.log().contains("does not read its replies"));
    wait_until("a pull gets its message", || reader.pull(&pull).unwrap().next_offset == 1);
    let mut is_cut_off =
        |client: &mut Connection| (0..100).any(|_| client.next_response().is_err());
    assert!(deaf.iter_mut().any(&mut is_cut_off));
}

#[test]
fn connections_past_the_limit_on_open_files_are_told_so_and_segments_still_roll() {
    let (server, mut open) = at_connection_limit();
    let mut refused = server.connect();
    assert_busy(&refused.call(&send("out")).unwrap(), "too many connections");
    assert!(matches!(refused.next_response(), Err(ClientError::Closed)));

    // Those that say nothing are closed too.
    let mut silent: Vec<_> = (0..20).map(|_| server.connect()).collect();
    open[0].send_all("orders", 0, (0..20).map(|_| Message::new(vec![b'm'; 100_000])));
    assert!(silent.iter_mut().all(|one| matches!(one.next_response(), Err(ClientError::Closed))));
    assert_eq!(open[0].read_queue("orders", 0).len(), 20);

    open.pop();
    wait_until("a new connection is served", || server.connect().route("orders").is_ok());
}

#[test]
fn with_no_descriptor_left_new_connections_are_closed_and_the_broker_recovers() {
    let (server, mut client) = start(&["--cores=1"]);
    let pid = Some(server.pid());
    let open = fs::read_dir(format!("/proc/{}/fd", server.pid().as_raw_nonzero())).unwrap().count();
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let few = Rlimit { current: Some(open as u64 + 4), maximum };
    let plenty = prlimit(pid, Resource::Nofile, few).unwrap();

    let mut taken = Vec::new();
    let failure = loop {
        assert!(taken.len() < 64);
        let mut next = Connection::connect(server.broker, PATIENCE).unwrap();
        match next.route("orders") {
            Ok(_) => taken.push(next),
            Err(failure) => break failure,
        }
    };
    assert!(matches!(failure, ClientError::Closed), "{failure}");
    // More than a segment, so the log needs a file that it cannot open yet.
    let sends: Vec<_> = (0..4).map(|_| client.start(&send(vec![b'm'; 100_000])).unwrap()).collect();
    client.route("orders").unwrap();

    prlimit(pid, Resource::Nofile, plenty).unwrap();

    let is_stored = |opaque: &i32| client.response_to(*opaque).unwrap().code() == SUCCESS;
    let stored = sends.into_iter().filter(is_stored).count();
    wait_until("sends are taken", || server.connect().call_ok(&send("after")).is_ok());
    assert_eq!(client.max_offset("orders", 0).unwrap(), stored as u64 + 1);
}

#[test]
fn waiting_pulls_are_limited_by_the_memory_given() {
    let (server, mut client) = start(&SMALL);
    assert!(server.log().contains("sized to 256.0 MiB"), "{}", server.log());
    let pull = Pull { hold: PATIENCE, ..Pull::new("billing", "orders", 0, 0) };
    client.create_group("billing").unwrap();
    // A sixteenth of the memory holds about 4,000 pulls of this size.
    let padded = encoded(&Request::pull(&pull).field("padding", "p".repeat(3_000)), 1);

    client.write_bytes(&padded.repeat(4_000)).unwrap();

    assert_busy(&client.next_response().unwrap(), "too many polls");
    server.connect().send("orders", 0, &Message::new("wakes them")).unwrap();
    while client.next_response().unwrap().code() != SUCCESS {}
}

#[test]
fn one_way_sends_wait_for_a_stalled_disk_and_all_are_stored_in_order() {
    const SENDS: usize = 120;
    let (server, mut reader) = start(&["--memory-limit=256MiB", "--cores=1"]);
    reader.create_topic("probes", 1).unwrap();
    let stall = stall_log(&server);
    let body = |sender: usize, number: usize| format!("{sender}{number:03}").repeat(15_000);
    let mut senders = [server.connect(), server.connect()];
    let mut late = server.connect();

    std::thread::scope(|scope| {
        // Each sends far more than its credit.
        for (sender, client) in senders.iter_mut().enumerate() {
            scope.spawn(move || {
                for number in 0..SENDS {
                    client.write_bytes(&one_way_frames(&body(sender, number))[sender]).unwrap();
                }
            });
        }
        wait_until("other sends are refused", || {
            server.connect().start(&Request::send("probes", 0, &Message::new("probe"))).unwrap();
            server.log().contains("its disk has finished no write")
        });
        // This one has credit. The broker has looked at it by the time it answers the next.
        late.write_bytes(&one_way_frames("late").concat()).unwrap();
        server.connect().route("orders").unwrap();
        drop(stall);
    });

    wait_for_messages(&mut reader, 2 * SENDS + 2);
    let stored = reader.read_queue("orders", 0);
    for sender in 0..2 {
        let own = stored.iter().filter(|it| it.starts_with(&sender.to_string())).cloned();
        assert!(own.eq((0..SENDS).map(|number| body(sender, number))));
    }
}

#[test]
fn large_one_way_sends_wait_for_memory() {
    const BEGUN: usize = 200_000;
    let (server, mut other) = start(&SMALL);
    let frames = one_way_frames(&"w".repeat(4 << 20));
    // Four of them fit.
    let mut senders: Vec<_> = (0..8).map(|at| (server.connect(), &frames[at % 2])).collect();
    senders.iter_mut().for_each(|(client, frame)| client.write_bytes(&frame[..BEGUN]).unwrap());
    other.route("orders").unwrap();
    assert_busy(&other.call(&send(vec![b'q'; 4 << 20])).unwrap(), "large or slow requests");

    std::thread::scope(|scope| {
        for (client, frame) in &mut senders {
            scope.spawn(|| client.write_bytes(&frame[BEGUN..]).unwrap());
        }
    });

    wait_for_messages(&mut other, senders.len());
}

#[test]
fn one_way_sends_on_connections_past_the_limit_are_stored() {
    const SENDERS: usize = 40;
    let (server, mut open) = at_connection_limit();
    let refused = encoded(&Request::route("orders"), 1);
    let frames = one_way_frames("in");

    // There are more of them than spare places, so the last wait until the first have gone.
    let mut senders: Vec<_> = (0..SENDERS).map(|_| server.connect()).collect();
    for (number, client) in senders.iter_mut().enumerate() {
        client.write_bytes(&[&refused[..], &frames[number % 2]].concat()).unwrap();
    }
    for mut client in senders {
        assert_busy(&client.response_to(1).unwrap(), "too many connections");
    }

    wait_for_messages(&mut open[0], SENDERS);
}
