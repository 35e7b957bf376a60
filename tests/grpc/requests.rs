//! The requests that the tests make. Unless they say otherwise, the group is `billing`.

use crate::channel::{Call, Channel};
use ringmq::client::{Credentials, Request};
use ringmq::wire::codes::request;
use ringmq::wire::grpc::*;
use ringmq::wire::signature::GrpcAuthorization;
use serde_json::Value;
use std::sync::atomic::{AtomicU64, Ordering};
use support::Server;

pub fn named(name: &str) -> Option<Resource> {
    Some(Resource::named(name))
}

pub fn seconds(seconds: i64) -> Option<Time> {
    Some(Time { seconds, nanos: 0 })
}

pub fn from_now(millis: i64) -> Option<Time> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    Some(Time::from_millis(now + millis))
}

pub fn message(topic: &str, body: impl Into<Vec<u8>>) -> Message {
    message_with(topic, body, |_| {})
}

pub fn message_with(
    topic: &str,
    body: impl Into<Vec<u8>>,
    change: impl FnOnce(&mut SystemProperties),
) -> Message {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let message_id = format!("{:034X}", MADE.fetch_add(1, Ordering::Relaxed));
    let mut system = SystemProperties { message_id, ..Default::default() };
    change(&mut system);
    let (topic, body) = (named(topic), body.into().into());
    Message { topic, user_properties: Vec::new(), system_properties: Some(system), body }
}

pub fn half(body: &str) -> Message {
    message_with("orders", body, |system| {
        system.set_message_type(MessageType::Transaction);
        system.orphaned_transaction_recovery_duration = seconds(1);
    })
}

pub fn ending(sent: &SendResultEntry, resolution: Resolution) -> EndTransactionRequest {
    EndTransactionRequest {
        topic: named("orders"),
        message_id: sent.message_id.clone(),
        transaction_id: sent.transaction_id.clone(),
        resolution: resolution.into(),
        source: TransactionSource::Client.into(),
    }
}

pub fn property(name: &str, value: &str) -> Property {
    Property { name: name.into(), value: value.into() }
}

pub fn system(message: &Message) -> &SystemProperties {
    message.system_properties.as_ref().unwrap()
}

pub fn bodies(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| str::from_utf8(&message.body).unwrap()).collect()
}

/// Waits for a message.
pub fn poll(topic: &str) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: named("billing"),
        message_queue: Some(MessageQueue { topic: named(topic), ..Default::default() }),
        batch_size: 32,
        invisible_duration: seconds(600),
        long_polling_timeout: seconds(50),
        ..Default::default()
    }
}

/// Does not wait.
pub fn glance(topic: &str) -> ReceiveMessageRequest {
    ReceiveMessageRequest { long_polling_timeout: seconds(0), ..poll(topic) }
}

pub fn received(mut call: Call) -> (Status, Vec<Message>) {
    let (mut status, mut messages) = (None, Vec::new());
    while let Some(ReceiveMessageResponse { content }) = call.next() {
        match content.unwrap() {
            Received::Status(found) => status = Some(found),
            Received::Message(message) => messages.push(*message),
            Received::DeliveryTimestamp(_) => {}
        }
    }
    assert_eq!(call.ending().0, 0);
    (status.unwrap(), messages)
}

pub fn ack_of(message: &Message) -> AckMessageRequest {
    let receipt_handle = system(message).receipt_handle.clone().unwrap();
    let entries = vec![AckMessageEntry { receipt_handle, ..Default::default() }];
    AckMessageRequest { group: named("billing"), topic: message.topic.clone(), entries }
}

pub fn nack_of(message: &Message) -> ChangeInvisibleDurationRequest {
    let AckMessageRequest { group, topic, mut entries } = ack_of(message);
    let receipt_handle = entries.remove(0).receipt_handle;
    ChangeInvisibleDurationRequest { group, topic, receipt_handle, ..Default::default() }
}

pub fn producer_settings(topics: &[&str]) -> Settings {
    let topics = topics.iter().copied().map(Resource::named).collect();
    let role = Some(Role::Publishing(Publishing { topics, ..Default::default() }));
    Settings { client_type: Some(ClientType::Producer.into()), role, ..Default::default() }
}

