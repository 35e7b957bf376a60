//! The table of figures that `mqadmin brokerStatus` prints.

use super::request::Request;
use super::response::{Answer, Response};
use serde_json::json;

pub(super) async fn table(request: Request) -> Answer {
    let (now, disagreements) = (request.broker.now(), request.broker.filter_disagreements().await?);
    // Tools read every value as text.
    Ok(Response::json(&json!({ "table": {
        "brokerVersionDesc": concat!("ringmq ", env!("CARGO_PKG_VERSION")),
        "bootTimestamp": (now.wall - now.uptime.as_millis() as i64).to_string(),
        "filterDisagreements": disagreements.to_string(),
    }})))
}
