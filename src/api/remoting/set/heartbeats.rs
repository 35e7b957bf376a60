//! Keeps a connection's last heartbeat. A new leader knows no group's members, and a client would
//! tell it only after up to 30 s.

use crate::api::adapter::SILENCE_LIMIT;
use crate::model::Tenure;
use crate::runtime::{Lease, Pool};
use crate::wire::codes::request as code;
use std::time::Instant;

const MOST_BYTES: usize = 256 << 10;
const MOST_FRAMES: usize = 64;

#[derive(Default)]
pub(in crate::api::remoting) struct KeptHeartbeat {
    kept: Option<Kept>,
    /// The last of this member's own tenures whose services have had it.
    pub(super) known_in: Option<Tenure>,
}

struct Kept {
    /// The heartbeat, and then the requests by which the client has left groups since.
    frames: Vec<Vec<u8>>,
    heard: Instant,
    memory: Lease,
}

impl KeptHeartbeat {
    /// For any request that a leader has answered with success.
    pub(super) fn note(&mut self, request_code: i32, frame: &[u8], pool: &'static Pool) {
        match request_code {
            code::HEARTBEAT => {
                let (heard, memory) = (Instant::now(), pool.empty_lease());
                self.kept = Some(Kept { frames: Vec::new(), heard, memory });
            }
            code::UNREGISTER => {}
            _ => return,
        }
        // A part of the frames would bring back a member that has left, so all are dropped.
        self.kept.take_if(|kept| {
            let bytes = kept.memory.amount() + frame.len();
            kept.frames.push(frame.to_vec());
            bytes > MOST_BYTES || kept.frames.len() > MOST_FRAMES || !kept.memory.grow_to(bytes)
        });
    }

    /// What a new leader is to be given, each frame after the answer to the one before. There are
    /// none once any leader would have forgotten the client.
    pub(super) fn frames(&self) -> &[Vec<u8>] {
        let fresh = self.kept.as_ref().filter(|kept| kept.heard.elapsed() < SILENCE_LIMIT);
        fresh.map_or(&[], |kept| &kept.frames)
    }
}
