//! A simulated broker that lasts from input to input, since starting one costs more than a send.

use std::cell::RefCell;
use support::simulation::World;

pub const TOPIC: &str = "orders";
/// Bounds the memory that its disk takes.
const INPUTS_IN_A_LIFE: u32 = 500;

pub fn with_broker(work: impl FnOnce(&mut World)) {
    thread_local!(static BROKER: RefCell<Option<(World, u32)>> = const { RefCell::new(None) });
    let (mut world, inputs) = BROKER.take().unwrap_or_else(|| {
        let mut world = World::start(1, |config| config.store.shards = 1);
        world.create_topic(TOPIC, 1);
        (world, 0)
    });
    work(&mut world);
    BROKER.set((inputs < INPUTS_IN_A_LIFE).then_some((world, inputs + 1)));
}
