//! What the main thread does between the start and the signal to stop: it sends the cores their
//! ticks, and limits the memory that the kernel holds for sockets.

use super::channels::Event;
use super::shard_driver::Control;
use crate::metrics::counters;
use crate::runtime::{self, Memory, warn_rarely};
use flume::{Receiver, Sender};
use std::time::{Duration, Instant};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(25);
/// How fast sockets can fill. They are checked about once in the time that would fill their share.
const BYTES_PER_MILLISECOND: u64 = 2_500_000;
const TICK_INTERVAL: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Housekeeping<'a> {
    pub events: &'a Receiver<Event>,
    pub cores: &'a [Sender<Control>],
    pub memory: &'a Memory,
}

impl Housekeeping<'_> {
    /// Returns true once the condition holds, and false if a signal comes first.
    pub fn run_until(&mut self, mut condition: impl FnMut() -> bool) -> bool {
        let Self { events, cores, memory } = *self;
        let broadcast =
            |command: fn() -> Control| cores.iter().for_each(|core| drop(core.send(command())));
        let interval = Duration::from_millis(memory.socket_bytes as u64 / BYTES_PER_MILLISECOND);
        let interval = interval.clamp(SHORTEST_INTERVAL, TICK_INTERVAL);
        let (mut last_tick, mut last_sweep, mut pause) = (Instant::now(), Instant::now(), interval);
        while !condition() {
            if events.recv_timeout(pause).is_ok() {
                return false;
            }
            let now = Instant::now();
            // After a pause of the whole process, what clients sent meanwhile must be read first.
            if now >= last_tick + 10 * TICK_INTERVAL {
                last_sweep = now;
            }
            // A tick is sent early rather than late, since a refusal is promised within a second.
            if now + interval / 2 >= last_tick + TICK_INTERVAL {
                last_tick = now;
                broadcast(|| Control::Tick);
            }
            if now >= last_sweep + SWEEP_INTERVAL {
                last_sweep = now;
                broadcast(|| Control::CloseSilentConnections);
            }
            let count = runtime::trim_socket_memory(memory.socket_bytes);
            if count > 0 {
                counters::RESET_CONNECTIONS.add(count as u64);
                warn_rarely!(
                    count,
                    "resetting the fullest connections: sockets hold too much memory"
                );
            }
            // A long scan of the sockets that found nothing is not worth a large part of a CPU.
            pause = if count > 0 {
                interval
            } else {
                (now.elapsed() * 20).clamp(interval, TICK_INTERVAL)
            };
        }
        true
    }
}
