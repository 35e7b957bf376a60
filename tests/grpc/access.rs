//! Every call, and the rights that it takes.

use crate::channel::Channel;
use crate::requests::*;
use bytes::Bytes;
use ringmq::client::Credentials;
use ringmq::wire::grpc::*;
use support::guarded::{ADMIN, Guarded, credentials, rule};

const SENDING: &[(&str, &str)] = &[("Topic:orders", "Pub")];
const CONSUMING: &[(&str, &str)] = &[("Topic:orders", "Sub"), ("Group:billing", "Sub")];

fn open(broker: &Guarded, credentials: Credentials) -> Channel {
    Channel::open(&broker.server, "client").signed(&credentials)
}

/// Requests, each with pairs of a resource and an action. A new method must be added to compile.
fn cases(method: Method) -> Vec<(Bytes, &'static [(&'static str, &'static str)])> {
    let (topic, group) = (named("orders"), named("billing"));
    // The fields that the list does not name are left at their defaults.
    macro_rules! case {
        ($type:ident { $($field:ident $(: $value:expr)?),* }, $rights:expr) => {{
            #[allow(clippy::needless_update)]
            let request = $type { $($field $(: $value)?,)* ..Default::default() };
            (framing::encode(&request), $rights)
        }};
    }
    let settings = |settings| Some(Command::Settings(Box::new(settings)));
    match method {
        Method::SendMessage => {
            vec![case!(SendMessageRequest { messages: vec![message("orders", "x")] }, SENDING)]
        }
        Method::EndTransaction => vec![case!(EndTransactionRequest { topic }, SENDING)],
        Method::RecallMessage => vec![case!(RecallMessageRequest { topic }, SENDING)],
        Method::QueryRoute => vec![case!(QueryRouteRequest { topic }, SENDING)],
        Method::ReceiveMessage => vec![(framing::encode(&glance("orders")), CONSUMING)],
        Method::AckMessage => vec![case!(AckMessageRequest { topic, group }, CONSUMING)],
        Method::ChangeInvisibleDuration => {
            vec![case!(ChangeInvisibleDurationRequest { topic, group }, CONSUMING)]
        }
        Method::ForwardMessageToDeadLetterQueue => {
            vec![case!(DeadLetterRequest { topic, group }, CONSUMING)]
        }
        Method::QueryAssignment => vec![case!(QueryAssignmentRequest { topic, group }, CONSUMING)],
        Method::Heartbeat => vec![
            case!(HeartbeatRequest { client_type: ClientType::Producer.into() }, &[][..]),
            case!(
                HeartbeatRequest { group, client_type: ClientType::SimpleConsumer.into() },
                &CONSUMING[1..]
            ),
        ],
        Method::Telemetry => vec![
            case!(TelemetryCommand { command: settings(producer_settings(&["orders"])) }, SENDING),
            case!(TelemetryCommand { command: settings(consumer_settings("a > 1")) }, CONSUMING),
        ],
        Method::NotifyClientTermination | Method::SyncLiteSubscription => {
            vec![case!(TerminationRequest {}, &[][..])]
        }
    }
}

fn is_refused(channel: &Channel, method: Method, request: &Bytes) -> bool {
    let mut call = channel.start(method.path());
    call.write(request.clone(), true);
    match call.next::<StatusResponse>() {
        Some(reply) => reply.status.is_some_and(|status| status.code() == Code::Unauthorized),
        None => call.ending().0 == GrpcCode::Unauthenticated as u32,
    }
}

#[test]
fn each_call_takes_a_signature_and_its_rights_and_no_more() {
    let mut broker = Guarded::start();
    broker.add_user("user", &[]);
    let user = open(&broker, credentials("user"));
    let mut other_time = open(&broker, credentials(ADMIN));
    other_time.headers.insert(metadata::DATE_TIME, "20260102T030405Z".parse().unwrap());
    let strangers = [
        Channel::open(&broker.server, "client"),
        open(&broker, Credentials { secret: "guess".into(), ..credentials(ADMIN) }),
        open(&broker, Credentials { secret: String::new(), ..credentials("nobody") }),
        other_time,
    ];
    for &method in Method::ALL {
        for (request, rights) in cases(method) {
            assert!(strangers.iter().all(|it| is_refused(it, method, &request)), "{method:?}");
            for (resource, _) in rights {
                broker
                    .set_rules("user", &[rule("*", "All", "Allow"), rule(resource, "All", "Deny")]);
                assert!(is_refused(&user, method, &request), "{method:?} without {resource}");
            }
            broker.set_rules("user", &[rule("*", "List", "Allow")]);
            assert_eq!(is_refused(&user, method, &request), !rights.is_empty(), "{method:?}");
            let rules = rights.iter().map(|(resource, action)| rule(resource, action, "Allow"));
            broker.set_rules("user", &rules.collect::<Vec<_>>());
            assert!(!is_refused(&user, method, &request), "{method:?}");
        }
    }
}

#[test]
fn a_transaction_is_judged_by_the_topic_that_holds_it() {
    let mut broker = Guarded::start();
    broker.add_user("user", &[rule("Topic:decoy", "Pub", "Allow")]);
    let half = ringmq::client::Message::new("x").property("TRAN_MSG", true);
    let half = half.property("PGROUP", "decoy").property("UNIQ_KEY", "K");
    let end = EndTransactionRequest {
        topic: named("decoy"),
        message_id: "K".into(),
        transaction_id: broker.admin.send("orders", 0, &half).unwrap().offset_id,
        resolution: Resolution::Commit.into(),
        ..Default::default()
    };

    let refusal = open(&broker, credentials("user")).status(Method::EndTransaction, &end);

    assert_status(refusal, Code::Unauthorized, "Topic:orders");
    assert_eq!(broker.admin.max_offset("orders", 0).unwrap(), 0);
}

#[test]
fn a_producer_with_rights_gets_its_check_backs() {
    let mut broker = Guarded::start();
    let mut shop = broker.add_user("shop", &[rule("Topic:orders", "Pub", "Allow")]);
    let channel = open(&broker, credentials("shop"));
    let mut telemetry = channel.start_telemetry(producer_settings(&["orders"]));
    telemetry.settings();
    let half = ringmq::client::Message::new("x").property("TRAN_MSG", true);
    let half = half.property("PGROUP", "orders").property("CHECK_IMMUNITY_TIME_IN_SECONDS", 1);

    shop.send("orders", 0, &half).unwrap();

    let asked = telemetry.next::<TelemetryCommand>().unwrap().command;
    assert!(matches!(asked, Some(Command::RecoverTransaction(_))), "{asked:?}");
}

#[test]
fn guesses_are_slowed_and_a_client_with_the_right_secret_still_gets_in() {
    let broker = Guarded::start();
    let wrong = Credentials { secret: "not the secret".into(), ..credentials(ADMIN) };
    let (guesser, start) = (open(&broker, wrong), std::time::Instant::now());
    let send = SendMessageRequest { messages: vec![message("orders", "x")] };

    let guesses: Vec<_> = (0..17).map(|_| guesser.start_with(Method::SendMessage, &send)).collect();
    for mut guess in guesses {
        let answer = guess.next::<StatusResponse>().unwrap().status.unwrap();
        assert_status(answer, Code::Unauthorized, "secret is wrong");
    }

    // Ten are free, and the pause doubles from 10 ms to 500 ms.
    assert!(start.elapsed().as_millis() >= 1100);
    open(&broker, credentials(ADMIN)).expect_ok(Method::SendMessage, &send);
}
