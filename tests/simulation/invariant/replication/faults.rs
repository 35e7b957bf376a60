//! The faults of a set's run. Any number of members may crash or be cut off, but only a minority
//! loses data between two audits.

use super::super::Run;
use super::super::run::ROOMY;
use crate::harness::{MemoryDisk, Set, World};
use ringmq::replica::{Command, MemberInput};
use ringmq::store::small_file;
use std::time::Duration;

/// What a round may still do to the set's members and their data.
pub struct Allowed {
    losses: usize,
    changes_of_members: usize,
    /// Copies of the disks from the round's start.
    backups: Vec<MemoryDisk>,
    /// The member, the file's name, and its bytes with the damage.
    damaged: Vec<(usize, String, Vec<u8>)>,
}

impl Allowed {
    pub fn for_round(run: &mut Run, round: usize) -> Self {
        let is_of_members = round > 0 && run.world.rng.u8(..3) == 0;
        let set = run.world.set();
        let listed = set
            .leader()
            .and_then(|leader| set.machines[leader].status())
            .map(|it| it.members.len());
        let minority = listed.map_or(0, |listed| (listed.min(5) - 1) / 2);
        Self {
            losses: if is_of_members { 0 } else { minority },
            changes_of_members: if is_of_members { 3 } else { 0 },
            backups: set.machines.iter().map(|machine| machine.disk.copy()).collect(),
            damaged: Vec::new(),
        }
    }
}

impl Run {
    /// The leader is hit more often than the others.
    fn pick_member(&mut self) -> usize {
        let (count, leader) = (self.world.set().machines.len(), self.world.set().leader());
        leader.filter(|_| self.world.rng.bool()).unwrap_or_else(|| self.world.rng.usize(..count))
    }

    pub(super) fn set_clock_skew(&mut self, number: usize, millis: i64) {
        let before =
            std::mem::replace(&mut self.world.set().machines[number].clock_skew_millis, millis);
        let latest = self.world.now().wall + before.max(millis).max(0);
        for wait in self.model.messages.iter_mut().filter_map(|it| it.wait.as_mut()) {
            wait.was_due_at_step |= before != millis && wait.due.is_some_and(|due| due <= latest);
        }
    }

    pub(super) fn cause_fault(&mut self, allowed: &mut Allowed) {
        let (number, now) = (self.pick_member(), self.world.now().uptime);
        let keeps_long = self.world.config.store.retention.age > Duration::from_secs(3600);
        let World { rng, set: Some(set), .. } = &mut self.world else { unreachable!() };
        let (count, until) = (set.machines.len(), now + Duration::from_millis(rng.u64(..5000)));
        let event = match rng.u8(..20) {
            0 | 1 => {
                set.kill(number);
                "kills"
            }
            2 => {
                set.cut_power(number, rng);
                "power cuts"
            }
            3 => {
                (0..count).for_each(|number| set.cut_power(number, rng));
                (0..count).for_each(|number| self.start_member(number));
                "power cuts of all"
            }
            4 => {
                set.machines[number].disk.fail_after(rng.u32(..40));
                "crashes inside a disk call"
            }
            5 | 6 => {
                set.cut_off(number);
                "partitions"
            }
            7 => {
                let is_deaf = rng.bool();
                let others = (0..count).filter(|_| rng.u8(..4) > 0);
                set.network
                    .cuts
                    .extend(others.map(|it| if is_deaf { (it, number) } else { (number, it) }));
                "one-way cuts"
            }
            8 => {
                set.network.faults_in_hundred = rng.choice([2, 10, 30]).unwrap();
                "lossy networks"
            }
            9 => return self.pause(number, until),
            10 => {
                set.machines[number].disk_stalled_until = until;
                "stalled disks"
            }
            11 => {
                let disk = &set.machines[number].disk;
                // The first file that a member writes needs some room.
                if set.machines[number].status().is_none_or(|status| !status.is_ready()) {
                    return;
                }
                disk.set_capacity(disk.used() + rng.u64(96 << 10..192 << 10));
                self.model.is_disk_troubled = true;
                "full disks"
            }
            // The audit measures a message's age by one clock.
            12 if keeps_long => {
                let millis = rng.i64(-8000..8000);
                self.set_clock_skew(number, millis);
                "clock skews"
            }
            13 => {
                set.begin_stop(number);
                "hand-overs"
            }
            14 => {
                let to = Set::address(rng.usize(..count));
                drop(set.command(number, Command::Transfer(to)));
                "hand-overs"
            }
            _ if allowed.changes_of_members > 0 => return self.change_members(allowed),
            15..=17 if allowed.losses > 0 => return self.lose_data(number, allowed),
            _ => return,
        };
        self.model.count(event);
    }

