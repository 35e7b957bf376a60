//! The broker's part in a backup: it says what the store consists of, and reads pieces of its files.

use super::{Broker, BrokerError, BrokerResult};
use crate::store::Refusal;
use crate::store::backup::Listing;
use crate::wire::backup::Piece;

/// An attempt fails only if the log enters an unforeseen segment while it runs.
const ATTEMPTS: usize = 5;

impl Broker {
    /// The listing covers all that was acknowledged before the call. `set_id` is `None` on a lone
    /// broker.
    pub async fn list_for_backup(&self, set_id: Option<u64>) -> BrokerResult<Listing> {
        // In a replica set this proves that no later leader has acknowledged more. A store that is
        // full can still be backed up.
        match self.wait_for_all_appends().await {
            Ok(()) | Err(BrokerError::Refused(Refusal::DiskFull)) => {}
            Err(error) => return Err(error),
        }
        for _ in 0..ATTEMPTS {
            // The files come first. The log must reach past every entry that made retention drop
            // one, or the backup could lack both a timer and its release.
            let files = self.read_on(self.home(), |_, cx| cx.store.files_for_backup()).await?;
            let applied = self.query_all(|_, cx| cx.store.applied()).await?;
            let end = applied.into_iter().max().unwrap_or_default();
            if let Some(listing) = files.up_to(end, &self.settings().broker_name, set_id) {
                return Ok(listing);
            }
        }
        Err(BrokerError::busy("the log's files change too fast to be listed"))
    }

    /// `None` if the file is gone, too short or unreadable.
    pub async fn read_for_backup(&self, piece: Piece) -> BrokerResult<Option<Vec<u8>>> {
        self.read_on(self.home(), move |_, cx| cx.store.read_for_backup(piece)).await
    }
}
