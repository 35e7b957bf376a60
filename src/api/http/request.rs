//! A request that has passed the guard.

use super::HttpState;
use super::reply::Failure;
use crate::broker::Broker;
use crate::broker::access::Principal;
use crate::broker::catalog::Topic;
use crate::cluster::Cluster;
use std::str::FromStr;
use std::sync::Arc;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == name && !pair.1.is_empty()).map(|pair| &*pair.1)
    }

    pub fn required(&self, name: &str) -> Result<&str, Failure> {
        self.get(name)
            .ok_or_else(|| Failure::bad_request(format!("the parameter {name} is missing")))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                let cause = format!("the parameter {name} is {text:.32}, not a number in range");
                Failure::bad_request(cause)
            })
        };
        self.get(name).map(parse).transpose()
    }
}

pub(super) struct Request {
    pub broker: Broker,
    pub cluster: Option<Cluster>,
    pub state: Arc<HttpState>,
    pub caller: Principal,
    pub query: Query,
}

impl Request {
    pub fn topic(&self) -> Result<Arc<Topic>, Failure> {
        Ok(self.broker.catalog().topic(self.query.required("topic")?)?)
    }
}
