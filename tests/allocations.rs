//! A steady stream of Remoting sends allocates nothing per message.
//!
//! The broker runs in this process, under an allocator that counts. Reads and log frames do
//! allocate, so the test fixes their number and varies the
//! messages in each.

use clap::{Args, FromArgMatches};
use ringmq::client::{Connection, Message, Request};
use ringmq::config::SettingFlags;
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const ROUNDS: usize = 60;
const FEW: usize = 8;
const MANY: usize = 108;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IS_CLIENT: Cell<bool> = const { Cell::new(false) });

struct Counting;

// SAFETY: all the work is the system allocator's. The default `realloc` calls `alloc`, so it counts.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(!IS_CLIENT.get()), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Returns the broker's address, which it prints on standard output.
fn serve(folder: &Path) -> String {
    let command = SettingFlags::augment_args(clap::Command::new("serve"));
    let is_port = |flag: &&str| flag.ends_with("-port") && *flag != "peer-port";
    let ports = command.get_arguments().filter_map(clap::Arg::get_long).filter(is_port);
    let mut words: Vec<_> = ports.map(|flag| format!("--{flag}=0")).collect();
    words.extend(["--cores=2".into(), format!("--data-dir={}", folder.display())]);
    let matches = command.no_binary_name(true).get_matches_from(words);
    let config = SettingFlags::from_arg_matches(&matches).unwrap().load().unwrap();

    let (lines, pipe) = std::io::pipe().unwrap();
    let output = std::io::stdout().as_fd().try_clone_to_owned().unwrap();
    // SAFETY: both descriptors are open, and standard output stays open.
    let redirect = |to: &dyn AsRawFd| assert_eq!(unsafe { libc::dup2(to.as_raw_fd(), 1) }, 1);
    redirect(&pipe);
    std::thread::spawn(move || ringmq::server::serve(&config).unwrap());
    let ready = BufReader::new(lines).lines().next().unwrap().unwrap();
    redirect(&output);
    ready.split_whitespace().find_map(|word| word.strip_prefix("broker=")).unwrap().into()
}

/// The lower quartile of the rounds, since timers and helpers also allocate now and then.
fn allocations_per_round(client: &mut Connection, requests: &[u8], messages: usize) -> usize {
    let round = |_| {
        let before = ALLOCATIONS.load(Relaxed);
        client.write_bytes(requests).unwrap();
        (0..messages).for_each(|_| drop(client.next_response().unwrap().success().unwrap()));
        ALLOCATIONS.load(Relaxed) - before
    };
    let mut counts: Vec<_> = (0..ROUNDS).map(round).collect();
    counts.sort_unstable();
    counts[ROUNDS / 4]
}

#[test]
fn a_hundred_more_messages_in_each_read_cost_no_more_allocations() {
    IS_CLIENT.set(true);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut client = Connection::connect(serve(folder.path()), Duration::from_secs(30)).unwrap();
    // Two, so that one belongs to each core.
    let topics = ["orders", "refunds"];
    topics.iter().for_each(|topic| client.create_topic(topic, 4).unwrap());

    for encoding in [Encoding::Json, Encoding::RocketMq] {
        let [_warm_up, few, many] = [MANY, FEW, MANY].map(|messages| {
            let mut requests = Vec::new();
            for number in 0..messages {
                let message = Message::new("body")
                    .property("UNIQ_KEY", format!("{number:056X}"))
                    .property("TAGS", "paid")
                    .property("KEYS", "order-1 customer-2");
                let send = Request::send(topics[number % 2], number as u32 / 2 % 4, &message);
                send.encode(&mut requests, Head::request(encoding, send.code, number as i32));
            }
            allocations_per_round(&mut client, &requests, messages)
        });
        println!("{encoding:?}: {few} allocations for {FEW} messages, {many} for {MANY}");
        assert!(few > 0, "the broker's threads are counted");
        // The slack is for one more turn of an executor's loop.
        assert!(many <= few + 10, "{few} for {FEW} messages, but {many} for {MANY}");
    }
}
