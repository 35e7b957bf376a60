//! Reads the memory limit from cgroups, version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// Above `memory.high` the kernel throttles the process, which is as bad as a limit.
const LIMIT_FILES: [&str; 3] = ["memory.max", "memory.high", "memory.limit_in_bytes"];

/// The lowest limit on this process's cgroup and on those above it. `root` is `/`, except in tests.
pub(super) fn memory_limit(root: &Path) -> Option<u64> {
    let read = |path| Some(String::from_utf8_lossy(&fs::read(root.join(path)).ok()?).into_owned());
    let (groups, mounts) = (read("proc/self/cgroup")?, read("proc/self/mountinfo")?);
    let mut limits = Vec::new();
    for (top, own) in mounts.lines().filter_map(|mount| own_folder(root, mount, &groups)) {
        for folder in own.ancestors().take_while(|folder| folder.starts_with(&top)) {
            let text = |name: &str| fs::read_to_string(folder.join(name)).ok();
            // "max" stands for no limit, and does not parse.
            limits.extend(LIMIT_FILES.map(|name| text(name)?.trim().parse::<u64>().ok()));
        }
        // Version 1 also tells of limits above the part that a container can see.
        let stat = fs::read_to_string(own.join("memory.stat")).unwrap_or_default();
        let above = stat.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit "));
        limits.push(above.and_then(|bytes| bytes.parse().ok()));
    }
    limits.into_iter().flatten().min()
}

/// For a line of `mountinfo` that may hold memory limits: its folder, and this process's in it.
fn own_folder(root: &Path, mount: &str, groups: &str) -> Option<(PathBuf, PathBuf)> {
    let (place, system) = mount.split_once(" - ")?;
    let (mut place, mut system) = (place.split(' ').skip(3), system.split(' '));
    // The kernel escapes these; systemd's unit names have backslashes.
    let unescape = |path: &str| path.replace("\\040", " ").replace("\\134", "\\");
    let (mounted_group, mount_point) = (unescape(place.next()?), unescape(place.next()?));
    let has = |list: &str, wanted| list.split(',').any(|name| name == wanted);
    let controller = match (system.next()?, system.nth(1)?) {
        ("cgroup2", _) => "",
        ("cgroup", options) if has(options, "memory") => "memory",
        _ => return None,
    };
    let rows = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = rows.into_iter().find(|row| has(row.0, controller))?;
    let top = root.join(mount_point.trim_start_matches('/'));
    let own = top.join(Path::new(group).strip_prefix(mounted_group).ok()?);
    Some((top, own))
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";

    fn limit_with(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let process = [("proc/self/cgroup", groups), ("proc/self/mountinfo", mounts)];
        for (path, text) in process.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn version_2_gives_the_lowest_limit_on_the_way_up() {
        let files = [
            ("sys/fs/cgroup/a/memory.max", "700\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/b/memory.high", "900\n"),
            ("sys/fs/cgroup/other/memory.max", "5\n"),
        ];
        assert_eq!(limit_with("0::/a/b\n", V2, &files), Some(700));
        assert_eq!(limit_with("0::/a/b\n", V2, &files[1..]), Some(900));
        assert_eq!(limit_with("0::/\n", V2, &files), None);
        assert_eq!(limit_with("0::/\n", V2, &[("sys/fs/cgroup/memory.max", "64\n")]), Some(64));
    }

    #[test]
    fn version_1_is_found_in_a_container_that_sees_only_its_own_group() {
        let groups = "5:cpu,cpuacct:/elsewhere\n4:memory:/pods/x\\y\n0::/\n";
        let mounts = "40 30 0:33 /pods/x\\134y /cg/memory ro - cgroup cgroup rw,memory\n\
                      41 30 0:34 /elsewhere /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n";
        let files = [
            ("cg/memory/memory.limit_in_bytes", "800\n"),
            ("cg/memory/memory.stat", "rss 1\nhierarchical_memory_limit 600\n"),
        ];
        assert_eq!(limit_with(groups, mounts, &files[..1]), Some(800));
        assert_eq!(limit_with(groups, mounts, &files), Some(600));
    }
}
