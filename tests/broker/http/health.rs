//! `/healthz` and `/readyz`.

use super::get;
use std::fs::File;
use std::net::TcpStream;
use std::process::Stdio;
use support::{Server, command, wait_until};

#[test]
fn a_broker_that_recovers_is_alive_and_not_ready() {
    let mut server = Server::start(&[]);
    let address = server.http;
    let statuses = || ["/healthz", "/readyz"].map(|path| get(address, path, &[]).status);
    assert_eq!(statuses(), [200, 200]);
    server.stop();
    // Recovery waits for whoever may still write the segment.
    let segment = File::open(server.segments().last().unwrap()).unwrap();
    segment.lock().unwrap();
    let mut again = command(&server.data_dir(), &[&format!("--http-port={}", address.port())]);
    let mut again = again.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the port is open", || TcpStream::connect(address).is_ok());

    assert_eq!(statuses(), [200, 503]);

    segment.unlock().unwrap();
    wait_until("the broker is ready", || statuses() == [200, 200]);
    again.kill().unwrap();
    again.wait().unwrap();
}
