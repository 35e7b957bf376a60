//! What a leader decides about the set: who joins, who votes, who goes, and when to hand over.

use super::Member;
use super::reopening::Store;
use crate::replica::membership::{Listed, MOST_VOTERS, Standing};
use crate::replica::peers::Peer;
use crate::replica::wire::is_plain_text;
use crate::replica::{
    Address, Command, CommandError, CommandReply, MOST_MEMBERS, MemberId, Membership, Phase,
};
use crate::store::{CommitInput, EntryKind, Room};

enum Decision {
    Done,
    Log(Membership),
    /// With the command's answer.
    HandOver(MemberId, Result<(), CommandError>),
}

fn refused(cause: String) -> Result<Decision, CommandError> {
    Err(CommandError::Refused(cause))
}

/// The kinds of the first release with replica sets. Never extend this.
fn is_known_to_every_version(kind: EntryKind) -> bool {
    matches!((kind.number, kind.version), (..=27, 1) | (11, 2 | 3))
}

impl Member {
    /// The process that runs this member now, which may not be the one at its address.
    fn peer_of(&self, member: &Listed) -> Option<&Peer> {
        self.cx.peers.reachable(&member.address).filter(|peer| peer.id == member.id)
    }

    /// Only a leader knows.
    pub(super) fn is_in_step(&self, member: &Listed) -> bool {
        let has_open_store =
            |peer: &Peer| matches!(peer.report.phase, Phase::Running | Phase::CatchingUp);
        member.id == self.cx.state.id
            || (self.peer_of(member).is_some_and(has_open_store)
                && self.leading_log().is_some_and(|log| log.has_caught_up(member.id)))
    }

    fn may_take_over(&self, member: &Listed) -> bool {
        member.standing == Standing::Voter
            && self.is_in_step(member)
            && self.peer_of(member).is_some_and(|peer| !peer.report.avoids_leading)
    }

    fn is_full(&self, member: &Listed) -> bool {
        self.peer_of(member).is_some_and(|peer| peer.report.disk.is_full)
    }

    /// The least room in the roomiest majority that this leader is part of. A voter that is away
    /// cannot stand in for a full one.
    fn majority_room(&self) -> Room {
        let voters = || self.cx.state.membership.voters();
        let mut rooms =
            Vec::from_iter(voters().filter_map(|voter| Some(self.peer_of(voter)?.report.room)));
        rooms.sort_unstable();
        rooms.into_iter().take(voters().count() / 2).max().unwrap_or_default()
    }

    fn best_successor(&self) -> Option<&Listed> {
        let log = self.leading_log()?;
        let fit = self.cx.state.membership.voters().filter(|voter| self.may_take_over(voter));
        fit.max_by_key(|voter| (!self.is_full(voter), log.matched(voter.id)))
    }

    pub(super) fn lead(&mut self) {
        let Some(log) = self.leading_log() else { return };
        let list = &self.cx.state.membership;
        let is_better =
            |it: &&Listed| self.cx.avoids_leading || (log.is_disk_full() && !self.is_full(it));
        let successor =
            self.best_successor().filter(is_better).filter(|_| log.may_hand_over(&self.cx));
        let successor = successor.map(|successor| (successor.id, successor.address.clone()));
        let room = self.majority_room();
        let open_segment = Some(log.committer.open_segment());
        let mut peers = list.members.iter().filter_map(|member| self.peer_of(member));
        let is_seal_wanted = peers.any(|peer| peer.report.wanted_seal == open_segment);
        let change =
            (successor.is_none() && log.may_change_members()).then(|| self.next_change()).flatten();
        let withheld = self.kinds_that_a_member_lacks();
        self.with_log(|log, cx| {
            log.committer.withhold(withheld);
            log.set_majority_room(room);
            if is_seal_wanted {
                log.handle(CommitInput::CheckpointNow);
            }
            if let Some((id, address)) = successor {
                tracing::info!("handing over to {address}");
                log.hand_over(cx, id);
            }
            change.and_then(|change| log.change_members(cx, change));
        });
    }

    /// Also a member that is away counts, with the version that it had when it was last heard. One that
    /// this process has never heard may have the oldest.
    fn kinds_that_a_member_lacks(&self) -> Vec<EntryKind> {
        let members = self.cx.state.membership.members.iter();
        let others = members.filter(|it| it.id != self.cx.state.id && it.id != 0);
        let heard = Vec::from_iter(others.map(|it| self.cx.peers.known(&it.address)));
        let is_lacking = |kind: &EntryKind| {
            let knows = |peer: &Peer| peer.report.kinds.contains(kind);
            heard.iter().any(|peer| !peer.map_or(is_known_to_every_version(*kind), knows))
        };
        self.cx.settings.kinds.iter().copied().filter(is_lacking).collect()
    }

    /// The change that the set makes by itself, if one is due.
    fn next_change(&self) -> Option<Membership> {
        let old = &self.cx.state.membership;
        let mut new = Membership { outgoing: Vec::new(), ..old.clone() };
        let is_due = !old.outgoing.is_empty() || self.admit(&mut new) || self.promote(&mut new);
        let voters = new.voters().count();
        new.is_forming &= voters < new.newest().count().min(MOST_VOTERS);
        (is_due || new.is_forming != old.is_forming).then_some(new)
    }

