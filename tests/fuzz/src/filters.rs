//! Tag expressions and SQL filters.

use crate::{Check, texts};
use ringmq::broker::consume::filter::Sql;
use ringmq::model::{TagFilter, tag_hash};
use ringmq::wire::properties;

pub const CHECKS: &[Check] = &[
    Check { run: tags, seeds: || texts(&["*", "paid || shipped\0paid", " Aa||é \0BB"]) },
    Check { run: sql_text, seeds: sql_seeds },
    Check { run: sql_tree, seeds: || vec![(0..64).collect(), (0..64).rev().collect()] },
    crate::rules::RULES,
];

/// The filter, and after a zero byte what it is tried on.
fn halves(text: &str) -> (&str, &str) {
    text.split_once('\0').unwrap_or((text, ""))
}

fn tags(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (expression, tag) = halves(&text);
    let filter = TagFilter::parse(expression);
    let named: Vec<_> = expression.split("||").map(str::trim).filter(|it| !it.is_empty()).collect();
    let takes_all = named.is_empty() || expression.trim() == "*";
    assert_eq!(filter.takes(None), takes_all);
    for tag in named.iter().take(16).chain([&tag]) {
        let is_wanted = takes_all || named.contains(tag);
        assert_eq!(filter.takes(Some(tag)), is_wanted);
        assert!(filter.may_take(tag_hash(tag)) || !is_wanted, "the store would skip {tag:?}");
    }
}

fn sql_seeds() -> Vec<Vec<u8>> {
    let mut on = String::new();
    for (name, value) in [("a", "5"), ("b", "it's"), ("c", "true"), ("d", "2.5e1")] {
        properties::push(&mut on, name, value);
    }
    let filters = [
        "a > 3 AND (b = 'it''s' OR NOT (c = TRUE)) /* note */",
        "a NOT BETWEEN -1.5e3 AND 7L or x IS NOT NULL -- note",
        "b IN ('x', 'y') OR b CONTAINS 't' AND b NOT STARTSWITH 'i' OR b ENDSWITH 's'",
        "d <= +.5 OR a <> d OR -a >= 0 OR FALSE",
    ];
    filters.map(|filter| format!("{filter}\0{on}").into()).into()
}

/// The laws of three-valued logic hold for whatever parses, and an error points into the text.
fn sql_text(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (filter, on) = halves(&text);
    let is_taken = match Sql::parse(filter) {
        Ok(sql) => sql.takes(on),
        Err(error) => return assert!((1..=filter.chars().count() + 1).contains(&error.position)),
    };
    let takes = |before: &str, after: &str| match Sql::parse(&format!("{before}{filter}\n{after}"))
    {
        Ok(sql) => Some(sql.takes(on)),
        Err(error) if error.cause.contains("nests at most") => None,
        Err(error) => panic!("{error}"),
    };
    for (before, after) in [("(", ")"), ("NOT NOT (", ")"), ("TRUE AND (", ") OR FALSE")] {
        assert_ne!(takes(before, after), Some(!is_taken), "inside {before} {after}");
    }
    assert!(!is_taken || takes("NOT (", ")") != Some(true));
}

/// A filter is printed from a tree whose truth is known, with only the parentheses that it needs.
fn sql_tree(bytes: &[u8]) {
    let mut choices = Choices(bytes.iter());
    let values = [(); 3].map(|()| Some(choices.below(8) - 3).filter(|&value| value < 4));
    let mut on = String::new();
    for (name, value) in NAMES.iter().zip(values) {
        value.inspect(|value| properties::push(&mut on, name, &value.to_string()));
    }
    let (text, truth) = choices.condition(&values, 5, false);
    assert_eq!(Sql::parse(&text).unwrap().takes(&on), truth == Some(true), "{text} on {on:?}");
}

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn below(&mut self, bound: u8) -> i8 {
        self.0.next().map_or(0, |byte| (byte % bound) as i8)
    }

    fn condition(
        &mut self,
        values: &[Option<i8>],
        depth: u8,
        in_and: bool,
    ) -> (String, Option<bool>) {
        let kind = self.below(if depth == 0 { 6 } else { 12 });
        if kind == 6 {
            let (text, truth) = self.condition(values, depth - 1, false);
            return (format!("NOT ({text})"), truth.map(|truth| !truth));
        }
        if kind > 6 {
            let is_and = kind % 2 == 0;
            let [(left, one), (right, other)] =
                [(); 2].map(|()| self.condition(values, depth - 1, is_and));
            let truth = match (one, other) {
                _ if [one, other].contains(&Some(!is_and)) => Some(!is_and),
                (Some(_), Some(_)) => Some(is_and),
                _ => None,
            };
            return match (is_and, in_and) {
                (true, _) => (format!("{left} AND {right}"), truth),
                (false, true) => (format!("({left} OR {right})"), truth),
                (false, false) => (format!("{left} or {right}"), truth),
            };
        }
        let (index, low) = (self.below(3) as usize, self.below(7) - 3);
        let (name, value, high) = (NAMES[index], values[index], low + self.below(3));
        match kind {
            0 => (format!("{name} = {low}"), value.map(|it| it == low)),
            1 => (format!("{name} < {low}.0"), value.map(|it| it < low)),
            2 => (format!("{low}L >= {name}"), value.map(|it| low >= it)),
            3 => (format!("{name} IS NOT NULL"), Some(value.is_some())),
            4 => {
                (format!("{name} IN ('{low}', '{high}')"), value.map(|it| it == low || it == high))
            }
            _ => {
                let is_outside = value.map(|it| !(low..=high).contains(&it));
                (format!("{name} NOT BETWEEN {low} AND {high}"), is_outside)
            }
        }
    }
}
