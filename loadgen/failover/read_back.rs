//! Reads every queue again from the last leader, and checks it against the threads' ledgers.

use anyhow::{Context, Result, ensure};
use ringmq::client::{Connection, Pull};

use crate::audit::Delivery;
use crate::cluster::{Admin, Broker};
use crate::engine::ThreadLedger;
use crate::interrupt;
use crate::outcome::Findings;
use crate::payload::{Inspection, Payloads};

const MESSAGES_IN_A_PULL: usize = 1024;

pub struct Reader<'a> {
    pub admin: &'a Admin,
    pub broker: &'a Broker,
    pub group: &'a str,
    /// Whether enough was sent for retention to explain the loss of a queue's oldest messages.
    pub may_have_expired: bool,
}

#[derive(Default)]
pub struct Checked {
    pub findings: Findings,
    pub read: u64,
    pub expired: u64,
}

impl Reader<'_> {
    pub fn check(&self, threads: Vec<ThreadLedger>) -> Result<Checked> {
        let (mut connection, mut checked) =
            (self.admin.connect_to(self.broker)?, Checked::default());
        for mut thread in threads {
            let mut kept_from = Vec::new();
            for queue in 0..thread.queues.len() {
                let read = self.read_queue(&mut connection, &mut thread, queue, &mut checked.read);
                let oldest = read.context("cannot read the messages back")?;
                kept_from.push(if self.may_have_expired { oldest } else { 0 });
            }
            let (findings, expired) = thread.ledger.finish(&kept_from);
            checked.findings.add(&findings);
            checked.expired += expired;
        }
        Ok(checked)
    }

    /// Returns the queue's oldest offset.
    fn read_queue(
        &self,
        connection: &mut Connection,
        ThreadLedger { sender, queues, ledger }: &mut ThreadLedger,
        queue: usize,
        read: &mut u64,
    ) -> Result<u64> {
        let (topic, start) = (&self.admin.topics[queues[queue].topic], queues[queue].offsets.start);
        let mut pull = Pull::new(self.group, topic, queues[queue].id, start);
        pull.max_messages = MESSAGES_IN_A_PULL;
        let mut payloads = Payloads::default();
        loop {
            ensure!(!interrupt::is_requested(), "interrupted");
            let pulled = connection.pull(&pull)?;
            for record in pulled.response.records()? {
                let offset = record.stamp.queue_offset.0;
                match payloads.inspect(record.body) {
                    Inspection::Intact(stamp) if stamp.sender == *sender => {
                        ledger.check(Delivery { stamp, queue, offset, is_intact: true });
                    }
                    Inspection::Damaged(stamp) if stamp.sender == *sender => {
                        ledger.check(Delivery { stamp, queue, offset, is_intact: false });
                    }
                    _ => ledger.note_unknown_record(),
                }
                *read += 1;
            }
            if pulled.next_offset >= pulled.max_offset {
                return Ok(pulled.min_offset);
            }
            ensure!(pulled.next_offset > pull.offset, "a pull of {topic} stays at {}", pull.offset);
            pull.offset = pulled.next_offset;
        }
    }
}