pub fn consumer_settings(expression: &str) -> Settings {
    let expression =
        Some(FilterExpression { kind: FilterType::Sql.into(), expression: expression.into() });
    let subscriptions = vec![SubscriptionEntry { topic: named("orders"), expression }];
    let subscription =
        Subscription { group: named("billing"), subscriptions, ..Default::default() };
    let role = Some(Role::Subscription(subscription));
    Settings { client_type: Some(ClientType::PushConsumer.into()), role, ..Default::default() }
}

pub fn configure_group(server: &Server, mut fields: Value) {
    fields["groupName"] = "billing".into();
    server.connect().call_ok(&Request::new(request::UPDATE_GROUP).json(&fields)).unwrap();
}

pub fn create_typed_topic(server: &Server, topic: &str, kind: &str) {
    let request =
        Request::create_topic(topic, 4).field("attributes", format!("+message.type={kind}"));
    server.connect().call_ok(&request).unwrap();
}

#[track_caller]
pub fn assert_status(status: Status, code: Code, cause: &str) {
    assert!(
        status.code() == code && status.message.contains(cause),
        "{status:?}, not {code:?} {cause:?}"
    );
}

impl Channel {
    pub fn signed(mut self, Credentials { user, secret }: &Credentials) -> Self {
        const TIME: &str = "20250102T030405Z";
        let authorization = GrpcAuthorization::write(user, secret, TIME);
        self.headers.insert(metadata::AUTHORIZATION, authorization.parse().unwrap());
        self.headers.insert(metadata::DATE_TIME, TIME.parse().unwrap());
        self
    }

    pub fn status(&self, method: Method, request: &impl prost::Message) -> Status {
        self.call::<StatusResponse>(method, request).status.unwrap()
    }

    #[track_caller]
    pub fn expect_ok(&self, method: Method, request: &impl prost::Message) {
        assert_eq!(self.status(method, request), Status::ok());
    }

    pub fn try_send(&self, messages: Vec<Message>) -> Status {
        self.status(Method::SendMessage, &SendMessageRequest { messages })
    }

    pub fn send_all(&self, messages: Vec<Message>) -> Vec<SendResultEntry> {
        let sent: SendMessageResponse =
            self.call(Method::SendMessage, &SendMessageRequest { messages });
        assert_eq!(sent.status, Some(Status::ok()));
        sent.entries
    }

    pub fn send(&self, message: Message) -> SendResultEntry {
        self.send_all(vec![message]).remove(0)
    }

    #[track_caller]
    pub fn receive(&self, request: &ReceiveMessageRequest) -> Vec<Message> {
        let (status, messages) = received(self.start_with(Method::ReceiveMessage, request));
        let expected = if messages.is_empty() { Code::MessageNotFound } else { Code::Ok };
        assert_status(status, expected, "");
        messages
    }

    /// Returns once the poll waits on the topic's shard, which takes this connection's requests in
    /// order. The topic must have nothing to deliver.
    pub fn start_waiting(&self, request: &ReceiveMessageRequest) -> Call {
        let glance = ReceiveMessageRequest { long_polling_timeout: seconds(0), ..request.clone() };
        assert_eq!(self.receive(&glance), []);
        let call = self.start_with(Method::ReceiveMessage, request);
        assert_eq!(self.receive(&glance), []);
        call
    }

    pub fn route(&self, topic: &str) -> QueryRouteResponse {
        self.call(Method::QueryRoute, &QueryRouteRequest { topic: named(topic), endpoints: None })
    }

    pub fn start_telemetry(&self, settings: Settings) -> Call {
        let mut call = self.start(Method::Telemetry.path());
        let command = Some(Command::Settings(Box::new(settings)));
        call.write(framing::encode(&TelemetryCommand { status: None, command }), false);
        call
    }
}

impl Call {
    pub fn check_back(&mut self) -> RecoverTransaction {
        match self.next::<TelemetryCommand>().unwrap().command {
            Some(Command::RecoverTransaction(check)) => *check,
            other => panic!("{other:?}"),
        }
    }

    pub fn settings(&mut self) -> Settings {
        match self.next() {
            Some(TelemetryCommand { status, command: Some(Command::Settings(settings)) }) => {
                assert_eq!(status, Some(Status::ok()));
                *settings
            }
            other => panic!("{other:?}"),
        }
    }
}
