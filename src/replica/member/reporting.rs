//! What a member tells the others, and its own process, about itself and the set.

use super::{MOST_CLOCK_SKEW_MILLIS, Member};
use crate::replica::context::TICKS_PER_ELECTION_TIMEOUT;
use crate::replica::membership::{Listed, Standing};
use crate::replica::wire::{Body, FollowerProgress, FounderReport, LeaderReport, Report};
use crate::replica::{Address, DiskUse, MemberOutput, MemberStatus, Phase, Role, SetStatus};
use std::collections::BTreeSet;

const TICKS_PER_REPORT: u32 = TICKS_PER_ELECTION_TIMEOUT / 4;

impl Member {
    fn phase(&self) -> Phase {
        let state = &self.cx.state;
        match self.log() {
            Some(_) if self.has_been_in_step => Phase::Running,
            Some(_) => Phase::CatchingUp,
            None if !state.has_joined() && self.existing_set().is_none() => Phase::Founding,
            None if state.admitted_at.is_none() => Phase::Joining,
            None if state.is_copying() => Phase::Copying,
            None if self.damage.is_some() => Phase::Mending,
            None => Phase::CatchingUp,
        }
    }

    fn disk_use(&self) -> DiskUse {
        let is_full = self.log().is_some_and(|log| log.is_disk_full());
        DiskUse { used: self.space.used, available: self.space.available, is_full }
    }

    fn own_leader_report(&self) -> Option<LeaderReport> {
        let (log, state) = (self.leading_log()?, &self.cx.state);
        let progress = |member: &Listed| FollowerProgress {
            is_in_step: self.is_in_step(member),
            ..log.progress_of(member.id)
        };
        Some(LeaderReport {
            term: state.term,
            is_serving: log.is_serving(),
            running: log.committer.clock().running(self.cx.now),
            membership: state.membership.clone(),
            followers: state.membership.members.iter().map(progress).collect(),
        })
    }

    /// Publishes the status, and tells the others if that is due.
    pub(super) fn report(&mut self, is_tick: bool) {
        let has_news = std::mem::take(&mut self.cx.has_news);
        let own = self.own_leader_report();
        let heard =
            || self.cx.peers.leader(self.cx.state.term).map(|it| (it.0.clone(), it.1.clone()));
        let leader = own.clone().map(|own| (self.cx.settings.address.clone(), own)).or_else(heard);
        let phase = self.phase();
        if let Some((_, leader)) = &leader {
            self.elections += u64::from(leader.term > self.last_led_term);
            self.last_led_term = self.last_led_term.max(leader.term);
            // A new leader knows of nobody's progress for a moment, so this is not taken back.
            let is_in_step = |it: &FollowerProgress| it.id == self.cx.state.id && it.is_in_step;
            self.has_been_in_step |=
                self.log().is_some() && leader.followers.iter().any(is_in_step);
        }
        if has_news
            || phase != self.phase()
            || (is_tick && self.ticks.is_multiple_of(TICKS_PER_REPORT))
        {
            self.send_reports(own);
        }
        let status = self.status(leader);
        self.log_lasting(&status.problems);
        self.cx.outputs.push(MemberOutput::Status(Box::new(status)));
    }

    /// Most problems are steps of a founding or a join, which pass in a moment.
    fn log_lasting(&mut self, problems: &BTreeSet<String>) {
        self.problems.retain(|known, _| problems.contains(known));
        for problem in problems {
            let due =
                self.problems.entry(problem.clone()).or_insert(Some(self.cx.after_timeouts(2)));
            if due.take_if(|due| *due <= self.cx.now.uptime).is_some() {
                tracing::warn!("{problem}");
            }
        }
    }

    fn send_reports(&mut self, leader: Option<LeaderReport>) {
        let settings = &self.cx.settings;
        let founder = |has_data| FounderReport { peers: settings.peers.clone(), has_data };
        let report = Report {
            profile: settings.profile.clone(),
            kinds: settings.kinds.clone(),
            wall: self.cx.now.wall,
            phase: self.phase(),
            disk: self.disk_use(),
            room: self.log().map(|log| log.own_room).unwrap_or_default(),
            is_stopping: self.is_stopping,
            avoids_leading: self.cx.avoids_leading,
            wants_admission: self.wants_admission(),
            wanted_seal: self.log().and_then(|log| log.committer.wanted_seal()),
            founder: self.unjoined.map(|store| founder(store.has_data)),
            leader,
        };
        // Once it is in step, the log's list rules, and `--peers` may name members that have gone.
        let configured = settings.peers.iter().filter(|_| !self.has_been_in_step);
        let listed = self.cx.state.membership.members.iter().map(|member| &member.address);
        let heard = self.cx.peers.all_reachable().map(|(address, _)| address);
        let mut receivers = BTreeSet::from_iter(configured.chain(listed).chain(heard).cloned());
        receivers.remove(&settings.address);
        let from = self.new_id.unwrap_or(self.cx.state.id);
        for address in receivers {
            let to = self.cx.peers.known(&address).map_or(0, |peer| peer.id);
            self.cx.send(address, [from, to], Body::Report(Box::new(report.clone())), Vec::new());
        }
    }

