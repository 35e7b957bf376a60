//! Carries requests from executors to other servers. Each peer has a queue and threads of its own,
//! so one that is dead holds up no call to another.

use super::{PeerError, lock};
use crate::client::{ClientError, Connection, Credentials, Incoming, Request, Tls};
use crate::runtime::{self, Lease, Pool, within};
use flume::{Receiver, Sender};
use futures_channel::oneshot;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const PEERS: usize = 256;
const CONNECTIONS_PER_PEER: usize = 4;
pub const MOST_PEER_CONNECTIONS: usize = PEERS * CONNECTIONS_PER_PEER;
const CALLS_PER_PEER: usize = 1024;
const CALLS_TO_DISPATCH: usize = 4096;
/// Servers close a connection that has been silent for twice this long.
const IDLE_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peer {
    NameServer(String),
    Broker(String),
}

impl Peer {
    fn address(&self) -> &str {
        let (Self::NameServer(address) | Self::Broker(address)) = self;
        address
    }

    fn failed(&self, cause: ClientError) -> PeerError {
        PeerError::Failed { address: self.address().into(), cause }
    }

    fn busy(&self) -> PeerError {
        PeerError::Busy(self.address().into())
    }
}

#[derive(Clone)]
pub struct Dialer {
    pub tls: Option<Tls>,
    pub credentials: Option<Credentials>,
}

impl Dialer {
    pub(super) fn dial(&self, peer: &Peer, timeout: Duration) -> Result<Connection, ClientError> {
        let connection = Connection::connect_with(peer.address(), timeout, self.tls.as_ref())?;
        Ok(connection.with_credentials(self.credentials_for(peer)))
    }

    /// RocketMQ's name server checks no signature, so it is shown none.
    fn credentials_for(&self, peer: &Peer) -> Option<Credentials> {
        self.credentials.clone().filter(|_| matches!(peer, Peer::Broker(_)))
    }
}

/// In whose name a request is made.
#[derive(Clone)]
pub(super) enum Signer {
    Broker,
    /// `None` for someone who has not signed in.
    User(Option<Credentials>),
}

struct Call {
    signer: Signer,
    request: Request,
    timeout: Duration,
    answer: oneshot::Sender<Result<Incoming, PeerError>>,
}

pub(super) struct PeerPool(Sender<(Peer, Call)>);

impl PeerPool {
    pub fn start(dialer: Dialer, most_connections: usize) -> io::Result<Self> {
        let descriptors = &*Box::leak(Box::new(Pool::new(most_connections)));
        let (sender, calls) = flume::bounded(CALLS_TO_DISPATCH);
        runtime::spawn_helper("peers", move || dispatch(&calls, &dialer, descriptors))?;
        Ok(Self(sender))
    }

    /// Sends the request at once.
    pub fn call(
        &self,
        peer: Peer,
        request: Request,
        timeout: Duration,
    ) -> impl Future<Output = Result<Incoming, PeerError>> + use<> {
        self.call_as(Signer::Broker, peer, request, timeout)
    }

    pub fn call_as(
        &self,
        signer: Signer,
        peer: Peer,
        request: Request,
        timeout: Duration,
    ) -> impl Future<Output = Result<Incoming, PeerError>> + use<> {
        let ((answer, answered), deadline) = (oneshot::channel(), Instant::now() + timeout);
        // A call that finds a full queue is dropped, here or later, and its caller gets `Busy`.
        let _ = self.0.try_send((peer.clone(), Call { signer, request, timeout, answer }));
        async move {
            match within(deadline.saturating_duration_since(Instant::now()), answered).await {
                Some(answer) => answer.unwrap_or_else(|_| Err(peer.busy())),
                None => Err(peer.failed(ClientError::TimedOut(timeout))),
            }
        }
    }
}

struct PeerQueue {
    peer: Peer,
    dialer: Dialer,
    calls: (Sender<Call>, Receiver<Call>),
    load: Mutex<Load>,
}

