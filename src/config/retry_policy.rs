//! A group's retry policy, as users write it and as brokers keep it.

use super::duration;
use humantime::format_duration;
use serde_json::{Value, json};
use std::time::Duration;

const MOST_DELAYS: usize = 64;

pub fn parse(text: &str) -> Result<Value, String> {
    let millis = |text: &str| {
        let time = duration(text).ok().map(|time| time.as_millis() as u64);
        time.filter(|&time| time > 0).ok_or("write default, a list such as 10s,1m,10m, or 5s..2h")
    };
    if text.trim().eq_ignore_ascii_case("default") {
        return Ok(json!({ "type": "CUSTOMIZED" }));
    }
    if let Some((first, longest)) = text.split_once("..") {
        let (initial, max) = (millis(first)?, millis(longest)?);
        let policy = json!({ "initial": initial, "max": max, "multiplier": 2 });
        return match initial <= max {
            true => Ok(json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": policy })),
            false => Err("write the shorter time first".into()),
        };
    }
    let next = text.split(',').map(millis).collect::<Result<Vec<_>, _>>()?;
    if next.len() > MOST_DELAYS {
        return Err(format!("write at most {MOST_DELAYS} times; the last one repeats"));
    }
    let policy = json!({ "next": next, "startsAtFirst": true });
    Ok(json!({ "type": "CUSTOMIZED", "customizedRetryPolicy": policy }))
}

/// In the words that `parse` takes, unless another tool has set another factor than 2.
pub fn describe(policy: &Value) -> String {
    let time =
        |millis: u64| format_duration(Duration::from_millis(millis)).to_string().replace(' ', "");
    let (growing, listed) = (&policy["exponentialRetryPolicy"], &policy["customizedRetryPolicy"]);
    if policy["type"] == "EXPONENTIAL" && growing.is_object() {
        let number = |name: &str, default| growing[name].as_u64().unwrap_or(default);
        let range =
            format!("{}..{}", time(number("initial", 5_000)), time(number("max", 7_200_000)));
        return match number("multiplier", 2) {
            2 => range,
            factor => format!("{range} by a factor of {factor}"),
        };
    }
    match listed["next"].as_array().filter(|all| policy["type"] != "EXPONENTIAL" && !all.is_empty())
    {
        Some(all) => Vec::from_iter(all.iter().filter_map(Value::as_u64).map(time)).join(","),
        None => "default".into(),
    }
}
