//! Who uses what, and the quotas.

use super::reply::{Answer, Content};
use super::request::Request;
use serde_json::json;

/// Of each table. The heaviest come first.
const ROWS: usize = 100;

pub(super) async fn show(Request { broker, .. }: Request) -> Answer {
    let (mut usage, mut quotas) = (broker.usage().await?, broker.quotas());
    usage.refusals.sort_by_key(|refusal| std::cmp::Reverse(refusal.count));
    usage.topics.truncate(ROWS);
    usage.users.truncate(ROWS);
    usage.refusals.truncate(ROWS);
    quotas.truncate(ROWS);
    Ok(Content::json(&json!({ "usage": usage, "quotas": quotas })))
}
