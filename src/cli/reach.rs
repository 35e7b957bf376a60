//! Changes that go on while brokers are down, and what the operator is told of those.

use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::output;
use crate::client::Request;
use crate::wire::codes::{request, response};
use crate::wire::sharing::{ClusterState, KnownBroker};
use std::collections::BTreeSet;

/// What a command changes, which decides whether a broker that was down gets it later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Users,
    Groups,
    Quotas,
    /// Their creation and deletion.
    Topics,
    TopicSettings,
}

/// A broker that the cluster remembers.
#[derive(Clone)]
pub struct Remembered {
    pub known: KnownBroker,
    pub cluster: String,
    /// The one that has told of it.
    pub source: Node,
}

impl Remembered {
    fn catches_up_with(&self, subject: Subject) -> bool {
        match subject {
            Subject::Users => self.known.shares_users,
            Subject::Groups | Subject::Quotas | Subject::Topics => self.known.is_ringmq,
            Subject::TopicSettings => false,
        }
    }
}

impl Cluster {
    /// `None` if it is not a ringmq broker in a cluster, or cannot say now.
    pub fn state_on(&mut self, node: &Node) -> Option<ClusterState> {
        let answer = self.with(node, |it| it.call(&Request::new(request::CLUSTER_STATE))).ok()?;
        (answer.code() == response::SUCCESS).then(|| answer.json().ok())?
    }

    /// Asks one broker of each cluster that the name server lists.
    pub fn remembered(&mut self) -> Outcome<Vec<Remembered>> {
        if let Some(all) = &self.remembered {
            return Ok(all.clone());
        }
        let listed = self.listed()?;
        let masters = listed.iter().filter_map(|broker| Node::master_of(broker).ok());
        let (mut all, mut asked) = (Vec::new(), BTreeSet::new());
        for source in [self.namesrv.clone()].into_iter().chain(masters) {
            if !asked.contains(&source.cluster)
                && !self.has_failed(&source.name)
                && let Some(ClusterState { cluster, brokers, .. }) = self.state_on(&source)
            {
                let of =
                    |known| Remembered { known, cluster: cluster.clone(), source: source.clone() };
                all.extend(brokers.into_iter().map(of));
                asked.insert(cluster);
            }
        }
        self.remembered = Some(all.clone());
        Ok(all)
    }

    /// The remembered brokers that are not listed, or that this command has found unreachable.
    pub fn absent(&mut self) -> Outcome<Vec<Remembered>> {
        let (listed, mut all) = (self.listed()?, self.remembered()?);
        let is_up =
            |name: &str| listed.iter().any(|it| it.broker_name == name && it.master().is_some());
        all.retain(|it| !is_up(&it.known.name) || self.has_failed(&it.known.name));
        Ok(all)
    }

    pub fn note_absent(&mut self, consequence: &str) -> Outcome {
        for Remembered { known, .. } in self.absent()? {
            output::note(format_args!("ringmq: {} is down, and {consequence}", known.name));
        }
        Ok(())
    }

    /// Sends a request about a topic on behalf of each ringmq broker that is down, of `only` or of all.
    pub fn defer(&mut self, request: &Request, only: &[String]) -> Outcome {
        for Remembered { known, source, .. } in self.absent()? {
            if known.is_ringmq && (only.is_empty() || only.contains(&known.name)) {
                self.call(&source, &request.clone().field("brokerName", &known.name))?;
            }
        }
        Ok(())
    }

    /// Runs a command that leaves out the brokers that do not answer, and then names them. It fails if
    /// one is listed, and so may be serving, and will not catch up by itself. `only` are the brokers that
    /// the command is for, or none for all.
    pub fn change<T>(
        &mut self,
        subjects: &[Subject],
        only: &[String],
        change: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let (outcome, mut unreached) = self.leaving_out_unreachable(|cluster| -> Outcome<_> {
            let done = change(cluster)?;
            Ok((done, cluster.absent()?))
        });
        let (done, absent) = outcome.inspect_err(|_| unreached.values().for_each(Failure::note))?;
        let is_meant = |name: &String| only.is_empty() || only.contains(name);
        for broker in absent.iter().filter(|it| is_meant(&it.known.name)) {
            let name = &broker.known.name;
            if subjects.iter().all(|&subject| broker.catches_up_with(subject)) {
                unreached.remove(name);
                output::note(format_args!(
                    "ringmq: {name} was not reached, and gets this change when it returns"
                ));
            } else if !unreached.contains_key(name) {
                output::note(format_args!(
                    "ringmq: {name} was not reached; run this again when it returns, or if it is gone, \
                     `ringmq cluster remove-broker {name} --down`"
                ));
            }
        }
        unreached.retain(|name, _| is_meant(name));
        unreached.values().for_each(Failure::note);
        match Vec::from_iter(unreached.into_keys()).join(", ") {
            names if names.is_empty() => Ok(done),
            names => Err(Failure::unreachable(format!(
                "the change has not reached {names}; run it again"
            ))),
        }
    }
}
