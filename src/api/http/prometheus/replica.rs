//! The metrics that only a member of a replica set has.

use super::exposition::{Exposition, Value};
use crate::metrics::Metrics;
use crate::metrics::counters::RELAYED_REQUESTS;
use crate::replica::SetStatus;

pub(super) fn write(out: &mut Exposition, set: &SetStatus, metrics: &Metrics) {
    let voters = || set.members.iter().filter(|member| member.role.votes());
    out.gauge("ringmq_replica_is_leader", "1 while this member leads").value(set.is_leader());
    out.gauge("ringmq_replica_has_leader", "1 while this member knows of a leader")
        .value(set.leader.is_some());
    out.gauge("ringmq_replica_term", "Raft's term").value(set.term);
    out.gauge("ringmq_replica_voters", "Members that vote").value(voters().count());
    out.gauge("ringmq_replica_voters_in_step", "Voters that answer and have nearly all of the log")
        .value(voters().filter(|member| member.is_in_step).count());
    let lags = out.gauge("ringmq_replica_lag_bytes", "How far a member is behind the leader");
    for member in &set.members {
        member.lag_bytes.into_iter().for_each(|it| lags.sample(&[("member", &member.address)], it));
    }
    out.histogram("ringmq_replica_commit_seconds", "From starting a frame until a majority has it")
        .value(&metrics.totals().commits);
    out.counter("ringmq_replica_elections_total", "New leaders or terms that this member has seen")
        .value(set.elections);
    out.counter(RELAYED_REQUESTS.name, RELAYED_REQUESTS.help).value(RELAYED_REQUESTS.get());
    out.counter("ringmq_replica_copied_bytes_total", "Bytes of files copied from other members")
        .value(set.copied_bytes);
    out.counter("ringmq_replica_mended_total", "Damaged files mended from other members")
        .value(set.mended_files);
    out.gauge("ringmq_replica_clock_skew_seconds", "How far this clock is ahead of the majority's")
        .value(Value::Seconds(set.clock_skew_millis as f64 / 1000.0));
}
