//! Replica sets of real processes on loopback. `tests/clients/replication` has the tests that need
//! a network to cut, or real clients.

mod catching_up;
mod damage;
mod deposed;
mod fail_over;
mod files;
mod founding;
mod kills;
mod load;
mod refusals;

use ringmq::client::{Connection, Incoming, Request};
use ringmq::wire::codes::response;
use std::process::Command;
use std::time::Duration;
use support::{Member, PATIENCE, Set, wait_until};

/// Repeats a request, on a new connection each time, until the member has an answer to it.
fn ask(member: &Member, request: &Request) -> Incoming {
    let mut answer = None;
    wait_until(&format!("{} answers request {}", member.peer, request.code), || {
        let called =
            Connection::connect(member.broker, PATIENCE).and_then(|mut it| it.call(request));
        let is_refusal = |it: &Incoming| {
            [response::ERROR, response::BUSY, response::UNAVAILABLE].contains(&it.code())
        };
        answer = called.ok();
        if let Some(refusal) = answer.take_if(|it| is_refusal(it)) {
            eprintln!("{} refused request {}: {}", member.peer, request.code, refusal.remark());
            std::thread::sleep(Duration::from_millis(100));
        }
        answer.is_some()
    });
    answer.unwrap()
}

/// Only the leader answers from its own store, so this is how a test sees what a member holds.
fn make_leader(set: &Set, index: usize) {
    wait_until(&format!("{} leads", set[index].peer), || {
        let leader = set.leader();
        if leader != index {
            let mut transfer = Command::new(env!("CARGO_BIN_EXE_ringmq"));
            transfer.env_clear().args(["cluster", "transfer", &set[index].peer.to_string()]);
            let ran = transfer.arg(format!("--server={}", set[leader].namesrv)).output().unwrap();
            eprint!("{}", String::from_utf8_lossy(&ran.stderr));
            if !ran.status.success() {
                std::thread::sleep(Duration::from_millis(200));
            }
        }
        leader == index
    });
}
