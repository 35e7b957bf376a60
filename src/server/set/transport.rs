//! Carries the members' messages, on the commit core. Each link goes one way, and a member has two to
//! each other member: one for frames, and one for the rest. What cannot be delivered is dropped.

use crate::peer::{Dialer, Purpose};
use crate::replica::wire::{self, LENGTH_BYTES, Message};
use crate::replica::{Address, MemberInput};
use crate::runtime::{self, Signal, Stream, warn_rarely};
use crate::server::channels::{Channels, CommitMessage};
use bytes::{Buf, Bytes, BytesMut};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

/// Raft's own limit is lower, so this is reached only when a link has stalled.
const MOST_QUEUED_BYTES: usize = 48 << 20;
/// Far more than a set has. Beyond this, links to members that have gone are dropped.
const MOST_LINKS: usize = 128;
const PIECES_PER_WRITE: usize = 64;
const PAUSE_AFTER_FAILED_DIAL: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Default)]
struct SendQueue {
    pieces: RefCell<VecDeque<Bytes>>,
    bytes: Cell<usize>,
    has_pieces: Signal,
}

pub(super) struct Transport {
    dialer: Dialer,
    channels: Channels,
    /// By address, and by whether the link is for frames.
    queues: BTreeMap<(Address, bool), Rc<SendQueue>>,
    /// By address, the link on which a member's heartbeats and reports have last begun to arrive.
    newest_links: Rc<RefCell<BTreeMap<Address, u64>>>,
    links_accepted: u64,
}

impl SendQueue {
    fn clear(&self) {
        self.pieces.borrow_mut().clear();
        self.bytes.set(0);
    }

    /// Ready only when the link has failed, or nobody can add to the queue any more.
    fn poll_send(
        self: &Rc<Self>,
        link: &Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        // Nothing comes the other way, so a read ends only when the member has gone.
        if link.poll_read(context, &mut [0]).is_ready() {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        while self.has_pieces.poll(context).is_ready() {}
        let mut pieces = self.pieces.borrow_mut();
        while !pieces.is_empty() {
            let mut parts = [IoSlice::new(&[]); PIECES_PER_WRITE];
            let count = parts
                .iter_mut()
                .zip(pieces.iter())
                .map(|(part, it)| *part = IoSlice::new(it))
                .count();
            let mut sent = ready!(link.poll_write_vectored(context, &parts[..count]))?;
            self.bytes.update(|bytes| bytes - sent);
            while let Some(first) = pieces.front_mut().filter(|_| sent > 0) {
                let taken = sent.min(first.len());
                first.advance(taken);
                sent -= taken;
                if first.is_empty() {
                    pieces.pop_front();
                }
            }
        }
        ready!(link.poll_flush(context))?;
        if Rc::strong_count(self) == 1 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    async fn run(self: Rc<Self>, dialer: Dialer, address: Address) {
        while Rc::strong_count(&self) > 1 {
            if self.bytes.get() == 0 {
                self.has_pieces.wait().await;
                continue;
            }
            let link = dialer.dial(&address, Purpose::Messages).await;
            if let Ok(link) = &link {
                // The member's status shows a peer that is away, so the cause is not logged.
                let _ = poll_fn(|context| self.poll_send(link, context)).await;
            }
            // The first piece may be the middle of a message.
            self.clear();
            drop(link);
            runtime::sleep(PAUSE_AFTER_FAILED_DIAL).await;
        }
    }
}

impl Transport {
    pub fn new(dialer: Dialer, channels: Channels) -> Self {
        Self {
            dialer,
            channels,
            queues: BTreeMap::new(),
            newest_links: Rc::default(),
            links_accepted: 0,
        }
    }

    pub fn send(&mut self, address: Address, message: &Message) {
        if self.queues.len() > MOST_LINKS {
            std::mem::take(&mut self.queues)
                .into_values()
                .for_each(|queue| queue.has_pieces.raise());
        }
        let queue =
            self.queues.entry((address, message.is_append())).or_insert_with_key(|(address, _)| {
                let queue = Rc::<SendQueue>::default();
                runtime::spawn(queue.clone().run(self.dialer.clone(), address.clone()));
                queue
            });
        if queue.bytes.get() < MOST_QUEUED_BYTES {
            let pieces = message.encode();
            queue.bytes.update(|bytes| bytes + pieces.iter().map(Bytes::len).sum::<usize>());
            queue.pieces.borrow_mut().extend(pieces);
            queue.has_pieces.raise();
        }
    }

    pub fn accept(&mut self, link: Stream) {
        self.links_accepted += 1;
        let (channels, newest, number) =
            (self.channels.clone(), self.newest_links.clone(), self.links_accepted);
        runtime::spawn(async move {
            let tell = |input| channels.to_commit(CommitMessage::Member(Box::new(input)));
            let mut sender = None;
            let received = receive(&link, |message| {
                if sender.is_none() && !message.is_append() {
                    sender = Some(message.head.address.clone());
                    newest.borrow_mut().insert(message.head.address.clone(), number);
                }
                tell(MemberInput::Message(message));
            });
            if let Err(error) = received.await {
                warn_rarely!(peer = %link.socket().peer(), "closing a link at the peer port: {error}");
            }
            // An old link may fail long after a new one has replaced it.
            if let Some(sender) =
                sender.filter(|sender| newest.borrow().get(sender) == Some(&number))
            {
                newest.borrow_mut().remove(&sender);
                tell(MemberInput::Disconnected(sender));
            }
        });
    }
}

/// Returns when the link has closed. The frames keep parts of the buffer, so they are not copied.
async fn receive(link: &Stream, mut deliver: impl FnMut(Message)) -> Result<(), wire::DecodeError> {
    let (mut buffer, mut filled) = (BytesMut::new(), 0);
    loop {
        let start = buffer[..filled].first_chunk().copied();
        let needed = LENGTH_BYTES + start.map(wire::length_of).transpose()?.unwrap_or(0);
        if start.is_some() && needed <= filled {
            deliver(wire::decode(buffer.split_to(needed).freeze().split_off(LENGTH_BYTES))?);
            filled -= needed;
            continue;
        }
        if needed > buffer.len() {
            let mut larger = BytesMut::zeroed(needed.max(BUFFER_BYTES));
            larger[..filled].copy_from_slice(&buffer[..filled]);
            buffer = larger;
        }
        // The member takes these messages before more are read, which bounds what waits for it.
        if filled > 0 || buffer.len() == BUFFER_BYTES {
            runtime::yield_now().await;
        }
        match poll_fn(|context| link.poll_read(context, &mut buffer[filled..])).await {
            Ok(count @ 1..) => filled += count,
            _ => return Ok(()),
        }
    }
}
