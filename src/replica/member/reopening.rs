//! Closes the store for a cut, a copy or a mend, and opens it again.

use super::Member;
use crate::replica::durable::NeededCopy;
use crate::replica::jobs::StoreOutcome;
use crate::replica::log::{Closing, Log};
use crate::replica::{Job, MemberOutput, Phase, ReopenJob, Reopened};
use std::path::PathBuf;
use std::time::Duration;

/// After this many failures to mend, a member asks to join anew. The members that have the missing
/// bytes may be starting too.
const TRIES_BEFORE_JOINING_ANEW: u32 = 3;
/// A store that can open is not kept closed for ever, since the set may need its vote.
const MOST_TRIES_IF_IT_OPENS: u32 = 20;
const TIMEOUTS_BETWEEN_MENDINGS: u32 = 60;

pub(super) enum Store {
    Open(Box<Log>),
    Reopening,
    /// It is tried again at this uptime.
    Closed {
        until: Duration,
    },
}

pub(super) struct Damage {
    /// The file in which a read has met it. `None` if the store does not open.
    path: Option<PathBuf>,
    failed_tries: u32,
}

impl Member {
    pub(super) fn note_damage(&mut self, path: PathBuf) {
        if self.log().is_some() && self.next_mending <= self.cx.now.uptime {
            self.damage.get_or_insert(Damage { path: Some(path), failed_tries: 0 });
            self.cx.has_news = true;
        }
    }

    /// A member with damage hands over first, and closes only if the others can do without it.
    pub(super) fn watch_damage(&mut self) {
        let Store::Open(log) = &mut self.store else { return };
        if let Some(path) = log.damaged.take() {
            return self.note_damage(path);
        }
        let (own, leader) = (self.cx.state.id, self.cx.peers.leader(self.cx.state.term));
        let is_spare = leader.is_some_and(|(_, leader)| {
            let is_in_step = |id| leader.followers.iter().any(|it| it.id == id && it.is_in_step);
            leader.membership.has_majority(|voter| voter.id != own && is_in_step(voter.id))
        });
        if self.damage.is_some() && is_spare && !log.is_leader() {
            log.close(&mut self.cx, Closing::Asked);
        }
    }

    /// For a member whose state has changed so that it has no open log.
    pub(super) fn reopen_soon(&mut self) {
        match &mut self.store {
            Store::Open(log) => log.close(&mut self.cx, Closing::Asked),
            Store::Closed { until } => *until = Duration::ZERO,
            Store::Reopening => unreachable!("the job has the state meanwhile"),
        }
        self.cx.has_news = true;
    }

    pub(super) fn close_or_reopen(&mut self) {
        let closing = match &mut self.store {
            _ if self.cx.is_saving => return,
            Store::Open(log)
                if log.closing.is_some() && log.committer.writing_since().is_none() =>
            {
                log.closing.take()
            }
            Store::Closed { until } if *until <= self.cx.now.uptime => None,
            _ => return,
        };
        match closing {
            Some(Closing::Cut(cut)) => {
                tracing::info!(
                    position = cut.start.0,
                    "cutting off frames that were never committed"
                );
                self.cx.state.cut = Some(cut);
            }
            Some(Closing::Copy(least_sequence)) => {
                tracing::info!(
                    "the leader no longer has the frames that this member lacks; copying files"
                );
                self.cx.state.copy = Some(NeededCopy { least_sequence, distrusts_files: false });
            }
            Some(Closing::DataLost(cause)) => {
                tracing::warn!("{cause}, so it joins its set anew");
                self.cx.state = self.cx.state.renounced(self.cx.rng.u64(1..));
            }
            Some(Closing::Asked) | None => {}
        }
        let leader = self.cx.peers.leader(0).map(|leader| leader.0.clone());
        let members =
            self.cx.peers.all_reachable().filter(|(_, peer)| peer.set_id == self.cx.state.set_id);
        let mut sources = Vec::from_iter(members.map(|(address, _)| address.clone()));
        // A follower's disk and network have more to spare than the leader's.
        sources.sort_by_key(|address| {
            let is_behind =
                self.cx.peers.known(address).is_some_and(|it| it.report.phase != Phase::Running);
            (is_behind, Some(address) == leader.as_ref())
        });
        let damaged = self.damage.as_ref().and_then(|damage| damage.path.clone());
        let job = ReopenJob {
            state: self.cx.state.clone(),
            sources,
            has_leader: leader.is_some(),
            damaged,
        };
        (self.store, self.has_been_in_step, self.cx.has_news) = (Store::Reopening, false, true);
        self.cx.outputs.push(MemberOutput::Job(Job::Reopen(Box::new(job))));
    }

    pub(super) fn take_reopened(&mut self, Reopened { state, outcome, mended_files }: Reopened) {
        (self.cx.state, self.cx.has_news, self.trouble) = (state, true, None);
        self.mended_files += mended_files;
        self.store = match outcome {
            StoreOutcome::Open(committer, history) => {
                (self.damage, self.new_id, self.waits_in_a_row) = (None, None, 0);
                Store::Open(Box::new(Log::open(&mut self.cx, committer, history)))
            }
            StoreOutcome::Unjoined(store) => {
                self.unjoined = Some(store);
                Store::Closed { until: Duration::MAX }
            }
            StoreOutcome::NotAdmitted => Store::Closed { until: Duration::MAX },
            StoreOutcome::Waiting(need) => {
                self.trouble = Some(format!("this member waits for {need}"));
                // A set that has just been founded has its first checkpoint in a moment.
                self.waits_in_a_row = self.waits_in_a_row.saturating_add(1);
                let sooner = self.cx.settings.election_timeout / 20 * self.waits_in_a_row.min(10);
                Store::Closed { until: self.cx.now.uptime + sooner }
            }
            StoreOutcome::Damaged(cause) => {
                self.trouble = Some(format!("{cause}, and no other member has mended it yet"));
                self.note_failure_to_mend();
                Store::Closed { until: self.cx.now.uptime + self.cx.settings.election_timeout / 2 }
            }
        };
    }

    fn note_failure_to_mend(&mut self) {
        let damage = self.damage.get_or_insert(Damage { path: None, failed_tries: 0 });
        damage.failed_tries = damage.failed_tries.saturating_add(1);
        if damage.failed_tries >= TRIES_BEFORE_JOINING_ANEW && self.new_id.is_none() {
            self.new_id = Some(self.cx.rng.u64(1..));
        }
        if damage.failed_tries >= MOST_TRIES_IF_IT_OPENS && damage.path.take().is_some() {
            self.next_mending = self.cx.after_timeouts(TIMEOUTS_BETWEEN_MENDINGS);
        }
    }
}
