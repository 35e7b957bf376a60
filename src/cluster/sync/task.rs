//! The leader's background task. It catches up at the start, and then keeps in step: with the name
//! servers if they are ringmq's and answer, and otherwise with one other broker after the next.

use super::all_at_once;
use super::exchange::{ExchangeError, Link};
use super::partners::{Partner, all_partners, partners};
use crate::broker::{Broker, BrokerResult};
use crate::client::ClientError;
use crate::cluster::{Cluster, lock};
use crate::runtime::{sleep, warn_rarely};
use crate::wire::codes::response;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// How long clients are kept waiting while nobody answers.
const CATCH_UP_TIME: Duration = Duration::from_secs(3);
/// A member that has followed a leader for this long has got what that one has caught up with.
/// One that has had no leader for this long must catch up again.
const FOLLOWING_TIME: Duration = Duration::from_secs(5);
/// No broker has this name.
const NAME_SERVERS: &str = "the name servers";

/// What lasts for as long as this broker leads.
struct Syncer {
    cluster: Cluster,
    broker: Broker,
    /// By partner, with the last problem that was logged.
    links: BTreeMap<String, (Link, Option<String>)>,
    /// Which name server or partner is asked next.
    turn: usize,
}

pub(in crate::cluster) async fn run(cluster: Cluster, broker: Broker) {
    let (mut leaderless_at, mut led_at) = (Instant::now(), Instant::now());
    loop {
        broker.catch_up();
        if broker.is_leading() {
            let (cluster, broker) = (cluster.clone(), broker.clone());
            Syncer { cluster, broker, links: BTreeMap::new(), turn: fastrand::usize(..1024) }
                .lead()
                .await;
            led_at = Instant::now();
        }
        let is_catching_up = &cluster.0.sync.is_catching_up;
        if cluster.0.settings.set.as_ref().is_some_and(|set| set.handle.status().is_ready()) {
            led_at = Instant::now();
            is_catching_up.fetch_and(leaderless_at.elapsed() <= FOLLOWING_TIME, Relaxed);
        } else {
            leaderless_at = Instant::now();
            is_catching_up.fetch_or(led_at.elapsed() > FOLLOWING_TIME, Relaxed);
        }
        sleep(if cluster.is_catching_up() { 2 * RETRY_INTERVAL } else { INTERVAL }).await;
    }
}

impl Syncer {
    async fn lead(mut self) {
        let (cluster, tenure) = (self.cluster.clone(), self.broker.tenure());
        let mut has_started = false;
        // The leader before may never have caught up.
        cluster.0.sync.is_stale.store(!cluster.is_catching_up(), Relaxed);
        while self.broker.is_leading() && self.broker.tenure() == tenure {
            let outcome = async {
                if !has_started {
                    self.broker.start_sharing().await?;
                    has_started = true;
                }
                self.step().await
            };
            let outcome = outcome.await;
            if !self.broker.is_leading() {
                return;
            }
            if let Err(error) = outcome {
                cluster.0.sync.is_stale.fetch_or(cluster.is_catching_up(), Relaxed);
                warn_rarely!("cannot store the cluster's definitions: {error}");
            }
            cluster.0.sync.is_catching_up.store(false, Relaxed);
            // A broker is not remembered before it is registered, which takes a moment.
            let own = &self.broker.settings().broker_name;
            let is_known = self.broker.catalog().has_heard_of(own);
            sleep(if is_known { INTERVAL } else { INTERVAL / 5 }).await;
            self.broker.catch_up();
        }
    }

    async fn step(&mut self) -> BrokerResult<()> {
        self.describe_itself().await?;
        if self.cluster.is_catching_up() {
            self.catch_up().await;
            self.describe_itself().await?;
        } else if self.keep_in_step().await && self.cluster.0.sync.is_stale.swap(false, Relaxed) {
            tracing::info!("has caught up with the cluster's users, rules and groups");
        }
        match self.cluster.is_name_taken() {
            true => Ok(()),
            false => self.broker.make_deferred_topic_changes().await,
        }
    }

    async fn describe_itself(&self) -> BrokerResult<()> {
        let Some(own) = self.cluster.own_description() else { return Ok(()) };
        let (known, is_draining) = {
            let catalog = self.broker.catalog();
            (
                catalog.known_broker(&own.name),
                catalog.is_draining() && catalog.has_heard_of(&own.name),
            )
        };
        let is_news = match known {
            // Members that are down are not in `own`.
            Some(known) => {
                (known.is_ringmq, known.shares_users) != (true, own.shares_users)
                    || own.members.iter().any(|member| !known.members.contains(member))
            }
            // It has been removed, and is about to be switched off.
            None => !is_draining,
        };
        if is_news {
            let version = self.broker.catalog().histories().version();
            self.broker.remember_broker(own).await?;
            if !self.cluster.is_catching_up() {
                self.cluster.spread_changes(&self.broker, version).await;
            }
        }
        Ok(())
    }