#[derive(Default)]
struct Load {
    threads: usize,
    unanswered: usize,
}

/// Passes each call to its peer's queue. It has its own thread, since an executor must not start
/// one.
fn dispatch(calls: &Receiver<(Peer, Call)>, dialer: &Dialer, descriptors: &'static Pool) {
    let mut queues = BTreeMap::<Peer, Arc<PeerQueue>>::new();
    for (peer, call) in calls {
        if !queues.contains_key(&peer) {
            queues.retain(|_, queue| lock(&queue.load).threads > 0);
            if queues.len() >= PEERS {
                continue;
            }
        }
        let queue = queues.entry(peer).or_insert_with_key(|peer| {
            let (peer, dialer, calls) =
                (peer.clone(), dialer.clone(), flume::bounded(CALLS_PER_PEER));
            Arc::new(PeerQueue { peer, dialer, calls, load: Mutex::default() })
        });
        queue.take(call, descriptors);
    }
}

impl PeerQueue {
    fn take(self: &Arc<Self>, call: Call, descriptors: &'static Pool) {
        let mut load = lock(&self.load);
        // Half of the descriptors are reserved for peers that have no connection yet.
        let may_grow = load.threads == 0 || !descriptors.is_over_half();
        let descriptor = descriptors.take(1).filter(|_| may_grow);
        if descriptor.is_none() && load.threads == 0 {
            return;
        }
        load.unanswered += usize::from(self.calls.0.try_send(call).is_ok());
        if let Some(descriptor) = descriptor
            && load.threads < load.unanswered.min(CONNECTIONS_PER_PEER)
        {
            let queue = self.clone();
            match runtime::spawn_helper("peer", move || queue.serve(descriptor)) {
                Ok(()) => load.threads += 1,
                Err(error) => runtime::warn_rarely!("cannot start a thread for a peer: {error}"),
            }
        }
    }

    fn serve(&self, _descriptor: Lease) {
        let mut connection = None;
        loop {
            let Ok(call) = self.calls.1.recv_timeout(IDLE_TIME) else {
                let mut load = lock(&self.load);
                if self.calls.1.is_empty() {
                    load.threads -= 1;
                    return;
                }
                continue;
            };
            let is_awaited = !call.answer.is_canceled();
            let answer = is_awaited.then(|| self.exchange(&mut connection, &call));
            lock(&self.load).unanswered -= 1;
            if let Some(answer) = answer {
                let _ = call.answer.send(answer.map_err(|cause| self.peer.failed(cause)));
            }
        }
    }

    /// Keeps the connection only if the call worked.
    fn exchange(
        &self,
        kept: &mut Option<Connection>,
        call: &Call,
    ) -> Result<Incoming, ClientError> {
        let connection = match kept.take().filter(Connection::is_idle) {
            Some(connection) => connection,
            None => self.dialer.dial(&self.peer, call.timeout)?,
        };
        let mut connection = connection.with_credentials(match &call.signer {
            Signer::Broker => self.dialer.credentials_for(&self.peer),
            Signer::User(credentials) => credentials.clone(),
        });
        connection.set_timeout(call.timeout);
        let answer = connection.call(&call.request)?;
        *kept = Some(connection);
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_lite::future::block_on;
    use std::net::TcpListener;

    #[test]
    fn a_call_to_one_peer_more_than_there_are_descriptors_for_is_refused() {
        let peers = PeerPool::start(Dialer { tls: None, credentials: None }, 1).unwrap();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let call = |peer: &TcpListener| {
            let peer = Peer::Broker(peer.local_addr().unwrap().to_string());
            peers.call(peer, Request::new(0), IDLE_TIME)
        };
        let _waiting = call(&listeners[0]);
        assert!(matches!(block_on(call(&listeners[1])), Err(PeerError::Busy(_))));
    }
}
