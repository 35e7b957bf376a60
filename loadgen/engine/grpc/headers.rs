//! Builds the headers of each call. They are those that the Java client sends.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use ringmq::client::Credentials;
use ringmq::wire::grpc::{Method, metadata};
use ringmq::wire::signature::GrpcAuthorization;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-mq-request-id");

/// The headers of one connection.
pub struct Headers {
    server: SocketAddr,
    common: HeaderMap,
    /// Built at a method's first call. Cloning them copies no text.
    by_method: Vec<(Method, Uri, HeaderMap)>,
}

impl Headers {
    pub fn new(server: SocketAddr, client_id: &str) -> Self {
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let now = now.replace(['-', ':'], "");
        let common = [
            ("content-type", metadata::CONTENT_TYPE),
            ("te", "trailers"),
            ("user-agent", concat!("ringmq-loadgen/", env!("CARGO_PKG_VERSION"))),
            ("grpc-accept-encoding", "identity"),
            (metadata::LANGUAGE, "RUST"),
            (metadata::CLIENT_VERSION, "5.2.1"),
            (metadata::CLIENT_ID, client_id),
            ("x-mq-protocol", "v2"),
            ("x-mq-namespace", ""),
            (metadata::DATE_TIME, &now),
        ]
        .map(|(name, value)| (name, value.to_owned()));
        let authorization = crate::signing::credentials().map(|Credentials { user, secret }| {
            (metadata::AUTHORIZATION, GrpcAuthorization::write(user, secret, &now))
        });
        // Only a user's name can be invalid here. The server then refuses the unsigned calls.
        let header = |(name, value): (&'static str, String)| {
            Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
        };
        let common = common.into_iter().chain(authorization).filter_map(header).collect();
        Self { server, common, by_method: Vec::new() }
    }

    /// Each method must always be given the same timeout.
    pub fn request(&mut self, method: Method, timeout: Option<Duration>) -> Request<()> {
        let known = self.by_method.iter().position(|known| known.0 == method);
        let index = known.unwrap_or_else(|| self.add_method(method, timeout));
        let (_, uri, headers) = &self.by_method[index];
        let mut request = Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = headers.clone();
        request.headers_mut().insert(REQUEST_ID, request_id());
        request
    }

    fn add_method(&mut self, method: Method, timeout: Option<Duration>) -> usize {
        let uri = format!("http://{}{}", self.server, method.path());
        let mut headers = self.common.clone();
        if let Some(timeout) = timeout {
            // The value may have only eight digits, so it is in seconds.
            let value = format!("{}S", timeout.as_secs() + 1);
            headers.insert(metadata::TIMEOUT, value.try_into().expect("it is ASCII"));
        }
        // With this entry in place, setting a call's id never grows the map.
        headers.insert(REQUEST_ID, HeaderValue::from_static(""));
        self.by_method.push((method, uri.parse().expect("an address and a path"), headers));
        self.by_method.len() - 1
    }
}

fn request_id() -> HeaderValue {
    let mut id = *b"00000000-0000-0000-0000-000000000000";
    let mut random = fastrand::u128(..);
    for digit in id.iter_mut().filter(|digit| **digit != b'-') {
        (*digit, random) = (b"0123456789abcdef"[random as usize & 15], random >> 4);
    }
    let mut value = HeaderValue::from_bytes(&id).expect("it is ASCII");
    // This keeps it out of HPACK's table, where it would evict the headers that repeat.
    value.set_sensitive(true);
    value
}
