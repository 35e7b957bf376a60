//! Sets access control up at the start: reads the administrator's secret, and refuses settings that
//! would lock everyone out.

use crate::broker::Shard;
use crate::broker::access::{AccessSettings, Secret, User};
use crate::config::{self, ServeConfig};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot use {flag} {}: {cause}", path.display())]
    SecretFile { flag: &'static str, path: PathBuf, cause: String },
    #[error(
        "--access-control is on, but there is no super user; \
         put a secret for the user admin in a file, and name it with --admin-secret-file"
    )]
    NoSuperUser,
}

fn read_secret(path: &Path) -> Result<Secret, Box<dyn std::error::Error>> {
    let file = File::open(path)?;
    // A group may read it, since that is how container platforms hand over secrets.
    if file.metadata()?.permissions().mode() & 0o027 != 0 {
        return Err("other users can read or change it; run chmod 600 on it".into());
    }
    Ok(Secret::new(config::read_secret(file)?)?)
}

pub(super) fn read_secret_file(flag: &'static str, path: &Path) -> Result<Secret, AccessError> {
    read_secret(path).map_err(|cause| AccessError::SecretFile {
        flag,
        path: path.into(),
        cause: cause.to_string(),
    })
}

pub(super) fn settings(config: &ServeConfig) -> Result<AccessSettings, AccessError> {
    let administrator = |path: &PathBuf| {
        read_secret_file("--admin-secret-file", path).map(|it| Arc::new(User::administrator(it)))
    };
    let administrator = config.admin_secret_file.as_ref().map(administrator).transpose()?;
    if !config.access_control && administrator.is_some() {
        tracing::warn!("without --access-control, --admin-secret-file guards only users and rules");
    }
    let guards_users = administrator.is_some() || !config.listen.to_canonical().is_loopback();
    Ok(AccessSettings {
        is_on: config.access_control,
        guards_users,
        administrator,
        ..AccessSettings::default()
    })
}

pub(super) fn check_super_user(config: &ServeConfig, shard: &Shard) -> Result<(), AccessError> {
    match config.access_control && !shard.settings().access.has_super_user(shard.catalog()) {
        true => Err(AccessError::NoSuperUser),
        false => Ok(()),
    }
}
