use super::*;
use proptest::prelude::*;

const PROPERTIES: &str = "n\x017\x02r\x017.5\x02big\x019007199254740993\x02s\x01it's\x02b\x01True";

/// True, false or unknown, told apart by the filter and its negation.
fn truth(text: &str) -> Option<bool> {
    let takes = |text: &str| Sql::parse(text).expect(text).takes(PROPERTIES);
    takes(text).then_some(true).or(takes(&format!("NOT ({text}\n)")).then_some(false))
}

#[test]
fn conditions_are_true_false_or_unknown() {
    let true_ones = [
        "n = 7 and n = 7L and n = 7.0 and n = .7e1 and n = '7'",
        "r > 7 AND r < 8 AND r > n AND n > -1 AND n >= +7 AND n <= - -7",
        "big > 9007199254740992",
        "n BETWEEN 7 AND 7 AND r NOT BETWEEN 0.0 AND 7",
        "s = 'it''s' AND s IN ('a', 'it''s') AND s NOT IN ('it')",
        "s CONTAINS 't' AND s STARTSWITH 'it' AND s ENDSWITH 's' AND s NOT CONTAINS 'x'",
        "b = TRUE AND s = FALSE",
        "gone IS NULL AND n IS NOT NULL",
        "gone > 1 OR n = 7",
        "n = 7 OR n = 1 AND n = 2",
        "/* why */ n = 7 -- because",
        "select IS NULL",
    ];
    let false_ones =
        ["n <> 7", "N IS NOT NULL", "gone > 1 AND n = 1", "gone NOT CONTAINS 'x'", "b", "FALSE"];
    let unknown_ones =
        ["gone = 1", "gone <> 'x'", "gone NOT IN ('x')", "gone > 1 OR n = 1", "s > 1", "NULL"];
    true_ones.iter().for_each(|text| assert_eq!(truth(text), Some(true), "{text}"));
    false_ones.iter().for_each(|text| assert_eq!(truth(text), Some(false), "{text}"));
    unknown_ones.iter().for_each(|text| assert_eq!(truth(text), None, "{text}"));
}

#[test]
fn an_error_gives_the_place_and_the_cause() {
    let deep = format!("{}a{}", "(".repeat(65), ")".repeat(65));
    let long = format!("a{}", "=a".repeat(513));
    for (text, position, cause) in [
        ("", 1, "found the end"),
        ("price > > 5", 9, "expected a property or a value, found \">\""),
        ("a = 'é' b", 9, "found the name b"),
        ("a = 'open", 5, "never closed"),
        ("(a = 1", 7, "expected \")\""),
        ("a != 1", 3, "<>"),
        ("a > 'x'", 5, "only numbers"),
        ("NOT a > 1", 1, "parentheses"),
        ("a = NULL", 3, "IS NULL"),
        ("a IN (1)", 7, "a quoted text"),
        ("a BETWEEN 2 AND 1", 11, "lower bound"),
        ("a > 9223372036854775808", 5, "too large"),
        ("a = 1 AND 5", 11, "a condition"),
        (&deep, 65, "at most 64 deep"),
        (&long, 1026, "at most 512 comparisons"),
    ] {
        let error = Sql::parse(text).expect_err(text);
        assert!(error.position == position && error.cause.contains(cause), "{text}: {error}");
    }
}

#[test]
fn the_deepest_filter_is_evaluated() {
    let text = format!("{}n = 7{}{}", "(".repeat(64), " = TRUE".repeat(511), ")".repeat(64));
    assert!(Sql::parse(&text).unwrap().takes(PROPERTIES));
}

proptest! {
    #[test]
    fn no_text_causes_a_panic(
        text in "( |n|s|é|'|1|\\.|e|-|\\+|=|<|>|\\(|\\)|,|/\\*| NOT | AND | IN | IS | BETWEEN ){0,12}"
    ) {
        match Sql::parse(&text) {
            Ok(sql) => drop(sql.takes(PROPERTIES)),
            Err(error) => prop_assert!(error.position <= text.chars().count() + 1),
        }
    }
}
