//! A relay's link to the leader: it writes the client's frames, and passes the leader's back.
//!
//! Each request is kept until it is answered. Both ends count the frames, so when the leader says how
//! many it has taken, the rest can go to the next one with no risk of storing a message twice.

use super::Leader;
use super::control::Control;
use super::held::{self, HOLD_TIME, Held, IfLost};
use super::relay::Relay;
use super::routes::is_answered_by_any_member;
use crate::metrics::counters;
use crate::replica::Address;
use crate::runtime::{self, Stream};
use crate::wire::codes::response as code;
use crate::wire::frame::{self, Split};
use crate::wire::header::Header;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How long a replaced leader may take to say which requests it has taken.
const TIME_TO_END: Duration = Duration::from_secs(1);
/// No request takes this long, so the link is broken.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// A link that has carried only routes is kept for at least this long, so that a client that keeps
/// asking for a missing topic does not cost a handshake each time.
const IDLE_TIME: Duration = Duration::from_secs(5);
const WRITE_BYTES: usize = 128 << 10;
const READS_PER_TURN: usize = 2;

enum Ending {
    /// The connection has no more use for it.
    Finished,
    Ended {
        taken: u64,
    },
    Broken,
}

struct Open {
    held: Held,
    written: Instant,
}

pub(super) struct Link<'a> {
    relay: &'a Relay,
    leader: Address,
    term: u64,
    stream: Stream,
    frames_written: u64,
    /// The unanswered requests, by their frame's number.
    open: BTreeMap<u64, Open>,
    by_opaque: BTreeSet<(i32, u64)>,
    /// The kept heartbeat's frames that are yet to be written.
    heartbeat: VecDeque<Vec<u8>>,
    /// Nothing else is written until that frame is answered.
    heartbeat_opaque: Option<i32>,
    /// Whether the leader may keep something for this connection, which closing would end.
    is_known_to_leader: bool,
    output: Vec<u8>,
    output_taken: usize,
    can_write: bool,
    /// The start of a frame.
    input: Vec<u8>,
    header: Header,
    last_heard: Instant,
    outdated_since: Option<Instant>,
    /// What the two buffers count in the budget for replies.
    charged: usize,
}

impl<'a> Link<'a> {
    pub fn new(relay: &'a Relay, leader: Address, stream: Stream) -> Self {
        let mut output = Vec::new();
        let status = relay.connection.member.status.borrow().clone();
        let has_aids = relay.connection.gets_route_aids();
        Control::Hello { member: &status.address, has_aids }.write(&mut output);
        let heartbeat = VecDeque::from(relay.connection.heartbeat.borrow().frames().to_vec());
        Self {
            relay,
            leader,
            term: status.term,
            stream,
            frames_written: 1,
            open: BTreeMap::new(),
            by_opaque: BTreeSet::new(),
            is_known_to_leader: !heartbeat.is_empty(),
            heartbeat,
            heartbeat_opaque: None,
            output,
            output_taken: 0,
            can_write: true,
            input: Vec::new(),
            header: Header::default(),
            last_heard: Instant::now(),
            outdated_since: None,
            charged: 0,
        }
    }

    /// Returns whether it ended because it was no longer needed.
    pub async fn run(mut self) -> bool {
        let ending = loop {
            match poll_fn(|context| self.poll(context)).await {
                Continue(()) => runtime::yield_now().await,
                Break(ending) => break ending,
            }
        };
        let Relay { connection, remoting, session } = self.relay;
        if matches!(ending, Ending::Broken) {
            connection.wake_consumer(session, self.term);
        }
        remoting.budget.note_replies(self.charged, 0);
        connection.responses_due.set(0);
        let taken = if let Ending::Ended { taken } = ending { taken } else { u64::MAX };
        let again = self.open.into_iter().filter_map(|(number, Open { held, .. })| {
            if number < taken { held.lose(connection) } else { Some(held) }
        });
        let mut queue: VecDeque<_> = again.collect();
        let unwritten = connection.queue.take().into_iter();
        queue.extend(unwritten.filter(|held| held.if_lost != IfLost::Forget));
        connection.queue.replace(queue);
        matches!(ending, Ending::Finished)
    }

