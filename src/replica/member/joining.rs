//! How a broker comes to belong to a set: it founds one, or an existing one admits it.

use super::Member;
use super::reopening::Store;
use crate::replica::durable::NeededCopy;
use crate::replica::jobs::UnjoinedStore;
use crate::replica::membership::{Listed, Standing};
use crate::replica::{Address, DurableState, MemberOutput, Membership};
use crate::store::commit_log::frame::LONE_EPOCH;
use std::collections::BTreeSet;

impl Member {
    /// Whether it asks a leader to list a new id.
    pub(super) fn wants_admission(&self) -> bool {
        let state = &self.cx.state;
        let may_be_replaced =
            state.has_joined() || self.unjoined.is_some_and(|store| self.is_replaceable(store));
        self.new_id.is_some() || (state.admitted_at.is_none() && may_be_replaced)
    }

    /// The set of a peer that belongs to one.
    pub(super) fn existing_set(&self) -> Option<(&Address, u64)> {
        let sets = self.cx.peers.all_reachable().map(|(address, peer)| (address, peer.set_id));
        sets.filter(|found| found.1 != 0)
            .max_by_key(|found| self.cx.settings.peers.contains(found.0))
    }

    fn is_replaceable(&self, store: UnjoinedStore) -> bool {
        !store.has_data || self.existing_set().is_some_and(|found| found.1 == store.set_id)
    }

    pub(super) fn found_or_join(&mut self) {
        if matches!(self.store, Store::Reopening) {
            return;
        }
        if let Some(store) = self.unjoined {
            match self.existing_set() {
                Some((address, _)) if !self.is_replaceable(store) => {
                    let cause = format!(
                        "{address} belongs to a replica set, and this data folder holds messages that \
                         are not that set's; joining would replace them. Move them away, or choose \
                         an empty --data-dir"
                    );
                    return self.cx.outputs.push(MemberOutput::Refuse(cause));
                }
                Some(_) => {}
                None => return self.found_if_chosen(store),
            }
        }
        let Some((_, leader)) = self.cx.peers.leader(0) else { return };
        let (state, list) = (&self.cx.state, &leader.membership);
        let id = self.new_id.unwrap_or(state.id);
        let is_ours = state.set_id == list.set_id
            || self.unjoined.is_some_and(|store| !store.has_data || store.set_id == list.set_id);
        if is_ours && self.wants_admission() && list.find(id).is_some() {
            tracing::info!("the set has admitted this member; copying its store");
            // The change has committed without this member, so the set does not need its old promises.
            self.cx.state = DurableState {
                set_id: list.set_id,
                admitted_at: Some(list.sequence),
                membership: list.clone(),
                copy: Some(NeededCopy { least_sequence: 0, distrusts_files: true }),
                ..DurableState::new(id)
            };
            (self.unjoined, self.damage, self.new_id) = (None, None, None);
            self.reopen_soon();
        } else if state.admitted_at.is_some_and(|at| at < list.sequence)
            && list.find(state.id).is_none()
        {
            tracing::warn!("the set no longer lists this member");
            self.cx.state =
                state.renounced(self.new_id.take().unwrap_or_else(|| self.cx.rng.u64(1..)));
            self.damage = None;
            self.reopen_soon();
        }
    }

    /// The member that is to found the set and whether it has data, or why there is none yet.
    pub(super) fn choose_founder(&self, own: UnjoinedStore) -> Result<(Address, bool), String> {
        let settings = &self.cx.settings;
        let mut with_data = Vec::from_iter(own.has_data.then_some(&settings.address));
        let (mut silent, mut is_order_same) = (Vec::new(), true);
        for address in settings.peers.iter().filter(|&address| *address != settings.address) {
            // One that knows this folder's new id has answered since the folder was made or wiped.
            let peer =
                self.cx.peers.reachable(address).filter(|it| it.knows_us_as == self.cx.state.id);
            let Some(report) = peer.and_then(|peer| peer.report.founder.as_ref()) else {
                silent.push(&**address);
                continue;
            };
            if BTreeSet::from_iter(&report.peers) != BTreeSet::from_iter(&settings.peers) {
                return Err(format!("{address} has other --peers: {}", report.peers.join(",")));
            }
            is_order_same &= report.peers == settings.peers;
            with_data.extend(report.has_data.then_some(address));
        }
        let first =
            if is_order_same { settings.peers.first() } else { settings.peers.iter().min() };
        match with_data[..] {
            _ if !silent.is_empty() => {
                Err(format!("founding the set waits for {}", silent.join(", ")))
            }
            [] => Ok((first.expect("this member is listed").clone(), false)),
            [only] => Ok((only.clone(), true)),
            [one, other, ..] => Err(format!(
                "{one} and {other} both hold data, and only one store can found a set; empty the other folder"
            )),
        }
    }

    fn found_if_chosen(&mut self, own: UnjoinedStore) {
        let (address, id) = (self.cx.settings.address.clone(), self.cx.state.id);
        let Some((_, has_data)) = self.choose_founder(own).ok().filter(|it| it.0 == address) else {
            return;
        };
        let Some(end) = own.end else {
            let cause = "the store is damaged; run `ringmq store repair` before it founds a set";
            return self.cx.outputs.push(MemberOutput::Refuse(cause.into()));
        };
        let list = |peer: &Address| match *peer == address {
            true => Listed { id, address: peer.clone(), standing: Standing::Voter },
            false => Listed { id: 0, address: peer.clone(), standing: Standing::Invited },
        };
        let (set_id, members) =
            (self.cx.rng.u64(1..), self.cx.settings.peers.iter().map(list).collect());
        tracing::info!("founding a replica set");
        self.cx.state = DurableState {
            set_id,
            admitted_at: Some(0),
            term: LONE_EPOCH,
            membership: Membership {
                set_id,
                members,
                is_forming: !has_data,
                ..Membership::default()
            },
            founded_at: end,
            committed: end,
            ..DurableState::new(id)
        };
        self.unjoined = None;
        self.reopen_soon();
    }
}
