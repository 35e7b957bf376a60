//! Recovery and reads over a damaged log: its segments, parked files and marks.

use crate::sample_store::SAMPLE;
use crate::{Check, damage};

pub const CHECKS: &[Check] = &[Check { run: recover, seeds: || damage::seeds(paths().len()) }];

fn paths() -> Vec<&'static str> {
    SAMPLE.paths(&[".log", ".parked", "log-start", "synced", "format"])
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
