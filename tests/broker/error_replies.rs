//! No client gets an error that it would take for an answer.

use crate::overload::at_connection_limit;
use ringmq::client::{ClientError, Incoming, Message, Request};
use ringmq::wire::codes::request::{ASSIGNMENT, GROUP_MEMBERS, SEND_BACK};
use ringmq::wire::codes::response::{BUSY, ERROR, NOT_FOUND, SUCCESS};
use serde_json::{Map, Value, json};
use support::{Server, wait_until};

/// The language and the version that a client names in each request.
pub type ClientKind = (&'static str, i32);
pub const GO: ClientKind = ("GO", 317);
const CPP: ClientKind = ("CPP", 333);
const JAVA_4_9: ClientKind = ("JAVA", 409);
const JAVA_5_1: ClientKind = ("JAVA", 441);
const JAVA_5_5: ClientKind = ("JAVA", 513);

pub fn frame_from((language, version): ClientKind, request: &Request) -> Vec<u8> {
    let fields: Map<_, _> =
        request.fields.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    let header = json!({ "code": request.code, "language": language, "version": version, "extFields": fields });
    let header = header.to_string().into_bytes();
    let lengths = [4 + header.len() + request.body.len(), header.len()];
    let lengths = lengths.map(|length| (length as u32).to_be_bytes());
    [lengths.as_flattened(), &header, &request.body].concat()
}

/// `None` if the broker has dealt with the request and sent nothing.
fn reply(server: &Server, kind: ClientKind, request: &Request) -> Option<Incoming> {
    let mut client = server.connect();
    // A malformed frame closes the connection, once the request before it is done.
    client.write_bytes(&[frame_from(kind, request), vec![0xFF; 4]].concat()).unwrap();
    match client.next_response() {
        Err(ClientError::Closed) => None,
        other => Some(other.unwrap()),
    }
}

fn code(server: &Server, kind: ClientKind, request: &Request) -> Option<i32> {
    reply(server, kind, request).map(|response| response.code())
}

fn send_back() -> Request {
    Request::new(SEND_BACK).field("group", "billing").field("offset", 1)
}

fn members() -> Request {
    Request::new(GROUP_MEMBERS).field("consumerGroup", "billing")
}

#[test]
fn at_the_connection_limit_each_client_gets_what_it_reads_as_a_failure() {
    let (server, _open) = at_connection_limit();
    let (offset, assignment) =
        (Request::read_offset("billing", "orders", 0), Request::new(ASSIGNMENT));

    let codes = [JAVA_4_9, JAVA_5_5, GO].map(|kind| code(&server, kind, &offset));
    assert_eq!(codes, [None, Some(BUSY), Some(BUSY)]);
    let unknown = reply(&server, CPP, &offset).unwrap();
    assert_eq!((unknown.code(), unknown.header.field("offset")), (SUCCESS, Some("-2")));

    for request in [send_back(), members(), Request::create_topic("payments", 1)] {
        let codes = [GO, JAVA_4_9, CPP].map(|kind| code(&server, kind, &request));
        assert_eq!(codes, [None, Some(BUSY), Some(BUSY)], "{request:?}");
    }

    let undecided: Value = reply(&server, JAVA_5_1, &assignment).unwrap().json().unwrap();
    assert_eq!(undecided, json!({ "messageQueueAssignments": null }));
    assert_eq!(code(&server, JAVA_5_5, &assignment), Some(BUSY));
}

#[test]
fn an_error_that_is_the_true_answer_is_sent_and_a_withheld_one_is_logged() {
    let server = Server::start(&["--cores=1"]);
    server.connect().send("orders", 0, &Message::new("paid")).unwrap();
    let no_offset = Request::read_offset("billing", "orders", 0).field("setZeroIfNotFound", false);

    assert_eq!([JAVA_4_9, CPP].map(|kind| code(&server, kind, &no_offset)), [Some(NOT_FOUND); 2]);
    assert_eq!(code(&server, GO, &members()), Some(ERROR));

    assert_eq!(code(&server, GO, &send_back()), None);
    let is_logged = |log: &str| log.contains("withholding an error") && log.contains("position 1");
    wait_until("the error is logged", || is_logged(&server.log()));
}
