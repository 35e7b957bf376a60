//! Encodes `SendMessage` calls, and interprets their results.

use std::time::Duration;

use anyhow::Result;
use ringmq::wire::grpc::{
    Code, Encoding, Message, MessageType, Method, Publishing, Resource, Role, SendMessageRequest,
    SystemProperties, Time,
};

use super::channel::{GrpcChannel, Replies};
use crate::audit::{SendStatus, SendTarget, Timing};
use crate::cluster::Queue;
use crate::engine::connection::Connection;
use crate::engine::context::WorkerContext;
use crate::engine::plan::{Plan, TAG};
use crate::engine::refusal::describe_code;
use crate::measure::Nanos;
use crate::payload::Stamp;

/// Codes from this one up are server errors, which may happen after the message is stored.
const SERVER_FAULTS: i32 = 50_000;

pub struct GrpcSends<'a> {
    /// One for each producer connection. A call is labelled with its request's number.
    channels: Vec<GrpcChannel<u64>>,
    topics: &'a [String],
    size: usize,
    timeout: Duration,
    /// Filled in again for each call, so that a send allocates nothing.
    request: SendMessageRequest,
}

impl<'a> GrpcSends<'a> {
    pub fn connect(
        plan: &Plan<'a>,
        count: usize,
        queues: &[Queue],
    ) -> Result<(Vec<Connection>, Self)> {
        let topics = queues.iter().filter(|queue| queue.id == 0);
        let topics = topics.map(|queue| Resource::named(&plan.topics[queue.topic])).collect();
        let role = Role::Publishing(Publishing { topics, ..Publishing::default() });
        let (connections, channels) =
            (0..count).map(|_| GrpcChannel::connect(plan, role.clone())).collect::<Result<_>>()?;
        let system = SystemProperties {
            tag: Some(TAG.to_owned()),
            body_encoding: Encoding::Identity.into(),
            message_type: MessageType::Normal.into(),
            born_host: "loadgen".to_owned(),
            ..SystemProperties::default()
        };
        let message = Message { system_properties: Some(system), ..Message::default() };
        let settings = plan.settings;
        let request = SendMessageRequest { messages: vec![message; settings.batch] };
        let (size, timeout) = (settings.size, settings.timeout);
        Ok((connections, Self { channels, topics: plan.topics, size, timeout, request }))
    }

    pub fn has_room(&self, connection: usize) -> bool {
        self.channels[connection].has_room()
    }

    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        (target, queue): (SendTarget, &Queue),
        context: &mut WorkerContext,
        timing: Timing,
        now: Nanos,
    ) {
        let batch = self.request.messages.len() as u64;
        let number = context.audit.next_sequence() / batch;
        let born = Time::from_millis(context.clock.unix_millis(now) as i64);
        for message in &mut self.request.messages {
            let sequence = context.audit.send(target, timing, now);
            let stamp = Stamp { sender: context.sender, sequence };
            message.topic.get_or_insert_default().name.clone_from(&self.topics[queue.topic]);
            let system = message.system_properties.get_or_insert_default();
            system.message_id.clear();
            system.message_id.push_str(str::from_utf8(&stamp.unique_key()).unwrap_or(""));
            (system.queue_id, system.born_timestamp) = (queue.id as i32, Some(born));
            let mut body = Vec::from(std::mem::take(&mut message.body));
            body.clear();
            body.reserve_exact(self.size);
            context.payloads.write(&mut body, stamp, self.size);
            message.body = body.into();
        }
        context.stats.traffic(timing.is_measured).sent += batch;
        let request = (Method::SendMessage, &self.request);
        self.channels[target.connection as usize].call(out, number, request, self.timeout, now);
    }

    /// Calls `on_answer` with each request's number and, if it failed, its status and the cause.
    pub fn read(
        &mut self,
        index: usize,
        connection: &mut Connection,
        mut on_answer: impl FnMut(u64, Result<(), (SendStatus, String)>),
    ) {
        self.channels[index].read(connection, |request, call_result| {
            let answer = match call_result.and_then(Replies::status) {
                Ok(status) if status.code == Code::Ok as i32 => Ok(()),
                Ok(status) => {
                    let is_refused =
                        (Code::BadRequest as i32..SERVER_FAULTS).contains(&status.code);
                    let send_status =
                        if is_refused { SendStatus::Discarded } else { SendStatus::Unknown };
                    Err((send_status, describe_code("send", status.code, &status.message)))
                }
                Err(cause) => Err((SendStatus::Unknown, format!("send failed: {cause}"))),
            };
            on_answer(request, answer);
        });
    }

    pub fn housekeeping(
        &mut self,
        connections: &mut [Connection],
        context: &mut WorkerContext,
        now: Nanos,
    ) {
        for (channel, connection) in self.channels.iter_mut().zip(connections) {
            // The producers have already recorded these sends as timed out.
            drop(channel.housekeeping(connection, now));
            channel.errors.drain(..).for_each(|cause| context.stats.error(&cause, 1));
        }
    }
}