    /// Sometimes it lasts until the others have a new leader, and a request is the first that the
    /// member sees afterwards.
    fn pause(&mut self, number: usize, until: Duration) {
        self.model.count("pauses");
        let is_long = self.world.rng.bool() && self.contact_if_serving(number).is_some();
        if is_long {
            self.renew_a_lock(false);
            self.run_for(50);
            self.world.set().cut_off(number);
        }
        self.world.set().machines[number].paused_until = until;
        if is_long {
            let left = until.saturating_sub(self.world.now().uptime);
            self.run_for(left.as_millis() as u64 + 1);
            if let Some(is_deposed) = self.contact_if_serving(number) {
                self.renew_a_lock(is_deposed);
            }
        }
    }

    fn change_members(&mut self, allowed: &mut Allowed) {
        let World { rng, set: Some(set), .. } = &mut self.world else { unreachable!() };
        let Some(leader) = set.leader() else { return };
        let (status, address) =
            (set.machines[leader].status().unwrap(), Set::address(rng.usize(..set.machines.len())));
        let unlisted =
            (0..set.machines.len()).map(Set::address).find(|it| status.member(it).is_none());
        let (command, event) = match unlisted.filter(|_| rng.bool() || status.members.len() < 3) {
            Some(address) => (Command::Add(address), "members added"),
            None => (Command::Remove(address), "members removed"),
        };
        allowed.changes_of_members -= 1;
        let mut answer = set.command(leader, command);
        self.in_flight.push(Box::new(move |model, _| {
            let answer = answer.try_recv();
            if answer == Ok(Some(Ok(()))) {
                model.count(event);
            }
            answer != Ok(None)
        }));
    }

    fn lose_data(&mut self, number: usize, allowed: &mut Allowed) {
        allowed.losses -= 1;
        let World { rng, set: Some(set), layout, .. } = &mut self.world else { unreachable!() };
        set.cut_power(number, rng);
        let (disk, backup) = (set.machines[number].disk.clone(), &allowed.backups[number]);
        let event = match rng.u8(..4) {
            0 => {
                set.replace_disk(number, MemoryDisk::default());
                "wiped disks"
            }
            1 => {
                let restored = backup.copy();
                restored.delete(layout.replica());
                set.replace_disk(number, restored);
                "restored backups"
            }
            _ => {
                let mut files = disk.contents();
                // A store that belongs to no set is a lone broker's, which cannot be mended.
                if !files.contains_key(layout.replica().to_str().unwrap()) {
                    return;
                }
                files.retain(|name, bytes| !bytes.is_empty() && !name.ends_with(".tmp"));
                let (name, bytes) = rng.choice(files).unwrap();
                // Another digit in the format's number is rightly taken for a later version.
                let length = bytes.len() - if name.ends_with("/format") { 2 } else { 0 };
                let base = name
                    .strip_suffix(".log")
                    .map(|stem| stem[stem.len() - 20..].parse::<u64>().unwrap());
                // Beyond this note, damage cannot be told from a torn write.
                let synced = small_file::read_synced(&disk, layout).unwrap().0;
                let vouched = base.map_or(bytes.len(), |base| {
                    (synced.saturating_sub(base) as usize).min(bytes.len())
                });
                match rng.u8(..4) {
                    0 => disk.delete(&name),
                    1 => disk.edit(&name, |bytes| bytes.truncate(rng.usize(..bytes.len()))),
                    _ => disk.edit(&name, |bytes| {
                        bytes[rng.usize(..vouched.max(30).min(length))] ^= 1 << rng.u8(..8)
                    }),
                }
                if name.ends_with(".log") || name.ends_with(".compacted") {
                    let bytes = disk.contents().remove(&name).unwrap_or_default();
                    allowed.damaged.push((number, name, bytes));
                }
                "damaged files"
            }
        };
        self.model.is_disk_troubled = true;
        self.model.count(event);
        self.start_member(number);
    }

    /// An audit's read would fail once, and only then have the file mended. Returns whether any
    /// damage was left.
    pub(super) fn report_unread_damage(&mut self, Allowed { mut damaged, .. }: Allowed) -> bool {
        let set = self.world.set();
        damaged.retain(|(number, name, bytes)| {
            set.machines[*number].disk.contents().get(name) == Some(bytes)
        });
        for (number, name, _) in &damaged {
            set.tell(*number, MemberInput::Damaged(name.into()));
        }
        !damaged.is_empty()
    }

    pub(super) fn end_a_fault(&mut self) {
        let count = self.world.set().machines.len();
        if self.world.rng.bool() {
            self.world.set().network.cuts.clear();
        }
        for number in 0..count {
            let is_chosen = self.world.rng.bool();
            let set = self.world.set();
            if is_chosen
                && set.machines[number].status().is_some_and(|it| it.is_stopping && !it.is_leader())
            {
                set.kill(number);
            }
            if is_chosen && !set.machines[number].is_running() {
                assert_eq!(set.machines[number].refusal, None);
                set.machines[number].disk.set_capacity(ROOMY);
                self.start_member(number);
            }
        }
    }
}
