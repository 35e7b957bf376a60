//! `kill -9` under load. `tests/clients/replication` has the long form.

use super::files::assert_equal_logs;
use super::load::Load;
use rustix::process::Signal;
use support::Set;

#[test]
fn killing_every_member_at_once_loses_nothing_acknowledged() {
    let mut set = Set::start(3, &[]);
    let mut load = Load::start(&set, "orders");
    for _ in 0..3 {
        load.wait_for_acks(fastrand::usize(6..18));

        set.members.iter_mut().for_each(|member| member.signal(Signal::KILL));
        set.members.iter_mut().for_each(|member| _ = member.wait_for_exit());
        set.start_all();

        load.audit(&set[set.leader()]);
    }
    load.stop();
    load.audit(&set[set.leader()]);
    assert_equal_logs(&mut set);
}

#[test]
fn five_members_outlive_two_leaders() {
    let mut set = Set::start(5, &[]);
    let mut load = Load::start(&set, "orders");
    for _ in 0..2 {
        load.wait_for_acks(10);

        set.kill_leader();
    }
    load.wait_for_acks(10);
    load.stop();
    load.audit(&set[set.leader()]);
    assert_equal_logs(&mut set);
}
