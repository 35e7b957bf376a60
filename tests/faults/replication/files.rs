//! Reads and compares the files of members that are not running.

use crate::tools::store;
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::{Set, paths_under};

const SEGMENT_HEADER: usize = 4096;
const FRAME_HEADER: usize = 68;
const SEALS: u8 = 1;

pub fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-rT").args([from, to]).status().unwrap().success());
}

pub fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/faults/upgrade/stores/{name}/data"))
}

/// The checksum of each file, by its path within the folder. Spare segments hold no data, and every
/// start makes them anew.
pub fn checksums(data: &Path) -> BTreeMap<PathBuf, u32> {
    let checksum = |path: PathBuf| {
        Some((path.strip_prefix(data).unwrap().into(), crc32fast::hash(&fs::read(&path).ok()?)))
    };
    let is_spare = |path: &PathBuf| path.extension().is_some_and(|it| it == "tmp");
    paths_under(data.into()).into_iter().filter(|it| !is_spare(it)).filter_map(checksum).collect()
}

pub struct Segment {
    pub path: PathBuf,
    /// Its header and its frames. The rest of the file is unused, and differs between members.
    pub bytes: Vec<u8>,
    pub is_sealed: bool,
}

impl Segment {
    fn read(path: PathBuf) -> Option<Self> {
        let mut bytes = fs::read(&path).ok()?;
        let salt = bytes.get(18..26)?.to_vec();
        let (mut end, mut is_sealed) = (SEGMENT_HEADER, false);
        while let Some(header) = bytes.get(end..end + FRAME_HEADER)
            && header.starts_with(b"RMQF")
            && header[8..16] == salt
            && !is_sealed
        {
            is_sealed = header[7] & SEALS != 0;
            end += FRAME_HEADER + u32::from_be_bytes(header[20..24].try_into().unwrap()) as usize;
        }
        bytes.truncate(end);
        (end > SEGMENT_HEADER).then_some(Self { path, bytes, is_sealed })
    }
}

/// Those that hold a frame, oldest first.
pub fn segments(data: &Path) -> Vec<Segment> {
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|it| it == "log");
    paths_under(data.join("log")).into_iter().filter(is_segment).filter_map(Segment::read).collect()
}

/// Stops every member at the same time.
pub fn stop_all(set: &mut Set) {
    set.members.iter_mut().for_each(|member| member.signal(Signal::TERM));
    for member in &mut set.members {
        assert_eq!(member.wait_for_exit().code(), Some(0), "{} did not stop cleanly", member.peer);
    }
}

/// Lets every member catch up, and stops it. Each store must be sound, and a sealed segment must be
/// the same wherever retention has left it.
pub fn assert_equal_logs(set: &mut Set) {
    set.members.iter_mut().filter(|member| !member.is_running()).for_each(|member| member.start());
    set.wait_until_all_vote();
    stop_all(set);
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for member in &set.members {
        store(&member.data_dir(), &["verify"]).success();
        for segment in segments(&member.data_dir()).into_iter().filter(|it| it.is_sealed) {
            copies.entry(segment.path.file_name().unwrap().to_owned()).or_default().push(segment);
        }
    }
    for [first, second] in copies.values().flat_map(|it| it.windows(2).map(|it| [&it[0], &it[1]])) {
        let differs = first.bytes.iter().zip(&second.bytes).position(|(a, b)| a != b);
        assert!(first.bytes == second.bytes, "{:?}, {:?}: {differs:?}", first.path, second.path);
    }
    let is_everywhere = |copies: &Vec<Segment>| copies.len() == set.members.len();
    assert!(copies.values().any(is_everywhere), "no sealed segment is on every member");
}
