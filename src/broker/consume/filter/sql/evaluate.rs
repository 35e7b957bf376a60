//! Three-valued logic: `None` is "unknown", as when a property is absent.

use super::{Node, Number, Search};
use std::cmp::Ordering;

/// Longer text is no number, so that no comparison reads a huge property.
const NUMBER_BYTES: usize = 64;

/// The value of each property that the filter names.
type Properties<'a> = [Option<&'a str>];

/// Properties are text. They take the type of what they are compared with.
#[derive(Clone, Copy)]
enum Value<'a> {
    Bool(bool),
    Number(Number),
    Text(&'a str),
}

impl Number {
    fn as_real(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Whole(left), Self::Whole(right)) => left.cmp(&right),
            _ => self.as_real().partial_cmp(&other.as_real()).expect("numbers are finite"),
        }
    }
}

impl Value<'_> {
    fn as_number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(text) if text.len() <= NUMBER_BYTES => {
                let real = || text.trim().parse().ok().filter(|real: &f64| real.is_finite());
                text.parse().ok().map(Number::Whole).or_else(|| real().map(Number::Real))
            }
            _ => None,
        }
    }

    fn equals(self, other: Self) -> Option<bool> {
        Some(match (self, other) {
            (Self::Text(left), Self::Text(right)) => left == right,
            (Self::Bool(left), Self::Bool(right)) => left == right,
            (Self::Text(text), Self::Bool(truth)) => text.eq_ignore_ascii_case("true") == truth,
            _ => self.as_number()?.compare(other.as_number()?).is_eq(),
        })
    }
}

/// AND if `decisive` is false, and OR if it is true.
fn join(decisive: bool, truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut joined = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => joined = None,
        }
    }
    joined
}

impl Node {
    fn value<'a>(&'a self, properties: &Properties<'a>) -> Option<Value<'a>> {
        match self {
            Self::Number(number) => Some(Value::Number(*number)),
            Self::Text(text) => Some(Value::Text(text)),
            Self::Property(number) => properties[*number].map(Value::Text),
            Self::Negate => None,
            condition => condition.truth(properties).map(Value::Bool),
        }
    }

    fn compare(&self, other: &Self, properties: &Properties<'_>) -> Option<Ordering> {
        Some(self.value(properties)?.as_number()?.compare(other.value(properties)?.as_number()?))
    }

    pub(super) fn truth(&self, properties: &Properties<'_>) -> Option<bool> {
        match self {
            Self::Null | Self::Number(_) | Self::Text(_) | Self::Negate => None,
            Self::Bool(truth) => Some(*truth),
            // As in RocketMQ, text by itself is never true; `name = TRUE` converts it.
            Self::Property(number) => properties[*number].map(|_| false),
            Self::Not(inner) => inner.truth(properties).map(|truth| !truth),
            Self::And(parts) => join(false, parts.iter().map(|part| part.truth(properties))),
            Self::Or(parts) => join(true, parts.iter().map(|part| part.truth(properties))),
            Self::IsNull(inner) => Some(inner.value(properties).is_none()),
            Self::Equal(sides) => match (sides[0].value(properties), sides[1].value(properties)) {
                (Some(left), Some(right)) => left.equals(right),
                (None, Some(_)) => None,
                // These two are RocketMQ's answers, where SQL's is "unknown".
                (Some(_), None) => Some(false),
                (None, None) => Some(true),
            },
            Self::Compare(sides, holds) => sides[0].compare(&sides[1], properties).map(holds),
            Self::Between(parts) => {
                let [value, low, high] = &**parts;
                let above = value.compare(low, properties).map(Ordering::is_ge);
                join(false, [above, value.compare(high, properties).map(Ordering::is_le)])
            }
            Self::In(number, texts) => properties[*number].map(|text| texts.contains(text)),
            Self::Search { within, search, text, is_negated } => match within.value(properties) {
                Some(Value::Text(within)) if !text.is_empty() => {
                    let is_found = match search {
                        Search::Contains => within.contains(text),
                        Search::StartsWith => within.starts_with(text),
                        Search::EndsWith => within.ends_with(text),
                    };
                    Some(is_found != *is_negated)
                }
                _ => Some(false),
            },
        }
    }
}
