//! A tool's request to a running consumer. The broker only carries it there, and the response back.

use crate::broker::membership::Role;
use crate::broker::{Broker, BrokerError, BrokerResult, Notice};
use futures_channel::oneshot;

/// In the terms of Remoting, whose clients alone are asked.
#[derive(Debug)]
pub struct ClientRequest {
    pub code: i32,
    pub fields: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

#[derive(Debug)]
pub struct ClientResponse {
    pub code: i32,
    pub remark: String,
    pub body: Vec<u8>,
}

impl Broker {
    /// Waits for as long as the client is connected; the caller sets the time limit.
    pub async fn ask_consumer(
        &self,
        group: &str,
        client_id: &str,
        request: ClientRequest,
    ) -> BrokerResult<ClientResponse> {
        let failure = |what| {
            BrokerError::NotFound(format!("the consumer {client_id:?} of group {group:?} {what}"))
        };
        let members = self.members(Role::Consumer, group).await?;
        let mut named = members.iter().filter(|member| *member.client.id == *client_id);
        let connection = named.next().ok_or_else(|| failure("is not online"))?.client.connection;
        if named.next().is_some() {
            return Err(failure("is the id of several users' clients"));
        }
        let (answer_to, answer) = oneshot::channel();
        self.with_home(|_, cx| cx.notify(connection, Notice::ClientRequest { request, answer_to }))
            .ok();
        answer.await.map_err(|_| {
            failure("has gone, is not a Remoting client, or has too many requests open")
        })
    }
}
