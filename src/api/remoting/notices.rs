//! Requests from the broker to a client.

use super::session::Session;
use super::{Remoting, replies, transactions};
use crate::broker::{ConnectionId, Notice};
use crate::wire::codes::request as code;
use crate::wire::frame::{FrameWriter, Head};

pub(super) fn write_rebalance(session: &Session, group: &str) {
    let head = Head::one_way(session.encoding.get(), code::REBALANCE, 0);
    session.queue(|out| FrameWriter::new(out, head).field("consumerGroup", group).finish(&[]));
}

impl Remoting {
    pub fn deliver(&self, connection: ConnectionId, notice: Notice) {
        let Some(session) = self.session(connection) else {
            return self
                .handover_source
                .get()
                .map_or((), |handover_source| handover_source.forward_notice(connection, notice));
        };
        let one_way = |code| Head::one_way(session.encoding.get(), code, 0);
        match notice {
            Notice::Rebalance { group } => write_rebalance(&session, &group),
            Notice::CheckTransaction { record } => session.queue(|out| {
                let frame = FrameWriter::new(out, one_way(code::CHECK_TRANSACTION));
                transactions::write_check(frame, &self.broker.settings().broker_name, &record);
            }),
            Notice::ClientRequest { request, answer_to } => session.ask(&request, answer_to),
            Notice::Reply { record } => session.queue(|out| {
                let frame = FrameWriter::new(out, one_way(code::DELIVER_REPLY));
                replies::write_delivery(frame, &record);
            }),
        }
    }
}