    /// `Continue` asks for another turn, after the core's other tasks.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<ControlFlow<Ending>> {
        let Relay { connection, remoting, .. } = self.relay;
        while connection.wake_relay.poll(context).is_ready() {}
        let (is_current, is_review_due) =
            (self.relay.is_led_by(&self.leader), connection.is_review_due.get());
        let has_more = match self.read(context, is_current) {
            Continue(has_more) => has_more,
            Break(ending) => return Poll::Ready(Break(ending)),
        };
        self.relay.expire();
        if is_review_due && !has_more && self.review(is_current) {
            return Poll::Ready(Break(Ending::Broken));
        }
        self.write(context, is_current);
        let buffers = self.input.capacity() + self.output.capacity();
        remoting.budget.note_replies(std::mem::replace(&mut self.charged, buffers), buffers);

        let is_queue_empty = connection.queue.borrow().is_empty();
        let is_needed = self.relay.session.is_reading()
            && (self.is_known_to_leader || (is_current && self.last_heard.elapsed() < IDLE_TIME));
        if is_queue_empty && self.open.is_empty() && !is_needed {
            return Poll::Ready(Break(Ending::Finished));
        }
        if !is_queue_empty || !is_current || (is_review_due && has_more) {
            connection.review_at_next_tick();
        }
        if has_more { Poll::Ready(Continue(())) } else { Poll::Pending }
    }

    /// Ends the requests that are not to wait any longer. Returns whether to give up the link.
    fn review(&mut self, is_current: bool) -> bool {
        let (now, is_reading) = (Instant::now(), self.relay.session.is_reading());
        let is_over = |(_, Open { held, .. }): &(u64, Open)| {
            (held.is_long_poll() && !is_reading) || (held.fallback.is_some() && !is_current)
        };
        let (over, rest): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.open).into_iter().partition(is_over);
        self.open = rest;
        for (number, Open { held, .. }) in over {
            self.by_opaque.remove(&(held.caller.opaque, number));
            held.give_up();
        }
        let is_silent = |since: Instant, time| since.max(self.last_heard) + time <= now;
        if is_current {
            self.outdated_since = None;
            let oldest = self.open.values().next();
            return oldest.is_some_and(|open| is_silent(open.written, LONGEST_SILENCE));
        }
        let outdated_since = *self.outdated_since.get_or_insert(now);
        let at_risk = self.open.values().find(|open| open.held.if_lost != IfLost::Repeat);
        // With no other leader, the old one may yet turn out to be alive.
        match (at_risk, self.relay.connection.member.leader()) {
            (Some(open), Leader::Unknown) => is_silent(open.written, HOLD_TIME),
            (None, Leader::Unknown) => is_silent(outdated_since, HOLD_TIME),
            (Some(open), _) => is_silent(open.written, TIME_TO_END),
            (None, _) => true,
        }
    }

    /// Continues with whether there may be more to read at once.
    fn read(&mut self, context: &mut Context<'_>, is_current: bool) -> ControlFlow<Ending, bool> {
        let Relay { remoting, session, connection } = self.relay;
        for _ in 0..READS_PER_TURN {
            // The leader then sees a slow client. An old leader's last answers cannot wait.
            if is_current && session.is_backlogged() {
                connection.is_waiting_for_client.set(true);
                self.last_heard = Instant::now();
                return Continue(false);
            }
            let buffer = &mut remoting.input.borrow_mut()[..];
            let count = match self.stream.poll_read(context, buffer) {
                Poll::Pending => return Continue(false),
                Poll::Ready(Ok(count @ 1..)) => count,
                Poll::Ready(_) => return Break(Ending::Broken),
            };
            self.last_heard = Instant::now();
            let mut input = std::mem::take(&mut self.input);
            if input.is_empty() {
                let used = self.pass_frames(&buffer[..count])?;
                input.extend_from_slice(&buffer[used..count]);
            } else {
                input.extend_from_slice(&buffer[..count]);
                let used = self.pass_frames(&input)?;
                if used > 0 {
                    input = input[used..].to_vec();
                }
            }
            self.input = input;
        }
        Continue(true)
    }

    /// Continues with the number of bytes that were whole frames.
    fn pass_frames(&mut self, input: &[u8]) -> ControlFlow<Ending, usize> {
        let mut used = 0;
        loop {
            match frame::split(&input[used..]) {
                Ok(Split::Needs(_)) => return Continue(used),
                Ok(Split::Whole(frame, length))
                    if self.header.decode(frame.encoding, frame.header).is_ok() =>
                {
                    self.pass_frame(&input[used..][..length])?;
                    used += length;
                }
                _ => return Break(Ending::Broken),
            }
        }
    }

    fn pass_frame(&mut self, frame: &[u8]) -> ControlFlow<Ending> {
        let Relay { remoting, session, connection } = self.relay;
        let pass = || session.queue(|out| out.extend_from_slice(frame));
        match Control::read(&self.header) {
            Some(Control::End { taken }) => return Break(Ending::Ended { taken }),
            Some(Control::Done(opaque)) => drop(self.take_answered(opaque)),
            Some(_) => return Break(Ending::Broken),
            None if !self.header.is_response() => {
                connection.responses_due.update(|due| due + usize::from(!self.header.is_one_way()));
                pass();
            }
            None => {
                if let Some(held) = self.take_answered(self.header.opaque) {
                    pass();
                    if self.header.code == code::SUCCESS {
                        let pool = &remoting.budget.memory.connections;
                        connection.heartbeat.borrow_mut().note(held.code, &held.frame, pool);
                    }
                }
            }
        }
        Continue(())
    }

    /// `None` if the client does not wait for this answer.
    fn take_answered(&mut self, opaque: i32) -> Option<Held> {
        if self.heartbeat_opaque.take_if(|awaited| *awaited == opaque).is_some() {
            return None;
        }
        let key = *self.by_opaque.range((opaque, 0)..).next().filter(|key| key.0 == opaque)?;
        self.by_opaque.remove(&key);
        counters::RELAYED_REQUESTS.add(1);
        self.open.remove(&key.1).map(|open| open.held)
    }

    /// After a failure the link is still read, since the leader's last frames may have arrived.
    fn write(&mut self, context: &mut Context<'_>, is_current: bool) {
        while self.can_write {
            if self.output_taken == self.output.len() {
                (self.output, self.output_taken) = (Vec::new(), 0);
                if is_current {
                    self.fill_output();
                }
            }
            if self.output.is_empty() {
                self.can_write = !matches!(self.stream.poll_flush(context), Poll::Ready(Err(_)));
                return;
            }
            match self.stream.poll_write(context, &self.output[self.output_taken..]) {
                Poll::Pending => return,
                Poll::Ready(Ok(count @ 1..)) => self.output_taken += count,
                Poll::Ready(_) => self.can_write = false,
            }
        }
    }

    fn fill_output(&mut self) {
        if self.heartbeat_opaque.is_none()
            && let Some(frame) = self.heartbeat.pop_front()
        {
            held::decode(&frame, &mut self.header);
            (self.heartbeat_opaque, self.output) = (Some(self.header.opaque), frame);
            self.frames_written += 1;
        }
        let (written, mut queue) = (Instant::now(), self.relay.connection.queue.borrow_mut());
        while self.heartbeat_opaque.is_none()
            && self.output.len() < WRITE_BYTES
            && let Some(held) = queue.pop_front()
        {
            if held.is_repeat {
                Control::Repeat.write(&mut self.output);
                self.frames_written += 1;
            }
            self.output.extend_from_slice(&held.frame);
            self.is_known_to_leader |= !is_answered_by_any_member(held.code);
            if held.if_lost != IfLost::Forget {
                self.by_opaque.insert((held.caller.opaque, self.frames_written));
                self.open.insert(self.frames_written, Open { held, written });
            }
            self.frames_written += 1;
        }
    }
}
