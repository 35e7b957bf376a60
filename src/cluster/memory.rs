//! Caches the name servers' latest responses, for use while none of them can be reached.

use crate::client::Incoming;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The size of each of the cache's two generations.
const BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 512;

/// A request's code, and the topic or cluster that it names.
pub(super) type Question = (i32, String);

/// When the newer generation is full, the older one is dropped.
#[derive(Default)]
pub(super) struct Answers {
    newer: BTreeMap<Question, Arc<Incoming>>,
    newer_bytes: usize,
    older: BTreeMap<Question, Arc<Incoming>>,
}

fn bytes(question: &Question, answer: &Incoming) -> usize {
    ENTRY_BYTES + question.1.len() + answer.remark().len() + answer.body.len()
}

impl Answers {
    pub fn recall(&self, question: &Question) -> Option<Arc<Incoming>> {
        self.newer.get(question).or_else(|| self.older.get(question)).cloned()
    }

    pub fn forget(&mut self, question: &Question) {
        self.older.remove(question);
        if let Some(old) = self.newer.remove(question) {
            self.newer_bytes -= bytes(question, &old);
        }
    }

    pub fn keep(&mut self, question: Question, answer: Arc<Incoming>) {
        self.forget(&question);
        let size = bytes(&question, &answer);
        if size > BYTES {
            return;
        }
        if self.newer_bytes + size > BYTES {
            (self.older, self.newer_bytes) = (std::mem::take(&mut self.newer), 0);
        }
        self.newer_bytes += size;
        self.newer.insert(question, answer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_is_asked_for_again_outlives_those_that_are_not() {
        let answer = Arc::new(Incoming { header: Default::default(), body: vec![0; 1 << 20] });
        let (mut answers, question) = (Answers::default(), |number: i32| (number, String::new()));
        for number in 1..100 {
            answers.keep(question(number), answer.clone());
            answers.keep(question(0), answer.clone());
        }
        let kept: Vec<_> = (0..100).filter(|&it| answers.recall(&question(it)).is_some()).collect();
        assert!(kept.len() <= 16 && kept[0] == 0 && kept[1] > 80 && kept.contains(&99), "{kept:?}");
    }
}
