use crate::run::{Run, Target, column};
use flate2::{Compression, read::ZlibEncoder};
use ringmq::client::{Message, Request};
use ringmq::wire::record::sys_flag;
use serde_json::json;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use support::{Client, Server, scratch_folder, wait_until};

#[test]
fn messages_come_back_in_the_order_of_sending_whatever_their_queues() {
    let server = Server::start(&[]);
    let numbers: String = (0..40).map(|number| format!("{number}\n")).collect();
    server.command("send orders").run_with(numbers.as_bytes()).ok();

    assert_eq!(server.ok("consume orders --raw"), numbers);
    assert_eq!(server.ok("consume orders --raw -n 2"), "0\n1\n");
    assert_eq!(
        column(&server.json("topic describe orders")["offsets"], "end"),
        json!([10, 10, 10, 10])
    );
    assert_eq!(server.json("group lag"), json!([]));
}

#[test]
fn a_backlog_of_many_pulls_is_read_whole() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 64");
    for queue in [5, 63, 0] {
        server.connect().send_all(
            "orders",
            queue,
            (0..50).map(|n| Message::new(format!("{queue}.{n}"))),
        );
    }
    let expected =
        [5, 63, 0].into_iter().flat_map(|queue| (0..50).map(move |n| format!("{queue}.{n}\n")));
    assert_eq!(server.ok("consume orders --raw"), expected.collect::<String>());
}

#[test]
fn lines_may_come_from_windows_and_a_file_is_one_message() {
    let (server, folder) = (Server::start(&[]), scratch_folder());
    server.command("send lines").run_with(b"\xEF\xBB\xBFone\r\n\r\n two \nthree").ok();
    assert_eq!(
        column(&server.json_lines("consume lines"), "body"),
        json!(["one", " two ", "three"])
    );

    let file = folder.path().join("image");
    std::fs::write(&file, b"\xFF\n\0").unwrap();
    server.ok(&format!("send files --file {}", file.display()));
    server.command("send files --file -").run_with(b"a\nb\n").ok();
    let read = server.json_lines("consume files");
    assert_eq!(column(&read, "body"), json!([null, "a\nb\n"]));
    assert_eq!(column(&read, "body_base64"), json!(["/woA", null]));
    assert_eq!(server.command("consume files --raw -n 1").run().stdout, b"\xFF\n\0\n");
}

#[test]
fn a_compressed_body_is_inflated_and_a_damaged_one_holds_up_no_other() {
    let server = Server::start(&[]);
    let mut zlib = Vec::new();
    ZlibEncoder::new(&b"plain"[..], Compression::fast()).read_to_end(&mut zlib).unwrap();
    for body in [b"damaged".to_vec(), zlib] {
        let send = Request::send("orders", 0, &Message::new(body)).field("f", sys_flag::COMPRESSED);
        server.connect().call_ok(&send).unwrap();
    }
    let ran = server.command("consume orders --raw").run();
    ran.fails(0, "is shown as stored");
    assert_eq!(ran.ok(), "damaged\nplain\n");
}

#[test]
fn a_refused_line_is_named_and_ends_the_sending() {
    let server = Server::start(&[]);
    let input = ["first\n", &"x".repeat(5 << 20), "\nthird\n"].concat();
    server
        .command("send orders")
        .run_with(input.as_bytes())
        .fails(1, "line 2: a message has at most 4 MiB");
    server.fails("send orders --file /no/such/file", 1, "cannot read /no/such/file");
    assert_eq!(server.ok("consume orders --raw"), "first\n");
}

#[test]
fn tags_keys_and_properties_arrive_and_can_be_filtered_on() {
    let server = Server::start(&[]);
    let sent = server.json("send orders -t paid -k order-17 -k 订单 -p amount=120 big");
    server.ok("send orders -t open -p amount=5 small");

    let read = &server.json_lines("consume orders --tag paid||shipped");
    assert_eq!(column(read, "keys"), json!([["order-17", "订单"]]));
    for key in ["id", "offset_id", "queue", "offset"] {
        assert_eq!(read[0][key], sent[key]);
    }
    assert_eq!(server.ok("consume orders --sql amount<100 --raw"), "small\n");
    server.fails("consume orders --sql amount<", 1, "code 23");
    server.ok("consume orders --tag none --group picky");
    assert_eq!(column(&server.json("group lag"), "lag"), json!([0]));
}

