//! What a record is made of. None of it may hold a secret.

use crate::model::UnixMillis;
use crate::wire::audit::AuditRecord;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

const SUBJECT_BYTES: usize = 512;
const DETAIL_BYTES: usize = 4096;
pub(super) const REFUSED: &str = "refused";

/// Who acts, and from where.
#[derive(Clone, Debug)]
pub struct Actor {
    /// `None` unless a user has been proved.
    pub user: Option<String>,
    pub from: String,
}

impl Actor {
    pub fn new(user: Option<&str>, from: SocketAddr) -> Self {
        Self { user: user.map(Into::into), from: from.to_string() }
    }

    /// Where the port is not known.
    pub fn at(user: Option<&str>, from: IpAddr) -> Self {
        Self { user: user.map(Into::into), from: from.to_canonical().to_string() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    PutTopic,
    DeleteTopic,
    DeleteRoute,
    PutOrderKey,
    DeleteOrderKey,
    PutGroup,
    DeleteGroup,
    ResetOffsets,
    SetMode,
    ReleaseHold,
    Send,
    Resend,
    ReplayDeadLetters,
    MarkDeadLetters,
    CancelTimers,
    CommitTransactions,
    RollBackTransactions,
    CreateUser,
    UpdateUser,
    DeleteUser,
    PutRules,
    DeleteRules,
    SetQuota,
    DeleteQuota,
    ChangeSettings,
    ReplaceCertificate,
    Clean,
    Backup,
    Drain,
    ChangeWritePermission,
    ForgetBroker,
    Impose,
    ChangeSet,
    SignIn,
    Request,
}

impl Action {
    fn name(self) -> &'static str {
        match self {
            Self::PutTopic => "topic.put",
            Self::DeleteTopic => "topic.delete",
            Self::DeleteRoute => "topic.delete-route",
            Self::PutOrderKey => "topic.put-order",
            Self::DeleteOrderKey => "topic.delete-order",
            Self::PutGroup => "group.put",
            Self::DeleteGroup => "group.delete",
            Self::ResetOffsets => "group.reset",
            Self::SetMode => "group.mode",
            Self::ReleaseHold => "group.release",
            Self::Send => "message.send",
            Self::Resend => "group.resend",
            Self::ReplayDeadLetters => "dlq.replay",
            Self::MarkDeadLetters => "dlq.mark",
            Self::CancelTimers => "timer.cancel",
            Self::CommitTransactions => "transaction.commit",
            Self::RollBackTransactions => "transaction.rollback",
            Self::CreateUser => "user.create",
            Self::UpdateUser => "user.update",
            Self::DeleteUser => "user.delete",
            Self::PutRules => "acl.put",
            Self::DeleteRules => "acl.delete",
            Self::SetQuota => "quota.set",
            Self::DeleteQuota => "quota.delete",
            Self::ChangeSettings => "settings.change",
            Self::ReplaceCertificate => "settings.certificate",
            Self::Clean => "broker.clean",
            Self::Backup => "broker.backup",
            Self::Drain => "broker.drain",
            Self::ChangeWritePermission => "broker.write-permission",
            Self::ForgetBroker => "cluster.forget",
            Self::Impose => "cluster.adopt",
            Self::ChangeSet => "cluster.members",
            Self::SignIn => "access.sign-in",
            Self::Request => "access.request",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    /// Of a list, a part may be done.
    Failed(String),
    /// By access control.
    Refused(String),
}

impl Outcome {
    pub fn of<T, E: Display>(result: &Result<T, E>) -> Self {
        result.as_ref().map_or_else(|error| Self::Failed(error.to_string()), |_| Self::Done)
    }
}

/// What is done, and to what.
#[derive(Clone, Debug)]
pub struct Change {
    action: Action,
    subject: String,
    detail: String,
}

fn cut(text: impl Display, most_bytes: usize) -> String {
    let mut text = text.to_string();
    if text.len() > most_bytes {
        text.truncate((0..=most_bytes).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

impl Change {
    /// A subject is written as in a rule, such as `Topic:orders`.
    pub fn new(action: Action, subject: impl Display) -> Self {
        Self { action, subject: cut(subject, SUBJECT_BYTES), detail: String::new() }
    }

    pub fn with(self, detail: impl Display) -> Self {
        Self { detail: cut(detail, DETAIL_BYTES), ..self }
    }

    pub(super) fn into_record(
        self,
        actor: &Actor,
        outcome: Outcome,
        at: UnixMillis,
    ) -> AuditRecord {
        let (Actor { user, from }, Self { action, subject, detail }) = (actor.clone(), self);
        let (outcome, cause) = match outcome {
            Outcome::Done => ("done", None),
            Outcome::Failed(cause) => ("failed", Some(cut(cause, SUBJECT_BYTES))),
            Outcome::Refused(cause) => (REFUSED, Some(cut(cause, SUBJECT_BYTES))),
        };
        let (action, outcome) = (action.name().into(), outcome.into());
        AuditRecord { at, user, from, action, subject, detail, outcome, cause }
    }
}
