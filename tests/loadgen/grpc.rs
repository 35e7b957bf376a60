//! `--protocol grpc`, against a real broker and through a relay that spoils one delivery.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;

use crate::command::{Run, SHORT, run, run_on};
use support::Server;

fn run_at(server: &Server, endpoint: SocketAddr, arguments: &str) -> Run {
    let arguments = format!("--protocol grpc --grpc-endpoint {endpoint} {arguments}");
    run_on(&server.namesrv.to_string(), &arguments)
}

fn assert_clean(run: &Run, messages: u64) {
    assert_eq!(run.json()["errors"], json!({}), "{}", run.stdout);
    assert_eq!((run.traffic(), run.findings()), ([messages, messages, 0, messages], [0; 4]));
    assert_eq!(run.exit_code, 0);
}

#[derive(Clone, Copy)]
enum Spoil {
    FlipBit,
    CutConnection,
}

/// Spoils the first body that the broker sends.
fn relay(broker: SocketAddr, spoil: Spoil) -> SocketAddr {
    /// The key of the `body` field, and a length of 1,024.
    const BEFORE_BODY: [u8; 3] = [0x22, 0x80, 0x08];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, has_spoiled) = (listener.local_addr().unwrap(), Arc::new(AtomicBool::new(false)));
    let pass = move |mut from: &TcpStream, mut to: &TcpStream, has_spoiled: &AtomicBool| {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let body = buffer[..count].windows(100).position(|it| it.starts_with(&BEFORE_BODY));
            match (body.filter(|_| !has_spoiled.swap(true, Ordering::Relaxed)), spoil) {
                (Some(at), Spoil::FlipBit) => buffer[at + 50] ^= 1,
                (Some(_), Spoil::CutConnection) => break,
                (None, _) => {}
            }
            _ = to.write_all(&buffer[..count]);
        }
        _ = to.shutdown(Shutdown::Both);
    };
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (broker, has_spoiled) = (TcpStream::connect(broker).unwrap(), has_spoiled.clone());
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| pass(&client, &broker, &AtomicBool::new(true)));
                    pass(&broker, &client, &has_spoiled);
                })
            });
        }
    });
    address
}

#[test]
fn every_shape_of_load_passes_the_audit() {
    let server = Server::start(&[]);
    for shape in [
        "--size 16",
        "--batch 10 --polls 1",
        "--topics 3 --queues 5 --producers 4 --consumers 3 --threads 2",
    ] {
        assert_clean(&run_at(&server, server.grpc, &format!("{SHORT} {shape}")), 500);
    }
}

#[test]
fn its_own_broker_takes_bodies_that_are_larger_than_any_window() {
    let load = "--protocol grpc --size 4MiB --rate 6 --duration 500ms --warmup 0 --timeout 60s";
    let run = run(&format!("--scratch-dir . --json result.json {load}"));
    assert_clean(&run, 3);
    assert!(run.stdout.contains("over gRPC"), "{}", run.stdout);
}

#[test]
fn the_highest_rate_keeps_to_the_brokers_limit_on_streams() {
    let server = Server::start(&["--segment-size=8MiB"]);
    let load = "--rate max --in-flight 5000 --size 16 --duration 1s --warmup 0 --timeout 60s";
    let run = run_at(&server, server.grpc, load);
    let [sent] = run.numbers(["sent"]);
    assert!(sent > 0);
    assert_clean(&run, sent);
}

#[test]
fn a_refused_send_is_counted_with_its_cause() {
    let server = Server::start(&[]);
    let load = "--size 1MiB --rate 4 --duration 500ms --warmup 0";
    let run = run_at(&server, server.grpc, load);
    assert_eq!((run.traffic(), run.exit_code), ([2, 0, 2, 0], 2));
    assert!(run.stdout.contains("2 × send refused with code 4"), "{}", run.stdout);
}

#[test]
fn one_flipped_bit_fails_the_run() {
    let server = Server::start(&[]);
    let run = run_at(&server, relay(server.grpc, Spoil::FlipBit), SHORT);
    assert_eq!((run.findings(), run.exit_code), ([0, 0, 0, 1], 1));
}

#[test]
fn a_delivery_that_is_cut_off_is_lost_and_the_rest_come_on_a_new_connection() {
    let server = Server::start(&[]);
    let load = format!("{SHORT} --polls 1 --pull-batch 1 --timeout 3s");
    let run = run_at(&server, relay(server.grpc, Spoil::CutConnection), &load);
    assert!(run.stdout.contains("a consumer's connection broke"), "{}", run.stdout);
    assert_eq!((run.traffic(), run.findings()), ([500, 500, 0, 499], [1, 0, 0, 0]));
    assert_eq!(run.exit_code, 1);
}

#[test]
fn a_run_that_cannot_work_says_which_flag_to_change() {
    let server = Server::start(&[]);
    let runs = [
        (run_at(&server, server.broker, SHORT), "see --grpc-endpoint"),
        (run_on(&server.grpc.to_string(), "--protocol grpc"), "goes in --grpc-endpoint"),
        (run_at(&server, server.grpc, "--topics 5 --polls 1000"), "raise --consumers"),
    ];
    for (run, remedy) in runs {
        assert_eq!(run.exit_code, 2);
        assert!(run.stderr.contains(remedy), "{}", run.stderr);
    }
}