#[test]
fn an_order_key_keeps_messages_in_the_queue_that_java_would_pick() {
    let server = Server::start(&[]);
    let sent = server.json_lines("send orders --order-key a 1 2 3");
    assert_eq!(column(&sent, "queue"), json!([1, 1, 1]));
}

#[test]
fn a_delayed_message_comes_when_it_is_due() {
    let server = Server::start(&[]);
    assert_eq!(server.json("send orders --delay 1h late")["offset"], json!(null));
    server.ok("send orders --delay 50ms soon");
    assert_eq!(server.command("consume orders --follow --raw").start().next_line(), "soon");
    assert_eq!(server.ok("consume orders --raw"), "soon\n");
    server.fails("send orders --at 2999-01-01T00:00:00Z never", 1, "--max-delay");
}

#[test]
fn a_follower_gets_old_and_new_messages_and_those_of_new_queues() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 2");
    server.ok("send orders old");
    let mut follower = server.command("consume orders --follow --raw --group live").start();
    assert_eq!(follower.next_line(), "old");
    server.ok("send orders new");
    assert_eq!(follower.next_line(), "new");
    server.ok("topic update orders -q 3");
    server.ok("send orders -q 2 third");
    assert_eq!(follower.next_line(), "third");
    wait_until("all is committed", || column(&server.json("group lag"), "lag") == json!([0]));

    server.ok("topic delete orders");
    wait_until("the follower has ended", || follower.child.try_wait().unwrap().is_some());
    assert_eq!(follower.child.wait().unwrap().code(), Some(3));
}

#[test]
fn a_group_goes_on_after_the_last_message_that_was_printed() {
    let server = Server::start(&[]);
    server.ok("send orders a b c d e");
    assert_eq!(server.ok("consume orders -g export -n 2 --raw"), "a\nb\n");
    assert_eq!(server.ok("consume orders -g export --raw"), "c\nd\ne\n");
    assert_eq!(server.ok("consume orders -g late --from end --raw"), "");
    server.ok("send orders f");
    assert_eq!(server.ok("consume orders -g late --from end --raw"), "f\n");
}

#[test]
fn users_text_cannot_steer_the_terminal() {
    // Its topic `events` has such text in an attribute.
    let server = support::start_on_store("attributes", &[]);
    let nasty = "\x1b]0;title\x07\r\n\u{9b}2J\u{202e}";
    server.command("send notes").args(["--tag", nasty, "--key", nasty, nasty]).run().ok();
    let refusal = server.command("topic update orders").arg(format!("--attribute={nasty}=1")).run();

    let errors = server.command("topic describe").arg(nasty).run().stderr;
    let outputs = ["consume notes", "consume notes --json", "topic list", "topic list --json"];
    for text in outputs.map(|words| server.ok(words)).into_iter().chain([errors, refusal.stderr]) {
        assert!(
            text.contains("title") && !text.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(server.json("consume notes")["body"], nasty);
}

#[test]
fn a_closed_pipe_ends_a_command_silently_and_commits_nothing() {
    let server = Server::start(&[]);
    server.ok("send orders a b");
    for words in ["consume orders -g export", "topic list", "status --json"] {
        // Unlike a pipe's, this end stays shut although another test's child has a copy of it.
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(Shutdown::Read).unwrap();
        let writer = OwnedFd::from(writer);
        let output = server.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]), "{words}");
    }
    assert_eq!(server.ok("consume orders -g export --raw"), "a\nb\n");
}

#[test]
fn without_auto_create_a_send_says_how_to_create_the_topic() {
    let server = Server::start(&["--auto-create=false"]);
    server.fails("send orders hello", 3, "ringmq topic create orders");
    server.ok("topic create orders");
    server.ok("send orders hello");
    assert_eq!(server.ok("consume orders --raw"), "hello\n");
    server.fails("send orders -q 8 hello", 3, "no such queue");
}
