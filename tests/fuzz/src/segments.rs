//! Recovery and reads over a damaged log: its segments, compacted files and small files.

use crate::forgery::{contents, start_on_forgery, with_content};
use crate::sample_store::SAMPLE;
use crate::{Check, damage};

pub const CHECKS: &[Check] = &[
    Check { run: recover, seeds: || damage::seeds(paths().len()) },
    Check { run: |content| forge("manifest", content), seeds: || contents(&["manifest"]) },
    Check { run: |content| forge("clock", content), seeds: || contents(&["clock"]) },
    Check { run: rescan, seeds: || damage::seeds(SAMPLE.paths(&[".compacted"]).len()) },
];

fn paths() -> Vec<&'static str> {
    SAMPLE.paths(&[".log", ".compacted", "manifest", "clock", "synced", "format"])
}

/// No damage is served, and no loss is silent while the note of the synced position is intact.
fn recover(steps: &[u8]) {
    let files = damage::apply(steps, &paths());
    let Ok(mut world) = SAMPLE.start_on(&files) else {
        return assert!(files != SAMPLE.files, "a sound store is refused");
    };
    let answers = SAMPLE.ask(&mut world);
    SAMPLE.assert_genuine(&answers);
    for (served, stored) in answers.queues.iter().zip(&SAMPLE.answers.queues) {
        assert!(stored.starts_with(served), "a queue has a gap, or another order");
    }
    if answers == SAMPLE.answers {
        return;
    }
    let note = SAMPLE.paths(&["synced"])[0];
    let may_look_torn = files.get(note) != SAMPLE.files.get(note);
    assert!(may_look_torn || !answers.errors.is_empty(), "something is missing, with no error");
    // What recovery has cut stays cut.
    if answers.errors.is_empty() {
        world.restart();
        assert!(SAMPLE.ask(&mut world) == answers, "a second start gives other answers");
    }
}

fn forge(name: &str, content: &[u8]) {
    start_on_forgery(&with_content(&[name], content));
}

/// Without their indexes, compacted files are parsed from end to end.
fn rescan(steps: &[u8]) {
    let mut files = damage::apply(steps, &SAMPLE.paths(&[".compacted"]));
    files.retain(|path, _| !path.contains("/index/"));
    if let Ok(mut world) = SAMPLE.start_on(&files) {
        assert!(SAMPLE.ask(&mut world) == SAMPLE.answers, "a damaged file has passed its scan");
    }
}
