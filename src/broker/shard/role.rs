//! Starts and drops a shard's services as its member of a replica set gains and loses the lead.

use super::context::Outbox;
use super::{ClientOutput, Environment, Output, Shard};
use crate::broker::membership::GroupViews;
use crate::broker::{Broker, BrokerResult};
use crate::model::Tenure;
use crate::replica::RoleChange;
use crate::store::CommitInput;
use std::mem::take;

impl Environment {
    /// Drops the appends and their completions. The outputs stay, since they may hold answers.
    fn reset_outbox(&mut self, tenure: Tenure) {
        let (outputs, sends_answered) =
            (take(&mut self.outbox.outputs), self.outbox.sends_answered);
        self.outbox =
            Outbox { outputs, sends_answered, ..Outbox::new(self.replica.layout.id, tenure) };
    }
}

impl Shard {
    pub(super) fn change_role(&mut self, change: RoleChange) {
        let environment = &mut self.environment;
        environment.outbox.outputs.push(Output::Client(ClientOutput::Role(change)));
        match change {
            RoleChange::Lead { tenure, key_seed, logged_at } => {
                environment.reset_outbox(tenure);
                environment.is_stopping = false;
                environment.replica.store.clock_mut().set_stopped_at(logged_at);
                let topics = CommitInput::Topics(tenure, environment.replica.own_topics());
                environment.outbox.outputs.push(Output::Commit(topics));
                self.start_services(key_seed);
                let (now, later): (Vec<_>, _) =
                    take(&mut self.early_tasks).into_iter().partition(|it| it.0 == tenure);
                self.early_tasks = later;
                for (_, task) in now {
                    self.run(task.0);
                }
            }
            RoleChange::HandOver => {}
            RoleChange::Follow => {
                environment.reset_outbox(environment.outbox.tenure);
                environment.views = GroupViews::default();
                environment.usage.forget_held();
                self.services = None;
            }
        }
    }
}

impl Broker {
    /// Whether this core's shard has its services. A lone broker's always has.
    pub fn is_leading(&self) -> bool {
        self.shard().services.is_some()
    }

    /// The last in which this core's shard has led.
    pub fn tenure(&self) -> Tenure {
        self.shard().environment.outbox.tenure
    }

    /// Succeeds if no other member was elected before this call, so that an answer which was made
    /// before it is not from old state. On a lone broker it does nothing.
    pub async fn confirm_leadership(&self) -> BrokerResult<()> {
        if self.is_leading() && self.tenure() == Tenure::default() {
            return Ok(());
        }
        self.ask(self.home(), |_, cx, reply| cx.after_appends(|_, cx| reply.send(cx, Ok(())))).await
    }

    /// Whether an answer that was begun in this tenure may be given.
    pub async fn has_led_throughout(&self, tenure: Tenure) -> bool {
        self.is_leading() && self.confirm_leadership().await.is_ok() && self.tenure() == tenure
    }

    /// Ends this core's part of the hand-over of a tenure, once its requests are all answered.
    pub async fn finish_hand_over(&self, tenure: Tenure) {
        // A one-way request may still be on its way to another shard. If this fails, the member has
        // stepped down or its log is full, and there is nothing to wait for.
        let _ = self.wait_for_all_appends().await;
        self.with_context(|cx| {
            cx.outbox.outputs.push(Output::Commit(CommitInput::Drained(tenure)))
        });
    }
}
