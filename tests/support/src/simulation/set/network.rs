//! The messages on their way between members. They go as bytes, through the real codec.

use bytes::Bytes;
use fastrand::Rng;
use ringmq::replica::wire::{self, LENGTH_BYTES, Message};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default)]
pub struct Network {
    /// The pairs of sender and receiver between which nothing arrives.
    pub cuts: BTreeSet<(usize, usize)>,
    /// Of a hundred messages, how many are lost, doubled or late.
    pub faults_in_hundred: u8,
    /// By the time of arrival and the order of sending.
    in_transit: BTreeMap<(Duration, u64), (usize, usize, Bytes)>,
    /// When the last message of each link arrives. As in TCP, the next one waits for it.
    arrivals: BTreeMap<(usize, usize, bool), Duration>,
    sent: u64,
}

impl Network {
    pub fn is_cut(&self, from: usize, to: usize) -> bool {
        self.cuts.contains(&(from, to))
    }

    pub(super) fn send(
        &mut self,
        from: usize,
        to: usize,
        message: &Message,
        now: Duration,
        rng: &mut Rng,
    ) {
        if self.is_cut(from, to) {
            return;
        }
        let bytes = Bytes::from(message.encode().concat());
        let in_order = self.arrivals.entry((from, to, message.is_append())).or_default();
        *in_order = (now + Duration::from_micros(rng.u64(20..1000))).max(*in_order);
        let late = now
            + Duration::from_millis(rng.choice([10, 300, 4000]).map(|it| rng.u64(..it)).unwrap());
        let arrivals = match (rng.u8(..100) < self.faults_in_hundred).then(|| rng.u8(..3)) {
            None => vec![*in_order],
            Some(0) => vec![],
            Some(1) => vec![late],
            Some(_) => vec![*in_order, late],
        };
        for arrival in arrivals {
            self.sent += 1;
            self.in_transit.insert((arrival, self.sent), (from, to, bytes.clone()));
        }
    }

    pub(super) fn next_arrival(&self) -> Duration {
        self.in_transit.first_key_value().map_or(Duration::MAX, |first| first.0.0)
    }

    /// A message that has arrived, and its receiver.
    pub(super) fn receive(&mut self, now: Duration) -> Option<(usize, Message)> {
        while self.next_arrival() <= now {
            let (from, to, mut bytes) = self.in_transit.pop_first()?.1;
            if !self.is_cut(from, to) {
                return Some((
                    to,
                    wire::decode(bytes.split_off(LENGTH_BYTES)).expect("a member sent it"),
                ));
            }
        }
        None
    }
}
