//! Tag expressions such as `paid || shipped`.

/// Java's `String.hashCode`, which RocketMQ keeps in its ConsumeQueues. 0 stands for no tag.
pub fn tag_hash(tag: &str) -> i32 {
    tag.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// The tags that a consumer wants. With none, it wants every message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagFilter {
    /// Sorted by hash.
    tags: Vec<(i32, Box<str>)>,
}

impl TagFilter {
    pub fn parse(expression: &str) -> Self {
        if expression.trim() == "*" {
            return Self::default();
        }
        let words = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut tags: Vec<_> = words.map(|tag| (tag_hash(tag), Box::from(tag))).collect();
        tags.sort_unstable();
        tags.dedup();
        Self { tags }
    }

    pub fn takes_all(&self) -> bool {
        self.tags.is_empty()
    }

    /// Whether a message with this tag hash is worth reading. Two tags can share a hash.
    pub fn may_take(&self, hash: i32) -> bool {
        self.takes_all() || self.tags.binary_search_by_key(&hash, |tag| tag.0).is_ok()
    }

    pub fn takes(&self, tag: Option<&str>) -> bool {
        self.takes_all() || self.tags.iter().any(|wanted| Some(&*wanted.1) == tag)
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(|tag| &*tag.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_javas() {
        assert_eq!(tag_hash("TagA"), 2_598_919);
        assert_eq!(tag_hash("😀"), 1_772_899);
        assert_eq!(tag_hash(""), 0);
    }

    #[test]
    fn a_tag_with_the_same_hash_is_read_but_not_taken() {
        let filter = TagFilter::parse(" Aa || other");
        assert!(filter.may_take(tag_hash("BB")));
        assert!(!filter.takes(Some("BB")));
        assert!(filter.takes(Some("Aa")));
        assert!(!filter.takes(None));
    }

    #[test]
    fn a_star_or_nothing_takes_everything() {
        assert!(TagFilter::parse(" * ").takes(None));
        assert!(TagFilter::parse("").takes(Some("any")));
    }
}
