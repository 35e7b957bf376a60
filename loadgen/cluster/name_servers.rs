//! Fetches the brokers and the routes from whichever name server answers.

use anyhow::{Context, Result, anyhow, ensure};
use ringmq::client::{Connection, Failover, Request};
use ringmq::wire::bodies::MASTER_ID;
use ringmq::wire::codes::response;

use super::Admin;
use super::admin::call_each;
use super::topic_route::TopicRoute;

pub struct NameServers {
    addresses: Vec<String>,
    failover: Failover,
    connection: Option<Connection>,
}

impl NameServers {
    /// `list` has the form `A;B`.
    pub fn new(list: &str) -> Self {
        let addresses = list.split(';').map(str::trim).filter(|address| !address.is_empty());
        let addresses: Vec<_> = addresses.map(String::from).collect();
        Self { failover: Failover::new(addresses.len()), addresses, connection: None }
    }

    /// The name and the address of each master, in order of name.
    pub fn brokers(&mut self, admin: &Admin) -> Result<Vec<(String, String)>> {
        self.ask(admin, "list the brokers", |connection| {
            let brokers = connection.brokers()?.into_iter();
            let masters: Vec<_> = brokers
                .filter_map(|mut it| Some((it.broker_name, it.broker_addrs.remove(MASTER_ID)?)))
                .collect();
            ensure!(!masters.is_empty(), "it knows no master broker");
            Ok(masters)
        })
    }

    /// A topic that does not exist has an empty route.
    pub fn routes(&mut self, admin: &Admin, topics: &[usize]) -> Result<Vec<TopicRoute>> {
        self.ask(admin, "look up the topics", |connection| {
            let mut routes = Vec::new();
            let requests = topics.iter().map(|&topic| Request::route(&admin.topics[topic]));
            call_each(connection, requests, |answer| {
                routes.push(match answer.code() {
                    response::NO_TOPIC => TopicRoute::default(),
                    _ => answer.success()?.json()?,
                });
                Ok(())
            })?;
            Ok(routes)
        })
    }

    fn ask<T>(
        &mut self,
        admin: &Admin,
        purpose: &str,
        mut call: impl FnMut(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        // A kept connection may have been closed while it was idle.
        if let Some(Ok(answer)) = self.connection.as_mut().map(&mut call) {
            return Ok(answer);
        }
        self.connection = None;
        ensure!(!self.addresses.is_empty(), "--server names no name server");
        let answer = self.failover.ask_blocking(|index| {
            let address = &self.addresses[index];
            let mut connection = admin.connect_to_name_server(address)?;
            let answer = call(&mut connection)
                .with_context(|| format!("cannot {purpose} of the name server {address}"))?;
            self.connection = Some(connection);
            anyhow::Ok(answer)
        });
        answer.map_err(|failures| {
            let mut causes: Vec<_> = failures.iter().map(|error| format!("{error:#}")).collect();
            causes.sort();
            anyhow!(causes.join("; "))
        })
    }
}
