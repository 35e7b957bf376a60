//! How long a failed message waits for its next attempt.

use crate::broker::catalog::Group;
use crate::model::DelayLevels;
use serde_json::Value;
use std::time::Duration;

/// As in RocketMQ, the first retry takes the third delay: of the levels, or of a group's own list.
const FIRST_RETRY_INDEX: usize = 2;
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// The wait after a failure of a message that had been retried `retries` times; 0 at the first.
pub fn back_off(group: &Group, retries: u32, levels: &DelayLevels) -> Duration {
    let policy = &group.group_retry_policy;
    let own_millis = match policy["type"].as_str() {
        Some("EXPONENTIAL") => exponential(&policy["exponentialRetryPolicy"], retries),
        _ => listed(&policy["customizedRetryPolicy"], retries),
    };
    match own_millis {
        Some(millis) => Duration::from_millis(millis).min(LONGEST),
        None => levels.delay(u64::from(retries) + FIRST_RETRY_INDEX as u64 + 1),
    }
}

/// Every step of the group's policy, for a client that keeps the count itself. The last repeats.
pub fn all_delays(group: &Group, levels: &DelayLevels) -> Vec<Duration> {
    const MOST_STEPS: u32 = 32;
    let policy = &group.group_retry_policy;
    let own_millis: Option<Vec<u64>> = match policy["type"].as_str() {
        Some("EXPONENTIAL") => (0..MOST_STEPS)
            .map(|step| exponential(&policy["exponentialRetryPolicy"], step))
            .collect(),
        _ => policy["customizedRetryPolicy"]["next"]
            .as_array()
            .and_then(|delays| delays.iter().map(Value::as_u64).collect()),
    };
    match own_millis.filter(|all| !all.is_empty()) {
        Some(all) => all.into_iter().map(|it| Duration::from_millis(it).min(LONGEST)).collect(),
        None => levels.all().into(),
    }
}

fn exponential(policy: &Value, retries: u32) -> Option<u64> {
    policy.as_object()?;
    let field = |name: &str, default| policy[name].as_u64().unwrap_or(default);
    let factor = field("multiplier", 2).saturating_pow(retries);
    Some(field("initial", 5_000).saturating_mul(factor).min(field("max", 7_200_000)))
}

fn listed(policy: &Value, retries: u32) -> Option<u64> {
    let delays = policy["next"].as_array()?;
    // This mark is ringmq's own, for a list that means what it says to every client.
    let first = if policy["startsAtFirst"] == true { 0 } else { FIRST_RETRY_INDEX };
    delays.get(retries as usize + first).or(delays.last())?.as_u64()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn seconds<const N: usize>(policy: Value, retries: [u32; N]) -> [u64; N] {
        let group = Group { group_retry_policy: policy, ..Group::default() };
        retries.map(|retries| back_off(&group, retries, &DelayLevels::default()).as_secs())
    }

    #[test]
    fn the_ladder_runs_from_ten_seconds_to_two_hours() {
        let policy = Group::default().group_retry_policy;
        assert_eq!(seconds(policy, [0, 1, 14, 15, u32::MAX]), [10, 30, 3600, 7200, 7200]);
    }

    #[test]
    fn a_list_starts_at_its_third_delay_and_repeats_its_last() {
        let next = [1_000, 2_000, 3_000, 4_000];
        let policy = json!({ "type": "CUSTOMIZED", "customizedRetryPolicy": { "next": next } });
        assert_eq!(seconds(policy, [0, 1, 2, u32::MAX]), [3, 4, 4, 4]);
    }

    #[test]
    fn an_exponential_policy_stops_at_its_maximum() {
        let growth = json!({ "initial": 1_000, "multiplier": 3, "max": 20_000 });
        let policy = json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": growth });
        assert_eq!(seconds(policy, [0, 1, 2, 3, u32::MAX]), [1, 3, 9, 20, 20]);
    }

    #[test]
    fn a_policy_without_usable_delays_means_the_ladder() {
        let listing = |next| json!({ "customizedRetryPolicy": { "next": next } });
        let bare = json!({ "type": "EXPONENTIAL" });
        for policy in [json!(null), json!(7), bare, listing(json!([])), listing(json!([-1]))] {
            assert_eq!(seconds(policy, [0]), [10]);
        }
    }
}
