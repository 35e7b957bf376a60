//! The audit trail: who has changed what, from where and when, and who was refused.
//!
//! Each record is a line of the process's log, and an entry of the store's log. An operation that takes
//! an [`Actor`] makes its own record. An adapter puts [`Broker::audited`] around any other.

mod recent;
mod record;
mod trail;

pub(in crate::broker) use recent::RecentRecords;
pub use record::{Action, Actor, Change, Outcome};
pub(in crate::broker) use trail::{AUDIT, Trail};

use crate::broker::access::Denied;
use crate::broker::{Broker, BrokerResult, NewEntry, Reply};
use crate::model::{ShardId, TopicId};
use crate::runtime::warn_rarely;
use crate::store::{Envelope, Origin};
use crate::wire::audit::AuditRecord;
use futures_channel::oneshot::{self, Receiver};
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

/// The log has the lines of this target at every level.
pub const LOG_TARGET: &str = "audit";
/// The one shard that keeps the trail in memory.
pub(in crate::broker) const KEEPING_SHARD: ShardId = ShardId(0);
/// A member that does not lead can store nothing, but can have its settings changed.
const SETTINGS_ACTIONS: &str = "settings.";
const MOST_UNSTORED: usize = 256;

/// The log escapes each field, since all are text.
fn write_to_log(record: &AuditRecord) {
    let AuditRecord { user, from, action, subject, detail, outcome, cause, .. } = record;
    let detail = Some(detail).filter(|it| !it.is_empty());
    tracing::info!(target: LOG_TARGET, user, from, action, subject, detail, outcome, cause, "audit");
}

impl Broker {
    /// The receiver is answered or dropped once the record is stored, or cannot be.
    fn record(&self, record: &AuditRecord) -> Receiver<BrokerResult<()>> {
        write_to_log(record);
        if !self.is_leading() && record.action.starts_with(SETTINGS_ACTIONS) {
            let mut unstored = self.unstored_records.borrow_mut();
            if unstored.len() == MOST_UNSTORED {
                unstored.pop_front();
            }
            unstored.push_back(record.clone());
            return oneshot::channel().1;
        }
        self.store_record(record)
    }

    /// For a member that has begun to lead: its settings now hold for the set's clients.
    pub fn store_unstored_records(&self) {
        self.unstored_records.take().iter().for_each(|record| drop(self.store_record(record)));
    }

    fn store_record(&self, record: &AuditRecord) -> Receiver<BrokerResult<()>> {
        let payload = serde_json::to_vec(record).expect("all keys are strings");
        let (reply, stored) = Reply::new(self.home());
        self.tell(self.home(), move |_, cx| {
            // The append would wait until there is room again.
            if let Err(error) = cx.check_log_has_room() {
                return warn_rarely!("an audit record is only in this log: {error}");
            }
            let entry = NewEntry::Payload(Envelope::new(AUDIT, TopicId::EVERY_SHARD), &payload);
            cx.append(Origin::Broker, &[entry], |_, cx, outcome| {
                if let Err(error) = outcome {
                    warn_rarely!("an audit record is only in this log: {error}");
                }
                reply.send(cx, Ok(()));
            });
        });
        stored
    }

    /// Returns once the record is stored, so that no change is acknowledged without one.
    pub async fn audit(&self, actor: &Actor, change: Change, outcome: Outcome) {
        let _ = self.record(&change.into_record(actor, outcome, self.now().wall)).await;
    }

    /// `audit`, where nobody waits for an answer.
    pub fn start_audit(&self, actor: &Actor, change: Change, outcome: Outcome) {
        drop(self.record(&change.into_record(actor, outcome, self.now().wall)));
    }

    /// Makes a change, and records it with its outcome.
    pub async fn audited<T, E: Display>(
        &self,
        actor: &Actor,
        change: Change,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let result = work.await;
        self.audit(actor, change, Outcome::of(&result)).await;
        result
    }

    /// `start_audit`, for what a client can repeat without end. Of those with the same actor and
    /// subject, one a minute is recorded.
    pub fn audit_first_of_repeats(&self, actor: &Actor, change: Change, outcome: Outcome) {
        let now = self.now();
        let mut record = change.into_record(actor, outcome, now.wall);
        let is_admitted = self.recent_records.borrow_mut().admit(&mut record, now.uptime);
        if is_admitted {
            drop(self.record(&record));
        }
    }

    /// A name that no user has is left out, since it may be a secret in the wrong field.
    pub(in crate::broker) fn audit_failed_sign_in(&self, name: &str, from: IpAddr) {
        let user = self.find_user(name).map(|user| user.name.to_string());
        let subject = user.as_ref().map_or("an unknown user".into(), |name| format!("User:{name}"));
        let actor = Actor::at(user.as_deref(), from);
        let outcome = Outcome::Refused(Denied::BadCredentials.to_string());
        self.audit_first_of_repeats(&actor, Change::new(Action::SignIn, subject), outcome);
    }

    /// For a user who has signed in, and lacks a right.
    pub fn audit_denial(&self, user: Option<&str>, from: IpAddr, cause: &str) {
        let actor = Actor::at(user, from);
        let change = Change::new(Action::Request, "");
        self.audit_first_of_repeats(&actor, change, Outcome::Refused(cause.into()));
    }

    /// The stored records, oldest first.
    pub async fn audit_trail(&self) -> BrokerResult<Vec<Arc<AuditRecord>>> {
        self.query(KEEPING_SHARD, |_, cx| Ok(cx.catalog.audit_trail.records())).await
    }
}
