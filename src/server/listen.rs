//! Accepts connections, and deals them out evenly to the shards' cores.

use super::ServeError;
use super::shard_driver::Control;
use flume::Sender;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

/// std asks for 128, which a fleet of clients that reconnects at once overflows.
const BACKLOG: i32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub(super) fn bind(
    address: SocketAddr,
    flag: &'static str,
) -> Result<(TcpListener, SocketAddr), ServeError> {
    let bound = TcpListener::bind(address).and_then(|listener| {
        rustix::net::listen(&listener, BACKLOG)?;
        let address = listener.local_addr()?;
        Ok((listener, address))
    });
    bound.map_err(|source| ServeError::Listen { address, flag, source })
}

#[derive(Clone)]
pub(super) struct Acceptor {
    pub cores: Vec<Sender<Control>>,
    /// Each open connection holds a clone.
    pub places: Arc<()>,
    pub max_connections: usize,
}

impl Acceptor {
    pub fn run(self, listener: &TcpListener) {
        let mut was_full = false;
        for (accepted, core) in listener.incoming().zip(self.cores.iter().cycle()) {
            let is_full = Arc::strong_count(&self.places) > self.max_connections;
            if is_full && !was_full {
                tracing::warn!(
                    limit = self.max_connections,
                    "closing new connections: too many are open"
                );
            }
            was_full = is_full;
            match accepted.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
                Ok(_) if is_full => {}
                Ok(stream) => drop(core.send(Control::Serve(stream, self.places.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    std::thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
        }
    }
}
