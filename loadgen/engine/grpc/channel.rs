//! One gRPC client on one connection. It makes calls, and registers itself with the server through
//! the telemetry stream and heartbeats.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use ringmq::wire::grpc::framing::{self, Splitter};
use ringmq::wire::grpc::{
    ClientType, Code, Command, HeartbeatRequest, Method, Role, Settings, Status, StatusResponse,
    TelemetryCommand, metadata,
};
use rustix::event::{Timespec, poll};

use super::fields::Fields;
use super::http2::{Event, Http2Connection};
use crate::engine::connection::Connection;
use crate::engine::plan::Plan;
use crate::engine::refusal::describe_code;
use crate::measure::{Nanos, SECOND, nanos};

/// As the official clients do.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// A short `--timeout` is meant for sends; a server that has just started may take longer.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets the load generator time a send out before the server does, and so count its latency.
const GRACE: Nanos = SECOND;

/// A call's messages, or why it failed.
pub type CallResult = Result<Replies, String>;

pub struct Replies(Splitter);

impl Replies {
    pub fn next<M: Message + Default>(&mut self) -> Result<Option<M>, String> {
        let bytes = self.0.take().map_err(|error| error.to_string())?;
        bytes.map(M::decode).transpose().map_err(|error| error.to_string())
    }

    /// Decodes the status of a unary call's reply.
    pub fn status(mut self) -> Result<Status, String> {
        let status = self.next::<StatusResponse>()?.and_then(|reply| reply.status);
        status.ok_or_else(|| "the reply has no status".to_owned())
    }
}

/// Why a unary call did not succeed, if it did not.
pub fn failure_cause(what: &str, call_result: CallResult) -> Option<String> {
    match call_result.and_then(Replies::status) {
        Ok(status) if status.code == Code::Ok as i32 => None,
        Ok(status) => Some(describe_code(what, status.code, &status.message)),
        Err(cause) => Some(format!("{what} failed: {cause}")),
    }
}

enum Purpose<P> {
    Telemetry,
    Heartbeat,
    Owner(P),
}

struct Call<P> {
    purpose: Purpose<P>,
    deadline: Nanos,
    received: Vec<u8>,
    /// None until the trailers have come.
    grpc_status: Option<i32>,
    grpc_message: String,
}

impl<P> Call<P> {
    fn finish(self) -> (Purpose<P>, CallResult) {
        let call_result = match self.grpc_status {
            Some(0) => Ok(replies(self.received)),
            Some(code) => Err(describe_code("gRPC", code, &self.grpc_message)),
            None => Err("the answer has no gRPC status".to_owned()),
        };
        (self.purpose, call_result)
    }
}

fn replies(bytes: Vec<u8>) -> Replies {
    let mut splitter = Splitter::new(usize::MAX);
    splitter.push(bytes.into());
    Replies(splitter)
}

/// The owner labels each of its calls with a `P`, and gets the label back with the result.
pub struct GrpcChannel<P> {
    settings_command: TelemetryCommand,
    heartbeat: HeartbeatRequest,
    session: Session<P>,
    next_heartbeat: Nanos,
    /// Why heartbeats have failed. The owner removes and counts these.
    pub errors: Vec<String>,
}

/// The state that is discarded when the connection breaks.
struct Session<P> {
    http2: Http2Connection<Call<P>>,
    fields: Fields,
    request: Vec<u8>,
    has_sent_settings: bool,
    /// Apache RocketMQ serves a consumer only once it has answered its settings.
    is_registered: bool,
}

impl<P> Session<P> {
    fn start(connection: &mut Connection) -> Self {
        let client_id = format!("loadgen@{}@{:016x}", std::process::id(), fastrand::u64(..));
        Self {
            fields: Fields::new(connection.address(), &client_id),
            http2: Http2Connection::start(&mut connection.out),
            request: Vec::new(),
            has_sent_settings: false,
            is_registered: false,
        }
    }

    /// A call with no timeout keeps its stream open.
    fn call(
        &mut self,
        out: &mut Vec<u8>,
        purpose: Purpose<P>,
        (method, request): (Method, &impl Message),
        timeout: Option<Duration>,
        now: Nanos,
    ) {
        let deadline = timeout.map_or(Nanos::MAX, |timeout| now + nanos(timeout) + GRACE);
        let (received, grpc_message) = Default::default();
        let call = Call { purpose, deadline, received, grpc_status: None, grpc_message };
        self.request.clear();
        framing::push(&mut self.request, request);
        let fields = self.fields.encode(method, timeout);
        self.http2.open(out, call, fields, &self.request, timeout.is_some());
    }
}

impl<P> GrpcChannel<P> {
    /// Returns once the server has registered the client.
    pub fn connect(plan: &Plan<'_>, role: Role) -> Result<(Connection, Self)> {
        let address = plan.grpc_address;
        let max_wait = plan.settings.timeout.max(MIN_CONNECT_TIMEOUT);
        let connect = || {
            let mut connection = Connection::connect(address, None, max_wait)?;
            let mut channel = Self::new(&mut connection, role, plan.settings.timeout);
            channel.await_registration(&mut connection, max_wait)?;
            anyhow::Ok((connection, channel))
        };
        connect().with_context(|| format!("cannot use gRPC at {address}; see --grpc-endpoint"))
    }

