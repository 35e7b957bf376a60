//! The broker's figures and settings, under the names that RocketMQ's tools read.

mod table;

pub(super) use table::table;

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::metrics::Span;
use crate::wire::codes::response as code;
use serde_json::json;
use std::fmt::Write;

pub(super) async fn drain_status(request: Request) -> Answer {
    let after = request.header.field("after").unwrap_or("");
    Ok(Response::json(&request.broker.drain_status(after).await?))
}

pub(super) async fn set_draining(request: Request) -> Answer {
    request.broker.set_draining(request.required("draining")?).await?;
    if let Some(cluster) = &request.cluster {
        cluster.publish_all().await;
    }
    Ok(Response::success())
}

/// Returns the settings as a Java properties file.
pub(super) async fn config(request: Request) -> Answer {
    let host = request.session.store_host;
    let dialled = [("brokerIP1", host.ip().to_string()), ("listenPort", host.port().to_string())];
    let mut text = String::new();
    for (name, value) in request.broker.settings().properties.iter().chain(&dialled) {
        write!(text, "{name}=").expect("a string takes any text");
        for unit in value.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => text.push(byte.into()),
                _ => write!(text, "\\u{unit:04X}").expect("a string takes any text"),
            }
        }
        text.push('\n');
    }
    let version = json!({ "counter": 0, "stateVersion": 0, "timestamp": 0 });
    Ok(Response::text_body(text).text("version", version.to_string()))
}

pub(super) async fn traffic(request: Request) -> Answer {
    let (broker, name) = (&request.broker, request.text("statsName")?);
    let key = request.text("statsKey")?;
    let wrong = || Response::new(code::INVALID_PARAMETER, "statsKey must be TOPIC@GROUP");
    let topic_and_group = || key.split_once('@').ok_or_else(wrong);
    let reading = match name {
        "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => {
            let topic = broker.catalog().topic(key)?.id;
            broker.topic_traffic(topic).await?.incoming
        }
        "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => {
            let (topic, group) = topic_and_group()?;
            let topic = broker.catalog().topic(topic)?.id;
            broker.delivered(topic, group.into()).await?
        }
        "SNDBCK_PUT_NUMS" => {
            let (topic, group) = topic_and_group()?;
            let topic = broker.catalog().topic(topic)?.id;
            broker.sent_back(topic, group.into()).await?
        }
        "BROKER_PUT_NUMS" => broker.total_traffic().await?.incoming,
        "BROKER_GET_NUMS" => broker.total_traffic().await?.outgoing,
        other => return Err(BrokerError::NotSupported(format!("the figure {other:.64}")).into()),
    };
    let spans = match name.ends_with("_SIZE") {
        true => reading.byte_spans,
        false => [reading.minute, reading.hour, reading.day],
    };
    let [minute, hour, day] =
        spans.map(|span: Span| json!({ "sum": span.sum, "tps": span.per_second }));
    Ok(Response::json(&json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day })))
}
