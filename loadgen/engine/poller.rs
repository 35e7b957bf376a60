//! Waits for sockets, at a cost that does not grow with the number of idle connections.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::measure::{Nanos, SECOND};

/// Names a connection by its owner, and its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Token {
    Producer(usize),
    Consumer(usize),
}

impl Token {
    fn encode(self) -> EventData {
        EventData::new_u64(match self {
            Self::Producer(index) => (index as u64) << 1,
            Self::Consumer(index) => (index as u64) << 1 | 1,
        })
    }

    fn decode(data: EventData) -> Self {
        let index = (data.u64() >> 1) as usize;
        if data.u64() & 1 == 0 { Self::Producer(index) } else { Self::Consumer(index) }
    }
}

pub struct Poller {
    epoll: OwnedFd,
    events: Vec<Event>,
    /// Linux has `epoll_pwait2` from 5.11 on, and a sandbox may forbid it.
    has_pwait2: bool,
}

// SAFETY: An event's data could be a pointer, but here it is always a number.
unsafe impl Send for Poller {}

impl Poller {
    /// One wait reports at most `max_events` sockets. The others come first in the next.
    pub fn new(max_events: usize) -> io::Result<Self> {
        let blank = Event { flags: EventFlags::empty(), data: EventData::new_u64(0) };
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        Ok(Self { epoll, events: vec![blank; max_events], has_pwait2: true })
    }

    /// A socket is watched until it is closed.
    pub fn watch(
        &self,
        socket: impl AsFd,
        token: Token,
        is_new: bool,
        wants_to_write: bool,
    ) -> io::Result<()> {
        let flags = if wants_to_write { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        Ok(match is_new {
            true => epoll::add(&self.epoll, socket, token.encode(), flags),
            false => epoll::modify(&self.epoll, socket, token.encode(), flags),
        }?)
    }

    /// Adds the connections that have something to read. It also returns when one can be written again.
    pub fn wait(&mut self, sleep: Nanos, readable: &mut Vec<Token>) {
        let sleep = Timespec { tv_sec: (sleep / SECOND) as _, tv_nsec: (sleep % SECOND) as _ };
        let count = self.wait_for_events(&sleep);
        for &Event { flags, data, .. } in &self.events[..count] {
            if flags != EventFlags::OUT {
                readable.push(Token::decode(data));
            }
        }
    }

    /// A plain `epoll_wait` would round the sleep up to a millisecond. An interrupted wait
    /// reports no event, and the caller's loop comes round again.
    fn wait_for_events(&mut self, sleep: &Timespec) -> usize {
        if self.has_pwait2 {
            // SAFETY: `Event` and `Timespec` have the kernel's layouts, the kernel writes no more
            // events than the length given, and a null signal mask is allowed.
            let count = unsafe {
                libc::syscall(
                    libc::SYS_epoll_pwait2,
                    self.epoll.as_raw_fd(),
                    self.events.as_mut_ptr(),
                    self.events.len(),
                    std::ptr::from_ref(sleep),
                    std::ptr::null::<libc::sigset_t>(),
                    0_usize,
                )
            };
            if let Ok(count) = usize::try_from(count) {
                return count;
            }
            self.has_pwait2 = io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
            return 0;
        }
        _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(sleep));
        epoll::wait(&self.epoll, &mut self.events[..], Some(&Timespec::default())).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn only_a_socket_with_something_to_read_is_reported_on_old_and_new_kernels() {
        for has_pwait2 in [true, false] {
            let mut poller = Poller { has_pwait2, ..Poller::new(8).unwrap() };
            let [(idle, _open), (busy, mut far)] = [(); 2].map(|()| UnixStream::pair().unwrap());
            poller.watch(&idle, Token::Producer(3), true, true).unwrap();
            poller.watch(&busy, Token::Consumer(3), true, false).unwrap();
            far.write_all(b"x").unwrap();

            let mut readable = Vec::new();
            (0..2).for_each(|_| poller.wait(SECOND, &mut readable));
            readable.dedup();
            assert_eq!(readable, [Token::Consumer(3)]);
        }
    }
}