    /// Lists a new id at an address that the set knows, or drops one that its member has not taken up.
    fn admit(&self, list: &mut Membership) -> bool {
        for (address, peer) in self.cx.peers.all_reachable() {
            let Some(newest) = list.at(address).filter(|newest| newest.id != peer.id) else {
                continue;
            };
            let is_listed = list.find(peer.id).is_some();
            let is_abandoned = is_listed
                && newest.standing == Standing::Learner
                && peer.report.phase == Phase::Running;
            if is_abandoned || (peer.report.wants_admission && !is_listed) {
                list.members.retain(|it| it.address != *address || it.standing == Standing::Voter);
                let learner =
                    Listed { id: peer.id, address: address.clone(), standing: Standing::Learner };
                list.members.extend((!is_abandoned).then_some(learner));
                return true;
            }
        }
        false
    }

    /// Gives a learner that has caught up a vote. If it replaces a voter, both happen in a joint change.
    fn promote(&self, list: &mut Membership) -> bool {
        let replaced = |learner: &Listed| {
            list.voters().find(|it| it.address == learner.address).map(|it| it.id)
        };
        let has_place =
            |learner: &Listed| replaced(learner).is_some() || list.voters().count() < MOST_VOTERS;
        let ready =
            list.with_standing(Standing::Learner).find(|it| self.is_in_step(it) && has_place(it));
        let Some((id, replaced)) = ready.map(|learner| (learner.id, replaced(learner))) else {
            return false;
        };
        if replaced.is_some() {
            list.outgoing = list.voters().map(|voter| voter.id).collect();
            list.members.retain(|member| Some(member.id) != replaced);
        }
        list.members
            .iter_mut()
            .filter(|it| it.id == id)
            .for_each(|it| it.standing = Standing::Voter);
        true
    }

    pub(super) fn take_command(&mut self, command: Command, reply: CommandReply) {
        let decision = self.decide(command);
        let answer = match (decision, &mut self.store) {
            (Ok(Decision::Log(new)), Store::Open(log)) => {
                match log.change_members(&mut self.cx, new) {
                    Some(sequence) => return self.command = Some((sequence, reply)),
                    None => Err(CommandError::Busy),
                }
            }
            (Ok(Decision::HandOver(to, answer)), Store::Open(log)) => {
                log.hand_over(&mut self.cx, to);
                answer
            }
            (other, _) => other.map(drop),
        };
        let _ = reply.send(answer);
    }

    pub(super) fn answer_command(&mut self) {
        let (is_leader, applied) =
            (self.leading_log().is_some(), self.cx.state.membership.sequence);
        if let Some((_, reply)) = self.command.take_if(|it| !is_leader || it.0 <= applied) {
            let _ = reply.send(if is_leader { Ok(()) } else { Err(CommandError::NotLeader) });
        }
    }

    fn decide(&self, command: Command) -> Result<Decision, CommandError> {
        let log = self.leading_log().ok_or(CommandError::NotLeader)?;
        let list = &self.cx.state.membership;
        if !log.may_change_members() || !list.outgoing.is_empty() || self.command.is_some() {
            return Err(CommandError::Busy);
        }
        match command {
            Command::Add(address) if list.at(&address).is_some() => Ok(Decision::Done),
            Command::Add(address) if address.is_empty() || !is_plain_text(&address) => {
                refused("a member's address is a host and a port".into())
            }
            Command::Add(_) if list.newest().count() >= MOST_MEMBERS => {
                refused(format!("a set has at most {MOST_MEMBERS} members; remove one first"))
            }
            Command::Add(address) => {
                let mut new = list.clone();
                new.members.push(Listed { id: 0, address, standing: Standing::Invited });
                Ok(Decision::Log(new))
            }
            Command::Remove(address) => self.decide_removal(&address),
            Command::Transfer(address) if address == self.cx.settings.address => Ok(Decision::Done),
            Command::Transfer(address) => match list.at(&address) {
                Some(member) if self.may_take_over(member) => {
                    Ok(Decision::HandOver(member.id, Ok(())))
                }
                Some(_) => refused(format!(
                    "{address} cannot lead: it must vote, be in step, and have a sound store and clock"
                )),
                None => refused(format!("{address} is no member of this set")),
            },
        }
    }

    fn decide_removal(&self, address: &Address) -> Result<Decision, CommandError> {
        let old = &self.cx.state.membership;
        let mut new = old.clone();
        new.members.retain(|member| member.address != *address);
        if new.members.len() == old.members.len() {
            return Ok(Decision::Done);
        }
        if !new.has_majority(|voter| self.is_in_step(voter)) {
            return refused(format!(
                "without {address}, no majority of the voters would be in step"
            ));
        }
        if *address != self.cx.settings.address {
            return Ok(Decision::Log(new));
        }
        let successor = self.best_successor().ok_or(CommandError::Busy)?;
        Ok(Decision::HandOver(successor.id, Err(CommandError::NotLeader)))
    }
}
