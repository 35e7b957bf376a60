//! The real store and broker logic on one thread, from a seed, over a disk that loses what is not
//! synced. Each module is a set of scenarios, which run on the harness in `tests/support`.
//!
//! `SIM_SEED=7` runs one seed of the seeded scenarios, and `SIM_SEEDS=5000` a longer search.

use support::simulation as harness;

mod basics;
mod clock;
mod crafted;
mod crashes;
mod damage;
mod dedup;
mod fairness;
mod filters;
mod invariant;
mod leases;
mod locks;
mod membership;
mod message_types;
mod pop;
mod pop_model;
mod recovery;
mod repair;
mod retention;
mod retries;
mod space;
mod static_topics;
mod timers;
mod together;
mod transactions;
