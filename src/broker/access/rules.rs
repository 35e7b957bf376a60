//! Rules, in the words of RocketMQ's ACL, and which of them decides.

use crate::broker::{BrokerError, BrokerResult};
use crate::model::names;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// In a rule only.
    All,
    Pub,
    Sub,
    Create,
    Update,
    Delete,
    Get,
    List,
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{self:?}")
    }
}

impl FromStr for Action {
    type Err = BrokerError;

    fn from_str(text: &str) -> BrokerResult<Self> {
        use Action::*;
        let all = [All, Pub, Sub, Create, Update, Delete, Get, List];
        let is_meant = |action: &Self| action.to_string().eq_ignore_ascii_case(text.trim());
        all.into_iter().find(is_meant).ok_or_else(|| {
            BrokerError::BadParameter(format!("the action \"{text:.40}\" is none of {all:?}"))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Cluster,
    Topic,
    Group,
}

/// What a request acts on.
#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    /// Given the name in the broker's settings.
    Cluster(&'a str),
    Topic(&'a str),
    Group(&'a str),
}

impl<'a> Resource<'a> {
    /// A retry topic is part of its group.
    fn parts(self) -> (Kind, &'a str) {
        match self {
            Self::Cluster(name) => (Kind::Cluster, name),
            Self::Group(name) => (Kind::Group, name),
            Self::Topic(name) => match name.strip_prefix(names::RETRY_PREFIX) {
                Some(group) => (Kind::Group, group),
                None => (Kind::Topic, name),
            },
        }
    }
}

impl fmt::Display for Resource<'_> {
    /// The name comes from a client, and goes into the log.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.parts();
        write!(out, "{kind:?}:")?;
        name.chars().take(255).try_for_each(|c| write!(out, "{}", c.escape_debug()))
    }
}

/// The resources that a rule is about: `Topic:orders`, `Group:billing-*` or `*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    /// `None` is every kind.
    kind: Option<Kind>,
    name: String,
    is_prefix: bool,
}

impl Pattern {
    fn matches(&self, (kind, name): (Kind, &str)) -> bool {
        self.kind.is_none_or(|ours| ours == kind)
            && if self.is_prefix { name.starts_with(&self.name) } else { name == self.name }
    }
}

impl FromStr for Pattern {
    type Err = BrokerError;

    fn from_str(text: &str) -> BrokerResult<Self> {
        let text = text.trim();
        if text == "*" {
            return Ok(Self { kind: None, name: String::new(), is_prefix: true });
        }
        let wrong = |cause: &str| {
            BrokerError::BadParameter(format!("the resource \"{text:.300}\" is not valid: {cause}"))
        };
        let (kind, whole) = text.split_once(':').unwrap_or_default();
        let is_meant = |known: &Kind| format!("{known:?}").eq_ignore_ascii_case(kind);
        let kind = [Kind::Cluster, Kind::Topic, Kind::Group].into_iter().find(is_meant);
        let kind = kind.ok_or_else(|| wrong("write Topic:NAME, Group:NAME, Cluster:NAME or *"))?;
        let name = whole.strip_suffix('*').unwrap_or(whole);
        // A rule that can never match would leave its author believing in it.
        if kind == Kind::Topic && name.starts_with(names::RETRY_PREFIX) {
            return Err(wrong("a retry topic follows the rules of its group"));
        }
        if whole != "*" {
            names::check_group(name).map_err(|_| {
                wrong("a name has 1 to 255 letters, digits and _ - % |, and may end in *")
            })?;
        }
        Ok(Self { kind: Some(kind), name: name.into(), is_prefix: name != whole })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.map_or(Ok(()), |kind| write!(out, "{kind:?}:"))?;
        write!(out, "{}{}", self.name, if self.is_prefix { "*" } else { "" })
    }
}

/// An address, or a network such as `10.0.0.0/8`.
pub fn parse_source(text: &str) -> BrokerResult<IpNet> {
    let address = |_| text.trim().parse().map(|address: IpAddr| address.to_canonical().into());
    text.trim().parse().or_else(address).map_err(|_| {
        BrokerError::BadParameter(format!("the source \"{text:.64}\" is no IP address or network"))
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub pattern: Pattern,
    pub actions: Vec<Action>,
    /// Empty for every address.
    pub sources: Vec<IpNet>,
    pub allows: bool,
    /// Counts only where no other rule matches: RocketMQ's policy type `Default`.
    pub is_fallback: bool,
}

impl Rule {
    /// A user has one rule for each key, so two that match never rank alike.
    pub(super) fn key(&self) -> (bool, &Pattern) {
        (self.is_fallback, &self.pattern)
    }

    fn rank(&self) -> impl Ord {
        let Pattern { kind, name, is_prefix } = &self.pattern;
        (!self.is_fallback, kind.is_some(), !is_prefix, name.len())
    }
}

/// The most specific rule that matches decides. Without one, the answer is no.
pub(super) fn allow(rules: &[Rule], actions: &[Action], on: Resource<'_>, from: IpAddr) -> bool {
    let resource = on.parts();
    let matches = |rule: &&Rule| {
        rule.pattern.matches(resource)
            && rule.actions.iter().any(|action| *action == Action::All || actions.contains(action))
            && (rule.sources.is_empty() || rule.sources.iter().any(|net| net.contains(&from)))
    };
    rules.iter().filter(matches).max_by_key(|rule| rule.rank()).is_some_and(|rule| rule.allows)
}
