//! Keeps other web sites from using an operator's browser to reach the broker.

use super::reply::Failure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::request::Parts;
use http::uri::Authority;
use http::{Method, StatusCode};
use std::net::IpAddr;

/// A header that is not text becomes `?`, which passes no check.
fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Guards against DNS rebinding: a web site can point its own name at the broker's address, and its
/// pages may then read the answers. It cannot do that with an IP address, or with a name that the
/// operator has given.
pub(super) fn check_host(head: &Parts, known: &[String]) -> Result<(), Failure> {
    let authority = header(head, "host").and_then(|host| host.parse::<Authority>().ok());
    let Some(authority) = authority.filter(|it| !it.as_str().contains('@')) else {
        return Err(Failure::bad_request("the request has no valid Host header"));
    };
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
    let mut names = known.iter().map(String::as_str).chain(["localhost"]);
    if host.parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host)) {
        return Ok(());
    }
    let cause =
        format!("this broker is not known as {host:.255}; if it is, add that to --http-hosts");
    Err(Failure::new(StatusCode::FORBIDDEN, cause))
}

/// Browsers say where a request comes from. From elsewhere, only a link to the console is followed.
pub(super) fn check_site(head: &Parts) -> Result<(), Failure> {
    let is_link = head.uri.path() == "/" && header(head, "sec-fetch-dest") == Some("document");
    let site = header(head, "sec-fetch-site");
    let is_own_site = is_link || site.is_none_or(|site| matches!(site, "same-origin" | "none"));
    let is_own_origin = header(head, "origin").is_none_or(|origin| {
        let hosts = origin.split_once("://").map(|parts| parts.1).zip(header(head, "host"));
        hosts.is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
    });
    if is_own_site && is_own_origin {
        return Ok(());
    }
    Err(Failure::new(StatusCode::FORBIDDEN, "requests from other sites are refused"))
}

/// The console sends this with each request: the token of its session, or any text if it has none.
const SESSION_HEADER: &str = "ringmq-session";

pub(super) fn session_token(head: &Parts) -> Option<&str> {
    header(head, SESSION_HEADER)
}

/// Only a POST changes anything, and it must have a header of ours. A browser lets another site
/// add one only after a preflight request, which this port never allows. That holds with access
/// control off too, and for a browser that does not say where a request comes from.
pub(super) fn check_method(head: &Parts, takes_post: bool) -> Result<(), Failure> {
    let refusal = |method: &str, allowed| {
        Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {method}"))
            .with_header("allow", allowed)
    };
    match (takes_post, &head.method) {
        (false, &Method::GET | &Method::HEAD) => Ok(()),
        (false, _) => Err(refusal("GET", "GET, HEAD")),
        (true, &Method::POST) if session_token(head).is_some() => Ok(()),
        (true, &Method::POST) => Err(Failure::new(
            StatusCode::FORBIDDEN,
            format!("the header {SESSION_HEADER} is missing"),
        )),
        (true, _) => Err(refusal("POST", "POST")),
    }
}

pub(super) fn basic_credentials(head: &Parts) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header(head, "authorization")?.split_once(' ')?;
    let pair =
        STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = memchr::memchr(b':', &pair)?;
    Some((str::from_utf8(&pair[..colon]).ok()?.into(), pair[colon + 1..].into()))
}
