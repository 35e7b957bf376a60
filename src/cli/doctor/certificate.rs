//! Whether the broker could use the operator's certificate, and for how long.

use super::Finding;
use crate::cli::{position, table};
use crate::config::ServeConfig;
use crate::server::{self, EXPIRY_WARNING};

const REMEDY: &str = "replace its files; a running broker takes them up by itself";

/// `None` if the broker uses its own certificate, or none.
pub(super) fn check(config: &ServeConfig) -> Option<Finding> {
    let expires_at = match server::operators_certificate(config) {
        Ok(offer) => offer?.expires_at,
        Err(error) => return Some(Finding::refusal(error)),
    };
    let Some(expires_at) = expires_at else {
        return Some(Finding::warn(
            "its end cannot be read",
            "check it with `openssl x509 -dates`",
        ));
    };
    let date = table::time(expires_at).unwrap_or_default();
    Some(match expires_at - position::now() {
        ..0 => Finding::fail(format!("it expired at {date}"), REMEDY),
        left if left < position::millis(EXPIRY_WARNING) => {
            Finding::warn(format!("it expires at {date}"), REMEDY)
        }
        _ => Finding::ok(format!("it is valid until {date}")),
    })
}
