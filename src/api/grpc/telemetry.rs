//! The Telemetry stream. A client sends its settings on it, and the broker sends back its own
//! settings and the check-backs of transactions.

use super::Grpc;
use super::budget::ChargeKind;
use super::call::Call;
use super::client::{Client, DeclaredRole, Telemetry};
use super::status::{self, Answer};
use super::stream::{Input, Output};
use super::{settings, transactions};
use crate::broker::{ConnectionId, Notice};
use crate::runtime::{self, Signal};
use crate::wire::grpc::request::Request;
use crate::wire::grpc::{Code, Command, GrpcCode, Settings, Status, TelemetryCommand, framing};
use bytes::Bytes;
use futures_lite::FutureExt;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

/// The Node.js client hangs if the settings come before it has begun to wait for them. So it gets
/// them again, at doubling intervals, until a heartbeat shows that it has got that far.
const FIRST_REPEAT: Duration = Duration::from_millis(50);
const LAST_REPEAT: Duration = Duration::from_secs(30);
/// Dropping a stream that the client has not ended resets it. The Rust client spins for ever if it
/// meets the reset before it has read the stream's end.
const LINGER: Duration = Duration::from_secs(2);
/// The memory that decoded settings and their reply take, for each byte of the settings on the
/// wire.
const KEPT_BYTES_PER_BYTE: usize = 16;
/// The most topics that are learned from a producer's sends. It must name any more in its settings.
const LEARNED_TOPICS: usize = 256;

enum Event {
    Message(Answer<Option<Bytes>>),
    Repeat(Duration),
    End,
}

/// Ends the stream. Its failures travel in gRPC's own status.
pub(super) fn fail(call: &Call, output: &mut Output, status: Status) {
    let code = match status.code() {
        Code::NotImplemented => GrpcCode::Unimplemented,
        Code::Unauthorized => GrpcCode::Unauthenticated,
        Code::TooManyRequests | Code::PayloadTooLarge => GrpcCode::ResourceExhausted,
        Code::InternalServerError => GrpcCode::Unavailable,
        _ => GrpcCode::InvalidArgument,
    };
    let message = status.message.clone();
    // Without this, the Node.js client's start would wait for ever.
    if call.is_from_node() {
        output
            .send(framing::encode(&TelemetryCommand { status: Some(status), command: None }), None);
    }
    output.end(code, &message);
}

pub(super) async fn serve(call: &Call, mut input: Input, output: Output) {
    serve_until_end(call, &mut input, output).await;
    runtime::within(LINGER, async {
        while let Ok(Some(_)) = input.next().await {
            runtime::yield_now().await;
        }
    })
    .await;
}

async fn serve_until_end(call: &Call, input: &mut Input, mut output: Output) {
    // Some clients make no other call until they have the headers.
    output.begin();
    let client = match call.check_signature().await.and_then(|()| call.client()) {
        Ok(client) => client,
        Err(status) => return fail(call, &mut output, status),
    };
    let telemetry = Rc::new(Telemetry {
        declared: RefCell::default(),
        must_end: Signal::default(),
        client_names: RefCell::default(),
        output: RefCell::new(output),
        budget: call.connection.budget.clone(),
    });
    // An older stream stays open: a client whose stream is ended opens yet another.
    client.streams.borrow_mut().push(telemetry.clone());
    let outcome = exchange_settings(call, &client, &telemetry, input).await;
    client.streams.borrow_mut().retain(|open| !Rc::ptr_eq(open, &telemetry));
    let is_producer =
        matches!(telemetry.declared.borrow().as_deref(), Some(DeclaredRole::Producer { .. }));
    // Without a stream the producer gets no check-backs, yet they would count against their limit.
    if is_producer && client.telemetry().is_none() && !client.is_gone() {
        call.broker().disconnect(client.id);
    }
    let output = &mut telemetry.output.borrow_mut();
    match outcome {
        Ok(()) if call.grpc.shutdown.has_begun() => {
            output.end(GrpcCode::Unavailable, status::STOPPING)
        }
        Ok(()) if call.connection.is_draining() => {
            output.end(GrpcCode::Unavailable, status::DRAINING)
        }
        Ok(()) => output.end(GrpcCode::Ok, ""),
        Err(status) => fail(call, output, status),
    }
}

