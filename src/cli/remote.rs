//! The flags that all commands for a running broker share.

use super::cluster::Cluster;
use super::failure::{Failure, Outcome};
use super::table::Format;
use crate::client::{ClientError, Connection, Credentials, Tls, TlsFlags};
use crate::config;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

const NAMESRV_PORT: u16 = 9876;

#[derive(clap::Args)]
pub struct Remote {
    #[command(flatten)]
    pub format: Format,

    /// Name server; of several, separated by , or ; the first that accepts is used
    #[arg(
        short,
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_SERVER",
        hide_env_values = true,
        default_value = "127.0.0.1:9876",
        value_name = "HOST:PORT"
    )]
    server: String,

    /// Sign requests as this user
    #[arg(
        short,
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_USER",
        hide_env_values = true,
        alias = "access-key",
        value_name = "NAME"
    )]
    user: Option<String>,

    /// The user's secret. As a flag, other users of this machine can see it
    #[arg(
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_SECRET",
        hide_env_values = true,
        alias = "secret-key",
        allow_hyphen_values = true
    )]
    secret: Option<String>,

    /// A file that holds the secret; it wins over --secret
    #[arg(
        long,
        global = true,
        help_heading = "Connection",
        env = "RINGMQ_SECRET_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    secret_file: Option<PathBuf>,

    /// How long to wait for each answer
    #[arg(long, global = true, help_heading = "Connection", default_value = "10s",
          value_name = "TIME", value_parser = config::duration)]
    timeout: Duration,

    #[command(flatten)]
    tls: TlsFlags,
}

/// The settings that are needed to open a connection.
#[derive(Clone)]
pub struct Dialer {
    credentials: Option<Credentials>,
    tls: Option<Tls>,
    pub timeout: Duration,
}

impl Dialer {
    pub fn user(&self) -> Option<&str> {
        self.credentials.as_ref().map(|credentials| &*credentials.user)
    }

    pub fn connect(&self, address: &str) -> Result<Connection, ClientError> {
        Ok(Connection::connect_with(address, self.timeout, self.tls.as_ref())?
            .with_credentials(self.credentials.clone()))
    }
}

impl Remote {
    pub fn connect(&self) -> Outcome<Cluster> {
        self.connect_to(&self.server)
    }

    pub fn connect_to(&self, servers: &str) -> Outcome<Cluster> {
        let tls = self.tls.load().map_err(Failure::new)?;
        let dialer = Dialer { credentials: self.credentials()?, tls, timeout: self.timeout };
        let servers = servers.split([',', ';']).map(str::trim).filter(|text| !text.is_empty());
        Cluster::join(dialer, servers.map(with_port))
    }

    fn credentials(&self) -> Outcome<Option<Credentials>> {
        let from_file = self.secret_file.as_deref().map(read_secret).transpose()?;
        let is_set = |text: &String| !text.is_empty();
        match (self.user.clone().filter(is_set), from_file.or(self.secret.clone().filter(is_set))) {
            (Some(user), Some(secret)) => Ok(Some(Credentials { user, secret })),
            (None, None) => Ok(None),
            (Some(_), None) => Err(Failure::usage("--user needs --secret-file or RINGMQ_SECRET")),
            (None, Some(_)) => Err(Failure::usage("a secret needs --user")),
        }
    }
}

fn with_port(server: &str) -> String {
    match server.contains(':') && !server.ends_with(']') {
        true => server.into(),
        false => format!("{server}:{NAMESRV_PORT}"),
    }
}

/// A file to read; `-` is standard input.
pub fn open(path: &Path) -> Outcome<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(std::fs::File::open(path).map_err(|error| Failure::reading(path, error))?))
}

pub fn read_secret(path: &Path) -> Outcome<String> {
    config::read_secret(open(path)?).map_err(|error| Failure::reading(path, error))
}
