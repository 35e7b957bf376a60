//! The HTTP port. `tests/console` has what needs a browser or `promtool`.

mod actions;
mod cluster;
mod cluster_actions;
mod console;
mod guard;
mod health;
mod lag;
pub mod metrics;
mod replication;
mod retention;
mod search;
mod sign_in;
mod usage;

use serde_json::Value;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use support::{PATIENCE, Server};

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: String,
}

fn exchange(address: SocketAddr, request: &str) -> Reply {
    let (mut stream, mut bytes) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    // A refusal may close the connection with some of the request unread.
    let _ = stream.read_to_end(&mut bytes);
    let text = String::from_utf8(bytes).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").expect("a reply");
    Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

/// Each header is a whole line. One that is a `Host` replaces the usual one.
fn call(address: SocketAddr, method: &str, target: &str, headers: &[&str]) -> Reply {
    let host = format!("Host: {address}");
    let usual = (!headers.iter().any(|line| line.starts_with("Host:"))).then_some(&*host);
    let lines: Vec<_> = headers.iter().copied().chain(usual).collect();
    let lines = lines.join("\r\n");
    exchange(
        address,
        &format!("{method} {target} HTTP/1.1\r\n{lines}\r\nConnection: close\r\n\r\n"),
    )
}

fn get(address: SocketAddr, target: &str, headers: &[&str]) -> Reply {
    call(address, "GET", target, headers)
}

#[track_caller]
fn json(server: &Server, target: &str) -> Value {
    let reply = get(server.http, target, &[]);
    assert_eq!(reply.status, 200, "{reply:?}");
    serde_json::from_str(&reply.body).unwrap()
}

fn column<'a>(rows: &'a Value, name: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[name]).collect()
}
