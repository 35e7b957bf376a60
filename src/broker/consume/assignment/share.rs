//! Divides queues among members exactly as clients do, so that both ways can mix in one group.

use super::Assigned;
use super::state::Mode;
use crate::model::QueueId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Each member takes a run of neighbouring queues.
    Runs,
    /// The queues are dealt out like cards.
    Dealt,
}

impl Strategy {
    fn owner(self, queue: u32, members: u32, queues: u32) -> u32 {
        let (each, longer_runs) = (queues / members, queues % members);
        match self {
            Self::Dealt => queue % members,
            Self::Runs if queue < longer_runs * (each + 1) => queue / (each + 1),
            Self::Runs => (queue - longer_runs) / each,
        }
    }
}

pub(super) fn of(index: u32, members: u32, queues: u32, mode: Mode, way: Strategy) -> Assigned {
    let shared_with = match mode {
        _ if queues == 0 => return Assigned::Queues(Vec::new()),
        Mode::Pull => 0,
        Mode::Pop { shared_with } if shared_with == 0 || shared_with >= members - 1 => {
            return Assigned::AnyQueue;
        }
        Mode::Pop { .. } if members > queues => {
            return Assigned::Queues(vec![QueueId(index % queues)]);
        }
        Mode::Pop { shared_with } => shared_with,
    };
    let places_behind = |queue| (way.owner(queue, members, queues) + members - index) % members;
    let taken = (0..queues).filter(|&queue| places_behind(queue) <= shared_with);
    Assigned::Queues(taken.map(QueueId).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(members: u32, queues: u32, mode: Mode, way: Strategy) -> Vec<Vec<u32>> {
        let share = |index| match of(index, members, queues, mode, way) {
            Assigned::Queues(ids) => ids.iter().map(|id| id.0).collect(),
            Assigned::AnyQueue => (0..queues).collect(),
        };
        (0..members).map(share).collect()
    }

    #[test]
    fn each_pulled_queue_has_one_member() {
        assert_eq!(shares(3, 8, Mode::Pull, Strategy::Runs), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
        assert_eq!(shares(3, 4, Mode::Pull, Strategy::Dealt), [&[0, 3][..], &[1], &[2]]);
        assert_eq!(shares(3, 2, Mode::Pull, Strategy::Runs), [&[0][..], &[1], &[]]);
    }

    #[test]
    fn no_popping_member_is_left_without_a_queue() {
        let mode = Mode::Pop { shared_with: 1 };
        assert_eq!(shares(3, 3, mode, Strategy::Runs), [[0, 1], [1, 2], [0, 2]]);
        assert_eq!(shares(3, 2, mode, Strategy::Runs), [[0], [1], [0]]);
        assert_eq!(of(1, 2, 8, mode, Strategy::Runs), Assigned::AnyQueue);
    }
}