    fn member_status(
        &self,
        member: &Listed,
        leader: Option<&(Address, LeaderReport)>,
    ) -> MemberStatus {
        let address = member.address.clone();
        let progress =
            leader.and_then(|it| it.1.followers.iter().find(|it| it.id == member.id && it.id != 0));
        let is_leader = leader.is_some_and(|leader| leader.0 == address);
        let (known, is_own) = (self.cx.peers.known(&address), address == self.cx.settings.address);
        let report = known.map(|peer| &peer.report);
        let other = MemberStatus {
            role: match member.standing {
                _ if is_leader => Role::Leader,
                Standing::Voter => Role::Follower,
                Standing::Learner => Role::Learner,
                Standing::Invited => Role::Invited,
            },
            is_reachable: self.cx.peers.reachable(&address).is_some(),
            is_in_step: progress.is_some_and(|it| it.is_in_step),
            is_stopping: report.is_some_and(|it| it.is_stopping),
            lag_bytes: if is_leader { Some(0) } else { progress.and_then(|it| it.lag_bytes) },
            phase: report.map(|it| it.phase),
            profile: report.map(|it| it.profile.clone()),
            disk: report.map(|it| it.disk),
            clock_skew_millis: known.map(|peer| peer.clock_skew_millis),
            address,
        };
        if !is_own {
            return other;
        }
        MemberStatus {
            is_reachable: true,
            is_stopping: self.is_stopping,
            phase: Some(self.phase()),
            profile: Some(self.cx.settings.profile.clone()),
            disk: Some(self.disk_use()),
            clock_skew_millis: Some(0),
            ..other
        }
    }

    fn status(&self, leader: Option<(Address, LeaderReport)>) -> SetStatus {
        let (state, settings) = (&self.cx.state, &self.cx.settings);
        let told = leader.as_ref().map(|leader| &leader.1.membership);
        let list = told
            .filter(|told| told.sequence >= state.membership.sequence)
            .unwrap_or(&state.membership);
        let invited = |address: &Address| Listed {
            id: 0,
            address: address.clone(),
            standing: Standing::Invited,
        };
        let members = match list.members.is_empty() {
            true => Vec::from_iter(settings.peers.iter().map(invited)),
            false => list.newest().cloned().collect(),
        };
        let clock_skew_millis = self.cx.peers.own_clock_skew_millis();
        let mut problems = BTreeSet::from_iter(self.trouble.clone());
        let mut note =
            |applies: bool, problem: &str| problems.extend(applies.then(|| problem.to_owned()));
        note(
            clock_skew_millis.unsigned_abs() > MOST_CLOCK_SKEW_MILLIS,
            "this member's clock is more than 5 s from the majority's, so it leads only if no other can",
        );
        note(list.is_forming, "the set serves nothing until all its founders vote");
        note(
            !list.is_forming && list.voters().count() == 1,
            "only one member votes, so what is acknowledged has one copy",
        );
        note(
            !list.is_forming && list.voters().count() == 2,
            "only two members vote, so the set stops if either does",
        );
        note(
            self.phase() == Phase::Joining
                && told.is_some_and(|list| list.at(&settings.address).is_none()),
            &format!(
                "the set does not list this member; run `ringmq cluster add {}`",
                settings.address
            ),
        );
        note(
            self.phase() == Phase::Joining && told.is_none(),
            "this member waits for a leader to admit it; a set that has lost its majority needs `ringmq store detach`",
        );
        let founding = self.unjoined.filter(|_| self.phase() == Phase::Founding);
        problems.extend(founding.and_then(|store| self.choose_founder(store).err()));
        SetStatus {
            address: settings.address.clone(),
            set_id: state.set_id,
            phase: self.phase(),
            is_stopping: self.is_stopping,
            term: leader.as_ref().map_or(state.term, |leader| leader.1.term).into(),
            members: members
                .iter()
                .map(|member| self.member_status(member, leader.as_ref()))
                .collect(),
            leader: leader
                .as_ref()
                .filter(|leader| leader.1.is_serving)
                .map(|leader| leader.0.clone()),
            problems,
            clock_skew_millis,
            elections: self.elections,
            copied_bytes: 0,
            mended_files: self.mended_files,
        }
    }
}
