//! What one consumer group's members have said, kept up as each comes and goes. So no join,
//! heartbeat or leave has to look at the other members.

use super::Member;
use super::filters::FilterTable;
use super::peers::PeerLists;
use super::subgroups::TopicSets;
use crate::broker::catalog::MessageModel;

#[derive(Default)]
pub(super) struct Summary {
    pub filters: FilterTable,
    pub topic_sets: TopicSets,
    pub lists: PeerLists,
    clustering_members: usize,
    /// The catalog has been found to say the same, and nothing has changed since.
    pub is_logged: bool,
}

impl Summary {
    /// Whether two heartbeats of one client give the same summary.
    pub fn counts_alike(one: &Member, other: &Member) -> bool {
        one.consuming == other.consuming
            && one.client.address.ip() == other.client.address.ip()
            && one.client.asks_on_vip_port() == other.client.asks_on_vip_port()
    }

    pub fn add(&mut self, member: &Member) {
        self.filters.add(member);
        self.topic_sets.add(member);
        self.clustering_members += usize::from(!member.consuming.is_broadcast());
        self.note_change();
    }

    pub fn remove(&mut self, member: &Member) {
        self.filters.remove(member);
        self.topic_sets.remove(member);
        self.clustering_members -= usize::from(!member.consuming.is_broadcast());
        self.note_change();
    }

    /// Drops what has been worked out from the members and the group's settings.
    pub fn note_change(&mut self) {
        self.is_logged = false;
        self.lists.forget_subgroups();
    }

    pub fn model(&self) -> MessageModel {
        match self.clustering_members {
            0 => MessageModel::Broadcasting,
            _ => MessageModel::Clustering,
        }
    }
}
