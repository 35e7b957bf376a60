//! What an operator can choose about the broker's features.

use super::access::AccessSettings;
use super::audit::{Action, Actor, Change, Outcome};
use super::produce::timers::TimerSettings;
use super::usage::SharedUsage;
use super::{Broker, BrokerError, BrokerResult};
use crate::config::TypeCheck;
use crate::model::names;
use futures_channel::oneshot;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct BrokerSettings {
    pub cluster: String,
    pub broker_name: String,
    pub auto_create: bool,
    pub auto_create_groups: bool,
    /// Where a send must be of its topic's message type.
    pub type_check: TypeCheck,
    pub timers: TimerSettings,
    pub access: AccessSettings,
    /// The counters that all cores share, with the memory for messages that wait.
    pub usage: Arc<SharedUsage>,
    pub is_in_cluster: bool,
    /// Only for tools to show: the configuration in RocketMQ's words.
    pub properties: Vec<(&'static str, String)>,
}

impl BrokerSettings {
    /// Clients expect these topics on every broker, so their first use creates them.
    pub fn provides_topic(&self, name: &str) -> bool {
        name == names::TRACE_TOPIC
            || name.strip_suffix(names::REPLY_TOPIC_SUFFIX) == Some(&self.cluster)
    }
}

/// For the thread that changes the settings of this process.
pub enum SettingsRequest {
    /// Reads the configuration file again.
    Reload,
    /// The answer says what has changed, or why nothing has.
    Change { properties: String, answer_to: oneshot::Sender<Result<String, String>> },
}

impl Broker {
    pub fn connect_reconfigurer(&self, reconfigurer: flume::Sender<SettingsRequest>) {
        self.reconfigurer.get_or_init(|| reconfigurer);
    }

    /// Makes all the changes in a Java properties file, or none. They hold for this process alone,
    /// also after a restart. Returns them in words.
    pub async fn change_settings(&self, actor: &Actor, properties: String) -> BrokerResult<String> {
        let (answer_to, answer) = oneshot::channel();
        let reconfigurer = self.reconfigurer.get().ok_or(BrokerError::Stopping)?;
        drop(reconfigurer.send(SettingsRequest::Change { properties, answer_to }));
        let changed = answer.await.map_err(|_| BrokerError::Stopping)?;

        let change = Change::new(Action::ChangeSettings, &self.settings().broker_name);
        match &changed {
            Ok(text) => self.audit(actor, change.with(text), Outcome::Done).await,
            // The cause may quote a value, and a value under a wrong key may be a secret.
            Err(_) => self.audit(actor, change, Outcome::Failed("it was not valid".into())).await,
        }
        changed.map_err(BrokerError::BadParameter)
    }
}
