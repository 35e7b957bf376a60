//! A whole broker on one thread. Nothing runs except inside a call on [`World`].
//!
//! ```ignore
//! for_seeds(20, |seed| {
//!     let mut world = World::start(seed, |config| config.store.shards = 3);
//!     world.create_topic("orders", 1);
//!     world.send(&Message::new("orders", 0, "paid").with("TAGS", "new")).unwrap();
//!     let pending = world.spawn(async move |broker| broker.delete_group("old", true).await);
//!     world.steps(5);
//!     world.power_cut();
//!     world.config.store.shards = 8;
//!     world.restart();
//!     world.advance(Duration::from_secs(60));
//!     assert_eq!(world.read_queue("orders", 0)[0].text(), "paid");
//! });
//! ```

mod content;
mod disk;
mod follower;
mod log_writer;
mod member;
mod messages;
mod process;
mod set;
mod tasks;
mod world;

pub use disk::MemoryDisk;
pub use messages::{Message, Stored};
pub use set::{Set, SetPlanted};
pub use tasks::Pending;
pub use world::{Config, Planted, World};

/// Runs a scenario for the seeds below `count`, and names the seed that fails.
pub fn for_seeds(count: u64, mut scenario: impl FnMut(u64)) {
    struct NameOnPanic(u64);
    impl Drop for NameOnPanic {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("repeat this run with SIM_SEED={}", self.0);
            }
        }
    }
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let all = 0..number("SIM_SEEDS").unwrap_or(count);
    for seed in number("SIM_SEED").map_or(all, |seed| seed..seed + 1) {
        let _guard = NameOnPanic(seed);
        scenario(seed);
    }
}
