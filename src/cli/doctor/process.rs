//! Checks the kernel's limits on this process: io_uring, memory, descriptors and CPUs.

use super::Finding;
use crate::config::ServeConfig;
use crate::model::limits::LEAST_MEMORY;
use crate::runtime;
use bytesize::ByteSize;
use rustix::thread::{CapabilitySet, capabilities};

/// Linux's own default. Each executor's rings count, and so do those of the user's other programs.
const COMFORTABLE_LOCKED_BYTES: u64 = 8 << 20;
const COMFORTABLE_CONNECTIONS: u64 = 10_000;
const COMFORTABLE_MEMORY: u64 = 512 << 20;

pub(super) fn check(config: &ServeConfig) -> [(&'static str, Finding); 5] {
    let usable = std::thread::available_parallelism().map_or(1, usize::from);
    let found = runtime::memory_limit();
    let limit = config.memory_limit.unwrap_or(found);
    let cores = config.cores.map_or(usable.min(runtime::most_cores(limit)), usize::from);
    // It raises the limit that io_uring may need.
    let locked = locked_memory();
    [
        ("io_uring", io_uring()),
        ("locked memory", locked),
        ("descriptors", descriptors(cores)),
        ("CPU", cpu(cores, usable, runtime::allowed_cpus().len(), config.busy_poll)),
        ("memory", memory(limit, found, cores)),
    ]
}

fn io_uring() -> Finding {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let release = release.trim();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
    match (runtime::check_io_uring(), numbers.next().flatten().zip(numbers.next().flatten())) {
        (Err(error), _) => Finding::refusal(error),
        (Ok(()), Some(version)) if version < (5, 14) => Finding::warn(
            format!("allowed, but Linux {release} is older than ringmq needs"),
            "run on Linux 5.14 or later",
        ),
        (Ok(()), _) => Finding::ok(format!("allowed, on Linux {release}")),
    }
}

fn locked_memory() -> Finding {
    let is_exempt =
        capabilities(None).is_ok_and(|all| all.effective.contains(CapabilitySet::IPC_LOCK));
    match runtime::raise_locked_memory() {
        Err(error) => Finding::refusal(error),
        Ok(u64::MAX) => Finding::ok("no limit"),
        Ok(bytes) if is_exempt => {
            Finding::ok(format!("{}, which CAP_IPC_LOCK lifts", ByteSize(bytes)))
        }
        Ok(bytes) if bytes < COMFORTABLE_LOCKED_BYTES => Finding::warn(
            format!("{} may be too little for the rings of every core", ByteSize(bytes)),
            "use `ulimit -l 8192`, systemd's LimitMEMLOCK=8M or Docker's --ulimit memlock=8388608",
        ),
        Ok(bytes) => Finding::ok(ByteSize(bytes)),
    }
}

fn descriptors(cores: usize) -> Finding {
    match runtime::raise_open_files(cores) {
        Err(error) => Finding::refusal(error),
        Ok(left) if left < COMFORTABLE_CONNECTIONS => Finding::warn(
            format!("the limit on open files leaves only {left} for connections"),
            "use `ulimit -n 131072`, systemd's LimitNOFILE=131072 or Docker's --ulimit nofile=131072",
        ),
        Ok(left) => Finding::ok(format!("{left} are left for connections")),
    }
}

/// `usable` is lower than `allowed` under a cgroup's quota.
fn cpu(cores: usize, usable: usize, allowed: usize, busy_poll: bool) -> Finding {
    if cores > usable {
        let finding = format!("{cores} executors would take turns on {usable} CPUs");
        Finding::warn(finding, format!("set --cores {usable}, or give the process more CPUs"))
    } else if usable < allowed {
        Finding::warn(
            format!(
                "a quota allows {usable} of {allowed} CPUs, and pauses the broker when it is used up"
            ),
            "give it whole CPUs instead: systemd's AllowedCPUs= or Docker's --cpuset-cpus",
        )
    } else if busy_poll && cores == allowed {
        Finding::warn(
            format!("--busy-poll would spin on all {allowed} CPUs, and hold up the helper threads"),
            "lower --cores by one, or leave out --busy-poll",
        )
    } else {
        Finding::ok(format!("{cores} executors on {allowed} CPUs, with no tighter quota"))
    }
}

/// `limit` is what the broker sizes itself to, and `found` what the kernel lets it have.
fn memory(limit: u64, found: u64, cores: usize) -> Finding {
    let (size, most_cores) = (ByteSize(limit), runtime::most_cores(limit));
    let raise = "raise systemd's MemoryMax= or Docker's --memory";
    if found < limit.max(LEAST_MEMORY) {
        let (found, planned) = (ByteSize(found), ByteSize(limit.max(LEAST_MEMORY)));
        let finding = format!("the broker would plan for {planned}, and be killed above {found}");
        Finding::fail(finding, format!("{raise}, or lower --memory-limit"))
    } else if cores > most_cores {
        let remedy = format!("set --cores {most_cores}, or {raise}");
        Finding::warn(format!("{size} is too little for {cores} executors"), remedy)
    } else if limit < COMFORTABLE_MEMORY {
        Finding::warn(format!("with {size}, buffers are small and connections are few"), raise)
    } else {
        Finding::ok(format!("the broker may use {size}"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn a_quota_and_a_small_memory_limit_are_found() {
        assert!(cpu(2, 2, 16, false).remedy.unwrap().contains("--cpuset-cpus"));
        assert_eq!(cpu(2, 2, 2, false).status, Status::Ok);
        assert_eq!(cpu(2, 2, 2, true).status, Status::Warn);
        assert_eq!(memory(1 << 20, 1 << 20, 1).status, Status::Fail);
        assert_eq!(memory(1 << 30, 1 << 30, 64).status, Status::Warn);
        assert_eq!(memory(2 << 30, 1 << 30, 4).status, Status::Fail);
        assert_eq!(memory(1 << 30, 1 << 30, 4).status, Status::Ok);
    }
}
