//! Takes a call from its headers to its handler. Every request passes through `Call::admit`.

use super::budget::ChargeKind;
use super::call::Call;
use super::connection::Connection;
use super::leaderless::NO_LEADER;
use super::status::{self, Answer};
use super::stream::{Chunk, Input, Output};
use super::{Grpc, membership, receipts, receive, routes, send, telemetry, transactions};
use crate::runtime;
use crate::wire::grpc::request::Request;
use crate::wire::grpc::{
    GrpcCode, Method, ReceiveMessageRequest, Status, StatusResponse, framing, metadata,
};
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use std::rc::Rc;

/// The memory of a call's task and of its stream.
const CALL_BYTES: usize = 4096;
const HEADER_OVERHEAD_BYTES: usize = 64;

impl Grpc {
    pub(super) fn start_call(
        self: &Rc<Self>,
        connection: &Rc<Connection>,
        request: http::Request<RecvStream>,
        respond: SendResponse<Chunk>,
    ) {
        let ((head, body), budget) = (request.into_parts(), &connection.budget);
        let mut output = Output::new(respond, budget.clone());
        let content_type = head.headers.get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        if !content_type.starts_with(metadata::CONTENT_TYPE.as_bytes()) {
            return output.refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE);
        }
        let path = head.uri.path();
        let Some(method) = Method::of_path(path).filter(|_| head.method == http::Method::POST)
        else {
            let cause = format!("the method {path:.128} is not implemented");
            return output.end(GrpcCode::Unimplemented, &cause);
        };
        if self.shutdown.has_begun() {
            return output.end(GrpcCode::Unavailable, status::STOPPING);
        }
        let is_taken = self.takes_calls_of(connection);
        match method {
            Method::Telemetry if connection.is_draining() => {
                return output.end(GrpcCode::Unavailable, status::DRAINING);
            }
            Method::Telemetry if !is_taken => return output.end(GrpcCode::Unavailable, NO_LEADER),
            _ if !is_taken && connection.is_draining() => return output.refuse_unserved(),
            _ => {}
        }
        let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let bytes = CALL_BYTES + headers.map(|bytes| bytes + HEADER_OVERHEAD_BYTES).sum::<usize>();
        let (grpc, connection) = (self.clone(), connection.clone());
        let is_tls = head.uri.scheme() == Some(&http::uri::Scheme::HTTPS);
        let (metadata, (client_names, is_refusal_counted)) = (head.headers, Default::default());
        let call =
            Call { grpc, connection, method, metadata, is_tls, client_names, is_refusal_counted };
        if let Err(status) = budget.check_room(ChargeKind::Call, bytes) {
            return call.fail(&mut output, status);
        }
        let (charge, input) =
            (budget.charge(ChargeKind::Call, bytes), Input::new(body, method.most_bytes(), budget));
        if !is_taken {
            let held_for = call.connection.held_for.get();
            return runtime::spawn(async move {
                call.serve_without_leader(input, output, held_for).await;
                drop(charge);
            });
        }
        runtime::spawn(async move {
            match method {
                Method::Telemetry => Box::pin(telemetry::serve(&call, input, output)).await,
                _ => call.serve(input, output).await,
            }
            drop(charge);
        });
    }
}

fn encoded(reply: Answer<impl prost::Message>) -> Answer<Bytes> {
    reply.map(|reply| framing::encode(&reply))
}

fn status_only(outcome: Answer<()>) -> Answer<Bytes> {
    encoded(outcome.map(|()| StatusResponse { status: Some(Status::ok()) }))
}

impl Call {
    /// Decodes a request, and checks what is asked of every one.
    pub(super) async fn admit(&self, message: Bytes) -> Answer<Request> {
        self.broker().catch_up();
        let mut request = Request::decode(self.method, message)?;
        self.client_id()?;
        self.wait_to_sign_in().await?;
        self.apply_namespace(&mut request).await?;
        self.check_access(&request)?;
        Ok(request)
    }

    async fn serve(&self, mut input: Input, mut output: Output) {
        // Only a whole request counts, so a slow sender cannot hold up a hand-over.
        let message = input.whole().await;
        if !self.grpc.takes_calls_of(&self.connection) {
            return output.refuse_unserved();
        }
        let _open = self.connection.count_call();
        let request = match message {
            Ok(message) => self.admit(message).await,
            Err(status) => Err(status),
        };
        // The rarer handlers are boxed, which keeps the task of a send small.
        let answer = match request {
            Ok(Request::Send(request)) => encoded(send::send(self, request).await),
            Ok(Request::Receive(request)) => {
                match Box::pin(self.receive(*request, &mut output)).await {
                    Ok(()) => return,
                    Err(status) => Err(status),
                }
            }
            // Acks are as common as sends, so they get a smaller box than the other handlers.
            Ok(Request::Ack(request)) => encoded(Box::pin(receipts::ack(self, request)).await),
            Ok(other) => Box::pin(self.answer(other)).await,
            Err(status) => Err(status),
        };
        self.finish(&mut output, answer);
    }

    pub(super) fn finish(&self, output: &mut Output, answer: Answer<Bytes>) {
        match answer {
            Ok(reply) => output.reply(reply),
            Err(status) => self.fail(output, status),
        }
    }

    async fn receive(&self, request: ReceiveMessageRequest, output: &mut Output) -> Answer<()> {
        let topic = request.message_queue.as_ref().map_or(&None, |queue| &queue.topic);
        self.check_all_queues_are_served(status::topic_name(topic)?).await?;
        receive::serve(self, request, output).await
    }

    /// A change is answered once it is committed. An assignment or a failure involves no commit, and so
    /// could come from the old state of a deposed leader.
    async fn answer(&self, request: Request) -> Answer<Bytes> {
        let answer = self.handle(request).await;
        if answer.is_err() || self.method == Method::QueryAssignment {
            self.broker().confirm_leadership().await?;
        }
        answer
    }

    async fn handle(&self, request: Request) -> Answer<Bytes> {
        match request {
            Request::ChangeInvisibility(request) => {
                encoded(receipts::change_invisibility(self, *request).await)
            }
            Request::DeadLetter(request) => {
                status_only(receipts::dead_letter(self, *request).await)
            }
            Request::EndTransaction(request) => status_only(transactions::end(self, request).await),
            Request::Recall(request) => encoded(send::recall(self, request).await),
            Request::Route(request) => self.if_room(encoded(routes::route(self, request).await)?),
            Request::Assignment(request) => {
                self.if_room(encoded(routes::assignment(self, request).await)?)
            }
            Request::Heartbeat(request) => {
                self.seat(None)?;
                status_only(membership::heartbeat(self, request).await)
            }
            Request::Termination(_) => status_only(membership::terminate(self)),
            Request::LiteSubscription => Err(status::no_lite_topics()),
            Request::Send(_) | Request::Ack(_) | Request::Receive(_) | Request::Telemetry(_) => {
                unreachable!("these calls have been dispatched")
            }
        }
    }

    /// Checks the budget for a reply that can be far larger than its request.
    pub(super) fn if_room(&self, reply: Bytes) -> Answer<Bytes> {
        self.connection.budget.check_room(ChargeKind::Reply, reply.len()).map(|()| reply)
    }

    /// A failure travels in the reply, whose first field is the status in every call.
    fn fail(&self, output: &mut Output, status: Status) {
        self.count_if_refused(&status);
        match self.method {
            Method::Telemetry => telemetry::fail(self, output, status),
            _ => output.reply(framing::encode(&StatusResponse { status: Some(status) })),
        }
    }
}
