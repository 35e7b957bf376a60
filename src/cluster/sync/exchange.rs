//! One exchange between two brokers. The caller sends what has changed on its side since the last, and
//! gets what has changed on the other.

use super::seal::SealKey;
use crate::broker::sharing::{Kind, Page, Shared};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::client::{ClientError, Request};
use crate::cluster::{Cluster, PeerError};
use crate::wire::codes::request::EXCHANGE_DEFINITIONS;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const ANSWER_TIME: Duration = Duration::from_millis(1500);
/// A page, and one more history of the largest size.
const BODY_BYTES: usize = 2 << 20;
const SEALED: &str = "sealed";

/// A place in a broker's order of changes, which lasts as long as its process leads.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cursor {
    source: (u64, u64),
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    cluster: String,
    broker: String,
    histories: Vec<Shared>,
    /// The caller's digest, and how far it has read. `None` if it wants nothing back.
    wanted: Option<(u64, Option<Cursor>)>,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    broker: String,
    histories: Vec<Shared>,
    end: Cursor,
    has_more: bool,
    /// The digests are the same.
    is_equal: bool,
}

/// How far the exchanges with one other broker have come.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    read: Option<Cursor>,
    sent: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ExchangeError {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error(transparent)]
    Refused(#[from] ClientError),
    #[error(transparent)]
    Here(#[from] BrokerError),
}

fn encode(
    message: &impl Serialize,
    key: Option<&SealKey>,
    context: &[u8],
) -> BrokerResult<Vec<u8>> {
    let json = serde_json::to_vec(message).expect("all keys are strings");
    match key {
        Some(key) => key.seal(json, context).ok_or(BrokerError::Busy("it gets no random numbers")),
        None => Ok(json),
    }
}

fn decode<T: DeserializeOwned>(
    body: &[u8],
    key: Option<&SealKey>,
    context: &[u8],
) -> BrokerResult<T> {
    let malformed =
        || BrokerError::BadParameter("the definitions are malformed or too large".into());
    if body.len() > BODY_BYTES {
        return Err(malformed());
    }
    let opened = key.map(|key| key.open(body, context).ok_or_else(other_secret)).transpose()?;
    // The parser's own message could quote a secret.
    serde_json::from_slice(opened.as_deref().unwrap_or(body)).map_err(|_| malformed())
}

fn other_secret() -> BrokerError {
    BrokerError::NoPermission("give all brokers the same --admin-secret-file".into())
}

impl Cluster {
    /// Users go only to and from a broker that has proved the admin secret.
    async fn take_histories(
        &self,
        broker: &Broker,
        from: &str,
        histories: Vec<Shared>,
        is_sealed: bool,
    ) -> BrokerResult<()> {
        if !is_sealed && histories.iter().any(|(key, _)| key.kind == Kind::User) {
            return Err(other_secret());
        }
        if !histories.is_empty() {
            self.0.sync.note_disagreements(from, broker.merge_histories(histories).await?);
        }
        Ok(())
    }

    /// Answers another broker's request, of which `field` gives the header.
    pub async fn answer_exchange<'a>(
        &self,
        broker: &Broker,
        field: impl Fn(&str) -> Option<&'a str>,
        body: &[u8],
    ) -> BrokerResult<Vec<u8>> {
        let (sync, own) = (&self.0.sync, broker.settings());
        let key = field(SEALED).map(|_| sync.key.as_ref().ok_or_else(other_secret)).transpose()?;
        let offer: Offer = decode(body, key, &[])?;
        crate::config::name(&offer.broker).map_err(BrokerError::BadParameter)?;
        if offer.cluster != own.cluster || offer.broker == own.broker_name {
            let (name, cluster) = (&own.broker_name, &own.cluster);
            return Err(BrokerError::BadParameter(format!(
                "this is {name} of the cluster {cluster}"
            )));
        }
        broker.check_is_sharing()?;
        self.take_histories(broker, &offer.broker, offer.histories, key.is_some()).await?;

        let (catalog, source) = (broker.catalog(), (sync.run, broker.tenure().0));
        let (histories, with_users) = (catalog.histories(), key.is_some());
        let is_equal = offer.wanted.is_some_and(|wanted| wanted.0 == histories.digest(with_users));
        let page = match offer.wanted.filter(|_| !is_equal) {
            Some((_, read)) => {
                let read = read.filter(|read| read.source == source);
                histories.page_after(read.map_or(0, |read| read.version), with_users)
            }
            None => Page { end: histories.version(), ..Page::default() },
        };
        if is_equal {
            sync.note_agreement(&offer.broker);
            sync.is_stale.fetch_and(self.registry().is_none(), Relaxed);
        }
        let Page { histories, end: version, has_more } = page;
        let (broker, end) = (own.broker_name.clone(), Cursor { source, version });
        encode(&Reply { broker, histories, end, has_more, is_equal }, key, body)
    }

    /// `addresses` are those of one broker's members, any of which will do.
    async fn offer(
        &self,
        addresses: &[String],
        histories: Vec<Shared>,
        wanted: Option<(u64, Option<Cursor>)>,
    ) -> Result<Reply, ExchangeError> {
        let (own, key) = (&self.0.settings.broker, self.0.sync.key.as_ref());
        let (cluster, broker) = (own.cluster.clone(), own.broker_name.clone());
        let body = encode(&Offer { cluster, broker, histories, wanted }, key, &[])?;
        let request = Request::new(EXCHANGE_DEFINITIONS).body(body);
        let request = if key.is_some() { request.field(SEALED, true) } else { request };
        let mut answer = Err(PeerError::NoNameServer);
        for address in addresses {
            answer = self.call_address(address, request.clone(), ANSWER_TIME).await;
            if answer.is_ok() {
                break;
            }
        }
        Ok(decode(&answer?.success()?.body, key, &request.body)?)
    }

    /// Returns when each broker has what the other had.
    pub(super) async fn exchange(
        &self,
        broker: &Broker,
        addresses: &[String],
        link: &mut Link,
    ) -> Result<(), ExchangeError> {
        let with_users = self.0.sync.key.is_some();
        loop {
            broker.catch_up();
            let (page, version, digest) = {
                let catalog = broker.catalog();
                let histories = catalog.histories();
                // The first request only compares the digests.
                let page = link.read.map(|_| histories.page_after(link.sent, with_users));
                (page.unwrap_or_default(), histories.version(), histories.digest(with_users))
            };
            let reply = self.offer(addresses, page.histories, Some((digest, link.read))).await?;
            if reply.is_equal {
                self.0.sync.note_agreement(&reply.broker);
                *link = Link { read: Some(reply.end), sent: version };
                return Ok(());
            }
            self.take_histories(broker, &reply.broker, reply.histories, with_users).await?;
            // After a restart it may have lost what it was sent, if its folder was restored.
            let is_new = link.read.is_none_or(|read| read.source != reply.end.source);
            *link = Link { read: Some(reply.end), sent: if is_new { 0 } else { page.end } };
            if !(is_new || reply.has_more || page.has_more) {
                return Ok(());
            }
        }
    }

    /// Sends what has changed here since `version`, and asks for nothing.
    pub(super) async fn send_changes(
        &self,
        broker: &Broker,
        addresses: &[String],
        mut version: u64,
    ) -> Result<(), ExchangeError> {
        loop {
            let page = broker.catalog().histories().page_after(version, self.0.sync.key.is_some());
            if !page.histories.is_empty() {
                self.offer(addresses, page.histories, None).await?;
            }
            if !page.has_more {
                return Ok(());
            }
            version = page.end;
        }
    }
}
