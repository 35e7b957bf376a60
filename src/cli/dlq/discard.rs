//! `ringmq dlq discard` gives dead letters up, so that retention may delete them.

use super::letters::Letters;
use super::so_many;
use crate::cli::changes::Confirmation;
use crate::cli::cluster::Cluster;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::table::Format;
use serde_json::json;

#[derive(clap::Args)]
pub(super) struct Discard {
    group: String,
    /// Only this message. May be repeated
    #[arg(long)]
    id: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Discard {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, letters) = (&self.group, Letters::of(cluster, &self.group)?);
        let count = match self.id.is_empty() {
            true => self.discard_all(cluster, &letters)?,
            false => self.discard_named(cluster, &letters)?,
        };
        let sentence = format!("Discarded {} of group {group}", so_many(count));
        format.done(&json!({ "group": group, "discarded": count }), sentence)
    }

    /// Those that arrive while the question is open are not discarded.
    fn discard_all(&self, cluster: &mut Cluster, letters: &Letters) -> Outcome<u64> {
        let counts = letters.counts(cluster)?;
        let left = counts.iter().map(|count| count.left).sum();
        if left > 0 {
            self.confirmation.ask(&format!(
                "Discard {} of group {}?",
                so_many(left),
                self.group
            ))?;
            // A replay may have gone further while the question was open.
            let letters = Letters::of(cluster, &self.group)?;
            letters.prepare_offsets(cluster, &[])?;
            for count in counts {
                letters.mark_before(cluster, &count.queue, count.offsets.end)?;
            }
        }
        Ok(left)
    }

    fn discard_named(&self, cluster: &mut Cluster, letters: &Letters) -> Outcome<u64> {
        let mut found = letters.with_ids(cluster, &self.id)?;
        letters.check_all_found(&self.id, &found)?;
        found.retain(|letter| !letter.is_marked);
        for letter in &found {
            if !letters.mark(cluster, letter)? {
                let node = &letter.queue.node;
                return Err(Failure::new(format!("{node} cannot discard single dead letters")));
            }
        }
        Ok(found.len() as u64)
    }
}