    async fn catch_up(&mut self) {
        let (cluster, deadline) = (self.cluster.clone(), Instant::now() + CATCH_UP_TIME);
        let statuses = || cluster.registration_statuses().map(|(_, status)| status);
        while Instant::now() < deadline
            && !statuses().any(|it| it.is_reachable)
            && statuses().any(|it| it.problem.is_none())
        {
            sleep(RETRY_INTERVAL).await;
        }
        while !self.ask_name_servers().await {
            let listed = cluster.fresh_brokers().await;
            let partners = all_partners(&self.broker, &listed.clone().unwrap_or_default());
            let (asked, is_name_server) =
                (self.ask_partners(partners).await, cluster.registry().is_some());
            if asked.has_answer() || (is_name_server && asked == Asked::Nobody) {
                return;
            }
            let has_holders = !cluster.holders_of_definitions().is_empty();
            if asked == Asked::Nobody && listed.is_some() && !has_holders {
                return;
            }
            // The name servers hold the definitions, so they wait for nobody.
            if is_name_server || Instant::now() >= deadline {
                cluster.0.sync.is_stale.store(true, Relaxed);
                return tracing::warn!(
                    "serving the stored users, rules and groups, which may be out of date: no name \
                     server or broker of the cluster has answered"
                );
            }
            sleep(10 * RETRY_INTERVAL).await;
        }
    }

    /// Returns whether this broker has heard from the cluster.
    async fn keep_in_step(&mut self) -> bool {
        if self.ask_name_servers().await {
            return true;
        }
        let is_name_server = self.cluster.registry().is_some();
        let listed = match is_name_server {
            true => self.cluster.brokers().await,
            false => lock(&self.cluster.0.brokers).clone(),
        };
        let mut partners = partners(&self.broker, &listed);
        if is_name_server && partners.is_empty() {
            return true;
        }
        // The others come to the only name server. It just finds out which of them are not ringmq.
        let is_the_only = is_name_server && self.cluster.registration_statuses().next().is_none();
        partners.retain(|partner| !is_the_only || partner.is_new);
        if partners.is_empty() {
            return self.cluster.registration_statuses().any(|(_, status)| status.is_registered)
                && self.cluster.holders_of_definitions().is_empty();
        }
        self.turn += 1;
        let partner = partners.swap_remove(self.turn % partners.len());
        self.ask_partners(vec![partner]).await.has_answer()
    }

    async fn ask_name_servers(&mut self) -> bool {
        let addresses = self.cluster.holders_of_definitions();
        let Some(index) = self.turn.checked_rem(addresses.len()) else { return false };
        let link = &mut self.links.entry(NAME_SERVERS.into()).or_default().0;
        let outcome = self.cluster.exchange(&self.broker, &addresses[index..=index], link).await;
        self.turn += usize::from(outcome.is_err());
        self.note(NAME_SERVERS, &outcome);
        outcome.is_ok()
    }

    async fn ask_partners(&mut self, partners: Vec<Partner>) -> Asked {
        let ask = |partner: Partner| {
            let mut link = self.links.get(&partner.name).map(|known| known.0).unwrap_or_default();
            let (cluster, broker) = (self.cluster.clone(), self.broker.clone());
            async move {
                let outcome = cluster.exchange(&broker, &partner.addresses, &mut link).await;
                (partner, link, outcome)
            }
        };
        let mut asked = Asked::Nobody;
        for (partner, link, outcome) in all_at_once(partners.into_iter().map(ask)).await {
            if let Err(ExchangeError::Refused(ClientError::Refused { code, .. })) = &outcome
                && partner.is_new
                && matches!(*code, response::NOT_SUPPORTED | response::NO_PERMISSION)
            {
                // If it is ringmq after all, it will say so itself, or when it is asked at a start.
                let _ = self.broker.remember_broker(partner.as_known()).await;
                if *code == response::NOT_SUPPORTED {
                    continue;
                }
            }
            if outcome.is_err() && !partner.is_new && !partner.is_ringmq {
                continue;
            }
            asked = asked.max(if outcome.is_ok() { Asked::Answered } else { Asked::InVain });
            self.links.entry(partner.name.clone()).or_default().0 = link;
            self.note(&partner.name, &outcome);
        }
        asked
    }

    fn note(&mut self, partner: &str, outcome: &Result<(), ExchangeError>) {
        let problem = outcome.as_ref().err().map(ToString::to_string);
        let logged = &mut self.links.entry(partner.into()).or_default().1;
        if let Some(problem) = problem.as_ref().filter(|_| problem != *logged) {
            warn_rarely!(partner, problem, "cannot exchange users, rules and groups");
        }
        *logged = problem;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Asked {
    Nobody,
    InVain,
    Answered,
}

impl Asked {
    fn has_answer(self) -> bool {
        self == Self::Answered
    }
}
