//! The check of a filter, which a consumer asks for before it starts.

use super::request::Request;
use super::response::{Answer, Response};
use crate::wire::bodies::SubscriptionData;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    subscription_data: SubscriptionData,
}

pub(super) async fn check(request: Request) -> Answer {
    let subscription = request.json::<Check>()?.subscription_data;
    request.broker.filter(&subscription.expression_type, &subscription.sub_string)?;
    Ok(Response::success())
}
