//! Reads an input as a list of the things that disks and people do to files.

use crate::sample_store::{Files, SAMPLE};

const STEP_BYTES: usize = 8;
const KINDS: u8 = 7;
const MOST_STEPS: usize = 8;

/// Every kind of damage to each of `files` files, at the start and past a first block.
pub fn seeds(files: usize) -> Vec<Vec<u8>> {
    let steps = (0..files as u8).flat_map(|file| (0..KINDS).map(move |kind| (file, kind)));
    steps.map(|(file, kind)| vec![kind, file, 16 * (file % 2), 9, 40, 1, 16, 0]).collect()
}

/// The sample's files, with those in `paths` damaged.
pub fn apply(steps: &[u8], paths: &[&str]) -> Files {
    let mut files = SAMPLE.files.clone();
    for &[kind, file, a, b, amount, other, c, d] in
        steps.as_chunks::<STEP_BYTES>().0.iter().take(MOST_STEPS)
    {
        let [path, other] = [file, other].map(|number| paths[usize::from(number) % paths.len()]);
        let (Some(bytes), source) = (files.get_mut(path), &SAMPLE.files[other]) else { continue };
        let at = usize::from(u16::from_be_bytes([a, b])) % bytes.len().max(1);
        let from = usize::from(u16::from_be_bytes([c, d])) % source.len().max(1);
        // Up to a few sectors, and mostly little.
        let run = bytes[at..].iter_mut().take(1 + usize::from(amount).pow(2) / 8);
        match kind % KINDS {
            0 => run.take(1).for_each(|byte| *byte ^= amount),
            1 => run.for_each(|byte| *byte = 0),
            2 => run.zip(&source[from..]).for_each(|(byte, copied)| *byte = *copied),
            3 => bytes.truncate(at),
            4 => bytes.extend(&source[from..]),
            5 => bytes.clone_from(source),
            _ => drop(files.remove(path)),
        }
    }
    files
}
