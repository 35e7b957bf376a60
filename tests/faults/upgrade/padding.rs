//! The store whose log ends in a padded frame.

use super::{STORES, copy_folder, keep_store, verify_and_dump};
use ringmq::client::Message;
use std::fs;
use std::path::{Path, PathBuf};
use support::{Client, Server, scratch_folder};

const CRC: u32 = 710_148_850;

fn source() -> PathBuf {
    Path::new(STORES).join("padding/data")
}

fn bodies() -> [String; 2] {
    ["small".into(), "x".repeat(130 << 10)]
}

#[test]
fn the_store_with_padded_frames_opens_whole() {
    let folder = scratch_folder();
    let data = folder.path().join("data");
    assert_eq!(copy_folder(&source(), &data), CRC, "it has been changed");
    verify_and_dump(&data);

    let server = Server::start_in(folder, &["--retention=99y"]);

    let mut client = server.connect();
    assert_eq!(client.read_queue("orders", 0), bodies());
    assert_eq!(client.send("orders", 0, &Message::new("next")).unwrap().offset, 2);
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_with_padded_frames() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
    let mut server = Server::start(&[]);
    for body in bodies() {
        server.connect().send("orders", 0, &Message::new(body)).unwrap();
    }
    keep_store(&mut server, &source());
}
