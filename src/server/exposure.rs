//! Refuses to start a broker that other machines can reach, unless its settings say who may use it.

use crate::config::ServeConfig;
use std::net::IpAddr;

#[derive(Debug, thiserror::Error)]
pub enum ExposureError {
    #[error(
        "--listen {0} would let anyone who can reach it read, send and delete; \
         turn on --access-control, or accept that with --allow-anonymous"
    )]
    OpenToAll(IpAddr),
    #[error("--access-control refuses the clients that --allow-anonymous lets in; set only one")]
    Contradiction,
}

pub fn check_exposure(config: &ServeConfig) -> Result<(), ExposureError> {
    match (config.access_control, config.allow_anonymous) {
        (true, true) => Err(ExposureError::Contradiction),
        (false, false) if !config.listen.to_canonical().is_loopback() => {
            Err(ExposureError::OpenToAll(config.listen))
        }
        _ => Ok(()),
    }
}
