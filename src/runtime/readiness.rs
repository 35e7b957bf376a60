//! Tracks which of an executor's sockets can be read, and which tasks wait for them.
//!
//! A socket is registered once, edge-triggered, so a read or a write costs no other system call.

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use slab::Slab;
use std::cell::{RefCell, RefMut};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::Waker;

/// After any of these, a short read no longer proves that the next one would wait.
const UNUSUAL: EventFlags =
    EventFlags::RDHUP.union(EventFlags::HUP).union(EventFlags::ERR).union(EventFlags::PRI);

#[derive(Default)]
pub(super) struct SocketState {
    /// Nothing has arrived since the last read emptied the socket.
    pub is_drained: bool,
    /// It has ended or failed, or has had urgent data.
    pub is_unusual: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

pub(super) struct Readiness {
    pub epoll: OwnedFd,
    sockets: RefCell<Slab<SocketState>>,
}

impl Readiness {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, sockets: RefCell::default() })
    }

    /// Returns the socket's slot.
    pub fn add(&self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let mut sockets = self.sockets.borrow_mut();
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET | UNUSUAL;
        epoll::add(&self.epoll, socket, EventData::new_u64(sockets.vacant_key() as u64), interest)?;
        Ok(sockets.insert(SocketState::default()))
    }

    pub fn remove(&self, socket: BorrowedFd<'_>, slot: usize) {
        // It cannot fail for a socket that was added and is open.
        let _ = epoll::delete(&self.epoll, socket);
        self.sockets.borrow_mut().remove(slot);
    }

    pub fn state(&self, slot: usize) -> RefMut<'_, SocketState> {
        RefMut::map(self.sockets.borrow_mut(), |sockets| &mut sockets[slot])
    }

    pub fn notify(&self, slot: usize, flags: EventFlags) {
        let mut state = self.state(slot);
        state.is_unusual |= flags.intersects(UNUSUAL);
        if flags.intersects(EventFlags::IN | UNUSUAL) {
            state.is_drained = false;
            state.reader.take().into_iter().for_each(Waker::wake);
        }
        if flags.intersects(EventFlags::OUT | UNUSUAL) {
            state.writer.take().into_iter().for_each(Waker::wake);
        }
    }
}