    fn new(connection: &mut Connection, role: Role, timeout: Duration) -> Self {
        let (client_type, group) = match &role {
            Role::Publishing(_) => (ClientType::Producer, None),
            Role::Subscription(it) => (ClientType::SimpleConsumer, it.group.clone()),
        };
        let settings = Settings {
            client_type: Some(client_type.into()),
            request_timeout: Some(timeout.into()),
            role: Some(role),
            ..Settings::default()
        };
        let command = Some(Command::Settings(settings.into()));
        Self {
            settings_command: TelemetryCommand { status: None, command },
            heartbeat: HeartbeatRequest { group, client_type: client_type.into() },
            session: Session::start(connection),
            next_heartbeat: nanos(HEARTBEAT_INTERVAL),
            errors: Vec::new(),
        }
    }

    fn await_registration(
        &mut self,
        connection: &mut Connection,
        max_wait: Duration,
    ) -> Result<()> {
        let began = Instant::now();
        while !self.session.is_registered {
            ensure!(began.elapsed() < max_wait, "it did not answer within {max_wait:?}");
            connection.flush();
            if let Some(fd) = connection.poll_fd() {
                _ = poll(&mut [fd], Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
            }
            connection.fill();
            self.read(connection, |_, _| {});
            if let Some(cause) = connection.take_failure() {
                bail!(cause);
            }
        }
        Ok(())
    }

    /// How many calls the owner may have open, beside the channel's own.
    pub fn max_calls(&self) -> usize {
        self.session.http2.max_streams().unwrap_or(0).saturating_sub(2)
    }

    pub fn has_room(&self) -> bool {
        self.session.is_registered && self.session.http2.can_open()
    }

    pub fn call(
        &mut self,
        out: &mut Vec<u8>,
        purpose: P,
        request: (Method, &impl Message),
        timeout: Duration,
        now: Nanos,
    ) {
        self.session.call(out, Purpose::Owner(purpose), request, Some(timeout), now);
    }

    /// Handles what has arrived. Calls on a connection that breaks may get no result.
    pub fn read(&mut self, connection: &mut Connection, mut on_end: impl FnMut(P, CallResult)) {
        connection.take_bytes(|input, out| {
            let Session { http2, is_registered, .. } = &mut self.session;
            let mut telemetry_end = None;
            let taken = http2.read(input, out, |event| {
                let (purpose, call_result) = match event {
                    Event::Field(call, name, value) => return note_field(call, name, value),
                    Event::Data(call, data) => {
                        call.received.extend_from_slice(data);
                        if matches!(call.purpose, Purpose::Telemetry) {
                            *is_registered = *is_registered || has_settings(&call.received);
                            call.received.retain(|_| !*is_registered);
                        }
                        return;
                    }
                    Event::End(call) => call.finish(),
                    Event::Reset(call, code) => {
                        (call.purpose, Err(format!("reset with HTTP/2 error {code}")))
                    }
                };
                match purpose {
                    Purpose::Owner(purpose) => on_end(purpose, call_result),
                    Purpose::Heartbeat => {
                        self.errors.extend(failure_cause("heartbeat", call_result))
                    }
                    Purpose::Telemetry => telemetry_end = Some(call_result.err()),
                }
            })?;
            if let Some(cause) = telemetry_end {
                return Err(anyhow!(cause.unwrap_or_default()).context("telemetry ended"));
            }
            if !self.session.has_sent_settings && self.session.http2.can_open() {
                self.session.has_sent_settings = true;
                let settings_command = (Method::Telemetry, &self.settings_command);
                self.session.call(out, Purpose::Telemetry, settings_command, None, 0);
            }
            Ok(taken)
        });
    }

    /// Reconnects, sends heartbeats and checks deadlines. Returns the calls that have timed out.
    pub fn housekeeping(&mut self, connection: &mut Connection, now: Nanos) -> Vec<P> {
        if connection.redial(now) {
            self.session = Session::start(connection);
        }
        if !connection.is_up() {
            return Vec::new();
        }
        if now >= self.next_heartbeat && self.has_room() {
            self.next_heartbeat = now + nanos(HEARTBEAT_INTERVAL);
            let (request, timeout) = ((Method::Heartbeat, &self.heartbeat), HEARTBEAT_INTERVAL);
            self.session.call(&mut connection.out, Purpose::Heartbeat, request, Some(timeout), now);
        }
        let http2 = &mut self.session.http2;
        let overdue = http2.cancel(&mut connection.out, |call| call.deadline <= now);
        // The telemetry stream never ends by itself.
        if http2.is_spent() && http2.open_streams() <= 1 {
            connection.fail("it takes no more calls".to_owned());
        }
        let of_owner = |call: Call<P>| match call.purpose {
            Purpose::Owner(purpose) => Some(purpose),
            _ => None,
        };
        overdue.into_iter().filter_map(of_owner).collect()
    }
}

fn note_field<P>(call: &mut Call<P>, name: &[u8], value: &[u8]) {
    if name == metadata::STATUS.as_bytes() {
        call.grpc_status = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
    } else if name == metadata::STATUS_MESSAGE.as_bytes() {
        call.grpc_message = String::from_utf8_lossy(value).into_owned();
    }
}

fn has_settings(received: &[u8]) -> bool {
    let mut replies = replies(received.to_vec());
    std::iter::from_fn(|| replies.next::<TelemetryCommand>().ok()?)
        .any(|reply| matches!(reply.command, Some(Command::Settings(_))))
}