async fn exchange_settings(
    call: &Call,
    client: &Client,
    telemetry: &Telemetry,
    input: &mut Input,
) -> Answer<()> {
    let (mut reply, mut repeat) = (Bytes::new(), None);
    let mut kept = call.connection.budget.charge(ChargeKind::Call, 0);
    loop {
        let ended = async {
            telemetry.must_end.wait().or(call.connection.drained()).await;
            Event::End
        };
        let repeated = async {
            let Some(pause) = repeat else { return std::future::pending().await };
            runtime::sleep(pause).await;
            Event::Repeat(pause)
        };
        match ended.or(async { Event::Message(input.next().await) }).or(repeated).await {
            Event::End => return Ok(()),
            Event::Repeat(_) if client.has_sent_heartbeat.get() => repeat = None,
            Event::Repeat(pause) => {
                telemetry.send(reply.clone())?;
                repeat = Some(pause * 2).filter(|&next| next <= LAST_REPEAT);
            }
            Event::Message(message) => {
                let Some(message) = message? else { return Ok(()) };
                let bytes = message.len();
                if let Request::Telemetry(TelemetryCommand { command, .. }) =
                    call.admit(message).await?
                    && let Some(Command::Settings(settings)) = command
                {
                    kept.set(0);
                    kept.grow(bytes * KEPT_BYTES_PER_BYTE)?;
                    reply = apply_settings(call, client, telemetry, *settings).await?;
                    telemetry.send(reply.clone())?;
                    repeat = call.is_from_node().then_some(FIRST_REPEAT);
                }
                runtime::yield_now().await;
            }
        }
    }
}

/// Returns the answer to the settings.
async fn apply_settings(
    call: &Call,
    client: &Client,
    telemetry: &Telemetry,
    theirs: Settings,
) -> Answer<Bytes> {
    let declared = settings::read(call, &theirs)?;
    if let DeclaredRole::Producer { topics } = &declared {
        client.note_topics(topics);
    }
    telemetry.declared.replace(Some(Rc::new(declared)));
    telemetry.client_names.replace(call.client_names.borrow().clone());
    client.last_heard.set(call.broker().now().uptime);
    // The next heartbeat tries again, and reports the cause. A failure here would only hang a start.
    let _ = call.join_as_declared(client).await;
    let mut ours = settings::answer(call, theirs);
    ours.visit_names(|_, name| call.client_names.borrow().restore(name));
    let command = Some(Command::Settings(Box::new(ours)));
    Ok(framing::encode(&TelemetryCommand { status: Some(Status::ok()), command }))
}

impl Call {
    pub(super) fn is_from_node(&self) -> bool {
        self.language() == "NODE_JS"
    }

    /// A producer need not name its topics at its start, and should still get its check-backs.
    pub(super) async fn declare_topic(&self, topic: &str) -> Answer<()> {
        let Some(client) = self.known_client() else { return Ok(()) };
        let Some(telemetry) = client.telemetry() else { return Ok(()) };
        let mut topics = match client.declared().as_deref() {
            Some(DeclaredRole::Producer { topics })
                if !topics.contains(topic) && topics.len() < LEARNED_TOPICS =>
            {
                topics.clone()
            }
            _ => return Ok(()),
        };
        topics.insert(topic.into());
        client.note_topics(&topics);
        telemetry.client_names.borrow_mut().add(&self.client_names.borrow());
        telemetry.declared.replace(Some(Rc::new(DeclaredRole::Producer { topics })));
        self.join_as_producer(&client, topic).await
    }
}

impl Grpc {
    pub fn deliver(&self, to: ConnectionId, notice: Notice) {
        let telemetry = self.clients.borrow().get(&to.number).and_then(|client| client.telemetry());
        if let (Some(telemetry), Notice::CheckTransaction { record }) = (telemetry, notice) {
            // Without room it is dropped, and the transaction is checked again later.
            let check = transactions::check_back(record.into(), &telemetry.client_names.borrow());
            let _ = telemetry.send(check);
        }
    }
}
