//! RocketMQ's SQL92 filters: conditions on a message's properties.
//!
//! The `sqlparser` crate does not fit. This grammar is that of JMS selectors: it has CONTAINS,
//! STARTSWITH and ENDSWITH as operators and literals such as `5L`, its NOT binds tighter than a
//! comparison, and SQL's other keywords are ordinary property names.

mod evaluate;
mod parser;
#[cfg(test)]
mod tests;
mod tokens;

use crate::wire::properties;
use smallvec::{SmallVec, smallvec};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the SQL filter is malformed at character {position}: {cause}")]
pub struct SqlError {
    /// Counted from 1.
    pub position: usize,
    pub cause: String,
}

/// An error, at a byte offset.
struct Fault(usize, String);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Number {
    Whole(i64),
    Real(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Search {
    Contains,
    StartsWith,
    EndsWith,
}

#[derive(Debug)]
enum Node {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    /// By its number in `Sql::names`.
    Property(usize),
    /// A minus before anything but a literal number. In RocketMQ too, its value is unknown.
    Negate,
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
    IsNull(Box<Node>),
    Equal(Box<[Node; 2]>),
    Compare(Box<[Node; 2]>, fn(Ordering) -> bool),
    /// The value, then its bounds.
    Between(Box<[Node; 3]>),
    In(usize, BTreeSet<String>),
    /// Not a `Not` around a search: for an absent property, both forms are false.
    Search {
        within: Box<Node>,
        search: Search,
        text: String,
        is_negated: bool,
    },
}

#[derive(Debug)]
pub struct Sql {
    text: Box<str>,
    condition: Node,
    /// The properties that the condition reads, numbered from 0.
    names: BTreeMap<String, usize>,
}

impl PartialEq for Sql {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Sql {
    pub fn parse(text: &str) -> Result<Self, SqlError> {
        parser::parse(text).map_err(|Fault(at, cause)| SqlError {
            position: text[..at].chars().count() + 1,
            cause,
        })
    }

    /// Only a true condition takes a message; an unknown one does not.
    pub fn takes(&self, properties: &str) -> bool {
        let mut values: SmallVec<[_; 8]> = smallvec![None; self.names.len()];
        for (name, value) in properties::iter(properties) {
            if let Some(&number) = self.names.get(name) {
                values[number] = Some(value);
            }
        }
        self.condition.truth(&values) == Some(true)
    }
}
