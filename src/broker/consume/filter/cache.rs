//! Each core's parsed filters. Pulls name theirs by its text, again and again.

use super::Filter;
use crate::broker::BrokerResult;
use std::collections::BTreeMap;

const TEXT_BYTES: usize = 1 << 20;
const BYTES_PER_FILTER: usize = 64;

#[derive(Default)]
pub(in crate::broker) struct FilterCache {
    /// By kind, then by expression.
    parsed: BTreeMap<Box<str>, BTreeMap<Box<str>, Filter>>,
    bytes: usize,
}

impl FilterCache {
    pub fn get(&mut self, kind: &str, expression: &str) -> BrokerResult<Filter> {
        if let Some(known) = self.parsed.get(kind).and_then(|all| all.get(expression)) {
            return Ok(known.clone());
        }
        let filter = Filter::parse(kind, expression)?;
        // Those still in use come back with their next pull.
        if self.bytes > TEXT_BYTES {
            *self = Self::default();
        }
        self.bytes += expression.len() + BYTES_PER_FILTER;
        self.parsed.entry(kind.into()).or_default().insert(expression.into(), filter.clone());
        Ok(filter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::consume::filter::SQL_KIND;
    use std::sync::Arc;

    #[test]
    fn an_expression_is_parsed_once_and_the_cache_stays_small() {
        let mut cache = FilterCache::default();
        match [(); 2].map(|()| cache.get(SQL_KIND, "a > 1")) {
            [Ok(Filter::Sql(first)), Ok(Filter::Sql(again))] => {
                assert!(Arc::ptr_eq(&first, &again))
            }
            other => panic!("{other:?}"),
        }
        for number in 0..300 {
            cache.get("", &format!("{number:08000}")).unwrap();
        }
        assert!(cache.parsed[""].len() < 140);
    }
}
