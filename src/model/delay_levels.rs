//! The delays that a message can ask for by number.

use std::sync::Arc;
use std::time::Duration;

/// RocketMQ's levels 1 to 18.
const DEFAULT_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// The delay of each level. The list is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DelayLevels(Arc<[Duration]>);

impl Default for DelayLevels {
    fn default() -> Self {
        Self(DEFAULT_SECONDS.map(Duration::from_secs).into())
    }
}

impl DelayLevels {
    /// `None` for an empty list.
    pub fn new(delays: Vec<Duration>) -> Option<Self> {
        (!delays.is_empty()).then(|| Self(delays.into()))
    }

    /// Levels count from 1, and one beyond the last means the last.
    pub fn delay(&self, level: u64) -> Duration {
        self.0[level.clamp(1, self.0.len() as u64) as usize - 1]
    }

    pub fn all(&self) -> &[Duration] {
        &self.0
    }
}
