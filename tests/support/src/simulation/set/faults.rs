//! What a scenario can do to a set's members.

use super::Set;
use crate::simulation::{MemoryDisk, World};
use fastrand::Rng;
use futures_channel::oneshot;
use ringmq::replica::{Command, CommandError, MemberInput};

impl Set {
    /// `kill -9`. The others see its connections close, if they can hear it.
    pub fn kill(&mut self, number: usize) {
        if self.machines[number].process.take().is_some() {
            for other in (0..self.machines.len())
                .filter(|&other| !self.network.is_cut(number, other))
                .collect::<Vec<_>>()
            {
                self.tell(other, MemberInput::Disconnected(Self::address(number)));
            }
        }
        self.machines[number].disk.end_failure();
    }

    /// The others hear nothing of it.
    pub fn cut_power(&mut self, number: usize, rng: &mut Rng) {
        let machine = &mut self.machines[number];
        machine.process = None;
        machine.disk.end_failure();
        machine.disk.cut_power(rng);
    }

    pub fn replace_disk(&mut self, number: usize, disk: MemoryDisk) {
        self.kill(number);
        self.machines[number].disk = disk;
    }

    /// Nothing passes between this member and the others, either way.
    pub fn cut_off(&mut self, number: usize) {
        self.network
            .cuts
            .extend((0..self.machines.len()).flat_map(|other| [(number, other), (other, number)]));
    }

    /// The first step of SIGTERM: it hands over.
    pub fn begin_stop(&mut self, number: usize) {
        self.tell(number, MemberInput::Stopping);
    }

    pub fn command(
        &mut self,
        number: usize,
        command: Command,
    ) -> oneshot::Receiver<Result<(), CommandError>> {
        let (reply, answer) = oneshot::channel();
        self.tell(number, MemberInput::Command(command, reply));
        answer
    }
}

impl World {
    /// Makes this a world of a set. The lone broker's disk, which may hold data, becomes the first
    /// founder's. The spares are machines that may be added later. No member runs yet.
    pub fn form_set(&mut self, founders: usize, spares: usize) {
        self.kill();
        let mut set = Set::new(founders, spares, self.layout.clone());
        set.machines[0].disk = self.disk.clone();
        self.set = Some(set);
    }

    pub fn set(&mut self) -> &mut Set {
        self.set.as_mut().expect("this is a lone broker's world")
    }

    pub fn start_member(&mut self, number: usize) {
        let now = self.now();
        self.set.as_mut().unwrap().start(number, &self.config, now, &mut self.rng);
    }

    /// From now on, requests go to this member, and `disk` is its disk.
    pub fn contact(&mut self, number: usize) {
        self.set().contact = number;
        self.disk = self.set().machines[number].disk.clone();
    }

    /// Waits for a member that serves, and contacts it.
    pub fn contact_leader(&mut self) -> usize {
        self.run_until(|world| world.set().leader().is_some());
        let leader = self.set().leader().unwrap();
        self.contact(leader);
        leader
    }
}
