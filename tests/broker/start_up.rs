//! A broker that cannot start says why, and what to do about it.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use ringmq::client::{Connection, Message};
use rustix::process::{Resource, Rlimit, setrlimit};
use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use support::{Client, PATIENCE, Server, command, install_filter, scratch_folder, wait_until};

#[track_caller]
pub fn assert_fails(mut command: Command, cause: &str, remedy: &str) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the broker has given up", || child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b""[..]), "{message}");
    assert!(message.contains(cause) && message.contains(remedy), "{message}");
    assert!(message.lines().count() == 1 && !message.contains("panic"), "{message}");
}

/// Makes one system call fail in the child: always, or if its third argument has this bit.
fn deny(command: &mut Command, call: libc::c_long, bit: Option<i32>, error: i32) {
    const THIRD_ARGUMENT_AT: u32 = if cfg!(target_endian = "little") { 32 } else { 36 };
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, THIRD_ARGUMENT_AT, 0),
        step(BPF_JMP | BPF_JSET | BPF_K, bit.unwrap_or(0) as u32, bit.is_some().into()),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | error as u32, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    install_filter(command, filter.into());
}

#[test]
fn io_uring_is_refused() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register] {
        let folder = scratch_folder();
        let mut command = command(folder.path(), &[]);
        deny(&mut command, call, None, libc::EPERM);
        assert_fails(command, "refused io_uring", "seccomp profile");
    }
}

#[test]
fn the_file_system_refuses_direct_io() {
    let folder = scratch_folder();
    let mut command = command(folder.path(), &[]);
    // What such a file system answers. Mounting a real one would need root.
    deny(&mut command, libc::SYS_fcntl, Some(libc::O_DIRECT), libc::EINVAL);
    assert_fails(command, "refused direct I/O", "choose a --data-dir");
}

fn assert_fails_at_limit(resource: Resource, limit: u64, cause: &str, remedy: &str) {
    let folder = scratch_folder();
    let mut command = command(folder.path(), &["--cores=8"]);
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
    assert_fails(command, cause, remedy);
}

#[test]
fn locked_memory_is_too_low() {
    assert_fails_at_limit(Resource::Memlock, 64 << 10, "locked memory is 64 KiB", "ulimit -l");
}

#[test]
fn too_few_files_may_be_open() {
    assert_fails_at_limit(Resource::Nofile, 24, "open files is 24", "ulimit -n");
}

#[test]
fn a_port_is_taken() {
    let (folder, taken) = (scratch_folder(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    for flag in ["--namesrv-port", "--broker-port", "--grpc-port"] {
        let command = command(folder.path(), &[&format!("{flag}={}", address.port())]);
        assert_fails(command, &address.to_string(), flag);
    }
}

#[test]
fn another_ringmq_has_the_port_or_the_folder() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    let same_port = format!("--broker-port={}", server.broker.port());

    assert_fails(command(folder.path(), &[&same_port]), "cannot listen", "--broker-port");
    assert_fails(command(&server.data_dir(), &[]), "in use by another ringmq", "--data-dir");

    server.connect().send("orders", 0, &Message::new("unharmed")).unwrap();
}

/// Listeners on an unused port and on the one two above it, outside the range that the kernel
/// picks from.
fn vip_and_broker_ports() -> [TcpListener; 2] {
    let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..20_000)).take(1000);
    ports.find_map(|port| Some([bind(port)?, bind(port + 2)?])).unwrap()
}

#[test]
fn the_vip_port_is_served_unless_it_is_taken_or_turned_off() {
    let [taken, broker] = vip_and_broker_ports();
    let vip = taken.local_addr().unwrap();
    let port = format!("--broker-port={}", broker.local_addr().unwrap().port());
    let wait_until_free = |address| wait_until("it is free", || TcpListener::bind(address).is_ok());
    // A process that another test is starting may hold a copy of a listener for a moment.
    let address = broker.local_addr().unwrap();
    drop(broker);
    wait_until_free(address);

    let mut server = Server::start(&[&port, "--vip-channel"]);
    server.connect().send("orders", 0, &Message::new("first")).unwrap();
    server.stop();
    assert!(
        server.log().contains("without the VIP port") && server.log().contains(&vip.to_string())
    );

    drop(taken);
    server.start_again(&[&port, "--vip-channel=false"]);
    wait_until_free(vip);
    server.stop();

    server.start_again(&[&port, "--vip-channel"]);
    let mut client = Connection::connect(vip, PATIENCE).unwrap();
    client.send("orders", 0, &Message::new("second")).unwrap();
    assert_eq!(client.read_queue("orders", 0), ["first", "second"]);
}

#[test]
fn listening_beyond_loopback_needs_access_control_or_a_word_that_all_may_come_in() {
    let folder = scratch_folder();
    let serve = |flags: &[&str]| command(folder.path(), flags);
    for listen in ["--listen=0.0.0.0", "--listen=::", "--listen=::ffff:0.0.0.0"] {
        assert_fails(serve(&[listen]), "turn on --access-control", "--allow-anonymous");
    }
    // It gets past that check, to the next.
    assert_fails(serve(&["--listen=0.0.0.0", "--access-control"]), "no super user", "secret");
    assert_fails(serve(&["--access-control", "--allow-anonymous"]), "refuses", "only one");

    for flags in [&["--listen=127.0.0.2"][..], &["--listen=0.0.0.0", "--allow-anonymous"]] {
        Server::start(flags).connect().send("orders", 0, &Message::new("hello")).unwrap();
    }
}

#[test]
fn a_data_folder_in_memory_needs_written_acks() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    assert_fails(command(&folder.path().join("data"), &[]), "is on tmpfs", "--ack written");

    let server = Server::start_in(folder, &["--ack=written"]);
    server.connect().send("orders", 0, &Message::new("fleeting")).unwrap();
}

#[test]
fn the_data_folder_is_a_file() {
    let folder = scratch_folder();
    fs::write(folder.path().join("file"), "").unwrap();
    assert_fails(command(&folder.path().join("file"), &[]), "cannot create", "--data-dir");
}

#[test]
fn the_store_is_of_an_unknown_version_or_damaged() {
    let mut server = Server::start(&[]);
    server.connect().send_all("orders", 0, ["first", "second"].map(Message::new).into_iter());
    server.stop();
    let (format, segment) = (server.data_dir().join("format"), server.segments().remove(0));
    let contents = || server.paths().into_iter().map(|path| (fs::read(&path).ok(), path));

    let known = fs::read(&format).unwrap();
    fs::write(&format, "ringmq store 999\n").unwrap();
    let before: Vec<_> = contents().collect();
    assert_fails(
        command(&server.data_dir(), &[]),
        "ringmq store 999",
        "run the version that wrote",
    );
    assert!(contents().eq(before));

    fs::write(&format, known).unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    let body = bytes.windows(6).position(|window| window == b"second").unwrap();
    bytes[body] ^= 1;
    fs::write(&segment, bytes).unwrap();
    assert_fails(command(&server.data_dir(), &[]), segment.to_str().unwrap(), "from a backup");
}
