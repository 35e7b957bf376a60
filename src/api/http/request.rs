//! A request that has passed the guard.

use super::HttpState;
use super::reply::Failure;
use super::sign_in::note_denial;
use crate::api::awaited_sends::AwaitedSends;
use crate::broker::Broker;
use crate::broker::access::{Action, Principal, Resource};
use crate::broker::catalog::Topic;
use crate::cluster::Cluster;
use bytes::Bytes;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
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
        self.get(name).map(|text| parse_number(name, text)).transpose()
    }

    pub fn required_number<T: FromStr>(&self, name: &str) -> Result<T, Failure> {
        parse_number(name, self.required(name)?)
    }

    /// They are separated by commas.
    pub fn numbers<T: FromStr>(&self, name: &str, most: usize) -> Result<Vec<T>, Failure> {
        let all = self.required(name)?.split(',');
        if all.clone().count() > most {
            return Err(Failure::bad_request(format!(
                "the parameter {name} has over {most} numbers"
            )));
        }
        all.map(|text| parse_number(name, text)).collect()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, Failure> {
        let refusal =
            |_| Failure::bad_request(format!("the parameter {name} must be true or false"));
        self.get(name).map(str::parse).transpose().map_err(refusal)
    }
}

fn parse_number<T: FromStr>(name: &str, text: &str) -> Result<T, Failure> {
    text.parse().map_err(|_| {
        Failure::bad_request(format!("the parameter {name} is {text:.32}, not a number in range"))
    })
}

pub(super) struct Request {
    pub broker: Broker,
    pub cluster: Option<Cluster>,
    pub state: Arc<HttpState>,
    pub caller: Principal,
    pub peer: IpAddr,
    pub query: Query,
    /// Empty unless the request is a POST.
    pub body: Bytes,
    pub sends: Rc<AwaitedSends>,
    /// The address that a message names as its broker, if this request stores one.
    pub store_host: SocketAddr,
}

impl Request {
    /// For a route whose rights depend on more than the table of routes can say.
    pub fn check(&self, actions: &[Action], resource: Resource<'_>) -> Result<(), Failure> {
        let note = |denied: &_| note_denial(&self.broker, &self.caller, self.peer, denied);
        Ok(self.caller.check(actions, resource).inspect_err(note)?)
    }

    pub fn topic(&self) -> Result<Arc<Topic>, Failure> {
        Ok(self.broker.catalog().topic(self.query.required("topic")?)?)
    }
}
