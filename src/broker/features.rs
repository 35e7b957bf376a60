//! The one list of the broker's features.
//!
//! A line gives a feature's name, its state and its service, with `()` for a part that it lacks.
//! Everything that goes through all features is made from this list, so none can be left out of a
//! checkpoint, a deletion or the deadlines. Calls are made in the order of the list.

use super::admin::stats::TrafficCleanup;
use super::catalog::{Catalog, CatalogChanges};
use super::consume::assignment::Modes;
use super::consume::locks::{LockState, Locks};
use super::consume::progress::{Progress, ProgressState};
use super::consume::pull::Pulls;
use super::membership::Membership;
use super::produce::dedup::{Dedup, DedupState};
use super::produce::send::Sends;
use super::produce::timers::{TimerState, Timers};
use super::produce::transactions::{TransactionState, Transactions};
use super::retention::{Retention, RetentionState};
use super::state::{Applied, Committed, Events, KindInfo, Replicated, Scope};
use super::{Context, Event, Service};
use crate::model::RunningMillis;
use crate::store::{LivePositions, Snapshot};
use std::time::Duration;

/// Defines `FeatureStates` and `Services`, which pass each call on to every feature.
macro_rules! features {
    ($($name:ident: $state:ty, $service:ty;)*) => {
        #[derive(Default)]
        pub(super) struct FeatureStates {
            $(pub $name: $state,)*
        }

        impl FeatureStates {
            pub const KINDS: &[&[KindInfo]] = &[$(<$state as Replicated>::KINDS,)*];

            #[inline]
            pub fn apply(&mut self, entry: &Committed<'_>, events: &mut Events) -> Applied {
                $(Replicated::apply(&mut self.$name, entry, events)?;)*
                Ok(())
            }

            pub fn snapshots(&self, catalog: &Catalog, time: RunningMillis) -> Vec<Snapshot> {
                vec![$(Replicated::snapshot(&self.$name, catalog, time),)*]
            }

            pub fn remove(&mut self, scope: Scope<'_>, events: &mut Events) {
                $(Replicated::remove(&mut self.$name, scope, events);)*
            }

            pub fn live_positions(&self) -> Vec<LivePositions> {
                vec![$(Replicated::live_positions(&self.$name),)*]
            }
        }

        pub(super) struct Services {
            $(pub $name: $service,)*
        }

        impl Service for Services {
            fn start(cx: &mut Context<'_>) -> Self {
                Self { $($name: Service::start(cx),)* }
            }

            fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
                $(Service::on_event(&mut self.$name, cx, event);)*
            }

            fn publish_usage(&self, cx: &Context<'_>) {
                $(Service::publish_usage(&self.$name, cx);)*
            }

            fn next_deadline(&self, cx: &Context<'_>) -> Option<Duration> {
                [$(Service::next_deadline(&self.$name, cx),)*].into_iter().flatten().min()
            }

            fn tick(&mut self, cx: &mut Context<'_>) {
                $(Service::tick(&mut self.$name, cx);)*
            }
        }
    };
}

features! {
    catalog_changes: (), CatalogChanges;
    membership: (), Membership;
    traffic: (), TrafficCleanup;
    sends: (), Sends;
    dedup: DedupState, Dedup;
    timers: TimerState, Timers;
    transactions: TransactionState, Transactions;
    pulls: (), Pulls;
    progress: ProgressState, Progress;
    retention: RetentionState, Retention;
    locks: LockState, Locks;
    modes: Modes, ();
}
