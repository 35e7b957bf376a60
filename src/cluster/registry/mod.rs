//! `--accept-brokers`: the name server's table of the brokers that have registered here.
//!
//! It is in memory only, and each member of a replica set has its own, since brokers register with all.
//! One helper thread parses the registrations, which can take megabytes, and changes the table. The
//! executors read the last copy that it has published. This broker's own topics are not in it.

mod registrations;
mod tables;

pub use registrations::{Registrant, Registration, Registrations};
pub use tables::Tables;

use super::lock;
use crate::runtime;
use flume::{Receiver, RecvTimeoutError, Sender};
use futures_channel::oneshot;
use ipnet::IpNet;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);
/// A round that took longer than this may have kept heartbeats waiting.
const LONGEST_ROUND: Duration = Duration::from_millis(500);

type Published = Arc<Mutex<Arc<Tables>>>;
/// When it was queued, and the work. That returns what is to be done once its change is published.
type Job = (Instant, Box<dyn FnOnce(&mut Registrations) -> Box<dyn FnOnce()> + Send>);

pub struct Registry {
    networks: Vec<IpNet>,
    published: Published,
    /// Each job belongs to a request in flight or to a connection, which bounds their number.
    jobs: Sender<Job>,
    pub(super) started: Instant,
}

impl Registry {
    pub fn start(networks: Vec<IpNet>) -> io::Result<Self> {
        let ((jobs, waiting), published) = (flume::unbounded(), Published::default());
        let shared = published.clone();
        runtime::spawn_helper("registry", move || run(&waiting, &shared))?;
        Ok(Self { networks, published, jobs, started: Instant::now() })
    }

    pub fn accepts(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address.to_canonical()))
    }

    pub fn tables(&self) -> Arc<Tables> {
        lock(&self.published).clone()
    }

    /// The job starts at once. When its result is there, routes show what it has changed.
    pub fn change<T, F>(&self, job: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Registrations) -> T + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let _ = self.jobs.send((
            Instant::now(),
            Box::new(|registrations| {
                let result = job(registrations);
                Box::new(move || drop(sender.send(result)))
            }),
        ));
        async { result.await.expect("the thread runs as long as the registry") }
    }
}

fn run(jobs: &Receiver<Job>, published: &Published) {
    let (mut registrations, mut last_round) = (Registrations::default(), Instant::now());
    let (mut next_expiry, publish) = (last_round, |registrations: &Registrations| {
        let new = Arc::new(registrations.tables.clone());
        let _old_is_dropped_after_the_lock = std::mem::replace(&mut *lock(published), new);
    });
    loop {
        // A heartbeat that came later than this may still be waiting.
        let (heard_until, finish) = match jobs.recv_timeout(EXPIRY_INTERVAL) {
            Ok((queued, job)) => (queued, Some(job(&mut registrations))),
            Err(RecvTimeoutError::Timeout) => (Instant::now(), None),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let now = Instant::now();
        let round = now - std::mem::replace(&mut last_round, now);
        if round > LONGEST_ROUND {
            registrations.extend_all(round);
        }
        if now >= next_expiry {
            registrations.expire(heard_until);
            next_expiry = now + EXPIRY_INTERVAL;
        }
        publish(&registrations);
        finish.into_iter().for_each(|finish| finish());
        registrations.remove_departed_topics();
    }
}
