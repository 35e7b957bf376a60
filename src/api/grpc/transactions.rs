//! A transaction's outcome, and the check-back that asks for one. A transaction's id is the offset
//! id of its half message, so it works on any connection and after a restart.

use super::call::Call;
use super::client_names::ClientNames;
use super::outbound;
use super::status::{self, Answer};
use crate::broker::BrokerError;
use crate::broker::produce::transactions::{EndTransaction, GrpcSender, Outcome, Sender};
use crate::wire::grpc::{
    Code, Command, EndTransactionRequest, RecoverTransaction, Resolution, Status, TelemetryCommand,
    framing,
};
use crate::wire::offset_id;
use crate::wire::record::Record;
use bytes::Bytes;

impl Call {
    /// The properties with which this caller's half message is to be stored.
    pub(super) fn with_sender(&self, properties: &str) -> Answer<String> {
        let topic_digests = self.known_client().and_then(|client| client.topic_digests.get());
        let (client_id, language) = (self.client_id()?, self.language());
        let grpc = Some(GrpcSender { client_id, language, topic_digests });
        Ok(Sender { user: self.user(), grpc }.added_to(properties))
    }
}

pub(super) async fn end(call: &Call, request: EndTransactionRequest) -> Answer<()> {
    let topic = status::topic_name(&request.topic)?;
    let invalid = |cause: &str| {
        let cause = format!("transaction_id {:.64} is not valid: {cause}", request.transaction_id);
        Status::new(Code::InvalidTransactionId, cause)
    };
    let position = offset_id::position_of(&request.transaction_id);
    let position = position.ok_or_else(|| invalid("this broker gave no such id"))?;
    let outcome = match Resolution::try_from(request.resolution) {
        Ok(Resolution::Commit) => Outcome::Commit,
        Ok(Resolution::Rollback) => Outcome::Rollback,
        // The producer does not know yet, so the transaction stays open.
        Ok(Resolution::Unspecified) => return Ok(()),
        Err(_) => {
            let cause = format!("resolution {} is not known", request.resolution);
            return Err(Status::new(Code::BadRequest, cause));
        }
    };
    call.check_transaction(position).await?;
    let unique_key = &request.message_id;
    let end = EndTransaction { position, group: topic, unique_key, topic: Some(topic), outcome };
    match call.broker().settle_transaction(end).await {
        Ok(actual) if actual == outcome => Ok(()),
        Ok(actual) => {
            let how = if actual == Outcome::Commit { "committed" } else { "rolled back" };
            Err(Status::new(Code::PreconditionFailed, format!("the transaction is already {how}")))
        }
        Err(BrokerError::NotFound(cause) | BrokerError::BadParameter(cause)) => {
            Err(invalid(&cause))
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) fn check_back(stored: Bytes, names: &ClientNames) -> Bytes {
    let half = Record::decode(&stored).expect("the broker has encoded it");
    let mut message = outbound::message(&stored, &half);
    names.restore_in(&mut message);
    let command = Command::RecoverTransaction(Box::new(RecoverTransaction {
        message: Some(message),
        transaction_id: offset_id::text(half.store_host, half.stamp.position),
    }));
    framing::encode(&TelemetryCommand { status: None, command: Some(command) })
}
