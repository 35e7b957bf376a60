//! Responses, and the statuses of errors.

use crate::api::budget::TOO_MANY_REPLIES;
use crate::broker::BrokerError;
use crate::broker::access::Denied;
use crate::runtime::{Lease, Pool};
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::Full;
use serde::Serialize;
use std::fmt;
use std::sync::LazyLock;

pub(super) const CHALLENGE: &str = "www-authenticate";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";
/// A connection's own memory covers a response of this size.
const SMALL_BYTES: usize = 16 << 10;
/// The most memory that all larger responses may hold until their clients have read them.
const UNREAD_BYTES: usize = 8 << 20;

/// Nothing but our own files is loaded or run, and no text can be turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const ON_EVERY_RESPONSE: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub(super) type Answer = Result<Content, Failure>;

pub(super) struct Content {
    pub kind: &'static str,
    pub body: Bytes,
}

impl Content {
    pub fn json(body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("all keys are strings");
        Self { kind: "application/json", body: body.into() }
    }
}

/// A body, which counts as unread until hyper has written it.
struct Unread {
    body: Bytes,
    _memory: Lease,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

fn count_as_unread(content: Content) -> Answer {
    static UNREAD: LazyLock<Pool> = LazyLock::new(|| Pool::new(2 * UNREAD_BYTES));
    if content.body.len() <= SMALL_BYTES {
        return Ok(content);
    }
    // Whatever its size, a response gets through when few others wait.
    if UNREAD.is_over_half() {
        let cause = format!("{TOO_MANY_REPLIES}; try again");
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause));
    }
    let mut memory = UNREAD.empty_lease();
    memory.set(content.body.len());
    let body = Bytes::from_owner(Unread { body: content.body, _memory: memory });
    Ok(Content { body, ..content })
}

pub(super) struct Failure {
    pub status: StatusCode,
    pub cause: String,
    /// Says what the client can do about it, such as where to ask instead.
    pub header: Option<(&'static str, String)>,
}

impl Failure {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into(), header: None }
    }

    pub fn bad_request(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn with_header(self, name: &'static str, value: impl Into<String>) -> Self {
        Self { header: Some((name, value.into())), ..self }
    }

    pub fn busy() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "too many HTTP requests are in hand; try again")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cause)
    }
}

impl From<BrokerError> for Failure {
    fn from(error: BrokerError) -> Self {
        use BrokerError as E;
        let status = match error {
            E::BadName(_) | E::BadParameter(_) | E::BadMessage(_) | E::NotSupported(_) => {
                StatusCode::BAD_REQUEST
            }
            E::NoTopic(_) | E::NoGroup(_) | E::NotFound(_) => StatusCode::NOT_FOUND,
            E::NoPermission(_) => StatusCode::FORBIDDEN,
            E::ReadFailed(_) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Forbidden(cause) => Self::new(StatusCode::FORBIDDEN, cause),
            _ => Self::new(StatusCode::UNAUTHORIZED, denied.to_string())
                .with_header(CHALLENGE, r#"Basic realm="ringmq", charset="UTF-8""#),
        }
    }
}

pub(super) fn respond(answer: Answer) -> Response<Full<Bytes>> {
    let (status, Content { kind, body }, special) = match answer.and_then(count_as_unread) {
        Ok(content) => (StatusCode::OK, content, None),
        Err(Failure { status, cause, header }) => {
            (status, Content { kind: TEXT, body: format!("{cause}\n").into() }, header)
        }
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    for (name, value) in ON_EVERY_RESPONSE {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some((name, Ok(value))) = special.map(|(name, it)| (name, HeaderValue::try_from(it))) {
        headers.insert(name, value);
    }
    response
}
